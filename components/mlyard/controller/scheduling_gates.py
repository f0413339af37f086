"""Open the scheduling gates of an app's instances: the essential ones in order once all fit, then the others.

Their pods are made with a scheduling gate, so one that waits is on no node and holds nothing.
"""

import math

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import pods
from mlyard.controller import gangs, queue

_LOOK_FOR_ROOM_SECONDS = 3


def reconcile(api: Api, namespace: str, name: str) -> float:
    """Return the seconds after which another pass is needed even if none of the app's pods changes."""
    found = api.list("Pod", namespace, {resources.NAME: name})
    its = [pod for pod in found if not resources.is_leaving(pod) and pod.get("status", {}).get("phase") != "Failed"]
    if not (gated := sorted(filter(pods.is_gated, its), key=pods.index)):
        return math.inf
    hosts = api.get("Service", name, namespace) or {"metadata": {}}
    plan = {role["role"]: role for role in gangs.plan_of(hosts)}
    essential = [pod for pod in its if pods.index(pod) < plan.get(pods.role(pod), {}).get("pods", 0)]
    started = [pods.role(pod) for pod in essential if _has_started(pod)]
    turn = min((role["order"] for key, role in plan.items() if started.count(key) < role["pods"]), default=None)
    with queue.starting:
        now = Usage(api)
        if turn is None:
            _admit_elastic(api, now, plan, [pod for pod in gated if pods.role(pod) in plan])
            return _LOOK_FOR_ROOM_SECONDS
        # A batch app has no pods until there is room for them.
        is_new = resources.GANG in resources.labels_of(hosts) and len(gated) == len(its)
        reason = gangs.free_capacity(api, now).lack(list(plan.values())) if is_new else None
        for pod in filter(pods.is_gated, essential):
            if not reason and plan[pods.role(pod)]["order"] <= turn:
                _open(api, pod)
            elif resources.annotations_of(pod).get(resources.GATE) != reason:
                api.patch(pod, {"metadata": {"annotations": {resources.GATE: reason}}})
    return _LOOK_FOR_ROOM_SECONDS


def _admit_elastic(api: Api, now: Usage, plan: dict[str | None, Object], gated: list[Object]) -> None:
    """Start the optional instances that fit. They take no GPU that a run has been given or is waiting for."""
    room, spare = gangs.free_capacity(api, now), dict[tuple[str, str], int]()
    for pod in gated:
        pool = plan[pods.role(pod)].get("pool")
        gpus = {(pool, resource): count for resource, count in usage.gpus_of(pod["spec"]).items() if pool in now.pools}
        spare |= {key: now.unclaimed(*key) for key in gpus if key not in spare}
        if all(spare[key] >= count for key, count in gpus.items()) and room.take(pod["spec"], 1):
            spare |= {key: spare[key] - count for key, count in gpus.items()}
            _open(api, pod)


def _has_started(pod: Object) -> bool:
    return any(each.get("containerID") for each in pod.get("status", {}).get("containerStatuses", ()))


def _open(api: Api, pod: Object) -> None:
    others = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != resources.GATE]
    api.patch(pod, {"spec": {"schedulingGates": others}})
