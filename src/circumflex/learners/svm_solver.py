"""libsvm on one kernel matrix for many costs, and its answers as plain arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import CircumflexError
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.svm_similarity import Similarity

#: The most that a kernel matrix may take: 8,192 distinct rows. Past it libsvm computes the
#: entries as it needs them, and caches this much of them.
MATRIX_BYTES = 512 * 2**20
#: libsvm's own cap, which scikit-learn lifts.
MAX_ITERATIONS = 10_000_000

_CELLS_PER_BLOCK = 250_000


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

    `epsilon` is None for classification. `matrix` is None where it would not fit.
    """

    similarity: Similarity
    points: Floats
    targets: Array
    copies: Ints
    epsilon: float | None
    matrix: Floats | None

    def with_copies(self, copies: Ints) -> Problem:
        """The problem of some of the rows, on a part of the same kernel matrix."""
        kept = np.flatnonzero(copies)
        matrix = None if self.matrix is None else self.matrix[np.ix_(kept, kept)]
        points, targets = self.points[kept], self.targets[kept]
        return Problem(self.similarity, points, targets, copies[kept], self.epsilon, matrix)

    def solve(self, cost: float) -> Machine:
        stop_if_cancelled()
        if self.epsilon is not None:
            fit = self._fit(_Regressor, C=cost, epsilon=self.epsilon)
            no_classes = np.empty(0, np.int64)
            return self._machine(fit, 1.0, no_classes, [len(fit.support_)])
        classes = np.unique(self.targets)
        if len(classes) == 1:
            nothing = (self.points[:0].copy(), np.empty((0, 0)), np.empty(0))
            return Machine(self.similarity, *nothing, classes, np.zeros(1, np.int64))
        fit = self._fit(_Classifier, C=cost)
        # scikit-learn turns libsvm's signs round when there are two classes.
        return self._machine(fit, -1.0 if len(classes) == 2 else 1.0, classes, fit.n_support_)

    def _fit(self, estimator: Any, **settings: object) -> Any:
        if self.matrix is None:
            inputs, kernel = self.points, self.similarity.libsvm_settings()
        else:
            inputs, kernel = self.matrix, {"kernel": "precomputed"}
        limits = {"max_iter": MAX_ITERATIONS, "cache_size": MATRIX_BYTES / 2**20}
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return estimator(**settings, **kernel, **limits).fit(inputs, self.targets, self.copies)

    def _machine(self, fit: Any, sign: float, classes: Ints, sizes: Sequence[int]) -> Machine:
        return Machine(
            self.similarity,
            self.points[fit.support_],
            np.ascontiguousarray(sign * fit.dual_coef_.T),
            sign * fit.intercept_,
            classes,
            np.array(sizes, dtype=np.int64),
        )


def pose(
    similarity: Similarity, scores: Floats, targets: Array, epsilon: float | None, threads: int
) -> tuple[Problem, Ints]:
    """The problem of these rows, with equal rows merged, and each row's place in it."""
    # libsvm holds kernel values in single precision.
    if not similarity.largest(scores) < np.finfo(np.float32).max.item():
        raise CircumflexError("The kernel's values overflow. Lower 'degree' or 'scale'.")
    whole_rows = np.column_stack([scores, targets]) + 0.0
    as_bytes = whole_rows.view(np.dtype((np.void, whole_rows[0].nbytes))).ravel()
    _, firsts, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    # In order of appearance, so that the solver's path does not hang on the last bit.
    kept, places = np.unique(firsts[inverse], return_inverse=True)
    points = scores[kept]
    matrix = similarity.matrix(points, threads) if 8 * len(kept) ** 2 <= MATRIX_BYTES else None
    return Problem(similarity, points, targets[kept], np.bincount(places), epsilon, matrix), places


class _NotesTheCap:
    """Takes the place of scikit-learn's warning, which a thread cannot catch safely."""

    fit_status_: int

    def _warn_from_fit_status(self) -> None:
        if self.fit_status_:
            note("The SVM stopped at its iteration limit before converging. Try a smaller 'C'.")


class _Classifier(_NotesTheCap, SVC):
    pass


class _Regressor(_NotesTheCap, SVR):
    pass
