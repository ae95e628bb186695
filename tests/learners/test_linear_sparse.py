"""Sparse designs give the answers of dense ones, and penalty factors reach their columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import circumflex as cx
from circumflex import CircumflexError
from circumflex.core.dataset import Column, Dataset
from circumflex.learners.linear.elastic_net_path import _cheapest_shift
from circumflex.learners.linear.least_squares import least_squares
from circumflex.outcomes.classes import Classes
from circumflex.outcomes.numbers import Numbers
from tests.learners.test_linear import fit
from tests.reference.test_linear_cases import TABLE
from tests.support import cv


def many_levels(n_levels, n_classes=0, n_rows=1500, **more):
    """A number, a timestamp, a constant but for rounding, and an indicator for every level."""
    rng = np.random.default_rng(0)
    codes, number = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    moment, share = 1.7e9 + rng.normal(size=n_rows) * 1e3, rng.choice([0.3, 0.1 + 0.2], n_rows)
    x = np.column_stack([number, moment, share, codes[:, None] == np.arange(n_levels + 1)])
    score = (number + rng.normal(size=n_levels)[codes]) / 2
    y, outcome = rng.poisson(5 * np.exp(score)) * 1.0, Numbers("y")
    if n_classes:
        y = (score + rng.logistic(size=n_rows)).argsort().argsort() * n_classes // n_rows
        outcome = Classes("y", tuple("abcd"[:n_classes]))
    columns = tuple(Column(f"x{at}", term=f"t{min(at, 3)}") for at in range(x.shape[1]))
    data = Dataset(x, columns, y, outcome, rng.integers(4, size=n_rows) * 1.0, **more)
    return data, data.with_x(sparse.csr_array(x))


@pytest.mark.parametrize("groups", [None, np.arange(1500) // 5], ids=["rows", "groups"])
@pytest.mark.parametrize(
    ("method", "n_classes", "params"),
    [("lm", 0, {}), ("glm", 2, {}), ("glm", 0, {"family": "poisson"})],
)
def test_unpenalised_models_are_the_same_on_sparse_rows(method, n_classes, params, groups):
    both = many_levels(40, n_classes, groups=groups)
    dense, thin = (fit(method, data, **params)[0] for data in both)
    assert thin.aliased == dense.aliased == ["x2", "x42", "x43"]
    assert_allclose(thin.coefficient_table, dense.coefficient_table, 1e-5, 1e-8)
    assert_allclose(thin.term_tests["statistic"], dense.term_tests["statistic"], 1e-4)
    assert_allclose(thin.link(both[1]), dense.link(both[0]), atol=1e-7)
    assert_allclose(thin.leverage(both[1]), dense.leverage(both[0]), 1e-6)


def test_aliasing_among_hundreds_of_columns_keeps_the_first():
    rng = np.random.default_rng(0)
    x = (rng.random((900, 300)) < 0.05) * 1.0
    x[:, 130] = x[:, 3] + x[:, 129]
    x[:, 299] = x[:, 200] - x[:, 130]
    y = rng.normal(size=900)
    solution = least_squares(sparse.csr_array(x), y)
    assert solution.kept.tolist() == np.delete(range(300), [130, 299]).tolist()
    wanted = np.linalg.lstsq(np.column_stack([np.ones(900), x[:, solution.kept]]), y)[0]
    assert_allclose([solution.intercept, *solution.slopes], wanted, atol=1e-10)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(
    ("family", "n_classes", "intercept"),
    [("gaussian", 0, True), ("poisson", 0, True), ("binomial", 2, False), ("multinomial", 4, True)],
)
def test_the_sparse_elastic_net_reaches_its_optimum(family, n_classes, intercept, alpha):
    """At the optimum, the likelihood's pull on each coefficient balances its penalty's."""
    dense, thin = many_levels(300, n_classes, intercept=intercept)
    if not intercept:
        dense, thin = (each.select([0, *range(3, each.n_columns)]) for each in (dense, thin))
    penalty, factors = 0.003, np.linspace(0, 2, dense.n_columns)
    settings = {"family": family, "alpha": alpha, "penalty": penalty, "penalty_factor": factors}
    model, notes = fit("glmnet", thin, **settings)
    assert not notes
    shares, answer = dense.weights / dense.weights.sum(), model.predict_dataset(thin)
    if n_classes:
        residuals = (np.eye(n_classes)[dense.y] - answer.probabilities)[:, -len(model.table_) :]
    else:
        residuals = (dense.y - answer.values)[:, None]
    centred = dense.x - shares @ dense.x
    spread = np.sqrt(shares @ centred**2)
    varying = spread > 1e-9
    x = (centred if intercept else dense.x)[:, varying] / spread[varying]
    beta, strengths = (model.table_[:, 1:] * spread)[:, varying], penalty * factors[varying]
    unit = np.sqrt(shares @ (dense.y - shares @ dense.y) ** 2) if family == "gaussian" else 1
    pulls = (residuals.T * shares) @ x - strengths * (1 - alpha) * beta / unit
    wanted = np.where(
        beta == 0,
        pulls.clip(-strengths * alpha, strengths * alpha),
        strengths * alpha * np.sign(beta),
    )
    assert_allclose(pulls, wanted, atol=1e-6)
    assert not intercept or np.abs(shares @ residuals).max() < 1e-6
    assert_allclose(
        fit("glmnet", dense, **settings)[0].predict_dataset(dense).values, answer.values, 1e-5
    )


@given(st.integers(0, 1000), st.integers(2, 5), st.sampled_from([0.0, 0.3, 1.0]))
def test_the_classes_common_shift_is_the_cheapest(seed, n_classes, alpha):
    beta = np.random.default_rng(seed).normal(size=(n_classes, 1)).round(1)
    best = _cheapest_shift(beta, np.array([alpha]), np.array([1 - alpha]))
    left = beta - np.append(best, np.linspace(-4, 4, 801))
    costs = (alpha * np.abs(left) + (1 - alpha) * left**2 / 2).sum(axis=0)
    assert costs[0] <= costs.min() + 1e-12


def lasso(factors, **more):
    params = {"penalty_factor": factors, "alpha": 1, "penalty": 0.2}
    return cx.train("amount ~ a + b + colour", TABLE, "glmnet", control=cv(), params=params, **more)


def test_penalty_factors_by_name_are_those_by_position(tmp_path):
    wanted = lasso([np.inf, 1, 0, 2]).final_model.coefficients
    assert wanted["a"] == 0 != wanted["colourgreen"]
    named = {"a": np.inf, "colour": 0, "colourred": 2}
    for factors in (named, pd.Series(named)):
        lasso(factors).save(tmp_path / "model.cx")
        assert_allclose(cx.load(tmp_path / "model.cx").final_model.coefficients, wanted)


@pytest.mark.parametrize(
    ("factors", "said"),
    [
        ({"color": 0}, "Did you mean 'colour'"),
        ([1, 0, 1], "3 numbers, and the model has 4 columns"),
        ([0, 0, 0, 0], "no column to penalise"),
        *[(bad, "numbers of at least 0") for bad in ({"a": -1}, 2, "a", [1, [1]], [np.nan] * 4)],
    ],
)
def test_bad_penalty_factors_are_refused(factors, said):
    with pytest.raises(CircumflexError, match=said):
        lasso(factors)
