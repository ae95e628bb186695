"""What lm and glm share: coefficients with aliasing, their standard errors, and leverage."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.running import note
from circumflex.core.state import require
from circumflex.learners.base import WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.clusters import Clusters
from circumflex.learners.linear.design import dense_design
from circumflex.learners.linear.equation import Equation
from circumflex.learners.linear.joint_tests import JointTests
from circumflex.learners.linear.least_squares import block_slices, invert_triangle, with_weight
from circumflex.learners.linear.matrices import (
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
