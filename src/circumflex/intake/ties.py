"""Columns that tie rows together, as a customer's number does the monthly rows of one customer.

This is only a screen, on a sample of the rows. Whether a model gains by such a tie is measured.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints, dense_ranks, middle_ranks, narrowed
from circumflex.core.dataset import Column, Dataset
from circumflex.resampling.copies import codes_of, first_rows, has_equal, sample_with_pairs
from circumflex.resampling.splits import Resamples
from circumflex.tables.column_types import is_plain_number

#: A column has many levels if two rows share one at most this often, and very many if this often.
_SELDOM, _RARELY = 1 / 20, 1 / 200
#: Levels are of a like size if rows share one at most this many times as often as with equal sizes.
_EVEN, _VERY_EVEN = 3, 1.5
_FEWEST_PAIRS = 20
#: Where so many rows lie deep in runs so long, two rows share a value over twice as often.
_GLANCE, _LONG_RUN = 400, 40
#: Rows of one level are alike if they differ by this share less than any two rows do.
_ALIKE = 0.15
_STANDARD_ERRORS = 3.5
_MOST_SCREENED, _MOST_TRIED, _MOST_PAIRS = 100, 5, 500


@dataclass(frozen=True)
class Tie:
    """A `column`, such as a patient's number, whose alike rows fall on both sides of splits.

    `levels` numbers its values from 0. A row whose value is not `known` has a number of its own.
    """

    column: str
    levels: Ints
    known: Bools

    @classmethod
    def of(cls, values: pd.Series) -> Tie:
        codes = pd.factorize(values)[0]
        levels = codes_of(np.where(codes < 0, -1 - np.arange(len(codes)), codes))
        return cls(str(values.name), levels, codes >= 0)


def comparable(frame: pd.DataFrame) -> Dataset:
    """Any columns as numbers that are equal where their cells are. Lists are left out."""
    plain = [name for name, dtype in frame.dtypes.items() if is_plain_number(dtype)]
    parts, columns = [frame[plain].to_numpy(np.float64)], [Column(str(name)) for name in plain]
    for name in frame.columns.difference(plain, sort=False):
        values = frame[name]
        if values.dtype.kind in "iuf":
            parts.append(values.to_numpy(np.float64, na_value=np.nan)[:, None])
            columns.append(Column(name))
            continue
        with suppress(TypeError, NotImplementedError):
            is_date = values.dtype.kind == "M"
            codes = pd.factorize(values, sort=is_date)[0]
            parts.append(np.where(codes < 0, np.nan, codes)[:, None])
            columns.append(Column(name, "date" if is_date else "category"))
    x = np.hstack(parts)
    x[np.isinf(x)] = np.nan
    return Dataset(x, tuple(columns))


def find_tie(
    frame: pd.DataFrame, names: list[str], data: Dataset, resamples: Resamples
) -> Tie | None:
    """The column of many levels within which outcomes are most alike, if predictors are too.

    `names` are the columns to try. Rows that already stay together count once. In time, rows
    are meant to learn from earlier ones of their level, so there is none.
    """
    if not len(resamples) and resamples.method != "oob":
        return None
    if data.time is not None or resamples.method == "timeslice" or not names:
        return None
    rows = np.arange(len(data)) if data.together is None else np.sort(first_rows(data.together))
    sample = np.random.default_rng(0).permutation(rows[sample_with_pairs(len(rows))])
    table, outcome = _comparable_sample(frame, names, data, sample), data.y[sample]
    outcome = data.outcome.main_part(outcome)
    outcome = middle_ranks(dense_ranks(outcome)) if outcome.dtype.kind == "f" else outcome
    at_random, suspects = _distances(outcome), []
    dates = {each.name for each in (*table.columns, *data.columns) if each.kind == "date"}
    for at in _with_many_levels(table.x, len(rows)):
        values = table.x[:, at]
        order = np.argsort(narrowed(dense_ranks(values)), kind="stable")
        order = order[: np.count_nonzero(~np.isnan(values))]
        same, steps = np.diff(values[order]) == 0, _distances(outcome[order])
        if table.columns[at].name not in dates and _are_closer(steps[same], at_random, at_random):
            # An outcome that merely follows a number is alike between neighbouring values too.
            is_amount = bool((values[order] % 1).any())
            within, between = (steps[pairs].mean() / at_random.mean() for pairs in (same, ~same))
            jumps = _are_closer(steps[same], steps[~same], at_random)
            if (jumps and between > 1 - _ALIKE) or (not is_amount and (jumps or within < 0.5)):
                suspects.append((is_amount, within, at, jumps, order, same))
    suspects.sort(key=lambda suspect: suspect[:3])
    for is_amount, within, at, jumps, order, same in suspects[:_MOST_TRIED]:
        if _predictors_tell(data, sample[order], same, jumps):
            tie = Tie.of(frame[table.columns[at].name])
            if _names_units(tie.levels[rows], is_amount, within):
                return tie if _is_parted(tie, resamples) else None
    return None


def _comparable_sample(frame: pd.DataFrame, names: list[str], data: Dataset, rows: Ints) -> Dataset:
    """`comparable`, for some rows in random order, less the predictors that have few levels.

    Numbers come from `data` where they can, which is quicker.
    """
    wanted = set(names) - _with_few_levels(data, rows[:_GLANCE])
    numbers = [
        at
        for at, column in enumerate(data.columns)
        if column.kind == "number" and column.held_as in ("", "integer") and column.name in wanted
    ]
    x, columns = data.x.take(rows, axis=0).T[numbers], tuple(data.columns[at] for at in numbers)
    wanted -= {column.name for column in columns}
    if wanted:
        others = comparable(frame[[name for name in names if name in wanted]].iloc[rows])
        x, columns = np.vstack([x, others.x.T]), columns + others.columns
    return Dataset(x.T, columns)


def _with_few_levels(data: Dataset, rows: Ints) -> set[str]:
    """The predictors in which these random `rows` share their values far too often."""
    if len(rows) < _GLANCE:
        return set()
    ordered = np.sort(data.x[rows].T, axis=1)
    # Each row of a run equals the one that is so far before it, but for the run's first rows.
    n_in_long_runs = (ordered[:, _LONG_RUN:] == ordered[:, :-_LONG_RUN]).sum(axis=1)
    return set(compress(data.names, n_in_long_runs > _GLANCE / 4))


def find_series(frame: pd.DataFrame, names: list[str], periods: Floats) -> Tie | None:
    """The column whose levels each have many rows, and at most one in any period."""
    rows = sample_with_pairs(len(frame))
    table, times = comparable(frame.iloc[rows][names]), codes_of(periods[rows])
    repeats = np.diff(np.sort(table.x, axis=0), axis=0) == 0
    fractions = (table.x % 1 > 0).any(axis=0)
    for at in np.lexsort((fractions, -repeats.sum(axis=0))).tolist():
        if repeats[:, at].sum() < _FEWEST_PAIRS:
            break
        if not has_equal(codes_of(table.x[:, at]) * len(rows) + times).any():
            return Tie.of(frame[table.columns[at].name])
    return None


def _is_parted(tie: Tie, resamples: Resamples) -> bool:
    if not len(resamples) or resamples.pooled:
        return True
    train, test = resamples[0]
    return bool(np.isin(tie.levels[test], tie.levels[train]).any())


def _with_many_levels(x: Floats, n_rows: int) -> list[int]:
    """Of a sample of `n_rows`: the columns with many values, in which many rows could share one."""
    ordered = np.sort(x.T, axis=1)
    repeats = ordered[:, 1:] == ordered[:, :-1]
    n_repeats, found = repeats.sum(axis=1), list[int]()
    enough = n_repeats >= max(_FEWEST_PAIRS, len(x) ** 2 / n_rows / 5)
    likeliest = np.argsort(-n_repeats, kind="stable")
    for at in likeliest[(enough & (len(x) - n_repeats >= 1 / _SELDOM))[likeliest]].tolist():
        n_known = np.count_nonzero(~np.isnan(ordered[at]))
        sizes = np.diff(np.flatnonzero(np.r_[True, ~repeats[at, : n_known - 1], True]))
        if sizes @ (sizes - 1) <= _SELDOM * n_known * (n_known - 1):
            found.append(at)
        if len(found) == _MOST_SCREENED:
            break
    return found


def _names_units(levels: Ints, is_amount: bool, within: float) -> bool:
    """Whether most rows share their level, and levels are of a like size, as customers are.

    Job titles and prices have a few common levels and many rare ones, and new rows bring the same.
    Very many levels may be of any size, if outcomes differ `within` them far less than at random.
    """
    sizes = np.bincount(levels)
    sizes = sizes[sizes > 0]
    shared = np.square(sizes / len(levels)).sum()
    if sizes[sizes > 1].sum() < len(levels) / 2:
        return False
    if is_amount:
        return bool(shared * len(sizes) <= _VERY_EVEN)
    return bool(shared * len(sizes) <= _EVEN or (shared <= _RARELY and within < 1 - 2 * _ALIKE))


def _are_closer(some: Floats, others: Floats, at_random: Floats) -> bool:
    error = at_random.std() * np.sqrt(1 / len(some) + 1 / len(others))
    least = max(_ALIKE * at_random.mean(), _STANDARD_ERRORS * error)
    return bool(others.mean() - some.mean() > least)


def _distances(values: Array) -> Floats:
    """From each row to the next: between numbers, or 0 and 1 between codes."""
    steps = np.diff(values)
    return np.asarray(np.abs(steps) if values.dtype.kind == "f" else steps != 0, np.float64)


def _predictors_tell(data: Dataset, rows: Ints, same: Bools, outcome_jumps: bool) -> bool:
    """Whether some predictor shows a model which level a row has.

    The `rows` are in the order of their levels. Unless the outcome jumps from one level to the
    next, as it does not where patients are numbered by their outcome, that predictor must.
    """
    labels = np.array([not column.is_numeric for column in data.columns], dtype=bool)

    def distance(one: Ints, other: Ints) -> Floats:
        some = slice(None, None, math.ceil(len(one) / _MOST_PAIRS))
        steps = np.nan_to_num(np.abs(data.x[one[some]] - data.x[other[some]]))
        return np.asarray(np.where(labels, steps > 0, np.sqrt(steps)).mean(axis=0))

    within = distance(rows[1:][same], rows[:-1][same])
    at_random = distance(rows, np.random.default_rng(0).permutation(rows))
    between = at_random if outcome_jumps else distance(rows[1:][~same], rows[:-1][~same])
    return bool((between - within > (_ALIKE if outcome_jumps else 0.7) * at_random).any())
