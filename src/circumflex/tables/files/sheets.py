"""Workbooks, JSON and SQLite, as the text that a CSV file would hold.

None of them has one type to a column, so their cells are typed as those of a text file are.
"""

from __future__ import annotations

import datetime
import json
import re
import sqlite3
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa

from circumflex.core.errors import CircumflexError
from circumflex.core.files import require_unpacked_size
from circumflex.core.limits import MAX_SHEET_CELLS
from circumflex.tables.files import delimited
from circumflex.tables.files.cells import TEXT, Rows
from circumflex.tables.files.source import ZIP, Source, explained, no_rows

WORKBOOKS = (ZIP, b"\xd0\xcf\x11\xe0")

# The first and the last cell, each as its row and column from 0.
_Range = tuple[tuple[int, int], tuple[int, int]]

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
_CELL_WITH_VALUE = re.compile(rb'c [^<>]*?r="([A-Z]{1,3})(\d+)"[^<>]*(?<!/)>\s*<(?!/)')
_ODF = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_GLANCE = 30

SQLITE = b"SQLite format 3\0"

# With a comment or a Markdown fence above, it is refused as JSON rather than misread as text.
_ABOVE = rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?(\s|(//|#|```)[^\n]*+)*+"
_JSON = re.compile(_ABOVE + rb'(\[\s*(\{|\[|\]\s*$)|\{\s*")')
_SPACE = re.compile(r"\s*")
_TABLES = """
    SELECT name, type FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY type, rowid
"""


def sheet_rows(source: Source) -> Rows:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with explained("workbook"):
        archive = zipfile.ZipFile(source.rewound()) if source.head.startswith(ZIP) else None
        if archive is not None:
            _require_modest(archive)
        book = CalamineWorkbook.from_filelike(source.rewound())
        is_ods = archive is not None and "content.xml" in archive.namelist()
        # Each call parses the sheet.
        sheet_of = cache(partial(book.get_sheet_by_name, load_merged_cells=not is_ods))

        def by_preference() -> list[str]:
            grids = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            shown = [each.name for each in grids if each.visible == SheetVisibleEnum.Visible]
            names = [name for name in shown if sheet_of(name).height] or shown or book.sheet_names
            sizes = {name: sheet_of(name).height * sheet_of(name).width for name in names}
            first = _first_with_data(sizes, lambda name, most: sheet_of(name).to_python(nrows=most))
            return [first, *names]

        name = source.choose("sheet", book.sheet_names, by_preference)
        sheet = sheet_of(name)
        cells = sheet.to_python(skip_empty_area=False)
        merged = _ods_merges(archive, name) if archive and is_ods else sheet.merged_cell_ranges
        for each in merged:
            _fill(cells, each)
    return _as_rows(cells)


def has_records(source: Source) -> bool:
    # Without its zero bytes, the start of UTF-16 is that of UTF-8.
    return source.head.startswith(SQLITE) or bool(_JSON.match(source.head.replace(b"\0", b"")))


def read_records(source: Source) -> tuple[list[str], Rows]:
    """The names of the columns, and the rows."""
    if source.head.startswith(SQLITE):
        return _sqlite(source)
    text = delimited.whole_text(source)
    with explained("JSON file"):
        frame = pd.json_normalize(_json_rows(list(_json_values(text)), source))
    # A null in place of an object is a missing value in that object's columns.
    parents = {name[: dot.start()] for name in frame for dot in re.finditer(r"\.", name)}
    frame = frame.drop(columns=[name for name in parents & {*frame} if frame[name].isna().all()])
    return list(frame), _as_rows(frame.to_numpy(object, na_value="").tolist())


def _first_with_data(sizes: Mapping[str, int], top: Callable[[str, int], Iterable[Any]]) -> str:
    """The first table, unless it is a page of notes: smaller than another, and mostly words.

    `sizes` has the number of cells in each, and `top` gives so many of its first rows.
    """
    for name, size in sizes.items():
        rows = [row for row in top(name, _GLANCE) if any(cell != "" for cell in row)]
        n_with_figures = sum(not all(isinstance(cell, str | None) for cell in row) for row in rows)
        if n_with_figures > max(len(rows) / 2, 1) or size == max(sizes.values()):
            return name
    raise no_rows()


def _as_rows(cells: Sequence[Sequence[Any]]) -> Rows:
    columns = [pa.array(map(_spelled, column), TEXT) for column in zip(*cells, strict=True)]
    return Rows(columns, np.arange(1, len(cells) + 1))


def _fill(cells: list[list[Any]], merged: _Range) -> None:
    """A merged cell stands in each of its rows. Only in a row of data does it span columns."""
    (top, left), (bottom, right) = merged
    if top >= len(cells) or left >= len(cells[top]):
        return
    value = cells[top][left]
    for row in cells[top : bottom + 1]:
        beside = row[:left] + row[right + 1 :]
        is_data = isinstance(value, str) and not all(isinstance(cell, str) for cell in beside)
        for at in range(left, min(right + 1, len(row)) if is_data else left + 1):
            row[at] = value if row[at] == "" else row[at]


def _ods_merges(archive: zipfile.ZipFile, name: str) -> Iterator[_Range]:
    """calamine gives merged cells for every kind of workbook but this one."""
    content = archive.read("content.xml")
    if b"-spanned=" not in content:
        return

    def number(element: ElementTree.Element, what: str) -> int:
        return max(int(element.get(f"{_ODF}number-{what}", 1)), 1)

    tables = ElementTree.fromstring(content).iter(f"{_ODF}table")
    top = 0
    for row in next(t for t in tables if t.get(f"{_ODF}name") == name).iter(f"{_ODF}table-row"):
        left = 0
        for cell in row:
            height, width = number(cell, "rows-spanned"), number(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += number(cell, "columns-repeated")
        top += number(row, "rows-repeated")


def _require_modest(archive: zipfile.ZipFile) -> None:
    """The reader makes room for every cell up to the furthest one that has a value."""
    require_unpacked_size(sum(entry.file_size for entry in archive.infolist()), "It")
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as part:
            corner = _DIMENSION.search(part.read(4096))
        if corner and _column_number(corner[1]) * int(corner[2]) <= MAX_SHEET_CELLS:
            continue
        # The stated size also counts cells that have only a format.
        letters, height = b"A", 0
        for cell in _CELL_WITH_VALUE.finditer(archive.read(name)):
            letters = max(letters, cell[1], key=lambda each: (len(each), each))
            height = max(height, int(cell[2]))
        if _column_number(letters) * height > MAX_SHEET_CELLS:
            raise CircumflexError(
                f"A sheet reaches the cell {letters.decode()}{height}, past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Clear stray cells, or save it as CSV."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * int(26**at) for at, letter in enumerate(letters[::-1]))


def _spelled(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # One more digit, so that 1.234 is not taken for a number with a thousands mark.
        return f"{text}0" if "e" not in text and len(text.partition(".")[2]) == 3 else text
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell).strip()


def _json_values(text: str) -> Iterator[Any]:
    """The one value of JSON, or each of JSON Lines. Whole numbers keep all of their digits."""
    decoder, at = json.JSONDecoder(parse_int=str), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield value


def _json_rows(values: list[Any], source: Source) -> list[Any]:
    whole = values[0] if len(values) == 1 else values
    members = whole if isinstance(whole, dict) else {}
    if names := [name for name, each in members.items() if each and _are_objects(each)]:
        return list(members[source.choose("list", names, lambda: names)])
    source.require_no_sheet()
    if members and all(map(_is_column, members.values())):
        return list(pd.DataFrame(members).to_dict("records"))
    if not all(isinstance(each, list | dict) for each in members.values()):
        return [members]
    if not _are_objects(whole):
        raise CircumflexError(
            'It is JSON, but not a table. Give each row as an object, as in [{"age": 50}], which '
            'pandas writes with to_json(orient="records").'
        )
    return list(whole)


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _is_column(value: Any) -> bool:
    """A list of cells, or cells by the number of their row, as pandas writes them."""
    if isinstance(value, dict) and all(map(str.isdigit, value)):
        value = list(value.values())
    return isinstance(value, list) and not any(isinstance(each, list | dict) for each in value)


def _sqlite(source: Source) -> tuple[list[str], Rows]:
    with explained("SQLite database"), _database(source) as database:

        def select(what: str, table: str, most: int = -1) -> sqlite3.Cursor:
            quoted = table.replace('"', '""')
            return database.execute(f'SELECT {what} FROM "{quoted}" LIMIT {most}')

        def size(table: str) -> int:
            (n_rows,) = select("count(*)", table).fetchone()
            return int(n_rows) * len(select("*", table, 0).description)

        def by_preference() -> list[str]:
            sizes = {name: size(name) for name, kind in kinds.items() if kind == "table"}
            first = _first_with_data(sizes, lambda table, most: select("*", table, most))
            return [first, *(name for name in kinds if sizes.get(name, 1))]

        if not (kinds := dict(database.execute(_TABLES))):
            return [], _as_rows([])
        name = source.choose("table", list(kinds), by_preference)
        rows = select("*", name)
        return [column[0] for column in rows.description], _as_rows(rows.fetchall())


@contextmanager
def _database(source: Source) -> Iterator[sqlite3.Connection]:
    """Read-only, and from a copy, since even a reader may leave files beside a database.

    One that is in use has its latest rows in such a file, and so is read where it is.
    """
    with TemporaryDirectory() as folder:
        path = source.path.resolve() if source.path else None
        if not path or not any(Path(f"{path}-{end}").exists() for end in ("wal", "journal")):
            path = source.copied_to(Path(folder))
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield database
