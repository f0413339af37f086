"""A resolved stack to plain Kubernetes objects. Secrets are rendered without their values."""

from collections.abc import Callable

from mlyard.render import apps, base, experiments, jobs, platform, pools, registry, spark, volumes
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec.resources import Object

_RENDERERS: dict[str, Callable[[ResolvedStack, ResolvedSpec], list[Object]]] = {
    "NodePool": pools.objects,
    "Volume": volumes.objects,
    "App": apps.objects,
    "TensorFlowJob": jobs.objects,
    "Job": jobs.objects,
    "SparkJob": spark.objects,
    "ServingExperiment": experiments.objects,
}


def spec_objects(stack: ResolvedStack, name: str) -> list[Object]:
    """Return the objects of one spec."""
    resolved = stack.specs[name]
    return _RENDERERS[resolved.spec.kind](stack, resolved)


def objects(stack: ResolvedStack) -> list[Object]:
    """Return all objects of the stack, in an order in which they can be applied."""
    names = [name for kind in _RENDERERS for name, resolved in stack.specs.items() if resolved.spec.kind == kind]
    return [
        *base.objects(stack),
        *registry.objects(stack),
        *platform.objects(stack),
        *(obj for name in names for obj in spec_objects(stack, name)),
    ]
