"""Render the pod that keeps a stack on its branch.

It may do anything on the cluster, so it runs in the platform's namespace, out of the reach of those who may run pods
in the stack's. The repository's generators and builds run in its second container, which has no credentials.
"""

import json

from mlyard.api import Object, resources
from mlyard.content.builds import digest_of
from mlyard.model import StackSettings
from mlyard.model.source import OWN_REPOSITORY, Source
from mlyard.pods import images, templates
from mlyard.pods.metadata import Owner, compact, role_binding, secret_versions
from mlyard.render import registry
from mlyard.resolved import Stack

ASSIGNMENT = "MLYARD_ASSIGNMENT"
WORKSHOP = "workshop"
# The workshop may read the first, which has the clone, and write to the second, where images are built.
SHOWN, EXCHANGE = "/shown", "/exchange"
LOGIN = "/var/run/secrets/kubernetes.io/serviceaccount"
SANDBOX, SANDBOX_CACHE, SANDBOX_REPOSITORY = "/sandbox", "/sandbox-cache", "/sandbox-repository"

# With this, a pod's name fits in a host name, by which Pulumi's lock names its owner.
_LONGEST_SUFFIX = 27
_SECONDS_TO_STOP = 60
_RBAC = "rbac.authorization.k8s.io/v1"
_RESTRICTED = templates.RESTRICTED | {"readOnlyRootFilesystem": False}
_ANNOTATIONS = {
    "prometheus.io/scrape": "true",
    "prometheus.io/port": str(resources.METRICS_PORT),
    "kubectl.kubernetes.io/default-container": resources.MAIN_CONTAINER,
    # These webhooks would give the cloud's login to every container.
    "eks.amazonaws.com/skip-containers": WORKSHOP,
    "azure.workload.identity/skip-containers": WORKSHOP,
}


def name_of(stack: Stack) -> str:
    suffix = stack.namespace
    if len(suffix) > _LONGEST_SUFFIX:
        suffix = f"{suffix[: _LONGEST_SUFFIX - 7]}-{digest_of(suffix)[:6]}"
    return f"{resources.RECONCILER}-{suffix}"


def pull_secret_of(stack: Stack) -> str | None:
    """The platform's own pull secret may be for another stack's registry."""
    return f"{name_of(stack)}-pull" if images.pull_secrets(stack, images.reconciler(stack)) else None


def objects(stack: Stack) -> list[Object]:
    source = stack.settings.source
    if not (source and source.in_cluster):
        return []
    owner, name = Owner(stack, resources.RECONCILER, resources.SYSTEM_NAMESPACE), name_of(stack)
    versions = secret_versions(stack, source.secret_variables.values())
    binding = role_binding("ClusterRole", "cluster-admin", name, resources.SYSTEM_NAMESPACE)
    deployment = {
        "replicas": 1,
        # The old pod stays until the new one has fetched, so a commit cannot lock the reconciler out.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "selector": {"matchLabels": owner.labels},
        "template": {
            "metadata": {"labels": owner.labels, "annotations": _ANNOTATIONS | versions},
            "spec": _pod(stack, source, digest_of(versions)),
        },
    }
    made = [
        owner.make("v1", "ServiceAccount", name, annotations=source.annotations),
        owner.make(_RBAC, "ClusterRoleBinding", name, cluster_wide=True, **binding),
        owner.make("v1", "Secret", name, annotations=versions, type="Opaque"),
    ]
    if pull_secret := pull_secret_of(stack):
        made.append(registry.pull_secret(stack, owner, pull_secret))
    return [*made, owner.make("apps/v1", "Deployment", name, spec=deployment)]


def _pod(stack: Stack, source: Source, secrets_version: str) -> Object:
    settings, image = stack.settings, images.reconciler(stack)
    assignment = {
        "stack": stack.name,
        "namespace": stack.namespace,
        "context": stack.context,
        "source": source.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "version": digest_of([image, secrets_version])[:16],
    }
    variables = compact(**{ASSIGNMENT: json.dumps(assignment, sort_keys=True)}, PULUMI_BACKEND_URL=settings.backend)
    # `up` lets Pulumi take more memory to save time, which a pod on a shared node should not.
    variables["GOGC"] = "100"
    main: Object = {
        "name": resources.MAIN_CONTAINER,
        "image": image,
        "command": ["tini", "--", "python", "-m", "mlyard.reconciler"],
        "env": [templates.variable(name, value) for name, value in variables.items()],
        "envFrom": [{"secretRef": {"name": name_of(stack)}}],
        "ports": [{"name": "metrics", "containerPort": resources.METRICS_PORT}],
        "readinessProbe": {"tcpSocket": {"port": "metrics"}, "periodSeconds": 2},
        "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
        "securityContext": _RESTRICTED,
        "volumeMounts": [_mount("shown", SHOWN), _mount("exchange", EXCHANGE), _mount("login", LOGIN, read_only=True)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    volumes = [_login(), *({"name": name, "emptyDir": {}} for name in ("shown", "exchange", "layers"))]
    if settings.cluster.sandbox:
        # It starts as root only to become the sandbox's owner, whose state it shares.
        main["securityContext"] = {"runAsUser": 0}
        for path, on_the_node in _shared_with_the_machine(stack, source).items():
            volumes.append({"name": path[1:], "hostPath": {"path": on_the_node, "type": "Directory"}})
            main["volumeMounts"].append(_mount(path[1:], path, read_only=path != SANDBOX))
    pull_secret = pull_secret_of(stack)
    return compact(
        containers=[main, _workshop(settings, image)],
        volumes=volumes,
        serviceAccountName=name_of(stack),
        automountServiceAccountToken=False,
        enableServiceLinks=False,
        imagePullSecrets=[{"name": pull_secret}] if pull_secret else [],
        terminationGracePeriodSeconds=_SECONDS_TO_STOP,
    )


def _workshop(settings: StackSettings, image: str) -> Object:
    security = _RESTRICTED
    if settings.images.builder != "none":
        # Rootless Buildah makes a user namespace and mounts in it, which the runtimes' default profiles forbid.
        unconfined = {"type": "Unconfined"}
        security = {"runAsUser": security["runAsUser"], "seccompProfile": unconfined, "appArmorProfile": unconfined}
    return {
        "name": WORKSHOP,
        "image": image,
        "command": ["tini", "--", "sleep", "infinity"],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": security,
        "volumeMounts": [
            _mount("shown", SHOWN, read_only=True),
            _mount("exchange", EXCHANGE),
            _mount("layers", "/home/mlyard/.local/share/containers"),
        ],
    }


def _shared_with_the_machine(stack: Stack, source: Source) -> dict[str, str]:
    """Return the nodes' folders that the pod mounts. The last two are links, which `sandbox/sharing.py` makes."""
    links = f"/run/sandbox/shared/{stack.namespace}"
    shared = {SANDBOX: "/run/sandbox", SANDBOX_CACHE: f"{links}/cache"}
    if source.git == OWN_REPOSITORY:
        shared[SANDBOX_REPOSITORY] = f"{links}/repository"
    return shared


def _login() -> Object:
    """Return the volume that Kubernetes would otherwise mount in both containers."""
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    return {"name": "login", "projected": {"sources": sources}}


def _mount(name: str, path: str, *, read_only: bool = False) -> Object:
    return compact(name=name, mountPath=path, readOnly=read_only or None)
