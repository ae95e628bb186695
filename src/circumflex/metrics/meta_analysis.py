"""Pooling estimates whose true values differ from one study to the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.metrics.inference import UNKNOWN, Estimate


class Pooled(NamedTuple):
    """The `mean` of the true values, and what to expect of that in a `new` study.

    `tau` is their standard deviation, and `i_squared` their share of the estimates' variance.
    """

    mean: Estimate
    new: Estimate
    tau: float
    i_squared: float


def random_effects(estimates: Sequence[Estimate]) -> Pooled:
    """By restricted maximum likelihood, with the error of Hartung and Knapp (2001)."""
    freedom = len(estimates) - 1
    if freedom < 1:
        return Pooled(UNKNOWN, UNKNOWN, math.nan, math.nan)
    values, variances = np.array([(each.value, each.error**2) for each in estimates]).T
    tau = _likeliest_tau(values, variances)
    weights = 1 / (variances + tau**2)
    mean = float(np.average(values, weights=weights))
    error = math.sqrt(np.average((values - mean) ** 2, weights=weights) / freedom)
    # Studies that agree by chance would get an interval of no width, so Wald's is the least.
    quantiles = scipy.special.ndtri(0.975), scipy.special.stdtrit(freedom, 0.975)
    error = max(error, float(weights.sum() ** -0.5 * quantiles[0] / quantiles[1]))
    # The typical variance within a study, of Higgins and Thompson (2002).
    precisions = 1 / variances
    typical = freedom / (precisions.sum() - precisions @ precisions / precisions.sum())
    new = Estimate(mean, math.hypot(error, tau), freedom) if freedom > 1 else UNKNOWN
    return Pooled(Estimate(mean, error, freedom), new, tau, float(tau**2 / (tau**2 + typical)))


def _likeliest_tau(values: Floats, variances: Floats) -> float:
    def deviance(tau: float) -> float:
        weights = 1 / (variances + tau**2)
        misses = values - np.average(values, weights=weights)
        return float(weights @ misses**2 - np.log(weights).sum() + np.log(weights.sum()))

    # The likelihood can have two peaks, so a grid finds the higher.
    grid = np.ptp(values) * np.append(0, np.geomspace(1e-4, 2, 60))
    best = int(np.argmin([deviance(tau) for tau in grid]))
    if not best:
        return 0.0
    bounds = grid[best - 1], grid[min(best + 1, len(grid) - 1)]
    return float(scipy.optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-9}).x)
