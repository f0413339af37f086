"""Choose which runs to stop so that whole nodes come free. Kueue would count their GPUs wherever they lie."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.api.base import Time
from mlyard.api.pools import Pool
from mlyard.api.queues import GangRole, Queue
from mlyard.cluster.nodes import usage
from mlyard.cluster.nodes.capacity import Capacity, Placement
from mlyard.cluster.nodes.requests import PodUsage
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller.decisions import requests, workloads
from mlyard.controller.decisions.actions import Action, Patch


class Plan(NamedTuple):
    victims: list[Object]
    placement: Placement


def candidates(now: Usage, pool: Pool, queue_name: str, queue: Queue) -> list[Object]:
    """Return the Workloads that may be stopped: the lowest priority first, and of equals the newest."""
    if not pool.spec.preemption:
        return []
    admitted = filter(usage.is_admitted, now.workloads_of(pool.name))
    in_the_queue = (each for each in admitted if each["status"]["admission"]["clusterQueue"] == queue_name)
    lower = [each for each in in_the_queue if each["spec"]["priority"] < queue.priority]
    lower.sort(key=lambda each: each["metadata"]["creationTimestamp"], reverse=True)
    return sorted(lower, key=lambda each: each["spec"]["priority"])


def plan(now: Usage, room: Capacity, roles: Sequence[GangRole], among: list[Object]) -> Plan | None:
    """Return the runs to stop and the room that they leave, or None if stopping all would not be enough."""
    if not among:
        return None
    pods = collections.defaultdict[tuple[str | None, str | None], list[PodUsage]](list)
    for pod in now.placed:
        pods[pod.namespace, pod.job_set].append(pod)
    freed, victims = room.copy(), []
    # Those that are stopping already come first, so that a second pass does not choose others.
    for workload in sorted(among, key=lambda each: not requests.is_evicted(each)):
        freed.release(pods[resources.namespaced_name(workload)])
        victims.append(workload)
        if placement := freed.find(roles):
            break
    else:
        return None
    nodes = {node for role in placement for node in role.nodes or ()}
    needed = [each for each in victims if any(pod.node in nodes for pod in pods[resources.namespaced_name(each)])]
    return Plan([each for each in needed if not requests.is_evicted(each)], placement)


def evict(workload: Object, now: Time) -> Action:
    """Mark a Workload as Kueue does when it pre-empts one."""
    conditions = workloads.with_conditions(
        workload, now, Evicted=(True, "Preempted"), Preempted=(True, "InClusterQueue")
    )
    return Patch(workload, {"status": {"conditions": conditions}}, "status", irreversible=True)
