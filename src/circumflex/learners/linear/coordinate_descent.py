"""The minimum of a quadratic plus the elastic-net penalty.

Coordinate descent finds which coefficients are not zero. One linear solve then settles them,
where descent alone would crawl along correlated columns. Each class holds the quadratic in the form
that fits in memory for one shape of table: narrow, wide, or sparse.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with

_MOST_ROUNDS = 200
_FEWEST_SWEEPS = 4
_DAMPING = 1e-11
#: Shares of a step that are tried, beyond the first change of sign.
_LONGER = (1.0, 0.3, 0.1, 0.01)
_MOST_GRADIENTS = 200
_EXACT, _ROUGH = 1e-5, 1e-2
# Keeps a step finite along a direction that changes no probability.
_CLASS_DAMPING = 1e-7


class Quadratic:
    """Moves `beta` in place. `lasso` and `ridge` give each coefficient's two penalties."""

    def __init__(self, beta: Floats, lasso: Floats, ridge: Floats) -> None:
        self.beta, self.lasso, self.ridge = beta, lasso, ridge

    def sweep(self, n_sweeps: int, tolerance: float) -> bool:
        """Descend, and say whether that has converged."""
        raise NotImplementedError

    def downhill(self, support: Ints) -> Floats:
        """The quadratic's downhill slope along the coefficients in `support`."""
        raise NotImplementedError

    def solve(self, support: Ints, downhill: Floats) -> Floats | None:
        """Newton's step for the coefficients in `support`. None where there is none."""
        raise NotImplementedError

    def moved(self, support: Ints, step: Floats) -> None:
        """Follow a `step` that `beta` has taken."""
        raise NotImplementedError

    def curvature(self, support: Ints, step: Floats) -> float:
        """The quadratic's second derivative along `step`."""
        raise NotImplementedError

    def support(self) -> Ints:
        """The coefficients that no kink of the penalty holds at zero."""
        return np.flatnonzero((self.beta != 0) | (self.lasso == 0))

    def solve_cost(self, size: int) -> int:
        """About how many sweeps cost as much as one solve."""
        raise NotImplementedError

    def minimise(self, tolerance: float) -> bool:
        for _ in range(_MOST_ROUNDS):
            stop_if_cancelled()
            sweeps = _FEWEST_SWEEPS + self.solve_cost(int(np.count_nonzero(self.beta)))
            if self.sweep(sweeps, tolerance):
                return True
            self.settle()
        return False

    def settle(self) -> None:
        """Go towards the best point with these signs, stopping at zero any that would change."""
        support = self.support()
        beta, lasso, ridge = self.beta[support], self.lasso[support], self.ridge[support]
        downhill = self.downhill(support) - lasso * np.sign(beta) - ridge * beta
        step = self.solve(support, downhill) if len(support) else None
        if step is None:
            return
        crossing = np.flatnonzero((lasso > 0) & (beta * (beta + step) < 0))
        if len(crossing):
            whole, reaches = step, -beta[crossing] / step[crossing]

            def stopped(share: float) -> Floats:
                part: Floats = whole * share
                part[crossing[reaches <= share]] = -beta[crossing[reaches <= share]]
                return part

            def gain(part: Floats) -> float:
                curvature = self.curvature(support, part) + ridge @ part**2
                return float(downhill @ part - curvature / 2)

            # As far as the first change of sign always gains, and further often gains more.
            shares = [reaches.min(), *(share for share in _LONGER if share > reaches.min())]
            step = max(map(stopped, shares), key=gain) if len(shares) > 1 else stopped(shares[0])
        self.beta[support] += step
        self.moved(support, step)


