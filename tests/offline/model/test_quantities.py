import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlyard import spec
from mlyard.model.values import size_in_bytes


@pytest.mark.parametrize(
    ("field", "written", "canonical"),
    [
        ("memory", "1024Mi", "1Gi"),
        ("memory", "1.5Gi", "1536Mi"),
        ("memory", "2 Gi", "2Gi"),
        ("memory", "1000M", "1G"),
        ("memory", 2**30, "1Gi"),
        ("cpu", 0.5, "500m"),
        ("cpu", ".25", "250m"),
        ("cpu", "2000m", "2"),
    ],
)
def test_one_amount_has_one_spelling(field, written, canonical):
    assert getattr(spec.Resources(**{field: written}), field) == canonical


@given(st.integers(4 * 2**20, 2**60))
def test_the_canonical_size_is_the_same_number_of_bytes(size):
    assert size_in_bytes(spec.Resources(memory=size).memory) == size
