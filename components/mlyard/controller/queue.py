"""Queue a run in Kueue, and follow its admission.

The controller writes the Workload itself, and makes the JobSet only once that is admitted. So a waiting run has no
pods, and quota passes to the next run only when the pods of the last are gone.
"""

import collections
import threading

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller import gangs, pools, records

# Above any priority that a spec can have, so that no job outranks a protected one that is running.
_PROTECTED = 1_000_000
_SECONDS_TO_BE_PLACED = 30
_MOST_POD_SETS = 8

# Two runs that looked at the free GPUs together could each take half of what they need.
starting = threading.Lock()


def is_evicted(workload: Object | None) -> bool:
    return bool(workload and usage.is_admitted(workload) and resources.condition(workload, "Evicted"))


def keep_priority(api: Api, submission: Object, workload: Object, *, is_running: bool) -> None:
    is_protected = is_running and resources.is_protected(submission)
    priority = _PROTECTED if is_protected else submission["spec"].get("queue", {}).get("priority", 0)
    if workload["spec"]["priority"] != priority:
        api.patch(workload, {"spec": {"priority": priority}})


def admits(api: Api, wanted: Object, workload: Object | None, metadata: Object) -> bool:
    """Put a run that has no pods in the queue, or keep it there. Return whether its turn has come."""
    ask = wanted["queue"]
    pool = api.get("Pool", ask["pool"], resources.SYSTEM_NAMESPACE) or {"metadata": {"name": ask["pool"]}, "spec": {}}
    name = pools.queue_name(pool, ask.get("team"))
    # The queue is strict, so a run that cannot fit even when no other runs would block all behind it.
    fits = usage.needed(ask["asks"]) <= collections.Counter(pool.get("status", {}).get("forJobs", {}))
    place = {"queueName": name, "active": fits, "priority": ask["priority"]}
    body = place | {"podSets": _pod_sets(wanted)}
    if workload and (usage.pool_name(workload), usage.demand(workload)) != (ask["pool"], usage.demand({"spec": body})):
        api.delete(workload)
        workload = None
    if workload and is_evicted(workload):
        _give_back(api, workload)
        return False
    if workload and usage.is_admitted(workload):
        return True
    local = {"name": name, "namespace": metadata["namespace"]}
    api.create({"kind": "LocalQueue", "metadata": local, "spec": {"clusterQueue": name}}, exist_ok=True)
    if workload is None:
        own = metadata | {"labels": metadata["labels"] | {resources.POOL: ask["pool"]}}
        own["annotations"] = {resources.TEAM: ask["team"]} if "team" in ask else {}
        api.create({"kind": "Workload", "metadata": own, "spec": body})
    elif not place.items() <= workload["spec"].items():
        api.patch(workload, {"spec": place})
    return False


def _pod_sets(wanted: Object) -> list[Object]:
    """Return a Workload's pod sets. A gang is given whole, unless it has more roles than a Workload takes."""
    gang = wanted.get("gang", ())
    sets = [(each["role"], each.get("queued", each["pods"]), each["spec"]["containers"]) for each in gang]
    if not 0 < len(sets) <= _MOST_POD_SETS:
        sets = [(f"gpus-{n}", each["pods"], [_asking_for(each)]) for n, each in enumerate(wanted["queue"]["asks"])]
    return [
        {"name": name, "count": count, "template": {"spec": {"containers": its}}} for name, count, its in sets if count
    ]


def _asking_for(ask: Object) -> Object:
    amounts = {ask["resource"]: str(ask["each"])}
    return {"name": resources.MAIN_CONTAINER, "resources": {"requests": amounts, "limits": amounts}}


def lack_of_room(api: Api, wanted: Object) -> str | None:
    """Say why a run would start only in part. Quota is a sum of GPUs, and knows nothing of nodes."""
    now = Usage(api)
    reason = _lack_of_gpus(api, now, wanted["queue"]) if "queue" in wanted else None
    return reason or (gangs.free_capacity(api, now).lack(wanted["gang"]) if "gang" in wanted else None)


def _lack_of_gpus(api: Api, now: Usage, ask: Object) -> str | None:
    if ask["pool"] not in now.pools or now.pools[ask["pool"]]["spec"]["elastic"]:
        return None
    placed = [resources.labels_of(hold.pod).get(resources.RUN_ID) for hold in now.holds]
    for job_set in api.list("JobSet", labels={resources.POOL: ask["pool"]}):
        roles = [each["template"]["spec"] for each in job_set["spec"]["replicatedJobs"]]
        wanted = sum(role["parallelism"] for role in roles if usage.gpus_of(role["template"]["spec"]))
        age = resources.seconds_since(job_set["metadata"]["creationTimestamp"])
        is_over = job_set.get("status", {}).get("terminalState") or resources.is_leaving(job_set)
        is_placed = placed.count(resources.labels_of(job_set)[resources.RUN_ID]) >= wanted
        if not is_over and not is_placed and age < _SECONDS_TO_BE_PLACED:
            return "admitted; the pods of the run ahead are being placed"
    if (room := now.room_for(ask["pool"], ask["asks"])) < (pods := sum(each["pods"] for each in ask["asks"])):
        return f"admitted, but the free GPUs of {ask['pool']} lie so that only {room} of its {pods} pods fit"
    return None


def _give_back(api: Api, workload: Object) -> None:
    """Tell Kueue that a pre-empted run's pods are gone, as its own integrations do. It keeps its age in the queue."""
    status, now = workload["status"], records.stamp()
    states = {
        "QuotaReserved": ("False", "Pending"),
        "Admitted": ("False", "NoReservation"),
        "Requeued": ("True", "Preempted"),
    }
    conditions = [each for each in status["conditions"] if each["type"] not in states] + [
        {"type": kind, "status": state, "reason": reason, "message": "", "lastTransitionTime": now}
        for kind, (state, reason) in states.items()
    ]
    unchanged = {"resourceVersion": workload["metadata"]["resourceVersion"]}
    api.patch(workload, {"metadata": unchanged, "status": {"admission": None, "conditions": conditions}}, "status")
