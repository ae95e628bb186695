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
    n = seen.sum()
    if season == 1 or n <= 2 * season or np.ptp(values[seen]) == 0:
        return False
    deviations = np.where(seen, values - values[seen].mean(), 0.0)
    products, pairs = (
        np.correlate(np.append(x, np.zeros(season)), x) for x in (deviations, 1.0 * seen)
    )
    # As if the observed values had been consecutive, with n - k pairs at lag k.
    products *= (n - np.arange(season + 1)) / np.maximum(pairs, 1)
    correlations = products[1:] / products[0]
    variance = (1 + 2 * correlations[:-1] @ correlations[:-1]) / n
    return bool(abs(correlations[-1]) > _CRITICAL * np.sqrt(variance))


def seasonal_indexes(values: Floats, season: int, multiplies: bool) -> Floats:
    """The classical decomposition: each period's mean departure from a centred moving average.

    The first index is that of the first value. The series has at least two seasons.
    """
    values = values[: np.flatnonzero(~np.isnan(values))[-1] + 1]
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


def first_harmonics(indexes: Floats, harmonics: int, multiplies: bool) -> Floats:
    """Seasonal indexes made smooth, as a sum of their slowest waves."""
    waves = np.fft.rfft(np.log(indexes) if multiplies else indexes)
    smoothed = np.fft.irfft(waves[: harmonics + 1], len(indexes))
    return np.exp(smoothed) if multiplies else smoothed
