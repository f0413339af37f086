"""Define what all of mlyard's custom resources share: metadata, conditions and their reasons."""

import datetime
import enum
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic.alias_generators import to_camel

from mlyard.api import resources
from mlyard.api.resources import Key, Object, Phase

Time = datetime.datetime
RunId = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{10}$")]
Number = Annotated[int | float, pydantic.WithJsonSchema({"type": "number"})]

STALLED = "Stalled"
"""The type of the condition that holds the error which keeps the controller from going on with an object."""


class Reason(enum.StrEnum):
    """Says why a condition has its status. Programs read this, and people read the message."""

    # Waiting
    PENDING = "Pending"
    EARLIER_JOB_IS_GOING = "EarlierJobIsGoing"
    EARLIER_JOB_FAILED = "EarlierJobFailed"
    PODS_ARE_STOPPING = "PodsAreStopping"
    QUEUED = "Queued"
    PREEMPTED = "Preempted"
    NO_ROOM = "NoRoom"
    NOT_PLACED = "NotPlaced"
    RETRIED = "Retried"
    PAUSED = "Paused"
    PROTECTED = "Protected"
    # Running
    STARTED = "Started"
    NODE_LOST = "NodeLost"
    # Stopped or ended
    SUPERSEDED = "Superseded"
    COMPLETED = "Completed"
    EVALUATOR_STOPPED = "EvaluatorStopped"
    FAILED = "Failed"
    BAD_IMAGE = "BadImage"
    CANNOT_START = "CannotStart"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    CANCELLED = "Cancelled"
    JOB_SET_DELETED = "JobSetDeleted"
    OUTCOME_UNKNOWN = "OutcomeUnknown"
    # Of Submissions and Pools, and of the condition Stalled
    RECONCILED = "Reconciled"
    ERROR = "Error"


class Part(pydantic.BaseModel):
    """Is one part of a resource. Its fields are written in camel case."""

    model_config = pydantic.ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)

    def dump(self) -> Object:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Condition(Part):
    type: str
    status: Literal["True", "False", "Unknown"]
    last_transition_time: Time
    reason: Reason | None = None
    message: str = ""


class Status(Part):
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def with_condition(self, kind: str, holds: bool, reason: Reason, message: str, at: Time) -> Self:
        """Set one condition. As is the convention, its time changes only with its status."""
        before, status = self.condition(kind), "True" if holds else "False"
        if before and before.status == status:
            at = before.last_transition_time
        written = {"type": kind, "status": status, "lastTransitionTime": at, "reason": reason, "message": message}
        by_type = {each.type: each for each in self.conditions} | {kind: Condition.model_validate(written)}
        return self.but(conditions=tuple(by_type.values()))

    def without_condition(self, kind: str) -> Self:
        return self.but(conditions=tuple(each for each in self.conditions if each.type != kind))

    @property
    def summary(self) -> Condition | None:
        """The condition that says most about the object. A change of its reason is a transition."""
        return self.condition("Ready")

    @property
    def problem(self) -> str | None:
        stalled = self.condition(STALLED)
        return stalled.message if stalled else None


def _stopped_is_waiting(phase: object) -> object:
    # 0.1.0 stored this for an experiment that was paused.
    return Phase.WAITING if phase == "Stopped" else phase


_StoredPhase = Annotated[
    Phase, pydantic.BeforeValidator(_stopped_is_waiting), pydantic.WithJsonSchema({"type": "string"})
]
# What 0.1.0 stored has a phase and no conditions.
_REASON_OF_A_PHASE = {
    Phase.WAITING: Reason.PENDING,
    Phase.RUNNING: Reason.STARTED,
    Phase.SUPERSEDED: Reason.SUPERSEDED,
    Phase.SUCCEEDED: Reason.COMPLETED,
    Phase.FAILED: Reason.FAILED,
    Phase.CANCELLED: Reason.CANCELLED,
}


class Progress(Status):
    """Is the status of something that waits, runs and ends."""

    phase: _StoredPhase | None = None
    message: str = ""

    @property
    def has_ended(self) -> bool:
        return self.phase is not None and self.phase.ended

    @property
    def summary(self) -> Condition | None:
        return self.condition("Running")

    @property
    def reason(self) -> Reason:
        if self.summary and self.summary.reason:
            return self.summary.reason
        if self.phase is Phase.WAITING and self.message.endswith(resources.QUEUED):
            return Reason.QUEUED
        return _REASON_OF_A_PHASE[self.phase or Phase.WAITING]

    def moved(self, phase: Phase, reason: Reason, message: str, at: Time) -> Self:
        """Set the phase, and the conditions that follow from it."""
        holding = {
            "Running": phase is Phase.RUNNING,
            "Completed": phase is Phase.SUCCEEDED,
            "Failed": phase is Phase.FAILED,
            "Finished": phase.ended,
        }
        status = self.but(phase=phase, message=message)
        for kind, holds in holding.items():
            status = status.with_condition(kind, holds, reason, message if holds or kind == "Running" else "", at)
        return status


class Metadata(Part):
    name: str
    namespace: str
    uid: str
    resource_version: str
    generation: int
    creation_timestamp: Time
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = pydantic.Field(default_factory=dict)
    annotations: dict[str, str] = pydantic.Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()


class Resource(Part):
    """Is a custom resource as the API server returns it. Its class has the name of its kind."""

    metadata: Metadata
    status: Status

    @classmethod
    def parse(cls, obj: Object) -> Self:
        return cls.model_validate({"status": {}} | obj)

    @classmethod
    def parse_all(cls, objects: Iterable[Object]) -> list[Self]:
        return [cls.parse(each) for each in objects]

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> Key:
        return type(self).__name__, self.metadata.namespace, self.name

    @property
    def is_leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_submitted(self) -> bool:
        return resources.SUBMITTED in self.metadata.labels

    def with_status(self, **changes: Any) -> Self:
        return self.but(status=self.status.but(**changes))

    def reference(self) -> Object:
        """Return as much of the object as a request about this very version needs."""
        identity = self.metadata.model_dump(by_alias=True, include={"name", "namespace", "uid", "resource_version"})
        return {"apiVersion": resources.API_VERSION, "kind": type(self).__name__, "metadata": identity}

    def child_metadata(self) -> Object:
        """Return the metadata of an object that has this one's name and labels, and is deleted with it."""
        own = self.metadata
        owner = {"apiVersion": resources.API_VERSION, "kind": type(self).__name__, "name": own.name, "uid": own.uid}
        owners = [owner | {"controller": True}]
        return {"name": own.name, "namespace": own.namespace, "labels": own.labels, "ownerReferences": owners}
