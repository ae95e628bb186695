import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit

import circumflex as cx
from circumflex.core.method import REGRESSION
from circumflex.intake.training_data import Roles, read_training_data
from circumflex.resampling.windows import time_values
from tests.support import cv


def series(n_periods=60, per_period=1):
    rng, n = np.random.default_rng(0), n_periods * per_period
    table = pd.DataFrame({"t": np.arange(n) // per_period, "a": rng.random(n), "y": rng.random(n)})
    return table.sample(frac=1, random_state=0)


def read(table, control, **roles):
    return read_training_data("y ~ a", table, Roles(control, **roles), REGRESSION)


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
        return " ".join(read(series(600), control, time="t").notes)

    assert "The 491 slices overlap" in notes()
    assert "skip=9 makes 50 slices" in notes()
    assert "overlap" not in notes(skip=0)


def test_the_printout_says_what_time_did_and_points_to_survival():
    table = series().assign(died=lambda rows: (rows["y"] > 0.5).astype(int))
    printed = " ".join(str(cx.train("died ~ a", table, "glm", time="t")).split())
    assert "time='t' orders the rows" in printed
    assert "Surv(t, died)" in printed
    assert "Surv" not in " ".join(read(table, None, time="t").notes)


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
