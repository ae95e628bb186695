"""Generalised linear models: for two classes, for counts, and for amounts above zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.expressing import Answer, Row
from circumflex.core.layout import number, paragraphs
from circumflex.core.model import Prediction
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import (
    Binomial,
    Family,
    Gamma,
    NegativeBinomial,
    Poisson,
    expected_counts,
    express_counts,
    is_whole,
)
from circumflex.learners.linear.irls import NOT_CONVERGED, GlmFit, fit_glm
from circumflex.learners.linear.least_squares import distinct_rows, weighted_triangle
from circumflex.learners.linear.likelihood import Surface
from circumflex.learners.linear.lm import UnpenalisedModel
from circumflex.learners.linear.model import LogOddsModel
from circumflex.learners.matrices import columns_at, quickest_design

# Overdispersion is named where it is beyond chance, and makes errors a twentieth too small.
_BEYOND_CHANCE, _WORTH_NAMING = 3.0, 1.1
_LEAST_THETA, _MOST_THETA = 1e-6, 1e6
_MOST_ROUNDS = 50
_THETA_TOLERANCE = 1e-7

_AS_POISSON = (
    "The counts vary no more than Poisson counts do, so theta has no finite estimate, and the fit "
    "is that of 'glm' with family='poisson'."
)


class GeneralisedModel(UnpenalisedModel):
    """A generalised linear model. Its dispersion is 1, unless a subclass estimates it."""

    title: ClassVar[str]

    iterations_: int

    def family_of(self, y: Floats, weights: Floats) -> Family:
        raise NotImplementedError

    def scale_line(self) -> str:
        """What the coefficients measure."""
        raise NotImplementedError

    def estimate(self, data: Dataset) -> Self:
        self._solve(*self._counted(data))
        return self

    def summarise(self, data: Dataset) -> None:
        given = data
        data, family = self._counted(data)
        fit, family = self._solve(data, family)
        link = self.link(data)
        weights = self._information(fit, family, link)
        centre, triangle = weighted_triangle(columns_at(data.x, fit.kept), weights, data.intercept)
        self._keep_covariance(centre, triangle, weights)
        self._keep_clusters(data, family.weights * family.evaluate(link)[1], bool(fit.trouble))
        self.deviance_, self.iterations_, self.trouble_ = fit.deviance, fit.iterations, fit.trouble
        self.null_deviance_ = fit_glm(data.select([]), family).deviance
        self.log_likelihood_ = family.best_log_likelihood() - fit.deviance / 2
        self._measure_spread(family, link)
        self.keep_term_tests(given)

    def surface(self, data: Dataset) -> Surface:
        zeros, link = np.zeros(data.n_columns), self.link(data)
        design = quickest_design(data.x, zeros, zeros + 1, data.intercept)[0]
        family = self.family_of(data.y, data.weights_or_ones)

        def surface(change: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = family.evaluate(link + design.times(change))
            return (deviance - self.deviance_) / 2, -design.sums(family.weights * residuals)

        return surface

    def deviance_with(self, fewer: Dataset) -> float:
        family = self.family_of(fewer.y, fewer.weights_or_ones)
        return fit_glm(fewer, family).deviance

    def describe(self) -> str:
        null_df = self.n_rows_ - self.has_intercept_
        heading = f"{self.title} of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"
        footing = [
            f"Null deviance: {number(self.null_deviance_)} "
            f"on {count(null_df, 'degree')} of freedom",
            f"Residual deviance: {number(self.deviance_)} "
            f"on {count(self.df_residual, 'degree')} of freedom",
            f"AIC: {number(self.aic)}, after {count(self.iterations_, 'iteration')}",
        ]
        if self.n_tables_ > 1:
            footing = []
        elif self.is_weighted:
            footing = ["Deviances and the AIC would grow with the weights, so none is given."]
        return paragraphs(
            f"{heading}\n{self.scale_line()}",
            self.printed_coefficients(),
            "\n".join(footing),
            printing.remarks(*self._closing()),
        )

    def _closing(self) -> list[str | None]:
        """The last paragraphs of the printout."""
        return [self.trouble_]

    def _information(self, fit: GlmFit, family: Family, link: Floats) -> Floats:
        """As in R, the weights of the last iteration, which stay finite under separation."""
        return fit.working_weights

    def _measure_spread(self, family: Family, link: Floats) -> None:
        """Learn how much the outcome varies about the fitted means, where that is not fixed."""

    def _counted(self, data: Dataset) -> tuple[Dataset, Family]:
        """The distinct rows that carry weight, with their copies counted as weight."""
        self.outcome_ = data.outcome
        data, weights = distinct_rows(data)
        return data, self.family_of(data.y, weights)

    def _solve(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        fit, family = self._maximise(data, family)
        self._keep_coefficients(fit.coefficients, fit.kept, data.intercept)
        if fit.trouble:
            note(fit.trouble)
        return fit, family

    def _maximise(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        """The fit, and the family with any parameter of its own estimated."""
        return fit_glm(data, family), family

    def _working_weights(self, data: Dataset) -> Floats:
        weights = data.weights_or_ones
        return weights * self.family_of(np.ones(len(data)), weights).information(self.link(data))


@storable("logistic_classifier")
class LogisticClassifier(LogOddsModel, GeneralisedModel):
    """Logistic regression with no penalty, as R's `glm` does it.

    >>> model = LogisticClassifier().fit([[0], [0], [1], [1], [1], [1]], list("ababbb"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.25, 0.75]]
    """

    title = "Logistic regression"

    def with_odds_multiplied(self, multipliers: Floats, power: float = 1.0) -> Self:
        """The copy has left the rows that it was fitted to, and so has no likelihood."""
        shifted = super().with_odds_multiplied(multipliers, power)
        shifted.deviance_ = shifted.null_deviance_ = shifted.log_likelihood_ = np.nan
        return shifted

    def describe(self) -> str:
        if not np.isnan(self.null_deviance_):
            return super().describe()
        heading = f"{self.title} of {self.outcome_.name}\n{self.scale_line()}"
        trouble = printing.remarks(self.trouble_)
        return paragraphs(heading, self.printed_coefficients(), trouble)

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Binomial((y == self.outcome_.positive).astype(np.float64), weights)

    def scale_line(self) -> str:
        return printing.log_odds_line(self.outcome_)


class LogLinkModel(GeneralisedModel):
    """A generalised linear model whose predictors multiply the mean."""

    ratio = "rate ratio"
    positive_outcome = True
    family: ClassVar[type[Family]] = Poisson

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return self.family(y, weights)

    def scale_line(self) -> str:
        return printing.LOG_COUNTS

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction(expected_counts(self.link(data)))

    def express(self, row: Row) -> Answer:
        return row.answer([express_counts(self.express_link(row))])


@storable("poisson_regressor")
class PoissonRegressor(LogLinkModel):
    """Poisson regression with a log link and no penalty, as R's `glm` does it.

    >>> PoissonRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[1]]).round(3).tolist()
    [6.0]
    """

    title = "Poisson regression"

    #: Pearson's estimate of the dispersion, where it is clearly above 1.
    overdispersion_: float | None

    def _measure_spread(self, family: Family, link: Floats) -> None:
        """The score test of Dean and Lawless (1989), which holds for small means too."""
        y, weights, means = family.y, family.weights, expected_counts(link)
        excess = weights @ (np.square(y - means) - y)
        clear = excess > _BEYOND_CHANCE * np.sqrt(2) * np.linalg.norm(weights * means)
        mean_weight = float(weights.sum()) / self.n_rows_
        ratio = family.pearson(link) / mean_weight / max(self.df_residual, 1)
        # The variance of a weighted rate is known only from the weights' scale.
        is_rate = self.clusters_ is not None and mean_weight != 1 and not is_whole(y)
        self.overdispersion_ = ratio if clear and ratio > _WORTH_NAMING and not is_rate else None
        if self.overdispersion_:
            note(self._overdispersion("more than"))

    def _closing(self) -> list[str | None]:
        ratio = self.overdispersion_
        named = self._overdispersion(f"{number(ratio, 3)} times what") if ratio else None
        return [named, *super()._closing()]

    def _overdispersion(self, how_much: str) -> str:
        cause = f"Overdispersion: the counts' variance is {how_much} a Poisson model allows"
        if self.untested_:
            return f"{cause}."
        if self.clusters_:
            return f"{cause}. The robust standard errors allow for that, and the AIC does not."
        return (
            f"{cause}, so its standard errors and p-values are too small. Use 'glm.nb', or "
            "family='quasipoisson'."
        )


class _Dispersed(LogLinkModel):
    """A model whose dispersion is estimated, from the Pearson residuals."""

    estimates_dispersion = True

    def _measure_spread(self, family: Family, link: Floats) -> None:
        df = self.df_residual
        self.dispersion_ = family.pearson(link) / df if df > 0 else np.nan

    def _closing(self) -> list[str | None]:
        return [f"Dispersion: {number(self.dispersion_)}", *super()._closing()]


@storable("quasi_poisson_regressor")
class QuasiPoissonRegressor(_Dispersed):
    """Poisson regression whose standard errors allow for any variance in proportion to the mean.

    It has no likelihood, and so no AIC.

    >>> round(QuasiPoissonRegressor().fit([[0], [0], [1], [1]], [0, 4, 2, 10]).dispersion, 3)
    4.667
    """

    title = "Quasi-Poisson regression"

    def _measure_spread(self, family: Family, link: Floats) -> None:
        super()._measure_spread(family, link)
        self.log_likelihood_ = np.nan


@storable("gamma_regressor")
class GammaRegressor(_Dispersed):
    """Gamma regression with a log link, as R's `glm` does it with `Gamma("log")`.

    >>> GammaRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[1]]).round(3).tolist()
    [6.0]
    """

    title, ratio, family = "Gamma regression", "ratio of means", Gamma

    def scale_line(self) -> str:
        return "Coefficients are changes in the log of the expected amount."

    def _information(self, fit: GlmFit, family: Family, link: Floats) -> Floats:
        return family.weights

    def _measure_spread(self, family: Family, link: Floats) -> None:
        super()._measure_spread(family, link)
        # As in R, the likelihood takes its shape from the mean deviance.
        shape = family.weights.sum() / max(self.deviance_, 1e-300)
        scaled = shape * family.y / expected_counts(link)
        densities = scipy.special.xlogy(shape, scaled) - scaled - scipy.special.gammaln(shape)
        self.log_likelihood_ = float(family.weights @ (densities - np.log(family.y)))


@storable("negative_binomial_regressor")
class NegativeBinomialRegressor(LogLinkModel):
    """Negative binomial regression with a log link, as `glm.nb` in R's MASS does it.

    The variance is `mean + mean**2 / theta_`, and `theta_` is estimated with the coefficients.

    >>> model = NegativeBinomialRegressor().fit([[0], [0], [1], [1]], [0, 4, 1, 11])
    >>> model.predict([[1]]).round(3).tolist()
    [6.0]
    """

    title = "Negative binomial regression"

    theta_: float = _MOST_THETA
    theta_error_: float

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return NegativeBinomial(y, weights, self.theta_)

    @property
    def aic(self) -> float:
        return super().aic + 2

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        """The mean is of 1 / theta, which stays finite for Poisson counts."""
        model = super().pooled(models, tables)
        thetas = [each.theta_ for each in models]
        model.theta_ = float(np.clip(1 / np.mean(np.reciprocal(thetas)), min(thetas), max(thetas)))
        model.theta_error_ = np.nan
        return model

    def _maximise(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        """Theta and the coefficients in turn. They are orthogonal, so a few rounds do."""
        y, weights, theta = family.y, family.weights, _MOST_THETA
        for _ in range(_MOST_ROUNDS):
            self.theta_, family = theta, NegativeBinomial(y, weights, theta)
            fit = fit_glm(data, family)
            self._keep_coefficients(fit.coefficients, fit.kept, data.intercept)
            theta = _likeliest_theta(y, expected_counts(self.link(data)), weights)
            if abs(np.log(theta / self.theta_)) < _THETA_TOLERANCE * max(1.0, theta):
                break
        else:
            note(NOT_CONVERGED)
        if self.theta_ == _MOST_THETA:
            note(_AS_POISSON)
        return fit, family

    def _information(self, fit: GlmFit, family: Family, link: Floats) -> Floats:
        return family.weights * family.information(link)

    def _measure_spread(self, family: Family, link: Floats) -> None:
        y, theta, total = family.y, self.theta_, self.theta_ + expected_counts(link)
        curvatures = (
            scipy.special.polygamma(1, theta) - scipy.special.polygamma(1, theta + y) - 1 / theta
        )
        information = float(family.weights @ (curvatures + 2 / total - (y + theta) / total**2))
        self.theta_error_ = information**-0.5 if information > 0 else np.nan

    def _closing(self) -> list[str | None]:
        error = f", with standard error {number(self.theta_error_, 3)}"
        if self.clusters_ or self.untested_ or self.n_tables_ > 1:
            error = ""
        found = f"Theta: {number(self.theta_, 4)}{error}. The variance is mean + mean^2 / theta."
        return [_AS_POISSON if self.theta_ == _MOST_THETA else found, *super()._closing()]


def _likeliest_theta(y: Floats, means: Floats, weights: Floats) -> float:
    counts, codes = np.unique(y, return_inverse=True)
    totals = np.bincount(codes, weights)

    def slope(log_theta: float) -> float:
        theta = np.exp(log_theta)
        ways = totals @ (scipy.special.digamma(theta + counts) - scipy.special.digamma(theta))
        return float(ways + weights @ ((means - y) / (theta + means) - np.log1p(means / theta)))

    low, high = np.log(_LEAST_THETA), np.log(_MOST_THETA)
    if slope(high) >= 0:
        return _MOST_THETA
    if slope(low) <= 0:
        return _LEAST_THETA
    return float(np.exp(scipy.optimize.brentq(slope, low, high, xtol=1e-10)))
