"""Linear regression by least squares, and what it shares with generalised linear models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.layout import number, p_value, paragraphs
from circumflex.core.state import require, storable
from circumflex.learners.base import WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters
from circumflex.learners.linear.least_squares import (
    LeastSquares,
    by_subtraction,
    invert_triangle,
    least_squares,
    less_offset,
)
from circumflex.learners.linear.likelihood import LikelihoodModel
from circumflex.learners.matrices import (
    Matrix,
    block_slices,
    columns_at,
    dense,
    near_centre,
    with_ones,
)

_PERFECT = 1e-7


class UnpenalisedModel(LikelihoodModel, WeightedLearner):
    """What lm and glm share.

    `whitening_` is the inverse of R in the QR decomposition of the kept columns, centred at
    `centre_` and weighted. Standard errors, intervals and leverage all follow from it, and stay
    accurate for a column whose mean dwarfs its spread.
    """

    centre_: Floats
    whitening_: Floats
    total_weight_: float
    null_deviance_: float
    log_likelihood_: float

    @property
    def root_(self) -> Floats:  # type: ignore[override]
        of_kept, first = self._root(self.centre_), int(self.has_intercept_)
        root = np.zeros((first + len(self.coef_), self.rank))
        root[:first], root[first + self.kept_] = of_kept[:first], of_kept[first:]
        return root

    @property
    def null_deviance(self) -> float:
        return self.null_deviance_

    @property
    def aic(self) -> float:
        return 2 * (self.rank + self.estimates_dispersion - self.log_likelihood_)

    def leverage(self, data: Any) -> Floats:
        """The diagonal of the hat matrix, for the training rows as a `Dataset` or a matrix."""
        rows = self.as_dataset(data)
        return self._working_weights(rows) * self._variances(rows.x)

    def remark_on_aliasing(self) -> str | None:
        if self.df_residual > 0 or not self.aliased:
            return super().remark_on_aliasing()
        cause = f"past what {count(self.n_rows_, 'row')} can determine"
        return printing.aliasing(self.aliased, cause)

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.log_likelihood_ = np.nan
        return model

    def keep_term_tests(self, data: Dataset) -> None:
        self.term_tests_ = self.counted_tests_ = None
        # A perfect fit leaves nothing to test against.
        if self.df_residual > 0 and self.deviance_ > _PERFECT * self.null_deviance_:
            super().keep_term_tests(data)

    def check_state(self) -> None:
        n_kept = len(self.kept_)
        shapes = (self.kept_.shape, self.centre_.shape, self.whitening_.shape)
        require(shapes == ((n_kept,), (n_kept,), (n_kept, n_kept)), "the covariance")
        require(np.isin(self.kept_, range(len(self.coef_))).all(), "the kept columns")
        super().check_state()

    def _working_weights(self, data: Dataset) -> Floats:
        return data.weights_or_ones

    def _keep_covariance(self, centre: Floats, triangle: Floats, weights: Floats) -> None:
        self.centre_, self.total_weight_ = centre, float(weights.sum())
        self.whitening_ = invert_triangle(triangle)

    def _keep_clusters(self, data: Dataset, scores: Floats, unbounded: bool = False) -> None:
        """`scores` are the slopes of the rows' log-likelihoods along their links."""
        self.clusters_ = None
        if data.groups is not None or data.weights is not None:
            x, shift = columns_at(data.x, self.kept_), self.centre_
            if not isinstance(x, np.ndarray):
                x, shift = near_centre(x, shift)
                x = with_ones(x, self.has_intercept_)
            root = self._root(self.centre_ - shift)
            self.clusters_ = Clusters.in_data(data, x, scores, root, unbounded, shift)

    def _root(self, centre: Floats) -> Floats:
        """A root of the inverse information, for kept columns whose mean is `centre`."""
        if not self.has_intercept_:
            return self.whitening_
        root = np.zeros((self.rank, self.rank))
        root[0, 0], root[0, 1:] = self.total_weight_**-0.5, -centre @ self.whitening_
        root[1:, 1:] = self.whitening_
        return root

    def _variances(self, x: Matrix, corrected: bool = False) -> Floats:
        """The variance of each row's link; in units of the dispersion, unless `corrected`."""
        root, kept, centre = self._root(0 * self.centre_), self.kept_, self.centre_
        if corrected and self.pooled_roots_:
            root, kept, centre = self.pooled_roots_[0], np.arange(x.shape[1]), np.zeros(1)
        elif corrected:
            root = self._corrected(root)
        variances = np.empty(x.shape[0])
        for rows in block_slices(*x.shape):
            centred = dense(x[rows])[:, kept] - centre
            variances[rows] = np.square(with_ones(centred, self.has_intercept_) @ root).sum(axis=1)
        return variances


@storable("lm_regressor")
class LmRegressor(UnpenalisedModel):
    """Least squares, as R's `lm` does it: a column that earlier ones explain is aliased.

    >>> model = LmRegressor().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.coefficients.round(3).to_dict()
    {'(Intercept)': 0.7, 'x1': 2.2}
    """

    exact_test, estimates_dispersion = "F", True

    def estimate(self, data: Dataset) -> Self:
        self._solve(data)
        return self

    def summarise(self, data: Dataset) -> None:
        solution, weights = self._solve(data), data.weights_or_ones
        self._keep_covariance(solution.centre, solution.triangle, weights)
        n_rows, residuals = len(data), data.y - self.link(data)
        self.deviance_ = float(weights @ np.square(residuals))
        # Here weights are inverse variances, whose scale the estimated dispersion takes up.
        self.clusters_ = None
        if data.groups is not None:
            correction = (n_rows - 1) / self.df_residual if self.df_residual > 0 else np.nan
            self._keep_clusters(data, weights * residuals * np.sqrt(correction))
        self.null_deviance_ = float(weights @ np.square(less_offset(data) - solution.level))
        with np.errstate(divide="ignore"):
            spread = np.log(2 * np.pi * self.deviance_ / n_rows) + 1
        self.log_likelihood_ = float(np.log(weights).sum() - n_rows * spread) / 2
        self.keep_term_tests(data)

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.deviance_ = float(np.mean([each.deviance_ for each in models]))
        model.null_deviance_ = float(np.mean([each.null_deviance_ for each in models]))
        return model

    @property
    def dispersion(self) -> float:
        return self.deviance_ / self.df_residual if self.df_residual > 0 else np.nan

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
    def f_statistic(self) -> tuple[float, int, float]:
        """The F statistic against the model with no predictors, and its degrees of freedom."""
        if self.untested_:
            return np.nan, len(self.kept_), self.df_residual
        if self.clusters_ or self.pooled_roots_:
            wald = self.equations()[0].wald_test(range(len(self.coef_)))
            return wald.statistic, wald.df, wald.df_residual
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
        margin = scipy.special.stdtrit(self.df_residual, (1 + level) / 2) * errors
        middle = self.link(rows)
        return middle - margin, middle + margin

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
                f"F-statistic: {number(value, 4)} on {between:,} and {within:,.0f} degrees of "
                f"freedom, p-value: {p_value(scipy.special.fdtrc(between, within, value), 3)}"
            )
        title = f"Linear regression of {self.outcome_.name}, on {count(self.n_rows_, 'row')}"
        return paragraphs(title, self.printed_coefficients(), "\n".join(lines))

    def _solve(self, data: Dataset) -> LeastSquares:
        solution = by_subtraction(data) or least_squares(
            data.x, less_offset(data), data.weights, data.intercept
        )
        self._keep_coefficients(solution.coefficients, solution.kept, data.intercept)
        return solution
