import json

import pytest
import yaml

from mlyard import render
from mlyard.render import addons
from mlyard.sandbox import device_plugin
from support import CHECKOUT
from support.files import app, job, pool

A100 = {"model": "A100", "perNode": 2}
CORPUS = CHECKOUT.parent / "shared/corpus/device-plugin"


@pytest.fixture
def repo(repo):
    repo.set_stack("real", cluster={"context": "c"}, registry={"url": "a.io"})
    return repo


def pod(repo, kind="DaemonSet", name="mlyard-pool-t4", stack="real"):
    return repo.rendered(kind, name, stack)["spec"]["template"]["spec"]


def variables(its_pod):
    return {each["name"]: each.get("value") for each in its_pod["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("sharing", "profile", "offers"),
    [
        ({}, None, {"nvidia.com/gpu": 2}),
        ({"timeSlicing": 3}, None, {"nvidia.com/gpu": 6}),
        ({"mig": {"1g.5gb": 7}, "migStrategy": "single"}, None, {"nvidia.com/gpu": 14}),
        (
            {"mig": {"1g.5gb+me": 1, "3g.20gb": 1}, "timeSlicing": 2},
            "1g.5gb+me",
            {"nvidia.com/mig-1g.5gb.me": 4, "nvidia.com/mig-3g.20gb": 4},
        ),
    ],
)
def test_pods_ask_for_what_the_plugin_offers_given_the_rendered_configuration(repo, sharing, profile, offers):
    repo.put(pool(gpu=A100, sharing=sharing), app(gpus=1, pool="t4", mig=profile))
    [config] = {
        repo.rendered("ConfigMap", "mlyard-pool-t4", stack)["data"]["config.yaml"] for stack in ("local", "real")
    }
    _, count, slices = pod(repo, stack="local")["containers"][0]["args"]
    devices = device_plugin.devices_by_resource("n", int(count), json.loads(slices), yaml.safe_load(config))
    assert (
        {name: len(set(ids)) for name, ids in devices.items()}
        == repo.rendered("Pool", "t4")["spec"]["offers"]
        == offers
    )
    assert max(len(each) for ids in devices.values() for each in ids) <= 63
    assert pod(repo, "Deployment", "web-server")["containers"][0]["resources"]["limits"] == {next(iter(offers)): "1"}


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs NVIDIA's example files")
def test_the_simulated_plugin_reads_nvidias_own_examples():
    def offers(text, slices):
        return {
            name: len(ids)
            for name, ids in device_plugin.devices_by_resource("n", 1, slices, yaml.safe_load(text)).items()
        }

    fine = yaml.safe_load((CORPUS / "time-slicing-config-fine.yaml").read_text())["data"]
    assert offers((CORPUS / "plugin-config.yaml").read_text(), {}) == {"nvidia.com/gpu": 10}
    assert offers(fine["tesla-t4"], {}) == {"nvidia.com/gpu": 4}
    assert offers(fine["a100-40gb"], {"3g.20gb": 2}) == {"nvidia.com/mig-3g.20gb": 6}


def test_the_plugin_is_told_of_its_configuration_and_restarts_with_it_but_no_server_does(repo):
    repo.put(pool(), pool("other"), app(gpus=1, pool="t4"), job(workers={"gpus": 1, "pool": "t4"}))
    repo.commit()
    repo.put(pool(sharing={"timeSlicing": 2}))
    assert repo.effects(stack="real") == {"t4": "restarts", "train": "updates"}
    plugin = pod(repo)
    [mount] = [each for each in plugin["containers"][0]["volumeMounts"] if each["name"] == "config"]
    assert variables(plugin)["CONFIG_FILE"] == f"{mount['mountPath']}/config.yaml"
    assert {"name": "config", "configMap": {"name": "mlyard-pool-t4"}} in plugin["volumes"]
    assert "TF_FORCE_GPU_ALLOW_GROWTH" in json.dumps(repo.rendered("Submission", "train"))
    assert variables(pod(repo, "Deployment", "web-server"))["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_runtime_and_taints_reach_the_plugin_and_gpu_pods_and_no_other(repo):
    repo.put(pool(gpu=A100, runtime="nvidia", taints=["sku=gpu"], sharing={"mig": {"7g.40gb": 1}}))
    repo.put(app(gpus=1, pool="t4"), app("plain"))
    plugin, server, plain = pod(repo), pod(repo, "Deployment", "web-server"), pod(repo, "Deployment", "plain-server")
    assert repo.rendered("RuntimeClass", plugin["runtimeClassName"], "real")["handler"] == "nvidia"
    assert server["runtimeClassName"] == plugin["runtimeClassName"]
    assert [each["key"] for each in server["tolerations"]] == ["nvidia.com/gpu", "sku"]
    assert plugin["nodeSelector"].items() <= repo.rendered("Pool", "t4")["spec"]["labels"].items()
    assert (plain.keys() & {"tolerations", "runtimeClassName"}, variables(plain)) == (
        set(),
        {"NVIDIA_VISIBLE_DEVICES": "void"},
    )


def test_karpenter_gets_the_instance_types_a_limit_the_plugin_and_no_right_to_move_a_job(repo):
    nodes = {"karpenter": {"max": 3, "spot": True, "cluster": "prod", "disk": "300G"}}
    repo.put(pool(per_node=4, nodes=nodes), job(workers={"gpus": 1}))
    supply = repo.rendered("NodePool", "mlyard-pool-t4", "real")["spec"]
    wanted = {each["key"].partition("/")[2]: each["values"] for each in supply["template"]["spec"]["requirements"]}
    assert wanted == {"capacity-type": ["spot"], "arch": ["amd64"], "instance-type": ["g4dn.12xlarge"]}
    assert (supply["limits"]["nvidia.com/gpu"], supply["disruption"]["consolidationPolicy"]) == ("12", "WhenEmpty")
    assert pod(repo)["nodeSelector"] == {"karpenter.sh/nodepool": "mlyard-pool-t4"}
    assert '"karpenter.sh/do-not-disrupt": "true"' in json.dumps(repo.rendered("Submission", "train", "real"))
    assert (
        repo.rendered("EC2NodeClass", "mlyard-pool-t4", "real")["spec"]["blockDeviceMappings"][0]["ebs"]["volumeSize"]
        == "280Gi"
    )
    assert "NodePool" not in {obj["kind"] for obj in render.objects(repo.resolve())}


def test_each_pool_has_one_plugin_whoever_runs_it(repo):
    sliced = pool("op", gpu=A100, plugin="operator", sharing={"mig": {"1g.5gb": 7}})
    repo.put(pool(), pool("gke", plugin="cloud"), sliced)
    plugins = {
        stack: {obj["metadata"]["name"] for obj in render.objects(repo.resolve(stack)) if obj["kind"] == "DaemonSet"}
        for stack in ("real", "local")
    }
    assert (plugins["real"], len(plugins["local"])) == ({"mlyard-pool-t4"}, 3)
    labels = {name: repo.rendered("Pool", name, "real")["spec"]["labels"] for name in ("t4", "gke", "op")}
    assert [each.get("nvidia.com/gpu.deploy.operands") for each in labels.values()] == ["false", "false", None]
    values = addons.releases(repo.resolve("real"))[-1].values
    assert "mixed" in values["devicePlugin"]["config"]["data"][labels["op"]["nvidia.com/device-plugin.config"]]
    layouts = yaml.safe_load(values["migManager"]["config"]["data"]["config.yaml"])["mig-configs"]
    assert layouts[labels["op"]["nvidia.com/mig.config"]][0]["mig-devices"] == {"1g.5gb": 7}

    repo.commit()
    repo.put(sliced | {"sharing": {"mig": {"3g.20gb": 2}}})
    assert "stops every GPU pod" in repo.diff(stack="real").changes[0].notes[0]


def test_only_the_plugin_of_a_sliced_pool_is_privileged(repo):
    repo.put(pool(), pool("sliced", gpu=A100, sharing={"mig": {"7g.40gb": 1}}))
    whole, sliced = (pod(repo, name=f"mlyard-pool-{name}")["containers"][0] for name in ("t4", "sliced"))
    assert sliced["securityContext"] == {"privileged": True, "runAsUser": 0}
    assert "privileged" not in whole["securityContext"]


def test_a_quota_admits_the_plugins_priority_class_in_its_namespace_as_gke_demands(repo):
    repo.put(pool())
    quota = repo.rendered("ResourceQuota", "mlyard-critical-pods", "real")
    [scope] = quota["spec"]["scopeSelector"]["matchExpressions"]
    assert (
        quota["metadata"]["namespace"] == repo.rendered("DaemonSet", "mlyard-pool-t4", "real")["metadata"]["namespace"]
    )
    assert (scope["scopeName"], scope["operator"]) == ("PriorityClass", "In")
    assert scope["values"] == [pod(repo)["priorityClassName"], "system-cluster-critical"]
    repo.set_stack("real", cluster={"context": "c", "platform": False})
    for stack in ("real", "local"):
        assert "ResourceQuota" not in {obj["kind"] for obj in render.objects(repo.resolve(stack))}
