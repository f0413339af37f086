"""Name what a selection of files lacks, so that nothing is left out in silence."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mlyard.content.trees import LINK, SUBMODULE, File
from mlyard.problems import Severity
from mlyard.text import some

_POINTER = b"version https://git-lfs.github.com/spec/"
# Only files of a pointer's size are opened.
_POINTER_SIZES = range(120, 400)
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
