"""Render what every stack has, whatever its specs: namespaces, secrets and service accounts."""

from mlyard.api import Object, resources
from mlyard.pods.metadata import Owner, fingerprint, protection, secret_versions
from mlyard.resolved import Stack

# The quota only has to exist, so it is more than all the agents of the largest cluster.
_MOST_CRITICAL_PODS = "100k"


def objects(stack: Stack) -> list[Object]:
    settings = stack.settings
    owner = Owner(stack, "mlyard-stack")
    # Deleting the namespace would take the volumes and the records of runs with it.
    made = [owner.make("v1", "Namespace", stack.namespace, annotations=protection(True), cluster_wide=True)]
    if settings.cluster.platform:
        # Device plugins mount the kubelet's folder, which only this Pod Security level allows.
        level = {"pod-security.kubernetes.io/enforce": "privileged"}
        made.append(owner.make("v1", "Namespace", resources.SYSTEM_NAMESPACE, labels=level, cluster_wide=True))
    if settings.cluster.platform and settings.cluster.gpus == "nvidia":
        made.append(_quota_for_critical_pods(stack))
    for name, secret in settings.secrets.items():
        if secret.secure and name not in settings.secrets_of_the_reconciler:
            made.append(owner.make("v1", "Secret", name, annotations=secret_versions(stack, [name]), type="Opaque"))
    if notify := settings.notify:
        of_the_url = {resources.SECRETS: fingerprint(dict(notify))}
        version = secret_versions(stack, [notify.secret]) if notify.secret else of_the_url
        made.append(owner.make("v1", "Secret", resources.NOTIFY_SECRET, annotations=version, type="Opaque"))
    for name, account in settings.service_accounts.items():
        if not account.existing:
            made.append(owner.make("v1", "ServiceAccount", name, annotations=account.annotations))
    return made


def _quota_for_critical_pods(stack: Stack) -> Object:
    """Let device plugins and the GPU Operator start on GKE, which admits these classes only under a quota."""
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]}
    body = {"hard": {"pods": _MOST_CRITICAL_PODS}, "scopeSelector": scope}
    owner = Owner(stack, "mlyard-stack", resources.SYSTEM_NAMESPACE)
    return owner.make("v1", "ResourceQuota", "mlyard-critical-pods", spec=body)
