from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.svm import SVC, SVR

from circumflex import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.core.running import collect_notes
from circumflex.learners import svm, svm_solver
from circumflex.learners.svm import SvmClassifier, SvmRegressor
from circumflex.learners.svm_solver import sigma_range, solve_dual
from circumflex.resampling.drawing import folds_within_fit
from tests.support import dataset, round_trip

KERNELS = [
    ({"kernel": "linear"}, {"kernel": "linear"}),
    ({"kernel": "radial", "sigma": 0.2}, {"kernel": "rbf", "gamma": 0.2}),
    (
        {"kernel": "polynomial", "scale": 0.1, "degree": 3},
        {"kernel": "poly", "gamma": 0.1, "degree": 3, "coef0": 1},
    ),
]
seeds = st.integers(0, 10**6)


def bootstrap(data):
    return data.take(np.random.default_rng(0).integers(0, len(data), len(data)))


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)


@pytest.fixture(params=["one matrix", "over the budget"])
def memory(request, monkeypatch):
    if request.param == "over the budget":
        monkeypatch.setattr(svm_solver, "MATRIX_BYTES", 10_000)
        monkeypatch.delattr(svm_solver.Similarity, "matrix")


# libsvm stops within 0.001 of the optimality conditions, by a path that merging copies changes.
@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_decisions_are_those_of_libsvm_on_every_copy(ours, theirs, memory):
    data = bootstrap(dataset("glass", "Type"))
    model = SvmClassifier(**ours).fit_dataset(data, FitOptions())
    plain = SVC(**theirs, decision_function_shape="ovo", tol=1e-6).fit(standard(data.x), data.y)
    decisions = model.solution_.machine.decide(standard(data.x))
    np.testing.assert_allclose(decisions, plain.decision_function(standard(data.x)), 0.01, 0.02)


@pytest.mark.parametrize(("ours", "theirs"), KERNELS)
def test_regression_is_that_of_libsvm_on_standard_scores(ours, theirs, memory):
    data = bootstrap(dataset("ozone", "temperature"))
    found = SvmRegressor(**ours).fit_dataset(data, FitOptions()).predict(data)
    plain = SVR(**theirs, tol=1e-6).fit(standard(data.x), standard(data.y))
    scores = (found - data.y.mean()) / data.y.std(ddof=1)
    np.testing.assert_allclose(scores, plain.predict(standard(data.x)), atol=0.01)


def test_sigma_range_is_kernlabs():
    # The mean of 200 calls of sigest(x, frac = 1).
    found = sigma_range(dataset("sonar", "Class").x)
    assert found == pytest.approx((0.004745, 0.019767), rel=0.03)


def test_units_and_constant_columns_change_nothing():
    data = dataset("sonar", "Class")
    x = data.x * np.geomspace(1e-6, 1e6, 60) + 0.1
    padded = SvmClassifier().fit(np.column_stack([x, np.full(len(x), 0.1)]), data.y)
    found = padded.predict_proba(np.column_stack([x, np.full(len(x), 1e3)]))
    expected = SvmClassifier().fit(data.x, data.y).predict_proba(data.x)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_two_class_probabilities_are_a_sigmoid_with_no_intercept():
    data = dataset("sonar", "Class")
    model = SvmClassifier().fit_dataset(data, FitOptions())
    found, (slope,) = model.predict_dataset(data), model.solution_.slopes
    decisions = model.solution_.machine.decide(standard(data.x))[:, 0]
    np.testing.assert_allclose(found.probabilities[:, 0], expit(slope * decisions))
    np.testing.assert_array_equal(found.values, found.probabilities.argmax(axis=1))
    without = SvmClassifier().fit_dataset(data, FitOptions(probabilities=False))
    assert without.predict_dataset(data).probabilities is None
    np.testing.assert_array_equal(without.predict_dataset(data).values, found.values)


def test_memorised_bootstrap_copies_give_no_confidence():
    data = dataset("sonar", "Class")
    noise = bootstrap(replace(data, y=np.random.default_rng(1).integers(0, 2, len(data))))
    model = SvmClassifier(C=100, sigma=0.05).fit_dataset(noise, FitOptions())
    assert (model.predict_dataset(noise).values == noise.y).all()
    assert model.predict_proba(noise).max() < 0.75


