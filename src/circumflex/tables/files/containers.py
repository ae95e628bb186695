"""Files that are not plain text: compressed ones, workbooks, Parquet and R's own."""

from __future__ import annotations

import bz2
import datetime
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError, listing, match_name
from circumflex.core.files import require_unpacked_size
from circumflex.core.limits import MAX_SHEET_CELLS, MAX_UNPACKED_BYTES
from circumflex.tables.files.grid import Row

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PARQUET = b"PAR1"
R_DATA = (b"X\n\0\0\0", b"RDX2\n", b"RDX3\n")

_PACKINGS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ\0": lzma}
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')


def unpacked(raw: bytes) -> bytes:
    for magic, library in _PACKINGS.items():
        if raw.startswith(magic):
            with _explained("compressed file"), library.open(io.BytesIO(raw)) as stream:
                # Seeking measures it without keeping it.
                require_unpacked_size(stream.seek(MAX_UNPACKED_BYTES + 1), "It", "Use fewer rows.")
                stream.seek(0)
                return bytes(stream.read())
    return raw


def sheet_rows(raw: bytes, sheet: str | int | None, notes: list[str]) -> Iterator[Row]:
    from python_calamine import CalamineWorkbook

    with _explained("workbook"):
        if raw.startswith(WORKBOOKS[0]):
            _require_modest(zipfile.ZipFile(io.BytesIO(raw)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        names = book.sheet_names
        # Each call parses the sheet, and most books have only one.
        cells_of = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))
        if sheet is None:
            names = [name for name in names if cells_of(name).height] or names
        rows = cells_of(_chosen(names, sheet, "sheet", notes)).to_python(skip_empty_area=False)
    return ((line, [_spelled(cell) for cell in cells]) for line, cells in enumerate(rows, start=1))


def parquet_table(raw: bytes) -> pd.DataFrame:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise CircumflexError(
            'Parquet needs the parquet extra. In a clone, run: pip install ".[parquet]"'
        ) from error
    with _explained("Parquet file"):
        file = parquet.ParquetFile(io.BytesIO(raw))
        facts = file.metadata
        stored = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        size = max(stored, 8 * facts.num_rows * facts.num_columns)
        require_unpacked_size(size, "It", "Use fewer rows.")
        return file.read(use_pandas_metadata=True).to_pandas()


def r_table(raw: bytes, sheet: str | int | None, notes: list[str]) -> pd.DataFrame:
    import rdata

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": _r_days, "POSIXct": _r_moments}
    single = raw.startswith(R_DATA[0])
    with _explained("R file"), warnings.catch_warnings(action="ignore"):
        parsed = rdata.parser.parse_data(raw, extension=".rds" if single else ".rda")
        found = rdata.conversion.convert(parsed, classes, default_encoding="utf_8")
    objects = {"table": found} if single else found
    tables = {str(name): each for name, each in objects.items() if isinstance(each, pd.DataFrame)}
    if not tables:
        raise CircumflexError("It holds no data frame. In R, save as.data.frame() of your table.")
    return tables[_chosen(list(tables), sheet, "data frame", notes)]


def _r_days(values: Any, attributes: Any) -> Any:
    return pd.to_datetime(pd.Series(values, dtype=float), unit="D").to_numpy()


def _r_moments(values: Any, attributes: Any) -> Any:
    zone = str(next(iter(attributes.get("tzone", [""])))) or "UTC"
    moments = pd.to_datetime(pd.Series(values, dtype=float), unit="s", utc=True)
    return moments.dt.tz_convert(zone).dt.tz_localize(None).to_numpy()


def _chosen(names: Sequence[str], given: str | int | None, kind: str, notes: list[str]) -> str:
    if given is None:
        if len(names) > 1:
            others = listing(names[1:])
            notes.append(f"Read the {kind} '{names[0]}'. For {others}, give sheet=.")
        return names[0]
    if str(given) not in names and str(given).isdigit() and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    return match_name(kind, str(given), names)


def _require_modest(archive: zipfile.ZipFile) -> None:
    """The reader makes room for every cell up to the furthest one, however empty."""
    require_unpacked_size(sum(entry.file_size for entry in archive.infolist()), "It")
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as part:
            corner = _DIMENSION.search(part.read(4096))
        if corner:
            width = sum((letter - 64) * 26**at for at, letter in enumerate(corner[1][::-1]))
            if width * int(corner[2]) > MAX_SHEET_CELLS:
                raise CircumflexError(
                    f"A sheet reaches the cell {corner[1].decode()}{int(corner[2])}, past the "
                    f"limit of {MAX_SHEET_CELLS:,} cells. Clear stray cells, or save it as CSV."
                )


def _spelled(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # One more digit, so that 1.234 is not taken for a number with a thousands mark.
        return text + "0" * ("e" not in text and len(text.partition(".")[2]) == 3)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


@contextmanager
def _explained(kind: str) -> Iterator[None]:
    try:
        yield
    except (CircumflexError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        # A reader written in Rust reports a damaged file with an error outside Exception.
        cause = " ".join(str(error).split())[:150] or type(error).__name__
        raise CircumflexError(
            f"It is not a whole, readable {kind} ({cause}). Save it again."
        ) from error
