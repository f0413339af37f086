"""Tell a task's result from the end of its log.

Both arrive as the container's termination message. The kubelet puts there what the program wrote to its result file
or, if it wrote nothing and failed, the end of its log, and does not say which.
"""

from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.cluster.workloads import pods
from mlyard.controller.decisions.observed import Job

# The kubelet's limits, from Kubernetes' pkg/kubelet/container/runtime.go.
LOG_LINES, _LOG_BYTES = 80, 2048
CONTAINER_BYTES, _POD_BYTES = 4096, 12288
# In a pod of many containers, the kubelet keeps less than _LOG_BYTES for each.
_SHORTEST_CUT = 1024
# With any other reason the program never ran, and the message is the container runtime's.
_REASONS_OF_A_PROGRAM = ("Completed", "Error", "OOMKilled")


class Message(NamedTuple):
    result: str
    """What the program wrote to its result file."""
    log: str
    """The last lines of a program that failed."""


def needs_the_log(pod: Object) -> bool:
    """Say whether only the pod's log can tell what its message is."""
    ended = _end_with_a_message(pod)
    return ended is not None and ended["exitCode"] != 0


def read(job: Job, pod: Object) -> Message | None:
    """Return what the pod's program left, or None if it left nothing or its log was not read."""
    if (ended := _end_with_a_message(pod)) is None:
        return None
    text = ended["message"]
    if ended["exitCode"] == 0:
        return Message(result=text, log="")
    if pod["metadata"]["name"] not in job.log_ends:
        return None
    log = job.log_ends[pod["metadata"]["name"]]
    if log is None:
        return Message(result=text, log="") if pods.looks_like_a_result(text) else Message(result="", log=text)
    if _is_cut_from(log, text):
        return Message(result="", log=text)
    return Message(result=text, log=log[-_LOG_BYTES:])


def capacity(pod: Object) -> int:
    """Return how many bytes of a message the kubelet keeps."""
    containers = len(pod["spec"]["containers"]) + len(pod["spec"].get("initContainers", ()))
    return min(CONTAINER_BYTES, _POD_BYTES // containers)


def _is_cut_from(log: str, text: str) -> bool:
    """Say whether the text is all of the log's last lines, or a piece as long as the kubelet cuts from them."""
    # Cutting by bytes can break a character at either end.
    kept = text.strip("\ufffd\n")
    is_cut = len(text.encode()) >= _SHORTEST_CUT and not pods.looks_like_a_result(text)
    return kept == log.strip("\ufffd\n") or (is_cut and kept in log)


def _end_with_a_message(pod: Object) -> Object | None:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    main: Object = next((each for each in statuses if each["name"] == resources.MAIN_CONTAINER), {})
    ended: Object = main.get("state", {}).get("terminated", {})
    has_run = pods.has_result_file(pod) and ended.get("reason") in _REASONS_OF_A_PROGRAM
    return ended if has_run and ended.get("message") else None
