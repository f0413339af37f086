"""Define what a stack's reconciler records. It is JSON in a ConfigMap, which any reader of the namespace may see."""

import enum
from typing import Annotated, Self

import pydantic

from mlyard.api.base import Part, Time

# It becomes part of a URL that is called with the token, and the namespace's users can edit the record.
_Commit = Annotated[str, pydantic.Field(pattern="^[0-9a-f]+$")]


class Outcome(enum.StrEnum):
    """Says what has come of a commit."""

    DEPLOYING = "Deploying"
    DEPLOYED = "Deployed"
    WAITING = "Waiting"
    """For images that are built elsewhere, or for someone else's update."""
    INVALID = "Invalid"
    REFUSED = "Refused"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    """A newer commit came before it was deployed."""

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.INVALID, Outcome.REFUSED, Outcome.FAILED)

    @property
    def is_pending(self) -> bool:
        return self in (Outcome.DEPLOYING, Outcome.WAITING)


class Update(Part):
    """Holds all tries at one commit."""

    commit: _Commit
    subject: str
    started_at: Time
    deployed: str | None = None
    """The commit that was deployed when its last try began."""
    ended_at: Time | None = None
    outcome: Outcome = Outcome.DEPLOYING
    message: str = ""
    effects: tuple[str, ...] = ()
    """What it changes, as the lines that `preview` prints."""
    log: str = ""
    tries: int = 0
    retry_at: Time | None = None
    skipped: tuple[_Commit, ...] = ()
    """The commits before it that are deployed as part of it."""
    posted: Outcome | None = None
    """The last outcome that the Git host has been told of."""
    notified: tuple[Outcome, ...] = ()

    @property
    def headline(self) -> str:
        """The line of the message that says most. A refusal's first line only says that it is one."""
        lines = [line.strip("- ") for line in self.message.splitlines() if not line.endswith(":")]
        return next(filter(None, lines), "")


class Trouble(Part):
    """Holds a fault that belongs to no commit."""

    message: str
    since: Time
    is_notified: bool = False


class Suspension(Part):
    by: str
    since: Time
    reason: str = ""


class Record(Part):
    branch: str = ""
    interval_seconds: int = 0
    wanted: str | None = None
    """The branch's newest commit."""
    checked_at: Time | None = None
    updates: tuple[Update, ...] = ()
    """The newest first."""
    unreachable: Trouble | None = None
    """Why the branch cannot be fetched."""
    drift: Trouble | None = None
    drift_checked_at: Time | None = None
    report_fault: str = ""
    """Why the webhook or the Git host did not take the last report."""
    verified: str = ""
    """A hash of the last settings with which a reconciler has reached both the branch and the state."""

    @property
    def last(self) -> Update | None:
        return self.updates[0] if self.updates else None

    def with_update(self, commit: str, **changes: object) -> Self:
        """Return the record with its last update changed, if that is still of this commit."""
        if not (self.last and self.last.commit == commit):
            return self
        return self.but(updates=(self.last.but(**changes), *self.updates[1:]))
