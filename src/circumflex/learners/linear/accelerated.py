"""Accelerated failure times: the log of the time is a linear predictor plus scaled noise."""

from __future__ import annotations

from typing import Self

import numpy as np
from scipy import special

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.cox import (
    Peak,
    SurvivalRegression,
    Whitened,
    inverse_root,
    maximise,
    require_events,
)
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.joint_tests import Surface
from circumflex.learners.linear.least_squares import with_weight
from circumflex.outcomes.survival import Survival

_FAR = 600.0


class _Noise:
    """The distribution of the noise `z`."""

    title: str

    def log_survival(self, z: Floats) -> Floats:
        raise NotImplementedError

    def terms(self, z: Floats, events: Bools) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its slope, and its curvature downwards."""
        raise NotImplementedError

    def mean_share(self, z: Floats, scale: float) -> Floats:
        """The restricted mean time as a share of the horizon, whose noise would be `z`."""
        raise NotImplementedError


class _Extreme(_Noise):
    title = "Weibull"

    def log_survival(self, z: Floats) -> Floats:
        return np.asarray(-np.exp(np.minimum(z, _FAR)))

    def terms(self, z: Floats, events: Bools) -> tuple[Floats, Floats, Floats]:
        hazard = -self.log_survival(z)
        return events * z - hazard, events - hazard, hazard

    def mean_share(self, z: Floats, scale: float) -> Floats:
        hazard = -self.log_survival(z)
        # The incomplete gamma function would underflow where the hazard is slight.
        slight = np.exp(-hazard) * special.hyp1f1(1, 1 + scale, np.minimum(hazard, 1))
        whole = np.exp(special.gammaln(1 + scale) - scale * np.maximum(z, 0))
        return np.asarray(np.where(z < 0, slight, whole * special.gammainc(scale, hazard)))


class _Normal(_Noise):
    title = "Log-normal"

    def log_survival(self, z: Floats) -> Floats:
        return np.asarray(special.log_ndtr(-z))

    def terms(self, z: Floats, events: Bools) -> tuple[Floats, Floats, Floats]:
        density = -(z * z + np.log(2 * np.pi)) / 2
        hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
        return (
            np.where(events, density, self.log_survival(z)),
            -np.where(events, z, hazard),
            np.where(events, 1, hazard * (hazard - z)),
        )

    def mean_share(self, z: Floats, scale: float) -> Floats:
        early = np.exp(scale * (scale / 2 - z) + special.log_ndtr(z - scale))
        return np.asarray(early + special.ndtr(-z))


DISTRIBUTIONS = {"weibull": _Extreme(), "lognormal": _Normal()}


def require_positive_times(data: Dataset) -> None:
    if n_zeros := int((data.y[:, 0] == 0).sum()):
        raise CircumflexError(
            f"'survreg' takes the log of the time, which is 0 in {count(n_zeros, 'row')}. Give "
            "them a small time, such as half a unit, or use 'coxph'."
        )


@storable("accelerated_regression")
class AcceleratedRegression(SurvivalRegression):
    """Weibull or log-normal regression, as `survreg` in R's survival fits it.

    >>> model = AcceleratedRegression("lognormal")
    >>> model = model.fit([[0], [0], [1], [1]], [[1, 1], [4, 1], [2, 1], [8, 1]])
    >>> model.coefficients.round(3).tolist(), round(model.scale_, 3)
    ([0.693, 0.693], 0.693)
    """

    intercept_: float
    scale_: float

    def __init__(self, dist: str = "weibull") -> None:
        self.dist = dist

    def estimate(self, data: Dataset) -> Self:
        self._solve(with_weight(data))
        return self

    def summarise(self, data: Dataset) -> None:
        data = with_weight(data)
        problem, frame, point = self._solve(data)
        root = inverse_root(problem.information(point))
        # How the intercept and the slopes move with the problem's own coefficients.
        moves = np.column_stack([-point[1:] / point[0], np.eye(len(point) - 1)]) / point[0] @ root
        self.root_ = np.zeros((1 + data.n_columns, len(point)))
        self.root_[1 + frame.kept] = frame.whitening @ moves[1:]
        self.root_[0] = moves[0] - frame.centre @ self.root_[1 + frame.kept]
        self._keep_clusters(problem.scores(point), data, root)

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome, noise = Survival.of(data), DISTRIBUTIONS[self.dist]
        with np.errstate(divide="ignore"):
            logs = np.log([outcome.horizon, *outcome.times])
        z = (logs - self.intercept_ - self.link(data)[:, None]) / self.scale_
        means = outcome.horizon * noise.mean_share(z[:, 0], self.scale_)
        return Prediction(means, survival=np.exp(noise.log_survival(z[:, 1:])))

    def equations(self) -> list[Equation]:
        return [self._equation({printing.INTERCEPT: self.intercept_}, "time ratio")]

    def surface(self, data: Dataset) -> Surface:
        """With the scale at its best for each change."""
        data = with_weight(data)
        residuals = np.log(data.y[:, 0]) - self.intercept_ - self.link(data)

        def surface(change: Floats) -> tuple[float, Floats]:
            left = residuals - change[0] - data.x @ change[1:]
            problem = _Problem(left[:, None], data, DISTRIBUTIONS[self.dist])
            peak = problem.maximise(np.array([1 / self.scale_]))
            slopes = problem.weights * problem.terms(peak.point)[1] * peak.point[0]
            return peak.deviance / 2 + self.log_likelihood_, np.append(
                slopes.sum(), slopes @ data.x
            )

        return surface

    def heading(self) -> str:
        return (
            f"{DISTRIBUTIONS[self.dist].title} regression {self._size()}\nCoefficients add to the "
            f"log of the time. The scale is {printing.number(self.scale_)}."
        )

    def check_state(self) -> None:
        require(self.dist in DISTRIBUTIONS, "the distribution")
        if hasattr(self, "outcome_"):
            n_columns = len(self.columns_)
            shapes = self.coef_.shape, self.root_.shape[:-1]
            require(shapes == ((n_columns,), (1 + n_columns,)), "the coefficients")
            require(np.isin(self.kept_, range(n_columns)).all(), "the kept columns")

    def _solve(self, data: Dataset) -> tuple[_Problem, Whitened, Floats]:
        require_positive_times(data)
        require_events(data)
        weights = data.weights_or_ones
        logs = np.log(data.y[:, 0]) - (0.0 if data.offset is None else data.offset)
        frame, middle = Whitened.of(data.x, weights), float(np.average(logs, weights=weights))
        design = np.column_stack([logs - middle, -np.ones(len(data)), -frame.x])
        problem = _Problem(design, data, DISTRIBUTIONS[self.dist])
        start = np.zeros(design.shape[1])
        start[0] = 1 / max(logs.std(), np.ptp(logs) / 10, 1e-3)
        peak = problem.maximise(start)
        self.scale_, self.log_likelihood_ = float(1 / peak.point[0]), -peak.deviance / 2
        level, *slopes = peak.point[1:] * self.scale_
        self._keep_peak(peak, frame, np.array(slopes), data.n_columns)
        self.intercept_ = float(middle + level - frame.centre @ self.coef_[frame.kept])
        return problem, frame, peak.point


class _Problem:
    """The noise is `design @ point`, where the first column is the log of the time.

    So the first coefficient is the inverse of the scale. In these terms the likelihood is concave.
    """

    def __init__(self, design: Floats, data: Dataset, noise: _Noise) -> None:
        self.design, self.noise, self.weights = design, noise, data.weights_or_ones
        self.events = data.y[:, 1] > 0
        self.event_weight = float(self.weights @ self.events)
        self.constant = float((self.weights * self.events) @ np.log(data.y[:, 0]))

    def maximise(self, start: Floats) -> Peak:
        return maximise(self.evaluate, self.information, start, self.event_weight)

    def terms(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        return self.noise.terms(self.design @ point, self.events)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        if not point[0] > 0:
            return np.inf, np.zeros(len(point))
        logs, slopes, _ = self.terms(point)
        uphill = (self.weights * slopes) @ self.design
        uphill[0] += self.event_weight / point[0]
        fit = self.weights @ logs + self.event_weight * np.log(point[0]) - self.constant
        return -2 * float(fit), uphill

    def scores(self, point: Floats) -> Floats:
        scores: Floats = self.design * self.terms(point)[1][:, None]
        scores[:, 0] += self.events / point[0]
        return scores

    def information(self, point: Floats) -> Floats:
        information: Floats = (self.design.T * (self.weights * self.terms(point)[2])) @ self.design
        information[0, 0] += self.event_weight / point[0] ** 2
        return information
