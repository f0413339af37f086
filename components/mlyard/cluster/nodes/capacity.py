"""Work out whether pods fit a node now, by CPU, memory, GPUs, selectors and taints. Affinities are ignored."""

import collections
import copy
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from mlyard.api import Object, resources
from mlyard.api.queues import GangRole
from mlyard.cluster.nodes import requests, usage
from mlyard.cluster.nodes.requests import Amounts, PodUsage
from mlyard.cluster.nodes.usage import Usage

Placement = tuple[GangRole, ...]
"""Roles whose `nodes` say where their pods go."""
Preference = Callable[[str], int]
"""Gives a node's rank. The lowest is tried first."""


def requested(pods: Iterable[PodUsage]) -> collections.defaultdict[str | None, collections.Counter[str]]:
    """Return what these pods reserve on each node."""
    by_node = collections.defaultdict[str | None, collections.Counter[str]](collections.Counter)
    for pod in pods:
        on_its_node = by_node[pod.node]
        for resource, amount in pod.requests.items():
            on_its_node[resource] += amount
    return by_node


class Capacity:
    """Tracks what is free on each node while pods are placed on paper."""

    def __init__(self, now: Usage, pods: Iterable[PodUsage], *, has_autoscaler: bool = False) -> None:
        self._now, self._has_autoscaler = now, has_autoscaler
        self._eligible: dict[str, list[str]] = {}
        used = requested(pods)
        self._free = {
            name: {resource: amount - used[name][resource] for resource, amount in requests.allocatable(node).items()}
            for name, node in now.nodes.items()
            if usage.is_schedulable(node)
        }

    def copy(self) -> Self:
        other = copy.copy(self)
        other._free = {name: dict(free) for name, free in self._free.items()}
        return other

    def free(self, node: str, resource: str) -> int:
        return max(self._free.get(node, {}).get(resource, 0), 0)

    def free_gpus(self, node: str) -> int:
        return sum(requests.only_gpus(self._free[node]).values())

    def find(self, roles: Sequence[GangRole], prefer: Preference | None = None) -> Placement | None:
        """Return a place for every pod, or None if one has none. Nothing is taken."""
        placement = self._best_effort(roles, prefer)
        return None if any(map(self._missing, placement)) else placement

    def lack(self, roles: Sequence[GangRole]) -> str:
        """Say which pods find no place."""
        short = [
            f"{role.pods - missing} of {role.pods} {role.role} pods{_size(role.spec)}"
            for role in self._best_effort(roles, None)
            if (missing := self._missing(role))
        ]
        return f"its pods start together, each on one node, and there is room for {' and '.join(short)}"

    def take(self, placement: Iterable[GangRole]) -> None:
        self._add_placement(placement, -1)

    def _add_placement(self, placement: Iterable[GangRole], times: int) -> None:
        for role in placement:
            needs = requests.requests_of(role.spec)
            for node, count in (role.nodes or {}).items():
                self._add(node, needs, count * times)

    def take_what_fits(self, role: GangRole) -> None:
        """Take room for pods that are on their way, on the nodes that were planned for them if those still have it."""
        planned = role.nodes or {}
        self.take(self._best_effort([role], lambda node: 0 if node in planned else 1))

    def release(self, pods: Iterable[PodUsage]) -> None:
        for pod in pods:
            self._add(str(pod.node), pod.requests, 1)

    def _add(self, node: str, needs: Amounts, times: int) -> None:
        if free := self._free.get(node):
            for resource, each in needs.items():
                free[resource] = free.get(resource, 0) + each * times

    def _best_effort(self, roles: Sequence[GangRole], prefer: Preference | None) -> Placement:
        """Place as many pods as fit, the largest first."""
        placement = []
        for role in sorted(roles, key=_largest_first):
            placement.append(role.but(nodes=self._spread(role, prefer)))
            self.take(placement[-1:])
        self._add_placement(placement, 1)
        return tuple(placement)

    def _spread(self, role: GangRole, prefer: Preference | None) -> dict[str, int]:
        needs, left, counts = requests.requests_of(role.spec), role.pods, {}
        nodes = self._nodes_for(role.spec)
        # Most nodes of a busy pool fail on this, and are then not looked at again.
        for resource, each in requests.only_gpus(needs).items():
            nodes = [node for node in nodes if self._free[node].get(resource, 0) >= each]
        for node in sorted(nodes, key=prefer) if prefer else nodes:
            if not left:
                break
            if fit := min(left, *(self.free(node, resource) // each for resource, each in needs.items())):
                counts[node] = fit
                left -= fit
        return counts

    def _missing(self, role: GangRole) -> int:
        return 0 if self._gets_new_nodes(role.spec) else role.pods - sum((role.nodes or {}).values())

    def _gets_new_nodes(self, pod_spec: Object) -> bool:
        """Say whether a pod that finds no node brings one about. It must then be made, or none would come."""
        selector = pod_spec.get("nodeSelector", {})
        for pool in self._now.pools.values():
            if (pool.spec.selector or {resources.POOL: pool.name}).items() <= selector.items():
                return pool.spec.elastic
        return self._has_autoscaler

    def _nodes_for(self, pod_spec: Object) -> list[str]:
        key = json.dumps([pod_spec.get("nodeSelector"), pod_spec.get("tolerations")], sort_keys=True)
        if key not in self._eligible:
            self._eligible[key] = [name for name in self._free if _admits(self._now.nodes[name], pod_spec)]
        return self._eligible[key]


def check(pod_spec: Object) -> None:
    """Raise if the parts that decide where a pod fits are malformed. No API server has checked a template's."""
    requests.requests_of(pod_spec)
    _admits({"metadata": {}, "spec": {}}, pod_spec)
    _size(pod_spec)


def _largest_first(role: GangRole) -> tuple[int, int]:
    needs = requests.requests_of(role.spec)
    return -sum(requests.only_gpus(needs).values()), -needs.get("memory", 0)


def _admits(node: Object, pod_spec: Object) -> bool:
    tolerated = {each.get("key") for each in pod_spec.get("tolerations", ())}
    taints = {each["key"] for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"}
    is_selected = pod_spec.get("nodeSelector", {}).items() <= resources.labels_of(node).items()
    return is_selected and (None in tolerated or taints <= tolerated)


def _size(pod_spec: Object) -> str:
    asked = pod_spec["containers"][0].get("resources", {})
    facts = asked.get("limits", {}) | asked.get("requests", {}) | pod_spec.get("nodeSelector", {})
    return f" ({', '.join(f'{key} {value}' for key, value in facts.items())})" if facts else ""
