"""Expand an experiment's parameters into values, and find where each goes in a service."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from mlyard.kinds.serving_experiment.spec import Range
from mlyard.model import Service, values

PLACEMENT = ("pool", "gpus", "mig")
BATCH = "load.batch"

_MOST_VALUES = 1000


def _whole(text: str, least: int) -> str:
    if not re.fullmatch(r"[0-9]{1,7}", text) or int(text) < least:
        raise ValueError(f"{text!r} is not a whole number from {least} up")
    return str(int(text))


def _quantity(text: str) -> str:
    values.size_in_bytes(text)
    return text


_CANONICAL: dict[str, Callable[[str], str]] = {
    "cpu": values.canonical_cpu,
    "memory": values.canonical_size,
    "gpus": lambda text: _whole(text, 0),
    BATCH: lambda text: _whole(text, 1),
}


def values_of(path: str, written: tuple[str, ...] | Range) -> list[str]:
    """Return a parameter's values, each once and in its canonical form. Raise ValueError if there are none."""
    listed = written if isinstance(written, tuple) else written.values_
    canonical = _quantity if path.startswith("resources.") else _CANONICAL.get(path, str)
    if isinstance(written, Range) and listed is not None and (written.min or written.max):
        raise ValueError("has both values and a range; keep one")
    if listed is None:
        assert isinstance(written, Range)
        listed = _expanded(path, written)
    if not 1 <= len(listed) <= _MOST_VALUES:
        raise ValueError(f"has {len(listed)} values; give from 1 to {_MOST_VALUES}")
    return list(dict.fromkeys(map(canonical, listed)))


def _expanded(path: str, written: Range) -> tuple[str, ...]:
    if written.min is None or written.max is None:
        raise ValueError("a range needs both min and max")
    if written.step and written.factor:
        raise ValueError("has both step and factor; keep one")
    low, high = _number(path, written.min), _number(path, written.max)
    is_whole = path != "memory" and low == int(low) and high == int(high)
    if not (written.step or written.factor or is_whole):
        raise ValueError("needs a step, or a factor such as 2")
    step = Decimal(0) if written.factor else _number(path, written.step or "1")
    factor = Decimal(str(written.factor or 1))
    if low > high:
        raise ValueError(f"is empty, since min {written.min} is above max {written.max}; swap them")
    if low * factor + step <= low:
        raise ValueError("never ends: " + ("a factor needs a min above 0" if written.factor else "give a step above 0"))
    found: list[str] = []
    while low <= high:
        if len(found) == _MOST_VALUES:
            raise ValueError(f"has over {_MOST_VALUES} values; use a larger step, or a factor")
        rounded = Decimal(round(low / 2**20) * 2**20) if path == "memory" else round(low, 3 if path == "cpu" else 9)
        is_count = written.factor and is_whole and path != "cpu" and "." not in written.min
        found.append(f"{Decimal(round(low) if is_count else rounded).normalize():f}")
        low = low * factor + step
    return tuple(found)


def _number(path: str, text: str) -> Decimal:
    if path == "memory" and text != "0":
        return Decimal(values.size_in_bytes(values.canonical_size(text)))
    try:
        number = Decimal(text[:-1]) / 1000 if path == "cpu" and text.endswith("m") else Decimal(text)
        if number.is_finite() and abs(number) < 10**15:
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a finite number")


def argument(path: str, service: Service) -> tuple[int, str] | None:
    """Return the index of the argument that `args.2` or `args.--flag` sets, and the text before its value."""
    name = path.removeprefix("args.")
    if name.isdecimal():
        return (int(name), "") if int(name) < len(service.args) else None
    for index, each in enumerate(service.args):
        if each.startswith(f"{name}="):
            return index, f"{name}="
        if each == name and index + 1 < len(service.args):
            return index + 1, ""
    return None


def paths_of(service: Service) -> list[str]:
    flags = [f"args.{each.partition('=')[0]}" for each in service.args if each.startswith("-")]
    variables = [f"env.{name}" for name, value in service.env.items() if isinstance(value, str)]
    return ["cpu", "memory", *PLACEMENT, BATCH, *variables, *(flag for flag in flags if argument(flag, service))]


def present_value(path: str, service: Service) -> str:
    """Return what the service has now, or nothing if it leaves that open."""
    kind, _, name = path.partition(".")
    if kind == "args" and (found := argument(path, service)):
        return service.args[found[0]].removeprefix(found[1])
    value = service.env.get(name) if kind == "env" else getattr(service, path, None)
    return "" if value is None else str(value)
