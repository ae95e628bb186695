"""A forecast's interval, from the misses at the held-out origins."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.outcome import Outcome
from circumflex.core.state import require, storable
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.series import series_outcome
from circumflex.pipeline.intervals import LEVELS, Interval, step_factors, step_scales

#: Where few forecasts were scored, misses are taken to grow as this power of the steps ahead.
#: That guess counts as so many forecasts of one series.
_USUAL_POWER, _WORTH_OF_USUAL_POWER = 0.35, 6
#: The size of the other series' misses counts as so many of a series' own origins.
_WORTH_OF_OTHERS = 2
#: One series' misses from one origin go together, and tell as much as so many separate ones.
_MISSES_PER_FORECAST = 2


@storable("spread")
@dataclass(frozen=True, eq=False)
class Spread(Interval):
    """An interval in units of each series' seasonal naive error, times one of the `factors`.

    `series` has each row's, as `steps` has how far ahead it lies.
    """

    factors: Floats = field(default_factory=lambda: np.empty(0))
    series: Ints | None = None

    @classmethod
    def of(
        cls, held_out: PredictedRows, steps: Ints, origins: Ints, never_negative: bool
    ) -> Spread:
        """`steps` and `origins` are those of each held-out entry."""
        series = held_out.series
        assert series is not None
        misses = np.abs(held_out.observed - held_out.prediction.values) / held_out.scales
        forecasts = np.unique(series * (origins.max() + 1) + origins, return_inverse=True)[1]
        n_forecasts, growth = forecasts.max() + 1, _growth(steps, misses, forecasts.max() + 1)
        misses /= step_factors(steps, growth)
        sizes = np.bincount(forecasts, misses) / np.bincount(forecasts) / (misses.mean() or 1)
        owners = np.zeros(n_forecasts, np.int64)
        owners[forecasts] = series
        totals = np.bincount(owners, sizes) + _WORTH_OF_OTHERS
        counts = np.bincount(owners) + _WORTH_OF_OTHERS
        # Each miss is set against what the series' other origins would have made of it.
        misses /= (totals[series] - sizes[forecasts]) / (counts[series] - 1)
        levels = np.arange(1, LEVELS) / LEVELS
        n_separate = min(_MISSES_PER_FORECAST * n_forecasts, len(misses))
        tails = (1 + levels) / 2
        margins = np.quantile(misses, levels)
        margins *= scipy.special.stdtrit(n_separate, tails) / scipy.special.ndtri(tails)
        low = 0.0 if never_negative else -math.inf
        return cls(margins=margins, low=low, step_scales=growth, factors=totals / counts)

    def for_rows(self, data: Dataset) -> Spread:
        return replace(self, steps=series_outcome(data).steps_ahead(data), series=data.series)

    def reach(self, values: Floats, outcome: Outcome) -> Floats:
        assert self.series is not None
        factors = np.append(self.factors, 1).take(self.series, mode="clip")
        scales: Floats = factors * outcome.error_scales(self.series)
        return super().reach(values, outcome) * scales

    def check_state(self) -> None:
        super().check_state()
        require(self.factors.ndim == 1, "an interval's factors")


def _growth(steps: Ints, misses: Floats, n_forecasts: int) -> dict[int, float]:
    """The mean miss at two steps, over that at the first."""
    found, power = step_scales(steps, misses), _USUAL_POWER
    if found:
        last = max(found)
        share = n_forecasts / (n_forecasts + _WORTH_OF_USUAL_POWER)
        power += share * (math.log(found[last]) / math.log(last) - power)
    return {1: 1.0, 2: 2.0**power}
