"""Time `status` and the dashboard's pages on a sandbox with 200 apps and an experiment of 1,000 trials."""

import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import apps
from timing import measure

from mlyard.cluster.api import Api
from mlyard.repo.scaffolding import scaffold
from mlyard.tools import process

EXPERIMENT = """\
apiVersion: mlyard/v1
kind: ServingExperiment
name: tune
target: app-0/server
parameters: {env.BATCH_SIZE: {min: 1, max: 1000}}
load: {http: {}}
"""


def mlyard(*arguments: str) -> str:
    return process.run(apps.MLYARD, *arguments, cwd=root)


def add_trials(cluster: Api, count: int) -> None:
    """Copy the experiment's first trial, with made-up results."""
    while not (found := cluster.list("Trial", "mlyard-local")):
        time.sleep(1)
    mlyard("cancel", "tune")
    metadata = {key: found[0]["metadata"][key] for key in ("namespace", "labels", "ownerReferences")}
    for number in range(2, count + 1):
        spec = found[0]["spec"] | {"number": number, "purpose": "search", "parameters": {"env.BATCH_SIZE": str(number)}}
        trial = cluster.create({"kind": "Trial", "metadata": metadata | {"name": f"copy-{number}"}, "spec": spec})
        metrics = {"qps": number**0.5, "p99": number / 2, "errors": 0, "cost": 0.03}
        cluster.patch(trial, {"status": {"phase": "Succeeded", "metrics": metrics}}, "status")


def time_page(url: str) -> str:
    seconds = []
    for _ in range(9):
        started = time.perf_counter()
        urllib.request.urlopen(url).read()
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


with tempfile.TemporaryDirectory() as scratch:
    root, os.environ["MLYARD_SANDBOX"] = Path(scratch, "repo"), f"{scratch}/sandbox"
    scaffold.init(root, examples=False)
    for number in range(200):
        apps.write(root, number, image="python:3.11-slim-bookworm", replicas=0)
    (root / "experiments/tune.yaml").write_text(EXPERIMENT)
    try:
        mlyard("up")
        add_trials(Api("mlyard-sandbox", json.loads(mlyard("env", "--format=json"))["KUBECONFIG"]), 1000)
        time.sleep(20)
        print(f"{len(json.loads(mlyard('experiment', 'results', 'tune', '--format=json'))['trials'])} trials")
        print(f"status: {measure([apps.MLYARD, 'status'], root, 9)}")
        with subprocess.Popen([apps.MLYARD, "ui"], cwd=root, stdout=subprocess.PIPE, text=True) as server:
            address = server.stdout.readline().strip()
            for path in ("/", "/apps", "/apps/app-7", "/experiments", "/experiments/tune", "/catalog"):
                print(f"{path}: {time_page(address + path)}")
            server.terminate()
    finally:
        mlyard("sandbox", "delete", "--yes")
