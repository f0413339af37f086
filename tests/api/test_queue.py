"""The queue with the real Kueue and scheduler. Kueue has its own defaults here, as a cluster's own would."""

import json

import pytest

from mlyard.api import resources
from support import objects
from support.objects import NAMESPACE
from support.yard import eventually


@pytest.fixture
def queue(live):
    live.server.start_kueue()
    live.server.start_controller()
    return live


def test_a_job_that_needs_two_gpus_on_one_node_waits_without_quota_and_says_why(queue):
    queue.add_pool(2)
    first, _, last = (queue.start(name, 1, 1) for name in ("first", "second", "last"))
    queue.finish("second")
    assert first != last
    queue.submit("large", 1, 2)
    run = queue.until("large", "NoRoom")
    assert "room for 0 of 1 worker pods (nvidia.com/gpu 2" in run.status.message
    eventually(lambda: queue.admitted() == ["first", "last"])
    assert queue.start("small", 1, 1) == ["b"]
    queue.finish("first" if first == ["a"] else "last")
    assert eventually(lambda: queue.nodes_of("large")) == ["a"]

    name = f"run/{run.name}"
    queue.finish("large")
    queue.server.kubectl("wait", name, "--for=condition=Completed", f"--namespace={NAMESPACE}")
    assert eventually(lambda: "Normal  Completed" in queue.server.kubectl("describe", name, f"--namespace={NAMESPACE}"))
    lines = [json.loads(line) for line in queue.server.log_of("controller").splitlines()]
    said = [line["reason"] for line in lines if line.get("object") == run.name]
    assert (said[0], "NoRoom" in said, said[-2:]) == ("Queued", True, ["Started", "Completed"])


def test_preemption_frees_one_whole_node_and_its_victims_come_back(queue):
    queue.add_pool(2, preemption=True)
    places = [queue.start(name, 1, 1, priority=each) for name, each in (("p0", 0), ("p9", 9), ("p1", 1), ("p2", 2))]
    assert places[0] == places[1] != places[2] == places[3]
    assert queue.start("urgent", 1, 2, priority=5) == places[2]
    queue.finish("urgent")
    eventually(lambda: all(map(queue.nodes_of, ("p1", "p2"))))
    assert [len(queue.job_sets[f"{name}-{objects.A}"]) for name in ("p9", "p1", "p2", "urgent")] == [1, 2, 2, 1]


def test_a_kueue_that_waits_for_pods_evicts_only_a_run_whose_pods_do_not_start(live):
    live.server.start_kueue(waitForPodsReady={"timeout": "8s", "requeuingStrategy": {"backoffBaseSeconds": 1}})
    live.server.start_controller()
    live.add_pool(1)
    live.never_start = {"stuck"}
    live.start("healthy", 1, 1)
    live.submit("stuck", 1, 1)
    eventually(lambda: len(live.job_sets[f"stuck-{objects.A}"]) == 2)
    live.never_start = set()
    eventually(lambda: live.nodes_of("stuck"))
    assert len(live.job_sets[f"healthy-{objects.A}"]) == 1


def test_a_gang_that_asks_for_cpu_and_memory_is_admitted(queue):
    queue.add_pool(1)
    gang = [{"role": "worker", "pods": 1, "spec": objects.pod_spec(1, cpu=1, memory="1Gi")}]
    queue.start("spark", 1, 1, gang=gang)
    eventually(lambda: resources.condition(queue.api.list("Workload", NAMESPACE)[0], "PodsReady"))
