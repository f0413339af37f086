"""Time `up` on 200 apps against bare Pulumi and `kubectl apply`, each with the same objects on one sandbox.

The apps have no replicas, since one machine cannot run their pods.
"""

import itertools
import json
import os
import tempfile
from pathlib import Path

import apps
from timing import measure

from mlyard.model import images
from mlyard.repo.scaffolding import scaffold
from mlyard.tools import process

COUNT, EDITS = 200, 5
BARE = """\
import itertools, json, pulumi

objects = json.load(open("../objects.json"))["items"]
for name, its_objects in itertools.groupby(objects, lambda obj: obj["metadata"]["name"]):
    parent = pulumi.ComponentResource("bare:index:App", name)
    for obj in its_objects:
        obj["metadata"]["namespace"] = "bare"
        obj["metadata"]["annotations"]["pulumi.com/skipAwait"] = "true"
        group = obj["apiVersion"] if "/" in obj["apiVersion"] else "core/v1"
        options = pulumi.ResourceOptions(parent=parent, version="4.25.0")
        pulumi.CustomResource(f"kubernetes:{group}:{obj['kind']}", name, obj, options)
    parent.register_outputs({})
"""

with tempfile.TemporaryDirectory(prefix="mlyard-") as scratch:
    root, bare, batches = Path(scratch, "repo"), Path(scratch, "bare"), itertools.count(1)
    os.environ |= {"MLYARD_SANDBOX": f"{scratch}/sandbox", "KUBECONFIG": f"{scratch}/none"}

    def mlyard(*arguments: str) -> str:
        return process.run(apps.MLYARD, *arguments, cwd=root)

    def edit() -> None:
        apps.write(root, 7, image=images.PYTHON, replicas=0, batch=next(batches))
        objects = [obj for obj in json.loads(mlyard("render", "--format=json")) if "app-" in obj["metadata"]["name"]]
        for obj in objects:
            del obj["metadata"]["namespace"]
        Path(scratch, "objects.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    scaffold.init(root, examples=False)
    bare.mkdir()
    (bare / "Pulumi.yaml").write_text("name: bare\nruntime: python\n")
    (bare / "__main__.py").write_text(BARE)
    try:
        mlyard("up")
        env = os.environ | json.loads(mlyard("env", "--format=json"))
        for namespace in ("bare", "kubectl"):
            process.run("kubectl", "create", "namespace", namespace, env=env)
        process.run("pulumi", "stack", "init", "bare", env=env, cwd=bare)
        for number in range(COUNT):
            apps.write(root, number, image=images.PYTHON, replicas=0)
        peers = {
            "mlyard up": ([apps.MLYARD, "up"], root),
            "bare pulumi up": (["pulumi", "up", "--yes", "--skip-preview"], bare),
            "kubectl apply": (["kubectl", "apply", "--server-side", "-n", "kubectl", "-f", "../objects.json"], bare),
        }
        for what, runs in (("first", 1), ("one edit", EDITS)):
            for name, (command, folder) in peers.items():
                timed = measure(command, folder, runs, env=env, before=edit)
                print(f"{COUNT} apps, {what}, {name}: {timed.rpartition(',')[0]}", flush=True)
    finally:
        mlyard("sandbox", "delete", "--yes")
