"""Regression under the weakly informative priors of Gelman, Jakulin, Pittau and Su (2008)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.layout import paragraphs
from circumflex.core.method import parameter
from circumflex.core.model import Prediction
from circumflex.core.newton import OVERFLOWED
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters
from circumflex.learners.linear.families import expected_counts, express_counts, family_of
from circumflex.learners.linear.irls import NOT_CONVERGED
from circumflex.learners.linear.least_squares import invert_triangle, less_offset, offset_or_zeros
from circumflex.learners.linear.model import FAMILY, LogOddsModel, ModelWithErrors
from circumflex.learners.matrices import Standardiser, with_ones

_INTERCEPT_SCALE = 10.0
_LEAST_UNIT = 0.1
_ROUNDING = 1e-13
_TOLERANCE = 1e-6
_MOST_ITERATIONS = 200
_LEAST_DISPERSION = 1e-12


class _Mode(NamedTuple):
    """The posterior's mode, a root of its covariance, and each row's slope along its link."""

    coefficients: Floats
    root: Floats
    prior_variances: Floats
    scores: Floats


class BayesGlm(ModelWithErrors):
    """The paper's approximate EM: each prior is a normal one whose variance follows the fit."""

    family: str | None = FAMILY
    prior_scale: float = parameter(2.5, "Scale of the slopes' priors", above=0)
    prior_df: float = parameter(1.0, "Their degrees of freedom: 1 is Cauchy", above=0)

    weights_set_df = False

    #: The `root_` of `as_counts`, which is another fit, since counts outweigh the priors more.
    counted_root_: Floats | None = None

    def summarise(self, data: Dataset) -> None:
        # Or the weights' scale would decide how much the priors count.
        given, data = data, data.with_effective_weights()
        kept = np.flatnonzero(Standardiser.of(data.x).spread > 0)
        x = data.x[:, kept]
        centre, units = x.mean(axis=0), _units(x)
        mixing = np.zeros((1 + data.n_columns, 1 + len(kept)))
        mixing[0], mixing[1 + kept, 1:] = np.append(1, -centre / units), np.diag(1 / units)
        design, scales = with_ones((x - centre) / units), self._scales(data, units)
        mode = self._mode(design, data, scales, mixing[0])
        self._keep_coefficients(mixing @ mode.coefficients, kept, has_intercept=True)
        self.root_, self.clusters_, self.counted_root_ = mixing @ mode.root, None, None
        if found := Clusters.in_data(data, design, mode.scores, mode.root):
            # The rows' part of the uncertainty is corrected, and the priors' part stays.
            of_priors = mode.root.T / np.sqrt(mode.prior_variances)
            self.clusters_ = replace(found, mixing=np.hstack([found.mixing, of_priors]))
        if self.is_weighted:
            self.counted_root_ = mixing @ self._mode(design, given, scales, mixing[0]).root

    @property
    def estimates_dispersion(self) -> bool:
        return not self.outcome_.classes and self.family != "poisson"

    def as_counts(self) -> Self:
        model = super().as_counts()
        if self.counted_root_ is not None:
            model.root_, model.counted_root_ = self.counted_root_, None
        return model

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.coef_)

    def describe(self) -> str:
        kind = "Poisson" if self.family == "poisson" else "linear"
        shape = "Cauchy" if self.prior_df == 1 else f"t({self.prior_df:g})"
        lines = [
            f"Bayesian {'logistic' if self.outcome_.classes else kind} regression of "
            f"{self.outcome_.name}, on {count(self.n_rows_, 'row')}",
            f"The slopes have {shape} priors of scale {self.prior_scale:g}.",
        ]
        if self.outcome_.classes:
            lines.append(printing.log_odds_line(self.outcome_))
        return paragraphs("\n".join(lines), self.printed_coefficients())

    def check_state(self) -> None:
        super().check_state()
        if self.counted_root_ is not None:
            require(self.counted_root_.shape == self.root_.shape, "the covariance")

    def _scales(self, data: Dataset, units: Floats) -> Floats:
        """The priors' scales, for the intercept and the standardised columns."""
        if not self.estimates_dispersion:
            return np.append(_INTERCEPT_SCALE, np.full(len(units), self.prior_scale))
        # R's arm puts these priors on the slopes in their own units. The floor keeps that from
        # wiping out a column whose numbers are small.
        slopes = self.prior_scale * np.maximum(units, _LEAST_UNIT)
        spread = data.y.std(ddof=len(data) > 1) or np.abs(data.y).max() or 1.0
        return np.asarray(2 * spread * np.append(_INTERCEPT_SCALE, slopes))

    def _mode(self, design: Floats, data: Dataset, scales: Floats, origin: Floats) -> _Mode:
        """`origin` is the row of `design` at which every column is 0 in its own units."""
        weights = data.weights_or_ones
        family, y = family_of(data, self.family, weights), less_offset(data)
        offset = offset_or_zeros(data)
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
                _, residuals, curvatures = family.evaluate(link)
                rooted = design * np.sqrt(weights * curvatures)[:, None]
                gram = rooted.T @ rooted
                moments = (weights * (curvatures * (link - offset) + residuals)) @ design
            precisions = 1 / variances
            root = invert_triangle(_triangle(gram / dispersion + np.diag(precisions)))
            before, mode = mode, root @ (moments @ root) / dispersion
            spreads = np.einsum("ij,ij->i", root, root)
            if (np.square(mode - before) <= _TOLERANCE**2 * spreads).all():
                break
            link = design @ mode + offset
            expected = np.square(mode) + spreads
            # As in R's arm, the intercept's prior widens with the intercept at the origin.
            expected[0] = (origin @ mode) ** 2 + np.square(origin @ root).sum()
            variances = (expected + self.prior_df * np.square(scales)) / (1 + self.prior_df)
            if family is None:
                left = max(len(y) - len(mode) + spreads @ precisions, _TOLERANCE)
                dispersion = max(weights @ np.square(data.y - link) / left, least)
        else:
            note(NOT_CONVERGED)
        slopes = y - design @ mode if family is None else residuals
        return _Mode(mode, root, variances, weights * slopes / dispersion)


