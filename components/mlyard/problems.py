"""Describe a problem in a user's file, with its line and a likely fix."""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from mlyard.errors import MlyardError

Severity = Literal["error", "warning"]


class Position(NamedTuple):
    file: str
    line: int


@dataclasses.dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    field: str
    message: str
    severity: Severity = "error"

    def __str__(self) -> str:
        field = f"{self.field}: " if self.field else ""
        return f"{self.file}:{self.line}: {self.severity}: {field}{self.message}"


class InvalidError(MlyardError):
    """The files have errors, so nothing can be made from them."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def has_errors(problems: Iterable[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {each.lower(): each for each in sorted(known)}
    matches = difflib.get_close_matches(word.lower()[:100], by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return the fix for a word that is not among those known: the closest, else the choices."""
    choices = sorted(known)
    if close := closest(word, choices):
        return f"did you mean {close!r}?"
    if choices and not otherwise:
        return f"choose from {', '.join(choices[:20])}" + (", ..." if len(choices) > 20 else "")
    return otherwise or "there are none yet"
