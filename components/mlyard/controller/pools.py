"""Reconcile nodes and Kueue's queues with the Pools. One pass covers all, and each step can be repeated."""

from collections.abc import Iterator

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller import finalizers, nodes

# Keeps a deleted Pool until its nodes are unmarked and its queues are gone, which needs this controller and Kueue.
FINALIZER = f"{resources.GROUP}/release-nodes"


def queue_name(pool: Object, team: str | None = None) -> str:
    """Return the name of the ClusterQueue, and of the LocalQueues, for a team's jobs in a pool."""
    name = f"mlyard-{pool['metadata']['name']}"
    return f"{name}.{team}" if team in pool["spec"].get("teams", {}) else name


def reconcile(api: Api) -> bool:
    """Make one pass. Return False if it must be repeated because queues are still on their way out."""
    everything = api.list("Pool", resources.SYSTEM_NAMESPACE)
    now = Usage(api)
    for pool in now.pools.values():
        finalizers.hold(api, pool, FINALIZER, held=True)
    for node in now.nodes.values():
        nodes.mark(api, node, now.pools.get(now.pool_of(node) or ""))

    quotas = {
        name: {resource: now.for_jobs(name, resource) for resource in pool["spec"].get("offers", {})}
        for name, pool in now.pools.items()
    }
    for name, pool in now.pools.items():
        status = {"observedGeneration": pool["metadata"]["generation"], "forJobs": quotas[name]}
        if not _has(pool.get("status", {}), status):
            api.patch(pool, {"status": status}, "status")

    wanted = {resources.key_of(obj): obj for name, quota in quotas.items() for obj in _queues(now.pools[name], quota)}
    of_kueue = [*api.list("ResourceFlavor"), *api.list("ClusterQueue")]
    live = {resources.key_of(obj): obj for obj in of_kueue if resources.POOL in resources.labels_of(obj)}
    for key, obj in wanted.items():
        if key not in live or not _has(live[key], obj):
            api.apply(obj, "mlyard")

    # Their runs go on outside the queue, where their GPUs count as held.
    for workload in filter(usage.is_admitted, now.workloads):
        if ("ClusterQueue", None, workload["status"]["admission"]["clusterQueue"]) not in wanted:
            api.delete(workload)
    unwanted = [obj for key, obj in live.items() if key not in wanted]
    for obj in unwanted:
        api.delete(obj)
    for pool in filter(resources.is_leaving, everything):
        if pool["metadata"]["name"] not in map(usage.pool_name, unwanted):
            finalizers.hold(api, pool, FINALIZER, held=False)
    return not unwanted and not any(map(resources.is_leaving, live.values()))


def _queues(pool: Object, quota: dict[str, int]) -> Iterator[Object]:
    """Yield a flavor, a queue for each team, and one with the rest. As one cohort, they lend what is idle."""
    if not quota:
        return
    name, spec, labels = queue_name(pool), pool["spec"], {resources.POOL: pool["metadata"]["name"]}
    yield {"kind": "ResourceFlavor", "metadata": {"name": name, "labels": labels}}
    teams = spec.get("teams", {})
    promised = max(sum(teams.values()), 1)
    # Where servers leave less than was promised, each team gets its share of that.
    shares = {
        team: {key: count * min(total, promised) // promised for key, total in quota.items()}
        for team, count in teams.items()
    }
    rest = {key: total - sum(share[key] for share in shares.values()) for key, total in quota.items()}
    policy = "LowerPriority" if spec["preemption"] else "Never"
    for team, share in [(None, rest), *shares.items()]:
        amounts = [{"name": key, "nominalQuota": _quantity(count)} for key, count in sorted(share.items())]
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
            "resourceGroups": [{"coveredResources": sorted(share), "flavors": [{"name": name, "resources": amounts}]}],
        }
        yield {"kind": "ClusterQueue", "metadata": {"name": queue_name(pool, team), "labels": labels}, "spec": body}


def _quantity(count: int) -> str:
    """Spell a count as Kueue does. It writes 2000 back as 2k, which would otherwise never look up to date."""
    return f"{count // 1000}k" if count and count % 1000 == 0 else str(count)


def _has(live: object, wanted: object) -> bool:
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(_has(live.get(key), value) for key, value in wanted.items())
    return live == wanted
