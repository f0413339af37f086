"""Read a container's command and arguments as the program that gets them would."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from mlyard.model import patches
from mlyard.model.containers import Container

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_RUNS_A_SCRIPT = re.compile(r"-[a-z]*c[a-z]*")
_OPTION = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)

Path = tuple[str | int, ...]


class Word(NamedTuple):
    path: Path
    """Its field in the container, such as `("args", 2)`."""
    text: str


class Option(NamedTuple):
    path: Path
    written: str
    value: str

    @property
    def name(self) -> str:
        """Its name without what programs spell differently: `--nproc_per_node` is `nproc-per-node`."""
        return self.written.lstrip("-").replace("_", "-")

    @property
    def number(self) -> int | None:
        return int(self.value) if re.fullmatch(r"[0-9]{1,9}", self.value) else None


class CommandLine(NamedTuple):
    command: list[Word]
    args: list[Word]
    is_whole: bool
    """False if the arguments go to the image's entrypoint, which may be anything."""

    @classmethod
    def of(cls, container: Container) -> Self:
        """Read the fields, or what the `podPatch` puts in their place."""
        command = _words(("command",), getattr(container, "command", None))
        args = _words(("args",), container.args)
        if main := patches.main_container(container):
            if "command" in main.fields:
                command = _words((*main.path, "command"), main.fields["command"])
            if "args" in main.fields:
                args = _words((*main.path, "args"), main.fields["args"])
        has_a_program = any(getattr(container, field, None) for field in ("program", "module", "jar"))
        return cls(command, args, bool(command) or has_a_program)

    @property
    def words(self) -> list[Word]:
        return self.command + self.args

    @property
    def script(self) -> Word | None:
        """The word that a shell runs, as in `sh -c SCRIPT`."""
        # Arguments that start with an option such as -c are most likely for an entrypoint that is a shell.
        in_a_shell = not self.is_whole
        for word, following in zip(self.words, self.words[1:], strict=False):
            if posixpath.basename(word.text) in _SHELLS:
                in_a_shell = True
            elif in_a_shell and _RUNS_A_SCRIPT.fullmatch(word.text):
                return following
            elif not word.text.startswith("-") and word.text != "pipefail":
                in_a_shell = False
        return None

    @property
    def tokens(self) -> list[Word]:
        """The words, with a shell's script split into its own."""
        script, tokens = self.script, []
        for word in self.words:
            if word == script:
                tokens += [Word(word.path, text.strip("\"';")) for text in word.text.split()]
            else:
                tokens.append(word)
        return tokens

    @property
    def options(self) -> list[Option]:
        """Each `--name=value` and `--name value`. An option that takes no value gets the next word."""
        tokens, options = self.tokens, []
        for word, following in zip(tokens, [*(each.text for each in tokens[1:]), ""], strict=False):
            if found := _OPTION.fullmatch(word.text):
                options.append(Option(word.path, found[1], following if found[2] is None else found[2]))
        return options

    def option(self, *names: str) -> Option | None:
        """Return the last option with one of these names, which is the one that most programs go by."""
        return next((each for each in reversed(self.options) if each.name in names), None)

    def mentions(self, pattern: str) -> bool:
        """Say whether any word, less the folders of a path, matches."""
        return any(re.fullmatch(pattern, posixpath.basename(each.text)) for each in self.tokens)


def _words(path: Path, written: Any) -> list[Word]:
    listed: Sequence[object] = written if isinstance(written, list | tuple) else ()
    return [Word((*path, index), str(each)) for index, each in enumerate(listed)]
