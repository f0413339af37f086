"""Predict a metric with a Gaussian process, averaged over the hyperparameters that explain the measurements.

The kernel is a sum. Each parameter has an effect of its own: a slope and a curvature for a number, or an offset for
each name. One bend stands for a bottleneck. A Matérn 5/2 part with a length scale for each parameter covers the rest.
A few trials cannot fix that many hyperparameters, so they are sampled from their posterior instead of being fitted.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlyard.tuning.space import Array

_MOST_SAMPLES, _LEAST_SAMPLES = 16, 3
# A sample costs more as trials add up, and fewer are needed as the posterior narrows.
_SAMPLES_TIMES_TRIALS = 400
_DRAWS_FOR_A_SAMPLE, _METROPOLIS_STEPS = 8, 8
# The standard deviations of the logs of the amplitude, slope, curvature, roughness, length, noise and bend. That of
# each parameter's relevance is 1.
_DOUBTS = np.array([0.8, 0.7, 0.7, 0.7, 0.5, 1.0, 0.5])
# A third of all standard scores lie above this one, and a third below its negative.
_UPPER_THIRD = 0.43
# This bounds the memory that a prediction takes.
_CANDIDATES_AT_ONCE = 500


class Prediction(NamedTuple):
    """Holds a mixture of normal distributions, with a row for each sample and a column for each point."""

    means: Array
    deviations: Array
    weights: Array

    @property
    def mean(self) -> Array:
        return self.weights @ self.means

    def chance_above(self, bound: float) -> Array:
        return self.weights @ cdf((self.means - bound) / self.deviations)

    def chance_below(self, bound: float) -> Array:
        return self.weights @ cdf((bound - self.means) / self.deviations)

    def expected_excess(self, bound: float) -> Array:
        z = (self.means - bound) / self.deviations
        return self.weights @ np.maximum(self.deviations * (z * cdf(z) + _pdf(z)), 0)

    def mean_if_above(self, bound: float) -> Array:
        return bound + self.expected_excess(bound) / np.maximum(self.chance_above(bound), 1e-300)


class Prior(NamedTuple):
    """Gives the medians of log-normal priors. Coordinates go from -1 to 1, and a metric is on a log scale."""

    amplitude: float
    length: float
    noise: float
    level: float
    """The standard deviation of the overall level."""
    doubt: float = 1.0
    """A factor on the standard deviation of each hyperparameter's log."""
    weight: float = 1.0
    bend: float = 0.0
    """How much the slope changes at a bottleneck."""


class Data(NamedTuple):
    """Holds the values `y` that were measured at the coordinates `x`, and the coordinates to predict `at`."""

    x: Array
    y: Array
    at: Array
    parameter_of_axis: NDArray[np.int_]
    log_of_unit: Array | float = 0.0
    """For each axis, how much the log of its number grows with a step of 1."""


_OF_A_METRIC = Prior(amplitude=0.7, length=2.0, noise=0.03, level=3.0)
_OF_SUCCESS = Prior(amplitude=0.8, length=1.5, noise=0.1, level=0.3, doubt=0.5)
# These describe how an experiment differs from the earlier ones, and start out far likelier than the others.
_OF_A_LEARNED_METRIC = Prior(amplitude=0.05, length=1.0, noise=0.03, level=1.0, doubt=0.5, weight=100.0)
_OF_LEARNED_SUCCESS = Prior(amplitude=0.3, length=1.5, noise=0.2, level=0.2, doubt=0.5, weight=100.0)
# Failure is the sign of a function that is mostly linear, as a memory limit is, and starts out on the side of success.
_USUAL_SUCCESS, _FAILURE_ROUGHNESS, _FAILURE_NOISE = 0.8, 0.3, 0.05
_PROPAGATION_ROUNDS = 15


def _pdf(z: Array) -> Array:
    return np.exp(-z * z / 2) / math.sqrt(math.tau)


