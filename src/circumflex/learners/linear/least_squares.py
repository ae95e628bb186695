"""Weighted least squares on a plain matrix, leaving out columns that earlier ones explain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled
from circumflex.core.shared_work import if_known, once
from circumflex.learners.matrices import (
    BLOCK_CELLS,
    ROUNDING,
    Matrix,
    block_slices,
    columns_at,
    dense,
    near_centre,
    some_rows,
)

# A column is aliased when earlier ones leave less than this share of its spread...
_SHARE_OF_SPREAD = 1e-7
# ...or of its size, where what is left cannot be told from rounding.
_SHARE_OF_SIZE = ROUNDING
# The normal equations lose as many digits as the largest variance inflation factor has.
_MOST_INFLATION = 1e6
_SUSPECT_PIVOT = 1e-9
_PANEL = 128
# A mean within this many deviations of zero is worth trying to take off after the products.
_NEAR_ZERO = 100
_MOST_LEFT_OUT = 0.4


@dataclass(frozen=True)
class LeastSquares:
    """A solution. `centre`, `slopes` and `triangle` cover the `kept` columns only.

    `triangle` is R in the QR decomposition of the centred, weighted columns.
    """

    kept: Ints
    centre: Floats
    triangle: Floats
    slopes: Floats
    level: float
    ill_conditioned: bool
    n_columns: int

    @property
    def intercept(self) -> float:
        return self.level - float(self.centre @ self.slopes)

    @property
    def coefficients(self) -> Floats:
        """The intercept, and then a slope for every column: 0 for those that are not kept."""
        coefficients = np.zeros(1 + self.n_columns)
        coefficients[0], coefficients[1 + self.kept] = self.intercept, self.slopes
        return coefficients


class Whitened:
    """The columns of `x` that are not aliased, made uncorrelated and of unit variance.

    `mixing` leads from the coefficients of a constant and these columns to an intercept and a
    slope for every given column. `fit` is the least squares solution for `y`.
    """

    def __init__(
        self, x: Floats, weights: Floats, y: Floats | None = None, intercept: bool = True
    ) -> None:
        self.fit = fit = least_squares(x, np.zeros(len(x)) if y is None else y, weights, intercept)
        whitening = invert_triangle(fit.triangle) * np.sqrt(weights.sum())
        self.x = (columns_at(x, fit.kept) - fit.centre) @ whitening
        self.mixing = np.zeros((1 + x.shape[1], 1 + len(fit.kept)))
        self.mixing[0] = np.append(1, -fit.centre @ whitening)
        self.mixing[1 + fit.kept, 1:] = whitening


class Products(NamedTuple):
    """The sums and the products of some rows' columns, with the outcome as the last of them."""

    sums: Floats
    gram: Floats


def least_squares(
    x: Matrix, y: Floats, weights: Floats | None = None, intercept: bool = True
) -> LeastSquares:
    """Regress `y` on the columns of `x`. Of columns that depend on each other, the first stay.

    >>> x = np.array([[1.0, 2.0], [2.0, 4.0], [4.0, 8.0]])
    >>> fit = least_squares(x, 3 * x[:, 0] + 1)
    >>> fit.kept.tolist(), fit.slopes.round(9).tolist(), round(fit.intercept, 9)
    ([0], [3.0], 1.0)
    """
    rows = _CentredRows(x, y, weights, intercept)
    solved = _by_cholesky(rows) if x.shape[1] < x.shape[0] else None
    return _solution(rows, solved or _by_qr(rows), solved is None)


