import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import circumflex as cx
from circumflex import CircumflexError
from circumflex.results.trained import record_of
from tests.support import made_up

SEEDS = st.integers(0, 10_000)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(2, 8), SEEDS)
def test_folds_hold_each_row_out_once_and_share_out_each_class(sizes, k, seed):
    y = np.repeat(list("abcde")[: len(sizes)], sizes)
    folds = cx.create_folds(y, min(k, len(y)), seed=seed)
    assert_array_equal(np.sort(np.concatenate([split.test for split in folds])), range(len(y)))
    for label in set(y):
        assert np.ptp([(y[split.test] == label).sum() for split in folds]) <= 1


@given(SEEDS)
def test_a_number_is_split_by_quartile(seed):
    y = np.random.default_rng(seed).exponential(size=200)
    train = cx.create_data_partition(y, p=0.8, seed=seed)[0].train
    assert pd.qcut(y, 4)[train].value_counts().tolist() == [40] * 4


@given(SEEDS)
def test_groups_stay_whole_and_folds_stay_stratified(seed):
    table = pd.DataFrame({"group": np.arange(120) // 3, "y": np.arange(120) < 30, "x": 1.0})
    fit = cx.train("y ~ x", table, "null", groups="group", seed=seed,
                   control=cx.TrainControl("cv", number=5))  # fmt: skip
    assert [table["y"][s.test].sum() for s in record_of(fit).history.experiment.resamples] == [
        6
    ] * 5
    training, testing = cx.train_test_split(table, "y", 0.7, seed, groups="group")
    assert not set(training["group"]) & set(testing["group"])
    for split in cx.group_k_fold(table["group"], 4, seed=seed):
        assert not set(table["group"][split.train]) & set(table["group"][split.test])


def test_the_latest_periods_are_the_test_set():
    table = made_up().assign(month=np.random.default_rng(0).permutation(120) // 7)
    training, testing = cx.train_test_split(table, "event", 0.75, time="month")
    assert training["month"].max() < testing["month"].min()
    assert len(training) + len(testing) == 120


def test_splits_draw_afresh_unless_seeded():
    def drawn(**seed):
        return cx.create_resample(range(99), 2, **seed)[0].train.tolist()

    assert drawn() != drawn() and drawn(seed=3) == drawn(seed=3)
    assert len(cx.create_multi_folds(range(30), 3, times=4)) == 12


def test_splits_given_as_index_keep_their_own_test_rows():
    slices = cx.create_time_slices(range(120), 60, horizon=10, skip=19)
    fit = cx.train("amount ~ a", made_up(), "lm", control=cx.TrainControl(index=slices))
    assert fit.predictions["row"].tolist() == [*range(60, 70), *range(80, 90), *range(100, 110)]


def test_given_positions_count_rows_that_have_no_outcome():
    table = made_up(10).assign(amount=[None, *np.arange(9) / 2])
    fit = cx.train("amount ~ a", table, "lm", control=cx.TrainControl(index=[range(7)]))
    assert fit.predictions["row"].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("repeated", {}, "Did you mean 'repeatedcv'"),
        ("cv", {"repeats": 3}, "no use for repeats="),
        ("cv", {"number": 1}, "folds"),
        ("oob", {"sampling": "up"}, "would leak"),
        ("LOOCV", {"selection": "oneSE"}, "several resamples"),
    ],
)
def test_a_control_that_makes_no_sense_is_refused(method, settings, message):
    with pytest.raises(CircumflexError, match=message):
        cx.TrainControl(method, **settings)


def test_overlapping_given_rows_are_refused():
    with pytest.raises(CircumflexError):
        control = cx.TrainControl(index=[[0, 1, 2, 3]], index_out=[[3, 4]])
        cx.train("amount ~ a", made_up(), "lm", control=control)
