"""The elastic net's quadratics on sparse columns, too many to have a Gram matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from circumflex.core.arrays import Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.penalised.quadratic import DAMPING, Quadratic, sweep_sparse

_MOST_GRADIENTS = 200
_EXACT, _ROUGH = 1e-5, 1e-2
# Keeps a step finite along a direction that changes no probability.
_CLASS_DAMPING = 1e-7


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
        self.means = sums / self.total * intercept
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
        return sweep_sparse(*columns, *state, n_sweeps, tolerance)

    def support(self) -> Ints:
        support = super().support()
        return support.compress(self.squares[support] > 0)

    def pull(self, support: Ints) -> Floats:
        pulls: Floats = self.columns.transposed @ self.slopes - self.means * self.slopes.sum()
        return pulls[support]

    def solve(self, support: Ints, pull: Floats) -> Floats | None:
        squares = self.squares[support]
        ridge = self.ridge[support] + DAMPING * squares

        def bend(step: Floats) -> Floats:
            moves = self._moves(support, step) - self.means[support] @ step
            return np.asarray(
                (self.columns.transposed @ (self.weights * moves))[support] + ridge * step
            )

        return _by_gradients(bend, lambda pull: pull / (squares + ridge), pull, _EXACT)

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

    def pull(self, support: Ints) -> Floats:
        return self.slope[support]

    def solve(self, support: Ints, pull: Floats) -> Floats | None:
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

        def scale(pull: Floats) -> Floats:
            scaled: Floats = np.einsum("jkl,jl->kj", inverses, self._table(support, pull))
            return scaled.ravel()[support]

        def bend(step: Floats) -> Floats:
            return np.asarray(self._bent(support, step)[support] + ridge[support] * step)

        return _by_gradients(bend, scale, pull, _ROUGH)

    def moved(self, support: Ints, step: Floats) -> None:
        self.slope = self.slope - self._bent(support, step)

    def curvature(self, support: Ints, step: Floats) -> float:
        return float(self._bent(support, step)[support] @ step)

    def _table(self, support: Ints, values: Floats) -> Floats:
        """As (columns, classes), with zeros off the `support`."""
        whole = np.zeros(len(self.beta))
        whole[support] = values
        return whole.reshape(self.shares.shape[1], -1).T

    def _bent(self, support: Ints, step: Floats) -> Floats:
        """The Hessian times `step`."""
        moves = self.columns.matrix @ self._table(support, step)
        moves -= np.einsum("ik,ik->i", moves, self.shares)[:, None]
        return np.asarray(self.columns.transposed @ (self.weighted * moves)).T.ravel()


def _by_gradients(
    bend: Callable[[Floats], Floats],
    scale: Callable[[Floats], Floats],
    pull: Floats,
    tolerance: float,
) -> Floats | None:
    """Conjugate gradients, each of which goes downhill, so they need not finish."""
    matrix, scaling = (
        LinearOperator((len(pull),) * 2, each, dtype=float) for each in (bend, scale)
    )
    step, _ = cg(
        matrix,
        pull,
        rtol=tolerance,
        maxiter=_MOST_GRADIENTS,
        M=scaling,
        callback=lambda _: stop_if_cancelled(),
    )
    return np.asarray(step) if np.isfinite(step).all() else None
