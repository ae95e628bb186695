"""The one Newton solver, against optima that are known in closed form."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from circumflex.core.newton import IMPOSSIBLE, Derivatives, newton


@given(st.integers(0, 10_000))
def test_steps_that_leave_the_domain_are_halved_on_the_way_to_the_optimum(seed):
    rng = np.random.default_rng(seed)
    counts, start = rng.uniform(0.5, 50, 3), rng.uniform(0.01, 500, 3)

    def poisson(means):
        if (means <= 0).any():
            return IMPOSSIBLE
        deviance = 2 * float(means.sum() - counts @ np.log(means))
        return Derivatives(deviance, counts / means - 1, lambda: np.diag(counts / means**2))

    optimum = newton(poisson, start, scale=1.0)
    assert optimum.converged
    assert_allclose(optimum.point, counts, rtol=1e-8)


def test_an_infinite_estimate_leaves_a_long_last_step():
    def zero_count(log_mean):
        mean = np.exp(log_mean)
        return Derivatives(2 * mean.item(), -mean, lambda: np.diag(mean))

    assert_allclose(newton(zero_count, np.zeros(1), scale=1.0).last_step, [-1])
