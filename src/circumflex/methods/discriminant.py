"""The methods `lda`, `qda`, `pam` and `naive_bayes`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.learners.discriminant import (
    CentroidClassifier,
    Centroids,
    LinearDiscriminant,
    QuadraticDiscriminant,
)
from circumflex.learners.naive_bayes import NaiveBayesClassifier
from circumflex.methods.base import LearnerMethod

# caret's grid leaves out the two ends of 30 evenly spaced thresholds.
_MARGIN = 1 / 29


class Lda(LearnerMethod):
    """Linear discriminant analysis, as R's MASS fits it, with nothing to tune.

    Collinear and constant columns are named, and do no harm. A column that varies only between
    the classes, where R stops, is used. Importance is by held-out permutation.
    """

    name, label = "lda", "Linear discriminant analysis"
    learners = (LinearDiscriminant,)
    additive = True
    tasks = CLASSIFICATION


class Qda(LearnerMethod):
    """Quadratic discriminant analysis, as R's MASS fits it, with nothing to tune.

    Each class needs more rows than there are columns, and no column that is constant or collinear
    within it. A refusal names the class and the columns. Importance is by held-out permutation.
    """

    name, label = "qda", "Quadratic discriminant analysis"
    learners = (QuadraticDiscriminant,)
    tasks = CLASSIFICATION

    def check(self, data: Dataset, params: Params) -> None:
        self.fit(data, params, FitOptions())


class NaiveBayes(LearnerMethod):
    """Naive Bayes (also `nb`), with normal or kernel densities. The default grid tries both.

    Categories stay categories, where caret's formula interface makes them indicator columns, and
    a missing value gives no evidence. A column that is constant within a class gets a thousandth
    of its overall spread there. Importance is by held-out permutation.
    """

    name, label = "naive_bayes", "Naive Bayes"
    learners = (NaiveBayesClassifier,)
    search_space = {
        "laplace": Range(0, 2),
        "use_kernel": [False, True],
        "adjust": Range(0.25, 4, log=True),
    }
    simplest_by = ("use_kernel", "-adjust", "-laplace")
    tasks = CLASSIFICATION
    missing_values = categories = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(laplace=[0.0], use_kernel=[False, True], adjust=[1.0])


class Pam(LearnerMethod):
    """Nearest shrunken centroids, for tables with many more columns than rows.

    Each class's mean is shrunk towards the overall mean, and a column in which no class then
    differs is left out. The default grid spreads `threshold` between 0 and the value that leaves
    out every column, and one fit serves them all. The median of the columns' spreads is added to
    each, so scale columns whose units differ. Importance is how far the shrunken means lie apart.
    """

    name, label = "pam", "Nearest shrunken centroids"
    learners = (CentroidClassifier,)
    simplest_by = ("-threshold",)
    tasks = CLASSIFICATION
    shared = ("threshold",)
    needs_scaling = additive = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        thresholds = _largest(data) * np.linspace(_MARGIN, 1 - _MARGIN, length)
        return cross(threshold=thresholds.tolist())

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"threshold": Range(0.0, _largest(data) or 1.0)}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        centroids = Centroids(train)
        models = (CentroidClassifier(**params).shrink(centroids) for params in candidates)
        return Prediction.stack([model.predict_dataset(test) for model in models])


def _largest(data: Dataset) -> float:
    return float(np.abs(Centroids(data).scores).max())
