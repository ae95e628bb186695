"""What kind of column a user's column is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.tables.frames import SparseTable
from circumflex.tables.moments import zone_of
from circumflex.tables.text import are_decimals, is_free_text, mixed_cells, spelled_column

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_VALUE_LABELS = "value label"
_DATES = {"date", "datetime", "datetime64", "period"}


def describe_columns(frame: pd.DataFrame) -> tuple[Column, ...]:
    """Each predictor's kind and levels. Text levels are sorted; categories keep their order."""
    if isinstance(frame, SparseTable):
        return tuple(Column(name, sources=(name,), held_as="sparse") for name in frame.columns)
    return tuple(
        Column(name, sources=(name,), held_as="" if dtype.kind == "f" else "integer")
        if is_plain_number(dtype)
        else _describe_predictor(frame[name])
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes, strict=True)
    )


def describe_column(values: pd.Series) -> Column:
    """The same for a column in any role. Free text is labels here, as an outcome's must be."""
    name = str(values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        every, codes = values.dtype.categories, values.array.codes
        used = every[np.bincount(codes[codes >= 0], minlength=len(every)) > 0]
        return Column(name, "category", _levels(used), bool(values.dtype.ordered), (name,))
    found = types.infer_dtype(values, skipna=True)
    if found == "boolean":
        return Column(name, "boolean", sources=(name,))
    if found.startswith("timedelta"):
        return Column(name, sources=(name,), held_as="duration")
    if found in _NUMBERS:
        return Column(name, sources=(name,), held_as="integer" if found == "integer" else "")
    if found in _DATES:
        return Column(name, "date", sources=(name,), zone=zone_of(values))
    if found != "string" and not all(map(types.is_scalar, values)):
        raise nested_cells(name)
    cells = values.unique()
    distinct = cells[pd.notna(cells)].tolist()
    labels = distinct if found == "string" else list(dict.fromkeys(map(level_key, distinct)))
    if are_decimals(name, labels):
        return Column(name, sources=(name,))
    words = [value for value in distinct if isinstance(value, str)]
    if 0 < len(words) < len(distinct) / 2:
        raise mixed_cells(name, words)
    return Column(name, "category", tuple(sorted(labels)), sources=(name,), held_as="text")


def level_key(label: Any) -> str:
    """One spelling for a label, so that 1, 1.0 and "1" are the same level."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def in_order_of_codes(labels: Sequence[str]) -> pd.CategoricalDtype:
    """The type of a column of a file's value labels, which come in rising order of their codes."""
    # The name of the categories marks it, since that outlasts a merge, a subset and a new name.
    return pd.CategoricalDtype(pd.Index(labels, name=_VALUE_LABELS))


def is_in_order_of_codes(values: pd.Series) -> bool:
    dtype = values.dtype
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.name == _VALUE_LABELS


def nested_cells(name: str) -> CircumflexError:
    return CircumflexError(
        f"The column '{name}' holds lists or other objects. Give one value per cell."
    )


def is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _describe_predictor(values: pd.Series) -> Column:
    column = describe_column(values)
    if column.held_as == "text" and (
        spelled := spelled_column(column.name, column.levels, int(values.count()))
    ):
        return spelled
    worded = column.levels and not column.ordered and all(isinstance(v, str) for v in column.levels)
    if worded and is_free_text(column.levels, int(values.count())):
        return Column(column.name, "text", sources=column.sources, held_as="text")
    return column


def _levels(categories: pd.Index) -> tuple[Any, ...]:
    return tuple(
        level if isinstance(level, str | int | float) else str(level)
        for level in categories.tolist()
    )
