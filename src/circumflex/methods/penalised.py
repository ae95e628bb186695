"""Linear models that shrink their slopes or choose their columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import CLASSIFICATION, REGRESSION, Method, Params, Range, Ranges, cross
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import Task
from circumflex.learners.base import Learner
from circumflex.learners.linear.components import PcrRegressor, PlsClassifier, PlsRegressor
from circumflex.learners.linear.elastic_net import (
    CoxElasticNet,
    ElasticNet,
    ElasticNetClassifier,
    ElasticNetRegressor,
    check_factors,
)
from circumflex.learners.linear.lars import LarsPath, LarsRegressor
from circumflex.learners.linear.model import LinearModel, predict_scores
from circumflex.learners.linear.multinomial import MultinomialClassifier
from circumflex.learners.linear.sparse_ridge import (
    CoxSparseRidge,
    RidgePath,
    SparseRidgeClassifier,
    SparseRidgeRegressor,
)
from circumflex.learners.linear.stepwise import (
    StepwiseClassifier,
    StepwiseRegressor,
    SubsetRegressor,
)
from circumflex.methods.base import LearnerMethod, small_penalties
from circumflex.methods.linear import ByLikelihood, FittedOneByOne, WithFamily
from circumflex.outcomes.survival import DELAYED_ENTRY, SURVIVAL, TIMES_TO_EVENT

_MIDDLE_ALPHA = 0.5
_NO_SHRINKAGE = {"fraction": 1.0, "penalty": 0.0}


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
    model, with Efron's rule for ties, as from R's `cox.ties="efron"`. Its default grid has
    twice as many penalties, from near the largest of each `alpha`. It takes `strata()` and late
    entry, but no competing risks.
    """

    name, label = "glmnet", "Elastic net"
    learners = ElasticNetClassifier, CoxElasticNet, ElasticNetRegressor
    simplest_by = ("-penalty", "alpha")
    tasks = Method.tasks + SURVIVAL + DELAYED_ENTRY
    shared = ("penalty",)
    weights = offset = strata = optional_intercept = additive = sparse = True
    text_as = "words"

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        largest, least = self._range(data, fixed)
        alphas = np.linspace(0.1, 1, length).round(10).tolist()
        if not data.outcome.is_among(TIMES_TO_EVENT) or length == 1:
            penalties = np.geomspace(largest, least, length + 2)[1:-1]
            return cross(alpha=alphas, penalty=penalties.tolist())
        # Events are few, so the best penalty is often near the largest, which depends on alpha.
        # The concordance is blind to shrinkage, so with many rows the grid stops well short of it.
        grid: list[Params] = []
        for alpha in [fixed["alpha"]] if "alpha" in fixed else alphas:
            share = max(alpha, 0.05) ** 0.5
            first, last = (0.7 / share, 0.05) if len(data) < data.n_columns else (0.5, 0.01)
            penalties = largest * _MIDDLE_ALPHA / share * np.geomspace(first, last, 2 * length)
            grid += cross(alpha=[alpha], penalty=penalties.tolist())
        return grid

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        largest, least = self._range(data, fixed)
        return {"alpha": Range(0.0, 1.0), "penalty": Range(least, largest, log=True)}

    def check(self, data: Dataset, params: Params) -> None:
        super().check(data, params)
        if (factors := params.get("penalty_factor")) is not None:
            check_factors(factors, data.columns)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        first = self.with_family(train, candidates[0])
        learner: ElasticNet = self.build(first, train.outcome.task)
        return learner.predict_each(train, test, [params["penalty"] for params in candidates])

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        learner: ElasticNet = self.build(self.with_family(train, candidates[0]), train.outcome.task)
        tables = learner.start_path(train).solutions([params["penalty"] for params in candidates])
        return [learner.with_table(table) for table in tables]

    def _range(self, data: Dataset, fixed: Params) -> tuple[float, float]:
        own = {name: fixed.get(name) for name in ("family", "penalty_factor")}
        params = self.with_family(data, self.complete({}) | own | {"alpha": _MIDDLE_ALPHA})
        self.check(data, params)
        largest = self.build(params, data.outcome.task).start_path(data).largest
        return largest, largest * (1e-2 if len(data) < data.n_columns else 1e-4)


class SparseRidge(WithFamily):
    """Ridge regression for tens of thousands of sparse columns, such as those of `tfidf`.

    Each term, be it a number, a category or a text, is scaled as a whole to a variance of 1. So a
    rare word is shrunk more than a common one, where `glmnet` would standardise both. A first fit
    then scales each term by the root of its slopes' length over that of the strongest term, which
    quietens those that tell little. `penalty` multiplies the squared slopes, beside the deviance of
    all rows. The default grid falls by thirds from 27, and one path serves it all. The outcome may
    be as for `glmnet`. Importance is the size of the standardised coefficients.
    """

    name, label = "sparseRidge", "Sparse ridge regression"
    learners = SparseRidgeClassifier, CoxSparseRidge, SparseRidgeRegressor
    search_space = {"penalty": Range(0.1, 100.0, log=True)}
    simplest_by = ("-penalty",)
    tasks = Method.tasks + SURVIVAL + DELAYED_ENTRY
    shared = ("penalty",)
    weights = offset = strata = additive = sparse = True
    text_as = "n-grams"

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(penalty=[27 / 3**step for step in range(length + 2)])

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        learner = self.build(self.with_family(train, candidates[0]), train.outcome.task)
        penalties = [params["penalty"] for params in candidates]
        prediction: Prediction = learner.predict_each(train, test, penalties)
        return prediction

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        learner = self.build(self.with_family(train, candidates[0]), train.outcome.task)
        path = RidgePath(train, learner.family, learner.tolerance)
        return [learner.with_table(path.table(params["penalty"])) for params in candidates]


