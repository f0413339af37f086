"""Remove pods from a node that has stopped answering, unless their tasks could then harm their successors.

Such a node may only be cut off from the API server, with its tasks still writing to the run's folder.
"""

import math

from mlyard.api import Object, resources
from mlyard.api.runs import Run
from mlyard.cluster.files.run_folders import Folder
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions.actions import Action, Delete, Patch, Step
from mlyard.controller.decisions.observed import Job

_SECONDS_OVERDUE = 30
# Kubernetes deletes the pods of a node that has this taint.
_IS_OFF = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"


def write_off(job: Job) -> Step:
    """Delete evicted pods that no kubelet is left to end."""
    unsafe = _unsafe(job, job.current) if job.current and job.current.is_going else []
    todo, look_again = list[Action](), math.inf
    for pod in filter(resources.is_leaving, job.pods):
        if pod["spec"].get("nodeName") is None or pod in unsafe:
            continue
        # Nothing else announces that a node has gone silent, or that the pod is overdue.
        look_again = _SECONDS_OVERDUE / 3
        is_overdue = resources.seconds_since(pod["metadata"]["deletionTimestamp"], job.now) > _SECONDS_OVERDUE
        if not (is_overdue and pod["spec"]["nodeName"] in job.silent_nodes):
            continue
        if not pods.has_ended(pod):
            # As Kubernetes does for a node that was deleted. The condition keeps it from using a retry.
            lost = {"type": "DisruptionTarget", "status": "True", "reason": "NodeLost"}
            others = [each for each in pod["status"].get("conditions", ()) if each["type"] != lost["type"]]
            todo.append(Patch(pod, {"status": {"phase": "Failed", "conditions": [*others, lost]}}, "status"))
        todo.append(Delete(pod, {"gracePeriodSeconds": 0}))
    return Step(job.current, todo, look_again)


def wait_for_a_person(job: Job, run: Run) -> str | None:
    """Say why the run cannot restart until someone confirms that a node is off."""
    for pod in _unsafe(job, run):
        node = pod["spec"]["nodeName"]
        fault = f"node {node} does not answer, and {pods.short_name(pod)} may still be writing to the run's folder"
        return f"{fault}; once the node is off, run `kubectl taint node {node} {_IS_OFF}`"
    return None


def _unsafe(job: Job, run: Run) -> list[Object]:
    on_silent_nodes = (pod for pod in job.pods_of(run.name) if pod["spec"].get("nodeName") in job.silent_nodes)
    return [pod for pod in on_silent_nodes if resources.is_leaving(pod) and _may_go_on_writing(pod)]


def _may_go_on_writing(pod: Object) -> bool:
    """mlyard's launcher ends its task when a successor takes over. Other programs do not know of one."""
    main = pod["spec"]["containers"][0]
    yields = any(each["name"] == resources.OWNER_FILE for each in main.get("env", ()))
    return not (pods.has_ended(pod) or yields) and Folder.of_pod(pod["spec"], main) is not None
