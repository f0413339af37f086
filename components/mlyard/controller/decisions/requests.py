"""Define what a run or a trial asks of the admission loop, and what it is told."""

import dataclasses
import enum
import functools

from mlyard.api import Object, resources
from mlyard.api.base import Time
from mlyard.api.queues import GangRole, Queue
from mlyard.cluster.nodes import usage

STOOD_ASIDE = f"{resources.GROUP}/stood-aside"
"""Annotates a Workload that gave its quota back for lack of a node. Room is kept for it until it has started."""


@dataclasses.dataclass(frozen=True)
class Request:
    namespace: str
    name: str
    """Of the Run or the Trial, and so of its Workload and its JobSet."""
    roles: tuple[GangRole, ...]
    queue: Queue | None
    since: Time
    spread: bool = False
    """Whether it prefers the emptiest node. Otherwise nodes are filled, which leaves whole ones for large pods."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @functools.cached_property
    def shape(self) -> str:
        """Is the same for requests whose pods fit in the same places."""
        return repr(self.roles)


class Answer(enum.Enum):
    START = enum.auto()
    WAIT = enum.auto()
    """Wait for quota or, with no queue, for room."""
    TOO_LARGE = enum.auto()
    """Stay out of the queue, since it would not fit even if every run had ended. It would block those behind it."""
    STAND_ASIDE = enum.auto()
    """Give quota back and stay out of the queue, since no node has room."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    answer: Answer
    queue_name: str = ""
    lack: str = ""
    """Which pods find no room."""
    placement: tuple[GangRole, ...] = ()


def is_evicted(workload: Object | None) -> bool:
    return bool(workload and usage.is_admitted(workload) and resources.condition(workload, "Evicted"))


def has_its_turn(workload: Object | None) -> bool:
    """Say whether Kueue has admitted the Workload, and nobody is taking that back."""
    if workload is None or is_evicted(workload):
        return False
    return bool(workload["spec"]["active"] and resources.condition(workload, "Admitted"))
