"""Follow Pulumi's event log: show what matters as it happens, count the changes, and keep the causes of a failure.

The program reports through `pulumi.log`. An ephemeral message is live progress, and any other is a line to keep.
"""

import collections
import json
import re
from typing import IO

from mlyard.api import Object
from mlyard.text import blanked
from mlyard.tools import progress

NO_CHANGES = "no changes"

_STEPS = {"create": "creating", "update": "changing", "replace": "replacing", "delete": "deleting"}
_OUTCOMES = {"create": "created", "update": "changed", "replace": "replaced", "delete": "deleted"}
_MOST_CAUSES, _MOST_STEPS_SHOWN = 3, 8
_UNCHANGED, _LONGEST_START = b'{"metadata":{"op":"same"', 120
_COLOURS = re.compile(r"\x1b\[[0-9;]*m|<\{%.*?%\}>")
# These only say that something else went wrong.
_CONSEQUENCE = re.compile(
    r"(update|refresh|destroy) (failed|cancell?ed)$|an unhandled error occurred|running error|Resource monitor has"
)
_CRASH = "Program failed with an unhandled exception"
_FRAMES = re.compile(r"(?s).*^\s*File \"[^\n]*\n(?: {4}[^\n]*\n)*", re.MULTILINE)


class Events:
    def __init__(self, file: IO[bytes], stage: progress.Stage | None) -> None:
        """Without a stage nothing is shown, since Pulumi shows it."""
        self._file, self._stage, self._rest = file, stage, b""
        self._changes = collections.Counter[str]()
        self._going: dict[str, str] = {}
        self._warnings: set[str] = set()
        self._errors: list[str] = []

    def read(self) -> None:
        """Take in what Pulumi has written since the last call."""
        *lines, self._rest = (self._rest + self._file.read()).split(b"\n")
        # Most of the log is the whole state of each resource that stays the same.
        for event in (json.loads(line) for line in lines if _UNCHANGED not in line[:_LONGEST_START]):
            if message := event.get("diagnosticEvent"):
                self._take_message(message)
            elif step := event.get("resourcePreEvent"):
                self._begin(step["metadata"])
            elif step := event.get("resOutputsEvent"):
                self._end(step["metadata"])
        if self._stage:
            newest = [each for each in reversed(self._going.values()) if each][:_MOST_STEPS_SHOWN]
            self._stage.note("; ".join(map(blanked, newest)))

    @property
    def summary(self) -> str:
        counts = [f"{self._changes[op]:,} {outcome}" for op, outcome in _OUTCOMES.items() if self._changes[op]]
        return ", ".join(counts) or NO_CHANGES

    @property
    def causes(self) -> list[str]:
        """The first few errors. The program also crashes when a resource fails, so a crash counts only by itself."""
        errors = [each for each in dict.fromkeys(self._errors) if not _CONSEQUENCE.match(each)]
        if own := [each for each in errors if not each.startswith(_CRASH)]:
            return own[:_MOST_CAUSES]
        return [f"The program failed: {_FRAMES.sub('', each)}" for each in errors] or self._errors[:1]

    def _take_message(self, message: Object) -> None:
        urn, severity = message.get("urn", ""), message["severity"]
        text = _COLOURS.sub("", message["message"]).replace(f'resource "{urn}" ', "").strip()
        line = f"{_subject(urn)}: {text}" if _subject(urn) else text
        if message.get("ephemeral"):
            # The newest goes last.
            self._going.pop(urn, None)
            self._going[urn] = text and line
        elif severity == "error":
            self._errors.append(line)
        elif severity == "warning" and line not in self._warnings:
            self._warnings.add(line)
            self._say(f"warning: {line}")
        elif severity == "info" and text:
            self._going.pop(urn, None)
            self._say(line)

    def _begin(self, step: Object) -> None:
        if _is_a_change(step):
            self._going[step["urn"]] = f"{_STEPS[step['op']]} {_subject(step['urn'])}"

    def _end(self, step: Object) -> None:
        if _is_a_change(step):
            self._going.pop(step["urn"], None)
            self._changes[step["op"]] += 1

    def _say(self, text: str) -> None:
        if self._stage:
            progress.say("\n".join(map(blanked, text.splitlines())))


def _is_a_change(step: Object) -> bool:
    """Leave out components and providers, which exist only in Pulumi's state."""
    is_real = (step.get("new") or step.get("old") or {}).get("custom") and not step["type"].startswith("pulumi:")
    return bool(is_real) and step["op"] in _STEPS


def _subject(urn: str) -> str:
    """Return `Image mnist` or `Deployment mlyard-local/web`, and nothing for the stack itself."""
    if not urn or "::pulumi:pulumi:Stack::" in urn:
        return ""
    _, _, types, name = urn.split("::", 3)
    kind, name = types.rpartition(":")[2], re.split("[:@]", name)[0]
    return kind if name in (kind.lower(), f"mlyard-{kind.lower()}") else f"{kind} {name}"
