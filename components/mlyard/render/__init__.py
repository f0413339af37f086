"""Render a resolved stack as plain Kubernetes objects. Secrets are rendered without their values."""

from mlyard.api import Object
from mlyard.kinds.index import KINDS
from mlyard.render import base, platform, reconciler, registry
from mlyard.resolved import ResolvedStack


def spec_objects(stack: ResolvedStack, name: str) -> list[Object]:
    resolved = stack.specs[name]
    return KINDS[resolved.spec.kind].objects(stack, resolved)


def in_order(stack: ResolvedStack) -> list[str]:
    """Return the specs' names, each after those that it may refer to."""
    return sorted(stack.specs, key=lambda name: list(KINDS).index(stack.specs[name].spec.kind))


def objects(stack: ResolvedStack) -> list[Object]:
    """Return all objects of the stack, in an order in which they can be applied."""
    shared = [*base.objects(stack), *registry.objects(stack), *platform.objects(stack), *reconciler.objects(stack)]
    return shared + [obj for name in in_order(stack) for obj in spec_objects(stack, name)]
