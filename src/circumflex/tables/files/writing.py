"""Writing a table that a spreadsheet will open."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike, replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_OTHER_KINDS = (".xlsx", ".xls", ".ods", ".parquet", ".rds", ".rda", ".gz", ".json")


def check_table_output(path: PathLike) -> None:
    if Path(path).suffix.lower() in _OTHER_KINDS:
        raise CircumflexError(
            f"Cannot write '{path}': tables are written as text. Name it .csv or .tsv, which any "
            "spreadsheet opens."
        )


def table_text(table: pd.DataFrame, separator: str = ",") -> str:
    """CSV in which text that a spreadsheet would run as a formula follows an apostrophe."""
    safe = table.apply(
        lambda column: column if column.dtype.kind in "iufbM" else column.map(_inert)
    )
    header = [str(_inert(name)) for name in table.columns]
    return str(safe.to_csv(sep=separator, index=False, header=header, lineterminator="\n"))


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    text = table_text(table, "\t" if Path(path).suffix.lower() == ".tsv" else ",")
    with replacing(path) as file:
        # Excel reads accents rightly only after a byte order mark.
        file.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _inert(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell
