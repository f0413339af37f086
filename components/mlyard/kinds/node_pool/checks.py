"""Check that pools can be what their specs say."""

import itertools
from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.kinds.node_pool import clouds, cuda, gpu_operator, placement
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.kinds.protocol import Scope
from mlyard.model import gpus
from mlyard.problems import Problem
from mlyard.resolved import ResolvedStack


def check(stack: ResolvedStack, scope: Scope) -> Iterator[Problem]:
    for each in (_pools_are_possible, _nodes_are_in_one_pool, _the_operator_has_one_driver):
        yield from each(stack)
    yield from gpu_operator.driver_fits_the_pools(stack)
    yield from cuda.drivers_fit_their_cards(stack)
    yield from cuda.workloads_fit_their_pools(stack)
    if scope is Scope.POOLS:
        yield from placement.workloads_fit_a_pool(stack)


def _pools_are_possible(stack: ResolvedStack) -> Iterator[Problem]:
    for name, pool in placement.pools_of(stack).items():
        document = stack.specs[name].document
        yield from (document.problem(*fault) for check in (_sharing, _teams, _karpenter) for fault in check(pool))
        if pool.gpu and pool.sharing.mig and pool.gpu.card.name not in gpus.CARDS:
            message = f"mlyard cannot check this layout on a {pool.gpu.model}; compare it with `nvidia-smi mig -lgipp`"
            yield document.problem(("sharing", "mig"), message, "warning")
        yield from (document.problem(*fault, "warning") for fault in clouds.warnings(pool))


def _sharing(pool: NodePool) -> Iterator[Fault]:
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


def _teams(pool: NodePool) -> Iterator[Fault]:
    promised, capacity = sum(pool.teams.values()), pool.capacity
    if pool.teams and len(pool.offers) > 1:
        yield ("teams",), "quotas need a pool with one MIG profile; split the pool"
    elif pool.gpu and promised > capacity:
        yield ("teams",), f"the quotas add up to {promised}, and pool {pool.name} has {capacity}; lower them"


def _karpenter(pool: NodePool) -> Iterator[Fault]:
    if not (pool.nodes.karpenter and pool.gpu):
        return
    card = pool.gpu.card
    if not pool.instance_types:
        known = f"set perNode to {' or '.join(map(str, card.ec2))}, or " if card.ec2 else ""
        message = f"mlyard knows no instance type with {pool.gpu.per_node} of {card.name}; {known}give instanceTypes"
        yield ("nodes", "karpenter"), message
    if pool.sharing.mig and pool.sharing.mig_strategy == "mixed":
        yield ("sharing", "mig"), "Karpenter starts no node for a profile's own resource; add `migStrategy: single`"


def _nodes_are_in_one_pool(stack: ResolvedStack) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for pool in placement.pools_of(stack).values():
        for index, node in enumerate(pool.nodes.names):
            if node in owners:
                message = f"{node!r} is already in pool {owners[node]}; list each node once"
                yield stack.specs[pool.name].document.problem(("nodes", "names", index), message)
            owners.setdefault(node, pool.name)
    selecting = [pool for pool in placement.pools_of(stack).values() if pool.nodes.selector]
    for wide, narrow in itertools.permutations(selecting, 2):
        if wide.nodes.selector.items() <= narrow.nodes.selector.items():
            message = f"this also selects every node of pool {narrow.name}; add a label that tells them apart"
            yield stack.specs[wide.name].document.problem(("nodes", "selector"), message)


def _the_operator_has_one_driver(stack: ResolvedStack) -> Iterator[Problem]:
    if not gpu_operator.installs_the_driver(stack):
        return
    pools = placement.pools_of(stack).values()
    drivers = {pool.name: pool.gpu.driver_version for pool in pools if pool.gpu and pool.plugin == "operator"}
    for name, driver in drivers.items():
        first = next(iter(drivers))
        if driver != drivers[first]:
            message = f"the GPU Operator installs one driver; match pool {first}'s ({drivers[first] or 'none given'})"
        elif driver and driver.count(".") == 0:
            message = "the GPU Operator needs the whole version, such as 580.65.06"
        else:
            continue
        yield stack.specs[name].document.problem(("gpu", "driverVersion"), message)
