"""Writing a table, a few rows at a time, as CSV, Parquet or xlsx."""

from __future__ import annotations

import codecs
import datetime
import itertools
import math
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.errors import CircumflexError, CircumflexWarning, count, listing
from circumflex.core.files import PathLike, replacing
from circumflex.tables.files.numbers import PLAIN_NUMBER
from circumflex.tables.frames import as_frame

_FORMULA = r"^ *[-=+@\t\n]"
_NUMBER = f"^{PLAIN_NUMBER.pattern}$"
_WHOLE = r"0|-?[1-9][0-9]{0,14}"
# Text that is a number which gives the same text back, and so still joins.
_NUMBERS_IN_TEXT = {
    pa.int64(): f"^({_WHOLE})$",
    pa.float64(): rf"^({_WHOLE}|-?(0|[1-9][0-9]{{0,8}})\.([0-9]{{0,5}}[1-9]|0))$",
}
_OTHER_KINDS = re.compile(r"\.(xls|ods|rds|rda|rdata|json|arff|dta|sav|gz|bz2|xz|zip|feather)")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
#: In characters: the widest column of a sheet, and the room for indents and a filter button.
_WIDEST, _MARGINS = 80, 5
_HEADING = {"bold": True, "bottom": 1, "bg_color": "#EEF2F6"}
_MOST_DECIMALS = 6
#: The names of the columns of probabilities, which a sheet shows as percentages.
CHANCES = re.compile("probability_|survival_|risk_")


def write_table(table: Any, path: PathLike) -> None:
    """Write a .csv, .tsv, .parquet or .xlsx file, as the commands do.

    A workbook has a frozen header with filters, and widths and number formats that suit its
    columns. No spreadsheet will run any text as a formula. Row labels come first, unless they are
    a plain range.

    >>> import circumflex as cx, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "calls.xlsx")
    >>> cx.write_table({"name": ["=A1"], "calls": [7]}, path)
    >>> cx.read_table(path).to_dict("records")
    [{'name': '=A1', 'calls': 7}]
    """
    check_table_output(path)
    with TemporaryFile() as scratch:
        spool = Spool(scratch, Path(path))
        spool.add(with_row_labels(as_frame(table)))
        spool.write()


def with_row_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """With its index as the first columns, unless that is a range without a name."""
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return frame
    names: list[str] = []
    for level in frame.index.names:
        name = "row" if level is None else str(level)
        while name in frame or name in names:
            name += "_"
        names.append(name)
    return frame.reset_index(names=names)


class Spool:
    """A table's parts, kept in a `file` until the last of them has settled each column's type.

    They are bound for the `path`, or else for standard output.
    """

    def __init__(self, file: IO[bytes], path: Path | None) -> None:
        self._path, self._suffix = path, path.suffix.lower() if path else ""
        self.n_rows, self.is_ascii = 0, True
        self._file, self._n_parts = file, 0
        self._schema = pa.schema([])
        self._narrower: dict[str, list[pa.DataType]] = {}

    def add(self, frame: pd.DataFrame, untyped: Collection[str] = ()) -> None:
        """The `untyped` columns are a file's own text, which may prove to be plain numbers."""
        n_rows, n_columns = self.n_rows + len(frame), frame.shape[1]
        if self._suffix == ".xlsx" and (n_rows > _SHEET_ROWS or n_columns > _SHEET_COLUMNS):
            raise CircumflexError(
                f"Cannot write '{self._path}': a sheet holds {_SHEET_ROWS:,} rows and "
                f"{_SHEET_COLUMNS:,} columns at most. Name it .csv or .parquet."
            )
        part = pa.table({name: _plain(values) for name, values in frame.items()})
        self._schema = pa.unify_schemas([self._schema, part.schema], promote_options="permissive")
        for name, values in zip(part.column_names, part.columns, strict=True):
            if name in untyped:
                self._narrower.setdefault(name, [*_NUMBERS_IN_TEXT])
            elif pa.types.is_timestamp(values.type):
                days = [] if values.type.tz else [pa.date32()]
                self._narrower.setdefault(name, [*days, pa.timestamp("s", values.type.tz)])
            if name in self._narrower:
                self._narrower[name] = [t for t in self._narrower[name] if _fits(values, t)]
            is_plain = not _is_text(values) or _all(pc.string_is_ascii(values))
            self.is_ascii &= is_plain and name.isascii()
        pickle.dump(part, self._file)
        self.n_rows, self._n_parts = n_rows, self._n_parts + 1

    def write(self) -> None:
        if self._path is None:
            sys.stdout.flush()
            _write_text(self._parts(with_numbers=False), sys.stdout.buffer, ",")
            return
        with replacing(self._path) as file:
            if self._suffix in _WRITERS:
                _WRITERS[self._suffix](self._parts(with_numbers=True), file)
            else:
                # Excel reads accents rightly only after a byte order mark.
                file.write(b"" if self.is_ascii else codecs.BOM_UTF8)
                separator = "\t" if self._suffix == ".tsv" else ","
                _write_text(self._parts(with_numbers=False), file, separator)

    def _parts(self, with_numbers: bool) -> Iterator[pa.Table]:
        """Each part, with the types of the whole."""
        narrowest = {name: types[0] for name, types in self._narrower.items() if types}
        if not with_numbers:
            narrowest = {name: t for name, t in narrowest.items() if t not in _NUMBERS_IN_TEXT}
        schema = pa.schema([(f.name, narrowest.get(f.name, f.type)) for f in self._schema])
        self._file.seek(0)
        for _ in range(self._n_parts):
            yield pickle.load(self._file).cast(schema, safe=False)


