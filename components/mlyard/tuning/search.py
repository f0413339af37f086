"""Choose the next point to measure. That depends only on the measurements, so a search can resume at any time."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from mlyard.tuning import models
from mlyard.tuning.goals import Goal, Observation, Point, key_of
from mlyard.tuning.space import Array, Space

# The search ends early once no point is expected to gain this share of the best value.
_LITTLE = 0.001
# A larger gain counts as this. Otherwise wild guesses about the corners, which mostly fail, would take every trial.
_MOST_GAIN = 0.1
_MOST_OF_AN_EARLIER_EXPERIMENT = 300
_MOST_MODELLED = 150


@dataclasses.dataclass
class Search:
    space: Space
    goal: Goal
    algorithm: str = "model"
    seed: int = 0
    history: Sequence[Sequence[Observation]] = ()
    stop_early: bool = False

    def suggest(self, done: Sequence[Observation], pending: Sequence[Point] = ()) -> Point | None:
        """Return a point that is neither done nor pending, or None if there is none, or none worth a trial."""
        if self.history and len(done) >= len(self.space.values) + 2:
            # History is a head start. Held on to, it keeps the search from where this server differs.
            return dataclasses.replace(self, history=()).suggest(done, pending)
        taken = {key_of(point) for point in (*(each.point for each in done), *pending)}
        if self.algorithm == "grid":
            return next((point for point in self.space.in_order() if key_of(point) not in taken), None)
        rng, ranking = np.random.default_rng([self.seed, len(taken)]), self.goal.ranking(done)
        found = self.space.candidates(rng, [each.point for each in ranking[:3]])
        if not (free := [point for point in found if key_of(point) not in taken]):
            return None
        if self.algorithm == "random":
            return free[rng.integers(len(free))]
        at, busy = self.space.coordinates(free), self.space.coordinates(pending)
        if not (done or pending or self.history):
            # The middle says most about the rest, and is the least likely to fail.
            return free[int(np.argmin(np.linalg.norm(at, axis=1) + 0.5 * rng.random(len(free))))]
        gain = self._expected_gain(done[-_MOST_MODELLED:], at, ranking[0].value if ranking else None)
        is_informed = bool(ranking) and len(done) >= 2 * len(self.space.values) + 2
        if self.stop_early and is_informed and gain.max() < _LITTLE:
            return None
        for other in busy:
            # A trial that is going will soon tell about its neighbours too.
            gain *= 1 - np.exp(-((at - other) ** 2).sum(axis=1) / 0.5)
        return free[int(np.argmax(gain * (1 + 1e-6 * rng.random(len(free)))))]

    def _expected_gain(self, done: Sequence[Observation], at: Array, best: float | None) -> Array:
        """Score candidates with a model each for the objective, for each constraint, and for failure."""
        x = self.space.coordinates([each.point for each in done])
        outcomes = [_outcomes(each) for each in self._earlier]
        earlier = self._from_history(outcomes, np.vstack([x, at]), lambda values: np.clip(values, -1, 1))
        chance = models.of_success(x, _outcomes(done), at, earlier)
        for metric, bound, is_upper in self.goal.constraints:
            prediction, scale = self._predict(metric, done, x, at, bound)
            above = prediction.chance_above(float(scale(np.array(bound))))
            chance *= np.maximum(1 - above if is_upper else above, 1e-12)
        prediction, scale = self._predict(self.goal.metric, done, x, at)
        sign = 1 if self.goal.maximize else -1
        prediction = prediction._replace(mean=sign * prediction.mean)
        to_beat = sign * float(scale(np.array(best))) if best is not None else float(np.quantile(prediction.mean, 0.25))
        gain = prediction.expected_excess(to_beat) - prediction.expected_excess(to_beat + _MOST_GAIN)
        # The best point usually lies at the very edge of what is allowed, where the chance is about even.
        return np.asarray(np.sqrt(chance) * np.maximum(gain, 1e-200))

    def _predict(
        self, metric: str, done: Sequence[Observation], x: Array, at: Array, bound: float | None = None
    ) -> tuple[models.Prediction, Callable[[Array], Array]]:
        own, *others = (
            np.array([(each.metrics or {}).get(metric, np.nan) for each in table]) for table in (done, *self._earlier)
        )
        scale = _scale_for(np.concatenate([own, *others, [] if bound is None else [bound]]))
        known = np.isfinite(own)
        earlier = self._from_history([scale(each) for each in others], np.vstack([x[known], at]), lambda values: values)
        return models.of_metric(x[known], scale(own[known]), at, earlier), scale

    @functools.cached_property
    def _earlier(self) -> list[Sequence[Observation]]:
        return [table[:: len(table) // _MOST_OF_AN_EARLIER_EXPERIMENT + 1] for table in self.history if table]

    @functools.cached_property
    def _earlier_coordinates(self) -> list[Array]:
        return [self.space.coordinates([each.point for each in table]) for table in self._earlier]

    def _from_history(self, values: list[Array], at: Array, tidy: Callable[[Array], Array]) -> Array | None:
        rows = [
            tidy(models.smoothed(x[known], y[known], at))
            for x, y in zip(self._earlier_coordinates, values, strict=True)
            if (known := np.isfinite(y)).sum() > 1
        ]
        return np.array(rows) if rows else None


def _outcomes(observations: Sequence[Observation]) -> Array:
    return np.array([1.0 if each.metrics else -1.0 for each in observations])


def _scale_for(values: Array) -> Callable[[Array], Array]:
    """Return a log-like scale that is also defined at zero and below. Rates and latencies vary by factors."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    unit = (sizes.min() if len(sizes) else 1) / (1000 if np.all(values[np.isfinite(values)] > 0) else 2)
    return lambda each: np.arcsinh(each / unit)
