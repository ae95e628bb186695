"""Whether two models' scores on the same resamples differ by more than chance."""

import math
from collections.abc import Iterable

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.metrics.estimate import Estimate
from circumflex.resampling.splits import Split

_ROUNDING = 1e-10


def held_out_ratio(splits: Iterable[Split]) -> float:
    """Held-out rows to distinct training rows, over all the splits."""
    sizes = [(len(split.test), np.count_nonzero(np.bincount(split.train))) for split in splits]
    held_out, trained = np.array(sizes).sum(axis=0)
    return float(held_out / trained)


def corrected_test(first: Floats, second: Floats, ratio: float) -> Estimate:
    """The mean of `first - second`, with the error of Nadeau and Bengio (2003).

    Resamples share rows, so their scores are not independent: `ratio`, from `held_out_ratio`,
    allows for that. A ratio of zero gives the plain paired t-test. A resample that lacks
    either score is left out, and with fewer than two left the error is NaN.
    """
    both = np.isfinite(first) & np.isfinite(second)
    # Two ways to fit one model can differ by rounding alone, and always in one direction.
    same = np.isclose(first[both], second[both], rtol=_ROUNDING, atol=0)
    differences = np.where(same, 0, first[both] - second[both])
    n = len(differences)
    if n < 2:
        return Estimate(float(differences[0]) if n else math.nan, math.nan, math.inf)
    variance = differences.var(ddof=1) * (1 / n + ratio)
    return Estimate(float(differences.mean()), math.sqrt(variance), n - 1)


def holm(p_values: Floats) -> Floats:
    """Holm's step-down adjustment for making all these tests. A NaN is no test."""
    n_tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:n_tests]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(n_tests, 0, -1))
    return np.asarray(np.minimum(adjusted, 1))
