"""Repair the differences that an interrupted update has left between Pulumi's state and the cluster.

Nothing marks a crash. Every object carries a fingerprint, so every `up` can see where the two disagree.
"""

from collections.abc import Iterator

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.infra.guards.change import CLAIM, Change, applied
from mlyard.render import addons

_HOLD_DATA = (CLAIM, "Namespace", "CustomResourceDefinition")
_AGGREGATED_ROLES = ("kueue-batch-admin-role", "kueue-batch-user-role")


def misrecorded(change: Change) -> list[str]:
    """Return the URNs that the state is wrong about. Until they are refreshed, Pulumi may skip what it should write."""
    urns = [
        recorded.urn
        for key, recorded in change.state.objects.items()
        if key not in change.live or applied(change.live[key]) != applied(recorded.seen)
    ]
    for name, release in change.state.releases.items():
        latest = max(_revisions(change, name), key=_number, default=None)
        if not (latest and _is_deployed(latest) and _number(latest) == release.seen["status"]["revision"]):
            urns.append(release.urn)
    return urns


def leftovers(change: Change) -> list[Object]:
    """Return what mlyard made for this stack that is neither recorded nor wanted, so that Pulumi would never see it."""
    # Controllers copy labels, and some copy annotations, to what they make.
    made = (live for live, wanted in change.own() if not wanted and not live["metadata"].get("ownerReferences"))
    return [obj for obj in made if applied(obj) and resources.key_of(obj) not in change.state.objects]


def sweep(api: Api, change: Change) -> Iterator[str]:
    """Remove leftovers that hold no data, and say what was done. Call it only while Pulumi holds the stack's lock."""
    for obj in leftovers(change):
        kind, namespace, name = resources.key_of(obj)
        if kind in _HOLD_DATA:
            command = f"kubectl delete {kind.lower()} {name}" + (f" --namespace {namespace}" if namespace else "")
            yield f"Kept {kind} {name}, which no spec wants and Pulumi has no record of. To delete its data: {command}"
        else:
            api.delete(obj, propagationPolicy="Foreground", preconditions={"uid": obj["metadata"]["uid"]})
            yield f"Deleted {kind} {name}, which an interrupted update left."
    if change.stack.settings.cluster.platform and "kueue" not in change.state.releases:
        remove_revived_roles(api)
    # Helm refuses a name that has a revision. Without one, its install adopts the objects that are there.
    for name in addons.NAMES if change.stack.settings.cluster.platform else ():
        for revision in _revisions(change, name):
            is_cut_off = resources.labels_of(revision)["status"].startswith(("pending", "uninstalling"))
            if is_cut_off or name not in change.state.releases:
                api.delete(revision)
                yield f"Cleared revision {_number(revision)} of the Helm release {name}, which was cut off."


def remove_revived_roles(api: Api) -> None:
    """Delete the aggregated roles that Kubernetes wrote anew after Helm deleted them. They block the next install."""
    for role in filter(None, (api.get("ClusterRole", name) for name in _AGGREGATED_ROLES)):
        writers = {entry["manager"] for entry in role["metadata"].get("managedFields", ())}
        if writers == {"clusterrole-aggregation-controller"}:
            api.delete(role, preconditions={"uid": role["metadata"]["uid"]})


def _revisions(change: Change, release: str) -> list[Object]:
    wanted = {"owner": "helm", "name": release}.items()
    secrets = (obj for key, obj in change.live.items() if key[:2] == ("Secret", resources.SYSTEM_NAMESPACE))
    return [obj for obj in secrets if wanted <= resources.labels_of(obj).items()]


def _number(revision: Object) -> int:
    return int(resources.labels_of(revision)["version"])


def _is_deployed(revision: Object) -> bool:
    return resources.labels_of(revision)["status"] == "deployed"
