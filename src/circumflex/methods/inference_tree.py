"""The method `ctree`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.trees.inference import (
    InferenceClassifier,
    InferenceRegressor,
    InferenceTree,
)


class Ctree(Method):
    """A conditional inference tree, as R's party grows it: a test picks each split's predictor.

    The default grid takes `min_criterion` from 0.99 down to 0.01, and one tree serves them all.
    It splits on categories as they are, and a row with a missing value goes with the majority.
    Weights count within each test, but unlike in R they do not add to its number of rows.
    Importance is by held-out permutation.
    """

    name, label = "ctree", "Conditional inference tree"
    parameters = (
        Parameter("min_criterion", 0.95, "What 1 - p must exceed for a split", float, 0, 1),
        Parameter("min_split", 20, "Fewest rows in a node to split", int, low=1),
        Parameter("min_bucket", 7, "Fewest rows in a leaf", int, low=1),
        Parameter("max_depth", 100, "Most splits between the root and a leaf", int, 1, 100),
    )
    shared = ("min_criterion",)
    weights = missing_values = categories = True

    def build(self, params: Params, task: Task) -> InferenceTree:
        return (InferenceRegressor if task == "regression" else InferenceClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(min_criterion=np.linspace(0.99, 0.01, length).round(10).tolist())

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"min_criterion": Range(0, 1)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return -params["min_criterion"], params["max_depth"], -params["min_bucket"]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        bars = [params["min_criterion"] for params in candidates]
        learner = self.build(candidates[0] | {"min_criterion": min(bars)}, train.outcome.task)
        return learner.grow(train).predict(test, bars)
