"""The method `knn`."""

from __future__ import annotations

from collections.abc import Sequence

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.learners.neighbours import (
    Neighbours,
    NeighboursClassifier,
    NeighboursRegressor,
    require_rows,
)
from circumflex.methods.base import LearnerMethod


class Knn(LearnerMethod):
    """The vote, or the mean, of the `k` nearest training rows by Euclidean distance.

    Centre and scale predictors whose units differ. The default grid is k = 5, 7, 9 and so on,
    or smaller odd numbers where that would pass half of the rows. One ordering of the neighbours
    serves every k. All rows tied with the k-th also count. caret breaks a tied vote at random;
    here it goes to the class whose voters are nearer, and then to the larger class. Importance
    is by held-out permutation.
    """

    name = "knn"
    label = "k-Nearest Neighbours"
    learners = NeighboursClassifier, NeighboursRegressor
    simplest_by = ("-k",)
    shared = ("k",)
    needs_scaling = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        largest = min(2 * length + 3, max(len(data) // 2, 1))
        return cross(k=range(1, largest + 1, 2)[-length:])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"k": Range(1, max(len(data) // 3, 1))}

    def check(self, data: Dataset, params: Params) -> None:
        require_rows(params["k"], len(data))

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        ks = [params["k"] for params in candidates]
        model: Neighbours = self.build({"k": max(ks)}, train.outcome.task).fit_dataset(
            train, options
        )
        return model.predict_each(test, ks, options.probabilities)
