"""`read_table`: any table file, as people really save it, whole or a few rows at a time."""

from __future__ import annotations

import io
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import circumflex
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, CircumflexWarning, keyword, listing
from circumflex.core.method import Parameter
from circumflex.tables.encoding import READING
from circumflex.tables.files import delimited, formats
from circumflex.tables.files.cells import GLANCE, Pass, Rows, Spelling, is_empty
from circumflex.tables.files.columns import Merge, Typing, as_text, merge_note
from circumflex.tables.files.header import Body, Header, name_columns, totals_line
from circumflex.tables.files.numbers import SIZE_SAMPLE
from circumflex.tables.files.r_data import R_DATA, r_table
from circumflex.tables.files.sheets import WORKBOOKS, has_records, read_records, sheet_rows
from circumflex.tables.files.source import Source, no_rows, opened

_MOST_NOTES = 10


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
    elif isinstance(like, circumflex.TrainedModel):
        schema = like._shipped.schema
        roles = schema.read_as(*schema.roles)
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
    with _reader(path, options, options.typing(known, as_trained)) as reader:
        return reader.whole()


def read_chunks(
    path: Any,
    options: ReadOptions,
    known: Sequence[Column | str],
    as_trained: Mapping[str, Any] | None,
    kept: Collection[str] | None = (),
) -> Iterator[FileTable]:
    """A file's rows for a model, a few at a time, each with the notes up to its end.

    Text and Parquet come in chunks, and other files whole. `kept` names more columns to read, or
    is None for all of them.
    """
    with _reader(path, options, options.typing(known, as_trained)) as reader:
        if reader.source.head.startswith(formats.PARQUET):
            yield from reader.parquet_chunks(kept)
        elif reader.typed_format is None:
            yield from reader.text_chunks()
        else:
            yield reader.whole()


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


