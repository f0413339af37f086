"""Who starts when, and on which nodes."""

import json
import math

import pytest

from mlyard.api import resources
from mlyard.cluster.nodes import gpus, usage
from mlyard.cluster.nodes.usage import Usage
from support import playing
from support.objects import GPU, NAMESPACE, A, B, node, pod_spec, strangers_pod, workers
from support.playing import quotas

NO_SCHEDULER = {"schedulerName": "none"}


def start(cluster, name, count, each, **fields):
    """Submit a job one second after the last, so that their order is certain."""
    cluster.wait(1)
    cluster.submit(name.encode().hex().ljust(10, "0")[:10], name, roles=workers(count, each), **fields)


def admitted(cluster):
    return [resources.labels_of(each)[resources.NAME] for each in cluster.list("Workload") if usage.is_admitted(each)]


def running(cluster):
    return [run["spec"]["submission"] for run in cluster.list("Run") if run["status"]["phase"] == "Running"]


def fragment(cluster, **fields):
    """Leave one job on each of two nodes of two GPUs."""
    for name in ("on-a", "x", "on-b"):
        start(cluster, name, 1, 1, **fields)
    cluster.end(name="x")
    assert [cluster.nodes_of(name) for name in ("on-a", "on-b")] == [["a"], ["b"]]


def test_a_run_has_no_pods_until_it_is_admitted_and_its_quota_goes_only_with_them(cluster):
    cluster.add_pool(2)
    cluster.players.remove(playing.kueue)
    cluster.submit(A, priority=3, roles=workers(2, 2))
    [workload] = cluster.list("Workload")
    assert (cluster.state(), cluster.run().status.message, cluster.starts) == (
        ("Waiting", "Queued"),
        "in the queue",
        [],
    )
    assert (workload["spec"]["queueName"], workload["spec"]["priority"], usage.demand(workload)) == (
        "mlyard-t4",
        3,
        {GPU: 4},
    )
    playing.admit(cluster, workload)
    cluster.settle()
    assert (cluster.nodes_of("job"), cluster.plan_of("job")) == (["a", "b"], {"worker": {"a": 1, "b": 1}})
    assert cluster.list("JobSet")[0]["metadata"]["labels"][resources.POOL] == "t4"
    cluster.players = []
    cluster.ask(cancelled=True)
    assert admitted(cluster) == ["job"]
    cluster.players = [playing.garbage_collector]
    cluster.settle()
    assert cluster.list("Workload") == []


def test_a_waiting_run_follows_edits_of_its_priority_and_its_pool(cluster):
    cluster.submit(A, roles=workers(1, 1))
    [first] = cluster.list("Workload")
    cluster.submit(A, priority=9, roles=workers(1, 1))
    [second] = cluster.list("Workload")
    assert (second["metadata"]["uid"], second["spec"]["priority"], second["spec"]["active"]) == (
        first["metadata"]["uid"],
        9,
        False,
    )
    for roles in (workers(1, 1, pool="other"), workers(2, 1, pool="other")):
        cluster.submit(A, roles=roles)
        [workload] = cluster.list("Workload")
        assert (workload["spec"]["queueName"], usage.demand(workload)[GPU]) == ("mlyard-other", roles["worker"][0])
    cluster.submit(A, roles=workers(1))
    assert (cluster.list("Workload"), cluster.starts) == ([], [A])


def test_a_deleted_local_queue_comes_back(cluster):
    cluster.submit(A, roles=workers(1, 1))
    cluster.drop("LocalQueue")
    cluster.settle()
    assert [each["spec"]["clusterQueue"] for each in cluster.list("LocalQueue")] == ["mlyard-t4"]


def test_a_run_larger_than_the_quota_lets_others_pass_and_says_why(cluster):
    cluster.add_pool(3)
    cluster.put(node("b", 3, healthy=0), strangers_pod("a", 1, "stranger"))
    start(cluster, "large", 6, 1)
    assert gpus.why_waiting(Usage(cluster.api), "t4", GPU, 6, NAMESPACE) == (
        "needs 6 GPUs of t4; 2 are free; stranger holds 1; none on offer on b"
    )
    start(cluster, "small", 1, 1)
    assert (running(cluster), cluster.state("large")[1]) == (["small"], "Queued")


