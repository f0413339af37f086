"""Bringing one Submission's Runs and JobSets in line with it.

Each pass reads what is live and decides afresh, and each step can be repeated, so the controller may be killed
anywhere. What has happened is written to the Run before the JobSet that shows it is deleted.
"""

import datetime
import threading

from mlyard.cluster.api import Api, ApiError
from mlyard.controller import finalizers, queue
from mlyard.spec import resources
from mlyard.spec.resources import Object, Phase

# Keeps a deleted Submission until its pods are gone, so that `destroy` leaves none running without a controller.
FINALIZER = f"{resources.GROUP}/stop-run"
_PREEMPTED = f"pre-empted, and back {resources.QUEUED}"

# Two runs that looked at the free GPUs together could each take half of what they need.
_starting = threading.Lock()


def reconcile(api: Api, namespace: str, name: str) -> bool:
    """Make one pass. Return False if it must be repeated because pods are still on their way out."""
    submission = api.get("Submission", name, namespace)
    wanted = submission if submission and not resources.is_leaving(submission) else None
    current = wanted and resources.run_name(name, wanted["spec"]["runId"])
    labels = {resources.NAME: name}
    job_sets = {each["metadata"]["name"]: each for each in api.list("JobSet", namespace, labels)}
    runs = {each["metadata"]["name"]: each for each in api.list("Run", namespace, labels)}
    workloads = {each["metadata"]["name"]: each for each in api.list("Workload", namespace, labels)}
    if wanted:
        finalizers.hold(api, wanted, FINALIZER, held=True)

    for run_name, run in runs.items():
        job_set, is_evicted = job_sets.get(run_name), queue.is_evicted(workloads.get(run_name))
        _observe(api, run, job_set, is_current=run_name == current, is_evicted=is_evicted)
        must_stop = run_name != current or (is_evicted and not resources.phase_of(run).ended)
        if job_set and must_stop and not resources.is_leaving(job_set):
            # If it ends in this very moment, the precondition fails and the next pass records that.
            unchanged = {"resourceVersion": job_set["metadata"]["resourceVersion"]}
            api.delete(job_set, propagationPolicy="Foreground", preconditions=unchanged)

    is_settled = True
    for run_name, workload in workloads.items():
        phase = resources.phase_of(runs[run_name]) if run_name in runs else Phase.CANCELLED
        if wanted and run_name == current and not phase.ended:
            queue.keep_priority(api, wanted, workload, is_running=phase is Phase.RUNNING)
        elif _holds_gpus(api, workload):
            is_settled = False
        else:
            api.delete(workload)

    if wanted:
        return _start(api, wanted, runs.get(str(current)), job_sets, workloads.get(str(current))) and is_settled
    if not is_settled or _pods_remain(api, namespace, name, job_sets):
        return False
    if submission:
        finalizers.hold(api, submission, FINALIZER, held=False)
    return True


def _observe(api: Api, run: Object, job_set: Object | None, *, is_current: bool, is_evicted: bool) -> None:
    phase = resources.phase_of(run)
    if phase.ended:
        return
    is_live = job_set is not None and not resources.is_leaving(job_set)
    restarts = (job_set or {}).get("status", {}).get("restarts", 0)
    if job_set and resources.condition(job_set, "Completed"):
        _record(api, run, Phase.SUCCEEDED, restarts=restarts)
    elif job_set and resources.condition(job_set, "Failed") and (is_live or phase is Phase.RUNNING):
        _record(api, run, Phase.FAILED, "a worker failed and no retry is left", restarts=restarts)
    elif phase is Phase.RUNNING and not is_live:
        # It may have finished first, unseen. Starting it again could run it twice.
        _record(api, run, Phase.CANCELLED, "its JobSet was deleted")
    elif not is_current:
        _record(api, run, Phase.SUPERSEDED, "its spec was changed or removed")
    elif is_live and is_evicted:
        _record(api, run, Phase.WAITING, _PREEMPTED)
    elif is_live:
        _record(api, run, Phase.RUNNING, restarts=restarts)


def _start(
    api: Api, submission: Object, run: Object | None, job_sets: dict[str, Object], workload: Object | None
) -> bool:
    namespace, name = submission["metadata"]["namespace"], submission["metadata"]["name"]
    run_id = submission["spec"]["runId"]
    labels = resources.labels_of(submission) | {resources.NAME: name, resources.RUN_ID: run_id}
    metadata = {"name": resources.run_name(name, run_id), "namespace": namespace, "labels": labels}
    is_taken_up = submission.get("status", {}).get("runId") == run_id
    if run is None:
        if is_taken_up:
            # Someone deleted the Run. That is no request to start it over.
            return True
        run = api.create({"kind": "Run", "metadata": metadata, "spec": {"submission": name, "runId": run_id}})
    if not is_taken_up:
        api.patch(submission, {"status": {"runId": run_id}}, "status")
    if resources.phase_of(run) not in (Phase.WAITING, Phase.SUPERSEDED):
        return True
    was_preempted = bool(workload and resources.condition(workload, "Preempted"))
    if _pods_remain(api, namespace, name, job_sets):
        _record(
            api, run, Phase.WAITING, _PREEMPTED if was_preempted else "waiting for the pods of the run before to end"
        )
        return False

    owner = {"apiVersion": resources.API_VERSION, "kind": "Run", "controller": True}
    metadata["ownerReferences"] = [owner | {key: run["metadata"][key] for key in ("name", "uid")}]
    if (ask := submission["spec"].get("queue")) is None:
        if workload:
            api.delete(workload)
        _launch(api, submission, run, metadata)
        return True
    if not queue.admits(api, submission, workload, metadata):
        _record(api, run, Phase.WAITING, _PREEMPTED if was_preempted else resources.QUEUED)
        return True
    with _starting:
        if reason := queue.lack_of_room(api, ask):
            _record(api, run, Phase.WAITING, reason)
            return False
        _launch(api, submission, run, metadata | {"labels": labels | {resources.POOL: ask["pool"]}})
    return True


def _launch(api: Api, submission: Object, run: Object, metadata: Object) -> None:
    files = {"kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": submission["spec"]["files"]}
    try:
        api.create(files, exist_ok=True)
        api.create({"kind": "JobSet", "metadata": metadata, "spec": submission["spec"]["template"]})
    except ApiError as error:
        _record(api, run, Phase.WAITING, f"the cluster does not accept it yet: {error}")
        raise
    _record(api, run, Phase.RUNNING, restarts=0)


def _holds_gpus(api: Api, workload: Object) -> bool:
    labels = {key: resources.labels_of(workload)[key] for key in (resources.NAME, resources.RUN_ID)}
    pods = api.list("Pod", workload["metadata"]["namespace"], labels)
    return any(pod.get("status", {}).get("phase") not in ("Succeeded", "Failed") for pod in pods)


def _pods_remain(api: Api, namespace: str, name: str, job_sets: dict[str, Object]) -> bool:
    pods = api.list("Pod", namespace, {resources.NAME: name}, metadata_only=True)
    return any(resources.RUN_ID in resources.labels_of(each) for each in [*job_sets.values(), *pods])


def _record(api: Api, run: Object, phase: Phase, message: str = "", **facts: int) -> None:
    status = run.setdefault("status", {})
    changes: Object = {"phase": str(phase), "message": message, **facts}
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if phase is Phase.RUNNING and "startedAt" not in status:
        changes["startedAt"] = now
    if phase.ended:
        changes["endedAt"] = now
    if not changes.items() <= status.items():
        api.patch(run, {"status": changes}, "status")
        status.update(changes)
