"""Durations, and times of day as the time since midnight."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.dates import as_durations
from circumflex.tables.files.spelling import Cells, Spelling, kinds_of, matching

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,5}) days?,? \+?|(?P<minus>-))?(?P<first>\d{1,6}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<part>[.,]\d{1,9})? ?(?:(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE | re.ASCII,
)
_AMOUNT = r"(\d{1,7}(?:\.\d{1,9})?)"
_ISO = re.compile(rf"P(?=.*\d)(?:(\d{{1,5}})D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?")
# What a cell says of the unit: 1:02:03, or 09:30, 9:30, 45:10 and 9:30.5.
_FULL, _TIME_OF_DAY, _SHORT, _LONG, _FRACTION = range(5)


@dataclass(frozen=True, eq=False)
class Durations:
    """Each row's `seconds`, with 12:30 as hours and minutes, or NaN; and its form."""

    cells: Cells
    known: Bools
    seconds: Floats
    forms: Ints

    @classmethod
    def of(cls, cells: Cells, spelling: Spelling, insist: bool) -> Durations | None:
        """None where the column is not one of durations, unless a model would `insist`."""
        if not insist and all(np.isnan(_read(text)[0]) for text in cells.glance(spelling)):
            return None
        known = ~cells.blank(spelling)[cells.codes]
        seconds, forms = np.array(list(map(_read, cells.distinct.to_pylist())))[cells.codes].T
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


def _read(text: str) -> tuple[float, int]:
    if found := _ISO.fullmatch(text):
        amounts = [float(amount or 0) for amount in found.groups()]
        return float(np.dot(amounts, [86_400, 3600, 60, 1])), _FULL
    if (found := _CLOCK.fullmatch(text)) is None:
        return np.nan, _FULL
    first, part = int(found["first"]), float((found["part"] or "0").replace(",", "."))
    if found["half"]:
        if first > 12:
            return np.nan, _FULL
        first = first % 12 + 12 * (found["half"].lower() == "p")
    seconds = 3600.0 * first + 60 * int(found["second"])
    if found["third"] or found["days"] or found["half"]:
        form, seconds = _FULL, seconds + int(found["third"] or 0) + part
    elif found["part"]:
        form, seconds = _FRACTION, seconds + 60 * part
    else:
        form = _LONG if first > 23 else _TIME_OF_DAY if len(found["first"]) == 2 else _SHORT
    return 86_400 * int(found["days"] or 0) + (-seconds if found["minus"] else seconds), form
