"""Run the controller: `python -m mlyard.controller HEALTH_URL`.

kopf only watches. It keeps no state on the objects, since Pulumi owns the Submissions and Runs hold all that matters.
"""

import asyncio
import logging
import sys
from collections.abc import Mapping
from typing import Any

import kopf

from mlyard.cluster.api import Api
from mlyard.controller import runs
from mlyard.errors import MlyardError
from mlyard.spec import resources

_LONGEST_PAUSE_SECONDS = 10

logger = logging.getLogger("mlyard")


class Passes:
    """Runs one pass at a time for each Submission, and another if anything changed during it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._changed: set[tuple[str, str]] = set()
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    def request(self, key: tuple[str, str]) -> None:
        self._changed.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._until_settled(key))

    async def _until_settled(self, key: tuple[str, str]) -> None:
        pause = 0.25
        while key in self._changed:
            self._changed.discard(key)
            try:
                if await asyncio.to_thread(runs.reconcile, self._api, *key):
                    continue
                pause = 1
            except Exception as error:
                logger.warning("%s/%s: %s", *key, error, exc_info=not isinstance(error, MlyardError))
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            self._changed.add(key)
            await asyncio.sleep(pause)
        del self._tasks[key]


def main() -> None:
    passes = Passes(Api(None))

    @kopf.on.login()
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments)

    @kopf.on.event(resources.API_VERSION, "submissions")
    async def submission_changed(namespace: str | None, name: str, **_: Any) -> None:
        passes.request((str(namespace), name))

    @kopf.on.event(resources.API_VERSION, "runs", labels={resources.NAME: kopf.PRESENT})
    @kopf.on.event(resources.JOBSET_API_VERSION, "jobsets", labels={resources.RUN_ID: kopf.PRESENT})
    async def run_changed(namespace: str | None, labels: Mapping[str, str], **_: Any) -> None:
        passes.request((str(namespace), labels[resources.NAME]))

    settings = kopf.OperatorSettings()
    # Each of these would need rights that the controller otherwise does without.
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # A watch that a load balancer drops in silence would otherwise never be renewed.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    kopf.configure(quiet=True)
    kopf.run(settings=settings, clusterwide=True, standalone=True, liveness_endpoint=sys.argv[1])


if __name__ == "__main__":
    main()
