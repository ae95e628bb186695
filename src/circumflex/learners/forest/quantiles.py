"""A quantile regression forest (Meinshausen 2006), with one drawn outcome in each leaf."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.forest.estimators import ForestRegressor
from circumflex.learners.forest.trees import Trees

_CELLS_AT_ONCE = 4_000_000


@storable("quantile_forest")
class QuantileForest(ForestRegressor):
    """Regression trees, each of which answers with the outcome of one training row of its leaf.

    A row's quantiles are those of the trees' answers.
    """

    holds_rows = "the outcomes in the forest's leaves"

    def learn(self, data: Dataset, options: FitOptions) -> None:
        growth, rng = self.growth(data, options), np.random.default_rng(options.seed)
        batches = growth.batches(self.n_trees)
        self.trees_ = Trees.join([_with_drawn_outcomes(each.trees, data, rng) for each in batches])
        self.impurity_decrease_, self.shuffle_loss_ = np.zeros(data.n_columns), None
        self.mtry_, self.min_node_size_ = growth.rules.mtry, growth.rules.min_node_size
        self.split_rule_, self.n_rows_ = self.split_rule or "variance", len(data)
        self.oob_error_, self.oob_r2_, self.oob_confusion_ = math.nan, math.nan, None

    def predict_dataset(self, data: Dataset) -> Prediction:
        require(data.n_columns == self.n_features_in_, "the number of columns")
        levels, step = getattr(self.outcome_, "quantiles", 0.5), _CELLS_AT_ONCE // len(self.trees_)
        parts = [
            np.quantile(self.trees_.each_answer(data.x[first : first + step]), levels, axis=0).T
            for first in range(0, len(data), step)
        ]
        return self.outcome_.from_numbers(np.concatenate(parts).reshape(len(data), -1))


def _with_drawn_outcomes(trees: Trees, data: Dataset, rng: np.random.Generator) -> Trees:
    """Each leaf gets the outcome of one of its rows, drawn by weight."""
    is_leaf = trees.columns < 0
    numbered = replace(trees, values=np.where(is_leaf, np.arange(len(is_leaf)), trees.values))
    values: Floats = trees.values.copy()
    for leaves in numbered.each_answer(data.x).astype(np.intp):
        with np.errstate(divide="ignore"):
            order = np.argsort(rng.exponential(size=len(data)) / data.weights_or_ones)
        reached, first = np.unique(leaves[order], return_index=True)
        values[reached] = data.y[order[first]]
    return replace(trees, values=values)
