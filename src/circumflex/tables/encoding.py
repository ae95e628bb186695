"""The door: users' tables become a `Dataset` here, once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count, listing, unknown

#: The key in a table's `attrs` under which it says how its file was read.
READING = "circumflex"

_EPOCH = pd.Timestamp("1970-01-01")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DATES = {"date", "datetime", "datetime64"}
_GLANCE = 100
_TRUTHS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}


def as_frame(table: Any, what: str = "The data") -> pd.DataFrame:
    """A pandas or polars table, a dict of columns or an array, with unique text names."""
    if _is_polars(table):
        table = table.collect() if hasattr(table, "collect") else table
        columns = table.get_columns() if hasattr(table, "get_columns") else [table]
        frame = pd.DataFrame({column.name: as_series(column) for column in columns})
    elif isinstance(table, pd.DataFrame):
        frame = table
    elif isinstance(table, pd.Series):
        frame = table.to_frame(table.name if table.name is not None else "x1")
    else:
        frame = _frame_from_plain(table, what)
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise CircumflexError(
            f"{what} has duplicate column names: {listing(repeated)}. Rename them."
        )
    return frame


def as_series(values: Any, what: str = "The values") -> pd.Series:
    """One column, from pandas, polars, an array or a list."""
    if isinstance(values, pd.Series):
        return values
    if getattr(values, "ndim", len(getattr(values, "shape", ()))) == 2 and values.shape[1] == 1:
        column = as_frame(values).iloc[:, 0]
        return column if hasattr(values, "columns") else column.rename(None)
    if _is_polars(values) and hasattr(values, "dtype"):
        if type(values.dtype).__name__ == "Enum":
            order = pd.CategoricalDtype(values.dtype.categories.to_list(), ordered=True)
            return pd.Series(values.to_list(), dtype=order, name=values.name)
        return pd.Series(values.to_numpy(), name=values.name)
    if np.ndim(values) != 1:
        raise CircumflexError(f"{what} must be one column of values.")
    return pd.Series(values)


def has_names(table: Any) -> bool:
    """False for an array or a list of rows, whose columns are known by position only."""
    if isinstance(table, list | tuple):
        return bool(table) and isinstance(table[0], dict)
    return isinstance(table, pd.DataFrame | pd.Series | dict) or _is_polars(table)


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


def by_position(table: Any, names: Sequence[str]) -> pd.DataFrame:
    """New rows as a table. The columns of an array take the `names` of the training table."""
    if isinstance(table, pd.Series) and set(names) <= set(map(str, table.index)):
        table = table.to_frame().T.infer_objects()
    frame = as_frame(table)
    if has_names(table):
        return frame
    if np.ndim(table) == 1 and len(frame) == len(names) > 1:
        frame = frame.T.reset_index(drop=True)
    if frame.shape[1] != len(names):
        raise CircumflexError(
            f"The array has {count(frame.shape[1], 'column')}, and the training table had "
            f"{len(names):,}. Give the same columns, or a table with names."
        )
    return frame.set_axis(list(names), axis=1)


def is_identifier(values: pd.Series) -> bool:
    """Whether a column is text that differs in every row."""
    labels = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
    if types.infer_dtype(labels, skipna=True) != "string":
        return False
    if not values.iloc[:_GLANCE].dropna().is_unique:
        return False
    known = values.dropna()
    return len(known) > max(2, len(values) / 2) and bool(known.is_unique)


def unseen_levels(frame: pd.DataFrame, data: Dataset) -> list[str]:
    """A phrase for each column of `frame` in which `encode` met a level that it did not know."""
    phrases = []
    for values, column in zip(data.x.T, data.columns, strict=True):
        if column.kind in ("category", "boolean") and np.isnan(values).any():
            unseen = frame[column.name][np.isnan(values)].dropna()
            if len(unseen):
                phrases.append(
                    f"'{column.name}' holds {listing(unseen.unique(), 3)} in "
                    f"{count(len(unseen), 'row')}, which was not seen in training and counts as "
                    "missing"
                )
    return phrases


def encode(frame: pd.DataFrame, columns: Sequence[Column] | None = None) -> Dataset:
    """The table as numbers, typed by its own contents or by the `columns` of a training table.

    A level that `columns` does not know becomes missing.
    """
    if columns is None:
        columns = describe_columns(frame)
    require_columns(frame, [column.name for column in columns])
    chosen = frame[[column.name for column in columns]]
    plain = np.array(
        [
            column.kind == "number" and _is_plain_number(dtype)
            for column, dtype in zip(columns, chosen.dtypes, strict=True)
        ],
        dtype=bool,
    )
    if plain.all():
        x = np.array(chosen.to_numpy(np.float64), order="C")
    else:
        x = np.empty(chosen.shape)
        x[:, plain] = chosen.loc[:, plain].to_numpy(np.float64)
        for position in np.flatnonzero(~plain).tolist():
            x[:, position] = encode_column(chosen.iloc[:, position], columns[position])
    return Dataset(x, tuple(columns))


def require_columns(frame: pd.DataFrame, names: Sequence[str]) -> None:
    present = set(frame.columns)
    absent = [name for name in names if name not in present]
    if not absent:
        return
    hint = str(unknown("column", absent[0], present - set(names)))
    nearest = hint[hint.find(" Did you mean") :] if " Did you mean" in hint else ""
    raise CircumflexError(
        f"The data lacks {count(len(absent), 'column')} that the model uses: {listing(absent)}. "
        f"Columns match by name.{nearest}"
    )


def describe_columns(frame: pd.DataFrame) -> tuple[Column, ...]:
    """The kind and levels of each column. Text levels are sorted; categories keep their order."""
    return tuple(
        Column(name, sources=(name,)) if _is_plain_number(dtype) else describe_column(frame[name])
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
    )


def describe_column(values: pd.Series) -> Column:
    name = str(values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        used = values.cat.remove_unused_categories().cat.categories
        return Column(name, "category", _levels(used), values.cat.ordered, (name,))
    found = types.infer_dtype(values, skipna=True)
    if found == "boolean":
        return Column(name, "boolean", sources=(name,))
    if found in _NUMBERS or found.startswith("timedelta"):
        return Column(name, sources=(name,))
    if found in _DATES or found == "period":
        return Column(name, "date", sources=(name,))
    if found != "string" and not all(map(types.is_scalar, values)):
        raise CircumflexError(
            f"The column '{name}' holds lists or other objects. Give one value per cell."
        )
    distinct = values.dropna().unique()
    if found != "string":
        _refuse_mixed(name, distinct)
    return Column(name, "category", tuple(sorted(map(str, distinct))), sources=(name,))


def encode_column(values: pd.Series, column: Column) -> Floats:
    """One column as floats, read as the `column` that it was in training."""
    if column.kind in ("category", "boolean"):
        known = _TRUTHS if column.kind == "boolean" else _positions(column.levels)
        codes, distinct = pd.factorize(values)
        keys = [level_key(label) for label in distinct]
        if column.kind == "boolean":
            keys = [key.lower() for key in keys]
        lookup = np.array([*(known.get(key, np.nan) for key in keys), np.nan])
        encoded: Floats = lookup[codes]
        return encoded
    if values.isna().all():
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    numbers = _days(values) if column.kind == "date" else _numbers(values)
    unread = np.isnan(numbers) & values.notna().to_numpy()
    if unread.any():
        raise CircumflexError(
            f"The column '{column.name}' held {column.kind}s in training, but here it holds "
            f"{listing(values[unread].unique(), 3)}. Correct those cells, or leave them empty."
        )
    return numbers


def decode_column(values: Floats, column: Column) -> Any:
    """The inverse of `encode_column`."""
    if column.is_category:
        codes = np.nan_to_num(values, nan=-1).astype(np.intp)
        return pd.Categorical.from_codes(codes, list(column.levels), ordered=column.ordered)
    if column.kind == "date":
        return pd.to_datetime(np.round(values * 86_400_000), unit="ms")
    if column.kind == "boolean":
        return pd.array(values, dtype="boolean") if np.isnan(values).any() else values > 0
    return values


def decode(data: Dataset, index: Any = None) -> pd.DataFrame:
    """The predictors of `data` as a table."""
    frame = pd.DataFrame(data.x, columns=data.names, index=index)
    for position, column in enumerate(data.columns):
        if column.kind != "number":
            frame[column.name] = decode_column(data.x[:, position], column)
    return frame


def level_key(label: Any) -> str:
    """One spelling for a label, so that 1, 1.0 and "1" are the same level."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def _positions(levels: Sequence[Any]) -> dict[str, float]:
    return {level_key(level): float(code) for code, level in enumerate(levels)}


