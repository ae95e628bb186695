"""Random forests: `rf`, `ranger` and `cforest`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count, listing
from circumflex.core.method import Method, Params, Range, Ranges, cross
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
from circumflex.learners.forest.survival import SurvivalForest
from circumflex.learners.trees.inference import (
    InferenceForestClassifier,
    InferenceForestRegressor,
    pool_leaves,
)
from circumflex.methods.base import LearnerMethod
from circumflex.outcomes.survival import COMPETING_RISKS, SURVIVAL


class _ForestMethod(LearnerMethod):
    simplest_by = ("mtry", "-min_node_size", "n_trees")
    shared = ("n_trees",)
    weights = True
    out_of_bag = True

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
        forest: Forest = self.build(candidates[0], train.outcome.task)
        return forest.growth(train, options).predict(
            test, [params["n_trees"] for params in candidates]
        )

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        forest: Forest = self.build(candidates[0], train.outcome.task)
        return forest.growth(train, options).predict(
            None, [params["n_trees"] for params in candidates]
        )


class Rf(_ForestMethod):
    """Breiman's random forest, as R's randomForest fits it: each tree votes for one class, and
    probabilities are the shares of the votes. The default grid takes `mtry` from 2 to all the
    columns; left out of a grid, it is their square root for classes and a third for numbers.
    A weight is a row's relative chance of being drawn for a tree. Importance is by
    permutation of each tree's out-of-bag rows. Unlike R, a tied vote goes to the first class.
    """

    name = "rf"
    label = "Random Forest"
    learners = ForestClassifier, ForestRegressor
    parameters = Forest.parameters("mtry", "min_node_size", "n_trees")

    def build(self, params: Params, task: Task) -> Any:
        return super().build(params | {"majority_votes": True}, task)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(mtry=_mtry_values(data, length))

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
    Under competing risks the scores are Gray's, and the curve is their cumulative incidence.
    For quantiles, each tree answers with one outcome drawn from the row's leaf.
    """

    name = "ranger"
    label = "Random Forest"
    learners = ForestClassifier, SurvivalForest, QuantileForest, ForestRegressor
    parameters = Forest.parameters("mtry", "split_rule", "min_node_size", "n_trees")
    tasks = (*Method.tasks, *SURVIVAL, *COMPETING_RISKS, "quantiles")

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        if train.outcome.task == "quantiles":
            # A quantile of the trees' answers cannot be summed up as the trees grow.
            return Method.predict_group(self, train, test, candidates, options)
        return super().predict_group(train, test, candidates, options)

    def predict_out_of_bag(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        if train.outcome.task == "quantiles":
            raise CircumflexError(f"Quantiles have no out-of-bag scores. Use {control_of('cv')}.")
        return super().predict_out_of_bag(train, candidates, options)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            mtry=_mtry_values(data, length),
            split_rule=split_rules(data),
            min_node_size=[default_node_size(data)],
        )

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {
            "mtry": Range(1, data.n_columns),
            "split_rule": list(split_rules(data)),
            "min_node_size": Range(1, min(20, len(data))),
        }


class Cforest(LearnerMethod):
    """A forest of conditional inference trees, as caret has R's party grow it: each tree has a
    bootstrap sample, and a test picks each split's predictor among `mtry`, if any has a statistic
    over 1.28. The default grid takes `mtry` from 2 to all the predictors. A category is one
    predictor, so a larger `mtry`, as a caret formula's indicators allow, means them all. Missing
    values and weights are taken as in `ctree`. Importance is by held-out permutation.
    """

    name, label = "cforest", "Conditional inference forest"
    learners = InferenceForestClassifier, InferenceForestRegressor
    simplest_by = ("mtry", "-min_bucket", "-min_split", "n_trees")
    weights = missing_values = categories = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(mtry=_mtry_values(data, length))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"mtry": Range(1, data.n_columns)}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        # Trees answer as they are grown, so a resample never holds the whole forest.
        forests = (self.build(params, train.outcome.task) for params in candidates)
        return Prediction.stack([pool_leaves(f.grow(train, options.seed), test) for f in forests])


def _mtry_values(data: Dataset, length: int) -> list[int]:
    """From 2 to all the columns: evenly, or geometrically from 500 columns on."""
    n_columns = data.n_columns
    if length == 1 or n_columns < 2:
        return [default_mtry(data)]
    if n_columns < 500:
        steps = np.linspace(2, n_columns, length)
    else:
        steps = np.geomspace(2, n_columns, length)
    return sorted({math.floor(step + 1e-9) for step in steps})
