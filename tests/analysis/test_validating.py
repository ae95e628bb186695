"""Equations, calibration, net benefit and the intervals of test scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics

import circumflex as cx
from circumflex import CircumflexError
from tests.support import cv, made_up, reference

TABLE, R = made_up(200), reference("validation_cases")
OJ = cx.load_dataset("oj")


@pytest.fixture(scope="module", params=[None, ["center", "scale"], "range"])
def juice(request):
    formula = "Purchase ~ LoyalCH + PriceDiff + factor(StoreID)"
    keywords = {"positive": "MM", "control": "none", "preprocess": request.param}
    return cx.train(formula, OJ[:500], "glm", groups=False, **keywords)


def risks(n_rows, seed, intercept=-1.0, slope=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    return pd.DataFrame({"x": x, "y": rng.random(n_rows) < expit(intercept + slope * x)})


def test_odds_ratios_and_joint_tests_are_rs_in_the_columns_own_units(juice):
    table = juice.coefficient_table(exponentiate=True)
    assert_allclose(table[["estimate", "lower", "upper"]], R["odds_ratios"], rtol=1e-5)
    assert_allclose(table["p"], R["p"], rtol=1e-3)
    assert_allclose(table.drop_duplicates("term")["term_p"][1:], R["term_p"], rtol=1e-3)


def test_the_calibration_statistics_are_rs(juice):
    curve, theirs = cx.calibration(juice, OJ[500:]), R["val_prob"]
    ours = curve.joint_intercept, curve.slope, curve.brier, cx.roc(juice, OJ[500:]).auc
    assert_allclose(ours, list(theirs.values()), atol=1e-4)
    assert_allclose(curve.statistics.loc[["joint intercept", "slope"]], R["line"], atol=1e-5)
    assert_allclose(curve.statistics.loc[["intercept"]], R["level"], atol=1e-5)
    events, chances = OJ["Purchase"][500:] == "MM", juice.predict_proba(OJ[500:])["MM"]
    assert curve.observed_over_expected == pytest.approx(events.sum() / chances.sum())
    assert "Intercept, with the slope at 1" in str(curve)


def test_a_rare_event_fills_every_bin_and_the_smooth_curve_finds_the_truth():
    rows = risks(20_000, 0, intercept=-3.3)
    curve = cx.calibration(score=expit(rows["x"] / 2 - 3), observed=rows["y"])
    assert (curve.curve["rows"] == 2000).all()
    odds = np.log(curve.smooth["predicted"] / (1 - curve.smooth["predicted"]))
    assert (
        expit(2 * (odds + 3) - 3.3).between(curve.smooth["lower"], curve.smooth["upper"]).mean()
        > 0.8
    )


def test_spline_knots_can_be_read():
    fit = cx.train("amount ~ ns(a, 2)", TABLE, "lm", control="none")
    assert_allclose(fit.knots["ns(a, 2)"], TABLE["a"].quantile([0, 0.5, 1]))


def test_net_benefit_is_its_definition():
    fits = {m: cx.train("event ~ a", TABLE[:100], m, control="none") for m in ("glm", "lda")}
    curve, new = cx.decision_curve(fits["glm"], TABLE[100:]).curve, TABLE[100:]
    events, chances = new["event"] == "yes", fits["glm"].predict_proba(new)["yes"]
    for cut, model, everyone, nobody in curve.to_numpy():
        acted, odds = chances >= cut, cut / (1 - cut)
        assert model == pytest.approx((acted & events).mean() - odds * (acted & ~events).mean())
        assert (everyone, nobody) == pytest.approx((events.mean() - odds * (~events).mean(), 0))
    assert list(cx.decision_curve(fits, new).curve) == ["threshold", "glm", "lda", "all", "none"]


@pytest.mark.parametrize("kind", ["logistic", "isotonic"])
def test_recalibration_mends_an_overconfident_model_and_its_score_holds(kind, tmp_path):
    rows, new = (
        risks(n, seed).assign(same=lambda t: t["x"], again=lambda t: t["x"])
        for n, seed in ((3000, 0), (20_000, 1))
    )
    fit = cx.train("y ~ .", rows, "nb", metric="Brier", control=cv(5))
    fit.calibrated(kind).save(tmp_path / "model")
    mended = cx.load(tmp_path / "model")
    before, after = (each.evaluate(new) for each in (fit, mended))
    assert before["CalibrationSlope"] < 0.4 and after["CalibrationSlope"] == pytest.approx(
        1, abs=0.15
    )
    assert mended.performance["Brier"] == pytest.approx(after["Brier"], abs=0.008)
    assert after["Brier"] < before["Brier"] - 0.01 and f"recalibrated ({kind})" in str(mended)


def test_isotonic_recalibration_earns_nothing_on_noise():
    fits = (
        cx.train("y ~ x", risks(100, s, 0, 0), "glm", metric="Brier", control=cv(5))
        for s in range(10)
    )
    assert np.mean([fit.calibrated("isotonic").performance["Brier"] for fit in fits]) > 0.25


def test_recalibrating_on_another_population_moves_the_intercept_and_the_threshold():
    fit = cx.train("y ~ x", risks(2000, 0), "glm", control=cv()).with_threshold(sensitivity=0.8)
    other, more = risks(4000, 1, intercept=-3), risks(9000, 2, intercept=-3)
    moved = fit.calibrated("intercept", other)
    assert moved.predict_proba(other)[True].mean() == pytest.approx(other["y"].mean())
    assert moved.evaluate(more)["Sens"] == pytest.approx(0.8, abs=0.06)
    assert moved.performance["Brier"] == pytest.approx(moved.evaluate(more)["Brier"], abs=0.006)
    assert "4,000 rows that recalibrated it" in " ".join(str(moved).split())


@pytest.mark.parametrize("grouped", [False, True])
def test_intervals_cover_the_true_scores(grouped):
    fit = cx.train(
        "y ~ x", pd.DataFrame({"x": [0.0, 1, 2], "y": [0.0, 1, 2]}), "lm", control="none"
    )
    truth, covered = {"RMSE": 1, "MAE": np.sqrt(2 / np.pi)}, []
    for seed in range(100):
        rng, unit = np.random.default_rng(seed), np.arange(100).repeat(3 if grouped else 1)
        x = rng.normal(size=len(unit))
        table = fit.evaluate(
            {"x": x, "y": x + rng.normal(size=100)[unit]}, groups=unit if grouped else None
        ).table
        covered += [table.loc[k, "lower"] < v < table.loc[k, "upper"] for k, v in truth.items()]
    assert 0.89 <= np.mean(covered) <= 0.99


def test_subgroups_are_scored_as_they_would_be_alone():
    fit, new = cx.train("event ~ a", TABLE[:50], "glm", control="none"), TABLE[50:]
    table = fit.evaluate(new, by="colour").table
    pd.testing.assert_frame_equal(table.loc["all"], fit.evaluate(new).table)
    pd.testing.assert_frame_equal(
        table.loc["red"], fit.evaluate(new.query("colour == 'red'")).table
    )
    assert table[["lower", "upper"]].notna().all().all()
    assert len(fit.evaluate(new, by="a").subgroups) == 4
    assert "every row has the same outcome" in " ".join(str(fit.evaluate(new, by="event")).split())


def test_scores_on_the_original_scale():
    fit = cx.train("log(c) ~ a", TABLE[:100], "lm", control="none")
    scores, new = fit.evaluate(TABLE[100:], original_scale=True), TABLE[100:]
    guesses = np.exp(fit.predict(new))
    assert scores["MAE"] == pytest.approx(metrics.mean_absolute_error(new["c"], guesses))
    assert scores["MAPE"] == pytest.approx(
        metrics.mean_absolute_percentage_error(new["c"], guesses)
    )


@pytest.mark.parametrize(
    ("outcome", "given", "expected"),
    [
        (
            "amount",
            "neg_median_absolute_error",
            lambda f: -metrics.median_absolute_error(f.observed, f.predicted),
        ),
        (
            "event",
            metrics.make_scorer(metrics.fbeta_score, beta=2),
            lambda f: metrics.fbeta_score(f.observed, f.predicted, beta=2, pos_label="yes"),
        ),
        (
            "event",
            metrics.get_scorer("roc_auc"),
            lambda f: metrics.roc_auc_score(f.observed, f.yes),
        ),
        (
            "kind",
            "neg_log_loss",
            lambda f: -metrics.log_loss(f.observed, f[["high", "low", "middle"]]),
        ),
    ],
)
def test_a_scikit_learn_scorer_is_a_metric(outcome, given, expected):
    fit = cx.train(f"{outcome} ~ a + b", TABLE, "knn", metric=given, control=cv())
    folds = [expected(fold) for _, fold in fit.predictions.groupby("Resample")]
    assert fit.performance[fit.metric] == pytest.approx(np.mean(folds))
    assert fit.performance[fit.metric] == fit.results[fit.metric].max()


def test_the_calibration_slope_chooses_the_nearest_to_one():
    grid = {"alpha": [0], "penalty": [1e-4, 0.05, 5]}
    fit = cx.train(
        "y ~ x", risks(600, 0), "glmnet", metric="CalibrationSlope", tune_grid=grid, control=cv()
    )
    slopes = fit.results["CalibrationSlope"]
    assert (
        slopes.max() > 5
        and fit.performance["CalibrationSlope"] == slopes[(slopes - 1).abs().idxmin()]
    )


def test_too_many_subgroups_are_refused():
    fit = cx.train("amount ~ a", TABLE, "lm", control="none")
    with pytest.raises(CircumflexError, match="200 subgroups"):
        fit.evaluate(TABLE, by=TABLE.index.astype(str).to_numpy())
