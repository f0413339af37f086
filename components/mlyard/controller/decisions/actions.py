"""Define what a decision is made of. `controller.applying` carries it out.

A write to an object that exists carries the resource version that was observed, so it fails if the object has changed.
That does not guard a step that rests on other objects, or on their absence. If such a step cannot be taken back it is
`irreversible`, and is decided again on a live read before it is taken.
"""

import dataclasses
import math

from mlyard.api import Object, Phase
from mlyard.api.base import Progress, Resource, Status
from mlyard.api.runs import Run
from mlyard.controller.decisions.requests import Request


@dataclasses.dataclass(frozen=True)
class Action:
    irreversible: bool = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class Create(Action):
    obj: Object
    exist_ok: bool = False
    if_invalid: "SetStatus | None" = None
    """What to record if the API server finds the object invalid. Its answer is added to the message."""


@dataclasses.dataclass(frozen=True)
class Recreate(Action):
    """Creates an object that cannot be edited, in place of any of that name."""

    obj: Object


@dataclasses.dataclass(frozen=True)
class Apply(Action):
    obj: Object


@dataclasses.dataclass(frozen=True)
class Patch(Action):
    obj: Object
    changes: Object
    subresource: str = ""


@dataclasses.dataclass(frozen=True)
class Delete(Action):
    obj: Object
    options: Object = dataclasses.field(default_factory=dict)
    irreversible: bool = dataclasses.field(default=True, kw_only=True)


@dataclasses.dataclass(frozen=True)
class SetStatus(Action):
    of: Resource
    status: Status
    output_from: Object | None = None
    """A pod whose last lines become the `output` of a trial."""


@dataclasses.dataclass(frozen=True)
class SaveLogs(Action):
    run: Run
    pods: list[Object]


@dataclasses.dataclass(frozen=True)
class Notify(Action):
    run: Run
    is_last_try: bool
    irreversible: bool = dataclasses.field(default=True, kw_only=True)


@dataclasses.dataclass(frozen=True)
class Step:
    """Holds actions that are taken in order. An error ends its own step only, and is recorded on the `subject`."""

    subject: Resource | None
    actions: list[Action] = dataclasses.field(default_factory=list)
    look_again: float = math.inf
    """After how many seconds to decide again, even if nothing changes."""
    request: Request | None = None
    """What the subject asks of the admission loop."""


def set_status(before: Resource, after: Resource, output_from: Object | None = None) -> list[Action]:
    """Return the write that makes one into the other, if they differ."""
    old, new = before.status, after.status
    if old == new:
        return []
    irreversible = False
    if isinstance(old, Progress) and isinstance(new, Progress) and old.phase is not new.phase:
        irreversible = old.phase is Phase.RUNNING or new.phase not in (Phase.WAITING, Phase.RUNNING)
    return [SetStatus(before, new, output_from, irreversible=irreversible)]


def set_finalizer(resource: Resource, finalizer: str, *, held: bool) -> list[Action]:
    present = resource.metadata.finalizers
    if (finalizer in present) == held:
        return []
    wanted = [*present, finalizer] if held else [each for each in present if each != finalizer]
    return [Patch(resource.reference(), {"metadata": {"finalizers": wanted}}, irreversible=not held)]
