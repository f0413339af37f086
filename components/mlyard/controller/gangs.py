"""Reserve capacity for all pods of a run, where some are made only later, as Spark's executors are."""

import json

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes.capacity import Capacity
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import pods


def free_capacity(api: Api, now: Usage) -> Capacity:
    """Return what is free once the runs and apps that have begun have all the pods that they need."""
    room = Capacity(now)
    for holder in (each for kind in ("JobSet", "Service") for each in api.list(kind, labels={resources.GANG: "true"})):
        its = [pod for pod in now.alive if _spec_of(pod) == _spec_of(holder) and not pods.is_gated(pod)]
        is_over = holder.get("status", {}).get("terminalState") or resources.is_leaving(holder)
        if not is_over and (its or holder["kind"] == "JobSet"):
            placed = [pods.role(pod) for pod in its if pod["spec"].get("nodeName")]
            for role in plan_of(holder):
                room.take(role["spec"], max(role["pods"] - placed.count(role["role"]), 0))
    return room


def plan_of(holder: Object) -> list[Object]:
    plan: list[Object] = json.loads(resources.annotations_of(holder).get(resources.GANG, "[]"))
    return plan


def _spec_of(obj: Object) -> tuple[str, str | None]:
    return obj["metadata"]["namespace"], resources.labels_of(obj).get(resources.NAME)


def orphans(its_pods: list[Object]) -> list[Object]:
    """Return the executors whose driver has ended. Kubernetes removes them only once its pod is deleted."""
    alive = {pod["metadata"]["uid"] for pod in its_pods if not pods.has_ended(pod)}
    owned = [(pod, owner) for pod in its_pods for owner in pod["metadata"].get("ownerReferences", ())]
    lost = [pod for pod, owner in owned if owner["kind"] == "Pod" and owner["uid"] not in alive]
    return [pod for pod in lost if not (pods.has_ended(pod) or resources.is_leaving(pod))]
