"""The theta method of Assimakopoulos and Nikolopoulos (2000), for one series.

Hyndman and Billah (2003) showed that it is simple exponential smoothing with a drift of half the
series' least-squares slope. NaN marks a missing period.
"""

from __future__ import annotations

import dataclasses
from typing import Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import storable
from circumflex.learners.series.seasons import is_seasonal, seasonal_indexes, seasonally_adjusted
from circumflex.learners.series.smoothing import (
    LONGEST_ESTIMATED,
    Form,
    Smoothing,
    estimates,
    long_season,
    size_of,
)
from circumflex.learners.series.smoothing_kernels import ALPHA, LEVEL

#: Dividing by a smaller seasonal index would make an outlier of any value.
_LEAST_INDEX = 1e-4
#: The slope of fewer values is noise.
_FEWEST_FOR_DRIFT = 4


@storable("theta")
@dataclasses.dataclass(frozen=True, eq=False)
class Theta:
    """The theta method, as a smoothing whose slope and seasonal indexes never change."""

    smoothing: Smoothing

    def check_state(self) -> None:
        self.smoothing.check_state()

    @property
    def description(self) -> str:
        return "Theta" if self.smoothing.season == "N" else "Theta, seasonal"

    def forecast(self, horizon: int) -> Floats:
        """The means of the next `horizon` periods."""
        return self.smoothing.forecast(horizon)

    def after(self, values: Floats) -> Self:
        """The same model, with its level moved on through later `values`."""
        return dataclasses.replace(self, smoothing=self.smoothing.after(values))


def fit_theta(values: Floats, season: int) -> Theta:
    """Fit the theta method, after a classical decomposition if the series tests as seasonal.

    The decomposition is multiplicative, or additive where a value is negative or an index is zero.

    >>> fit_theta(np.arange(1.0, 21.0), season=1).forecast(3).round(2).tolist()
    [20.5, 21.0, 21.5]
    """
    scale = size_of(values)
    scaled = np.asarray(values, np.float64) / scale
    kind, indexes = _season_of(scaled, season)
    adjusted = seasonally_adjusted(scaled, indexes, kind == "M")
    (simple,) = estimates(adjusted, 1, [Form("A", "N", "N")])
    drift = _slope(adjusted) / 2 * scale
    start = Smoothing(
        *Form("A", "A", kind),
        alpha=float(simple.model[ALPHA]),
        beta=0.0,
        gamma=0.0,
        phi=1.0,
        # The first forecast is the initial level itself, with no drift.
        level=float(simple.model[LEVEL]) * scale - drift,
        slope=drift,
        indexes=indexes if kind == "M" else indexes * scale,
    )
    return Theta(start.after(values))


def _season_of(values: Floats, season: int) -> tuple[str, Floats]:
    seen = values[~np.isnan(values)]
    if season > LONGEST_ESTIMATED and len(seen) >= 2 * season:
        # The test of autocorrelation misses even a strong pattern in three years of weeks.
        indexes, n_indexes = long_season(values, season, seen.min() > 0)
        if n_indexes > 1:
            return "M" if seen.min() > 0 else "A", indexes
    elif is_seasonal(values, season):
        with np.errstate(divide="ignore", invalid="ignore"):
            indexes = seasonal_indexes(values, season, multiplies=True)
        if seen.min() >= 0 and indexes.min() > _LEAST_INDEX:
            return "M", indexes
        return "A", seasonal_indexes(values, season, multiplies=False)
    return "N", np.zeros(1)


def _slope(values: Floats) -> float:
    times = np.flatnonzero(~np.isnan(values))
    if len(times) < _FEWEST_FOR_DRIFT:
        return 0.0
    offsets = times - times.mean()
    return float(offsets @ (values[times] - values[0]) / (offsets @ offsets))
