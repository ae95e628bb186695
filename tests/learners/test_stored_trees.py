"""The stored form routes a row as its docstrings say, whichever learner wrote it."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.learners.trees.stored import COLUMN, LOW_SIDE, SEEN_END, UNDECIDED
from circumflex.methods.registry import get_method
from circumflex.outcomes.classes import Classes
from tests.support import round_trip

COLUMNS = (
    Column("a"),
    Column("minus_a"),
    Column("shop", "category", tuple(range(40))),
    Column("grade", "category", tuple("wxyz"), ordered=True),
)
MODELS = {
    "rpart": ({"cp": 0.0}, lambda model: model.tree_.nodes),
    "cforest": ({"n_trees": 3}, lambda model: model.batches_[0].nodes),
    "gbm": ({"n_trees": 4, "interaction_depth": 3}, lambda model: model.trees_),
    "lightgbm": ({"num_iterations": 4, "min_data_per_group": 5}, lambda model: model.trees_),
    "ranger": ({"n_trees": 3, "min_node_size": 20}, lambda model: model.trees_),
}


def rows(seed, share_missing, n_shops=40):
    rng = np.random.default_rng(seed)
    a, shop, grade = (
        rng.normal(size=400),
        rng.integers(n_shops, size=400),
        rng.integers(4, size=400),
    )
    x = np.column_stack([a, rng.normal(-a, 0.3), shop, grade])
    y = np.digitize(rng.normal(a + shop % 3 + grade / 2, 0.5), [1, 2.5])
    x[rng.random(x.shape) < share_missing] = np.nan
    return Dataset(x, COLUMNS, y, Classes(classes=tuple("pqr")))


def fitted(name):
    method, (params, _) = get_method(name), MODELS[name]
    data = rows(0, 0.1 if method.missing_values else 0)
    return round_trip(method.fit(data, method.complete(params), FitOptions(1)))


def side_of(rules, rule, row):
    column, low, missing, unseen, start, end, seen_start, seen_end = rules.table[rule].tolist()
    value, cut = row[column], rules.cuts[rule]

    def is_in(start, end):
        word = start + int(value) // 32
        return word < end and rules.words[word] >> int(value) % 32 & 1

    if math.isnan(value):
        return missing
    if seen_start < seen_end and not is_in(seen_start, seen_end):
        return unseen
    is_low = is_in(start, end) if math.isnan(cut) else value <= cut
    return low if is_low else 1 - low


def end_of(trees, node, row):
    while trees.columns[node] >= 0:
        side = int(row[trees.columns[node]] > trees.values[node])
        if trees.has_rules:
            own = range(*trees.rules.first[node : node + 2])
            sides = [side_of(trees.rules, rule, row) for rule in own]
            side = next((each for each in sides if each != UNDECIDED), UNDECIDED)
        if side == UNDECIDED:
            break
        node += trees.jumps[node] + side
    return node


@pytest.mark.parametrize("name", MODELS)
def test_the_kernel_routes_rows_as_described(name):
    trees = MODELS[name][1](fitted(name))
    # Shops from 40 on are unseen, and some rows lie exactly on a cut.
    x = rows(1, 0.25 if trees.has_rules else 0, n_shops=70).x
    on_a = trees.values[trees.columns == 0]
    x[: len(on_a), 0] = on_a
    ends = np.array([[end_of(trees, root, row) for row in x] for root in trees.roots])
    assert_array_equal(trees.leaves(x), ends)
    assert len(np.unique(ends)) > 10
    if name in ("rpart", "cforest"):
        return
    sums = np.zeros((len(x), 3))
    for (_, row), node in np.ndenumerate(ends):
        sums[row, -1 - trees.columns[node]] += trees.values[node]
        while trees.jumps[node]:
            node += trees.jumps[node]
            sums[row, -1 - trees.columns[node]] += trees.values[node]
    assert_allclose(trees.sums(x, 3, [len(trees)])[0], sums)


@pytest.mark.parametrize("name", ["gbm", "lightgbm", "ranger"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_in_runs_get_the_very_sums_that_they_get_apart(name, seed, monkeypatch):
    trees, rng = fitted(name).trees_, np.random.default_rng(seed)
    source = rows(seed, 0.25 if trees.has_rules else 0, n_shops=70).x
    # Each column moves on to another row's value now and then, and at the end all the time.
    chances = np.where(np.arange(5000) < 2000, 0.1, 1)[:, None]
    x = np.take_along_axis(source, (rng.random((5000, 4)) < chances).cumsum(axis=0) % 400, 0)
    order = rng.permutation(len(x))
    apart = trees.sums(x[order], 3, [len(trees)])[0]
    monkeypatch.setattr("circumflex.learners.trees.stored._walk", None)
    assert_array_equal(trees.sums(x, 3, [len(trees)])[0][order], apart)


def test_carts_rules_have_sets_and_reversed_surrogates():
    rules = fitted("rpart").tree_.rules
    assert np.isnan(rules.cuts).any() and rules.table[:, LOW_SIDE].any()


def test_a_level_that_the_column_lacks_is_refused():
    model = fitted("rpart")
    rules = model.tree_.rules
    rules.words[rules.table[rules.table[:, COLUMN] == 2, SEEN_END][0] - 1] |= 1 << 8
    with pytest.raises(CircumflexError, match="the levels"):
        round_trip(model)


def test_rows_with_too_few_columns_never_reach_the_kernel():
    with pytest.raises(CircumflexError, match="a split's column"):
        fitted("ranger").trees_.leaves(np.zeros((5, 1)))
