"""Preprocess, DummyVars and the filters, from table to table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import circumflex as cx
from circumflex import CircumflexError, CircumflexWarning
from circumflex.preprocess import power
from tests.support import made_up

TABLE = made_up(50)[["a", "colour", "b", "c"]].set_axis([f"r{i}" for i in range(50)])
NUMBERS = TABLE.drop(columns="colour")


def test_names_index_and_other_columns_are_kept():
    table = TABLE.assign(day=pd.Timestamp("2024-01-01"), flag=TABLE["a"] > 3, name=TABLE.index)
    result = cx.Preprocess(["center", "scale"]).fit(table[:30]).transform(table[30:])
    expected = table[30:].assign(**(NUMBERS[30:] - NUMBERS[:30].mean()) / NUMBERS[:30].std())
    pd.testing.assert_frame_equal(result, expected)


@given(st.permutations(["spatialSign", "scale", "YeoJohnson", "center", "zv", "medianImpute"]))
def test_the_order_given_changes_nothing(steps):
    table = NUMBERS.assign(a=NUMBERS["a"].mask(NUMBERS["a"] < 2), constant=1)
    result = cx.Preprocess(steps).fit_transform(table)
    pd.testing.assert_frame_equal(result, cx.Preprocess(sorted(steps)).fit_transform(table))
    assert_allclose(np.linalg.norm(result, axis=1), 1)


@pytest.mark.parametrize("step", ["BoxCox", "YeoJohnson", "expoTrans"])
def test_a_power_is_the_same_when_the_cells_go_in_blocks(step, monkeypatch):
    skewed = np.exp(NUMBERS / 2)
    whole = cx.Preprocess(step).fit_transform(skewed)
    monkeypatch.setattr(power, "_CELLS_AT_ONCE", 7)
    assert not np.allclose(whole, skewed)
    assert_allclose(cx.Preprocess(step).fit_transform(skewed), whole, rtol=1e-6)


def test_steps_can_be_limited_to_columns_and_include_a_transformer():
    steps = cx.Preprocess([("range", ["a"]), (FunctionTransformer(np.log), ["b"])])
    result = steps.fit_transform(TABLE)
    assert_allclose(result["a"], (TABLE["a"] - TABLE["a"].min()) / np.ptp(TABLE["a"]))
    assert_allclose(result[["b", "c"]], TABLE[["b", "c"]].assign(b=np.log(TABLE["b"])))


@pytest.mark.parametrize("step", ["pca", "ica"])
def test_components_are_uncorrelated(step):
    result = cx.Preprocess(step, n_comp=2).fit_transform(NUMBERS)
    assert_allclose(result.corr(), np.eye(2), atol=1e-8)


def test_the_printout_says_what_was_dropped_and_why():
    text = str(cx.Preprocess(["zv", "corr"]).fit(TABLE.assign(one=1, twice=2 * TABLE["a"] + 1e-9)))
    assert "zv: dropped 1 column ('one'): constant" in text
    assert "correlated above 0.9" in text


def test_it_can_be_tuned_in_a_scikit_learn_pipeline():
    pipeline = make_pipeline(clone(cx.Preprocess("pca", n_comp=1)), LinearRegression())
    search = GridSearchCV(pipeline, {"preprocess__n_comp": [1, 3]}).fit(NUMBERS, NUMBERS["b"])
    assert search.best_params_ == {"preprocess__n_comp": 3}
    assert search.best_score_ == pytest.approx(1)


def test_an_imputer_fills_categories_and_an_empty_row():
    table = pd.DataFrame({"x": [1.0, 2, 9, None], "k": ["p", "q", "q", None]})
    steps = cx.Preprocess("medianImpute").fit(table)
    assert steps.transform(table).iloc[3].tolist() == [2, "q"]
    assert steps.transform({"x": [5], "k": ["new"]}).iloc[0].tolist() == [5, "new"]
    assert cx.Preprocess("knnImpute").fit_transform(table).notna().all(axis=None)


def test_knn_imputation_is_the_mean_of_the_nearest_rows():
    table = pd.DataFrame({"x": [0, 1, 2, 10, 11, 0.9], "y": [5, 7, 100, 200, 300, None]})
    assert cx.Preprocess("knnImpute", k=2).fit_transform(table)["y"][5] == 6


def test_nothing_becomes_missing_in_silence():
    assert (cx.Preprocess(["center", "scale"]).fit_transform({"x": [4.0] * 3})["x"] == 0).all()
    gapped = NUMBERS.assign(a=NUMBERS["a"].mask(NUMBERS.index == "r1"))
    with pytest.raises(CircumflexError, match="'a' is missing in 1 row"):
        cx.Preprocess("pca").fit(gapped)
    with pytest.warns(CircumflexWarning, match="'a' is missing in 1 row"):
        result = cx.Preprocess("pca").fit(NUMBERS).transform(gapped)
    assert result.index[result.isna().any(axis=1)].tolist() == ["r1"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ("boxcocks", {}, "'BoxCox'"),
        ("pca", {"tresh": 0.5}, "'thresh'"),
        ("pca", {"thresh": 9}, "at most 1"),
    ],
)
def test_mistakes_are_refused(arguments, options, message):
    with pytest.raises(CircumflexError, match=message):
        cx.Preprocess(arguments, **options).fit({"a": [1.0, 2.0]})


def test_indicators_for_all_levels_or_full_rank():
    expected = pd.get_dummies(TABLE["colour"], prefix="colour", prefix_sep="", dtype=float)
    pd.testing.assert_frame_equal(cx.DummyVars("~ colour").fit_transform(TABLE), expected)
    reduced = cx.DummyVars("a ~ colour", full_rank=True).fit(TABLE)
    pd.testing.assert_frame_equal(reduced.transform(TABLE), expected.iloc[:, 1:])
    with pytest.warns(CircumflexWarning, match="'mauve'"):
        assert reduced.transform({"colour": ["mauve"]}).isna().all(axis=None)


@given(st.integers(0, 10_000), st.floats(0.3, 0.95), st.booleans())
def test_no_correlation_above_the_cutoff_remains(seed, cutoff, exact):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(40, 3)) @ rng.normal(size=(3, 9))).add_prefix("v")
    kept = table.drop(columns=cx.find_correlation(table, cutoff, exact=exact))
    assert kept.shape[1] > 0 and np.abs(np.triu(kept.corr(), 1)).max() <= cutoff


def test_options_hold_together_in_any_order():
    cars = cx.load_dataset("mtcars")
    scaled = cx.Preprocess("range", range_bounds=(2, 3)).fit_transform(cars)
    assert (scaled.min() == 2).all() and (scaled.max() == 3).all()
    for options in ({"n_comp": 3, "thresh": 0.5}, {"thresh": 0.5, "n_comp": 3}):
        assert cx.Preprocess("pca", **options).fit_transform(cars).shape[1] == 3
