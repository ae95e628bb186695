"""The cells of a workbook's sheet, as the text that a CSV file would hold."""

from __future__ import annotations

import datetime
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from circumflex.core.errors import CircumflexError
from circumflex.core.files import require_unpacked_size
from circumflex.core.limits import MAX_SHEET_CELLS
from circumflex.tables.files.rows import TEXT, Rows
from circumflex.tables.files.source import ZIP, Source, chosen, explained, note_on_choice

WORKBOOKS = (ZIP, b"\xd0\xcf\x11\xe0")

# The first and the last cell, each as its row and column from 0.
_Range = tuple[tuple[int, int], tuple[int, int]]

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
_CELL_WITH_VALUE = re.compile(rb'c [^<>]*?r="([A-Z]{1,3})(\d+)"[^<>]*(?<!/)>\s*<(?!/)')
_ODF = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_GLANCE = 30


def sheet_rows(source: Source, notes: list[str]) -> Rows:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with explained("workbook"):
        archive = zipfile.ZipFile(source.rewound()) if source.head.startswith(ZIP) else None
        if archive is not None:
            _require_modest(archive)
        book = CalamineWorkbook.from_filelike(source.rewound())
        is_ods = archive is not None and "content.xml" in archive.namelist()
        # Each call parses the sheet.
        sheet_of = cache(partial(book.get_sheet_by_name, load_merged_cells=not is_ods))
        if source.sheet is None:
            grids = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            shown = [each.name for each in grids if each.visible == SheetVisibleEnum.Visible]
            names = [name for name in shown if sheet_of(name).height] or shown or book.sheet_names
            sizes = {name: sheet_of(name).height * sheet_of(name).width for name in names}
            name = first_with_data(sizes, lambda name, most: sheet_of(name).to_python(nrows=most))
            notes += note_on_choice("sheet", name, names)
        else:
            name = chosen(book.sheet_names, source.sheet, "sheet")
        sheet = sheet_of(name)
        cells = sheet.to_python(skip_empty_area=False)
        merged = _ods_merges(archive, name) if archive and is_ods else sheet.merged_cell_ranges
        for each in merged:
            _fill(cells, each)
    return as_rows(cells)


def first_with_data(sizes: Mapping[str, int], top: Callable[[str, int], Iterable[Any]]) -> str:
    """The first table, unless it is a page of notes: smaller than another, and mostly words.

    `sizes` has the number of cells in each, and `top` gives so many of its first rows.
    """
    for name, size in sizes.items():
        rows = [row for row in top(name, _GLANCE) if any(cell != "" for cell in row)]
        n_with_figures = sum(not all(isinstance(cell, str | None) for cell in row) for row in rows)
        if n_with_figures > max(len(rows) / 2, 1) or size == max(sizes.values()):
            return name
    raise CircumflexError("It is empty. Give a table with some rows.")


def as_rows(cells: Sequence[Sequence[Any]]) -> Rows:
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
        return text + "0" * ("e" not in text and len(text.partition(".")[2]) == 3)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell).strip()
