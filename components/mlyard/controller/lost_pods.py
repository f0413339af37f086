"""Pods on a node that has stopped answering."""

import math

from mlyard.cluster import pods
from mlyard.cluster.api import Api
from mlyard.spec import resources
from mlyard.spec.resources import Object

_SECONDS_OVERDUE = 30


def write_off(api: Api, its_pods: list[Object]) -> float:
    """Only its kubelet can end an evicted pod, so the run would wait for ever. Return when to look again."""
    wait = math.inf
    for pod in its_pods:
        if not (resources.is_leaving(pod) and pod["spec"].get("nodeName")):
            continue
        wait = _SECONDS_OVERDUE / 3
        if resources.seconds_since(pod["metadata"]["deletionTimestamp"]) > _SECONDS_OVERDUE and _is_lost(api, pod):
            if not pods.has_ended(pod):
                # As Kubernetes does for a node that was deleted. The condition keeps it from using a retry.
                lost = {"type": "DisruptionTarget", "status": "True", "reason": "NodeLost"}
                others = [each for each in pod["status"].get("conditions", ()) if each["type"] != lost["type"]]
                api.patch(pod, {"status": {"phase": "Failed", "conditions": [*others, lost]}}, "status")
            api.delete(pod, gracePeriodSeconds=0)
    return wait


def _is_lost(api: Api, pod: Object) -> bool:
    node = api.get("Node", pod["spec"]["nodeName"])
    return bool(node and resources.condition(node, "Ready", "Unknown"))
