"""Gradient boosting under the name of R's package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.boosting.estimators import Boosting, BoostingClassifier, BoostingRegressor
from circumflex.learners.boosting.libraries import import_library


class Gbm(Method):
    """Stochastic gradient boosting with the parameters of R's gbm, fitted by LightGBM. The
    default grid crosses 50, 100, 150... trees with 1, 2, 3... splits in each, and one fit serves
    every `n_trees`. Importance is relative influence, a column's share of the gain from all
    splits; where a category has several indicators it is held-out permutation, since levels alone
    would raise that share. Unlike R, it bins each column into at most 255 values, and it sends
    missing values to the better side of a split rather than to a third branch; a gap in a column
    that had none in training counts as the median. No leaf moves the log-odds by more than 5
    times `shrinkage`, so a rare class cannot make it diverge. With too few rows for
    `n_min_obs_in_node`, where R stops, it lowers that and says so.
    """

    name = "gbm"
    label = "Stochastic Gradient Boosting"
    parameters = (
        Parameter("n_trees", 100, "Number of boosting rounds", int, low=1, high=1_000_000),
        Parameter("interaction_depth", 1, "Number of splits in each tree", int, low=1, high=10_000),
        Parameter("shrinkage", 0.1, "Learning rate", float, above=0, high=1),
        Parameter("n_min_obs_in_node", 10, "Least number of rows in a leaf", int, low=1),
        Parameter("bag_fraction", 0.5, "Share of rows drawn for each tree", float, above=0, high=1),
    )
    shared = ("n_trees",)
    weights = True
    missing_values = True
    sparse = True

    def build(self, params: Params, task: Task) -> Boosting:
        return (BoostingClassifier if task == "classification" else BoostingRegressor)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            n_trees=range(50, 50 * length + 1, 50),
            interaction_depth=range(1, length + 1),
            shrinkage=[0.1],
            n_min_obs_in_node=[10],
        )

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {
            "n_trees": Range(1, 5000),
            "interaction_depth": Range(1, 10),
            "shrinkage": Range(0.001, 0.6),
            "n_min_obs_in_node": Range(5, 25),
        }

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (
            params["n_trees"],
            params["interaction_depth"],
            params["shrinkage"],
            -params["n_min_obs_in_node"],
        )

    def check(self, data: Dataset, params: Params) -> None:
        import_library("lightgbm")

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        stages = [params["n_trees"] for params in candidates]
        longest = self.build(candidates[0] | {"n_trees": max(stages)}, train.outcome.task)
        return longest.fit_dataset(train, options).predict_stages(test, stages)
