"""`gafs` and `safs`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import circumflex as cx
from tests.support import cv

SEARCHES = [partial(cx.gafs, iters=8, pop_size=6), partial(cx.safs, iters=48)]


def table(n_rows, n_columns, seed, slope=1.0):
    """Only the first two columns count."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return x.assign(y=slope * (x["x0"] - x["x1"]) + rng.normal(size=n_rows) / 2)


@pytest.mark.parametrize("search", SEARCHES)
def test_it_finds_the_columns_that_count_and_needs_no_others(search, tmp_path):
    rows = table(150, 9, 0)
    fit = search("y ~ .", rows, "knn", control=cv(2))
    # Any further column spoils the neighbours.
    assert fit.selected == ["x0", "x1"] and "Kept 2 predictors" in str(fit)
    assert set(fit.selection_frequency.index[:2]) == {"x0", "x1"}
    alone = cx.train("y ~ x0 + x1", rows, "knn", control="none")
    fit.save(tmp_path / "model")
    assert cx.load(tmp_path / "model").predict(rows[fit.selected]).equals(alone.predict(rows))


@pytest.mark.parametrize("search", SEARCHES)
def test_its_score_is_that_of_the_whole_selection(search):
    """On noise, the best of many subsets looks good in the folds that chose it."""
    printed, chosen = [], []
    for seed in range(3):
        rows = table(40, 30, seed, slope=0)
        fit = search("y ~ .", rows, "lm", control=cv(), n_jobs=1)
        again = cx.train(rows[fit.selected], rows["y"], "lm", control=cv(10))
        printed.append(fit.performance["RMSE"] / fit.baseline["RMSE"])
        chosen.append(again.performance["RMSE"] / again.baseline["RMSE"])
    assert np.mean(chosen) < 1 < np.mean(printed)


def test_a_resample_selects_as_a_search_on_its_rows_alone_would():
    """With three columns, both searches try every subset, and so must agree with each other."""
    rows = table(90, 3, 0)
    control = cx.TrainControl(index=[np.arange(60)])
    fits = [search("y ~ .", rows, "knn", control=control) for search in SEARCHES]
    alone = cx.train("y ~ x0 + x1", rows[:60], "knn", control="none").evaluate(rows[60:])["RMSE"]
    assert [fit.performance["RMSE"] for fit in fits] == pytest.approx([alone] * 2)


def test_what_cannot_work_is_refused():
    rows = table(40, 3, 0)
    with pytest.raises(cx.CircumflexError, match="gafs drops whole predictors"):
        cx.gafs("y ~ .", rows, "lm", preprocess="pca")
    with pytest.raises(cx.CircumflexError, match="'pop_size' must be a whole number, at least 2"):
        cx.gafs("y ~ .", rows, "lm", pop_size=1)
    with pytest.raises(cx.CircumflexError, match="Did you mean 'pop_size'"):
        cx.gafs("y ~ .", rows, "lm", popSize=5)
