"""Render a NodePool as a Pool with its device plugin. The controller marks nodes and makes queues from a Pool."""

from mlyard.api import Object, resources
from mlyard.kinds.node_pool import gpu_operator, karpenter, plugins
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.pods.metadata import Owner, compact
from mlyard.resolved import ResolvedSpec, ResolvedStack


def objects(stack: ResolvedStack, resolved: ResolvedSpec[NodePool]) -> list[Object]:
    pool, cluster = resolved.spec, stack.settings.cluster
    if cluster.gpus == "none" or not cluster.platform:
        return []
    owner = Owner(stack, resolved, resources.SYSTEM_NAMESPACE)
    record = compact(
        names=list(pool.nodes.names),
        selector={} if pool.nodes.names else pool.selector,
        nodes=pool.nodes.size,
        # The sandbox starts every node that it will have.
        elastic=(pool.nodes.autoscaled or bool(pool.nodes.karpenter)) and not cluster.sandbox,
        labels={resources.POOL: pool.name} | gpu_operator.node_labels(stack, pool),
        taints=taints(pool),
        gpu=pool.gpu and pool.gpu.model_dump(by_alias=True, exclude_none=True),
        offers=pool.offers,
        teams=pool.teams,
        preemption=pool.preemption,
        simulated=cluster.gpus == "simulated",
    )
    supplier = karpenter.objects(stack, owner, pool, record) if not cluster.sandbox else []
    marks = gpu_operator.annotations(stack, pool)
    made = owner.make(resources.API_VERSION, "Pool", pool.name, annotations=marks, spec=record)
    return [made, *plugins.objects(stack, owner, pool), *supplier]


def taints(pool: NodePool) -> list[Object]:
    if pool.taints is None:
        return [resources.GPU_TAINT] if pool.gpu else []
    return [compact(key=each.key, value=each.value or None, effect=each.effect) for each in pool.taints]
