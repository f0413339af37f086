import pytest

from mlyard.infra.engine import turns
from mlyard.infra.engine.locks import LockedError, Owner
from support.fake_api import FakeApi

POD = "mlyard-reconciler-mlyard-prod-1"


def pod(state):
    status = {"containerStatuses": [{"name": "main", "state": state}]}
    return {"kind": "Pod", "metadata": {"name": POD, "namespace": "mlyard-system"}, "status": status}


@pytest.mark.parametrize(
    ("host", "pods", "is_dead"),
    [
        ("laptop", [], False),
        (POD, [], True),
        (POD, [pod({"waiting": {}})], True),
        (POD, [pod({"running": {"startedAt": "2026-01-01T12:00:01Z"}})], True),
        (POD, [pod({"running": {"startedAt": "2026-01-01T11:00:00Z"}})], False),
    ],
)
def test_a_lock_is_dead_only_if_the_reconciler_that_made_it_is(host, pods, is_dead):
    lock = LockedError("prod", [Owner("mlyard", host, 9, "2026-01-01T13:00:00+01:00")])
    assert turns.is_of_a_dead_reconciler(FakeApi(*pods), lock) is is_dead


def test_a_lock_of_pulumi_cloud_names_nobody_and_is_never_taken():
    assert not turns.is_of_a_dead_reconciler(FakeApi(), LockedError("prod", []))


def test_a_turn_is_handed_over_at_its_end():
    api = FakeApi({"kind": "Namespace", "metadata": {"name": "prod"}})
    with turns.taken(api, "prod"):
        assert api.get("Lease", turns.LEASE, "prod")["spec"]["holderIdentity"]
    assert not api.get("Lease", turns.LEASE, "prod")["spec"]["holderIdentity"]