@given(seeds)
def test_inner_folds_keep_units_whole_and_spread_each_class(seed):
    units = np.random.default_rng(seed).integers(0, 30, 80)
    folds = folds_within_fit(units, units % 3, 3, seed)
    assert len(set(zip(units, folds, strict=True))) == len(set(units))
    assert len(set(zip(units % 3, folds, strict=True))) == 9


def test_slope_meets_platts_target_and_stays_positive():
    assert svm.fit_slope([np.full(8, 2.0)] * 2) == pytest.approx(logit(9 / 10) / 2)
    assert 0 < svm.fit_slope([np.full(8, -2.0)] * 2) < 0.01


@given(seeds, st.integers(2, 7))
def test_coupling_recovers_consistent_probabilities(seed, n_classes):
    shares = np.random.default_rng(seed).dirichlet(np.full(n_classes, 2), 5)
    first, second = np.triu_indices(n_classes, 1)
    log_odds = np.log(shares[:, first] / shares[:, second])
    np.testing.assert_allclose(svm.couple(log_odds, n_classes), shares, atol=1e-9)
    np.testing.assert_array_equal(svm.vote(log_odds, n_classes), shares.argmax(axis=1))


def test_a_circular_vote_goes_to_the_widest_margin():
    # 0 beats 1, 2 beats 0, and 1 beats 2.
    assert svm.vote(np.array([[0.1, -0.1, 0.9], [0.1, -0.9, 0.1]]), 3).tolist() == [1, 2]


@pytest.mark.parametrize("rows", [range(50, 150), range(49, 150), range(100, 150), [60, 120], [7]])
def test_absent_and_tiny_classes(rows):
    data = dataset("iris", "Species")
    train = data.take(np.array(rows))
    found = round_trip(SvmClassifier().fit_dataset(train, FitOptions())).predict_dataset(data)
    np.testing.assert_allclose(found.probabilities[:, np.unique(train.y)].sum(axis=1), 1)
    assert (found.values[rows] == train.y).mean() > 0.9


def test_a_constant_outcome_is_predicted():
    model = round_trip(SvmRegressor().fit([[0], [1], [2]], [0.1] * 3))
    assert model.predict([[5]]).tolist() == [0.1]


def test_the_iteration_cap_is_noted(monkeypatch, recwarn):
    monkeypatch.setattr(svm_solver, "MAX_ITERATIONS", 5)
    with collect_notes() as notes:
        SvmClassifier().fit_dataset(dataset("sonar", "Class"), FitOptions())
    assert len(notes) == 1 and "iteration limit" in notes[0]
    assert not recwarn


def test_an_overflowing_kernel_is_refused():
    with pytest.raises(CircumflexError, match="Lower 'degree'"):
        SvmClassifier("polynomial", degree=50).fit_dataset(dataset("sonar", "Class"), FitOptions())


@pytest.mark.parametrize("field", ["vectors", "coefficients", "intercepts", "classes", "sizes"])
def test_an_edited_state_is_refused(field):
    model = SvmClassifier(sigma=0.5).fit_dataset(dataset("iris", "Species"), FitOptions())
    assert "sigma = 0.5" in str(round_trip(model))
    machine = model.solution_.machine
    vars(machine)[field] = getattr(machine, field)[1:]
    with pytest.raises(CircumflexError):
        round_trip(model)


@settings(max_examples=6)
@given(seeds, st.sampled_from([0.01, 1, 300]))
def test_the_dual_solution_meets_the_optimality_conditions(seed, cost):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(900, 3))
    matrix = np.exp(-np.square(points[:, None] - points).sum(axis=2) / 4).astype(np.float32)
    rows = rng.choice(900, 800)
    signs = np.sign(points[rows, 0] + rng.normal(size=800))
    bounds = signs * cost * rng.integers(1, 4, 800)
    found, converged, intercept = solve_dual(matrix, rows, signs, bounds, 10**7)
    share = found / bounds
    margins = signs * (matrix[np.ix_(rows, rows)] @ found + intercept)
    assert converged and abs(found.sum()) < 1e-9 * cost and share.min() >= 0 and share.max() <= 1
    assert margins[share < 1].min() > 1 - 1e-3 and margins[share > 0].max() < 1 + 1e-3
