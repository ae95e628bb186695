"""The kernels of trees and forests, against a search of every split."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import circumflex as cx
from circumflex.core.model import FitOptions
from circumflex.learners.forest.estimators import ForestClassifier, ForestRegressor
from circumflex.learners.trees.cart import CartClassifier, CartRegressor
from circumflex.learners.trees.stored import RIGHT
from tests.support import ROOT, dataset

SEEDS, CLASSES = st.integers(0, 10_000), st.sampled_from([0, 2, 4])


def small_data(seed, n_classes, n_rows=40, category=False):
    """Columns with no ties, many ties and two values; and an outcome that they partly explain."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"a": rng.normal(size=n_rows), "b": rng.integers(6, size=n_rows) / 2},
    ).assign(c=rng.integers(2, size=n_rows) * 1.0)
    y = table.sum(axis=1) + rng.normal(size=n_rows)
    if category:
        table["d"] = rng.choice(list("uvwxyz"), n_rows)
    if n_classes:
        y = pd.qcut(y, n_classes, labels=list("pqrs")[:n_classes])
    return dataset(table.assign(y=y), "y", indicators=False)


def targets(data):
    return np.eye(data.outcome.n_classes)[data.y] if data.outcome.classes else data.y[:, None]


def impurity(y, weights):
    """The sum of squares, which for class indicators is weight times Gini impurity."""
    return (weights @ (y - np.average(y, axis=0, weights=weights)) ** 2).sum()


def gain(y, weights, left):
    return impurity(y, weights) - sum(impurity(y[side], weights[side]) for side in (left, ~left))


def partings(values, is_category):
    present = np.unique(values)
    if not is_category:
        return [values <= cut for cut in present[:-1]]
    subsets = (itertools.combinations(present[1:], size) for size in range(1, len(present)))
    return [np.isin(values, subset) for subset in itertools.chain(*subsets)]


def best_gain(data, rows, weights, min_bucket=1):
    """Each column is judged on the rows that have it."""
    gains = [0.0]
    for values, column in zip(data.x.T, data.columns, strict=True):
        known = rows[~np.isnan(values[rows])]
        gains += [
            gain(targets(data)[known], weights[known], left)
            for left in partings(values[known], column.is_category)
            if min(left.sum(), (~left).sum()) >= min_bucket
        ]
    return max(gains)


def cart(data, **params):
    return (CartClassifier if data.outcome.classes else CartRegressor)(cp=0, **params)


def goes_right(tree, node, x):
    values, cut = x[:, tree.nodes.columns[node]], tree.nodes.values[node]
    if np.isnan(cut):
        return np.isin(values, tree.rules.levels_by_side(tree.rules.first[node])[0][RIGHT])
    return values > cut


@given(SEEDS, CLASSES, st.booleans())
def test_each_node_of_a_tree_takes_the_best_of_all_splits(seed, n_classes, category):
    data = small_data(seed, n_classes, category=category)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(data))
    # Ordering categories by their means is exact only where no parting is ruled out.
    min_bucket = 1 if category else 3
    data = type(data)(data.x, data.columns, data.y, data.outcome, weights)
    tree, gains = cart(data, min_split=8, min_bucket=min_bucket).grow(data)
    waiting, predicted = [(0, np.arange(len(data)))], np.empty(targets(data).shape)
    assert tree.child[0]
    for node, rows in waiting:
        assert tree.n_rows[node] == len(rows) >= min_bucket
        best = best_gain(data, rows, weights, min_bucket)
        if tree.child[node]:
            right = goes_right(tree, node, data.x[rows])
            assert gain(targets(data)[rows], weights[rows], right) == pytest.approx(best)
            assert gains[tree.rules.first[node]] == pytest.approx(best)
            waiting += [(tree.child[node], rows[~right]), (tree.child[node] + 1, rows[right])]
        else:
            assert len(rows) < 8 or best < 1e-9
            predicted[rows] = np.average(targets(data)[rows], axis=0, weights=weights[rows])
    found = tree.predict(data, [-np.inf])[0]
    assert_allclose(found.probabilities if n_classes else found.values[:, None], predicted)


@given(SEEDS, CLASSES)
def test_a_split_is_judged_on_the_rows_that_have_its_column(seed, n_classes):
    data = small_data(seed, n_classes, category=True)
    data.x[np.random.default_rng(seed).random(data.x.shape) < 0.2] = np.nan
    _, gains = cart(data, min_bucket=1, max_depth=1).grow(data)
    assert gains[0] == pytest.approx(best_gain(data, np.arange(len(data)), np.ones(len(data))))


@given(SEEDS)
def test_the_first_surrogate_agrees_most_with_the_split(seed):
    data = small_data(seed, 0)
    data.x[:, 1] += data.x[:, 0].round()
    tree, gains = cart(data, min_bucket=1, max_depth=1).grow(data)
    right = goes_right(tree, 0, data.x)
    majority = max(right.sum(), (~right).sum())
    agreements = [
        max((left == right).sum(), (left != right).sum())
        for values in np.delete(data.x, tree.nodes.columns[0], axis=1).T
        for left in partings(values, False)
        if min(left.sum(), (~left).sum()) >= 2
    ]
    adjusted = max(max(agreements) - majority, 0) / (len(data) - majority)
    assert [*gains[1:], 0][0] == pytest.approx(gains[0] * adjusted)


