"""Run a step in a process of its own, and read what it says without its secrets."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from mlyard.api.base import Part
from mlyard.api.updates import Outcome
from mlyard.documents import without_secrets
from mlyard.infra.guards import commits
from mlyard.model.source import SSH_KEY_VARIABLE, TOKEN_VARIABLE
from mlyard.reconciler.assignment import Assignment
from mlyard.text import blanked, shortened

# Ten updates must fit in a ConfigMap's 1 MiB, even in a script of three bytes to the letter.
_MOST_LETTERS = 8_000
_SHORTEST_SECRET = 4
# It gives Pulumi 25 s.
_SECONDS_TO_STOP = 30


class Result(Part):
    outcome: Outcome = Outcome.DEPLOYING
    message: str = ""
    effects: tuple[str, ...] = ()

    def write(self, file: Path) -> None:
        (draft := file.with_suffix(".draft")).write_text(self.model_dump_json(), encoding="utf-8")
        draft.replace(file)


class Child:
    def __init__(self, assignment: Assignment, process: subprocess.Popen[bytes], result: Path, log: Path) -> None:
        self._assignment, self._process, self._result, self._log = assignment, process, result, log

    def has_ended(self, within_seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(within_seconds)
        return self._process.returncode is not None

    def stop(self) -> None:
        self._process.terminate()
        if not self.has_ended(_SECONDS_TO_STOP):
            self._process.kill()
            self._process.wait()

    def result(self) -> Result:
        found = Result.model_validate_json(self._result.read_bytes())
        if found.outcome is Outcome.DEPLOYING and self._process.returncode is not None:
            cause = f"The update ended with exit code {self._process.returncode}. Its log may say why."
            found = found.but(outcome=Outcome.FAILED, message=cause)
        message, effects = (self._shown(text) for text in (found.message, "\n".join(found.effects)))
        return found.but(message=message, effects=tuple(effects.splitlines()))

    def log(self) -> str:
        return hidden(self._assignment, self._log.read_text(encoding="utf-8", errors="replace"))[-_MOST_LETTERS:]

    def _shown(self, text: str) -> str:
        return shortened(hidden(self._assignment, text), _MOST_LETTERS)


@contextlib.contextmanager
def started(
    step: str, assignment: Assignment, project: Path, private: Path, variables: Mapping[str, str]
) -> Iterator[Child]:
    result, log, given = private / "result.json", private / "log", private / "assignment"
    Result().write(result)
    given.write_bytes(pickle.dumps(assignment))
    # No guard is ever passed, whatever the shell that started the loop has set.
    env = {**os.environ, **variables, commits.ALLOW: "", commits.RECONCILING: "1"}
    command = [sys.executable, "-P", "-m", "mlyard.reconciler.steps", step, str(result)]
    with given.open("rb") as stdin, log.open("wb") as output:
        # In a session of its own, Ctrl-C reaches only the loop, which then stops it in good order.
        process = subprocess.Popen(
            command, cwd=project, env=env, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        )
    child = Child(assignment, process, result, log)
    try:
        yield child
    finally:
        child.stop()


def hidden(assignment: Assignment, text: str) -> str:
    """Hide the reconciler's logins, since anyone who reads the stack's namespace reads its record."""
    variables = (*assignment.source.env, TOKEN_VARIABLE, SSH_KEY_VARIABLE, "PULUMI_CONFIG_PASSPHRASE")
    lines = {line.strip() for name in variables for line in os.environ.get(name, "").splitlines()}
    for secret in sorted(lines, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return "\n".join(map(blanked, without_secrets(text).splitlines()))
