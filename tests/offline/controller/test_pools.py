"""A pool's nodes and its quota."""

import copy

import pytest

from mlyard import render
from mlyard.api import resources
from mlyard.api.pools import Pool
from mlyard.cluster.nodes import gpus
from mlyard.cluster.nodes.usage import Usage
from support import files, objects
from support.objects import GPU, A, node, strangers_pod
from support.playing import quotas

THEIRS = {"key": "maintenance", "effect": "NoSchedule"}


@pytest.fixture
def deploy(repo, cluster):
    def make(*specs, nodes=None, **fields):
        repo.put(files.pool(per_node=3, nodes={"names": ["a", "b"]}, **fields), *specs)
        rendered = render.objects(repo.resolve())
        cluster.put(*(obj for obj in rendered if obj["kind"] == "Pool" or resources.POOL in resources.labels_of(obj)))
        cluster.put(*nodes or (node("a", 3), node("b", 3)))
        cluster.settle()

    return make


def marks(nodes):
    return [(resources.labels_of(each), each["spec"].get("taints", [])) for each in nodes]


def test_a_pool_marks_its_nodes_and_takes_back_only_its_own(cluster, deploy):
    clouds = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    found = [node("a", 3, taints=[THEIRS], rack="7"), node("b", 3, taints=[clouds]), node("cpu")]
    deploy(nodes=copy.deepcopy(found))
    assert marks(cluster.list("Node")) == [
        ({"rack": "7", resources.POOL: "t4"}, [THEIRS, resources.GPU_TAINT]),
        ({resources.POOL: "t4"}, [clouds]),
        ({}, []),
    ]
    pool = Pool.parse(cluster.list("Pool")[0])
    assert (pool.status.observed_generation, pool.status.condition("Ready").status) == (
        pool.metadata.generation,
        "True",
    )
    before = len(cluster.link.writes)
    cluster.restart()
    cluster.settle()
    assert cluster.link.writes[before:] == []

    cluster.drop("Pool")
    cluster.settle()
    assert marks(cluster.list("Node")) == marks(found)
    assert cluster.list("Pool") == cluster.list("ClusterQueue") == cluster.list("ResourceFlavor") == []


def test_a_label_gets_its_old_value_back_and_a_taint_that_the_node_was_born_with_goes(cluster):
    cluster.put(node("a", taints=[resources.GPU_TAINT], tier="old"))
    for labels, taints, expected in (({"tier": "new"}, [THEIRS], "new"), ({}, [], "old")):
        cluster.put(objects.pool(["a"], 1, labels={resources.POOL: "t4"} | labels, taints=taints))
        cluster.settle()
        assert marks(cluster.list("Node")) == [({"tier": expected, resources.POOL: "t4"}, taints)]


def test_a_node_moves_between_pools(cluster):
    cluster.add_pool(1)
    cluster.put(objects.pool(["b"], 1, name="new"))
    cluster.settle()
    assert quotas(cluster) == {"mlyard-t4": 2, "mlyard-new": 0}
    cluster.put(objects.pool(["a"], 1))
    cluster.settle()
    assert quotas(cluster) == {"mlyard-t4": 1, "mlyard-new": 1}
    assert [resources.labels_of(each)[resources.POOL] for each in cluster.list("Node")] == ["t4", "new"]


def test_a_node_that_cannot_be_patched_holds_back_nothing_else_and_is_named_on_its_pool(cluster):
    cluster.refuse(
        lambda method, kind, obj: (method, kind) == ("patch", "Node") and obj["metadata"]["name"] == "a", 403
    )
    cluster.put(node("c", 1), objects.pool(["c"], 1, name="other"))
    cluster.add_pool(1)
    assert quotas(cluster) == {"mlyard-t4": 2, "mlyard-other": 1}
    assert [resources.labels_of(each).get(resources.POOL) for each in cluster.list("Node")] == [None, "t4", "other"]
    assert [Pool.parse(each).status.problem for each in cluster.list("Pool")] == [None, "Node a cannot be changed: no"]
    cluster.mend()
    assert Pool.parse(cluster.list("Pool")[1]).status.problem is None


@pytest.mark.parametrize("stuck", ["Node", "ClusterQueue"])
def test_a_deleted_pool_stays_until_its_nodes_and_queues_are_released(cluster, stuck):
    cluster.add_pool(1)
    cluster.refuse(lambda method, kind, obj: obj and kind == stuck)
    cluster.drop("Pool")
    cluster.settle()
    assert len(cluster.list("Pool")) == 1
    cluster.mend()
    assert cluster.list("Pool") == []


