"""What lm and glm share: coefficients with aliasing, their standard errors, and leverage."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, listing
from circumflex.core.model import FitOptions
from circumflex.core.running import note
from circumflex.core.state import require
from circumflex.learners.base import WeightedLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.least_squares import block_slices, invert_triangle, with_weight


class UnpenalisedModel(WeightedLearner):
    """A linear predictor, fitted by maximum likelihood.

    `coef_` has an entry for every column: 0 for the aliased ones, which `kept_` leaves out.
    `whitening_` is the inverse of R in the QR decomposition of the kept columns, centred at
    `centre_` and weighted. Standard errors, intervals and leverage all follow from it.
    """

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
        self.summarise(with_weight(data))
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
        return self._by_term(self.intercept_, self.coef_[self.kept_]).rename("Estimate")

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors, test statistics and p-values, NaN where aliased."""
        at_origin = self._variances(np.zeros((1, len(self.coef_))))[0]
        variances = self._by_term(at_origin, np.square(self.whitening_).sum(axis=1))
        estimates, errors = self.coefficients, np.sqrt(self.dispersion * variances)
        statistics = estimates / errors
        if self.estimates_dispersion:
            letter, tail = "t", special.stdtr(self.df_residual, -statistics.abs())
        else:
            letter, tail = "z", special.ndtr(-statistics.abs())
        labels = ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"]
        cells = np.column_stack([estimates, errors, statistics, 2 * tail])
        return pd.DataFrame(cells, estimates.index, labels)

    def leverage(self, data: Any) -> Floats:
        """The diagonal of the hat matrix, for the training rows as a `Dataset` or a matrix."""
        rows = self.as_dataset(data)
        return self._working_weights(rows) * self._variances(rows.x)

    def importance(self) -> Floats:
        """The size of each column's test statistic, and 0 where it is aliased."""
        # A perfect fit has no finite statistics, but their proportions still hold.
        dispersion = self.dispersion if self.dispersion > 0 else 1.0
        errors = np.sqrt(dispersion * np.square(self.whitening_).sum(axis=1))
        sizes = np.zeros(len(self.coef_))
        sizes[self.kept_] = np.abs(self.coef_[self.kept_]) / errors
        return sizes

    def link(self, data: Dataset) -> Floats:
        """The linear predictor of each row."""
        # Unlike BLAS, einsum rounds a row the same way alone as in a batch.
        link: Floats = np.einsum("ij,j->i", data.x, self.coef_) + self.intercept_
        return link if data.offset is None else link + data.offset

    def check_state(self) -> None:
        if hasattr(self, "outcome_"):
            n_columns, n_kept = len(self.columns_), len(self.kept_)
            require(self.coef_.shape == (n_columns,), "the coefficients")
            in_range = ((self.kept_ >= 0) & (self.kept_ < n_columns)).all()
            require(self.kept_.dtype == np.int64 and in_range, "the kept columns")
            shapes = (self.kept_.shape, self.centre_.shape, self.whitening_.shape)
            require(shapes == ((n_kept,), (n_kept,), (n_kept, n_kept)), "the covariance")

    def _working_weights(self, data: Dataset) -> Floats:
        return data.weights_or_ones

    def _keep_covariance(self, centre: Floats, triangle: Floats, weights: Floats) -> None:
        self.centre_, self.total_weight_ = centre, float(weights.sum())
        self.whitening_ = invert_triangle(triangle)

    def _variances(self, x: Floats) -> Floats:
        """The variance of each row's linear predictor, in units of the dispersion."""
        variances = np.full(len(x), self.has_intercept_ / self.total_weight_)
        for rows in block_slices(*x.shape):
            whitened = (x[rows][:, self.kept_] - self.centre_) @ self.whitening_
            variances[rows] += np.square(whitened).sum(axis=1)
        return variances

    def _by_term(self, for_intercept: float, for_kept: Floats) -> pd.Series:
        values = np.full(len(self.coef_) + 1, np.nan)
        values[0], values[self.kept_ + 1] = for_intercept, for_kept
        names = [printing.INTERCEPT, *(column.name for column in self.columns_)]
        return pd.Series(values, names).iloc[1 - self.has_intercept_ :]

    def _aliasing(self) -> str:
        cause = "constant or a linear combination of earlier columns"
        if self.df_residual <= 0:
            cause = f"past what {count(self.n_rows_, 'row')} can determine"
        return f"Aliased, and left out of the fit as {cause}: {listing(self.aliased, 20)}."

    def _printed_coefficients(self) -> list[str]:
        table = printing.tests_table(self.coefficient_table) if self.rank else "No coefficients."
        return [table, *([printing.paragraph(self._aliasing())] if self.aliased else [])]
