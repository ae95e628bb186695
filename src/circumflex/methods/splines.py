"""The methods `earth` and `fda`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import CLASSIFICATION, Method, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.learners.mars import FlexibleDiscriminant, Mars, MarsClassifier, MarsRegressor
from circumflex.methods.base import LearnerMethod


class Earth(LearnerMethod):
    """Multivariate adaptive regression splines (also `mars`): a sum of hinges, and their products.

    The default grid is `degree` = 1, with `n_prune` from 2 to about three quarters of the terms
    that a forward pass finds. One forward pass per `degree` serves every `n_prune`. For classes,
    the hinges go into a logistic regression. Importance is the fall in generalised
    cross-validation's error that a predictor's terms bring.
    """

    name, label = "earth", "Multivariate adaptive regression splines"
    learners: ClassVar[tuple[type[Mars], ...]] = MarsClassifier, MarsRegressor
    shared = ("n_prune",)
    weights = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        sizes = np.linspace(2, self._most_terms(data, fixed), length)
        return cross(n_prune=sorted({math.floor(size + 1e-9) for size in sizes}), degree=[1])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"n_prune": Range(2, self._most_terms(data, fixed)), "degree": Range(1, 2)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["degree"], params["n_prune"] or math.inf

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        learner: Mars = self.build(candidates[0], train.outcome.task)
        return learner.predict_each(train, test, [params["n_prune"] for params in candidates])

    def _most_terms(self, data: Dataset, fixed: Params) -> int:
        own = {each.name: fixed.get(each.name, each.default) for each in self.parameters}
        n_terms = len(self.build(own, data.outcome.task).search(data).terms)
        return min(200, n_terms * 3 // 4 + 2)


class Fda(Earth):
    """Flexible discriminant analysis: LDA on hinge terms. Otherwise as `earth`."""

    name, label = "fda", "Flexible discriminant analysis"
    learners = (FlexibleDiscriminant,)
    tasks = CLASSIFICATION
    weights = False


class PrunedByGcv(Method):
    """Tunes a model of hinges by `degree` alone."""

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(degree=[1])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"degree": [1, 2]}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return cross(degree=[1, 2][:length])


class GcvEarth(PrunedByGcv, Earth):
    """`earth`, with `n_prune` left to generalised cross-validation."""

    name = "gcvEarth"
