"""Render the controller with its rights. One stack on each cluster runs it for all."""

from mlyard.api import Object, resources
from mlyard.pods import images, templates
from mlyard.pods.metadata import Owner, compact, role_binding
from mlyard.render import definitions
from mlyard.resolved import Stack

CONTROLLER = "mlyard-controller"

_HEALTH_PORT = 8080
_SCRAPED = {"prometheus.io/scrape": "true", "prometheus.io/port": str(resources.METRICS_PORT)}


def _rules(*rules: tuple[str, str, str]) -> list[Object]:
    return [{"apiGroups": [group], "resources": names.split(), "verbs": verbs.split()} for group, names, verbs in rules]


_RULES = _rules(
    (resources.GROUP, "pools", "get list watch patch"),
    (resources.GROUP, "submissions", "get list watch patch delete"),
    (resources.GROUP, "runs", "get list watch create delete"),
    (resources.GROUP, "submissions/status runs/status pools/status", "patch"),
    (resources.GROUP, "experiments trials", "get list watch create update patch delete"),
    (resources.GROUP, "experiments/status trials/status", "patch"),
    ("", "events", "list"),
    ("", "services", "get list"),
    ("jobset.x-k8s.io", "jobsets", "list watch create delete"),
    ("", "configmaps", "create patch delete"),
    ("", "pods", "list watch patch delete"),
    ("", "pods/log namespaces", "get"),
    ("", "pods/status", "patch"),
    ("", "nodes", "get list watch patch"),
    ("apps", "deployments", "list watch"),
    ("kueue.x-k8s.io", "workloads clusterqueues resourceflavors", "list watch create patch delete"),
    ("kueue.x-k8s.io", "workloads/status", "patch"),
    ("kueue.x-k8s.io", "localqueues", "create"),
) + [rule | {"resourceNames": [resources.NOTIFY_SECRET]} for rule in _rules(("", "secrets", "get"))]
# Added to Kubernetes' own roles `edit` and `admin`, which already allow running any pod in a namespace.
_USERS_RULES = _rules(
    (resources.GROUP, "submissions", "get list watch create delete"),
    (resources.GROUP, "runs", "get list watch patch"),
    (resources.GROUP, "experiments trials", "get list watch"),
)


def objects(stack: Stack) -> list[Object]:
    if not stack.settings.cluster.platform:
        return []
    owner = Owner(stack, CONTROLLER, resources.SYSTEM_NAMESPACE)
    rbac = "rbac.authorization.k8s.io"
    for_users = {f"{rbac}/aggregate-to-edit": "true"}
    binding = role_binding("ClusterRole", CONTROLLER, CONTROLLER, resources.SYSTEM_NAMESPACE)
    results = {"selector": {resources.NAME: CONTROLLER}, "ports": [{"name": "grpc", "port": resources.RESULT_PORT}]}
    deployment = {
        "replicas": 1,
        # Two controllers at once could disagree about which run is current.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {resources.NAME: CONTROLLER}},
        "template": {"metadata": {"labels": owner.labels, "annotations": _SCRAPED}, "spec": _controller_pod(stack)},
    }
    return [
        *definitions.objects(owner),
        # Morphling's clients have this name built in.
        owner.make("v1", "Service", "morphling-db-manager", spec=results),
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
        "ports": [{"name": "metrics", "containerPort": resources.METRICS_PORT}],
        "readinessProbe": health | {"periodSeconds": 2},
        "livenessProbe": health | {"initialDelaySeconds": 60, "periodSeconds": 30},
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
        "securityContext": templates.RESTRICTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pull_secrets = images.pull_secrets(stack, image)
    return compact(containers=[container], serviceAccountName=CONTROLLER, imagePullSecrets=pull_secrets)
