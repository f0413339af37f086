"""Take one trial, a JobSet of a server and its client, from the queue to its end."""

from mlyard.api import Object, Phase, resources
from mlyard.api.base import Reason
from mlyard.api.experiments import Experiment, ExperimentPlan, Trial
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions import actions, backups, measurements, placing, requests, trial_pods, workloads
from mlyard.controller.decisions.actions import Action, Create, Delete, Step
from mlyard.controller.decisions.observed import Job
from mlyard.controller.decisions.requests import Request


def decide(job: Job, experiment: Experiment, stored: Trial, *, is_active: bool) -> Step:
    trial, plan = backups.restored(job, stored), experiment.spec.plan
    job_set, workload = job.job_sets.get(trial.name), job.workloads.get(trial.name)
    live = job_set if job_set and not resources.is_leaving(job_set) else None
    if live and is_active and not trial.status.has_ended and not requests.is_evicted(workload):
        judged = measurements.judge(job, plan, trial, live)
        todo = actions.set_status(stored, judged.trial, judged.output_from)
        if workload and not judged.trial.status.has_ended:
            is_ready = not all(map(pods.is_pending, job.pods_of(trial.name)))
            todo += workloads.keep_running(workload, workload["spec"]["priority"], job.now, is_ready=is_ready)
        return Step(stored, todo, judged.look_again)

    is_stopping = job_set is not None or bool(job.pods_of(trial.name))
    if is_active and not (trial.status.has_ended or is_stopping):
        return _start(job, plan, stored, trial)
    if not trial.status.has_ended:
        trial = _waiting(job, trial, Reason.PAUSED, "")
    todo = actions.set_status(stored, trial) + backups.keep_copy(trial)
    if live:
        todo.append(Delete(live, {"propagationPolicy": "Foreground"}))
    if not is_stopping:
        todo += workloads.release(job, trial.name)
    return Step(stored, todo)


def _start(job: Job, plan: ExperimentPlan, stored: Trial, trial: Trial) -> Step:
    server, request, own = trial_pods.server_for(plan, trial.spec.parameters), None, trial.metadata
    if roles := placing.checked(trial_pods.roles_to_place(server)):
        # Two servers on one node would disturb each other's measurements.
        request = Request(own.namespace, own.name, roles, server.queue, own.creation_timestamp, spread=True)
    turn = workloads.wait_for_turn(job, trial, request)
    if turn.placement is None:
        trial = _waiting(job, trial, *turn.why or (Reason.QUEUED, resources.QUEUED))
        return Step(stored, actions.set_status(stored, trial) + turn.actions, request=request)
    metadata = trial.child_metadata()
    if server.queue:
        metadata["labels"] = metadata["labels"] | {resources.POOL: server.queue.pool}
    job_set: Object = placing.job_set(metadata, trial_pods.job_set_spec(plan, trial), turn.placement)
    trial = _waiting(job, trial, Reason.PENDING, "")
    refused = measurements.failed(job, trial, Reason.CANNOT_START, "Kubernetes refuses it")
    create: Action = Create(job_set, if_invalid=actions.SetStatus(stored, refused.status), irreversible=True)
    return Step(stored, [*actions.set_status(stored, trial), create], request=request)


def _waiting(job: Job, trial: Trial, reason: Reason, message: str) -> Trial:
    """Being stopped says nothing about the configuration, so it is measured afresh."""
    status = trial.status.moved(Phase.WAITING, reason, message, job.now)
    return trial.but(status=status.but(reported=None, started_at=None, stuck_since=None, notes=()))
