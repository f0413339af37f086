"""Render the stack's registry: CNCF distribution in its namespace, or only a pull secret for one elsewhere."""

import json

from mlyard.api import Object, resources
from mlyard.model.images import REGISTRY
from mlyard.pods import claims, endpoints, images, templates
from mlyard.pods.metadata import Owner, compact, secret_versions
from mlyard.resolved import Stack

NAME = "mlyard-registry"
PORT = 5000

# The API server refuses a pull secret that lacks this key, so it is rendered with `{}` in place of the logins.
_NO_LOGINS: Object = {"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": "e30="}}
_CONFIG = {
    "version": "0.1",
    "log": {"level": "warn", "accesslog": {"disabled": True}},
    "storage": {"filesystem": {"rootdirectory": "/storage"}},
    "auth": {"htpasswd": {"realm": "mlyard", "path": "/config/htpasswd"}},
    "http": {"addr": f":{PORT}", "relativeurls": True},
}


def objects(stack: Stack) -> list[Object]:
    namespaces = [stack.namespace, *([resources.SYSTEM_NAMESPACE] if stack.settings.cluster.platform else [])]
    owners = [Owner(stack, NAME, namespace) for namespace in namespaces if images.has_pull_secret(stack)]
    pull_secrets = [pull_secret(stack, owner, images.PULL_SECRET) for owner in owners]
    return pull_secrets if stack.settings.registry.url else pull_secrets + _in_cluster(stack)


def pull_secret(stack: Stack, owner: Owner, name: str) -> Object:
    password = stack.settings.registry.password
    versions = secret_versions(stack, [password.secret] if password else [])
    return owner.make("v1", "Secret", name, annotations=versions, **_NO_LOGINS)


def _in_cluster(stack: Stack) -> list[Object]:
    settings, owner = stack.settings.registry, Owner(stack, NAME)
    selector = {resources.NAME: NAME}
    port = compact(name="http", port=PORT, nodePort=None if settings.host else settings.node_port)
    service = {"type": "ClusterIP" if settings.host else "NodePort", "selector": selector, "ports": [port]}
    deployment = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": owner.labels}, "spec": _pod(stack)},
    }
    made = [
        owner.make("v1", "Secret", NAME, type="Opaque"),
        owner.make("v1", "ConfigMap", NAME, data={"config.yml": json.dumps(_CONFIG, indent=2)}),
        claims.claim(owner, NAME, settings.size, settings.storage_class, protect=settings.protect, shared=False),
        owner.make("apps/v1", "Deployment", NAME, spec=deployment),
        owner.make("v1", "Service", NAME, spec=service),
    ]
    if settings.host:
        ingress = endpoints.ingress(settings.host, settings.tls_secret, settings.ingress_class, NAME, "http")
        # ingress-nginx refuses bodies over 1 MB by default, and layers are gigabytes.
        annotations = {"nginx.ingress.kubernetes.io/proxy-body-size": "0"} | endpoints.tls_only(settings.tls_secret)
        made.append(owner.make("networking.k8s.io/v1", "Ingress", NAME, annotations=annotations, spec=ingress))
    return made


def _pod(stack: Stack) -> Object:
    container = {
        "name": "registry",
        "image": images.pulled(stack, REGISTRY),
        "args": ["serve", "/config/config.yml"],
        "ports": [{"name": "http", "containerPort": PORT}],
        "readinessProbe": {"httpGet": {"path": "/", "port": "http"}, "periodSeconds": 2, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": templates.RESTRICTED,
        "volumeMounts": [{"name": "storage", "mountPath": "/storage"}, {"name": "config", "mountPath": "/config"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    htpasswd = {"name": NAME, "items": [{"key": "htpasswd", "path": "htpasswd"}]}
    return {
        "containers": [container],
        "volumes": [
            {"name": "storage", "persistentVolumeClaim": {"claimName": NAME}},
            {"name": "config", "projected": {"sources": [{"configMap": {"name": NAME}}, {"secret": htpasswd}]}},
        ],
        "securityContext": {"fsGroup": templates.RESTRICTED["runAsUser"], "fsGroupChangePolicy": "OnRootMismatch"},
        "automountServiceAccountToken": False,
        # distribution reads every REGISTRY_* variable as a setting.
        "enableServiceLinks": False,
    }
