"""The table among a file's rows: below its header, without empty rows, totals or notes."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.tables.files.header import Header, find_header, numbered_header
from circumflex.tables.files.numbers import both_readings
from circumflex.tables.files.rows import TEXT, Pass, Row, Rows, filled

_GLANCE = 60
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_MOST_NOTES = 20
_NOTE = re.compile(r"(sources?|notes?) ?:", re.IGNORECASE)
_ROW_NAMES = ("", "Unnamed: 0")


@dataclass(frozen=True)
class Body:
    """The rows below a `header`, each with one cell for each of its names."""

    start_pass: Pass
    header: Header
    skipped: Collection[int]
    notes: list[str]

    @classmethod
    def of(
        cls,
        start_pass: Pass,
        has_header: bool,
        header_line: int | None,
        skipped: Collection[int],
        notes: list[str],
    ) -> Body:
        top: list[Row] = []
        for parts in start_pass():
            wanted = (_wanted(rows, (header_line or 1) - 1, skipped) for rows in parts)
            top += sorted(row for rows in wanted for row in rows.listed(_GLANCE))
            if len(top) >= _GLANCE:
                break
        if has_header or not top:
            header = find_header(top[:_GLANCE], header_line is not None, notes)
        else:
            header = numbered_header(top[:_GLANCE])
        return cls(start_pass, header, skipped, notes)

    def __iter__(self) -> Iterator[Rows]:
        for parts, following in itertools.pairwise(itertools.chain(self.start_pass(), [[]])):
            skipped = {*self.skipped, *(() if following else self._notes_below(parts))}
            wanted = [_wanted(rows, self.header.line, skipped) for rows in parts]
            if wanted := [rows for rows in wanted if len(rows)]:
                self._refuse_ragged(wanted)
                rows = Rows.joined([self._fitted(rows) for rows in wanted])
                self._refuse_header_again(rows)
                yield rows

    def _notes_below(self, parts: list[Rows]) -> list[int]:
        """The last lines, if they fill only their first cell, and an empty line or a word such as
        "Source:" sets them apart from the table."""
        if not self.header.line or sum(map(bool, self.header.names)) < 2:
            return []
        ends = (rows.take(np.arange(len(rows))[-_MOST_NOTES:]) for rows in parts)
        end = sorted(row for rows in ends for row in rows.listed(_MOST_NOTES))[-_MOST_NOTES:]
        full = [at for at, (_, cells) in enumerate(end) if any(cells[1:])]
        # Where every other line is empty, one more sets nothing apart.
        if len(full) < 2 or not any(end[full[-1] - 1][1]):
            return []
        below = [(line, cells[0]) for line, cells in end[full[-1] + 1 :]]
        below = list(itertools.dropwhile(lambda row: row[1] and not _NOTE.match(row[1]), below))
        lines = [line for line, text in below if text and line not in self.skipped]
        if not lines or not any(" " in text for _, text in below):
            return []
        said = f"Left out for being notes below the table: all from line {lines[0]:,} on."
        if said not in self.notes:
            self.notes.append(said)
        return lines

    def _fitted(self, rows: Rows) -> Rows:
        width = len(self.header.names)
        padding = [pa.repeat(pa.scalar("", TEXT), len(rows))] * (width - len(rows.columns))
        return Rows(rows.columns[:width] + padding, rows.lines)

    def _refuse_ragged(self, parts: list[Rows]) -> None:
        names, ragged = self.header.names, []
        least = max((at + 1 for at, name in enumerate(names) if name), default=0)
        for rows in parts:
            wrong = np.full(len(rows), len(rows.columns) < least)
            for texts in rows.columns[len(names) :]:
                wrong |= filled(texts)
            ragged += [(int(line), len(rows.columns)) for line in rows.lines[wrong][:1]]
        if ragged:
            line, n_cells = min(ragged)
            usual = f"the header on line {self.header.line:,} has"
            raise CircumflexError(
                f"Line {line:,} has {count(n_cells, 'cell')}, but "
                f"{usual if self.header.line else 'most lines have'} {len(names):,}. Correct that "
                "line, and put quotes around any cell that holds the separator; or give "
                f"{keyword('skip_lines', [line])} if it is no row. If the header or the separator "
                f"is another, give {keyword('header_line')} or {keyword('separator')}."
            )

    def _refuse_header_again(self, rows: Rows) -> None:
        again = rows.lines[rows.equal_to(self.header.names)].tolist()
        if again and len(self.header.names) > 1:
            raise CircumflexError(
                f"Line {again[0]:,} repeats the header. Give {keyword('skip_lines', again[:20])} "
                f"to pass over it, or {keyword('header', False)} if the file has no column names."
            )


def _wanted(rows: Rows, after: int, skipped: Collection[int]) -> Rows:
    rows = rows.where((rows.lines > after) & ~np.isin(rows.lines, np.array([*skipped], int)))
    return rows.where(~rows.equal_to([""] * len(rows.columns)))


def totals_line(end: Rows, body: Iterable[Rows], notes: list[str]) -> int | None:
    """The last line of the `end`, if it is called a total and adds up a column of the `body`."""
    last = end.where(end.lines == end.lines[-1])
    ((line, cells),) = last.listed(1)
    if not any(cell.lower().rstrip(":") in _TOTALS for cell in cells):
        return None
    totals = np.array([both_readings(texts)[0] for texts in last.columns])
    sums, n_rows = np.zeros_like(totals), 0
    for rows in (rows.where(rows.lines < line) for rows in body):
        sums += [np.nansum(both_readings(texts), axis=0) for texts in rows.columns]
        n_rows += len(rows)
    if n_rows < 2 or not (np.isclose(sums, totals, 1e-3) & (totals != 0)).any():
        return None
    notes.append(f"Left out for being a row of totals: line {line:,}.")
    return line


def name_columns(header: Header, rows: Rows) -> tuple[dict[str, int], int | None]:
    """The position of each column by its name, and that of R's row names, as `rows` show them."""
    given = header.names
    used = [at for at, name in enumerate(given) if name or filled(rows.columns[at]).any()]
    row_names = None
    if len(used) > 1 and given[used[0]] in _ROW_NAMES:
        first = rows.columns[used[0]]
        if filled(first).all() and len(first.unique()) == len(first):
            row_names = used.pop(0)
    # Those that these rows leave empty come last, so that they change no other's number.
    used += sorted(set(range(len(given))) - {*used, row_names})
    names = [given[at] or f"column_{rank + 1}" for rank, at in enumerate(used)]
    if repeated := [name for name, n in Counter(names).items() if n > 1]:
        raise CircumflexError(
            f"It has duplicate column names: {listing(repeated)}. Rename them, or give "
            f"{keyword('header_line', header.line)} to have them numbered. If that line is not the "
            f"header, give another, or {keyword('header', False)}."
        )
    return dict(sorted(zip(names, used, strict=True), key=lambda pair: pair[1])), row_names
