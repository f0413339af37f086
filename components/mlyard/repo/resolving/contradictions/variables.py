"""Find references to variables that nothing will fill in."""

import re
from collections.abc import Collection, Iterator

from mlyard.documents import Fault
from mlyard.model import Container, Expanded, patches
from mlyard.model.command_lines import CommandLine
from mlyard.problems import suggestion

_FOR_KUBERNETES = re.compile(r"\$\((\w+)\)")
# Capitals only, since templates, prices and patterns have a `$` too.
_FOR_A_SHELL = re.compile(r"\$\{([A-Z][A-Z0-9_]+)(?::?-[^}]*)?\}|\$([A-Z][A-Z0-9_]+)\b")
# The kubelet and the device plugin add these.
_OF_THE_NODE = {"KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "NVIDIA_VISIBLE_DEVICES", "MLYARD_SIMULATED_GPUS"}


def faults(container: Container, of_its_kind: Collection[str] | None) -> Iterator[Fault]:
    """`of_its_kind` are the variables that mlyard sets, or None if they are not known before the pod starts."""
    known = {*container.env, *patches.variables(container), *_OF_THE_NODE, *(of_its_kind or ())}
    main = patches.main_container(container)
    knows_all = of_its_kind is not None and not (main and main.children("envFrom"))
    line = CommandLine.of(container)
    script = line.script
    for word in line.words:
        # To a shell, $(nproc) is a command to run.
        names = [name for name in _FOR_KUBERNETES.findall(word.text) if word != script or name.isupper()]
        if knows_all:
            yield from ((word.path, _unset(name, known)) for name in names if name not in known)
        for written, name in _shell_references(word.text) if word != script else ():
            if name in known:
                yield word.path, f"no shell reads this, so {written} stays as it is; write $({name})"
            # A longer text may be a script that the program hands to a shell of its own.
            elif line.is_whole and len(word.text.split()) == 1:
                fix = f"set {name} under `env` and write $({name}), or start the program with `sh -c`"
                yield word.path, f"no shell reads this, so {written} stays as it is; {fix}"
    for name, value in container.env.items():
        if isinstance(value, Expanded):
            yield from ((("env", name), each) for each in _of_expanded(value.expand, known - {name}, knows_all))
        elif isinstance(value, str):
            yield from ((("env", name), each) for each in _of_text(name, value, known))


def _shell_references(text: str) -> list[tuple[str, str]]:
    return [(found[0], found[1] or found[2]) for found in _FOR_A_SHELL.finditer(text)]


def _unset(name: str, known: Collection[str]) -> str:
    fix = suggestion(name, known, "set it under `env`; the image's own variables do not count")
    return f"the container has no variable {name}, so $({name}) stays as it is; {fix}"


def _of_expanded(text: str, known: Collection[str], knows_all: bool) -> Iterator[str]:
    if knows_all:
        yield from (_unset(name, known) for name in _FOR_KUBERNETES.findall(text) if name not in known)
    for written, name in _shell_references(text):
        if name in known:
            yield f"{written} stays as it is; write $({name})"


def _of_text(own: str, text: str, known: Collection[str]) -> Iterator[str]:
    for written, name in _shell_references(text) + [(f"$({name})", name) for name in _FOR_KUBERNETES.findall(text)]:
        if name == own:
            yield f"{written} stays as it is, and the image's own {name} is lost; write the whole value"
        elif name in known:
            yield f'{written} stays as it is in plain text; write `{{expand: "...$({name})..."}}`'
