"""Linear regression by least squares, and what it shares with generalised linear models."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.learners.base import WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.design import dense_design
from circumflex.learners.linear.equation import Clusters, Equation
from circumflex.learners.linear.joint_tests import JointTests
from circumflex.learners.linear.least_squares import (
    LeastSquares,
    block_slices,
    by_subtraction,
    invert_triangle,
    least_squares,
    with_weight,
)
from circumflex.learners.linear.printing import number, p_value
from circumflex.learners.matrices import (
    Matrix,
    columns_at,
    dense,
    near_centre,
    row_products,
    with_ones,
)

_PERFECT = 1e-7


class UnpenalisedModel(JointTests, WeightedLearner):
    """A linear predictor, fitted by maximum likelihood.

    `coef_` has an entry for every column: 0 for the aliased ones, which `kept_` leaves out.
    `whitening_` is the inverse of R in the QR decomposition of the kept columns, centred at
    `centre_` and weighted. Standard errors, intervals and leverage all follow from it, and
    from `clusters_` where they are robust.
    """

    #: What the exponential of a slope is.
    ratio: ClassVar[str | None] = None

    coef_: Floats
    intercept_: float
    has_intercept_: bool
    kept_: Ints
    centre_: Floats
    whitening_: Floats
    total_weight_: float
    n_rows_: int
    deviance_: float
    null_deviance_: float
    log_likelihood_: float

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        raise NotImplementedError

    def summarise(self, data: Dataset) -> None:
        """Find the coefficients, and all that the printout shows."""
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        self.summarise(data)
        self.term_tests_ = self.counted_tests_ = None
        # A perfect fit leaves nothing to test against.
        if self.df_residual > 0 and self.deviance_ > _PERFECT * self.null_deviance_:
            self.keep_term_tests(data)
        if self.aliased:
            note(self._aliasing())

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, and that so have no coefficient."""
        return [self.columns_[at].name for at in np.delete(np.arange(len(self.coef_)), self.kept_)]

    @property
    def rank(self) -> int:
        return len(self.kept_) + self.has_intercept_

    @property
    def df_residual(self) -> int:
        return self.n_rows_ - self.rank

    @property
    def deviance(self) -> float:
        return self.deviance_

    @property
    def null_deviance(self) -> float:
        return self.null_deviance_

    @property
    def dispersion(self) -> float:
        if not self.estimates_dispersion:
            return 1.0
        return self.deviance_ / self.df_residual if self.df_residual > 0 else np.nan

    @property
    def aic(self) -> float:
        return 2 * (self.rank + self.estimates_dispersion - self.log_likelihood_)

    @property
    def coefficients(self) -> pd.Series:
        """The estimates by name, NaN where aliased."""
        values = np.full(1 + len(self.coef_), np.nan)
        values[0], values[1 + self.kept_] = self.intercept_, self.coef_[self.kept_]
        names = [printing.INTERCEPT, *(column.name for column in self.columns_)]
        # A shift can give an intercept to a model that was fitted without one.
        shown = self.has_intercept_ or self.intercept_ != 0
        return pd.Series(values, names, name="Estimate").iloc[1 - shown :]

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors, test statistics and p-values, NaN where aliased."""
        return self.equations()[0].summary()

    def equations(self) -> list[Equation]:
        estimates, first = self.coefficients, int(self.has_intercept_)
        of_kept = self._corrected(self._root(self.centre_))
        root = np.zeros((first + len(self.coef_), of_kept.shape[1]))
        root[:first], root[first + self.kept_] = of_kept[:first], of_kept[first:]
        df = self.df_residual if self.estimates_dispersion else np.inf
        df = self.clusters_.df if self.clusters_ else df
        n_constants = len(estimates) - len(self.coef_)
        names, values = tuple(estimates.index), estimates.to_numpy()
        return [
            Equation(names, values, n_constants, None if self.untested_ else root, df, self.ratio)
        ]

    def leverage(self, data: Any) -> Floats:
        """The diagonal of the hat matrix, for the training rows as a `Dataset` or a matrix."""
        rows = self.as_dataset(data)
        return self._working_weights(rows) * self._variances(rows.x)

    def importance(self) -> Floats:
        """The size of each column's ordinary test statistic, and 0 where it is aliased."""
        # A perfect fit has no finite statistics, but their proportions still hold.
        dispersion = self.dispersion if self.dispersion > 0 else 1.0
        errors = np.sqrt(dispersion * np.square(self.whitening_).sum(axis=1))
        sizes = np.zeros(len(self.coef_))
        sizes[self.kept_] = np.abs(self.coef_[self.kept_]) / errors
        return sizes

    def link(self, data: Dataset) -> Floats:
        """The linear predictor of each row."""
        link = row_products(data.x, self.coef_) + self.intercept_
        return link if data.offset is None else link + data.offset

    def check_state(self) -> None:
        if hasattr(self, "outcome_"):
            n_columns, n_kept = len(self.columns_), len(self.kept_)
            require(self.coef_.shape == (n_columns,), "the coefficients")
            in_range = ((self.kept_ >= 0) & (self.kept_ < n_columns)).all()
            require(self.kept_.dtype == np.int64 and in_range, "the kept columns")
            shapes = (self.kept_.shape, self.centre_.shape, self.whitening_.shape)
            require(shapes == ((n_kept,), (n_kept,), (n_kept, n_kept)), "the covariance")
            require(not self.clusters_ or len(self.clusters_.mixing) == self.rank, "the groups")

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
            if isinstance(x, np.ndarray):
                x = dense_design(x, shift, np.ones(len(shift)), self.has_intercept_).matrix
            else:
                x, shift = near_centre(x, shift)
                x = with_ones(x, self.has_intercept_)
            root = self._root(self.centre_ - shift)
            self.clusters_ = Clusters.in_data(data, x, scores, root, unbounded)

    def _root(self, centre: Floats) -> Floats:
        """A root of the inverse information, for kept columns whose mean is `centre`."""
        if not self.has_intercept_:
            return self.whitening_
        root = np.zeros((self.rank, self.rank))
        root[0, 0], root[0, 1:] = self.total_weight_**-0.5, -centre @ self.whitening_
        root[1:, 1:] = self.whitening_
        return root

    def _corrected(self, root: Floats) -> Floats:
        """From a root of the inverse information to one of the covariance."""
        return root @ self.clusters_.mixing if self.clusters_ else root * self.dispersion**0.5

    def _variances(self, x: Matrix, corrected: bool = False) -> Floats:
        """The variance of each row's link; in units of the dispersion, unless `corrected`."""
        root = self._root(0 * self.centre_)
        root = self._corrected(root) if corrected else root
        variances = np.empty(x.shape[0])
        for rows in block_slices(*x.shape):
            centred = dense(x[rows])[:, self.kept_] - self.centre_
            variances[rows] = np.square(with_ones(centred, self.has_intercept_) @ root).sum(axis=1)
        return variances

    def _aliasing(self) -> str:
        if self.df_residual > 0:
            return printing.aliasing(self.aliased)
        rows = count(self.n_rows_, "row")
        return printing.aliasing(self.aliased, f"past what {rows} can determine")

    def _printed_coefficients(self) -> list[str]:
        table = self.printed_table(self.coefficient_table) if self.rank else "No coefficients."
        return [table, *self._remarks(self.remark_on_errors())]

    def _remarks(self, first: str | None) -> list[str]:
        remarks = [first, self._aliasing() if self.aliased else None]
        return [printing.paragraph(remark) for remark in remarks if remark]


@storable("lm_regressor")
class LmRegressor(UnpenalisedModel):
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
