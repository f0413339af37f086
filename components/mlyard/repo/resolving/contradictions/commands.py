"""Find commands and arguments that are written for a shell, where none reads them."""

import json
import re
from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.model import Container
from mlyard.model.command_lines import CommandLine, Word

_OPERATORS = ("&&", "||", "|", ">", ">>", "<", "2>&1", "&>", "&")
_OPTION_WITH_ITS_VALUE = re.compile(r"--[\w.-]+ +\S.*")
_IN_A_SHELL = 'write `command: [sh, -c, "..."]`'


def faults(container: Container) -> Iterator[Fault]:
    line = CommandLine.of(container)
    if line.command:
        yield from _program(line.command[0])
    if script := line.script:
        rest = line.words[line.words.index(script) + 1 :]
        # Those words are the script's $0, $1 and so on. An image's entrypoint may be no shell after all.
        if line.is_whole and rest and "$" not in script.text:
            fault = f"the shell runs only {script.text[:40]!r}, and passes it none of the words after that"
            yield script.path, f'{fault}; write them as one item, or end the script with "$0" "$@"'
        return
    for word in line.words:
        if word.text in _OPERATORS and line.is_whole:
            yield word.path, f"no shell reads this, so the program gets {word.text!r} as an argument; {_IN_A_SHELL}"
        elif _OPTION_WITH_ITS_VALUE.fullmatch(word.text) and not _is_a_value(word, line):
            yield word.path, f"the program gets this as one word; write it as several items: {_as_items(word.text)}"


def _program(first: Word) -> Iterator[Fault]:
    if re.match(r"\w+=", first.text):
        yield first.path, "is taken for a program's name, since no shell reads it; set variables under `env`"
    elif len(words := first.text.split()) > 1:
        fix = _IN_A_SHELL if set(words) & set(_OPERATORS) else f"write the command as {_as_items(first.text)}"
        yield first.path, f"the whole of this is taken for a program's name; {fix}"


def _is_a_value(word: Word, line: CommandLine) -> bool:
    """Say whether it follows an option that takes others, as in `--extra-args "--rate 2"`."""
    before = line.words[: line.words.index(word)]
    return bool(before and re.fullmatch(r"--[\w.-]*(args|options|opts|flags)", before[-1].text))


def _as_items(text: str) -> str:
    return json.dumps(text.split(), ensure_ascii=False)
