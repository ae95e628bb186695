"""Stochastic gradient boosting (Friedman 2002) as scikit-learn estimators."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier as ClassifierMixin
from circumflex.learners.base import Learner
from circumflex.learners.boosting import libraries
from circumflex.learners.boosting.losses import ADDITIVE, Loss
from circumflex.learners.boosting.model_text import read_gains, read_model_text
from circumflex.learners.boosting.shapley import tree_contributions
from circumflex.learners.boosting.stopping import require_width, weighted_rows
from circumflex.learners.boosting.trees import COLUMN, BoostedTrees, count_gaps

_MOST_COLUMNS_SHOWN = 10
# A larger table's bins come from a sample, and so depend on the fit's seed.
_MOST_ROWS_TO_SHARE_BINS = 50_000


class _Bins(threading.local):
    """The binned rows of each resample in use, which the candidates of a grid share."""

    def __init__(self) -> None:
        self.of: weakref.WeakKeyDictionary[Dataset, dict[int, Any]] = weakref.WeakKeyDictionary()


_bins = _Bins()


class Boosting(Learner):
    """Boosted trees of `interaction_depth` splits each, on a random share of the rows.

    `text_` is LightGBM's model. It predicts the standardised outcome, or the classes in
    `present_`.
    """

    takes_missing_values = True

    text_: str
    n_rounds_: int
    idle_rounds_: Ints
    gap_fillers_: Floats
    present_: Ints
    centre_: float
    scale_: float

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
        for cached in ("_trees", "_loss"):
            self.__dict__.pop(cached, None)
        rows = weighted_rows(data)
        self.gap_fillers_ = _medians(rows.x)
        self.present_, self.centre_, self.scale_ = np.empty(0, np.int64), 0.0, 1.0
        if rows.outcome.classes:
            self.present_ = np.unique(rows.y)
        else:
            self.centre_, self.scale_ = float(rows.y.mean()), float(rows.y.std()) or 1.0
        is_small = len(rows) <= _MOST_ROWS_TO_SHARE_BINS
        self._boost(rows, options, _bins.of.setdefault(data, {}) if is_small else {})
        if not len(self._trees.splits):
            note("gbm found no split, so it predicts one value. Try a lower n_min_obs_in_node.")

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_stages(data, [self.n_rounds_])[0]

    def predict_stages(self, data: Dataset, stages: Sequence[int]) -> Prediction:
        """What the model predicted after each of these numbers of rounds."""
        require_width(data, self.n_features_in_)
        return self._loss.answer(self._trees.scores(data.x, stages), data, self.outcome_)

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        """Exact Shapley values, where the prediction is a plain sum of the trees."""
        if self._loss.objective not in ADDITIVE:
            return None
        return self._loss.scale * tree_contributions(self._trees, x, background, weights, players)

    def importance(self) -> Floats:
        """Relative influence: each column's per cent of the gain from all splits."""
        columns = self._trees.splits[:, COLUMN]
        gains = np.bincount(columns, read_gains(self.text_, len(columns)), self.n_features_in_)
        return 100 * gains / (gains.sum() or 1.0)

    def describe(self) -> str:
        losses = {"regression": "gaussian", "two classes": "bernoulli"}
        influence = pd.Series(self.importance(), [each.name for each in self.columns_])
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
        self._loss.check_state()
        self._loss.check_outcome(self.outcome_)
        self._trees.check_sizes(self.n_features_in_, self._loss.n_scores)

    @functools.cached_property
    def _trees(self) -> BoostedTrees:
        trees, idle, n_scores = read_model_text(self.text_), self.idle_rounds_, self._loss.n_scores
        trees.check_sizes(self.n_features_in_, 1)
        require(idle.ndim == 1, "the idle rounds")
        require(trees.n_rounds == (self.n_rounds_ - len(idle)) * n_scores, "the number of trees")
        grew = ~np.isin(np.arange(self.n_rounds_), idle)
        require(grew.sum() == self.n_rounds_ - len(idle), "the idle rounds")
        placed = trees.placed(grew[None, :, None].repeat(n_scores, axis=2))
        # LightGBM would read a gap as 0 in a column that had none in training.
        return placed.reading_gaps_as(self.gap_fillers_)

    @functools.cached_property
    def _loss(self) -> Loss:
        """The first tree holds the starting scores."""
        n_classes = len(self.present_)
        objective = "multiclass" if n_classes > 2 else "binary" if n_classes else "regression"
        start = np.zeros(n_classes if n_classes > 2 else 1)
        return Loss(objective, start, self.centre_, self.scale_, self.present_)

    def _settings(self, n_rows: int) -> dict[str, Any]:
        if min(self.n_trees, self.interaction_depth, self.n_min_obs_in_node) < 1:
            raise CircumflexError(
                "n_trees, interaction_depth and n_min_obs_in_node must each be at least 1."
            )
        share, least = self.bag_fraction, self.n_min_obs_in_node
        if not libraries.can_sample(share, n_rows):
            share = 1.0
            note("There were too few rows to sample, so gbm used a bag_fraction of 1.")
        if n_rows * share <= 2 * least + 1 and least > 1:
            least = max(1, int(n_rows * share) // 4)
            note(
                "There were too few rows for n_min_obs_in_node, so gbm lowered it to a quarter "
                "of the rows that each tree sees."
            )
        return {
            "objective": self._loss.objective,
            "metric": "None",
            "num_class": self._loss.n_scores,
            "num_leaves": self.interaction_depth + 1,
            "learning_rate": self.shrinkage,
            "max_delta_step": libraries.LARGEST_STEP if self._loss.has_link else 0.0,
            "min_data_in_leaf": least,
            "min_data_in_bin": 1,
            "bagging_fraction": share,
        }

    def _boost(self, data: Dataset, options: FitOptions, bins: dict[int, Any]) -> None:
        lightgbm = libraries.import_library("lightgbm")
        settings = libraries.lightgbm_settings(data, options) | self._settings(len(data))
        idle, leaf_size = [], settings["min_data_in_leaf"]
        with libraries.refusing(lightgbm.basic.LightGBMError, "LightGBM"):
            # Binning drops the columns that cannot fill a leaf.
            if leaf_size not in bins:
                bins.clear()
                x, labels = libraries.for_lightgbm(data.x), self._loss.labels(data)
                bins[leaf_size] = lightgbm.Dataset(x, labels, weight=data.weights, params=settings)
            booster = lightgbm.Booster(settings, bins[leaf_size])
            for number in range(self.n_trees):
                stop_if_cancelled()
                # A round that finds no split adds no tree, unless it is the first.
                if booster.update() and number:
                    idle.append(number)
        self.text_ = booster.model_to_string()
        self.n_rounds_ = int(self.n_trees)
        self.idle_rounds_ = np.array(idle, np.int64)


def _medians(x: Any) -> Floats:
    """Each column's median, or NaN where it has a gap."""
    if not issparse(x):
        return np.asarray(np.median(x, axis=0))
    medians = np.where(count_gaps(x), np.nan, 0.0)
    half_full = 2 * np.bincount(x.indices, minlength=x.shape[1]) >= x.shape[0]
    medians[half_full] = np.median(x[:, np.flatnonzero(half_full)].toarray(), axis=0)
    return medians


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
