"""The methods that choose columns one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from circumflex.core.dataset import Dataset
from circumflex.core.method import REGRESSION, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.linear.model import predict_scores
from circumflex.learners.linear.stepwise import (
    StepwiseClassifier,
    StepwiseRegressor,
    SubsetRegressor,
)
from circumflex.methods.base import LearnerMethod
from circumflex.methods.linear import ByLikelihood


class _Subsets(LearnerMethod):
    direction: ClassVar[str]
    tasks = REGRESSION
    learners = (SubsetRegressor,)
    shared = simplest_by = ("nvmax",)
    weights = offset = additive = True

    def build(self, params: Params, task: Task) -> SubsetRegressor:
        return SubsetRegressor(params["nvmax"], self.direction)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(nvmax=range(min(2, data.n_columns), min(length + 1, data.n_columns) + 1))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"nvmax": Range(1, max(min(data.n_columns, len(data) // 2), 1))}

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        sizes = [params["nvmax"] for params in candidates]
        tables = self.build(candidates[0], "regression").tables_at(train, sizes)
        return Prediction.stack([predict_scores(table, test) for table in tables])


class LeapForward(_Subsets):
    """Least squares on `nvmax` columns, each added because it lowered the error most.

    The search is redone in each resample, and takes indicator columns one by one. The default grid
    is `nvmax` = 2, 3, 4 and so on, and one search serves them all. The model prints no p-values,
    which the search would have spoiled. Importance is the size of the t statistic, and 0 for a
    column that was left out.
    """

    name, label = "leapForward", "Linear regression with forward selection"
    direction = "forward"


class LeapBackward(_Subsets):
    """As `leapForward`, but it starts from all columns and drops the one that is missed least.

    It needs more rows than columns. Aliased columns go first.
    """

    name, label = "leapBackward", "Linear regression with backward selection"
    direction = "backward"


class LmStepAic(LearnerMethod):
    """Linear regression that drops columns one by one while AIC falls, with nothing to tune.

    The search is redone in each resample, and takes indicator columns one by one, as in caret. It
    needs more rows than columns. The model prints no p-values, which the search would have
    spoiled. Importance is as in `leapForward`.
    """

    name, label = "lmStepAIC", "Linear regression with stepwise selection"
    learners = (StepwiseRegressor,)
    tasks = REGRESSION
    parameters = StepwiseRegressor.parameters("k")
    weights = offset = additive = True


class GlmStepAic(ByLikelihood):
    """As `lmStepAIC`, for logistic, linear or Poisson regression.

    R refits the model without each column at every step. Here a column is spared that trial when
    its Wald statistic is over three times the least loss of deviance found so far. Where the
    classes are wholly separated, many models tie, and R may end at another.
    """

    name, label = "glmStepAIC", "Generalised linear model with stepwise selection"
    learners = StepwiseClassifier, StepwiseRegressor
    additive = True
