"""The calibration of risks by a time, and their recalibration."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import circumflex as cx
from benchmarks.calibration_coverage import coverage
from circumflex.results.trained import record_of
from tests.support import cv, reference

TABLE = pd.DataFrame(reference("calibration_cases")["table"])
FIRST, REST = TABLE[:200], TABLE[200:]
PLAIN, COMPETING = "Surv(time, status) ~ x + z", "Surv(time, cause) ~ x + z"
MODELS = {
    "cox": (PLAIN, "coxph"),
    "strata": (f"{PLAIN} + strata(centre)", "coxph"),
    "late": ("Surv(start, time, status) ~ x + z", "coxph"),
    "glmnet": (PLAIN, "glmnet"),
    "fineGray": (COMPETING, "fineGray"),
    "causes": (COMPETING, "coxph"),
    "forest": (COMPETING, "ranger"),
    "survreg": (PLAIN, "survreg"),
}
WITH_EQUATIONS = ["cox", "strata", "late", "glmnet", "fineGray"]


def fitted(name="cox", table=FIRST, **keywords):
    formula, method = MODELS[name]
    params = {"n_trees": 10} if method == "ranger" else None
    keywords = {"control": cv(3), "eval_times": [5], "positive": 1} | keywords
    return cx.train(formula, table, method, params=params, tune_length=1, **keywords)


@pytest.mark.parametrize("design", ["groups", "competing, late"])
def test_the_intervals_of_true_risks_hold_the_truth(design):
    found = coverage(design, 150, 400)
    # Three standard errors, for 150 tables.
    for name in ("observed over expected", "slope", "bins", "smooth"):
        assert 0.897 < found[name] < 0.995
    assert_allclose(found[["mean O/E", "mean slope"]], 1, atol=0.04)


@pytest.mark.parametrize("name", ["cox", "late", "fineGray"])
def test_a_models_risks_give_the_same_curves_as_a_score(name):
    fit, columns = fitted(name), MODELS[name][0].removeprefix("Surv(").split(")")[0].split(", ")
    given = {"score": fit.predict_risk(REST, 4)[4], "observed": REST[columns], "positive": 1}
    for curve in (cx.calibration, cx.decision_curve, cx.roc):
        assert_allclose(curve(**given, time=4).curve, curve(fit, REST, time=4).curve, atol=1e-9)
    assert fit.evaluate(FIRST)["CalibrationSlope"] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "Give time="),
        ({"time": 99}, "ends at"),
        ({"time": 0.001}, "needs rows that have had the event"),
        ({"time": [1, 2]}, "one time"),
        ({"score": TABLE["x"]}, "should be the risks"),
        ({"score": TABLE["risk"][::-1]}, "different indexes"),
        ({"observed": TABLE["status"]}, "a table of the time"),
        ({"observed": TABLE[["time", "status"]].mask(TABLE["x"] > 2)}, "missing in"),
        ({"observed": TABLE[["time", "start", "status"]]}, "start"),
        ({"by": "centre"}, "a value for each row"),
    ],
)
def test_bad_published_risks_are_refused(changes, message):
    given = {"score": TABLE["risk"], "observed": TABLE[["time", "status"]], "time": 5}
    with pytest.raises(cx.CircumflexError, match=message):
        cx.calibration(**given | changes)


@pytest.mark.parametrize("name", MODELS)
def test_a_recalibrated_model_is_one_model_however_it_is_asked(name, tmp_path):
    fit = fitted(name)
    updated, horizon = fit.calibrated(), record_of(fit).schema.outcome.horizon
    times, rows = np.linspace(0, horizon, 801), REST[:40]
    risks = updated.predict_risk(rows, times).to_numpy()
    assert (np.diff(risks) >= -1e-12).all()
    assert not np.allclose(risks, fit.predict_risk(rows, times))
    assert_allclose(updated.predict_risk(rows[:1], times[333]).iloc[0, 0], risks[0, 333])
    # Of a falling curve, twenty trapezoids miss by at most half of one.
    assert_allclose(updated.predict(rows), (1 - risks).mean(axis=1) * horizon, atol=horizon / 40)
    updated.save(tmp_path / "model")
    assert_allclose(cx.load(tmp_path / "model").predict_risk(rows, times), risks)
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("rows", database)
        exported = pd.read_sql(updated.to_sql("rows", dialect="sqlite"), database)
    assert_allclose(exported["predicted"], updated.predict(rows), atol=1e-7)
    risk = exported["risk_5"] if "risk_5" in exported else 1 - exported["survival_5"]
    assert_allclose(risk, updated.predict_risk(rows, 5)[5], atol=1e-7)
    if name not in WITH_EQUATIONS:
        with pytest.raises(cx.CircumflexError, match="coefficients"):
            updated.coefficient_table()
        return
    record = record_of(updated)
    design = record.predictor.transform(record.schema.rows(rows))
    shown = updated.final_model.predict_dataset(design).arrays["survival"]
    assert_allclose(1 - shown, updated.predict_risk(rows, design.outcome.times), atol=1e-9)
    if name != "strata":
        assert_allclose(updated.predict(rows).rank(), fit.predict(rows).rank())


def test_recalibration_mends_the_risks_of_another_place():
    def place(n_rows, level, effect, end, seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["x", "z"])
        hazards = level * np.exp(effect * table["x"])
        onset, ended = rng.exponential(1 / hazards), rng.uniform(0, end, n_rows)
        return table.assign(time=np.minimum(onset, ended), status=onset <= ended, hazard=hazards)

    fit = fitted(table=place(3000, 0.05, 1, 20, 0), control="none")
    # Its follow-up ends before the model's horizon, and before the time that is scored.
    away = place(5000, 0.15, 0.5, 4, 1)
    updated = fit.calibrated(new=away)
    for time in (2, 8):
        misses = updated.predict_risk(away, time)[time] + np.expm1(-time * away["hazard"])
        assert misses.abs().mean() < 0.04
    assert "rows that recalibrated it" in str(updated)


def test_a_recalibration_is_learned_again_and_goes_into_a_stack():
    updated = fitted().calibrated()
    assert_allclose(updated.refit(FIRST, tune=True).predict(REST), updated.predict(REST))
    assert "Risks are recalibrated" in str(updated.refit(REST))
    stack = cx.stack({"a": updated, "b": fitted("survreg")}).calibrated("intercept")
    assert_allclose(stack.predict_risk(REST, [2, 7])[7], stack.predict_risk(REST, 7)[7])


def test_a_forests_certain_rows_do_not_swamp_its_slope():
    first, rows = (each.assign(cause=1) for each in (FIRST, REST))
    updated = fitted("forest", first).calibrated(new=rows)
    horizon = record_of(updated).schema.outcome.horizon
    assert (updated.predict_risk(rows, horizon) == 1).any(axis=None)
    assert updated.evaluate(rows)["CalibrationSlope"] == pytest.approx(1, abs=0.1)


def test_recalibrating_noise_earns_nothing():
    noise = FIRST.assign(x=FIRST["y"].to_numpy()[::-1])
    fit = fitted("forest", noise, control=cv(5)).calibrated()
    assert fit.performance["Concordance"] == pytest.approx(0.5, abs=0.08)


def test_recalibration_is_refused_with_advice():
    fit = fitted()
    with pytest.raises(cx.CircumflexError, match="Use 'intercept'"):
        fit.calibrated("isotonic")
    with pytest.raises(cx.CircumflexError, match="rows that had the event"):
        fit.calibrated(new=REST.assign(status=0))


def test_the_command_line_recalibrates(shell, tmp_path):
    FIRST.to_csv(data := tmp_path / "rows.csv", index=False)
    options = ["--formula", PLAIN, "--method", "coxph", "--resampling", "cv"]
    status, output, _ = shell(
        "train", data, *options, "--calibrate", "logistic", "--save", tmp_path / "model"
    )
    assert not status and "Risks are recalibrated" in output
    expected = cx.train(PLAIN, FIRST, "coxph", control="cv").calibrated()
    assert_allclose(cx.load(tmp_path / "model").predict(REST), expected.predict(REST))
    status, output, _ = shell(
        "evaluate", tmp_path / "model", data, "--calibration", "--times", "2,5"
    )
    assert not status and "Calibration for 'event by 5'" in output
