"""XGBoost (Chen and Guestrin 2016) as scikit-learn estimators."""

from __future__ import annotations

import json
from itertools import chain
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, double_cuts
from circumflex.core.dataset import Dataset
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.state import storable
from circumflex.learners.base import Classifier
from circumflex.learners.boosting.base import (
    EarlyStopping,
    Rounds,
    directions,
    rounds_parameter,
    unordered_columns,
)
from circumflex.learners.boosting.libraries import (
    LARGEST_STEP,
    SinglePrecision,
    import_library,
    linked_trees,
    refusing,
    threads_for,
)
from circumflex.learners.trees.stored import Trees, pack_sets

OBJECTIVES = {
    "regression": "reg:squarederror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
}


class XgBoost(EarlyStopping):
    """Trees grown level by level on binned columns, under the parameters of caret's xgbTree."""

    library = "XGBoost"
    rounds_name = "nrounds"

    nrounds: int | None = rounds_parameter()
    max_depth: int = parameter(6, "Most levels in a tree", low=1, high=100)
    eta: float = parameter(0.3, "Learning rate", above=0, high=1)
    gamma: float = parameter(0.0, "Least gain of a split", low=0)
    colsample_bytree: float = parameter(
        1.0, "Share of columns drawn for each tree", above=0, high=1
    )
    min_child_weight: float = parameter(1.0, "Least curvature of the loss in a leaf", low=0)
    subsample: float = parameter(1.0, "Share of rows drawn for each tree", above=0, high=1)
    objective: str | None = parameter(None, "The loss", str, choices=tuple(OBJECTIVES))

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> Trees:
        xgboost = import_library("xgboost")
        threads, unordered = threads_for(train, options), set(unordered_columns(train))
        precision = SinglePrecision.of(train.x)

        def matrix(data: Dataset) -> Any:
            return xgboost.DMatrix(
                precision.ranked(data.x),
                self.loss_.labels(data),
                weight=data.weights,
                base_margin=self.loss_.first_scores(data),
                feature_types=["c" if at in unordered else "q" for at in range(data.n_columns)],
                enable_categorical=True,
                nthread=threads,
            )

        with (
            refusing(xgboost.core.XGBoostError, self.library),
            xgboost.config_context(verbosity=0, nthread=threads),
        ):
            matrices = [matrix(each) for each in (train, validation) if each is not None]
            settings = self._settings() | {"seed": options.seed, "nthread": threads}
            if signs := directions(train):
                settings["monotone_constraints"] = tuple(signs)
            booster, going = xgboost.Booster(settings, matrices), True
            while going:
                booster.update(matrices[0], rounds.done)
                loss = None
                if validation is not None:
                    loss = float(booster.eval(matrices[1]).rpartition(":")[2])
                going = rounds.another(loss)
            model = json.loads(booster[: rounds.kept].save_raw("json"))
        trees = model["learner"]["gradient_booster"]["model"]["trees"]
        return precision.in_own_units(_read_trees(trees, self.loss_.n_scores))

    def _settings(self) -> dict[str, Any]:
        loss = self.loss_
        names = ("max_depth", "eta", "colsample_bytree", "min_child_weight", "subsample")
        particular: dict[str, dict[str, Any]] = {
            "multiclass": {"num_class": loss.n_scores},
            "gamma": {"max_delta_step": LARGEST_STEP},
            "tweedie": {
                "tweedie_variance_power": self.tweedie_variance_power,
                "max_delta_step": LARGEST_STEP,
            },
        }
        return {
            **{name: getattr(self, name) for name in names},
            **particular.get(loss.objective, {}),
            "objective": OBJECTIVES[loss.objective],
            "tree_method": "hist",
            # Squared error has the outcome's units, and the trees see the outcome over its scale.
            "gamma": self.gamma / loss.scale / loss.scale,
            # Otherwise it draws from a generator that the thread's earlier fits have moved on.
            "seed_per_iteration": True,
        }


def _read_trees(trees: list[dict[str, Any]], n_scores: int) -> Trees:
    """XGBoost's JSON lists each tree's splits and leaves together, parents first."""

    def joined(key: str) -> Array:
        return np.array(list(chain.from_iterable(tree[key] for tree in trees)))

    sizes = np.array([len(tree["left_children"]) for tree in trees])
    starts = np.cumsum(sizes) - sizes
    pairs = np.column_stack([joined("left_children"), joined("right_children")])
    is_split = pairs[:, 0] >= 0
    names = np.where(is_split, np.cumsum(is_split, dtype=int) - 1, -np.cumsum(~is_split, dtype=int))
    pairs = (pairs + np.repeat(starts, sizes)[:, None])[is_split]
    values = joined("split_conditions").astype(np.float32)

    # Its sets hold the levels that go right, so those splits are stored as mirror images.
    by_levels = joined("split_type")[is_split] == 1
    pairs[by_levels] = pairs[by_levels, ::-1]
    sets = np.zeros((len(pairs), 2), np.int64)
    sets[by_levels], words = pack_sets(
        tree["categories"][start : start + size]
        for tree in trees
        for start, size in zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    )
    below = np.nextafter(np.where(by_levels, 0, values[is_split]), np.float32(-np.inf))
    return linked_trees(
        names[starts].reshape(-1, n_scores),
        joined("split_indices")[is_split],
        names[pairs],
        double_cuts(below),
        values[~is_split],
        missing_sides=(joined("default_left")[is_split] == 1) == by_levels,
        child_sizes=joined("sum_hessian")[pairs],
        sets=sets,
        words=words,
    )


@storable("xgboost_classifier")
class XgBoostClassifier(Classifier, XgBoost):
    """XGBoost's trees for classes."""


@storable("xgboost_regressor")
class XgBoostRegressor(XgBoost):
    """XGBoost's trees for numbers, counts and amounts."""
