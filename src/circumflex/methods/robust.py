"""The methods `rlm` and `bayesglm`, which resist wild outcomes and wild estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import REGRESSION, Method, Parameter, Params, Ranges, cross
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Task
from circumflex.core.prediction import Prediction
from circumflex.learners.bayes_glm import BayesGlm, BayesGlmClassifier, BayesGlmRegressor
from circumflex.learners.robust import PSI, RobustProblem, RobustRegressor
from circumflex.learners.slopes import predict_slopes
from circumflex.methods.likelihood import FAMILY, ByLikelihood


class Rlm(Method):
    """Linear regression that gives less weight to rows with large residuals.

    It reweights from least squares, with the scale taken from the median size of the residuals,
    and with the constants and the stopping rule of R's MASS. It resists wild outcomes, but not wild
    predictors. The default grid crosses `intercept` with the three `psi` functions. Weights are
    inverse variances, and give sandwich errors. Aliased columns and `groups` are treated as in
    `lm`. Importance is the size of the ordinary t statistic.
    """

    name, label = "rlm", "Robust linear regression"
    tasks = REGRESSION
    parameters = (
        Parameter("intercept", True, "Whether there is an intercept", bool),
        Parameter("psi", "psi.huber", "How a row's weight falls", str, choices=tuple(PSI)),
        Parameter("max_iter", 20, "Most reweightings", int, low=1, high=1e6),
    )
    shared = ("psi",)
    weights = offset = additive = needs_no_predictors = True

    def build(self, params: Params, task: Task) -> RobustRegressor:
        return RobustRegressor(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(intercept=[True, False], psi=PSI)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"intercept": [True, False], "psi": list(PSI)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return not params["intercept"], list(PSI).index(params["psi"])

    def predict_group(
        self, train: Dataset, test: Dataset, candidates: Sequence[Params], options: FitOptions
    ) -> Prediction:
        problem = RobustProblem(train, candidates[0]["intercept"])
        fits = (problem.solve(each["psi"], each["max_iter"]) for each in candidates)
        return Prediction.stack([predict_slopes(fit[0], test) for fit in fits])


class Bayesglm(ByLikelihood):
    """Logistic, linear or Poisson regression under weak Cauchy priors, with nothing to tune.

    The priors are those of R's arm. They keep the coefficients finite where classes are separated
    or columns are collinear. For a normal outcome they act on the slopes in their own units; unlike
    in R, they widen for a column whose standard deviation is below 0.05, which would otherwise be
    shrunk away. With `groups`, standard errors are cluster-robust. Importance is the size of the
    ordinary z or t statistic.
    """

    name, label = "bayesglm", "Bayesian generalised linear model"
    parameters = (
        FAMILY,
        Parameter("prior_scale", 2.5, "Scale of the slopes' priors", float, above=0),
        Parameter("prior_df", 1.0, "Their degrees of freedom: 1 is Cauchy", float, above=0),
    )
    additive = True

    def build(self, params: Params, task: Task) -> BayesGlm:
        return (BayesGlmRegressor if task == "regression" else BayesGlmClassifier)(**params)
