"""The method `cforest`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.trees.inference_forest import (
    InferenceForest,
    InferenceForestClassifier,
    InferenceForestRegressor,
    pool_leaves,
)
from circumflex.methods.forests import mtry_values


class Cforest(Method):
    """A forest of conditional inference trees, as caret has R's party grow it: each tree has a
    bootstrap sample, and a test picks each split's predictor among `mtry`, if any has a statistic
    over 1.28. The default grid takes `mtry` from 2 to all the predictors. A category is one
    predictor, so a larger `mtry`, as a caret formula's indicators allow, means them all. Missing
    values and weights are taken as in `ctree`. Importance is by held-out permutation.
    """

    name, label = "cforest", "Conditional inference forest"
    parameters = (
        Parameter("mtry", 5, "Number of predictors tested at each split", int, low=1),
        Parameter("n_trees", 500, "Number of trees", int, low=1, high=1_000_000),
        Parameter("min_split", 20, "Fewest rows in a node to split", int, low=1),
        Parameter("min_bucket", 7, "Fewest rows in a leaf", int, low=1),
    )
    weights = missing_values = categories = True

    def build(self, params: Params, task: Task) -> InferenceForest:
        regresses = task == "regression"
        return (InferenceForestRegressor if regresses else InferenceForestClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(mtry=mtry_values(data, length))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"mtry": Range(1, data.n_columns)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["mtry"], -params["min_bucket"], -params["min_split"], params["n_trees"]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        # Trees answer as they are grown, so a resample never holds the whole forest.
        forests = (self.build(params, train.outcome.task) for params in candidates)
        return Prediction.stack([pool_leaves(f.grow(train, options.seed), test) for f in forests])
