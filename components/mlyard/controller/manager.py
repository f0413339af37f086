"""Put the cache, the loops and their threads together."""

import threading

from mlyard.cluster.api import Api
from mlyard.cluster.leases import Lease
from mlyard.controller import cache
from mlyard.controller.cache import Cache
from mlyard.controller.decisions.admission import Name
from mlyard.controller.loops import Loops, Outcome
from mlyard.controller.triggers import Triggers
from mlyard.controller.work_queue import WorkQueue

# A pass mostly waits: for the API server, a log or a webhook.
_JOB_THREADS, _SERVER_THREADS, _POOL_THREADS = 16, 2, 2
# These passes look at every node, and changes come in bursts.
_SERVER_GAP, _POOL_GAP, _ADMISSION_GAP = 0.2, 0.5, 0.2


class Manager:
    """Runs the controller. A standby keeps its cache warm, and makes no passes."""

    def __init__(self, api: Api, lease: Lease, *, has_pools: bool) -> None:
        self._api, self._lease = api, lease
        self.cache = Cache(cache.WATCHED | cache.WATCHED_FOR_POOLS if has_pools else cache.WATCHED)
        self._loops = Loops(api, self.cache, self, lease.is_held)
        self._jobs = WorkQueue("runs", self._job_pass)
        self._servers = WorkQueue("servers", self._server_pass, gap=_SERVER_GAP)
        self._pools = WorkQueue("pools", self._pool_pass, gap=_POOL_GAP)
        self._admission = WorkQueue("admission", self._admission_pass, gap=_ADMISSION_GAP)
        self._triggers = Triggers(self.cache, self._loops.admissions, self)

    def is_ready(self) -> bool:
        return self.cache.healthy >= self.cache.selectors.keys()

    def run(self, stopping: threading.Event) -> None:
        cache.keep_watching(self._api, self.cache)
        while not self.cache.loaded >= self.cache.selectors.keys():
            if stopping.wait(0.1):
                return
        self._jobs.start(_JOB_THREADS)
        self._servers.start(_SERVER_THREADS)
        self._pools.start(_POOL_THREADS)
        self._admission.start(1)
        self._lease.keep(stopping, self._take_over)

    def job(self, key: Name) -> None:
        if self._lease.is_held():
            self._jobs.add(key)

    def server(self, key: Name) -> None:
        if self._lease.is_held():
            self._servers.add(key)

    def pool(self, name: str) -> None:
        if self._lease.is_held():
            self._pools.add(name)

    def admission(self) -> None:
        if self._lease.is_held():
            self._admission.add(None)

    def _take_over(self) -> None:
        self._loops.admissions.clear()
        self._triggers.everything()

    def _job_pass(self, key: Name) -> Outcome:
        return self._loops.job(key) if self._lease.is_held() else Outcome()

    def _server_pass(self, key: Name) -> Outcome:
        return self._loops.server(key) if self._lease.is_held() else Outcome()

    def _pool_pass(self, name: str) -> Outcome:
        return self._loops.pool(name) if self._lease.is_held() else Outcome()

    def _admission_pass(self, _: None) -> Outcome:
        return self._loops.admission() if self._lease.is_held() else Outcome()
