"""A Gaussian process with a scale for each column, which keeps no training row.

The scales and the noise maximise the marginal likelihood, under a prior that draws the scales
together. The posterior mean is then found among the weighted sums of kernels at a few centres, as
in the subset of regressors. Both are in Rasmussen and Williams (2006), sections 5.4 and 8.3. The
kernel is rational quadratic: 1 / (1 + d² / 2), at a scaled distance d.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import scipy

from circumflex.core import expressing
from circumflex.core.arrays import Floats
from circumflex.core.errors import count
from circumflex.core.graph import Expression
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear.least_squares import invert_triangle
from circumflex.learners.matrices import block_slices
from circumflex.learners.squashed import SquashedLearner, express_layer

#: The normal priors of three logs: the common scale, the signal's variance and the noise's.
_PRIOR_MEANS, _PRIOR_SPREADS = np.array([-0.5, 0.0, -1.0]), np.array([1.5, 2.0, 2.0])
_MOST_DEVIATIONS, _LEAST_NOISE, _JITTER = 5.0, 1e-4, 1e-6
_MOST_ROWS_FOR_CENTRES = _MOST_ROWS_FOR_ODDS = 5_000
#: Of the normal priors on the slope from scores to log-odds, and on each class's intercept.
_SLOPE_SPREAD, _INTERCEPT_SPREAD = 20.0, 3.0
_MOST_COLUMNS_SHOWN = 10


class GaussianProcess(SquashedLearner):
    """`scales_` multiply the inputs, and `centres_` lie among the products.

    A centre is the mean of five rows or more, or a random point near such a mean. No row has a
    part in two means.
    """

    spread: float = parameter(0.7, "Prior deviation of each column's log scale", low=0, high=3)
    n_centres: int = parameter(256, "Number of centres", low=1, high=5_000)
    sample_size: int = parameter(400, "Most rows that the scales learn from", low=2, high=10_000)
    max_iter: int = parameter(20, "Most iterations of the optimiser", low=1, high=1e9)

    scales_: Floats
    centres_: Floats
    #: The noise's variance over the signal's.
    noise_: float
    n_iter_: int

    def learn_output(
        self, inputs: Floats, targets: Floats, weights: Floats, options: FitOptions
    ) -> Floats:
        rng = np.random.default_rng(options.seed)
        order, means = rng.permutation(len(inputs)), np.average(targets, axis=0, weights=weights)
        some, centred = order[: self.sample_size], targets - means
        self._learn_scales(inputs[some], centred[some], weights[some])
        points = inputs[order[:_MOST_ROWS_FOR_CENTRES]] * self.scales_
        self.centres_ = _centres(points, self.n_centres, rng)
        coefficients, root = self._posterior(inputs, centred, weights)
        output = np.vstack([means, coefficients])
        if not self.outcome_.classes:
            return output
        # A row's score from the other rows alone follows from its leverage.
        some = order[:_MOST_ROWS_FOR_ODDS]
        features, own, shares = self.features(inputs[some]), targets[some], weights[some]
        leverage = shares[:, None] * np.square(features @ root).sum(axis=1, keepdims=True)
        left_out = own - (centred[some] - features @ coefficients) / (1 - leverage).clip(_JITTER)
        slope, intercepts = _log_odds_line(left_out, own, shares)
        output *= slope
        output[0] += intercepts
        return output

    def features(self, inputs: Floats) -> Floats:
        return _kernel(inputs * self.scales_, self.centres_)

    def express_features(self, inputs: list[Expression]) -> list[Expression]:
        points = [each * scale for each, scale in zip(inputs, self.scales_, strict=True)]
        own_square = expressing.total([each * each for each in points])
        biases = 1 + np.square(self.centres_).sum(axis=1) / 2
        layer = np.vstack([biases, np.full(len(biases), 0.5), -self.centres_.T])
        return [1 / each for each in express_layer([own_square, *points], layer)]

    def describe(self) -> str:
        scales = pd.Series(self.scales_, [column.name for column in self.columns_])
        shown = scales[self.inputs_.spread > 0].nlargest(_MOST_COLUMNS_SHOWN)
        return (
            f"A Gaussian process on {count(len(self.centres_), 'centre')}, whose noise has "
            f"{self.noise_:.3g} times the signal's variance.\n\n"
            f"The largest scales, per quartile range:\n{shown.to_string(float_format='%.3f')}"
        )

    def check_state(self) -> None:
        shape = len(self.centres_), len(self.columns_)
        require(self.centres_.dtype == np.float64 and self.centres_.shape == shape, "the centres")
        require(self.scales_.dtype == np.float64 and self.scales_.shape == shape[1:], "the scales")
        self.check_layers(len(self.centres_))

    def _learn_scales(self, inputs: Floats, targets: Floats, weights: Floats) -> None:
        size = math.sqrt(inputs.var(axis=0).sum()) or 1.0
        targets = targets / (math.sqrt(np.square(targets).mean()) or 1.0)
        evidence = Evidence(inputs / size, targets, weights, self.spread)
        start = np.zeros(len(_PRIOR_MEANS) + inputs.shape[1])
        best = scipy.optimize.minimize(
            evidence.loss,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)] * 3 + [(None, None)] * inputs.shape[1],
            options={"maxiter": self.max_iter, "maxfun": self.max_iter, "ftol": 1e-4},
        )
        scales, signal, noise = evidence.settings(best.x)
        self.n_iter_ = int(best.nit)
        self.scales_, self.noise_ = scales / size, (noise + _LEAST_NOISE) / signal

    def _posterior(self, inputs: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The centres' coefficients, and a root of their covariance over the noise's variance."""
        identity = np.eye(len(self.centres_))
        prior = _kernel(self.centres_, self.centres_) + _JITTER * identity
        # In this basis the prior is white, which keeps the system well conditioned.
        basis = invert_triangle(scipy.linalg.cholesky(prior))
        gram, sums = self.noise_ * identity, np.zeros((len(identity), targets.shape[1]))
        for rows in block_slices(*inputs.shape):
            roots = np.sqrt(weights[rows, None])
            features = self.features(inputs[rows]) @ basis * roots
            gram += features.T @ features
            sums += features.T @ (targets[rows] * roots)
        root = invert_triangle(scipy.linalg.cholesky(gram))
        return basis @ (root @ (root.T @ sums)), basis @ root


