import json
import subprocess
from pathlib import Path

import pytest
import yaml

from mlyard import render
from mlyard.render import addons
from mlyard.tools import process
from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support.files import pool
from support.programs import file_server, run_folder, starts, waiting_job
from support.yard import eventually

HELM = Tool("helm", "3", ("helm",), (Conda(("kubernetes-helm",)),))
OPERATOR_MODULE = "github.com/NVIDIA/gpu-operator@v1.8.3-0.20261012213100-5a9c8a8b3f5b"


def advertised(yard, node):
    offered = yard.get("node", node)["status"]["allocatable"]
    return {name: int(count) for name, count in offered.items() if "nvidia" in name and count != "0"}


def taints(yard, node):
    return sorted(taint["key"] for taint in yard.get("node", node)["spec"].get("taints", []))


def gpus(yard, name="t4"):
    """Return a pool as `mlyard gpus` gives it, having checked that against kubectl."""
    [shown] = [
        each for each in json.loads(yard.mlyard("gpus", "--format=json").stdout)["pools"] if each["name"] == name
    ]
    nodes = [node["metadata"]["name"] for node in yard.get("nodes", f"-lmlyard.dev/pool={name}")]
    pods = [
        pod for pod in yard.get("pods", "--field-selector=status.phase=Running") if pod["spec"]["nodeName"] in nodes
    ]
    limits = [pod["spec"]["containers"][0]["resources"].get("limits", {}) for pod in pods]
    assert shown["total"] == sum(sum(advertised(yard, node).values()) for node in nodes)
    assert shown["used"] == sum(int(count) for each in limits for key, count in each.items() if "nvidia" in key)
    return shown


def phases(yard):
    current = {each["spec"]["runId"] for each in yard.get("submissions")}
    return {
        run["spec"]["submission"]: run.get("status", {}).get("phase")
        for run in yard.get("runs")
        if run["spec"]["runId"] in current
    }


def running(yard, *names):
    """Wait until exactly these jobs run, each with all its pods."""

    def is_so():
        pods = yard.get("pods", "-lmlyard.dev/run-id", "--field-selector=status.phase!=Succeeded")
        assert not [pod for pod in pods if "Unschedulable" in json.dumps(pod["status"])]
        going = {name for name, phase in phases(yard).items() if phase == "Running"}
        with_pods = {pod["metadata"]["labels"]["mlyard.dev/name"] for pod in pods}
        return going == with_pods == set(names) and all(pod["status"]["phase"] == "Running" for pod in pods)

    eventually(is_so, 60)


def end(yard, name):
    (run_folder(yard, name) / "end").touch()


@pytest.mark.long
def test_sharing_changes_what_one_pool_advertises_and_a_pool_grows_and_shrinks(yard):
    sliced = {
        "gpu": {"model": "A100", "perNode": 1},
        "sharing": {"mig": {"1g.5gb": 3, "4g.20gb": 1}},
        "runtime": "nvidia",
    }
    yard.put(
        pool(per_node=6), pool("a100", taints=["team=ml:NoSchedule"], **sliced), file_server(gpus=1, mig="4g.20gb")
    )
    yard.put(file_server("plain"))
    yard.mlyard("up")
    assert advertised(yard, "t4-1") == {"nvidia.com/gpu": 6}
    assert advertised(yard, "a100-1") == {"nvidia.com/mig-1g.5gb": 3, "nvidia.com/mig-4g.20gb": 1}
    assert yard.mlyard("shell", "web", "--", "printenv", "NVIDIA_VISIBLE_DEVICES").stdout.startswith("MIG-simulated")
    assert [pod["spec"]["nodeName"] for pod in yard.get("pods", "-lmlyard.dev/name=plain")] == ["cpu-1"]
    assert [node["holders"] for node in gpus(yard, "a100")["nodes"]] == [{}, {"web": 1}]

    def other_pool():
        return [pod["metadata"]["uid"] for pod in yard.get("pods", "-A", "--field-selector=spec.nodeName=a100-1")]

    before = other_pool()
    yard.mlyard("set", "t4", "sharing.timeSlicing=2")
    yard.mlyard("up")
    assert (advertised(yard, "t4-1"), gpus(yard)["total"], other_pool()) == ({"nvidia.com/gpu": 12}, 12, before)

    yard.mlyard("scale", "a100", "+1")
    yard.mlyard("up")
    assert (gpus(yard, "a100")["total"], taints(yard, "a100-2")) == (8, ["team"])
    yard.mlyard("doctor")
    yard.kubectl("taint", "node", "a100-2", "theirs=1:NoSchedule")
    yard.kubectl("label", "node", "a100-2", "nvidia.com/gpu.product=Tesla-T4")
    assert "a100-2 has a Tesla-T4, and not a A100" in yard.mlyard("doctor", code=1).stdout

    yard.mlyard("scale", "a100", "-1")
    yard.mlyard("up")
    labels = yard.get("node", "a100-2")["metadata"]["labels"]
    assert (gpus(yard, "a100")["total"], taints(yard, "a100-2")) == (4, ["theirs"])
    assert ("mlyard.dev/pool" in labels, "nvidia.com/gpu.product" in labels) == (False, True)
    yard.kubectl("taint", "node", "a100-1", "theirs=1:NoSchedule")


