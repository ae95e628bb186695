"""The elastic-net path, by proximal Newton steps.

It follows Friedman, Hastie and Tibshirani (2010), and for Cox's partial likelihood Simon, Friedman,
Hastie and Tibshirani (2011).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.running import note
from circumflex.learners.compiled import kernel_with
from circumflex.learners.linear.coordinate_descent import (
    ClassesQuadratic,
    GramQuadratic,
    RowQuadratic,
    SparseColumns,
    SparseQuadratic,
)
from circumflex.learners.linear.cox import HazardFamily, in_time_order
from circumflex.learners.linear.families import (
    Family,
    Gaussian,
    Multinomial,
    family_of,
    joint_curvature,
)
from circumflex.learners.linear.hazards import Baseline
from circumflex.learners.linear.least_squares import distinct_rows, less_offset, offset_or_zeros
from circumflex.learners.linear.model import for_every_class
from circumflex.learners.linear.sparse import SparseDesign
from circumflex.learners.matrices import (
    Curvature,
    DenseDesign,
    after_intercept,
    centre_and_spread,
    columns_to_shift,
    quickest_design,
)
from circumflex.outcomes.partial_likelihood import RiskTerms

# Up to this many coefficients, one Gram matrix holds them all.
_NARROW = 1000
# Below this share of filled cells, many columns are quicker to sweep as they are stored.
SPARSE_DENSITY = 0.1
_MANY_COLUMNS = 200
_MOST_BLOCK_CELLS = 10_000_000
_MOST_STEPS = 300
# A step's size, as a share of the null deviance, under which the fit has converged.
_TIGHT, _LOOSE = 1e-11, 1e-5
_FEWEST_ENTERING = 50
_LEAST_ALPHA = 1e-3
_NO_PREDICTORS = 1e30


class ElasticNetPath:
    """Walks from the null model down through penalties, each from the last one's solution.

    `beta` is (scores, coefficients) for standardised columns, after the intercept if any. There
    is one score, or one for each class that is `present`. `factors` multiply the columns'
    penalties, after they are scaled to a mean of 1; an infinite one keeps its column out.
    """

    def __init__(
        self, data: Dataset, family: str, alpha: float, factors: Floats | None = None
    ) -> None:
        data, weights = distinct_rows(data)
        self.weights, self.alpha, self.intercept = weights / weights.sum(), alpha, data.intercept
        self.offset, self.n_classes = offset_or_zeros(data), data.outcome.n_classes
        self.level, self.unit, self.n_scores = 0.0, 1.0, 1
        self.family = self._read_outcome(data, family)
        centre, spread = centre_and_spread(data.x, self.weights)
        factors = np.ones(data.n_columns) if factors is None else factors
        usable = (spread > 0) & np.isfinite(factors)
        self.spread = np.where(usable, spread, np.inf)
        self._choose_design(data, centre if data.intercept else 0 * centre)
        factors = np.where(np.isfinite(factors), factors, 1.0)
        factors = np.where(usable, factors * len(factors) / (factors.sum() or 1.0), 1.0)
        self.penalised = after_intercept(0.0, factors, data.intercept)
        self.beta = np.zeros((self.n_scores, self.design.n_columns))
        self.link = np.tile(self.offset, (self.n_scores, 1))
        self.deviance, self.residuals, self.variances = self._evaluate(self.link)
        self.null_deviance, self.progress = max(self.deviance, 1e-12), 1.0
        self._solve(_NO_PREDICTORS, _TIGHT)
        self.null_deviance = max(self.deviance, 1e-12)
        held = self.penalised > 0
        steepest = float(np.abs(self._slopes()[:, held] / self.penalised[held]).max(initial=0))
        #: The least penalty at which every coefficient is zero.
        self.largest = self.penalty = max(steepest * self.unit, 1e-12) / max(alpha, _LEAST_ALPHA)

    @property
    def explained(self) -> float:
        """The share of the null deviance that the present solution explains."""
        return max(1 - self.deviance / self.null_deviance, 0.0)

    def go_to(self, penalty: float, exact: bool = True) -> Floats:
        """The solution at `penalty`: (scores, 1 + columns), in the columns' own units."""
        # Long strides let in more columns at once than a working set should hold.
        stride = 0.1 if self.narrow or isinstance(self.design, SparseDesign) else 0.5
        while self.alpha and self.penalty * stride > max(penalty, self.largest * 1e-6) * 1.5:
            self.penalty *= stride
            self._solve(self.penalty, _LOOSE)
        if not self._solve(penalty, _TIGHT if exact else _LOOSE) and exact:
            note("The elastic net did not converge. A larger penalty helps.")
        self.penalty = penalty
        slopes = self.beta[:, int(self.intercept) :] * self.unit / self.spread
        levels = self.beta[:, 0] * self.unit + self.level if self.intercept else 0.0
        table = np.column_stack([levels - slopes @ self.shift, slopes])
        if not isinstance(self.family, Multinomial):
            return table
        table[:, 0] -= table[:, 0].mean()
        return for_every_class(table, self.present, self.n_classes)

    def solutions(self, penalties: Sequence[float]) -> list[Floats]:
        found = {penalty: self.go_to(penalty) for penalty in sorted(set(penalties), reverse=True)}
        return [found[penalty] for penalty in penalties]

    def _choose_design(self, data: Dataset, centre: Floats) -> None:
        """The matrix, and the kind of step that is quickest on it."""
        # Classes that take turns converge slowly, so they move together wherever they can.
        worthwhile = data.n_columns <= 2 * len(data) or self.n_scores > 1
        narrow = worthwhile and self.n_scores * data.n_columns <= _NARROW
        arguments = data.x, centre, self.spread, data.intercept
        if narrow:
            self.design, self.shift = quickest_design(*arguments)
        else:
            self.design, self.shift = quickest_design(*arguments, SPARSE_DENSITY)
        if isinstance(self.design, SparseDesign):
            thin = self.design.n_cells < SPARSE_DENSITY * len(data) * data.n_columns
            many = self.n_scores == 1 and data.n_columns > _MANY_COLUMNS
            narrow = narrow and not (thin and many)
        self.narrow = narrow
        if narrow:
            self.curvature = Curvature(self.design)
        elif isinstance(self.design, SparseDesign):
            self.columns = SparseColumns(self.design.as_csr())

    def _read_outcome(self, data: Dataset, family: str) -> Family:
        if family == "multinomial":
            self.present = np.unique(data.y)
            self.n_scores = len(self.present)
            return Multinomial.of(data.y, self.present, self.weights)
        if other := family_of(data, family, self.weights):
            return other
        # As glmnet does. It makes the ridge part of a penalty free of the outcome's units.
        y, self.offset = less_offset(data), np.zeros(len(data))
        if data.intercept:
            self.level = float(self.weights @ y)
        self.unit = float(np.sqrt(self.weights @ (y - self.level) ** 2)) or 1.0
        return Gaussian((y - self.level) / self.unit, self.weights)

    def _evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        several = isinstance(self.family, Multinomial)
        deviance, residuals, variances = self.family.evaluate(link if several else link[0])
        return deviance, np.atleast_2d(residuals), np.atleast_2d(variances)

    def _slopes(self) -> Floats:
        return np.array([self.design.sums(self.weights * each) for each in self.residuals])

    def _solve(self, penalty: float, tolerance: float) -> bool:
        alpha = 1.0 if penalty == _NO_PREDICTORS else self.alpha
        self.lasso = self.penalised * (penalty / self.unit * alpha)
        self.ridge = self.penalised * (penalty / self.unit * (1 - alpha))
        enough = tolerance * self.null_deviance
        step_of_score = (
            self._sparse_step if isinstance(self.design, SparseDesign) else self._wide_step
        )
        for _ in range(_MOST_STEPS):
            if self.narrow:
                size = self._joint_step(enough * 1e-4)
            else:
                size = sum(step_of_score(at, enough * 1e-3) for at in range(self.n_scores))
                if self.n_scores > 1:
                    size += self._move_classes_together()
            self.progress = size / self.null_deviance
            if size <= enough:
                return True
        return False

    def _joint_step(self, tolerance: float) -> float:
        if self.n_scores == 1:
            gram = self.curvature.at(self.weights * self.variances[0], self.progress)
        else:
            shares = self.family.y - self.residuals
            gram = joint_curvature(self.design, shares, self.variances, self.weights)
        beta = self.beta.flatten()
        penalties = np.tile(self.lasso, self.n_scores), np.tile(self.ridge, self.n_scores)
        GramQuadratic(gram, self._slopes().ravel(), beta, *penalties).minimise(tolerance)
        step = beta - self.beta.ravel()
        return self._advance(step.reshape(self.beta.shape), float(step @ gram @ step))

    def _wide_step(self, score: int, tolerance: float) -> float:
        """Improve one score, on the columns in use and those that most want to come in."""
        slopes = self.design.sums(self.weights * self.residuals[score])
        in_use = (self.beta[score] != 0) | (self.lasso == 0)
        excess = np.where(in_use, 0, np.abs(slopes) - self.lasso)
        waiting = np.flatnonzero(excess > 0)
        room = max(_FEWEST_ENTERING, int(in_use.sum()))
        in_use[waiting[np.argsort(-excess[waiting])[:room]]] = True
        used = np.flatnonzero(in_use)
        columns, residuals = self._least_squares(used, score)
        columns, beta = np.ascontiguousarray(columns), self.beta[score, used]
        RowQuadratic(columns, residuals, beta, self.lasso[used], self.ridge[used]).minimise(
            tolerance
        )
        step = np.zeros(self.beta.shape)
        step[score, used] = beta - self.beta[score, used]
        return self._advance(step, float(np.square(step[score, used] @ columns).sum()))

    def _least_squares(self, used: Ints, score: int) -> tuple[Floats, Floats]:
        """(columns, rows) and residuals, whose least squares solution is Newton's step."""
        assert isinstance(self.design, DenseDesign)
        roots = np.sqrt(self.weights * self.variances[score])
        return self.design.matrix[:, used].T * roots, self.weights * self.residuals[score] / roots

    def _sparse_step(self, score: int, tolerance: float) -> float:
        """Improve one score, on all columns."""
        weights, slopes = self.weights * self.variances[score], self.weights * self.residuals[score]
        beta = self.beta[score].copy()
        rows, penalties = (weights, slopes), (self.lasso, self.ridge)
        SparseQuadratic(self.columns, *rows, beta, *penalties, self.intercept).minimise(tolerance)
        step = np.zeros(self.beta.shape)
        step[score] = beta - self.beta[score]
        return self._advance(step, float(weights @ self.design.times(step[score]) ** 2))

    def _move_classes_together(self) -> float:
        self.beta -= _cheapest_shift(self.beta, self.lasso, self.ridge)
        too_many = self.n_scores * self.beta.size > _MOST_BLOCK_CELLS
        if too_many or not isinstance(self.design, SparseDesign):
            return 0.0
        rows = self.columns, self.weights, self.family.y - self.residuals
        beta = self.beta.flatten()
        penalties = np.tile(self.lasso, self.n_scores), np.tile(self.ridge, self.n_scores)
        quadratic = ClassesQuadratic(*rows, self._slopes().ravel(), beta, *penalties)
        quadratic.settle()
        step = beta - self.beta.ravel()
        size = quadratic.curvature(np.arange(len(step)), step)
        return self._advance(step.reshape(self.beta.shape), size)

    def _advance(self, step: Floats, size: float) -> float:
        """Take as much of `step` as lowers the objective. Gives its `size`, or 0 if none does."""
        moves = np.zeros(self.link.shape)
        for score in np.flatnonzero(step.any(axis=1)):
            moves[score] = self.design.times(step[score])
        before = self.deviance / 2 + self._cost(self.beta)
        for halvings in range(30):
            beta, link = self.beta + step / 2**halvings, self.link + moves / 2**halvings
            state = self._evaluate(link)
            if state[0] / 2 + self._cost(beta) <= before * (1 + 1e-13):
                self.beta, self.link = beta, link
                self.deviance, self.residuals, self.variances = state
                return size
        return 0.0

    def _cost(self, beta: Floats) -> float:
        return float((np.abs(beta) @ self.lasso + beta**2 @ self.ridge / 2).sum())


