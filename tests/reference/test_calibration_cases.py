"""Validation of risks, beside R's survival, rms, riskRegression and metafor."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import circumflex as cx
from tests.support import reference

CASES = reference("calibration_cases")
TABLE = pd.DataFrame(CASES["table"])
FORMULA = "Surv(time, status) ~ v + x + y + z"
POOLED = ["estimate", "lower", "upper", "new_lower", "new_upper", "tau", "I2"]
DESIGNS = {
    "plain": (["time", "status"], {}),
    "weighted": (["time", "status"], {"weights": TABLE["w"]}),
    "grouped": (["time", "status"], {"groups": TABLE["family"]}),
    "competing": (["time", "cause"], {"positive": 1}),
    "late": (["start", "time", "status"], {}),
    "late_competing": (["start", "time", "cause"], {"positive": 1}),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_statistics_of_published_risks(design):
    (columns, keywords), expected = DESIGNS[design], CASES["risks"][design]
    given = {"score": TABLE["risk"], "observed": TABLE[columns], **keywords}
    found, reach = cx.calibration(**given, time=5).statistics, stats.norm.ppf(0.975)
    if "groups" in keywords:
        # R makes no correction for the number of groups.
        n = keywords["groups"].nunique()
        reach = stats.t.ppf(0.975, n - 1) * math.sqrt(n / (n - 1))
    ends = np.array([0, -reach, reach])
    slope, error = expected["slope"]
    assert_allclose(found.loc["slope"], slope + ends * error, atol=1e-4)
    if "ratio" in expected:
        ratio, error = expected["ratio"]
        assert_allclose(
            np.log(found.loc["observed over expected, by one curve"]),
            ratio + ends * error,
            atol=1e-4,
        )
    if "auc" in expected:
        assert cx.roc(**given, time=5.01).auc == pytest.approx(expected["auc"], abs=1e-4)


def test_two_classes_are_pooled_as_by_metafor():
    found = cx.calibration(score=TABLE["risk"], observed=TABLE["status"], by=TABLE["centre"])
    for name, expected in CASES["two_classes"].items():
        assert_allclose(found.statistics.loc[name, POOLED], expected, atol=1e-4)


def test_risks_are_pooled_as_by_metafor():
    observed, expected = TABLE[["time", "status"]], CASES["over_time"]
    found = cx.calibration(score=TABLE["risk"], observed=observed, by=TABLE["centre"], time=5)
    for name in expected:
        assert_allclose(found.statistics.loc[name, POOLED], expected[name], atol=1e-4)


@pytest.mark.parametrize("kind", ["intercept", "logistic"])
def test_a_recalibrated_cox_model_is_one_of_its_linear_predictor(kind):
    fit = cx.train(FORMULA, TABLE[:100], "coxph", control="none", eval_times=[5])
    expected, rest = CASES["recalibrated"], TABLE[100:]
    updated = fit.calibrated(kind, rest)
    assert_allclose(updated.predict_risk(rest[:5], 5)[5], expected[kind], atol=1e-4)
    slope, error = expected["slope"]
    found = fit.evaluate(rest).table.loc["CalibrationSlope", ["estimate", "upper"]]
    assert_allclose(found, [slope, slope + 1.959964 * error], atol=1e-4)
    before, after = (each.coefficient_table()["estimate"] for each in (fit, updated))
    assert_allclose(after / before, slope if kind == "logistic" else 1, atol=1e-4)


def test_the_slope_less_its_optimism_is_that_of_rms():
    control = cx.TrainControl("optimism_boot", number=300)
    fit = cx.train(
        f"{FORMULA} + w + family", TABLE[:70], "coxph", control=control, metric="CalibrationSlope"
    )
    results = fit.results.iloc[0]
    assert results["CalibrationSlopeApparent"] == pytest.approx(1, abs=1e-4)
    # A sample's slope has a standard deviation of 0.2, so this is three standard errors.
    assert results["CalibrationSlope"] == pytest.approx(CASES["corrected_slope"], abs=0.035)
    assert "memorises" not in str(fit)