def cdf(z: Array) -> Array:
    """Return the standard normal distribution function, which NumPy lacks."""
    doubled = np.fromiter(map(math.erfc, (-z / math.sqrt(2)).ravel().tolist()), float, z.size)
    return np.asarray(doubled.reshape(z.shape) / 2)


def of_metric(
    data: Data,
    rng: np.random.Generator,
    earlier: Array | None = None,
    covariate: Array | None = None,
    bend: float = 0.0,
) -> Prediction:
    """Predict the log of a metric.

    `earlier` has a row for each earlier experiment, over `x` and then `at`. `covariate` is the log of another metric
    over the same points, on which this one may depend.
    """
    level = float(data.y.mean()) if len(data.y) else 0.0
    features = None if covariate is None else covariate[:, None]
    processes = [_Process(data, _OF_A_METRIC._replace(bend=bend), level, features)]
    if earlier is not None:
        processes.append(_learned(data, _OF_A_LEARNED_METRIC, earlier))
    return _averaged(processes, rng)


def of_success(data: Data, rng: np.random.Generator, earlier: Array | None = None) -> Array:
    """Return the chance that a trial does not fail, from outcomes of 1 and -1."""
    if earlier is None:
        return _classified(data)
    # History gives smoothed outcomes, which are numbers, so for the few trials that it guides this is a regression.
    processes = [_Process(data, _OF_SUCCESS, 1.0), _learned(data, _OF_LEARNED_SUCCESS, earlier)]
    return _averaged(processes, rng).chance_above(0)


def _classified(data: Data) -> Array:
    """Fit a Gaussian process whose sign is the outcome, by expectation propagation with a probit likelihood.

    Unlike a regression on the outcomes, it grows surer the further a point lies beyond those that failed.
    """

    def kernel(points: Array) -> Array:
        return 1 + points @ data.x.T + _FAILURE_ROUGHNESS**2 * _matern(points / 1.5, data.x / 1.5)

    own, cross = kernel(data.x), kernel(data.at)
    # Each outcome is stood in for by a normal measurement, with a precision and a value times that precision.
    precision, shift = np.full(len(data.y), 1e-6), np.zeros(len(data.y))
    for _ in range(_PROPAGATION_ROUNDS):
        inverse = np.linalg.inv(own + np.diag(1 / precision))
        variance = np.diag(own - own @ inverse @ own)
        mean = own @ inverse @ (shift / precision)
        # Take each outcome's own stand-in away, and match the moments that the true outcome gives.
        variance_without = 1 / (1 / variance - precision)
        mean_without = variance_without * (mean / variance - shift)
        deviation = np.sqrt(variance_without + _FAILURE_NOISE**2)
        z = np.maximum(data.y * (mean_without + _USUAL_SUCCESS) / deviation, -20)
        ratio = _pdf(z) / cdf(z)
        mean = mean_without + data.y * variance_without * ratio / deviation
        variance = variance_without * (1 - variance_without * ratio * (z + ratio) / deviation**2)
        # Half steps keep the updates, which are made all at once, from overshooting.
        precision = np.maximum((precision + 1 / variance - 1 / variance_without) / 2, 1e-6)
        shift = (shift + mean / variance - mean_without / variance_without) / 2
    weights = cross @ np.linalg.inv(own + np.diag(1 / precision))
    variance = 1 + (data.at**2).sum(axis=1) + _FAILURE_ROUGHNESS**2 - (weights * cross).sum(axis=1)
    return cdf((_USUAL_SUCCESS + weights @ (shift / precision)) / np.sqrt(variance + _FAILURE_NOISE**2))


def smoothed(x: Array, y: Array, at: Array) -> Array:
    """Return an earlier experiment's metric at other points."""

    def kernel(points: Array) -> Array:
        return np.asarray(9 + points @ x.T + _matern(points / 1.5, x / 1.5))

    return np.asarray(y.mean() + kernel(at) @ np.linalg.solve(kernel(x) + 0.05**2 * np.eye(len(x)), y - y.mean()))


