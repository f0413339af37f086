"""What one stack on each cluster runs for all: the custom resources, the controller, and JobSet's Helm values."""

from mlyard.render import images, pods
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import Stack
from mlyard.spec import resources
from mlyard.spec.images import JOBSET, qualified
from mlyard.spec.resources import Object

CONTROLLER = "mlyard-controller"

_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_RUN_ID = {"type": "string", "pattern": "^[0-9a-f]{10}$"}
_HEALTH_PORT = 8080

_RULES = [
    {"apiGroups": [group], "resources": names, "verbs": verbs.split()}
    for group, names, verbs in [
        (resources.GROUP, ["submissions"], "get list watch patch"),
        (resources.GROUP, ["runs"], "list watch create"),
        (resources.GROUP, ["submissions/status", "runs/status"], "patch"),
        ("jobset.x-k8s.io", ["jobsets"], "list watch create delete"),
        ("", ["configmaps"], "create"),
        ("", ["pods"], "list"),
    ]
]


def objects(stack: Stack) -> list[Object]:
    if not stack.settings.cluster.platform:
        return []
    owner = Owner(stack, CONTROLLER, resources.SYSTEM_NAMESPACE)
    rbac = "rbac.authorization.k8s.io"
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
        owner.make("v1", "ServiceAccount", CONTROLLER),
        owner.make(f"{rbac}/v1", "ClusterRole", CONTROLLER, cluster_wide=True, rules=_RULES),
        owner.make(f"{rbac}/v1", "ClusterRoleBinding", CONTROLLER, cluster_wide=True, **binding),
        owner.make("apps/v1", "Deployment", CONTROLLER, spec=deployment),
    ]


def jobset_values(stack: Stack) -> Object:
    reference = images.pulled(stack, JOBSET)
    repository, _, tag = qualified(reference).rpartition(":")
    return {
        "image": {
            "repository": repository,
            "tag": tag,
            "pullPolicy": "IfNotPresent",
            "pullSecrets": images.pull_secrets(stack, reference),
        },
        # The chart reserves half a CPU, which a one-node cluster cannot spare. Its limit stays at 2.
        "controller": {"resources": {"requests": {"cpu": "50m"}}},
    }


def _controller_pod(stack: Stack) -> Object:
    image = images.controller(stack)
    health = {"httpGet": {"path": "/healthz", "port": _HEALTH_PORT}, "timeoutSeconds": 5}
    container = {
        "name": "controller",
        "image": image,
        "command": ["python", "-m", "mlyard.controller", f"http://0.0.0.0:{_HEALTH_PORT}/healthz"],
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
    spec = {
        "runId": _RUN_ID,
        "files": {"type": "object", "additionalProperties": {"type": "string", "format": "byte"}},
        "template": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    }
    return _definition(owner, "Submission", spec, {"runId": _RUN_ID}, {"Run ID": ".spec.runId"}, protect=False)


def _run_definition(owner: Owner) -> Object:
    status = {
        "phase": {"type": "string", "enum": [phase.value for phase in resources.Phase]},
        "message": _TEXT,
        "restarts": {"type": "integer"},
        "startedAt": _TIME,
        "endedAt": _TIME,
    }
    columns = {"Phase": ".status.phase", "Message": ".status.message"}
    # Runs are the only record of what has ended. Without them, every job would run again.
    return _definition(owner, "Run", {"submission": _TEXT, "runId": _RUN_ID}, status, columns, protect=True)


def _definition(
    owner: Owner, kind: str, spec: Object, status: Object, columns: dict[str, str], *, protect: bool
) -> Object:
    plural = f"{kind.lower()}s"
    properties = {
        "spec": {"type": "object", "required": list(spec), "properties": spec},
        "status": {"type": "object", "properties": status},
    }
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
