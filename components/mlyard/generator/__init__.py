"""Give an `apps/<name>/app.py` its functions: `option` for a value that stacks can set, and `add` for a spec."""

import dataclasses
import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

if TYPE_CHECKING:
    from mlyard.spec import Spec

__all__ = ["add", "name", "option"]

T = TypeVar("T")


class Option(TypedDict):
    default: Any
    description: str


class Job(TypedDict):
    """Tells the host process to run one generator. Its `output`, `errors` and `result` go in the folder `out`."""

    file: str
    out: str
    env: dict[str, str]
    native: bool
    options: dict[str, Any]
    clockShift: int


@dataclasses.dataclass
class Collected:
    given: dict[str, Any] = dataclasses.field(default_factory=dict)
    options: dict[str, Option] = dataclasses.field(default_factory=dict)
    refused: dict[str, str] = dataclasses.field(default_factory=dict)
    """What is wrong with each given value that does not fit its option."""
    specs: list[tuple[dict[str, Any], int]] = dataclasses.field(default_factory=list)
    """Each with the line of the generator that added it."""


collected = Collected()


def name() -> str:
    """Return the name of the generator's folder. Specs that are named after it follow when the folder is copied."""
    return Path(sys.argv[0]).resolve().parent.name


def option(name: str, default: T, description: str = "") -> T:
    """Return what the stack sets under `mlyard:options`, or else the default, whose type the value must have."""
    import pydantic

    collected.options[name] = {"default": default, "description": description}
    if name not in collected.given:
        return default
    kind: Any = Any if default is None else type(default)
    if isinstance(default, list) and default:
        kind = list[float if any(isinstance(each, float) for each in default) else type(default[0])]  # type: ignore[misc]
    try:
        value: T = pydantic.TypeAdapter(kind).validate_python(collected.given[name])
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]["msg"].replace("Input should", "must")
        collected.refused[name] = f"{fault}; its default is {default}"
        return default
    return value


def add(*specs: "Spec") -> None:
    """Put these specs in the stack. Their programs and build contexts are in the generator's folder."""
    from mlyard.spec import Spec

    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    for each in specs:
        if not isinstance(each, Spec):
            raise TypeError(f"add takes specs, such as spec.App(...), and not a {type(each).__name__}")
        collected.specs.append((each.as_written(), frame.f_lineno if frame else 1))
