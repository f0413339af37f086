"""Enumerate the configurations that a search may choose from, with their coordinates."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlyard.tuning import names
from mlyard.tuning.goals import Point, number_in

Array = NDArray[np.float64]

# A space up to this size is searched whole. Of a larger one, a sample and the neighbours of good points are.
_MOST_CANDIDATES = 3000


class _Axis(NamedTuple):
    """Stands for some of a parameter's names, with the coordinate of each, or else for all its numbers."""

    parameter: str
    names: Mapping[str, float] | None = None
    numbers: Sequence[float] = ()


class Space:
    def __init__(self, values: Mapping[str, Sequence[str]], only: Sequence[Point] | None = None) -> None:
        """Hold every combination of `values`, or `only` some."""
        self.values, self._only = values, only
        self.size = len(only) if only is not None else math.prod(map(len, values.values()))

    def in_order(self) -> Iterator[Point]:
        if self._only is not None:
            return iter(self._only)
        return (dict(zip(self.values, each, strict=True)) for each in itertools.product(*self.values.values()))

    def candidates(self, rng: np.random.Generator, near: Sequence[Point] = ()) -> list[Point]:
        if self.size <= _MOST_CANDIDATES:
            return list(self.in_order())
        if self._only is not None:
            return self._some_of(self._only, rng, near)
        last = np.array([len(each) - 1 for each in self.values.values()])
        shape = (_MOST_CANDIDATES // 4, len(self.values))
        # Optima often lie at the end of a range, which a plain sample of a large space never reaches.
        ends = np.where(rng.random(shape) < 0.6, rng.integers(0, 2, shape) * last, rng.integers(0, last + 1, shape))
        batches = [rng.integers(0, last + 1, shape), ends]
        for point in near:
            here = [each.index(point[name]) if point[name] in each else 0 for name, each in self.values.items()]
            reach = np.maximum(last * rng.random((shape[0] // 2, 1)) ** 2 / 3, 0.6)
            batches.append(np.clip(np.round(here + reach * rng.normal(size=reach.shape)), 0, last))
        rows = np.unique(np.vstack(batches).astype(int), axis=0).tolist()
        return [{name: self.values[name][index] for name, index in zip(self.values, row, strict=True)} for row in rows]

    def coordinates(self, points: Sequence[Point]) -> Array:
        """Map each parameter's numbers to one axis from -1 to 1. Its names get several, from 0 to 1."""
        columns = []
        for axis in self._axes:
            given = [point.get(axis.parameter, "") for point in points]
            if axis.names is None:
                columns.append(_scaled(given, axis.numbers))
            else:
                columns.append(np.array([axis.names.get(each, 0) for each in given], dtype=float))
        return np.column_stack(columns or [np.zeros(len(points))])

    @property
    def parameter_of_axis(self) -> NDArray[np.int_]:
        """Number the parameters that vary, and return the number of each axis's parameter."""
        return np.unique([axis.parameter for axis in self._axes] or [""], return_inverse=True)[1]

    @functools.cached_property
    def log_of_unit(self) -> Array:
        """Return for each axis how much the log of its number grows with a step of 1, or 0 if it has no log scale."""
        return np.array([_half_of_log_range(axis.numbers) for axis in self._axes] or [0.0])

    @functools.cached_property
    def _axes(self) -> list[_Axis]:
        axes = []
        for parameter, values in self.values.items():
            read = {value: number_in(value) for value in values}
            numbers = sorted({each for each in read.values() if each is not None})
            # Numbers keep their order beside a name, as in [auto, 1, 2, 4].
            if len(numbers) > 1:
                axes.append(_Axis(parameter, numbers=numbers))
            if len(read) > 1:
                its_names = [value for value, number in read.items() if number is None]
                axes += [_Axis(parameter, each) for each in names.axes(its_names)]
        return axes

    def _some_of(self, points: Sequence[Point], rng: np.random.Generator, near: Sequence[Point]) -> list[Point]:
        chosen = [rng.choice(len(points), _MOST_CANDIDATES // 2, replace=False)]
        for here in self.coordinates(near):
            distances = ((self._coordinates_of_all - here) ** 2).sum(axis=1)
            chosen.append(np.argsort(distances, kind="stable")[: _MOST_CANDIDATES // 6])
        return [points[index] for index in np.unique(np.concatenate(chosen))]

    @functools.cached_property
    def _coordinates_of_all(self) -> Array:
        return self.coordinates(list(self.in_order()))


def _half_of_log_range(choices: Sequence[float]) -> float:
    if not choices or choices[0] < 0:
        return 0.0
    shift = _shift(choices)
    return (math.log(choices[-1] + shift) - math.log(choices[0] + shift)) / 2


def _shift(choices: Sequence[float]) -> float:
    """Zero has no log, so it goes one step below the next choice. [0, 1, 10, 100] is then spread about evenly."""
    return choices[1] if choices[0] == 0 else 0.0


def _scaled(given: list[str], choices: Sequence[float]) -> Array:
    """Scale values, by their logs unless a choice is negative.

    A point from outside the space, such as the baseline, may lie past the ends. A name lies in the middle.
    """
    known = {text: number_in(text) for text in set(given)}
    shift = _shift(choices)
    numbers = np.array([known[text] for text in given], dtype=float) + shift
    low, high = choices[0] + shift, choices[-1] + shift
    if low > 0:
        numbers, low, high = np.log(np.maximum(numbers, low / 10)), math.log(low), math.log(high)
    return np.asarray(np.clip(np.nan_to_num(2 * (numbers - low) / (high - low) - 1), -2, 2))
