"""Work that resamples or candidates share gives what each would get alone."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import circumflex as cx
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.core.shared_work import once
from circumflex.learners.linear.glm import LogisticClassifier
from circumflex.learners.linear.least_squares import by_subtraction
from circumflex.learners.linear.lm import LmRegressor
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes

KEPT = np.arange(500, 5000)


def table(spoil=None):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, size=(5000, 10))
    y = x @ np.arange(10) + rng.normal(size=len(x))
    if spoil:
        spoil(x)
    return Dataset(x, tuple(Column(f"x{at}") for at in range(10)), y)


@pytest.mark.parametrize(
    "spoil",
    [
        None,
        lambda x: x[:1, 0].fill(1e12),
        lambda x: x[:1, 0].fill(1e200),
        lambda x: x[:1, 0].fill(np.nan),
        lambda x: x[500:, 9].fill(0),
        lambda x: np.add(x[:, 0], 1e6, out=x[:, 0]),
    ],
    ids=["plain", "outlier", "overflow", "gap", "only left out", "far from zero"],
)
def test_the_rows_left_out_do_not_bear_on_a_fold(spoil):
    part = table(spoil).part(KEPT)
    model = LmRegressor().estimate(part)
    expected = np.linalg.lstsq(part.x - part.x.mean(axis=0), part.y - part.y.mean())[0]
    assert_allclose(model.coef_, expected, atol=1e-9)
    assert_allclose(model.link(part).mean(), part.y.mean())


@pytest.mark.parametrize("left_out", [0.0, 1e12, 1e200, np.nan])
@pytest.mark.parametrize("column", [0, 20], ids=["full", "mostly zeros"])
def test_nor_on_a_bootstrap_that_takes_its_rows_from_one_sparse_design(column, left_out):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, size=(5000, 40))
    x[:, 2:] *= rng.random((5000, 38)) < 0.1
    y = (x[:, :5].sum(axis=1) - 7 > rng.logistic(size=len(x))).astype(np.int64)
    x[0, column], drawn = left_out, np.sort(rng.choice(KEPT, len(KEPT)))
    columns = tuple(Column(f"x{at}") for at in range(40))
    whole = Dataset(x, columns, y, Classes("y", ("no", "yes"), positive=1))
    shared, alone = (LogisticClassifier().estimate(f(drawn)) for f in (whole.part, whole.take))
    assert_allclose(shared.coef_, alone.coef_, atol=1e-9)
    assert_allclose(shared.intercept_, alone.intercept_, atol=1e-9)


def test_nor_does_an_outcome_that_was_left_out():
    whole = table()
    expected = LmRegressor().estimate(whole.take(KEPT)).coef_
    whole.y[0] = 1e15
    assert_allclose(LmRegressor().estimate(whole.part(KEPT)).coef_, expected, atol=1e-9)


def test_only_rows_taken_once_are_found_by_subtraction_and_they_are_not_copied():
    whole = table()
    part = whole.part(KEPT)
    found = by_subtraction(part).coefficients
    assert "x" not in vars(part)
    assert_allclose(found, np.linalg.lstsq(np.c_[np.ones(len(KEPT)), part.x], part.y)[0], atol=1e-9)
    assert by_subtraction(whole.part(np.append(KEPT, 600))) is None
    assert part.with_x(2 * part.x).origin is None is part.origin


def test_a_part_has_the_rows_that_take_gives_and_carries_no_others_away():
    whole, drawn = table(), np.array([7, 7, 3, 9, 9])
    distinct, copies = whole.part(drawn).distinct()
    assert distinct.origin[0] is whole and copies.tolist() == [1, 2, 2] and len(distinct) == 3
    sent = pickle.dumps(distinct)
    assert len(sent) < whole.x.nbytes / 100 and pickle.loads(sent).origin is None
    assert_allclose(pickle.loads(sent).x, whole.x[[3, 7, 9]])


@pytest.mark.parametrize("name", ["lm", "rpart", "ctree", "gbm"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_part_is_fitted_as_its_own_rows_are_even_if_a_step_wrote_to_them(name, is_changed):
    method, whole = get_method(name), table()
    part, own = whole.part(KEPT), whole.take(KEPT)
    if is_changed:
        part.x[:, 9] = own.x[:, 9] = np.cos(own.x[:, 9])
    found, expected = (method.fit(rows, method.complete({}), FitOptions()) for rows in (part, own))
    assert_allclose(found.predict_dataset(own).values, expected.predict_dataset(own).values)


def test_a_table_that_was_written_to_since_its_last_fit_is_fitted_anew():
    whole = table()
    before = LmRegressor().estimate(whole).coef_[9]
    whole.x[:, 9] *= 2
    assert LmRegressor().estimate(whole).coef_[9] == pytest.approx(before / 2)


def test_shared_work_keeps_no_rows_alive():
    whole = table()
    part, watched = whole.part(KEPT), weakref.ref(whole)
    assert [once(whole, "key", lambda n=n: n) for n in (1, 2)] == [1, 1]
    del whole, part
    gc.collect()
    assert watched() is None


def test_a_filter_that_shares_its_scores_selects_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(60, 40))).add_prefix("x")
    y, folds, sizes = x["x0"] + rng.normal(size=60), KFold(3), [2, 5, 9]
    step, grid = SelectKBest(f_regression), {"selectkbest.k": sizes}
    model = cx.train(x, y, "lm", preprocess=step, tune_grid=grid, control=folds)
    pipelines = [make_pipeline(SelectKBest(f_regression, k=k), LinearRegression()) for k in sizes]
    scoring = "neg_root_mean_squared_error"
    expected = [
        -cross_val_score(each, x, y, cv=folds, scoring=scoring).mean() for each in pipelines
    ]
    assert_allclose(model.results.sort_values("selectkbest.k")["RMSE"], expected)
