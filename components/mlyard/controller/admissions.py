"""Pass requests from the loop over jobs to the admission loop, and verdicts back.

None of this is stored. A new leader's jobs ask again, and the room of those that have started is on their JobSets.
"""

import datetime
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from mlyard.api.base import Time
from mlyard.cluster.nodes.capacity import Placement
from mlyard.controller.decisions.admission import Decision, Name
from mlyard.controller.decisions.requests import Answer, Request, Verdict

SECONDS_TO_BE_SEEN = 5
"""How long room is kept after its request has gone, for a JobSet that was made but is not in the cache yet."""


class Admissions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: dict[Name, dict[Name, Request]] = {}
        self._verdicts: dict[Name, Verdict] = {}
        self._parting: dict[Name, tuple[Placement, Time]] = {}
        self.kept_idle: Mapping[str, Mapping[str, int]] = {}

    @property
    def jobs(self) -> list[Name]:
        with self._lock:
            return list(self._requests)

    @property
    def keeps_room(self) -> bool:
        return bool(self._parting)

    def ask(self, job: Name, requests: Iterable[Request], now: Time) -> bool:
        """Replace a job's requests. Return whether they have changed."""
        new = {request.key: request for request in requests}
        with self._lock:
            old = self._requests.get(job, {})
            if new == old:
                return False
            for key, request in old.items():
                verdict = self._verdicts.pop(key, None) if new.get(key) != request else None
                if verdict and verdict.answer is Answer.START:
                    self._parting[key] = verdict.placement, now + datetime.timedelta(seconds=SECONDS_TO_BE_SEEN)
            if new:
                self._requests[job] = new
            else:
                del self._requests[job]
        return True

    def verdicts(self, job: Name) -> dict[str, Verdict]:
        with self._lock:
            return {key[1]: self._verdicts[key] for key in self._requests.get(job, ()) if key in self._verdicts}

    def pending(self, now: Time, has_job_set: Callable[[Name], bool]) -> tuple[list[Request], dict[Name, Placement]]:
        """Return all requests, and the room that has been granted."""
        with self._lock:
            requests = [request for of_a_job in self._requests.values() for request in of_a_job.values()]
            granted = {key: each.placement for key, each in self._verdicts.items() if each.answer is Answer.START}
            parting = dict(self._parting)
        asking = {request.key for request in requests}
        for key, (placement, until) in parting.items():
            if until > now and key not in asking and not has_job_set(key):
                granted[key] = placement
            else:
                self._parting.pop(key, None)
        return requests, granted

    def publish(self, asked: Sequence[Request], decision: Decision) -> list[Name]:
        """Store the verdicts on requests that still stand. Return the jobs that have news."""
        answered, with_news = {request.key: request for request in asked}, []
        with self._lock:
            self.kept_idle = dict(decision.kept_idle)
            for job, of_a_job in self._requests.items():
                for key, request in of_a_job.items():
                    if answered.get(key) is request and self._verdicts.get(key) != decision.verdicts[key]:
                        self._verdicts[key] = decision.verdicts[key]
                        with_news.append(job)
        return with_news

    def clear(self) -> None:
        with self._lock:
            self._requests, self._verdicts, self._parting, self.kept_idle = {}, {}, {}, {}
