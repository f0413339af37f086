"""Enumerate the configurations that a search may choose from, with their coordinates."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mlyard.tuning.goals import Point, number_in

Array = NDArray[np.float64]

# A space up to this size is searched whole. Of a larger one, a sample and the neighbours of good points are.
_MOST_CANDIDATES = 3000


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
        if self.size <= _MOST_CANDIDATES or self._only is not None:
            return list(self.in_order())
        names, last = list(self.values), np.array([len(each) - 1 for each in self.values.values()])
        shape = (_MOST_CANDIDATES // 4, len(names))
        # Optima often lie at the end of a range, which a plain sample of a large space never reaches.
        ends = np.where(rng.random(shape) < 0.6, rng.integers(0, 2, shape) * last, rng.integers(0, last + 1, shape))
        batches = [rng.integers(0, last + 1, shape), ends]
        for point in near:
            here = [each.index(point[name]) if point[name] in each else 0 for name, each in self.values.items()]
            reach = np.maximum(last * rng.random((shape[0] // 2, 1)) ** 2 / 3, 0.6)
            batches.append(np.clip(np.round(here + reach * rng.normal(size=reach.shape)), 0, last))
        rows = np.unique(np.vstack(batches).astype(int), axis=0).tolist()
        return [{name: self.values[name][index] for name, index in zip(names, row, strict=True)} for row in rows]

    def coordinates(self, points: Sequence[Point]) -> Array:
        """Map numbers to -1..1, on a log scale if all are positive. Each name gets an axis of its own."""
        columns = [np.zeros(len(points))]
        for name, values in self.values.items():
            given = [point.get(name, "") for point in points]
            numbers = [each for each in map(number_in, values) if each is not None]
            if len(numbers) < len(values):
                columns += [np.array([float(each == value) for each in given]) for value in values]
            elif min(numbers) < max(numbers):
                columns.append(_scaled(given, min(numbers), max(numbers)))
        return np.column_stack(columns[1:] or columns)


def _scaled(given: list[str], low: float, high: float) -> Array:
    """Scale a value. A point from outside the space, such as the baseline, may lie past the ends or have none."""
    known = {text: number_in(text) for text in set(given)}
    numbers = np.array([known[text] for text in given], dtype=float)
    if low > 0:
        numbers, low, high = np.log(np.maximum(numbers, low / 10)), math.log(low), math.log(high)
    return np.asarray(np.clip(np.nan_to_num(2 * (numbers - low) / (high - low) - 1), -2, 2))
