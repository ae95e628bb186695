"""The scores and words in a printout are those of the model that ships."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.methods.svm import SvmRadial
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE = made_up(200)


def words(printed):
    return " ".join(str(printed).split())


def rare(n_rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    return table.assign(y=np.where(rng.random(n_rows) < expit(table["a"] - 3), "yes", "no"))


def test_a_resample_scores_what_a_model_of_its_rows_predicts():
    keywords = {"preprocess": ["center", "scale"], "params": {"k": 3}}
    bounded = cv(prediction_bounds=(2, True))
    fit = cx.train("amount ~ a + colour", TABLE, "knn", control=bounded, **keywords)
    split, alone = (
        record_of(fit).history.experiment.resamples[0],
        cx.TrainControl("none", prediction_bounds=(2, True)),
    )
    shipped = cx.train(
        "amount ~ a + colour", TABLE.iloc[split.train], "knn", control=alone, **keywords
    )
    held_out = fit.predictions.query("Resample == 'Fold1'")["predicted"]
    assert_allclose(held_out, shipped.predict(TABLE.iloc[split.test]))


def test_the_baseline_has_the_offset():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "n": rng.integers(1, 200, 400)})
    table["y"] = rng.poisson(0.3 * table["n"])
    methods = {"glm": {"params": {"family": "poisson"}}}
    result = cx.compare("y ~ x + offset(log(n))", table, methods, control=cv(10))
    null = cx.train("y ~ x + offset(log(n))", table, "null", control=cv(10))
    assert result.best.baseline == pytest.approx(null.performance)
    assert_allclose(null.predict(table), table["n"] * table["y"].sum() / table["n"].sum())
    assert result.leaderboard.loc["null", "p_value"] > 0.05


@pytest.mark.parametrize(("outcome", "metric"), [("event", "ROC"), ("amount", "RMSE")])
def test_under_loocv_the_baseline_is_what_null_scores(outcome, metric):
    null, fit = (
        cx.train(f"{outcome} ~ a", TABLE[:40], method, control="LOOCV", metric=metric)
        for method in ("null", "glm")
    )
    assert null.performance == pytest.approx(fit.baseline)
    # Leaving one of n out scales its distance from the mean by n / (n - 1).
    expected = 0.5 if metric == "ROC" else TABLE["amount"][:40].std(ddof=0) * 40 / 39
    assert null.performance[metric] == pytest.approx(expected)
    assert ("pooled AUC runs low" in words(fit)) == (metric == "ROC")


def test_a_rare_class_is_chosen_for_by_the_brier_score():
    fit = cx.train("y ~ .", rare(), "knn", tune_grid={"k": [25, 75, 1500]}, control=cv(5))
    assert list(fit.performance) == ["Brier", "Accuracy", "Kappa"] and fit.best_tune["k"] < 1500
    assert "Brier score chooses, because 93% of the rows are 'no'" in words(fit)
    assert cx.train("y ~ .", rare(), "lda", metric="Accuracy", control=cv()).metric == "Accuracy"
    assert cx.compare("y ~ .", rare(), ["lda", "glm"], control=cv()).best.metric == "Brier"


def test_a_two_class_printout_gives_auc_and_brier():
    fit = cx.train("event ~ a", TABLE, "lda", control=cv())
    folds = [(f["observed"] == "yes", f["yes"]) for _, f in fit.predictions.groupby("Resample")]
    auc, brier = (
        np.mean([score(*f) for f in folds]) for score in (roc_auc_score, brier_score_loss)
    )
    assert fit.metric == "Accuracy" and f"ROC {auc:.4f}, Brier {brier:.4f}" in str(fit)


def test_a_constant_model_is_named():
    flat = cx.train("amount ~ a", TABLE, "rpart", params={"cp": 0.99}, control=cv())
    assert f"predicts one constant, {TABLE['amount'].mean():.6g}," in words(flat)
    timid = cx.train("y ~ b", rare(), "glm", control=cv())
    assert "predicts 'no' for every row" in words(timid)
    assert "predicts 'no' for every row" in words(timid.with_threshold(0.9))
    assert "for every row" not in words(timid.with_threshold(sensitivity=0.5))
    assert "for every row" not in words(cx.train("amount ~ a", TABLE, "rpart", control=cv()))


def test_the_scores_after_a_threshold_are_those_with_it():
    fit = cx.train("y ~ .", rare(), "glm", metric="ROC", control=cv(5))
    keen = fit.with_threshold(sensitivity=0.8)
    assert fit.performance["Sens"] < 0.2
    assert keen.performance["Sens"] == pytest.approx(0.8, abs=0.04)
    assert keen.performance["Spec"] == pytest.approx(keen.evaluate(rare(9000, 1))["Spec"], abs=0.03)
    assert keen.performance["ROC"] == pytest.approx(fit.performance["ROC"])
    assert f"{keen.performance['Sens']:.4f}" in str(keen)


def test_a_threshold_chosen_on_noise_earns_nothing():
    merits = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(100, 2)), np.arange(100) % 2
        fit = cx.train(x, y, "lda", metric="BalancedAccuracy", control=cv(5), seed=seed)
        merits.append(fit.with_threshold("youden").performance["BalancedAccuracy"])
    assert np.mean(merits) == pytest.approx(0.5, abs=0.025)


def test_without_binned_counts_a_slim_model_forgets_the_scores_that_a_threshold_changes(tmp_path):
    fit = cx.train("event ~ a", TABLE, "glm", metric="ROC", control=cv())
    fit.save(tmp_path / "model")
    record_of(slim := cx.load(tmp_path / "model")).estimates.binned = None
    scores = slim.with_threshold(0.2).performance
    assert scores["ROC"] == fit.performance["ROC"] and np.isnan(scores["Sens"])


def test_after_sampling_the_final_model_is_the_one_that_predicts():
    table = rare()
    fit = cx.train("y ~ a", table, "glm", control=cv(5, sampling="down"))
    intercept, slope = fit.final_model.coefficients
    assert_allclose(expit(intercept + slope * table["a"]), fit.predict_proba(table)["yes"])
    assert intercept == pytest.approx(-3, abs=0.4) and "Std. Error" not in str(fit.final_model)


def test_evaluating_on_the_training_rows_is_named(tmp_path):
    fit = cx.train("amount ~ a + colour", TABLE[:150], "lm", control=cv())
    fit.save(tmp_path / "model")
    assert "rows that trained the model" in words(
        cx.load(tmp_path / "model").evaluate(TABLE[149::-1])
    )
    assert "150 of these are rows that trained" in words(fit.evaluate(TABLE))
    assert "trained the model" not in words(fit.evaluate(TABLE[150:]))
    discrete = cx.train("event ~ colour", TABLE[:150], "glm", control=cv())
    assert "trained the model" not in words(discrete.evaluate(TABLE[150:]))


@pytest.mark.parametrize("control", ["boot632", "optimism_boot"])
def test_a_leader_that_memorises_is_named(control):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 2)), np.arange(100) % 2
    result = cx.compare(x, y, {"knn": {"params": {"k": 1}}, "lda": {}}, control=control)
    assert result.best_label == "knn" and "! This model memorises" in str(result)
    assert "memorises:" not in str(result.fits["lda"])


def test_the_optimism_bootstrap_is_harrells():
    samples = cx.create_resample(TABLE, 8, seed=0)
    control = cx.TrainControl("optimism_boot", index=samples)
    design, y = np.column_stack([np.ones(200), TABLE[["a", "b"]]]), TABLE["amount"].to_numpy()

    def rmse(trained, scored):
        slopes = np.linalg.lstsq(design[trained], y[trained])[0]
        return np.sqrt(np.mean((design[scored] @ slopes - y[scored]) ** 2))

    everything = np.arange(200)
    optimism = np.mean([rmse(s.train, s.train) - rmse(s.train, everything) for s in samples])
    fit = cx.train("amount ~ a + b", TABLE, "lm", control=control)
    assert fit.performance["RMSE"] == pytest.approx(rmse(everything, everything) - optimism)


def test_evaluate_remembers_the_groups():
    table = TABLE.assign(site=np.arange(200))
    fit = cx.train("event ~ a", table[:100], "glm", groups="site", control=cv())
    repeated = pd.concat([table[100:]] * 9)
    grouped, as_if_apart = (np.ptp(fit.evaluate(repeated, groups=g).auc_ci) for g in (None, False))
    assert grouped == pytest.approx(3 * as_if_apart, rel=0.2)


def test_importance_is_scaled_by_the_largest_alone():
    fit = cx.train("amount ~ a + b", TABLE, "lm", control="none")
    raw = cx.var_imp(fit, scale=False).importance
    assert_allclose(cx.var_imp(fit).importance, 100 * raw / raw.max())


@pytest.mark.parametrize(
    "labels",
    [("alive", "dead"), ("benign", "malignant"), ("Healthy", "Sick"), ("censored", "event")],
)
def test_the_event_is_the_positive_class(labels):
    y = np.where(TABLE["event"] == "yes", labels[1], labels[0])
    assert cx.train(TABLE[["a"]], y, "lda", control="none").positive == labels[1]


def test_reading_an_svms_predictions_fits_nothing():
    class Counted(SvmRadial):
        calls = 0

        def predict_group(self, *arguments):
            Counted.calls += 1
            return super().predict_group(*arguments)

    fit = cx.train("event ~ a", TABLE, Counted(), control=cv(), n_jobs=1)
    assert len(fit.predictions) == 200 and str(fit) and Counted.calls == 3
    assert cx.roc(fit).auc > 0.7 and Counted.calls == 6


def test_saving_is_slim_and_says_when_prediction_needs_rows(tmp_path):
    cx.train("amount ~ a", TABLE, "lm", control=cv()).save(tmp_path / "lm")
    with pytest.raises(CircumflexError, match="slim=False"):
        cx.load(tmp_path / "lm").predict()
    alone = [(method, None) for method in ("knn", "svmRadial", "loess", KNeighborsRegressor())]
    for method, steps in [*alone, ("lm", "knnImpute")]:
        with pytest.warns(CircumflexWarning, match="holds training rows"):
            cx.train("amount ~ a", TABLE, method, preprocess=steps, control="none").save(
                tmp_path / "m"
            )
