"""Time `up` on many apps against bare Pulumi and `kubectl apply`: `scale.py [APPS [ROUNDS]]`, by default 200 and 5.

Each gets the same objects on one sandbox. The apps have no replicas, since one machine cannot run their pods.
"""

import collections
import contextlib
import ctypes
import itertools
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import apps

from mlyard.cluster.api import Api
from mlyard.infra.engine import updates
from mlyard.model import images
from mlyard.repo.scaffolding import scaffold
from mlyard.tools import process

COUNT = int(sys.argv[1]) if sys.argv[1:] else 200
ROUNDS = int(sys.argv[2]) if sys.argv[2:] else 5
# With checkpoints, the time of bare Pulumi's first update grows with the square of the apps, so a large stack skips
# them. Nor does it settle between the first updates, which would take minutes. kubectl goes first, and is not slowed.
IS_LARGE = COUNT > 500
MLYARD, PULUMI, TUNED, KUBECTL = "mlyard up", "bare Pulumi", "bare Pulumi with mlyard's settings", "kubectl apply"
GOALS = [("first", KUBECTL, 3), ("nothing to change", KUBECTL, 0.6), ("one edit", PULUMI, 0.7)]
PR_SET_CHILD_SUBREAPER = 36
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


def cpu_of_children() -> float:
    # A process counts once it has been waited for. That is left to this one for those that outlived their parent.
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def settle(api: Api) -> None:
    """Wait for Kubernetes to work through what the last command wrote, so that it does not slow the next."""
    while any(it["status"].get("observedGeneration") != it["metadata"]["generation"] for it in api.list("Deployment")):
        time.sleep(COUNT / 200)


with tempfile.TemporaryDirectory(prefix="mlyard-") as scratch:
    root, bare, batches = Path(scratch, "repo"), Path(scratch, "bare"), itertools.count(1)
    os.environ |= {"MLYARD_SANDBOX": f"{scratch}/sandbox", "KUBECONFIG": f"{scratch}/none"}
    seconds, cpu = collections.defaultdict(list), collections.defaultdict(list)

    def mlyard(*arguments: str) -> str:
        return process.run(apps.MLYARD, *arguments, cwd=root)

    def edit() -> None:
        apps.write(root, 7, image=images.PYTHON, replicas=0, batch=next(batches))
        objects = [obj for obj in json.loads(mlyard("render", "--format=json")) if "app-" in obj["metadata"]["name"]]
        for obj in objects:
            del obj["metadata"]["namespace"]
        Path(scratch, "objects.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def measure(what: str, peer: str) -> None:
        command, folder, variables = peers[peer]
        if not (IS_LARGE and what == "first"):
            settle(api)
        started, used = time.perf_counter(), cpu_of_children()
        process.run(*command, cwd=folder, env=env | variables)
        seconds[what, peer].append(time.perf_counter() - started)
        cpu[what, peer].append(cpu_of_children() - used)
        print(f"{what}, {peer}: {seconds[what, peer][-1]:.1f} s at a load of {os.getloadavg()[0]:.1f}", file=sys.stderr)

    scaffold.init(root, examples=False)
    bare.mkdir()
    (bare / "Pulumi.yaml").write_text("name: bare\nruntime: python\n")
    (bare / "__main__.py").write_text(BARE)
    pulumi_up = ["pulumi", "up", "--yes", "--skip-preview"]
    peers = {
        MLYARD: ([apps.MLYARD, "up"], root, {}),
        KUBECTL: (["kubectl", "apply", "--server-side", "-n", "kubectl", "-f", "../objects.json"], bare, {}),
        PULUMI: (pulumi_up, bare, {}),
        TUNED: (pulumi_up, bare, updates.TUNING | {"PULUMI_SKIP_CHECKPOINTS": "true"}),
    }
    try:
        mlyard("up")
        # Only now, so that the sandbox's processes are not adopted too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        env = os.environ | json.loads(mlyard("env", "--format=json"))
        api = Api("mlyard-sandbox", env["KUBECONFIG"])
        for namespace in ("bare", "kubectl"):
            process.run("kubectl", "create", "namespace", namespace, env=env)
        process.run("pulumi", "stack", "init", "bare", env=env, cwd=bare)
        for number in range(COUNT):
            apps.write(root, number, image=images.PYTHON, replicas=0)
        edit()
        for peer in (KUBECTL, MLYARD, TUNED if IS_LARGE else PULUMI):
            measure("first", peer)
        # The peers take turns, so that a change in the machine's speed reaches them all.
        for _ in range(ROUNDS):
            for peer in peers:
                edit()
                measure("one edit", peer)
                if peer in (MLYARD, KUBECTL):
                    measure("nothing to change", peer)
    finally:
        mlyard("sandbox", "delete", "--yes")

for (what, peer), times in sorted(seconds.items()):
    spread, used = f"{min(times):.1f} to {max(times):.1f} in {len(times)} runs", statistics.median(cpu[what, peer])
    print(f"{COUNT} apps, {what}, {peer}: {statistics.median(times):.1f} s ({spread}), {used:.1f} s of CPU")
for what, peer, goal in GOALS:
    ratio = statistics.median(seconds[what, MLYARD]) / statistics.median(seconds[what, peer])
    print(f"{what}: {ratio:.2f} times {peer}, which {'meets' if ratio <= goal else 'misses'} the goal of {goal}")
