"""A job is an inert Submission. The controller makes a Run and a JobSet from it, once for each run ID."""

import base64
import functools
import importlib.resources

from mlyard import spec
from mlyard.render import pods
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.resources import Object

_FILES = "/mlyard/files"
_SCRATCH = "/mlyard/scratch"
_WORKER = "worker"
_NOT_TO_BE_MOVED = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    job, run_id = resolved.spec, resolved.run_id
    assert isinstance(job, spec.TensorFlowJob)
    assert run_id
    owner = Owner(stack, resolved)
    files = {"launch.py": _launcher(), **{f"program/{name}": content for name, content in resolved.files.items()}}
    # A ConfigMap's keys cannot hold folders, so files are numbered, and the pod's volume gives them their paths.
    keys = {path: f"file-{number}" for number, path in enumerate(files)}
    additions = _worker_additions(job, run_id, keys)
    additions["metadata"]["labels"] |= owner.labels
    body: Object = {
        "runId": run_id,
        "files": {keys[path]: base64.b64encode(content).decode() for path, content in files.items()},
        "template": _job_set(job, pods.template(stack, resolved, job.roles[0], additions)),
    }
    if gpus := pods.gpus_of(stack, job.roles[0]):
        body["queue"] = present(**gpus._asdict(), pods=job.workers.replicas, priority=job.priority, team=job.team)
    return [owner.make(resources.API_VERSION, "Submission", job.name, annotations=protection(job.protect), spec=body)]


@functools.cache
def _launcher() -> bytes:
    return importlib.resources.files("mlyard.runtime").joinpath("launch.py").read_bytes()


def _worker_additions(job: spec.TensorFlowJob, run_id: str, keys: dict[str, str]) -> Object:
    run = resources.run_name(job.name, run_id)
    items = [{"key": key, "path": path} for path, key in keys.items()]
    volumes: list[Object] = [{"name": "mlyard-files", "configMap": {"name": run, "items": items}}]
    mounts: list[Object] = [{"name": "mlyard-files", "mountPath": _FILES, "readOnly": True}]
    home = min((path for path, name in job.volumes.items() if job.run_volume in (None, name)), default=_SCRATCH)
    if home == _SCRATCH:
        volumes.append({"name": "mlyard-scratch", "emptyDir": {}})
        mounts.append({"name": "mlyard-scratch", "mountPath": _SCRATCH})
    variables = {
        "MLYARD_RUN_ID": run_id,
        "MLYARD_RUN_DIR": f"{home}/runs/{job.name}/{run_id}",
        "MLYARD_WORKERS": str(job.workers.replicas),
        "MLYARD_WORKER_HOST": f"{run}-{_WORKER}-0-{{index}}.{run}",
    }
    main = {
        "name": resources.MAIN_CONTAINER,
        "command": ["python3", f"{_FILES}/launch.py", pods.argument(f"./{job.program}")],
        "workingDir": f"{_FILES}/program",
        "env": [pods.variable(name, value) for name, value in variables.items()],
        "volumeMounts": mounts,
    }
    # An injected sidecar would keep the pod running after training has ended.
    labels = {resources.RUN_ID: run_id, "sidecar.istio.io/inject": "false"}
    return {
        "metadata": {"labels": labels, "annotations": _NOT_TO_BE_MOVED},
        "spec": {"restartPolicy": "Never", "containers": [main], "volumes": volumes},
    }


def _job_set(job: spec.TensorFlowJob, pod: Object) -> Object:
    """An all-reduce worker cannot rejoin alone, so the first failure restarts the whole group."""
    evicted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    workers = {
        "completionMode": "Indexed",
        "completions": job.workers.replicas,
        "parallelism": job.workers.replicas,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [evicted]},
        "template": pod,
    }
    evictions_are_free = {
        "name": "evicted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "failurePolicy": {
            "maxRestarts": job.retries,
            "restartStrategy": "BlockingRecreate",
            "rules": [evictions_are_free],
        },
        "replicatedJobs": [{"name": _WORKER, "replicas": 1, "template": {"spec": workers}}],
    }
