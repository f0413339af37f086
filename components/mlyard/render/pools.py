"""A NodePool is a Pool, from which the controller marks nodes and makes queues, with its plugin and its supplier."""

from mlyard import spec
from mlyard.render import karpenter, plugins
from mlyard.render.metadata import Owner, present
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.resources import Object


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    pool, cluster = stack.pools.get(resolved.spec.name), stack.settings.cluster
    if pool is None or not cluster.platform:
        return []
    owner = Owner(stack, resolved, resources.SYSTEM_NAMESPACE)
    record = present(
        names=list(pool.nodes.names),
        selector={} if pool.nodes.names else pool.selector,
        nodes=pool.nodes.size,
        # The sandbox starts every node that it will have.
        elastic=(pool.nodes.autoscaled or bool(pool.nodes.karpenter)) and not cluster.sandbox,
        labels={resources.POOL: pool.name} | plugins.node_labels(stack, pool),
        taints=taints(pool),
        gpu=pool.gpu and pool.gpu.model_dump(by_alias=True, exclude_none=True),
        offers=pool.offers,
        teams=pool.teams,
        preemption=pool.preemption,
        simulated=cluster.gpus == "simulated",
    )
    supplier = karpenter.objects(stack, owner, pool, record) if not cluster.sandbox else []
    return [
        owner.make(resources.API_VERSION, "Pool", pool.name, spec=record),
        *plugins.objects(stack, owner, pool),
        *supplier,
    ]


def taints(pool: spec.NodePool) -> list[Object]:
    if pool.taints is None:
        return [resources.GPU_TAINT] if pool.gpu else []
    return [present(key=each.key, value=each.value or None, effect=each.effect) for each in pool.taints]
