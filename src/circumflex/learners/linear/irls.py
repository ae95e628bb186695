"""Maximum likelihood for a generalised linear model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.newton import solve_positive
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.shared_work import once
from circumflex.learners.linear.families import Binomial, Family
from circumflex.learners.linear.least_squares import (
    clearly_independent,
    invert_triangle,
    least_squares,
    offset_or_zeros,
    total_weight,
)
from circumflex.learners.matrices import (
    Curvature,
    DesignMatrix,
    Matrix,
    after_intercept,
    columns_at,
    columns_to_shift,
    dense,
    dense_design,
    quickest_design,
)

_TOLERANCE = 1e-8
_MOST_ITERATIONS = 100
_MOST_HALVINGS = 50
# In multiples of the step just taken.
_WORTH_CORRECTING, _LONGEST_EXTENSION, _LONGEST_RETREAT = 0.1, 3.0, 0.8
_MOST_FORESEEN_FALL = 0.1
# A perfect fit never converges. It stops where R's does, and so gives R's predictions.
_ITERATIONS_IF_PERFECT = 25

SEPARATED = (
    "The predictors separate the classes, in all rows or in some, so some probabilities are 0 or "
    "1 and some coefficients have no finite estimate. A penalty, as in 'glmnet', mends that."
)
ZERO_RATES = (
    "The predictors single out rows whose counts are all 0, so some coefficients have no finite "
    "estimate. A penalty, as in 'glmnet', mends that."
)
NOT_CONVERGED = "The fit did not converge, so its coefficients are unreliable."


@dataclass(frozen=True)
class GlmFit:
    """`slopes` has an entry for every column, 0 for those that are not `kept`.

    `working_weights` are those of the last iteration, from which standard errors follow.
    """

    intercept: float
    slopes: Floats
    kept: Ints
    deviance: float
    working_weights: Floats
    iterations: int
    trouble: str | None

    @property
    def coefficients(self) -> Floats:
        return np.append(self.intercept, self.slopes)


def fit_logistic(x: Floats, events: Floats, weights: Floats | None = None) -> GlmFit:
    """Logistic regression of zeros and ones on `x` and an intercept. Troubles are noted.

    >>> x = np.array([[0.0], [0.0], [1.0], [1.0]])
    >>> fit = fit_logistic(x, np.array([0.0, 1.0, 0.0, 1.0]), np.array([1.0, 1.0, 1.0, 3.0]))
    >>> np.exp(fit.slopes).round(6).tolist()
    [3.0]
    """
    shares = np.ones(len(x)) if weights is None else weights
    data = Dataset(x, (Column(""),) * x.shape[1])
    fit = fit_glm(data, Binomial(np.asarray(events, dtype=np.float64), shares))
    if fit.trouble:
        note(fit.trouble)
    return fit


def fit_glm(data: Dataset, family: Family) -> GlmFit:
    """Iteratively reweighted least squares, halving any step that makes the fit worse.

    The outcome and the weights are those of the `family`.
    """
    known, intercept = offset_or_zeros(data), data.intercept
    link = family.first_link()
    _, residuals, variances = family.evaluate(link)
    working, weights = link - known + residuals / variances, family.weights * variances
    start = _quick_start(data, working, weights)
    start = start or _careful_start(data.x, working, weights, intercept)
    fit = _Irls(start.design, family, known, start.coefficients)
    trouble, kept = fit.run(), start.kept
    slopes, found = np.zeros(data.n_columns), fit.coefficients[int(intercept) :]
    slopes[kept] = found if start.mixing is None else start.mixing @ found
    level = float(fit.coefficients[0] - start.shift @ slopes[kept]) if intercept else 0.0
    return GlmFit(level, slopes, kept, fit.deviance, fit.working_weights, fit.iterations, trouble)


class _Start(NamedTuple):
    """The columns to iterate on, their first coefficients, and the way back to those of `x`."""

    design: DesignMatrix
    coefficients: Floats
    kept: Ints
    shift: Floats
    mixing: Floats | None = None


def _quick_start(data: Dataset, working: Floats, weights: Floats) -> _Start | None:
    """The columns as they are, where none comes near to being aliased. It spares a Gram matrix."""
    if not 0 < data.n_columns < len(data):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        design, shift = _from_whole_table(data) or _centred_design(data, weights)
        gram = design.gram(weights)
    if not clearly_independent(gram, after_intercept(0.0, shift, data.intercept), weights.sum()):
        return None
    start = solve_positive(gram, design.sums(weights * working))
    return _Start(design, start, np.arange(data.n_columns), shift)


def _centred_design(data: Dataset, weights: Floats) -> tuple[DesignMatrix, Floats]:
    ones = np.ones(data.n_columns)
    centre = weights @ data.x / total_weight(weights) if data.intercept else 0 * ones
    return quickest_design(data.x, centre, ones, data.intercept)


def _from_whole_table(data: Dataset) -> tuple[DesignMatrix, Floats] | None:
    """A resample's rows of a design that is best held sparse, which is laid out once for all.

    The other rows have a say in the shift, and Newton's steps are the same for any shift.
    """
    if data.origin is None:
        return None
    whole, rows = data.origin

    def laid_out() -> Any:
        is_sparse = columns_to_shift(whole.x) is not None
        return _centred_design(whole, np.ones(len(whole))) if is_sparse else None

    shared = once(whole, _from_whole_table, laid_out)
    return None if shared is None else (shared[0].take(rows), shared[1])


def _careful_start(x: Matrix, working: Floats, weights: Floats, intercept: bool) -> _Start:
    """The columns that are not aliased, made orthogonal if they are nearly dependent."""
    first = least_squares(x, working, weights, intercept)
    columns, ones = columns_at(x, first.kept), np.ones(len(first.kept))
    design: DesignMatrix
    if first.ill_conditioned:
        shift, level = first.centre, first.level
        start, mixing = first.triangle @ first.slopes, invert_triangle(first.triangle)
        design = dense_design((dense(columns) - shift) @ mixing, 0 * ones, ones, intercept)
    else:
        design, shift = quickest_design(columns, first.centre, ones, intercept)
        level = first.level + float((shift - first.centre) @ first.slopes)
        start, mixing = first.slopes, None
    return _Start(design, after_intercept(level, start, intercept), first.kept, shift, mixing)


class _Irls:
    """Newton's method as R's `glm` stops it, so that iterations and separated fits are R's.

    Unlike `core.newton`, it corrects the length of each step and reuses the Gram matrix, which
    pays where some columns nearly separate the classes.
    """

    def __init__(self, design: DesignMatrix, family: Family, offset: Floats, start: Floats) -> None:
        self.design, self.family = design, family
        self.coefficients, self.link = start, design.times(start) + offset
        self.deviance, self.residuals, self.variances = family.evaluate(self.link)
        self.iterations = 1

    def run(self) -> str | None:
        """Iterate to the optimum, and name any trouble on the way."""
        weights = self.family.weights
        unit = min(1.0, float(weights.mean()))
        curvature, earlier = Curvature(self.design), self.variances
        progress, perfect, self.working_weights = 1.0, False, weights * self.variances
        while progress >= _TOLERANCE and self.iterations < _MOST_ITERATIONS and not perfect:
            stop_if_cancelled()
            self.working_weights = weights * self.variances
            gradient = self.design.sums(weights * self.residuals)
            before = self.deviance
            curvatures = self.working_weights
            if not self.design.is_small:
                # A row whose curvature fell will lose more on the next step. Taking it half-way
                # there lengthens the step in just the directions where Newton's falls short.
                kept, earlier = self.variances / earlier, self.variances
                curvatures = curvatures * np.sqrt(kept.clip(_MOST_FORESEEN_FALL, 1, kept), kept)
            moves = self._step(solve_positive(curvature.at(curvatures, progress), gradient))
            progress = abs(before - self.deviance) / (abs(self.deviance) + 0.1 * unit)
            perfect = self.iterations >= _ITERATIONS_IF_PERFECT and self.deviance < 1e-4 * unit
        if not perfect and not progress < _TOLERANCE:
            return NOT_CONVERGED
        # Towards an infinite estimate, every step moves some row's link by about 1.
        if np.abs(moves[weights > 0]).max() > 0.5:
            return SEPARATED if isinstance(self.family, Binomial) else ZERO_RATES
        return None

    def _step(self, step: Floats) -> Floats:
        """Go along `step` while the fit improves. Returns how far it moves each row's link."""
        self.iterations += 1
        moves = self.design.times(step)
        for _ in range(_MOST_HALVINGS):
            if self._try(step, moves):
                break
            step, moves = step / 2, moves / 2
        else:
            return moves
        if not self.design.is_small:
            # Where variances shrink along the way, Newton's step falls short, and where they grow
            # it overshoots. Correcting its length costs far less than another Hessian.
            weighted = self.family.weights * moves
            slope, curvature = weighted @ self.residuals, weighted @ (moves * self.variances)
            if abs(slope) > _WORTH_CORRECTING * curvature:
                more = float(slope / curvature)
                if more > 0:
                    more = min(1.5 * more, _LONGEST_EXTENSION)
                else:
                    more = max(more, -_LONGEST_RETREAT)
                self._try(more * step, more * moves)
        return moves

    def _try(self, step: Floats, moves: Floats) -> bool:
        link = self.link + moves
        deviance, residuals, variances = self.family.evaluate(link)
        if not deviance <= self.deviance + _TOLERANCE * abs(self.deviance):
            return False
        self.coefficients, self.link = self.coefficients + step, link
        self.deviance, self.residuals, self.variances = deviance, residuals, variances
        return True
