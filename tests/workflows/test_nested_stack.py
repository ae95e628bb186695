"""A stack's score is earned on rows that no member, and no weight, has seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import circumflex as cx
from tests.support import cv, made_up


def table(rng, n_rows, signal):
    y = np.arange(n_rows) % 2
    return (
        pd.DataFrame(rng.normal(size=(n_rows, 12)) + signal * y[:, None])
        .add_prefix("x")
        .assign(y=y)
    )


def weak_stack(rows, seed):
    keywords = {"params": {"k": 7}, "metric": "ROC", "control": cv(4), "seed": seed, "n_jobs": 1}
    return cx.stack([cx.train(f"y ~ x{at}", rows, "knn", **keywords) for at in range(12)])


def test_twelve_weak_members_on_noise_stack_to_chance():
    scores = [
        weak_stack(table(np.random.default_rng(s), 80, 0), s).performance["ROC"] for s in range(40)
    ]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.02)


def test_with_real_signal_the_score_is_that_on_new_rows():
    gaps = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        blend, new = weak_stack(table(rng, 160, 0.6), seed), table(rng, 1000, 0.6)
        gaps.append(blend.performance["ROC"] - roc_auc_score(new["y"], blend.predict_proba(new)[1]))
    assert abs(np.mean(gaps)) < 0.03


def test_no_row_has_a_say_in_its_own_held_out_prediction():
    def stacked(rows):
        folds = cx.TrainControl("cv", index=cx.create_folds(range(len(rows)), 4, seed=0))
        fits = [cx.train(f"amount ~ {name}", rows, "knn", control=folds) for name in "ab"]
        return cx.stack(fits).predictions.set_index("row")["predicted"]

    rows = made_up()
    before, after = (
        stacked(rows),
        stacked(rows.assign(amount=rows["amount"].mask(rows.index == 0, 99))),
    )
    assert after[0] == before[0] and (after != before).mean() > 0.3


def test_a_stack_can_be_tuned_and_fitted_to_other_rows():
    rows = made_up()
    blend = cx.stack([cx.train(f"amount ~ {name}", rows, "lm", control=cv()) for name in "ab"])
    again = blend.refit(rows, tune=True)
    assert again.performance == pytest.approx(blend.performance)
    assert cx.learning_curve(blend, (0.5, 1)).get_ylabel() == "RMSE"


def test_a_stack_predicts_its_training_rows_of_weight_zero_too():
    cars = cx.load_dataset("mtcars").assign(w=[0] + [1] * 31)
    fits = [cx.train(f"mpg ~ {x}", cars, "lm", weights="w", control="cv") for x in ("wt", "hp")]
    stacked = cx.stack(fits)
    pd.testing.assert_series_equal(stacked.predict(), stacked.predict(cars))


@pytest.mark.filterwarnings("ignore::circumflex.CircumflexWarning")
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
def test_a_member_that_pools_rare_labels_predicts_in_a_stack_as_it_does_alone(formula):
    rng = np.random.default_rng(0)
    labels = np.append(rng.choice(list("abc"), 94), list("uvwxyz"))
    table = pd.DataFrame({"g": labels, "x": rng.normal(size=100)})
    table["y"] = table["x"] + 5 * (table["g"] > "c") + rng.normal(size=100) / 10
    fits = {
        "lm": cx.train(formula, table, "lm", control="cv"),
        "auto": cx.auto("y ~ .", table, n_candidates=3, control="cv"),
    }
    stacked, new = cx.stack(fits), pd.DataFrame({"g": ["a", "u", "unseen"], "x": 0.0})
    for name, fit in fits.items():
        np.testing.assert_allclose(stacked.predict_members(new)[name], fit.predict(new))
    assert stacked.refit(table).predict(new).notna().all()
