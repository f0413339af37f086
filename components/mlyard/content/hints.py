"""Warn of files that a program seems to need, and that its pods will not have."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from mlyard.content import imports
from mlyard.content.bundles import Bundle
from mlyard.text import some

_QUOTED_PATH = re.compile(rb"""['"]([^\s'"]{1,200})['"]""")
_COMMENT_LINE = re.compile(rb"^[ \t]*#.*", re.MULTILINE)
_HIDDEN_IMPORT = re.compile(
    rb"\bsys\.path\b(?=\s*(?:\.(?:insert|append|extend)|\+?=|\[))|\bimport_module\b|\b__import__\b"
)
_USE_CODE = "add `code: .` to ship the whole folder, or list what it needs under `files`"


def left_behind(shipped: Mapping[str, bytes], others: Collection[str], args: Sequence[str]) -> Iterator[str]:
    """Check a program that ships without `code`. `others` are the files of its folder that no pod gets."""
    sources = {name: _COMMENT_LINE.sub(b"", text) for name, text in shipped.items() if name.endswith(".py")}
    if named := _paths_in(args) & set(others):
        yield f"`args` names {some(named)}, which is not shipped; {_USE_CODE}"
    for name, text in sources.items():
        quoted = [each.decode(errors="replace") for each in _QUOTED_PATH.findall(text)]
        starts = ("", Path(name).parent)
        paths = {posixpath.normpath(posixpath.join(start, each)) for each in quoted for start in starts}
        if named := paths & set(others):
            yield f"{name} names {some(named)}, which is not shipped; {_USE_CODE}"
        modules = [each for each in others if each.endswith(".py")]
        if (found := _HIDDEN_IMPORT.search(text)) and modules:
            fault = f"{name} uses {found[0].decode()}, so it may need {some(modules)}, which is not shipped"
            yield f"{fault}; {_USE_CODE}"


def ignored_but_needed(bundle: Bundle, entry: str | None, module: str | None, args: Sequence[str]) -> Iterator[str]:
    """Check a program that ships with `code`, against what Git ignores."""
    if not bundle.ignored:
        return
    if named := [each for each in _paths_in(args) if _is_ignored(bundle, each) and (bundle.folder / each).is_file()]:
        yield f"`args` names {some(named)}, which Git ignores, so no pod gets it; commit it, or put it on a volume"
    tops = [bundle.folder / each for each in bundle.import_folders(module)]
    pending = list(imports.files_imported(f"import {module}.__main__".encode(), bundle.folder, tops)) if module else []
    if entry:
        tops.append((bundle.folder / entry).parent)
        pending.append(bundle.folder / entry)
    seen: set[str] = set()
    # Reading a whole package is slow, and it is needless while Git ignores nothing that could be imported.
    while pending and any(map(_may_be_a_module, bundle.ignored)):
        file = pending.pop()
        if file.is_relative_to(bundle.folder) and (name := file.relative_to(bundle.folder).as_posix()) not in seen:
            seen.add(name)
            if name in bundle and name.endswith(".py") and file.is_file():
                pending += imports.files_imported(file.read_bytes(), file.parent, tops)
    if hidden := [name for name in seen if _is_ignored(bundle, name)]:
        yield ignored_modules(hidden)


def ignored_modules(names: Collection[str]) -> str:
    return f"it imports {some(names)}, which Git ignores, so no pod gets that; add it with `git add --force`"


def _paths_in(args: Sequence[str]) -> set[str]:
    """Take `conf/a.yaml` from that argument alone, and from `--config=conf/a.yaml`."""
    return {posixpath.normpath(each.rpartition("=")[2]) for each in args}


def _is_ignored(bundle: Bundle, name: str) -> bool:
    return any(name == each or (each.endswith("/") and name.startswith(each)) for each in bundle.ignored)


def _may_be_a_module(name: str) -> bool:
    return name.endswith(".py") or (name.endswith("/") and Path(name).name.isidentifier())