@storable("bayes_glm_classifier")
class BayesGlmClassifier(LogOddsModel, BayesGlm):
    """Logistic regression whose slopes stay finite when the classes are separated.

    >>> model = BayesGlmClassifier().fit([[0], [1], [4], [5]], list("aabb"))
    >>> bool(0.5 < model.predict_proba([[5]])[0, 1] < 0.99)
    True
    """


@storable("bayes_glm_regressor")
class BayesGlmRegressor(BayesGlm):
    """Linear or Poisson regression under the same priors.

    >>> BayesGlmRegressor().fit([[0], [1], [2], [3]], [1, 3, 5, 7]).predict([[4]]).round(2).tolist()
    [9.0]
    """

    @property
    def ratio(self) -> str | None:
        return "rate ratio" if self.family == "poisson" else None

    def predict_dataset(self, data: Dataset) -> Prediction:
        link = self.link(data)
        return Prediction(expected_counts(link) if self.family == "poisson" else link)

    def express(self, row: Row) -> Answer:
        link = self.express_link(row)
        return row.answer([express_counts(link) if self.family == "poisson" else link])


def _units(x: Floats) -> Floats:
    """The range of a column that has two values, and two standard deviations of any other."""
    low, high = x.min(axis=0), x.max(axis=0)
    binary = ((x == low) | (x == high)).all(axis=0)
    units: Floats = np.where(binary, high - low, 2 * x.std(axis=0, ddof=len(x) > 1))
    return units


def _triangle(precision: Floats) -> Floats:
    """The Cholesky factor. The nudge keeps it real where collinear columns fit exactly."""
    triangle: Floats
    triangle, failed = scipy.linalg.lapack.dpotrf(
        precision + np.diag(_ROUNDING * precision.diagonal())
    )
    if failed or not np.isfinite(triangle).all():
        raise CircumflexError(OVERFLOWED)
    return triangle
