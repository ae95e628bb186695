"""gbm's own kernels, beside two other implementations of the same boosting."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor

from circumflex.core.model import FitOptions
from circumflex.core.running import Cancelled, cancelled_by
from circumflex.learners.boosting import few_splits, gbm
from circumflex.learners.boosting.bins import MOST_BINS, binned
from tests.learners.test_boosting import fitted, mixed, numbers


def coarse(n_classes=0, n_rows=400):
    """With so few values that each has a bin of its own."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 4)).round(1)
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + rng.normal(0, 0.5, n_rows)
    return numbers(x, y.argsort().argsort() * n_classes // n_rows if n_classes else y, n_classes)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_splits", [1, 2, 7])
def test_on_all_rows_it_is_friedmans_least_squares_boosting(n_splits, is_weighted):
    data = coarse()
    if is_weighted:
        data = replace(data, weights=np.random.default_rng(1).uniform(0.1, 5, len(data)))
    ours = fitted("gbm", data, rounds=30, interaction_depth=n_splits, bag_fraction=1)
    theirs = GradientBoostingRegressor(
        n_estimators=30, max_leaf_nodes=n_splits + 1, max_depth=None, min_samples_leaf=10
    ).fit(data.x, data.y, data.weights)
    assert_allclose(ours.predict(data.x), theirs.predict(data.x), atol=1e-8)
    assert_allclose(ours.importance(), 100 * theirs.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_and_missing_values_get_lightgbms_steps(n_classes):
    import lightgbm

    data = coarse(n_classes)
    data.x[(data.y == 0) & (np.arange(len(data)) % 3 == 0), 3] = np.nan
    data.x[::7, 0] = np.nan
    ours = fitted("gbm", data, rounds=8, interaction_depth=2, bag_fraction=1, n_min_obs_in_node=1)
    settings = {"num_leaves": 3, "min_data_in_leaf": 1, "min_data_in_bin": 1, "verbosity": -1}
    settings |= {"objective": "binary"} if n_classes == 2 else {"objective": "multiclass"}
    settings |= {"num_class": n_classes if n_classes > 2 else 1, "max_delta_step": 5}
    theirs = lightgbm.train(settings, lightgbm.Dataset(data.x, data.y), 8).predict(data.x)
    last = theirs[:, -1] if n_classes > 2 else theirs
    assert_allclose(ours.predict_proba(data.x)[:, -1], last, atol=1e-6)


def test_a_tree_sees_exactly_its_share_of_the_rows_and_each_as_often():
    # One row to a leaf, so a tree's leaves are the outcomes of the rows that it drew.
    data = numbers(np.arange(20.0)[:, None], np.arange(20.0))
    params = {"interaction_depth": 30, "n_min_obs_in_node": 1, "shrinkage": 1, "bag_fraction": 0.3}
    drawn = [
        np.unique(fitted("gbm", data, FitOptions(seed), 1, **params).predict(data.x).round(6))
        for seed in range(400)
    ]
    assert {len(each) for each in drawn} == {6}
    shares = np.bincount(np.concatenate(drawn).astype(int)) / 400
    assert_allclose(shares, 0.3, atol=4 * np.sqrt(0.3 * 0.7 / 400))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_copies_of_a_drawn_row_count_as_rows(n_classes):
    drawn = coarse(n_classes).take(np.random.default_rng(0).integers(0, 400, 400))
    merged, apart = (
        fitted("gbm", each, rounds=20, interaction_depth=3).predict_dataset(drawn)
        for each in (drawn, replace(drawn, rows=None))
    )
    for name, values in merged.arrays.items():
        assert_allclose(values, apart.arrays[name], atol=1e-8)


def test_little_memory_and_short_calls_change_no_tree(monkeypatch):
    expected = fitted("gbm", mixed(3, 301), rounds=7, interaction_depth=9).trees_
    monkeypatch.setattr(few_splits, "_MOST_TALLIED_BINS", 1)
    monkeypatch.setattr(gbm, "_CELLS_PER_CALL", 1)
    found = fitted("gbm", mixed(3, 301), rounds=7, interaction_depth=9).trees_
    assert_array_equal(found.columns, expected.columns)
    assert_array_equal(found.values, expected.values)
    with cancelled_by(lambda: True), pytest.raises(Cancelled):
        fitted("gbm", mixed(), rounds=5)


def test_a_missing_value_that_training_never_had_counts_as_the_median():
    data = coarse(n_rows=401)
    model, new = fitted("gbm", data, rounds=40, interaction_depth=3), data.x.copy()
    new[:, 2], data.x[:, 2] = np.nan, np.median(data.x[:, 2])
    assert_array_equal(model.predict(new), model.predict(data.x))


CELLS = st.sampled_from([0.0, 0.0, -0.0, np.nan, 1.0, np.nextafter(1, 2), -1e308, 1e308, 5e-324])


@given(st.lists(st.tuples(CELLS, CELLS | st.floats(-9, 9)), min_size=1, max_size=30))
def test_each_of_a_few_values_has_its_own_bin_dense_or_sparse(rows):
    x = np.array(rows)
    for table in (binned(x), binned(sparse.csr_array(x))):
        first, cuts, usual, _ = table.bins
        listed = np.split(table.by_row.bins, table.by_row.starts[1:-1])
        for column, cells in enumerate(x.T):
            values, ranks = np.unique(cells, return_inverse=True)
            own = cuts[first[column] : first[column + 1]]
            assert_array_equal(np.searchsorted(own, values), np.arange(len(own)))
            for at, row in zip(first[column] + ranks, table.places, strict=True):
                assert (at in listed[row]) == (at != usual[column])


@pytest.mark.parametrize("n_zeros", [0, 5_000, 50_000])
def test_many_values_fill_the_bins_evenly_beside_a_common_one(n_zeros):
    x = np.append(np.random.default_rng(0).normal(size=5_100), np.zeros(n_zeros))
    cuts = binned(x[:, None]).bins.cuts
    sizes = np.bincount(np.searchsorted(cuts, x[x != 0]))
    assert MOST_BINS - 2 <= len(cuts) <= MOST_BINS and sizes.max() <= 2 * 5_100 / MOST_BINS
    assert not n_zeros or sizes[np.searchsorted(cuts, 0)] == 0
