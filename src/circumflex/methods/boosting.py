"""Gradient boosting: `gbm`, `lightgbm`, `xgbTree` and `catboost`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import OutcomeKind, Task
from circumflex.learners.boosting import with_catboost, with_lightgbm, with_xgboost
from circumflex.learners.boosting.base import (
    ADDITIVE,
    FOR_CLASSES,
    MULTIPLICATIVE,
    EarlyStopping,
    check_objective,
)
from circumflex.learners.boosting.libraries import import_library
from circumflex.learners.boosting.with_lightgbm import (
    Boosting,
    BoostingClassifier,
    BoostingRegressor,
)

_MOST_ROUNDS = 1_000_000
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

_ROUNDS = ("Number of rounds; without it, they stop early", int, {"low": 1, "high": _MOST_ROUNDS})
_SHARE = {"above": 0, "high": 1}
_NOT_NEGATIVE = {"low": 0}


class Gbm(Method):
    """Stochastic gradient boosting with the parameters of R's gbm, fitted by LightGBM. The
    default grid crosses 50, 100, 150... trees with 1, 2, 3... splits in each, and one fit serves
    every `n_trees`. Importance is relative influence, a column's share of the gain from all
    splits; where a category has several indicators it is held-out permutation, since levels alone
    would raise that share. Unlike R, it bins each column into at most 255 values, and it sends
    missing values to the better side of a split rather than to a third branch; one in a column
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


def _declare(estimator: type[EarlyStopping], **meanings: tuple[Any, ...]) -> tuple[Parameter, ...]:
    """Parameters from their meanings, kinds and bounds, with the estimator's defaults."""
    return tuple(
        Parameter(name, getattr(estimator, name), meaning, kind, **bounds)
        for name, (meaning, kind, bounds) in meanings.items()
    )


def _stopping(objectives: Iterable[str]) -> dict[str, tuple[Any, ...]]:
    choices = tuple(objectives)
    power = ("From 1 (Poisson) towards 2 (gamma)", float, {"low": 1, "high": 1.999})
    return {
        "objective": ("The loss", str, {"choices": choices}),
        **({"tweedie_variance_power": power} if "tweedie" in choices else {}),
        "early_stopping_rounds": ("Rounds without a gain before it stops", int, {"low": 1}),
        "validation_fraction": ("Share of rows to stop by", float, {"above": 0, "high": 0.5}),
    }


class _EarlyStopped(Method):
    """What the three share. The only `shared` parameter is the number of rounds."""

    weights = missing_values = categories = offset = True
    package: str
    classifier: type[EarlyStopping]
    regressor: type[EarlyStopping]

    def build(self, params: Params, task: Task) -> EarlyStopping:
        return (self.classifier if task == "classification" else self.regressor)(**params)

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        if (objective := fixed.get("objective")) is None:
            return self.tasks
        return CLASSIFICATION if objective in FOR_CLASSES else ("regression",)

    def check(self, data: Dataset, params: Params) -> None:
        import_library(self.package)
        check_objective(data, params["objective"])

    def fit_key(self, params: Params) -> Params:
        (rounds,) = self.shared
        return super().fit_key(params) | {"stops_early": params.get(rounds) is None}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        (rounds,) = self.shared
        longest = max(candidates, key=lambda params: params[rounds] or 0)
        model = self.build(longest, train.outcome.task).fit_dataset(train, options)
        return model.predict_stages(test, [each[rounds] or model.n_rounds_ for each in candidates])

    def refit_params(self, params: Params, reports: Sequence[Params]) -> Params:
        """The resamples' mean number of rounds; a given number, unless time cut them short."""
        (rounds,) = self.shared
        found = [report["rounds"] for report in reports if report.get("rounds")]
        if not found:
            return params
        return params | {rounds: min(round(statistics.fmean(found)), params[rounds] or math.inf)}


