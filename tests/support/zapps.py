"""Zoe's own files, which are not in this repository."""

import re

from support import CHECKOUT

FOLDER = CHECKOUT.parent / "shared/corpus/zapp"
_SOURCES = (FOLDER / "SOURCES.md").read_text() if FOLDER.exists() else ""
STATUS = dict(re.findall(r"^\| `(\S+)` \|(?:[^|]*\|){3} ([^|]*) \|", _SOURCES, re.MULTILINE))
# Zoe's validator passed it, and Zoe then could not fill in its placeholders.
_FAILED_AT_START = "v2/spark-wordcount-test.json"
ACCEPTED = [
    name for name, status in STATUS.items() if status.endswith((" valid", "manifest")) and name != _FAILED_AT_START
]


def put(files, name):
    """Put a description, or a manifest's whole shop, under apps/theirs."""
    source = FOLDER / name
    for each in source.parent.iterdir() if source.name == "manifest.json" else [source]:
        files.write(f"apps/theirs/{each.name}", each.read_bytes())
    return files.root / "apps/theirs" / source.name
