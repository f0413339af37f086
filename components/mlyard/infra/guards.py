"""Checks of a change against the live cluster. They run before the first resource, so a refusal applies nothing."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus

from mlyard.cluster.api import Api, ApiError
from mlyard.errors import RefusedError
from mlyard.render import registry
from mlyard.repo import InvalidError, Problem, ResolvedStack, Stack
from mlyard.spec import resources
from mlyard.spec.resources import Object
from mlyard.spec.values import size_in_bytes

_CLAIM = "PersistentVolumeClaim"
_Key = tuple[str, str | None, str]


@dataclasses.dataclass(frozen=True)
class Change:
    stack: ResolvedStack
    wanted: dict[_Key, Object]
    live: dict[_Key, Object]
    """What is in the cluster, whoever owns it, of the kinds and namespaces that the stack uses."""

    @classmethod
    def read(cls, api: Api, stack: ResolvedStack, objects: Iterable[Object]) -> "Change":
        wanted = {_key(obj): obj for obj in objects}
        places = {key[:2] for key in wanted} | {
            (kind, stack.namespace) for kind in (_CLAIM, "Deployment", "Submission")
        }
        places |= {("CustomResourceDefinition", None)}
        live = [obj for kind, place in places for obj in api.list(kind, place, metadata_only=kind != _CLAIM)]
        return cls(stack, wanted, {_key(obj): obj for obj in live})

    def own(self, kind: str) -> Iterator[tuple[Object, Object | None]]:
        """Yield the stack's live objects of a kind, each with what it is to become: None if it is to go."""
        for key, live in self.live.items():
            if key[0] == kind and _is_of(live, self.stack):
                yield live, self.wanted.get(key)

    @property
    def frees_capacity(self) -> bool:
        """Whether workloads are to go. Pulumi deletes last, so new servers may find no room until it has."""
        return any(wanted is None for kind in ("Deployment", "Submission") for _, wanted in self.own(kind))


def check(api: Api, stack: ResolvedStack, objects: Iterable[Object]) -> Change:
    """Raise RefusedError or InvalidError with every reason why the objects must not be applied."""
    change = Change.read(api, stack, objects)
    if refusals := [refusal for guard in _GUARDS for refusal in guard(change)]:
        raise RefusedError("\n".join(["Refused, and nothing was changed:", *(f"- {each}" for each in refusals)]))
    if problems := [*_missing_nodes(change), *_bad_patches(api, change)]:
        raise InvalidError(problems)
    return change


def check_destroy(api: Api, stack: Stack) -> None:
    if stack.settings.cluster.platform:
        others = {_owner(each) for each in api.list("Submission", metadata_only=True) if not _is_of(each, stack)}
        if others and _is_of(api.get("Namespace", resources.SYSTEM_NAMESPACE) or {"metadata": {}}, stack):
            users = ", ".join(sorted(others))
            raise RefusedError(f"Refused: jobs of {users} need this stack's platform. Destroy those stacks first.")


def _volumes_keep_their_data(change: Change) -> Iterator[str]:
    for live, wanted in change.own(_CLAIM):
        name = live["metadata"]["name"]
        if wanted is None:
            loss = "would be deleted with its data"
        elif changed := _changed_for_good(live["spec"], wanted["spec"]):
            loss = f"would be replaced by an empty one, since its {changed} changes"
        else:
            before, after = (each["spec"]["resources"]["requests"]["storage"] for each in (live, wanted))
            if size_in_bytes(after) < size_in_bytes(before):
                yield f"volume {name} cannot shrink from {before} to {after}. Put the size back."
            continue
        if live["metadata"].get("annotations", {}).get(resources.PROTECT) != "false":
            yield f"volume {name} {loss}. Undo that, or first deploy `protect: false` on it as it was."
        elif wanted and name in _mounted(change.stack):
            yield f"volume {name} cannot be replaced while pods mount it. Give the new one another name."


def _mounted(stack: ResolvedStack) -> set[str]:
    roles = (role for resolved in stack.specs.values() for role in resolved.spec.roles)
    return {registry.NAME, *(name for role in roles for name in role.container.volumes.values())}


def _changed_for_good(live: Object, wanted: Object) -> str | None:
    if live["accessModes"] != wanted["accessModes"]:
        return "sharing"
    # A claim that names no class is given the cluster's default.
    return "storage class" if wanted.get("storageClassName") not in (None, live.get("storageClassName")) else None