def _levels(categories: pd.Index) -> tuple[Any, ...]:
    return tuple(
        level if isinstance(level, str | int | float) else str(level)
        for level in categories.tolist()
    )


def _numbers(values: pd.Series) -> Floats:
    if types.infer_dtype(values, skipna=True).startswith("timedelta"):
        values = pd.to_timedelta(values) / pd.Timedelta(days=1)
    elif types.is_datetime64_any_dtype(values):
        return np.full(len(values), np.nan)
    return np.array(pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan))


def _days(values: pd.Series) -> Floats:
    if types.is_numeric_dtype(values):
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    moments = pd.to_datetime(values, errors="coerce", format="ISO8601", utc=values.dtype == object)
    # Clock time where the row was recorded, so that weekday() is the local one.
    days = (moments.dt.tz_localize(None) - _EPOCH) / pd.Timedelta(days=1)
    return np.array(days.to_numpy(np.float64, na_value=np.nan))


def _refuse_mixed(name: str, distinct: Any) -> None:
    words = [value for value in distinct if isinstance(value, str)]
    if words and len(distinct) - len(words) > len(words):
        raise CircumflexError(
            f"The column '{name}' mixes numbers with text such as {listing(words, 3)}. Convert it "
            "with pandas.to_numeric(..., errors='coerce'), or to text with astype(str)."
        )


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _is_polars(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "polars"


def _frame_from_plain(table: Any, what: str) -> pd.DataFrame:
    if hasattr(table, "toarray"):
        raise CircumflexError(f"{what} is a sparse matrix. Convert it with toarray().")
    if isinstance(table, dict) and all(map(types.is_scalar, table.values())):
        table = [table]
    try:
        frame = pd.DataFrame(table if has_names(table) else _rows(table)).infer_objects()
    except ValueError as error:
        hint = " Read a file with read_table()." if isinstance(table, str) else ""
        raise CircumflexError(
            f"{what} must be a table or a two-dimensional array, not this "
            f"{type(table).__name__}.{hint}"
        ) from error
    if has_names(table):
        return frame
    return frame.set_axis([f"x{position + 1}" for position in range(frame.shape[1])], axis=1)


def _rows(table: Any) -> Any:
    return table if isinstance(table, list | tuple) else np.asarray(table)
