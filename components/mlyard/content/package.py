"""List the files of mlyard itself, as it is installed here."""

import functools
import hashlib
import os
from pathlib import Path

FOLDER = Path(__file__).parent.parent


def files() -> dict[str, Path]:
    """Return them by their paths in the package. A wheel adds the examples, which are no part of the program."""
    found: dict[str, Path] = {}
    for folder, subfolders, names in os.walk(FOLDER):
        inside = Path(folder).relative_to(FOLDER).parts
        if "__pycache__" in subfolders:
            subfolders.remove("__pycache__")
        if inside[:1] != ("examples",):
            found |= {"/".join([*inside, name]): Path(folder, name) for name in names if not name.startswith(".")}
    return dict(sorted(found.items()))


@functools.cache
def digest() -> str:
    """Tell versions of mlyard apart, also two that differ only in a Dockerfile or in the pins of an image."""
    total = hashlib.sha256()
    for file in files().values():
        total.update(file.read_bytes())
    return total.hexdigest()
