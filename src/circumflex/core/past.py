"""The known values of many series, by period."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.limits import require_room
from circumflex.core.state import require, require_array, storable

#: The last period of a series that has no value.
NEVER = -(2**40)


@storable("past")
@dataclass(frozen=True, eq=False)
class Past:
    """The series lie end to end in `values`, parted at `edges`. Each runs from the period in
    `starts` to its last known value, with NaN for a period that it lacks.

    >>> past = Past.of(np.array([0, 0, 1]), np.array([3, 5, 4]), np.array([1.0, 2.0, 9.0]))
    >>> past.at(np.array([0]), np.arange(3, 7)).tolist(), past.ends.tolist()
    ([1.0, nan, 2.0, nan], [5, 4])
    """

    values: Floats
    edges: Ints
    starts: Ints

    @classmethod
    def of(cls, series: Ints, periods: Array, values: Floats) -> Past:
        """Of two values for one period, the later one counts."""
        known = ~np.isnan(values)
        series, periods, values = series[known], periods[known].astype(np.int64), values[known]
        starts, ends = np.full((2, series.max(initial=-1) + 1), [[-NEVER], [NEVER]])
        np.minimum.at(starts, series, periods)
        np.maximum.at(ends, series, periods)
        starts = np.minimum(starts, ends + 1)
        edges = np.append(0, np.cumsum(ends - starts + 1))
        require_room(int(edges[-1]), 1, "With every period, the table", "Use longer periods.")
        cells = np.full(edges[-1], np.nan)
        cells[edges[series] + periods - starts[series]] = values
        return cls(cells, edges, starts)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def ends(self) -> Ints:
        return self.starts + np.diff(self.edges) - 1

    def end_of(self, series: Ints) -> Ints:
        return np.append(self.ends, NEVER).take(series, mode="clip")

    def start_of(self, series: Ints) -> Ints:
        return np.append(self.starts, NEVER + 1).take(series, mode="clip")

    def of_series(self, series: int) -> Floats:
        return self.values[slice(*self.edges[series : series + 2])]

    def at(self, series: Ints, periods: Ints) -> Floats:
        """NaN where there is none. The two broadcast."""
        is_known = (periods >= self.start_of(series)) & (periods <= self.end_of(series))
        return self._padded[np.where(is_known, self._places(series, periods), -1)]

    def nearest(self, series: Ints, periods: Ints) -> Floats:
        """The latest value by each period or, before a series starts, its first."""
        first, last = self.start_of(series), self.end_of(series)
        places = self._places(series, np.minimum(np.maximum(periods, first), last))
        return self._carried[np.where(last == NEVER, -1, places)]

    def mean(self, series: Ints, last: Ints, n_periods: int) -> Floats:
        """Of the values that are known among so many periods, up to the `last`."""
        total, n_known = np.zeros((2, len(series)))
        for back in range(min(n_periods, int((last - self.start_of(series)).max(initial=0)) + 1)):
            values = self.at(series, last - back)
            total += np.nan_to_num(values)
            n_known += ~np.isnan(values)
        return np.asarray(total / np.where(n_known > 0, n_known, np.nan))

    def cells(self) -> tuple[Ints, Ints, Floats]:
        """The series and the period of each of the `values`, and those."""
        series = np.repeat(np.arange(len(self)), np.diff(self.edges))
        periods = np.arange(len(series)) - self.edges[series] + self.starts[series]
        return series, periods, self.values

    def last(self, n_periods: int) -> Past:
        """So many periods of each series, back from its own end."""
        series, periods, values = self.cells()
        kept = periods > self.ends[series] - n_periods
        return Past.of(series[kept], periods[kept], values[kept])

    def updated(self, series: Ints, periods: Array, values: Floats) -> Past:
        own = self.cells()
        return Past.of(
            np.append(own[0], series), np.append(own[1], periods), np.append(own[2], values)
        )

    def seasonal_errors(self, season: int) -> Floats:
        """Each series' mean absolute change over a season, which is the scale of its MASE.

        Where that is unknown or zero it is the change over one period, or else the mean size.
        """
        series, periods, values = self.cells()
        scales = np.zeros(len(self))
        for earlier in (self.at(series, periods - season), self.at(series, periods - 1), 0):
            sizes = np.abs(values - earlier)
            n_known = np.bincount(series, ~np.isnan(sizes), len(self)).clip(1)
            means = np.bincount(series, np.nan_to_num(sizes), len(self)) / n_known
            scales = np.where(scales > 0, scales, means)
        return np.where(scales > 0, scales, np.median(scales[scales > 0]) if scales.any() else 1)

    def check_state(self) -> None:
        require_array(self.values, np.float64, (None,), "the series' values")
        require_array(self.starts, np.int64, (None,), "the series' starts")
        require_array(self.edges, np.int64, (len(self) + 1,), "the series' edges")
        in_order = self.edges[0] == 0 and (np.diff(self.edges) >= 0).all()
        require(in_order and self.edges[-1] == len(self.values), "the series' edges")

    def _places(self, series: Ints, periods: Ints) -> Ints:
        return self.edges.take(series, mode="clip") + periods - self.start_of(series)

    @cached_property
    def _padded(self) -> Floats:
        return np.append(self.values, np.nan)

    @cached_property
    def _carried(self) -> Floats:
        """A series starts with a known value, so none is carried into the next."""
        places = np.where(np.isnan(self.values), 0, np.arange(len(self.values)))
        return np.append(self.values[np.maximum.accumulate(places)], np.nan)
