"""Keep the Workload through which a run or a trial holds quota in Kueue.

The controller writes the Workload itself, and makes the JobSet only once that is admitted. So a waiting run has no
pods, and quota passes to the next run only when the pods of the last are gone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.api.base import Reason, Resource, Time
from mlyard.api.queues import GangRole, Queue
from mlyard.api.runs import Run
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions import placing, requests
from mlyard.controller.decisions.actions import Action, Create, Delete, Patch
from mlyard.controller.decisions.observed import Job
from mlyard.controller.decisions.requests import STOOD_ASIDE, Answer, Request, Verdict

PREEMPTED = f"pre-empted, and back {resources.QUEUED}"

# Above any priority that a spec can have, so that no job outranks a protected one that is running.
_PROTECTED = 1_000_000
_MOST_POD_SETS = 8


class Turn(NamedTuple):
    actions: list[Action]
    why: tuple[Reason, str] | None = None
    """Why it waits. None until the admission loop has answered."""
    placement: tuple[GangRole, ...] | None = None
    """Given once it may start."""


def wait_for_turn(job: Job, owner: Resource, request: Request | None, gang: Sequence[GangRole] = ()) -> Turn:
    """Put a run or a trial that has no pods in the queue, or keep it there, as the admission loop says."""
    workload, verdict = job.workloads.get(owner.name), job.verdicts.get(owner.name)
    queue = request.queue if request else None
    if workload and (queue is None or not _asks_for(workload, queue, gang)):
        return Turn([Delete(workload)])
    if request is None:
        return Turn([], placement=())
    if verdict is None:
        return Turn([])
    if verdict.answer is Answer.START and (queue is None or requests.has_its_turn(workload)):
        return Turn([], placement=verdict.placement)
    todo = _keep_in_queue(job, owner, queue, gang, verdict) if queue else []
    if verdict.lack:
        return Turn(todo, (Reason.NO_ROOM, verdict.lack))
    if workload and resources.condition(workload, "Preempted"):
        return Turn(todo, (Reason.PREEMPTED, PREEMPTED))
    return Turn(todo, (Reason.QUEUED, resources.QUEUED))


def pause(job: Job, name: str) -> list[Action]:
    """Take a Workload out of the queue. It keeps its age, and gives its quota back once it has no pods."""
    workload = job.workloads.get(name)
    if workload is None or job.pods_of(name):
        return []
    if workload["spec"]["active"]:
        return [Patch(workload, {"spec": {"active": False}})]
    return [_give_back(workload, job.now)] if requests.is_evicted(workload) else []


def protect(job: Job, run: Run) -> list[Action]:
    """Put a protected run beyond pre-emption before it has a pod."""
    workload = job.workloads.get(run.name)
    if workload and run.status.protected and workload["spec"]["priority"] != _PROTECTED:
        return [Patch(workload, {"spec": {"priority": _PROTECTED}})]
    return []


def while_running(job: Job, run: Run) -> list[Action]:
    if (workload := job.workloads.get(run.name)) is None:
        return []
    submission, priority = job.declares(run), workload["spec"]["priority"]
    if run.status.protected:
        priority = _PROTECTED
    elif submission and submission.spec.queue:
        priority = submission.spec.queue.priority
    is_ready = placing.have_started(job.job_sets[run.name], job.pods_of(run.name))
    return keep_running(workload, priority, job.now, is_ready=is_ready)


def keep_running(workload: Object, priority: int, now: Time, *, is_ready: bool) -> list[Action]:
    todo: list[Action] = []
    if workload["spec"]["priority"] != priority or STOOD_ASIDE in resources.annotations_of(workload):
        todo.append(Patch(workload, {"metadata": {"annotations": {STOOD_ASIDE: None}}, "spec": {"priority": priority}}))
    # With `waitForPodsReady`, Kueue evicts a Workload that lacks this condition.
    if is_ready and not resources.condition(workload, "PodsReady"):
        conditions = with_conditions(workload, now, PodsReady=(True, "Started"))
        todo.append(Patch(workload, {"status": {"conditions": conditions}}, "status"))
    return todo


def release(job: Job, name: str) -> list[Action]:
    """Delete the Workload of something that has stopped, once it has no pods and will get none."""
    workload, job_set = job.workloads.get(name), job.job_sets.get(name)
    if workload is None or (job_set and not placing.is_over(job_set)):
        return []
    return [Delete(workload)] if all(map(pods.has_ended, job.pods_of(name))) else []


def with_conditions(workload: Object, now: Time, **changed: tuple[bool, str]) -> list[Object]:
    """Return the Workload's conditions, with these set to a status and a reason."""
    others = [each for each in workload.get("status", {}).get("conditions", ()) if each["type"] not in changed]
    common = {"message": "", "lastTransitionTime": resources.stamp(now)}
    return others + [
        {"type": kind, "status": str(holds), "reason": why, **common} for kind, (holds, why) in changed.items()
    ]