def test_small_pods_fill_a_node_so_that_a_whole_one_stays_free(cluster):
    cluster.add_pool(2)
    for name, each in (("one", 1), ("two", 1), ("large", 2)):
        start(cluster, name, 1, each)
    assert [cluster.nodes_of(name) for name in ("one", "two", "large")] == [["a"], ["a"], ["b"]]


def test_a_run_that_fits_no_node_holds_no_quota_says_why_and_does_not_poll(cluster):
    cluster.add_pool(2)
    cluster.put(strangers_pod("a", 1), strangers_pod("b", 1))
    start(cluster, "large", 1, 2)
    assert (admitted(cluster), cluster.settle(), cluster.state("large")) == ([], math.inf, ("Waiting", "NoRoom"))
    assert "room for 0 of 1 worker pods (nvidia.com/gpu 2, mlyard.dev/pool t4)" in cluster.run("large").status.message
    start(cluster, "small", 2, 1)
    assert running(cluster) == ["small"]
    cluster.end(name="small")
    cluster.api.delete(strangers_pod("b"), gracePeriodSeconds=0)
    cluster.settle()
    assert cluster.nodes_of("large") == ["b"]
    assert resources.annotations_of(cluster.list("Workload")[0]) == {}


def test_a_run_that_can_never_fit_does_not_drain_the_pool_first(cluster):
    cluster.add_pool(2)
    start(cluster, "first", 2, 1)
    start(cluster, "wide", 1, 3)
    start(cluster, "small", 1, 1)
    assert (running(cluster), cluster.state("wide")[1]) == (["first", "small"], "NoRoom")


def test_one_node_is_kept_for_a_run_that_stands_aside_and_the_other_goes_on(cluster):
    cluster.add_pool(2)
    fragment(cluster)
    start(cluster, "large", 1, 2)
    assert (admitted(cluster), cluster.state("large")[1], quotas(cluster)) == (
        ["on-a", "on-b"],
        "NoRoom",
        {"mlyard-t4": 3},
    )
    start(cluster, "passes", 1, 1)
    start(cluster, "waits", 1, 1)
    assert (cluster.nodes_of("passes"), cluster.state("waits")[1]) == (["b"], "Queued")
    cluster.end(name="on-a")
    assert (cluster.nodes_of("large"), running(cluster), quotas(cluster)) == (
        ["a"],
        ["large", "on-b", "passes"],
        {"mlyard-t4": 4},
    )


def test_two_runs_that_stand_aside_wait_for_different_nodes(cluster):
    cluster.add_pool(2)
    fragment(cluster)
    cluster.players.remove(playing.kueue)
    for name in ("first", "second"):
        start(cluster, name, 1, 2)
        playing.admit(cluster, cluster.list("Workload", name)[0])
    cluster.players.append(playing.kueue)
    cluster.settle()
    assert quotas(cluster) == {"mlyard-t4": 2}
    cluster.end(name="on-b")
    assert running(cluster) == ["first", "on-a"]


def test_the_queue_is_strict_while_quota_is_what_is_missing(cluster):
    cluster.add_pool(2)
    for name, count in (("first", 2), ("large", 4), ("small", 1)):
        start(cluster, name, count, 1)
    assert (running(cluster), cluster.state("large")[1]) == (["first"], "Queued")
    cluster.end()
    assert running(cluster) == ["large"]


@pytest.mark.parametrize("size", [{"cpu": 5}, {"memory": "40Gi"}])
def test_cpu_and_memory_count_for_every_role_so_that_no_run_starts_in_part(cluster, size):
    cluster.add_pool(2)
    cluster.put(node("plain"))
    cluster.submit(A, roles={"worker": (1, pod_spec(1)), "ps": (2, pod_spec(**size))})
    assert (cluster.starts, admitted(cluster)) == ([], [])
    assert "room for 1 of 2 ps pods" in cluster.run().status.message
    cluster.put(node("more"))
    cluster.settle()
    assert cluster.plan_of("job") == {"worker": {"a": 1}, "ps": {"more": 1, "plain": 1}}
    assert ["affinity" in pod["spec"] for pod in cluster.list("Pod")] == [False, False, True]


