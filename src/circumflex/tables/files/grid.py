"""A file's cells as text, and the table among them: past any title, without empty rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Ints
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.tables.files.numbers import ends_in_its_sum

#: A line's number, and its cells.
Row = tuple[int, list[str]]

_TEXT = np.dtypes.StringDType()
_GLANCE = 60
# As many numbers as may happen to stand in order.
_BY_CHANCE = 8
# Few enough rows that their lists are gone before the garbage collector looks at them.
_ROWS_AT_ONCE = 200
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_ROW_NAMES = ("", "Unnamed: 0")


@dataclass(frozen=True)
class Grid:
    """The text of each named column, the line of each row, and R's row names if there are any."""

    columns: dict[str, Array]
    lines: Ints
    row_names: Array | None


def find_table(rows: Iterable[Row], header_line: int | None) -> Grid:
    filled: Iterator[Row] = (row for row in rows if any(map(str.strip, row[1])))
    if header_line is not None:
        filled = itertools.dropwhile(lambda row: row[0] < header_line, filled)
    top = list(itertools.islice(filled, _GLANCE))
    if len(top) < 2:
        raise CircumflexError("It is empty, or has only a header. Give a table with some rows.")
    start = 0 if header_line is not None else _header_position(top)
    line, header = top[start][0], [" ".join(name.split("\n")).strip() for name in top[start][1]]
    body = top[start + 1 :]
    if body and all(len(cells) == len(header) + 1 for _, cells in body) and _has_row_names(body):
        header = ["", *header]
    if header_line is None:
        _refuse_data_as_header(line, header, body, titled=start > 0)
    cells, lines = _gathered(itertools.chain(body, filled), header, line)
    return _named(header, cells, lines)


def without_totals(grid: Grid, notes: list[str]) -> Grid:
    """The grid less a last row that is called a total, and that adds up a column."""
    columns = [*grid.columns.values(), *([] if grid.row_names is None else [grid.row_names])]
    labelled = any(texts[-1].lower().rstrip(":") in _TOTALS for texts in columns)
    if len(grid.lines) < 3 or not labelled or not any(map(ends_in_its_sum, columns)):
        return grid
    notes.append(f"Left out for being a row of totals: line {grid.lines[-1]:,}.")
    names = None if grid.row_names is None else grid.row_names[:-1]
    return Grid({name: texts[:-1] for name, texts in grid.columns.items()}, grid.lines[:-1], names)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _header_position(top: list[Row]) -> int:
    """The first row that names most of the columns. Rows above it are a title."""
    lower = top[len(top) // 2 :]
    usual = Counter(len(cells) for _, cells in lower).most_common(1)[0][0]
    width = len({at for _, cells in lower for at, cell in enumerate(cells) if cell.strip()})
    for at, ((_, cells), (_, below)) in enumerate(itertools.pairwise(top)):
        # A comment or a title with a few commas is followed by a fuller row of words.
        fuller = _filled(below) > _filled(cells) and _filled(below) >= width - 1
        words_below = not any(_NUMBER.fullmatch(cell.strip()) for cell in below)
        slight = _filled(cells) <= max(width / 2, 1) or len(cells) != usual
        if fuller and words_below and slight and cells[0].strip():
            continue
        unnamed_first = len(cells) == usual and not cells[0].strip()
        enough = _filled(cells) + unnamed_first > width / 2
        if enough and (len(cells) >= usual - 1 or not fuller):
            return at
    return 0


def _has_row_names(body: list[Row]) -> bool:
    """R's write.table leaves their column out of the header."""
    ends_empty = not any(cells[-1].strip() for _, cells in body)
    return not ends_empty and len({cells[0] for _, cells in body}) == len(body)


def _refuse_data_as_header(line: int, header: list[str], body: list[Row], titled: bool) -> None:
    numbers = [name for name in header if _NUMBER.fullmatch(name)]
    fractions = any("." in name or "," in name for name in numbers)
    sampled = zip(header, *(cells for _, cells in body), strict=False)
    repeats = any(name and name in below for name, *below in sampled if not name.isdigit())
    rising = sorted(set(numbers), key=lambda name: float(name.replace(",", ".")))
    # Years rise, and a spectrum's many wavelengths may rise or fall.
    ordered = numbers == rising or (len(numbers) > _BY_CHANCE and numbers == rising[::-1])
    wordless = len(numbers) == len(header)
    if numbers and (repeats or (wordless and titled) or (not ordered and (fractions or wordless))):
        raise CircumflexError(
            f"Line {line:,} looks like data and not like a header: {listing(header, 4)}. Add a "
            f"line of column names above it, or give header_line={line} if these are the names."
        )


def _gathered(rows: Iterator[Row], header: list[str], header_line: int) -> tuple[list[Array], Ints]:
    """Each column's cells, in compact arrays and without spaces around them."""
    width = len(header)
    named = max(at for at, name in enumerate(header) if name) + 1
    blocks, lines = [], []
    while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        for line, cells in block:
            if len(cells) != width:
                if len(cells) < named or any(map(str.strip, cells[width:])):
                    raise _ragged(line, len(cells), header_line, width)
                cells[:] = (cells + [""] * width)[:width]
        blocks.append(np.strings.strip(np.array([cells for _, cells in block], dtype=_TEXT)))
        lines.append(np.array([line for line, _ in block]))
    if not blocks:
        raise CircumflexError("It has a header and no rows. Give a table with some rows.")
    return list(np.concatenate(blocks).T), np.concatenate(lines)


def _ragged(line: int, n_cells: int, header_line: int, width: int) -> CircumflexError:
    return CircumflexError(
        f"Line {line:,} has {count(n_cells, 'cell')}, but the header on line {header_line:,} has "
        f"{width:,}. Correct that line, and put quotes around any cell that holds the separator. "
        "If the header or the separator is another, give header_line= or separator=."
    )


def _named(header: list[str], cells: list[Array], lines: Ints) -> Grid:
    used = [(name, texts) for name, texts in zip(header, cells, strict=True) if name or texts.any()]
    row_names = None
    if len(used) > 1 and used[0][0] in _ROW_NAMES:
        first = used[0][1]
        if first.all() and len(set(first.tolist())) == len(first):
            row_names = used.pop(0)[1]
    names = [name or f"column_{at + 1}" for at, (name, _) in enumerate(used)]
    if repeated := [name for name, n in Counter(names).items() if n > 1]:
        raise CircumflexError(f"It has duplicate column names: {listing(repeated)}. Rename them.")
    return Grid(
        {name: texts for name, (_, texts) in zip(names, used, strict=True)}, lines, row_names
    )
