"""Cubist, C5.0, and the trees that `rpart2` and `cforest` are made of."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.learners.rules.c50 import C50Classifier, reweigh
from circumflex.learners.rules.conditions import by_column
from circumflex.learners.rules.cubist import CubistRegressor
from circumflex.methods.registry import get_method
from tests.support import dataset, made_up, round_trip

SEEDS = st.integers(0, 10_000)
IRIS = dataset("iris", "Species")


def final(formula, table, method, **params):
    return cx.train(formula, table, method, control="none", params=params).final_model


@pytest.mark.parametrize(
    ("method", "table", "outcome", "length", "carets"),
    [
        ("rpart2", "sonar", "Class", 3, {"max_depth": [1, 3, 5]}),
        ("rpart2", "oj", "Purchase", 3, {"max_depth": [1, 4, 9]}),
        ("rpart2", "iris", "Species", 3, {"max_depth": [1, 2]}),
        ("rpart2", "boston", "medv", 12, {"max_depth": list(range(1, 13))}),
        ("cforest", "iris", "Species", 3, {"mtry": [2, 3, 4]}),
        ("cubist", "boston", "medv", 5, {"committees": [1, 10, 20], "neighbors": [0, 5, 9]}),
        ("C5.0", "iris", "Species", 3, {"trials": [1, 10, 20], "winnow": [False, True]}),
        ("C5.0", "iris", "Species", 1, {"trials": [1], "model": ["rules", "tree"]}),
    ],
)
def test_default_grids_are_carets(method, table, outcome, length, carets):
    grid = pd.DataFrame(get_method(method).default_grid(dataset(table, outcome), length, {}))
    assert {name: sorted(set(grid[name])) for name in carets} == carets


@settings(max_examples=10)
@given(SEEDS, st.sampled_from(["amount", "event", "kind"]), st.sampled_from([0, 0.01, 0.04]))
def test_one_tree_answers_for_every_depth(seed, outcome, cp):
    data = dataset(made_up(seed=seed)[["a", "b", "colour", outcome]], outcome, indicators=False)
    method = get_method("rpart2")
    grid = [
        method.complete({"max_depth": depth, "cp": cp, "min_split": 6}) for depth in (1, 2, 3, 6)
    ]
    shared = method.predict_group(data, data, grid, FitOptions())
    for values, params in zip(shared.values, grid, strict=True):
        assert_allclose(values, method.fit(data, params, FitOptions()).predict_dataset(data).values)


def test_cforest_does_not_favour_a_category_for_its_levels():
    rng = np.random.default_rng(0)
    n_roots = np.zeros(2)
    for _ in range(40):
        table = pd.DataFrame({"x": rng.normal(size=200), "y": rng.normal(size=200)})
        table["id"] = pd.Categorical(rng.integers(40, size=200))
        table["y"] += 0.3 * table["x"]
        forest = get_method("cforest").build({"n_trees": 5}, "regression")
        grown = next(forest.grow(dataset(table, "y", indicators=False), 0))
        roots = grown.nodes.columns[:5]
        n_roots += np.bincount(roots[roots >= 0], minlength=2)
    assert n_roots[0] > 2 * n_roots[1]


@settings(max_examples=10)
@given(SEEDS)
def test_cubist_gives_a_plane_one_rule_with_its_coefficients(seed):
    rng = np.random.default_rng(seed)
    x, slopes = rng.normal(size=(80, 6)) * 10.0 ** np.arange(-2, 4), np.zeros(6)
    slopes[::2] = rng.uniform(1, 2, 3) / x.std(axis=0)[::2]
    (member,) = CubistRegressor().fit(x, 5 + x @ slopes).members_
    assert_allclose(member.models, [[*slopes, 5]], rtol=1e-7)


def test_cubist_prints_the_two_lines_of_a_broken_stick():
    table = pd.DataFrame({"dose": np.arange(60.0)})
    table["effect"] = np.where(table["dose"] < 30, 1 + 2 * table["dose"], 200 - 3 * table["dose"])
    printed = str(final("effect ~ dose", table, "cubist", committees=1, neighbors=0))
    assert "if dose < 29.5\n  effect = 1 + 2 dose" in printed
    assert "if dose >= 29.5\n  effect = 200 - 3 dose" in printed


@settings(max_examples=10)
@given(SEEDS, st.integers(1, 150))
def test_cubist_has_a_bounded_answer_for_every_row(seed, n_rows):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 4)).round(seed % 3)
    y = np.abs(x[:, 0] * x[:, 1] + rng.normal(size=n_rows))
    answers = CubistRegressor(3).fit(x, y).predict(rng.standard_cauchy((300, 4)))
    assert ((answers >= 0) & (answers <= (y.max() + np.ptp(y)) * (1 + 1e-9))).all()


def test_cubists_neighbours_add_their_errors_by_nearness():
    data = dataset("ozone", "ozone")
    x, y, new = data.x[5:], data.y[5:], data.x[:5]
    plain = CubistRegressor(2).fit(x, y)
    errors, expected = y - plain.predict(x), plain.predict(new)
    for at, row in enumerate(new):
        distances = (np.abs(x - row) / (5 * x.std(axis=0))).sum(axis=1)
        near = distances.argsort()[:3]
        expected[at] += np.average(errors[near], weights=1 / (distances[near] + 0.5))
    assert_allclose(CubistRegressor(2, 3).fit(x, y).predict(new), expected)
    assert plain.points_.size == 0


def test_c50_grows_rs_tree_for_iris_with_its_probabilities():
    model = C50Classifier().fit_dataset(IRIS, FitOptions())
    first, _, *rest = model.rules()[0].splitlines()
    # Either petal measure parts setosa from the others.
    assert first in ("Petal.Length < 2.45: setosa (50)", "Petal.Width < 0.8: setosa (50)")
    assert rest == [
        "|   Petal.Width < 1.75",
        "|   |   Petal.Length < 4.95: versicolor (48/1)",
        "|   |   Petal.Length >= 4.95: virginica (6/2)",
        "|   Petal.Width >= 1.75: virginica (46/1)",
    ]
    rs = [[0.986928104, 0.006535948, 0.006535948], [0.047619048, 0.333333333, 0.619047619]]
    assert_allclose(model.predict_dataset(IRIS).probabilities[[0, 119]], rs, atol=1e-9)


def test_c50_makes_rs_rules_for_iris():
    (rules,) = C50Classifier(model="rules").fit_dataset(IRIS, FitOptions()).members_
    found = zip(rules.covered, rules.wrong, rules.confidence.round(3), strict=True)
    assert sorted(found) == [(46, 1, 0.958), (46, 2, 0.938), (48, 1, 0.96), (50, 0, 0.981)]


def test_boosting_moves_weight_as_rs_c50_does():
    weights = reweigh(np.ones(150), np.arange(150) < 4)
    assert_allclose(weights[[0, -1]], [9.875, 0.756849], rtol=1e-6)


def test_boosting_stops_before_its_trials_are_guesses():
    table = cx.load_dataset("regions")
    fit = cx.train("Y ~ .", table, "C5.0", control="none", params={"trials": 20, "winnow": False})
    assert len(fit.final_model.members_) == 4 and "stopped short of 20" in str(fit.final_model)


@settings(max_examples=10)
@given(SEEDS)
def test_a_rules_counts_are_those_of_the_rows_that_it_covers(seed):
    data = dataset(made_up(seed=seed).drop(columns=["amount", "event"]), "kind")
    data.x[np.random.default_rng(seed).random(data.x.shape) < 0.1] = np.nan
    (rules,) = C50Classifier(model="rules").fit_dataset(data, FitOptions()).members_
    starts, rows = rules.conditions.match(by_column(data.x))
    wrong = [
        data.y[own] != k for own, k in zip(np.split(rows, starts[1:]), rules.label, strict=False)
    ]
    assert_array_equal([len(each) for each in wrong], rules.covered)
    assert_array_equal([each.sum() for each in wrong], rules.wrong)


def test_winnowing_drops_noise():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 20))).add_prefix("x")
    model = final("y ~ .", table.assign(y=table["x7"] > 0), "C5.0", winnow=True)
    assert "Winnowing kept 'x7'." in str(model)


@pytest.mark.parametrize(("method", "outcome"), [("cubist", "amount"), ("C5.0", "kind")])
def test_rows_of_no_weight_have_no_say(method, outcome):
    data = dataset(made_up()[["a", "b", "c", outcome]], outcome)
    method, weights = get_method(method), np.repeat([0.0, 0.01], 60)
    params = method.complete(method.default_grid(data, 2, {})[-1])
    weighted, cut = (
        method.fit(each, params, FitOptions()).predict_dataset(data).values
        for each in (replace(data, weights=weights), data.take(np.arange(60, 120)))
    )
    assert_allclose(weighted, cut)


@pytest.mark.parametrize(("method", "outcome"), [("cubist", "I(abs(a - 3))"), ("C5.0", "kind")])
def test_a_rule_on_a_column_that_is_not_there_is_refused(method, outcome):
    params = {"model": "rules"} if method == "C5.0" else {"committees": 10}
    model = final(f"{outcome} ~ a + b + c", made_up(), method, **params)
    round_trip(model)
    for member in model.members_:
        member.conditions.column[:] = 3
    with pytest.raises(CircumflexError, match="not valid"):
        round_trip(model)
