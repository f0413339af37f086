"""Let one process act at a time, by a Lease.

The client library's election keeps leading while a request hangs, and never hands a Lease over. Here each write asks
`is_held`, which runs out by the clock.
"""

import datetime
import logging
import threading
import time
from collections.abc import Callable

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError

NAME = "mlyard-controller"
REQUEST_SECONDS = 3

_RENEW_SECONDS = 3
# The leader stops well before another may begin, which leaves time for its last write to land.
_ACT_SECONDS, _LEASE_SECONDS = 8, 12

logger = logging.getLogger(__name__)
# A command sets up no logging, and would otherwise print these warnings bare.
logger.addHandler(logging.NullHandler())


class Lease:
    def __init__(
        self,
        api: Api,
        identity: str,
        clock: Callable[[], float] = time.monotonic,
        *,
        name: str = NAME,
        namespace: str = resources.SYSTEM_NAMESPACE,
    ) -> None:
        self._name, self._namespace = name, namespace
        self._api, self._identity, self._clock = api, identity, clock
        self._lease: Object | None = None
        self._held_until = 0.0
        self.terms = 0
        """How often this replica has begun to lead. Between two terms, however short the gap, it missed changes."""
        self._seen_at = 0.0
        """When the Lease last changed, by this replica's clock. The holder's clock may be wrong."""

    @property
    def holder(self) -> str | None:
        """Who had it when it was last read."""
        return self._lease["spec"].get("holderIdentity") if self._lease else None

    def is_held(self) -> bool:
        return self._clock() < self._held_until

    def keep(self, stopping: threading.Event, on_gain: Callable[[], None]) -> None:
        """Take the Lease when it is free and renew it, until `stopping` is set. Then hand it over."""
        while not stopping.is_set():
            terms = self.terms
            wait = self.step()
            if self.terms != terms:
                logger.info("leading", extra={"identity": self._identity})
                on_gain()
            stopping.wait(wait)
        self.release()

    def step(self) -> float:
        """Try once to take or renew the Lease. Return the seconds until the next try."""
        began = self._clock()
        try:
            if not self.is_held() and (left := self._seconds_until_free()) > 0:
                return min(left, _RENEW_SECONDS)
            self._write(self._identity)
        except MlyardError as error:
            logger.warning("cannot get the lease", extra={"error": str(error)})
            # The write may have landed all the same, so the next one starts from what is stored.
            self._reread()
            return 1
        if not self.is_held():
            self.terms += 1
        self._held_until = began + _ACT_SECONDS
        return _RENEW_SECONDS

    def release(self) -> None:
        if self.is_held():
            self._held_until = 0
            try:
                self._write("")
            except MlyardError as error:
                logger.warning("cannot hand the lease over", extra={"error": str(error)})

    def _seconds_until_free(self) -> float:
        stored = self._api.get("Lease", self._name, self._namespace)
        if stored != self._lease:
            self._lease, self._seen_at = stored, self._clock()
        if stored is None or stored["spec"].get("holderIdentity") in (None, "", self._identity):
            return 0
        return self._seen_at + _LEASE_SECONDS - self._clock()

    def _reread(self) -> None:
        try:
            if self._seconds_until_free() > 0:
                self._held_until = 0
        except MlyardError:
            return

    def _write(self, holder: str) -> None:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        if self._lease is None:
            metadata = {"name": self._name, "namespace": self._namespace}
            self._lease = self._api.create({"kind": "Lease", "metadata": metadata, "spec": spec})
        else:
            self._lease = self._api.replace(self._lease | {"spec": spec})