def by_subtraction(data: Dataset) -> LeastSquares | None:
    """A fold's solution, from the products of the whole table less those of the rows left out.

    None unless `data` is most or all of a large table, with each row once and no weights, and
    that is accurate enough. The fold's own cells are never read.
    """
    is_plain = data.weights is None and data.intercept and not data.is_sparse
    is_tall = data.n_columns < len(data) and len(data) * data.n_columns >= BLOCK_CELLS
    if not (is_plain and is_tall):
        return None
    whole, positions = data.origin or (data, slice(None))
    shared = if_known if whole is data else once
    left_out = np.ones(len(whole), dtype=bool)
    left_out[positions] = False
    others = np.flatnonzero(left_out)
    if len(others) + len(data) != len(whole) or len(others) > _MOST_LEFT_OUT * len(whole):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        y = shared(whole, less_offset, lambda: less_offset(whole) - less_offset(whole).mean())
        every = shared(whole, Products, lambda: _products(whole.x, y))
    if not np.isfinite(squares := every.gram.diagonal()).all():
        return None
    less = _products(whole.x.take(others, axis=0), y[others])
    sums, gram = every.sums - less.sums, every.gram - less.gram
    gram -= np.outer(sums / len(data), sums)
    if squares[-1] > _MOST_INFLATION * gram[-1, -1]:
        return None
    rows = _SummedRows(data, sums[:-1])
    solved = _solved(rows, gram[:-1, :-1], gram[-1, :-1], squares[:-1])
    return solved and _solution(rows, solved, False)


def _solution(
    rows: _CentredRows, solved: tuple[Ints, Floats, Floats], ill_conditioned: bool
) -> LeastSquares:
    kept, triangle, rotated = solved
    slopes = scipy.linalg.solve_triangular(triangle, rotated, check_finite=False)
    centre, n_columns = rows.centre[kept], len(rows.centre)
    return LeastSquares(kept, centre, triangle, slopes, rows.level, ill_conditioned, n_columns)


def weighted_triangle(x: Matrix, weights: Floats, intercept: bool) -> tuple[Floats, Floats]:
    """The `centre` and `triangle` of `LeastSquares`, for columns known to be independent."""
    rows = _CentredRows(x, np.zeros(x.shape[0]), weights, intercept)
    solved = _by_cholesky(rows)
    if solved and len(solved[0]) == x.shape[1]:
        return rows.centre, solved[1]
    return rows.centre, qr_triangle(_reduced(rows)[:, :-1])


def clearly_independent(gram: Floats, shift: Floats, total: float) -> bool:
    """Whether columns with this Gram matrix, after `shift`, are all far from being aliased."""
    spreads = np.sqrt(gram.diagonal())
    least = _MOST_INFLATION**0.5 * _SHARE_OF_SIZE * np.abs(shift) * np.sqrt(total)
    if not (np.isfinite(spreads) & (spreads > least)).all():
        return False
    factor, failed = scipy.linalg.lapack.dpotrf(gram / np.outer(spreads, spreads))
    return not failed and np.square(invert_triangle(factor)).sum(axis=1).max() < _MOST_INFLATION


def with_weight(data: Dataset) -> Dataset:
    """The rows whose weight is not zero."""
    if data.weights is None or data.weights.all():
        return data
    total_weight(data.weights)
    return data.take(np.flatnonzero(data.weights))


def total_weight(weights: Floats) -> float:
    total = float(weights.sum())
    if not total > 0:
        raise CircumflexError("Every training row has weight zero, so there is nothing to fit.")
    return total


def distinct_rows(data: Dataset) -> tuple[Dataset, Floats]:
    """One copy of each row that carries weight, and the weight of all its copies."""
    data, copies = with_weight(data).distinct()
    return data, data.weights_or_ones * copies


def less_offset(data: Dataset) -> Floats:
    return data.y if data.offset is None else data.y - data.offset


def offset_or_zeros(data: Dataset) -> Floats:
    return np.zeros(len(data)) if data.offset is None else data.offset


def invert_triangle(triangle: Floats) -> Floats:
    inverse: Floats = scipy.linalg.lapack.dtrtri(triangle)[0] if len(triangle) else triangle
    return inverse


