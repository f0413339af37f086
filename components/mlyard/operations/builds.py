"""Get a stack's images into its registry, for a stack that is deployed from somewhere else."""

import functools

from mlyard.cluster import registries
from mlyard.infra.images import building
from mlyard.operations import connection
from mlyard.repo import Repository


def push_missing(name: str) -> int:
    """Return how many were built. A registry outside the cluster is reached with this machine's own login."""
    stack, login = Repository.current().resolve(name), None
    if stack.settings.cluster.sandbox or not stack.settings.registry.url:
        api, stack = connection.as_on_its_cluster(stack)
        login = registries.live_login(api, stack)
    reached = functools.partial(registries.reached, stack, login)
    missing = building.missing(stack, reached)
    building.build_each(stack, missing, reached)
    return len(missing)
