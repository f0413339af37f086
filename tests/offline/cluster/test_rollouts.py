import pytest

from mlyard.cluster.workloads import rollouts
from support.fake_api import FakeApi

SERVER = [rollouts.Workload("Deployment", "ns", "web")]
NO_ROOM = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu."}]}


def crashed(times):
    state = {"terminated": {"exitCode": 1, "message": "KeyError: 'MODEL'"}}
    return {"containerStatuses": [{"restartCount": times, "lastState": state}]}


def named(kind, name, owner=None, revision="2", **body):
    metadata = {"name": name, "namespace": "ns", "uid": name, "ownerReferences": [{"uid": owner}]}
    return {
        "kind": kind,
        "metadata": metadata | {"annotations": {"deployment.kubernetes.io/revision": revision}},
        **body,
    }


def rolling_out(status, *others):
    return FakeApi(
        named("Deployment", "web", spec={"replicas": 1}, status={"observedGeneration": 1}),
        named("ReplicaSet", "old", "web", revision="1"),
        named("ReplicaSet", "new", "web"),
        named("Pod", "pod", "new", spec={"containers": [{"name": "main"}]}, status=status),
        *others,
    )


@pytest.fixture
def after_a_minute(monkeypatch):
    def poll(api):
        watch = rollouts.Watch(api)
        for now in (0, 60):
            monkeypatch.setattr(rollouts.time, "monotonic", lambda now=now: now)
            pending = watch.pending(SERVER)
        return pending

    return poll


@pytest.mark.parametrize(
    ("status", "cause"), [(NO_ROOM, "no node fits: Insufficient"), (crashed(2), "KeyError: 'MODEL'")]
)
def test_a_lasting_trouble_fails_with_its_cause(after_a_minute, status, cause):
    with pytest.raises(rollouts.CannotStartError, match=cause):
        after_a_minute(rolling_out(status))


LEAVING = named("Pod", "other", spec={})
LEAVING["metadata"]["deletionTimestamp"] = "now"
PASSING = {
    "one crash": (crashed(1),),
    "the version before crashes": ({}, named("Pod", "before", "old", spec={}, status=crashed(9))),
    "the autoscaler adds a node": (
        NO_ROOM,
        named("Event", "e", reason="TriggeredScaleUp", involvedObject={"uid": "pod"}),
    ),
    "Karpenter adds a node": (NO_ROOM, named("Event", "e", reason="Nominated", involvedObject={"uid": "pod"})),
    "another pod is making room": (NO_ROOM, LEAVING),
}


@pytest.mark.parametrize("cluster", PASSING.values(), ids=PASSING)
def test_a_trouble_that_may_pass_is_waited_out(after_a_minute, cluster):
    assert list(after_a_minute(rolling_out(*cluster))) == SERVER


def test_a_status_from_before_its_pods_died_is_not_believed():
    api = rolling_out({})
    api.patch(named("Deployment", "web"), {"status": {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}})
    assert rollouts.Watch(api).pending(SERVER)
    api.patch(named("Pod", "pod"), {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert not rollouts.Watch(api).pending(SERVER)


def test_the_platforms_crash_loop_may_be_from_an_outage_and_gets_one_more_restart(monkeypatch):
    objects = rolling_out(crashed(4)).objects.values()
    watch = rollouts.Watch(
        FakeApi(*(obj | {"metadata": obj["metadata"] | {"namespace": "mlyard-system"}} for obj in objects))
    )
    asked = [rollouts.Workload("Deployment", "mlyard-system", "web")]
    for now in (0, 300):
        monkeypatch.setattr(rollouts.time, "monotonic", lambda now=now: now)
        assert list(watch.pending(asked)) == asked
    monkeypatch.setattr(rollouts.time, "monotonic", lambda: 400)
    with pytest.raises(rollouts.CannotStartError, match="crash loop"):
        watch.pending(asked)


@pytest.mark.parametrize(("generation", "is_awaited"), [(1, False), (2, True)])
def test_a_server_with_no_replicas_is_awaited_only_if_it_may_have_had_pods(generation, is_awaited):
    server = named("Deployment", "web", spec={"replicas": 0})
    server["metadata"]["generation"] = generation
    assert bool(rollouts.Watch(FakeApi(server)).pending(SERVER)) == is_awaited
