"""Survival models and scores against R's survival, glmnet and riskRegression."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import circumflex as cx
from circumflex.outcomes.kaplan_meier import pseudo_values
from tests.support import reference

CASES = reference("survival_cases")
TABLE = pd.DataFrame(CASES["table"])
USUAL = "Surv(time, status) ~ a + b + colour"
FITS = {
    "cox": ("coxph", {}),
    "cox_counted": ("coxph", {"weights": "w"}),
    "cox_sampled": ("coxph", {"weights": "share"}),
    "cox_grouped": ("coxph", {"weights": "w", "groups": "site"}),
    "cox_offset": ("coxph", {"formula": "Surv(time, status) ~ a + b + offset(shift)"}),
    "weibull": ("survreg", {"weights": "w"}),
    "lognormal": ("survreg", {"weights": "w", "params": {"dist": "lognormal"}}),
    "weibull_grouped": ("survreg", {"groups": "site"}),
}


def fitted(method, formula=USUAL, table=TABLE, **keywords):
    return cx.train(formula, table, method, control="none", **keywords)


@pytest.mark.parametrize("name", FITS)
def test_a_regression_is_rs(name):
    (method, keywords), expected = FITS[name], CASES["fits"][name]
    fit = fitted(method, **keywords)
    # R takes weights for counts, unless it is Cox's model and they are not whole.
    model = fit.final_model if name == "cox_sampled" else fit.final_model.as_counts()
    assert_allclose(model.coefficient_table["Estimate"], expected["estimates"], rtol=1e-6)
    assert_allclose(model.coefficient_table["Std. Error"], expected["errors"], rtol=1e-6)
    likelihoods = -model.null_deviance_ / 2, model.log_likelihood_
    assert_allclose(likelihoods, expected["log_likelihood"], rtol=1e-8)
    assert_allclose(fit.predict_survival(TABLE[:5], CASES["times"]), expected["curves"], atol=1e-7)
    assert_allclose(fit.predict(TABLE[:5]), expected["means"], rtol=1e-6)
    assert fit.evaluate(TABLE)["Concordance"] == pytest.approx(expected["concordance"], rel=1e-8)
    if expected["tests"]:
        assert_allclose(model.term_tests[["df", "statistic"]], expected["tests"], rtol=1e-5)


@pytest.mark.parametrize("name", CASES["robust"])
@pytest.mark.parametrize("scale", [1, 1e4, 1e-4])
def test_weights_give_rs_robust_errors_at_any_scale(name, scale):
    method, keywords = FITS[name]
    fit = fitted(method, **keywords | {"weights": TABLE["w"] * scale})
    assert_allclose(fit.coefficient_table()["error"], CASES["robust"][name], rtol=1e-6)
    assert "Likelihood ratio" not in str(fit.final_model)


def test_an_aliased_column_changes_no_other_estimate():
    model = fitted("coxph", USUAL + " + twice").final_model
    assert model.aliased == ["twice"] and "hazard ratio" in str(model)
    assert_allclose(model.coefficients.dropna(), CASES["fits"]["cox"]["estimates"], rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "alpha", "weights"), [("lasso", 1, None), ("mixed", 0.3, "share")]
)
def test_the_cox_path_is_glmnets(name, alpha, weights, form):
    x = form(pd.get_dummies(TABLE[["a", "b", "colour"]], drop_first=True).to_numpy(float))
    for penalty, expected in zip(CASES["penalties"], CASES["paths"][name], strict=True):
        fit = cx.train(x, TABLE[["time", "status"]], "glmnet", control="none",
                       params={"alpha": alpha, "penalty": penalty},
                       weights=weights and TABLE[weights].to_numpy())  # fmt: skip
        assert_allclose(fit.final_model.coefficients, expected, atol=1e-5)


def test_the_path_of_a_wide_table_meets_the_conditions_for_a_minimum():
    x = np.random.default_rng(0).normal(size=(60, 150))
    y, weights = TABLE[["time", "status"]][:60].to_numpy(), TABLE["share"][:60].to_numpy()
    x = (x - np.average(x, 0, weights)) / np.sqrt(np.cov(x.T, aweights=weights, ddof=0).diagonal())
    fit = cx.train(x, y, "glmnet", control="none", weights=weights,
                   params={"alpha": 0.5, "penalty": 0.1})  # fmt: skip
    beta, slope = fit.final_model.coefficients.to_numpy(), np.zeros(150)
    risks = weights * np.exp(x @ beta)
    for time in np.unique(y[y[:, 1] == 1, 0]):
        tied = (y[:, 0] == time) & (y[:, 1] == 1)
        slope += weights[tied] @ x[tied]
        for gone in np.arange(tied.sum()) / tied.sum():
            slope -= weights[tied].mean() * np.average(
                x, 0, risks * ((y[:, 0] >= time) - gone * tied)
            )
    slope = slope / weights.sum() - 0.05 * beta
    assert 20 < np.count_nonzero(beta) < 150 and np.abs(slope).max() < 0.05 + 1e-7
    assert_allclose(slope[beta != 0], 0.05 * np.sign(beta[beta != 0]), atol=1e-7)


def test_the_null_model_is_kaplan_and_meiers():
    fit, expected = fitted("null", weights="w"), CASES["kaplan_meier"]
    assert_allclose(fit.predict_survival(TABLE[:1], CASES["times"]).iloc[0], expected["curve"])
    assert_allclose(fit.predict(TABLE[:1]), expected["mean"])


def test_pseudo_values_are_rs():
    y = TABLE[["time", "status"]].to_numpy(float)
    values = pseudo_values(y, np.array(CASES["times"][1:]), CASES["horizon"])
    assert_allclose(values[:20], CASES["pseudo"], atol=1e-7)


@pytest.mark.parametrize(("name", "weights"), [("plain", False), ("weighted", "w")])
def test_scores_are_risk_regressions(name, weights):
    formula = "Surv(time, status) ~ round(a) + colour"
    scores = fitted("coxph", formula, TABLE[:80], eval_times=[12, 5]).evaluate(
        TABLE[80:], weights=weights
    )
    for metric, expected in reference("survival_scores")[name].items():
        assert scores[metric] == pytest.approx(np.mean(expected), rel=1e-7)
