"""Bringing one Submission's Runs and JobSets in line with it.

Each pass reads what is live and decides afresh, and each step can be repeated, so the controller may be killed
anywhere. What has happened is written to the Run before the JobSet that shows it is deleted.
"""

import datetime

from mlyard.cluster.api import Api, ApiError
from mlyard.spec import resources
from mlyard.spec.resources import Object, Phase

# Keeps a deleted Submission until its pods are gone, so that `destroy` leaves none running without a controller.
FINALIZER = f"{resources.GROUP}/stop-run"


def reconcile(api: Api, namespace: str, name: str) -> bool:
    """Make one pass. Return False if it must be repeated because pods are still on their way out."""
    submission = api.get("Submission", name, namespace)
    wanted = submission if submission and not _is_leaving(submission) else None
    current = wanted and resources.run_name(name, wanted["spec"]["runId"])
    labels = {resources.NAME: name}
    job_sets = {each["metadata"]["name"]: each for each in api.list("JobSet", namespace, labels)}
    runs = {each["metadata"]["name"]: each for each in api.list("Run", namespace, labels)}
    if wanted:
        _hold(api, wanted, held=True)

    for run_name, run in runs.items():
        job_set = job_sets.get(run_name)
        _observe(api, run, job_set, is_current=run_name == current)
        if job_set and run_name != current and not _is_leaving(job_set):
            # If it ends in this very moment, the precondition fails and the next pass records that.
            unchanged = {"resourceVersion": job_set["metadata"]["resourceVersion"]}
            api.delete(job_set, propagationPolicy="Foreground", preconditions=unchanged)

    if wanted:
        return _start(api, wanted, runs.get(str(current)), job_sets)
    if _pods_remain(api, namespace, name, job_sets):
        return False
    if submission:
        _hold(api, submission, held=False)
    return True


def _observe(api: Api, run: Object, job_set: Object | None, *, is_current: bool) -> None:
    phase = resources.phase_of(run)
    if phase.ended:
        return
    is_live = job_set is not None and not _is_leaving(job_set)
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
    elif is_live:
        _record(api, run, Phase.RUNNING, restarts=restarts)


def _start(api: Api, submission: Object, run: Object | None, job_sets: dict[str, Object]) -> bool:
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
    if _pods_remain(api, namespace, name, job_sets):
        _record(api, run, Phase.WAITING, "waiting for the pods of the run before to end")
        return False

    owner = {"apiVersion": resources.API_VERSION, "kind": "Run", "controller": True}
    metadata["ownerReferences"] = [owner | {key: run["metadata"][key] for key in ("name", "uid")}]
    files = {"kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": submission["spec"]["files"]}
    try:
        api.create(files, exist_ok=True)
        api.create({"kind": "JobSet", "metadata": metadata, "spec": submission["spec"]["template"]})
    except ApiError as error:
        _record(api, run, Phase.WAITING, f"the cluster does not accept it yet: {error}")
        raise
    _record(api, run, Phase.RUNNING, restarts=0)
    return True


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


def _hold(api: Api, submission: Object, *, held: bool) -> None:
    metadata = submission["metadata"]
    finalizers = metadata.get("finalizers", [])
    if (FINALIZER in finalizers) != held:
        others = [each for each in finalizers if each != FINALIZER]
        changes = {"finalizers": others + [FINALIZER] * held, "resourceVersion": metadata["resourceVersion"]}
        api.patch(submission, {"metadata": changes})


def _is_leaving(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]
