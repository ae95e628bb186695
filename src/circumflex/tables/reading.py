"""`read_table`: any table file, as people really save it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.dataset import Column
from circumflex.core.errors import (
    CircumflexError,
    CircumflexWarning,
    keyword,
    listing,
    unknown,
)
from circumflex.tables.encoding import READING
from circumflex.tables.files import delimited, formats
from circumflex.tables.files.columns import Typing
from circumflex.tables.files.grid import Body, name_columns, totals_line
from circumflex.tables.files.header import Header
from circumflex.tables.files.options import ReadOptions
from circumflex.tables.files.r_data import R_DATA, r_table
from circumflex.tables.files.records import has_records, read_records
from circumflex.tables.files.rows import Pass, Rows, is_empty
from circumflex.tables.files.separators import SPACES, find_separator
from circumflex.tables.files.source import Source, opened
from circumflex.tables.files.spelling import GLANCE, Cells, Spelling
from circumflex.tables.files.typed import Labelled
from circumflex.tables.files.workbooks import WORKBOOKS, sheet_rows

_MOST_NOTES = 10


@dataclass(frozen=True)
class FileTable:
    """What was read. A column in `troubles` was left as text, for the reason given there.

    In a chunk that `is_text`, so are the row names and the columns that the model does not use.
    """

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    troubles: dict[str, str] = field(default_factory=dict)
    is_text: bool = False

    def readable(self, names: Iterable[str]) -> pd.DataFrame:
        """The table, if the columns that matter were read."""
        for name in names:
            if name in self.troubles:
                raise CircumflexError(self.troubles[name])
        return self.frame

    def require(self, names: Iterable[str]) -> pd.DataFrame:
        """As `readable`, and the notes become one warning."""
        self.readable(names)
        if self.notes:
            more = [f"And {len(self.notes) - _MOST_NOTES:,} more."] * (
                len(self.notes) > _MOST_NOTES
            )
            warnings.warn("\n".join(self.notes[:_MOST_NOTES] + more), CircumflexWarning, 3)
        return self.frame


def read_table(
    path: Any,
    *,
    sheet: str | int | None = None,
    header: bool = True,
    header_line: int | None = None,
    skip_lines: int | Iterable[int] = (),
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    missing: str | Iterable[str] = (),
    labels: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    case: str | None = None,
    like: Any = None,
) -> pd.DataFrame:
    """Read text, a workbook, JSON, SQLite, Parquet, ARFF, or a file of R, Stata, SPSS or SAS.

    It may be packed. Separators, titles, decimal commas, currencies, per cents, dates and missing
    values are worked out. Where a file is ambiguous, the refusal names the option that settles it.

    Args:
        path: A path, a file opened for bytes, or `"-"` for standard input.
        sheet: A sheet's name or its number from 1; or a table in a database, an rda or a zip.
        header: False for a file with no column names. They become `column_1`, `column_2` and on.
        header_line: The line with the column names, counted from 1.
        skip_lines: Lines to pass over, such as one of units, counted from 1.
        separator: The character between cells, `"tab"`, or `"space"` for any run of spaces.
        encoding: For text that is not in UTF-8 or UTF-16. Without it, Windows-1252 is assumed.
        decimal: `"."` or `","`.
        day_first: Whether 01/02/2024 is in February.
        missing: More spellings of a missing value.
        labels: Words that are labels, though they look like a missing value, such as `"NA"`.
        text: Columns to read as labels.
        case: `"keep"` or `"merge"`, for labels that differ only in letter case.
        like: A trained model. Its columns are read with the types that they had in training.

    >>> import circumflex as cx, io
    >>> cx.read_table(io.BytesIO("zip;price\\n01234;1.250,50 €\\n".encode())).to_dict("list")
    {'zip': ['01234'], 'price': [1250.5]}
    """
    options = ReadOptions(
        sheet, header, header_line, skip_lines, separator, encoding, decimal, day_first, missing,
        labels, text, case,
    )  # fmt: skip
    if like is None:
        table = open_table(path, options)
    elif hasattr(like, "schema"):
        schema = like.schema
        roles = schema.read_as(schema.weights, schema.groups, schema.time, schema.baseline)
        known = (*roles, *schema.needed, *schema.outcome_columns)
        table = open_table(path, options, known, schema.reading)
    else:
        raise CircumflexError(f"like= takes a trained model, not a {type(like).__name__}.")
    return table.require(table.troubles)


def open_table(
    path: Any,
    options: ReadOptions,
    known: Sequence[Column | str] | None = None,
    as_trained: Mapping[str, Any] | None = None,
) -> FileTable:
    """Read a file. With a model's `known` columns, the others stay text, just as they are.

    One that is known only by its name is typed as it would be without a model.
    """
    typing = options.typing(known, as_trained)
    with naming(path), opened(path, options.sheet) as source:
        return whole_table(source, options, typing)


@contextmanager
def naming(path: Any) -> Iterator[None]:
    """Say in each refusal which file it is about."""
    try:
        yield
    except CircumflexError as error:
        name = path if isinstance(path, str | Path) else getattr(path, "name", "the file")
        subject = "standard input" if name == "-" else f"'{name}'"
        raise CircumflexError(f"Cannot read {subject}. {error}") from error.__cause__


def is_text(source: Source) -> bool:
    has_sheets = is_grid(source) or R_DATA.match(source.head)
    if not has_sheets and source.sheet is not None:
        raise CircumflexError(f"It has no sheets. Leave out {keyword('sheet')}.")
    return not has_sheets and formats.reader_for(source) is None


def is_grid(source: Source) -> bool:
    """Whether it is read whole, and its cells are then typed as those of a text file are."""
    return source.head.startswith(WORKBOOKS) or has_records(source)


def whole_table(source: Source, options: ReadOptions, typing: Typing) -> FileTable:
    source.require_modest()
    notes: list[str] = []
    if is_text(source) or is_grid(source):
        table = _typed(find_body(source, options, typing.spelling, notes), typing, notes)
    elif read := formats.reader_for(source):
        table = settled_table(read(source, options.encoding, notes), options, typing, notes)
    else:
        table = settled_table(r_table(source, options.encoding, notes), options, typing, notes)
    if table.frame.empty:
        raise no_rows()
    return table


def no_rows() -> CircumflexError:
    return CircumflexError("It is empty. Give a table with some rows.")


def settled_table(
    read: Labelled, options: ReadOptions, typing: Typing, notes: list[str]
) -> FileTable:
    """The table of a file that has its own types."""
    if not options.header or options.header_line or options.skipped:
        raise CircumflexError(
            f"It has its own column names, and no lines. Leave out {keyword('header', False)}, "
            f"{keyword('header_line')} and {keyword('skip_lines')}."
        )
    frame = read.settled(typing, notes)
    if typing.spelling.missing:
        frame.attrs[READING] = {"missing": sorted(typing.spelling.missing)}
    return FileTable(frame, notes)


def find_body(source: Source, options: ReadOptions, spelling: Spelling, notes: list[str]) -> Body:
    """The rows of a text file, a sheet, JSON or a database's table."""
    if has_records(source):
        if not options.header or options.header_line:
            raise CircumflexError(
                f"It has its own column names. Leave out {keyword('header', False)} and "
                f"{keyword('header_line')}."
            )
        names, rows = read_records(source, options.encoding, notes)
        return Body(partial(iter, [[rows]]), Header(0, names), options.skipped, notes)
    start_pass: Pass
    if source.head.startswith(WORKBOOKS):
        start_pass = partial(iter, [[sheet_rows(source, notes)]])
    else:
        encoding = delimited.find_encoding(source.stream, options.encoding, notes)
        if spelling.separator is None:
            start = next(delimited.stretches(source.stream, encoding), b"").decode()
            spelling.separator = find_separator(start, options.passes_over)
        start_pass = partial(delimited.text_rows, source.stream, encoding, spelling.separator)
    body = Body.of(start_pass, options.header, options.header_line, options.skipped, notes)
    # Between spaces, that is just how R writes a table.
    if body.header.lacks_a_name and spelling.separator != SPACES:
        notes.append(
            f"The header on line {body.header.line:,} has one name too few, so the first column "
            "is read as row names, as R writes them. If it is not, add the name that is lacking."
        )
    return body


