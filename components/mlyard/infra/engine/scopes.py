"""Choose the specs that an update must send through Pulumi, and the URNs that it must target.

A targeted update keeps what the program omits, with two exceptions: it deletes a target that is omitted, and it fails
if something that depends on a target is omitted.
"""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping

from mlyard.api import Key, Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods
from mlyard.impact import summaries
from mlyard.infra import names
from mlyard.infra.engine import recovery
from mlyard.infra.engine.state import State
from mlyard.infra.guards.change import Change
from mlyard.infra.names import OURS
from mlyard.pods import images
from mlyard.resolved import ResolvedStack

# Pulumi's cost grows with the targets times the resources, and the command line must stay short.
MOST_TARGETS = 300


@dataclasses.dataclass(frozen=True)
class Scope:
    targets: list[str]
    """The URNs that Pulumi may create, change or delete. With none, there is nothing to do."""
    specs: set[str]
    """The specs that the program declares: those that are targeted, and those that they need."""
    change: Change
    """The part of the change that concerns the targets."""


def choose(api: Api, change: Change) -> Scope | None:
    """Return None if the update must be a full one. Call it only if the stack's mark is valid."""
    stack, state = change.stack, change.state
    # What the last update deleted may still be waiting for its pods to end.
    leftovers = [obj for obj in recovery.leftovers(change) if not resources.is_leaving(obj)]
    if state.pending or leftovers or recovery.misrecorded(change) or recovery.broken_releases(change):
        return None
    objects = {key: each.declared for key, each in state.objects.items()} | change.wanted
    owners = {key: _spec_of(obj) for key, obj in objects.items()}
    changed = {owners[key] for key in [*change.edited, *(state.objects.keys() - change.wanted.keys())]}
    stored = state.summaries
    changed |= _with_other_summaries(stack, stored) | _lacking_an_image(api, stack)
    if not changed:
        return Scope([], set(), _narrowed(change, set()))
    old_kinds = {name: each["kind"] for name, each in stored.items()}
    kinds = old_kinds | {name: each.spec.kind for name, each in stack.specs.items()}
    # A spec that keeps its name and gets another kind needs aliases.
    if "" in changed or not old_kinds.items() <= kinds.items():
        return None
    chosen = _closure(changed, _users(stack))
    keys = {key for key, owner in owners.items() if owner in chosen}
    # Every workload depends on a pool's objects, which are the only ones outside the stack's namespace.
    if any(namespace != stack.namespace for _, namespace, _ in keys):
        return None
    # A target does not include its children, so each object is named too.
    targets = {names.urn(stack, [OURS + kinds[name]], name) for name in chosen}
    targets |= {*_urns_of_objects(change, keys), *_urns_of_images(stack, state)}
    if len(targets) > MOST_TARGETS:
        return None
    # What the program omits, a target no longer depends on, and Pulumi would forget the order of their deletion.
    uses = {name: stack.used_by(each.spec) for name, each in stack.specs.items()}
    declared = _closure((chosen & stack.specs.keys()) | stack.pools.keys(), uses)
    return Scope(sorted(targets), declared, _narrowed(change, keys))


def _spec_of(obj: Object) -> str:
    """Return the empty name for an object that belongs to no spec."""
    labels = resources.labels_of(obj)
    return labels.get(resources.NAME, "") if resources.KIND in labels else ""


def _with_other_summaries(stack: ResolvedStack, stored: Mapping[str, summaries.Summary]) -> set[str]:
    """Return the specs whose summary is new, edited or gone. An edit may change that, and no object."""
    made = {name: summaries.to_store(summaries.of_spec(stack, name)) for name in stack.specs}
    wanted = json.loads(json.dumps(made | {"": summaries.of_settings(stack)}))
    return {name for name in {*stored, *wanted} if stored.get(name) != wanted.get(name)}


def _lacking_an_image(api: Api, stack: ResolvedStack) -> set[str]:
    """Return the specs with a pod that cannot pull its image, which the registry or the mirror may have lost."""
    waiting = api.list("Pod", stack.namespace, stack.labels, fields="status.phase=Pending")
    if stack.settings.cluster.platform:
        waiting += api.list("Pod", resources.SYSTEM_NAMESPACE, fields="status.phase=Pending")
    found = set()
    for pod in waiting:
        status = pod.get("status", {})
        containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        troubles = (pods.container_trouble(each, pod) for each in containers)
        if any(each and each.kind is pods.Cause.BAD_IMAGE for each in troubles):
            found.add(_spec_of(pod))
    # A submitted job is no part of an update.
    return found & {"", *stack.specs}


def _users(stack: ResolvedStack) -> dict[str, set[str]]:
    users: dict[str, set[str]] = {}
    for name, resolved in stack.specs.items():
        for used in stack.used_by(resolved.spec):
            users.setdefault(used, set()).add(name)
    return users


def _closure(start: Collection[str], edges: Mapping[str, set[str]]) -> set[str]:
    reached = set(start)
    while more := {each for name in reached for each in edges.get(name, ())} - reached:
        reached |= more
    return reached


def _urns_of_objects(change: Change, keys: set[Key]) -> Iterator[str]:
    stack, state = change.stack, change.state
    for key in keys:
        if recorded := state.objects.get(key):
            yield recorded.urn
        if obj := change.wanted.get(key):
            parent = OURS + stack.specs[_spec_of(obj)].spec.kind
            yield names.urn(stack, [parent, names.type_of(obj)], names.name_of(obj))


def _urns_of_images(stack: ResolvedStack, state: State) -> set[str]:
    """Return the images and code that are new, or that nothing uses any more. Specs share the others."""
    wanted = {("Image", name) for name in summaries.of_settings(stack)["builds"]}
    for resolved in stack.specs.values():
        references = (names.reference_of(stack, *each) for each in names.images_of(stack, resolved))
        wanted |= {("Image", each.rpartition("/")[2]) for each in references}
        wanted |= {("Code", images.code_name(stack, bundle)) for bundle in resolved.code.values()}

    def urn(kind: str, name: str) -> str:
        return names.urn(stack, [f"{OURS}Site", OURS + kind], name)

    recorded = {each for each in state.urns if each.startswith((urn("Image", ""), urn("Code", "")))}
    return recorded ^ {urn(kind, name) for kind, name in wanted}


def _narrowed(change: Change, keys: set[Key]) -> Change:
    wanted = {key: obj for key, obj in change.wanted.items() if key in keys}
    return Change(change.stack, wanted, State(), {key: obj for key, obj in change.live.items() if key in keys})
