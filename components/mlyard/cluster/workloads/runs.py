"""List, submit, cancel and retry a job's runs."""

import dataclasses
import getpass
import time
from collections.abc import Callable, Iterable, Sequence

from mlyard.api import Object, Phase, resources
from mlyard.api.runs import Run, newest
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


def history(runs: Iterable[Run]) -> tuple[PastRun, ...]:
    """Return the runs, the newest first."""
    return tuple(_past(run) for run in sorted(runs, key=lambda run: -run.spec.number))


def _past(run: Run) -> PastRun:
    status, seconds, folder = run.status, run.seconds_run(resources.now()), Folder.of_run(run)
    return PastRun(
        run_id=run.spec.run_id,
        commit=run.metadata.annotations.get(resources.COMMIT),
        owner=run.metadata.annotations.get(resources.OWNER),
        outcome=str(phase(run)),
        started_at=resources.stamp(status.started_at) if status.started_at else None,
        seconds=round(seconds),
        gpu_hours=round(run.gpu_seconds(resources.now()) / 3600, 4),
        reason=explanation(run),
        arguments=status.arguments or (),
        folder=folder.path if folder else None,
        metrics={each.name: each.value for each in status.result.metrics} if status.result else {},
        result_problem=status.result.problem if status.result else "",
    )


def metric_names(past: Iterable[PastRun]) -> list[str]:
    """Return the names of all these runs' metrics, in the order in which they first appear."""
    return list(dict.fromkeys(name for run in past for name in run.metrics))


def figure(value: float | None) -> str:
    """Return a metric as people read it: a count in full, and any other to six digits."""
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def phase(run: Run) -> Phase:
    """Return the phase to show. A run that is to be retried is waiting, even before the controller has seen that."""
    return Phase.WAITING if run.is_to_be_retried and not run.spec.cancelled else run.phase


def explanation(run: Run) -> str:
    if phase(run) is not run.phase:
        return "retried"
    if (failure := run.status.failure) and run.phase is Phase.FAILED:
        return f"{failure.task} failed first: {failure.cause}; {run.status.message}"
    return run.status.message


def current(runs: Sequence[Run], declared: str | None) -> Run | None:
    """Return the run that a Submission with this ID stands for, or the protected one that goes on in its place."""
    held = (run for run in runs if run.status.protected and run.is_going and run.spec.declared != declared)
    return next(held, None) or newest(runs, declared)


def find(api: Api, stack: Stack, name: str, run_id: str | None = None) -> Run | None:
    """Return the job's run with this ID, or else its current or last one."""
    runs = Run.parse_all(api.list("Run", stack.namespace, stack.labels | {resources.NAME: name}))
    if run_id is None:
        submission = api.get("Submission", name, stack.namespace) if runs else None
        return current(runs, submission["spec"]["runId"] if submission else None)
    by_id = {run.spec.run_id: run for run in runs}
    if run_id not in by_id:
        raise MlyardError(f"{name} has no run {run_id!r}; {suggestion(run_id, by_id)}")
    return by_id[run_id]


def active(api: Api, stack: Stack) -> list[Run]:
    runs = Run.parse_all(api.list("Run", stack.namespace, stack.labels))
    return [run for run in runs if phase(run) in (Phase.WAITING, Phase.RUNNING)]


def submit(api: Api, objects: Sequence[Object], commit: str | None) -> None:
    """Create a job's objects so that no update knows them. All go with the first, its Submission."""
    facts = {resources.OWNER: user(api)} | ({resources.COMMIT: commit} if commit else {})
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


def cancel(api: Api, runs: Sequence[Run]) -> None:
    """Return once their GPUs are free."""
    for run in runs:
        api.patch(run.reference(), {"spec": {"cancelled": True}})
    _until(lambda: all(_is_stopped(api, run) for run in runs), "has not stopped every pod yet")


def retry(api: Api, run: Run) -> None:
    name, namespace = run.spec.submission, run.metadata.namespace
    if api.get("Submission", name, namespace) is None:
        raise MlyardError(f"{name} is no longer deployed. Put its spec back and run `mlyard up` first.")
    if phase(run) not in (Phase.FAILED, Phase.CANCELLED):
        again = f" To run it anew, use `mlyard rerun {name}`." if phase(run) is Phase.SUCCEEDED else ""
        raise MlyardError(f"{name} is {phase(run)}, and only a failed or cancelled run can be retried.{again}")
    count = run.spec.retried + 1
    api.patch(run.reference(), {"spec": {"retried": count, "cancelled": None}})
    _until(lambda: _read(api, run).status.retried == count, "has not started it yet")


def _identity(obj: Object) -> Object:
    return {key: obj["metadata"][key] for key in ("name", "uid")}


def _read(api: Api, run: Run) -> Run:
    stored = api.get("Run", run.name, run.metadata.namespace)
    return Run.parse(stored) if stored else run


def _is_stopped(api: Api, run: Run) -> bool:
    labels = resources.run_labels(run.spec.submission, run.spec.run_id)
    alive = api.list("Pod", run.metadata.namespace, labels, fields="status.phase!=Succeeded,status.phase!=Failed")
    return _read(api, run).status.has_ended and not alive


def _until(is_done: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _SECONDS_FOR_THE_CONTROLLER
    while not is_done():
        if time.monotonic() > deadline:
            raise MlyardError(f"The request is stored, but the controller {otherwise}. See `mlyard status`.")
        time.sleep(0.5)


def user(api: Api) -> str:
    """Ask the cluster who this is. A shared login says less than the name on this machine, so both are kept."""
    try:
        known = api.create({"kind": "SelfSubjectReview", "metadata": {}})["status"]["userInfo"]["username"]
    except ApiError:
        return getpass.getuser()
    return str(known) if known == getpass.getuser() else f"{getpass.getuser()} ({known})"
