"""Work out what a pod reserves on its node. Amounts are whole numbers: CPU in thousandths, and the rest as written."""

import collections
import decimal
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from kubernetes.utils.quantity import parse_quantity

from mlyard.api import Object, resources
from mlyard.cluster.workloads import pods

Amounts = Mapping[str, int]


class PodUsage(NamedTuple):
    """Is all that capacity depends on of one pod. The controller keeps no more of pods that are not mlyard's."""

    namespace: str
    name: str
    """Its spec's name, or else its own."""
    job_set: str | None
    """The name of its run or trial, which that one's JobSet and Workload share."""
    role: str | None
    node: str | None
    requests: Amounts
    gpus: Amounts
    is_elastic: bool
    is_gated: bool
    has_ended: bool

    @classmethod
    def of(cls, pod: Object) -> "PodUsage":
        labels, requests = resources.labels_of(pod), requests_of(pod["spec"])
        return cls(
            namespace=pod["metadata"]["namespace"],
            name=pods.spec_name(pod),
            job_set=pods.job_set_name(pod),
            role=pods.role(pod),
            node=pod["spec"].get("nodeName"),
            requests=requests,
            gpus=only_gpus(requests),
            is_elastic=resources.ELASTIC in labels,
            is_gated=pods.is_gated(pod),
            has_ended=pods.has_ended(pod),
        )


def requests_of(pod_spec: Object) -> dict[str, int]:
    """Count as the scheduler does: sidecars run beside the containers, and other init containers before them."""
    running, starting = collections.Counter(pods=1), collections.Counter[str]()
    for container in pod_spec["containers"]:
        running.update(_of_container(container))
    for container in pod_spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            running.update(_of_container(container))
        else:
            starting |= collections.Counter(_of_container(container))
    return dict((running | starting) + collections.Counter(amounts(pod_spec.get("overhead", {}))))


def gpus_of(pod_spec: Object) -> collections.Counter[str]:
    return collections.Counter(only_gpus(requests_of(pod_spec)))


def allocatable(node: Object) -> dict[str, int]:
    return amounts(node.get("status", {}).get("allocatable", {}))


def only_gpus(among: Amounts) -> dict[str, int]:
    """Keep the resources that count devices. Others, such as HAMi's `nvidia.com/gpumem`, only look like those."""
    whole = (resources.GPU_RESOURCE, f"{resources.GPU_RESOURCE}.shared")
    return {name: count for name, count in among.items() if name in whole or name.startswith("nvidia.com/mig-")}


def amounts(quantities: Mapping[str, str | int]) -> dict[str, int]:
    return {name: _amount(quantity, 1000 if name == "cpu" else 1) for name, quantity in quantities.items()}


def _of_container(container: Object) -> dict[str, int]:
    given = container.get("resources", {})
    return amounts(given.get("limits", {}) | given.get("requests", {}))


@functools.lru_cache(maxsize=4096)
def _amount(quantity: str | int, scale: int) -> int:
    exact: decimal.Decimal = parse_quantity(quantity)
    return math.ceil(exact * scale)
