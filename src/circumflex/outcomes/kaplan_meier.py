"""The curves of Kaplan and Meier (1958) and Aalen and Johansen (1978), and what follows from them.

At the time of an event, a row that is censored then was still at risk, and one that enters was not.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.state import require, storable

CENSORED, EVENT = 0, 1

_Z = 1.959963984540054


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The columns of `y` for a time to an event: when each row's follow-up ended, and how.

    `status` is `CENSORED`, `EVENT`, or from 2 up for each kind of competing event. `entry` is when
    the follow-up began, and None where all rows were followed from the start.
    """

    time: Floats
    status: Floats
    entry: Floats | None = None

    @property
    def event(self) -> Floats:
        """1 for the event of interest, and otherwise 0."""
        return np.asarray(self.status == EVENT, dtype=np.float64)

    @property
    def competing(self) -> Bools:
        return self.status > EVENT

    @property
    def event_times(self) -> Floats:
        return np.asarray(self.time[self.status == EVENT])

    def of_cause(self, status: int = EVENT) -> FollowUp:
        """With that status as the event, and every other as censoring."""
        return FollowUp(self.time, np.asarray(self.status == status, np.float64), self.entry)

    def up_to(self, time: float) -> FollowUp:
        """As if follow-up had ended then. A row that enters later is never at risk."""
        status = np.where(self.time <= time, self.status, CENSORED)
        entry = None if self.entry is None else np.minimum(self.entry, time)
        return FollowUp(np.minimum(self.time, time), status, entry)

    def spans(self, times: Floats) -> tuple[Ints, Ints]:
        """Of the rising `times`, each row is at risk from the first place up to the second."""

        def places(values: Floats) -> Ints:
            # A search in rising order stays within the cache, which more than pays for the sort.
            order, found = np.argsort(values), np.empty(len(values), np.int64)
            found[order] = np.searchsorted(times, values[order], side="right")
            return found

        last = places(self.time)
        return np.zeros_like(last) if self.entry is None else places(self.entry), last

    def as_y(self) -> Floats:
        late = [] if self.entry is None else [self.entry]
        return np.column_stack([self.time, self.status, *late])


def follow_up(y: Floats) -> FollowUp:
    return FollowUp(*y.T)


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The distinct `times` of events of any kind, with the weight that was `at_risk` at each, and
    that of the `events` and of the `competing` ones.
    """

    times: Floats
    events: Floats
    competing: Floats
    at_risk: Floats

    @classmethod
    def of(cls, y: Floats, weights: Floats | None = None) -> Self:
        weights, followed = np.ones(len(y)) if weights is None else weights, follow_up(y)
        times = np.unique(followed.time[(followed.status != CENSORED) & (weights > 0)])
        first, last = followed.spans(times)

        def by_time(places: Ints, values: Floats) -> Floats:
            return np.bincount(places, values, len(times) + 1)[1:].astype(np.float64)

        at_risk = (by_time(last, weights) - by_time(first, weights))[::-1].cumsum()[::-1]
        events = by_time(last, weights * followed.event)
        return cls(times, events, by_time(last, weights * followed.competing), at_risk)

    @property
    def hazards(self) -> Floats:
        """Of the event of interest."""
        return np.minimum(self.events / self.at_risk, 1)

    @property
    def all_hazards(self) -> Floats:
        return np.minimum((self.events + self.competing) / self.at_risk, 1)

    @property
    def falls(self) -> Floats:
        """The chance of the event at each of the times."""
        return self._free_before * self.hazards

    @property
    def curve(self) -> StepCurve:
        """The chance of not having had the event. A competing event rules it out for good."""
        if self.competing.any():
            return StepCurve(self.times, np.maximum(1 - self.falls.cumsum(), 0))
        return StepCurve(self.times, np.cumprod(1 - self.hazards, dtype=np.float64))

    def cumulative_hazard(self, times: Floats) -> Floats:
        """Of the event of interest, by Nelson and Aalen's sum."""
        return np.append(0, self.hazards.cumsum())[np.searchsorted(self.times, times, "right")]

    def variance(self, times: Floats) -> Floats:
        """Of the `curve`, where weights count rows. With one kind of event it is Greenwood's."""
        heights, places = self.curve.heights, np.searchsorted(self.times, times, side="right")
        greenwood, direct = self.all_hazards / self._left, self.falls / self.at_risk

        def total(values: Floats) -> Floats:
            return np.append(0, values.cumsum())[places]

        # The square of the later fall, `heights - now`, is multiplied out to sum it in one pass.
        now = self.curve.at(times)
        later = total(greenwood * heights**2) - 2 * now * total(greenwood * heights)
        later += now**2 * total(greenwood)
        both = total(direct * heights) - now * total(direct)
        own = total(direct * self._free_before * (1 - self.hazards))
        return np.asarray(np.maximum(later - 2 * both + own, 0))

    @cached_property
    def _free_before(self) -> Floats:
        """The chance of no event of any kind before each time."""
        return np.append(1, np.cumprod(1 - self.all_hazards))[:-1]

    @property
    def _left(self) -> Floats:
        """The weight at risk that had no event then, as a divisor."""
        left = self.at_risk - self.events - self.competing
        return np.where(left > 1e-12 * self.at_risk, left, np.inf)

    def influence(self, followed: FollowUp, counts: Floats) -> Floats:
        """How each of its rows moves sums of the `falls`, in which each time `counts` so much."""
        parts = counts * self.falls[:, None]
        later = (parts[::-1].cumsum(axis=0)[::-1] - parts) / self._left[:, None]
        direct = counts * (self._free_before / self.at_risk)[:, None]
        expected = direct * self.hazards[:, None] - later * self.all_hazards[:, None]
        none = np.zeros((1, counts.shape[1]))
        direct, later, expected = (np.vstack([none, a]) for a in (direct, later, expected))
        expected, (first, last) = expected.cumsum(axis=0), followed.spans(self.times)
        own = followed.event[:, None] * direct[last]
        own -= (followed.status != CENSORED)[:, None] * later[last]
        return np.asarray(own - expected[last] + expected[first])