class GramQuadratic(Quadratic):
    """Given by its Hessian, and its downhill slope at the start."""

    def __init__(
        self, gram: Floats, slope: Floats, beta: Floats, lasso: Floats, ridge: Floats
    ) -> None:
        super().__init__(beta, lasso, ridge)
        self.gram, self.slope = np.ascontiguousarray(gram), slope.copy()

    def sweep(self, n_sweeps: int, tolerance: float) -> bool:
        penalties = self.lasso, self.ridge
        return _sweep_gram(self.gram, self.slope, self.beta, *penalties, n_sweeps, tolerance)

    def downhill(self, support: Ints) -> Floats:
        return self.slope[support]

    def solve(self, support: Ints, downhill: Floats) -> Floats | None:
        return _solve(self.gram[support][:, support], self.ridge[support], downhill)

    def moved(self, support: Ints, step: Floats) -> None:
        self.slope -= step @ self.gram[support]

    def curvature(self, support: Ints, step: Floats) -> float:
        return float((step @ self.gram[support])[support] @ step)

    def solve_cost(self, size: int) -> int:
        return 20 + size // 20


class RowQuadratic(Quadratic):
    """Half the squared length of `residuals`, for `columns` too many to have a Gram matrix."""

    def __init__(
        self, columns: Floats, residuals: Floats, beta: Floats, lasso: Floats, ridge: Floats
    ) -> None:
        super().__init__(beta, lasso, ridge)
        self.columns, self.residuals = columns, residuals
        self.squares = np.einsum("ij,ij->i", columns, columns)

    def sweep(self, n_sweeps: int, tolerance: float) -> bool:
        state = self.columns, self.squares, self.residuals, self.beta
        return _sweep_rows(*state, self.lasso, self.ridge, n_sweeps, tolerance)

    def downhill(self, support: Ints) -> Floats:
        return self.columns[support] @ self.residuals

    def solve(self, support: Ints, downhill: Floats) -> Floats | None:
        columns, ridge = self.columns[support], self.ridge[support]
        if len(support) <= len(self.residuals):
            return _solve(columns @ columns.T, ridge, downhill)
        # Woodbury's identity makes it a system with one line per row.
        ridge = np.maximum(ridge, 1e-7 * self.squares[support])
        scaled = columns / ridge[:, None]
        inner = _solve(columns.T @ scaled, np.ones(len(self.residuals)), downhill @ scaled)
        return None if inner is None else downhill / ridge - scaled @ inner

    def moved(self, support: Ints, step: Floats) -> None:
        self.residuals -= step @ self.columns[support]

    def curvature(self, support: Ints, step: Floats) -> float:
        return float(np.square(step @ self.columns[support]).sum())

    def solve_cost(self, size: int) -> int:
        return min(size, len(self.residuals)) // 16


class SparseColumns:
    """A sparse matrix, in the forms that every step along a path needs."""

    def __init__(self, matrix: sparse.sparray) -> None:
        self.matrix = matrix.tocsc()
        self.transposed = self.matrix.T
        self.squares = self.transposed.power(2)
        starts, rows = self.matrix.indptr.astype(np.uint64), self.matrix.indices.astype(np.uint32)
        self.cells = starts, rows, self.matrix.data


