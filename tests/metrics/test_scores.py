"""Each score against scikit-learn's, or against its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

import circumflex as cx
from circumflex import CircumflexError
from circumflex.metrics.inference import corrected_test, holm
from tests.support import cv, made_up

SEEDS = st.integers(0, 10_000)


def evaluated(outcome, method, seed, weighted):
    fit = cx.train(f"{outcome} ~ a + b", made_up(80, seed), method, control="none")
    new = made_up(60, seed + 1)
    weights = new["c"] if weighted else None
    return fit, new, fit.evaluate(new, weights=weights), {"sample_weight": weights}


@given(SEEDS, st.booleans(), st.sampled_from(["glm", "knn"]))
def test_scores_for_two_classes(seed, weighted, method):
    fit, new, ours, weights = evaluated("event", method, seed, weighted)
    y, guess, p = new["event"] == "yes", fit.predict(new) == "yes", fit.predict_proba(new)["yes"]
    theirs = {
        "Accuracy": metrics.accuracy_score(y, guess, **weights),
        "Kappa": metrics.cohen_kappa_score(y, guess, **weights),
        "Sens": metrics.recall_score(y, guess, **weights),
        "Spec": metrics.recall_score(~y, ~guess, **weights),
        "Precision": metrics.precision_score(y, guess, **weights),
        "F1": metrics.f1_score(y, guess, **weights),
        "BalancedAccuracy": metrics.balanced_accuracy_score(y, guess, **weights),
        "ROC": metrics.roc_auc_score(y, p, **weights),
        "PRAUC": metrics.average_precision_score(y, p, **weights),
        "Brier": metrics.brier_score_loss(y, p, **weights),
    }
    if method == "glm":
        theirs["logLoss"] = metrics.log_loss(y, p, **weights)
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)
    given = {"predicted": guess, "observed": y, "weights": weights["sample_weight"]}
    alone = [f(**given) for f in (cx.sensitivity, cx.specificity, cx.precision, cx.recall)]
    assert alone == pytest.approx([theirs[name] for name in ("Sens", "Spec", "Precision", "Sens")])


@given(SEEDS, st.booleans())
def test_scores_for_many_classes(seed, weighted):
    fit, new, ours, weights = evaluated("kind", "lda", seed, weighted)
    y, guess, p = new["kind"], fit.predict(new), fit.predict_proba(new)
    assert ours["Kappa"] == pytest.approx(metrics.cohen_kappa_score(y, guess, **weights))
    assert ours["Recall"] == pytest.approx(
        metrics.recall_score(y, guess, average="macro", **weights)
    )
    assert ours["ROC"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr", **weights))
    assert ours["logLoss"] == pytest.approx(metrics.log_loss(y, p, **weights))


@given(SEEDS, st.booleans())
def test_scores_for_numbers(seed, weighted):
    fit, new, ours, weights = evaluated("amount", "lm", seed, weighted)
    y, guess = new["amount"], fit.predict(new)
    assert ours["RMSE"] == pytest.approx(metrics.root_mean_squared_error(y, guess, **weights))
    assert ours["R2"] == pytest.approx(metrics.r2_score(y, guess, **weights))
    assert ours["MAE"] == pytest.approx(metrics.mean_absolute_error(y, guess, **weights))


def test_a_logistic_regression_is_calibrated_on_its_own_rows():
    table = made_up()
    evaluation = cx.train("event ~ a + b", table, "glm", control="none").evaluate(table)
    assert evaluation.calibration_slope == pytest.approx(1)
    assert evaluation.auc_ci[0] < evaluation.auc < evaluation.auc_ci[1]


def test_votes_of_none_or_all_do_not_swamp_the_calibration_slope():
    shares = np.repeat([0, 0.25, 0.5, 0.75, 1], 40)
    events = np.concatenate([np.arange(40) < n for n in (1, 10, 20, 30, 39)])
    assert cx.calibration(score=shares, observed=events).slope > 0.6


def test_repeats_of_a_row_do_not_narrow_an_interval():
    once, often = (
        np.ptp(cx.roc(cx.train("event ~ a", made_up(), "glm", control=control)).ci)
        for control in (cv(10), cx.TrainControl("repeatedcv", repeats=10))
    )
    assert often == pytest.approx(once, rel=0.1)


def test_groups_of_copies_do_not_narrow_an_interval():
    table = made_up()
    copies = table.loc[table.index.repeat(9)]
    plain = cx.roc(score=table["a"], observed=table["event"])
    grouped = cx.roc(score=copies["a"], observed=copies["event"], groups=copies.index)
    assert np.ptp(grouped.ci) == pytest.approx(np.ptp(plain.ci), rel=0.2)


def test_lift_is_the_share_of_events_among_the_highest_scores():
    curve = cx.lift(score=range(10), observed=[0, 0, 1, 0, 0, 0, 1, 0, 1, 1])
    assert [curve.found_at(share) for share in (0.2, 0.4, 1)] == pytest.approx([0.5, 0.75, 1])


def test_the_corrected_test_and_holm_follow_their_formulas():
    differences = np.array([0.01, 0.03, 0.02, 0.06])
    found = corrected_test(differences, np.zeros(4), ratio=1 / 3)
    assert found.error == pytest.approx(np.sqrt((1 / 4 + 1 / 3) * differences.var(ddof=1)))
    assert_allclose(holm(np.array([0.04, 0.01, 0.03])), [0.06, 0.03, 0.06])


def test_predictions_and_truth_must_match():
    with pytest.raises(CircumflexError):
        cx.confusion_matrix(predicted=["a", "b"], observed=["a", "b", "a"])
    with pytest.raises(TypeError):
        cx.confusion_matrix(["a", "b"], ["a", "b"])
