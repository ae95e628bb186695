"""Splits made by hand: a test set, folds, bootstrap samples and time slices."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints, dense_ranks
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count, unknown
from circumflex.resampling import drawing
from circumflex.resampling.control import TrainControl, training_share, whole_number
from circumflex.resampling.copies import find_repeats, merge_units
from circumflex.resampling.schemes import (
    draw,
    latest_rows,
    named_after_groups,
    time_slices,
    time_values,
)
from circumflex.resampling.splits import Resamples
from circumflex.tables.column_types import describe_column, describe_columns, is_plain_number
from circumflex.tables.encoding import encode, encode_column
from circumflex.tables.frames import (
    SparseTable,
    aligned,
    as_frame,
    as_series,
    column_holding,
    is_sparse,
    through_narwhals,
)
from circumflex.tables.text import is_identifier


def train_test_split(
    data: Any,
    outcome: Any = None,
    p: float = 0.75,
    seed: int | None = None,
    groups: Any = None,
    time: Any = None,
) -> tuple[Any, Any]:
    """Split a table into a training and a test table, which together hold every row.

    Args:
        data: A table or a matrix. The two parts are of the same kind, in the same order.
        outcome: A column name or an array. Each class, or each quartile, is split alike.
        p: The share of rows to train on.
        seed: Fixes the split. Without it, every call draws afresh.
        groups: A column name or an array. A group stays on one side. So do the copies of a
            row, unless this is False.
        time: A column name or an array. The latest rows are the test set.

    >>> import circumflex as cx
    >>> training, testing = cx.train_test_split(cx.load_dataset("iris"), "Species", 0.8, seed=1)
    >>> len(training), testing["Species"].value_counts().tolist()
    (120, [10, 10, 10])
    """
    p = training_share(p)
    wrapped = None if isinstance(data, pd.DataFrame | pd.Series) else through_narwhals(data)
    data = data if wrapped is None else wrapped.to_native()
    frame = SparseTable.of(data) if is_sparse(data) else as_frame(data)
    drawing.require_enough(len(frame), "row")
    labelled = isinstance(data, pd.DataFrame | pd.Series)
    truth = None if outcome is None else _column(frame, outcome, "outcome", labelled)
    y = np.zeros(len(frame), np.int64) if truth is None else _outcome(truth)
    units, unit, periods = None, "distinct row", None
    if time is not None:
        periods = time_values(_column(frame, time, "time", labelled))
    if groups is not None and groups is not False:
        units, unit = read_groups(_column(frame, groups, "groups", labelled)), "group"
    if groups is not False and (repeated := copies_in_table(frame, truth, periods)) is not None:
        units = merge_units(units, repeated)
    if periods is None:
        test = draw(TrainControl("LGOCV", number=1, p=p), y, seed, units, unit)[0].test
    else:
        test = latest_rows(dense_ranks(periods), units, p)
    parts = np.delete(np.arange(len(frame)), test), test
    if wrapped is not None:
        return wrapped[parts[0]].to_native(), wrapped[parts[1]].to_native()
    rows = data.tocsr() if is_sparse(data) else data if hasattr(data, "shape") else frame
    rows = getattr(rows, "iloc", rows)
    return rows[parts[0]], rows[parts[1]]


def copies_in_table(
    frame: pd.DataFrame, outcome: pd.Series | None = None, time: Floats | None = None
) -> Ints | None:
    """The rows that stay together, where every column but the outcome may be a predictor."""
    if isinstance(frame, SparseTable):
        data = encode(frame)
    else:
        own = None if outcome is None else column_holding(outcome, frame)
        data = encode(frame, _readable(frame, own))
    data = data if outcome is None else replace(data, y=_outcome(outcome))
    return find_repeats(replace(data, time=time)).together


def read_groups(values: pd.Series) -> Ints:
    """A code from 0 up for each row's group."""
    if missing := int(values.isna().sum()):
        raise CircumflexError(
            f"The group is missing in {count(missing, 'row')}. Give those rows a group, or leave "
            "them out."
        )
    return np.asarray(pd.factorize(values)[0], np.int64)


def create_data_partition(
    y: Any, times: int = 1, p: float = 0.5, *, seed: int | None = None
) -> Resamples:
    """Splits that each train on the share `p` of every class or quartile of `y`, rounded up.

    >>> import circumflex as cx
    >>> split = cx.create_data_partition(list("aaaabbbb"), p=0.75, seed=1)[0]
    >>> len(split.train), len(split.test)
    (6, 2)
    """
    control = TrainControl("LGOCV", number=whole_number("times", times), p=p)
    return draw(control, _outcome(y), seed)


