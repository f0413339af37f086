"""Define the labels, annotations and phases that rendered objects, the controller and the commands share."""

import datetime
import enum
from collections.abc import Mapping
from typing import Any

Object = dict[str, Any]
Labels = Mapping[str, str] | None
Key = tuple[str, str | None, str]
"""An object's kind, namespace and name."""

GROUP = "mlyard.dev"
API_VERSION = f"{GROUP}/v1"
JOBSET_API_VERSION = "jobset.x-k8s.io/v1alpha2"
SYSTEM_NAMESPACE = "mlyard-system"
GPU_RESOURCE = "nvidia.com/gpu"
GPU_TAINT = {"key": GPU_RESOURCE, "value": "mlyard", "effect": "NoSchedule"}
GPU_OPERATOR = "gpu-operator"
KUEUE_API_VERSION = "kueue.x-k8s.io/v1beta2"
KEDA_API_VERSION = "keda.sh/v1alpha1"
MAIN_CONTAINER = "main"
MODEL_CONTAINER = "mlyard-model"
RESULT_PORT = 6799
METRICS_PORT = 9090
NOTIFY_SECRET = "mlyard-notify"
RECONCILER = "mlyard-reconciler"
RESULT_FILE = "MLYARD_RESULT_FILE"
TERMINATION_LOG = "/dev/termination-log"
"""The value of RESULT_FILE. Any user may write there, and the kubelet copies it into the pod's status."""

OWNER_FILE = "MLYARD_OWNER_FILE"
"""Names the file through which a task's launcher makes sure that no earlier copy of the task is still running."""

# Variables whose values the controller writes into a run's ConfigMap
CLUSTER = "MLYARD_CLUSTER"
EXECUTION = "MLYARD_EXECUTION"
HOSTS = {role: f"MLYARD_{role.upper()}_HOSTS" for role in ("chief", "ps", "worker")}

# Labels
PROJECT = f"{GROUP}/project"
STACK = f"{GROUP}/stack"
NAME = f"{GROUP}/name"
KIND = f"{GROUP}/kind"
SERVICE = f"{GROUP}/service"
POOL = f"{GROUP}/pool"
RUN_ID = f"{GROUP}/run-id"
SUBMITTED = f"{GROUP}/submitted"
"""Marks the objects of a job that `submit` made, and that no update touches."""
TRIAL = f"{GROUP}/trial"
GANG = f"{GROUP}/gang"
"""Marks a JobSet, or a running app's Service, whose annotation of this name lists the pods that it needs room for."""
INSTANCE = f"{GROUP}/instance"
ELASTIC = f"{GROUP}/elastic"
FILE_ACCESS = f"{GROUP}/file-access"
"""Marks a pod through which `ls` or `cp` reaches a volume."""
DRAINS = f"{GROUP}/drains"
"""Marks a Deployment whose pods finish their requests before they stop, and whose rollouts the controller helps."""
GATEWAY = f"{GROUP}/gateway"
"""Marks the pods that pass requests on to a server, and their Deployment."""
EXECUTOR_ID = "spark-exec-id"
TASK_ROLE = "jobset.sigs.k8s.io/replicatedjob-name"
TASK_INDEX = "batch.kubernetes.io/job-completion-index"
KARPENTER_POOL = "karpenter.sh/nodepool"

