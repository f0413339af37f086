"""List, submit, cancel and retry a job's runs."""

import dataclasses
import getpass
import time
from collections.abc import Callable, Iterable, Sequence

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.files.run_folders import Folder
from mlyard.errors import MlyardError
from mlyard.problems import suggestion
from mlyard.resolved import Stack

_SECONDS_FOR_THE_CONTROLLER = 120


@dataclasses.dataclass(frozen=True)
class PastRun:
    run_id: str
    commit: str | None
    owner: str | None
    outcome: str
    started_at: str | None
    seconds: int
    gpu_hours: float
    reason: str
    arguments: tuple[str, ...] = ()
    folder: str | None = None
    """Its MLYARD_RUN_DIR, if that is on a volume."""
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    result_problem: str = ""
    """Why some or all of what it wrote to MLYARD_RESULT_FILE is not among the metrics."""

    @property
    def has_details(self) -> bool:
        """Whether there is anything to compare it with other runs by."""
        return bool(self.arguments or self.folder or self.metrics or self.result_problem)


def history(runs: Iterable[Object]) -> tuple[PastRun, ...]:
    """Return the runs, the newest first."""
    return tuple(
        PastRun(
            run_id=run["spec"]["runId"],
            commit=resources.annotations_of(run).get(resources.COMMIT),
            owner=resources.annotations_of(run).get(resources.OWNER),
            outcome=str(phase(run)),
            started_at=run.get("status", {}).get("startedAt"),
            seconds=round(resources.seconds_run(run)),
            gpu_hours=round(resources.seconds_run(run) * run.get("status", {}).get("gpus", 0) / 3600, 4),
            reason=reason(run),
            arguments=tuple(run.get("status", {}).get("arguments", ())),
            folder=folder.path if (folder := Folder.of_run(run)) else None,
            metrics={each["name"]: each["value"] for each in _result(run).get("metrics", ())},
            result_problem=_result(run).get("problem", ""),
        )
        for run in sorted(runs, key=lambda run: -run["spec"]["number"])
    )


def metric_names(past: Iterable[PastRun]) -> list[str]:
    """Return the names of all these runs' metrics, in the order in which they first appear."""
    return list(dict.fromkeys(name for run in past for name in run.metrics))


def figure(value: float | None) -> str:
    """Return a metric as people read it: a count in full, and any other to six digits."""
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def phase(run: Object) -> Phase:
    """Return the phase to show. A run that is to be retried is waiting, even before the controller has seen that."""
    is_retried = resources.is_to_be_retried(run) and not run["spec"].get("cancelled")
    return Phase.WAITING if is_retried else resources.phase_of(run)


def reason(run: Object) -> str:
    status = run.get("status", {})
    if (failure := status.get("failure")) and phase(run) is Phase.FAILED:
        return f"{failure['task']} failed first: {failure['cause']}; {status['message']}"
    return "retried" if phase(run) is not resources.phase_of(run) else str(status.get("message", ""))


def find(api: Api, stack: Stack, name: str, run_id: str | None = None) -> Object | None:
    """Return the job's run with this ID, or else its current or last one."""
    runs = api.list("Run", stack.namespace, stack.labels | {resources.NAME: name})
    if run_id is None:
        submission = api.get("Submission", name, stack.namespace) if runs else None
        return resources.newest(runs, submission["spec"]["runId"] if submission else None)
    by_id = {run["spec"]["runId"]: run for run in runs}
    if run_id not in by_id:
        raise MlyardError(f"{name} has no run {run_id!r}; {suggestion(run_id, by_id)}")
    return by_id[run_id]


def active(api: Api, stack: Stack) -> list[Object]:
    runs = api.list("Run", stack.namespace, stack.labels)
    return [run for run in runs if phase(run) in (Phase.WAITING, Phase.RUNNING)]


def submit(api: Api, objects: Sequence[Object], commit: str | None) -> None:
    """Create a job's objects so that no update knows them. All go with the first, its Submission."""
    facts = {resources.OWNER: _user(api)} | ({resources.COMMIT: commit} if commit else {})
    owners: list[Object] = []
    for obj in objects:
        metadata = obj["metadata"] | {
            "labels": resources.labels_of(obj) | {resources.SUBMITTED: "true"},
            "annotations": resources.annotations_of(obj) | facts,
            "ownerReferences": owners,
        }
        try:
            made = api.create(obj | {"metadata": metadata})
        except ApiError as error:
            if owners:
                api.delete(objects[0])
            fix = "Deploy the stack with `mlyard up` first." if error.status == 404 else ""
            raise MlyardError(f"The cluster refuses the job: {error} {fix}".strip()) from None
        owners = owners or [{key: made[key] for key in ("apiVersion", "kind")} | _identity(made)]


def cancel(api: Api, runs: Sequence[Object]) -> None:
    """Return once their GPUs are free."""
    for run in runs:
        api.patch(run, {"spec": {"cancelled": True}})
    _until(lambda: all(_is_stopped(api, run) for run in runs), "has not stopped every pod yet")


def retry(api: Api, run: Object) -> None:
    name, namespace = run["spec"]["submission"], run["metadata"]["namespace"]
    if api.get("Submission", name, namespace) is None:
        raise MlyardError(f"{name} is no longer deployed. Put its spec back and run `mlyard up` first.")
    if phase(run) not in (Phase.FAILED, Phase.CANCELLED):
        again = f" To run it anew, use `mlyard rerun {name}`." if phase(run) is Phase.SUCCEEDED else ""
        raise MlyardError(f"{name} is {phase(run)}, and only a failed or cancelled run can be retried.{again}")
    count = run["spec"].get("retried", 0) + 1
    api.patch(run, {"spec": {"retried": count, "cancelled": None}})
    _until(lambda: _read(api, run).get("status", {}).get("retried") == count, "has not started it yet")


def _result(run: Object) -> Object:
    result: Object = run.get("status", {}).get("result", {})
    return result


def _identity(obj: Object) -> Object:
    return {key: obj["metadata"][key] for key in ("name", "uid")}


def _read(api: Api, run: Object) -> Object:
    return api.get("Run", run["metadata"]["name"], run["metadata"]["namespace"]) or run


def _is_stopped(api: Api, run: Object) -> bool:
    labels = resources.run_labels(run)
    alive = api.list("Pod", run["metadata"]["namespace"], labels, fields="status.phase!=Succeeded,status.phase!=Failed")
    return resources.phase_of(_read(api, run)).ended and not alive


def _until(is_done: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_THE_CONTROLLER
    while not is_done():
        if time.monotonic() > deadline:
            raise MlyardError(f"The request is stored, but the controller {otherwise}. See `mlyard status`.")
        time.sleep(0.5)


def _user(api: Api) -> str:
    """Ask the cluster who this is. A shared login says less than the name on this machine, so both are kept."""
    try:
        known = api.create({"kind": "SelfSubjectReview", "metadata": {}})["status"]["userInfo"]["username"]
    except ApiError:
        return getpass.getuser()
    return str(known) if known == getpass.getuser() else f"{getpass.getuser()} ({known})"
