from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circumflex import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.core.running import collect_notes
from circumflex.learners import neural_training
from circumflex.learners.neural import NetworkClassifier, NetworkRegressor
from circumflex.learners.neural_training import Objective, evaluate
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from tests.support import dataset, round_trip

pytestmark = pytest.mark.filterwarnings("ignore:The network stopped")


def iris(problem):
    data = dataset("iris", "Species")
    if problem == "regression":
        data = replace(data, y=data.x[:, 3].copy(), outcome=Numbers())
    if problem == "two classes":
        data = replace(data, y=data.y // 2, outcome=Classes(classes=("other", "virginica")))
    return data.select([0, 1, 2])


def fit(data, **params):
    learner = NetworkClassifier if data.outcome.classes else NetworkRegressor
    return learner(**params).fit_dataset(data, FitOptions())


@pytest.mark.parametrize(
    ("problem", "minima"),
    [
        ("regression", [16.46925, 16.47262]),
        ("two classes", [56.53452]),
        ("many classes", [94.79329]),
    ],
)
def test_reaches_a_minimum_that_r_finds(problem, minima):
    # nnet(size = 1, decay = 0.5, maxit = 2000)$value on standard scores, from several starts.
    model = fit(iris(problem), size=1, decay=0.5)
    assert model.converged_
    assert min(abs(model.loss_ - minimum) for minimum in minima) < 1e-4


@given(st.integers(0, 10**6), st.sampled_from([(1, False), (1, True), (4, True)]))
def test_the_gradient_is_the_slope_of_the_loss(seed, kind):
    rng, (n_outputs, classifies) = np.random.default_rng(seed), kind
    n_rows, width, size = rng.integers(1, [600, 6, 5]).tolist()
    targets = np.eye(4)[:n_outputs, rng.integers(0, 4, n_rows)].copy()
    inputs = rng.normal(size=(width, n_rows))
    objective = Objective(inputs, targets, rng.random(n_rows), size, 0.3, classifies)
    weights, step, gradient = rng.normal(size=(3, size * (width + 1) + n_outputs * (size + 1)))
    ahead, behind = (evaluate(objective, weights + h * step, gradient) for h in (1e-5, -1e-5))
    evaluate(objective, weights, gradient)
    assert (ahead - behind) / 2e-5 == pytest.approx(gradient @ step, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("problem", ["regression", "two classes", "many classes"])
def test_weights_are_copies(problem):
    data = iris(problem)
    counts = np.random.default_rng(0).integers(0, 4, len(data))
    copies = data.take(np.repeat(np.arange(len(data)), counts))
    weighted = fit(replace(data, weights=counts.astype(float)), decay=1)
    for same in (copies, replace(copies, rows=None)):
        np.testing.assert_allclose(fit(same, decay=1).hidden_, weighted.hidden_, atol=1e-3)


def test_units_change_nothing():
    data = iris("regression")
    other = replace(data.with_x(data.x * [1e-6, 1, 1e9] + 5), y=data.y * 1e6 - 3)
    first, second = fit(data, decay=1), fit(other, decay=1)
    np.testing.assert_allclose((second.predict(other) + 3) / 1e6, first.predict(data), atol=1e-4)
    np.testing.assert_allclose(second.importance(), first.importance(), rtol=1e-3)


def test_either_class_can_be_the_positive_one():
    data = iris("two classes")
    model = fit(replace(data, outcome=replace(data.outcome, positive=0)), decay=0.1)
    assert "log-odds of 'other'" in str(model)
    assert (model.predict_dataset(data).values == data.y).mean() > 0.9


def test_importance_finds_the_signal_and_ignores_a_constant():
    x = np.random.default_rng(0).normal(size=(300, 4)) * [1, 1e-3, 1e3, 0]
    measure = NetworkRegressor(decay=0.1).fit(x, np.sin(1e3 * x[:, 1])).importance()
    assert measure[1] > 5 * max(measure[0], measure[2])
    assert measure[3] == 0


def test_returning_to_python_between_iterations_changes_nothing(monkeypatch):
    whole = fit(iris("many classes"))
    monkeypatch.setattr(neural_training, "_PRODUCTS_PER_CALL", 1)
    np.testing.assert_array_equal(fit(iris("many classes")).hidden_, whole.hidden_)


def test_the_iteration_limit_is_noted():
    with collect_notes() as notes:
        model = fit(iris("regression"), max_iter=3)
    assert model.n_iter_ == 3
    assert len(notes) == 1 and "max_iter" in notes[0]


@pytest.mark.parametrize("field", ["hidden_", "output_"])
def test_an_edited_state_is_refused(field):
    model = fit(iris("many classes"))
    assert "A 3-3-3 network with 24 weights" in str(round_trip(model))
    setattr(model, field, getattr(model, field)[1:])
    with pytest.raises(CircumflexError):
        round_trip(model)