class _CentredRows:
    """The centred, weighted problem, handed out in blocks so that `x` is never copied whole."""

    def __init__(self, x: Matrix, y: Floats, weights: Floats | None, intercept: bool) -> None:
        self.x = x
        self.roots = None if weights is None else np.sqrt(weights)
        shares = np.ones(len(y)) if weights is None else weights
        self.total = total_weight(shares)
        self.centre = shares @ x / self.total if intercept else np.zeros(x.shape[1])
        self.level = float(shares @ y) / self.total if intercept else 0.0
        self.y = y - self.level if self.roots is None else (y - self.level) * self.roots
        self.most_columns = np.count_nonzero(shares) - int(intercept)

    def block(self, rows: slice) -> Floats:
        block = dense(self.x[rows]) - self.centre
        if self.roots is not None:
            block *= self.roots[rows, None]
        return block

    def normal_equations(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """The columns' products with each other and with the outcome, the quickest way first.

        With them come the squares whose rounding they carry: more than the diagonal, where the
        means are taken off afterwards.
        """
        if not isinstance(self.x, np.ndarray):
            yield self._centred_afterwards(*self._sparse)
            return
        if self.roots is None and self.x.size > BLOCK_CELLS:
            some = some_rows(self.x)
            if (np.abs(self.centre) <= _NEAR_ZERO * np.abs(some - self.centre).max(axis=0)).all():
                yield self._centred_afterwards(self.x, self.centre)
        n_columns = self.x.shape[1]
        gram, moments = np.zeros((n_columns, n_columns)), np.zeros(n_columns)
        for rows in block_slices(*self.x.shape):
            block = self.block(rows)
            gram += block.T @ block
            moments += self.y[rows] @ block
        yield gram, moments, gram.diagonal().copy()

    def _centred_afterwards(self, x: Matrix, means: Floats) -> tuple[Floats, Floats, Floats]:
        gram = dense(x.T @ x)
        squares = gram.diagonal().copy()
        for rows in block_slices(*gram.shape):
            gram[rows] -= np.outer(self.total * means[rows], means)
        return gram, self.y @ x, squares

    def lengths(self, combinations: Floats) -> Floats:
        """The length of each of some combinations of the columns."""
        squares = np.zeros(combinations.shape[1])
        for rows in block_slices(*self.x.shape):
            if isinstance(self.x, np.ndarray):
                combined = self.block(rows) @ combinations
            else:
                x, left = self._sparse
                roots = 1.0 if self.roots is None else self.roots[rows, None]
                combined = x[rows] @ combinations - roots * (left @ combinations)
            squares += np.square(combined).sum(axis=0)
        return np.sqrt(squares)

    @cached_property
    def _sparse(self) -> tuple[Matrix, Floats]:
        """The weighted columns, as nearly centred as leaves them sparse, and their means."""
        x, shift = near_centre(self.x, self.centre)
        weighted = x if self.roots is None else scipy.sparse.diags_array(self.roots) @ x
        return weighted, self.centre - shift

    def negligible(self, spreads: Floats) -> Floats:
        """For each column, the length below which its unexplained part counts as nothing."""
        if not np.isfinite(spreads).all():
            raise CircumflexError(
                "A predictor's values are too large to be squared. Give it in larger units."
            )
        sizes = np.abs(self.centre) * np.sqrt(self.total)
        return np.asarray(np.maximum(_SHARE_OF_SPREAD * spreads, _SHARE_OF_SIZE * sizes))


class _SummedRows(_CentredRows):
    """Unweighted rows whose `sums` are known. Their cells are read only to confirm an alias."""

    def __init__(self, data: Dataset, sums: Floats) -> None:
        self.data, self.roots, self.total = data, None, len(data)
        self.centre, self.level = sums / len(data), float(less_offset(data).mean())

    @property
    def x(self) -> Matrix:  # type: ignore[override]
        return self.data.x


def _by_cholesky(rows: _CentredRows) -> tuple[Ints, Floats, Floats] | None:
    """The quick way, through the normal equations. None where they would lose accuracy.

    A solution is the kept columns, their triangle R, and the outcome as Q rotates it.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        solutions = (_solved(rows, *equations) for equations in rows.normal_equations())
        return next(filter(None, solutions), None)


def _solved(
    rows: _CentredRows, gram: Floats, moments: Floats, squares: Floats
) -> tuple[Ints, Floats, Floats] | None:
    if (squares > _MOST_INFLATION * gram.diagonal()).any():
        return None
    spreads = np.sqrt(gram.diagonal())
    negligible = rows.negligible(spreads)
    varying = np.flatnonzero(spreads > negligible)
    scale = spreads[varying]
    if len(varying) < len(gram):
        gram = gram[np.ix_(varying, varying)]
    gram /= scale
    gram /= scale[:, None]
    chosen, factor = _cholesky_in_order(gram)
    factor *= scale
    kept, triangle = varying[chosen], columns_at(factor, chosen)
    inverse = invert_triangle(triangle)
    inflation = np.einsum("ij,ij->i", inverse, inverse) * squares[kept]
    if (inflation > _MOST_INFLATION).any() or (triangle.diagonal() <= negligible[kept]).any():
        return None
    if len(kept) < len(varying):
        # Squares cannot tell exact dependence from near dependence, but the rows can.
        skipped = np.delete(varying, chosen)
        unexplained = np.zeros((len(spreads), len(skipped)))
        unexplained[skipped, np.arange(len(skipped))] = 1
        unexplained[kept] = -inverse @ np.delete(factor, chosen, axis=1)
        if (rows.lengths(unexplained) > negligible[skipped]).any():
            return None
    return kept, triangle, moments[kept] @ inverse


def _cholesky_in_order(correlations: Floats) -> tuple[Ints, Floats]:
    """The columns with a clear pivot, and the factor's row for each of them."""
    factor, failed = scipy.linalg.lapack.dpotrf(correlations)
    if not failed and (np.square(factor.diagonal()) > _SUSPECT_PIVOT).all():
        return np.arange(len(factor)), factor
    factor = np.zeros(correlations.shape)
    chosen: list[int] = []
    for start in range(0, len(factor), _PANEL):
        stop_if_cancelled()
        earlier = factor[: len(chosen), start:]
        panel = correlations[start : start + _PANEL, start:] - earlier[:, :_PANEL].T @ earlier
        for at, column in enumerate(range(start, start + len(panel))):
            above = factor[len(earlier) : len(chosen), column:]
            row = panel[at, at:] - above[:, 0] @ above
            if row[0] > _SUSPECT_PIVOT:
                factor[len(chosen), column:] = row / np.sqrt(row[0])
                chosen.append(column)
    return np.array(chosen, dtype=np.int64), factor[: len(chosen)]


def _reduced(rows: _CentredRows) -> Floats:
    """The columns and then the outcome, rotated into no more rows than there are columns."""
    n_rows, n_columns = rows.x.shape
    reduced = np.empty((0, n_columns + 1))
    length = max(4 * n_columns, 1024)
    for start in range(0, n_rows, length):
        stop_if_cancelled()
        part = slice(start, start + length)
        reduced = np.vstack([reduced, np.column_stack([rows.block(part), rows.y[part]])])
        if len(reduced) > n_columns + 1:
            reduced = qr_triangle(reduced)
    return reduced


def _by_qr(rows: _CentredRows) -> tuple[Ints, Floats, Floats]:
    """The careful way, which never squares the columns."""
    reduced = _reduced(rows)
    with np.errstate(over="ignore"):
        negligible = rows.negligible(np.linalg.norm(reduced[:, :-1], axis=0))
    kept = _independent_in_order(reduced[:, :-1], negligible, int(rows.most_columns))
    triangle = qr_triangle(reduced[:, [*kept, -1]])[: len(kept)]
    return kept, triangle[:, :-1], triangle[:, -1]


def _independent_in_order(matrix: Floats, negligible: Floats, most: int) -> Ints:
    basis = np.empty((min(*matrix.shape, most), len(matrix)))
    kept: list[int] = []
    for position, column in enumerate(matrix.T):
        if len(kept) == len(basis):
            break
        stop_if_cancelled()
        earlier = basis[: len(kept)]
        left = column - (earlier @ column) @ earlier
        # One pass of Gram-Schmidt leaves rounding of the size of the whole column.
        left -= (earlier @ left) @ earlier
        length = np.linalg.norm(left)
        if length > negligible[position]:
            basis[len(kept)] = left / length
            kept.append(position)
    return np.array(kept, dtype=np.int64)


def _products(x: Floats, y: Floats) -> Products:
    sums, gram = np.zeros(x.shape[1] + 1), np.zeros((x.shape[1] + 1,) * 2)
    for rows in block_slices(*x.shape):
        block = x[rows]
        gram[:-1, :-1] += block.T @ block
        gram[-1, :-1] += y[rows] @ block
        sums[:-1] += np.ones(len(block)) @ block
    sums[-1], gram[-1, -1] = y.sum(), y @ y
    gram[:, -1] = gram[-1]
    return Products(sums, gram)
