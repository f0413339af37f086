"""Documents with one part in the wrong shape."""

import copy

import yaml
from hypothesis import strategies as st

from mlyard.repo import repository
from mlyard.repo.reading import spec_files
from support import CHECKOUT


def places(value):
    """Yield every mapping or list in a document, with each of its keys."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


def read_with_one_part_broken(data, document):
    broken = copy.deepcopy(document)
    holder, key = data.draw(st.sampled_from(list(places(broken))))
    holder[key] = data.draw(st.sampled_from([None, "x", 0, [], ["x"], [[]], {}, {"x": "y"}]))
    contents = spec_files.Contents()
    contents.add(CHECKOUT / "none.yaml", "none.yaml", yaml.safe_dump(broken).encode())
    models, problems = repository.standalone(contents.finish({}))
    assert models or any(each.severity == "error" for each in problems)
