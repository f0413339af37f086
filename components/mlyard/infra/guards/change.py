"""Gather an update's objects: those that are wanted, those in Pulumi's state, and those that are live."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from concurrent import futures

from mlyard.api import Key, Object, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.infra.engine.state import State
from mlyard.pods.metadata import fingerprint
from mlyard.resolved import ResolvedStack, Stack

CLAIM = "PersistentVolumeClaim"

# Besides the kinds that are wanted or recorded: all that an update which left no record can have made.
_IN_A_STACK = (CLAIM, "Deployment", "Submission", "Service", "ConfigMap", "Secret", "Ingress", "NetworkPolicy")
_OF_SERVERS = ("PodDisruptionBudget", "ScaledObject")
_OF_RIGHTS = ("ServiceAccount", "Role", "RoleBinding")
_IN_THE_PLATFORM = ("ConfigMap", "DaemonSet", "Pool", "Secret")
_OF_POOLS = ("Node", "RuntimeClass", "NodePool", "EC2NodeClass")
# There are over thirty, and most of the time of each is the way to the cluster and back.
_LISTS_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Change:
    stack: ResolvedStack
    wanted: dict[Key, Object]
    state: State
    live: dict[Key, Object]
    """What is in the cluster, whoever owns it, of the kinds and namespaces that the stack uses."""
    sees_secrets: bool = True
    """False for a login that may not list them. `live` then has them as recorded, and lacks Helm's revisions."""

    @classmethod
    def read(cls, api: Api, stack: ResolvedStack, objects: Iterable[Object], state: State) -> "Change":
        wanted = {resources.key_of(obj): obj for obj in objects}
        places = {key[:2] for key in (*wanted, *state.objects)} | {("CustomResourceDefinition", None)}
        places |= {(kind, stack.namespace) for kind in (*_IN_A_STACK, *_OF_SERVERS, *_OF_RIGHTS)}
        if stack.settings.cluster.platform:
            places |= {(kind, resources.SYSTEM_NAMESPACE) for kind in _IN_THE_PLATFORM}
            places |= {(kind, None) for kind in _OF_POOLS}
        in_full = (CLAIM, "Node")
        with futures.ThreadPoolExecutor(_LISTS_AT_ONCE) as threads:
            lists = {each: threads.submit(api.list, *each, metadata_only=each[0] not in in_full) for each in places}
        live, sees_secrets = [], True
        for (kind, place), listed in lists.items():
            try:
                live += listed.result()
            except ApiError as error:
                if not (kind == "Secret" and error.is_denied):
                    raise
                live += [each.seen for key, each in state.objects.items() if key[:2] == (kind, place)]
                sees_secrets = False
        return cls(stack, wanted, state, {resources.key_of(obj): obj for obj in live}, sees_secrets)

    def own(self, kind: str | None = None) -> Iterator[tuple[Object, Object | None]]:
        """Yield the stack's live objects, each with what it is to become: None if it is to go."""
        for key, live in self.live.items():
            if kind in (None, key[0]) and is_of(live, self.stack):
                yield live, self.wanted.get(key)

    def as_declared(self, claim: Object, wanted: Object) -> Object:
        """Return a claim as it was declared. Pulumi replaces one whose class changes, even to or from the default."""
        if recorded := self.state.objects.get(resources.key_of(claim)):
            return recorded.declared
        if "storageClassName" in wanted["spec"]:
            return claim
        return claim | {"spec": claim["spec"] | {"storageClassName": None}}

    @functools.cached_property
    def frees_capacity(self) -> bool:
        """Whether workloads are to go. Pulumi deletes last, so new servers may find no room until it has."""
        return any(wanted is None for kind in ("Deployment", "Submission") for _, wanted in self.own(kind))

    @functools.cached_property
    def edited(self) -> list[Key]:
        """The objects that Pulumi has to make or edit."""
        recorded = {key: applied(each.seen) for key, each in self.state.objects.items()}
        return [key for key, obj in self.wanted.items() if recorded.get(key) != fingerprint(obj)]

    @functools.cached_property
    def deployed_kinds(self) -> dict[str, str]:
        """The kind under which Pulumi has recorded each spec."""
        labels = (resources.labels_of(each.declared) for each in self.state.objects.values())
        return {each[resources.NAME]: each[resources.KIND] for each in labels if resources.KIND in each}

    @property
    def size(self) -> int:
        return len(self.edited) + len(self.state.objects.keys() - self.wanted.keys())


def applied(obj: Object) -> str | None:
    """Return the fingerprint of the rendered object that this one was made from."""
    return resources.annotations_of(obj).get(resources.APPLIED)


def is_of(obj: Object, stack: Stack) -> bool:
    """Say whether the object is the stack's to update. A submitted job is not."""
    return stack.labels.items() <= resources.labels_of(obj).items() and not resources.is_submitted(obj)
