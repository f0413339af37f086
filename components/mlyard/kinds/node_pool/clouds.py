"""Warn of pools whose cloud will supply other nodes than the spec describes."""

from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.kinds.node_pool import instance_types
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.model import Gpu, gpus

_TYPES = ("nodes", "karpenter", "instanceTypes")


def warnings(pool: NodePool) -> Iterator[Fault]:
    yield from _gke_slices(pool)
    if (karpenter := pool.nodes.karpenter) is None:
        return
    for index, name in enumerate(karpenter.instance_types):
        if fault := _contradiction(name, pool.gpu):
            yield (*_TYPES, index), fault
    if pool.sharing.mig and pool.plugin != "operator" and not karpenter.node_class:
        fault = "nothing slices the cards of a node that Karpenter starts, so jobs would wait for slices that it lacks"
        yield ("sharing", "mig"), f"{fault}; use `plugin: operator`, or a `nodeClass` whose userData makes them"
    if pool.is_shared:
        fix = "keep max low"
        if len({instance_types.cpus(name) for name in pool.instance_types}) > 1:
            fix = "a burst can even pass max, unless instanceTypes names only one"
        yield ("sharing",), f"Karpenter counts whole GPUs, so it may start more nodes than the pods need; {fix}"


def _gke_slices(pool: NodePool) -> Iterator[Fault]:
    is_on_gke = pool.plugin == "cloud" and any(key.startswith("cloud.google.com/") for key in pool.nodes.selector)
    if is_on_gke and pool.sharing.mig and pool.sharing.mig_strategy == "mixed":
        fault = "GKE offers every slice as nvidia.com/gpu, so a pod that asks for a profile would wait for ever"
        fix = "add `migStrategy: single`" if len(pool.sharing.mig) == 1 else "keep one, with `migStrategy: single`"
        yield ("sharing", "mig"), f"{fault}; {fix}"


def _contradiction(name: str, gpu: Gpu | None) -> str | None:
    """Say how an instance type differs from the pool's nodes. One that mlyard does not know is taken on trust."""
    known = instance_types.cards(name)
    if gpu is None:
        if instance_types.has_gpus(name):
            return f"{name} has GPUs and the pool has none, so Karpenter never starts it; add `gpu:`, or choose another"
        return None
    fitting = gpu.card.ec2.get(gpu.per_node)
    fix = f"use {' or '.join(fitting)}, or correct `gpu`" if fitting else "choose another, or correct `gpu`"
    wanted = f"the pool's nodes have {gpu.per_node} of {gpu.card.name}"
    if not instance_types.has_gpus(name):
        return f"{name} has no GPU, and {wanted}; {fix}"
    if known:
        card, count = known
        is_another_card = gpu.card.name in gpus.CARDS and card != gpu.card
        if is_another_card or count != gpu.per_node:
            return f"{name} has {count} of {card.name}, and {wanted}; {fix}"
    return None
