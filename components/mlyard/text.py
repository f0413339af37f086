"""Turn bytes and data into text that is safe to show."""

import functools
import json
import os
import re
from collections.abc import Iterable
from typing import Any

import yaml

_MOST_NAMED = 5


def as_yaml(documents: Iterable[object], *, sort_keys: bool = False, allow_unicode: bool = False) -> str:
    return str(yaml.dump_all(documents, Dumper=_dumper(), sort_keys=sort_keys, allow_unicode=allow_unicode))


@functools.cache
def _dumper() -> Any:
    dumper: Any = type("Dumper", (getattr(yaml, "CSafeDumper", yaml.SafeDumper),), {"ignore_aliases": lambda *_: True})
    # kubectl reads `y` as true and `1e3` or `089` as numbers. PyYAML does not, and would leave them unquoted.
    dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+.]*\d[\d_.eEoO+-]*)$"), None)
    return dumper


def decode(raw: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or the UTF-16 that Windows tools write, with or without a byte order mark."""
    return raw.decode(json.detect_encoding(raw), errors)


def printable(text: str) -> str:
    """Spell out line breaks, terminal codes and the marks that reverse text."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def blanked(text: str) -> str:
    """Return users' text without the characters that would control a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shown(name: str) -> str:
    """Make a file's name safe to print, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def some(names: Iterable[str]) -> str:
    """List the first few names, and count the rest."""
    listed = sorted(names)
    first = ", ".join(map(shown, listed[:_MOST_NAMED]))
    return f"{first} and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else first


def counted(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"


def shortened(text: str, most: int) -> str:
    return f"{text[:most]}…" if len(text) > most else text
