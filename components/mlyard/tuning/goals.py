"""Rank measurements by an experiment's objective and constraints."""

import collections
import dataclasses
import math
import re
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

Point = Mapping[str, str]
"""A value for each parameter."""

_UNITS = {"": 1, "m": 1e-3} | {
    unit: base**power
    for base, units in ((1000, "k M G T P"), (1024, "Ki Mi Gi Ti Pi"))
    for power, unit in enumerate(units.split(), 1)
}


class Observation(NamedTuple):
    point: Point
    metrics: Mapping[str, float] | None
    """None for a trial that failed."""


class Constraint(NamedTuple):
    metric: str
    bound: float
    is_upper: bool = True


class Standing(NamedTuple):
    point: Point
    value: float
    measurements: int


@dataclasses.dataclass(frozen=True)
class Goal:
    metric: str
    maximize: bool = True
    constraints: tuple[Constraint, ...] = ()

    def is_met(self, metrics: Mapping[str, float] | None) -> bool:
        """Say whether a trial can win. A constraint whose metric is missing is not met."""
        return metrics is not None and self.metric in metrics and not self.violated(metrics)

    def violated(self, metrics: Mapping[str, float]) -> list[str]:
        return [
            name
            for name, bound, is_upper in self.constraints
            if name not in metrics or (metrics[name] > bound if is_upper else metrics[name] < bound)
        ]

    def ranking(self, observations: Iterable[Observation]) -> list[Standing]:
        """Return the points that met the goal every time, the best mean first. Of equals, the earlier one leads."""
        by_point = collections.defaultdict(list)
        for point, metrics in observations:
            by_point[key_of(point)].append(metrics[self.metric] if metrics and self.is_met(metrics) else None)
        standings = [
            Standing(dict(key), statistics.fmean(each for each in values if each is not None), len(values))
            for key, values in by_point.items()
            if None not in values
        ]
        return sorted(standings, key=lambda each: -each.value if self.maximize else each.value)


def key_of(point: Point) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(point.items()))


def number_in(text: str) -> float | None:
    """Read a number, or a Kubernetes quantity such as 500m or 2Gi."""
    found = re.fullmatch(r"\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)([A-Za-z]*)\s*", text, re.ASCII)
    try:
        number = float(found[1]) * _UNITS[found[2]] if found else math.nan
    except (ValueError, KeyError):
        return None
    return number if math.isfinite(number) else None
