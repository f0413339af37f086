"""Stand-ins for Kubernetes' and Kueue's own controllers. Each returns whether it did anything.

`tests/api` checks the same behaviour against the real ones.
"""

import collections

from mlyard.api import resources
from mlyard.cluster.nodes import requests, usage
from mlyard.cluster.workloads import pods
from support.objects import GPU

_OWNED = ("Run", "Experiment", "Trial", "JobSet", "Workload", "Pod", "ConfigMap")


def condition(cluster, kind, reason="Test", status="True"):
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": "",
        "lastTransitionTime": resources.stamp(cluster.now),
    }


def set_conditions(cluster, obj, *conditions, **more):
    changed = {each["type"] for each in conditions}
    others = [each for each in obj.get("status", {}).get("conditions", ()) if each["type"] not in changed]
    return cluster.set_status(obj, conditions=[*others, *conditions], **more)


def end(cluster, job_set, outcome):
    for pod in _pods_of(cluster, job_set):
        cluster.set_status(pod, phase="Succeeded" if outcome == "Completed" else "Failed")
    set_conditions(cluster, job_set, condition(cluster, outcome), terminalState=outcome)


def garbage_collector(cluster):
    found = [obj for kind in ("Submission", *_OWNED) for obj in cluster.list(kind)]
    in_foreground = [obj for obj in found if "foregroundDeletion" in obj["metadata"].get("finalizers", ())]
    alive = {obj["metadata"]["uid"] for obj in found if obj not in in_foreground}
    owners = {id(obj): {each["uid"] for each in obj["metadata"].get("ownerReferences", ())} for obj in found}
    orphans = [obj for obj in found if owners[id(obj)] - alive and not resources.is_leaving(obj)]
    for obj in orphans:
        cluster.api.delete(obj, gracePeriodSeconds=0)
    cleared = [obj for obj in in_foreground if not any(obj["metadata"]["uid"] in each for each in owners.values())]
    for obj in cleared:
        cluster.api.patch(obj, {"metadata": {"finalizers": None}})
    return bool(orphans or cleared)


def kueue(cluster):
    """Admit in strict order within each queue's own quota, and evict what is deactivated. It never pre-empts."""
    workloads = [cluster.link.dated(each) for each in cluster.list("Workload")]
    for each in filter(usage.is_admitted, workloads):
        if not each["spec"]["active"] and not resources.condition(each, "Evicted"):
            return set_conditions(cluster, each, condition(cluster, "Evicted", "Deactivated"))
    workloads.sort(key=lambda each: (-each["spec"]["priority"], each["metadata"]["creationTimestamp"]))
    local = {each["metadata"]["name"] for each in cluster.list("LocalQueue")}
    for name, quota in quotas(cluster).items():
        own = [each for each in workloads if each["spec"]["queueName"] == name and name in local]
        used = sum(usage.demand(each)[GPU] for each in own if usage.is_admitted(each))
        head = next((each for each in own if each["spec"]["active"] and not usage.is_admitted(each)), None)
        if head and used + usage.demand(head)[GPU] <= quota:
            return admit(cluster, head)
    return False


def quotas(cluster):
    groups = {each["metadata"]["name"]: each["spec"]["resourceGroups"][0] for each in cluster.list("ClusterQueue")}
    return {name: int(group["flavors"][0]["resources"][0]["nominalQuota"]) for name, group in groups.items()}


def admit(cluster, workload):
    sets = [{"name": each["name"]} for each in workload["spec"]["podSets"]]
    admission = {"clusterQueue": workload["spec"]["queueName"], "podSetAssignments": sets}
    holding = [condition(cluster, each) for each in ("QuotaReserved", "Admitted")]
    over = [condition(cluster, each, status="False") for each in ("Evicted", "Preempted")]
    return set_conditions(cluster, workload, *holding, *over, admission=admission)


def evict(cluster, name, reason="Preempted"):
    [workload] = cluster.list("Workload", name)
    preempted = [condition(cluster, "Preempted")] if reason == "Preempted" else []
    set_conditions(cluster, workload, condition(cluster, "Evicted", reason), *preempted)


def job_sets(cluster):
    """Make the pods of a new JobSet, each on a node that has its GPUs free: by choice one that it prefers."""
    for job_set in cluster.list("JobSet"):
        if resources.is_leaving(job_set) or job_set.get("status") or _pods_of(cluster, job_set):
            continue
        for role in job_set["spec"]["replicatedJobs"]:
            for index in range(role["template"]["spec"]["parallelism"]):
                _make_pod(cluster, job_set, role["name"], index, role["template"]["spec"]["template"])
        return True
    return False


def _make_pod(cluster, job_set, role, index, template):
    own, spec = job_set["metadata"], template["spec"]
    labels = template["metadata"]["labels"] | {resources.TASK_ROLE: role, resources.TASK_INDEX: str(index)}
    owner = {"apiVersion": resources.JOBSET_API_VERSION, "kind": "JobSet", "name": own["name"], "uid": own["uid"]}
    metadata = {"name": f"{own['name']}-{role}-{index}", "namespace": own["namespace"], "labels": labels}
    if node := _node_for(cluster, spec):
        spec, status = spec | {"nodeName": node}, {"phase": "Running"}
    else:
        status = {"phase": "Pending", "conditions": [condition(cluster, "PodScheduled", "Unschedulable", "False")]}
    cluster.put({"kind": "Pod", "metadata": metadata | {"ownerReferences": [owner]}, "spec": spec, "status": status})


def _node_for(cluster, spec):
    if "schedulerName" in spec:
        return None
    free = collections.Counter(
        {each["metadata"]["name"]: usage.usable(each).get(GPU, 0) for each in cluster.list("Node")}
    )
    for pod in cluster.list("Pod"):
        if not pods.has_ended(pod):
            free[pod["spec"].get("nodeName")] -= requests.gpus_of(pod["spec"])[GPU]
    terms = spec.get("affinity", {}).get("nodeAffinity", {}).get("preferredDuringSchedulingIgnoredDuringExecution", ())
    preferred = [each["values"][0] for term in terms for each in term["preference"].get("matchFields", ())]
    emptiest_first = [name for name, _ in free.most_common() if name]
    return next((name for name in preferred + emptiest_first if free[name] >= requests.gpus_of(spec)[GPU]), None)


def _pods_of(cluster, job_set):
    uid = job_set["metadata"]["uid"]
    return [
        pod for pod in cluster.list("Pod") if any(o["uid"] == uid for o in pod["metadata"].get("ownerReferences", ()))
    ]