class Evidence:
    """The marginal likelihood of some rows, with the priors on its settings.

    A `point` has each setting in deviations of its prior: the common three, and then each column's.
    """

    def __init__(self, inputs: Floats, targets: Floats, weights: Floats, spread: float) -> None:
        self.inputs, self.targets, self.weights, self.spread = inputs, targets, weights, spread
        # Classes' indicators say more than one outcome does, and less than so many separate ones.
        self.prior_weight = max(targets.shape[1] - 1, 1) ** -0.5

    def settings(self, point: Floats) -> tuple[Floats, float, float]:
        """The columns' scales, the signal's variance and the noise's."""
        common, signal, noise = np.exp(_PRIOR_MEANS + _PRIOR_SPREADS * point[:3]).tolist()
        return common * np.exp(self.spread * point[3:]), signal, noise

    def loss(self, point: Floats) -> tuple[float, Floats]:
        """The negative log posterior for each column of targets, and its gradient."""
        stop_if_cancelled()
        scales, signal, noise = self.settings(point)
        points, n_targets = self.inputs * scales, self.targets.shape[1]
        kernel = _kernel(points, points)
        covariance = signal * kernel + np.diag((noise + _LEAST_NOISE) / self.weights + _JITTER)
        triangle = scipy.linalg.cholesky(covariance, check_finite=False)
        root = invert_triangle(triangle)
        precision = root @ root.T
        solved = precision @ self.targets
        loss = np.log(triangle.diagonal()).sum() + np.vdot(self.targets, solved) / n_targets / 2
        # The loss's slope in each cell of the covariance.
        slopes = (precision - solved @ solved.T / n_targets) / 2
        by_signal = signal * slopes * kernel
        pulls = by_signal * kernel
        by_scale = 2 * ((pulls @ points) * points).sum(axis=0) - 2 * pulls.sum(axis=0) @ points**2
        common = by_scale.sum(), by_signal.sum(), noise * (slopes.diagonal() / self.weights).sum()
        gradient = np.append(_PRIOR_SPREADS * common, self.spread * by_scale)
        return loss + self.prior_weight * point @ point / 2, gradient + self.prior_weight * point


