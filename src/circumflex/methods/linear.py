"""Linear and generalised linear models with no penalty, and the model with no predictors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, cast

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, keyword
from circumflex.core.method import REGRESSION, Method, Parameter, Params, cross
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.outcome import OutcomeKind, Task
from circumflex.core.running import note
from circumflex.learners.base import Learner
from circumflex.learners.linear.accelerated import (
    DISTRIBUTIONS,
    AcceleratedRegression,
    require_positive_times,
)
from circumflex.learners.linear.bayes_glm import BayesGlmClassifier, BayesGlmRegressor
from circumflex.learners.linear.cox import CoxRegression, FineGrayRegression
from circumflex.learners.linear.families import (
    counts_over_exposure,
    require_amounts,
    require_counts,
)
from circumflex.learners.linear.glm import (
    GammaRegressor,
    LogisticClassifier,
    NegativeBinomialRegressor,
    PoissonRegressor,
    QuasiPoissonRegressor,
)
from circumflex.learners.linear.lm import LmRegressor, UnpenalisedModel
from circumflex.learners.linear.model import LinearModel, predict_scores
from circumflex.learners.linear.ordinal import LINKS, OrdinalClassifier
from circumflex.learners.linear.quantile import QuantileRegressor
from circumflex.learners.linear.robust import PSI, RobustProblem, RobustRegressor
from circumflex.learners.null import NullClassifier, NullRegressor
from circumflex.methods.base import LearnerMethod
from circumflex.outcomes.survival import COMPETING_RISKS, DELAYED_ENTRY, SURVIVAL, TIMES_TO_EVENT

_FAMILY_TASKS: dict[str, tuple[OutcomeKind, ...]] = {
    "gaussian": REGRESSION,
    "poisson": REGRESSION,
    "quasipoisson": REGRESSION,
    "gamma": REGRESSION,
    "cox": (*SURVIVAL, *DELAYED_ENTRY),
    "binomial": ("two classes",),
    "multinomial": ("two classes", "many classes"),
}
_REGRESSORS: dict[str | None, type[UnpenalisedModel]] = {
    "poisson": PoissonRegressor,
    "quasipoisson": QuasiPoissonRegressor,
    "gamma": GammaRegressor,
}
#: Each step of these fits inverts a matrix with a row for every coefficient.
MAX_COEFFICIENTS = 2_000


class WithFamily(LearnerMethod):
    """A method whose parameter `family` narrows its tasks."""

    def tasks_with(self, fixed: Params) -> tuple[OutcomeKind, ...]:
        family = next(each for each in self.parameters if each.name == "family")
        return _FAMILY_TASKS.get(family.check(fixed.get("family")), self.tasks)

    def check(self, data: Dataset, params: Params) -> None:
        family = params.get("family")
        if family and not data.outcome.is_among(_FAMILY_TASKS[family]):
            raise CircumflexError(
                f"The {family} family is for {' or '.join(_FAMILY_TASKS[family])}, but the task "
                f"for '{data.outcome.name}' is {data.outcome.kind}. Leave 'family' out, or set "
                f"{keyword('task')}."
            )
        if family in ("poisson", "quasipoisson"):
            require_counts(data.y)
        if family == "gamma":
            require_amounts(data.y)

    def implied_params(self, design: Callable[[], Dataset], params: Params) -> Params:
        if params.get("family"):
            return {}
        data = design()
        if data.offset is None or not data.outcome.is_among(REGRESSION):
            return {}
        return {"family": self.with_family(data, params).get("family") or "gaussian"}

    def with_family(self, data: Dataset, params: Params) -> Params:
        """`params`, with the family that the data imply where the user named none.

        Each fit asks, because the settings in a model file of format 1 or 2 do not hold it.
        """
        if params.get("family") or not counts_over_exposure(data):
            return params
        note(
            "The outcome is counts and has an offset, so the family is 'poisson', and the offset "
            "is on the log scale. If it is in the outcome's own units, give family='gaussian'."
        )
        return params | {"family": "poisson"}

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return super().fit(data, self.with_family(data, params), options)


class ByLikelihood(WithFamily):
    """A method for two classes, a number or a count."""

    tasks = ("two classes", "regression")
    weights = offset = True

    def n_coefficients(self, data: Dataset, params: Params) -> int:
        return data.n_columns

    def check(self, data: Dataset, params: Params) -> None:
        super().check(data, params)
        if (needed := self.n_coefficients(data, params)) > MAX_COEFFICIENTS:
            raise CircumflexError(
                f"The model would have {needed:,} coefficients, and the limit for '{self.name}' is "
                f"{MAX_COEFFICIENTS:,}. Use fewer columns, or the method 'glmnet'."
            )


class FittedOneByOne(LearnerMethod):
    """A method with coefficients whose candidates share no work."""

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        return [cast(LinearModel, self.fit(train, params, options)) for params in candidates]


class Unpenalised(LearnerMethod):
    """A resample needs only the estimates, and none of the errors and tests of a whole fit."""

    weights = offset = optional_intercept = needs_no_predictors = additive = sparse = True

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        return [self.build(params, train.outcome.task).estimate(train) for params in candidates]

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        models = self.estimates(train, candidates, options)
        return Prediction.stack([model.predict_dataset(test) for model in models])


class Null(LearnerMethod):
    """A model with no predictors: the mean, the class shares, or the Kaplan-Meier curve.

    Under competing risks it is the cumulative incidence of Aalen and Johansen.

    With an offset, it is the offset and one constant, on whichever of the plain and the log scale
    fits better. It is the score to beat. Every printout shows it beside the model's
    own.
    """

    name, label = "null", "Model with no predictors"
    learners = NullClassifier, NullRegressor
    weights = missing_values = categories = offset = strata = needs_no_predictors = True
    uses_predictors, monotone = False, True
    tasks = (*Method.tasks, *TIMES_TO_EVENT, "quantiles")


class Lm(Unpenalised):
    """Linear regression by least squares, with nothing to tune.

    A column that is constant, or a linear combination of earlier ones, is aliased: it is named,
    and has no coefficient. Unlike in R, a column is not aliased merely because its spread is
    small beside its mean, as a timestamp's is. With `groups`, standard errors are cluster-robust,
    as from R's `sandwich::vcovCL`, and tests have one degree of freedom less than there are
    groups. Importance is the size of the ordinary t statistic.
    """

    name, label = "lm", "Linear regression"
    learners = (LmRegressor,)
    tasks = REGRESSION

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        if counts_over_exposure(data):
            note(
                "The outcome is counts, and 'lm' adds the offset to them as it is. For the log of "
                "an exposure, use 'glm'."
            )
        return super().fit(data, params, options)


class Glm(WithFamily, Unpenalised):
    """Logistic regression for two classes; linear, Poisson or gamma regression for a number.

    There is nothing to tune. Aliased columns and `groups` are treated as in `lm`. Counts with an
    offset that can be a logarithm get the Poisson family, and a Poisson fit names overdispersion.
    Unlike in R, the gamma family has a log link, a step that makes the fit worse is halved, so
    that the fit cannot diverge, and separation is noted even where only a few rows are separated.
    Importance is the size of the ordinary z or t statistic.
    """

    name, label = "glm", "Generalised linear model"
    tasks = ("two classes", "regression")
    parameters = (
        Parameter(
            "family",
            None,
            "The outcome's distribution: by default binomial for classes, poisson for counts with "
            "an offset, and gaussian for other numbers",
            str,
            choices=("binomial", "gaussian", "poisson", "quasipoisson", "gamma"),
        ),
    )

    def build(self, params: Params, task: Task) -> UnpenalisedModel:
        if task == "classification":
            return LogisticClassifier()
        return _REGRESSORS.get(params.get("family"), LmRegressor)()

    def estimates(
        self, train: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Sequence[LinearModel]:
        settled = [self.with_family(train, params) for params in candidates]
        return super().estimates(train, settled, options)


class GlmNb(Unpenalised):
    """Negative binomial regression, for counts that vary more than Poisson counts do.

    There is nothing to tune: the link is the log, and theta is estimated by maximum likelihood,
    as in R's MASS. Standard errors and tests take theta as known. Otherwise it is as `glm`.
    """

    name, label = "glm.nb", "Negative binomial regression"
    learners = (NegativeBinomialRegressor,)
    tasks = REGRESSION

    def check(self, data: Dataset, params: Params) -> None:
        require_counts(data.y)


class Polr(Unpenalised):
    """Proportional-odds regression for ordered classes, as in R's MASS.

    One set of slopes serves every cut between the classes, and a positive one moves rows towards
    the higher classes. By default nothing is tuned. R's `cauchit` is left out, because its
    likelihood can have several peaks. Aliased columns and `groups` are treated as in `lm`.
    Importance is the size of the ordinary z statistic.
    """

    name, label = "polr", "Ordinal regression"
    learners = (OrdinalClassifier,)
    search_space = {"method": list(LINKS)}
    simplest_by = ("method",)
    tasks = ("ordered classes",)
    offset = optional_intercept = sparse = False


class Rq(Unpenalised):
    """Linear quantile regression, as in R's quantreg: of the `quantiles`, or else of the median.

    There is nothing to tune. Each row's predicted quantiles are sorted, so they never cross, and
    its prediction is the median, interpolated or as near as they come. Standard errors are R's
    `se="nid"`. Aliased columns and `groups` are treated as in `lm`. Importance is the mean size of
    the t statistics.
    """

    name, label = "rq", "Quantile regression"
    learners = (QuantileRegressor,)
    tasks = ("quantiles", "regression")
    sparse = False


class Coxph(Unpenalised):
    """Cox's proportional hazards model, with Efron's rule for ties, as in R's survival.

    There is nothing to tune. Coefficients are log hazard ratios, and curves are those of R's
    `survfit`. Standard errors are robust with `groups` or weights. With `groups`, tests have one
    degree of freedom less than there are groups. Aliased columns are treated as in `lm`.
    Importance is the size of the ordinary z statistic.

    It takes `strata()` and `Surv(start, stop, event)`. Under competing risks it fits a model to
    each cause, and a risk is the cumulative incidence that they give together.
    """

    name, label = "coxph", "Cox regression"
    learners: ClassVar[Sequence[type[Learner]]] = (CoxRegression,)
    tasks = TIMES_TO_EVENT
    strata = True
    optional_intercept = sparse = False


class FineGray(Coxph):
    """Fine and Gray's model of the cumulative incidence of one of several competing events.

    There is nothing to tune. It is R's `finegray` followed by `coxph`, with errors that are robust
    for each subject. Coefficients are log subdistribution hazard ratios. Censoring is taken to be
    independent of the predictors, within each of any `strata()`. Otherwise it is as `coxph`.
    """

    name, label = "fineGray", "Fine and Gray regression"
    learners = (FineGrayRegression,)
    tasks = COMPETING_RISKS


class Survreg(Unpenalised):
    """Weibull or log-normal regression of a time to an event, as in R's survival.

    The default grid tries both. Coefficients add to the log of the time, so their exponentials are
    time ratios, and no time may be 0. Standard errors are robust with `groups`. Otherwise it is as
    `coxph`.
    """

    name, label = "survreg", "Parametric survival regression"
    learners = (AcceleratedRegression,)
    search_space = {"dist": list(DISTRIBUTIONS)}
    simplest_by = ("dist",)
    tasks = SURVIVAL
    optional_intercept = sparse = False

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(dist=list(DISTRIBUTIONS)[:length])

    def check(self, data: Dataset, params: Params) -> None:
        require_positive_times(data)


class Rlm(LearnerMethod):
    """Linear regression that gives less weight to rows with large residuals.

    It reweights from least squares, with the scale taken from the median size of the residuals,
    and with the constants and the stopping rule of R's MASS. It resists wild outcomes, but not wild
    predictors. The default grid crosses `intercept` with the three `psi` functions. Weights are
    inverse variances, and give sandwich errors. Aliased columns and `groups` are treated as in
    `lm`. Importance is the size of the ordinary t statistic.
    """

    name, label = "rlm", "Robust linear regression"
    learners = (RobustRegressor,)
    search_space = {"intercept": [True, False], "psi": list(PSI)}
    simplest_by = ("-intercept", "psi")
    tasks = REGRESSION
    shared = ("psi",)
    weights = offset = additive = needs_no_predictors = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(intercept=[True, False], psi=PSI)

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        problem = RobustProblem(train, candidates[0]["intercept"])
        fits = (problem.solve(each["psi"], each["max_iter"]) for each in candidates)
        return Prediction.stack([predict_scores(fit[0][None], test) for fit in fits])


class Bayesglm(ByLikelihood, FittedOneByOne):
    """Logistic, linear or Poisson regression under weak Cauchy priors, with nothing to tune.

    The priors are those of R's arm. They keep the coefficients finite where classes are separated
    or columns are collinear. For a normal outcome they act on the slopes in their own units; unlike
    in R, they widen for a column whose standard deviation is below 0.05, which would otherwise be
    shrunk away. With `groups`, standard errors are cluster-robust. Importance is the size of the
    ordinary z or t statistic.
    """

    name, label = "bayesglm", "Bayesian generalised linear model"
    learners = BayesGlmClassifier, BayesGlmRegressor
    additive = True
