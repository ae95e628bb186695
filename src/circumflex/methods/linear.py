"""Linear and generalised linear models, with no penalty."""

from __future__ import annotations

from collections.abc import Sequence

from circumflex.core.dataset import Dataset, Task
from circumflex.core.errors import CircumflexError
from circumflex.core.method import REGRESSION, Method, Parameter, Params
from circumflex.core.model import FitOptions
from circumflex.core.outcome import OutcomeKind
from circumflex.core.prediction import Prediction
from circumflex.learners.linear.families import require_counts
from circumflex.learners.linear.glm import LogisticClassifier, PoissonRegressor
from circumflex.learners.linear.lm import LmRegressor
from circumflex.learners.linear.unpenalised import UnpenalisedModel

_FAMILY_TASKS: dict[str, tuple[OutcomeKind, ...]] = {
    "gaussian": REGRESSION,
    "poisson": REGRESSION,
    "binomial": ("two classes",),
    "multinomial": ("two classes", "many classes"),
}


class WithFamily(Method):
    """A method whose parameter `family` narrows its tasks."""

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        family = next(each for each in self.parameters if each.name == "family")
        return _FAMILY_TASKS.get(family.check(fixed.get("family")), self.tasks)

    def check(self, data: Dataset, params: Params) -> None:
        family = params.get("family")
        if family and data.outcome.kind not in _FAMILY_TASKS[family]:
            raise CircumflexError(
                f"The {family} family is for {' or '.join(_FAMILY_TASKS[family])}, but the task "
                f"for '{data.outcome.name}' is {data.outcome.kind}. Leave 'family' out, or "
                "set task=."
            )
        if family == "poisson":
            require_counts(data.y)


class _Unpenalised(Method):
    weights = offset = optional_intercept = needs_no_predictors = True

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        models = [self.build(params, train.outcome.task) for params in candidates]
        return Prediction.stack([model.estimate(train).predict_dataset(test) for model in models])


class Lm(_Unpenalised):
    """Linear regression by least squares, with nothing to tune.

    A column that is constant, or a linear combination of earlier ones, is aliased: it is named,
    and has no coefficient. Unlike in R, a column is not aliased merely because its spread is
    small beside its mean, as a timestamp's is. Importance is the size of the t statistic.
    """

    name, label = "lm", "Linear regression"
    tasks = REGRESSION

    def build(self, params: Params, task: Task) -> UnpenalisedModel:
        return LmRegressor()


class Glm(WithFamily, _Unpenalised):
    """Logistic regression for two classes, and linear or Poisson regression for a number.

    There is nothing to tune. Columns are aliased as in `lm`. Unlike in R, a step that makes the
    fit worse is halved, so the fit cannot diverge, and separation is noted even where only a few
    rows are separated. Importance is the size of the z or t statistic.
    """

    name, label = "glm", "Generalised linear model"
    tasks = ("two classes", "regression")
    parameters = (
        Parameter(
            "family",
            None,
            "The outcome's distribution: by default binomial for classes, gaussian for a number",
            str,
            choices=("binomial", "gaussian", "poisson"),
        ),
    )

    def build(self, params: Params, task: Task) -> UnpenalisedModel:
        if task == "classification":
            return LogisticClassifier()
        return PoissonRegressor() if params.get("family") == "poisson" else LmRegressor()
