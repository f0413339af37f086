"""Define the errors that users see as a message, and never as a traceback."""

from collections.abc import Iterable


class MlyardError(Exception):
    """Something went wrong that the user can act on. The message says what and how."""

    exit_code = 1


class RefusedError(MlyardError):
    """A guard found that a change would lose data or take over what belongs to someone else."""

    exit_code = 3

    @classmethod
    def because(cls, reasons: Iterable[str]) -> "RefusedError":
        return cls("\n".join(["Refused, and nothing was changed:", *(f"- {each}" for each in reasons)]))