def test_jobs_run_whole_in_order_of_priority_beside_a_server_that_still_rolls_out(yard):
    four = {"workers": {"replicas": 4, "gpus": 1, "pool": "t4"}}
    yard.put(pool(per_node=6), file_server(gpus=2, pool="t4"), waiting_job(yard, "first", **four))
    yard.mlyard("up")
    running(yard, "first")
    yard.put(waiting_job(yard, "second", **four))
    yard.mlyard("up")
    yard.put(waiting_job(yard, "urgent", priority=5, **four), file_server(gpus=2, pool="t4", env={"NEW": 1}))
    yard.mlyard("up")
    assert [each["name"] for each in gpus(yard)["queue"]] == ["urgent", "second"]
    assert "needs 4 GPUs of t4; 0 are free; first holds 4, web holds 2; 1 ahead" in yard.status("second")["detail"]
    for name, successors in [("first", ["urgent"]), ("urgent", ["second"]), ("second", [])]:
        running(yard, name)
        end(yard, name)
        running(yard, *successors)
        assert len(starts(run_folder(yard, name))) == 4
    assert gpus(yard)["free"] == 4


@pytest.mark.long
def test_a_team_gets_its_lent_gpus_back_and_priority_preempts_where_allowed(yard):
    def team_job(name, team, count, **fields):
        return waiting_job(yard, name, team=team, retries=0, workers={"gpus": count, "pool": "t4"}, **fields)

    teams = pool(per_node=6, teams={"vision": 3, "speech": 3}, preemption=True)
    yard.put(teams, team_job("borrower", "vision", 5))
    yard.mlyard("up")
    running(yard, "borrower")
    yard.put(team_job("owner", "speech", 3))
    yard.mlyard("up")
    running(yard, "owner")
    assert "pre-empted" in yard.status("borrower")["detail"]

    yard.put(team_job("boss", "speech", 3, priority=9), team_job("steady", "vision", 3, priority=1))
    yard.remove("borrower")
    yard.mlyard("up")
    eventually(lambda: phases(yard)["steady"] == "Running")
    yard.put(team_job("top", "speech", 3, priority=10))
    yard.mlyard("up")
    running(yard, "top", "steady")
    end(yard, "top")
    running(yard, "boss", "steady")
    end(yard, "boss")
    running(yard, "owner", "steady")
    end(yard, "owner")
    yard.mlyard("wait", "owner")
    assert len(starts(run_folder(yard, "owner"))) >= 2


def module(name, folder):
    return Path(json.loads(process.run("go", "mod", "download", "-json", name, cwd=folder))["Dir"])


@pytest.fixture
def accepted(yard):
    """Return a check of objects against the API server, with some real CRDs installed for the test."""
    installed = []

    def check(definitions, objects, how=("apply", "--server-side")):
        installed.extend(f"--filename={file}" for file in definitions)
        yard.kubectl("apply", "--server-side", *installed)
        # `kubectl wait` fails at once on a definition that has no conditions yet.
        eventually(lambda: yard.kubectl("wait", "--for=condition=Established", *installed, code=None).returncode == 0)
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        done = yard.kubectl(*how, "--namespace=", "--dry-run=server", "--validate=strict", "-f-", stdin=items)
        assert len(done.stdout.splitlines()) == len(objects) > 1

    yield check
    yard.kubectl("delete", *installed)


def test_karpenters_real_definitions_accept_our_pools(yard, accepted, tmp_path):
    own, theirs = {"max": 4, "spot": True, "cluster": "prod"}, {"max": 2, "nodeClass": "theirs"}
    yard.put(
        pool("spot", 4, nodes={"karpenter": own}, taints=["a=b"]), pool("cpu", gpu=None, nodes={"karpenter": theirs})
    )
    yard.set_stack("eks", cluster={"context": "eks"}, registry={"url": "a.io"}, include=["spot", "cpu"])
    folder = module("github.com/aws/karpenter-provider-aws@v1.14.1", tmp_path) / "pkg/apis/crds"
    objects = [obj for name in ("spot", "cpu") for obj in render.spec_objects(yard.resolve("eks"), name)]
    accepted([*folder.glob("*nodepools.yaml"), *folder.glob("*nodeclasses.yaml")], objects)


def test_the_gpu_operators_real_chart_takes_our_values(yard, accepted, tmp_path):
    gpu = {"model": "A100", "perNode": 8, "driverVersion": "580.65.06"}
    yard.put(pool("dgx", gpu=gpu, plugin="operator", taints=["sku=gpu"], sharing={"mig": {"1g.5gb": 7}}))
    yard.set_stack("rack", cluster={"context": "rack"}, registry={"url": "a.io"}, include=["dgx"])
    chart, values = (
        module(OPERATOR_MODULE, tmp_path) / "deployments/gpu-operator",
        addons.releases(yard.resolve("rack"))[-1].values,
    )
    text = subprocess.check_output(
        [HELM.program, "template", "gpu-operator", chart, "--values=-"],
        input=json.dumps(values),
        env=yard.env,
        text=True,
    )
    made = {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text) if obj}
    policy = made["ClusterPolicy", "cluster-policy"]["spec"]
    assert (policy["driver"]["version"], policy["driver"]["upgradePolicy"]["autoUpgrade"]) == ("580.65.06", False)
    assert (policy["dcgmExporter"]["enabled"], policy["daemonsets"]["tolerations"][-1]["key"]) == (True, "sku")
    configs = [made["ConfigMap", policy[part]["config"]["name"]] for part in ("devicePlugin", "migManager")]
    assert policy["mig"] is None
    # Helm creates objects, and the API server then drops a null that it would refuse to apply.
    accepted(
        [chart / "crds/nvidia.com_clusterpolicies.yaml"],
        [made["ClusterPolicy", "cluster-policy"], *configs],
        ["create"],
    )
