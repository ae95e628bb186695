"""Gradient boosting: `gbm`, `lightgbm`, `ebm`, `xgbTree` and `catboost`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, Method, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import OutcomeKind
from circumflex.learners.base import Learner
from circumflex.learners.boosting import gbm, with_catboost, with_lightgbm, with_xgboost
from circumflex.learners.boosting.base import FOR_CLASSES, BoostedTrees, check_objective
from circumflex.learners.boosting.libraries import import_library
from circumflex.methods.base import LearnerMethod

# Leaves, extra_trees and rows in a leaf. Each does well on tables where those before it do not.
_LIGHTGBM_CANDIDATES = (
    (16, False, 10),
    (16, True, 5),
    (4, False, 20),
    (48, False, 5),
    (48, True, 5),
    (2, False, 20),
    (128, False, 20),
    (6, True, 10),
    (8, False, 50),
    (128, True, 5),
)


class _Boosted(LearnerMethod):
    """A method whose one `shared` parameter is its number of rounds."""

    weights = missing_values = monotone = True

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        (rounds,) = self.shared
        longest = max(candidates, key=lambda params: params[rounds] or 0)
        model: BoostedTrees = self.build(longest, train.outcome.task).fit_dataset(train, options)
        return model.predict_stages(test, [each[rounds] or model.n_rounds_ for each in candidates])


class Gbm(_Boosted):
    """Stochastic gradient boosting with the parameters of R's gbm. The
    default grid crosses 50, 100, 150... trees with 1, 2, 3... splits in each, and one fit serves
    every `n_trees`. Importance is relative influence, a column's share of the gain from all
    splits; where a category has several indicators it is held-out permutation, since levels alone
    would raise that share. Unlike R, it bins each column into at most 255 values, and it sends
    missing values to the better side of a split rather than to a third branch; one in a column
    that had none in training counts as the median. Splits for classes weigh the loss's curvature,
    and no leaf moves the log-odds by more than 5 times `shrinkage`, so a rare class cannot make it
    diverge. With too few rows for `n_min_obs_in_node`, where R stops, it lowers that and says so.
    """

    name = "gbm"
    label = "Stochastic Gradient Boosting"
    learners = gbm.BoostingClassifier, gbm.BoostingRegressor
    search_space = {
        "n_trees": Range(1, 5000),
        "interaction_depth": Range(1, 10),
        "shrinkage": Range(0.001, 0.6),
        "n_min_obs_in_node": Range(5, 25),
    }
    simplest_by = ("n_trees", "interaction_depth", "shrinkage", "-n_min_obs_in_node")
    shared = ("n_trees",)
    sparse = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            n_trees=range(50, 50 * length + 1, 50),
            interaction_depth=range(1, length + 1),
            shrinkage=[0.1],
            n_min_obs_in_node=[10],
        )


class _EarlyStopped(_Boosted):
    """A booster that can find its own number of rounds."""

    categories = offset = True

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        if (objective := fixed.get("objective")) is None:
            return self.tasks
        return CLASSIFICATION if objective in FOR_CLASSES else ("regression",)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        """The rounds come first, and a fit that stops early counts as the longest."""
        (rounds,) = self.shared
        return params[rounds] or math.inf, *super().complexity(params)

    def check(self, data: Dataset, params: Params) -> None:
        import_library(self.package)
        check_objective(data, params["objective"])

    def fit_key(self, params: Params) -> Params:
        (rounds,) = self.shared
        return super().fit_key(params) | {"stops_early": params.get(rounds) is None}

    def refit_params(self, params: Params, reports: Sequence[Params]) -> Params:
        """The resamples' mean number of rounds; a given number, unless time cut them short."""
        (rounds,) = self.shared
        found = [report["rounds"] for report in reports if report.get("rounds")]
        if not found:
            return params
        return params | {rounds: min(round(statistics.fmean(found)), params[rounds] or math.inf)}


