"""Save which task of a run failed first, and its pods' logs, before the pods are deleted."""

import collections
import contextlib
import dataclasses

from mlyard.api import Object, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.workloads import logs, pods
from mlyard.controller import records, termination_messages
from mlyard.errors import MlyardError

_ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
# All saved logs of a run share one ConfigMap, which holds 1 MiB.
_FIRST_OF_EACH_ROLE = 4
_MOST_AT_ONCE = 14

_saved = collections.deque[tuple[object, bool]](maxlen=2000)


def first_failure(api: Api, its_pods: list[Object]) -> Object | None:
    """Describe the task that failed first. Pods that were stopped because of it are passed over."""
    failed = [pod for pod in its_pods if _has_failed(pod) and not _is_executor(pod)]
    if not failed:
        return None
    # A worker among parameter servers is replaced, so only its last failure can have ended the run.
    has_servers = any(pods.role(each) == "ps" for each in its_pods)
    rejoining = [pod for pod in failed if has_servers and pods.role(pod) == "worker"]
    others = [pod for pod in failed if pod not in rejoining]
    pod = min(others, key=_when_and_how) if others else max(rejoining, key=_when_and_how)
    trouble = pods.trouble(pod) or pods.Trouble("failed", 0)
    if message := termination_messages.read(api, pod):
        trouble = dataclasses.replace(trouble, output=pods.plain(message.log))
    # Spark replaces executors, so only the driver's end is a failure. But theirs may be what led to it.
    for executor in filter(_is_executor, its_pods):
        if (its := pods.trouble(executor)) and its.cause.startswith("out of memory"):
            cause = f"{trouble.cause}, after {pods.short_name(executor)} ran {its.cause}"
            return failure(pod, dataclasses.replace(trouble, cause=cause))
    return failure(pod, trouble)


def failure(pod: Object, trouble: pods.Trouble) -> Object:
    return {"task": pods.short_name(pod), "cause": trouble.cause, "output": trouble.output, "attempt": attempt(pod)}


def attempt(pod: Object) -> int:
    """Return how often the pod's JobSet had restarted when it made the pod."""
    return int(resources.labels_of(pod).get(_ATTEMPT, 0))


def save_logs(api: Api, run: Object, its_pods: list[Object], *, all_will_go: bool) -> None:
    """Save the ends of the logs of pods that have ended or are about to."""
    due = [
        pod
        for pod in sorted(its_pods, key=lambda pod: (not _has_failed(pod), _place(pod)))
        if logs.attempt(pod) and _key(pod) not in _saved
        if all_will_go or pods.has_ended(pod) or resources.is_leaving(pod)
        if _place(pod) < _FIRST_OF_EACH_ROLE or pods.short_name(pod) == run["status"].get("failure", {}).get("task")
    ][:_MOST_AT_ONCE]
    texts: dict[str, str] = {}
    for pod in sorted(due, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        # A node that is down must not hold up the run.
        with contextlib.suppress(MlyardError):
            texts |= logs.packed(api, pod)
    if texts:
        metadata = records.owned_by(run) | {"name": resources.logs_name(run)}
        store = {"kind": "ConfigMap", "metadata": metadata, "binaryData": texts}
        with contextlib.suppress(ApiError):
            if not api.create(store, exist_ok=True):
                api.patch(store, {"binaryData": texts})
    _saved.extend(map(_key, due))


def _has_failed(pod: Object) -> bool:
    is_disrupted = resources.is_leaving(pod) or resources.condition(pod, "DisruptionTarget")
    return pod.get("status", {}).get("phase") == "Failed" and not is_disrupted


def _when_and_how(pod: Object) -> tuple[str, bool]:
    """Order failures by time. Within one second, a killed task comes before those that then lost their peer."""
    states = [each.get("state", {}).get("terminated") for each in pod["status"].get("containerStatuses", [])]
    ended: Object = next(filter(None, states), {})
    return ended.get("finishedAt") or "", ended.get("exitCode", 0) < 128


def _is_executor(pod: Object) -> bool:
    return resources.EXECUTOR_ID in resources.labels_of(pod)


def _place(pod: Object) -> int:
    """Return the pod's index from 0. Spark counts its executors from 1."""
    return pods.index(pod) - _is_executor(pod)


def _key(pod: Object) -> tuple[object, bool]:
    return logs.attempt(pod), pods.has_ended(pod)
