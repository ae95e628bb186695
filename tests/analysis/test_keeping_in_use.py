"""Drift, refitting, and forecasts beside a baseline."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import circumflex as cx
from circumflex import CircumflexError
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE, LATER = made_up(200), made_up(150, seed=1)


def saved(fit, folder):
    fit.save(folder / "model")
    return cx.load(folder / "model")


@pytest.mark.parametrize(
    ("name", "outcome", "n_rows"), [("churn", "churn", 400), ("boston", "medv", 506)]
)
def test_random_splits_of_one_table_seldom_drift(name, outcome, n_rows):
    table, alarms = cx.load_dataset(name)[:n_rows], []
    for seed in range(40):
        training, testing = cx.train_test_split(table, seed=seed)
        alarms.append(
            cx.drift(cx.train(training, outcome, "null", control="none"), testing)["drifted"].any()
        )
    assert np.mean(alarms) <= 0.05


def test_a_slim_model_finds_a_changed_unit_an_emptied_column_and_a_new_level(tmp_path):
    def with_rare(table):
        return table.assign(rare=table["c"].where(table.index % 5 == 0, 0), steady=table["kind"])

    formula = "amount ~ a + b + c + colour + rare + steady"
    fit = saved(cx.train(formula, with_rare(TABLE), "lm", control="none"), tmp_path)
    new = with_rare(LATER)
    new = new.assign(
        a=new["a"] * 2.54,
        b=np.nan,
        rare=new["rare"] * 100,
        colour=new["colour"].mask(new.index < 12, "mauve"),
    )
    found = cx.drift(fit, new)
    assert set(found.index[found["drifted"]]) == {"a", "b", "colour", "rare"}
    assert (
        found["change"][:4].is_monotonic_decreasing
        and "new levels in 8%" in found.loc["colour", "what"]
    )
    few = with_rare(LATER).assign(colour=LATER["colour"].mask(LATER.index < 2, "mauve"))
    assert not cx.drift(fit, few.assign(a=few["a"].mask(few.index < 2)))["drifted"].any()


def test_a_small_shift_in_very_many_rows_is_no_drift():
    fit, new = cx.train("amount ~ a", made_up(30_000), "lm", control="none"), made_up(30_000, 1)
    assert not cx.drift(fit, new.assign(a=new["a"] + 0.15))["drifted"].any()


def test_refit_runs_the_whole_recipe_after_loading(tmp_path):
    def recipe(table, **more):
        fits = cx.compare(
            "event ~ ns(a, 2) + b + factor(size)",
            table,
            {"glmnet": more},
            control=cv(),
            metric="ROC",
        )
        return fits.best.calibrated().with_threshold(sensitivity=0.9)

    first, later = (
        t.assign(b=t["b"].mask(t.index < 9), size=t.index % n) for t, n in ((TABLE, 3), (LATER, 4))
    )
    fit = saved(recipe(first), tmp_path)
    for again, anew in (
        (fit.refit(later), recipe(later, tune_grid=[fit.best_tune])),
        (fit.refit(later, tune=True), recipe(later)),
    ):
        assert (
            again.best_tune == anew.best_tune and again.threshold == anew.threshold != fit.threshold
        )
        assert again.performance == anew.performance
        assert_allclose(again.predict_proba(later), anew.predict_proba(later))


def test_a_blend_is_refitted_with_its_weights(tmp_path):
    blend = cx.stack([cx.train(f"amount ~ {name}", TABLE, "lm", control=cv()) for name in "ab"])
    members = [cx.train(f"amount ~ {name}", LATER, "lm", control="none").predict() for name in "ab"]
    expected = blend.final_model.weights.to_numpy() @ members
    assert_allclose(saved(blend, tmp_path).refit(LATER).predict(), expected)


def test_refit_asks_for_what_the_table_cannot_give():
    fit = cx.train("amount ~ a", TABLE, "lm", weights=np.arange(200) + 1, control=cv())
    with pytest.raises(CircumflexError, match="Give weights="):
        fit.refit(LATER)
    with pytest.raises(CircumflexError, match="lacks 1 column"):
        fit.refit(LATER.drop(columns="a"), weights="c")
    assert record_of(fit.refit(LATER, weights="c")).facts.weighted


def test_to_dict_holds_what_it_takes_to_repeat_a_run():
    fit = cx.train("amount ~ a + b", TABLE, "knn", preprocess="scale", groups="colour", seed=4,
                   control=cx.TrainControl("boot", number=3, selection="oneSE"))  # fmt: skip
    recipe = json.loads(json.dumps(fit.to_dict()))["recipe"]
    names = ("method", "params", "tune_grid", "metric", "seed", "groups", "weights", "time")
    steps, control = [s["step"] for s in recipe["preprocess"]], cx.TrainControl(**recipe["control"])
    again = cx.train(recipe["formula"], TABLE, preprocess=steps,
                     control=control, **{n: recipe[n] for n in names})  # fmt: skip
    pd.testing.assert_frame_equal(again.results, fit.results)


def walk(seed, n_days=300):
    """A random walk, whose error grows with the root of the steps ahead."""
    level = np.random.default_rng(seed).normal(size=n_days).cumsum() + 100
    return pd.DataFrame({"day": pd.date_range("2024", periods=n_days), "level": level})


def test_a_baseline_is_scored_on_the_same_rows_and_stays_a_predictor():
    table = walk(0).assign(yesterday=lambda t: t["level"].shift(1))
    result = cx.compare("level ~ .", table, ["lm"], time="day", baseline="yesterday", metric="MAE")
    misses = (table["level"] - table["yesterday"]).abs()[result.best.predictions["row"]]
    assert result.best.predictors == ["day", "yesterday"]
    assert result.leaderboard.loc["yesterday", "MAE"] == pytest.approx(misses.mean())
    assert "The baseline 'yesterday', on the same rows" in str(result.best)
    result = cx.compare("level ~ day", table, ["lm"], time="day", baseline="yesterday")
    assert "No method scores better than the baseline" in str(result)


def test_scores_and_intervals_grow_with_the_steps_ahead(tmp_path):
    slices, covered = cx.TrainControl(initial_window=1, horizon=16, skip=3), []
    for seed in range(25):
        table = walk(seed)
        fit = cx.train("level ~ 1", table[:284], "lm", time="day", control=slices)
        # The last value is the forecast, as in each slice.
        bounds = (
            fit.predict_interval(table[284:]) + table["level"][283] - fit.predict(table[:1]).iloc[0]
        )
        covered.append(table["level"][284:].between(bounds["lower"], bounds["upper"]))
    assert 0.82 < np.mean(covered) < 0.96
    fit = saved(fit, tmp_path)
    assert fit.by_horizon["RMSE"][16] == pytest.approx(4 * fit.by_horizon["RMSE"][1], rel=0.3)
    widths = fit.predict_interval(table[284:]).diff(axis=1)["upper"]
    assert widths.iloc[-1] > 2.5 * widths.iloc[0] and "RMSE by steps ahead" in str(fit)
    assert fit.predict_interval(table[299:]).diff(axis=1)["upper"].item() == widths.iloc[-1]


def test_intervals_on_counts_fit_the_row_and_are_never_negative():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=8000)}).assign(
        y=lambda t: rng.poisson(np.exp(1.2 * t["x"]))
    )
    fit = cx.train("y ~ x", table[:3000], "glm", params={"family": "poisson"}, control=cv(5))
    bounds, new = fit.predict_interval(table[3000:]), table[3000:]
    inside = new["y"].between(bounds["lower"], bounds["upper"])
    assert bounds["lower"].min() == 0
    assert inside.groupby(pd.qcut(new["x"], 10)).mean().min() >= 0.85
    # Whole bounds hold more than their level, as the true distribution's own do.
    exact = new["y"].between(*stats.poisson.interval(0.9, np.exp(1.2 * new["x"])))
    assert inside.mean() <= exact.mean()


def drifted(training, new, **keywords):
    rows = training.assign(y=np.arange(len(training)) % 97)
    return cx.drift(cx.train("y ~ .", rows, "null", control="none", **keywords), new)


def test_a_large_table_has_not_drifted_from_itself():
    table = pd.DataFrame({"shop": ["north", "south"] * 30_000, "shift": [1.0, 2.0] * 30_000})
    assert (
        not drifted(table, table)["drifted"].any() and drifted(table, table[::2])["drifted"].all()
    )


@pytest.mark.parametrize(("n_levels", "expected"), [(150, True), (600, False)])
def test_drift_among_many_rare_levels(n_levels, expected):
    rng = np.random.default_rng(0)
    training, new = (
        pd.DataFrame({"zip": [f"z{code}" for code in rng.integers(0, k, n)]})
        for k, n in ((600, 3000), (n_levels, 1000))
    )
    assert drifted(training, new)["drifted"].item() == expected


@pytest.mark.parametrize(("n_levels", "expected"), [(150, True), (600, False)])
def test_drift_among_levels_that_auto_pooled(n_levels, expected):
    """About half of the levels have under five rows, by chance alone."""
    rng = np.random.default_rng(0)
    training, new = (
        pd.DataFrame({"zip": [f"z{code}" for code in rng.integers(0, k, 3000)]})
        for k in (600, n_levels)
    )
    fit = cx.auto(training, rng.normal(size=3000), n_candidates=1, control=cv(2))
    assert cx.drift(fit, new)["drifted"].item() == expected


def test_a_change_is_a_share_of_all_rows_and_the_largest_is_said_first():
    claims = np.append(np.zeros(800), np.arange(1.0, 201))
    training = pd.DataFrame({"claim": claims, "size": np.linspace(10, 20, 1000)})
    sizes = np.append(np.linspace(9, 10, 950), [np.nan] * 50)
    found = drifted(training, pd.DataFrame({"claim": claims * 1000, "size": sizes}))
    assert found.loc["claim", "change"] == pytest.approx(0.2)
    assert found.loc["size", "what"].startswith("values are lower; missing values in 5%")


def test_gross_drift_in_a_few_rows():
    def table(seed, share):
        rng = np.random.default_rng(seed)
        hit = rng.random(3000) < share
        return pd.DataFrame(
            {
                "coded": np.where(hit & (seed > 0), -9999, rng.uniform(0, 500_000, 3000)),
                "default": np.where(hit & (seed > 0), 50, rng.normal(50, 10, 3000)),
                "units": rng.normal(50, 10, 3000) * np.where(hit & (seed > 0), 1000, 1),
                "flag": hit * 1,
                "level": np.where(hit, "other", rng.choice(["a", "b"], 3000)),
            }
        )

    found = drifted(table(0, 0.005), table(1, 0.09))
    assert found["drifted"].all() and "-9999 in 9% of the rows" in found.loc["coded", "what"]


def test_the_time_column_is_left_out_of_drift():
    table = walk(0).assign(level=made_up(300)["a"])
    assert list(drifted(table[:200], table[200:], time="day").index) == ["level"]
