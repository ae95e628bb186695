"""Users' tables become a `Dataset` here, once, and a `Dataset` a table again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.method import sort_key
from circumflex.tables.column_types import (
    describe_column,
    describe_columns,
    is_plain_number,
    level_key,
    nested_cells,
)
from circumflex.tables.files.cells import spells_missing
from circumflex.tables.frames import SparseTable, require_columns
from circumflex.tables.moments import clock_days, from_days
from circumflex.tables.text import read_spelled

#: The key in a table's `attrs` under which it says how its file was read.
READING = "circumflex"

_TRUTHS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_LARGEST_INTEGER = 2**53
_NO_ROWS = Dataset(np.empty((0, 0)), ())

_GLANCE = 51
_DOUBLE_ROUNDING = 256 * float(np.finfo(np.float64).eps)
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_LARGEST_RESIDUE, _BITS_OF_A_RESIDUE = 1e-9, 8


def encode(frame: pd.DataFrame, columns: Sequence[Column] | None = None) -> Dataset:
    """The table as numbers, typed by its own contents or by the `columns` of a training table.

    A label that `columns` does not know gets a code after the levels, and joins `other_labels`.
    With `columns`, the table may be one row as a dict of cells.
    """
    if columns is None:
        return encode_for_training(frame, describe_columns(frame))
    names = [column.name for column in columns]
    require_columns(frame, names)
    if isinstance(frame, SparseTable):
        if _were_sparse(columns):
            return _NO_ROWS.with_x(frame[names].matrix, columns)
        frame = pd.DataFrame(frame[names].matrix.toarray(), columns=names)
    if isinstance(frame, Mapping):
        data = _encode_record(frame, columns)
    elif len(frame) == 1:
        cells = frame.to_numpy(object)[0]
        data = _encode_record(dict(zip(frame.columns.tolist(), cells, strict=True)), columns)
    else:
        data = _encode_table(frame if frame.columns.tolist() == names else frame[names], columns)
    return data.with_x(SparseTable.of(data.x).matrix) if _were_sparse(columns) else data


def encode_for_training(frame: pd.DataFrame, columns: Sequence[Column]) -> Dataset:
    """`encode`, for rows that will be learned from."""
    data = encode(frame, columns)
    if not data.is_sparse:
        _even_out_rounding(data.x)
    return data


def column_like(column: Column, frame: pd.DataFrame) -> Column:
    """A training table's `column`, for a refit to `frame`. Levels keep their order, and new ones
    follow, unless the frame has them in an order of its own.
    """
    if not column.is_category:
        return column
    values = frame[column.name]
    codes, others = _encode_labels(values, column)
    if others and column.ordered and (own := describe_column(values)).ordered:
        return replace(column, levels=own.levels)
    present = np.unique(codes[codes < len(column.levels)]).astype(np.intp)
    levels = (*(column.levels[code] for code in present), *sorted(others, key=sort_key))
    return replace(column, levels=levels)


def encode_column(values: pd.Series, column: Column) -> Floats:
    """One column as floats, read as the `column` that it was. Unknown labels are missing."""
    if not column.is_numeric:
        codes = _encode_labels(values, column)[0]
        return np.where(codes < len(column.levels), codes, np.nan)
    if column.kind == "boolean":
        positions, distinct = pd.factorize(values)
        truths = [_TRUTHS.get(level_key(label).lower(), np.nan) for label in distinct]
        return np.asarray(np.array([*truths, np.nan])[positions])
    if values.isna().all():
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    numbers, unread = read_numbers(values, column)
    if unread.any():
        raise CircumflexError(
            f"The column '{column.name}' held {column.kind}s in training, but here it holds "
            f"{listing(values[unread].unique(), 3)}. Correct those cells, or leave them empty."
        )
    return numbers


def read_numbers(values: pd.Series, column: Column) -> tuple[Floats, Bools]:
    """Numbers or dates as floats, and which cells are neither that nor a missing value."""
    is_spelled = column.held_as.startswith("text") and types.infer_dtype(values) == "string"
    read = read_spelled(values, column) if is_spelled else values
    numbers = clock_days(read, column.zone) if column.kind == "date" else _numbers(read)
    unread = np.isnan(numbers) & values.notna().to_numpy()
    if unread.any():
        strays = [cell for cell in values[unread].unique() if not spells_missing(cell)]
        unread[unread] = values[unread].isin(strays).to_numpy()
    return numbers, unread


def decode_column(values: Floats, column: Column) -> Any:
    """The inverse of `encode_column`. Labels come as a category, and dates as clock times."""
    if not column.is_numeric:
        codes = np.nan_to_num(values, nan=-1).astype(np.intp)
        return pd.Categorical.from_codes(codes, list(column.labels), ordered=column.ordered)
    if column.kind == "date":
        return from_days(values)
    if column.kind == "boolean":
        return pd.array(values, dtype="boolean") if np.isnan(values).any() else values > 0
    return values


def decode(data: Dataset, index: Any = None) -> pd.DataFrame:
    """The predictors of `data` as a table, each in the type that the user's column had."""
    x = data.dense().x
    if all(c.kind == "number" and c.held_as in ("", "sparse") for c in data.columns):
        return pd.DataFrame(x, columns=data.names, index=index)
    columns = {c.name: _as_held(x[:, at], c) for at, c in enumerate(data.columns)}
    frame = pd.DataFrame(columns)
    return frame if index is None else frame.set_axis(index)


