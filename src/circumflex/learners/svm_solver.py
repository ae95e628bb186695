"""One SVM problem for many costs, on a kernel matrix or by libsvm."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.svm_dual import solve_dual
from circumflex.learners.svm_similarity import Similarity

#: The most that a kernel matrix may take: 11,585 distinct rows. Past it libsvm computes the
#: entries as it needs them, and caches this much of them.
MATRIX_BYTES = 512 * 2**20
#: libsvm's own cap, which scikit-learn lifts.
MAX_ITERATIONS = 10_000_000

_CELLS_PER_BLOCK = 250_000
# With many pairs of small classes, a call for each pair costs more than the matrix saves.
_MOST_PAIRS_PER_ROW = 1 / 4
_UNCONVERGED = "The SVM stopped at its iteration limit before converging. Try a smaller 'C'."


@storable("svm_machine")
@dataclass(frozen=True, eq=False)
class Machine:
    """Support vectors and their coefficients, laid out as libsvm does.

    The vectors are grouped by class, `sizes` of each of `classes`, and each has a coefficient
    against every other class. There is one intercept per pair of classes, in the order of
    `pairs`. Regression has no classes, one group, one coefficient and one intercept.
    """

    similarity: Similarity
    vectors: Floats
    coefficients: Floats
    intercepts: Floats
    classes: Ints
    sizes: Ints

    def pairs(self) -> tuple[Array, Array]:
        """The two positions in `classes` that each decision value is between."""
        first, second = np.triu_indices(len(self.classes), 1)
        return first, second

    def decide(self, scores: Floats) -> Floats:
        """(rows, pairs) decision values, positive for a pair's first class."""
        return np.concatenate(list(self.decide_in_blocks(scores)))

    def decide_in_blocks(self, scores: Floats) -> Iterator[Floats]:
        groups = np.cumsum(self.sizes)[:-1]
        vectors, weights = np.split(self.vectors, groups), np.split(self.coefficients, groups)
        first, second = self.pairs()
        widest = max(0 if self.similarity.kind == "linear" else len(self.vectors), 1)
        step = max(_CELLS_PER_BLOCK // max(widest, len(self.classes) ** 2), 16)
        for low in range(0, max(len(scores), 1), step):
            stop_if_cancelled()
            sums = np.stack(
                [
                    self.similarity.weighted_sums(scores[low : low + step], *group)
                    for group in zip(vectors, weights, strict=True)
                ],
                axis=1,
            )
            if len(self.classes):
                yield sums[:, first, second - 1] + sums[:, second, first] + self.intercepts
            else:
                yield sums[:, 0] + self.intercepts

    def check_state(self) -> None:
        n_classes = len(self.classes)
        require(isinstance(self.similarity, Similarity), "the kernel")
        for values in (self.vectors, self.coefficients, self.intercepts):
            require(values.dtype == np.float64, "the support vectors' type")
        require(self.classes.dtype == self.sizes.dtype == np.int64, "the classes' type")
        require(self.classes.ndim == 1 and self.vectors.ndim == 2, "the support vectors' shape")
        require(self.sizes.shape == (max(n_classes, 1),) and (self.sizes >= 0).all(), "the sizes")
        require(self.sizes.sum() == len(self.vectors), "the number of support vectors")
        against = n_classes - 1 if n_classes else 1
        require(self.coefficients.shape == (len(self.vectors), against), "the coefficients")
        n_pairs = n_classes * against // 2 if n_classes else 1
        require(self.intercepts.shape == (n_pairs,), "the intercepts")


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

    def with_copies(self, copies: Ints) -> Problem:
        """The problem of some of the rows, on the same kernel matrix."""
        return replace(self, copies=copies)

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


def pose(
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