def check_table_output(path: PathLike) -> None:
    if _OTHER_KINDS.fullmatch(Path(path).suffix.lower()):
        raise CircumflexError(f"Cannot write '{path}'. Name it .csv, .tsv, .parquet or .xlsx.")


def _write_text(parts: Iterable[pa.Table], file: IO[bytes], separator: str) -> None:
    """UTF-8, in which text that a spreadsheet would run as a formula follows an apostrophe."""
    marked: dict[str, int] = {}

    def inert(name: str, values: Any) -> Any:
        if pa.types.is_timestamp(values.type) or pa.types.is_duration(values.type):
            return _times_as_text(values)
        if not _is_text(values):
            return values
        # Python's csv puts no quotes around a bare carriage return, and so it would end the row.
        values = pc.replace_substring_regex(values, r"\r\n?", "\n")
        risky = pc.and_not(*(pc.match_substring_regex(values, p) for p in (_FORMULA, _NUMBER)))
        if n_risky := pc.sum(risky).as_py():
            marked[name] = marked.get(name, 0) + n_risky
            return pc.if_else(risky, pc.utf8_replace_slice(values, 0, 0, "'"), values)
        return values

    for at, part in enumerate(parts):
        names = part.column_names
        header = False if at else [inert(name, pa.array([name]))[0].as_py() for name in names]
        frame = pa.table({name: inert(name, part[name]) for name in names})
        text = frame.to_pandas(integer_object_nulls=True, use_threads=False).to_csv(
            sep=separator, index=False, header=header, lineterminator="\n"
        )
        file.write(text.encode())
    if marked:
        warnings.warn(
            f"An apostrophe was put before {count(sum(marked.values()), 'cell')} in "
            f"{listing(marked)}, so that no spreadsheet runs one as a formula. For the text as it "
            "is, write a .parquet or .xlsx file.",
            CircumflexWarning,
            stacklevel=2,
        )


def _write_parquet(parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    from pyarrow import parquet

    parts = iter(parts)
    first = next(parts)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _write_workbook(parts: Iterable[pa.Table], file: IO[bytes]) -> None:
    """With a header that stays in view and filters. The first part settles formats and widths."""
    import xlsxwriter

    parts = iter(parts)
    first = next(parts)
    with TemporaryDirectory() as folder:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder})
        sheet, row, formats = book.add_worksheet(), 0, []
        for at, name in enumerate(first.column_names):
            form, width = _look(name, first[name])
            # On the right, the indent keeps a heading clear of its filter button.
            side = (
                {"align": "left", "indent": 1} if form == "@" else {"align": "right", "indent": 2}
            )
            formats.append(book.add_format({"num_format": form, **side}))
            sheet.set_column(at, at, min(max(width, len(name)), _WIDEST) + _MARGINS)
            _write_string(sheet, 0, at, name, book.add_format(_HEADING | side))
        for part in itertools.chain([first], parts):
            columns = [_sheet_cells(name, part[name]) for name in part.column_names]
            for cells in zip(*columns, strict=True):
                row += 1
                for at, cell in enumerate(cells):
                    if isinstance(cell, str):
                        _write_string(sheet, row, at, cell, formats[at])
                    elif cell is not None:
                        sheet.write(row, at, cell, formats[at])
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row, max(first.num_columns - 1, 0))
        sheet.repeat_rows(0)
        book.close()


