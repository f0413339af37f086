"""Find who holds the cluster's GPUs, and who waits for them."""

import collections
import functools
from collections.abc import Iterator
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.cluster.api import Api


class Hold(NamedTuple):
    pod: Object
    node: str
    resource: str
    gpus: int

    @property
    def holder(self) -> tuple[str, str]:
        """The namespace, and the spec's name or else the pod's."""
        metadata = self.pod["metadata"]
        return metadata["namespace"], resources.labels_of(self.pod).get(resources.NAME, metadata["name"])


def gpus_of(pod_spec: Object) -> collections.Counter[str]:
    asked = collections.Counter[str]()
    for container in pod_spec["containers"]:
        limits = container.get("resources", {}).get("limits", {})
        asked.update({name: int(count) for name, count in limits.items() if is_gpu(name)})
    return asked


def is_gpu(resource: str) -> bool:
    return resource.startswith((resources.GPU_RESOURCE, "nvidia.com/mig-"))


def is_member(node: Object, pool: Object) -> bool:
    selector = pool["spec"].get("selector")
    is_selected = bool(selector) and selector.items() <= resources.labels_of(node).items()
    return is_selected or node["metadata"]["name"] in pool["spec"].get("names", ())


def usable(node: Object) -> dict[str, int]:
    """Return the GPUs that pods can be placed on."""
    if not resources.condition(node, "Ready") or node.get("spec", {}).get("unschedulable"):
        return {}
    return {name: int(count) for name, count in node["status"].get("allocatable", {}).items() if is_gpu(name)}


def demand(workload: Object) -> list[Object]:
    """Return what a Workload asks for, as a Submission says it: a resource, how much for each pod, how many pods."""
    return [
        {"resource": resource, "each": each, "pods": pod_set["count"]}
        for pod_set in workload["spec"]["podSets"]
        for resource, each in gpus_of(pod_set["template"]["spec"]).items()
    ]


def needed(asks: list[Object]) -> collections.Counter[str]:
    each_ask = (collections.Counter({ask["resource"]: ask["each"] * ask["pods"]}) for ask in asks)
    return sum(each_ask, collections.Counter())


def is_admitted(workload: Object) -> bool:
    return bool(workload.get("status", {}).get("admission"))


class Usage:
    """Shows the cluster at one moment. Each kind is listed once, when it is first needed."""

    def __init__(self, api: Api) -> None:
        self._api = api

    @functools.cached_property
    def pools(self) -> dict[str, Object]:
        found = self._api.list("Pool", resources.SYSTEM_NAMESPACE)
        return {pool["metadata"]["name"]: pool for pool in found if not resources.is_leaving(pool)}

    @functools.cached_property
    def nodes(self) -> dict[str, Object]:
        return {node["metadata"]["name"]: node for node in self._api.list("Node")}

    @functools.cached_property
    def workloads(self) -> list[Object]:
        return [each for each in self._api.list("Workload") if resources.POOL in resources.labels_of(each)]

    @functools.cached_property
    def alive(self) -> list[Object]:
        return self._api.list("Pod", fields="status.phase!=Succeeded,status.phase!=Failed")

    @functools.cached_property
    def placed(self) -> list[Object]:
        """The pods that take up room on a node."""
        return [pod for pod in self.alive if pod["spec"].get("nodeName")]

    @functools.cached_property
    def holds(self) -> list[Hold]:
        return [
            Hold(pod, pod["spec"]["nodeName"], resource, count)
            for pod in self.placed
            for resource, count in gpus_of(pod["spec"]).items()
        ]

    def pool_of(self, node: Object) -> str | None:
        """Return a node's pool. If two claim it, as midway through an update, it stays with the one that has it."""
        claims = [name for name, pool in self.pools.items() if is_member(node, pool)]
        present = resources.labels_of(node).get(resources.POOL)
        return present if present in claims else next(iter(claims), None)

    def members(self, pool: str | None) -> list[str]:
        return self._members[pool]

    def held(self, pool: str | None, resource: str) -> list[Hold]:
        members = set(self.members(pool))
        return [hold for hold in self.holds if hold.node in members and hold.resource == resource]

    def total(self, pool: str, resource: str) -> int:
        """Return what the pool has now or, if it adds nodes on demand, can have."""
        spec = self.pools[pool]["spec"]
        if spec["elastic"]:
            return int(spec.get("offers", {}).get(resource, 0) * spec["nodes"])
        return sum(usable(self.nodes[name]).get(resource, 0) for name in self.members(pool))

    def room_for(self, pool: str, asks: list[Object]) -> int:
        """Return how many of these pods the free GPUs can take. Those of one pod must be on one node."""
        free = {name: collections.Counter(usable(self.nodes[name])) for name in self.members(pool)}
        for hold in self.holds:
            if hold.node in free:
                free[hold.node][hold.resource] -= hold.gpus
        placed = 0
        for ask in sorted(asks, key=lambda ask: -ask["each"]):
            left = ask["pods"]
            for node in free.values():
                fit = min(max(node[ask["resource"]], 0) // ask["each"], left)
                node[ask["resource"]] -= fit * ask["each"]
                left, placed = left - fit, placed + fit
        return placed

    def for_jobs(self, pool: str, resource: str) -> int:
        """Return the pool's GPUs less all that the queue does not manage.

        A server counts with all its replicas, so that no job takes the GPU that one gives up while it rolls out.
        """
        held = collections.Counter[tuple[str, str]]()
        queued = {resources.run_of(each) for each in self.workloads if is_admitted(each) and pool_name(each) == pool}
        for hold in self.held(pool, resource):
            is_queued = resources.run_of(hold.pod) in queued and resources.ELASTIC not in resources.labels_of(hold.pod)
            held[hold.holder] += 0 if is_queued else hold.gpus
        return max(self.total(pool, resource) - (held | self.reserved(pool, resource)).total(), 0)

    def unclaimed(self, pool: str, resource: str) -> int:
        """Return the GPUs that no run has been given or is waiting for."""
        claims = (demand(each) for each in self.workloads if pool_name(each) == pool and each["spec"]["active"])
        return self.for_jobs(pool, resource) - sum(needed(each)[resource] for each in claims)

    def reserved(self, pool: str, resource: str) -> collections.Counter[tuple[str, str]]:
        wanted = collections.Counter[tuple[str, str]]()
        for server in self._api.list("Deployment", labels={resources.POOL: pool}):
            holder = server["metadata"]["namespace"], resources.labels_of(server).get(resources.NAME, "")
            wanted[holder] += server["spec"]["replicas"] * gpus_of(server["spec"]["template"]["spec"])[resource]
        return wanted

    def queue(self, pool: str) -> Iterator[Object]:
        """Yield the waiting Workloads by priority and then by age. Those that cannot fit at all come last."""
        waiting = (each for each in self.workloads if pool_name(each) == pool and not is_admitted(each))
        oldest_first = sorted(waiting, key=lambda each: each["metadata"]["creationTimestamp"])
        yield from sorted(oldest_first, key=lambda each: (not each["spec"]["active"], -each["spec"]["priority"]))

    @functools.cached_property
    def _members(self) -> dict[str | None, list[str]]:
        grouped = collections.defaultdict(list)
        for name, node in self.nodes.items():
            grouped[self.pool_of(node)].append(name)
        return grouped


def pool_name(workload: Object) -> str:
    return resources.labels_of(workload)[resources.POOL]
