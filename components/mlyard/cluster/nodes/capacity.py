"""Work out whether pods fit a node now, by CPU, memory, GPUs, selectors and taints. Affinities are ignored."""

import collections
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from mlyard.api import Object, resources
from mlyard.cluster.nodes.usage import Usage

Amounts = collections.defaultdict[str, Decimal]


def requests_of(pod_spec: Object) -> Amounts:
    total = Amounts(Decimal, pods=Decimal(1))
    for container in pod_spec["containers"]:
        given = container.get("resources", {})
        for name, amount in (given.get("limits", {}) | given.get("requests", {})).items():
            total[name] += parse_quantity(amount)
    return total


def allocatable(node: Object) -> Amounts:
    offered = node["status"].get("allocatable", {})
    return Amounts(Decimal, {name: parse_quantity(each) for name, each in offered.items()})


def requested(now: Usage) -> collections.defaultdict[str, Amounts]:
    """Return what the pods of each node have reserved."""
    by_node = collections.defaultdict[str, Amounts](lambda: Amounts(Decimal))
    for pod in now.placed:
        for name, amount in requests_of(pod["spec"]).items():
            by_node[pod["spec"]["nodeName"]][name] += amount
    return by_node


class Capacity:
    """Tracks what is free on each node while pods are placed on paper."""

    def __init__(self, now: Usage) -> None:
        self._now, used = now, requested(now)
        self._free = {
            name: {key: amount - used[name][key] for key, amount in allocatable(node).items()}
            for name, node in now.nodes.items()
            if resources.condition(node, "Ready") and not node["spec"].get("unschedulable")
        }

    def take(self, pod_spec: Object, count: int) -> int:
        """Return how many such pods fit, and count those as placed. A pool that can grow has room for any."""
        selector, needs = pod_spec.get("nodeSelector", {}), requests_of(pod_spec)
        pools = (pool["spec"] for pool in self._now.pools.values())
        if any(pool["elastic"] and pool["selector"].items() <= selector.items() for pool in pools):
            return count
        left = count
        for name, free in self._free.items():
            if _admits(self._now.nodes[name], pod_spec):
                fit = max(min(left, *(int(free.get(key, 0) // each) for key, each in needs.items() if each)), 0)
                free.update({key: free.get(key, 0) - fit * each for key, each in needs.items()})
                left -= fit
        return count - left

    def lack(self, gang: list[Object]) -> str | None:
        """Take room for all of a gang's roles, the largest first. Say which do not fit, if any."""
        short = [
            f"{fit} of {role['pods']} {role['role']} pods" + _size(role["spec"])
            for role in sorted(gang, key=lambda role: -requests_of(role["spec"])["memory"])
            if (fit := self.take(role["spec"], role["pods"])) < role["pods"]
        ]
        return f"its pods start together, and there is room for {' and '.join(short)}" if short else None


def _admits(node: Object, pod_spec: Object) -> bool:
    tolerated = {each.get("key") for each in pod_spec.get("tolerations", ())}
    taints = {each["key"] for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"}
    is_selected = pod_spec.get("nodeSelector", {}).items() <= resources.labels_of(node).items()
    return is_selected and (None in tolerated or taints <= tolerated)


def _size(pod_spec: Object) -> str:
    asked = pod_spec["containers"][0].get("resources", {})
    facts = asked.get("limits", {}) | asked.get("requests", {}) | pod_spec.get("nodeSelector", {})
    return f" ({', '.join(f'{key} {value}' for key, value in facts.items())})" if facts else ""