class Lightgbm(_EarlyStopped):
    """LightGBM, under its own parameters. It splits categories by sets of levels, and learns
    where missing values go. Each fit stops early, by rows set aside from its training rows, and the
    final model grows the resamples' mean number of rounds on all the rows. The default grid tries
    trees of 16 leaves, the same with random cuts, and trees of 4; `tune_length` takes it up to
    ten candidates. Importance is held-out permutation. See [Boosting](boosting.md).
    """

    name = package = "lightgbm"
    label = "LightGBM"
    classifier, regressor = with_lightgbm.LightGbmClassifier, with_lightgbm.LightGbmRegressor
    parameters = _declare(
        regressor,
        num_iterations=_ROUNDS,
        learning_rate=("Learning rate", float, _SHARE),
        num_leaves=("Most leaves in a tree", int, {"low": 2, "high": 131_072}),
        max_depth=("Most levels in a tree; -1 for any", int, {"low": -1, "high": 10_000}),
        min_data_in_leaf=(
            "Least rows in a leaf, roughly; 20, or fewer below 400 rows",
            int,
            {"low": 1},
        ),
        min_sum_hessian_in_leaf=("Least curvature of the loss in a leaf", float, _NOT_NEGATIVE),
        min_gain_to_split=("Least gain of a split", float, _NOT_NEGATIVE),
        feature_fraction=("Share of columns for each tree; 0.7, but at least 5", float, _SHARE),
        bagging_fraction=("Share of rows drawn for each tree", float, _SHARE),
        extra_trees=("Try one random cut in each column", bool, {}),
        lambda_l1=("L1 penalty on the leaves", float, _NOT_NEGATIVE),
        lambda_l2=("L2 penalty on the leaves", float, _NOT_NEGATIVE),
        max_bin=("Most bins in a column", int, {"low": 2, "high": 65_535}),
        cat_smooth=(
            "Rows' worth of smoothing when levels are ranked; 10, or less for small levels",
            float,
            _NOT_NEGATIVE,
        ),
        cat_l2=("Further L2 penalty in a split by levels", float, _NOT_NEGATIVE),
        min_data_per_group=("Least rows in a set of levels", int, {"low": 1}),
        max_cat_to_onehot=("Up to this many levels, split one from the rest", int, {"low": 1}),
        **_stopping(ADDITIVE + MULTIPLICATIVE + FOR_CLASSES),
    )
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

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["num_iterations"] or math.inf, params["num_leaves"])


class XgbTree(_EarlyStopped):
    """XGBoost, with caret's parameters and default grid. It needs the extra `xgboost`. One fit
    serves every `nrounds`, and with `params={"nrounds": None}` it stops early as `lightgbm` does.
    Unlike caret, it splits categories by sets of levels, and importance is held-out permutation.
    """

    name, package = "xgbTree", "xgboost"
    label = "eXtreme Gradient Boosting"
    classifier, regressor = with_xgboost.XgBoostClassifier, with_xgboost.XgBoostRegressor
    parameters = _declare(
        regressor,
        nrounds=_ROUNDS,
        max_depth=("Most levels in a tree", int, {"low": 1, "high": 100}),
        eta=("Learning rate", float, _SHARE),
        gamma=("Least gain of a split", float, _NOT_NEGATIVE),
        colsample_bytree=("Share of columns drawn for each tree", float, _SHARE),
        min_child_weight=("Least curvature of the loss in a leaf", float, _NOT_NEGATIVE),
        subsample=("Share of rows drawn for each tree", float, _SHARE),
        **_stopping(with_xgboost.OBJECTIVES),
    )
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

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {
            "max_depth": Range(1, 10),
            "eta": Range(0.02, 0.4, log=True),
            "colsample_bytree": Range(0.3, 1.0),
            "min_child_weight": Range(0.1, 20.0, log=True),
            "subsample": Range(0.5, 1.0),
        }

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["nrounds"] or math.inf, params["max_depth"], params["eta"], -params["gamma"])


class Catboost(_EarlyStopped):
    """CatBoost, under its own parameters. It needs the extra `catboost`. It stops early as
    `lightgbm` does, and the default grid tries depths of 4, 6 and 8. It reads each category by
    ordered target statistics, and does not combine categories. Importance is held-out permutation.
    """

    name = package = "catboost"
    label = "CatBoost"
    classifier, regressor = with_catboost.CatBoostClassifier, with_catboost.CatBoostRegressor
    parameters = _declare(
        regressor,
        iterations=_ROUNDS,
        learning_rate=("Learning rate", float, _SHARE),
        depth=("Levels in a tree", int, {"low": 1, "high": 10}),
        l2_leaf_reg=("L2 penalty on the leaves", float, _NOT_NEGATIVE),
        rsm=("Share of columns drawn for each level", float, _SHARE),
        random_strength=("Noise added to the splits' scores", float, _NOT_NEGATIVE),
        border_count=("Most cuts in a column", int, {"low": 1, "high": 65_535}),
        one_hot_max_size=(
            "Up to this many levels, split one from the rest",
            int,
            {"low": 1, "high": 255},
        ),
        **_stopping(with_catboost.OBJECTIVES),
    )
    shared = ("iterations",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(depth=[6, 4, 8, 3, 5, 7, 2, 9, 1, 10][:length])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {
            "learning_rate": Range(0.03, 0.2, log=True),
            "depth": Range(3, 8),
            "l2_leaf_reg": Range(0.5, 30.0, log=True),
            "rsm": Range(0.3, 1.0),
        }

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["iterations"] or math.inf, params["depth"])