def _kernel(points: Floats, centres: Floats) -> Floats:
    kernel = np.square(points).sum(axis=1)[:, None] / 2 - points @ centres.T
    kernel += 1 + np.square(centres).sum(axis=1) / 2
    return np.asarray(np.reciprocal(kernel, out=kernel))


def _centres(points: Floats, n_centres: int, rng: np.random.Generator) -> Floats:
    """The means of groups of near points, and others strewn about them as widely as the points."""
    groups = _groups(points, min(len(points) // LEAST_ROWS, n_centres))
    means = np.array([group.mean(axis=0) for group in groups])
    within = np.vstack([group - mean for group, mean in zip(groups, means, strict=True)])
    strewn = np.resize(means, (n_centres - len(means), means.shape[1]))
    return np.vstack([means, strewn + within.std(axis=0) * rng.normal(size=strewn.shape)])


def _groups(points: Floats, n_groups: int) -> list[Floats]:
    """Of even size, by cuts across the line from the mean to the furthest point."""
    if n_groups < 2:
        return [points]
    centred = points - points.mean(axis=0)
    furthest = centred[np.square(centred).sum(axis=1).argmax()]
    points, n_first = points[np.argsort(centred @ furthest, kind="stable")], n_groups // 2
    cut = len(points) * n_first // n_groups
    return _groups(points[:cut], n_first) + _groups(points[cut:], n_groups - n_first)


def _log_odds_line(scores: Floats, indicators: Floats, weights: Floats) -> tuple[float, Floats]:
    """The slope, and each class's intercept, under which a softmax fits the `scores` best."""
    spreads = np.append(_SLOPE_SPREAD, np.full(scores.shape[1], _INTERCEPT_SPREAD))

    def loss(line: Floats) -> tuple[float, Floats]:
        logs = scipy.special.log_softmax(line[0] * scores + line[1:], axis=1)
        errors = weights[:, None] * (np.exp(logs) - indicators)
        gradient = np.append(np.vdot(errors, scores), errors.sum(axis=0)) + line / spreads**2
        fit = weights @ (logs * indicators).sum(axis=1)
        return np.square(line / spreads).sum() / 2 - fit, gradient

    # Leaving a row out moves the scores away from its class, so noise alone has a falling slope.
    bounds = [(0, None)] + [(None, None)] * scores.shape[1]
    line = scipy.optimize.minimize(loss, np.zeros(len(spreads)), jac=True, bounds=bounds).x
    return float(line[0]), line[1:]


@storable("gaussian_process_classifier")
class GaussianProcessClassifier(Classifier, GaussianProcess):
    """It regresses the classes' indicators, and learns their odds by leaving each row out.

    >>> x = [[number] for number in range(20)]
    >>> GaussianProcessClassifier().fit(x, list("a" * 10 + "b" * 10)).predict([[3], [16]]).tolist()
    ['a', 'b']
    """


@storable("gaussian_process_regressor")
class GaussianProcessRegressor(GaussianProcess):
    """The posterior mean of a number.

    >>> x = [[number] for number in range(20)]
    >>> model = GaussianProcessRegressor().fit(x, [number**2 for number in range(20)])
    >>> model.predict([[9.5]]).round().tolist()
    [90.0]
    """
