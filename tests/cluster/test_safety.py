import re

import pytest

from mlyard import render
from mlyard.repo import Repository
from support import CHECKOUT, added_kind
from support.files import document, pool, volume
from support.programs import file_server, starts, waiting_job
from support.yard import eventually


def test_a_volume_is_deleted_only_after_protect_false_is_deployed(yard):
    yard.put(volume("precious"), waiting_job(yard, "user", volumes={"/p": "precious"}))
    yard.mlyard("up")
    yard.mlyard("wait", "precious")
    (model := yard.volume_folder("precious") / "model").write_text("three days of training")

    for name in ("precious", "user"):
        yard.remove(name)
    yard.put(volume("bystander", protect=False))
    assert "volume precious would be deleted" in yard.mlyard("up", code=3).stderr
    assert "volume precious would be deleted" in yard.in_shell("pulumi up -y --skip-preview -s local", code=1).text
    assert yard.get("pvc", "-lmlyard.dev/name=bystander") == []
    assert model.read_text() == "three days of training"

    yard.put(volume("precious", protect=False, size="2Gi"))
    yard.mlyard("up")
    eventually(lambda: yard.get("pvc", "precious")["status"]["capacity"] == {"storage": "2Gi"})
    yard.remove("precious")
    yard.mlyard("up")
    eventually(lambda: not model.exists())


def test_a_pod_patch_that_kubernetes_refuses_applies_nothing(yard):
    yard.put(waiting_job(yard, "patched", podPatch={"spec": {"hostIPc": True}}))
    assert re.search(r"apps/patched/app.yaml:\d+: error: podPatch: .*hostIPc", yard.mlyard("up", code=1).stderr)
    assert yard.get("submissions", "-lmlyard.dev/name=patched") == []


def test_a_node_moves_between_pools_and_keeps_its_other_labels(yard):
    yard.kubectl("label", "node", "t4-1", "example.com/rack=7", "--overwrite")
    yard.remove("t4")
    yard.put(pool("renamed", nodes={"names": ["t4-1"]}))
    yard.mlyard("up")
    labels = yard.get("node", "t4-1")["metadata"]["labels"]
    assert (labels["mlyard.dev/pool"], labels["example.com/rack"]) == ("renamed", "7")
    eventually(lambda: yard.status("renamed")["state"] == "Ready")


@pytest.mark.parametrize("name", ["local", "staging", "production", "large"])
def test_every_object_of_the_example_stacks_and_of_a_large_job_passes_the_strict_dry_run(yard, name):
    roles = {"workers": {"replicas": 512}, "parameterServers": {"replicas": 32}, "evaluator": {"command": []}}
    yard.put(volume("nas", size=None, nfs={"server": "nas", "path": "/ml"}))
    yard.put(waiting_job(yard, "large", **roles, volumes={"/nas": "nas"}, tensorboard=True))
    yard.set_stack("large", cluster={"context": "other", "platform": False}, include=["large", "nas"])
    yard.set_stack("large", images={"builder": "docker"})
    objects = render.objects(Repository(yard.root if name == "large" else CHECKOUT).resolve(name))
    yard.dry_run(objects, name)


def test_destroying_a_second_stack_stops_its_job_keeps_its_data_and_leaves_the_first_whole(yard):
    yard.put(waiting_job(yard, "guest"), file_server())
    yard.set_stack(include=["!guest"])
    yard.mlyard("up")
    yard.set_stack("second", cluster={"sandbox": True}, registry={"nodePort": 30502}, include=["guest", "data"])
    yard.commit()
    assert "belongs to stack local" in yard.mlyard("up", "--stack=second", code=3).stderr
    yard.set_stack("second", cluster={"sandbox": True, "platform": False})
    yard.commit()
    yard.mlyard("up", "--stack=second")
    folder = yard.volume_folder("data", "mlyard-second") / "runs/guest" / yard.status("guest", "-s", "second")["runId"]
    eventually(lambda: starts(folder))
    assert "jobs of stack second" in yard.mlyard("destroy", code=3).stderr

    yard.mlyard("destroy", "--stack=second")
    assert yard.get("pods", "-n", "mlyard-second", "-lmlyard.dev/name=guest") == []
    eventually(lambda: yard.get("deployments,secrets", "-n", "mlyard-second") == [], 40)
    assert starts(folder)
    yard.mlyard("destroy", "--stack=second", "--delete-data")
    eventually(lambda: not folder.exists())
    yard.mlyard("up", "--", "--refresh", "--expect-no-changes")


