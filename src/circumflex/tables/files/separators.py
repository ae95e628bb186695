"""What parts the cells of a text file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable

from circumflex.core.errors import CircumflexError, keyword
from circumflex.tables.files.dates import is_date

#: Any run of spaces and tabs.
SPACES = " "
#: For a file of one column: ASCII's unit separator, which no table holds as text.
NONE = "\x1f"
QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'

_MARKS = [",", ";", "\t", "|"]
_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 40, 100_000
_LONE_NUMBER = re.compile(r"[-+]?[0-9.]*,?[0-9]*")
_NUMBER_OR_QUOTED = re.compile(r'[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?|""|NA|\?')


def read_separator(given: str | None) -> str | None:
    separator = _NAMES.get(given or "", given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
        raise CircumflexError(f"separator must be one character, 'tab' or 'space', not {given!r}.")
    return separator


def find_separator(text: str, passes_over: Callable[[int], bool]) -> str:
    from clevercsv import Detector

    numbered = enumerate(text[:_SAMPLE_CHARACTERS].split("\n"), start=1)
    lines = [line for at, line in numbered if line.strip() and not passes_over(at)]
    lines = lines[: min(_SAMPLE_LINES, max(len(lines) - (len(text) > _SAMPLE_CHARACTERS), 1))]
    if _parted_by_spaces([re.sub(QUOTED, '""', line) for line in lines]):
        return SPACES
    present = [mark for mark in _MARKS if any(mark in line for line in lines)]
    # One column of numbers with decimal commas has no separator.
    lone = all(map(_LONE_NUMBER.fullmatch, lines[1:])) and "," not in "".join(lines[:1])
    if lone or len(present) < 2:
        return NONE if lone and present in ([], [","]) else (present or [NONE])[0]
    dialect = Detector().detect("\n".join(lines), delimiters=present)
    if dialect is None:
        raise CircumflexError(
            f"Its separator is not clear. Name it, as in {keyword('separator', ';')}."
        )
    return str(dialect.delimiter or NONE)


def _parted_by_spaces(lines: list[str]) -> bool:
    """The `lines` have their quoted cells emptied. Their lower half lies below any title."""
    if len(lines) < 2:
        return False
    lower = lines[len(lines) // 2 :]
    width, n_alike = Counter(len(line.split()) for line in lower).most_common(1)[0]
    rows = [line.split() for line in lower if len(line.split()) == width]
    plain = [all(map(_NUMBER_OR_QUOTED.fullmatch, cells)) for cells in zip(*rows, strict=True)]
    words = "".join(c for cells in rows for c, skip in zip(cells, plain, strict=True) if not skip)
    if width < 2 or n_alike < 0.8 * len(lower) or any(mark in words for mark in _MARKS):
        return False
    # R leaves the column of row names out of the header.
    least = width - (width > 2 or plain[0])
    first = next(line for line in lines if len(line.split()) >= least)
    if any("\t" in line for line in lower):
        # Tabs may only pad numbers that spaces part. A space between thousands parts nothing.
        padded = any(re.search(r"\S  +\S", line) for line in lower)
        return all(plain) and padded
    if (first is not lines[0] and not any(plain)) or all(map(is_date, lower)):
        return False
    if any(plain):
        # A header of one word stands above one column, such as of house numbers and streets.
        has_header = first is lines[0] or all(plain) or len(lines[0].split()) > 1
        commas = "," in "".join(lower) and "," in first and not _is_numbers(first)
        return has_header and not commas
    if n_alike < len(lower) or len(first.split()) != width:
        return False
    if width == 2:
        raise CircumflexError(
            "Each line has two words, which may be one column or two. Give "
            f"{keyword('separator', 'space')} for two, or {keyword('separator', ',')} for one."
        )
    return True


def _is_numbers(line: str) -> bool:
    return all(map(_NUMBER_OR_QUOTED.fullmatch, line.split()))
