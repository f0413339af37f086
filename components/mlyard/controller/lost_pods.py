"""Remove pods from a node that has stopped answering."""

import math

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods

_SECONDS_OVERDUE = 30


def force_delete(api: Api, its_pods: list[Object]) -> float:
    """Delete evicted pods that no kubelet is left to end. Return the seconds until the next look."""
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
