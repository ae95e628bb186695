"""The minibatch network, the Gaussian process and boosted curves, against their mathematics."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, logit, softmax
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor as Exact
from sklearn.gaussian_process.kernels import RationalQuadratic

import circumflex as cx
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import FitOptions
from circumflex.core.running import clock
from circumflex.learners import gaussian_process, minibatch
from circumflex.learners.gaussian_process import (
    Evidence,
    GaussianProcessClassifier,
    GaussianProcessRegressor,
)
from circumflex.learners.minibatch import MinibatchClassifier, MinibatchRegressor
from circumflex.outcomes.numbers import Numbers
from tests.support import made_up

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (1200, 4))
WAVE = np.sin(2 * X[:, 0])
NOISY = WAVE + RNG.normal(size=len(X)) / 5


@pytest.mark.parametrize("classifies", [False, True])
def test_the_networks_gradient_is_that_of_its_loss(classifies):
    rng = np.random.default_rng(1)
    network = minibatch._Network([4, 5, 5, 3], rng)
    network.values += rng.normal(size=len(network.values)).astype(np.float32) / 3
    x, y, shares = X[:20], softmax(X[20:40, :3], axis=1), rng.uniform(0.5, 2, (20, 1))

    def loss(values):
        scales, *layers = network._parts(values)
        sums = (x * scales) @ layers[0][1:] + layers[0][0]
        for layer in layers[1:]:
            sums = sums.clip(0) @ layer[1:] + layer[0]
        errors = -y * log_softmax(sums, axis=1) if classifies else (sums - y) ** 2 / 2
        return (shares * errors).sum() / len(x)

    network.find_gradient(x, y, shares, classifies)
    assert_allclose(network.gradient, approx_fprime(network.values.astype(float), loss), atol=1e-5)


def test_whitening_finds_classes_in_the_difference_of_two_alike_columns():
    x = np.column_stack([X[:, 0], X[:, 0] + X[:, 1] / 20])
    y = np.digitize(X[:, 1], [-1, 0, 1])
    plain, white = (
        MinibatchClassifier(size=32, steps=150, whiten=whiten).fit(x[:600], y[:600])
        for whiten in (False, True)
    )
    assert white.score(x[600:], y[600:]) > max(plain.score(x[600:], y[600:]), 0.8)


def test_a_network_that_is_out_of_time_takes_its_fewest_steps():
    data = Dataset(X, tuple(map(Column, "abcd")), 3 * X[:, 0], Numbers())
    late = MinibatchRegressor(size=16, steps=10**8).fit_dataset(data, FitOptions(deadline=clock()))
    assert late.n_steps_ == 60 and late.score(X, data.y) > 0.9


@pytest.mark.parametrize("learner", [MinibatchRegressor(size=16), GaussianProcessRegressor()])
def test_units_change_nothing_and_an_outlier_has_a_bounded_pull(learner):
    expected = learner.fit(X[:100], NOISY[:100]).predict(X[100:120])
    learner.fit(X[:100] * 1024, NOISY[:100] * 4)
    assert_allclose(learner.predict(X[100:120] * 1024), 4 * expected, atol=1e-6)
    far, further = learner.predict([[1e12, 0, 0, 0], [1e300, 0, 0, 0]])
    assert far == pytest.approx(further)


def test_the_evidence_is_a_normal_density_and_has_that_gradient():
    rng = np.random.default_rng(2)
    weights, point = rng.uniform(0.5, 2, 30), rng.normal(size=7) / 2
    evidence = Evidence(X[:30], NOISY[:30, None], weights, 0.7)
    scales, signal, noise = evidence.settings(point)
    covariance = signal * RationalQuadratic()(X[:30] * scales)
    covariance += np.diag((noise + 1e-4) / weights + 1e-6)
    density = multivariate_normal(cov=covariance).logpdf(NOISY[:30])
    assert_allclose(evidence.loss(point)[0], point @ point / 2 - density - 15 * np.log(2 * np.pi))
    several = Evidence(X[:30], X[30:60, :3], weights, 0.7)
    slopes = approx_fprime(point, lambda at: several.loss(at)[0], 1e-7)
    assert_allclose(several.loss(point)[1], slopes, atol=1e-4)


def test_the_process_predicts_as_an_exact_one_does_and_finds_the_column_that_counts():
    model = GaussianProcessRegressor().fit(X[:150], NOISY[:150])
    points, mean = model._squashed(X) * model.scales_, NOISY[:150].mean()
    exact = Exact(RationalQuadratic(), alpha=model.noise_, optimizer=None)
    expected = mean + exact.fit(points[:150], NOISY[:150] - mean).predict(points)
    assert_allclose(model.predict(X), expected, atol=0.01)
    assert model.scales_[0] > 10 * model.scales_[1:].max()
    assert np.std(model.predict(X) - WAVE) < 0.1


def test_the_process_gives_a_rare_class_its_chances():
    chances = 1 / (1 + np.exp(2 - 2 * WAVE))
    y = np.random.default_rng(3).random(len(X)) < chances
    found = GaussianProcessClassifier().fit(X, y).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), abs=0.01)
    assert np.mean((found - chances) ** 2) < chances.var() / 5


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(5, 200), st.integers(1, 60))
def test_each_row_is_in_one_group_of_five_or_more(n_rows, n_centres):
    points = X[:n_rows].round()
    groups = gaussian_process._groups(points, min(n_rows // 5, n_centres))
    assert min(map(len, groups)) >= 5
    assert sorted(np.vstack(groups).tolist()) == sorted(points.tolist())
    centres = gaussian_process._centres(X[:n_rows], n_centres, np.random.default_rng(0))
    assert len(centres) == n_centres and not np.isin(centres, X).any()


@pytest.mark.parametrize("extra_trees", [False, True])
@pytest.mark.parametrize("outcome", ["amount", "event"])
def test_boosted_curves_have_no_interaction_even_where_the_truth_does(outcome, extra_trees):
    table = made_up(400)
    truth = table["a"] * table["b"] + table["a"] + table["b"] * (table["colour"] == "red")
    table = table.assign(amount=truth, event=truth > truth.median(), constant=1.0)
    params = {"num_iterations": 60, "num_leaves": 6, "extra_trees": extra_trees}
    formula = f"{outcome} ~ constant + a + b + colour"
    fit = cx.train(formula, table, "ebm", params=params, tune_grid=[{}], control="none")
    values = (
        [1.0],
        *table[["a", "b"]].quantile([0.1, 0.5, 0.9]).T.to_numpy(),
        table["colour"].unique()[:3],
    )
    grid = pd.DataFrame(itertools.product(*values), columns=["constant", "a", "b", "colour"])
    scores = fit.predict(grid) if outcome == "amount" else logit(fit.predict_proba(grid)[True])
    cube = np.asarray(scores).reshape(3, 3, 3)
    means = [cube.mean(axis=others, keepdims=True) for others in ((1, 2), (0, 2), (0, 1))]
    assert_allclose(cube, sum(means) - 2 * cube.mean(), atol=1e-9)
    assert np.ptp(means[0]) > 0.5
