"""Time `mlyard validate` against `kustomize build` of the same apps' rendered objects, and time refusing huge input."""

import sys
import tempfile
from pathlib import Path

from timing import measure

from mlyard.repo import scaffold
from mlyard.tools import process
from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool

KUSTOMIZE = Tool("kustomize", "5", ("kustomize",), (Conda(("kustomize>=5",)),), "v5", ("version",))
MLYARD = Path(sys.executable).with_name("mlyard")
APP = """\
apiVersion: mlyard/v1
kind: App
name: app-{number}
version: 1.{number}.0
services:
  server:
    image: example.com/server:{number}
    replicas: 2
    cpu: 500m
    memory: 1Gi
    ports: {{http: 8080}}
    ready: {{path: /healthz}}
    env: {{BATCH_SIZE: 4, MODEL: model-{number}}}
"""
HUGE = {
    "a 50 MB file": "a: b\n" * 10**7,
    "500,000 levels": "[" * 500_000,
    "9^40 aliases": "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 41)),
}


def compare(root: Path, apps: int, runs: int) -> None:
    scaffold.init(root, examples=False)
    for number in range(apps):
        (root / f"apps/app-{number}").mkdir()
        (root / f"apps/app-{number}/app.yaml").write_text(APP.format(number=number))
    (root / "objects.yaml").write_text(process.run(MLYARD, "render", cwd=root))
    (root / "kustomization.yaml").write_text("resources: [objects.yaml]\n")
    print(f"{apps} apps, validate:        {measure([MLYARD, 'validate'], root, 9)}")
    print(f"{apps} apps, kustomize build: {measure([KUSTOMIZE.program, 'build'], root, runs)}")


with tempfile.TemporaryDirectory() as scratch:
    compare(Path(scratch, "small"), 200, runs=9)
    compare(Path(scratch, "large"), 2000, runs=1)
    for name, content in HUGE.items():
        Path(scratch, "huge.yaml").write_text(content)
        print(f"refusing {name}: {measure([MLYARD, 'validate', 'huge.yaml'], Path(scratch), 5, exit_code=1)}")
