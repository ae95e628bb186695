"""The seasonal pattern of one series, in which NaN marks a missing period."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats

#: The normal quantile of a two-sided test at 10%.
_CRITICAL = 1.6448536269514722
_FILLING_ROUNDS = 6


def is_seasonal(values: Floats, season: int) -> bool:
    """Whether the autocorrelation at one season stands out, by Bartlett's standard error."""
    seen = ~np.isnan(values)
    if season == 1 or seen.sum() <= 2 * season or np.ptp(values[seen]) == 0:
        return False
    deviations = np.where(seen, values - values[seen].mean(), 0.0)
    products = np.correlate(np.append(deviations, np.zeros(season)), deviations)
    # A product needs two observed values, and the sum of squares only one.
    correlations = products[1:] / products[0] / seen.mean()
    variance = (1 + 2 * correlations[:-1] @ correlations[:-1]) / seen.sum()
    return bool(abs(correlations[-1]) > _CRITICAL * np.sqrt(variance))


def seasonal_indexes(values: Floats, season: int, multiplies: bool) -> Floats:
    """The classical decomposition: each period's mean departure from a centred moving average.

    The first index is that of the first value. The series has at least two seasons.
    """
    remove, restore = (np.divide, np.multiply) if multiplies else (np.subtract, np.add)
    window = np.ones(season) if season % 2 else np.convolve(np.ones(season), [0.5, 0.5])
    times, seen = np.arange(len(values)), ~np.isnan(values)
    middle = slice(season // 2, len(values) - season // 2)
    periods = times[middle][seen[middle]] % season
    counts = np.bincount(periods, minlength=season)
    neutral = float(multiplies)
    indexes, filled = np.full(season, neutral), values
    for _ in range(1 if seen.all() else _FILLING_ROUNDS):
        if not seen.all():
            pattern = indexes[times % season]
            adjusted = np.interp(times, times[seen], remove(values, pattern)[seen])
            filled = restore(adjusted, pattern)
        departures = remove(values[middle], np.convolve(filled, window / season, "valid"))
        sums = np.bincount(periods, departures[seen[middle]], season)
        indexes = np.where(counts > 0, sums / np.maximum(counts, 1), neutral)
        indexes = remove(indexes, indexes.mean())
    return indexes


def seasonally_adjusted(values: Floats, indexes: Floats, multiplies: bool) -> Floats:
    pattern = indexes[np.arange(len(values)) % len(indexes)]
    return values / pattern if multiplies else values - pattern


def straight_line(values: Floats) -> tuple[float, float]:
    """The least-squares line: its height one period before the first value, and its slope."""
    times = np.flatnonzero(~np.isnan(values))
    heights, centre = values[times], times.sum() / len(times)
    mean, offsets = heights.sum() / len(times), times - centre
    slope = offsets @ (heights - mean) / (offsets @ offsets) if len(times) > 1 else 0.0
    return float(mean - slope * (centre + 1)), float(slope)
