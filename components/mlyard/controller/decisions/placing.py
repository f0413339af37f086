"""Tell the scheduler where a JobSet's pods were planned to go, and find out whether they got there."""

import copy
import functools
import json
from collections.abc import Iterable, Sequence

from mlyard.api import Object, resources
from mlyard.api.queues import Ask, GangRole
from mlyard.cluster.nodes import capacity, requests
from mlyard.cluster.workloads import pods

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# Every pod carries the whole list. A job that needs more nodes than this leaves the scheduler little choice anyway.
_MOST_PREFERRED = 64


def role_of(name: str, count: int, pod_spec: Object) -> GangRole:
    """Keep as much of a pod's spec as decides where it fits."""
    spec: Object = {key: pod_spec[key] for key in ("nodeSelector", "tolerations", "overhead") if key in pod_spec}
    for key in ("containers", "initContainers"):
        sizes = ("name", "resources", "restartPolicy")
        spec[key] = [{field: each[field] for field in sizes if field in each} for each in pod_spec.get(key, ())]
    return GangRole(role=name, pods=count, spec=spec)


def asking_for(ask: Ask) -> Object:
    """Return a container that asks for these GPUs, and nothing else."""
    amounts = {ask.resource: str(ask.each)}
    return {"name": resources.MAIN_CONTAINER, "resources": {"requests": amounts, "limits": amounts}}


def job_set(metadata: Object, spec: Object, placement: Sequence[GangRole]) -> Object:
    """Return a JobSet that lists the room which it needs, and whose pods with GPUs prefer their planned nodes.

    They do not require them. So a restart needs neither the controller nor a node that has gone.
    """
    spec = copy.deepcopy(spec)
    planned = {role.role: role.nodes for role in placement if role.nodes and requests.gpus_of(role.spec)}
    for each in spec["replicatedJobs"]:
        if nodes := planned.get(each["name"]):
            affinity = each["template"]["spec"]["template"]["spec"].setdefault("affinity", {})
            terms = affinity.setdefault("nodeAffinity", {}).setdefault(_PREFERRED, [])
            terms += [_preferring(node) for node in sorted(nodes)[:_MOST_PREFERRED]]
    if placement:
        plan = json.dumps([role.dump() for role in placement])
        metadata = metadata | {"labels": metadata["labels"] | {resources.GANG: "true"}}
        metadata["annotations"] = {resources.GANG: plan}
    return {"kind": "JobSet", "metadata": metadata, "spec": spec}


def _preferring(node: str) -> Object:
    return {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
    }


def plan_of(holder: Object) -> tuple[GangRole, ...]:
    """Return the roles that a JobSet, or an app's Service, needs room for."""
    return _parse_plan(resources.annotations_of(holder).get(resources.GANG, "[]"))


@functools.lru_cache(maxsize=4096)
def _parse_plan(text: str) -> tuple[GangRole, ...]:
    try:
        return checked(GangRole.model_validate(each) for each in json.loads(text))
    except (ValueError, TypeError, LookupError, AttributeError):
        # Anyone may write an annotation, and one loop admits everyone's work.
        return ()


def checked(roles: Iterable[GangRole]) -> tuple[GangRole, ...]:
    """Raise here, for one job, whatever the admission loop would raise for all."""
    listed = tuple(roles)
    for role in listed:
        capacity.check(role.spec)
    return listed


def is_over(its_job_set: Object) -> bool:
    return any(resources.condition(its_job_set, each) for each in ("Completed", "Failed"))


def is_needed(pod: Object) -> bool:
    """Say whether a run cannot do without this pod, or pod template."""
    return pods.role(pod) != "evaluator" and resources.ELASTIC not in resources.labels_of(pod)


def own_pods(its_pods: Sequence[Object]) -> list[Object]:
    """Return the needed pods that the JobSet makes. Spark makes its executors, and replaces them as it sees fit."""
    return [pod for pod in its_pods if is_needed(pod) and not (resources.is_leaving(pod) or pods.is_executor(pod))]


def size(its_job_set: Object) -> int:
    """Return how many pods `own_pods` finds once all are there."""
    roles = [each["template"]["spec"] for each in its_job_set["spec"]["replicatedJobs"] if each["name"] != "evaluator"]
    return sum(role["parallelism"] for role in roles if is_needed({"metadata": {}} | role["template"]))


def are_placed(its_job_set: Object, its_pods: Sequence[Object]) -> bool:
    own = own_pods(its_pods)
    return len(own) >= size(its_job_set) and all(pod["spec"].get("nodeName") for pod in own)


def have_started(its_job_set: Object, its_pods: Sequence[Object]) -> bool:
    return are_placed(its_job_set, its_pods) and not any(map(pods.is_pending, own_pods(its_pods)))
