"""An SVM's dual problem on a kernel matrix, by sequential minimal optimisation.

Pairs are chosen by their second-order gain (Fan, Chen and Lin 2005), and the stopping rule is
libsvm's. Every cost starts from zero, so that a fit never depends on the grid that it is part of.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with

#: No pair's slopes may differ by more than this, where both could move.
TOLERANCE = 1e-3

_LEAST_CURVATURE = 1e-12
# Settled coefficients are set aside after this much work, or this many steps if that is more.
_CELLS_PER_ROUND, _LEAST_STEPS = 300_000, 50


class Dual(NamedTuple):
    """A solution, whose `coefficients` sum to zero."""

    coefficients: Floats
    converged: bool
    intercept: float


def solve_dual(matrix: Array, rows: Ints, targets: Floats, bounds: Floats, most_steps: int) -> Dual:
    """Maximise `targets @ b - b @ K @ b / 2`, where each of b lies between 0 and its bound.

    K is `matrix` at `rows`, which may repeat. The matrix is in single precision, as libsvm's is.
    """
    rows = rows.astype(np.uint32)
    low, high = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    fixed = np.array([low, high, matrix.diagonal()[rows]])
    coefficients, slopes = np.zeros(len(rows)), targets.astype(np.float64)
    # What was set aside may have become unsettled, so it is looked at again as the end nears.
    tolerance = 10 * TOLERANCE
    while True:
        top, bottom = _extremes(coefficients, slopes, fixed)
        if top - bottom < TOLERANCE or most_steps <= 0:
            break
        before = coefficients.copy()
        most_steps -= _descend(matrix, rows, coefficients, slopes, fixed, tolerance, most_steps)
        _subtract(matrix, rows, coefficients - before, slopes)
        tolerance = TOLERANCE * (1 - 1e-6)
    free = (low < coefficients) & (coefficients < high)
    intercept = slopes[free].mean() if free.any() else (top + bottom) / 2
    return Dual(coefficients, top - bottom < TOLERANCE, float(intercept))


def _extremes(coefficients: Floats, slopes: Floats, fixed: Floats) -> tuple[float, float]:
    """The greatest slope of those that can rise, and the least of those that can fall."""
    top = np.where(coefficients < fixed[1], slopes, -np.inf).max()
    return float(top), float(np.where(coefficients > fixed[0], slopes, np.inf).min())


def _descend(
    matrix: Array,
    rows: Array,
    coefficients: Floats,
    slopes: Floats,
    fixed: Floats,
    tolerance: float,
    most_steps: int,
) -> int:
    """Improve `coefficients` on a shrinking set until that is settled, and count the steps."""
    active, own, slopes, taken = np.arange(len(rows)), coefficients.copy(), slopes.copy(), 0
    while True:
        stop_if_cancelled()
        allowed = min(max(_CELLS_PER_ROUND // len(own), _LEAST_STEPS), most_steps - taken)
        steps = _step(matrix, rows, own, slopes, fixed, tolerance, allowed)
        coefficients[active], taken = own, taken + steps
        if steps < allowed or taken == most_steps:
            return max(taken, 1)
        top, bottom = _extremes(own, slopes, fixed)
        if top - bottom < tolerance:
            return taken
        may_rise, may_fall = own < fixed[1], own > fixed[0]
        kept = np.flatnonzero((may_rise & (slopes >= bottom)) | (may_fall & (slopes <= top)))
        active, rows, own, slopes = active[kept], rows[kept], own[kept], slopes[kept]
        fixed = fixed.take(kept, axis=1)


@kernel_with(allocates=False)
def _step(
    matrix: Array,
    rows: Array,
    coefficients: Floats,
    slopes: Floats,
    fixed: Floats,
    tolerance: float,
    n_steps: int,
) -> int:
    """Move up to `n_steps` pairs, and say how many. `fixed` is lows, highs and the diagonal."""
    low, high, diagonal = fixed[0], fixed[1], fixed[2]
    risen = fallen = matrix[0]
    length = 0.0
    for step in range(n_steps + 1):
        top, rising = -np.inf, 0
        for i in range(len(rows)):
            slope = slopes[i] - length * (np.float64(risen[rows[i]]) - fallen[rows[i]])
            slopes[i] = slope
            if (slope > top) & (coefficients[i] < high[i]):
                top, rising = slope, i
        if step == n_steps:
            break
        risen, own = matrix[rows[rising]], diagonal[rising]
        best, falling, widest = 0.0, 0, 0.0
        for i in range(len(rows)):
            gap = (top - slopes[i]) * (coefficients[i] > low[i])
            curvature = own + diagonal[i] - 2.0 * risen[rows[i]]
            curvature = curvature if curvature > _LEAST_CURVATURE else _LEAST_CURVATURE
            widest = gap if gap > widest else widest
            if gap * abs(gap) > best * curvature:
                best, falling, length = gap * gap / curvature, i, gap / curvature
        if not widest >= tolerance:
            return step
        fallen = matrix[rows[falling]]
        above, below = high[rising] - coefficients[rising], coefficients[falling] - low[falling]
        length = length if length < above else above
        length = length if length < below else below
        # One that reaches its bound must sit on it exactly.
        coefficients[rising] = high[rising] if length == above else coefficients[rising] + length
        coefficients[falling] = low[falling] if length == below else coefficients[falling] - length
    return n_steps


@kernel_with(allocates=False)
def _subtract(matrix: Array, rows: Array, changes: Floats, slopes: Floats) -> None:
    for moved in range(len(rows)):
        if changes[moved] != 0:
            line, change = matrix[rows[moved]], changes[moved]
            for i in range(len(rows)):
                slopes[i] -= change * line[rows[i]]
