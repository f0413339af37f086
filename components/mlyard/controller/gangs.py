"""Runs whose pods do not all exist from the start, such as Spark's: room is found for the whole, and kept for it."""

import json

from mlyard.cluster import pods
from mlyard.cluster.api import Api
from mlyard.cluster.room import Room
from mlyard.cluster.usage import Usage
from mlyard.spec import resources
from mlyard.spec.resources import Object


def free_room(api: Api, now: Usage) -> Room:
    """Return what is free once the runs that have started have all their pods."""
    room = Room(now)
    for job_set in api.list("JobSet", labels={resources.GANG: "true"}):
        if not (job_set.get("status", {}).get("terminalState") or resources.is_leaving(job_set)):
            run = resources.run_of(job_set)
            placed = [pods.role(pod) for pod in now.placed if resources.run_of(pod) == run]
            for role in json.loads(resources.annotations_of(job_set)[resources.GANG]):
                room.take(role["spec"], max(role["pods"] - placed.count(role["role"]), 0))
    return room


def orphans(its_pods: list[Object]) -> list[Object]:
    """Return the executors whose driver has ended. Kubernetes removes them only once its pod is deleted."""
    alive = {pod["metadata"]["uid"] for pod in its_pods if not pods.has_ended(pod)}
    return [
        pod
        for pod in its_pods
        if not (pods.has_ended(pod) or resources.is_leaving(pod))
        if any(
            each["kind"] == "Pod" and each["uid"] not in alive for each in pod["metadata"].get("ownerReferences", ())
        )
    ]
