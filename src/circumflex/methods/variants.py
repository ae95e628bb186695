"""caret's methods that are one of ours with another default grid, or for fewer tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Task
from circumflex.learners.svm import COST, EPSILON, Svm
from circumflex.methods.bagging import BagEarth, BagFda
from circumflex.methods.splines import Earth
from circumflex.methods.svm import SvmLinear


class SvmLinear2(SvmLinear):
    """`svmLinear`, with `cost` for `C`, and the default grid 0.25, 0.5, 1 and so on."""

    name = "svmLinear2"
    parameters = (replace(COST, name="cost"), EPSILON)
    shared = ("cost",)

    def build(self, params: Params, task: Task) -> Svm:
        return super().build(_with_c(params), task)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(cost=[2.0 ** (power - 2) for power in range(length)])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"cost": Range(2**-5, 2**10, log=True)}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return cross(cost=(2 ** rng.uniform(-5, 10, length)).tolist())

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["cost"],)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        return super().predict_group(train, test, list(map(_with_c, candidates)), options)


class _PrunedByGcv(Method):
    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(degree=[1])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"degree": [1, 2]}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return cross(degree=[1, 2][:length])


class GcvEarth(_PrunedByGcv, Earth):
    """`earth`, with `n_prune` left to generalised cross-validation."""

    name = "gcvEarth"


class BagEarthGcv(_PrunedByGcv, BagEarth):
    """`bagEarth`, with `n_prune` left to generalised cross-validation."""

    name = "bagEarthGCV"


class BagFdaGcv(_PrunedByGcv, BagFda):
    """`bagFDA`, with `n_prune` left to generalised cross-validation."""

    name = "bagFDAGCV"


def _with_c(params: Params) -> Params:
    return {"C" if name == "cost" else name: value for name, value in params.items()}
