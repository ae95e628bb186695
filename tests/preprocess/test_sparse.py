"""Sparse matrices, from the Dataset to the method."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge

import circumflex as cx
from circumflex.core import dataset, limits
from circumflex.core.dataset import Column, Dataset
from circumflex.core.sparse import SparsePlusLowRank
from circumflex.formula.formula import read_formula
from circumflex.outcomes.numbers import Numbers
from circumflex.tables.encoding import encode
from tests.support import round_trip


def test_a_sparse_dataset_does_what_a_dense_one_does():
    x = sparse.random(9, 4, density=0.4, random_state=0)
    dense = Dataset(x.toarray(), tuple(map(Column, "abcd")), outcome=Numbers())
    thin = round_trip(dense.with_x(x))
    rows, columns = np.array([3, 3, 0, 8]), [2, 0]
    assert thin.is_sparse
    assert_array_equal(thin.take(rows).select(columns).dense().x, dense.x[rows][:, columns])
    assert_array_equal(thin.cells(columns), dense.cells(columns))


def wide(n_rows=900, n_levels=320, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"g": rng.integers(n_levels, size=n_rows), "x": rng.normal(size=n_rows)})
    table["h"] = rng.choice(list("pqr"), n_rows)
    table["y"] = table["g"] % 3 + table["x"] + rng.normal(size=n_rows)
    return table.astype({"g": "category"})


@pytest.mark.parametrize("terms", ["g + x + h", "g * h + poly(x, 2)", "g:x + h - 1", "x + x:g:h"])
@pytest.mark.parametrize("unseen", ["average", "typical"])
def test_a_sparse_design_has_the_cells_of_the_dense_one(terms, unseen):
    table, new = wide(2000).drop(columns="y"), wide(50, 400, seed=1)
    new.loc[0, "g"], new.loc[1:20, "h"] = None, "new"
    data = encode(table)
    step = replace(read_formula(f"~ {terms}", list(table)).step(data), unseen=unseen)
    dense, thin = (replace(step, sparse=s).fit_transform(data, 0)[0] for s in (False, True))
    made, wanted = (each.transform(encode(new, data.columns)) for each in (thin, dense))
    assert made.is_sparse
    assert_allclose(made.dense().x[1:], wanted.x[1:])
    assert np.isnan(made.dense().x[0]).any()
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(1, 50, 30), rng.permutation(made.n_columns)[:200]
    slopes = rng.normal(size=200)
    products = made.take(rows).select(columns).times(slopes)
    assert_allclose(products, wanted.x[rows][:, columns] @ slopes, atol=1e-12)


@pytest.fixture
def never_written_out(monkeypatch):
    def refuse(matrix):
        pytest.fail("Each unseen level filled all of its category's indicators.")

    monkeypatch.setattr(SparsePlusLowRank, "written_out", refuse)


def each_level_and_two_others(table):
    levels = [*np.unique(table["g"]), 9999, None]
    return pd.DataFrame({"g": pd.Series(levels, dtype=object), "x": 0.7})


@pytest.mark.usefixtures("never_written_out")
@pytest.mark.parametrize("terms", ["g + x", "g + g:x"])
@pytest.mark.parametrize("method", ["lm", "glmnet", "sparseRidge"])
def test_an_unseen_level_gets_the_average_of_many_without_filling_them(method, terms):
    table = wide(3000, 400)
    fit = cx.train(f"y ~ {terms}", table, method, control="cv", tune_length=1)
    new = each_level_and_two_others(table)
    with pytest.warns(cx.CircumflexWarning, match="'g' is missing in 1 row|never saw"):
        *known, unseen, missing = fit.predict(new)
    assert unseen == pytest.approx(np.mean(known), abs=1e-9)
    assert np.isnan(missing)
    assert fit.predict(new[:-2]).tolist() == known


@pytest.mark.usefixtures("never_written_out")
@pytest.mark.parametrize("outcome", ["high", "Surv(time, high)"])
def test_folds_of_unseen_levels_fill_no_indicators(outcome):
    table = wide(3000, 500)
    table = table.assign(
        high=table["y"] > 1, time=np.exp(-table["y"]), lot=table["g"].cat.codes % 5
    )
    control = cx.TrainControl("cv", number=5)
    fit = cx.train(f"{outcome} ~ g + x", table, "glmnet", control=control, groups="lot")
    assert not [note for note in fit.notes if note.kind in ("failure", "unpredicted")]


@pytest.mark.parametrize(
    ("method", "step"),
    [(Ridge(), None), ("lm", SelectKBest(f_regression)), ("lm", TruncatedSVD(3))],
)
def test_an_estimator_gets_rows_of_unseen_levels_a_few_at_a_time(method, step, monkeypatch):
    table, sizes, write_out = wide(3000, 400), [], SparsePlusLowRank.written_out
    fit = cx.train("y ~ g + x", table, method, preprocess=step, control="none")
    monkeypatch.setattr(dataset, "_ENTRIES_AT_ONCE", 40_000)
    monkeypatch.setattr(
        SparsePlusLowRank, "written_out", lambda x: sizes.append(x.own.shape[0]) or write_out(x)
    )
    with pytest.warns(cx.CircumflexWarning, match="never saw"):
        *known, unseen = fit.predict(each_level_and_two_others(table)[:-1])
    assert unseen == pytest.approx(np.mean(known), abs=1e-9)
    assert max(sizes) == 100


class Spy(cx.Method):
    name, tasks = "spy", ("regression",)

    def __init__(self, sparse):
        self.sparse, self.seen = sparse, set()

    def fit(self, data, params, options):
        self.seen.add(data.is_sparse)
        return data.outcome.null_model(data)


@pytest.mark.parametrize(
    ("takes", "steps", "terms", "stays"),
    [
        (True, None, "g + x", True),
        (True, ["medianImpute", SelectKBest(f_regression)], "g + x", True),
        (True, None, "h + x", False),
        (True, "center", "g + x", False),
        (True, [SelectKBest(f_regression), "center"], "g + x", False),
        (False, None, "g + x", False),
        (False, SelectKBest(f_regression), "g + x", False),
    ],
)
def test_a_design_is_sparse_where_all_that_follows_gains(takes, steps, terms, stays):
    spy = Spy(takes)
    cx.train(f"y ~ {terms}", wide(2000), spy, preprocess=steps, control="none")
    assert spy.seen == {stays}


@pytest.mark.parametrize("steps", [None, "medianImpute", ["center", "scale"], TruncatedSVD(3)])
@pytest.mark.parametrize("method", ["lm", "knn"])
def test_a_sparse_x_gives_the_model_of_the_dense_one(method, steps):
    x = sparse.random(80, 6, density=0.4, random_state=0, format="csr")
    y = x @ np.arange(6.0) + np.random.default_rng(0).normal(size=80)
    thin, dense = (
        cx.train(m, y, method, preprocess=steps, control="none") for m in (x, x.toarray())
    )
    assert_allclose(thin.predict(x), dense.predict(x.toarray()), atol=1e-7)


def test_a_gap_in_a_sparse_row_is_named():
    x = sparse.random(80, 6, density=0.4, random_state=0, format="lil")
    fit = cx.train(x.tocsr(), np.sqrt(np.arange(80)), "lm", control="none")
    x[1, 2] = np.nan
    with pytest.warns(cx.CircumflexWarning, match="'x3' is missing"):
        assert np.flatnonzero(fit.predict(x.tocsr()).isna()).tolist() == [1]


def test_a_design_too_large_for_the_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 10**9)
    with pytest.raises(cx.CircumflexError, match=r"0.8 GB.*'g' makes 1,999.*'other'.*'glmnet'"):
        cx.train("y ~ g + x", wide(50_000, 2000), "knn")
