"""The linear models beside R's stats, sandwich, MASS, quantreg and glmnet."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.methods.linear import GlmNb, Polr, Rq
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from tests.support import reference, round_trip

pytestmark = pytest.mark.filterwarnings("ignore:Aliased|Overdispersion")

R = reference("linear_cases")
TABLE = pd.DataFrame(R["table"])
TERMS = "a + b + colour"
ALIASED = f"{TERMS} + twice + red"
# The method, its parameters, the outcome, the terms, and what else is set on the rows.
OFFSET = {"offset": np.log(TABLE["years"].to_numpy())}
MODELS = {
    "lm": ("lm", {}, "amount", TERMS, {}),
    "lm_through_zero": ("lm", {}, "amount", "a + b", {"intercept": False, "weights": None}),
    "lm_aliased": ("lm", {}, "amount", ALIASED, {}),
    "binomial": ("glm", {}, "event", TERMS, {}),
    "binomial_aliased": ("glm", {}, "event", ALIASED, {}),
    "poisson": ("glm", {"family": "poisson"}, "count", TERMS, OFFSET),
    "quasipoisson": ("glm", {"family": "quasipoisson"}, "count", TERMS, OFFSET),
    "gamma": ("glm", {"family": "gamma"}, "cost", TERMS, {}),
    "negative_binomial": (GlmNb(), {}, "count", TERMS, OFFSET),
    **{
        link: (Polr(), {"method": link}, "grade", TERMS, {})
        for link in ("logistic", "probit", "cloglog", "loglog")
    },
}


@dataclass(frozen=True)
class Quantiles(Numbers):
    quantiles: tuple = (0.1, 0.5, 0.8)


def rows(outcome, terms=TERMS, /, **more):
    x = cx.model_matrix(f"~ {terms}", TABLE).iloc[:, 1:]
    columns = tuple(Column(name, term="colour" if "colour" in name else name) for name in x)
    y, kind = TABLE[outcome].to_numpy(float), Numbers(outcome)
    if outcome in ("event", "grade"):
        classes, y = np.unique(TABLE[outcome], return_inverse=True)
        kind = Classes(outcome, tuple(classes.tolist()))
    data = Dataset(np.ascontiguousarray(x), columns, y, kind, TABLE["w"].to_numpy(float))
    return replace(data, **more)


def fitted(name, **more):
    """The model as a file would give it back, its rows, and R's answers in our order."""
    method, params, outcome, terms, others = MODELS[name]
    data, case = rows(outcome, terms, **others, **more), dict(R["fits"][name])
    method = get_method(method)
    model = round_trip(method.fit(data, method.complete(params), FitOptions()))
    n_cuts, case["table"] = len(case["cuts"] or ()), np.array(case["table"])
    case["table"] = np.roll(case["table"], n_cuts, axis=0)
    for key in ("covariance", "robust", "weighted"):
        if case[key] is not None:
            matrix = np.array(case[key], dtype=float)[: len(case["table"]), : len(case["table"])]
            case[key] = np.roll(matrix, (n_cuts, n_cuts), axis=(0, 1))
    return model, data, case


def assert_covariance(equation, theirs):
    """To a ten-thousandth of the standard errors: polr's Hessian in R is by differences."""
    ours = equation.covariance.dropna(how="all").dropna(axis=1)
    scale = np.sqrt(np.outer(theirs.diagonal(), theirs.diagonal()))
    assert_allclose(ours / scale, theirs / scale, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_estimates_and_their_covariance(name):
    model, data, case = fitted(name)
    model = model.as_counts()
    table = model.coefficient_table.dropna().to_numpy()
    assert_allclose(table[:, 0], case["table"][:, 0], rtol=1e-5, atol=1e-6)
    assert_allclose(table[:, 1 : case["table"].shape[1]], case["table"][:, 1:], 1e-4, 1e-5)
    assert_covariance(model.equations()[0], case["covariance"])
    assert_allclose([model.deviance, model.aic], [case["deviance"], case["aic"] or np.nan], 1e-7)
    if case["null_deviance"]:
        assert_allclose(model.null_deviance, case["null_deviance"], 1e-6)
    if case["theta"]:
        assert_allclose(
            [model.theta_, model.theta_error_], [case["theta"], case["theta_error"]], 1e-4
        )
    predicted, theirs = model.predict_dataset(data)[:5], np.array(case["fitted"])
    shares = predicted.probabilities
    ours = predicted.values[:, None] if shares is None else shares[:, -theirs.shape[1] :]
    assert_allclose(ours, theirs, 1e-5)


@pytest.mark.parametrize("name", [name for name in MODELS if R["fits"][name]["robust"]])
def test_cluster_robust_covariance(name):
    model, _, case = fitted(name, groups=TABLE["site"].to_numpy())
    assert_covariance(model.equations()[0], case["robust"])
    assert "cluster-robust, over 20 groups" in str(model)


@pytest.mark.parametrize("name", [name for name in MODELS if R["fits"][name]["weighted"]])
@pytest.mark.parametrize("scale", [1, 1e4, 1e-4])
def test_weights_give_sandwich_errors_at_any_scale(name, scale):
    model, _, case = fitted(name, weights=scale * TABLE["w"].to_numpy(float))
    assert_covariance(model.equations()[0], case["weighted"])
    assert set(model.term_tests["test"]) == {"Wald"} and "AIC:" not in str(model)


@pytest.mark.parametrize("name", ["lm", "binomial"])
def test_robust_errors_give_wald_tests(name):
    model, _, case = fitted(name, groups=TABLE["site"].to_numpy())
    slopes = case["table"][3:, 0]
    test = model.joint_test([2, 3])
    assert (test.kind, test.df, test.df_residual) == ("Wald", 2, 19)
    assert_allclose(
        test.statistic, slopes @ np.linalg.solve(case["robust"][3:, 3:], slopes) / 2, 1e-4
    )


@pytest.mark.parametrize("name", MODELS)
def test_each_term_is_tested_as_by_drop1(name):
    model, _, case = fitted(name)
    ours, theirs = (
        model.as_counts().term_tests.loc[case["terms"]],
        np.array(case["tests"], dtype=float),
    )
    assert set(ours["test"]) == {"F" if name.startswith("lm") else "likelihood ratio"}
    assert ours["df"].tolist() == theirs[:, 0].tolist()
    tested = theirs[:, 0] > 0
    assert_allclose(ours[["statistic", "p"]][tested], theirs[tested, 1:], 1e-4, 1e-6)
    assert ours["p"][~tested].isna().all()


def test_quantile_regression():
    data = rows("cost", weights=TABLE["years"].to_numpy())
    model = round_trip(Rq().fit(data, {}, FitOptions()))
    assert_allclose(model.equations()[0].summary(), R["quantiles"][1]["table"], 1e-5)
    model = Rq().fit(replace(data, outcome=Quantiles()), {}, FitOptions())
    for equation, case in zip(model.equations(), R["quantiles"], strict=True):
        assert_allclose(equation.summary(), case["table"], 1e-5)


@pytest.mark.parametrize("case", R["nets"], ids=lambda case: ",".join(case["factors"]))
def test_penalty_factors(case):
    data, method = rows(case["outcome"]), get_method("glmnet")
    factors = [float(each) for each in case["factors"]]
    params = method.complete({"alpha": 0.6, "penalty": 0.05, "penalty_factor": factors})
    model = method.fit(data, params, FitOptions())
    assert_allclose(model.coefficients, case["coefficients"], 1e-5)
    assert_allclose(model.coefficient_path.index[0], case["largest"], 1e-5)
