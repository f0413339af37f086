"""Look at the branch on an interval, and deploy its newest commit.

All that must outlast a pass is in the record on the cluster, so the loop may be killed anywhere.
"""

import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mlyard.api import resources
from mlyard.api.updates import Outcome, Record, Trouble, Update
from mlyard.cluster import following
from mlyard.cluster.api import Api
from mlyard.content import git
from mlyard.errors import MlyardError, RefusedError
from mlyard.infra.engine import turns
from mlyard.model import values
from mlyard.reconciler import children, schedule
from mlyard.reconciler.assignment import Assignment
from mlyard.reconciler.branch import Branch
from mlyard.reconciler.children import Child, Result
from mlyard.reconciler.reports import Reports
from mlyard.text import shortened
from mlyard.tools.progress import say

_SECONDS_BETWEEN_LOOKS = 2
# An update that replaces this very pod has all but ended by the time that the pod is told to stop.
_SECONDS_TO_FINISH = 15
_SECONDS_FOR_SERVERS = 3
_SECONDS_FOR_A_CHECK = 10 * 60
_LONGEST_SUBJECT = 200


class _StoppedError(Exception):
    """The loop was told to stop while it waited for its turn."""


class Loop:
    def __init__(self, api: Api, assignment: Assignment, clone: Path, private: Path) -> None:
        self._api, self._assignment, self._private = api, assignment, private
        self._branch = Branch(assignment.source, clone, private)
        self._reports = Reports(api, assignment)
        self.stopping = threading.Event()

    def run(self) -> None:
        """Make passes until `stopping` is set."""
        faults = 0
        while not self.stopping.is_set():
            began, interval = time.monotonic(), self._assignment.interval
            try:
                is_behind, faults = self.once(), 0
                pause = 0 if is_behind else self._seconds_until_a_retry(interval - (time.monotonic() - began))
            except _StoppedError:
                return
            except (MlyardError, OSError) as error:
                say(self._hidden(error))
                faults += 1
                pause = min(schedule.pause(Outcome.FAILED, faults, interval), max(interval, 60))
            self.stopping.wait(pause)

    def once(self, *, retry_now: bool = False) -> bool:
        """Make one pass. Return whether it has deployed or tried a commit, during which another may have come."""
        try:
            newest = self._look(self._branch.newest)
            if not self._has_work(newest, retry_now):
                return False
            with turns.taken(self._api, self._assignment.namespace, self._pause):
                # The wait may have been long, and whoever had the turn may have done the work.
                newest, now = self._look(self._branch.fetch), self.read()
                if self._is_due(now, newest, retry_now):
                    self._deploy(newest, now.deployed)
                    return True
                if self._is_drift_due(now):
                    self._check_drift(str(now.deployed))
            return False
        finally:
            self._reports.send(self.read().record)

    def verify(self, settings: str) -> None:
        """Raise if the branch or the state is out of reach, unless these very settings have reached both before."""
        if self.read().record.verified == settings:
            return
        newest = self._branch.fetch()
        # Pulumi reads the project's files with the reconciler's logins, so it gets none of an unsigned commit.
        with contextlib.suppress(RefusedError):
            self._branch.check_signature(newest)
            self._branch.check_out(newest)
            if (result := self._finished("verify")).outcome is not Outcome.DEPLOYED:
                raise MlyardError(result.message)
        self._edit(lambda record: record.but(verified=settings))

    def read(self) -> following.Following:
        return following.read(self._api, self._assignment.namespace)

    def _has_work(self, newest: str, retry_now: bool) -> bool:
        now = self.read()
        return self._is_due(now, newest, retry_now) or self._is_drift_due(now)

    def _is_due(self, now: following.Following, newest: str, retry_now: bool) -> bool:
        record = now.record.with_update(newest, retry_at=None) if retry_now else now.record
        return not now.suspension and schedule.is_due(record, newest, now.deployed, resources.now())

    def _is_drift_due(self, now: following.Following) -> bool:
        if now.suspension or not now.deployed:
            return False
        every = datetime.timedelta(seconds=values.seconds(self._assignment.source.drift_interval))
        return now.record.drift_checked_at is None or now.record.drift_checked_at + every <= resources.now()

    def _look(self, find: Callable[[], str]) -> str:
        """Record the branch's newest commit, or why it is not known."""
        source = self._assignment.source
        seen = {"branch": source.branch, "interval_seconds": self._assignment.interval, "checked_at": resources.now()}
        try:
            newest = find()
        except git.GitError as error:
            fault = Trouble(message=" ".join(self._hidden(error).split()), since=resources.now())
            self._edit(lambda it: it.but(**seen, unreachable=(it.unreachable or fault).but(message=fault.message)))
            raise
        self._edit(lambda record: record.but(**seen, wanted=newest, unreachable=None))
        return newest

    def _deploy(self, commit: str, deployed: str | None) -> None:
        record, subject = self.read().record, shortened(self._branch.subject(commit), _LONGEST_SUBJECT)
        skipped = tuple(self._branch.between(record.last.commit if record.last else None, commit))
        new = Update(commit=commit, subject=subject, started_at=resources.now(), deployed=deployed, skipped=skipped)
        record = self._edit(lambda stored: schedule.begun(stored, new))
        tries = record.updates[0].tries
        # This holds if the try kills the pod, as one may that runs out of memory.
        self._note(commit, retry_at=self._retry_at(Outcome.FAILED, tries))
        self._reports.send(record)
        say(f"Deploying {git.short(commit)}: {self._hidden(subject)}")
        if (result := self._tried(commit, schedule.patience(record))) is None:
            say(f"Stopped deploying {git.short(commit)}.")
            self._note(commit, retry_at=None)
            return
        say(f"{result.outcome} {git.short(commit)}: {result.message}")
        is_deployed, is_pending = result.outcome is Outcome.DEPLOYED, result.outcome.is_pending
        ending = {
            "outcome": result.outcome,
            "message": result.message,
            "ended_at": None if is_pending else resources.now(),
        }
        self._note(commit, **ending, retry_at=None if is_deployed else self._retry_at(result.outcome, tries))

    def _tried(self, commit: str, patience: int) -> Result | None:
        """Return None if the try was given up."""
        try:
            self._branch.check_signature(commit)
            self._branch.check_out(commit)
        except MlyardError as error:
            outcome = Outcome.REFUSED if isinstance(error, RefusedError) else Outcome.FAILED
            return Result(outcome=outcome, message=self._hidden(error))
        with self._started("deploy") as child:
            has_ended = self._watch(child, commit, patience)
        self._note_progress(child, commit)
        return child.result() if has_ended else None

    def _watch(self, child: Child, commit: str, patience: int) -> bool:
        """Wait for the update to end. Return False if it should give way, so that it never blocks its own fix."""
        looked, wanted_gone = time.monotonic(), None
        while not child.has_ended(_SECONDS_BETWEEN_LOOKS):
            if self.stopping.is_set():
                return child.has_ended(_SECONDS_TO_FINISH)
            # The update itself will say if the cluster stays away.
            with contextlib.suppress(MlyardError):
                self._note_progress(child, commit)
                if time.monotonic() - looked >= self._assignment.interval:
                    looked = time.monotonic()
                    self._look(self._branch.newest)
                now = self.read()
                if now.suspension or now.record.wanted != commit:
                    wanted_gone = wanted_gone or time.monotonic()
                    # Once the commit is noted as deployed, the update only waits for its servers.
                    seconds = _SECONDS_FOR_SERVERS if now.deployed == commit else patience
                    if time.monotonic() - wanted_gone > seconds:
                        return False
        return True

    def _note_progress(self, child: Child, commit: str) -> None:
        effects, log = child.result().effects, child.log()
        # A later try finds less to do, which is not what the commit changed.
        self._edit(lambda it: it.with_update(commit, log=log, effects=(it.last and it.last.effects) or effects))

    def _check_drift(self, deployed: str) -> None:
        trouble = None
        # Work that was deployed by hand may be in no commit that the clone has.
        if self._branch.has(deployed):
            self._branch.check_out(deployed)
            result = self._finished("drift")
            if result.outcome is not Outcome.DEPLOYED:
                trouble = f"cannot be checked: {result.message}"
            elif result.message:
                is_repaired = self._assignment.source.repair_drift
                trouble = f"{result.message}; " + ("repaired" if is_repaired else "`mlyard drift --repair` undoes that")
        if trouble:
            say(f"Drift: {trouble}")

        def noted(record: Record) -> Record:
            record = record.but(drift_checked_at=resources.now())
            if record.drift and record.drift.message == trouble:
                return record
            return record.but(drift=Trouble(message=trouble, since=resources.now()) if trouble else None)

        self._edit(noted)

    def _finished(self, step: str) -> Result:
        with self._started(step) as child:
            child.has_ended(_SECONDS_FOR_A_CHECK)
        return child.result()

    @contextlib.contextmanager
    def _started(self, step: str) -> Iterator[Child]:
        # The step itself says that the commit lacks the project.
        self._branch.project.mkdir(parents=True, exist_ok=True)
        project, variables = self._branch.project, self._branch.variables
        with children.started(step, self._assignment, project, self._private, variables) as child:
            yield child

    def _seconds_until_a_retry(self, at_most: float) -> float:
        now = self.read()
        if now.suspension or not (now.record.last and now.record.last.retry_at):
            return at_most
        return min(at_most, max((now.record.last.retry_at - resources.now()).total_seconds(), 1))

    def _retry_at(self, outcome: Outcome, tries: int) -> datetime.datetime:
        return resources.now() + datetime.timedelta(seconds=schedule.pause(outcome, tries, self._assignment.interval))

    def _pause(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise _StoppedError

    def _hidden(self, said: object) -> str:
        return children.hidden(self._assignment, str(said))

    def _note(self, commit: str, **changes: object) -> None:
        self._edit(lambda record: record.with_update(commit, **changes))

    def _edit(self, change: Callable[[Record], Record]) -> Record:
        return following.edit(self._api, self._assignment.namespace, change)
