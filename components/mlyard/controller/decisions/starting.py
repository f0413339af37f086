"""Decide what a run that has no JobSet waits for, or start it."""

from mlyard.api import Phase, resources
from mlyard.api.base import Reason
from mlyard.api.runs import Run
from mlyard.controller.decisions import launching, lost_pods, order, placing, workloads
from mlyard.controller.decisions.actions import Step
from mlyard.controller.decisions.observed import Job
from mlyard.controller.decisions.requests import Request

_IN_LINE = (Reason.QUEUED, Reason.PREEMPTED, Reason.NO_ROOM)


def decide(job: Job, run: Run) -> tuple[Run, Step]:
    def waiting(reason: Reason, message: str) -> Run:
        return run.moved(Phase.WAITING, reason, message, job.now)

    submission = job.declares(run)
    if submission is None or submission.is_leaving:
        fix = f"put it back with `mlyard up`, or run `mlyard cancel {run.spec.submission}`"
        message = f"it is protected, and its Submission was changed; {fix}"
        return waiting(Reason.PROTECTED, message), Step(run, workloads.pause(job, run.name))
    if hindrance := order.hindrance(job, run):
        return waiting(*hindrance), Step(run)
    if run.status.not_before and run.status.not_before > job.now:
        seconds = (run.status.not_before - job.now).total_seconds()
        return waiting(run.status.reason, run.status.message), Step(run, workloads.pause(job, run.name), seconds)
    if job.job_sets or job.pods:
        if lost := lost_pods.wait_for_a_person(job, run):
            return waiting(Reason.NODE_LOST, lost), Step(run)
        if run.status.reason is not Reason.PREEMPTED:
            return waiting(Reason.PODS_ARE_STOPPING, "waiting for the last run's pods to end"), Step(run)
        return run, Step(run)

    wanted, request = submission.spec, None
    if roles := placing.checked(launching.roles_to_place(wanted)):
        request = Request(run.metadata.namespace, run.name, roles, wanted.queue, run.metadata.creation_timestamp)
    turn = workloads.wait_for_turn(job, run, request, wanted.gang)
    if turn.placement is not None:
        todo = workloads.protect(job, run) + launching.start(job, wanted, run, turn.placement)
        # It becomes Running when its JobSet is seen, which is also how it does after a kill.
        if run.status.reason not in _IN_LINE:
            run = waiting(Reason.PENDING, "")
        return run.with_status(result=None), Step(run, todo, request=request)
    reason, message = turn.why or (run.status.reason, run.status.message)
    if turn.why is None and reason not in _IN_LINE:
        reason, message = (Reason.QUEUED, resources.QUEUED) if wanted.queue else (Reason.PENDING, "looking for room")
    return waiting(reason, message), Step(run, turn.actions, request=request)
