"""Dates, times and durations in their usual spellings."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.cells import (
    TEXT,
    Cells,
    Spelling,
    as_numpy,
    best_readings,
    blanked,
    kinds_of,
    matching,
)
from circumflex.tables.moments import start_of_quarter

_MONTHS = "january february march april may june july august september october november december"
_YEAR = r"(?P<year>\d{4}|\d\d)"
# Beside a month alone, only a likely year tells a date from a code.
_LIKELY_YEAR = r"(?P<year>(?:1[7-9]|2[01])\d\d)"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<one>\d\d?)(?P<mark>/)(?P<two>\d\d?)/" + _YEAR,
        r"(?P<one>\d\d?)(?P<mark>[-.]) ?(?P<two>\d\d?)(?P=mark) ?(?P<year>\d{4})",
        r"(?P<one>\d\d)(?P<mark>[-.])(?P<two>\d\d)(?P=mark)(?P<year>\d\d)",
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?" + _NAME + r",?[-/ ]?" + _YEAR,
        _WEEKDAY + _NAME + r"[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]" + _YEAR,
        _LIKELY_YEAR + r"(?:[-/]|-?m)(?P<month>\d\d?)",
        r"(?P<month>\d\d?)[-/]" + _LIKELY_YEAR,
        _NAME + r",?[-/ ]?" + _LIKELY_YEAR,
        _LIKELY_YEAR + r"[-/ ]" + _NAME,
    )
]
_DAY_AND_TIME = r"^(?P<day>.*?)(?:(?:[Tt]|,? +)(?P<time>\d\d?:\d\d.*))?$"
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)? ?"
    r"(?P<utc>Z|UTC|GMT)? ?(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?",
    re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[0-9:.]*)?")
_SEASON = re.compile(r"(\d{4})[-/](\d\d)")
# As in POSIX, a two-digit year from this one on is of the last century.
_PIVOT = 69

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?|(?P<minus>-))?(?P<first>\d{1,6}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<part>[.,]\d{1,9})? ?(?:(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE | re.ASCII,
)
_AMOUNT = r"(\d{1,7}(?:\.\d{1,9})?)"
_ISO_DURATION = re.compile(
    rf"P(?=.*\d)(?:(\d{{1,5}})D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
# What a cell says of the unit: 1:02:03, or 09:30, 9:30, 45:10 and 9:30.5.
_FULL, _TIME_OF_DAY, _SHORT, _LONG, _FRACTION = range(5)


@dataclass(frozen=True, eq=False)
class DateReading:
    """Each row's clock time, read with the day first and with the month first; else NaT.

    `offsets` has its minutes ahead of UTC, or NaN.
    """

    cells: Cells
    known: Bools
    by_order: dict[bool, Array]
    offsets: Floats

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> DateReading | None:
        """None where the column is not one of dates, unless a model would `insist` that it is."""
        glance = cells.glance(spelling)
        if not insist and (
            np.isnat(_moments(pa.array(glance, TEXT))[0]).all() or _are_seasons(glance)
        ):
            return None
        found = cls._iso(cells, spelling) if all(map(_ISO.fullmatch, glance)) else None
        if found is None:
            blank, (moments, offsets) = cells.blank(spelling), _moments(cells.distinct)
            for at in np.flatnonzero(np.isnat(moments).all(axis=1)) if insist else ():
                moments[at] = start_of_quarter(cells.distinct[at].as_py())
            moments[blank], offsets[blank] = np.datetime64("NaT", "us"), np.nan
            by_order = {True: moments[cells.codes, 0], False: moments[cells.codes, 1]}
            found = cls(cells, ~blank[cells.codes], by_order, offsets[cells.codes])
        known, (one, other) = found.known, found.by_order.values()
        if not insist and not cells.are_few(known & np.isnat(one) & np.isnat(other), known):
            return None
        cells.note_missing(known, spelling)
        if len(orders := found.orders) == 1:
            spelling.day_orders_seen |= set(orders)
        return found

    @classmethod
    def _iso(cls, cells: Cells, spelling: Spelling) -> DateReading | None:
        known = ~cells.blank_rows(spelling)
        try:
            moments = as_numpy(blanked(cells.texts, ~known).cast(pa.timestamp("us")))
        except pa.ArrowInvalid:
            return None
        return cls(cells, known, {True: moments, False: moments}, np.full(len(known), np.nan))

    @property
    def orders(self) -> list[bool]:
        """The values of `day_first` under which the most cells can be read."""
        return best_readings({order: np.isnat(each) for order, each in self.by_order.items()})

    @property
    def strays(self) -> Bools:
        """The rows that are no date, in the order that reads the most."""
        return self.known & np.isnat(self.by_order[self.orders[0]])

    @property
    def kinds(self) -> Ints:
        """Equal for rows that bear alike on how the column is read."""
        zones = pd.factorize(self.offsets)[0] + 1
        unread = map(np.isnat, self.by_order.values())
        return kinds_of(self.known, *unread, self._differ, self._in_doubt, zones)

    @property
    def _differ(self) -> Bools:
        one, other = self.by_order.values()
        return np.asarray((one < other) | (one > other))

    @property
    def _in_doubt(self) -> Bools:
        doubtful = self._differ
        # Nobody who writes dates with dots puts the month first.
        doubtful[doubtful] = ~matching(self.cells.texts.filter(doubtful), r"\d+\..*")
        return doubtful

    def values(self, spelling: Spelling) -> Any:
        moments = self.by_order[self._order(spelling)]
        if (strays := self.known & np.isnat(moments)).any():
            raise self.cells.refuse_strays(strays, "dates")
        zoned = ~np.isnan(self.offsets)
        if not zoned.any():
            return np.require(moments, requirements="W")
        if (bare := self.known & ~zoned).any():
            raise CircumflexError(
                f"The column '{self.cells.name}' has times with an offset from UTC and without: "
                f"{self.cells.example(zoned)} and {self.cells.example(bare)}. Write them alike, or "
                f"give {keyword('text', self.cells.name)}."
            )
        instants = moments - np.nan_to_num(self.offsets).astype(np.int64).astype("m8[m]")
        offsets = np.unique(self.offsets[zoned])
        zone = datetime.timezone(datetime.timedelta(minutes=offsets[0] if len(offsets) == 1 else 0))
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone).array

    def _order(self, spelling: Spelling) -> bool:
        if spelling.day_first is not None:
            return spelling.day_first
        if len(orders := self.orders) == 1 or not self._differ.any():
            return orders[0]
        if len(spelling.day_orders_seen) == 1:
            return next(iter(spelling.day_orders_seen))
        if not (doubtful := self._in_doubt).any():
            return True
        if spelling.day_first_in_training is not None:
            return spelling.day_first_in_training
        raise CircumflexError(
            f"In the column '{self.cells.name}', {self.cells.example(doubtful)} could have the day "
            f"or the month first. Give {keyword('day_first', True)} or "
            f"{keyword('day_first', False)}."
        )


def is_date(text: str) -> bool:
    return not np.isnat(_moments(pa.array([text.strip()], TEXT))[0]).all()


def as_durations(seconds: Floats) -> Array:
    spans = np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64).astype("m8[us]")
    return np.where(np.isnan(seconds), np.timedelta64("NaT", "us"), spans)


@dataclass(frozen=True, eq=False)
class DurationReading:
    """Durations, and times of day as the time since midnight.

    It has each row's `seconds`, with 12:30 as hours and minutes, or NaN; and its form.
    """

    cells: Cells
    known: Bools
    seconds: Floats
    forms: Ints

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> DurationReading | None:
        """None where the column is not one of durations, unless a model would `insist`."""
        if not insist and all(np.isnan(_duration(text)[0]) for text in cells.glance(spelling)):
            return None
        known = ~cells.blank(spelling)[cells.codes]
        seconds, forms = np.array(list(map(_duration, cells.distinct.to_pylist())))[cells.codes].T
        strays = known & np.isnan(seconds)
        # Beside 1:80 or 2:1, 1:20 is a ratio or a score.
        are_ratios = matching(cells.texts.filter(strays), r"\d+:\d+").any()
        if not insist and (are_ratios or not cells.are_few(strays, known)):
            return None
        return cls(cells, known, np.where(known, seconds, np.nan), forms.astype(np.int64) * known)

    @property
    def kinds(self) -> Ints:
        """Equal for rows that bear alike on how the column is read."""
        return kinds_of(self.known, np.isnan(self.seconds), self.forms)

    def values(self, spelling: Spelling) -> Array:
        if (strays := self.known & np.isnan(self.seconds)).any():
            raise self.cells.refuse_strays(strays, "times")
        name = self.cells.name
        in_minutes = spelling.durations.get(name)
        in_minutes = self._start_with_minutes() if in_minutes is None else in_minutes
        spelling.durations_seen[name] = in_minutes
        is_short = (self.forms == _FRACTION) | ((self.forms != _FULL) & in_minutes)
        return as_durations(np.where(is_short, self.seconds / 60, self.seconds))

    def _start_with_minutes(self) -> bool:
        forms = set(self.forms[self.known].tolist())
        if _FRACTION in forms or {_FULL, _LONG} <= forms:
            return True
        if {_FULL, _SHORT} <= forms:
            short, full = self.forms == _SHORT, self.known & (self.forms == _FULL)
            raise CircumflexError(
                f"In the column '{self.cells.name}', {self.cells.example(short)} could start with "
                f"hours or with minutes, beside {self.cells.example(full)}. Write hours, minutes "
                f"and seconds throughout, or give {keyword('text', self.cells.name)}."
            )
        return False


def _are_seasons(texts: list[str]) -> bool:
    """2010-11 and 2011-12 are school years, and not months."""
    found = list(map(_SEASON.fullmatch, texts))
    return len(found) > 1 and all(f and (int(f[1]) + 1) % 100 == int(f[2]) for f in found)


def _moments(texts: pa.Array) -> tuple[Array, Floats]:
    """Each cell's clock time, with the day first and with the month first, and its offset."""
    parts = pc.extract_regex(texts.cast(pa.string()), f"(?s){_DAY_AND_TIME}")
    # Days and times recur far more than their pairs do, so each is read once.
    days, times = (parts.field(name).dictionary_encode() for name in ("day", "time"))
    dates = np.array([_day(text) for text in days.dictionary.to_pylist()], "M8[us]").reshape(-1, 2)
    clocks = np.array([_time(text) for text in times.dictionary.to_pylist()]).reshape(-1, 2)
    seconds, offsets = clocks[as_numpy(times.indices)].T
    return dates[as_numpy(days.indices)] + as_durations(seconds)[:, None], offsets


