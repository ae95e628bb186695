"""The methods that fit smooth curves: `gam`, `loess`, `locpoly` and `ksmooth`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import REGRESSION, Params, Range, Ranges, cross
from circumflex.learners.additive import (
    MOST_VALUES_FOR_A_LINE,
    AdditiveClassifier,
    AdditiveRegressor,
)
from circumflex.learners.smoothers import LocalPolynomial, Loess, NadarayaWatson
from circumflex.methods.base import LearnerMethod
from circumflex.methods.linear import ByLikelihood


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
    learners = AdditiveClassifier, AdditiveRegressor
    search_space = {"select": [True, False], "method": ["GCV.Cp", "REML"]}
    simplest_by = ("k", "-select")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(select=[True, False][:length], method=["GCV.Cp"])

    def n_coefficients(self, data: Dataset, params: Params) -> int:
        curved = sum(len(np.unique(column)) > MOST_VALUES_FOR_A_LINE for column in data.x.T)
        bends: int = curved * (params["k"] - 2)
        return data.n_columns + min(bends, max(len(data) - data.n_columns, 0))


class LoessMethod(LearnerMethod):
    """Local regression on the nearest `span` of the rows, for up to four predictors.

    It equals R's `loess` with `surface = "direct"`, so a row outside the training range gets a
    prediction too. The default grid spreads `span` evenly between 0 and 1. Where the near rows
    cannot determine a term, as among tied values, it is left out. Time grows with the training
    rows times the predicted ones. Importance is by held-out permutation.
    """

    name, label = "loess", "Local regression (LOESS)"
    learners = (Loess,)
    search_space = {"span": Range(0.1, 1), "degree": Range(1, 2)}
    simplest_by = ("degree", "-span")
    tasks = REGRESSION
    max_predictors = 4

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(span=np.linspace(0, 1, length + 2)[1:-1].round(6).tolist(), degree=[2])


class _ByBandwidth(LearnerMethod):
    tasks = REGRESSION
    max_predictors = 1

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        usual = self.build({}, "regression").usual_bandwidth(data.x)
        return cross(bandwidth=(usual * np.geomspace(0.25, 4, length + 2)[1:-1]).tolist())

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        usual = self.build({}, "regression").usual_bandwidth(data.x)
        return {"bandwidth": Range(usual / 4, usual * 4, log=True)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params.get("degree", 0), -(params["bandwidth"] or math.inf)


class Locpoly(_ByBandwidth):
    """A local polynomial in one predictor, under a normal kernel.

    `bandwidth` is the kernel's standard deviation, as in R's KernSmooth, which bins the rows where
    this is exact. The default grid lies around Silverman's rule. A row more than four bandwidths
    from every training row gets no prediction, and the reason is given.
    """

    name, label = "locpoly", "Local polynomial regression"
    learners = (LocalPolynomial,)


class Ksmooth(_ByBandwidth):
    """The Nadaraya-Watson estimate in one predictor: a local mean, as R's `ksmooth` gives it.

    The default grid lies around Silverman's rule. A row with no training row under its kernel
    gets no prediction, and the reason is given.
    """

    name, label = "ksmooth", "Kernel regression (Nadaraya-Watson)"
    learners = (NadarayaWatson,)