def _write_string(sheet: Any, row: int, column: int, text: str, form: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take it for its own markup, and put it in the file unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], form)
    else:
        sheet.write_string(row, column, text, form)


def _look(name: str, values: Any) -> tuple[str, int]:
    """A column's number format, and how many characters its cells take."""
    kind = values.type
    if _is_text(values):
        return "@", pc.max(pc.utf8_length(values)).as_py() or 0
    if pa.types.is_date(kind):
        return "yyyy-mm-dd", 10
    if pa.types.is_timestamp(kind):
        return "yyyy-mm-dd hh:mm:ss", 25 if kind.tz else 19
    if pa.types.is_duration(kind):
        return "[h]:mm:ss", 10
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return "General", 10
    sizes = np.abs(values.to_numpy().astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    n_digits = len(f"{sizes.max(initial=0):,.0f}") + 1
    if pa.types.is_integer(kind):
        return "0", n_digits
    if not len(sizes) or np.array_equal(sizes, sizes.round()):
        return "General", min(n_digits, 12)
    # Three digits of a middling value. Numbers that were typed with few decimals keep them all.
    decimals = max(2 - math.floor(math.log10(np.median(sizes))), 2)
    if CHANCES.match(name) and sizes.max() <= 1:
        return f"0.{'0' * min(max(decimals - 3, 1), 3)}%", 8
    typed = (n for n in range(1, _MOST_DECIMALS + 1) if np.array_equal(sizes, sizes.round(n)))
    if (decimals := next(typed, decimals)) > _MOST_DECIMALS:
        return "0.00E+00", 9
    return f"#,##0.{'0' * decimals}", n_digits + decimals + 1


def _sheet_cells(name: str, values: Any) -> list[Any]:
    """What a sheet cannot hold exactly is text: a zone, an early date, a 16-digit number."""
    if pa.types.is_timestamp(values.type):
        values = _times_as_text(values) if values.type.tz else values.cast("timestamp[us]", False)
    elif pa.types.is_duration(values.type):
        values = values.cast("duration[us]", safe=False)
    elif _is_text(values) and (pc.max(pc.utf8_length(values)).as_py() or 0) > _CELL_CHARACTERS:
        raise CircumflexError(
            f"The column '{name}' has text past a sheet's limit of {_CELL_CHARACTERS:,} "
            "characters in a cell. Write a .csv or .parquet file."
        )
    return [cell if _suits_a_sheet(cell) else str(cell) for cell in values.to_pylist()]


def _suits_a_sheet(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, datetime.date):
        return cell.year > 1900
    if isinstance(cell, int):
        return abs(cell) < 10**15
    return cell is None or isinstance(cell, datetime.timedelta)


def _times_as_text(values: Any) -> Any:
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.string())
    return pa.array([None if span is None else str(span) for span in values.to_pylist()], "string")


def _plain(values: pd.Series) -> Any:
    if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
        values = values.astype(object).map(str, "ignore")
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Such as the pairs of an index with two levels.
        array = pa.array(values.map(str, "ignore"), from_pandas=True)
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    return array.cast(pa.string()) if _is_text(array) else array


def _is_text(values: Any) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def _all(truths: Any) -> bool:
    return bool(pc.all(truths, min_count=0).as_py())


def _fits(values: Any, narrower: pa.DataType) -> bool:
    if values.null_count == len(values):
        return True
    if narrower in _NUMBERS_IN_TEXT:
        return _all(pc.match_substring_regex(values, _NUMBERS_IN_TEXT[narrower]))
    return _all(pc.equal(values.cast(narrower, safe=False).cast(values.type), values))


_WRITERS: dict[str, Callable[[Iterable[pa.Table], IO[bytes]], None]] = {
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
