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
from circumflex.learners.series.seasons import (
    is_seasonal,
    seasonal_indexes,
    seasonally_adjusted,
    straight_line,
)
from circumflex.learners.series.smoothing import Form, Smoothing, estimates, size_of
from circumflex.learners.series.smoothing_kernels import ALPHA, LEVEL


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

    The decomposition is multiplicative, or additive where a value is zero or negative.

    >>> fit_theta(np.arange(1.0, 21.0), season=1).forecast(3).round(2).tolist()
    [20.5, 21.0, 21.5]
    """
    scale = size_of(values)
    scaled = np.asarray(values, np.float64) / scale
    kind, indexes = "N", np.zeros(1)
    if is_seasonal(scaled, season):
        kind = "M" if np.nanmin(scaled) > 0 else "A"
        indexes = seasonal_indexes(scaled, season, kind == "M")
    adjusted = seasonally_adjusted(scaled, indexes, kind == "M")
    (simple,) = estimates(adjusted, 1, [Form("A", "N", "N")])
    drift = straight_line(adjusted)[1] / 2 * scale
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
