"""Record on a Run what people compare runs by: its arguments, its folder and its metrics."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.api.runs import Metric, Result, Run
from mlyard.cluster.files.run_folders import Folder
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions import failures, launching, termination_messages
from mlyard.controller.decisions.observed import Job

_ROLES_IN_ORDER = ("chief", "driver", "worker", "evaluator", "ps")
# Each failed pod costs a request for its log, and a whole group can fail at once.
_MOST_FAILED_PODS = 4
_LONGEST_QUOTE = 200
_MOST_NAMES = 5
# The API server holds larger whole numbers only roughly.
_LARGEST_EXACT = 2**53
_EXAMPLE = 'write one JSON object of numbers, such as {"accuracy": 0.98}'


class Parsed(NamedTuple):
    metrics: dict[str, float]
    problem: str = ""
    """Why some or all of the result file could not be used."""


def describe(job: Job, run: Run) -> Run:
    """Record the run's arguments and folder, which the next edit of the spec takes out of the Submission."""
    submission = job.declares(run)
    if submission is None or submission.spec.template is None or run.status.arguments is not None:
        return run
    template = launching.template_for(submission.spec, run)
    roles = {each["name"]: each for each in template["replicatedJobs"]}
    pod = roles[template["successPolicy"]["targetReplicatedJobs"][0]]["template"]["spec"]["template"]["spec"]
    main = next(each for each in pod["containers"] if each["name"] == resources.MAIN_CONTAINER)
    # Only the kubelet fills in `$(NAME)`, so no secret's value is among these.
    arguments = tuple(str(each).replace("$$", "$") for each in main.get("args", ()))
    folder = Folder.of_pod(pod, main)
    return run.with_status(arguments=arguments, folder=folder.stored() if folder else None)


def collect(job: Job, run: Run) -> Run:
    """Record the result of the first task that wrote one, in the last attempt in which any did."""
    if run.status.logs_saved:
        return run
    tasks = _ranked(job.pods_of(run.name))
    run = _with_node(run, tasks)
    for pod in tasks:
        message = termination_messages.read(job, pod)
        if message and message.result.strip():
            if not _may_replace(run.status.result, pod, tasks):
                return run
            parsed = parse(message.result, termination_messages.capacity(pod))
            metrics = tuple(Metric(name=name, value=value) for name, value in parsed.metrics.items())
            task, attempt = pods.short_name(pod), failures.attempt(pod)
            return run.with_status(result=Result(task=task, attempt=attempt, metrics=metrics, problem=parsed.problem))
    return run


def logs_to_read(its_pods: Sequence[Object]) -> list[Object]:
    """Return the failed pods whose logs tell their results and failures apart."""
    chosen = [pod for pod in _ranked(its_pods) if pods.phase(pod) == "Failed"][:_MOST_FAILED_PODS]
    if first := failures.first_to_fail(its_pods):
        chosen.append(first)
    return [pod for pod in chosen if termination_messages.needs_the_log(pod)]


def parse(text: str, capacity: int) -> Parsed:
    """Return the finite numbers of a result file, of which the kubelet kept `capacity` bytes at most."""
    try:
        written = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        if len(text.encode()) >= capacity:
            return Parsed({}, f"it is over {capacity} bytes; write fewer numbers, and put the rest in MLYARD_RUN_DIR")
        quote = f"`{text.strip()}`" if len(text) <= _LONGEST_QUOTE else "it"
        return Parsed({}, f"{quote} is not a JSON object; {_EXAMPLE}")
    numbers = {name: _finite(value) for name, value in written.items() if name and name.isprintable()}
    metrics = {name: number for name, number in numbers.items() if number is not None}
    left_out = [json.dumps(name) for name in written if name not in metrics]
    if not left_out:
        return Parsed(metrics)
    names = ", ".join(left_out[:_MOST_NAMES])
    if len(left_out) > _MOST_NAMES:
        names += f" and {len(left_out) - _MOST_NAMES} more"
    return Parsed(metrics, f"left out {names}: a metric is a finite number with a printable name")


def _finite(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    if not math.isfinite(number):
        return None
    return value if abs(number) <= _LARGEST_EXACT else number


def _ranked(its_pods: Sequence[Object]) -> list[Object]:
    """Order tasks by whose result counts. A worker that rejoins has several pods, of which the newest comes first."""
    tasks = [pod for pod in its_pods if not pods.is_executor(pod)]
    tasks.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
    return sorted(tasks, key=_rank)


def _rank(pod: Object) -> tuple[int, bool, int, str, int]:
    role = pods.role(pod) or ""
    place = _ROLES_IN_ORDER.index(role) if role in _ROLES_IN_ORDER else len(_ROLES_IN_ORDER)
    # Of an app, the instances that end it are those that never restart.
    restarts = pod["spec"].get("restartPolicy") != "Never"
    return -failures.attempt(pod), restarts, place, role, pods.index(pod)


def _may_replace(known: Result | None, pod: Object, tasks: list[Object]) -> bool:
    """Keep a task's result from being replaced by a lesser task's only because its own pod was deleted first."""
    if known is None:
        return True
    if known.attempt != failures.attempt(pod):
        return known.attempt < failures.attempt(pod)
    return known.task in map(pods.short_name, tasks)


def _with_node(run: Run, tasks: list[Object]) -> Run:
    folder = run.status.folder
    node = tasks[0]["spec"].get("nodeName") if tasks else None
    if folder and node and "hostPath" in folder["source"] and "node" not in folder:
        return run.with_status(folder=folder | {"node": node})
    return run
