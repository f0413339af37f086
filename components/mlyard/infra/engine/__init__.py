"""Run the Pulumi CLI for a stack, in the environment that `mlyard env` prints."""

import contextlib
import fcntl
import functools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from mlyard.content import builds
from mlyard.errors import MlyardError
from mlyard.infra.engine import locks, passphrases, watchdog
from mlyard.infra.engine.events import Events
from mlyard.infra.engine.state import State, local_stacks
from mlyard.model.settings import LOCAL_STACK
from mlyard.repo import Repository
from mlyard.resolved import ResolvedStack, Stack
from mlyard.text import decode
from mlyard.tools import cache, catalog, process, progress

SHELL_STACK = "MLYARD_SHELL_STACK"
_KEYS_OF_ENCRYPTION = ("encryptionsalt", "secretsprovider", "encryptedkey")


def work_folder(stack: Stack) -> Path:
    """Return the repository's folder for files that are never committed."""
    folder = stack.root / ".mlyard"
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


def check_shell(stack_name: str) -> None:
    """Refuse a shell that `mlyard env` has pointed at another stack's state and cluster."""
    if (other := os.environ.get(SHELL_STACK, stack_name)) != stack_name:
        raise MlyardError(f"`mlyard env` has set this shell up for stack {other}. Use a new shell for {stack_name}.")


def as_deployed(stack: ResolvedStack) -> ResolvedStack:
    """Add the image settings that only the running sandbox knows: its seed registry, and its stand-in images."""
    if not stack.settings.cluster.sandbox:
        return stack
    try:
        settings = json.loads(Path(os.environ["MLYARD_SANDBOX_IMAGES"]).read_text())
    except (KeyError, FileNotFoundError):
        raise MlyardError(f'Stack {stack.name} runs on the sandbox. First run: eval "$(mlyard env)"') from None
    return stack.with_images(**settings | {"replace": settings["replace"] | stack.settings.images.replace})