def _as_held(values: Floats, column: Column) -> Any:
    if column.held_as == "text" and not column.is_numeric:
        labels = np.array([*column.labels, np.nan], dtype=object)
        return labels[np.nan_to_num(values, nan=-1).astype(np.intp)]
    if column.kind == "date":
        return from_days(values, column.zone)
    if column.held_as == "duration":
        return from_days(values) - from_days(np.zeros(1))[0]
    if column.held_as == "integer" and column.kind == "number":
        whole = ((values == np.round(values)) & (np.abs(values) <= _LARGEST_INTEGER)).all()
        return values.astype(np.int64) if whole else values
    return decode_column(values, column)


def _encode_table(frame: pd.DataFrame, columns: Sequence[Column]) -> Dataset:
    plain = np.array(
        [
            column.kind == "number" and is_plain_number(dtype)
            for column, dtype in zip(columns, frame.dtypes, strict=True)
        ],
        dtype=bool,
    )
    if plain.all():
        return Dataset(np.array(frame.to_numpy(np.float64), order="C"), tuple(columns))
    x, found = np.empty(frame.shape), list(columns)
    x[:, plain] = frame.loc[:, plain].to_numpy(np.float64)
    for at in np.flatnonzero(~plain).tolist():
        x[:, at], found[at] = _encode_any(frame.iloc[:, at], columns[at])
    return Dataset(x, tuple(found))


def _encode_record(record: Mapping[str, Any], columns: Sequence[Column]) -> Dataset:
    """One row, 20 times sooner than as a table: plain numbers and known labels need no pandas."""
    row, found = [], list(columns)
    for at, column in enumerate(columns):
        cell, kind = record[column.name], column.kind
        if kind == "number" and type(cell) in _NUMBER_TYPES:
            row.append(cell)
        elif kind == "boolean" and isinstance(cell, bool | np.bool_):
            row.append(bool(cell))
        elif type(cell) in (str, int) and (code := _position(cell, column)) is not None:
            row.append(code)
        else:
            values, found[at] = _encode_any(pd.Series([cell]), column)
            row.append(values[0])
    return Dataset(np.array([row], dtype=np.float64), tuple(found))


def _position(cell: str | int, column: Column) -> int | None:
    try:
        code = column.levels.index(cell)
    except ValueError:
        return None
    return code if type(column.levels[code]) is type(cell) and not column.other_labels else None


def _encode_any(values: pd.Series, column: Column) -> tuple[Floats, Column]:
    if column.is_numeric:
        return encode_column(values, column), column
    codes, others = _encode_labels(values, column)
    return codes, column if others == column.other_labels else replace(column, other_labels=others)


def _encode_labels(values: pd.Series, column: Column) -> tuple[Floats, tuple[Any, ...]]:
    """Each cell's code, and the labels whose codes follow those of the levels."""
    known = {level_key(level): code for code, level in enumerate(column.levels)}
    try:
        positions, distinct = pd.factorize(values)
    except TypeError:
        raise nested_cells(column.name) from None
    codes, others = [], list[Any]()
    for label in distinct.tolist():
        key = level_key(label)
        if key not in known:
            known[key] = len(column.levels) + len(others)
            as_it_is = column.held_as != "text" and isinstance(label, str | int | float)
            others.append(label if as_it_is and label not in column.levels else key)
        codes.append(known[key])
    return np.array([*codes, np.nan])[positions], tuple(others)


def _numbers(values: pd.Series) -> Floats:
    if types.infer_dtype(values, skipna=True).startswith("timedelta"):
        values = pd.to_timedelta(values) / pd.Timedelta(days=1)
    elif types.is_datetime64_any_dtype(values):
        return np.full(len(values), np.nan)
    return np.array(pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan))


def _were_sparse(columns: Sequence[Column]) -> bool:
    return bool(columns) and columns[0].held_as == "sparse"


def _even_out_rounding(x: Floats) -> None:
    """Where most of a column is one value but for rounding, make it exactly that, in place.

    Scaling would blow such differences up, in a resample that lacks the other cells.
    """
    if not x.size:
        return
    glance = np.sort(x[:: -(-len(x) // _GLANCE)], axis=0)
    n_known = (~np.isnan(glance)).sum(axis=0)
    usual = glance[n_known // 2, np.arange(x.shape[1])]
    with np.errstate(invalid="ignore", over="ignore"):
        glance -= usual
        close = np.abs(glance, out=glance) <= _SINGLE_ROUNDING * np.abs(usual) + _LARGEST_RESIDUE
        for position in np.flatnonzero(2 * close.sum(axis=0) >= n_known):
            _even_out(x[:, position])


def _even_out(column: Floats) -> None:
    sizes = np.abs(column)
    if len(column) / 2 < np.count_nonzero(sizes == 0) == np.count_nonzero(sizes < _LARGEST_RESIDUE):
        return
    known = column[np.isfinite(column)]
    if (known == np.round(known)).all():
        return
    # Where most values are equal, a sort is quicker than a partition.
    usual = np.sort(known)[len(known) // 2]
    if abs(usual) < _LARGEST_RESIDUE:
        # What is left of 0.1 + 0.2 - 0.3 has a few bits. A small measurement has them all.
        small = (sizes < _LARGEST_RESIDUE) & (column != 0)
        if (np.ldexp(np.frexp(column[small])[0], _BITS_OF_A_RESIDUE) % 1 == 0).all():
            column[small] = 0.0
            return
    single = bool((known == known.astype(np.float32)).all())
    near = np.abs(column - usual) <= abs(usual) * (_SINGLE_ROUNDING if single else _DOUBLE_ROUNDING)
    column[near] = usual