def test_creating_a_stack_adds_the_salt_to_its_file_and_respells_nothing(yard):
    text = "config:\n  mlyard:cluster: {sandbox: true}\n  mlyard:overrides: {data: {version: 1.10, team: null}}\n"
    file = yard.write("stacks/Pulumi.fresh.yaml", text)
    yard.mlyard("env", "--stack=fresh")
    assert file.read_text().startswith(f"{text}encryptionsalt: ")


def test_the_documented_program_of_ones_own_deploys(yard):
    source, _ = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/own-program.md").read_text(), re.DOTALL)
    yard.write("own/__main__.py", source)
    yard.write("own/Pulumi.yaml", "name: own\nruntime: python\n")
    script = "cd own; pulumi stack init dev >&2; pulumi up -y --skip-preview >&2; pulumi stack output address"
    assert yard.in_shell(script).stdout == "files-server.mlyard-dev.svc:8080\n"
    assert yard.get("deployment", "files-server", "-n", "mlyard-dev")["status"]["readyReplicas"] == 1


# No cloud can be reached, so a Secret stands in for the cluster: its kubeconfig is unknown until it has been made.
MAKES_A_CLUSTER = """
import base64, json, os, pathlib, types
import pulumi, pulumi_kubernetes
from mlyard import repo, spec
from mlyard.infra import components
from mlyard.spec.settings import Cluster, Images, Registry

text = pathlib.Path(os.environ["SANDBOX_KUBECONFIG"]).read_text().replace("mlyard-sandbox", "made-here")
held = pulumi_kubernetes.core.v1.Secret("cluster", string_data={"kubeconfig": text})
cluster = types.SimpleNamespace(kubeconfig=held.data.apply(lambda data: base64.b64decode(data["kubeconfig"]).decode()))
images = Images(builder="docker", **json.loads(pathlib.Path(os.environ["MLYARD_SANDBOX_IMAGES"]).read_text()))
place = Cluster(context="made-here", platform=False, single_node=True)
settings = spec.StackSettings(cluster=place, registry=Registry(node_port=30502), images=images)
server = spec.Service(image="python:3.11-slim-bookworm", program="serve.py", ports={"http": 8080})
files = spec.App(name="files", services={"server": server})
stack = repo.stack_from_models(pulumi.get_project(), pulumi.get_stack(), settings, [files], pathlib.Path.cwd())
"""


@pytest.mark.long
def test_a_program_makes_a_cluster_and_puts_mlyard_on_it_in_one_update(yard):
    _, source = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/own-program.md").read_text(), re.DOTALL)
    yard.write("made/__main__.py", MAKES_A_CLUSTER + source)
    yard.write("made/serve.py", "import http.server as s\ns.test(s.SimpleHTTPRequestHandler, port=8080)\n")
    yard.write("made/Pulumi.yaml", "name: made\nruntime: python\n")
    start = f"export SANDBOX_KUBECONFIG={yard.sandbox.kubeconfig}; cd made"
    yard.in_shell(f"{start}; pulumi stack init new; pulumi up -y")
    assert yard.get("deployment", "files-server", "-n", "mlyard-new")["status"]["readyReplicas"] == 1
    state = yard.in_shell(f"{start}; pulumi preview --expect-no-changes >&2; pulumi stack export").stdout
    assert "client-key-data" not in state
    yard.in_shell(f"{start}; KUBECONFIG=$SANDBOX_KUBECONFIG pulumi destroy -y --ignore-protect")


@pytest.mark.long
def test_a_kind_that_was_added_in_one_file_deploys(yard, tmp_path, monkeypatch):
    monkeypatch.setitem(yard.env, "PYTHONPATH", added_kind.package_in(tmp_path))
    yard.put(document("FileServer", "share", volume="data"))
    assert yard.preview()["share"] == "starts"
    yard.mlyard("up")
    (yard.volume_folder("data") / "shared.json").write_text("[1, 2]")
    assert (yard.status("share")["state"], yard.ask("share", "/shared.json")) == ("Ready", [1, 2])
    yard.remove("share")
    yard.mlyard("up")
