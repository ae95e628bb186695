"""Strata, late entry, competing risks and splines against R's survival, rms and riskRegression."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.model import Prediction
from circumflex.core.outcome import OutcomeRequest
from circumflex.formula.bases import harrell_knots
from circumflex.metrics.metric import named_metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.kaplan_meier import RiskSets, pseudo_values
from circumflex.outcomes.survival import Survival
from tests.support import reference

CASES = reference("risk_cases")
TABLE, TIMES = pd.DataFrame(CASES["table"]), CASES["times"]
NEW = TABLE[:6]
FITS = {
    "plain": ("Surv(time, status) ~ a + b + colour", {}),
    "strata": ("Surv(time, status) ~ a + b + colour + strata(centre)", {}),
    "crossed": ("Surv(time, status) ~ a + b + strata(centre, sex)", {}),
    "by_stratum": ("Surv(time, status) ~ b + a * strata(centre)", {}),
    "entry": ("Surv(start, time, status) ~ a + b + colour", {}),
    "all_three": (
        "Surv(start, time, status) ~ a + b + strata(centre)",
        {"weights": "share", "groups": "site"},
    ),
    "spline": ("Surv(time, status) ~ a + rcs(b, 4)", {}),
    "fine_gray": ("Surv(time, cause) ~ a + b + colour", {"method": "fineGray"}),
    "fine_gray_strata": (
        "Surv(time, factor(cause)) ~ a + b + colour + strata(centre)",
        {"method": "fineGray"},
    ),
}


def fitted(formula, method="coxph", **keywords):
    positive = 1 if formula.startswith(("Surv", "ill")) else None
    return cx.train(formula, TABLE, method, control="none", positive=positive, **keywords)


def named(name):
    return fitted(FITS[name][0], **FITS[name][1])


@pytest.mark.parametrize("name", FITS)
def test_a_hazard_regression_is_rs(name):
    fit, expected = named(name), CASES["fits"][name]
    assert_allclose(fit.coefficient_table()["estimate"], expected["estimates"], rtol=1e-6)
    assert_allclose(fit.coefficient_table()["error"], expected["errors"], rtol=1e-6)
    assert_allclose(fit.predict_risk(NEW, TIMES), expected["risks"], rtol=1e-6)


@pytest.mark.parametrize(("name", "start"), [("plain", ""), ("entry", "start, ")])
def test_cause_specific_risks_are_those_of_rs_survival(name, start):
    fit, expected = fitted(f"Surv({start}exact, cause) ~ a + b + colour"), CASES["causes"][name]
    assert_allclose(fit.coefficient_table()["estimate"], expected["estimates"], rtol=1e-6)
    assert_allclose(fit.predict_risk(NEW, TIMES), expected["risks"], atol=1e-5)
    assert_allclose(fit.predict(NEW), expected["means"], rtol=1e-4)


def test_without_ties_competing_risks_are_those_of_risk_regression():
    formula, expected = "Surv(exact, cause) ~ a + b + colour", CASES["untied"]
    causes, fine_gray = fitted(formula), fitted(formula, "fineGray")
    assert_allclose(causes.coefficient_table()["estimate"], expected["estimates"], rtol=1e-6)
    assert_allclose(fine_gray.coefficient_table()["estimate"], expected["fine_gray"], rtol=1e-6)
    # It multiplies by 1 - hazard where R's survival does by exp(-hazard).
    assert_allclose(causes.predict_risk(NEW, TIMES), expected["risks"], rtol=0.01)


def test_the_null_model_is_the_curve_of_aalen_and_johansen():
    expected = CASES["incidence"]
    for start, name in (("", "risks"), ("start, ", "late")):
        fit = fitted(f"Surv({start}time, cause) ~ a", "null")
        assert_allclose(fit.predict_risk(NEW[:1], TIMES).iloc[0], expected[name])
    y = TABLE[["time", "cause"]].to_numpy(float)
    assert_allclose(RiskSets.of(y).variance(np.array(TIMES)) ** 0.5, expected["jackknife"])
    assert_allclose(
        1 - pseudo_values(y, np.array(TIMES), 20)[:20, 1:], expected["pseudo"], atol=1e-8
    )


def scores_of(columns, time):
    keywords = {"eval_times": time}
    outcome, y = Survival.read(OutcomeRequest(TABLE[columns], "y", (), None, 1, keywords))
    rates = np.exp(0.6 * TABLE["a"] - 0.05 * TABLE["b"]).to_numpy() / 22
    prediction = Prediction(-rates, survival=np.exp(-np.outer(rates, outcome.times)))
    metrics = list(map(named_metric, ["Brier", "ROC", "Concordance"]))
    return score_one(metrics, PredictedRows(outcome, y, prediction))


def test_scores_allow_for_competing_events_and_late_entry():
    expected, scores = CASES["scores"], [scores_of(["time", "cause"], time) for time in TIMES]
    assert_allclose([each["Brier"] for each in scores], expected["brier"])
    assert_allclose([each["ROC"] for each in scores], expected["auc"])
    assert_allclose(scores[0]["Concordance"], expected["competing"])
    assert_allclose(scores_of(["start", "time", "status"], 10)["Concordance"], expected["entry"])


def test_the_lasso_takes_strata_and_late_entry():
    formula = "Surv(start, time, status) ~ a + b + colour + strata(centre)"
    for penalty, expected in zip(CASES["penalties"], CASES["path"], strict=True):
        fit = fitted(formula, "glmnet", params={"alpha": 1, "penalty": penalty})
        assert_allclose(fit.final_model.coefficients, expected, atol=1e-5)


@pytest.mark.parametrize("name", CASES["knots"])
def test_knots_are_where_rms_puts_them(name):
    case = CASES["knots"][name]
    for n_knots, expected in enumerate(case["knots"], 3):
        assert_allclose(harrell_knots(np.array(case["x"], float), n_knots), expected)


def test_a_restricted_cubic_spline_has_the_coefficients_of_rms():
    table = fitted("ill ~ rcs(b, 4)", "glm").coefficient_table()
    assert_allclose(table["estimate"], CASES["logistic"]["estimates"], rtol=1e-6)
    assert list(table.index[1:]) == ["rcs(b, 4)b", "rcs(b, 4)b'", "rcs(b, 4)b''"]


SPLINED = {
    "glm": "ill ~ a * colour + rcs(b, 4)",
    "lm": "amount ~ a + colour + rcs(b, 4)",
    "coxph": "Surv(time, status) ~ a + colour + rcs(b, 4)",
}


def checked(fit, test):
    return fit.check_assumptions().table.query("test == @test").set_index("term")


@pytest.mark.parametrize("method", SPLINED)
def test_a_contrast_and_the_test_of_a_splines_bends_are_those_of_rms(method):
    fit = fitted(SPLINED[method], method)
    found = fit.contrast({"b": 8, "a": 1, "colour": "red"}, {"b": 4, "a": 1, "colour": "blue"})
    assert list(found.index) == ["estimate", "lower", "upper", "p"]
    assert_allclose(found[:3], CASES["contrasts"][method][:3], rtol=1e-4)
    assert_allclose(found["p"], CASES["contrasts"][method][3], atol=1e-8)
    bends = checked(fit, "linearity").loc["rcs(b, 4)"]
    assert_allclose(bends["statistic"], CASES["nonlinear"][method][0], rtol=1e-4)
    assert_allclose(bends["p"], CASES["nonlinear"][method][1], atol=1e-6)


@pytest.mark.parametrize("method", SPLINED)
def test_a_line_is_tested_against_a_spline_as_by_rs_anova(method):
    fit = fitted(f"{SPLINED[method].split('~')[0]}~ a + b + colour", method)
    assert_allclose(checked(fit, "linearity").loc["b", "p"], CASES["bends"][method], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("plain", FITS["plain"][0]),
        ("entry", FITS["entry"][0]),
        ("strata", "Surv(time, status) ~ a + rcs(b, 4) + strata(centre)"),
    ],
)
def test_proportional_hazards_are_tested_as_by_cox_zph(name, formula):
    table = checked(fitted(formula), "proportional hazards")
    assert_allclose(table[["statistic", "df", "p"]], CASES["zph"][name], rtol=1e-5)
    assert table.index[-1] == "GLOBAL"


def test_proportional_odds_are_tested_by_a_fit_at_each_cut():
    table = checked(fitted("grade ~ a + b + colour", "polr"), "proportional odds")
    assert_allclose(table[["statistic", "df"]], CASES["brant"], rtol=1e-5)


@pytest.mark.parametrize("name", ["plain", "strata", "crossed", "entry"])
def test_bounds_on_a_risk_over_time_are_those_of_survfit(name):
    found = fitted(FITS[name][0], eval_times=TIMES).predict_risk_interval(NEW)
    # What is stored of a stratum with under five rows left is coarser, to give none of them away.
    strata = {"strata": ["centre"], "crossed": ["centre", "sex"]}.get(name, np.zeros(len(TABLE)))
    fifth_last = TABLE.groupby(strata)["time"].transform(lambda times: times.nlargest(5).min())
    is_exact = fifth_last[: len(NEW)].to_numpy()[:, None] >= TIMES
    between = named(name).predict_risk_interval(NEW, TIMES)
    for ours, theirs in (("risk", "risks"), ("lower", "lower"), ("upper", "upper")):
        table, expected = found[ours].unstack().to_numpy(), np.array(CASES["fits"][name][theirs])
        assert_allclose(table[is_exact], expected[is_exact], rtol=1e-6)
        assert_allclose(table, expected, atol=0.004)
        # Away from the eval_times and the even steps, the baseline's error is interpolated.
        assert_allclose(between[ours], found[ours], atol=0.004)


def test_bounds_on_a_logistic_or_a_weibull_risk_are_rs():
    logistic = fitted(SPLINED["glm"], "glm").predict_risk_interval(NEW)
    assert_allclose(logistic, CASES["logistic"]["band"], rtol=1e-4)
    weibull = fitted(FITS["plain"][0], "survreg").predict_risk_interval(NEW, 10)
    assert_allclose(weibull, CASES["weibull"], rtol=1e-5)


def test_the_band_of_a_linear_effect_is_rs():
    curve = cx.effect(fitted("amount ~ a + colour + sex", "lm"), "sex").curve
    assert_allclose(curve[["prediction", "lower", "upper"]], CASES["effect"], rtol=1e-6)