class Multinom(FittedOneByOne):
    """Multinomial logistic regression, with the weight decay of R's nnet.

    The default grid is `decay` = 0 and values from 0.1 down to 0.0001. The decay acts on the
    coefficients in the predictors' own units, so scale them first. R stops after 100 iterations;
    here the fit runs to its optimum. Importance is the size of the standardised coefficients.
    """

    name, label = "multinom", "Multinomial regression"
    learners = (MultinomialClassifier,)
    search_space = {"decay": Range(1e-5, 10.0, log=True)}
    simplest_by = ("-decay",)
    tasks = CLASSIFICATION
    weights = needs_scaling = additive = True

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return super().fit(data.with_relative_weights(), params, options)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(decay=small_penalties(length))


class _OnThePath(LearnerMethod):
    """The elastic net of least angle regression, with both of its parameters or with one."""

    tasks = REGRESSION
    weights = additive = True

    def build(self, params: Params, task: Task) -> LarsRegressor:
        return LarsRegressor(**_NO_SHRINKAGE | params)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        path, answers = LarsPath(train), {}
        learners = (self.build(params, "regression") for params in candidates)
        points = [(each.penalty, each.fraction) for each in learners]
        for penalty in {penalty for penalty, _ in points}:
            fractions = [fraction for other, fraction in points if other == penalty]
            for fraction, row in zip(fractions, path.coefficients(penalty, fractions), strict=True):
                answers[penalty, fraction] = predict_scores(row[None], test)
        return Prediction.stack([answers[point] for point in points])


class Ridge(_OnThePath):
    """Ridge regression as caret has it: `enet` at `fraction` = 1.

    Columns are scaled to length 1 for the fit, and the slopes are then multiplied by
    1 + `penalty`, so a large penalty leads to each column's own slope and not to 0. For the
    textbook's ridge, use `glmnet` with `alpha` = 0. The default grid is `penalty` = 0 and values
    from 0.1 down to 0.0001. Importance is as in `enet`.
    """

    name, label = "ridge", "Ridge regression"
    parameters = LarsRegressor.parameters("penalty")
    search_space = {"penalty": Range(1e-5, 10.0, log=True)}
    simplest_by = ("-penalty",)
    shared = ("penalty",)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(penalty=small_penalties(length))


class Lasso(_OnThePath):
    """The lasso: `enet` at `penalty` = 0. A `fraction` of 1 is least squares.

    The default grid is `fraction` from 0.1 to 0.9, and one path serves them all. Importance is as
    in `enet`.
    """

    name, label = "lasso", "The lasso"
    parameters = LarsRegressor.parameters("fraction")
    search_space = {"fraction": Range(0.0, 1.0)}
    simplest_by = ("fraction",)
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
    parameters = LarsRegressor.parameters()
    search_space = Lasso.search_space | Ridge.search_space
    simplest_by = ("fraction", "-penalty")
    shared = ("fraction", "penalty")

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        fractions = np.linspace(0.05, 1, length).round(10).tolist()
        return cross(fraction=fractions, penalty=small_penalties(length))


class Pls(LearnerMethod):
    """Partial least squares: regression on a few components that are chosen to predict.

    Predictors are centred and not scaled, so scale those whose units differ. The default grid is
    `n_comp` = 1, 2, 3 and so on, below the number of columns, and one fit serves them all. Classes
    are fitted as indicators. Their probabilities are a softmax, as in caret: they rank well, but
    stay near one half. Importance is the size of the standardised coefficients.
    """

    name, label = "pls", "Partial least squares"
    learners: ClassVar[Sequence[type[Learner]]] = PlsClassifier, PlsRegressor
    simplest_by = ("n_comp",)
    shared = ("n_comp",)
    needs_scaling = additive = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(n_comp=range(1, max(min(data.n_columns - 1, length), 1) + 1))

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"n_comp": Range(1, min(data.x.shape))}

    def check(self, data: Dataset, params: Params) -> None:
        if params["n_comp"] > data.n_columns:
            raise CircumflexError(
                f"n_comp is {params['n_comp']}, but the model has "
                f"{count(data.n_columns, 'column')}. Choose at most {data.n_columns}."
            )

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        sizes = [params["n_comp"] for params in candidates]
        learner = self.build({}, train.outcome.task)
        components = learner.components(train, max(sizes))
        return [learner.with_table(components.table(size)) for size in sizes]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        models = self.estimates(train, candidates, options)
        return Prediction.stack([model.predict_dataset(test) for model in models])


class Simpls(Pls):
    """`pls`, for a number or two classes, where the two algorithms agree."""

    name = "simpls"
    tasks = ("two classes", "regression")


class Pcr(Pls):
    """Least squares on the first principal components of the predictors.

    Predictors are centred and not scaled, so scale those whose units differ. The default grid is
    `n_comp` = 1, 2, 3 and so on, below the number of columns, and one decomposition serves them
    all. Importance is as in `enet`.
    """

    name, label = "pcr", "Principal component regression"
    learners = (PcrRegressor,)
    tasks = REGRESSION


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


class GlmStepAic(ByLikelihood, FittedOneByOne):
    """As `lmStepAIC`, for logistic, linear or Poisson regression.

    R refits the model without each column at every step. Here a column is spared that trial when
    its Wald statistic is over three times the least loss of deviance found so far. Where the
    classes are wholly separated, many models tie, and R may end at another.
    """

    name, label = "glmStepAIC", "Generalised linear model with stepwise selection"
    learners = StepwiseClassifier, StepwiseRegressor
    additive = True