def create_folds(y: Any, k: int = 10, *, seed: int | None = None) -> Resamples:
    """`k` folds, stratified by the classes or quantiles of `y`. Each row is held out once.

    >>> import circumflex as cx
    >>> [len(split.test) for split in cx.create_folds(range(12), k=3, seed=1)]
    [4, 4, 4]
    """
    return draw(TrainControl("cv", number=whole_number("k", k, 2)), _outcome(y), seed)


def create_multi_folds(
    y: Any, k: int = 10, times: int = 5, *, seed: int | None = None
) -> Resamples:
    """`times` independent sets of `k` stratified folds.

    >>> import circumflex as cx
    >>> cx.create_multi_folds(range(12), k=2, times=2, seed=1).names
    ['Fold1.Rep1', 'Fold2.Rep1', 'Fold1.Rep2', 'Fold2.Rep2']
    """
    k, times = whole_number("k", k, 2), whole_number("times", times)
    return draw(TrainControl("repeatedcv", number=k, repeats=times), _outcome(y), seed)


def create_resample(y: Any, times: int = 10, *, seed: int | None = None) -> Resamples:
    """`times` bootstrap samples of the rows of `y`. The rows not drawn are held out.

    >>> import circumflex as cx
    >>> [len(split.train) for split in cx.create_resample(range(12), times=3, seed=1)]
    [12, 12, 12]
    """
    control = TrainControl("boot", number=whole_number("times", times))
    return draw(control, np.zeros(_length(y), np.int64), seed)


def create_time_slices(
    y: Any,
    initial_window: int,
    horizon: int = 1,
    fixed_window: bool = True,
    skip: int = 0,
    gap: int = 0,
) -> Resamples:
    """Windows that roll over the rows of `y`, each with the next `horizon` rows held out.

    The rows must be in time order. A window slides if `fixed_window`, and grows otherwise.
    `skip` slices are passed over after each one that is kept, and `gap` rows are left out
    between a window and its held-out rows.

    >>> import circumflex as cx
    >>> for split in cx.create_time_slices(range(6), initial_window=3, horizon=2):
    ...     print(split.train, split.test)
    [0 1 2] [3 4]
    [1 2 3] [4 5]
    """
    control = TrainControl(
        initial_window=whole_number("initial_window", initial_window),
        horizon=horizon,
        fixed_window=fixed_window,
        skip=skip,
        gap=gap,
    )
    return time_slices(control, np.arange(_length(y)))


def group_k_fold(groups: Any, k: int | None = None, *, seed: int | None = None) -> Resamples:
    """`k` folds of nearly equal size that keep each group whole; by default, one per group.

    >>> import circumflex as cx
    >>> sorted(split.test.tolist() for split in cx.group_k_fold(list("aabbbc")))
    [[0, 1], [2, 3, 4], [5]]
    """
    labels = as_series(groups, "groups")
    units = read_groups(labels)
    k = max(2, int(units.max(initial=0)) + 1) if k is None else whole_number("k", k, 2)
    y = np.zeros(len(units), np.int64)
    return named_after_groups(draw(TrainControl("cv", number=k), y, seed, units), labels, y)


def _length(y: Any) -> int:
    if isinstance(y, Integral):
        return whole_number("The number of rows", y)
    return len(y) if len(getattr(y, "shape", ())) == 2 else len(as_series(y, "y"))


def _column(frame: pd.DataFrame, given: Any, argument: str, labelled: bool) -> pd.Series:
    if not isinstance(given, str | int):
        return aligned(given, argument, frame, labelled)
    if str(given) not in frame.columns:
        raise unknown("column", given, frame.columns, f"in {argument}")
    return frame[str(given)]


def _readable(frame: pd.DataFrame, outcome: str | None) -> list[Column]:
    plain = [name for name, dtype in frame.dtypes.items() if is_plain_number(dtype)]
    columns = list(describe_columns(frame[plain]))
    for name in frame.columns.difference(plain, sort=False):
        with suppress(CircumflexError):
            if not is_identifier(frame[name]):
                columns += describe_columns(frame[[name]])
    return [column for column in columns if column.name != outcome]


def _outcome(y: Any) -> Array:
    """Floats for numbers and dates, or codes for classes, where missing is one more class."""
    values = as_series(y, "y")
    column = describe_column(values)
    numbers = encode_column(values, column)
    if not column.is_category:
        return numbers
    return np.nan_to_num(numbers, nan=len(column.levels)).astype(np.int64)
