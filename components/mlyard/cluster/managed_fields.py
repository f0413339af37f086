"""Read an object's `managedFields` to learn who last wrote each field."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from mlyard.api import Object

Path = tuple[str, ...]
"""Steps as the record spells them: `f:` and a field, `k:` and an item's keys, or `v:` and an item's value."""

MISSING: Any = object()


def written_by(obj: Object, is_wanted: Callable[[Object], bool]) -> set[Path]:
    """Return the fields of the chosen managers. An object's status is never among them."""
    entries = [each for each in obj["metadata"].get("managedFields", []) if each.get("subresource") != "status"]
    return {path for entry in filter(is_wanted, entries) for path in _leaves(entry.get("fieldsV1", {}), ())}


def value_at(obj: Any, path: Path) -> Any:
    for step in path:
        place = _place(obj, step)
        if place is None:
            return MISSING
        obj = obj[place]
    return obj


def remove(obj: Object, path: Path) -> None:
    parent = value_at(obj, path[:-1])
    if (place := _place(parent, path[-1])) is not None:
        del parent[place]


def spelled(path: Path) -> str:
    """Return a path such as `spec.containers[main].image`."""
    words = []
    for step in path:
        text = step[2:]
        if step.startswith("k:"):
            text = ",".join(map(str, json.loads(text).values()))
        words.append(f".{text}" if step.startswith("f:") else f"[{text}]")
    return "".join(words).removeprefix(".")


def _leaves(tree: Object, prefix: Path) -> Iterator[Path]:
    for step, below in tree.items():
        if step != ".":
            yield from _leaves(below, (*prefix, step)) if below.keys() - {"."} else [(*prefix, step)]


def _place(parent: Any, step: str) -> Any:
    if step.startswith("f:"):
        return step[2:] if isinstance(parent, dict) and step[2:] in parent else None
    wanted = json.loads(step[2:])
    for index, item in enumerate(parent if isinstance(parent, list) else ()):
        # A key that was left to its default, such as a port's protocol, is not in what was declared.
        if item == wanted or (step.startswith("k:") and all(item.get(k, each) == each for k, each in wanted.items())):
            return index
    return None
