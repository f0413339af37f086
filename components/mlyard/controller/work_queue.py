"""Run passes on a few threads: one at a time for each key, and again if that key was asked for meanwhile."""

import heapq
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from mlyard.controller import metrics
from mlyard.controller.applying import NotLeaderError
from mlyard.controller.loops import Outcome
from mlyard.errors import MlyardError

K = TypeVar("K", bound=Hashable)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
# A change may be what mends a failing object, so it cuts a long pause down to this.
_PAUSE_AFTER_A_CHANGE = 2
# A pass's own writes ask for the next pass. By then, the watches should have delivered all of them.
_SECONDS_FOR_ECHOES = 0.1
# On a large and busy cluster, passes over all nodes would otherwise follow each other without end.
_SHARE_OF_A_CPU, _LONGEST_GAP = 0.03, 1.5
# A timer stands still while its machine sleeps, and the clock does not.
_LONGEST_TIMER = 600

logger = logging.getLogger(__name__)


class WorkQueue(Generic[K]):
    def __init__(self, name: str, make_pass: Callable[[K], Outcome], *, gap: float = 0) -> None:
        """`gap` is the least time between two passes for one key, in which changes pile up."""
        self._name, self._make_pass, self._gap = name, make_pass, gap
        self._changed = threading.Condition()
        self._heap: list[tuple[float, int, K]] = []
        self._order = itertools.count()
        self._due: dict[K, float] = {}
        self._running: dict[K, bool] = {}
        """For each key whose pass is being made, whether it was asked for since."""
        self._not_before: dict[K, float] = {}
        self._pauses: dict[K, float] = {}

    def start(self, threads: int) -> None:
        for _ in range(threads):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def add(self, key: K) -> None:
        with self._changed:
            if key in self._running:
                self._running[key] = True
            else:
                self._schedule(key, max(time.monotonic(), self._not_before.get(key, 0)))

    def _schedule(self, key: K, at: float) -> None:
        if at < self._due.get(key, math.inf):
            self._due[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))
            self._changed.notify()

    def _work(self) -> None:
        while True:
            key = self._next()
            began = time.thread_time()
            outcome = self._try(key)
            self._finish(key, outcome, time.thread_time() - began)

    def _next(self) -> K:
        with self._changed:
            while True:
                wait = self._heap[0][0] - time.monotonic() if self._heap else None
                if wait is None or wait > 0:
                    self._changed.wait(wait)
                    continue
                at, _, key = heapq.heappop(self._heap)
                # An entry stays in the heap when an earlier one takes its place.
                if self._due.get(key) == at:
                    del self._due[key]
                    self._running[key] = False
                    self._changed.notify()
                    return key

    def _try(self, key: K) -> Outcome:
        try:
            with metrics.PASSES.labels(self._name).time():
                return self._make_pass(key)
        except NotLeaderError:
            return Outcome()
        except Exception as error:
            facts = {"loop": self._name, "key": key, "error": str(error)}
            logger.warning("a pass failed", extra=facts, exc_info=not isinstance(error, MlyardError))
            return Outcome(failed=True)

    def _finish(self, key: K, outcome: Outcome, cpu_seconds: float) -> None:
        with self._changed:
            now, wait, gap = time.monotonic(), outcome.look_again, self._gap
            if gap:
                gap = min(max(gap, cpu_seconds / _SHARE_OF_A_CPU), _LONGEST_GAP)
            if outcome.failed:
                metrics.FAILURES.labels(self._name).inc()
                pause = self._pauses[key] = min(self._pauses.get(key, _FIRST_PAUSE / 2) * 2, _LONGEST_PAUSE)
                wait, gap = min(wait, pause), min(pause, _PAUSE_AFTER_A_CHANGE)
            else:
                self._pauses.pop(key, None)
            if gap:
                self._not_before[key] = now + gap
            else:
                self._not_before.pop(key, None)
            if self._running.pop(key):
                self._schedule(key, now + max(gap, _SECONDS_FOR_ECHOES))
            elif wait < math.inf:
                self._schedule(key, now + min(max(wait, gap), _LONGEST_TIMER))
