"""The table among a file's rows: its header, and the rows below without totals or notes.

Where the top of a file leaves the header in doubt, it is refused.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.tables.files.cells import TEXT, Pass, Row, Rows, filled, spells_missing
from circumflex.tables.files.numbers import both_readings

_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
# A number, a date or a time, with whatever marks and signs.
_FIGURE = re.compile(r"[-+($€£ ]*[.,]?[0-9][-+0-9.,:/' \xa0TZeE]*[%$€£)]?")
# As many numbers as may happen to stand in order.
_BY_CHANCE = 8
_MOST_EXTRA_LINES = 3
_ENOUGH_COLUMNS = 200

_GLANCE = 60
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_MOST_NOTES = 20
_NOTE = re.compile(r"(sources?|notes?) ?:", re.IGNORECASE)
_ROW_NAMES = ("", "Unnamed: 0")


@dataclass(frozen=True)
class Header:
    """A name for each cell of a row, empty where it has none. A file without one has `line` 0."""

    line: int
    names: list[str]
    lacks_a_name: bool = False


def numbered_header(top: list[Row]) -> Header:
    width = Counter(len(cells) for _, cells in top).most_common(1)[0][0]
    used = [at for at in range(width) if any(cells[at : at + 1] > [""] for _, cells in top)]
    names = [""] * width
    for at in range(used[0], used[-1] + 1) if used else ():
        names[at] = f"column_{at - used[0] + 1}"
    return Header(0, names)


def find_header(top: list[Row], is_first: bool, notes: list[str]) -> Header:
    """The header among the `top` rows. Where the user says that it `is_first`, it is."""
    if len(top) < 2:
        raise CircumflexError("It is empty, or has only a header. Give a table with some rows.")
    start = 0 if is_first else _position(top)
    line, names = top[start][0], [name.replace("\n", " ") for name in top[start][1]]
    body = top[start + 1 :]
    # numpy.savetxt writes the header as a comment.
    if names[0] == "#" and all(len(cells) == len(names) - 1 for _, cells in body):
        names = names[1:]
    if lacks_a_name := _has_row_names(names, body):
        names = ["", *names]
    if not is_first:
        _refuse_data_as_header(line, names, body, titled=start > 0)
        if start:
            _refuse_half_a_header(top[start - 1], line, names, body)
    if extra := _further_header_lines(body):
        doubt = (
            f"Line {extra[0]:,} looks like a second header and not like data: "
            f"{listing(filter(None, body[0][1]), 4)}. If it holds units or questions, give "
            f"{keyword('skip_lines', extra)}."
        )
        if not is_first:
            raise CircumflexError(
                f"{doubt} If it holds the column names, give {keyword('header_line', extra[-1])}; "
                f"if it is data, give {keyword('header_line', line)}."
            )
        notes.append(doubt)
    return Header(line, _told_apart(names, notes) if is_first else names, lacks_a_name)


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


def _told_apart(names: list[str], notes: list[str]) -> list[str]:
    """A name that comes again is numbered, as in Task_2."""
    taken, seen, distinct = set(names), set(), []
    for name in names:
        new = name
        if name and name in seen:
            new = next(each for n in itertools.count(2) if (each := f"{name}_{n}") not in taken)
            taken.add(new)
            notes.append(f"Another column is called '{name}' too, and is read as '{new}'.")
        seen.add(name)
        distinct.append(new)
    return distinct


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].partition(" ")[0] == "#"


def _n_comments(top: list[Row]) -> int:
    """How many lines at the top start with # and are no header, as "#id" may be."""
    marked = [cells[0].startswith("#") for _, cells in top]
    n_marked = sum(marked)
    if not 0 < n_marked < len(top) - 1 or not all(marked[:n_marked]):
        return 0
    last, below = top[n_marked - 1][1], top[n_marked][1]
    pairs = list(zip(below, _columns(top[n_marked + 1 :], len(below)), strict=False))
    names_figures = any(not spells_missing(name) and _are_figures(cells) for name, cells in pairs)
    is_header_below = not any(map(_FIGURE.fullmatch, below)) and (
        names_figures or any(map(_NUMBER.fullmatch, last))
    )
    return n_marked if is_header_below else n_marked - 1


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    """The cells of the first columns, less the missing ones."""
    return [
        [cells[at] for _, cells in rows if at < len(cells) and not spells_missing(cells[at])]
        for at in range(min(width, _ENOUGH_COLUMNS))
    ]


