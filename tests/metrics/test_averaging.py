"""How the scores of resamples become one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import circumflex as cx
from circumflex.results.trained import record_of
from tests.support import cv

SLOPE = ["ROC", "CalibrationSlope"]


def overfitted(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x")
    risk = expit(x.iloc[:, :5] @ [0.6, 0.5, 0.4, 0.3, 0.2] - 1.3)
    return x.assign(y=(rng.random(n_rows) < risk) * 1)


def line(n_rows, seed=0):
    x, error = np.random.default_rng(seed).normal(size=(2, n_rows))
    return pd.DataFrame({"x": x, "y": x + error})


def root_mean_square(fit):
    return np.sqrt(np.square(fit.resample["RMSE"]).mean())


@pytest.mark.parametrize(
    "keywords",
    [
        {"control": cv(40)},
        {"control": cx.TrainControl("repeatedcv", number=5, repeats=2)},
        {"control": "LOOCV", "groups": np.repeat(np.arange(4), [100, 60, 30, 10])},
    ],
)
def test_the_slope_is_that_of_all_held_out_rows(keywords):
    table = overfitted(200, 0)
    fit = cx.train("y ~ .", table, "glm", metric=SLOPE, **keywords)
    predictions = record_of(fit).held_out_predictions()
    odds = logit(predictions.prediction.probabilities[:, 1:].astype(float))
    pooled = LogisticRegression(C=1e9, tol=1e-9).fit(odds, predictions.observed).coef_.item()
    assert fit.performance["CalibrationSlope"] == pytest.approx(pooled, rel=1e-4)


@pytest.mark.parametrize("scheme", ["boot", "optimism_boot"])
def test_a_bootstrap_gives_the_slope_on_new_rows(scheme):
    new, control = overfitted(5000, 99), cx.TrainControl(scheme, number=10)
    tables = (overfitted(200, seed) for seed in range(12))
    fits = [cx.train("y ~ .", table, "glm", metric=SLOPE, control=control) for table in tables]
    printed = np.mean([fit.performance["CalibrationSlope"] for fit in fits])
    assert printed == pytest.approx(np.mean([cx.calibration(f, new).slope for f in fits]), abs=0.1)


def test_the_corrected_slope_is_of_the_one_nearest_to_one():
    grid = {"alpha": [0], "penalty": [0.02, 5]}
    fit = cx.train(
        "y ~ .", overfitted(600, 0), "glmnet", metric=SLOPE[1], tune_grid=grid, control=cv()
    )
    assert fit.results["CalibrationSlope"].max() > 5
    corrected, low, high = fit.corrected_performance().values()
    assert low < corrected < high < 2


def test_held_out_groups_count_by_their_size():
    table = line(200).assign(site=np.repeat(np.arange(4), [150, 30, 10, 10]), own=0.0)
    table.loc[190:, "y"] += 9
    fit = cx.train("y ~ x", table, "lm", groups="site", control="LOOCV", baseline="own")
    misses = fit.predictions["observed"] - fit.predictions["predicted"]
    assert fit.performance["MAE"] == pytest.approx(misses.abs().mean())
    assert fit.baselines.loc["own", "MAE"] == pytest.approx(table["y"].abs().mean())


def test_the_corrected_rmse_takes_its_root_last_and_results_do_not():
    fit = cx.train("y ~ x", line(100), "lm", control=cv(50))
    assert fit.results["RMSE"].item() == pytest.approx(fit.resample["RMSE"].mean())
    assert fit.corrected_performance()["RMSE"] == pytest.approx(root_mean_square(fit))
    tuned = cx.train("y ~ x", line(100), "knn", control=cv(50))
    assert tuned.corrected_performance()["RMSE"] >= root_mean_square(tuned) - 1e-9


def test_autos_rmse_takes_its_root_last():
    fit = cx.auto("y ~ x", line(60), n_candidates=1, control=cv(10))
    for each in (fit, fit.refit(line(60, 1))):
        assert each.performance["RMSE"] == pytest.approx(root_mean_square(each))
    assert fit.leaderboard["RMSE"].item() == pytest.approx(fit.performance["RMSE"])
    assert fit.baseline["RMSE"] ** 2 == pytest.approx(
        np.mean(record_of(fit).baseline_by_resample()[:, 0] ** 2)
    )
