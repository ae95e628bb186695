"""Random, racing and Bayesian search."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

import circumflex as cx
from circumflex import CircumflexError
from circumflex.results.trained import record_of
from tests.support import cv, made_up

TABLE = made_up()


class Bowl(RegressorMixin, BaseEstimator):
    """Its error is the distance of its parameters from (0.01, 7)."""

    def __init__(self, rate=1.0, depth=1):
        self.rate, self.depth = rate, depth

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 0] + np.hypot(np.log10(self.rate) + 2, (self.depth - 7) / 4)


RANGES = {"rate": cx.Range(1e-5, 10, log=True), "depth": cx.Range(1, 20)}


def bowl(search, length, **more):
    control = cv(2, search=search)
    return cx.train("I(a) ~ b", TABLE.assign(b=TABLE["a"]), Bowl(), tune_grid=RANGES,
                    tune_length=length, control=control, **more)  # fmt: skip


def test_random_search_draws_evenly_from_a_range():
    results = bowl("random", 300).results
    assert results["rate"].between(1e-5, 10).all() and set(results["depth"]) == set(range(1, 21))
    assert (results["rate"] < 0.01).mean() == pytest.approx(0.5, abs=0.09)


def test_bayes_gets_nearer_than_twice_as_many_random_candidates():
    errors = {
        search: np.mean([bowl(search, n, seed=seed).performance["RMSE"] for seed in range(3)])
        for search, n in (("bayes", 16), ("random", 32))
    }
    assert errors["bayes"] < errors["random"]


def test_bayes_shares_fits_and_depends_on_neither_threads_nor_a_checkpoint(tmp_path):
    one, other, resumed = (
        cx.train("amount ~ a + b", TABLE, "knn", control=cv(search="bayes"), tune_length=8, **more)
        for more in ({"n_jobs": 1}, *[{"n_jobs": 3, "checkpoint": tmp_path}] * 2)
    )
    pd.testing.assert_frame_equal(one.results, other.results)
    pd.testing.assert_frame_equal(one.results, resumed.results)
    assert one.results["k"].nunique() == 8 and record_of(one).facts.n_fits <= 3 * 3 + 1


def test_bayes_chooses_among_the_rows_of_a_grid():
    grid = {"k": [1, 3, 9, 27, 50]}
    fit = cx.train("amount ~ a", TABLE, "knn", control=cv(search="bayes"), tune_grid=grid)
    assert sorted(fit.results["k"]) == grid["k"]


@pytest.mark.parametrize(
    ("grid", "search", "message"),
    [
        (lambda: {"k": cx.Range(1, 9)}, "grid", "search='random'"),
        (lambda: {"k": cx.Range(0, 9)}, "bayes", "at least 1"),
        (lambda: {"k": cx.Range(9, 1)}, "bayes", "from low to high"),
        (lambda: {"k": cx.Range(0, 1, log=True)}, "random", "above 0"),
    ],
)
def test_a_range_that_cannot_serve_is_refused(grid, search, message):
    with pytest.raises(CircumflexError, match=message):
        cx.train("amount ~ a", TABLE, "knn", control=cv(search=search), tune_grid=grid())


@pytest.mark.parametrize(
    ("depths", "said"), [([1, 2, 3], "largest"), ([8, 9], "smallest"), ([1, 7, 9], "")]
)
def test_a_winner_at_the_edge_of_the_grid_is_named(depths, said):
    table = TABLE.assign(b=TABLE["a"])
    printed = str(cx.train("a ~ b", table, Bowl(), tune_grid={"depth": depths}, control=cv(2)))
    assert (f"edge of the grid, with the {said}" in printed) == bool(said)


def test_the_corrected_score_of_a_race_allows_for_those_that_it_dropped():
    reported, corrected = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(100, 5)), rng.permutation(np.arange(100) % 2)
        fit = cx.train(x, y, "knn", tune_grid={"k": range(1, 60, 2)}, control=cv(5, search="race"))
        assert len(record_of(fit).candidates_scored[0].complete) == 30
        reported.append(fit.performance["Accuracy"])
        corrected.append(fit.corrected_performance()["Accuracy"])
    assert np.mean(reported) > 0.55
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.025)
