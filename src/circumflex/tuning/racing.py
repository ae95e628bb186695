"""Dropping candidates that are clearly behind (Kuhn 2014, arXiv:1405.6974)."""

import numpy as np
from scipy.special import stdtrit

from circumflex.core.arrays import Bools, Floats

BURN_IN = 3
_CONFIDENCE = 0.95


def clearly_behind(merit: Floats) -> Bools:
    """Which candidates a one-sided test puts behind the leader.

    `merit` is (candidates, resamples). Resamples are blocks in a two-way analysis of variance,
    so a resample that is hard for everybody adds no noise.
    """
    merit = merit[:, np.isfinite(merit).all(axis=0)]
    n_candidates, n_resamples = merit.shape
    if n_candidates < 2 or n_resamples < BURN_IN:
        return np.zeros(n_candidates, dtype=bool)
    means = merit.mean(axis=1)
    residuals = merit - means[:, None] - merit.mean(axis=0) + means.mean()
    freedom = (n_candidates - 1) * (n_resamples - 1)
    error = np.sqrt(2 * (residuals**2).sum() / freedom / n_resamples)
    rounding = 1e-12 * np.abs(means).max()
    behind: Bools = means.max() - means > stdtrit(freedom, _CONFIDENCE) * error + rounding
    return behind
