import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit

import circumflex as cx
from circumflex.core.errors import worded
from circumflex.core.method import REGRESSION
from circumflex.intake.training_data import DataKeywords, read_training_data
from circumflex.resampling.schemes import time_values
from tests.support import cv


def series(n_periods=60, per_period=1):
    rng, n = np.random.default_rng(0), n_periods * per_period
    table = pd.DataFrame({"t": np.arange(n) // per_period, "a": rng.random(n), "y": rng.random(n)})
    return table.sample(frac=1, random_state=0)


def read(table, control, **roles):
    return read_training_data("y ~ a", table, DataKeywords(roles, control), REGRESSION)


def said(table, control=None):
    return worded(" ".join(note.text for note in read(table, control, time="t").notes))


@given(st.integers(30, 70), st.integers(2, 8), st.integers(0, 5))
def test_cv_in_time_is_scikit_learns_time_series_split(n_rows, number, gap):
    table = series(n_rows).sort_values("t")
    ours = read(table, cv(number, gap=gap), time="t").resamples
    size = (n_rows - gap) // (number + 1)
    theirs = TimeSeriesSplit(number, gap=gap, test_size=size).split(table)
    assert [list(map(list, split)) for split in ours] == [list(map(list, s)) for s in theirs]


@pytest.mark.parametrize(
    "control", [cv(4, gap=3), cx.TrainControl(gap=3), cx.TrainControl(initial_window=9, gap=3)]
)
def test_a_gap_parts_whole_periods_and_counts_among_the_steps_ahead(control):
    table = series(40, 3)
    resamples, time = read(table, control, time="t").resamples, table["t"].to_numpy()
    for position, (train, test) in enumerate(resamples):
        assert time[test].min() - time[train].max() == 4
        assert len(train) % 3 == len(test) % 3 == 0
        assert (resamples.steps_ahead(position) == time[test] - time[train].max()).all()
    assert time[resamples[-1].test].max() == 39


@pytest.mark.parametrize(
    "control",
    [
        *("boot", "boot632", "optimism_boot", "repeatedcv", "LOOCV", "LGOCV", KFold(3)),
        cx.TrainControl(index=cx.create_folds(range(60), 3, seed=0)),
    ],
)
def test_a_scheme_that_trains_on_the_future_is_refused(control):
    with pytest.raises(cx.CircumflexError, match=r"later rows than it holds out.*leave out time="):
        read(series(), control, time="t")


def test_a_gap_needs_times_and_room():
    with pytest.raises(cx.CircumflexError, match="Name the column that has them with time="):
        read(series(), cv(gap=1))
    with pytest.raises(cx.CircumflexError, match="a gap of 55 and a horizon of 1 need 66 rows"):
        read(series(), cx.TrainControl(initial_window=10, gap=55), time="t")


def test_rows_are_ordered_by_instant_at_the_autumn_clock_change():
    at = pd.Series(pd.date_range("2024-10-27", periods=12, freq="30min", tz="Europe/Paris"))
    text = at.map(pd.Timestamp.isoformat)
    for form in (at, at.astype(object), text, text.astype("category")):
        assert time_values(form).tolist() == list(range(12))


def test_times_that_a_float_would_merge_stay_apart():
    ticks = pd.Series(2**60 + np.arange(5)[::-1])
    for form in (ticks, ticks.astype("Int64"), ticks.astype(object), pd.to_datetime(ticks)):
        assert time_values(form).tolist() == [4, 3, 2, 1, 0]


def test_many_overlapping_slices_get_a_word():
    def notes(**more):
        control = cx.TrainControl(initial_window=100, horizon=10, **more)
        return said(series(600), control)

    assert "The 491 slices overlap" in notes()
    assert "skip=9 makes 50 slices" in notes()
    assert "overlap" not in notes(skip=0)


def test_the_printout_says_what_time_did_and_points_to_survival():
    table = series().assign(died=lambda rows: (rows["y"] > 0.5).astype(int))
    printed = " ".join(str(cx.train("died ~ a", table, "glm", time="t")).split())
    assert "time='t' orders the rows" in printed
    assert "Surv(t, died)" in printed
    assert "Surv" not in said(table)


def test_the_command_line_has_every_option_of_time_slices(shell, tmp_path):
    series().to_csv(path := tmp_path / "series.csv", index=False)
    window = ("--initial-window", 20, "--horizon", 5, "--skip", 9, "--gap", 2, "--growing-window")
    printed = shell("train", path, "--target", "y", "--method", "lm", "--time", "t", *window)[1]
    assert "4 slices, growing window from 20 rows, 5 held out, gap of 2" in " ".join(
        printed.split()
    )


@pytest.mark.parametrize("control", ["LOOCV", cv(4), LeaveOneGroupOut()])
def test_one_group_at_a_time_is_scored_under_its_name(control):
    table = series().assign(site=["north", "east", "south", "west"] * 15)
    resamples = read(table, control, groups="site").resamples
    assert not resamples.pooled
    assert [
        table["site"].iloc[split.test].unique().item() for split in resamples
    ] == resamples.names


def test_groups_that_are_too_small_or_uniform_to_score_are_pooled():
    table = series()
    assert read(table, "LOOCV", groups=np.arange(60) // 2).resamples.pooled
    site = np.arange(60) // 10
    assert read(table.assign(y=site / 7), "LOOCV", groups=site).resamples.pooled


def walks(n_series, n_periods=120):
    steps = np.random.default_rng(0).normal(size=(n_series, n_periods))
    shop, week = np.divmod(np.arange(steps.size), n_periods)
    return pd.DataFrame({"shop": shop, "t": week, "y": 100 + steps.cumsum(axis=1).ravel()})


@pytest.mark.parametrize("n_series", [1, 20])
@pytest.mark.parametrize(
    ("outcome", "make", "lag"),
    [
        ("y", lambda y: y.shift(1), 1),
        ("y", lambda y: y.shift(4).bfill(), 4),
        ("log(y)", lambda y: y.shift(2), 2),
        ("y", lambda y: np.log(y.shift(3)), 3),
        ("y", lambda y: y.shift(2).rolling(4).mean().round(3), 2),
    ],
)
def test_a_lag_is_not_scored_further_ahead_than_it_is_known(n_series, outcome, make, lag):
    table = walks(n_series).assign(a=lambda t: t.groupby("shop")["y"].transform(make))
    table = table.dropna().drop(columns="shop").sample(frac=1, random_state=0)
    fit = cx.train(f"{outcome} ~ a", table, "lm", time="t")
    assert fit.by_horizon.index.tolist() == list(range(1, lag + 1))
    assert f"'a' holds the outcome of {lag} period" in str(fit)
    new = pd.DataFrame({"a": table["a"].iloc[0], "t": [119 + lag, 150]})
    assert fit.predict_interval(new).nunique().tolist() == [1, 1]


def test_a_lag_of_counts_is_found_where_series_come_and_go():
    table = walks(20).assign(y=lambda t: (t["y"] / 2).round())
    table = table[table["t"] >= 3 * table["shop"]]
    table = table.assign(a=table.groupby("shop")["y"].shift(1).fillna(0))
    assert read(table, None, time="t").lags == {"a": 1}
    assert (
        read(table.assign(a=np.random.default_rng(0).permutation(table["y"])), None, time="t").lags
        == {}
    )


def test_a_gap_that_outlasts_a_lag_is_refused_with_advice_that_works():
    table = walks(5).assign(a=lambda t: t.groupby("shop")["y"].shift(3)).dropna()
    with pytest.raises(cx.CircumflexError, match="lag of at least 6 in its place, or give gap=2"):
        read(table, cx.TrainControl(gap=5), time="t")
    assert len(read(table, cx.TrainControl(gap=2), time="t").resamples)


def snapshots(window, seed=0):
    """Who leaves is chance, so no model can tell it ahead."""
    rng = np.random.default_rng(seed)
    customer, month = np.divmod(np.arange(500 * 12), 12)
    left = rng.exponential(25, 500)[customer] - month
    table = pd.DataFrame({"customer": customer, "t": month, "a": rng.random(500)[customer]})
    return table.assign(y=left <= window)[left > 0]


@pytest.mark.parametrize("window", [3, 6])
def test_outcomes_that_overlap_get_a_gap_that_works(window):
    def fitted(gap):
        keywords = {"params": {"k": 5}, "metric": "ROC", "control": cx.TrainControl(gap=gap)}
        return cx.train("y ~ a", snapshots(window), "knn", time="t", **keywords)

    flattered, fair = fitted(None), fitted(window)
    assert flattered.performance["ROC"] > 0.7 and f"TrainControl(gap={window})" in str(flattered)
    assert fair.performance["ROC"] == pytest.approx(0.5, abs=0.07) and "gap=" not in str(fair)


def test_a_sum_over_a_window_overlaps_and_a_slow_outcome_does_not():
    table = walks(60).assign(a=0.0)
    ahead = table.assign(y=table.groupby("shop")["y"].shift(-5) - table["y"]).dropna()
    assert "gap=5" in said(ahead)
    seasonal = np.sin(table["t"] / 2) + np.random.default_rng(0).normal(size=len(table))
    for slow in (table, table.assign(y=seasonal), walks(1, 400).assign(a=0.0)):
        assert "gap=" not in said(slow)


@pytest.fixture
def forecast():
    table = walks(1, 300).assign(t=pd.date_range("2024-01-01", periods=300), a=np.arange(300) % 3)
    control = cx.TrainControl(initial_window=10, horizon=28, skip=6)
    return cx.train("y ~ a", table, "lm", time="t", control=control)


def test_an_interval_does_not_depend_on_the_other_rows(forecast):
    new = pd.DataFrame({"a": 1, "t": pd.to_datetime(["2024-10-27", None, "2024-11-23"])})
    near, unknown, furthest = forecast.predict_interval(new)["upper"]
    assert near < unknown == furthest
    assert forecast.predict_interval(new[["a"]])["upper"].tolist() == [furthest] * 3
    assert forecast.predict_interval({"a": 1})["upper"].item() == furthest


@pytest.mark.parametrize("name", ["new.parquet", "new.csv"])
def test_files_give_a_time_that_is_no_predictor(forecast, name, shell, tmp_path):
    new = pd.DataFrame({"t": pd.date_range("2024-10-27", periods=9, freq="3D"), "a": 1})
    new.to_parquet(tmp_path / "new.parquet")
    new.to_csv(tmp_path / "new.csv", index=False, date_format="%d.%m.%Y")
    forecast.save(model := tmp_path / "model.cx")
    shell("predict", model, tmp_path / name, "--interval", "0.9", "--output", tmp_path / "out.csv")
    expected = forecast.predict_interval(new)["upper"]
    assert expected.nunique() == 9
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["upper"], expected)
    read_again = cx.read_table(tmp_path / name, like=forecast)
    np.testing.assert_allclose(forecast.predict_interval(read_again)["upper"], expected)
