"""Dates in their usual spellings."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Bools
from circumflex.core.errors import CircumflexError
from circumflex.tables.files.spelling import Cells, Spelling

_MONTHS = "january february march april may june july august september october november december"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PATTERNS = [
    re.compile(pattern + _TIME, re.IGNORECASE | re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<one>\d\d?)(?P<mark>/)(?P<two>\d\d?)/" + _YEAR,
        r"(?P<one>\d\d?)(?P<mark>[-.]) ?(?P<two>\d\d?)(?P=mark) ?(?P<year>\d{4})",
        r"(?P<one>\d\d)(?P<mark>[-.])(?P<two>\d\d)(?P=mark)(?P<year>\d\d)",
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?" + _NAME + r",?[-/ ]?" + _YEAR,
        _WEEKDAY + _NAME + r"[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]" + _YEAR,
    )
]
_GLANCE = 200
# As in POSIX, a two-digit year from this one on is of the last century.
_PIVOT = 69


@dataclass(frozen=True, eq=False)
class Dates:
    """Each distinct cell's moment, read with the day first and with the month first; else NaT."""

    cells: Cells
    known: Bools
    by_order: dict[bool, Array]

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> Dates | None:
        """None where the column is not one of dates, unless a model would `insist` that it is."""
        known = ~cells.blank(spelling)
        if not insist and not any(any(_read(text)) for text in cells.distinct[known][:_GLANCE]):
            return None
        moments = np.array([_read(text) for text in cells.distinct], dtype="M8[us]")
        moments[~known] = np.datetime64("NaT", "us")
        if not insist and not cells.are_few(known & np.isnat(moments).all(axis=1), known):
            return None
        found = cls(cells, known, {True: moments[:, 0], False: moments[:, 1]})
        spelling.missing_seen |= set(cells.distinct[~known])
        if len(found.orders) == 1:
            spelling.day_orders_seen |= set(found.orders)
        return found

    @property
    def orders(self) -> list[bool]:
        """The values of `day_first` under which the most cells can be read."""
        unread = {order: np.isnat(moments).sum() for order, moments in self.by_order.items()}
        return [order for order, n in unread.items() if n == min(unread.values())]

    def values(self, spelling: Spelling, as_trained: bool | None) -> Array:
        moments = self.by_order[self._order(spelling, as_trained)]
        if (strays := self.known & np.isnat(moments)).any():
            raise self.cells.refuse_strays(strays, "dates")
        return moments[self.cells.codes]

    def _order(self, spelling: Spelling, as_trained: bool | None) -> bool:
        one, other = self.by_order.values()
        differ = (one != other) & ~np.isnat(one) & ~np.isnat(other)
        if spelling.day_first is not None:
            return spelling.day_first
        if len(self.orders) == 1 or not differ.any():
            return self.orders[0]
        if len(spelling.day_orders_seen) == 1:
            return next(iter(spelling.day_orders_seen))
        if self.cells.distinct[differ].str.match(r"\d+\.").all():
            # Nobody who writes dates with dots puts the month first.
            return True
        if as_trained is not None:
            return as_trained
        raise CircumflexError(
            f"In the column '{self.cells.name}', {self.cells.example(differ)} could have the day "
            "or the month first. Give day_first=True or day_first=False."
        )


def _read(text: str) -> tuple[datetime.datetime | None, datetime.datetime | None]:
    """The moment with the day first, and with the month first. It is the clock time as written."""
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    if found is None:
        return None, None
    parts = found.groupdict()
    if "one" in parts:
        one, two = int(parts["one"]), int(parts["two"])
        return _moment(parts, two, one), _moment(parts, one, two)
    moment = _moment(parts, _month(parts["month"]), int(parts["day"]))
    return moment, moment


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next(
        (at + 1 for at, name in enumerate(_MONTHS.split()) if name.startswith(text.lower())), 0
    )


def _moment(parts: dict[str, str], month: int, day: int) -> datetime.datetime | None:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 1900 if year >= _PIVOT else 2000
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    try:
        start = datetime.datetime(year, month, day, hour, int(parts["minute"] or 0))
        return start + datetime.timedelta(seconds=float(parts["second"] or 0))
    except (ValueError, OverflowError):
        return None
