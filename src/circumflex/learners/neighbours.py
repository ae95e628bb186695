"""k-nearest neighbours, with a rule for ties."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Parameter
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.neighbour_search import TIE_TOLERANCE, sweep
from circumflex.preprocess.nearest import shortlists

K = Parameter("k", 5, "Number of neighbours", int, low=1)

_CELLS_PER_CALL = 500_000_000


def require_rows(k: int, n_rows: int) -> None:
    if k > n_rows:
        raise CircumflexError(
            f"k = {k} is more than the number of training rows. Choose a smaller k."
            if n_rows > 1
            else "There is only one sample to train on, so k must be 1."
        )


def _runs(points: Floats, queries: Floats, k: int) -> Iterator[tuple[int, int, Ints, Ints]]:
    """The queries in runs that are short enough to interrupt, with their shortlists if any."""
    step = max(8, _CELLS_PER_CALL // (points.shape[1] * (len(points) + 20)))
    done, nothing = 0, np.empty(0, np.int64)
    for first, done, (asking, listed) in shortlists(points.T, queries, k, TIE_TOLERANCE):
        starts = np.searchsorted(asking, np.arange(done - first + 1))
        for low in range(first, done, step):
            yield low, min(low + step, done), starts[low - first :], listed
    for low in range(done, len(queries), step):
        yield low, min(low + step, len(queries)), nothing, nothing


class Neighbours(Learner):
    """The vote, or the mean, of the `k` nearest training rows and of all tied with the last."""

    holds_rows = "all of them, as neighbours"
    points_: Floats
    targets_: Floats
    copies_: Ints
    precedence_: Ints

    def __init__(self, k: int = 5) -> None:
        self.k = k

    def learn(self, data: Dataset, options: FitOptions) -> None:
        require_rows(K.check(self.k), len(data))
        distinct, copies = data.distinct()
        self.points_ = np.array(distinct.x.T, order="C")
        self.targets_ = distinct.y.astype(np.float64)
        self.copies_ = copies.astype(np.int64)
        self.precedence_ = np.empty(0, dtype=np.int64)
        if data.outcome.classes:
            # Size, then first appearance: neither depends on what a class is called.
            sizes = np.bincount(data.y, minlength=data.outcome.n_classes)
            first_rows = np.full(len(sizes), len(data) - 1)
            np.minimum.at(first_rows, data.y, np.arange(len(data)))
            self.precedence_ = (sizes * len(data) - first_rows).astype(np.int64)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_each(data, [self.k])[0]

    def predict_each(
        self, data: Dataset, ks: Sequence[int], probabilities: bool = True
    ) -> Prediction:
        """The predictions at each of `ks`, from one ordering of the neighbours."""
        ascending, positions = np.unique(np.array(ks, dtype=np.int64), return_inverse=True)
        n_classes = len(self.precedence_)
        with_shares = probabilities and n_classes > 0
        values = np.empty((len(ascending), len(data)))
        shares = np.empty((*values.shape, n_classes) if with_shares else (0, 0, 0))
        stored: tuple[Array, ...] = (self.points_, self.targets_, self.copies_, self.precedence_)
        *arrays, queries = (np.require(each, None, ["C", "W"]) for each in (*stored, data.x))
        points, targets, copies, precedence = arrays
        for first, last, starts, listed in _runs(points, queries, int(ascending[-1])):
            stop_if_cancelled()
            sweep(points, targets, copies, precedence, queries, ascending, first, last,
                  starts, listed, values, shares)  # fmt: skip
        found = Prediction(
            values.astype(np.int64) if n_classes else values, shares if with_shares else None
        )
        return found if np.array_equal(ascending, ks) else found[positions]

    def describe(self) -> str:
        heading = (
            f"{self.k}-nearest neighbour {self.outcome_.task} model\n"
            f"{count(int(self.copies_.sum()), 'training row')}, "
            f"{count(len(self.columns_), 'predictor')}"
        )
        if not self.outcome_.classes:
            return heading
        sizes = np.bincount(self.targets_.astype(np.intp), self.copies_, self.outcome_.n_classes)
        classes = zip(self.outcome_.classes, sizes, strict=True)
        return f"{heading}\nRows per class: " + ", ".join(f"{c} {n:,.0f}" for c, n in classes)

    def check_state(self) -> None:
        points, targets, copies = self.points_, self.targets_, self.copies_
        require(points.dtype == targets.dtype == np.float64, "the neighbours' type")
        require(copies.dtype == self.precedence_.dtype == np.int64, "the neighbours' counts")
        require(targets.ndim == 1 and copies.shape == targets.shape, "the neighbours' outcomes")
        require(points.shape == (len(self.columns_), len(targets)), "the neighbours' shape")
        require((copies >= 1).all() and 1 <= K.check(self.k) <= copies.sum(), "k")
        n_classes = self.outcome_.n_classes
        require(self.precedence_.shape == (n_classes,), "the classes' precedence")
        require(not n_classes or ((targets >= 0) & (targets < n_classes)).all(), "class codes")


@storable("knn_classifier")
class NeighboursClassifier(ClassifierMixin, Neighbours):
    """Classifies by the vote of the nearest rows.

    >>> model = NeighboursClassifier(k=1).fit([[0], [1], [5]], ["low", "low", "high"])
    >>> model.predict([[4]]).tolist()
    ['high']
    """


@storable("knn_regressor")
class NeighboursRegressor(RegressorMixin, Neighbours):
    """Predicts the mean of the nearest rows. Here two tie for nearest, so both count.

    >>> NeighboursRegressor(k=1).fit([[0], [2], [9]], [10, 20, 90]).predict([[1]]).tolist()
    [15.0]
    """
