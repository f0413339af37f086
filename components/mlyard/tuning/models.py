"""Fit Gaussian processes with a linear and a Matérn part, averaged over their settings and earlier experiments."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlyard.tuning.space import Array


class Prediction(NamedTuple):
    mean: Array
    deviation: Array

    def chance_above(self, bound: float) -> Array:
        return cdf((self.mean - bound) / self.deviation)

    def expected_excess(self, bound: float) -> Array:
        z = (self.mean - bound) / self.deviation
        return np.maximum(self.deviation * (z * cdf(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)), 1e-300)


class Prior(NamedTuple):
    """Says how far apart points are still alike, and how large each part is. Coordinates go from -1 to 1."""

    length: float
    roughness: float
    slope: float
    noise: float
    level: float = 3.0
    weight: float = 1.0


_OF_A_METRIC = [
    Prior(length, roughness, 1.0, noise)
    for length, roughness, noise in itertools.product((1.0, 2.0, 4.0), (0.15, 0.5, 1.5), (0.02, 0.08))
]
_OF_SUCCESS = [Prior(1.5, 0.4, 1.0, 0.1, 0.3)]
# These describe how an experiment differs from the earlier ones, and start out far likelier than the others.
_OF_A_LEARNED_METRIC = [
    Prior(1.0, roughness, roughness / 3, noise, 1.0, 300.0)
    for roughness, noise in itertools.product((0.03, 0.08, 0.2), (0.02, 0.08))
]
_OF_LEARNED_SUCCESS = [Prior(1.5, 0.3, 0.2, 0.2, 0.2, 100.0)]
_USUAL_SUCCESS = 0.8


def cdf(z: Array) -> Array:
    return np.asarray(np.array(list(map(math.erfc, (-z / math.sqrt(2)).tolist()))) / 2)


def of_metric(x: Array, y: Array, at: Array, earlier: Array | None = None) -> Prediction:
    """Predict the log of a metric. `earlier` has a row for each earlier experiment, over `x` and then `at`."""
    learned = _OF_A_LEARNED_METRIC if earlier is not None else []
    return _averaged(x, y, at, _OF_A_METRIC, learned, earlier, float(y.mean()) if len(y) else 0.0)


def of_success(x: Array, outcomes: Array, at: Array, earlier: Array | None = None) -> Array:
    """Return the chance that a trial does not fail, from outcomes of 1 and -1."""
    learned = _OF_LEARNED_SUCCESS if earlier is not None else []
    return _averaged(x, outcomes, at, _OF_SUCCESS, learned, earlier, _USUAL_SUCCESS).chance_above(0)


def smoothed(x: Array, y: Array, at: Array) -> Array:
    """Return an earlier experiment's metric at other points."""
    prior = Prior(1.5, 1.0, 1.0, 0.05)
    kernel = _kernel(x, x, _distances(x, x), prior) + prior.noise**2 * np.eye(len(x))
    return np.asarray(y.mean() + _kernel(at, x, _distances(at, x), prior) @ np.linalg.solve(kernel, y - y.mean()))


def _averaged(
    x: Array, y: Array, at: Array, plain: Sequence[Prior], learned: Sequence[Prior], earlier: Array | None, level: float
) -> Prediction:
    """Weigh each prior by how well it explains `y`, so that history which misleads is soon ignored."""
    everything, count = np.vstack([x, at]), len(x)
    distances, fits = _distances(everything, x), []
    for prior in (*plain, *learned):
        mean, cross = np.full(len(everything), level), _kernel(everything, x, distances, prior)
        variance = prior.level**2 + prior.slope**2 * (at * at).sum(axis=1) + prior.roughness**2
        if prior in learned and earlier is not None:
            # The new experiment differs from the mean of the earlier ones much as those do.
            mean = earlier.mean(axis=0)
            spread = (earlier - mean) / math.sqrt(len(earlier))
            cross, variance = cross + spread.T @ spread[:, :count], variance + (spread[:, count:] ** 2).sum(axis=0)
        factor = np.linalg.cholesky(cross[:count] + prior.noise**2 * np.eye(count))
        inverse = np.linalg.inv(factor)
        residual, projected = inverse @ (y - mean[:count]), inverse @ cross[count:].T
        evidence = math.log(prior.weight) - residual @ residual / 2 - np.log(np.diag(factor)).sum()
        fits.append((evidence, mean[count:] + residual @ projected, variance - (projected**2).sum(axis=0)))
    evidences, means, variances = (np.array(each) for each in zip(*fits, strict=True))
    weights = np.exp(evidences - evidences.max())
    weights /= weights.sum()
    mean = weights @ means
    return Prediction(mean, np.sqrt(np.maximum(weights @ (variances + (means - mean) ** 2), 1e-8)))


def _distances(one: Array, other: Array) -> Array:
    squares = (one * one).sum(axis=1)[:, None] + (other * other).sum(axis=1) - 2 * one @ other.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _kernel(one: Array, other: Array, distances: Array, prior: Prior) -> Array:
    r = math.sqrt(5) * distances / prior.length
    return np.asarray(
        prior.level**2 + prior.slope**2 * one @ other.T + prior.roughness**2 * (1 + r + r * r / 3) * np.exp(-r)
    )