def _position(top: list[Row]) -> int:
    """The first row that names most of the columns. Rows above it are a title."""
    lower = top[len(top) // 2 :]
    usual = Counter(len(cells) for _, cells in lower).most_common(1)[0][0]
    width = len({at for _, cells in lower for at, cell in enumerate(cells) if cell})
    n_comments = _n_comments(top)
    for at, ((_, cells), (_, below)) in enumerate(itertools.pairwise(top)):
        if at < n_comments:
            continue
        # A comment or a title with a few commas is followed by a fuller row of words.
        fuller = _filled(below) > _filled(cells) and _filled(below) >= width - 1
        words_below = not any(map(_NUMBER.fullmatch, below))
        slight = _filled(cells) <= max(width / 2, 1) or len(cells) != usual
        if _is_comment(cells) and (words_below or _is_comment(below)):
            continue
        if fuller and words_below and slight and cells[0]:
            continue
        unnamed_first = len(cells) == usual and not cells[0]
        enough = _filled(cells) + unnamed_first > width / 2
        if enough and (len(cells) >= usual - 1 or not fuller):
            return at
    return 0


def _has_row_names(names: list[str], body: list[Row]) -> bool:
    """R's write.table leaves their column out of the header, and fills every last cell."""
    one_more = all(len(cells) == len(names) + 1 and cells[-1] for _, cells in body)
    return one_more and len({cells[0] for _, cells in body}) == len(body)


def _refuse_data_as_header(line: int, names: list[str], body: list[Row], titled: bool) -> None:
    columns = _columns(body, len(names))
    if _figures_are_data(names, columns, titled) or _words_recur(names, columns):
        raise CircumflexError(
            f"Line {line:,} looks like data and not like a header: {listing(names, 4)}. Give "
            f"{keyword('header', False)} if the file has no column names, or "
            f"{keyword('header_line', line)} if these are the names."
        )


def _figures_are_data(names: list[str], columns: list[list[str]], titled: bool) -> bool:
    """Years, wavelengths and counters name columns too. They stand in order, unlike their cells."""
    pairs = [(name, cells) for name, cells in zip(names, columns, strict=False) if cells]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    counted = [str(at) for at in range(len(numbers) + 1)]
    if len(numbers) > 1 and numbers in (counted[:-1], counted[1:]):
        return titled and len(numbers) == len(names)
    above_figures = [
        (n, cells) for n, cells in pairs if _are_figures(cells) and not spells_missing(n)
    ]
    alike = [_FIGURE.fullmatch(name) and _is_like(name, cells) for name, cells in above_figures]
    if alike and all(alike):
        return True
    fractions = any("." in name or "," in name for name in numbers)
    repeats = any(
        name in cells for name, cells in pairs if not name.isdigit() and len({*cells}) > 1
    )
    rising = sorted(set(numbers), key=_value)
    ordered = numbers == rising or (len(numbers) > _BY_CHANCE and numbers == rising[::-1])
    wordless = len(numbers) == len(names)
    disordered = not ordered and (fractions or wordless)
    return bool(numbers) and (repeats or (wordless and titled) or disordered)


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _are_figures(cells: list[str]) -> bool:
    return sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) > 0.8 * len(cells)


def _is_like(figure: str, cells: list[str]) -> bool:
    """Whether a number lies near those of a column, or another figure has their shape."""
    values = [_value(cell) for cell in cells if _NUMBER.fullmatch(cell)]
    if values and _NUMBER.fullmatch(figure):
        span = max(values) - min(values)
        return min(values) - span <= _value(figure) <= max(values) + span
    return re.sub(r"\d+", "0", figure) in {re.sub(r"\d+", "0", cell) for cell in cells}


def _words_recur(names: list[str], columns: list[list[str]]) -> bool:
    # A column of ticked boxes holds its own name, and nothing else.
    judged = [(n, cells) for n, cells in zip(names, columns, strict=False) if {*cells} - {n}]
    n_recurring = sum(name in cells and not name.isdigit() for name, cells in judged)
    # A header that is repeated further down is the only word in a column of figures.
    above_figures = any(
        not _FIGURE.fullmatch(name) and _are_figures([cell for cell in cells if cell != name])
        for name, cells in judged
        if not spells_missing(name)
    )
    n_repeating = sum(len({name, *cells}) <= len(cells) for name, cells in judged)
    return n_recurring > 0 and 3 * n_recurring >= n_repeating and not above_figures


def _refuse_half_a_header(above: Row, line: int, names: list[str], body: list[Row]) -> None:
    """A line that was taken for a title may name a column that the header does not."""
    upper, cells = above
    if upper != line - 1 or len(cells) != len(names) or _filled(cells) < 2:
        return
    columns = _columns(body, len(names))
    if any(cell and not name and c for cell, name, c in zip(cells, names, columns, strict=False)):
        raise CircumflexError(
            f"Lines {upper:,} and {line:,} each name some of the columns. Give "
            f"{keyword('header_line', upper)} and {keyword('skip_lines', [line])} for the first, "
            f"or {keyword('header_line', line)} for the second."
        )


def _further_header_lines(body: list[Row]) -> list[int]:
    """The lines just below the header that are unlike all the rows below them."""
    for n_lines in range(min(_MOST_EXTRA_LINES, len(body) - 2), 0, -1):
        columns = _columns(body[n_lines:], max(len(cells) for _, cells in body[:n_lines]))
        if all(_is_unlike(cells, columns, len(body) - n_lines) for _, cells in body[:n_lines]):
            return [line for line, _ in body[:n_lines]]
    return []


def _is_unlike(row: list[str], columns: list[list[str]], n_rows: int) -> bool:
    """Whether a row has no figure where the others do, and words that none of them has."""
    n_words, is_newly_empty, is_question, new_labels = 0, False, False, []
    for cell, cells in zip(row, columns, strict=False):
        if _are_figures(cells):
            if _FIGURE.fullmatch(cell):
                return False
            n_words += not spells_missing(cell)
            is_newly_empty |= not cell and len(cells) == n_rows
        elif not spells_missing(cell) and (cell in cells or _all_recur(cells)):
            new_labels.append(cell not in cells)
            is_question |= " " in cell and len(cell) > 2 * max(map(len, cells))
    if n_words:
        # One word beside labels that recur is a slip in a row of data.
        return n_words > 1 or all(new_labels)
    n_signs = sum(new_labels) + is_newly_empty + is_question
    return any(new_labels) and n_signs > 1 and (is_newly_empty or all(new_labels))


def _all_recur(cells: list[str]) -> bool:
    """Where some labels are rare, one more is no sign."""
    return min(Counter(cells).values(), default=0) > 1


def _wanted(rows: Rows, after: int, skipped: Collection[int]) -> Rows:
    rows = rows.where((rows.lines > after) & ~np.isin(rows.lines, np.array([*skipped], int)))
    return rows.where(~rows.equal_to([""] * len(rows.columns)))
