"""Read and save the logs of a run's pods. A log that cannot be had never holds up a run."""

import collections
import contextlib
import functools

from mlyard.api import Object, resources
from mlyard.api.runs import Run
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.workloads import logs, pods
from mlyard.controller.decisions import termination_messages
from mlyard.errors import MlyardError

# All saved logs of a run share one ConfigMap, which holds 1 MiB.
_MOST_AT_ONCE = 14
_LAST_LINES = 20


class PodLogs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._saved = collections.deque[tuple[object, bool]](maxlen=2000)
        self._end_once = functools.lru_cache(maxsize=1000)(self._end)

    def end(self, pod: Object) -> str | None:
        """Return as much of an ended pod's log as the kubelet would copy, or None if it has gone."""
        return self._end_once(pod["metadata"]["namespace"], pod["metadata"]["name"], logs.attempt(pod))

    def last_lines(self, pod: Object) -> str:
        return pods.plain(self._tail(pod, _LAST_LINES) or "")

    def save(self, run: Run, its_pods: list[Object]) -> None:
        """Save the end of each log: once while its pod runs, and once after it has ended."""
        due = [pod for pod in its_pods if logs.attempt(pod) and _key(pod) not in self._saved][:_MOST_AT_ONCE]
        texts: dict[str, str] = {}
        for pod in sorted(due, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            with contextlib.suppress(MlyardError):
                texts |= logs.packed(self._api, pod)
        if texts:
            metadata = run.child_metadata() | {"name": resources.logs_name(run.name)}
            store = {"kind": "ConfigMap", "metadata": metadata, "binaryData": texts}
            with contextlib.suppress(ApiError):
                if not self._api.create(store, exist_ok=True):
                    self._api.patch(store, {"binaryData": texts})
        self._saved.extend(map(_key, due))

    def _end(self, namespace: str, name: str, container_id: object) -> str | None:
        pod = {"kind": "Pod", "metadata": {"name": name, "namespace": namespace}}
        text = self._tail(pod, termination_messages.LOG_LINES)
        return None if text is None else text[-termination_messages.CONTAINER_BYTES :]

    def _tail(self, pod: Object, lines: int) -> str | None:
        try:
            text = "\n".join(self._api.log(pod, container=resources.MAIN_CONTAINER, tailLines=str(lines)))
        except MlyardError:
            return None
        return None if text.encode().startswith(logs.GONE) else text


def _key(pod: Object) -> tuple[object, bool]:
    return logs.attempt(pod), pods.has_ended(pod)
