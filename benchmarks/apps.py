"""The repository that the benchmarks share, and their peer."""

import sys
from pathlib import Path

from mlyard.repo.scaffolding import scaffold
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
    image: {image}
    replicas: {replicas}
    cpu: 500m
    memory: 1Gi
    ports: {{http: 8080}}
    ready: {{path: /healthz}}
    env: {{BATCH_SIZE: {batch}, MODEL: model-{number}}}
"""


def write(root: Path, number: int, *, image: str = "example.com/server:1", replicas: int = 2, batch: int = 4) -> None:
    (root / f"apps/app-{number}").mkdir(exist_ok=True)
    text = APP.format(number=number, image=image, replicas=replicas, batch=batch)
    (root / f"apps/app-{number}/app.yaml").write_text(text)


def committed(root: Path, count: int) -> None:
    """Make a repository of apps, with their rendered objects as a kustomization beside it."""
    scaffold.init(root, examples=False)
    for number in range(count):
        write(root, number)
    process.run("git", "add", "--all", cwd=root)
    process.run("git", "-c", "user.name=b", "-c", "user.email=b@example.com", "commit", "--message=apps", cwd=root)
    (root / "objects.yaml").write_text(process.run(MLYARD, "render", cwd=root))
    (root / "kustomization.yaml").write_text("resources: [objects.yaml]\n")