def _day(text: str) -> tuple[datetime.date | None, datetime.date | None]:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    if found is None:
        return None, None
    parts = found.groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= _PIVOT else 2000
    if "one" in parts:
        one, two = int(parts["one"]), int(parts["two"])
        return _date(year, two, one), _date(year, one, two)
    date = _date(year, _month(parts["month"]), int(parts.get("day", 1)))
    return date, date


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next(
        (at + 1 for at, name in enumerate(_MONTHS.split()) if name.startswith(text.lower())), 0
    )


def _date(year: int, month: int, day: int) -> datetime.date | None:
    try:
        return datetime.date(year, month, day)
    except ValueError:
        return None


def _time(text: str) -> tuple[float, float]:
    """The seconds since midnight, and the minutes ahead of UTC."""
    if (found := _TIME.fullmatch(text)) is None:
        return np.nan if text else 0, np.nan
    hour = int(found["hour"])
    if found["half"]:
        hour = _from_half_day(hour, found["half"])
    second = float((found["second"] or "0").replace(",", "."))
    seconds = 3600 * hour + 60 * int(found["minute"]) + second
    offset = 0 if found["utc"] else np.nan
    if found["sign"]:
        offset = int(f"{found['sign']}1") * (60 * int(found["hours"]) + int(found["minutes"] or 0))
    return seconds if hour < 24 or seconds == 86_400 else np.nan, offset


def _duration(text: str) -> tuple[float, int]:
    if found := _ISO_DURATION.fullmatch(text):
        amounts = [float(amount or 0) for amount in found.groups()]
        return float(np.dot(amounts, [86_400, 3600, 60, 1])), _FULL
    if (found := _CLOCK.fullmatch(text)) is None:
        return np.nan, _FULL
    first, part = int(found["first"]), float((found["part"] or "0").replace(",", "."))
    if found["half"]:
        if first > 12:
            return np.nan, _FULL
        first = _from_half_day(first, found["half"])
    seconds = 3600.0 * first + 60 * int(found["second"])
    if found["third"] or found["days"] or found["half"]:
        form, seconds = _FULL, seconds + int(found["third"] or 0) + part
    elif found["part"]:
        form, seconds = _FRACTION, seconds + 60 * part
    else:
        form = _LONG if first > 23 else _TIME_OF_DAY if len(found["first"]) == 2 else _SHORT
    return 86_400 * int(found["days"] or 0) + (-seconds if found["minus"] else seconds), form


def _from_half_day(hour: int, half: str) -> int:
    """The hour of the day, from that of a clock and am or pm."""
    return hour % 12 + (12 if half.lower().startswith("p") else 0)
