"""Writing users' repositories."""

import os
import subprocess
import textwrap
from pathlib import Path

import yaml

from mlyard import render
from mlyard.impact import git_diff
from mlyard.repo import Repository
from mlyard.repo.scaffolding import scaffold

_TESTER = {"NAME": "test", "EMAIL": "test@example.com"}


def document(kind, name, **fields):
    return {"apiVersion": "mlyard/v1", "kind": kind, "name": name, **fields}


def app(name="web", **service):
    return document("App", name, services={"server": {"image": "python:3.11-slim-bookworm", **service}})


def job(name="train", kind="TensorFlowJob", **fields):
    return document(kind, name, **{"image": "python:3.11-slim-bookworm", "program": "train.py", **fields})


def spark_job(name="train", **fields):
    return job(name, "SparkJob", **{"volumes": {"/data": "data"}} | fields)


def experiment(name="tune", **fields):
    defaults = {"target": "web/server", "parameters": {"cpu": ["500m", 1]}, "load": {"http": {}}}
    return document("ServingExperiment", name, **defaults | fields)


def morphling(server=None, client=None):
    def listed(name, *values):
        return {"parameterType": "discrete", "name": name, "feasibleSpace": {"list": list(values)}}

    counted = {"parameterType": "int", "name": "batch.size", "feasibleSpace": {"min": "1", "max": "2", "step": "1"}}
    spec = {
        "objective": {"type": "maximize", "objectiveMetricName": "qps"},
        "algorithm": {"algorithmName": "grid"},
        "parallelism": 2,
        "maxNumTrials": 18,
        "requestTemplate": "a request",
        "clientTemplate": {"spec": {"template": tf_role(**client or {})["template"]}},
        "servicePodTemplate": {"template": tf_role(**server or {})["template"]},
        "tunableParameters": [
            {"category": "resource", "parameters": [listed("memory", "20Mi", "200Mi")]},
            {"category": "env", "parameters": [counted]},
            {"category": "args", "parameters": [listed("mode", "--fast=100%")]},
        ],
    }
    return {
        "apiVersion": "tuning.kubedl.io/v1alpha1",
        "kind": "ProfilingExperiment",
        "metadata": {"name": "theirs"},
        "spec": spec,
    }


def zoe_service(name="main", **fields):
    defaults = {"image": "python:3.11-slim-bookworm", "command": None, "environment": [], "ports": [], "volumes": []}
    defaults |= {"monitor": True, "startup_order": 0, "essential_count": 1, "total_count": 1}
    resources = {"memory": {"min": 2**26, "max": 2**26}, "cores": {"min": 0.01, "max": None}}
    return {"name": name, **defaults, "resources": resources} | fields


def zapp(*services, **fields):
    return {
        "name": "theirs",
        "version": 3,
        "will_end": False,
        "size": 512,
        "services": list(services or [zoe_service()]),
    } | fields


def tf_job(name="theirs", **roles):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": name},
        "spec": {"tfReplicaSpecs": roles},
    }


def tf_role(replicas=1, pod=None, **container):
    containers = [{"name": "tensorflow", "image": "python:3.11-slim-bookworm", **container}]
    return {"replicas": replicas, "template": {"spec": {"containers": containers, **(pod or {})}}}


def pool(name="t4", per_node=2, **fields):
    defaults = {"gpu": {"model": "T4", "perNode": per_node}, "nodes": {"names": [f"{name}-1"]}}
    return document("NodePool", name, **defaults | fields)


def volume(name="data", **fields):
    return document("Volume", name, **{"size": "1Gi", **fields})


class Files:
    def __init__(self, root):
        self.root = Path(root)

    def init(self):
        scaffold.init(self.root, examples=False)
        return self

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return file

    def put(self, *specs):
        """Write each spec as apps/<name>/app.yaml."""
        for spec in specs:
            self.write(f"apps/{spec['name']}/app.yaml", yaml.safe_dump(spec, sort_keys=False))

    def remove(self, name):
        (self.root / "apps" / name / "app.yaml").unlink()

    def set_stack(self, name="local", **settings):
        """Set `mlyard:` keys of a stack file, and keep the others. None removes one."""
        file = self.root / "stacks" / f"Pulumi.{name}.yaml"
        content = yaml.safe_load(file.read_text()) if file.exists() else {"config": {}}
        config = content["config"] | {f"mlyard:{key}": value for key, value in settings.items()}
        content["config"] = {key: value for key, value in config.items() if value is not None}
        file.write_text(yaml.safe_dump(content, sort_keys=False))

    def git(self, *arguments, **variables):
        who = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _TESTER.items()}
        env = os.environ | who | {"GIT_CONFIG_GLOBAL": os.devnull} | variables
        done = subprocess.run(["git", *arguments], cwd=self.root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, **variables):
        """Commit everything, and return the commit."""
        if not (self.root / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change", **variables)
        return self.git("rev-parse", "HEAD")

    def diff(self, base="HEAD", stack="local"):
        return git_diff.diff(Repository(self.root), base, [stack]).stacks[0]

    def effects(self, base="HEAD", stack="local"):
        return {change.name: str(change.effect) for change in self.diff(base, stack).changes}

    def resolve(self, stack="local"):
        return Repository(self.root).resolve(stack)

    def problems(self):
        return Repository(self.root).problems()

    def errors(self):
        return [str(problem) for problem in self.problems() if problem.severity == "error"]

    def rendered(self, kind, name, stack="local"):
        [found] = [o for o in render.objects(self.resolve(stack)) if (o["kind"], o["metadata"]["name"]) == (kind, name)]
        return found
