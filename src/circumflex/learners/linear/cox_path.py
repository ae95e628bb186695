"""The elastic net of Cox's partial likelihood (Simon, Friedman, Hastie and Tibshirani 2011)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import kernel_with
from circumflex.learners.linear.coordinate_descent import GramQuadratic
from circumflex.learners.linear.cox import Baseline, PartialLikelihood, RiskTerms, in_time_order
from circumflex.learners.linear.design import DenseDesign, columns_to_shift
from circumflex.learners.linear.elastic_net_path import SPARSE_DENSITY, ElasticNetPath
from circumflex.learners.linear.least_squares import distinct_rows
from circumflex.learners.matrices import row_products

#: Up to this many columns, one Gram matrix holds them all.
_NARROW = 500
#: The ratio of one step's size to the last one's, from which a Hessian is out of date.
_SLOW = 3e-3
#: Up to this many cells, a sparse matrix is filled in, since exact steps are so much fewer.
_FEW_CELLS = 10_000_000


class CoxPath(ElasticNetPath):
    """Rows depend on each other through their risk sets, so a step needs more than their weights.

    A large sparse matrix does make do with weights, which bound the curvature: its steps are cheap,
    and there are more of them. The intercept changes no likelihood, and only centres them.
    """

    family: PartialLikelihood

    def __init__(self, data: Dataset, alpha: float, factors: Floats | None = None) -> None:
        data, weights = distinct_rows(data)
        data = in_time_order(replace(data, weights=weights))
        is_small = len(data) * data.n_columns <= _FEW_CELLS
        if data.is_sparse and (is_small or columns_to_shift(data.x, SPARSE_DENSITY) is None):
            data = data.dense()
        self.rows = replace(data, rows=None, intercept=data.is_sparse)
        super().__init__(self.rows, "cox", alpha, factors)

    def baseline(self, table: Floats) -> Baseline:
        return self.family.baseline(row_products(self.rows.x, table[0, 1:]) + self.offset)

    def _read_outcome(self, data: Dataset, family: str) -> PartialLikelihood:
        return PartialLikelihood(data.y, self.weights)

    def _choose_design(self, data: Dataset, centre: Floats) -> None:
        self._gram: Floats | None = None
        if data.is_sparse:
            super()._choose_design(data, centre)
            return
        self.shift = self.weights @ data.x
        self._by_column = np.ascontiguousarray(((data.x - self.shift) / self.spread).T)
        self.design = DenseDesign(self._by_column.T)
        self.narrow = data.n_columns <= min(_NARROW, len(self.family.events) // 2)

    def _joint_step(self, tolerance: float) -> float:
        """A Hessian costs as much as many steps. It is kept while its steps shrink fast."""
        if self.rows.is_sparse:
            return super()._joint_step(tolerance)
        if self._gram is None:
            whitened = self._least_squares(np.arange(self.design.n_columns), 0)[0]
            self._gram, self._last = whitened @ whitened.T, (self.lasso, np.inf)
        gram, beta = self._gram, self.beta[0].copy()
        GramQuadratic(gram, self._slopes()[0], beta, self.lasso, self.ridge).minimise(tolerance)
        step = beta - self.beta[0]
        size = self._advance(step[None], float(step @ gram @ step))
        if self._last[0] is self.lasso and size > _SLOW * self._last[1]:
            self._gram = None
        self._last = self.lasso, size
        return size

    def _least_squares(self, used: Ints, score: int) -> tuple[Floats, Floats]:
        terms = self.family.terms(self.link[0])
        return as_least_squares(self._by_column, used, terms, self.weights * self.residuals[0])


def as_least_squares(
    columns: Floats, used: Ints, terms: RiskTerms, slopes: Floats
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
