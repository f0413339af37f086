"""Time a job's start, its restart and the queue's handover.

The program ignores SIGTERM, as TensorFlow does, and notes when each of its tasks starts.
"""

import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import apps

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.model import images
from mlyard.repo.scaffolding import scaffold
from mlyard.tools import process

ROUNDS, WORKERS, NAMESPACE = 5, 4, "mlyard-local"
SPECS = """\
{apiVersion: mlyard/v1, kind: NodePool, name: t4, gpu: {model: T4, perNode: 2}, nodes: {names: [t4-1, t4-2]}}
---
{apiVersion: mlyard/v1, kind: Volume, name: data, size: 1Gi}
"""
PROGRAM = """\
import os, pathlib, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
folder = pathlib.Path(os.environ["MLYARD_RUN_DIR"])
with (folder / "starts").open("a") as starts:
    print(time.time(), file=starts)
while not (folder / "end").exists():
    if os.environ["MLYARD_INDEX"] == "1" and (folder / "die").exists():
        (folder / "die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.1)
"""


def when(condition: Callable[[], object]) -> float:
    while not condition():
        time.sleep(0.1)
    return time.time()


def report(what: str, seconds: list[float]) -> None:
    print(
        f"{what}: {statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f} in {len(seconds)} runs)"
    )


def time_runs(api: Api, volumes: Path) -> None:
    def folder(name: str) -> Path | None:
        return next(volumes.glob(f"*/runs/{name}/*"), None)

    def starts(name: str) -> list[float]:
        file = (folder(name) or volumes) / "starts"
        return [float(line) for line in file.read_text().split()] if file.exists() else []

    options = [f"--image={images.PYTHON}", f"--workers={WORKERS}", "--gpus=1", "--volume=/data=data", "--detach"]
    names = [mlyard("submit", "train.py", *options).strip() for _ in range(ROUNDS + 1)]
    admissions, restarts, handovers = [], [], []
    when(lambda: len(starts(names[0])) == WORKERS)
    for name, following in itertools.pairwise(names):
        (folder(name) / "die").touch()
        died = time.time()
        when(lambda name=name: len(starts(name)) == 2 * WORKERS)
        restarts.append(max(starts(name)) - died)
        (folder(name) / "end").touch()
        freed, labels = time.time(), {resources.NAME: following}
        admitted = when(lambda labels=labels: any(map(usage.is_admitted, api.list("Workload", NAMESPACE, labels))))
        when(lambda name=following: len(starts(name)) == WORKERS)
        admissions.append(max(starts(following)) - admitted)
        handovers.append(max(starts(following)) - freed)
    mlyard("cancel", "--all", "--yes")
    report("from admission until all 4 tasks run", admissions)
    report("from a worker's death until all run again", restarts)
    report("from one job's end until all tasks of the next run", handovers)


def mlyard(*arguments: str) -> str:
    return process.run(apps.MLYARD, *arguments, cwd=root)


with tempfile.TemporaryDirectory(prefix="mlyard-") as scratch:
    root = Path(scratch, "repo")
    os.environ |= {"MLYARD_SANDBOX": f"{scratch}/sandbox", "KUBECONFIG": f"{scratch}/none"}
    scaffold.init(root, examples=False)
    (root / "apps/specs.yaml").write_text(SPECS)
    (root / "train.py").write_text(PROGRAM)
    try:
        mlyard("up")
        cluster = Api("mlyard-sandbox", json.loads(mlyard("env", "--format=json"))["KUBECONFIG"])
        time_runs(cluster, Path(scratch, "sandbox/volumes"))
    finally:
        mlyard("sandbox", "delete", "--yes")
