"""Check that volumes can be mounted wherever their pods run."""

from collections.abc import Iterator

from mlyard.kinds.protocol import Scope
from mlyard.kinds.volume.spec import Volume
from mlyard.problems import Problem
from mlyard.resolved import ResolvedStack


def check(stack: ResolvedStack, scope: Scope) -> Iterator[Problem]:
    if stack.settings.cluster.single_node:
        return
    yield from _unshared_volumes_have_one_pod(stack)
    if scope is not Scope.FILES and not stack.settings.cluster.shared_storage_class:
        yield from _shared_volumes_have_a_class(stack)


def _shared_volumes_have_a_class(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.of(Volume):
        if resolved.spec.is_ours and resolved.spec.shared and not resolved.spec.storage_class:
            fix = "set sharedStorageClass or singleNode under its mlyard:cluster, or write `shared: false`"
            message = f"stack {stack.name} has no storage that nodes can share; {fix}"
            yield resolved.document.problem(("shared",), message)


def _unshared_volumes_have_one_pod(stack: ResolvedStack) -> Iterator[Problem]:
    unshared = {name for name, volume in stack.volumes.items() if volume.is_on_one_node}
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            for name in role.container.volume_names & unshared if role.replicas > 1 else ():
                message = f"volume {name} is not shared, so replicas on a second node will wait for ever; share it"
                yield resolved.document.problem((*role.path, "replicas"), message, "warning")