def forest(data, seed, **params):
    """Three trees that try every column, and how often each tree drew each row."""
    kind = ForestClassifier if data.outcome.classes else ForestRegressor
    learner = kind(n_trees=3, mtry=data.n_columns, min_node_size=4, **params)
    return learner.fit_dataset(data, FitOptions(seed)), [
        bootstrap(int(tree_seed), len(data))
        for tree_seed in np.random.SeedSequence(seed).generate_state(3, np.uint64)
    ]


def bootstrap(state, n_rows):
    """The draws of SplitMix64, from its published constants."""
    copies = np.zeros(n_rows)
    for _ in range(n_rows):
        mixed = state = (state + 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ mixed >> shift) * factor % 2**64
        copies[mixed * n_rows >> 64] += 1
    return copies


def check_forest(data, seed, split_rule):
    learner, bootstraps = forest(data, seed, split_rule=split_rule)
    trees, y = learner.trees_, targets(data)
    predicted, decrease = np.zeros(y.shape), np.zeros(data.n_columns)
    for root, copies in zip(trees.roots, bootstraps, strict=False):
        waiting = [(root, np.arange(len(data)))]
        for node, reached in waiting:
            rows, column = reached[copies[reached] > 0], trees.columns[node]
            if column < 0:
                alike = not np.ptp(data.x[rows], axis=0).any() or not np.ptp(y[rows], axis=0).any()
                assert copies[rows].sum() <= 4 or alike
                predicted[reached] += np.average(y[rows], axis=0, weights=copies[rows]) / 3
                continue
            right = data.x[:, column] > trees.values[node]
            decrease[column] += (own := gain(y[rows], copies[rows], right[rows]))
            assert copies[rows].sum() > 4
            if split_rule is None:
                assert own == pytest.approx(best_gain(data, rows, copies), abs=1e-9)
                values = data.x[rows, column]
                nearest = values[~right[rows]].max(), values[right[rows]].min()
                assert trees.values[node] == pytest.approx(np.mean(nearest))
            child = node + trees.jumps[node]
            waiting += [(child, reached[~right[reached]]), (child + 1, reached[right[reached]])]
    found = learner.predict_dataset(data)
    assert_allclose(found.probabilities if y.shape[1] > 1 else found.values[:, None], predicted)
    assert_allclose(learner.impurity_decrease_, decrease / 3, atol=1e-9)


@given(SEEDS, CLASSES, st.sampled_from([None, "extratrees"]))
def test_each_tree_of_a_forest_is_the_best_for_its_bootstrap(seed, n_classes, split_rule):
    check_forest(small_data(seed, n_classes, 30), seed, split_rule)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_so_it_is_where_a_node_has_few_of_a_columns_values(n_classes, monkeypatch):
    monkeypatch.setattr("circumflex.learners.forest.growth._TALL_ROWS", 100)
    monkeypatch.setattr("circumflex.learners.forest.grower._MOST_PLAIN_RANKS", 10)
    check_forest(small_data(0, n_classes, 200), 0, None)


@pytest.mark.parametrize("split_rule", [None, "extratrees"])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_so_it_is_with_more_columns_than_lanes_and_some_that_are_constant(n_classes, split_rule):
    data = small_data(0, n_classes, 120)
    x = np.hstack([np.ones((120, 8)), small_data(1, 0, 120).x, data.x])
    check_forest(data.with_x(x, [cx.Column(f"x{at}") for at in range(14)]), 0, split_rule)


def test_rpart_ships_the_split_that_earned_its_score():
    table = pd.read_csv(ROOT / "tests" / "faults" / "tree_without_splits.csv")
    fit = cx.train("y ~ .", table, "rpart")
    # 'batch' is noise, so these rows with their batches dealt anew are as good as new ones.
    batches = np.random.default_rng(0).integers(150, size=20 * len(table))
    new = pd.concat([table] * 20).assign(batch=[f"k{batch}" for batch in batches])
    assert len(fit.final_model.tree_nodes()) > 1
    assert fit.evaluate(new)["Accuracy"] == pytest.approx(fit.performance["Accuracy"], abs=0.1)


@pytest.mark.parametrize("kind", ["two classes", "many classes", "number"])
def test_cart_passes_over_many_levels_of_noise_but_not_of_signal(kind):
    rng = np.random.default_rng(0)
    codes, female = rng.integers(0, 300, 600), rng.random(600) < 0.5
    table = pd.DataFrame({"code": [f"c{i}" for i in codes], "female": female})

    def first_split(chances):
        hit = rng.random(600) < chances
        y = {"two classes": hit, "number": hit + rng.normal(0, 0.3, 600)}.get(kind)
        y = np.where(hit, "a", rng.choice(["b", "c"], 600)) if y is None else y
        fit = cx.train(table, y, "rpart", params={"max_depth": 1}, control="none")
        return list(fit.final_model.variable_importance.index)

    assert first_split(np.where(female, 0.75, 0.2)) == ["female"]
    assert first_split(np.where(codes % 2, 0.9, 0.1))[0] == "code"
