"""Name what a selection of files lacks, so that nothing is left out in silence."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mlyard.repo.content.trees import LINK, SUBMODULE, File
from mlyard.repo.problems import Severity

_POINTER = b"version https://git-lfs.github.com/spec/"
# Only files of a pointer's size are opened.
_POINTER_SIZES = range(120, 400)
_MOST_NAMED = 5
# Tools leave these everywhere, and no program needs them.
LITTER = frozenset([".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"])


class Finding(NamedTuple):
    message: str
    severity: Severity = "error"


def incomplete(files: Mapping[str, File], sizes: Mapping[str, int] | None = None) -> Iterator[Finding]:
    """Yield an error for submodules that are not checked out, and one for LFS pointers."""
    if missing := [name for name, file in files.items() if file.mode == SUBMODULE]:
        yield Finding(f"a submodule is not checked out: {some(missing)}; run `git submodule update --init --recursive`")
    sizes = sizes or {name: file.size_on_disk() for name, file in files.items()}
    candidates = [name for name, size in sizes.items() if size in _POINTER_SIZES and files[name].mode != LINK]
    if pointers := [name for name in candidates if _is_a_pointer(files[name])]:
        yield Finding(f"this clone has only a Git LFS pointer for {some(pointers)}; run `git lfs pull`")


def _is_a_pointer(file: File) -> bool:
    return file.mode != SUBMODULE and file.path.read_bytes().startswith(_POINTER)


def without_litter(names: Iterable[str]) -> list[str]:
    return [name for name in names if LITTER.isdisjoint(name.split("/"))]


def shown(name: str) -> str:
    """Make a file's name safe to print, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def some(names: Iterable[str]) -> str:
    """List the first few names, and count the rest."""
    listed = sorted(names)
    first = ", ".join(map(shown, listed[:_MOST_NAMED]))
    return f"{first} and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else first