def _cheapest_shift(beta: Floats, lasso: Floats, ridge: Floats) -> Floats:
    """For each column, what to take from every class's coefficient for the least penalty.

    That changes no probability, so classes that take turns would find it very slowly.
    """
    n_classes, ordered = len(beta), np.sort(beta, axis=0)
    # Between neighbouring coefficients the penalty is a parabola, or with no ridge a line.
    surplus = (n_classes - 2 * np.arange(1, n_classes))[:, None]
    least = beta.mean(axis=0) + lasso * surplus / (n_classes * np.maximum(ridge, 1e-100))
    least = np.where((ridge == 0) & (surplus == 0), 0, least)
    within = least.clip(ordered[:-1], ordered[1:])
    # The pieces below the least point end at their top, and those above it at their bottom.
    piece = (least[:-1] >= ordered[1:-1]).sum(axis=0)
    return np.asarray(np.take_along_axis(within, piece[None], axis=0)[0] * (lasso + ridge > 0))


#: Up to this many columns, one Gram matrix holds them all.
_NARROW_FOR_COX = 500
#: The ratio of one step's size to the last one's, from which a Hessian is out of date.
_SLOW = 3e-3
#: Up to this many cells, a sparse matrix is filled in, since exact steps are so much fewer.
_FEW_CELLS = 10_000_000


