"""The curve of Kaplan and Meier (1958), and what follows from it.

A row that is censored at the time of an event was still at risk of it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import require, storable

_Z = 1.959963984540054


class FollowUp(NamedTuple):
    """The parts of a time to an event: when follow-up ended, and 1 for an event or 0 if none."""

    time: Floats
    event: Floats

    @property
    def event_times(self) -> Floats:
        return self.time[self.event > 0]

    def as_y(self) -> Floats:
        return np.column_stack(self)


def follow_up(y: Floats) -> FollowUp:
    return FollowUp(*y.T)


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The distinct `times` of events, with the weight of the `events` at each, and `at_risk`."""

    times: Floats
    events: Floats
    at_risk: Floats

    @classmethod
    def of(cls, y: Floats, weights: Floats | None = None) -> Self:
        weights = np.ones(len(y)) if weights is None else weights
        time, event = follow_up(y)
        times, places = np.unique(time, return_inverse=True)
        events = np.bincount(places, weights * event).astype(np.float64)
        at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
        return cls(times[events > 0], events[events > 0], at_risk[events > 0])

    @property
    def hazards(self) -> Floats:
        return np.minimum(self.events / self.at_risk, 1)

    @property
    def curve(self) -> StepCurve:
        return StepCurve(self.times, np.cumprod(1 - self.hazards, dtype=np.float64))

    @property
    def greenwood(self) -> Floats:
        """What each time adds to the variance of the log of the curve (Greenwood 1926)."""
        left = self.at_risk - self.events
        return np.asarray(self.hazards / np.where(left > 0, left, np.inf))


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
    variances = np.append(0, sets.greenwood.cumsum())[np.searchsorted(sets.times, times, "right")]
    inside = (heights > 0) & (heights < 1)
    factors = np.exp(_Z * np.sqrt(variances) / -np.log(np.where(inside, heights, 0.5)))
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
    sets, (time, event) = RiskSets.of(y), follow_up(y)
    curve = sets.curve
    areas = curve.heights * step_widths(sets.times, horizon)[1:]
    # The part of each estimate that a change in the hazard at each time would scale.
    exposed = np.column_stack(
        [areas[::-1].cumsum()[::-1], curve.at(times) * (sets.times[:, None] <= times)]
    )
    none = np.zeros((1, exposed.shape[1]))
    survived = np.vstack([none, (exposed * sets.greenwood[:, None]).cumsum(axis=0)])
    failed = np.vstack([none, exposed * (sets.greenwood / sets.hazards)[:, None]])
    place = np.searchsorted(sets.times, time, side="right")
    influence = survived[place] - event[:, None] * failed[place]
    return np.asarray(np.append(curve.area(horizon), curve.at(times)) + len(y) * influence)
