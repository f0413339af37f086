"""Choose the next point to measure. That depends only on the measurements, so a search can resume at any time."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlyard.tuning import models
from mlyard.tuning.goals import Goal, Observation, Point, key_of
from mlyard.tuning.space import Array, Space

# The search ends early once no point is expected to gain this share of the best value.
_LITTLE = 0.001
_MOST_OF_AN_EARLIER_EXPERIMENT = 300
_MOST_MODELLED = 150
_LEADERS = 3
# A result is poor from about half the best, which is this difference of logs. It matters little how poor it is.
_POOR = 0.7


class Constants(NamedTuple):
    """Holds what benchmarks/search.py chooses on recorded tables. A gain is a difference of logs: 0.05 is about 5%."""

    caution: float = 0.5
    """The power of the chance that a point is allowed. The best often lies at the edge, where that is about even."""
    most_gain: float = 0.1
    """No more gain than this counts. Otherwise wild guesses about the corners would take every trial."""
    bend: float = 0.7
    """How much the slope of a metric's log is expected to change at a bottleneck. 0 expects no bottleneck."""


@dataclasses.dataclass
class Search:
    space: Space
    goal: Goal
    algorithm: str = "model"
    seed: int = 0
    history: Sequence[Sequence[Observation]] = ()
    stop_early: bool = False
    constants: Constants = dataclasses.field(default_factory=Constants)

    def suggest(self, done: Sequence[Observation], pending: Sequence[Point] = ()) -> Point | None:
        """Return a point that is neither done nor pending, or None if there is none, or none worth a trial."""
        if self.history and len(done) >= len(self.space.values) + 2:
            # History is a head start. Held on to, it keeps the search from where this server differs.
            return dataclasses.replace(self, history=()).suggest(done, pending)
        taken = {key_of(point) for point in (*(each.point for each in done), *pending)}
        if self.algorithm == "grid":
            return next((point for point in self.space.in_order() if key_of(point) not in taken), None)
        rng, ranking = np.random.default_rng([self.seed, len(taken)]), self.goal.ranking(done)
        leaders = [each.point for each in ranking[:_LEADERS]]
        found = self.space.candidates(rng, leaders)
        if not (free := [point for point in found if key_of(point) not in taken]):
            return None
        if self.algorithm == "random":
            return free[rng.integers(len(free))]
        at, busy = self.space.coordinates(free), self.space.coordinates(pending)
        if not (done or pending or self.history):
            # The middle says most about the rest, and is the least likely to fail.
            return free[int(np.argmin(np.linalg.norm(at, axis=1) + 0.5 * rng.random(len(free))))]
        score, gain = self._scores(_modelled(done, leaders), leaders, at, rng)
        is_informed = bool(ranking) and len(done) >= 2 * len(self.space.values) + 2
        if self.stop_early and is_informed and gain.max() < _LITTLE:
            return None
        for other in busy:
            # A trial that is going will soon tell about its neighbours too.
            score *= 1 - np.exp(-((at - other) ** 2).sum(axis=1) / 0.5)
        return free[int(np.argmax(score * (1 + 1e-6 * rng.random(len(free)))))]

    def _scores(
        self, done: Sequence[Observation], leaders: Sequence[Point], at: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return how much each candidate is worth a trial, and the share of the best value that it is expected to gain.

        There is a model each for the objective, for each constraint, and for failure.
        """
        x, count = self.space.coordinates([each.point for each in done]), len(at)
        at = np.vstack([at, self.space.coordinates(leaders)])
        values, earlier, _ = self._on_log_scale(self.goal.metric, done)
        if not self.goal.maximize:
            values, earlier = -values, [-each for each in earlier]
        y = values
        if not earlier and np.isfinite(values).any():
            leading = values[[each.point in leaders and self.goal.is_met(each.metrics) for each in done]]
            y = _compressed(values, leading.max() if leaders else np.nanmedian(values))
        objective = self._predict(x, y, at, earlier, rng)
        # The best measurement was partly luck, so the value to beat is the model's estimate for the best points.
        best = float(objective.mean[count:].max() if leaders else np.quantile(objective.mean, 0.25))

        chance = self._chance_of_success(done, x, at, rng)
        # A constraint matters only where the objective improves, and the two are seldom independent: with the same
        # batch, more throughput means less latency. So a constraint is predicted given that improvement.
        if_improved = np.concatenate([values, objective.mean_if_above(best)]) - best
        for metric, bound, is_upper in self.goal.constraints:
            y, its_earlier, scale = self._on_log_scale(metric, done, bound)
            prediction = self._predict(x, y, at, its_earlier, rng, None if earlier else if_improved)
            limit = float(scale(np.array(bound)))
            chance *= np.maximum(prediction.chance_below(limit) if is_upper else prediction.chance_above(limit), 1e-12)
        too_much = objective.expected_excess(best + self.constants.most_gain)
        gain = np.maximum(objective.expected_excess(best) - too_much, 1e-200)
        return (chance**self.constants.caution * gain)[:count], (chance * gain)[:count]

    def _chance_of_success(self, done: Sequence[Observation], x: Array, at: Array, rng: np.random.Generator) -> Array:
        if all(each.metrics for table in (done, *self._earlier) for each in table):
            return np.ones(len(at))
        earlier = self._from_history([_outcomes(each) for each in self._earlier], np.vstack([x, at]))
        data = models.Data(x, _outcomes(done), at, self.space.parameter_of_axis)
        return np.maximum(models.of_success(data, rng, None if earlier is None else np.clip(earlier, -1, 1)), 1e-12)

    def _on_log_scale(
        self, metric: str, done: Sequence[Observation], bound: float = np.nan
    ) -> tuple[Array, list[Array], Callable[[Array], Array]]:
        """Return a metric in this experiment and in each earlier one, with NaN where it is missing, and the scale."""
        own, *others = (
            np.array([(each.metrics or {}).get(metric, np.nan) for each in table]) for table in (done, *self._earlier)
        )
        scale = _scale_for(np.concatenate([own, *others, [bound]]))
        return scale(own), [scale(each) for each in others], scale

    def _predict(
        self,
        x: Array,
        y: Array,
        at: Array,
        earlier: list[Array],
        rng: np.random.Generator,
        covariate: Array | None = None,
    ) -> models.Prediction:
        known = np.isfinite(y)
        if covariate is not None:
            known &= np.isfinite(covariate[: len(x)])
            covariate = np.concatenate([covariate[: len(x)][known], covariate[len(x) :]])
        data = models.Data(x[known], y[known], at, self.space.parameter_of_axis, self.space.log_of_unit)
        from_history = self._from_history(earlier, np.vstack([x[known], at]))
        return models.of_metric(data, rng, from_history, covariate, self.constants.bend)

    @functools.cached_property
    def _earlier(self) -> list[Sequence[Observation]]:
        return [table[:: len(table) // _MOST_OF_AN_EARLIER_EXPERIMENT + 1] for table in self.history if table]

    @functools.cached_property
    def _earlier_coordinates(self) -> list[Array]:
        return [self.space.coordinates([each.point for each in table]) for table in self._earlier]

    def _from_history(self, values: list[Array], at: Array) -> Array | None:
        rows = [
            models.smoothed(x[known], y[known], at)
            for x, y in zip(self._earlier_coordinates, values, strict=True)
            if (known := np.isfinite(y)).sum() > 1
        ]
        return np.array(rows) if rows else None


def _modelled(done: Sequence[Observation], leaders: Sequence[Point]) -> list[Observation]:
    """Keep the latest trials and those of the best points, which bounds the time that a suggestion takes."""
    return [*(each for each in done[:-_MOST_MODELLED] if each.point in leaders), *done[-_MOST_MODELLED:]]


def _compressed(values: Array, best: float) -> Array:
    """Leave the values near `best` and above it as they are, and draw those far below it closer."""
    shortfall = np.maximum(best - values, 0)
    return np.asarray(values + shortfall - _POOR * np.log1p(shortfall / _POOR))


def _outcomes(observations: Sequence[Observation]) -> Array:
    return np.array([1.0 if each.metrics else -1.0 for each in observations])


def _scale_for(values: Array) -> Callable[[Array], Array]:
    """Return a log-like scale that is also defined at zero and below. Rates and latencies vary by factors."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    unit = (sizes.min() if len(sizes) else 1) / (1000 if np.all(values[np.isfinite(values)] > 0) else 2)
    return lambda each: np.arcsinh(each / unit)
