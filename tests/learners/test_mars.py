"""The kernels of MARS, against a least-squares fit of every candidate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from circumflex.learners.mars import ForwardPass, Settings, Terms, prune

SEEDS, RESPONSES = st.integers(0, 10_000), st.sampled_from([1, 3])
N_ROWS, END_SPAN = 30, 3


def problem(seed, n_responses):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (N_ROWS, 2))
    y = np.abs(x[:, 0]) + np.sin(2 * x[:, 1]) + rng.normal(0, 0.3, (n_responses, N_ROWS))
    return x, y, rng.uniform(0.5, 2, N_ROWS)


def forward_pass(x, y, weights, max_terms, degree=1):
    settings = Settings(degree, max_terms, 0.0, 2, min_span=1, end_span=END_SPAN)
    return ForwardPass(x, y, weights, np.ones(N_ROWS, np.int64), settings)


def least_squares(basis, y, weights):
    roots = np.sqrt(weights)[:, None]
    coefficients = np.linalg.lstsq(basis * roots, y.T * roots, rcond=1e-10)[0]
    return coefficients, np.square((y.T - basis @ coefficients) * roots).sum()


@given(SEEDS, RESPONSES, st.integers(0, 1))
def test_a_forward_step_adds_the_best_of_all_pairs_of_hinges(seed, n_responses, n_steps):
    x, y, weights = problem(seed, n_responses)
    before, after = (forward_pass(x, y, weights, 2 * n + 1) for n in (n_steps, n_steps + 1))
    before.run(), after.run()
    basis, losses = Terms.from_factors(before.terms).evaluate(x), []
    for values in x.T:
        for knot in np.sort(values)[END_SPAN:-END_SPAN]:
            hinge, known = np.maximum(values - knot, 0), np.column_stack([basis, values])
            new_share = least_squares(known, hinge[None], weights)[1]
            # A hinge that the model nearly has already is passed over.
            if new_share > 0.01 * least_squares(basis[:, :1], hinge[None], weights)[1]:
                losses.append(least_squares(np.column_stack([known, hinge]), y, weights)[1])
    grown = Terms.from_factors(after.terms).evaluate(x)
    assert after.loss == pytest.approx(least_squares(grown, y, weights)[1])
    assert after.loss == pytest.approx(min(losses))


@given(SEEDS, RESPONSES, st.integers(1, 2))
def test_pruning_does_as_well_as_dropping_the_weakest_term_each_time(seed, n_responses, degree):
    x, y, weights = problem(seed, n_responses)
    path = prune(forward_pass(x, y, weights, 9, degree))
    basis, kept = path.terms.evaluate(x), list(range(len(path.terms)))
    while len(kept) > 1:
        size = len(kept)
        coefficients, loss = least_squares(basis[:, path.subsets[size - 1]], y, weights)
        assert_allclose(path.coefficients[size - 1, :size], coefficients, atol=1e-6)
        assert path.rss[size - 1] == pytest.approx(loss)
        greedy = least_squares(basis[:, kept], y, weights)[1]
        # With one response, other subsets that are met on the way count too.
        assert loss == pytest.approx(greedy) or (n_responses == 1 and loss < greedy)
        fewer = [[term for term in kept if term != dropped] for dropped in kept[1:]]
        kept = min(fewer, key=lambda terms: least_squares(basis[:, terms], y, weights)[1])
