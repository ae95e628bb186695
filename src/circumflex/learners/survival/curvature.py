"""The partial likelihood near a point, as a least squares problem."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.learners.compiled import kernel_with
from circumflex.learners.survival.hazards import Terms


def as_least_squares(
    columns: Floats, used: Ints, terms: Terms, slopes: Floats
) -> tuple[Floats, Floats]:
    """(columns, rows) and residuals, whose least squares solution is Newton's step.

    The Hessian is a sum of the risk sets' scatters. Each is in turn a sum of squares (Welford
    1962): of every row from the later ones of its tie, and of every tie from all later rows. A
    tie's last row stands for the tie, and a row that ties with none is a tie of one.
    """
    shares, roots, residuals = np.zeros((3, len(slopes)))
    _weigh(*terms, slopes, shares, roots, residuals)
    whitened = np.empty((len(used), len(slopes)))
    _contrast(columns, used, terms.gone, shares, roots, whitened)
    return whitened, residuals


@kernel_with(allocates=False)
def _weigh(
    risks: Floats,
    hazards: Floats,
    gone: Floats,
    slopes: Floats,
    shares: Floats,
    roots: Floats,
    residuals: Floats,
) -> None:
    """For each square: its share of the risk so far, its weight's root, and its residual."""
    passed = 0.0
    for row in range(len(risks)):
        roots[row] = passed
        passed += hazards[row]
    later = later_slope = 0.0
    last = len(risks) - 1
    while last >= 0:
        first = last
        while gone[first] > 0:
            first -= 1
        earlier = own = roots[first]
        for row in range(first, last + 1):
            own += hazards[row] * (1 - gone[row])
        tied, tied_slope = risks[last], slopes[last]
        for row in range(last - 1, first - 1, -1):
            shares[row] = risks[row] / (tied + risks[row])
            roots[row] = np.sqrt(own * tied * shares[row])
            tied, tied_slope = tied + risks[row], tied_slope + slopes[row]
            residuals[row] = slopes[row] - shares[row] * tied_slope
        shares[last] = tied / (tied + later)
        weight = earlier * shares[last]
        for row in range(first, last + 1):
            left = tied * (1 - gone[row])
            weight += hazards[row] * left / (left + later)
        roots[last] = np.sqrt(weight * later)
        later, later_slope = later + tied, later_slope + tied_slope
        residuals[last] = tied_slope - shares[last] * later_slope
        last = first - 1
    for row in range(len(risks)):
        residuals[row] = residuals[row] / roots[row] if roots[row] > 0 else 0.0


@kernel_with(allocates=False, fastmath={"contract"})
def _contrast(
    columns: Floats, used: Ints, gone: Floats, shares: Floats, roots: Floats, whitened: Floats
) -> None:
    for at in range(len(used)):
        x, out = columns[used[at]], whitened[at]
        later, row = 0.0, len(x) - 1
        while row >= 0:
            last, tied = row, x[row]
            while gone[row] > 0:
                row -= 1
                out[row] = roots[row] * (x[row] - tied)
                tied = tied * (1 - shares[row]) + shares[row] * x[row]
            out[last] = roots[last] * (tied - later)
            later = later * (1 - shares[last]) + shares[last] * tied
            row -= 1
