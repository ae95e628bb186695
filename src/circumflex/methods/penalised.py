"""Linear models that shrink their slopes: by a penalty, or to a few components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import (
    CLASSIFICATION,
    REGRESSION,
    Method,
    Parameter,
    Params,
    Range,
    Ranges,
    cross,
)
from circumflex.core.model import FitOptions, Model
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.linear.components import (
    Components,
    PcrRegressor,
    PlsClassifier,
    PlsRegressor,
    PrincipalComponents,
)
from circumflex.learners.linear.cox_path import CoxElasticNet
from circumflex.learners.linear.elastic_net import (
    ElasticNet,
    ElasticNetClassifier,
    ElasticNetRegressor,
    check_factors,
    read_factors,
)
from circumflex.learners.linear.lars import ElasticPath, LarsRegressor
from circumflex.learners.linear.model import predict_slopes
from circumflex.learners.linear.multinomial import MultinomialClassifier
from circumflex.methods.linear import WithFamily
from circumflex.outcomes.survival import SURVIVAL


class _PerColumn(Parameter):
    """A parameter with a number for each column."""

    def check(self, value: Any) -> Any:
        return None if value is None else read_factors(value)


class Glmnet(WithFamily):
    """The elastic net: the lasso at `alpha` = 1, and ridge regression at 0.

    `penalty` is glmnet's `lambda`, on its scale, and predictors are standardised for the fit. The
    default grid crosses `alpha` from 0.1 to 1 with penalties spread below the least one that
    zeroes every coefficient. One path per `alpha` serves every penalty. R interpolates between
    the points of its own path; here each penalty is solved exactly. `final_model` has
    `coefficients` and `coefficient_path`. Importance is the size of the standardised coefficients.

    `penalty_factor` multiplies each column's penalty: 0 keeps a column in, and infinity keeps it
    out. As in R, the factors are scaled to a mean of 1. Give one for each column of the design, or
    name columns, terms or predictors, as in `params={"penalty_factor": {"age": 0}}`; the others
    get 1. Counts with an offset get the Poisson family, as in `glm`. A time to an event gets Cox's
    model, with Efron's rule for ties, as from R's `cox.ties="efron"`.
    """

    name, label = "glmnet", "Elastic net"
    tasks = Method.tasks + SURVIVAL
    parameters = (
        Parameter("alpha", 1.0, "The lasso's share of the penalty", float, low=0, high=1),
        Parameter("penalty", 0.01, "Strength of the penalty (glmnet's lambda)", float, low=0),
        Parameter(
            "family",
            None,
            "The outcome's distribution: by default the one for the task",
            str,
            choices=("gaussian", "binomial", "multinomial", "poisson", "cox"),
        ),
        _PerColumn("penalty_factor", None, "Each column's multiple of the penalty"),
    )
    shared = ("penalty",)
    weights = offset = optional_intercept = additive = sparse = True

    def build(self, params: Params, task: Task) -> ElasticNet:
        if task == "survival":
            return CoxElasticNet(**params)
        return (ElasticNetRegressor if task == "regression" else ElasticNetClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        largest, least = self._range(data, fixed)
        penalties = np.geomspace(largest, least, length + 2)[1:-1]
        return cross(
            alpha=np.linspace(0.1, 1, length).round(10).tolist(), penalty=penalties.tolist()
        )

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        largest, least = self._range(data, fixed)
        return {"alpha": Range(0.0, 1.0), "penalty": Range(least, largest, log=True)}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        high, low = np.log(self._range(data, fixed))
        return [
            {"alpha": rng.uniform(), "penalty": float(np.exp(rng.uniform(low, high)))}
            for _ in range(length)
        ]

    def check(self, data: Dataset, params: Params) -> None:
        super().check(data, params)
        if (factors := params.get("penalty_factor")) is not None:
            check_factors(factors, data.columns)

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return -params["penalty"], params["alpha"]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        learner = self.build(self.with_family(train, candidates[0]), train.outcome.task)
        return learner.predict_each(train, test, [params["penalty"] for params in candidates])

    def _range(self, data: Dataset, fixed: Params) -> tuple[float, float]:
        own = {name: fixed.get(name) for name in ("family", "penalty_factor")}
        params = self.with_family(data, self.complete({}) | own | {"alpha": 0.5})
        self.check(data, params)
        largest = self.build(params, data.outcome.task).start_path(data).largest
        return largest, largest * (1e-2 if len(data) < data.n_columns else 1e-4)


class Multinom(Method):
    """Multinomial logistic regression, with the weight decay of R's nnet.

    The default grid is `decay` = 0 and values from 0.1 down to 0.0001. The decay acts on the
    coefficients in the predictors' own units, so scale them first. R stops after 100 iterations;
    here the fit runs to its optimum. Importance is the size of the standardised coefficients.
    """

    name, label = "multinom", "Multinomial regression"
    tasks = CLASSIFICATION
    parameters = (Parameter("decay", 0.0, "Weight decay", float, low=0),)
    weights = needs_scaling = additive = True

    def build(self, params: Params, task: Task) -> MultinomialClassifier:
        return MultinomialClassifier(**params)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return super().fit(data.with_relative_weights(), params, options)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(decay=[0.0, *(10.0**power for power in np.linspace(-1, -4, length - 1))])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"decay": Range(1e-5, 10.0, log=True)}

    def random_grid(
        self, data: Dataset, length: int, fixed: Params, rng: np.random.Generator
    ) -> list[Params]:
        return cross(decay=(10 ** rng.uniform(-5, 1, length)).tolist())

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (-params["decay"],)


class Pls(Method):
    """Partial least squares: regression on a few components that are chosen to predict.

    Predictors are centred and not scaled, so scale those whose units differ. The default grid is
    `n_comp` = 1, 2, 3 and so on, below the number of columns, and one fit serves them all. Classes
    are fitted as indicators. Their probabilities are a softmax, as in caret: they rank well, but
    stay near one half. Importance is the size of the standardised coefficients.
    """

    name, label = "pls", "Partial least squares"
    parameters = (Parameter("n_comp", 1, "Number of components", int, low=1),)
    shared = ("n_comp",)
    needs_scaling = additive = True

    def build(self, params: Params, task: Task) -> Any:
        return (PlsRegressor if task == "regression" else PlsClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(n_comp=range(1, max(min(data.n_columns - 1, length), 1) + 1))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"n_comp": Range(1, min(data.x.shape))}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["n_comp"],)

    def check(self, data: Dataset, params: Params) -> None:
        if params["n_comp"] > data.n_columns:
            raise CircumflexError(
                f"n_comp is {params['n_comp']}, but the model has "
                f"{count(data.n_columns, 'column')}. Choose at most {data.n_columns}."
            )

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        sizes = [params["n_comp"] for params in candidates]
        return Components(train, max(sizes)).predict_each(test, sizes)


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