def test_sidecars_and_init_containers_count_as_the_scheduler_counts_them(cluster):
    def asking(cpu, **more):
        return {"name": f"c{cpu}", "image": "a", "resources": {"requests": {"cpu": str(cpu)}}, **more}

    cluster.put(node("plain", cpu=8))
    for name, extra in (("sidecar", asking(4, restartPolicy="Always")), ("init", asking(5)), ("fits", asking(4))):
        cluster.submit(A, name, roles=workers(2, cpu=1, initContainers=[extra]))
    assert running(cluster) == ["fits"]


def test_runs_with_no_gpu_wait_for_room_in_their_order_but_a_single_pod_is_left_to_the_scheduler(cluster):
    cluster.put(node("plain", cpu=5))
    for name, count in (("z", 2), ("y", 2), ("x", 2), ("single", 1)):
        cluster.wait(1)
        cluster.submit(A, name, roles=workers(count, cpu=2))
    assert (running(cluster), cluster.state("y")[1]) == (["single", "z"], "NoRoom")
    cluster.end(name="z")
    assert running(cluster) == ["single", "y"]


def test_room_is_kept_for_a_job_set_that_the_cache_has_not_seen(cluster):
    cluster.put(node("plain", cpu=5))
    cluster.settle()
    cluster.stale = {"JobSet"}
    cluster.submit(A, "first", roles=workers(2, cpu=2))
    cluster.submit(B, "second", roles=workers(2, cpu=2))
    assert cluster.starts == [A]


def test_a_new_leader_keeps_room_for_the_pods_that_are_still_to_come(cluster):
    gang = [
        {"role": "executor", "pods": 2, "spec": pod_spec(cpu=1)},
        {"role": "driver", "pods": 1, "spec": pod_spec(cpu=1)},
    ]
    cluster.put(node("plain", cpu=5))
    cluster.submit(A, gang=gang)
    cluster.add_pod("executor", 0, spec=pod_spec(cpu=1, nodeName="plain"))
    cluster.restart()
    cluster.submit(B, "second", gang=gang)
    assert "room for 0 of 1 driver pods (cpu 1)" in cluster.run("second").status.message
    cluster.put(node("plain", cpu=6))
    cluster.settle()
    assert cluster.starts == [A, B]


def test_a_gang_holds_quota_for_its_most_pods(cluster):
    gang = [
        {"role": "executor", "pods": 1, "queued": 3, "spec": pod_spec(1)},
        {"role": "idle", "pods": 0, "spec": pod_spec()},
    ]
    cluster.add_pool(2)
    cluster.submit(A, roles=workers(1, 1), gang=gang)
    sets = cluster.list("Workload")[0]["spec"]["podSets"]
    assert ([(each["name"], each["count"]) for each in sets], cluster.run().status.gpus) == ([("executor", 3)], 3)


@pytest.mark.parametrize(("count", "names"), [(8, ["r0", "r1"]), (9, ["gpus-0"])])
def test_a_gang_of_more_roles_than_a_workload_takes_is_queued_by_its_gpus(cluster, count, names):
    cluster.submit(
        A, roles=workers(1, 1), gang=[{"role": f"r{n}", "pods": 1, "spec": pod_spec()} for n in range(count)]
    )
    assert [each["name"] for each in cluster.list("Workload")[0]["spec"]["podSets"]][:2] == names