def _records_stay(change: Change) -> Iterator[str]:
    for kind, held in (("Namespace", "volumes and runs"), ("CustomResourceDefinition", "record of what has run")):
        for live, wanted in change.own(kind):
            if wanted is None and live["metadata"].get("annotations", {}).get(resources.PROTECT) == "true":
                yield (
                    f"{kind} {live['metadata']['name']} would be deleted with its {held}. "
                    "Undo that, or first run `mlyard destroy --delete-data` with the old settings."
                )


def _nothing_is_taken_over(change: Change) -> Iterator[str]:
    for key in change.wanted:
        live, (kind, _, name) = change.live.get(key), key
        if live is None or _is_of(live, change.stack):
            continue
        if resources.STACK in resources.labels_of(live):
            is_platform = name == resources.SYSTEM_NAMESPACE
            fix = " To use its platform, set `platform: false` under mlyard:cluster." if is_platform else ""
            yield f"{kind} {name} belongs to {_owner(live)}.{fix}"
        elif kind != "Node":
            labels = " ".join(f"{label}={value}" for label, value in change.stack.labels.items())
            yield f"{kind} {name} exists and is not mlyard's. Use another name, or hand it over: label it {labels}"


def _no_object_changes_spec(change: Change) -> Iterator[str]:
    """Pulumi would adopt the object for the new spec, and then delete it for the old one."""
    for live, wanted in change.own("Deployment"):
        old, new = (resources.labels_of(each).get(resources.NAME) for each in (live, wanted or live))
        if old != new:
            yield f"{new} needs the name {live['metadata']['name']}, which {old} has. Remove it there, in its own `up`."


def _platform_is_there(change: Change) -> Iterator[str]:
    definition = ("CustomResourceDefinition", None, f"submissions.{resources.GROUP}")
    if not change.stack.settings.cluster.platform and definition not in change.live:
        yield "`platform: false` needs a cluster where another stack runs the platform. Deploy that stack first."


_GUARDS: tuple[Callable[[Change], Iterator[str]], ...] = (
    _volumes_keep_their_data,
    _records_stay,
    _nothing_is_taken_over,
    _no_object_changes_spec,
    _platform_is_there,
)


def _missing_nodes(change: Change) -> Iterator[Problem]:
    """Patching a node that is not there would create an empty Node object."""
    stack = change.stack
    fix = "run `mlyard sandbox start` to add it" if stack.settings.cluster.sandbox else "see `kubectl get nodes`"
    for key, wanted in change.wanted.items():
        if key[0] == "Node" and key not in change.live:
            pool = stack.specs[resources.labels_of(wanted)[resources.NAME]]
            yield pool.document.problem(("nodes", "names"), f"the cluster has no node {key[2]!r}; {fix}")


def _bad_patches(api: Api, change: Change) -> Iterator[Problem]:
    """Only the API server knows what a pod may hold, and for a job it would say so long after `up`."""
    stack = change.stack
    namespace = stack.namespace if ("Namespace", None, stack.namespace) in change.live else "default"
    for (kind, _, _), obj in change.wanted.items():
        resolved = stack.specs.get(resources.labels_of(obj)[resources.NAME])
        if resolved is None or kind not in ("Deployment", "Submission"):
            continue
        template = obj["spec"]["template"]
        path: tuple[str, ...]
        if kind == "Submission":
            template, path = template["replicatedJobs"][0]["template"]["spec"]["template"], ("workers",)
        else:
            path = ("services", resources.labels_of(obj)[resources.SERVICE])
        if any(role.path == path and role.container.pod_patch for role in resolved.spec.roles):
            trial = {
                "kind": "PodTemplate",
                "metadata": {"name": "mlyard", "namespace": namespace},
                "template": template,
            }
            try:
                api.create(trial, dry_run=True)
            except ApiError as error:
                if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                    field = (*path, "podPatch") if kind == "Deployment" else ("podPatch",)
                    yield resolved.document.problem(field, f"Kubernetes refuses the patched pod: {error}")


def _key(obj: Object) -> _Key:
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]


def _is_of(obj: Object, stack: Stack) -> bool:
    return stack.labels.items() <= resources.labels_of(obj).items()


def _owner(obj: Object) -> str:
    labels = resources.labels_of(obj)
    return f"stack {labels.get(resources.STACK)} of project {labels.get(resources.PROJECT)}"
