"""Record on a Run what people compare runs by: its arguments, its folder and its metrics."""

import json
import math
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.files.run_folders import Folder
from mlyard.cluster.workloads import pods
from mlyard.controller import failure_logs, launching, records, termination_messages

_ROLES_IN_ORDER = ("chief", "driver", "worker", "evaluator", "ps")
# Each failed pod costs a request for its log, and a whole group can fail at once.
_MOST_FAILED_PODS = 4
_LONGEST_QUOTE = 200
_MOST_NAMES = 5
# The API server holds larger whole numbers only roughly.
_LARGEST_EXACT = 2**53
_EXAMPLE = 'write one JSON object of numbers, such as {"accuracy": 0.98}'


class Result(NamedTuple):
    metrics: dict[str, float]
    problem: str = ""
    """Why some or all of the result file could not be used."""


def describe(api: Api, wanted: Object, run: Object) -> None:
    """Record the run's arguments and folder, which the next edit of the spec takes out of the Submission."""
    if "template" not in wanted or "arguments" in run.get("status", {}):
        return
    template = launching.template_for(wanted, run)
    roles = {each["name"]: each for each in template.get("replicatedJobs", ())}
    deciding = roles.get(template["successPolicy"]["targetReplicatedJobs"][0])
    if deciding is None:
        return
    pod = deciding["template"]["spec"]["template"]["spec"]
    main = next(each for each in pod["containers"] if each["name"] == resources.MAIN_CONTAINER)
    # Only the kubelet fills in `$(NAME)`, so no secret's value is among these.
    arguments = [str(each).replace("$$", "$") for each in main.get("args", ())]
    folder = Folder.of_pod(pod, main)
    records.update(api, run, arguments=arguments, folder=folder.stored() if folder else None)


def collect(api: Api, run: Object, its_pods: list[Object]) -> None:
    """Record the result of the first task that wrote one, in the last attempt in which any did."""
    tasks = sorted((pod for pod in its_pods if resources.EXECUTOR_ID not in resources.labels_of(pod)), key=_rank)
    _record_node(api, run, tasks)
    failed = [pod["metadata"]["name"] for pod in tasks if pod.get("status", {}).get("phase") == "Failed"]
    passed_over = set(failed[_MOST_FAILED_PODS:])
    for pod in tasks:
        message = None if pod["metadata"]["name"] in passed_over else termination_messages.read(api, pod)
        if message and message.result.strip():
            if _may_replace(run["status"].get("result"), pod, tasks):
                result = parse(message.result, termination_messages.capacity(pod))
                records.update(api, run, result=_stored(result, pod))
            return


def parse(text: str, capacity: int) -> Result:
    """Return the finite numbers of a result file, of which the kubelet kept `capacity` bytes at most."""
    try:
        written = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        if len(text.encode()) >= capacity:
            return Result({}, f"it is over {capacity} bytes; write fewer numbers, and put the rest in MLYARD_RUN_DIR")
        quote = f"`{text.strip()}`" if len(text) <= _LONGEST_QUOTE else "it"
        return Result({}, f"{quote} is not a JSON object; {_EXAMPLE}")
    numbers = {name: _finite(value) for name, value in written.items() if name and name.isprintable()}
    metrics = {name: number for name, number in numbers.items() if number is not None}
    left_out = [json.dumps(name) for name in written if name not in metrics]
    if not left_out:
        return Result(metrics)
    names = ", ".join(left_out[:_MOST_NAMES])
    if len(left_out) > _MOST_NAMES:
        names += f" and {len(left_out) - _MOST_NAMES} more"
    return Result(metrics, f"left out {names}: a metric is a finite number with a printable name")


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


def _rank(pod: Object) -> tuple[int, bool, int, str, int, float]:
    """Order tasks by whose result counts. Of an app, the instances that end it are those that never restart."""
    role = pods.role(pod) or ""
    place = _ROLES_IN_ORDER.index(role) if role in _ROLES_IN_ORDER else len(_ROLES_IN_ORDER)
    restarts = pod["spec"].get("restartPolicy") != "Never"
    # A worker that rejoins has several pods, of which the newest counts.
    age = resources.seconds_since(pod["metadata"]["creationTimestamp"])
    return -failure_logs.attempt(pod), restarts, place, role, pods.index(pod), age


def _may_replace(known: Object | None, pod: Object, tasks: list[Object]) -> bool:
    """Keep a task's result from being replaced by a lesser task's only because its own pod was deleted first."""
    if known is None:
        return True
    if known["attempt"] != failure_logs.attempt(pod):
        return bool(known["attempt"] < failure_logs.attempt(pod))
    return known["task"] in map(pods.short_name, tasks)


def _stored(result: Result, pod: Object) -> Object:
    # A list keeps the program's order, and a patch replaces it whole.
    metrics = [{"name": name, "value": value} for name, value in result.metrics.items()]
    source = {"task": pods.short_name(pod), "attempt": failure_logs.attempt(pod)}
    return source | {"metrics": metrics, "problem": result.problem}


def _record_node(api: Api, run: Object, tasks: list[Object]) -> None:
    folder = run["status"].get("folder")
    node = tasks[0]["spec"].get("nodeName") if tasks else None
    if folder and node and "hostPath" in folder["source"] and "node" not in folder:
        records.update(api, run, folder=folder | {"node": node})