class CoxPath(ElasticNetPath):
    """Rows depend on each other through their risk sets, so a step needs more than their weights.

    A large sparse matrix does make do with weights, which bound the curvature: its steps are cheap,
    and there are more of them. So does a wide one with strata or late entry.
    The intercept changes no likelihood, and only centres them.
    """

    family: HazardFamily

    def __init__(self, data: Dataset, alpha: float, factors: Floats | None = None) -> None:
        data, weights = distinct_rows(data)
        data = in_time_order(replace(data, weights=weights))
        is_small = len(data) * data.n_columns <= _FEW_CELLS
        if data.is_sparse and (is_small or columns_to_shift(data.x, SPARSE_DENSITY) is None):
            data = data.dense()
        self.rows = replace(data, rows=None, intercept=data.is_sparse)
        super().__init__(self.rows, "cox", alpha, factors)

    def baseline(self, table: Floats) -> Baseline:
        return self.family.baseline(self.rows.times(table[0, 1:]) + self.offset)

    def _read_outcome(self, data: Dataset, family: str) -> HazardFamily:
        return HazardFamily(data, self.weights)

    def _choose_design(self, data: Dataset, centre: Floats) -> None:
        self._gram: Floats | None = None
        if data.is_sparse:
            super()._choose_design(data, centre)
            return
        self.shift = self.weights @ data.x
        self._by_column = np.ascontiguousarray(((data.x - self.shift) / self.spread).T)
        self.design = DenseDesign(self._by_column.T)
        most = len(self.family.events) // 2 if self.family.is_nested else _NARROW_FOR_COX
        self.narrow = data.n_columns <= min(_NARROW_FOR_COX, most)

    def _joint_step(self, tolerance: float) -> float:
        """A Hessian costs as much as many steps. It is kept while its steps shrink fast."""
        if self.rows.is_sparse:
            return super()._joint_step(tolerance)
        if self._gram is None:
            self._gram, self._last = self._hessian(), (self.lasso, np.inf)
        gram, beta = self._gram, self.beta[0].copy()
        GramQuadratic(gram, self._slopes()[0], beta, self.lasso, self.ridge).minimise(tolerance)
        step = beta - self.beta[0]
        size = self._advance(step[None], float(step @ gram @ step))
        if self._last[0] is self.lasso and size > _SLOW * self._last[1]:
            self._gram = None
        self._last = self.lasso, size
        return size

    def _hessian(self) -> Floats:
        if not self.family.is_nested:
            return self.family.hessian(self._by_column.T, self.link[0])
        whitened = self._least_squares(np.arange(self.design.n_columns), 0)[0]
        return np.asarray(whitened @ whitened.T)

    def _least_squares(self, used: Ints, score: int) -> tuple[Floats, Floats]:
        if not self.family.is_nested:
            self.variances = np.maximum(self.variances, 1e-12)
            return super()._least_squares(used, score)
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
