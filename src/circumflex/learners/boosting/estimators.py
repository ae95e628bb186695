"""Stochastic gradient boosting (Friedman 2002) as scikit-learn estimators."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.boosting.model_text import BoostedTrees, read_model_text

# Below this, threads cost a boosting round more than they save.
_ROWS_FOR_THREADS = 50_000
_MOST_COLUMNS_SHOWN = 10

_FIXED_SETTINGS = {
    "verbosity": -1,
    "metric": "None",
    "deterministic": True,
    "force_col_wise": True,
    "min_data_in_bin": 1,
    "bagging_freq": 1,
}


def import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise CircumflexError(
            "The method 'gbm' needs LightGBM, which could not load the system's OpenMP library. "
            "Install it with `brew install libomp` on macOS or `apt install libgomp1` on Debian "
            f"and Ubuntu. The loader said: {error}"
        ) from error
    return lightgbm


class Boosting(Learner):
    """Boosted trees of `interaction_depth` splits each, on a random share of the rows.

    `text_` is LightGBM's model. It predicts the standardised outcome, or the classes in
    `present_`.
    """

    takes_missing_values = True

    gap_fillers_: Floats
    present_: Ints
    centre_: float
    scale_: float
    text_: str
    n_rounds_: int
    idle_rounds_: Ints

    def __init__(
        self,
        n_trees: int = 100,
        interaction_depth: int = 1,
        shrinkage: float = 0.1,
        n_min_obs_in_node: int = 10,
        bag_fraction: float = 0.5,
        random_state: Any = 0,
    ) -> None:
        self.n_trees = n_trees
        self.interaction_depth = interaction_depth
        self.shrinkage = shrinkage
        self.n_min_obs_in_node = n_min_obs_in_node
        self.bag_fraction = bag_fraction
        self.random_state = random_state

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.__dict__.pop("_boosted", None)
        if data.weights is not None and not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        if not len(data):
            raise CircumflexError("Every weight is zero. Give some row a positive weight.")
        # LightGBM would read a gap as 0 in a column that had none in training.
        self.gap_fillers_ = np.median(data.x, axis=0)
        self._boost(data, self._labels(data), options)
        if not self._boosted.gains.any():
            note("gbm found no split, so it predicts one value. Try a lower n_min_obs_in_node.")

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_stages(data, [self.n_rounds_])[0]

    def predict_stages(self, data: Dataset, stages: Sequence[int]) -> Prediction:
        """What the model predicted after each of these numbers of rounds."""
        if data.x.shape[1] != self.n_features_in_:
            raise CircumflexError(f"The model needs {count(self.n_features_in_, 'column')}.")
        gaps = np.isnan(data.x)
        x = np.where(gaps, self.gap_fillers_, data.x) if gaps.any() else data.x
        x = self._boosted.with_mirrors(x)
        scores = np.zeros((len(data), self._n_outputs))
        answers, used = {}, 0
        for stage in sorted(set(stages)):
            n_trees = (stage - int((self.idle_rounds_ < stage).sum())) * self._n_outputs
            n_trees = min(n_trees, len(self._boosted.trees))
            self._boosted.trees.add_leaves(x, scores, used, n_trees)
            answers[stage], used = self._answer(scores), max(used, n_trees)
        return Prediction.stack([answers[stage] for stage in stages])

    def importance(self) -> Floats:
        """Relative influence: each column's per cent of the gain from all splits."""
        gains = self._boosted.gains
        return 100 * gains / gains.sum() if gains.any() else gains

    def describe(self) -> str:
        losses = {"regression": "gaussian", "two classes": "bernoulli"}
        influence = pd.Series(self.importance(), [column.name for column in self.columns_])
        influence = influence[influence > 0].sort_values(ascending=False, kind="stable")
        lines = [
            "A gradient boosted model with "
            f"{losses.get(self.outcome_.kind, 'multinomial')} loss function.",
            f"{count(self.n_rounds_, 'iteration was', 'iterations were')} performed.",
            f"Of {count(self.n_features_in_, 'predictor')}, "
            f"{len(influence):,} had non-zero influence.",
        ]
        if len(influence):
            shown = influence.head(_MOST_COLUMNS_SHOWN).to_string(float_format="{:.2f}".format)
            lines += ["", "Relative influence (%):", shown]
        if len(influence) > _MOST_COLUMNS_SHOWN:
            lines.append(f"... and {len(influence) - _MOST_COLUMNS_SHOWN:,} more")
        return "\n".join(lines)

    def check_state(self) -> None:
        require(self.n_features_in_ == len(self.columns_), "the number of columns")
        require(np.shape(self.gap_fillers_) == (self.n_features_in_,), "the columns' medians")
        for codes in (self.present_, self.idle_rounds_):
            is_array = isinstance(codes, np.ndarray)
            require(is_array and codes.ndim == 1 and codes.dtype == np.int64, "the boosted model")
        require(np.isin(self.present_, range(self.outcome_.n_classes)).all(), "class codes")
        require(bool(len(self.present_)) == bool(self.outcome_.classes), "class codes")
        n_trees = (self.n_rounds_ - len(self.idle_rounds_)) * self._n_outputs
        require(len(self._boosted.trees) == n_trees, "the number of boosted trees")

    @functools.cached_property
    def _boosted(self) -> BoostedTrees:
        return read_model_text(self.text_, self.n_features_in_, self._n_outputs)

    @property
    def _n_outputs(self) -> int:
        return len(self.present_) if len(self.present_) > 2 else 1

    def _labels(self, data: Dataset) -> Array:
        self.present_, self.centre_, self.scale_ = np.empty(0, np.int64), 0.0, 1.0
        if data.outcome.classes:
            self.present_, ranks = np.unique(data.y, return_inverse=True)
            return ranks
        # LightGBM holds the outcome in single precision.
        self.centre_, self.scale_ = float(data.y.mean()), float(data.y.std()) or 1.0
        return (data.y - self.centre_) / self.scale_

    def _settings(self, n_rows: int, options: FitOptions) -> dict[str, Any]:
        if min(self.n_trees, self.interaction_depth, self.n_min_obs_in_node) < 1:
            raise CircumflexError(
                "n_trees, interaction_depth and n_min_obs_in_node must each be at least 1."
            )
        share, least = self.bag_fraction, self.n_min_obs_in_node
        # Each row is drawn on its own, and LightGBM fails on a round that draws none.
        if (1 - share) ** n_rows > 1e-9:
            share = 1.0
            note("There were too few rows to sample, so gbm used a bag_fraction of 1.")
        if n_rows * share <= 2 * least + 1 and least > 1:
            least = max(1, int(n_rows * share) // 4)
            note(
                "There were too few rows for n_min_obs_in_node, so gbm lowered it to a quarter "
                "of the rows that each tree sees."
            )
        objective = "multiclass" if self._n_outputs > 1 else "binary"
        return _FIXED_SETTINGS | {
            "objective": objective if len(self.present_) else "regression",
            "num_class": self._n_outputs,
            "num_leaves": self.interaction_depth + 1,
            "learning_rate": self.shrinkage,
            "min_data_in_leaf": least,
            "bagging_fraction": share,
            "seed": options.seed,
            "num_threads": options.threads if n_rows >= _ROWS_FOR_THREADS else 1,
        }

    def _boost(self, data: Dataset, labels: Array, options: FitOptions) -> None:
        lightgbm = import_lightgbm()
        settings = self._settings(len(data), options)
        weights = None if data.weights is None else data.weights / data.weights.mean()
        idle = []
        try:
            rows = lightgbm.Dataset(data.x, labels, weight=weights, params=settings)
            booster = lightgbm.Booster(settings, rows)
            for number in range(self.n_trees):
                stop_if_cancelled()
                # A round that finds no split adds no tree, unless it is the first.
                if booster.update() and number:
                    idle.append(number)
        except lightgbm.basic.LightGBMError as error:
            raise CircumflexError(f"LightGBM could not fit these rows: {error}") from error
        self.text_ = booster.model_to_string()
        self.n_rounds_ = int(self.n_trees)
        self.idle_rounds_ = np.array(idle, np.int64)

    def _answer(self, scores: Floats) -> Prediction:
        if not self.outcome_.classes:
            return Prediction(self.centre_ + self.scale_ * scores[:, 0])
        if self._n_outputs == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])[:, : len(self.present_)]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities = np.zeros((len(scores), self.outcome_.n_classes))
        probabilities[:, self.present_] = odds / odds.sum(axis=1, keepdims=True)
        return Prediction.from_probabilities(probabilities)


@storable("boosting_classifier")
class BoostingClassifier(ClassifierMixin, Boosting):
    """Boosted trees for classes.

    >>> x = [[number] for number in range(100)]
    >>> BoostingClassifier().fit(x, [number > 49 for number in range(100)]).predict([[3], [90]])
    array([False,  True])
    """


@storable("boosting_regressor")
class BoostingRegressor(RegressorMixin, Boosting):
    """Boosted trees for numbers, by squared error.

    >>> x = [[number] for number in range(100)]
    >>> BoostingRegressor().fit(x, [0] * 50 + [10] * 50).predict([[90]]).round()
    array([10.])
    """
