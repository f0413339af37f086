"""Warn where a container's command, arguments, variables, mounts or `podPatch` contradict its other fields.

All of these are warnings: an image may do anything with what it is given.
"""

from collections.abc import Iterator

from mlyard.kinds.index import KINDS
from mlyard.problems import Problem
from mlyard.repo.resolving.contradictions import commands, devices, mounts, pod_patches, servers, variables
from mlyard.resolved import ResolvedStack


def check(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        spec = resolved.spec
        for role in spec.roles:
            is_among_gpus = bool(role.resources.gpus) or any(pool.gpu for pool in stack.pools_for(role))
            faults = [
                *commands.faults(role.container),
                *variables.faults(role.container, KINDS[spec.kind].variables(resolved, role)),
                *servers.faults(role),
                *devices.faults(role, is_among_gpus=is_among_gpus),
                *mounts.faults(role.container),
                *pod_patches.faults(role, must_end=spec.waits_for(role)),
            ]
            for (field, *rest), message in faults:
                yield resolved.document.problem(resolved.path_of(role, str(field), *rest), message, "warning")
