import copy

import pytest

from mlyard.cluster.nodes import gpus
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller import lost_pods, pools, runs
from support.deployed import cluster
from support.files import app, experiment, job, pool

GPU = "nvidia.com/gpu"
THEIRS = {"key": "maintenance", "effect": "NoSchedule"}


def node(name, count=3, healthy=None, taints=(), **labels):
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "capacity": {GPU: str(count)},
        "allocatable": {GPU: str(count if healthy is None else healthy)},
    }
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": list(taints)},
        "status": status,
    }


def pod_on(its_node, count, called="stranger", **labels):
    spec = {"nodeName": its_node, "containers": [{"name": "main", "resources": {"limits": {GPU: str(count)}}}]}
    labels = {f"mlyard.dev/{key.replace('_', '-')}": value for key, value in labels.items()}
    return {
        "kind": "Pod",
        "metadata": {"name": called, "namespace": "mlyard-local", "labels": labels},
        "spec": spec,
        "status": {},
    }


@pytest.fixture
def deploy(repo):
    def make(*specs, nodes=None, **fields):
        repo.put(pool(per_node=3, nodes={"names": ["a", "b"]}, **fields), *specs)
        api = cluster(repo)
        for each in nodes or (node("a"), node("b")):
            api.create(each)
        pools.reconcile(api)
        return api

    return make


def quotas(api):
    pools.reconcile(api)
    groups = {each["metadata"]["name"]: each["spec"]["resourceGroups"][0] for each in api.list("ClusterQueue")}
    return {name: int(group["flavors"][0]["resources"][0]["nominalQuota"]) for name, group in groups.items()}


def settle(api):
    """Return the run's phase and message after a few passes."""
    for _ in range(3):
        pools.reconcile(api)
        runs.reconcile(api, "mlyard-local", "train")
    return tuple(api.list("Run")[0]["status"][key] for key in ("phase", "message"))


def admit(api, *conditions):
    status = {
        "admission": {"clusterQueue": "mlyard-t4"},
        "conditions": [{"type": each, "status": "True"} for each in conditions],
    }
    api.patch(api.list("Workload")[0], {"status": status})


def test_a_pool_marks_its_nodes_and_takes_back_only_its_own(deploy):
    clouds = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    found = [node("a", taints=[THEIRS], rack="7"), node("b", taints=[clouds]), node("cpu")]
    api = deploy(nodes=copy.deepcopy(found))
    assert [[taint.get("value") for taint in each["spec"]["taints"]] for each in api.list("Node")] == [
        [None, "mlyard"],
        ["present"],
        [],
    ]
    assert [each["metadata"]["labels"].get("mlyard.dev/pool") for each in api.list("Node")] == ["t4", "t4", None]
    api.writes_until_killed = 1
    assert pools.reconcile(api)
    api.writes_until_killed = None

    api.delete(api.list("Pool")[0])
    assert [pools.reconcile(api) for _ in range(2)] == [False, True]
    assert [(each["metadata"]["labels"], each["spec"]) for each in api.list("Node")] == [
        (each["metadata"]["labels"], each["spec"]) for each in found
    ]
    assert api.list("Pool") == api.list("ClusterQueue") == []


def test_quota_is_what_is_healthy_less_what_servers_and_strangers_hold(deploy):
    api = deploy(app(gpus=1, replicas=2), nodes=[node("a"), node("b", healthy=2)])
    assert quotas(api) == {"mlyard-t4": 3}
    api.create(pod_on("a", 1, "web-1", name="web"))
    assert quotas(api) == {"mlyard-t4": 3}
    api.create(pod_on("a", 1))
    assert quotas(api) == {"mlyard-t4": 2}


def test_teams_get_their_quotas_or_their_share_of_what_is_left(deploy):
    api = deploy(teams={"vision": 4, "speech": 1})
    assert quotas(api) == {"mlyard-t4": 1, "mlyard-t4.vision": 4, "mlyard-t4.speech": 1}
    api.create(pod_on("a", 3))
    assert quotas(api) == {"mlyard-t4": 1, "mlyard-t4.vision": 2, "mlyard-t4.speech": 0}


