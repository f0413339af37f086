"""Wait for servers inside the Pulumi program.

The provider's own wait knows only success, so it would sit out ten minutes on a bad image. It would also hold one of
the engine's few parallel slots for each server.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable

import pulumi

from mlyard.cluster.api import Api
from mlyard.cluster.workloads import rollouts

_SHORTEST_PAUSE_SECONDS = 0.1
# Polling a large namespace must leave most of the program's time for its resources.
_PAUSE_FOR_EACH_SECOND_OF_POLLING = 4


class Waiter:
    """Serves any number of waits from one poll."""

    def __init__(self, api: Api) -> None:
        self._watch = rollouts.Watch(api)
        self._waits: dict[rollouts.Workload, asyncio.Future[None]] = {}
        self._poller: asyncio.Task[None] | None = None
        self._said = ""
        self._next_poll = 0.0
        self._woken = asyncio.Event()
        self.waited: dict[rollouts.Workload, float] = {}
        """The seconds that each took, of those that were not ready at once."""
        self._since: dict[rollouts.Workload, float] = {}

    async def until_ready(self, workloads: Iterable[rollouts.Workload]) -> None:
        waits = [self._waits.setdefault(each, asyncio.Future()) for each in workloads]
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        await asyncio.gather(*waits)

    def wake(self) -> None:
        """Cut the current pause short, or else the next. A poll that was slowed by other work earns a long one."""
        self._woken.set()

    async def _poll(self) -> None:
        while self._waits:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), self._next_poll - time.monotonic())
            self._woken.clear()
            asked, started = set(self._waits), time.monotonic()
            try:
                pending = await asyncio.to_thread(self._watch.pending, asked)
            except Exception as error:
                for workload in error.workloads if isinstance(error, rollouts.CannotStartError) else asked:
                    self._waits.pop(workload).set_exception(error)
                continue
            for workload in asked - pending.keys():
                if workload in self._since:
                    self.waited[workload] = time.monotonic() - self._since.pop(workload)
                self._waits.pop(workload).set_result(None)
            self._since = dict.fromkeys(pending, time.monotonic()) | self._since
            if (news := rollouts.described(pending)) != self._said:
                self._said = news
                pulumi.log.info(news, ephemeral=True)
            self._next_poll = time.monotonic() + self._pause(time.monotonic() - started)

    def _pause(self, polled_for: float) -> float:
        """Look again soon while a wait is young, since many end at once."""
        now = time.monotonic()
        youngest = now - max(self._since.values(), default=now)
        pause = min(_SHORTEST_PAUSE_SECONDS + youngest / 2, rollouts.POLL_SECONDS) if self._since else 0
        return max(pause, polled_for * _PAUSE_FOR_EACH_SECOND_OF_POLLING)
