"""Linear regression by least squares."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.prediction import Prediction
from circumflex.core.state import storable
from circumflex.learners.linear.least_squares import LeastSquares, least_squares
from circumflex.learners.linear.printing import number, p_value
from circumflex.learners.linear.products import by_subtraction
from circumflex.learners.linear.unpenalised import UnpenalisedModel


@storable("lm_regressor")
class LmRegressor(RegressorMixin, UnpenalisedModel):
    """Least squares, as R's `lm` does it: a column that earlier ones explain is aliased.

    >>> model = LmRegressor().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.coefficients.round(3).to_dict()
    {'(Intercept)': 0.7, 'x1': 2.2}
    """

    def estimate(self, data: Dataset) -> Self:
        self._solve(data)
        return self

    def summarise(self, data: Dataset) -> None:
        solution, weights = self._solve(data), data.weights_or_ones
        self._keep_covariance(solution.centre, solution.triangle, weights)
        self.n_rows_ = n_rows = len(data)
        residuals = data.y - self.link(data)
        self.deviance_ = float(weights @ np.square(residuals))
        # Here weights are inverse variances, whose scale the estimated dispersion takes up.
        self.clusters_ = None
        if data.groups is not None:
            lost = (n_rows - 1) / self.df_residual if self.df_residual > 0 else np.nan
            self._keep_clusters(data, weights * residuals * np.sqrt(lost))
        self.null_deviance_ = float(weights @ np.square(_less_offset(data) - solution.level))
        with np.errstate(divide="ignore"):
            spread = np.log(2 * np.pi * self.deviance_ / n_rows) + 1
        self.log_likelihood_ = float(np.log(weights).sum() - n_rows * spread) / 2

    def predict_dataset(self, data: Dataset) -> Prediction:
        return Prediction(self.link(data))

    @property
    def exact_test(self) -> str:
        return "F"

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return float(np.sqrt(self.dispersion))

    @property
    def r_squared(self) -> float:
        return 1 - self.deviance_ / self.null_deviance_ if self.null_deviance_ else np.nan

    @property
    def adjusted_r_squared(self) -> float:
        if self.df_residual <= 0:
            return np.nan
        return 1 - (1 - self.r_squared) * (self.n_rows_ - self.has_intercept_) / self.df_residual

    @property
    def f_statistic(self) -> tuple[float, int, int]:
        """The F statistic against the model with no predictors, and its degrees of freedom."""
        if self.untested_:
            return np.nan, len(self.kept_), self.df_residual
        if self.clusters_:
            robust = self.equations()[0].wald_test(self.kept_.tolist())
            return robust.statistic, robust.df, self.clusters_.df
        explained = np.float64(self.null_deviance_ - self.deviance_)
        with np.errstate(divide="ignore", invalid="ignore"):
            value = explained / len(self.kept_) / self.dispersion if len(self.kept_) else np.nan
        return float(value), len(self.kept_), self.df_residual

    def prediction_interval(self, data: Any, level: float = 0.95) -> tuple[Floats, Floats]:
        """The classical interval for the outcome of each new row: `lower, upper`.

        After a weighted fit, a new row is taken to have the training rows' mean weight.
        """
        if not 0 < level < 1:
            raise CircumflexError(f"'level' must lie between 0 and 1, not {level!r}.")
        if self.df_residual <= 0:
            raise CircumflexError(
                "The model has as many coefficients as rows, so its error cannot be estimated. "
                "Use fewer predictors."
            )
        rows = self.as_dataset(data)
        noise = self.dispersion * self.n_rows_ / self.total_weight_
        errors = np.sqrt(self._variances(rows.x, corrected=True) + noise)
        reach = special.stdtrit(self.df_residual, (1 + level) / 2) * errors
        middle = self.link(rows)
        return middle - reach, middle + reach

    def describe(self) -> str:
        lines = [
            f"Residual standard error: {number(self.sigma, 4)} "
            f"on {count(self.df_residual, 'degree')} of freedom"
        ]
        value, between, within = self.f_statistic
        if between:
            lines.append(
                f"Multiple R-squared: {number(self.r_squared, 4)}, "
                f"adjusted R-squared: {number(self.adjusted_r_squared, 4)}"
            )
        if not np.isnan(value):
            lines.append(
                f"F-statistic: {number(value, 4)} on {between:,} and {within:,} degrees of "
                f"freedom, p-value: {p_value(special.fdtrc(between, within, value))}"
            )
        title = f"Linear regression of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"
        return "\n\n".join([title, *self._printed_coefficients(), "\n".join(lines)])

    def _solve(self, data: Dataset) -> LeastSquares:
        y, products = _less_offset(data), by_subtraction(data)
        solution = least_squares(data.x, y, data.weights, data.intercept, products)
        self.has_intercept_, self.intercept_ = data.intercept, solution.intercept
        self.kept_, self.coef_ = solution.kept, np.zeros(data.n_columns)
        self.coef_[solution.kept] = solution.slopes
        return solution


def _less_offset(data: Dataset) -> Floats:
    return data.y if data.offset is None else data.y - data.offset