def test_pods_that_bring_their_own_nodes_about_are_made_at_once(cluster):
    cluster.add_pool(2, names=[], elastic=True, nodes=2, selector={resources.POOL: "t4"})
    cluster.submit(A, roles=workers(2, 2))
    cluster.submit(B, "plain", roles=workers(2, cpu=1))
    assert running(cluster) == ["job"]
    status = {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"}}
    cluster.put(status)
    cluster.restart()
    cluster.settle()
    cluster.api.delete(status)
    assert running(cluster) == ["job", "plain"]


def test_a_preempted_run_gives_back_its_quota_only_when_its_pods_are_gone_and_uses_no_retry(cluster):
    cluster.add_pool(2)
    cluster.submit(A, roles=workers(1, 2))
    cluster.set_status(cluster.list("JobSet")[0], restarts=2, restartsCountTowardsMax=1)
    cluster.players = []
    playing.evict(cluster, "job")
    cluster.wait(10)
    assert (cluster.state(), admitted(cluster), quotas(cluster)) == (
        ("Waiting", "Preempted"),
        ["job"],
        {"mlyard-t4": 4},
    )
    cluster.players = [playing.garbage_collector]
    cluster.wait(100)
    [workload] = cluster.list("Workload")
    states = {each["type"]: each["status"] for each in workload["status"]["conditions"]}
    assert [states[each] for each in ("QuotaReserved", "Admitted", "PodsReady", "Requeued")] == ["False"] * 3 + ["True"]
    assert (admitted(cluster), cluster.run().status.message) == ([], "pre-empted, and back in the queue")
    playing.admit(cluster, workload)
    cluster.settle()
    status = cluster.run().status
    assert (status.phase, status.seconds, status.restarts, status.retries_used) == ("Running", 10, 0, 1)
    assert cluster.list("JobSet")[0]["spec"]["failurePolicy"]["maxRestarts"] == 2


def test_kueue_is_told_when_all_needed_pods_have_started(cluster):
    def is_ready():
        cluster.settle()
        return bool(resources.condition(cluster.list("Workload")[0], "PodsReady"))

    cluster.add_pool(2)
    cluster.players.remove(playing.job_sets)
    cluster.submit(A, roles=workers(2, 1) | {"evaluator": (1, pod_spec(1))})
    cluster.add_pod("worker", 0, spec=pod_spec(1, nodeName="a"))
    assert not is_ready()
    last = cluster.add_pod("worker", 1, "Pending", spec=pod_spec(1, nodeName="a"))
    assert not is_ready()
    cluster.set_status(last, phase="Running")
    assert is_ready()
    cluster.players.remove(playing.kueue)
    playing.evict(cluster, "job", "PodsReadyTimeout")
    cluster.drop("Pod")
    cluster.settle()
    assert "NotPlaced" in cluster.events(cluster.run().name)
    assert resources.condition(cluster.list("Workload")[0], "Requeued", "False")["reason"] == "PodsReadyTimeout"


def test_a_run_whose_pod_finds_no_node_gives_up_its_gpus_and_tries_again_ever_later(cluster):
    cluster.add_pool(2)
    assert cluster.submit(A, roles=workers(1, 2) | {"ps": (1, pod_spec(1, **NO_SCHEDULER))}) == 180
    for pause in (60, 120, 240, 480, 960, 1800):
        assert (cluster.wait(179), cluster.state()[0]) == (1, "Running")
        assert (cluster.wait(1), cluster.state()) == (pause, ("Waiting", "NotPlaced"))
        assert (cluster.list("Pod"), admitted(cluster)) == ([], [])
        assert cluster.run().status.message.startswith("ps-0 was not placed (no node fits")
        cluster.wait(pause)
    assert (len(cluster.starts), cluster.run().status.not_before) == (7, None)


def test_it_waits_longer_for_a_node_that_is_coming(cluster):
    cluster.add_pool(2)
    cluster.submit(A, roles=workers(1, 1, **NO_SCHEDULER))
    about = {key: cluster.list("Pod")[0]["metadata"][key] for key in ("name", "namespace", "uid")}
    cluster.put(
        {
            "kind": "Event",
            "metadata": {"name": "up", "namespace": NAMESPACE},
            "involvedObject": about,
            "reason": "TriggeredScaleUp",
        }
    )
    assert (cluster.wait(180), cluster.state()[0]) == (1020, "Running")


@pytest.mark.parametrize("case", ["protected", "rejoining", "of 0.1.0"])
def test_some_runs_are_never_stopped_for_a_pod_that_finds_no_node(cluster, case):
    cluster.add_pool(2)
    cluster.submit(A, protect=case == "protected", roles=workers(2, 1, **({} if case == "rejoining" else NO_SCHEDULER)))
    if case == "rejoining":
        cluster.api.delete(cluster.list("Pod")[0], gracePeriodSeconds=0)
        unschedulable = playing.condition(cluster, "PodScheduled", "Unschedulable", "False")
        playing.set_conditions(cluster, cluster.add_pod("worker", 0, "Pending"), unschedulable)
    if case == "of 0.1.0":
        plan = json.dumps([{"role": "worker", "pods": 2, "spec": pod_spec(1)}])
        cluster.api.patch(cluster.list("JobSet")[0], {"metadata": {"annotations": {resources.GANG: plan}}})
    assert (cluster.wait(10_000), cluster.starts, cluster.state()[0]) == (math.inf, [A], "Running")
    if case == "rejoining":
        cluster.set_status(cluster.list("JobSet")[0], restarts=1)
        cluster.settle()
        assert cluster.state()[1] == "NotPlaced"


def test_preemption_stops_only_what_frees_a_whole_node(cluster):
    cluster.add_pool(2, preemption=True)
    for name, priority in (("a-low", 0), ("a-high", 9), ("b-old", 1), ("b-new", 1)):
        start(cluster, name, 1, 1, priority=priority)
    start(cluster, "large", 1, 2, priority=5)
    assert (running(cluster), cluster.nodes_of("large")) == (["a-high", "a-low", "large"], ["b"])
    assert [cluster.state(name)[1] for name in ("b-old", "b-new")] == ["Preempted"] * 2
    assert len(cluster.starts) == 5


def test_the_lowest_priority_and_then_the_newest_is_stopped(cluster):
    cluster.add_pool(2, names=["a", "b", "c"], preemption=True)
    for name, priority in (("old", 0), ("new", 0), ("newest", 1)):
        start(cluster, name, 1, 2, priority=priority)
    start(cluster, "urgent", 1, 2, priority=5)
    assert running(cluster) == ["newest", "old", "urgent"]


@pytest.mark.parametrize(
    ("pool", "holders"),
    [
        ({"preemption": False}, {}),
        ({"preemption": True}, {"priority": 5}),
        ({"preemption": True}, {"protect": True}),
        ({"preemption": True, "teams": {"vision": 2}}, {"team": "vision"}),
    ],
)
def test_nothing_is_stopped_that_may_not_be(cluster, pool, holders):
    cluster.add_pool(2, **pool)
    for name, on in (("on-a", "a"), ("on-b", "b")):
        cluster.submit(A, name, roles=workers(1, 1, nodeSelector={resources.POOL: "t4", "host": on}), **holders)
        cluster.api.patch(cluster.api.get("Node", on), {"metadata": {"labels": {"host": on}}})
        cluster.settle()
    start(cluster, "large", 1, 2, priority=5)
    assert (running(cluster), cluster.state("large")[1], len(cluster.starts)) == (["on-a", "on-b"], "NoRoom", 2)


def test_kueue_is_not_let_to_preempt_where_that_would_free_no_node(cluster):
    cluster.add_pool(2, preemption=True)
    for name, priority in (("a-low", 0), ("a-high", 9), ("b-low", 0), ("b-high", 9)):
        start(cluster, name, 1, 1, priority=priority)
    start(cluster, "large", 1, 2, priority=5)
    start(cluster, "small", 2, 1, priority=5)
    assert [cluster.list("Workload", name)[0]["spec"]["active"] for name in ("large", "small")] == [False, True]
    assert len(running(cluster)) == 4


def test_a_malformed_job_or_annotation_holds_back_nobody_else(cluster):
    cluster.process.expected = (ValueError,)
    cluster.add_pool(2)
    cluster.submit(B, "typo", roles=workers(2, cpu="lots"))
    marks = {"labels": {resources.NAME: "x", resources.GANG: "true"}, "annotations": {resources.GANG: '[{"role": 1}]'}}
    service = {"name": "x", "namespace": NAMESPACE, **marks}
    cluster.put({"kind": "Service", "metadata": service, "spec": {"clusterIP": "None"}})
    cluster.submit(A, roles=workers(1, 1))
    assert cluster.starts == [A]
    assert "lots" in resources.condition(cluster.list("Submission", "typo")[0], "Stalled")["message"]


def test_a_device_plugin_that_restarts_leaves_the_queue_as_it_was(cluster):
    cluster.add_pool(2, names=["a"])
    for name in ("going", "queued"):
        start(cluster, name, 1, 2)
    cluster.stale = {"Pool"}
    cluster.refuse(lambda method, kind, _: (method, kind) == ("replace", "Pool"))
    for healthy in (0, 2):
        cluster.put(node("a", 2, healthy=healthy))
        cluster.settle()
    cluster.stale = set()
    cluster.mend()
    assert (running(cluster), cluster.state("queued")[1]) == (["going"], "Queued")


def test_of_two_runs_that_stand_aside_the_higher_priority_gets_the_first_free_node(cluster):
    cluster.add_pool(2)
    fragment(cluster)
    cluster.players.remove(playing.kueue)
    for name, priority in (("old", 0), ("urgent", 5)):
        start(cluster, name, 1, 2, priority=priority)
        playing.admit(cluster, cluster.list("Workload", name)[0])
    cluster.players.append(playing.kueue)
    cluster.end(name="on-a")
    assert running(cluster) == ["on-b", "urgent"]


def test_all_that_is_free_of_the_room_for_several_pods_is_kept_from_kueue(cluster):
    cluster.add_pool(4, names=["a"])
    start(cluster, "holder", 1, 1)
    cluster.players.remove(playing.kueue)
    start(cluster, "pairs", 2, 2)
    playing.admit(cluster, cluster.list("Workload", "pairs")[0])
    cluster.settle()
    assert (quotas(cluster), cluster.list("Pool")[0]["status"]["forJobs"]) == ({"mlyard-t4": 1}, {GPU: 4})


def test_pods_prefer_their_planned_nodes_beside_the_affinities_that_they_had(cluster):
    def preferring(key, value, weight, match):
        return {"weight": weight, "preference": {match: [{"key": key, "operator": "In", "values": [value]}]}}

    own, field = preferring("rack", "7", 1, "matchExpressions"), "preferredDuringSchedulingIgnoredDuringExecution"
    cluster.add_pool(1)
    cluster.submit(A, roles=workers(2, 1, affinity={"nodeAffinity": {field: [own]}}))
    planned = [preferring("metadata.name", name, 100, "matchFields") for name in ("a", "b")]
    assert cluster.list("Pod")[0]["spec"]["affinity"] == {"nodeAffinity": {field: [own, *planned]}}


def test_a_run_that_was_preempted_with_no_retry_left_gets_none_back(cluster):
    cluster.add_pool(1)
    cluster.submit(A, roles=workers(1, 1))
    for used in (2, 1):
        cluster.set_status(cluster.list("JobSet")[0], restarts=used, restartsCountTowardsMax=used)
        playing.evict(cluster, "job")
        cluster.settle()
    assert cluster.list("JobSet")[0]["spec"]["failurePolicy"]["maxRestarts"] == 0
    assert cluster.events(cluster.run().name).count("Preempted") == 2


def test_preemption_chooses_no_more_victims_while_the_first_are_stopping(cluster):
    cluster.add_pool(2, preemption=True)
    for name in ("old", "new"):
        start(cluster, name, 1, 2)
    cluster.players = []
    playing.evict(cluster, "old")
    start(cluster, "urgent", 1, 2, priority=5)
    assert running(cluster) == ["new"]


def test_a_victim_is_marked_as_kueue_would_mark_it(cluster):
    cluster.add_pool(2, names=["a"], preemption=True)
    start(cluster, "victim", 1, 2)
    cluster.players = []
    start(cluster, "urgent", 1, 2, priority=5)
    [workload] = cluster.list("Workload", "victim")
    assert [resources.condition(workload, each) for each in ("Evicted", "Preempted")] == [
        playing.condition(cluster, "Evicted", "Preempted"),
        playing.condition(cluster, "Preempted", "InClusterQueue"),
    ]


def test_the_pause_after_a_pod_found_no_node_starts_afresh_once_all_were_placed(cluster):
    cluster.add_pool(2)
    cluster.submit(A, roles=workers(2, 1, **NO_SCHEDULER))
    cluster.wait(180)
    cluster.submit(A, roles=workers(2, 1))
    cluster.wait(60)
    assert (cluster.state()[0], cluster.run().status.times_not_placed) == ("Running", 0)
