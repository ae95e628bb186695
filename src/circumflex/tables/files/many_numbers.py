"""Short columns of plain numbers, looked at many at a time.

In a wide file, the calls for each column would cost far more than its cells.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from circumflex.tables.files.numbers import NumberReading, maybe_grouped
from circumflex.tables.files.rows import as_numpy
from circumflex.tables.files.spelling import Cells, Spelling, matching

_MOST_ROWS, _FEWEST_COLUMNS, _CELLS_AT_ONCE = 2000, 8, 50_000
# Nothing that could be a code: no leading zero, no exponent without a sign, no digit lost.
_CLEAR = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,30})?([eE][-+][0-9]{1,2})?"


def clear_numbers(columns: Sequence[Cells], spelling: Spelling) -> Iterator[NumberReading]:
    """What `NumberReading.of` gives, for those of some equally long columns that leave no doubt."""
    n_rows = len(columns[0].texts) if len(columns) >= _FEWEST_COLUMNS else 0
    if 0 < n_rows <= _MOST_ROWS and spelling.decimal != ",":
        width = _CELLS_AT_ONCE // n_rows
        for start in range(0, len(columns), width):
            yield from _together(columns[start : start + width], spelling)


def _together(columns: Sequence[Cells], spelling: Spelling) -> Iterator[NumberReading]:
    shape = len(columns), len(columns[0].texts)
    texts = pa.concat_arrays([each.texts for each in columns])
    cells = Cells("", texts, np.tile(columns[0].lines, len(columns)))
    gaps = cells.gaps(spelling)
    plain = matching(texts, _CLEAR) & ~gaps
    if not plain.any():
        return
    values = as_numpy(cells.with_nulls(~plain).cast(pa.float64()))
    pointed = np.zeros(len(texts), dtype=bool)
    pointed[cells.characters.rows_with(cells.characters.codes == ord("."))] = True
    pointed &= plain
    decimal = pointed.copy()
    decimal[maybe_grouped(cells.characters, ".", values)] = False
    traits = np.array([decimal, pointed, plain, ~(plain | gaps)]).reshape(-1, *shape)
    shows_mark, has_mark, has_number, has_words = np.asarray(traits.any(axis=2))
    clear = has_number & ~has_words & (shows_mark == has_mark)
    cells.note_gaps(~(gaps & clear.repeat(shape[1])), spelling)
    if shows_mark[clear].any():
        spelling.decimals_seen.add(".")
    unread, units, words = (np.broadcast_to(each, shape[1]) for each in (np.nan, 0, False))
    values, plain = values.reshape(shape), plain.reshape(shape)
    for at in np.flatnonzero(clear).tolist():
        own = values[at].copy()
        by_mark = {".": own, ",": unread if shows_mark[at] else own}
        yield NumberReading(columns[at], plain[at], by_mark, units, words)
