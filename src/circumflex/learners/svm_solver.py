"""One SVM problem for many costs, on a kernel matrix or by libsvm.

On a matrix, the dual is solved by sequential minimal optimisation. Pairs are chosen by their
second-order gain (Fan, Chen and Lin 2005), and the stopping rule is libsvm's. Every cost starts
from zero, so that a fit never depends on the grid that it is part of.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.running import in_threads, note, stop_if_cancelled
from circumflex.core.state import require, require_array, storable
from circumflex.learners.compiled import inner_kernel, kernel_with
from circumflex.learners.lanes import N_LANES, in_lane, load, spread, store, where, whole_lanes
from circumflex.learners.matrices import Standardiser

KERNELS = ("linear", "radial", "polynomial")

_STRIP_ROWS = 128
_SIGMA_ROWS = 500
# exp(-60) is nothing beside the diagonal's 1, and smaller numbers slow the arithmetic.
_LEAST_EXPONENT = -60.0

#: The most that a kernel matrix may take: 11,585 distinct rows. Past it libsvm computes the
#: entries as it needs them, and caches this much of them.
MATRIX_BYTES = 512 * 2**20
#: libsvm's own cap, which scikit-learn lifts.
MAX_ITERATIONS = 10_000_000

_CELLS_PER_BLOCK = 250_000
# With many pairs of small classes, a call for each pair costs more than the matrix saves.
_MOST_PAIRS_PER_ROW = 1 / 4
_UNCONVERGED = "The SVM stopped at its iteration limit before converging. Try a smaller 'C'."

#: No pair's slopes may differ by more than this, where both could move.
TOLERANCE = 1e-3

_LEAST_CURVATURE = 1e-12
# Settled coefficients are set aside after this much work, or this many steps if that is more.
_CELLS_PER_ROUND, _LEAST_STEPS = 300_000, 50


@storable("svm_similarity")
@dataclass(frozen=True)
class Similarity:
    """`a.b`, `exp(-gamma |a - b|^2)` or `(gamma a.b + 1)^degree`."""

    kind: str
    gamma: float = 1.0
    degree: int = 1

    def between(self, left: Floats, right: Floats) -> Floats:
        """The similarity of every row of `left` to every row of `right`."""
        return self._finished(self._left_factor(left) @ self._right_factor(right).T)

    def weighted_sums(self, rows: Floats, vectors: Floats, weights: Floats) -> Floats:
        """`between(rows, vectors) @ weights`."""
        if self.kind == "linear":
            return rows @ (vectors.T @ weights)
        return self.between(rows, vectors) @ weights

    def matrix(self, rows: Floats, threads: int) -> Array:
        """`between(rows, rows)` in single precision, from its upper half, a strip at a time."""
        values = np.empty((len(rows), len(rows)), np.float32)
        left, right = self._left_factor(rows), self._right_factor(rows)
        # Rounding an exponent costs no more than rounding its result, and the rest is far quicker.
        working = np.float32 if self.kind == "radial" else np.float64

        def fill(low: int) -> None:
            high = low + _STRIP_ROWS
            strip = self._finished((left[low:high] @ right[low:].T).astype(working, copy=False))
            values[low:high, low:] = strip
            values[high:, low:high] = strip[:, _STRIP_ROWS:].T

        starts = range(0, len(rows), _STRIP_ROWS)
        list(in_threads([functools.partial(fill, low) for low in starts], threads))
        return values

    def largest(self, rows: Floats) -> float:
        """The largest similarity among `rows`, which is that of the longest to itself."""
        longest = rows[[np.einsum("ij,ij->i", rows, rows).argmax()]]
        return float(self.between(longest, longest)[0, 0])

    def libsvm_settings(self) -> dict[str, object]:
        name = {"linear": "linear", "radial": "rbf", "polynomial": "poly"}[self.kind]
        return {"kernel": name, "gamma": self.gamma, "degree": self.degree, "coef0": 1.0}

    def check_state(self) -> None:
        require(self.kind in KERNELS and isinstance(self.gamma, float), "the kernel")
        require(isinstance(self.degree, int) and 1 <= self.degree <= 100, "the degree")

    def _left_factor(self, rows: Floats) -> Floats:
        """With more columns, so that one product also adds in the rows' own terms."""
        if self.kind != "radial":
            return self.gamma * rows
        own = -self.gamma * np.einsum("ij,ij->i", rows, rows)
        return np.column_stack([2 * self.gamma * rows, own, np.ones(len(rows))])

    def _right_factor(self, rows: Floats) -> Floats:
        if self.kind != "radial":
            return rows
        own = -self.gamma * np.einsum("ij,ij->i", rows, rows)
        return np.column_stack([rows, np.ones(len(rows)), own])

    def _finished(self, products: Array) -> Array:
        if self.kind == "radial":
            return np.exp(np.clip(products, _LEAST_EXPONENT, 0, out=products), out=products)
        if self.kind == "polynomial":
            products += 1
            with np.errstate(over="ignore"):
                return _whole_power(products, self.degree)
        return products