def test_a_run_starts_only_once_admitted_and_only_if_all_its_pods_fit(deploy):
    api = deploy(job(workers={"replicas": 2, "gpus": 2}))
    assert (settle(api), api.list("JobSet")) == (("Waiting", "in the queue"), [])
    api.create(pod_on("a", 2))
    admit(api)
    assert "only 1 of its 2 pods fit" in settle(api)[1]
    api.delete(api.list("Pod")[0])
    assert (settle(api)[0], len(api.list("JobSet"))) == ("Running", 1)


def test_a_run_that_cannot_fit_now_stands_aside_and_says_why(deploy):
    api = deploy(job(workers={"replicas": 6, "gpus": 1}), nodes=[node("a"), node("b", healthy=0)])
    api.create(pod_on("a", 1))
    settle(api)
    assert api.list("Workload")[0]["spec"]["active"] is False
    assert gpus.why_waiting(Usage(api), "t4", GPU, 6, "mlyard-local") == (
        "needs 6 GPUs of t4; 2 are free; stranger holds 1; none on offer on b (simulated)"
    )


def test_a_preempted_run_gives_back_its_quota_only_when_its_pods_are_gone(deploy, repo):
    api = deploy(job(workers={"gpus": 2}))
    settle(api)
    admit(api)
    settle(api)
    api.create(pod_on("a", 2, "w", name="train", run_id=repo.resolve().specs["train"].run_id))
    assert quotas(api) == {"mlyard-t4": 6}
    admit(api, "Evicted", "Preempted")
    assert (settle(api), api.list("JobSet")) == (("Waiting", "pre-empted, and back in the queue"), [])
    assert api.list("Workload")[0]["status"]["admission"]
    api.delete(api.list("Pod")[0])
    settle(api)
    assert "admission" not in api.list("Workload")[0]["status"]
    admit(api)
    assert settle(api)[0] == "Running"


def test_doctor_finds_a_wrong_count_model_and_driver_and_unhealthy_devices(deploy):
    labels = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/cuda.driver-version.full": "580.65.06"}
    gpu = {"model": "T4", "perNode": 3, "driverVersion": "580"}
    assert list(gpus.mismatches(Usage(deploy(gpu=gpu, nodes=[node("a", **labels), node("b")])), "t4")) == []
    wrong = dict(zip(labels, ["Tesla-V100-SXM2-16GB", "535.54.03"], strict=True))
    found = " ".join(gpus.mismatches(Usage(deploy(gpu=gpu, nodes=[node("a", healthy=2, **wrong)])), "t4"))
    assert all(each in found for each in ("1 nodes", "1 of 3 devices unhealthy", "V100", "driver 535.54.03"))


def test_a_trial_with_a_gpu_starts_only_once_admitted(deploy):
    api = deploy(app(gpus=1, ports={"http": 80}), experiment("train"))
    settle(api)
    assert (api.list("Trial")[0]["status"]["message"], api.list("JobSet")) == ("in the queue", [])
    admit(api)
    settle(api)
    assert len(api.list("JobSet")) == 1


@pytest.mark.parametrize(("is_ready", "is_written_off"), [("Unknown", True), ("True", False)])
def test_an_evicted_pod_is_written_off_only_if_its_node_does_not_answer(deploy, is_ready, is_written_off):
    api = deploy()
    pod = pod_on("a", 1) | {"status": {"phase": "Running"}}
    pod["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z"
    api.patch(api.get("Node", "a"), {"status": {"conditions": [{"type": "Ready", "status": is_ready}]}})
    pod["metadata"]["finalizers"] = ["job-tracking"]
    lost_pods.force_delete(api, [api.create(pod)])
    assert api.list("Pod")[0]["status"]["phase"] == ("Failed" if is_written_off else "Running")
