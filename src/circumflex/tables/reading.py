"""`read_table`: any table file, as people really save it."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, CircumflexWarning, listing, unknown
from circumflex.core.files import require_unpacked_size
from circumflex.core.method import Parameter
from circumflex.tables.encoding import READING, as_frame
from circumflex.tables.files import containers, delimited
from circumflex.tables.files.columns import Typing
from circumflex.tables.files.grid import Grid, find_table, without_totals
from circumflex.tables.files.spelling import Spelling

_MOST_NOTES = 10


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_table`."""

    sheet: str | int | None = None
    header_line: int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: str | Iterable[str] = ()
    text: str | Iterable[str] = ()
    case: str | None = None


@dataclass(frozen=True)
class Table:
    """What was read. A column in `troubles` was left as text, for the reason given there."""

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    troubles: dict[str, str] = field(default_factory=dict)

    def require(self, names: Iterable[str]) -> pd.DataFrame:
        """The table, if the columns that matter were read. Its notes become one warning."""
        for name in names:
            if name in self.troubles:
                raise CircumflexError(self.troubles[name])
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
    header_line: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    missing: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    case: str | None = None,
    like: Any = None,
) -> pd.DataFrame:
    """Read CSV, TSV, xlsx, xls, ods, Parquet, rds or rda, compressed or not.

    Separators, encodings, titles, decimal commas, currencies, per cents, dates and missing values
    are worked out. Where a file is ambiguous, the refusal names the option that settles it.

    Args:
        path: A path, a file opened for bytes, or `"-"` for standard input.
        sheet: A sheet's name or its number from 1; or the name of a data frame in an rda file.
        header_line: The line with the column names, counted from 1.
        separator: The character between cells.
        encoding: For text that is not in UTF-8, UTF-16 or Windows-1252.
        decimal: `"."` or `","`.
        day_first: Whether 01/02/2024 is in February.
        missing: More spellings of a missing value.
        text: Columns to read as labels.
        case: `"keep"` or `"merge"`, for labels that differ only in letter case.
        like: A trained model. Its columns are read with the types that they had in training.

    >>> import circumflex as cx, io
    >>> cx.read_table(io.BytesIO("zip;price\\n01234;1.250,50 €\\n".encode())).to_dict("list")
    {'zip': ['01234'], 'price': [1250.5]}
    """
    options = ReadOptions(
        sheet, header_line, separator, encoding, decimal, day_first, missing, text, case
    )
    if like is None:
        table = open_table(path, options)
    elif hasattr(like, "schema"):
        known = (*like.schema.needed, *like.schema.outcome_columns)
        table = open_table(path, options, known, like.schema.reading)
    else:
        raise CircumflexError(f"like= takes a trained model, not a {type(like).__name__}.")
    return table.require(table.troubles)


def open_table(
    path: Any,
    options: ReadOptions,
    known: Sequence[Column] | None = None,
    as_trained: Mapping[str, Any] | None = None,
) -> Table:
    """Read a file. With a model's `known` columns, the others stay text, just as they are."""
    trained = as_trained or {}
    typing = Typing(
        _spelling(options, trained),
        _listed(options.text),
        None if known is None else {column.name: column for column in known},
        trained.get("day_first"),
    )
    try:
        table = _read(containers.unpacked(_bytes(path)), options, typing)
        if table.frame.empty:
            raise CircumflexError("It is empty. Give a table with some rows.")
    except CircumflexError as error:
        name = "standard input" if path == "-" else f"'{getattr(path, 'name', 'the file')}'"
        name = f"'{path}'" if isinstance(path, str | Path) and path != "-" else name
        raise CircumflexError(f"Cannot read {name}. {error}") from error.__cause__
    return table


def _listed(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]


def _spelling(options: ReadOptions, trained: Mapping[str, Any]) -> Spelling:
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise CircumflexError(f"separator must be one character, or 'tab', not {separator!r}.")
    return Spelling(
        separator,
        Parameter("decimal", choices=(".", ",")).check(options.decimal),
        Parameter("day_first", kind=bool).check(options.day_first),
        Parameter("case", choices=("keep", "merge")).check(options.case or trained.get("case")),
        frozenset([*_listed(options.missing), *trained.get("missing", ())]),
        trained.get("sizes", {}),
    )


def _bytes(path: Any) -> bytes:
    if not hasattr(path, "read") and not isinstance(path, str | Path):
        raise CircumflexError(f"Give a path or an open file, not a {type(path).__name__}.")
    try:
        if isinstance(path, str | Path) and path != "-":
            file = Path(path).expanduser()
            require_unpacked_size(file.stat().st_size, "It", "Use fewer rows.")
            return file.read_bytes()
        content = (sys.stdin.buffer if isinstance(path, str) else path).read()
    except OSError as error:
        raise CircumflexError(f"{error.strerror}. Check the path.") from error
    return content.encode() if isinstance(content, str) else bytes(content)


def _read(raw: bytes, options: ReadOptions, typing: Typing) -> Table:
    notes, spelling = typing.notes, typing.spelling
    header_line = Parameter("header_line", kind=int, low=1).check(options.header_line)
    if raw.startswith(containers.R_DATA):
        return Table(as_frame(containers.r_table(raw, options.sheet, notes), "It"), notes)
    if raw.startswith(containers.WORKBOOKS):
        rows = containers.sheet_rows(raw, options.sheet, notes)
    elif options.sheet is not None:
        raise CircumflexError("It has no sheets. Leave out sheet=.")
    elif raw.startswith(containers.PARQUET):
        return Table(as_frame(containers.parquet_table(raw), "It"))
    else:
        content = delimited.decode(raw, options.encoding)
        spelling.separator = spelling.separator or delimited.find_separator(content)
        rows = delimited.text_rows(content, spelling.separator)
    return _typed(without_totals(find_table(rows, header_line), notes), typing)


def _typed(grid: Grid, typing: Typing) -> Table:
    for name in typing.text:
        if name not in grid.columns:
            raise unknown("column", name, grid.columns, "for text=")
    index = None
    if grid.row_names is not None:
        index = Typing(Spelling(case="keep")).typed({"": grid.row_names}, grid.lines)[""]
    frame = pd.DataFrame(typing.typed(grid.columns, grid.lines), index, copy=False)
    empty = [name for name, texts in grid.columns.items() if not texts.any()]
    if empty and typing.known is None:
        typing.notes.append(f"Left out for having no values: {listing(empty)}.")
        frame = frame.drop(columns=empty)
    spelling = typing.spelling
    orders = spelling.day_orders_seen if spelling.day_first is None else {spelling.day_first}
    frame.attrs[READING] = {
        "day_first": next(iter(orders)) if len(orders) == 1 else None,
        "missing": sorted(spelling.missing),
        "case": spelling.case,
    }
    return Table(frame, typing.notes, typing.troubles)
