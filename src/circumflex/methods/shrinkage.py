"""The methods `ridge`, `lasso`, `enet` and `pcr`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import REGRESSION, Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.lars import ElasticPath, LarsRegressor
from circumflex.learners.pcr import PcrRegressor, PrincipalComponents
from circumflex.learners.slopes import predict_slopes
from circumflex.methods.projection import Pls

_PENALTY = Parameter("penalty", 0.01, "Penalty on the squared slopes (lambda)", float, low=0)
_FRACTION = Parameter(
    "fraction", 0.5, "Share of the full solution's sum of absolute slopes", float, low=0, high=1
)
_RANGES = {"penalty": Range(1e-5, 10.0, log=True), "fraction": Range(0.0, 1.0)}


class _OnThePath(Method):
    tasks = REGRESSION
    weights = additive = True

    def build(self, params: Params, task: Task) -> LarsRegressor:
        return LarsRegressor(**params)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {each.name: _RANGES[each.name] for each in self.parameters}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return params.get("fraction", 1.0), -params.get("penalty", 0.0)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        path, answers = ElasticPath(train), {}
        points = [(each.get("penalty", 0.0), each.get("fraction", 1.0)) for each in candidates]
        for penalty in {penalty for penalty, _ in points}:
            fractions = [fraction for other, fraction in points if other == penalty]
            for fraction, row in zip(fractions, path.coefficients(penalty, fractions), strict=True):
                answers[penalty, fraction] = predict_slopes(row, test)
        return Prediction.stack([answers[point] for point in points])


class Ridge(_OnThePath):
    """Ridge regression as caret has it: `enet` at `fraction` = 1.

    Columns are scaled to length 1 for the fit, and the slopes are then multiplied by
    1 + `penalty`, so a large penalty leads to each column's own slope and not to 0. For the
    textbook's ridge, use `glmnet` with `alpha` = 0. The default grid is `penalty` = 0 and values
    from 0.1 down to 0.0001. Importance is as in `enet`.
    """

    name, label = "ridge", "Ridge regression"
    parameters = (_PENALTY,)
    shared = ("penalty",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(penalty=_penalties(length))


class Lasso(_OnThePath):
    """The lasso: `enet` at `penalty` = 0. A `fraction` of 1 is least squares.

    The default grid is `fraction` from 0.1 to 0.9, and one path serves them all. Importance is as
    in `enet`.
    """

    name, label = "lasso", "The lasso"
    parameters = (_FRACTION,)
    shared = ("fraction",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(fraction=np.linspace(0.1, 0.9, length).round(10).tolist())


class Enet(_OnThePath):
    """Zou and Hastie's elastic net, on the exact path that least angle regression traces.

    Columns are scaled for the fit. Unlike in R, a constant column is no error: its slope is 0. The
    default grid crosses `fraction` from 0.05 to 1 with `penalty` = 0 and values from 0.1 down to
    0.0001. One path per `penalty` serves every fraction. A path may hold 3,000 columns; `glmnet`
    is quicker on wide tables. Importance is the size of the standardised coefficients.
    """

    name, label = "enet", "Elastic net, by its path"
    parameters = (_FRACTION, _PENALTY)
    shared = ("fraction", "penalty")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        fractions = np.linspace(0.05, 1, length).round(10).tolist()
        return cross(fraction=fractions, penalty=_penalties(length))


class Pcr(Pls):
    """Least squares on the first principal components of the predictors.

    Predictors are centred and not scaled, so scale those whose units differ. The default grid is
    `n_comp` = 1, 2, 3 and so on, below the number of columns, and one decomposition serves them
    all. Importance is as in `enet`.
    """

    name, label = "pcr", "Principal component regression"
    tasks = REGRESSION
    additive = True

    def build(self, params: Params, task: Task) -> PcrRegressor:
        return PcrRegressor(**params)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"n_comp": Range(1, min(data.x.shape))}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        components = PrincipalComponents(train)
        return Prediction.stack(
            [predict_slopes(components.coefficients(each["n_comp"]), test) for each in candidates]
        )


def _penalties(length: int) -> list[float]:
    return [0.0, *(10.0**power for power in np.linspace(-1, -4, length - 1).tolist())]