class SparseQuadratic(Quadratic):
    """For sparse `columns`, with each row's `weights` and downhill `slopes`.

    With an `intercept`, which is the first column, the others move as if they were centred, so
    they stay sparse and yet do not have to wait for it.
    """

    def __init__(
        self,
        columns: SparseColumns,
        weights: Floats,
        slopes: Floats,
        beta: Floats,
        lasso: Floats,
        ridge: Floats,
        intercept: bool,
    ) -> None:
        super().__init__(beta, lasso, ridge)
        self.columns, self.weights, self.slopes = columns, weights, slopes.copy()
        self.total, self.intercept = float(weights.sum()), intercept
        sums, squares = columns.transposed @ weights, columns.squares @ weights
        self.means = sums / self.total if intercept else np.zeros(len(sums))
        self.squares = squares - sums * self.means
        self.squares[: int(intercept)] = 0

    def minimise(self, tolerance: float) -> bool:
        start = self.beta.copy()
        level = self.slopes.sum() / self.total
        converged = super().minimise(tolerance)
        if self.intercept:
            self.beta[0] = start[0] + level - self.means[1:] @ (self.beta - start)[1:]
        return converged

    def sweep(self, n_sweeps: int, tolerance: float) -> bool:
        columns = *self.columns.cells, self.means, self.squares
        state = self.weights, self.slopes, self.beta, self.lasso, self.ridge
        return _sweep_sparse(*columns, *state, n_sweeps, tolerance)

    def support(self) -> Ints:
        support = super().support()
        return support.compress(self.squares[support] > 0)

    def downhill(self, support: Ints) -> Floats:
        slopes: Floats = self.columns.transposed @ self.slopes - self.means * self.slopes.sum()
        return slopes[support]

    def solve(self, support: Ints, downhill: Floats) -> Floats | None:
        squares = self.squares[support]
        ridge = self.ridge[support] + _DAMPING * squares

        def hessian_times(step: Floats) -> Floats:
            moves = self._moves(support, step) - self.means[support] @ step
            return np.asarray(
                (self.columns.transposed @ (self.weights * moves))[support] + ridge * step
            )

        diagonal = squares + ridge
        return _conjugate_gradients(hessian_times, lambda v: v / diagonal, downhill, _EXACT)

    def moved(self, support: Ints, step: Floats) -> None:
        self.slopes -= self.weights * self._moves(support, step)

    def curvature(self, support: Ints, step: Floats) -> float:
        moves = self._moves(support, step) - self.means[support] @ step
        return float(self.weights @ moves**2)

    def solve_cost(self, size: int) -> int:
        return 16 if self.lasso.any() else 0

    def _moves(self, support: Ints, step: Floats) -> Floats:
        whole = np.zeros(len(self.beta))
        whole[support] = step
        return np.asarray(self.columns.matrix @ whole)


class ClassesQuadratic(Quadratic):
    """All classes' coefficients at once, laid end to end, with the `shares` of (classes, rows).

    It only settles. That moves together the classes which, in turns, would hold each other back.
    """

    def __init__(
        self,
        columns: SparseColumns,
        weights: Floats,
        shares: Floats,
        slope: Floats,
        beta: Floats,
        lasso: Floats,
        ridge: Floats,
    ) -> None:
        super().__init__(beta, lasso, ridge)
        self.columns, self.slope = columns, slope
        self.shares = np.ascontiguousarray(shares.T)
        self.weighted = self.shares * weights[:, None]

    def downhill(self, support: Ints) -> Floats:
        return self.slope[support]

    def solve(self, support: Ints, downhill: Floats) -> Floats | None:
        """Each column's own block of classes is solved exactly, and gradients do the rest."""
        n_classes, squares = self.shares.shape[1], self.columns.squares
        own = np.arange(n_classes)
        blocks = -np.stack([squares @ (self.weighted * each[:, None]) for each in self.shares.T], 1)
        totals = squares @ self.weighted
        ridge = self.ridge + _CLASS_DAMPING * (totals + 1e-6 * totals.max()).T.ravel()
        free = self._table(support, np.ones(len(support)))
        blocks[:, own, own] += totals
        blocks *= free[:, :, None] * free[:, None, :]
        blocks[:, own, own] += ridge.reshape(n_classes, -1).T
        inverses = np.linalg.inv(blocks)

        def scale(downhill: Floats) -> Floats:
            scaled: Floats = np.einsum("jkl,jl->kj", inverses, self._table(support, downhill))
            return scaled.ravel()[support]

        def hessian_times(step: Floats) -> Floats:
            return np.asarray(self._hessian_times(support, step)[support] + ridge[support] * step)

        return _conjugate_gradients(hessian_times, scale, downhill, _ROUGH)

    def moved(self, support: Ints, step: Floats) -> None:
        self.slope = self.slope - self._hessian_times(support, step)

    def curvature(self, support: Ints, step: Floats) -> float:
        return float(self._hessian_times(support, step)[support] @ step)

    def _table(self, support: Ints, values: Floats) -> Floats:
        """As (columns, classes), with zeros off the `support`."""
        whole = np.zeros(len(self.beta))
        whole[support] = values
        return whole.reshape(self.shares.shape[1], -1).T

    def _hessian_times(self, support: Ints, step: Floats) -> Floats:
        """The Hessian times `step`."""
        moves = self.columns.matrix @ self._table(support, step)
        moves -= np.einsum("ik,ik->i", moves, self.shares)[:, None]
        return np.asarray(self.columns.transposed @ (self.weighted * moves)).T.ravel()


