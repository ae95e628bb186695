"""The method `pam`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.centroids import CentroidClassifier, Centroids

# caret's grid leaves out the two ends of 30 evenly spaced thresholds.
_MARGIN = 1 / 29


class Pam(Method):
    """Nearest shrunken centroids, for tables with many more columns than rows.

    Each class's mean is shrunk towards the overall mean, and a column in which no class then
    differs is left out. The default grid spreads `threshold` between 0 and the value that leaves
    out every column, and one fit serves them all. The median of the columns' spreads is added to
    each, so scale columns whose units differ. Importance is how far the shrunken means lie apart.
    """

    name, label = "pam", "Nearest shrunken centroids"
    tasks = CLASSIFICATION
    parameters = (Parameter("threshold", 1.0, "Shrinkage, in standard errors", float, low=0),)
    shared = ("threshold",)
    needs_scaling = additive = True

    def build(self, params: Params, task: Task) -> CentroidClassifier:
        return CentroidClassifier(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            threshold=(_largest(data) * np.linspace(_MARGIN, 1 - _MARGIN, length)).tolist()
        )

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"threshold": Range(0.0, _largest(data) or 1.0)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (-params["threshold"],)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        centroids = Centroids(train)
        models = (CentroidClassifier(**params).shrink(centroids) for params in candidates)
        return Prediction.stack([model.predict_dataset(test) for model in models])


def _largest(data: Dataset) -> float:
    return float(np.abs(Centroids(data).scores).max())
