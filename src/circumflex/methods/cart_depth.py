"""The method `rpart2`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.trees.cart import Cart, cp_table
from circumflex.learners.trees.cart_growing import cut_at_depth
from circumflex.methods.cart import Rpart

_RPART = Rpart()
_DEEPEST = 30


class Rpart2(Method):
    """The tree of `rpart`, tuned by `max_depth`. The default grid is caret's: the first numbers of
    splits in the cp table of a full tree. One tree serves every depth.

    Each depth scores as a tree that was grown to that depth, which is also the final model. caret
    scores only the largest depth of a grid that way, so its figures for the others differ.
    """

    name, label = "rpart2", "CART"
    parameters = tuple(sorted(_RPART.parameters, key=lambda each: each.name != "max_depth"))
    shared = ("max_depth",)
    weights = missing_values = categories = True

    def build(self, params: Params, task: Task) -> Cart:
        return _RPART.build(params, task)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        if "max_depth" in fixed:
            return [{}]
        learner = self.build(self.complete(fixed) | {"cp": 0.0}, data.outcome.task)
        tree, _ = learner.grow(data, guests=data.x[:0])
        n_splits = np.unique(cp_table(tree, 0.0)["nsplit"].to_numpy().clip(1, _DEEPEST)[1:])
        return cross(max_depth=n_splits[:length].tolist() or [1])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"max_depth": Range(1, _DEEPEST, log=True)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["max_depth"], *_RPART.complexity(params)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        depths = [params["max_depth"] for params in candidates]
        learner = self.build(candidates[0] | {"max_depth": max(depths)}, train.outcome.task)
        tree, _ = learner.grow(train, guests=test.x)
        return Prediction.stack(
            [cut_at_depth(tree, depth).predict(test, [learner.cp])[0] for depth in depths]
        )