class Lightgbm(_EarlyStopped):
    """LightGBM, under its own parameters. It splits categories by sets of levels, and learns where
    missing values go. Each fit stops early, by rows set aside from its training rows, and the final
    model grows the resamples' mean number of rounds on all the rows. The default grid tries trees
    of 16 leaves, the same with random cuts, and trees of 4; `tune_length` takes it up to ten
    candidates. Importance is held-out permutation. See [Boosting](boosting.md).
    """

    name = package = "lightgbm"
    label = "LightGBM"
    learners: ClassVar[Sequence[type[Learner]]] = (
        with_lightgbm.LightGbmClassifier,
        with_lightgbm.LightGbmRegressor,
    )
    simplest_by = ("num_leaves",)
    shared = ("num_iterations",)
    tasks = (*Method.tasks, "quantiles")
    sparse = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        largest_leaf = max(2, len(data) // 20)
        return [
            {
                "num_leaves": leaves,
                "extra_trees": extra,
                "min_data_in_leaf": min(rows, largest_leaf),
            }
            for leaves, extra, rows in _LIGHTGBM_CANDIDATES[:length]
        ]

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        ranges: Ranges = {
            "learning_rate": Range(0.02, 0.15, log=True),
            "num_leaves": Range(3, int(np.clip(len(data) // 20, 8, 256)), log=True),
            "min_data_in_leaf": Range(2, int(np.clip(len(data) // 20, 4, 100)), log=True),
            "feature_fraction": Range(0.3, 1.0),
            "bagging_fraction": Range(0.6, 1.0),
            "lambda_l2": Range(0.01, 30.0, log=True),
            "extra_trees": [False, True],
        }
        if data.n_levels.max(initial=0) > 4:
            ranges["cat_smooth"] = Range(1.0, 100.0, log=True)
        return ranges


class Ebm(Lightgbm):
    """An additive model, boosted one column at a time, as an explainable boosting machine without
    pairs is. caret has no such method. It is `lightgbm` with small trees that each read one column,
    so it is a sum of curves, and `effect` shows all that a column does. For classes and counts they
    add on the scale of the log-odds or the log. The default grid tries random cuts, which give
    smoother curves, and the best cuts, which find sharp steps. Importance is held-out permutation.
    """

    name, label = "ebm", "Boosted additive model"
    learners = with_lightgbm.BoostedCurvesClassifier, with_lightgbm.BoostedCurvesRegressor

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(extra_trees=[True, False][:length])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return super().ranges(data, fixed) | {"num_leaves": Range(2, 6)}


class XgbTree(_EarlyStopped):
    """XGBoost, with caret's parameters and default grid. It needs the extra `xgboost`. One fit
    serves every `nrounds`, and with `params={"nrounds": None}` it stops early as `lightgbm` does.
    Unlike caret, it splits categories by sets of levels, and importance is held-out permutation.
    """

    name, package = "xgbTree", "xgboost"
    label = "eXtreme Gradient Boosting"
    learners = with_xgboost.XgBoostClassifier, with_xgboost.XgBoostRegressor
    search_space = {
        "max_depth": Range(1, 10),
        "eta": Range(0.02, 0.4, log=True),
        "colsample_bytree": Range(0.3, 1.0),
        "min_child_weight": Range(0.1, 20.0, log=True),
        "subsample": Range(0.5, 1.0),
    }
    simplest_by = ("max_depth", "eta", "-gamma")
    shared = ("nrounds",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(
            nrounds=range(50, 50 * length + 1, 50),
            max_depth=range(1, length + 1),
            eta=[0.3, 0.4],
            gamma=[0.0],
            colsample_bytree=[0.6, 0.8],
            min_child_weight=[1.0],
            subsample=np.linspace(0.5, 1, length).tolist(),
        )


class Catboost(_EarlyStopped):
    """CatBoost, under its own parameters. It needs the extra `catboost`. It stops early as
    `lightgbm` does, and the default grid tries depths of 4, 6 and 8. It reads each category by
    ordered target statistics, and does not combine categories. Importance is held-out permutation.
    """

    name = package = "catboost"
    label = "CatBoost"
    learners = with_catboost.CatBoostClassifier, with_catboost.CatBoostRegressor
    search_space = {
        "learning_rate": Range(0.03, 0.2, log=True),
        "depth": Range(3, 8),
        "l2_leaf_reg": Range(0.5, 30.0, log=True),
        "rsm": Range(0.3, 1.0),
    }
    simplest_by = ("depth",)
    shared = ("iterations",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(depth=[6, 4, 8, 3, 5, 7, 2, 9, 1, 10][:length])
