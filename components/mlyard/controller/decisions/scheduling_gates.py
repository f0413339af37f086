"""Open the scheduling gates of an app's instances: the essential ones in order once all fit, then the others.

Their pods are made with a scheduling gate, so one that waits is on no node and holds nothing.
"""

from collections.abc import Mapping, Sequence

from mlyard.api import Object, resources
from mlyard.api.queues import GangRole
from mlyard.cluster.nodes import requests
from mlyard.cluster.nodes.capacity import Capacity
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions import placing
from mlyard.controller.decisions.actions import Action, Patch, Step


def decide(now: Usage, room: Capacity, services: Sequence[Object], instances: Sequence[Object]) -> list[Step]:
    steps, spare = [], dict[tuple[str, str], int]()
    for service in services:
        plan: dict[str | None, GangRole] = {role.role: role for role in placing.plan_of(service)}
        own = [pod for pod in instances if app_of(pod) == app_of(service) and pods.role(pod) in plan]
        its = [pod for pod in own if not resources.is_leaving(pod) and pods.phase(pod) != "Failed"]
        gated = sorted(filter(pods.is_gated, its), key=pods.index)
        if not gated:
            continue
        essential = [pod for pod in its if pods.index(pod) < plan[pods.role(pod)].pods]
        started = [pods.role(pod) for pod in essential if _has_started(pod)]
        unfinished = [role.order or 0 for name, role in plan.items() if started.count(name) < role.pods]
        if not unfinished:
            # Those whose gates were just opened have no node yet, and their room is not free.
            opened = [pod for pod in its if not (pods.is_gated(pod) or "nodeName" in pod["spec"] or pod in essential)]
            steps.append(Step(None, _open_elastic(now, room, spare, plan, opened + gated)))
            continue
        # A batch app has no pods until there is room for them.
        is_new = resources.GANG in resources.labels_of(service) and all(map(pods.is_gated, its))
        lack = _take_room(room, list(plan.values())) if is_new else None
        steps.append(Step(None, _open_essential(plan, essential, min(unfinished), lack)))
    return steps


def app_of(obj: Object) -> tuple[str, str]:
    return obj["metadata"]["namespace"], resources.labels_of(obj)[resources.NAME]


def _take_room(room: Capacity, roles: list[GangRole]) -> str | None:
    if (placement := room.find(roles)) is None:
        return room.lack(roles)
    room.take(placement)
    return None


def _open_essential(
    plan: Mapping[str | None, GangRole], essential: list[Object], turn: int, lack: str | None
) -> list[Action]:
    todo = []
    for pod in filter(pods.is_gated, essential):
        if lack is None and (plan[pods.role(pod)].order or 0) <= turn:
            todo.append(_open(pod))
        elif resources.annotations_of(pod).get(resources.GATE) != lack:
            todo.append(Patch(pod, {"metadata": {"annotations": {resources.GATE: lack}}}))
    return todo


def _open_elastic(
    now: Usage,
    room: Capacity,
    spare: dict[tuple[str, str], int],
    plan: Mapping[str | None, GangRole],
    unplaced: list[Object],
) -> list[Action]:
    """Start the optional instances that fit. They take no GPU that a run has been given or is waiting for."""
    todo = []
    for pod in unplaced:
        pool = plan[pods.role(pod)].pool
        gpus = {(pool, name): count for name, count in requests.gpus_of(pod["spec"]).items() if pool in now.pools}
        spare |= {key: now.unclaimed(*key) for key in gpus if key not in spare}
        has_gpus = all(spare[key] >= count for key, count in gpus.items())
        if has_gpus and _take_room(room, [placing.role_of("instance", 1, pod["spec"])]) is None:
            spare |= {key: spare[key] - count for key, count in gpus.items()}
            if pods.is_gated(pod):
                todo.append(_open(pod))
    return todo


def _has_started(pod: Object) -> bool:
    return any(each.get("containerID") for each in pod.get("status", {}).get("containerStatuses", ()))


def _open(pod: Object) -> Action:
    others = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != resources.GATE]
    return Patch(pod, {"spec": {"schedulingGates": others}})
