"""The method `gam`."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Parameter, Params, Ranges, cross
from circumflex.core.outcome import Task
from circumflex.learners.additive.estimators import (
    MOST_VALUES_FOR_A_LINE,
    AdditiveClassifier,
    AdditiveModel,
    AdditiveRegressor,
)
from circumflex.methods.likelihood import FAMILY, ByLikelihood


class Gam(ByLikelihood):
    """A sum of smooth curves, one for each column, each as smooth as the data says.

    A column with more than ten distinct values gets a thin plate regression spline, as in R's
    mgcv, and any other a straight line. Beyond the training range a spline goes straight on. The
    default grid is `select` = True and False. Unlike in caret, a column that is nearly constant
    stays in the model, the splines get smaller where rows are too few for them, and the copies of a
    bootstrap row do not count as evidence for a wiggle. The criterion can have several minima, so
    R may find another. Importance is the standard deviation of each column's curve.
    """

    name, label = "gam", "Generalised additive model"
    parameters = (
        Parameter("select", False, "Whether a spline may be penalised away altogether", bool),
        Parameter(
            "method", "GCV.Cp", "What chooses the smoothness", str, choices=("GCV.Cp", "REML")
        ),
        Parameter("k", 10, "Dimension of each spline's basis", int, low=3, high=100),
        FAMILY,
        Parameter(
            "max_knots", 2000, "Most values of a column that a spline keeps as knots", int, low=3
        ),
    )

    def build(self, params: Params, task: Task) -> AdditiveModel:
        return (AdditiveRegressor if task == "regression" else AdditiveClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(select=[True, False][:length], method=["GCV.Cp"])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"select": [True, False], "method": ["GCV.Cp", "REML"]}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params["k"], not params["select"]

    def n_coefficients(self, data: Dataset, params: Params) -> int:
        curved = sum(len(np.unique(column)) > MOST_VALUES_FOR_A_LINE for column in data.x.T)
        bends: int = curved * (params["k"] - 2)
        return data.n_columns + min(bends, max(len(data) - data.n_columns, 0))
