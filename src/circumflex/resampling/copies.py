"""Rows that repeat each other, and so must stay on one side of a split.

Rows do so if they agree beyond chance in the predictors, or in all but one of the table's columns.
Independent rows of a discrete table are often equal too, and holding those out together would
test on patterns that the model, unlike the shipped one, has never met.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.resampling.equality import (
    codes_of,
    first_rows,
    has_equal,
    sample_with_pairs,
    tied_rows,
)
from circumflex.resampling.near_misses import beyond_chance

_GLANCE = 1000
#: A taller table is searched only if a sample of it has repeats.
_TALL = 100_000
_FEWEST_ROWS, _LEAST_SHARE = 10, 0.01


@dataclass(frozen=True)
class Repeats:
    """Codes from 0 up that rows share, or None where no two do.

    `copies` are one observation, with one outcome. The rows that stay `together` are those and
    also replicates, which have the same predictors and outcomes of their own.
    """

    copies: Ints | None = None
    together: Ints | None = None


@dataclass(frozen=True)
class _Table:
    """The cells to compare. `finest` lists the columns that count, the most varied first."""

    x: Floats
    kinds: list[str]
    finest: Ints

    @classmethod
    def of(cls, data: Dataset) -> _Table:
        kinds: list[str] = [column.kind for column in data.columns]
        x, kinds = _sparse_summary(data) if data.is_sparse else (data.x, kinds)
        rows = np.random.default_rng(0).choice(len(x), min(len(x), _GLANCE), replace=False)
        glance = np.sort(np.nan_to_num(x[rows], nan=-np.inf), axis=0)
        starts = np.ones(glance.shape, dtype=bool)
        starts[1:] = glance[1:] != glance[:-1]
        place = np.arange(len(glance))[:, None]
        n_equal_pairs = (place - np.maximum.accumulate(place * starts)).sum(axis=0)
        counted = np.ones(x.shape[1], dtype=bool)
        whole = (glance == np.floor(glance)).all(axis=0) & (np.array(kinds) != "text")
        for at in np.flatnonzero((n_equal_pairs == 0) & (whole | (np.array(kinds) == "date"))):
            # A number, label or time that differs in every row differs in a row's copies too.
            counted[at] = has_equal(x[:, at]).any()
        order = np.argsort(n_equal_pairs, kind="stable")
        return cls(x, kinds, order[counted[order]])


def find_repeats(data: Dataset, others: Callable[[Ints], Dataset] | None = None) -> Repeats:
    """`data.y` may be empty. `others` gives some rows of the columns that are no predictors."""
    if len(data) > _TALL:
        some = sample_with_pairs(len(data))
        if _repeats(data.take(some), some, others).together is None:
            return Repeats()
    return _repeats(data, np.arange(len(data)), others)


def _repeats(data: Dataset, rows: Ints, others: Callable[[Ints], Dataset] | None) -> Repeats:
    table = _Table.of(data)
    y = data.y.reshape(len(data), -1).astype(np.float64) if len(data.y) else table.x[:, :0]
    equal = _equal_rows(table.x, table.finest)
    copies = _unless_chance(table, table.finest, equal, y)
    replicates = None
    if y.size and len(table.finest) > 1 and _are_many(equal, copies):
        replicates = _replicates(table, equal, data.time)
    odd = _odd_column(table, y)
    if others is not None and (odd is not None or count_copies(equal) > count_copies(copies)):
        more = others(rows)
        table = _Table.of(data.with_x(np.hstack([data.x, more.x]), data.columns + more.columns))
        equal, odd = _equal_rows(table.x, table.finest), _odd_column(table, y)
        copies = merge_units(copies, _unless_chance(table, table.finest, equal, y))
    if odd is not None:
        rest = table.finest[table.finest != odd]
        joined = _unless_chance(table, rest, _equal_rows(table.x, rest), y)
        copies = merge_units(copies, joined) if _are_many(joined, copies) else copies
    return Repeats(copies, merge_units(copies, replicates))


def _are_many(sets: Ints | None, copies: Ints | None) -> bool:
    """Whether more than a few rows that are no copies repeat another. A few flatter no score."""
    n_more = count_copies(sets) - count_copies(copies)
    return sets is not None and n_more >= max(_FEWEST_ROWS, _LEAST_SHARE * len(sets))


def _replicates(table: _Table, equal: Ints | None, time: Floats | None) -> Ints | None:
    # With no outcome to bear them out, equal labels may be just a town and its county.
    kinds = ["opaque" if kind == "category" else kind for kind in table.kinds]
    sets = _unless_chance(replace(table, kinds=kinds), table.finest, equal, table.x[:, :0])
    if time is not None:
        # A shop's rows of other weeks are what a forecast learns from.
        sets = _split_by(sets, time[:, None])
    return sets if _are_many(sets, None) else None


def _unless_chance(table: _Table, columns: Ints, equal: Ints | None, y: Floats) -> Ints | None:
    """Of the sets that are `equal` in these columns, the parts that agree in `y`, by no chance."""
    if (sets := _split_by(equal, y)) is None:
        return None
    distinct, sizes, coarsest = first_rows(sets), np.bincount(sets), columns[::-1]
    x = np.vstack([table.x.take(distinct, axis=0).T[coarsest], y[distinct].T]).T
    kinds = [*(table.kinds[at] for at in coarsest), *["number"] * y.shape[1]]
    copied = beyond_chance(x, sizes > 1, kinds, y.shape[1])
    # A few large sets are the levels of a design, or a common value such as zero.
    copied &= sizes <= copied.sum() + 1
    rows = np.flatnonzero(copied[sets])
    return _as_sets(len(sets), rows, sets[rows])


def _odd_column(table: _Table, y: Floats) -> int | None:
    """The only column in which many rows differ from another, if there is one."""
    some = sample_with_pairs(len(y))
    x, y, n_pairs = table.x[some], y[some], np.zeros(len(table.finest), np.int64)
    # Such rows agree in one half of the columns.
    for half in (table.finest[::2], table.finest[1::2]):
        rows, hashes = tied_rows(x, half)
        rows = rows[np.argsort(hashes, kind="stable")[:_GLANCE]]
        cells = np.nan_to_num(x[rows][:, table.finest], nan=-np.inf)
        differs, same_outcome = cells[1:] != cells[:-1], (y[rows[1:]] == y[rows[:-1]]).all(axis=1)
        n_pairs += differs[same_outcome & (differs.sum(axis=1) == 1)].sum(axis=0)
    return int(table.finest[n_pairs.argmax()]) if n_pairs.max(initial=0) >= _FEWEST_ROWS else None


def _equal_rows(x: Floats, columns: Ints) -> Ints | None:
    return _as_sets(len(x), *tied_rows(x, columns))


def _split_by(sets: Ints | None, x: Floats) -> Ints | None:
    """The `sets`, parted where their rows differ in `x`."""
    if sets is None or not x.size:
        return sets
    rows = np.flatnonzero(np.bincount(sets)[sets] > 1)
    tied, hashes = tied_rows(np.column_stack([sets[rows], x[rows]]), np.arange(1 + x.shape[1]))
    return _as_sets(len(sets), rows[tied], hashes)


def _as_sets(n_rows: int, rows: Ints, keys: Array) -> Ints | None:
    """A code for every row, which those of these `rows` share that have the same key."""
    if not len(rows):
        return None
    codes, first = codes_of(keys), np.arange(n_rows)
    first[rows] = rows[first_rows(codes)[codes]]
    return np.asarray((first == np.arange(n_rows)).cumsum()[first] - 1)


def merge_units(*partitions: Ints | None) -> Ints | None:
    """The smallest units that split no set of any partition; None if they are single rows."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    units = None
    for codes in filter(count_copies, partitions):
        assert codes is not None
        if units is not None and not np.array_equal(units, codes):
            n_units = int(units.max()) + 1
            n_nodes = n_units + int(codes.max()) + 1
            links = coo_array((np.ones(len(units)), (units, codes + n_units)), (n_nodes, n_nodes))
            codes = codes_of(connected_components(links, directed=False)[1][units])
        units = codes
    return units


def count_copies(sets: Ints | None) -> int:
    """How many rows repeat an earlier one."""
    return 0 if sets is None else len(sets) - int(sets.max()) - 1


def spell_copies(n_copies: int) -> str:
    return f"{count(n_copies, 'row')} {'is a copy' if n_copies == 1 else 'are copies'} of another"


def _sparse_summary(data: Dataset) -> tuple[Floats, list[str]]:
    """Each row's first, middle and last entry, and a number that stands for all of it."""
    matrix, rng = data.x, np.random.default_rng(0)
    edges = matrix.indptr  # type: ignore[attr-defined]
    starts, sizes = edges[:-1], np.diff(edges)
    entries = np.append(data.stored, 0.0)
    picks = [np.where(sizes > 0, starts + (sizes - 1) * k // 2, -1) for k in range(3)]
    x = np.column_stack([matrix @ rng.normal(size=data.n_columns), *(entries[at] for at in picks)])
    return x, ["opaque", "number", "number", "number"]