def _whole_power(base: Floats, exponent: int) -> Floats:
    # numpy's power calls pow() for each cell, which is many times slower.
    result = base
    for _ in range(exponent - 1):
        result = result * base
    return result


def sigma_range(x: Floats) -> tuple[float, float]:
    """The reciprocals of the 0.9 and 0.1 quantiles of squared distance between scaled rows.

    Any `sigma` between them tends to work (Caputo and others, 2002). It uses all pairs of a
    fixed sample of the rows, leaving out pairs of equal rows.
    """
    sample = np.random.default_rng(0).permutation(len(x))[:_SIGMA_ROWS]
    scores = Standardiser.of(x, ddof=1).apply(x[sample])
    products = scores @ scores.T
    lengths = np.diag(products)[:, None] + np.diag(products)
    squares = lengths - 2 * products
    apart = squares[np.triu(squares > 1e-12 * lengths, 1)]
    if not len(apart):
        return 1.0, 1.0
    near, far = np.quantile(apart, [0.1, 0.9])
    return float(1 / far), float(1 / near)


def estimate_sigma(x: Floats) -> float:
    """The middle of `sigma_range`, as caret takes it."""
    return sum(sigma_range(x)) / 2


@storable("svm_machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """Support vectors and their coefficients, laid out as libsvm does.

    The vectors are grouped by class, `sizes` of each of `classes`, and each has a coefficient
    against every other class. There is one intercept per pair of classes, in the order of
    `np.triu_indices`. Regression has no classes, and one group, coefficient and intercept.
    """

    similarity: Similarity
    vectors: Floats
    coefficients: Floats
    intercepts: Floats
    classes: Ints
    sizes: Ints

    def decide(self, scores: Floats) -> Floats:
        """(rows, pairs) decision values, positive for a pair's first class."""
        return np.concatenate([decisions for _, decisions in self.decide_in_blocks(scores)])

    def decide_in_blocks(self, scores: Floats) -> Iterator[tuple[slice, Floats]]:
        """As `decide`, for a few rows at a time."""
        groups = np.cumsum(self.sizes)[:-1]
        vectors, weights = np.split(self.vectors, groups), np.split(self.coefficients, groups)
        first, second = np.triu_indices(len(self.classes), 1)
        widest = max(0 if self.similarity.kind == "linear" else len(self.vectors), 1)
        step = max(_CELLS_PER_BLOCK // max(widest, len(self.classes) ** 2), 16)
        for low in range(0, max(len(scores), 1), step):
            stop_if_cancelled()
            rows, by_class = slice(low, low + step), zip(vectors, weights, strict=True)
            sums = np.stack([self.similarity.weighted_sums(scores[rows], *g) for g in by_class], 1)
            if len(self.classes):
                yield rows, sums[:, first, second - 1] + sums[:, second, first] + self.intercepts
            else:
                yield rows, sums[:, 0] + self.intercepts

    def check_state(self) -> None:
        n_classes, n_vectors = len(self.classes), len(self.vectors)
        n_against, n_pairs = (n_classes - 1, math.comb(n_classes, 2)) if n_classes else (1, 1)
        require_array(self.classes, np.int64, (n_classes,), "the classes")
        require_array(self.sizes, np.int64, (max(n_classes, 1),), "the sizes")
        require((self.sizes >= 0).all() and self.sizes.sum() == n_vectors, "the sizes")
        require_array(self.vectors, np.float64, (n_vectors, None), "the support vectors")
        require_array(self.coefficients, np.float64, (n_vectors, n_against), "the coefficients")
        require_array(self.intercepts, np.float64, (n_pairs,), "the intercepts")


@dataclass(frozen=True, eq=False)
class Problem:
    """Distinct training rows and their copies. A row's bound is the cost times its copies.

    `epsilon` is None for classification. `matrix` is None where it would not fit or pay.
    """

    similarity: Similarity
    points: Floats
    targets: Array
    copies: Ints
    epsilon: float | None
    matrix: Array | None

    def solve(self, cost: float) -> Machine:
        stop_if_cancelled()
        rows = np.flatnonzero(self.copies)
        regression = self.epsilon is not None
        classes = np.empty(0, np.int64) if regression else np.unique(self.targets[rows])
        if self.matrix is None and len(classes) != 1:
            table, intercepts = self._by_libsvm(rows, cost, len(classes))
        elif regression:
            table, intercepts = self._regression(rows, cost)
        else:
            table, intercepts = self._one_against_one(rows, cost, classes)
        support = np.flatnonzero(table.any(axis=1))
        groups = np.searchsorted(classes, self.targets[support])
        support = support[np.argsort(groups, kind="stable")]
        sizes = np.bincount(groups, minlength=max(len(classes), 1))
        vectors = self.points[support]
        return Machine(self.similarity, vectors, table[support], intercepts, classes, sizes)

    def _regression(self, rows: Ints, cost: float) -> tuple[Floats, Floats]:
        """Each point's coefficient, and the intercept. A row pulls up, or down, from its margin."""
        rows, signs = np.tile(rows, 2), np.repeat([1.0, -1.0], len(rows))
        targets = self.targets[rows] - signs * (self.epsilon or 0.0)
        coefficients, intercept = self._dual(rows, targets, signs * cost)
        table = np.bincount(rows, coefficients, len(self.points)).astype(np.float64)
        return table[:, None], np.array([intercept])

    def _one_against_one(self, rows: Ints, cost: float, classes: Ints) -> tuple[Floats, Floats]:
        """Each point's coefficient against every other class, and each pair's intercept."""
        members = [rows[self.targets[rows] == label] for label in classes]
        table, intercepts = np.zeros((len(self.points), len(classes) - 1)), []
        for first, second in itertools.combinations(range(len(classes)), 2):
            both = np.sort(np.concatenate([members[first], members[second]]))
            is_first = self.targets[both] == classes[first]
            signs = np.where(is_first, 1.0, -1.0)
            coefficients, intercept = self._dual(both, signs, signs * cost)
            table[both, np.where(is_first, second - 1, first)] = coefficients
            intercepts.append(intercept)
        return table, np.array(intercepts, np.float64)

    def _dual(self, rows: Ints, targets: Floats, costs: Floats) -> tuple[Floats, float]:
        assert self.matrix is not None
        dual = solve_dual(self.matrix, rows, targets, costs * self.copies[rows], MAX_ITERATIONS)
        if not dual.converged:
            note(_UNCONVERGED)
        return dual.coefficients, dual.intercept

    def _by_libsvm(self, rows: Ints, cost: float, n_classes: int) -> tuple[Floats, Floats]:
        settings = {"C": cost, "max_iter": MAX_ITERATIONS, "cache_size": MATRIX_BYTES / 2**20}
        fit = _Classifier() if n_classes else _Regressor(epsilon=self.epsilon)
        fit.set_params(**settings, **self.similarity.libsvm_settings())
        with config_context(assume_finite=True, skip_parameter_validation=True):
            fit.fit(self.points[rows], self.targets[rows], self.copies[rows])
        # scikit-learn turns libsvm's signs round when there are two classes.
        sign = -1.0 if n_classes == 2 else 1.0
        table = np.zeros((len(self.points), len(fit.dual_coef_)))
        table[rows[fit.support_]] = sign * fit.dual_coef_.T
        return table, sign * fit.intercept_


def distinct_problem(
    similarity: Similarity, scores: Floats, targets: Array, epsilon: float | None, threads: int
) -> tuple[Problem, Ints]:
    """The problem of these rows, with equal rows merged, and each row's place in it."""
    # Kernel values are held in single precision.
    if not similarity.largest(scores) < np.finfo(np.float32).max.item():
        raise CircumflexError("The kernel's values overflow. Lower 'degree' or 'scale'.")
    whole_rows = np.column_stack([scores, targets]) + 0.0
    as_bytes = whole_rows.view(np.dtype((np.void, whole_rows[0].nbytes))).ravel()
    _, firsts, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    # In order of appearance, so that the solver's path does not hang on the last bit.
    kept, places = np.unique(firsts[inverse], return_inverse=True)
    points = scores[kept]
    n_pairs = math.comb(len(np.unique(targets)), 2) if epsilon is None else 1
    pays = 4 * len(kept) ** 2 <= MATRIX_BYTES and n_pairs <= _MOST_PAIRS_PER_ROW * len(kept)
    matrix = similarity.matrix(points, threads) if pays else None
    return Problem(similarity, points, targets[kept], np.bincount(places), epsilon, matrix), places


class _NotesTheCap:
    """Takes the place of scikit-learn's warning, which a thread cannot catch safely."""

    fit_status_: int

    def _warn_from_fit_status(self) -> None:
        if self.fit_status_:
            note(_UNCONVERGED)


class _Classifier(_NotesTheCap, SVC):
    pass


class _Regressor(_NotesTheCap, SVR):
    pass


class Dual(NamedTuple):
    """A solution, whose `coefficients` sum to zero."""

    coefficients: Floats
    converged: bool
    intercept: float


def solve_dual(matrix: Array, rows: Ints, targets: Floats, bounds: Floats, most_steps: int) -> Dual:
    """Maximise `targets @ b - b @ K @ b / 2`, where each of b lies between 0 and its bound.

    K is `matrix` at `rows`, which may repeat. The matrix is in single precision, as libsvm's is.
    """
    # Coefficients that cannot move fill up the last lanes.
    n_rows, padding = len(rows), (0, whole_lanes(len(rows) + 1) - len(rows))
    rows = np.pad(rows.astype(np.uint32), padding)
    targets, bounds = np.pad(targets, padding), np.pad(bounds, padding)
    low, high = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    limits = np.array([low, high, matrix.diagonal()[rows]])
    coefficients, slopes = np.zeros(len(rows)), targets.astype(np.float64)
    # What was set aside may have become unsettled, so it is looked at again as the end nears.
    tolerance = 10 * TOLERANCE
    while True:
        top, bottom = _extremes(coefficients, slopes, limits)
        if top - bottom < TOLERANCE or most_steps <= 0:
            break
        before = coefficients.copy()
        most_steps -= _descend(matrix, rows, coefficients, slopes, limits, tolerance, most_steps)
        falls = np.zeros(len(matrix))
        _add_lines(matrix, rows, coefficients - before, falls)
        slopes -= falls[rows]
        tolerance = TOLERANCE * (1 - 1e-6)
    free = (low < coefficients) & (coefficients < high)
    intercept = slopes[free].mean() if free.any() else (top + bottom) / 2
    return Dual(coefficients[:n_rows], top - bottom < TOLERANCE, float(intercept))


def _extremes(coefficients: Floats, slopes: Floats, limits: Floats) -> tuple[float, float]:
    """The greatest slope of those that can rise, and the least of those that can fall."""
    top = np.where(coefficients < limits[1], slopes, -np.inf).max()
    return float(top), float(np.where(coefficients > limits[0], slopes, np.inf).min())


def _descend(
    matrix: Array,
    rows: Array,
    coefficients: Floats,
    slopes: Floats,
    limits: Floats,
    tolerance: float,
    most_steps: int,
) -> int:
    """Improve `coefficients` on a shrinking set until that is settled, and count the steps."""
    active, own, slopes, taken = np.arange(len(rows)), coefficients.copy(), slopes.copy(), 0
    while True:
        stop_if_cancelled()
        allowed = min(max(_CELLS_PER_ROUND // len(own), _LEAST_STEPS), most_steps - taken)
        lines = np.zeros((2, len(rows)))
        steps = _step(matrix, rows, own, slopes, limits, lines, tolerance, allowed)
        coefficients[active], taken = own, taken + steps
        if steps < allowed or taken == most_steps:
            return max(taken, 1)
        top, bottom = _extremes(own, slopes, limits)
        if top - bottom < tolerance:
            return taken
        may_rise, may_fall = own < limits[1], own > limits[0]
        kept = np.flatnonzero((may_rise & (slopes >= bottom)) | (may_fall & (slopes <= top)))
        kept = np.append(kept, [len(own) - 1] * (whole_lanes(len(kept) + 1) - len(kept)))
        active, rows, own, slopes = active[kept], rows[kept], own[kept], slopes[kept]
        limits = limits.take(kept, axis=1)


@inner_kernel
def _greatest(values: Any, firsts: Any) -> tuple[float, int]:
    """The greatest of each lane's greatest, and its place. Of equals, the earliest wins."""
    best, place = -np.inf, 0
    for lane in range(N_LANES):
        value, own = in_lane(values, lane), in_lane(firsts, lane) + lane
        if value > best or (value == best and own < place):
            best, place = value, own
    return best, place


@kernel_with(allocates=False)
def _step(
    matrix: Array,
    rows: Array,
    coefficients: Floats,
    slopes: Floats,
    limits: Floats,
    lines: Floats,
    tolerance: float,
    n_steps: int,
) -> int:
    """Move up to `n_steps` pairs, and say how many. `limits` is lows, highs and the diagonal.

    `lines` is zeroed room for a pair's kernel values. The rows fill whole lanes.
    """
    low, high, diagonal, risen, fallen = limits[0], limits[1], limits[2], lines[0], lines[1]
    length = 0.0
    for step in range(n_steps + 1):
        best, firsts = spread(-np.inf), spread(0)
        for first in range(0, len(rows), N_LANES):
            slope = load(slopes, first) - (load(risen, first) - load(fallen, first)) * length
            store(slopes, first, slope)
            slope = where(load(coefficients, first) < load(high, first), slope, -np.inf)
            best, firsts = where(slope > best, slope, best), where(slope > best, first, firsts)
        top, rising = _greatest(best, firsts)
        if step == n_steps or top == -np.inf:
            return step
        own, line = diagonal[rising], matrix[rows[rising]]
        for i in range(len(rows)):
            risen[i] = line[rows[i]]
        best = widest = spread(0.0)
        for first in range(0, len(rows), N_LANES):
            excess = spread(top) - load(slopes, first)
            may_fall = load(coefficients, first) > load(low, first)
            excess = where(may_fall, where(excess > 0.0, excess, 0.0), 0.0)
            curvatures = load(diagonal, first) + own - load(risen, first) * 2.0
            curvatures = where(curvatures > _LEAST_CURVATURE, curvatures, _LEAST_CURVATURE)
            gain, widest = excess * excess / curvatures, where(excess > widest, excess, widest)
            best, firsts = where(gain > best, gain, best), where(gain > best, first, firsts)
        if not _greatest(widest, firsts)[0] >= tolerance:
            return step
        falling = _greatest(best, firsts)[1]
        line = matrix[rows[falling]]
        for i in range(len(rows)):
            fallen[i] = line[rows[i]]
        curvature = own + diagonal[falling] - 2.0 * risen[falling]
        length = top - slopes[falling]
        length /= curvature if curvature > _LEAST_CURVATURE else _LEAST_CURVATURE
        above, below = high[rising] - coefficients[rising], coefficients[falling] - low[falling]
        length = length if length < above else above
        length = length if length < below else below
        # One that reaches its bound must sit on it exactly.
        coefficients[rising] = high[rising] if length == above else coefficients[rising] + length
        coefficients[falling] = low[falling] if length == below else coefficients[falling] - length
    return n_steps


@kernel_with(allocates=False)
def _add_lines(matrix: Array, rows: Array, weights: Floats, totals: Floats) -> None:
    """`totals += weights @ matrix[rows]`, in double precision."""
    for at in range(len(rows)):
        if weights[at] != 0:
            line, weight = matrix[rows[at]], weights[at]
            for i in range(len(totals)):
                totals[i] += weight * line[i]
