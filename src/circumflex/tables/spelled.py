"""Dates and whole amounts that a table holds as text, read by the rules for a file's cells.

Training settles their spelling, and the column keeps it, so that no row depends on the others.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa

from circumflex.core.arrays import Bools
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, listing
from circumflex.tables.files.dates import DateReading
from circumflex.tables.files.numbers import NumberReading
from circumflex.tables.files.rows import TEXT
from circumflex.tables.files.spelling import Cells, Spelling, matching
from circumflex.tables.moments import zone_of

#: For each `Column.held_as`, whether the day comes first; and the decimal mark.
DAY_FIRST = {"text, day first": True, "text, month first": False, "text": None}
DECIMAL_MARKS = {"text, decimal point": ".", "text, decimal comma": ","}

_NAME_OF_A_CODE = re.compile(
    r"(?i:(\b|_)(id|key|no|nr|number)|code|zip|phone|account)\W*$|[a-z](Id|ID|No|Number)$"
)
_MONTHS_IN_A_YEAR = 12
_FEWEST_TO_JUDGE = 5
_LONG_CODE = 9
_MOST_STRAYS = 0.05


def is_spelled(name: str, distinct: Sequence[str], n_cells: int) -> bool:
    """Whether the `distinct` values of so many cells are dates or amounts, and not labels."""
    return _reading(name, distinct, n_cells) is not None


def spelled_column(name: str, distinct: Sequence[str], n_cells: int) -> Column | None:
    """The column of dates or amounts that the text spells. None for labels and codes."""
    found = _reading(name, distinct, n_cells)
    if found is None:
        return None
    if (strays := _strays(found)).any():
        noun, kind = (
            ("dates", "datetime") if isinstance(found, DateReading) else ("numbers", "numeric")
        )
        raise CircumflexError(
            f"The column '{name}' mixes {noun} with "
            f"text such as {listing(found.cells.texts.filter(strays).to_pylist(), 3)}. Convert it "
            f"with pandas.to_{kind}(..., errors='coerce'), or to labels with astype('category')."
        )
    if isinstance(found, NumberReading):
        mark = found.marks[0]
        held_as = next(key for key, each in DECIMAL_MARKS.items() if each == mark)
        return Column(name, sources=(name,), held_as=held_as)
    try:
        dates = found.values(Spelling())
    except CircumflexError:
        if not _is_varied(distinct, n_cells):
            return None
        raise CircumflexError(
            f"The column '{name}' holds dates such as {listing(distinct[:2])}, but the order of "
            "day and month, or the time zone, is in doubt. Convert it with pandas.to_datetime."
        ) from None
    one, other = found.by_order.values()
    day_first = None if np.array_equal(one, other, equal_nan=True) else found.orders[0]
    held_as = next(key for key, each in DAY_FIRST.items() if each == day_first)
    return Column(name, "date", sources=(name,), zone=zone_of(pd.Series(dates)), held_as=held_as)


def read_spelled(values: pd.Series, column: Column) -> pd.Series:
    """Text as the dates or amounts of a `spelled_column`, with a gap for each cell that is none."""
    codes, distinct = pd.factorize(values)
    cells = _cells(column.name, distinct.tolist())
    if column.kind == "number":
        numbers = NumberReading.of(
            cells, Spelling(decimal=DECIMAL_MARKS[column.held_as]), insist=True
        )
        assert numbers is not None
        read = pd.Series(numbers.by_mark[DECIMAL_MARKS[column.held_as]])
    else:
        dates = DateReading.of(cells, Spelling(), insist=True)
        assert dates is not None
        day_first = DAY_FIRST[column.held_as]
        moments = dates.by_order[bool(day_first)]
        if day_first is None:
            # Training showed no order, so a date that reads two ways cannot be read.
            other = dates.by_order[True]
            moments = np.where(np.isnat(moments), other, moments)
            moments[(moments < other) | (moments > other)] = np.datetime64("NaT", "us")
        zones = [None if np.isnan(m) else timezone(timedelta(minutes=m)) for m in dates.offsets]
        read = pd.Series(moments)
        if any(zones):
            zoned = [each.tz_localize(zone) for each, zone in zip(read, zones, strict=True)]
            read = pd.Series(zoned, dtype=object)
    return read.reindex(codes)


def _reading(
    name: str, distinct: Sequence[str], n_cells: int
) -> DateReading | NumberReading | None:
    """Values that recur are labels, such as months or stores, unless they are many dates."""
    is_varied = _is_varied(distinct, n_cells)
    if not is_varied and len(distinct) <= _MONTHS_IN_A_YEAR:
        return None
    if not any(re.search("[0-9]", cell) for cell in distinct[:_MONTHS_IN_A_YEAR]):
        return None
    cells = _cells(name, distinct)
    found: DateReading | NumberReading | None = DateReading.of(cells, Spelling(), insist=False)
    if found is None and is_varied:
        found = NumberReading.of(cells, Spelling(), insist=False)
    if found is None or (isinstance(found, NumberReading) and _are_codes(found)):
        return None
    return found if _strays(found).mean() <= (_MOST_STRAYS if is_varied else 0) else None


def _is_varied(distinct: Sequence[str], n_cells: int) -> bool:
    return len(distinct) >= _FEWEST_TO_JUDGE and len(distinct) > n_cells / 2


def _cells(name: str, texts: Sequence[str]) -> Cells:
    return Cells(name, pa.array([text.strip() for text in texts], TEXT), np.arange(len(texts)))


def _strays(found: DateReading | NumberReading) -> Bools:
    if isinstance(found, DateReading):
        return found.known & np.isnat(found.by_order[found.orders[0]])
    return found.known & np.isnan(found.by_mark[found.marks[0]])


def _are_codes(found: NumberReading) -> bool:
    """More is taken for a code than in a file, since text may have been chosen on purpose."""
    texts, values = found.cells.texts, found.by_mark[found.marks[0]]
    read = ~np.isnan(values)
    has_letters = any(re.search("[0-9]", text) for text in texts.filter(_strays(found)).to_pylist())
    merges = len(np.unique(values[read])) < len(texts.filter(read).unique())
    lengths = found.cells.characters.lengths[read]
    are_bare = matching(texts.filter(read), "[0-9]+").all()
    if has_letters or len(set(found.units[read].tolist()) - {0}) > 1:
        return True
    if not are_bare:
        # 1.1 beside 1.10 is a version or a section.
        return merges and not found.units.any()
    is_serial = np.ptp(values[read]) < 1.5 * read.sum()
    is_long = lengths.min() == lengths.max() >= _LONG_CODE
    return bool(is_serial or is_long or _NAME_OF_A_CODE.search(found.cells.name))
