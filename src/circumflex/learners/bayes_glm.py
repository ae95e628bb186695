"""Regression under the weakly informative priors of Gelman, Jakulin, Pittau and Su (2008)."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.evidence import wald_evidence
from circumflex.learners.linear import printing
from circumflex.learners.linear.irls import NOT_CONVERGED, solve_positive
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.slopes import SlopesModel, TwoClasses, family_of, less_offset, z_table

_INTERCEPT_SCALE = 10.0
_LEAST_UNIT = 0.1
_TOLERANCE = 1e-6
_MOST_ITERATIONS = 200
_LEAST_DISPERSION = 1e-12


class BayesGlm(SlopesModel):
    """The paper's approximate EM: each prior is a normal one whose variance follows the fit."""

    errors_: Floats
    n_rows_: int

    def __init__(
        self, family: str | None = None, prior_scale: float = 2.5, prior_df: float = 1.0
    ) -> None:
        self.family = family
        self.prior_scale = prior_scale
        self.prior_df = prior_df

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        kept = np.flatnonzero(np.ptp(data.x, axis=0) > 0)
        x = data.x[:, kept]
        centre, units = x.mean(axis=0), _units(x)
        mixing = np.diag(np.append(1, 1 / units))
        mixing[0, 1:] = -centre / units
        design = np.column_stack([np.ones(len(x)), (x - centre) / units])
        mode, covariance = self._mode(design, data, self._scales(data, units), mixing[0])
        covariance, places = mixing @ covariance @ mixing.T, np.append(0, kept + 1)
        self.table_, self.n_rows_ = np.zeros((1, data.n_columns + 1)), len(data)
        self.table_[0, places] = mixing @ mode
        self.errors_ = np.full(data.n_columns + 1, np.nan)
        self.errors_[places] = np.sqrt(covariance.diagonal())
        self.evidence_ = wald_evidence(data.columns, self.table_[0, 1:], kept, covariance[1:, 1:])

    def _scales(self, data: Dataset, units: Floats) -> Floats:
        """The priors' scales, for the intercept and the standardised columns."""
        if data.outcome.classes or self.predicts_counts:
            return np.append(_INTERCEPT_SCALE, np.full(len(units), self.prior_scale))
        # R's arm puts these priors on the slopes in their own units. The floor keeps that from
        # wiping out a column whose numbers are small.
        slopes = self.prior_scale * np.maximum(units, _LEAST_UNIT)
        spread = data.y.std(ddof=len(data) > 1) or np.abs(data.y).max() or 1.0
        return np.asarray(2 * spread * np.append(_INTERCEPT_SCALE, slopes))

    def _mode(
        self, design: Floats, data: Dataset, scales: Floats, origin: Floats
    ) -> tuple[Floats, Floats]:
        """The coefficients of `design` and their covariance. `origin` is the row of zeros."""
        weights = data.weights_or_ones
        family, y = family_of(data, self.family, weights), less_offset(data)
        offset = 0.0 if data.offset is None else data.offset
        variances, mode = np.square(scales), np.zeros(len(scales))
        if family is None:
            gram, moments = (design.T * weights) @ design, (weights * y) @ design
            # Starting small keeps an outcome that is far from 0 from being put down to noise.
            dispersion = least = _LEAST_DISPERSION * variances[0] * weights.mean()
        else:
            link, dispersion = family.first_link(), 1.0
        for _ in range(_MOST_ITERATIONS):
            stop_if_cancelled()
            if family is not None:
                _, residuals, spreads = family.evaluate(link)
                rooted = design * np.sqrt(weights * spreads)[:, None]
                gram = rooted.T @ rooted
                moments = (weights * (spreads * (link - offset) + residuals)) @ design
            precision = gram / dispersion + np.diag(1 / variances)
            covariance = solve_positive(precision, np.eye(len(scales)))
            before, mode = mode, solve_positive(precision, moments / dispersion)
            if (np.abs(mode - before) <= _TOLERANCE * np.sqrt(covariance.diagonal())).all():
                return mode, covariance
            link = design @ mode + offset
            expected = np.square(mode) + covariance.diagonal()
            # As in R's arm, the intercept's prior widens with the intercept at the origin.
            expected[0] = (origin @ mode) ** 2 + origin @ covariance @ origin
            variances = (expected + self.prior_df * np.square(scales)) / (1 + self.prior_df)
            if family is None:
                left = max(len(y) - np.vdot(gram, covariance) / dispersion, _TOLERANCE)
                dispersion = max(weights @ np.square(data.y - link) / left, least)
        note(NOT_CONVERGED)
        return mode, covariance

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Posterior modes and standard deviations, with the tests that they imply."""
        return z_table(self.coefficients, self.errors_)

    def describe(self) -> str:
        kind = "Poisson" if self.predicts_counts else "linear"
        shape = "Cauchy" if self.prior_df == 1 else f"t({self.prior_df:g})"
        lines = [
            f"Bayesian {'logistic' if self.outcome_.classes else kind} regression of "
            f"{self.outcome_.name}, on {count(self.n_rows_, 'row')}",
            f"The slopes have {shape} priors of scale {self.prior_scale:g}.",
            *([printing.log_odds_line(self.outcome_)] if self.outcome_.classes else []),
        ]
        return "\n".join([*lines, "", printing.tests_table(self.coefficient_table)])

    def check_state(self) -> None:
        super().check_state()
        require(self.errors_.shape == self.table_[0].shape, "the standard errors")


@storable("bayes_glm_classifier")
class BayesGlmClassifier(TwoClasses, ClassifierMixin, BayesGlm):
    """Logistic regression whose slopes stay finite when the classes are separated.

    >>> model = BayesGlmClassifier().fit([[0], [1], [4], [5]], list("aabb"))
    >>> bool(0.5 < model.predict_proba([[5]])[0, 1] < 0.99)
    True
    """


@storable("bayes_glm_regressor")
class BayesGlmRegressor(RegressorMixin, BayesGlm):
    """Linear or Poisson regression under the same priors.

    >>> BayesGlmRegressor().fit([[0], [1], [2], [3]], [1, 3, 5, 7]).predict([[4]]).round(2).tolist()
    [9.0]
    """


def _units(x: Floats) -> Floats:
    """The range of a column that has two values, and two standard deviations of any other."""
    low, high = x.min(axis=0), x.max(axis=0)
    if not x.size:
        return high
    binary = ((x == low) | (x == high)).all(axis=0)
    return np.where(binary, high - low, 2 * x.std(axis=0, ddof=1))
