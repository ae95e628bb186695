"""The methods `svmLinear`, `svmRadial`, `svmPoly` and `svmLinear2`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Task
from circumflex.learners.svm import Svm, SvmClassifier, SvmRegressor
from circumflex.learners.svm_solver import estimate_sigma, sigma_range
from circumflex.methods.base import LearnerMethod


class _SvmMethod(LearnerMethod):
    kernel: str
    learners = SvmClassifier, SvmRegressor
    search_space = {"C": Range(2**-5, 2**10, log=True)}
    shared = ("C",)
    likeliest_class_wins = False

    def build(self, params: Params, task: Task) -> Any:
        return super().build(params | {"kernel": self.kernel}, task)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        learner = self.build(candidates[0], train.outcome.task)
        solutions = learner.solve(train, [params["C"] for params in candidates], options)
        n_classes = train.outcome.n_classes
        return Prediction.stack([each.predict(test.x, n_classes) for each in solutions])


class SvmLinear(_SvmMethod):
    """A support vector machine with a linear kernel. The default grid is C = 1 alone.

    Every SVM scales its predictors, and its outcome for regression, and one kernel matrix serves
    every C. Classes follow the decision values, one class against one. Two-class probabilities
    are a sigmoid of the decision value, learned on three inner folds. Unlike kernlab's it has no
    intercept, so it agrees with the class. With more classes the pairs' probabilities are
    coupled, and the likeliest class may differ from the predicted one. A constant predictor is
    ignored, where kernlab stops scaling all of them. Importance is by held-out permutation.
    """

    name = "svmLinear"
    label = "Support Vector Machine with a Linear Kernel"
    kernel = "linear"
    additive = True
    parameters = Svm.parameters("C", "epsilon")
    simplest_by = ("C",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(C=[1.0])


class SvmRadial(_SvmMethod):
    """A support vector machine with the kernel `exp(-sigma |a - b|^2)`; otherwise as `svmLinear`.

    The default grid is C = 0.25, 0.5, 1 and so on, at one `sigma`: the mean of the reciprocals
    of the 0.1 and 0.9 quantiles of squared distance between scaled rows. kernlab draws the rows
    at random; here equal data gives an equal `sigma`. A grid of yours that leaves `sigma` out
    has it estimated in each fit.
    """

    name = "svmRadial"
    label = "Support Vector Machine with a Radial Kernel"
    kernel = "radial"
    parameters = Svm.parameters("sigma", "C", "epsilon")
    simplest_by = ("C", "sigma")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(sigma=[fixed.get("sigma") or estimate_sigma(data.x)], C=_costs(length))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        low, high = sigma_range(data.x)
        margin = (high / low) ** 0.75
        return {
            "sigma": Range(low / margin, high * margin, log=True),
            **super().ranges(data, fixed),
        }


class SvmPoly(_SvmMethod):
    """A support vector machine with the kernel `(scale a.b + 1)^degree`; otherwise as `svmLinear`.

    The default grid crosses `degree` from 1 to at most 3, `scale` = 0.001, 0.01, 0.1 and so on,
    and C = 0.25, 0.5, 1 and so on.
    """

    name = "svmPoly"
    label = "Support Vector Machine with a Polynomial Kernel"
    kernel = "polynomial"
    parameters = Svm.parameters("degree", "scale", "C", "epsilon")
    search_space = {
        "degree": Range(1, 3),
        "scale": Range(1e-5, 2, log=True),
        **_SvmMethod.search_space,
    }
    simplest_by = ("degree", "C", "scale")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        scales = [10.0 ** (power - 3) for power in range(length)]
        return cross(degree=range(1, min(length, 3) + 1), scale=scales, C=_costs(length))


class SvmLinear2(SvmLinear):
    """`svmLinear`, with `cost` for `C`, and the default grid 0.25, 0.5, 1 and so on."""

    name = "svmLinear2"
    parameters = (replace(Svm.parameters("C")[0], name="cost"), *Svm.parameters("epsilon"))
    search_space = {"cost": SvmLinear.search_space["C"]}
    simplest_by = ("cost",)
    shared = ("cost",)

    def build(self, params: Params, task: Task) -> Any:
        return super().build(_with_c(params), task)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(cost=_costs(length))

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return cross(cost=(2 ** rng.uniform(-5, 10, length)).tolist())

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        return super().predict_group(train, test, list(map(_with_c, candidates)), options)


def _costs(length: int) -> list[float]:
    return [2.0 ** (power - 2) for power in range(length)]


def _with_c(params: Params) -> Params:
    return {"C" if name == "cost" else name: value for name, value in params.items()}
