"""Run the controller: `python -m mlyard.controller HEALTH_URL --pools|--no-pools`.

kopf only watches. It keeps no state on the objects, since Pulumi owns the Submissions and Runs hold all that matters.
"""

import asyncio
import collections
import functools
import logging
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import kopf

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import pods
from mlyard.controller import metrics, pools, result_service, runs, scheduling_gates
from mlyard.errors import MlyardError

_LONGEST_PAUSE_SECONDS = 10
_Key = tuple[str, ...]

logger = logging.getLogger("mlyard")


class Passes:
    """Runs one pass at a time for each key: again if anything changed during it, and after the seconds it returns."""

    def __init__(self, reconcile: Callable[..., float], loop: str = "runs") -> None:
        self._reconcile = reconcile
        self._durations, self._failures = metrics.PASSES.labels(loop), metrics.FAILURES.labels(loop)
        self._changed: set[_Key] = set()
        self._tasks: dict[_Key, asyncio.Task[None]] = {}
        self._timers: dict[_Key, asyncio.TimerHandle] = {}

    def request(self, key: _Key) -> None:
        self._changed.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._until_settled(key))

    async def _until_settled(self, key: _Key) -> None:
        pause, wait = 0.125, math.inf
        while key in self._changed:
            self._changed.discard(key)
            try:
                with self._durations.time():
                    wait = await asyncio.to_thread(self._reconcile, *key)
            except Exception as error:
                logger.warning("%s: %s", "/".join(key) or "pools", error, exc_info=not isinstance(error, MlyardError))
                self._failures.inc()
                self._changed.add(key)
                await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE_SECONDS))
        if wait < math.inf:
            # A timer stands still while its machine sleeps, and the clock does not.
            self._timers[key] = asyncio.get_running_loop().call_later(min(wait, 600), self.request, key)
        del self._tasks[key]


def _watch_runs(passes: Passes) -> None:
    followers: dict[_Key, set[_Key]] = collections.defaultdict(set)

    @kopf.on.event(resources.API_VERSION, "submissions")
    async def submission_changed(namespace: str | None, name: str, spec: Mapping[str, Any], **_: Any) -> None:
        for earlier in spec.get("after", ()):
            followers[str(namespace), earlier].add((str(namespace), name))
        passes.request((str(namespace), name))

    @kopf.on.event(resources.API_VERSION, "runs", labels={resources.NAME: kopf.PRESENT})
    async def run_changed(namespace: str | None, labels: Mapping[str, str], **_: Any) -> None:
        key = (str(namespace), labels[resources.NAME])
        for each in (key, *followers.get(key, ())):
            passes.request(each)

    @kopf.on.event(resources.API_VERSION, "experiments", labels={resources.RUN_ID: kopf.PRESENT})
    @kopf.on.event(resources.API_VERSION, "trials", labels={resources.RUN_ID: kopf.PRESENT})
    @kopf.on.event(resources.JOBSET_API_VERSION, "jobsets", labels={resources.RUN_ID: kopf.PRESENT})
    @kopf.on.event("v1", "pods", labels={resources.RUN_ID: kopf.PRESENT}, when=lambda body, **_: _has_news(dict(body)))
    async def part_changed(namespace: str | None, labels: Mapping[str, str], **_: Any) -> None:
        passes.request((str(namespace), labels[resources.NAME]))


def _watch_gates(passes: Passes) -> None:
    @kopf.on.event("v1", "pods", labels={resources.INSTANCE: kopf.PRESENT, resources.NAME: kopf.PRESENT})
    async def instance_changed(namespace: str | None, labels: Mapping[str, str], **_: Any) -> None:
        passes.request((str(namespace), labels[resources.NAME]))


def _has_news(pod: resources.Object) -> bool:
    return pods.has_ended(pod) or resources.is_leaving(pod) or pods.trouble(pod) is not None


def _watch_pools(passes: Passes, of_runs: Passes) -> None:
    waiting: set[_Key] = set()
    nodes: dict[str, object] = {}

    @kopf.on.event(resources.API_VERSION, "pools")
    async def pool_changed(**_: Any) -> None:
        passes.request(())
        for key in waiting:
            of_runs.request(key)

    @kopf.on.event(resources.KUEUE_API_VERSION, "workloads", labels={resources.RUN_ID: kopf.PRESENT})
    async def workload_changed(
        event: kopf.RawEvent, namespace: str | None, labels: Mapping[str, str], **_: Any
    ) -> None:
        key = (str(namespace), labels[resources.NAME])
        is_waiting = event["type"] != "DELETED" and not usage.is_admitted(dict(event["object"]))
        (waiting.add if is_waiting else waiting.discard)(key)
        of_runs.request(key)
        passes.request(())

    @kopf.on.event("v1", "nodes")
    async def node_changed(event: kopf.RawEvent, name: str, **_: Any) -> None:
        # A node reports every few seconds, and mostly nothing that matters here.
        node = dict(event["object"])
        facts = (resources.labels_of(node), node["spec"], usage.usable(node))
        if nodes.pop(name, None) != facts or event["type"] == "DELETED":
            passes.request(())
        nodes.update({} if event["type"] == "DELETED" else {name: facts})

    @kopf.on.event("v1", "pods", when=lambda spec, **_: bool(usage.gpus_of(spec)))
    @kopf.on.event("apps/v1", "deployments", labels={resources.POOL: kopf.PRESENT})
    async def holder_changed(**_: Any) -> None:
        passes.request(())


def main() -> None:
    api = Api(None)
    passes = Passes(functools.partial(runs.reconcile, api))
    _watch_runs(passes)
    _watch_gates(Passes(functools.partial(scheduling_gates.reconcile, api), "instances"))
    if "--pools" in sys.argv:
        _watch_pools(Passes(lambda: math.inf if pools.reconcile(api) else 1, "pools"), passes)

    @kopf.on.login()
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments)

    settings = kopf.OperatorSettings()
    # Each of these would need rights that the controller otherwise does without.
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # A watch that a load balancer drops in silence would otherwise never be renewed.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    kopf.configure(quiet=True)
    metrics.serve(api)
    results, _ = result_service.serve(api)
    kopf.run(settings=settings, clusterwide=True, standalone=True, liveness_endpoint=sys.argv[1])
    results.stop(1)


if __name__ == "__main__":
    main()