class _Hyperparameters(NamedTuple):
    """Has a row for each sample. The first four have a column for each axis."""

    slopes: Array
    curvatures: Array
    inverse_lengths: Array
    load_weights: Array
    """Turn coordinates into the log of the load. See `_below_the_bottleneck`."""
    bottleneck: Array
    bend: Array
    roughness: Array
    noise: Array


class _Process:
    """Is a Gaussian process around `mean`, plus a linear function of `features`. Both are over `x` and then `at`."""

    def __init__(self, data: Data, prior: Prior, mean: Array | float, features: Array | None = None) -> None:
        self._prior, self._count, self._parameter_of_axis = prior, len(data.x), data.parameter_of_axis
        self._parameters = int(data.parameter_of_axis.max()) + 1
        self._points, self._log_of_unit = np.vstack([data.x, data.at]), data.log_of_unit
        self._mean = np.zeros(len(self._points)) + mean
        self._residual = data.y - self._mean[: self._count]
        self._features = np.full((len(self._points), 1), prior.level)
        if features is not None:
            self._features = np.hstack([self._features, features])

    def sample(self, rng: np.random.Generator) -> tuple[Array, float]:
        """Draw from the posterior, as standard scores under the prior. Also return the log of the evidence."""
        count = int(np.clip(_SAMPLES_TIMES_TRIALS // max(self._count, 1), _LEAST_SAMPLES, _MOST_SAMPLES))
        # The columns are those that `_hyperparameters` reads.
        scores = rng.normal(size=(count * _DRAWS_FOR_A_SAMPLE, len(_DOUBTS) + 1 + 2 * self._parameters))
        fits = self._log_likelihood(scores)
        weights = np.exp(fits - fits.max())
        evidence = math.log(self._prior.weight * weights.mean()) + fits.max()
        # Resample the draws by their likelihood, and then let each one move, since many of them are now the same.
        chosen = np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(count) + 0.5) / count)
        scores, fits = scores[chosen], fits[chosen]
        for _ in range(_METROPOLIS_STEPS):
            # This proposal keeps the prior as it is (0.8² + 0.6² = 1), so the likelihood alone decides.
            moved = 0.8 * scores + 0.6 * rng.normal(size=scores.shape)
            proposed = np.where(rng.random(scores.shape) < 0.4, moved, scores)
            proposed_fits = self._log_likelihood(proposed)
            accepted = proposed_fits - fits > -rng.exponential(size=count)
            scores[accepted], fits[accepted] = proposed[accepted], proposed_fits[accepted]
        return scores, evidence

    def predict(self, scores: Array) -> tuple[Array, Array]:
        """Return each sample's means and standard deviations at the candidates."""
        each = self._hyperparameters(scores)
        whitening = np.linalg.inv(np.linalg.cholesky(self._measured_covariance(each)))
        residual, means, variances = whitening @ self._residual, [], []
        for start in range(self._count, len(self._points), _CANDIDATES_AT_ONCE):
            part = slice(start, start + _CANDIDATES_AT_ONCE)
            projected = whitening @ self._covariance(each, part)
            means.append(self._mean[part] + np.einsum("sn,snm->sm", residual, projected))
            before = (self._effects(each, part) ** 2).sum(axis=2) + each.roughness[:, None] ** 2
            variances.append(before - np.einsum("snm,snm->sm", projected, projected))
        return np.hstack(means), np.sqrt(np.maximum(np.hstack(variances), 1e-8))

    def _hyperparameters(self, scores: Array) -> _Hyperparameters:
        prior = self._prior
        sizes, place, relevances, roles = np.split(scores, np.cumsum([len(_DOUBTS), 1, self._parameters]), axis=1)
        size, slope, curvature, roughness, length, noise, bend = np.exp(prior.doubt * sizes * _DOUBTS).T
        # The more parameters there are, the less each one is expected to matter. The priors are those for three.
        relevance = np.exp(prior.doubt * relevances[:, self._parameter_of_axis]) * math.sqrt(3 / self._parameters)
        # A number is as likely to multiply the load as to divide it, or to have no part in it.
        powers = np.where(np.abs(roles) > _UPPER_THIRD, np.sign(roles), 0)
        load_weights = powers[:, self._parameter_of_axis] * self._log_of_unit
        # The bottleneck is spread as widely as the load is over the space. A coordinate's variance is a third.
        bottleneck = place[:, 0] * np.sqrt((load_weights**2).sum(axis=1) / 3)
        amplitude = prior.amplitude * size
        return _Hyperparameters(
            slopes=relevance * (amplitude * slope)[:, None],
            curvatures=relevance * (amplitude * curvature / 2)[:, None],
            inverse_lengths=relevance / (prior.length * length)[:, None],
            load_weights=load_weights,
            bottleneck=bottleneck,
            bend=prior.bend * bend,
            roughness=amplitude * roughness / 2,
            # The floor keeps the covariance invertible when a point is measured twice.
            noise=prior.noise * noise + 1e-3,
        )

    def _log_likelihood(self, scores: Array) -> Array:
        factor = np.linalg.cholesky(self._measured_covariance(self._hyperparameters(scores)))
        whitened = np.linalg.solve(factor, self._residual[:, None])[:, :, 0]
        return np.asarray(-(whitened**2).sum(axis=1) / 2 - np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1))

    def _measured_covariance(self, each: _Hyperparameters) -> Array:
        return self._covariance(each, slice(self._count)) + each.noise[:, None, None] ** 2 * np.eye(self._count)

    def _covariance(self, each: _Hyperparameters, part: slice) -> Array:
        """Return each sample's covariance between the measured points and a part of all points."""
        measured, scale = slice(self._count), each.inverse_lengths[:, None, :]
        rough = _matern(self._points[measured] * scale, self._points[part] * scale)
        linear = self._effects(each, measured) @ self._effects(each, part).swapaxes(1, 2)
        return linear + each.roughness[:, None, None] ** 2 * rough

    def _effects(self, each: _Hyperparameters, part: slice) -> Array:
        """Return the terms of the kernel's linear part, each scaled by the standard deviation of its coefficient."""
        points, features = self._points[part], self._features[part]
        shared = np.broadcast_to(features, (len(each.slopes), *features.shape))
        slopes, curvatures = points * each.slopes[:, None], points**2 * each.curvatures[:, None]
        bend = each.bend[:, None] * _below_the_bottleneck(each, points)
        return np.concatenate([shared, slopes, curvatures, bend[:, :, None]], axis=2)