@storable("step_curve")
@dataclass(frozen=True, eq=False)
class StepCurve:
    """A chance of no event that is 1 until it falls to `heights` at the rising `times`.

    `heights` may hold many curves, as (curves, times).
    """

    times: Floats
    heights: Floats

    def at(self, times: Floats) -> Floats:
        return self._from_one[..., np.searchsorted(self.times, times, side="right")]

    def area(self, horizon: float) -> Floats:
        """The restricted mean time."""
        return np.asarray((self._from_one * step_widths(self.times, horizon)).sum(axis=-1))

    def check_state(self) -> None:
        require(self.times.shape == self.heights.shape[-1:], "a survival curve")

    @property
    def _from_one(self) -> Floats:
        return np.concatenate([np.ones((*self.heights.shape[:-1], 1)), self.heights], axis=-1)


def confidence_band(sets: RiskSets, times: Floats) -> tuple[Floats, Floats]:
    """Pointwise 95% intervals, formed on the scale of the log of the cumulative hazard."""
    heights = sets.curve.at(times)
    inside = np.where((heights > 0) & (heights < 1), heights, 0.5)
    factors = np.exp(_Z * np.sqrt(sets.variance(times)) / inside / -np.log(inside))
    return heights**factors, heights ** (1 / factors)


def step_widths(times: Floats, horizon: float) -> Floats:
    """How long each step lasts within the `horizon`, beginning with the one before `times`."""
    return np.diff(np.minimum(times, horizon), prepend=0, append=horizon)


def pseudo_values(y: Floats, times: Floats, horizon: float) -> Floats:
    """What each row says of the restricted mean and the curve: (rows, 1 + times).

    They are the infinitesimal jackknife's pseudo-values (Andersen and Pohar Perme 2010). With no
    censoring they are a row's own time and indicators. With it they stay unbiased for those, so
    they can be averaged, and regressed on, as if nothing were hidden.
    """
    sets = RiskSets.of(y)
    counts = np.column_stack([np.maximum(horizon - sets.times, 0), sets.times[:, None] <= times])
    estimates = np.append(sets.curve.area(horizon), sets.curve.at(times))
    return np.asarray(estimates - len(y) * sets.influence(follow_up(y), counts))