def test_quota_is_what_is_healthy_less_what_servers_and_strangers_hold(cluster, deploy):
    deploy(files.app(gpus=1, replicas=2), nodes=[node("a", 3), node("b", 3, healthy=2)])
    for pod, left in ((strangers_pod("a", 1, "web-1", **{resources.NAME: "web"}), 3), (strangers_pod("a", 1), 2)):
        cluster.put(pod)
        cluster.settle()
        assert quotas(cluster) == {"mlyard-t4": left}
    assert cluster.list("Pool")[0]["status"]["forJobs"] == {GPU: 2}


def test_a_strangers_pod_with_a_resource_that_only_looks_like_a_gpu_stops_nothing(cluster):
    pod = strangers_pod("a", 1)
    pod["spec"]["containers"][0]["resources"]["limits"] |= {"nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "50"}
    cluster.put(pod)
    cluster.add_pool(1)
    cluster.submit(A, roles=objects.workers(1, gpus=1))
    assert (quotas(cluster), cluster.nodes_of("job")) == ({"mlyard-t4": 1}, ["b"])


def test_teams_get_their_quotas_or_their_share_of_what_is_left(cluster, deploy):
    deploy(teams={"vision": 4, "speech": 1})
    assert quotas(cluster) == {"mlyard-t4": 1, "mlyard-t4.vision": 4, "mlyard-t4.speech": 1}
    cluster.put(strangers_pod("a", 3))
    cluster.settle()
    assert quotas(cluster) == {"mlyard-t4": 1, "mlyard-t4.vision": 2, "mlyard-t4.speech": 0}


@pytest.mark.parametrize(("preemption", "policy"), [(True, "LowerPriority"), (False, "Never")])
def test_a_queue_is_strict_lends_what_is_idle_and_limits_only_gpus(cluster, preemption, policy):
    cluster.put(objects.pool([], 8, selector={"kind": "spot"}, elastic=True, nodes=250, preemption=preemption))
    cluster.settle()
    spec = cluster.list("ClusterQueue")[0]["spec"]
    assert (spec["queueingStrategy"], spec["cohortName"], spec["namespaceSelector"]) == ("StrictFIFO", "mlyard-t4", {})
    rules = {"withinClusterQueue": policy, "reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": policy}}
    [group] = spec["resourceGroups"]
    assert (spec["preemption"], group["coveredResources"]) == (rules, [GPU, "cpu", "memory", "ephemeral-storage"])
    assert [each["nominalQuota"] for each in group["flavors"][0]["resources"]] == ["2k", "1M", "1Pi", "1Pi"]


def test_a_run_whose_team_is_removed_goes_on_and_its_gpus_count_as_held(cluster):
    cluster.add_pool(1, teams={"vision": 1})
    cluster.submit(A, team="vision", roles=objects.workers(1, gpus=1))
    assert cluster.list("Workload")[0]["metadata"]["annotations"] == {resources.TEAM: "vision"}
    cluster.put(objects.pool(["a", "b"], 1))
    cluster.settle()
    assert (quotas(cluster), cluster.list("Workload"), cluster.starts) == ({"mlyard-t4": 1}, [], [A])
    assert cluster.phases == {A: "Running"}


def test_doctor_finds_a_wrong_count_model_and_driver_and_unhealthy_devices(cluster, deploy):
    labels = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/cuda.driver-version.full": "580.65.06"}
    deploy(gpu={"model": "T4", "perNode": 3, "driverVersion": "580"}, nodes=[node("a", 3, **labels), node("b", 3)])
    assert list(gpus.mismatches(Usage(cluster.api), "t4")) == []
    cluster.drop("Node")
    cluster.put(node("a", 3, healthy=2, **dict(zip(labels, ["Tesla-V100-SXM2-16GB", "535.54.03"], strict=True))))
    found = " ".join(gpus.mismatches(Usage(cluster.api), "t4"))
    assert all(each in found for each in ("1 nodes", "1 of 3 devices unhealthy", "V100", "driver 535.54.03"))


def test_each_queue_names_its_pools_flavor_and_one_promised_gpu_is_kept(cluster):
    cluster.add_pool(1, teams={"vision": 1})
    flavors = [each["spec"]["resourceGroups"][0]["flavors"][0]["name"] for each in cluster.list("ClusterQueue")]
    assert flavors == [each["metadata"]["name"] for each in cluster.list("ResourceFlavor")] * 2
    cluster.put(strangers_pod("a", 1))
    cluster.settle()
    assert quotas(cluster) == {"mlyard-t4": 0, "mlyard-t4.vision": 1}
