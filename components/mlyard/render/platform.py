"""What one stack on each cluster runs for all: the custom resources and the controller."""

from mlyard.render import images, pods
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import Stack
from mlyard.spec import resources
from mlyard.spec.resources import Object

CONTROLLER = "mlyard-controller"

_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_RUN_ID = {"type": "string", "pattern": "^[0-9a-f]{10}$"}
_ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_HEALTH_PORT = 8080

_NUMBER = {"type": "integer"}
_FLAG = {"type": "boolean"}
_RUN_IDS = {"type": "object", "additionalProperties": _RUN_ID}


def _rules(*rules: tuple[str, str, str]) -> list[Object]:
    return [{"apiGroups": [group], "resources": names.split(), "verbs": verbs.split()} for group, names, verbs in rules]


_RULES = _rules(
    (resources.GROUP, "pools", "get list watch patch"),
    (resources.GROUP, "submissions", "get list watch patch delete"),
    (resources.GROUP, "runs", "get list watch create delete"),
    (resources.GROUP, "submissions/status runs/status pools/status", "patch"),
    ("jobset.x-k8s.io", "jobsets", "list watch create delete"),
    ("", "configmaps", "create patch delete"),
    ("", "pods", "list watch"),
    ("", "pods/log namespaces", "get"),
    ("", "nodes", "list watch patch"),
    ("apps", "deployments", "list watch"),
    ("kueue.x-k8s.io", "workloads clusterqueues resourceflavors", "list watch create patch delete"),
    ("kueue.x-k8s.io", "workloads/status", "patch"),
    ("kueue.x-k8s.io", "localqueues", "create"),
) + [rule | {"resourceNames": [resources.NOTIFY_SECRET]} for rule in _rules(("", "secrets", "get"))]
# Added to Kubernetes' own roles `edit` and `admin`, which already allow running any pod in a namespace.
_USERS_RULES = _rules(
    (resources.GROUP, "submissions", "get list watch create delete"), (resources.GROUP, "runs", "get list watch patch")
)


def objects(stack: Stack) -> list[Object]:
    if not stack.settings.cluster.platform:
        return []
    owner = Owner(stack, CONTROLLER, resources.SYSTEM_NAMESPACE)
    rbac = "rbac.authorization.k8s.io"
    for_users = {f"{rbac}/aggregate-to-edit": "true"}
    binding: Object = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": CONTROLLER},
        "subjects": [{"kind": "ServiceAccount", "name": CONTROLLER, "namespace": resources.SYSTEM_NAMESPACE}],
    }
    deployment = {
        "replicas": 1,
        # Two controllers at once could disagree about which run is current.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {resources.NAME: CONTROLLER}},
        "template": {"metadata": {"labels": owner.labels}, "spec": _controller_pod(stack)},
    }
    return [
        _submission_definition(owner),
        _run_definition(owner),
        _pool_definition(owner),
        owner.make("v1", "ServiceAccount", CONTROLLER),
        owner.make(f"{rbac}/v1", "ClusterRole", CONTROLLER, cluster_wide=True, rules=_RULES),
        owner.make(f"{rbac}/v1", "ClusterRoleBinding", CONTROLLER, cluster_wide=True, **binding),
        owner.make(f"{rbac}/v1", "ClusterRole", "mlyard-edit", cluster_wide=True, labels=for_users, rules=_USERS_RULES),
        owner.make("apps/v1", "Deployment", CONTROLLER, spec=deployment),
    ]


def _controller_pod(stack: Stack) -> Object:
    image = images.controller(stack)
    health = {"httpGet": {"path": "/healthz", "port": _HEALTH_PORT}, "timeoutSeconds": 5}
    container = {
        "name": "controller",
        "image": image,
        "command": ["python", "-m", "mlyard.controller", f"http://0.0.0.0:{_HEALTH_PORT}/healthz"],
        # It looks Kueue's API up once, at start, so it must restart when that comes or goes.
        "args": ["--no-pools"] if stack.settings.cluster.gpus == "none" else ["--pools"],
        "readinessProbe": health | {"periodSeconds": 2},
        "livenessProbe": health | {"initialDelaySeconds": 60, "periodSeconds": 30},
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
        "securityContext": pods.RESTRICTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return present(
        containers=[container], serviceAccountName=CONTROLLER, imagePullSecrets=images.pull_secrets(stack, image)
    )


def _submission_definition(owner: Owner) -> Object:
    files = {"type": "object", "additionalProperties": {"type": "string", "format": "byte"}}
    spec = _fields(runId=_RUN_ID, template=_ANY_OBJECT)
    spec["properties"] |= {"files": files, "queue": _ANY_OBJECT, "after": _RUN_IDS, "deadline": _NUMBER}
    spec["properties"] |= {"schedule": _fields(cron=_TEXT, timeZone=_TEXT), "evaluatorGrace": _NUMBER}
    status = {"declared": _RUN_ID, "runId": _RUN_ID, "schedule": _TEXT, "scheduledSince": _TIME, "nextTick": _TIME}
    return _definition(owner, "Submission", spec, status, {"Run ID": ".status.runId"}, protect=False)


def _run_definition(owner: Owner) -> Object:
    spec = _fields(submission=_TEXT, runId=_RUN_ID, declared=_RUN_ID, number=_NUMBER)
    spec["properties"] |= {"tick": _TIME, "after": _RUN_IDS, "cancelled": _FLAG, "retried": _NUMBER}
    status = {
        "phase": {"type": "string", "enum": [phase.value for phase in resources.Phase]},
        "message": _TEXT,
        "failure": _fields(task=_TEXT, cause=_TEXT, output=_TEXT, attempt=_NUMBER),
        **dict.fromkeys(("gpus", "seconds", "deadlineFrom", "retried", "restarts", "retriesUsed"), _NUMBER),
        **dict.fromkeys(("startedAt", "endedAt", "runningSince", "stuckSince", "trainedAt"), _TIME),
        **dict.fromkeys(("blocked", "logsSaved", "toNotify", "trimmed"), _FLAG),
    }
    columns = {"Phase": ".status.phase", "Message": ".status.message"}
    # Runs are the only record of what has ended. Without them, every job would run again.
    return _definition(owner, "Run", spec, status, columns, protect=True)


def _pool_definition(owner: Owner) -> Object:
    status = {"observedGeneration": _NUMBER, "forJobs": _ANY_OBJECT}
    columns = {"Model": ".spec.gpu.model", "For jobs": ".status.forJobs"}
    return _definition(owner, "Pool", _ANY_OBJECT, status, columns, protect=False)


def _fields(**required: Object) -> Object:
    return {"type": "object", "required": list(required), "properties": required}


def _definition(
    owner: Owner, kind: str, spec: Object, status: Object, columns: dict[str, str], *, protect: bool
) -> Object:
    plural, properties = f"{kind.lower()}s", {"spec": spec, "status": {"type": "object", "properties": status}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
    }
    body = {
        "group": resources.GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["mlyard"]},
        "versions": [version],
    }
    return owner.make(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{resources.GROUP}",
        annotations=protection(protect),
        cluster_wide=True,
        spec=body,
    )