# Annotations
TEAM = f"{GROUP}/team"
OWNER = f"{GROUP}/owner"
VERSION = f"{GROUP}/version"
PROTECT = f"{GROUP}/protect"
ENDPOINTS = f"{GROUP}/endpoints"
GATE = f"{GROUP}/start"
"""The scheduling gate of an instance, and the annotation that says why it is still closed."""
PIN = f"{GROUP}/pin"
SECRETS = f"{GROUP}/secrets"
STANDS_FOR = f"{GROUP}/stands-for"
"""On a Submission that keeps a former run ID: the ID that its spec has today."""
APPLIED = f"{GROUP}/applied"
"""A hash of the object as it was rendered, which tells whether the cluster has what Pulumi's state says it has."""
COMMIT = f"{GROUP}/commit"
APPLYING = f"{GROUP}/applying"
"""The commit of the last update that began. Runs start before it has ended."""
UPDATING = f"{GROUP}/updating"
"""On a stack's namespace: when the update began that has not yet applied all its objects."""
SUSPENDED = f"{GROUP}/suspended"
"""On a stack's namespace: who holds its reconciler, and why."""
TRIGGER = f"{GROUP}/trigger"
"""On a Submission with a schedule: any new text, which asks for one run now. The controller removes it."""
COPY_OF = f"{GROUP}/copy-of"
"""On a Run of a renamed job: the Runs that it was copied from, the oldest first. They keep its saved logs."""
ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
"""On a pod: how often JobSet had restarted its group when it made the pod."""
COMMIT_TIME = f"{GROUP}/commit-time"
STATUS_COPY = f"{GROUP}/status"
"""A copy of what must not be lost of an object's status. Tools that restore a backup drop the status itself."""
FOLLOWS = f"{GROUP}/follows"
"""On a paused Deployment: the run that must succeed before the controller lets it roll out."""
LEAST_REPLICAS = f"{GROUP}/least-replicas"
"""On a Deployment that KEDA scales."""
MODEL = f"{GROUP}/model"
MODEL_RUN = f"{GROUP}/model-run"
"""These two are on a server's pods: what they serve, and the Run that made it."""
REVISION = "deployment.kubernetes.io/revision"
FIELD_MANAGER = "pulumi.com/patchFieldManager"

QUEUED = "in the queue"
"""Ends the message of a Run that waits for GPUs. It is all that 0.1.0 stored to say so."""
DIRTY = "-dirty"
"""Follows a deployed commit if the tree had uncommitted edits."""


class Phase(enum.StrEnum):
    """Says where a Run is in its life."""

    WAITING = "Waiting"
    RUNNING = "Running"
    SUPERSEDED = "Superseded"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def ended(self) -> bool:
        """Whether the run is over for good. A superseded run is not: a revert resumes it."""
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)


def run_name(name: str, run_id: str) -> str:
    """Return the name of a Run, which its JobSet and its files share."""
    return f"{name}-{run_id}"


def host(run: str, role: str, index: int) -> str:
    return f"{run}-{role}-0-{index}.{run}"


def execution(digest: str) -> str:
    """Return a whole number for a run's ID, as programs that were written for Zoe expect one."""
    return str(int(digest[:7], 16))


def token_name(app: str) -> str:
    return f"mlyard-token-{app}"


def volume_record_name(volume: str) -> str:
    """Return the name of the ConfigMap that stands for a volume which someone else keeps."""
    return f"mlyard-volume-{volume}"


def logs_name(run: str) -> str:
    """Return the name of the ConfigMap with a run's saved logs."""
    return f"{run}-logs"


def run_labels(name: str, run_id: str) -> dict[str, str]:
    """Return the labels that select all that belongs to one run."""
    return {NAME: name, RUN_ID: run_id}


def now() -> datetime.datetime:
    """Return the time in whole seconds, as Kubernetes stores it."""
    return datetime.datetime.now(datetime.UTC).replace(microsecond=0)


def stamp(moment: datetime.datetime) -> str:
    return moment.astimezone(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_since(time: str, until: datetime.datetime | None = None) -> float:
    return ((until or now()) - datetime.datetime.fromisoformat(time)).total_seconds()


def is_submitted(obj: Object) -> bool:
    return SUBMITTED in labels_of(obj)


def mig_resource(profile: str) -> str:
    return f"nvidia.com/mig-{profile.replace('+', '.')}"


def is_leaving(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def labels_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def is_owned_by(obj: Object, owner: Object) -> bool:
    return any(each["uid"] == owner["metadata"]["uid"] for each in obj["metadata"].get("ownerReferences", ()))


def key_of(obj: Object) -> Key:
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]


def namespaced_name(obj: Object) -> tuple[str, str]:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


def is_protected(obj: Object) -> bool:
    return annotations_of(obj).get(PROTECT) == "true"


def condition(obj: Object, kind: str, status: str = "True") -> Object | None:
    """Return the object's condition of this type, if it has this status."""
    conditions = obj.get("status", {}).get("conditions") or []
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)
