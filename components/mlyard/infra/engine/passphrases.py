"""Keep a stack's secrets from being encrypted with an empty passphrase, which Pulumi accepts.

GitHub sets a variable to empty text if nobody has made the secret that it comes from.
"""

import getpass
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import yaml

from mlyard.errors import MlyardError
from mlyard.infra.engine.state import State
from mlyard.text import decode
from mlyard.tools import process, progress

_VARIABLE, _FILE_VARIABLE = "PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"


def check(name: str, stack_file: Path, pulumi: Callable[..., str]) -> None:
    """Refuse to create a stack with an empty passphrase. One that exists still opens, with a warning."""
    if not (cause := _why_empty()):
        return
    has_salt, file = _has_salt(stack_file), os.path.relpath(stack_file)
    if state := state_of(name, pulumi):
        # A first `up` in CI leaves the salt only in the state, since nobody commits the runner's stack file.
        if has_salt or state.secrets_provider == "passphrase":
            change = f"pulumi stack change-secrets-provider passphrase --stack {name}"
            progress.say(
                f"{file}: warning: {cause}. If that opens stack {name}, whoever reads its state or this file can read "
                f'its secrets. To change it, run `eval "$(mlyard env --stack {name})"` and `{change}`, commit the '
                f"file, set {_VARIABLE} to the new passphrase, and replace the secrets."
            )
    elif has_salt or _is_self_managed(pulumi):
        fix = "Set a passphrase; in a workflow, make the GitHub secret that mlyard:ci.envSecrets names."
        if has_salt:
            fix += " If the file's encryptionsalt was made with an empty one, remove it and set the secrets again."
        raise MlyardError(
            f"{file}: {cause}, so whoever reads the state of the new stack {name} could read its secrets. {fix}"
        )


def ask(name: str, stack_file: Path) -> None:
    """Ask at a terminal for a passphrase that is needed and not set. Pulumi cannot, while its output goes to a log."""
    if not os.environ.keys() & {_VARIABLE, _FILE_VARIABLE} and sys.stdin.isatty() and _has_salt(stack_file):
        os.environ[_VARIABLE] = getpass.getpass(f"The passphrase of stack {name}: ")


def as_variables() -> dict[str, str]:
    """Return what gives the passphrase of this process to a Pulumi on another machine."""
    if _VARIABLE in os.environ:
        return {_VARIABLE: os.environ[_VARIABLE]}
    if file := os.environ.get(_FILE_VARIABLE):
        return {_VARIABLE: Path(file).read_text().strip()}
    return {}


def _has_salt(stack_file: Path) -> bool:
    return "encryptionsalt" in (yaml.load(decode(stack_file.read_bytes()), yaml.BaseLoader) or {})


def _why_empty() -> str | None:
    """Look where Pulumi does, in its order. With no passphrase at all, or a file it cannot read, Pulumi fails."""
    if _VARIABLE in os.environ:
        return None if os.environ[_VARIABLE] else f"{_VARIABLE} is empty"
    try:
        content = Path(os.environ[_FILE_VARIABLE]).read_bytes()
    except (KeyError, OSError):
        return None
    return None if content.strip() else f"the file in {_FILE_VARIABLE} is empty"


def state_of(name: str, pulumi: Callable[..., str]) -> State | None:
    """Return None if the backend has no such stack."""
    try:
        return State(json.loads(pulumi("stack", "export", "--stack", name)))
    except process.CommandError as error:
        if "no stack named" in str(error):
            return None
        raise


def _is_self_managed(pulumi: Callable[..., str]) -> bool:
    """Say whether the backend is other than Pulumi Cloud, which has keys of its own and ignores the passphrase."""
    # For Pulumi Cloud this is the URL of its console, which one on another domain may lack.
    url = json.loads(pulumi("whoami", "--json")).get("url", "")
    return bool(url) and not url.startswith(("https://", "http://"))
