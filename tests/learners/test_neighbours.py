from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsRegressor

from circumflex import CircumflexError
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.learners import neighbours
from circumflex.learners.neighbours import NeighboursClassifier, NeighboursRegressor
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from circumflex.preprocess.nearest import shortlists
from tests.support import dataset, round_trip


@st.composite
def lattices(draw):
    """Whole-number points, so that distances are exact and often tie; a bootstrap; queries."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n_rows, width = draw(st.integers(1, 300)), draw(st.integers(1, 5))
    x = rng.integers(0, draw(st.sampled_from([1, 3, 30])), (n_rows + 11, width)).astype(float)
    x[0] += draw(st.sampled_from([0, 100]))
    columns = tuple(Column(f"x{i}") for i in range(width))
    data = Dataset(x, columns, rng.integers(0, 3, len(x)), Classes(classes=("a", "b", "c")))
    ks = draw(st.lists(st.integers(1, n_rows), min_size=1, max_size=5))
    return data.take(rng.integers(0, n_rows, n_rows)), data.take(n_rows + np.arange(11)), ks


def voters(train, test, k):
    squares = np.square(test.x[:, None] - train.x).sum(axis=2)
    return squares <= np.sort(squares, axis=1)[:, [k - 1]]


def sweep(train, test, ks):
    learner = NeighboursClassifier if train.outcome.classes else NeighboursRegressor
    return learner(max(ks)).fit_dataset(train, FitOptions()).predict_each(test, ks)


@given(lattices())
def test_votes_follow_the_definition(case):
    train, test, ks = case
    found = sweep(train, test, ks)
    for position, k in enumerate(ks):
        votes = voters(train, test, k) @ np.eye(3)[train.y]
        shares = votes / votes.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(found.probabilities[position], shares, atol=1e-8)
    np.testing.assert_array_equal(found.values, found.probabilities.argmax(axis=2))


@given(lattices())
def test_means_follow_the_definition_and_equal_separate_fits(case):
    train, test, ks = case
    train = replace(train, y=np.sin(train.rows), outcome=Numbers())
    for k, found in zip(ks, sweep(train, test, ks).values, strict=True):
        near = voters(train, test, k)
        np.testing.assert_allclose(found, near @ train.y / near.sum(axis=1), atol=1e-12)
        np.testing.assert_array_equal(found, sweep(train, test, [k]).values[0])


@given(lattices(), st.sampled_from([0.1, 2.54e-9, 1e12 / 3]))
def test_units_change_nothing(case, unit):
    train, test, ks = case
    moved = [data.with_x((data.x + 1000.3) * unit) for data in (train, test)]
    expected = sweep(train, test, ks).probabilities
    np.testing.assert_array_equal(sweep(*moved, ks).probabilities, expected)


@given(lattices(), st.permutations([0, 1, 2]))
def test_no_class_is_favoured_for_its_place(case, order):
    train, test, ks = case
    order = np.array(order)
    renamed = sweep(replace(train, y=order[train.y]), test, ks)
    np.testing.assert_array_equal(renamed.values, order[sweep(train, test, ks).values])


@given(lattices())
def test_a_row_predicts_the_same_alone(case):
    train, test, ks = case
    alone = sweep(train, test.take(np.array([9])), ks).probabilities[:, 0]
    np.testing.assert_array_equal(alone, sweep(train, test, ks).probabilities[:, 9])


def test_a_tied_vote_goes_to_the_nearer_class_and_then_the_larger():
    model = NeighboursClassifier(2).fit([[0], [10], [99]], ["a", "b", "b"])
    assert model.predict([[4], [6], [5]]).tolist() == ["a", "b", "b"]


def test_many_tiles_and_many_calls(monkeypatch):
    monkeypatch.setattr(neighbours, "_CELLS_PER_CALL", 1)
    x, y = np.hsplit(np.random.default_rng(0).normal(size=(2_600, 8)), [7])
    ours, theirs = (
        learner(7).fit(x[50:], y[50:, 0]).predict(x[:50])
        for learner in (NeighboursRegressor, KNeighborsRegressor)
    )
    np.testing.assert_allclose(ours, theirs)


def test_distances_that_overflow_all_tie():
    model = NeighboursRegressor(1).fit([[0], [1], [2]], [1, 2, 6])
    assert model.predict([[1e300]]).tolist() == [3]


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: {"targets_": model.targets_ + 3},
        lambda model: {"targets_": model.targets_ * np.nan},
        lambda model: {"copies_": model.copies_[:-1]},
        lambda model: {"copies_": model.copies_ * 0},
        lambda model: {"points_": model.points_[:-1]},
        lambda model: {"precedence_": model.precedence_[:1]},
        lambda model: {"k": 0},
        lambda model: {"k": 151},
    ],
)
def test_an_edited_state_is_refused(edit):
    model = NeighboursClassifier().fit_dataset(dataset("iris", "Species"), FitOptions())
    assert "setosa 50, versicolor 50" in str(round_trip(model))
    vars(model).update(edit(model))
    with pytest.raises(CircumflexError):
        round_trip(model)


SPACES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "some ties": lambda rng, shape: rng.normal(size=shape).round(1),
    "all ties": lambda rng, shape: rng.integers(2, size=shape) * 1.0,
    "far from 0": lambda rng, shape: 1e9 + rng.normal(size=shape),
    "unscaled": lambda rng, shape: rng.normal(size=shape) * np.geomspace(1, 1e6, shape[1]),
    "outliers": lambda rng, shape: rng.standard_cauchy(shape) ** 5,
    "two far clusters": lambda rng, shape: (
        rng.normal(size=shape) + 1e4 * (rng.random((shape[0], 1)) < 0.5)
    ),
}


@pytest.mark.parametrize("n_columns", [2, 11])
@pytest.mark.parametrize("space", SPACES)
def test_shortlists_change_no_prediction(space, n_columns, monkeypatch):
    rng = np.random.default_rng(0)
    x, queries = SPACES[space](rng, (1203, n_columns)), SPACES[space](rng, (300, n_columns))
    queries[:20], queries[20] = x[:20], 1e200
    model = NeighboursRegressor(7).fit(x, rng.normal(size=len(x)))
    assert list(shortlists(x, queries, 7, 1e-7))
    found = model.predict_each(model.as_dataset(queries), [1, 4, 7]).values
    monkeypatch.setattr("circumflex.learners.neighbours.shortlists", lambda *arguments: [])
    measured = model.predict_each(model.as_dataset(queries), [1, 4, 7]).values
    np.testing.assert_array_equal(found, measured)
