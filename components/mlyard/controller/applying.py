"""Carry out decisions. Each transition leaves an Event and a log line, and each error a condition on its object."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus

from mlyard.api import Key, Object, Phase, resources
from mlyard.api.base import STALLED, Progress, Reason, Resource, Status, Time
from mlyard.cluster.api import Api, ApiError, UnreachableError
from mlyard.controller import notifications
from mlyard.controller.cache import Cache
from mlyard.controller.decisions import measurements
from mlyard.controller.decisions.actions import (
    Action,
    Apply,
    Create,
    Delete,
    Notify,
    Patch,
    Recreate,
    SaveLogs,
    SetStatus,
    Step,
)
from mlyard.controller.pod_logs import PodLogs
from mlyard.errors import MlyardError

_LONGEST_MESSAGE = 1000
_WORRYING = (Reason.PREEMPTED, Reason.NOT_PLACED, Reason.NODE_LOST, Reason.JOB_SET_DELETED, Reason.OUTCOME_UNKNOWN)

logger = logging.getLogger(__name__)


class NotLeaderError(Exception):
    """This replica's lease has run out, so another may be acting."""


class _OutdatedError(Exception):
    """The object has changed or gone since it was observed."""


@dataclasses.dataclass
class Applied:
    failed: bool = False
    outdated: bool = False


class Applier:
    """Applies the steps of one pass."""

    def __init__(self, api: Api, cache: Cache, logs: PodLogs, is_leader: Callable[[], bool], now: Time) -> None:
        self._api, self._cache, self._logs, self._is_leader, self._now = api, cache, logs, is_leader, now
        self._written: dict[Key, Object] = {}

    def apply(self, steps: Sequence[Step]) -> Applied:
        result, problems = Applied(), dict[Key, str]()
        for step in steps:
            try:
                for action in step.actions:
                    self._take(action)
            except _OutdatedError:
                result.outdated = True
            except UnreachableError:
                raise
            except MlyardError as error:
                result.failed = True
                if step.subject:
                    problems.setdefault(step.subject.key, str(error))
                else:
                    logger.warning("a step failed", extra={"error": str(error)})
        for subject in {step.subject.key: step.subject for step in steps if step.subject}.values():
            if subject.key in problems or not result.outdated:
                self.report(subject, problems.get(subject.key))
        return result

    def report(self, subject: Resource, problem: str | None) -> None:
        """Put the error that holds an object back in its condition Stalled, or take that away."""
        problem = problem and problem[:_LONGEST_MESSAGE]
        if subject.status.problem == problem:
            return
        if written := self._written.get(subject.key):
            subject = subject.parse(written)
        status = subject.status.without_condition(STALLED)
        if problem:
            status = subject.status.with_condition(STALLED, True, Reason.ERROR, problem, self._now)
            self._announce(subject, Reason.ERROR, problem, is_worrying=True)
        with contextlib.suppress(_OutdatedError):
            self._take(Patch(subject.reference(), {"status": {"conditions": status.dump()["conditions"]}}, "status"))

    def _take(self, action: Action) -> None:
        if not self._is_leader():
            raise NotLeaderError
        match action:
            case Create():
                self._create(action)
            case Recreate(obj):
                if not self._api.create(obj, exist_ok=True):
                    self._api.delete(obj)
                    self._api.create(obj)
            case Apply(obj):
                self._cache.refresh(self._api.apply(obj, "mlyard"))
            case Patch(obj, changes, subresource):
                guarded = changes | {"metadata": changes.get("metadata", {}) | self._version(obj)}
                self._guarded(obj, lambda: self._api.patch(obj, guarded, subresource))
            case Delete(obj, options):
                self._guarded(obj, lambda: self._api.delete(obj, preconditions=self._version(obj), **options))
            case SetStatus():
                self._set_status(action)
            case SaveLogs(run, its_pods):
                self._logs.save(run, its_pods)
            case Notify(run, is_last_try):
                try:
                    notifications.send(self._api, run)
                except MlyardError as error:
                    if not is_last_try:
                        raise
                    self._announce(run, Reason.ERROR, f"{error}; giving up", is_worrying=True)

    def _create(self, action: Create) -> None:
        try:
            self._api.create(action.obj, exist_ok=action.exist_ok)
        except ApiError as error:
            is_invalid = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
            if not (is_invalid and (fallback := action.if_invalid)):
                raise MlyardError(f"the cluster does not accept its {action.obj['kind']}: {error}") from None
            status = fallback.status
            assert isinstance(status, Progress)
            assert status.phase
            told = status.moved(status.phase, status.reason, f"{status.message}: {error}", self._now)
            self._set_status(SetStatus(fallback.of, told))

    def _set_status(self, action: SetStatus) -> None:
        status, reference = action.status, action.of.reference()
        if action.output_from:
            status = status.but(output=self._logs.last_lines(action.output_from)[-measurements.OUTPUT_KEPT :])
        body = reference | {"metadata": reference["metadata"] | self._version(reference), "status": status.dump()}
        self._guarded(reference, lambda: self._api.replace(body, "status"))
        if (reason := _reason(status)) and reason != _reason(action.of.status) and not _is_routine(action):
            has_failed = isinstance(status, Progress) and status.phase is Phase.FAILED
            message = status.summary.message if status.summary else ""
            self._announce(action.of, reason, message, is_worrying=has_failed or reason in _WORRYING, status=status)

    def _version(self, obj: Object) -> Object:
        """Return the version that was observed, or the one that this pass has made of it."""
        metadata = self._written.get(resources.key_of(obj), obj)["metadata"]
        return {"resourceVersion": metadata["resourceVersion"]} if "resourceVersion" in metadata else {}

    def _guarded(self, obj: Object, write: Callable[[], Object | None]) -> None:
        try:
            written = write()
        except ApiError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise _OutdatedError from None
            raise MlyardError(f"{obj['kind']} {obj['metadata']['name']} cannot be changed: {error}") from None
        if written:
            self._written[resources.key_of(obj)] = written
            self._cache.refresh(written)

    def _announce(
        self, subject: Resource, reason: Reason, message: str, *, is_worrying: bool, status: Status | None = None
    ) -> None:
        kind, namespace, name = subject.key
        facts = {"kind": kind, "namespace": namespace, "object": name, "reason": reason, "detail": message}
        if isinstance(status, Progress):
            facts["phase"] = status.phase
        logger.log(logging.WARNING if is_worrying else logging.INFO, "transition", extra=facts)
        reference, stamp = subject.reference(), resources.stamp(self._now)
        event = {
            "kind": "Event",
            # Named as client-go names them, Events of one second are listed in their order.
            "metadata": {"name": f"{name}.{time.time_ns():x}", "namespace": namespace},
            "involvedObject": {"apiVersion": reference["apiVersion"], "kind": kind, **reference["metadata"]},
            "type": "Warning" if is_worrying else "Normal",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE] or facts.get("phase") or reason,
            "source": {"component": "mlyard-controller"},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        # An Event is only a hint, and a namespace that is being deleted takes none.
        with contextlib.suppress(ApiError):
            self._api.create(event)


def _reason(status: Status) -> Reason | None:
    if isinstance(status, Progress):
        return status.reason if status.phase else None
    return status.summary.reason if status.summary else None


def _is_routine(action: SetStatus) -> bool:
    """Say whether this only notes that a Submission or a Pool was first seen."""
    return _reason(action.status) is Reason.RECONCILED and action.of.status.summary is None
