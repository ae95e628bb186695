"""The even periods behind a column of times, so that later ones can be named.

Times are numbers, or dates as days since 1970.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.state import require, storable

Unit = Literal["number", "day", "month"]

#: A time may lie this share of a step from its period's own, as a week does after a holiday.
_SLACK = 0.3
#: The shortest step is the period's if it is this common, and the others are its multiples.
_COMMON = 0.05
#: Days or hours that never occur are no periods, if this share of the others do.
_REGULAR = 0.75
_FEWEST_CYCLES = 3
_SECONDS = 86_400
_MONTH_END = 31
_NOUNS = {
    ("month", 1): "month",
    ("month", 3): "quarter",
    ("month", 12): "year",
    ("day", 7): "week",
    ("day", 1): "day",
    ("day", 1 / 24): "hour",
}


@storable("calendar")
@dataclass(frozen=True)
class Calendar:
    """Period 0 lies at `start`, and each next one a `step` later. Both count in the `unit`.

    A month's period falls on its `day`, or on the last that it has. Of each `cycle` of steps, only
    those in `slots` are periods, as the weekdays are for an office.

    >>> days = np.array(["2024-01-31", "2024-02-29", "2024-04-30"], "M8[D]").astype(float)
    >>> calendar = Calendar.of(days, dated=True)
    >>> calendar.periods(days).tolist(), calendar.season, calendar.spell(4)
    ([0.0, 1.0, 3.0], 12, '2024-05-31')
    """

    unit: Unit = "number"
    start: float = 0.0
    step: float = 1.0
    day: int = 1
    cycle: int = 1
    slots: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, times: Floats, dated: bool) -> Calendar:
        """From two or more distinct `times`. Those that fit no period are left for the caller."""
        times = np.unique(times)
        if not dated:
            steps = np.diff(times)
            usual = _usual(np.array([float(f"{step:.6g}") for step in steps]))
            if not usual.is_integer():
                # Twelfths of a year are rounded when they are written.
                usual = float(np.ptp(times) / np.round(steps / usual).sum())
            return cls("number", float(times[0]), usual)
        days = np.unique(np.floor(times))
        if np.median(np.diff(times)) < 0.75 or len(days) < 2:
            step = _usual(np.round(np.diff(times) * _SECONDS).clip(1)) / _SECONDS
            return cls("day", float(times[0]), step)._without_closed_slots(times)
        step, (months, days_of_month) = _usual(np.diff(days)), _months_and_days(days)
        is_even = not (np.diff(days) % step).any() and np.ptp(days_of_month) > 0
        if step < 28 or is_even:
            return cls("day", float(days[0] + times[-1] % 1), step)._without_closed_slots(times)
        day = int(np.bincount(days_of_month).argmax())
        if np.ptp(days_of_month) and (_months_and_days(days + 4)[0] > months).all():
            day = _MONTH_END
        steps = np.diff(np.unique(months))
        return cls("month", float(months[0]), _usual(steps) if len(steps) else 1.0, day)

    def periods(self, times: Floats) -> Floats:
        """NaN for a time that is missing, or that is none of its periods."""
        steps = self._steps(times)
        cycles, slots = np.divmod(np.nan_to_num(steps).astype(np.int64), self.cycle)
        ranks = np.full(self.cycle, np.nan)
        ranks[list(self.slots)] = np.arange(len(self.slots))
        return np.where(np.isnan(steps), np.nan, cycles * len(self.slots) + ranks[slots])

    def times(self, periods: Array) -> Floats:
        cycles, ranks = np.divmod(np.asarray(periods, np.int64), len(self.slots))
        times = self.start + (cycles * self.cycle + np.array(self.slots)[ranks]) * self.step
        if self.unit != "month":
            return np.asarray(times)
        months = times.astype(np.int64).astype("M8[M]")
        first, following = (
            each.astype("M8[D]").astype(np.float64) for each in (months, months + 1)
        )
        return np.asarray(np.minimum(first + self.day, following) - 1)

    @property
    def season(self) -> int:
        """The periods in a year; or in a week, for days; or in a day, for shorter ones."""
        if self.unit == "number":
            return 1
        if self.unit == "month":
            return int(12 // self.step) if 12 % self.step == 0 else 1
        if self.step > 1:
            return int(364 // self.step) if self.step in (7, 14, 28) else 1
        if self.step == 1:
            return 7 if self.cycle == 1 else len(self.slots)
        if self.cycle == 1:
            return self._steps_a_day
        each_day = np.unique(np.floor(self.times(np.arange(len(self.slots))) % 1 * _SECONDS + 0.5))
        return len(each_day) if len(self.slots) % len(each_day) == 0 else len(self.slots)

    @property
    def noun(self) -> str:
        return _NOUNS.get((self.unit, self.step), "period")

    def spell(self, period: int) -> str:
        return self.spell_time(float(self.times(np.array([period]))[0]))

    def spell_time(self, time: float) -> str:
        if self.unit == "number":
            return f"{time:.10g}"
        moment = str(np.datetime64(round(time * _SECONDS), "s")).replace("T", " ")
        return moment.removesuffix(" 00:00:00") if time % 1 == 0 else moment.removesuffix(":00")

    def check_state(self) -> None:
        are_slots = self.slots and all(0 <= slot < self.cycle for slot in self.slots)
        require(self.step > 0 and are_slots, "the calendar")

    @property
    def _steps_a_day(self) -> int:
        """1 where they do not fit a day evenly."""
        return round(1 / self.step) if abs(1 / self.step - round(1 / self.step)) < 1e-6 else 1

    def _steps(self, times: Floats) -> Floats:
        start, slack = self.start, _SLACK
        if self.unit == "month":
            months = _months_and_days(np.nan_to_num(times))[0]
            times, slack = np.where(np.isnan(times), np.nan, months), 0
        elif self.unit == "day" and self.step >= 1:
            times, start = np.floor(times), np.floor(start)
        steps = (times - start) / self.step
        return np.where(np.abs(steps - steps.round()) <= slack, steps.round(), np.nan)

    def _without_closed_slots(self, times: Floats) -> Calendar:
        steps = np.unique(self._steps(times))
        steps = steps[~np.isnan(steps)].astype(np.int64)
        if self.step != 1 and self._steps_a_day <= 1:
            return self
        for cycle in (7 * self._steps_a_day, self._steps_a_day):
            slots = np.unique(steps % cycle)
            n_cycles = (steps[-1] + 1) / cycle
            if n_cycles >= _FEWEST_CYCLES - 0.5 and len(steps) >= _REGULAR * n_cycles * len(slots):
                is_whole = len(slots) == cycle
                return self if is_whole else replace(self, cycle=cycle, slots=tuple(slots.tolist()))
        return self


def _usual(steps: Array) -> float:
    sizes, counts = np.unique(steps, return_counts=True)
    multiples = sizes / sizes[0]
    if counts[0] >= _COMMON * len(steps) and np.allclose(multiples, multiples.round()):
        return float(sizes[0])
    return float(sizes[counts.argmax()])


def _months_and_days(days: Floats) -> tuple[Ints, Ints]:
    """The months since 1970, and the days of the month."""
    dates = np.floor(days).astype(np.int64).astype("M8[D]")
    months = dates.astype("M8[M]")
    return months.astype(np.int64), (dates - months.astype("M8[D]")).astype(np.int64) + 1
