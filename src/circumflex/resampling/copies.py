"""Rows that repeat each other, and so must stay on one side of a split.

Rows do so if they agree beyond chance in the predictors, or in all but one of the table's columns.
Independent rows of a discrete table are often equal too, and holding those out together would
test on patterns that the model, unlike the shipped one, has never met.

Sets of equal rows are written as a code from 0 up for each row, which equal rows share.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count

_GLANCE = 1000
#: A taller table is searched only if a sample of it has repeats.
_TALL = 100_000
_FEWEST_ROWS, _LEAST_SHARE = 10, 0.01

#: Chance may explain this share of the sets of equal rows, and all of them once in so many tables.
_MOST_BY_CHANCE, _SIGNIFICANCE = 0.2, 0.005
_NEARLY_ALL, _LONGEST_STRIDE = 0.9, 32

_CELLS_AT_ONCE = 50_000
_FEWEST_SAMPLED = 5000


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
    """The cells to compare. `finest` lists the columns that count, the most varied first.

    `agreement` is about how often two rows have the same value, in each column.
    """

    x: Floats
    kinds: list[str]
    finest: Ints
    agreement: Floats

    @classmethod
    def of(cls, data: Dataset) -> _Table:
        kinds: list[str] = [column.kind for column in data.columns]
        x, kinds = _sparse_summary(data) if data.is_sparse else (data.x, kinds)
        rows = np.random.default_rng(0).choice(len(x), min(len(x), _GLANCE), replace=False)
        glance = np.fmax(x[rows].T, -np.inf, order="C")
        glance.sort()
        is_first = np.ones(glance.shape, dtype=bool)
        is_first[:, 1:] = glance[:, 1:] != glance[:, :-1]
        starts = np.flatnonzero(is_first)
        runs = np.diff(starts, append=glance.size)
        n_equal_pairs = np.bincount(starts // max(len(rows), 1), runs * (runs - 1) / 2, len(glance))
        counted = np.ones(x.shape[1], dtype=bool)
        whole = (glance == np.floor(glance)).all(axis=1) & (np.array(kinds) != "text")
        for at in np.flatnonzero((n_equal_pairs == 0) & (whole | (np.array(kinds) == "date"))):
            # A number, label or time that differs in every row differs in a row's copies too.
            counted[at] = has_equal(x[:, at]).any()
        order = np.argsort(n_equal_pairs, kind="stable")
        return cls(x, kinds, order[counted[order]], 2 * n_equal_pairs / max(len(rows), 1) ** 2)


@dataclass(frozen=True)
class _Distinct:
    """Some `rows` of `x`, in some of its `columns` and then in those of the outcome `y`."""

    x: Floats
    y: Floats
    rows: Ints
    columns: Ints

    @property
    def width(self) -> int:
        return len(self.columns) + int(self.y.shape[1])

    def column(self, at: int) -> Floats:
        of_y = at - len(self.columns)
        whole = self.x[:, self.columns[at]] if of_y < 0 else self.y[:, of_y]
        return whole[self.rows]

    def hashed(self, some: Ints, start: int, stop: int, hashes: Array) -> Array:
        """The `hashes` of some of the rows, with the columns from `start` up to `stop` mixed in."""
        of_y = np.arange(max(start, len(self.columns)), min(stop, self.width)) - len(self.columns)
        for cells, columns in ((self.x, self.columns[start:stop]), (self.y, of_y)):
            if len(columns):
                hashes = hash_rows(cells, self.rows[some], columns, hashes)
        return hashes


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
    sizes, coarsest = np.bincount(sets), columns[::-1]
    kinds = [*(table.kinds[at] for at in coarsest), *["number"] * y.shape[1]]
    # Columns that go together leave more rows tied than independent ones would.
    least_tied = len(sizes) ** 2 * table.agreement[coarsest].cumprod()
    n_coarse = int(np.count_nonzero(least_tied > np.count_nonzero(sizes > 1)))
    distinct = _Distinct(table.x, y, first_rows(sets), coarsest)
    copied = _beyond_chance(distinct, sizes > 1, kinds, n_coarse)
    # A few large sets are the levels of a design, or a common value such as zero.
    copied &= sizes <= copied.sum() + 1
    rows = np.flatnonzero(copied[sets])
    return _as_sets(len(sets), rows, sets[rows])


def _odd_column(table: _Table, y: Floats) -> int | None:
    """The only column in which many rows differ from another, if there is one."""
    some = sample_with_pairs(len(y))
    x = table.x if len(some) == len(y) else table.x.take(some, axis=0)
    y, n_pairs = y[some], np.zeros(len(table.finest), np.int64)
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


def _beyond_chance(distinct: _Distinct, repeated: Bools, kinds: list[str], n_coarse: int) -> Bools:
    """Which of the `repeated` among the `distinct` rows came up twice by no chance.

    The distinct rows are compared one column after another, from the coarsest to the finest, until
    each stands alone. Those that the last columns part are the near misses. Chance makes equal rows
    and near misses in a proportion that the column's values give, and copying makes equal rows
    only. Since near misses are counted and not modelled, correlated columns count for less, and a
    column that follows from earlier ones, which parts no rows, counts for nothing.

    The outcome's near misses always count. The first `n_coarse` columns are likely to leave too
    many rows tied to matter, which only saves time.
    """
    n_predictors, n_outcomes = len(distinct.columns), distinct.y.shape[1]
    copy_rate, steps = repeated.mean(), _last_steps(distinct, int(repeated.sum()), n_coarse)
    copied, vouched = repeated.copy(), repeated.copy()
    parted, expected = np.zeros(len(repeated), dtype=bool), 0.0
    for column, rows, hashes, is_alone in reversed(steps):
        alone, n_later = rows[is_alone], max(n_predictors - column - 1, 0)
        values = distinct.column(column)
        twins, recurs = _chance_of_a_twin(values, kinds[column], rows, hashes, is_alone)
        parted[alone], expected = True, expected + twins.sum() / 2
        copied[alone] &= twins < max(_MOST_BY_CHANCE, 2 * copy_rate)
        # Like rows favour some values, as one job's do a salary. With no later column to bear
        # them out, it takes their outcome, and values that seldom recur or rows that all do.
        own_values = (~recurs[repeated[alone]]).sum() > _NEARLY_ALL * repeated[alone].sum()
        is_borne_out = n_later or (n_outcomes and (own_values or copy_rate > _NEARLY_ALL))
        vouched[alone] = copied[alone] if is_borne_out else False
        # A last column that parts few rows may nearly follow from the others, so look further.
        if parted.sum() * (1 + n_later) >= vouched[~parted].sum():
            n_sets = int(vouched.sum())
            unlikely = n_sets and pdtrc(n_sets - 1, expected) < _SIGNIFICANCE
            if unlikely and expected <= _MOST_BY_CHANCE * n_sets:
                return copied
            break
    return np.zeros(len(repeated), dtype=bool)


def _last_steps(
    distinct: _Distinct, n_rows: int, n_coarse: int
) -> list[tuple[int, Ints, Array, Bools]]:
    """The columns that leave the last `n_rows` alone. With each come the rows that agreed with
    another before it, the hash that those share, and which of them it leaves alone.
    """
    rows, width = np.arange(len(distinct.rows)), distinct.width
    hashes, steps = np.zeros(len(rows), np.uint64), []
    column, stride = 0, max(min(width // 2, _LONGEST_STRIDE), n_coarse, 1)
    while column < width and len(rows):
        longer = distinct.hashed(rows, column, column + stride, hashes)
        tied = _shared(longer)
        if stride > 1 and tied.sum() < n_rows:
            stride //= 2
            continue
        if tied.sum() < min(n_rows, len(rows)):
            steps.append((column, rows, hashes, ~tied))
        rows, hashes, column = rows[tied], longer[tied], column + stride
        stride = max(min(stride, (width - column) // 2), 1)
    return steps


def _chance_of_a_twin(
    column: Floats, kind: str, rows: Ints, hashes: Array, is_alone: Bools
) -> tuple[Floats, Bools]:
    """For each row that is left alone, how many others would agree with it here by chance, and
    whether any other row has its value.

    Those that agreed so far may have its value as often as any row does, or as often as they
    have the next value up or down. The values of an "opaque" column are no evidence.
    """
    values, counts = np.unique(column, return_counts=True)
    places, sets = np.searchsorted(values, column[rows]), codes_of(hashes)
    share = (counts[places[is_alone]] - 1) / len(column)
    twins = np.minimum((np.bincount(sets)[sets[is_alone]] - 1) * share, 1) / (1 - share)
    if kind == "opaque":
        twins = np.maximum(twins, 1)
    elif kind != "text":
        cells = sets * (len(values) + 1) + places
        neighbours, filled = cells[is_alone] + [[-1], [1]], np.sort(cells)
        beside = filled.take(np.searchsorted(filled, neighbours), mode="clip") == neighbours
        twins = np.maximum(twins, beside.mean(axis=0) * _grid_filled(values))
    return twins, share > 0


def _grid_filled(values: Floats) -> float:
    """The share of their grid that sorted values fill: 0 if they were not rounded to one."""
    distances = np.sort(np.diff(values[np.isfinite(values)]))
    if len(distances) < 10:
        return 1.0
    return float(distances[0] / np.median(distances)) if distances[2] < 1.1 * distances[0] else 0.0


def tied_rows(x: Floats, columns: Ints) -> tuple[Ints, Array]:
    """The rows that equal another in these columns, and a hash that equal ones share.

    Missing values equal each other. It is quickest with the most varied columns first, since a
    row is not looked at again once it differs from all others.
    """
    rows = np.arange(len(x) if len(columns) else 0)
    hashes = np.zeros(len(rows), np.uint64)
    for some in np.split(columns, [4, 16]):
        if len(some) and len(rows):
            hashes = hash_rows(x, rows, some, hashes)
            tied = _shared(hashes)
            rows, hashes = rows[tied], hashes[tied]
    return rows, hashes


def hash_rows(x: Floats, rows: Ints, columns: Ints, earlier: Array) -> Array:
    """The `earlier` 64-bit hashes of these rows, with more columns mixed in."""
    odd = _odd_numbers(len(columns) + 1)
    hashes, step = earlier * odd[-1], max(1, _CELLS_AT_ONCE // len(columns))
    hashes ^= hashes >> np.uint64(31)
    # Flat positions are taken several times as fast as pairs of them.
    flat, (row_step, column_step) = (
        x.ravel("A"),
        (1, len(x)) if np.isfortran(x) else (x.shape[1], 1),
    )
    starts = columns[:, None] * column_step
    for start in range(0, len(rows), step):
        cells = flat.take(rows[start : start + step] * row_step + starts)
        cells += 0.0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.nan
        bits = cells.view(np.uint64)
        for shift in (32, 29):
            bits ^= bits >> np.uint64(shift)
            bits *= odd[:-1, None]
        hashes[start : start + step] += bits.sum(axis=0)
    return np.asarray(hashes)


@functools.lru_cache(maxsize=64)
def _odd_numbers(how_many: int) -> Array:
    return np.asarray(np.random.PCG64(0).random_raw(how_many) | np.uint64(1))


def has_equal(values: Array) -> Bools:
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(pd.Series(values).isin(repeated))


def _shared(hashes: Array) -> Bools:
    """`has_equal`, in one sort: each hash carries its place along, in its last bits."""
    places = np.uint64((1 << len(hashes).bit_length()) - 1)
    keys = hashes & ~places
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    pairs = np.flatnonzero(keys[1:] ^ keys[:-1] <= places)
    order = (keys & places).view(np.int64)
    first, second = order[pairs], order[pairs + 1]
    if (hashes[first] != hashes[second]).any():
        return has_equal(hashes)
    shared = np.zeros(len(hashes), dtype=bool)
    shared[first] = shared[second] = True
    return shared


def sample_with_pairs(n_rows: int) -> Ints:
    """Random rows, in order: enough to hold some 200 pairs, were every row to have one twin."""
    size = max(_FEWEST_SAMPLED, 20 * math.isqrt(n_rows))
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def first_rows(sets: Ints) -> Ints:
    first = np.empty(sets.max() + 1, np.int64)
    first[sets[::-1]] = np.arange(len(sets))[::-1]
    return first


def codes_of(values: Array) -> Ints:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)
