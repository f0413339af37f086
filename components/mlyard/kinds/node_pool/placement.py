"""Check that pools can hold what the stack's workloads ask of them."""

import collections
import itertools
from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.model import Role
from mlyard.problems import Problem, suggestion
from mlyard.resolved import ResolvedSpec, ResolvedStack


def pools_of(stack: ResolvedStack) -> dict[str, NodePool]:
    return {name: pool for name, pool in stack.pools.items() if isinstance(pool, NodePool)}


def pools_for(stack: ResolvedStack, role: Role) -> list[NodePool]:
    return [pool for pool in stack.pools_for(role) if isinstance(pool, NodePool)]


def workloads_fit_a_pool(stack: ResolvedStack) -> Iterator[Problem]:
    if stack.settings.cluster.gpus == "none":
        return
    asks = []
    servers: dict[tuple[str, str], collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, resolved in stack.specs.items():
        for role in resolved.spec.roles:
            pools = pools_for(stack, role)
            if role.resources.pool and not pools:
                continue
            if fault := misfit(role, pools):
                yield resolved.document.problem((*role.path, *fault[0]), fault[1])
            elif role.resources.gpus and role.essential:
                resource = str(pools[0].resource_for(role.resources.mig))
                asks.append((resolved, role, pools[0], resource))
                if not resolved.spec.ends:
                    servers[pools[0].name, resource][name] += role.essential * role.resources.gpus
    for resolved, role, pool, resource in asks:
        yield from _capacity(resolved, role, pool, pool.offers[resource], servers[pool.name, resource])
    for _, group in itertools.groupby(asks, lambda ask: ask[0].spec.name):
        if len(its := list(group)) > 1 and its[0][0].spec.ends:
            yield from _roles_fit_together(its[0][0], [ask[1:] for ask in its])


def _roles_fit_together(resolved: ResolvedSpec, asks: list[tuple[Role, NodePool, str]]) -> Iterator[Problem]:
    first, pool, _ = asks[0]
    needed = collections.Counter[str]()
    for role, its_pool, resource in asks:
        needed[resource] += role.essential * role.resources.gpus
        if its_pool is not pool:
            message = f"a job queues in one pool, and its {first.name} use {pool.name}; use that here too"
            yield resolved.document.problem((*role.path, "pool"), message)
        elif role is not first and needed[resource] > (capacity := pool.offers[resource] * pool.nodes.size):
            fault = f"with these the job needs {needed[resource]} GPUs, and pool {pool.name} has {capacity}"
            yield resolved.document.problem((*role.path, "gpus"), f"{fault}; ask for fewer, or grow the pool")


def _capacity(
    resolved: ResolvedSpec, role: Role, pool: NodePool, per_node: int, servers: collections.Counter[str]
) -> Iterator[Problem]:
    name, team, each, problem = resolved.spec.name, resolved.spec.team, role.resources.gpus, resolved.document.problem
    capacity, held, needed = per_node * pool.nodes.size, servers.total(), role.essential * each
    count = "maxReplicas" if getattr(role.resources, "max_replicas", None) else "replicas"
    field, has = (*role.path, count), f"pool {pool.name} has {capacity}"
    holders = ", ".join(f"{server} {its}" for server, its in servers.most_common(10))
    if role.essential > (most := per_node // each * pool.nodes.size):
        fault = f"{name} needs {needed} GPUs ({role.essential} x {each}), and {has}, which fit {most} such replicas"
        yield problem(field, f"{fault}; ask for fewer, or grow the pool")
    elif name in servers and held > capacity:
        yield problem(field, f"servers together need {held} GPUs ({holders}), and {has}; scale one down")
    elif name not in servers and needed > capacity - held >= 0:
        fault = f"{name} needs {needed} GPUs, {has}, and servers hold {held} ({holders})"
        yield problem(field, f"{fault}; it will wait until one is scaled down", "warning")
    if pool.sharing.time_slicing and each > 1:
        fault = f"pool {pool.name} is time-sliced, so these {each} may be turns on one GPU"
        yield problem((*role.path, "gpus"), f"{fault}; ask for 1", "warning")
    elif pool.sharing.mig and each > 1:
        fault = f"a CUDA process sees one MIG slice of a card, so of these {each} the others may be idle"
        yield problem((*role.path, "gpus"), f"{fault}; ask for 1, with a larger profile or more replicas", "warning")
    if pool.teams and name not in servers and team not in (None, *pool.teams):
        yield problem(("team",), f"has no quota in pool {pool.name}; {suggestion(str(team), pool.teams)}", "warning")


def misfit(role: Role, pools: list[NodePool]) -> Fault | None:
    asked, profile = role.resources.gpus, role.resources.mig
    if not asked:
        return (("mig",), "needs `gpus`, the number of slices; add `gpus: 1`") if profile else None
    if len(pools) > 1:
        return ("gpus",), f"several pools fit; add `pool:` with one of {', '.join(pool.name for pool in pools)}"
    if not pools:
        what = f"{asked} of {profile}" if profile else asked
        return ("gpus",), f"no NodePool has {what} in one node; add one under gpu/, or ask for fewer"
    pool, resource = pools[0], pools[0].resource_for(profile)
    if resource is None and pool.gpu:
        if not pool.sharing.mig:
            return ("mig",), f"pool {pool.name} is not sliced; remove this"
        return ("mig",), f"pool {pool.name} offers {', '.join(pool.sharing.mig)}; set `mig:` to one of those"
    if asked > (per_node := pool.offers.get(str(resource), 0)):
        return ("gpus",), f"asks for {asked}, but a node of pool {pool.name} has {per_node}; ask for fewer"
    return None
