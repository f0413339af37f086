"""Whether pools can be what their specs say, and can hold what is asked of them."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

from pydantic.alias_generators import to_snake

from mlyard import spec
from mlyard.repo.problems import Problem, suggestion
from mlyard.repo.resolved import ResolvedSpec, ResolvedStack
from mlyard.spec import gpus, resources
from mlyard.spec.kinds import Role

_Fault = tuple[tuple[str | int, ...], str]


def pools_are_possible(stack: ResolvedStack) -> Iterator[Problem]:
    for name, pool in stack.pools.items():
        document = stack.specs[name].document
        yield from (document.problem(*fault) for check in (_sharing, _teams, _karpenter) for fault in check(pool))
        if pool.gpu and pool.sharing.mig and pool.gpu.card.name not in gpus.CARDS:
            message = f"mlyard cannot check this layout on a {pool.gpu.model}; compare it with `nvidia-smi mig -lgipp`"
            yield document.problem(("sharing", "mig"), message, "warning")
        if pool.nodes.karpenter and (pool.sharing.time_slicing or pool.sharing.mig):
            message = "Karpenter counts whole GPUs, so it may start more nodes than the pods need; keep max low"
            yield document.problem(("sharing",), message, "warning")


def _sharing(pool: spec.NodePool) -> Iterator[_Fault]:
    if pool.gpu is None:
        for field in sorted(pool.model_fields_set & {"sharing", "plugin", "runtime", "teams", "preemption"}):
            yield (field,), f"pool {pool.name} has no GPUs; add `gpu:`, or remove this"
        return
    card, layout = pool.gpu.card, pool.sharing.mig
    if not layout or card.name not in gpus.CARDS:
        return
    if not card.mig:
        yield ("sharing", "mig"), f"the {card.name} of pool {pool.name} has no MIG; use timeSlicing"
    elif unknown := [name for name in layout if name not in (*card.mig, card.mig[0] + gpus.MEDIA)]:
        for name in unknown:
            yield ("sharing", "mig", name), f"a {card.name} has no such profile; choose from {', '.join(card.mig)}"
    elif not gpus.mig_fits(card, layout):
        compute = sum(int(name[0]) * count for name, count in layout.items())
        reason = f"they take {compute} of its 7 compute slices" if compute > 7 else "their memory slots would overlap"
        yield ("sharing", "mig"), f"these slices do not fit one {card.name}: {reason}; remove some"


def _teams(pool: spec.NodePool) -> Iterator[_Fault]:
    promised, capacity = sum(pool.teams.values()), sum(pool.offers.values()) * pool.nodes.size
    if pool.teams and len(pool.offers) > 1:
        yield ("teams",), "quotas need a pool with one MIG profile; split the pool"
    elif pool.gpu and promised > capacity:
        yield ("teams",), f"the quotas add up to {promised}, and pool {pool.name} has {capacity}; lower them"


def _karpenter(pool: spec.NodePool) -> Iterator[_Fault]:
    if not (pool.nodes.karpenter and pool.gpu):
        return
    card = pool.gpu.card
    if not pool.instance_types:
        known = f"set perNode to {' or '.join(map(str, card.ec2))}, or " if card.ec2 else ""
        message = f"mlyard knows no instance type with {pool.gpu.per_node} of {card.name}; {known}give instanceTypes"
        yield ("nodes", "karpenter"), message
    if pool.sharing.mig and pool.sharing.mig_strategy == "mixed":
        yield ("sharing", "mig"), "Karpenter starts no node for a profile's own resource; add `migStrategy: single`"


def nodes_are_in_one_pool(stack: ResolvedStack) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for pool in stack.pools.values():
        for index, node in enumerate(pool.nodes.names):
            if node in owners:
                message = f"{node!r} is already in pool {owners[node]}; list each node once"
                yield stack.specs[pool.name].document.problem(("nodes", "names", index), message)
            owners.setdefault(node, pool.name)
    selecting = [pool for pool in stack.pools.values() if pool.nodes.selector]
    for wide, narrow in itertools.permutations(selecting, 2):
        if wide.nodes.selector.items() <= narrow.nodes.selector.items():
            message = f"this also selects every node of pool {narrow.name}; add a label that tells them apart"
            yield stack.specs[wide.name].document.problem(("nodes", "selector"), message)


def the_operator_has_one_setting(stack: ResolvedStack) -> Iterator[Problem]:
    drivers = {
        name: pool.gpu.driver_version for name, pool in stack.pools.items() if pool.gpu and pool.plugin == "operator"
    }
    for name, driver in drivers.items():
        first = next(iter(drivers))
        if driver != drivers[first]:
            message = f"the GPU Operator installs one driver; match pool {first}'s ({drivers[first] or 'none given'})"
        elif driver and driver.count(".") == 0:
            message = "the GPU Operator needs the whole version, such as 580.65.06"
        else:
            continue
        yield stack.specs[name].document.problem(("gpu", "driverVersion"), message)


def workloads_fit_a_pool(stack: ResolvedStack) -> Iterator[Problem]:
    if stack.settings.cluster.gpus == "none":
        return
    asks = []
    servers: dict[tuple[str, str], collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, resolved in stack.specs.items():
        for role in resolved.spec.roles:
            pools = stack.pools_for(role)
            if role.resources.pool and not pools:
                continue
            if fault := placement(role, pools):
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


def _roles_fit_together(resolved: ResolvedSpec, asks: list[tuple[Role, spec.NodePool, str]]) -> Iterator[Problem]:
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


def with_pools_chosen(stack: ResolvedStack, names: list[str], problems: list[Problem]) -> ResolvedStack:
    """Put these specs, which leave their pool open, in the largest that fits. Their run IDs stay as they are."""
    specs = dict(stack.specs)
    for resolved in (stack.specs[name] for name in names):
        job = resolved.spec
        fitting = {role.name: pools for role in job.roles if len(pools := stack.pools_for(role)) > 1}
        common = [pool for pool in stack.pools.values() if all(pool in each for each in fitting.values())]
        if fitting and common:
            pool = max(common, key=lambda each: sum(each.offers.values()) * each.nodes.size).name
            open_to_choice = (role for role in job.roles if role.name in fitting)
            placed = {role.name: role.resources.model_copy(update={"pool": pool}) for role in open_to_choice}
            is_app = isinstance(job, spec.App)
            changes = (
                {"services": getattr(job, "services", {}) | placed}
                if is_app
                else {to_snake(k): v for k, v in placed.items()}
            )
            specs[job.name] = dataclasses.replace(resolved, spec=job.model_copy(update=changes))
            how = "set `pool` in the stack's overrides" if is_app else f"give it the nodeSelector {resources.POOL}"
            field = (*["services"] * is_app, next(iter(fitting)), "gpus")
            problems.append(
                resolved.document.problem(field, f"several pools fit, so it uses {pool}; to choose, {how}", "warning")
            )
    return dataclasses.replace(stack, specs=specs) if names else stack


def _capacity(
    resolved: ResolvedSpec, role: Role, pool: spec.NodePool, per_node: int, servers: collections.Counter[str]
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
    if pool.teams and name not in servers and team not in (None, *pool.teams):
        yield problem(("team",), f"has no quota in pool {pool.name}; {suggestion(str(team), pool.teams)}", "warning")


def placement(role: Role, pools: list[spec.NodePool]) -> _Fault | None:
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
