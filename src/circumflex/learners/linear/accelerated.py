"""Accelerated failure times: the log of the time is a linear predictor plus scaled noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.layout import number
from circumflex.core.method import parameter
from circumflex.core.model import Prediction
from circumflex.core.newton import IMPOSSIBLE, Derivatives, Optimum, newton
from circumflex.core.state import require, storable
from circumflex.learners.linear.cox import SurvivalRegression, require_events
from circumflex.learners.linear.least_squares import Whitened, offset_or_zeros
from circumflex.learners.linear.likelihood import Surface
from circumflex.learners.matrices import with_ones
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.outcomes.survival import Survival, spell_time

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

    def plain_survival(self, z: Expression) -> Expression:
        raise NotImplementedError


class _ExtremeNoise(_Noise):
    title = "Weibull"

    def log_survival(self, z: Floats) -> Floats:
        return np.asarray(-np.exp(np.minimum(z, _FAR)))

    def terms(self, z: Floats, events: Bools) -> tuple[Floats, Floats, Floats]:
        hazard = -self.log_survival(z)
        return events * z - hazard, events - hazard, hazard

    def mean_share(self, z: Floats, scale: float) -> Floats:
        hazard = -self.log_survival(z)
        # The incomplete gamma function would underflow where the hazard is slight.
        slight = np.exp(-hazard) * scipy.special.hyp1f1(1, 1 + scale, np.minimum(hazard, 1))
        whole = np.exp(scipy.special.gammaln(1 + scale) - scale * np.maximum(z, 0))
        return np.asarray(np.where(z < 0, slight, whole * scipy.special.gammainc(scale, hazard)))

    def plain_survival(self, z: Expression) -> Expression:
        return expressing.exp(-expressing.exp(z))


class _NormalNoise(_Noise):
    title = "Log-normal"

    def log_survival(self, z: Floats) -> Floats:
        return np.asarray(scipy.special.log_ndtr(-z))

    def terms(self, z: Floats, events: Bools) -> tuple[Floats, Floats, Floats]:
        density = -(z * z + np.log(2 * np.pi)) / 2
        hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(z / np.sqrt(2))
        return (
            np.where(events, density, self.log_survival(z)),
            -np.where(events, z, hazard),
            np.where(events, 1, hazard * (hazard - z)),
        )

    def mean_share(self, z: Floats, scale: float) -> Floats:
        early = np.exp(scale * (scale / 2 - z) + scipy.special.log_ndtr(z - scale))
        return np.asarray(early + scipy.special.ndtr(-z))

    def plain_survival(self, z: Expression) -> Expression:
        return 1 - expressing.normal_below(z)


DISTRIBUTIONS = {"weibull": _ExtremeNoise(), "lognormal": _NormalNoise()}


def require_positive_times(data: Dataset) -> None:
    if n_zeros := int((follow_up(data.y).time == 0).sum()):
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

    dist: str = parameter("weibull", "The time's distribution", choices=tuple(DISTRIBUTIONS))

    ratio = "time ratio"

    scale_: float

    def solve(self, data: Dataset) -> tuple[Optimum, Floats, Callable[[], Floats]]:
        require_positive_times(data)
        require_events(data)
        weights, logs = data.weights_or_ones, np.log(follow_up(data.y).time) - offset_or_zeros(data)
        whitened, middle = Whitened(data.x, weights), float(np.average(logs, weights=weights))
        design = np.column_stack([logs - middle, -np.ones(len(data)), -whitened.x])
        likelihood = _LogTimes(design, data, DISTRIBUTIONS[self.dist])
        start = np.zeros(design.shape[1])
        start[0] = 1 / max(logs.std(), np.ptp(logs) / 10, 1e-3)
        optimum = self._maximise(likelihood.evaluate, start, data)
        self.scale_ = float(1 / optimum.point[0])
        coefficients = whitened.mixing @ optimum.point[1:] * self.scale_
        derivatives = np.column_stack([-coefficients, whitened.mixing]) * self.scale_
        coefficients[0] += middle
        self._keep_coefficients(coefficients, whitened.fit.kept, has_intercept=True)
        return optimum, derivatives, lambda: likelihood.scores(optimum.point)

    def summarise(self, data: Dataset) -> None:
        super().summarise(data)
        self.null_deviance_ = self.deviance_with(data.select([]))

    def averaged(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().averaged(models, tables)
        model.scale_ = float(np.exp(np.mean([np.log(each.scale_) for each in models])))
        return model

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome, noise = Survival.of(data), DISTRIBUTIONS[self.dist]
        with np.errstate(divide="ignore"):
            logs = np.log([outcome.horizon, *outcome.times])
        z = (logs - self.link(data)[:, None]) / self.scale_
        means = outcome.horizon * noise.mean_share(z[:, 0], self.scale_)
        return Prediction(means, survival=np.exp(noise.log_survival(z[:, 1:])))

    def express(self, row: Row) -> Answer:
        outcome, noise, link = (
            Survival.of(row.data),
            DISTRIBUTIONS[self.dist],
            self.express_link(row),
        )
        # The mean falls more slowly than the curve, the more so the less the scale.
        knots = np.append(np.linspace(-30, 10, 81), np.linspace(10, 10 + 30 / self.scale_, 61))
        mean = expressing.smooth(
            (np.log(outcome.horizon) - link) / self.scale_,
            lambda z: noise.mean_share(z, self.scale_),
            knots,
        )

        def chance(time: float) -> Expression:
            log_time = graph.named(np.log(time), "log_time", f"The log of {spell_time(time)}")
            z = graph.named((log_time - link) / graph.named(self.scale_, "scale"), "z")
            pieces = expressing.smooth(
                z, lambda at: np.exp(noise.log_survival(at)), knots[knots <= 10]
            )
            return graph.plain(noise.plain_survival(z), expressing.clip(pieces, 0, 1))

        chances = [chance(time) if time else 1.0 for time in outcome.times]
        return row.answer([expressing.clip(mean, 0, 1), *chances])

    def surface(self, data: Dataset) -> Surface:
        """With the scale at its best for each change."""
        residuals, x = np.log(follow_up(data.y).time) - self.link(data), with_ones(data.x)
        noise = DISTRIBUTIONS[self.dist]

        def surface(change: Floats) -> tuple[float, Floats]:
            likelihood = _LogTimes((residuals - x @ change)[:, None], data, noise)
            best = newton(likelihood.evaluate, np.array([1 / self.scale_]), likelihood.event_weight)
            slopes = likelihood.weights * likelihood.terms(best.point)[1] * best.point[0]
            return (best.deviance - self.deviance_) / 2, slopes @ x

        return surface

    def heading(self, size: str) -> str:
        return (
            f"{DISTRIBUTIONS[self.dist].title} regression {size}\nCoefficients add to the "
            f"log of the time. The scale is {number(self.scale_)}."
        )

    def check_state(self) -> None:
        require(self.dist in DISTRIBUTIONS, "the distribution")
        super().check_state()


class _LogTimes:
    """The noise is `design @ point`, where the first column is the log of the time.

    So the first coefficient is the inverse of the scale. In these terms the likelihood is concave.
    """

    def __init__(self, design: Floats, data: Dataset, noise: _Noise) -> None:
        self.design, self.noise, self.weights = design, noise, data.weights_or_ones
        self.events = follow_up(data.y).event > 0
        self.event_weight = float(self.weights @ self.events)
        self.constant = float((self.weights * self.events) @ np.log(follow_up(data.y).time))

    def terms(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        return self.noise.terms(self.design @ point, self.events)

    def evaluate(self, point: Floats) -> Derivatives:
        if not point[0] > 0:
            return IMPOSSIBLE
        logs, slopes, curvatures = self.terms(point)
        gradient = (self.weights * slopes) @ self.design
        gradient[0] += self.event_weight / point[0]
        fit = self.weights @ logs + self.event_weight * np.log(point[0]) - self.constant

        def information() -> Floats:
            matrix: Floats = (self.design.T * (self.weights * curvatures)) @ self.design
            matrix[0, 0] += self.event_weight / point[0] ** 2
            return matrix

        return Derivatives(-2 * float(fit), gradient, information)

    def scores(self, point: Floats) -> Floats:
        scores: Floats = self.design * self.terms(point)[1][:, None]
        scores[:, 0] += self.events / point[0]
        return scores