def require_text_columns(typing: Typing, names: Iterable[str]) -> None:
    if absent := [name for name in typing.text if name not in names]:
        raise unknown("column", absent[0], names, f"for {keyword('text')}")


def _typed(body: Body, typing: Typing, notes: list[str]) -> FileTable:
    if not (parts := list(body)):
        raise no_rows()
    rows = Rows.joined(parts)
    del parts
    if (totals := totals_line(rows, [rows], notes)) is not None:
        rows = rows.where(rows.lines != totals)
    # For a model, the first rows settle the names, as they do when it reads a few at a time.
    judged = rows if typing.known is None else rows.first(GLANCE)
    positions, row_names = name_columns(body.header, judged)
    require_text_columns(typing, positions)
    empty = [name for name, at in positions.items() if is_empty(rows.columns[at])]
    if typing.known is not None:
        empty = [n for n in empty if n not in typing.known and not body.header.names[positions[n]]]
    elif named := [name for name in empty if body.header.names[positions[name]]]:
        notes.append(f"Left out for having no values: {listing(named)}.")
    index = None
    if row_names is not None:
        cells = Cells("", rows.columns[row_names], rows.lines)
        index = pd.Index(np.asarray(Typing(Spelling(case="keep")).typed([cells])[""]))
    left_out = set(empty)
    columns = typing.typed(
        Cells(name, rows.columns[at], rows.lines)
        for name, at in positions.items()
        if name not in left_out
    )
    frame = pd.DataFrame(columns, index, copy=False)
    frame.attrs[READING] = typing.spelling.for_the_model()
    return FileTable(frame, notes + typing.remarks.sentences(), typing.troubles)