class UnreadableFile(CircumflexError):
    """Another of its `sheets` may be readable."""

    def __init__(self, message: str, sheets: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sheets = sheets


@dataclass(frozen=True)
class FileTable:
    """What was read. A column in `troubles` was left as text, for the reason given there.

    In a chunk that `is_text`, so are the row names and the columns that the model does not use.
    """

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    troubles: dict[str, str] = field(default_factory=dict)
    is_text: bool = False
    #: What `sheet` may be, if the file has any.
    sheets: Sequence[str] = ()

    def readable(self, names: Iterable[str]) -> pd.DataFrame:
        """The table, if the columns that matter were read."""
        for name in names:
            if name in self.troubles:
                raise CircumflexError(self.troubles[name])
        return self.frame

    def require(self, names: Iterable[str]) -> pd.DataFrame:
        """As `readable`, and the notes become one warning."""
        self.readable(names)
        shown = self.notes[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            shown.append(f"And {len(self.notes) - _MOST_NOTES:,} more.")
        if shown:
            warnings.warn("\n".join(shown), CircumflexWarning, 3)
        return self.frame


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_table`."""

    sheet: str | int | None = None
    header: bool = True
    header_line: int | None = None
    skip_lines: int | Iterable[int] = ()
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: str | Iterable[str] = ()
    labels: str | Iterable[str] = ()
    text: str | Iterable[str] = ()
    case: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool):
            raise CircumflexError(
                f"header is True or False, not {self.header!r}. Give {keyword('header', False)} "
                f"for a file with no column names, or {keyword('header_line')} for the line that "
                "has them."
            )
        Parameter("header_line", kind=int, low=1).check(self.header_line)
        if self.header_line is not None and not self.header:
            raise CircumflexError(
                f"{keyword('header', False)} says that no line has the column names, so leave out "
                f"{keyword('header_line')}. To pass over a title, give {keyword('skip_lines')}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise CircumflexError(
                f"Unknown encoding '{self.encoding}'. Give one such as "
                f"{keyword('encoding', 'cp1250')}."
            ) from None
        if self.header_line in self.skipped:
            raise CircumflexError(
                f"{keyword('skip_lines')} holds the header's line. Give each its own lines."
            )

    @cached_property
    def skipped(self) -> frozenset[int]:
        line = Parameter("skip_lines", 1, kind=int, low=1)
        return frozenset(map(line.check, _listed(self.skip_lines)))

    def passes_over(self, line: int) -> bool:
        return line in self.skipped or line < (self.header_line or 1)

    def typing(
        self, known: Sequence[Column | str] | None, trained: Mapping[str, Any] | None
    ) -> Typing:
        """How to type the columns, for a model that has these and keeps this of its own file."""
        trained = trained or {}
        missing, labels = (frozenset(map(str, _listed(w))) for w in (self.missing, self.labels))
        if both := missing & labels:
            raise CircumflexError(
                f"{listing(both)} is in both {keyword('missing')} and {keyword('labels')}. Choose "
                "one."
            )
        spelling = Spelling(
            delimited.read_separator(self.separator),
            Parameter("decimal", choices=(".", ",")).check(self.decimal),
            Parameter("day_first", kind=bool).check(self.day_first),
            Parameter("case", choices=("keep", "merge")).check(self.case or trained.get("case")),
            missing.union(trained.get("missing", ())) - labels,
            labels.union(trained.get("labels", ())) - missing,
            trained.get("sizes", {}),
            trained.get("day_first"),
            trained.get("durations", {}),
        )
        pairs = ((c, None) if isinstance(c, str) else (c.name, c) for c in known or ())
        columns = None if known is None else dict(pairs)
        return Typing(spelling, list(map(str, _listed(self.text))), columns)


@contextmanager
def _reader(path: Any, options: ReadOptions, typing: Typing) -> Iterator[_FileReader]:
    """It says in each refusal which file that is about."""
    sheets: list[str] = []
    try:
        with opened(path, options.sheet, options.encoding, sheets) as source:
            yield _FileReader(source, options, typing)
    except CircumflexError as error:
        name = path if isinstance(path, str | Path) else getattr(path, "name", "the file")
        subject = "standard input" if name == "-" else f"'{name}'"
        raise UnreadableFile(f"Cannot read {subject}. {error.marked}", sheets) from error.__cause__


class _FileReader:
    """Reads an open file. Unless it has a `typed_format`, its cells are typed from their text."""

    def __init__(self, source: Source, options: ReadOptions, typing: Typing) -> None:
        self.source, self.options, self.typing = source, options, typing
        self.notes = source.notes
        self.is_sheet = source.head.startswith(WORKBOOKS) or has_records(source)
        self.typed_format = r_table if R_DATA.match(source.head) else formats.reader_for(source)
        if not self.is_sheet and self.typed_format is not r_table:
            source.require_no_sheet()

    def whole(self) -> FileTable:
        self.source.require_modest()
        if self.typed_format is None:
            table = self._from_text()
        else:
            table = self._from_typed(self.typed_format(self.source), self.notes)
        if table.frame.empty:
            raise no_rows()
        return replace(table, sheets=self.source.sheets)

    def parquet_chunks(self, kept: Collection[str] | None) -> Iterator[FileTable]:
        frame = None
        wanted = () if kept is None else {*(self.typing.known or ()), *self.typing.text, *kept}
        for frame in formats.parquet_batches(self.source, wanted):
            yield self._from_typed(formats.TypedTable(frame), [])
        if frame is None:
            raise no_rows()

    def text_chunks(self) -> Iterator[FileTable]:
        """Each is read just as it would be in the whole file.

        How a column is read can hang on any of its cells: one `13/02/2024` puts the day first. So
        a first pass keeps the rows that decide such things, and each chunk is typed with them.
        """
        if self.is_sheet:
            self.source.require_modest()
        body = self._body()
        deciding, end = self._deciding_rows(body)
        totals = totals_line(end, body, self.notes)
        deciding = deciding.where(deciding.lines != totals)
        positions, row_names = name_columns(body.header, deciding.first(GLANCE))
        self.typing.require_text_columns(positions)
        merges: Counter[Merge] = Counter()
        for rows in (rows.where(rows.lines != totals) for rows in body):
            if not len(rows):
                continue
            first, last = rows.lines[[0, -1]]
            before = deciding.where(deciding.lines < first)
            after = deciding.where(deciding.lines > last)
            together, typing = Rows.joined([before, rows, after]), self.typing.fresh()
            frame = pd.DataFrame(typing.typed(together.cells(positions)), copy=False)
            frame = frame.iloc[len(before) : len(before) + len(rows)].reset_index(drop=True)
            if row_names is not None:
                frame.index = pd.Index(as_text(rows.columns[row_names]))
            for merge, lines in typing.remarks.merges.items():
                merges[merge] += int(((lines >= first) & (lines <= last)).sum())
            notes = self.notes + [merge_note(*each) for each in merges.items()]
            yield FileTable(frame, notes, typing.troubles, is_text=True)

    def _deciding_rows(self, body: Body) -> tuple[Rows, Rows]:
        """The first few rows of each kind that bears on the reading; and the file's last rows."""
        deciding = end = None
        for end in body:
            rows = end if deciding is None else Rows.joined([deciding, end])
            positions, _ = name_columns(body.header, rows.first(GLANCE))
            decides = np.arange(len(rows)) < GLANCE
            for kinds in map(self.typing.fresh().kinds, rows.cells(positions)):
                for kind in () if kinds is None else np.unique(kinds):
                    decides[np.flatnonzero(kinds == kind)[:SIZE_SAMPLE]] = True
            deciding = rows.take(np.flatnonzero(decides))
        if deciding is None or end is None:
            raise no_rows()
        return deciding, end

    def _from_typed(self, read: formats.TypedTable, notes: list[str]) -> FileTable:
        options, spelling = self.options, self.typing.spelling
        if not options.header or options.header_line or options.skipped:
            raise CircumflexError(
                f"It has its own column names, and no lines. Leave out {keyword('header', False)}, "
                f"{keyword('header_line')} and {keyword('skip_lines')}."
            )
        frame = read.settled(self.typing, notes)
        if spelling.missing:
            frame.attrs[READING] = {"missing": sorted(spelling.missing)}
        return FileTable(frame, notes)

    def _from_text(self) -> FileTable:
        body, typing = self._body(), self.typing
        if not (parts := list(body)):
            raise no_rows()
        rows = Rows.joined(parts)
        del parts
        if (totals := totals_line(rows, [rows], self.notes)) is not None:
            rows = rows.where(rows.lines != totals)
        # For a model, the first rows settle the names, as they do when it reads a few at a time.
        judged = rows if typing.known is None else rows.first(GLANCE)
        positions, row_names = name_columns(body.header, judged)
        typing.require_text_columns(positions)
        empty = [name for name, at in positions.items() if is_empty(rows.columns[at])]
        named = [name for name in empty if body.header.names[positions[name]]]
        left_out = set(empty)
        if typing.known is not None:
            left_out -= {*named, *typing.known}
        elif named:
            self.notes.append(f"Left out for having no values: {listing(named)}.")
        index = None
        if row_names is not None:
            labels = Typing(Spelling(case="keep")).typed(rows.cells({"": row_names}))
            index = pd.Index(np.asarray(labels[""]))
        positions = {name: at for name, at in positions.items() if name not in left_out}
        frame = pd.DataFrame(typing.typed(rows.cells(positions)), index, copy=False)
        frame.attrs[READING] = typing.spelling.for_the_model()
        return FileTable(frame, self.notes + typing.remarks.sentences(), typing.troubles)

    def _body(self) -> Body:
        """The rows of a text file, a sheet, JSON or a database's table."""
        source, options, notes = self.source, self.options, self.notes
        spelling = self.typing.spelling
        if has_records(source):
            if not options.header or options.header_line:
                raise CircumflexError(
                    f"It has its own column names. Leave out {keyword('header', False)} and "
                    f"{keyword('header_line')}."
                )
            names, rows = read_records(source)
            return Body(partial(iter, [[rows]]), Header(0, names), options.skipped, notes)
        start_pass: Pass
        if self.is_sheet:
            start_pass = partial(iter, [[sheet_rows(source)]])
        else:
            encoding = delimited.find_encoding(source.stream, source.encoding, notes)
            if spelling.separator is None:
                start = next(delimited.stretches(source.stream, encoding), b"").decode()
                spelling.separator = delimited.find_separator(start, options.passes_over)
            start_pass = partial(delimited.text_rows, source.stream, encoding, spelling.separator)
        body = Body.of(start_pass, options.header, options.header_line, options.skipped, notes)
        # Between spaces, that is just how R writes a table.
        if body.header.lacks_a_name and spelling.separator != delimited.SPACES:
            notes.append(
                f"The header on line {body.header.line:,} has one name too few, so the first "
                "column is read as row names, as R writes them. If it is not, add the name that is "
                "lacking."
            )
        return body
