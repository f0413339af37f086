"""Write a Run's status, and trim old Runs."""

import datetime

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api

RUNS_KEPT = 20
SUBMITTED_JOBS_KEPT = 50


def stamp(moment: datetime.datetime | None = None) -> str:
    return (moment or datetime.datetime.now(datetime.UTC)).astimezone(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def owned_by(parent: Object) -> Object:
    """Return the metadata of an object that has its parent's name, and goes with it."""
    own = parent["metadata"]
    identity = {"name": own["name"], "uid": own["uid"]}
    owner = {"apiVersion": resources.API_VERSION, "kind": parent["kind"], "controller": True, **identity}
    return {"name": own["name"], "namespace": own["namespace"], "labels": own["labels"], "ownerReferences": [owner]}


def update(api: Api, obj: Object, **changes: object) -> None:
    """Set fields of an object's status, if they differ. None removes one."""
    status = obj.setdefault("status", {})
    if any(status.get(key) != value for key, value in changes.items()):
        api.patch(obj, {"status": changes}, "status")
        obj["status"] = {key: value for key, value in (status | changes).items() if value is not None}


def record(api: Api, run: Object, phase: Phase, message: str = "", *, at: str | None = None, **facts: object) -> None:
    """Set a run's phase. `at` is when it changed, if that is known, since the controller may have been down."""
    status, now = run.get("status", {}), at or stamp()
    changes: Object = {"phase": str(phase), "message": message, "blocked": None}
    if phase is Phase.RUNNING:
        changes |= {key: status.get(key, now) for key in ("startedAt", "runningSince")}
    elif "runningSince" in status:
        seconds = max(round(resources.seconds_run(run) - resources.seconds_since(now)), 0)
        changes |= {"seconds": seconds, "runningSince": None, "stuckSince": None}
    if phase.ended:
        changes |= {"endedAt": now, "toNotify": phase is Phase.FAILED or None}
    update(api, run, **changes | facts)


def trim(api: Api, runs: list[Object], current: Object | None) -> None:
    """Trim old runs. The last of each declared ID keeps its record, or a revert would run it again."""
    last = {run["spec"]["declared"]: run for run in sorted(runs, key=lambda run: run["spec"]["number"])}
    for run in sorted(runs, key=lambda run: -run["spec"]["number"])[RUNS_KEPT:]:
        status, metadata = run.get("status", {}), run["metadata"]
        if run is current or status.get("trimmed") or status.get("toNotify"):
            continue
        if run is not last[run["spec"]["declared"]]:
            api.delete(run)
            continue
        for name in (metadata["name"], resources.logs_name(run)):
            api.delete({"kind": "ConfigMap", "metadata": {"name": name, "namespace": metadata["namespace"]}})
        update(api, run, trimmed=True)


def trim_submitted(api: Api, namespace: str) -> None:
    """Delete old submitted jobs. Such a job's Submission owns its Run, and so everything else."""
    runs = api.list("Run", namespace, {resources.SUBMITTED: "true"})
    ended = sorted((run for run in runs if "endedAt" in run.get("status", {})), key=lambda r: r["status"]["endedAt"])
    for run in ended[:-SUBMITTED_JOBS_KEPT]:
        api.delete({"kind": "Submission", "metadata": {"name": run["spec"]["submission"], "namespace": namespace}})