def _keep_in_queue(job: Job, owner: Resource, queue: Queue, gang: Sequence[GangRole], verdict: Verdict) -> list[Action]:
    workload, todo = job.workloads.get(owner.name), list[Action]()
    if workload and requests.is_evicted(workload):
        return [_give_back(workload, job.now)]
    if verdict.queue_name not in job.local_queues:
        local = {"name": verdict.queue_name, "namespace": owner.metadata.namespace}
        body = {"kind": "LocalQueue", "metadata": local, "spec": {"clusterQueue": verdict.queue_name}}
        todo.append(Create(body, exist_ok=True))
    place: Object = {"active": verdict.answer in (Answer.WAIT, Answer.START)}
    if not (workload and usage.is_admitted(workload)):
        place |= {"queueName": verdict.queue_name, "priority": queue.priority}
    marks = {STOOD_ASIDE: "true"} if verdict.answer is Answer.STAND_ASIDE else {}
    if workload is None:
        metadata = owner.child_metadata()
        metadata["labels"] = metadata["labels"] | {resources.POOL: queue.pool}
        metadata["annotations"] = marks | ({resources.TEAM: queue.team} if queue.team else {})
        body = {"kind": "Workload", "metadata": metadata, "spec": place | {"podSets": _pod_sets(queue, gang)}}
        todo.append(Create(body, exist_ok=True))
    elif not (
        place.items() <= workload["spec"].items() and marks.items() <= resources.annotations_of(workload).items()
    ):
        todo.append(Patch(workload, {"metadata": {"annotations": marks}, "spec": place}))
    return todo


def _asks_for(workload: Object, queue: Queue, gang: Sequence[GangRole]) -> bool:
    wanted = usage.demand({"spec": {"podSets": _pod_sets(queue, gang)}})
    return usage.pool_name(workload) == queue.pool and usage.demand(workload) == wanted


def _pod_sets(queue: Queue, gang: Sequence[GangRole]) -> list[Object]:
    """Return a Workload's pod sets. A gang is given whole, unless it has more roles than a Workload takes."""
    if 0 < len(gang) <= _MOST_POD_SETS:
        sets = [
            (each.role, each.pods if each.queued is None else each.queued, each.spec["containers"]) for each in gang
        ]
    else:
        sets = [(f"gpus-{n}", ask.pods, [placing.asking_for(ask)]) for n, ask in enumerate(queue.asks)]
    return [
        {"name": name, "count": count, "template": {"spec": {"containers": its}}} for name, count, its in sets if count
    ]


def _give_back(workload: Object, now: Time) -> Action:
    """Tell Kueue that an evicted Workload's pods are gone, as its own integrations do. It keeps its age."""
    why = (resources.condition(workload, "Evicted") or {})["reason"]
    conditions = with_conditions(
        workload,
        now,
        QuotaReserved=(False, "Pending"),
        Admitted=(False, "NoReservation"),
        PodsReady=(False, "WaitForStart"),
        # For any other reason, Kueue itself sets this once the reason has passed.
        Requeued=(why == "Preempted", why),
    )
    return Patch(workload, {"status": {"admission": None, "conditions": conditions}}, "status", irreversible=True)
