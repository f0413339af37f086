"""Refuse to install a second JobSet or Kueue, whose names would clash midway, or to rely on one that is not there."""

from collections.abc import Iterator

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.infra.guards.change import Change
from mlyard.render import addons

_DEFINITIONS = {"jobset": "jobsets.jobset.x-k8s.io", "kueue": "workloads.kueue.x-k8s.io"}
_API_VERSIONS = {"jobset": resources.JOBSET_API_VERSION, "kueue": resources.KUEUE_API_VERSION}


def refusals(api: Api, change: Change) -> Iterator[str]:
    cluster = change.stack.settings.cluster
    to_install = {each.name: each.deployment for each in addons.releases(change.stack)}
    for name, definition in _DEFINITIONS.items():
        is_defined = ("CustomResourceDefinition", None, definition) in change.live
        if cluster.platform and name in cluster.existing:
            if not (is_defined and _is_served(api, definition, _API_VERSIONS[name])):
                fix = "Install or upgrade it, or take it out of `existing` under mlyard:cluster."
                yield f"the cluster has no {name} that serves {_API_VERSIONS[name]}. {fix}"
        elif name in to_install and is_defined:
            is_ours = ("Deployment", resources.SYSTEM_NAMESPACE, to_install[name]) in change.live
            if not is_ours and (namespace := _installed_in(api, name)):
                fix = f"To use it, write `existing: [{name}]` under mlyard:cluster."
                yield f"the cluster already has {name}, in the namespace {namespace}. {fix}"


def _is_served(api: Api, definition: str, api_version: str) -> bool:
    found = api.get("CustomResourceDefinition", definition)
    versions = found["spec"]["versions"] if found else ()
    return any(each["served"] and api_version.endswith(f"/{each['name']}") for each in versions)


def _installed_in(api: Api, name: str) -> str | None:
    """Return where someone else's copy serves its webhooks. A definition alone may be left from a `destroy`."""
    configurations = (each for each in api.list("ValidatingWebhookConfiguration") if name in each["metadata"]["name"])
    clients = (webhook["clientConfig"] for each in configurations for webhook in each.get("webhooks", ()))
    namespaces = {client["service"]["namespace"] for client in clients if "service" in client}
    return min(namespaces - {resources.SYSTEM_NAMESPACE}, default=None)
