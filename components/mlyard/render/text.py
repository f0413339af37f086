"""Objects as YAML."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import yaml


def as_yaml(documents: Iterable[object], *, sort_keys: bool = False, allow_unicode: bool = False) -> str:
    return str(yaml.dump_all(documents, Dumper=_dumper(), sort_keys=sort_keys, allow_unicode=allow_unicode))


@functools.cache
def _dumper() -> Any:
    dumper: Any = type("Dumper", (getattr(yaml, "CSafeDumper", yaml.SafeDumper),), {"ignore_aliases": lambda *_: True})
    # kubectl reads `y` as true and `1e3` or `089` as numbers. PyYAML does not, and would leave them unquoted.
    dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+.]*\d[\d_.eEoO+-]*)$"), None)
    return dumper
