"""Read a Dockerfile far enough to know its stages, and what each takes from the build context."""

import dataclasses
import json
import posixpath
import re
from collections.abc import Iterator

from mlyard.problems import suggestion

_HERE_DOCUMENT = re.compile(r"<<-?[\"']?([A-Za-z_]\w*)")
_OPTION = re.compile(r"\s*--([\w-]+)(?:=(\S*))?")
_OTHER_STAGE = re.compile(r"\bfrom=([^\s,]+)")
_REMOTE = re.compile(r"\w+://|git@|<<")


@dataclasses.dataclass
class Stage:
    name: str
    base: str
    uses: list[str]
    """The images and other stages that it starts from or copies from."""
    sources: list[str] = dataclasses.field(default_factory=list)
    """The paths and patterns that its COPY and ADD name in the context, as written."""
    may_read_anything: bool = False
    """Whether a variable or a bind mount hides which files it reads."""


def stages_to_build(text: str, target: str | None) -> list[Stage]:
    """Return the target, or the last stage, and then the stages that it needs. Raise ValueError for a wrong target."""
    stages = list(_stages(text))
    names = [stage.name for stage in stages if stage.name]
    if target and target.lower() not in names:
        fix = suggestion(target, names, "" if names else "name one with AS")
        raise ValueError(f"the Dockerfile has no stage {target!r}; {fix}")
    needed = [stage for stage in stages if stage.name == target.lower()][:1] if target else stages[-1:]
    for number, stage in reversed(list(enumerate(stages))):
        used = {name.lower() for each in needed for name in each.uses}
        # A variable may stand for any earlier stage.
        if stage not in needed and (stage.name in used or str(number) in used or any("$" in name for name in used)):
            needed.append(stage)
    return needed


def base_image(text: str, target: str | None) -> str:
    """Return the image that the result is built on."""
    needed = stages_to_build(text, target)
    base = needed[0].base if needed else ""
    for stage in needed[1:]:
        if stage.name == base.lower():
            base = stage.base
    return base


def cleaned(source: str) -> str:
    """Return the path from the context's top that Docker reads for a source. `..` cannot lead above that top."""
    return posixpath.normpath(f"/{source.lstrip('/')}").lstrip("/") or "."


def _stages(text: str) -> Iterator[Stage]:
    stage = None
    for word, rest in _instructions(text):
        options: dict[str, str] = {}
        while found := _OPTION.match(rest):
            options[found[1]] = f"{options.get(found[1], '')} {found[2] or ''}".strip()
            rest = rest[found.end() :]
        if word == "FROM" and (words := rest.split()):
            stage = Stage(words[2].lower() if len(words) > 2 else "", words[0], [words[0]])
            yield stage
        elif stage and word == "RUN":
            for mount in options.get("mount", "").split():
                stage.uses += _OTHER_STAGE.findall(mount)
                stage.may_read_anything |= "from=" not in mount and ("type=bind" in mount or "type=" not in mount)
        elif stage and word == "ONBUILD":
            stage.may_read_anything = True
        elif stage and word in ("COPY", "ADD") and "from" in options:
            stage.uses.append(options["from"])
        elif stage and word in ("COPY", "ADD"):
            sources = [each for each in _arguments(rest)[:-1] if not _REMOTE.match(each)]
            stage.may_read_anything |= any("$" in each for each in sources)
            stage.sources += [each for each in sources if "$" not in each]


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    """Yield each instruction's word and the rest of it, with continued lines joined and here-documents skipped."""
    escape = "`" if re.match(r"(#.*\n)*?#\s*escape\s*=\s*`", text, re.IGNORECASE) else "\\"
    lines, pending = iter(text.splitlines()), ""
    for line in lines:
        if line.lstrip().startswith("#") or not line.strip():
            continue
        if line.rstrip().endswith(escape):
            pending += line.rstrip()[:-1]
            continue
        word, *rest = (pending + line).split(maxsplit=1)
        pending = ""
        yield word.upper(), "".join(rest)
        for end in _HERE_DOCUMENT.findall("".join(rest)):
            next((each for each in lines if each.strip() == end), None)


def _arguments(text: str) -> list[str]:
    try:
        listed = json.loads(text)
    except json.JSONDecodeError:
        listed = None
    if isinstance(listed, list):
        return [str(each) for each in listed]
    return [word.strip("\"'") for word in text.split()]