class Engine:
    def __init__(self, stack: Stack, state: Path | None = None) -> None:
        """`state` is a folder for the stack's state. Without one, only `local` gets a folder, in its repository."""
        if state is None and stack.name == LOCAL_STACK:
            state = work_folder(stack) / "state" / re.sub(r"[^\w.-]", "-", stack.context)
        self._stack, self._state = stack, state
        self._turn = cache.root() / "turns" / builds.digest_of([stack.project, stack.name, str(state)])[:16]
        self._running = self._turn.with_suffix(".running")

    def environment(self) -> dict[str, str]:
        folders = [str(tool.bin) for tool in (catalog.PULUMI, catalog.KUBECTL)]
        variables = {
            "PATH": os.pathsep.join(dict.fromkeys([*folders, *os.environ["PATH"].split(os.pathsep)])),
            "PULUMI_HOME": str(_pulumi_home()),
            "PULUMI_PYTHON_CMD": sys.executable,
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            # Pulumi would prefer an older install's Python host or provider on PATH to its own.
            "PULUMI_IGNORE_AMBIENT_PLUGINS": os.environ.get("PULUMI_IGNORE_AMBIENT_PLUGINS", "true"),
        }
        if organization := self._stack.settings.organization:
            variables["PULUMI_DEFAULT_ORGANIZATION"] = organization
        if self._state is None:
            # Only plugins move to the cache. The user's `pulumi login` still holds.
            home = os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
            logins = os.environ.get("PULUMI_CREDENTIALS_PATH") or home
            return variables | {"PULUMI_CREDENTIALS_PATH": str(logins)}
        self._state.mkdir(parents=True, exist_ok=True)
        variables["PULUMI_BACKEND_URL"] = self.backend
        if "PULUMI_CONFIG_PASSPHRASE_FILE" not in os.environ:
            variables.update({} if os.environ.get("PULUMI_CONFIG_PASSPHRASE") else {"PULUMI_CONFIG_PASSPHRASE": ""})
        return variables

    def select(self) -> None:
        """Create the stack in its backend if it is not there yet."""
        self._remove_empty_sidecars()
        file = Repository(self._stack.root).stack_path(self._stack.name)
        # A state that mlyard keeps in a folder never leaves this machine, and has an empty passphrase by default.
        if self._state is None:
            passphrases.check(self._stack.name, file, self._output_of)
        if self._is_in_its_folder():
            return
        if self._state:
            # `pulumi cancel` cannot remove the lock of a stack that was killed while it was being created.
            locked = self._state / ".pulumi" / "locks" / "organization" / self._stack.project / self._stack.name
            shutil.rmtree(locked, ignore_errors=True)
        written = file.read_bytes()
        self.quietly("stack", "select", "--create")
        if (saved := file.read_bytes()) != written:
            file.write_bytes(with_only_new_keys(decode(written), saved.decode()).encode())

    def exists(self) -> bool:
        """Say whether the backend has the stack. Unlike `select`, this creates nothing."""
        self._remove_empty_sidecars()
        return self._is_in_its_folder() or passphrases.state_of(self._stack.name, self._output_of) is not None

    def _is_in_its_folder(self) -> bool:
        stacks = self._state and self._state / ".pulumi" / "stacks" / self._stack.project
        return bool(stacks and (stacks / f"{self._stack.name}.json").exists())

    def ask_for_the_passphrase(self) -> None:
        if self._state is None:
            passphrases.ask(self._stack.name, Repository(self._stack.root).stack_path(self._stack.name))

    @property
    def state_folder(self) -> Path | None:
        """The folder of a state that mlyard keeps itself."""
        return self._state

    @property
    def backend(self) -> str:
        """The backend's URL, or nothing if only `pulumi login` knows it."""
        return f"file://{self._state}" if self._state else os.environ.get("PULUMI_BACKEND_URL", "")

    def _remove_empty_sidecars(self) -> None:
        """Delete the empty `.attrs` files that a kill can leave. Pulumi needs none, but fails on an empty one."""
        if folder := local_stacks(self._stack, self.backend):
            for sidecar in folder.rglob("*.attrs"):
                with contextlib.suppress(OSError):
                    if not sidecar.stat().st_size:
                        sidecar.unlink()

    def state(self, *, secrets: bool = False) -> State:
        return State.read(self._stack, self.environment(), secrets=secrets)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keep this user's other updates of the stack waiting, so that two never break each other's lock."""
        waiting = f"Waiting for another mlyard to finish with stack {self._stack.name} ..."
        with cache.locked(self._turn, lambda: progress.say(waiting)):
            # Until it has stopped, its Pulumi may still write a newer state than the one that is there now.
            with cache.locked(self._running, lambda: progress.say("Waiting for an update that was killed to stop ...")):
                pass
            yield

    def run(
        self,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        stage: progress.Stage | None = None,
        plan: Path | None = None,
    ) -> str:
        """Run an update, and return what it changed. Raise LockedError if the stack is locked.

        Given a stage, show progress there, and write Pulumi's own output to the log. Given the file of a plan, run
        that in place of the repository's program.
        """
        inline = [sys.executable, "-P", "-m", "mlyard.infra.inline", str(plan)] if plan else []
        with contextlib.ExitStack() as opened:
            file = opened.enter_context(tempfile.NamedTemporaryFile(prefix="events-", dir=self._log.parent))
            events = Events(file.file, stage)
            # With a pipe for either, killing mlyard would also kill Pulumi, at its next word.
            errors = opened.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            output = opened.enter_context(self._log.open("a")) if stage else sys.stderr
            self._running.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(running := opened.enter_context(self._running.open("w")), fcntl.LOCK_SH)
            code = watchdog.run(
                [*inline, *self._command([arguments[0], f"--event-log={file.name}", *arguments[1:]])],
                running.fileno(),
                events.read,
                lambda: progress.say("Stopping Pulumi. The next update goes on from here. Ctrl-C again kills it."),
                # Pulumi has the flag for the event log only with this set, as its Automation API does.
                env={**os.environ, **self.environment(), "PULUMI_DEBUG_COMMANDS": "true", **(env or {})},
                cwd=self._stack.root,
                stdout=output if stage else 2,
                stderr=errors,
            )
            errors.seek(0)
            said = errors.read()
            if code:
                locks.check(self._stack.name, said)
            output.write(said)
        if code:
            where = f"Its whole output is in {os.path.relpath(self._log)}. " if stage else ""
            causes = events.causes or [said.strip() or f"Pulumi ended with exit code {code}."]
            raise MlyardError("\n".join([f"`pulumi {arguments[0]}` failed. {where}The cause:", *causes]))
        return events.summary

    @functools.cached_property
    def _log(self) -> Path:
        """The log of this command's updates, which replaces that of the command before."""
        (folder := work_folder(self._stack) / "logs" / self._stack.name).mkdir(0o700, parents=True, exist_ok=True)
        for old in folder.iterdir():
            old.unlink(missing_ok=True)
        return folder / "pulumi.log"

    def quietly(self, *arguments: str) -> str:
        """Run a command, and return its output."""
        try:
            return self._output_of(*arguments, "--stack", self._stack.name)
        except process.CommandError as error:
            locks.check(self._stack.name, str(error))
            raise

    def encrypt(self, value: str) -> tuple[str, dict[str, str]]:
        """Return the value as a stack file holds it, and the keys, such as a salt, that the file must gain for it."""
        written = yaml.load(
            decode(Repository(self._stack.root).stack_path(self._stack.name).read_bytes()), yaml.BaseLoader
        )
        keys = {key: each for key, each in (written or {}).items() if key in _KEYS_OF_ENCRYPTION}
        # Pulumi respells the values of a file that it saves, so it gets a copy with nothing else in it.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "stack.yaml")
            copy.write_text(json.dumps(keys))
            options = ["--secret", "--config-file", str(copy), "--stack", self._stack.name]
            # Pulumi takes one line ending off its input.
            self._output_of("config", "set", "mlyard:value", *options, stdin=f"{value}\n")
            saved = yaml.load(copy.read_text(), yaml.BaseLoader)
        encrypted = saved.pop("config")["mlyard:value"]["secure"]
        return encrypted, {key: each for key, each in saved.items() if keys.get(key) != each}

    def _output_of(self, *arguments: str, stdin: str | None = None) -> str:
        command = [str(catalog.PULUMI.program), *arguments, "--non-interactive"]
        return process.run(*command, env=self.environment(), cwd=self._stack.root, stdin=stdin)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        return [str(catalog.PULUMI.program), *arguments, "--stack", self._stack.name]


def with_only_new_keys(written: str, saved: str) -> str:
    """Keep the keys that Pulumi added to a stack file, but not its respelling of values such as `1.10`."""
    before, after = (yaml.load(text, yaml.BaseLoader) or {} for text in (written, saved))
    added = "".join(f"{key}: {json.dumps(value)}\n" for key, value in after.items() if key not in before)
    kept = written.rstrip() + "\n" + added
    with contextlib.suppress(yaml.YAMLError):
        if yaml.load(kept, yaml.BaseLoader) == after | {key: before[key] for key in before.keys() & {"config"}}:
            return kept
    return saved


def _pulumi_home() -> Path:
    provider = catalog.KUBERNETES_PROVIDER
    program, home = provider.program, cache.root() / "pulumi"
    link = home / "plugins" / f"resource-kubernetes-v{provider.version}" / program.name
    with cache.locked(home / "plugins.lock"):
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(program, link.parent))
    return home
