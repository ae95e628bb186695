"""Newton's method, for every likelihood that is concave in its coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled

OVERFLOWED = "The fit overflowed. Look for extreme values or offsets."

_MOST_STEPS = 100
_MOST_HALVINGS = 40


class Derivatives(NamedTuple):
    """A likelihood at one point: its deviance, and the log-likelihood's gradient and information.

    The information is costly, so it is a function, which is called only where a step starts.
    """

    deviance: float
    gradient: Floats
    information: Callable[[], Floats]


#: For a point that breaks a constraint, from which the step is halved.
IMPOSSIBLE = Derivatives(np.inf, np.empty(0), lambda: np.empty((0, 0)))


class Optimum(NamedTuple):
    """Where the iterations ended. A long `last_step` means an estimate that runs to infinity."""

    point: Floats
    deviance: float
    information: Callable[[], Floats]
    last_step: Floats
    converged: bool


def newton(
    evaluate: Callable[[Floats], Derivatives],
    point: Floats,
    scale: float | None = None,
    tolerance: float = 1e-11,
) -> Optimum:
    """Maximise a likelihood from `point`, halving any step that raises the deviance.

    The last step is one that promises less than `tolerance` times `scale`, which is the rows'
    total weight, or by default the deviance itself.

    >>> def poisson(log_mean):
    ...     mean = np.exp(log_mean)
    ...     return Derivatives(2 * (mean - 3 * log_mean).item(), 3 - mean, lambda: np.diag(mean))
    >>> np.exp(newton(poisson, np.zeros(1), scale=1.0).point).round(9).tolist()
    [3.0]
    """
    here = evaluate(point)
    for _ in range(_MOST_STEPS):
        stop_if_cancelled()
        step = solve_positive(here.information(), here.gradient)
        enough = tolerance * (scale or abs(here.deviance) + 0.1)
        converged = bool(step @ here.gradient <= enough)
        for halvings in range(_MOST_HALVINGS):
            trial = point + step / 2**halvings
            there = evaluate(trial)
            if there.deviance <= here.deviance + 1e-13 * abs(here.deviance):
                point, here = trial, there
                break
        else:
            break
        if converged:
            break
    return Optimum(point, here.deviance, here.information, step, converged)


def solve_positive(matrix: Floats, right: Floats) -> Floats:
    """Solve a symmetric system that rounding may have left short of positive definite."""
    if not len(matrix):
        return right
    solution: Floats
    _, solution, failed = scipy.linalg.lapack.dposv(matrix, right)
    for damping in (1e-13, 1e-10, 1e-7, 1e-4, 1.0):
        if not failed:
            break
        diagonal = np.abs(matrix.diagonal())
        damped = matrix + np.diag(damping * (diagonal + damping * diagonal.max()) + 1e-300)
        _, solution, failed = scipy.linalg.lapack.dposv(damped, right)
    if failed or not np.isfinite(solution).all():
        raise CircumflexError(OVERFLOWED)
    return solution