def _conjugate_gradients(
    hessian_times: Callable[[Floats], Floats],
    scale: Callable[[Floats], Floats],
    downhill: Floats,
    tolerance: float,
) -> Floats | None:
    """Each iteration goes downhill, so they need not finish. `scale` is the preconditioner."""
    matrix, scaling = (
        LinearOperator((len(downhill),) * 2, each, dtype=float) for each in (hessian_times, scale)
    )
    step, _ = cg(
        matrix,
        downhill,
        rtol=tolerance,
        maxiter=_MOST_GRADIENTS,
        M=scaling,
        callback=lambda _: stop_if_cancelled(),
    )
    return np.asarray(step) if np.isfinite(step).all() else None


def _solve(matrix: Floats, ridge: Floats, right: Floats) -> Floats | None:
    # A little damping lets collinear columns through, and still goes downhill.
    matrix[np.diag_indices(len(matrix))] = matrix.diagonal() * (1 + _DAMPING) + ridge
    _, solution, failed = lapack.dposv(matrix, right)
    return None if failed or not np.isfinite(solution).all() else np.asarray(solution)


@kernel_with(inline="always")
def _best_move(beta: float, slope: float, square: float, lasso: float, ridge: float) -> float:
    target = slope + square * beta
    if square <= 0 or abs(target) <= lasso:
        return -beta
    return (target - lasso if target > 0 else target + lasso) / (square + ridge) - beta


@kernel_with(fastmath={"reassoc", "contract"})
def _sweep_gram(
    gram: Floats,
    slope: Floats,
    beta: Floats,
    lasso: Floats,
    ridge: Floats,
    n_sweeps: int,
    tolerance: float,
) -> bool:
    for _ in range(n_sweeps):
        largest = 0.0
        for j in range(len(beta)):
            move = _best_move(beta[j], slope[j], gram[j, j], lasso[j], ridge[j])
            if move != 0:
                beta[j] += move
                largest = max(largest, move * move * gram[j, j])
                for k in range(len(beta)):
                    slope[k] -= move * gram[j, k]
        if largest <= tolerance:
            return True
    return False


@kernel_with(fastmath={"reassoc", "contract"})
def _sweep_rows(
    columns: Floats,
    squares: Floats,
    residuals: Floats,
    beta: Floats,
    lasso: Floats,
    ridge: Floats,
    n_sweeps: int,
    tolerance: float,
) -> bool:
    for _ in range(n_sweeps):
        largest = 0.0
        for j in range(len(beta)):
            slope = 0.0
            for row in range(len(residuals)):
                slope += columns[j, row] * residuals[row]
            move = _best_move(beta[j], slope, squares[j], lasso[j], ridge[j])
            if move != 0:
                beta[j] += move
                largest = max(largest, move * move * squares[j])
                for row in range(len(residuals)):
                    residuals[row] -= move * columns[j, row]
        if largest <= tolerance:
            return True
    return False


@kernel_with(fastmath={"contract"})
def _sweep_sparse(
    starts: Array,
    rows: Array,
    values: Floats,
    means: Floats,
    squares: Floats,
    weights: Floats,
    slopes: Floats,
    beta: Floats,
    lasso: Floats,
    ridge: Floats,
    n_sweeps: int,
    tolerance: float,
) -> bool:
    total_slope = 0.0
    for row in range(len(slopes)):
        total_slope += slopes[row]
    for _ in range(n_sweeps):
        largest = 0.0
        for j in range(len(beta)):
            if squares[j] <= 0:
                continue
            slope = -means[j] * total_slope
            for at in range(starts[j], starts[j + 1]):
                slope += values[at] * slopes[rows[at]]
            move = _best_move(beta[j], slope, squares[j], lasso[j], ridge[j])
            if move != 0:
                beta[j] += move
                largest = max(largest, move * move * squares[j])
                for at in range(starts[j], starts[j + 1]):
                    change = move * values[at] * weights[rows[at]]
                    slopes[rows[at]] -= change
                    total_slope -= change
        if largest <= tolerance:
            return True
    return False