def _below_the_bottleneck(each: _Hyperparameters, points: Array) -> Array:
    """Return how far the log of each point's load lies below the bottleneck. That fades to 0 above it.

    The load is a product, such as batch size times processes divided by GPUs. A rate grows in step with it until a
    resource is used up, and a latency starts to grow there. On log scales, both are straight lines with one bend.
    """
    distance = each.bottleneck[:, None] - each.load_weights @ points.T
    return np.asarray(np.logaddexp(0, 2 * distance) / 2)


def _learned(data: Data, prior: Prior, earlier: Array) -> _Process:
    """Expect the new experiment to differ from the mean of the earlier ones much as those do."""
    mean = earlier.mean(axis=0)
    return _Process(data, prior, mean, (earlier - mean).T / math.sqrt(len(earlier)))


def _averaged(processes: list[_Process], rng: np.random.Generator) -> Prediction:
    """Weigh each process by how well it explains the measurements, so that history which misleads is soon ignored."""
    samples, evidences = zip(*(each.sample(rng) for each in processes), strict=True)
    means, deviations = zip(*map(_Process.predict, processes, samples), strict=True)
    weights = np.repeat(np.exp(np.array(evidences) - max(evidences)), len(samples[0]))
    return Prediction(np.vstack(means), np.vstack(deviations), weights / weights.sum())


def _matern(one: Array, other: Array) -> Array:
    squares = (one**2).sum(axis=-1)[..., :, None] + (other**2).sum(axis=-1)[..., None, :]
    r = np.sqrt(5 * np.maximum(squares - 2 * one @ other.swapaxes(-1, -2), 0))
    return np.asarray((1 + r + r * r / 3) * np.exp(-r))
