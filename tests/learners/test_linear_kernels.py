"""The kernels of the linear models, against dense products and a search of every sign."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from circumflex.learners.linear.coordinate_descent import GramQuadratic, RowQuadratic
from circumflex.learners.linear.irls import fit_logistic
from circumflex.learners.linear.sparse import SparseDesign

SEEDS = st.integers(0, 10_000)


@given(
    SEEDS,
    st.booleans(),
    st.sampled_from([0.0, 0.2, 1.0]),
    st.sampled_from([5, 30]),
    st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_a_sparse_design_multiplies_as_its_dense_matrix_does(seed, intercept, filled, width, form):
    rng = np.random.default_rng(seed)
    shift, scale = (rng.random(width) < 0.2) * 1.0, rng.uniform(0.5, 2, width)
    x = rng.normal(size=(12, width)) * (rng.random((12, width)) < filled)
    design = SparseDesign(form(x), shift, scale, intercept)
    dense = np.hstack([np.ones((12, int(intercept))), (x - shift) / scale])
    coefficients, weights = rng.normal(size=width + intercept), rng.normal(size=12)
    rows = rng.integers(12, size=7)
    assert_allclose(design.take(rows).as_csr().toarray(), dense[rows], atol=1e-12)
    assert_allclose(design.as_csr().toarray(), dense, atol=1e-12)
    assert_allclose(design.times(coefficients), dense @ coefficients, atol=1e-12)
    assert_allclose(design.sums(weights), weights @ dense, atol=1e-12)
    weights[rows] = 0
    assert_allclose(design.gram(weights), dense.T * weights @ dense, atol=1e-12)


def elastic_net_by_signs(x, y, lasso, ridge):
    """Given its signs the optimum solves a linear system, so the best such solution is it."""
    candidates = np.zeros((3 ** x.shape[1], x.shape[1]))
    for beta, signs in zip(candidates, itertools.product((-1, 0, 1), repeat=4), strict=True):
        used = np.flatnonzero(signs)
        system = x[:, used].T @ x[:, used] + np.diag(ridge[used])
        beta[used] = np.linalg.solve(system, (y @ x - lasso * signs)[used])
    losses = np.square(y - candidates @ x.T).sum(axis=1) + np.square(candidates) @ ridge
    return candidates[np.argmin(losses / 2 + np.abs(candidates) @ lasso)]


@given(SEEDS, st.sampled_from([3, 15]))
def test_coordinate_descent_finds_the_best_of_all_signs(seed, n_rows):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n_rows, 4)) + rng.normal(size=(n_rows, 1)), rng.normal(size=n_rows)
    lasso, ridge = rng.uniform(0, 2, 4), rng.uniform(0.01, 1, 4)
    for quadratic in (
        GramQuadratic(x.T @ x, y @ x, np.zeros(4), lasso, ridge),
        RowQuadratic(x.T.copy(), y.copy(), np.zeros(4), lasso, ridge),
    ):
        assert quadratic.minimise(1e-20)
        assert_allclose(quadratic.beta, elastic_net_by_signs(x, y, lasso, ridge), atol=1e-7)


@given(SEEDS)
def test_a_logistic_fit_to_two_groups_gives_their_log_odds(seed):
    counts = np.random.default_rng(seed).integers(1, 50, (2, 2)).astype(float)
    fit = fit_logistic(np.array([[0.0], [0], [1], [1]]), np.array([0.0, 1, 0, 1]), counts.ravel())
    log_odds = np.log(counts[:, 1] / counts[:, 0])
    assert_allclose([fit.intercept, fit.intercept + fit.slopes[0]], log_odds, atol=1e-6)
