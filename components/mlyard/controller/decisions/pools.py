"""Decide one pass over a Pool: mark its nodes, and give Kueue its quota."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from mlyard.api import Object, resources
from mlyard.api.base import Reason, Time
from mlyard.api.pools import Pool
from mlyard.cluster.nodes import usage
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller.decisions import actions, nodes
from mlyard.controller.decisions.actions import Action, Apply, Delete, Step

# Keeps a deleted Pool until its nodes are unmarked and its queues are gone, which needs this controller and Kueue.
FINALIZER = f"{resources.GROUP}/release-nodes"

# The admission loop counts these node by node. But Kueue admits no Workload that asks for what its queue lacks.
_WITHOUT_LIMIT = {"cpu": "1M", "memory": "1Pi", "ephemeral-storage": "1Pi"}


@dataclasses.dataclass(frozen=True)
class ObservedPool:
    now: Time
    name: str
    pool: Pool | None
    usage: Usage
    queues: Sequence[Object]
    """Its ClusterQueues and its ResourceFlavor."""
    kept_idle: Mapping[str, int]
    """How many of its free GPUs are kept for runs that wait for a node."""


def decide(observed: ObservedPool) -> list[Step]:
    pool, now = observed.pool, observed.usage
    staying = pool if pool and not pool.is_leaving else None
    # Each node has a step of its own, so that one which cannot be patched holds back no other.
    marks = [Step(pool, todo) for node in _nodes(observed) if (todo := nodes.mark(node, _pool_for(now, node)))]
    quota = {each: now.for_jobs(observed.name, each) for each in staying.spec.offers} if staying else {}
    for_kueue = {each: max(count - observed.kept_idle.get(each, 0), 0) for each, count in quota.items()}
    queues = Step(pool, _keep_queues(observed, list(_queues(staying, for_kueue)) if staying and quota else []))
    if staying:
        status = staying.status.with_condition("Ready", True, Reason.RECONCILED, "", observed.now)
        after = staying.but(status=status.but(observed_generation=staying.metadata.generation, for_jobs=quota))
        held = Step(pool, actions.set_finalizer(staying, FINALIZER, held=True))
        return [held, *marks, Step(pool, actions.set_status(staying, after)), queues]
    if pool and not marks and not observed.queues:
        return [Step(pool, actions.set_finalizer(pool, FINALIZER, held=False))]
    return [*marks, queues]


def _nodes(observed: ObservedPool) -> list[Object]:
    """Return the pool's nodes, and those that still have its label."""
    now = observed.usage
    members = set(now.members(observed.name))
    labelled = {
        name for name, node in now.nodes.items() if resources.labels_of(node).get(resources.POOL) == observed.name
    }
    return [now.nodes[name] for name in sorted(members | labelled)]


def _pool_for(now: Usage, node: Object) -> Pool | None:
    return now.pools.get(now.pool_of(node) or "")


def _keep_queues(observed: ObservedPool, wanted: list[Object]) -> list[Action]:
    live = {resources.key_of(obj): obj for obj in observed.queues}
    keys = {resources.key_of(obj) for obj in wanted}
    todo: list[Action] = [Apply(obj) for obj in wanted if not _has(live.get(resources.key_of(obj)), obj)]
    # Their runs go on outside the queue, where their GPUs count as held.
    for workload in filter(usage.is_admitted, observed.usage.workloads_of(observed.name)):
        if ("ClusterQueue", None, workload["status"]["admission"]["clusterQueue"]) not in keys:
            todo.append(Delete(workload))
    return todo + [Delete(obj) for key, obj in live.items() if key not in keys and not resources.is_leaving(obj)]


def _queues(pool: Pool, quota: dict[str, int]) -> Iterator[Object]:
    """Yield a flavor, a queue for each team, and one with the rest. As one cohort, they lend what is idle."""
    name, labels = pool.queue_name(), {resources.POOL: pool.name}
    yield {"kind": "ResourceFlavor", "metadata": {"name": name, "labels": labels}}
    promised = max(sum(pool.spec.teams.values()), 1)
    # Where servers leave less than was promised, each team gets its share of that.
    shares = {
        team: {key: count * min(total, promised) // promised for key, total in quota.items()}
        for team, count in pool.spec.teams.items()
    }
    rest = {key: total - sum(share[key] for share in shares.values()) for key, total in quota.items()}
    policy = "LowerPriority" if pool.spec.preemption else "Never"
    for team, share in [(None, rest), *shares.items()]:
        limits = {key: _quantity(count) for key, count in sorted(share.items())} | _WITHOUT_LIMIT
        amounts = [{"name": key, "nominalQuota": limit} for key, limit in limits.items()]
        body = {
            "cohortName": name,
            "namespaceSelector": {},
            # Otherwise a stream of small jobs could keep a large one waiting for ever.
            "queueingStrategy": "StrictFIFO",
            "preemption": {
                "withinClusterQueue": policy,
                "reclaimWithinCohort": "Any",
                "borrowWithinCohort": {"policy": policy},
            },
            "resourceGroups": [{"coveredResources": list(limits), "flavors": [{"name": name, "resources": amounts}]}],
        }
        yield {"kind": "ClusterQueue", "metadata": {"name": pool.queue_name(team), "labels": labels}, "spec": body}


def _quantity(count: int) -> str:
    """Spell a count as Kueue does. It writes 2000 back as 2k, which would otherwise never look up to date."""
    return f"{count // 1000}k" if count and count % 1000 == 0 else str(count)


def _has(live: object, wanted: object) -> bool:
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_has(live.get(key), value) for key, value in wanted.items())
    return live == wanted
