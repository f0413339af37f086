"""An App."""

from mlyard.render import servers
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec.resources import Object


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    return [obj for role in resolved.spec.roles for obj in servers.objects(stack, resolved, role.name, role)]
