"""Tell a task's result from the end of its log.

Both arrive as the container's termination message. The kubelet puts there what the program wrote to its result file
or, if it wrote nothing and failed, the end of its log, and does not say which.
"""

import functools
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import logs, pods
from mlyard.errors import MlyardError

# The kubelet's limits, from Kubernetes' pkg/kubelet/container/runtime.go.
_LOG_LINES, _LOG_BYTES = 80, 2048
_CONTAINER_BYTES, _POD_BYTES = 4096, 12288
# In a pod of many containers, the kubelet keeps less than _LOG_BYTES for each.
_SHORTEST_CUT = 1024
# With any other reason the program never ran, and the message is the container runtime's.
_REASONS_OF_A_PROGRAM = ("Completed", "Error", "OOMKilled")


class Message(NamedTuple):
    result: str
    """What the program wrote to its result file."""
    log: str
    """The last lines of a program that failed."""


def read(api: Api, pod: Object) -> Message | None:
    """Return what the pod's program left, or None if it has not ended, left nothing, or was given no result file."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    main: Object = next((each for each in statuses if each["name"] == resources.MAIN_CONTAINER), {})
    ended = main.get("state", {}).get("terminated", {})
    text = ended.get("message")
    if not (text and pods.has_result_file(pod) and ended.get("reason") in _REASONS_OF_A_PROGRAM):
        return None
    if ended["exitCode"] == 0:
        return Message(result=text, log="")
    log = _end_of_log(api, pod["metadata"]["namespace"], pod["metadata"]["name"], logs.attempt(pod))
    if log is None:
        return Message(result=text, log="") if pods.looks_like_a_result(text) else Message(result="", log=text)
    if _is_cut_from(log, text):
        return Message(result="", log=text)
    return Message(result=text, log=log[-_LOG_BYTES:])


def capacity(pod: Object) -> int:
    """Return how many bytes of a message the kubelet keeps."""
    containers = len(pod["spec"]["containers"]) + len(pod["spec"].get("initContainers", ()))
    return min(_CONTAINER_BYTES, _POD_BYTES // containers)


def _is_cut_from(log: str, text: str) -> bool:
    """Say whether the text is all of the log's last lines, or a piece as long as the kubelet cuts from them."""
    # Cutting by bytes can break a character at either end.
    kept = text.strip("\ufffd\n")
    is_cut = len(text.encode()) >= _SHORTEST_CUT and not pods.looks_like_a_result(text)
    return kept == log.strip("\ufffd\n") or (is_cut and kept in log)


@functools.lru_cache(maxsize=1000)
def _end_of_log(api: Api, namespace: str, name: str, container_id: object) -> str | None:
    """Return the last lines of the log, or None if it has gone. Each container is asked once."""
    pod = {"kind": "Pod", "metadata": {"name": name, "namespace": namespace}}
    try:
        lines = list(api.log(pod, container=resources.MAIN_CONTAINER, tailLines=str(_LOG_LINES)))
    except MlyardError:
        return None
    end = "\n".join(lines)[-_CONTAINER_BYTES:]
    return None if end.encode().startswith(logs.GONE) else end
