"""Regression on the log of the mean: for counts, and for amounts above zero."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.learners.linear.families import (
    Family,
    Gamma,
    NegativeBinomial,
    Poisson,
    expected_counts,
    is_whole,
)
from circumflex.learners.linear.glm import GeneralisedModel
from circumflex.learners.linear.irls import NOT_CONVERGED, GlmFit, fit_glm
from circumflex.learners.linear.matrices import row_products
from circumflex.learners.linear.printing import number

# Overdispersion is named where it is beyond chance, and makes errors a twentieth too small.
_BEYOND_CHANCE, _WORTH_NAMING = 3.0, 1.1
_LEAST_THETA, _MOST_THETA = 1e-6, 1e6
_MOST_ROUNDS = 50
_THETA_TOLERANCE = 1e-7

_AS_POISSON = (
    "The counts vary no more than Poisson counts do, so theta has no finite estimate, and the fit "
    "is that of 'glm' with family='poisson'."
)


class LogLinkModel(RegressorMixin, GeneralisedModel):
    """A generalised linear model whose predictors multiply the mean."""

    ratio = "rate ratio"

    def scale_line(self) -> str:
        return "Coefficients are changes in the log of the expected count."

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction(expected_counts(self.link(data)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@storable("poisson_regressor")
class PoissonRegressor(LogLinkModel):
    """Poisson regression with a log link and no penalty, as R's `glm` does it.

    >>> PoissonRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[1]]).round(3).tolist()
    [6.0]
    """

    title = "Poisson regression"

    #: Pearson's estimate of the dispersion, where it is clearly above 1.
    overdispersion_: float | None

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Poisson(y, weights)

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

    dispersion_: float

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def dispersion(self) -> float:
        return self.dispersion_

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

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Poisson(y, weights)

    def _measure_spread(self, family: Family, link: Floats) -> None:
        super()._measure_spread(family, link)
        self.log_likelihood_ = np.nan


@storable("gamma_regressor")
class GammaRegressor(_Dispersed):
    """Gamma regression with a log link, as R's `glm` does it with `Gamma("log")`.

    >>> GammaRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[1]]).round(3).tolist()
    [6.0]
    """

    title, ratio = "Gamma regression", "ratio of means"

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return Gamma(y, weights)

    def scale_line(self) -> str:
        return "Coefficients are changes in the log of the expected amount."

    def _information(self, fit: GlmFit, family: Family, link: Floats) -> Floats:
        return family.weights

    def _measure_spread(self, family: Family, link: Floats) -> None:
        super()._measure_spread(family, link)
        # As in R, the likelihood takes its shape from the mean deviance.
        shape = family.weights.sum() / max(self.deviance_, 1e-300)
        scaled = shape * family.y / expected_counts(link)
        densities = special.xlogy(shape, scaled) - scaled - special.gammaln(shape)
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

    theta_: float
    theta_error_: float

    def family_of(self, y: Floats, weights: Floats) -> Family:
        return NegativeBinomial(y, weights, getattr(self, "theta_", _MOST_THETA))

    @property
    def aic(self) -> float:
        return super().aic + 2

    def _maximise(self, data: Dataset, family: Family) -> tuple[GlmFit, Family]:
        """Theta and the coefficients in turn. They are orthogonal, so a few rounds do."""
        y, weights, theta = family.y, family.weights, _MOST_THETA
        for _ in range(_MOST_ROUNDS):
            self.theta_, family = theta, NegativeBinomial(y, weights, theta)
            fit = fit_glm(data.x, family, data.offset, data.intercept)
            link = row_products(data.x, fit.slopes) + fit.intercept
            means = expected_counts(link if data.offset is None else link + data.offset)
            theta = _likeliest_theta(y, means, weights)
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
        bends = special.polygamma(1, theta) - special.polygamma(1, theta + y) - 1 / theta
        information = float(family.weights @ (bends + 2 / total - (y + theta) / total**2))
        self.theta_error_ = information**-0.5 if information > 0 else np.nan

    def _closing(self) -> list[str | None]:
        error = f", with standard error {number(self.theta_error_, 3)}"
        if self.clusters_ or self.untested_:
            error = ""
        found = f"Theta: {number(self.theta_, 4)}{error}. The variance is mean + mean^2 / theta."
        return [_AS_POISSON if self.theta_ == _MOST_THETA else found, *super()._closing()]


def _likeliest_theta(y: Floats, means: Floats, weights: Floats) -> float:
    counts, codes = np.unique(y, return_inverse=True)
    totals = np.bincount(codes, weights)

    def slope(log_theta: float) -> float:
        theta = np.exp(log_theta)
        ways = totals @ (special.digamma(theta + counts) - special.digamma(theta))
        return float(ways + weights @ ((means - y) / (theta + means) - np.log1p(means / theta)))

    low, high = np.log(_LEAST_THETA), np.log(_MOST_THETA)
    if slope(high) >= 0:
        return _MOST_THETA
    if slope(low) <= 0:
        return _LEAST_THETA
    return float(np.exp(optimize.brentq(slope, low, high, xtol=1e-10)))
