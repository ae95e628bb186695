"""The method `rpart`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.trees.cart import Cart, CartClassifier, CartRegressor, cp_table


class Rpart(Method):
    """A classification or regression tree (CART), grown and pruned as R's rpart does.

    It splits on categories as they are, and sends a row with a missing value down a surrogate
    split. The default grid is the largest values in the cp table of a full tree, and one tree
    serves them all. The largest is taken just low enough to keep the first split. Importance is
    the gain of a predictor's splits, surrogates included.

    Unlike rpart, it keeps rows in which every predictor is missing, and does not count rows of
    weight zero. With three or more classes and over 16 categories in a node, it orders the
    categories by the first principal component of their class shares instead of trying every
    parting. A predictor with over 16 categories must gain more than noise would among so many, and
    is a surrogate only if the table has five rows to each.
    """

    name = "rpart"
    label = "CART"
    parameters = (
        Parameter("cp", 0.01, "Share of the root's error that a split must remove", float, low=0),
        Parameter(
            "min_split", None, "Fewest rows in a node to split: 20, or 3 x min_bucket", int, low=1
        ),
        Parameter("min_bucket", None, "Fewest rows in a leaf: a third of min_split", int, low=1),
        Parameter("max_depth", 30, "Most splits between the root and a leaf", int, low=1, high=100),
    )
    shared = ("cp",)
    weights = True
    missing_values = True
    categories = True

    def build(self, params: Params, task: Task) -> Cart:
        return (CartClassifier if task == "classification" else CartRegressor)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        if "cp" in fixed:
            return [{}]
        values = self._telling_values(data, fixed)
        if len(values) < length:
            values = np.unique(np.linspace(0, values[0], length))
        return cross(cp=values[:length].tolist())

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"cp": self._telling_values(data, fixed).tolist()}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        full = self.complete(params)
        return -full["cp"], full["max_depth"], -(full["min_bucket"] or 0), -(full["min_split"] or 0)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        values = [params["cp"] for params in candidates]
        learner = self.build(candidates[0] | {"cp": min(values)}, train.outcome.task)
        tree, _ = learner.grow(train, guests=test.x)
        return tree.predict(test, values)

    def _telling_values(self, data: Dataset, fixed: Params) -> Floats:
        """The values of cp at which a full tree changes, largest first.

        At the first, all the rows give no split, though resamples often give one and score well.
        It is lowered by a hair, so that the final tree has that split too.
        """
        learner = self.build(self.complete(fixed) | {"cp": 0.0}, data.outcome.task)
        tree, _ = learner.grow(data, guests=data.x[:0])
        values: Floats = cp_table(tree, 0.0)["CP"].to_numpy(copy=True)
        values[0] *= 1 - 1e-9
        return values
