"""Users' tables and columns, of any library, as pandas."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from pandas.api import types

from circumflex.core.errors import CircumflexError, count, keyword, listing, suggestion, unknown

_EXACT_IN_A_FLOAT = 2**53


@dataclass(frozen=True, eq=False)
class SparseTable:
    """A CSR matrix, with as much of a table's face as finding its rows and columns takes."""

    matrix: Any
    columns: pd.Index
    index: pd.Index
    attrs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, matrix: Any, names: Sequence[str] | None = None) -> SparseTable:
        rows = scipy.sparse.csr_array(
            matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, copy=True
        )
        rows = rows.astype(np.float64, copy=False)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        names = numbered(rows.shape[1]) if names is None else names
        _require_width(rows.shape[1], names)
        return cls(rows, pd.Index(names), pd.RangeIndex(rows.shape[0]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), len(self.columns)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getitem__(self, key: Any) -> Any:
        """A column by its name, some columns by a list of names, or some rows by a mask."""
        if isinstance(key, str):
            return pd.Series(self[[key]].matrix.toarray()[:, 0], self.index, name=key)
        if not isinstance(key, list):
            return SparseTable(self.matrix[key], self.columns, self.index[key])
        if key == list(self.columns):
            return self
        return SparseTable(self.matrix[:, self.columns.get_indexer(key)], pd.Index(key), self.index)


def is_sparse(table: Any) -> bool:
    """Whether it is a scipy sparse matrix. None can exist until scipy.sparse is loaded."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(table))


def is_record(table: Any) -> bool:
    """Whether it is one row, as a dict of cells."""
    # One kind of sparse matrix is a dict.
    is_dict = isinstance(table, Mapping) and not is_sparse(table)
    return is_dict and all(map(types.is_scalar, table.values()))


def as_frame(table: Any, what: str = "The data") -> pd.DataFrame:
    """A table of any library, a dict of columns or an array, with unique text names."""
    if isinstance(table, pd.DataFrame):
        frame = table
    elif isinstance(table, pd.Series):
        frame = table.to_frame(table.name if table.name is not None else "x1")
    elif (wrapped := through_narwhals(table)) is None:
        frame = _frame_from_plain(table, what)
    elif hasattr(wrapped, "columns"):
        frame = pd.DataFrame({name: _to_pandas(wrapped[name]) for name in wrapped.columns})
    else:
        frame = _to_pandas(wrapped).to_frame(wrapped.name or "x1")
    if not all(isinstance(name, str) for name in frame.columns.tolist()):
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise CircumflexError(
            f"{what} has duplicate column names: {listing(repeated)}. Rename them."
        )
    if any(isinstance(dtype, pd.ArrowDtype) for dtype in frame.dtypes.tolist()):
        native = {name: _without_arrow(values).array for name, values in frame.items()}
        attrs, frame = frame.attrs, pd.DataFrame(native, frame.index, copy=False)
        frame.attrs = attrs
    return frame


def as_series(values: Any, what: str = "The values") -> pd.Series:
    """One column, from any library, an array or a list."""
    if isinstance(values, pd.Series):
        return _without_arrow(values)
    if getattr(values, "ndim", len(getattr(values, "shape", ()))) == 2 and values.shape[1] == 1:
        column = as_frame(values).iloc[:, 0]
        return column if hasattr(values, "columns") else column.rename(None)
    wrapped = through_narwhals(values)
    if wrapped is not None and not hasattr(wrapped, "columns"):
        return _to_pandas(wrapped)
    if np.ndim(values) != 1:
        raise CircumflexError(f"{what} must be one column of values.")
    return _without_arrow(pd.Series(values))


def through_narwhals(table: Any) -> Any:
    """An eager narwhals table or column, or None for what no table library made."""
    if isinstance(table, np.ndarray | list | tuple | dict | range | str):
        return None
    import narwhals.stable.v2 as nw

    try:
        wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise CircumflexError("The data has duplicate column names. Rename them.") from error
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def has_names(table: Any) -> bool:
    """False for an array or a list of rows, whose columns are known by position only."""
    if isinstance(table, list | tuple):
        return bool(table) and isinstance(table[0], dict)
    if isinstance(table, np.ndarray) or is_sparse(table):
        return False
    if isinstance(table, pd.DataFrame | pd.Series | dict):
        return True
    from narwhals.stable.v2 import from_native

    return from_native(table, pass_through=True, allow_series=True) is not table


def aligned(values: Any, what: str, frame: pd.DataFrame, labelled: bool) -> pd.Series:
    """`values` as a column beside `frame`, if it is safe to pair them by position."""
    column = as_series(values, what)
    if len(column) != len(frame):
        raise CircumflexError(
            f"The data has {count(len(frame), 'row')}, but {what} has {len(column):,}. "
            "Give one value per row."
        )
    has_index = isinstance(values, pd.Series | pd.DataFrame)
    if labelled and has_index and not column.index.equals(frame.index):
        raise CircumflexError(
            f"The data and {what} have different indexes, so their rows may not match. Align "
            f"them with {what}.loc[data.index], or pair them by position with {what}.to_numpy()."
        )
    return column.set_axis(frame.index)


def column_or_values(given: Any, what: str, frame: pd.DataFrame, labelled: bool) -> pd.Series:
    """The argument `what`, which names a column of `frame` or has a value for each of its rows."""
    if not isinstance(given, str):
        return aligned(given, what, frame, labelled)
    if given not in frame:
        raise unknown("column", given, frame.columns, f"for {keyword(what)}")
    return frame[given]


def names_of_kind(frame: pd.DataFrame, kinds: str) -> set[str]:
    """The columns whose dtype is of one of numpy's `kinds`."""
    return set(compress(frame.columns.tolist(), (each.kind in kinds for each in frame.dtypes)))


def column_holding(values: pd.Series, frame: pd.DataFrame) -> str | None:
    """The name of the column of `frame` that `values` is, if there is one."""
    cells = values.to_numpy(object, na_value=None)
    first = frame.iloc[:1].to_numpy(object, na_value=None)[0]
    names = [
        name
        for name, cell in zip(frame.columns, first, strict=True)
        if types.is_scalar(cell) and cell == cells[0]
    ]
    for name in sorted(names, key=lambda name: name != values.name):
        if np.array_equal(frame[name].to_numpy(object, na_value=None), cells):
            return str(name)
    return None


def by_position(table: Any, names: Sequence[str]) -> pd.DataFrame:
    """New rows as a table. The columns of an array take the `names` of the training table."""
    if is_sparse(table):
        return SparseTable.of(table, names)
    if isinstance(table, pd.Series) and set(names) <= set(map(str, table.index)):
        table = table.to_frame().T.infer_objects()
    frame = as_frame(table)
    if has_names(table):
        return frame
    if np.ndim(table) == 1 and len(frame) == len(names) > 1:
        frame = frame.T.reset_index(drop=True)
    _require_width(frame.shape[1], names)
    return frame.set_axis(list(names), axis=1)


def require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    present = set(frame if isinstance(frame, Mapping) else frame.columns.tolist())
    absent = [name for name in names if name not in present]
    if not absent:
        return
    raise CircumflexError(
        f"The data lacks {count(len(absent), 'column')} that the model uses: {listing(absent)}. "
        f"Columns match by name. {suggestion(absent[0], present - set(names))}".rstrip()
    )


def _require_width(width: int, names: Sequence[str]) -> None:
    if width != len(names):
        raise CircumflexError(
            f"The array has {count(width, 'column')}, and the training table had "
            f"{len(names):,}. Give the same columns, or a table with names."
        )


def _without_arrow(values: pd.Series) -> pd.Series:
    """In pandas' own types. Much of pandas fails on Arrow's dates, decimals and dictionaries."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    # With a missing value, whole numbers would otherwise become floats, and lose digits.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    array = pa.array(values.array)
    native = array.to_pandas(
        date_as_object=False, types_mapper=nullable.get if array.null_count else None
    )
    return native.set_axis(values.index).rename(values.name)


def _to_pandas(column: Any) -> pd.Series:
    """Not by way of Arrow, which turns polars' objects into their addresses."""
    import narwhals.stable.v2 as nw

    dtype, name = column.dtype, column.name or None
    if dtype in (nw.Enum, nw.Categorical):
        levels: Any = "category"
        if dtype == nw.Enum:
            levels = pd.CategoricalDtype(list(dtype.categories), ordered=True)
        elif nw.is_ordered_categorical(column):
            levels = pd.CategoricalDtype(column.cat.get_categories().to_list(), ordered=True)
        return pd.Series(column.to_list(), dtype=levels, name=name)
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object, name=name)
    values = pd.Series(column.to_numpy(), name=name)
    if dtype == nw.Datetime and dtype.time_zone:
        return values.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_integer() and values.dtype.kind == "f" and values.abs().max() >= _EXACT_IN_A_FLOAT:
        return pd.Series(pd.array(column.to_list()), name=name)
    return values


def _frame_from_plain(table: Any, what: str) -> pd.DataFrame:
    if is_sparse(table):
        raise CircumflexError(
            f"{what} is a sparse matrix, which only train(x, y) and its like take. Convert it "
            "with toarray()."
        )
    if is_record(table):
        table = [table]
    try:
        frame = pd.DataFrame(table if has_names(table) else _rows(table)).infer_objects()
    except ValueError as error:
        hint = " Read a file with read_table()." if isinstance(table, str) else ""
        raise CircumflexError(
            f"{what} must be a table or a two-dimensional array, not this "
            f"{type(table).__name__}.{hint}"
        ) from error
    return frame if has_names(table) else frame.set_axis(numbered(frame.shape[1]), axis=1)


def numbered(n_columns: int) -> list[str]:
    return [f"x{position + 1}" for position in range(n_columns)]


def _rows(table: Any) -> Any:
    return table if isinstance(table, list | tuple) else np.asarray(table)
