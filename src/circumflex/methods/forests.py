"""Random forests: `rf`, `ranger` and `cforest`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count, listing
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Task
from circumflex.learners.forest.estimators import (
    Forest,
    ForestClassifier,
    ForestRegressor,
    QuantileForest,
    default_mtry,
    default_node_size,
    split_rules,
)
from circumflex.learners.survival.forest import SurvivalForest
from circumflex.learners.trees.inference import (
    InferenceForest,
    InferenceForestClassifier,
    InferenceForestRegressor,
    pool_leaves,
)
from circumflex.outcomes.survival import SURVIVAL

_MTRY = Parameter("mtry", None, "Number of columns drawn at each split", int, low=1)
_N_TREES = Parameter("n_trees", 500, "Number of trees", int, low=1, high=1_000_000)
_NODE_SIZE = Parameter(
    "min_node_size",
    None,
    "Nodes with no more rows are not split: 1 for classes, 5 for numbers, 15 for survival",
    int,
    low=1,
)
_SPLIT_RULE = Parameter(
    "split_rule",
    None,
    "The best cut of each column (gini for classes, variance for numbers, logrank for survival), "
    "or a random one",
    str,
    choices=("gini", "variance", "logrank", "extratrees"),
)


def mtry_values(data: Dataset, length: int) -> list[int]:
    """From 2 to all the columns: evenly, or geometrically from 500 columns on."""
    n_columns = data.n_columns
    if length == 1 or n_columns < 2:
        return [default_mtry(data)]
    if n_columns < 500:
        steps = np.linspace(2, n_columns, length)
    else:
        steps = np.geomspace(2, n_columns, length)
    return sorted({math.floor(step + 1e-9) for step in steps})


class _ForestMethod(Method):
    shared = ("n_trees",)
    weights = True
    out_of_bag = True
    majority_votes = False

    def build(self, params: Params, task: Task) -> Forest | SurvivalForest:
        if task == "survival":
            return SurvivalForest(**params)
        learner = ForestClassifier if task == "classification" else ForestRegressor
        return learner(**params, majority_votes=self.majority_votes)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["mtry"] or 0, -(params["min_node_size"] or 0), params["n_trees"]

    def check(self, data: Dataset, params: Params) -> None:
        if (params["mtry"] or 0) > data.n_columns:
            raise CircumflexError(
                f"mtry is {params['mtry']}, but the model has {count(data.n_columns, 'column')}. "
                f"Choose an mtry of at most {data.n_columns}."
            )
        if params.get("split_rule") not in (None, *split_rules(data)):
            raise CircumflexError(
                f"The split_rule '{params['split_rule']}' is not for {data.outcome.task}. "
                f"Choose from {listing(split_rules(data))}."
            )

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        growth = self.build(candidates[0], train.outcome.task).growth(train, options)
        return growth.predict(test, [params["n_trees"] for params in candidates])

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        growth = self.build(candidates[0], train.outcome.task).growth(train, options)
        return growth.predict(None, [params["n_trees"] for params in candidates])


class Rf(_ForestMethod):
    """Breiman's random forest, as R's randomForest fits it: each tree votes for one class, and
    probabilities are the shares of the votes. The default grid takes `mtry` from 2 to all the
    columns; left out of a grid, it is their square root for classes and a third for numbers.
    A weight is a row's relative chance of being drawn for a tree. Importance is by
    permutation of each tree's out-of-bag rows. Unlike R, a tied vote goes to the first class.
    """

    name = "rf"
    label = "Random Forest"
    parameters = (_MTRY, _NODE_SIZE, _N_TREES)
    majority_votes = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(mtry=mtry_values(data, length))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"mtry": Range(1, data.n_columns)}


class Ranger(_ForestMethod):
    """A random forest, as R's ranger fits it, with the best cut of each drawn column or a
    random one (`extratrees`). The default grid crosses both rules with `mtry` from 2 to all the
    columns. A weight is a row's relative chance of being drawn for a tree, as ranger's
    `case.weights` is. Importance is by permutation of each tree's out-of-bag rows.
    Classes always come from a probability forest, which averages the leaves' class shares;
    caret grows one only when asked for probabilities. Left out of a grid, `mtry` is the square
    root of the columns for classes and a third for numbers, as in caret.

    For a time to an event, `logrank` splits by log-rank scores that are computed once, where ranger
    tests each node afresh. A row's curve is the Kaplan-Meier curve of those that share its leaves.
    For quantiles, each tree answers with one outcome drawn from the row's leaf.
    """

    name = "ranger"
    label = "Random Forest"
    parameters = (_MTRY, _SPLIT_RULE, _NODE_SIZE, _N_TREES)
    tasks = (*Method.tasks, *SURVIVAL, "quantiles")

    def build(self, params: Params, task: Task) -> Forest | SurvivalForest:
        return QuantileForest(**params) if task == "quantiles" else super().build(params, task)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        # A quantile of the trees' answers cannot be summed up as the trees grow.
        owner = Method if train.outcome.task == "quantiles" else _ForestMethod
        return owner.predict_group(self, train, test, candidates, options)

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        if train.outcome.task == "quantiles":
            raise CircumflexError(f"Quantiles have no out-of-bag scores. Use {control_of('cv')}.")
        return super().predict_out_of_bag(train, candidates, options)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            mtry=mtry_values(data, length),
            split_rule=split_rules(data),
            min_node_size=[default_node_size(data)],
        )

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {
            "mtry": Range(1, data.n_columns),
            "split_rule": list(split_rules(data)),
            "min_node_size": Range(1, min(20, len(data))),
        }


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
