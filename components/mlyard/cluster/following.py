"""Read and write what the cluster holds of a stack that follows a branch."""

import dataclasses
from collections.abc import Callable, Iterable
from http import HTTPStatus

import pydantic

from mlyard.api import Object, resources
from mlyard.api.updates import Record, Suspension, Update
from mlyard.cluster.api import Api, ApiError
from mlyard.content import git
from mlyard.resolved import Stack

# A pass may wait for a slow Git host, or for its turn.
_SECONDS_OF_SLACK = 300


@dataclasses.dataclass(frozen=True)
class Following:
    """Says how far a stack is with its branch."""

    record: Record
    deployed: str | None
    suspension: Suspension | None

    @property
    def is_in_sync(self) -> bool:
        return self.record.wanted is not None and self.record.wanted == self.deployed

    @property
    def is_silent(self) -> bool:
        if self.record.checked_at is None:
            return True
        silence = (resources.now() - self.record.checked_at).total_seconds()
        return silence > 2 * self.record.interval_seconds + _SECONDS_OF_SLACK

    @property
    def news(self) -> object:
        """Changes only with what is worth showing again."""
        outcomes = [(each.commit, each.outcome, each.headline) for each in self.record.updates]
        return self.record.wanted, self.deployed, self.troubles(), outcomes

    def troubles(self) -> list[str]:
        record, found = self.record, []
        if held := self.suspension:
            why = f" ({held.reason})" if held.reason else ""
            found.append(f"Suspended by {held.by} at {resources.stamp(held.since)}{why}. `mlyard resume` ends that.")
        if self.is_silent:
            since = f" since {resources.stamp(record.checked_at)}" if record.checked_at else " yet"
            found.append(f"No reconciler has reported{since}. See its pod in {resources.SYSTEM_NAMESPACE}.")
        if record.unreachable:
            found.append(f"The branch cannot be fetched: {record.unreachable.message}")
        if record.last and record.last.outcome.is_failure:
            found.append(f"{git.short(record.last.commit)} {record.last.outcome.lower()}: {record.last.headline}")
        if record.drift:
            found.append(f"Drift: {record.drift.message}")
        if record.report_fault:
            found.append(f"A report was not taken: {record.report_fault}")
        return found

    def as_json(self, updates: Iterable[Update]) -> Object:
        shown = self.record.model_dump(mode="json", by_alias=True, include={"branch", "wanted", "checked_at"})
        private = {"deployed", "posted", "notified"}
        return shown | {
            "deployed": self.deployed,
            "suspended": self.suspension.dump() if self.suspension else None,
            "troubles": self.troubles(),
            "updates": [each.model_dump(mode="json", by_alias=True, exclude=private) for each in updates],
        }


def read(api: Api, namespace: str) -> Following:
    noted = resources.annotations_of(api.get("Namespace", namespace) or {"metadata": {}})
    suspension = noted.get(resources.SUSPENDED)
    return Following(
        record=_record_in(api.get("ConfigMap", resources.RECONCILER, namespace)),
        deployed=noted.get(resources.COMMIT),
        suspension=_suspension_in(suspension) if suspension is not None else None,
    )


def of_stack(api: Api, stack: Stack) -> Following | None:
    """Return None unless the stack's file here, or a reconciler on its cluster, says that it follows a branch."""
    source = stack.settings.source
    if not (source or has_a_record(api, stack.namespace)):
        return None
    found = read(api, stack.namespace)
    if source and not found.record.branch:
        return dataclasses.replace(found, record=found.record.but(branch=source.branch))
    return found


def has_a_record(api: Api, namespace: str) -> bool:
    return api.get("ConfigMap", resources.RECONCILER, namespace) is not None


def edit(api: Api, namespace: str, change: Callable[[Record], Record]) -> Record:
    """Store a changed record. If another reconciler wrote in between, as while one replaces it, start again."""
    while True:
        stored = api.get("ConfigMap", resources.RECONCILER, namespace)
        record = change(_record_in(stored))
        data = {"data": {"record": record.model_dump_json(by_alias=True, exclude_none=True)}}
        try:
            if stored:
                api.replace(stored | data)
            else:
                api.create(_named(namespace) | data)
            return record
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise


def suspend(api: Api, namespace: str, suspension: Suspension | None) -> None:
    """Hold the reconciler or, given None, release it. The note is on the namespace, which its users cannot edit."""
    note = {resources.SUSPENDED: suspension.model_dump_json() if suspension else None}
    api.patch({"kind": "Namespace", "metadata": {"name": namespace}}, {"metadata": {"annotations": note}})


def forget(api: Api, namespace: str) -> None:
    if has_a_record(api, namespace):
        api.delete(_named(namespace))
        suspend(api, namespace, None)


def _named(namespace: str) -> Object:
    return {"kind": "ConfigMap", "metadata": {"name": resources.RECONCILER, "namespace": namespace}}


def _record_in(stored: Object | None) -> Record:
    """Read one that was damaged by hand as empty. It holds only history, so no more than that is lost."""
    try:
        return Record.model_validate_json((stored or {}).get("data", {}).get("record", "{}"))
    except pydantic.ValidationError:
        return Record()


def _suspension_in(note: str) -> Suspension:
    """Any text suspends, so that `kubectl annotate` does too."""
    try:
        return Suspension.model_validate_json(note)
    except pydantic.ValidationError:
        return Suspension(by="kubectl", since=resources.now(), reason=note)
