"""Maximum likelihood for a generalised linear model on a plain matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.running import note, stop_if_cancelled
from circumflex.learners.linear.design import Curvature, Design
from circumflex.learners.linear.families import Binomial, Family
from circumflex.learners.linear.least_squares import (
    LeastSquares,
    invert_triangle,
    least_squares,
)

_TOLERANCE = 1e-8
_MOST_ITERATIONS = 100
_MOST_HALVINGS = 50
# A perfect fit never converges. It stops where R's does, and so gives R's predictions.
_ITERATIONS_IF_PERFECT = 25
# Up to this many multiplications, an exact Hessian costs too little to be worth sparing.
_CHEAP_HESSIAN = 2_000_000
_MOST_SLACK = 0.2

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


def fit_logistic(x: Floats, events: Floats, weights: Floats | None = None) -> GlmFit:
    """Logistic regression of zeros and ones on `x` and an intercept. Troubles are noted.

    >>> x = np.array([[0.0], [0.0], [1.0], [1.0]])
    >>> fit = fit_logistic(x, np.array([0.0, 1.0, 0.0, 1.0]), np.array([1.0, 1.0, 1.0, 3.0]))
    >>> np.exp(fit.slopes).round(6).tolist()
    [3.0]
    """
    shares = np.ones(len(x)) if weights is None else weights
    fit = fit_glm(x, Binomial(np.asarray(events, dtype=np.float64), shares))
    if fit.trouble:
        note(fit.trouble)
    return fit


def fit_glm(
    x: Floats, family: Family, offset: Floats | None = None, intercept: bool = True
) -> GlmFit:
    """Iteratively reweighted least squares, halving any step that makes the fit worse."""
    known = np.zeros(len(x)) if offset is None else offset
    link = family.first_link()
    _, residuals, variances = family.evaluate(link)
    working = link - known + residuals / variances
    first = least_squares(x, working, family.weights * variances, intercept)
    design, start, mixing = _design(x, first, intercept)
    newton = _Newton(design, family, known, start)
    trouble = newton.run()
    slopes = np.zeros(x.shape[1])
    slopes[first.kept] = mixing @ newton.coefficients[int(intercept) :]
    level = newton.coefficients[0] - first.centre @ slopes[first.kept] if intercept else 0.0
    return GlmFit(
        float(level),
        slopes,
        first.kept,
        newton.deviance,
        newton.working_weights,
        newton.iterations,
        trouble,
    )


def solve_positive(matrix: Floats, right: Floats) -> Floats:
    """Solve a symmetric system that rounding may have left short of positive definite."""
    if not len(matrix):
        return right
    solution: Floats
    _, solution, failed = lapack.dposv(matrix, right)
    for damping in (1e-13, 1e-10, 1e-7, 1e-4, 1.0):
        if not failed:
            break
        diagonal = np.abs(matrix.diagonal())
        damped = matrix + np.diag(damping * (diagonal + damping * diagonal.max()) + 1e-300)
        _, solution, failed = lapack.dposv(damped, right)
    if failed or not np.isfinite(solution).all():
        raise CircumflexError("The fit overflowed. Look for extreme values or offsets.")
    return solution


def _design(x: Floats, first: LeastSquares, intercept: bool) -> tuple[Design, Floats, Floats]:
    """The columns to iterate on, their first coefficients, and the map from those to slopes."""
    matrix = np.ones((len(x), intercept + len(first.kept)))
    columns = matrix[:, int(intercept) :]
    np.subtract(x if len(first.kept) == x.shape[1] else x[:, first.kept], first.centre, columns)
    start, mixing = first.slopes, np.eye(len(first.kept))
    if first.ill_conditioned:
        start, mixing = first.triangle @ start, invert_triangle(first.triangle)
        columns[:] = columns @ mixing
    return Design(matrix), np.append([first.level] * intercept, start), mixing


class _Newton:
    def __init__(self, design: Design, family: Family, offset: Floats, start: Floats) -> None:
        self.design, self.family = design, family
        self.coefficients, self.link = start, design.times(start) + offset
        self.deviance, self.residuals, self.variances = family.evaluate(self.link)
        self.iterations = 1

    def run(self) -> str | None:
        """Iterate to the optimum, and name any trouble on the way."""
        weights = self.family.weights
        unit = min(1.0, float(weights.mean()))
        curvature = Curvature(self.design)
        cheap = self.design.n_rows * self.design.n_columns**2 <= _CHEAP_HESSIAN
        progress, perfect = 1.0, False
        while progress >= _TOLERANCE and self.iterations < _MOST_ITERATIONS and not perfect:
            stop_if_cancelled()
            # Slack that shrinks with the steps keeps the last ones as sharp as Newton's own.
            slack = 0.0 if cheap else min(_MOST_SLACK, progress**0.25)
            self.working_weights = weights * self.variances
            gradient = self.design.sums(weights * self.residuals)
            before = self.deviance
            moves = self._step(solve_positive(curvature.at(self.working_weights, slack), gradient))
            progress = abs(before - self.deviance) / (abs(self.deviance) + 0.1 * unit)
            perfect = self.iterations >= _ITERATIONS_IF_PERFECT and self.deviance < 1e-4 * unit
        if not perfect and not progress < _TOLERANCE:
            return NOT_CONVERGED
        # Towards an infinite estimate, every step moves some row's link by about 1.
        if np.abs(moves[weights > 0]).max() > 0.5:
            return SEPARATED if isinstance(self.family, Binomial) else ZERO_RATES
        return None

    def _step(self, step: Floats) -> Floats:
        """Go as much of `step` as improves the fit. Returns how far each row's link moved."""
        self.iterations += 1
        moves = self.design.times(step)
        for _ in range(_MOST_HALVINGS):
            link = self.link + moves
            deviance, residuals, variances = self.family.evaluate(link)
            if deviance <= self.deviance + _TOLERANCE * abs(self.deviance):
                self.coefficients, self.link = self.coefficients + step, link
                self.deviance, self.residuals, self.variances = deviance, residuals, variances
                break
            step, moves = step / 2, moves / 2
        return moves
