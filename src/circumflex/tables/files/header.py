"""Which line names the columns. Where the top of a file leaves that in doubt, it is refused."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from circumflex.core.errors import CircumflexError, keyword, listing
from circumflex.tables.files.rows import Row
from circumflex.tables.files.spelling import MISSING

_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
# A number, a date or a time, with whatever marks and signs.
_FIGURE = re.compile(r"[-+($€£ ]*[.,]?[0-9][-+0-9.,:/' \xa0TZeE]*[%$€£)]?")
# As many numbers as may happen to stand in order.
_BY_CHANCE = 8
_MOST_EXTRA_LINES = 3
_ENOUGH_COLUMNS = 200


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
    names_figures = any(not _is_gap(name) and _are_figures(cells) for name, cells in pairs)
    is_header_below = not any(map(_FIGURE.fullmatch, below)) and (
        names_figures or any(map(_NUMBER.fullmatch, last))
    )
    return n_marked if is_header_below else n_marked - 1


def _is_gap(cell: str) -> bool:
    return cell.lower() in MISSING


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    """The cells of the first columns, less their gaps."""
    return [
        [cells[at] for _, cells in rows if at < len(cells) and not _is_gap(cells[at])]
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
    above_figures = [(n, cells) for n, cells in pairs if _are_figures(cells) and not _is_gap(n)]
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
        if not _is_gap(name)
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
    n_words, has_new_gap, is_question, new_labels = 0, False, False, []
    for cell, cells in zip(row, columns, strict=False):
        if _are_figures(cells):
            if _FIGURE.fullmatch(cell):
                return False
            n_words += not _is_gap(cell)
            has_new_gap |= not cell and len(cells) == n_rows
        elif not _is_gap(cell) and (cell in cells or _all_recur(cells)):
            new_labels.append(cell not in cells)
            is_question |= " " in cell and len(cell) > 2 * max(map(len, cells))
    if n_words:
        # One word beside labels that recur is a slip in a row of data.
        return n_words > 1 or all(new_labels)
    n_signs = sum(new_labels) + has_new_gap + is_question
    return any(new_labels) and n_signs > 1 and (has_new_gap or all(new_labels))


def _all_recur(cells: list[str]) -> bool:
    """Where some labels are rare, one more is no sign."""
    return min(Counter(cells).values(), default=0) > 1
