"""CatBoost (Prokhorenkova and others 2018) as scikit-learn estimators."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints, double_cuts
from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, parameter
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
    SinglePrecision,
    import_library,
    linked_trees,
    no_trees,
    refusing,
    threads_for,
)
from circumflex.learners.trees.stored import Trees, pack_sets

OBJECTIVES = {
    "regression": "RMSE",
    "poisson": "Poisson",
    "binary": "Logloss",
    "multiclass": "MultiClass",
}
_MISSING_CODE = -1


class CatBoost(EarlyStopping):
    """Symmetric trees, with categories read by their ordered target statistics.

    It does not combine categories, so each split is a set of one column's levels.
    """

    library = "CatBoost"
    rounds_name = "iterations"

    iterations: int | None = rounds_parameter()
    learning_rate: float = parameter(0.08, "Learning rate", above=0, high=1)
    depth: int = parameter(6, "Levels in a tree", low=1, high=10)
    l2_leaf_reg: float = parameter(3.0, "L2 penalty on the leaves", low=0)
    rsm: float = parameter(1.0, "Share of columns drawn for each level", above=0, high=1)
    random_strength: float = parameter(1.0, "Noise added to the splits' scores", low=0)
    border_count: int = parameter(254, "Most cuts in a column", low=1, high=65_535)
    one_hot_max_size: int = parameter(
        2, "Up to this many levels, split one from the rest", low=1, high=255
    )
    objective: str | None = parameter(None, "The loss", str, choices=tuple(OBJECTIVES))
    # Not offered, since none of its objectives has a power.
    tweedie_variance_power: float = parameter(1.5)

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> Trees:
        catboost = import_library("catboost")
        threads, unordered = threads_for(train, options), unordered_columns(train)
        if not _some_column_varies(train.x):
            return no_trees()
        precision = SinglePrecision.of(train.x)

        def pool(x: Floats, **more: Any) -> Any:
            table = pd.DataFrame(x)
            for at in unordered:
                table[at] = np.nan_to_num(x[:, at], nan=_MISSING_CODE).astype(np.int64)
            return catboost.Pool(table, cat_features=unordered, thread_count=threads, **more)

        def labelled(data: Dataset) -> Any:
            labels, first = self.loss_.labels(data), self.loss_.first_scores(data)
            return pool(precision.ranked(data.x), label=labels, weight=data.weights, baseline=first)

        own: Params = {
            "iterations": rounds.most,
            "random_seed": options.seed,
            "thread_count": threads,
        }
        if signs := directions(train):
            # Given directions, it would shrink earlier trees at each round.
            own |= {"monotone_constraints": signs, "model_shrink_rate": 0}
        model, callback = catboost.CatBoost(self._settings() | own), _Callback(rounds)
        with refusing(catboost.CatBoostError, self.library):
            held = None if validation is None else labelled(validation)
            model.fit(labelled(train), eval_set=held, callbacks=[callback])
            if callback.interruption is not None:
                raise callback.interruption
            # Row i has level i - 1 of every category, so its leaves show where each level goes.
            codes = np.arange(
                _MISSING_CODE, train.n_levels[unordered].max(initial=0), dtype=np.float64
            )
            probe = pool(np.repeat(codes[:, None], train.n_columns, axis=1))
            reached = model.calc_leaf_indexes(probe, thread_count=1)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "model.json"
                model.save_model(str(path), format="json")
                exported = json.loads(path.read_bytes())
        # Its own `shrink` fails on a tree that has no split.
        del exported["oblivious_trees"][rounds.kept :]
        trees = _read_trees(exported, reached, train.n_levels, self.loss_.n_scores, bool(signs))
        return precision.in_own_units(trees)

    def _settings(self) -> dict[str, Any]:
        loss = self.loss_
        names = ("learning_rate", "depth", "l2_leaf_reg", "rsm", "random_strength")
        classes = {"classes_count": loss.n_scores} if loss.objective == "multiclass" else {}
        return {
            **{name: getattr(self, name) for name in (*names, "border_count", "one_hot_max_size")},
            **classes,
            "loss_function": OBJECTIVES[loss.objective],
            "max_ctr_complexity": 1,
            # Left alone, these follow the number of rounds, and one fit could not serve several.
            "leaf_estimation_iterations": 5 if loss.objective in ("binary", "poisson") else 1,
            "boosting_type": "Plain",
            "boost_from_average": False,
            "use_best_model": False,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }


@dataclass
class _Callback:
    """Tells `rounds` of each round. CatBoost would turn a cancellation into its own error."""

    rounds: Rounds
    interruption: BaseException | None = None

    def after_iteration(self, info: Any) -> bool:
        try:
            losses = next(iter(info.metrics.get("validation", {}).values()), [None])
            return self.rounds.another(losses[-1])
        except BaseException as interruption:
            self.interruption = interruption
            return False


def _some_column_varies(x: Floats) -> bool:
    return bool(((x != x[0]) & ~(np.isnan(x) & np.isnan(x[0]))).any())


def _read_trees(
    model: dict[str, Any], reached: Array, n_levels: Ints, n_scores: int, monotone: bool
) -> Trees:
    """A symmetric tree asks every row the same questions, and answer i is bit i of its leaf.

    Its leaves are `monotone` only among rows with the same answers. So a value that it has never
    seen must then go one way throughout a level, and the sizes that decide are the whole level's.
    """
    column_of = _columns_of_questions(model["features_info"])
    columns: list[int] = []
    borders, missing_sides, left_levels = [], [], {}
    roots, asked, children, child_sizes, leaves = [], [], [], [], []
    n_splits = n_leaves = 0
    for number, tree in enumerate(model["oblivious_trees"]):
        questions = tree["splits"] or []
        for bit, question in enumerate(questions):
            column = column_of[question["split_index"]]
            sides = reached[: 1 + n_levels[column], number] >> bit & 1
            by_levels = question["split_type"] != "FloatFeature"
            if by_levels:
                left_levels[len(columns)] = np.flatnonzero(sides[1:] == 0)
            columns.append(column)
            borders.append(0 if by_levels else question["border"])
            missing_sides.append(by_levels and sides[0])

        # As a heap: node i has the children 2i + 1 and 2i + 2, and the root asks the last question.
        depth, width = len(questions), 2 ** len(questions)
        weights = np.array(tree["leaf_weights"])
        levels = [weights.reshape(2**d, -1).sum(axis=1) for d in range(1, depth + 1)]
        if monotone:
            levels = [np.resize(each.reshape(-1, 2).sum(axis=0), len(each)) for each in levels]
        sizes = np.concatenate([np.empty(0), *levels])
        for values in np.reshape(tree["leaf_values"], (width, n_scores)).T:
            names = np.append(n_splits + np.arange(width - 1), ~(n_leaves + np.arange(width)))
            roots.append(names[0])
            asked.append(np.repeat(len(columns) - 1 - np.arange(depth), 2 ** np.arange(depth)))
            children.append(names[1:].reshape(-1, 2))
            child_sizes.append(sizes.reshape(-1, 2))
            leaves.append(values)
            n_splits, n_leaves = n_splits + width - 1, n_leaves + width

    sets, question_of = np.zeros((len(columns), 2), np.int64), np.concatenate(asked)
    sets[list(left_levels)], words = pack_sets(left_levels.values())
    return linked_trees(
        np.reshape(roots, (-1, n_scores)),
        np.array(columns)[question_of],
        np.concatenate(children),
        double_cuts(np.array(borders))[question_of],
        np.concatenate(leaves),
        missing_sides=np.array(missing_sides)[question_of],
        child_sizes=np.concatenate(child_sizes),
        sets=sets[question_of],
        words=words,
    )


def _columns_of_questions(features: dict[str, Any]) -> list[int]:
    """CatBoost numbers the numbers' borders, then single levels, then the statistics' borders."""
    numbers, categories, statistics = (
        features.get(key, []) for key in ("float_features", "categorical_features", "ctrs")
    )
    place = {each["feature_index"]: each["flat_feature_index"] for each in categories}
    return [
        *(each["flat_feature_index"] for each in numbers for _ in each["borders"] or []),
        *(each["flat_feature_index"] for each in categories for _ in each.get("values", [])),
        *(
            place[each["elements"][0]["cat_feature_index"]]
            for each in statistics
            for _ in each["borders"]
        ),
    ]


@storable("catboost_classifier")
class CatBoostClassifier(Classifier, CatBoost):
    """CatBoost's trees for classes."""


@storable("catboost_regressor")
class CatBoostRegressor(CatBoost):
    """CatBoost's trees for numbers and counts."""
