"""The nodes of one depth that may still split, with their rows sorted by every column.

Columns are sorted once. Each depth then partitions every sorted list among the children, and
renumbers the rows so that a node's rows lie together in memory.
"""

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.running import stop_if_cancelled
from circumflex.core.shared_work import once
from circumflex.learners.compiled import AHEAD, kernel_with, prefetch, whole

#: A key is `rank << RANK_SHIFT | position`. Equal values share a rank.
RANK_SHIFT = 32
POSITION = (1 << RANK_SHIFT) - 1
MISSING = (1 << 31) - 1
#: The columns of a table with one line per row, and of one with a line per node.
WEIGHT, COUNT, TARGET = 0, 1, 2
RISK = 2
#: Scores this close are tied, so that rounding never chooses a split.
TIE = 1e-11
#: Up to so many rows stay in the processor's cache, and need no `prefetch`.
CACHED_ROWS = 30_000

_CELLS_PER_SORT = 1 << 22
# A smaller part of a table is sooner sorted by itself.
_LEAST_SHARE = 0.25


class Frontier(NamedTuple):
    """Node `i` holds the positions from `starts[i]` up to `starts[i + 1]`.

    `rows` and `amounts` give each position's row of `x`, and its weight, count and target: a
    class, or the outcome less the node's mean. `keys[column]` lists each node's positions in the
    order of that column, missing values last.
    """

    x: Floats
    keys: Ints
    starts: Ints
    rows: Ints
    amounts: Floats


class Cuts(NamedTuple):
    """The best way to divide each node by each column, and its score.

    For a number, `place` is the first key above the cut, and `sides[column, start]` the side of
    those below it. For categories, `sides[column, start + i]` is the side of the node's i-th level.
    """

    score: Floats
    place: Array
    sides: Array

    @classmethod
    def blank(cls, frontier: Frontier) -> "Cuts":
        shape = len(frontier.starts) - 1, len(frontier.keys)
        sides = np.zeros((shape[1], len(frontier.rows)), np.int8)
        return cls(np.zeros(shape), np.empty(shape, np.int32), sides)


def sorted_keys(x: Floats) -> Ints:
    """The keys of a root that holds every row."""
    keys = np.empty(x.shape[::-1], np.int64)
    for columns in blocks(x.shape[1], len(x), _CELLS_PER_SORT):
        stop_if_cancelled()
        # Missing values become infinite, because numpy's fast sort does not take NaN.
        block = np.fmin(x[:, columns].T, np.inf, order="C")
        _pack_keys(block, block.argsort(axis=1), keys[columns])
    return keys


def keys_of(data: Dataset) -> Ints:
    """The `sorted_keys` of distinct rows. The resamples of a table share one sort of all of it."""
    table, rows = data.origin or (data, None)
    if rows is None or len(rows) < _LEAST_SHARE * len(table):
        return sorted_keys(data.x)
    positions = np.full((1, len(table)), -1)
    positions[0, rows] = np.arange(len(rows))
    return keys_for_roots(once(table, sorted_keys, lambda: sorted_keys(table.x)), positions)


def keys_for_roots(keys: Ints, positions: Ints) -> Ints:
    """The keys of several roots, from those of one that holds every row.

    `positions[root, row]` counts up through the rows that each root holds, and is -1 elsewhere.
    """
    # A key that is not wanted is overwritten, which is quicker than a branch: hence a spare place.
    shape = len(keys), positions.max() + 1
    spread = np.empty(shape[0] * shape[1] + 1, np.int64)
    _spread_keys(keys, positions, spread)
    return spread[:-1].reshape(shape)


@kernel_with(allocates=False)
def _spread_keys(keys: Ints, positions: Ints, spread: Ints) -> None:
    filled = np.uint64(0)
    for column in range(len(keys)):
        for root in range(len(positions)):
            for i in range(keys.shape[1]):
                position = positions[root, keys[column, i] & POSITION]
                spread[filled] = keys[column, i] & ~POSITION | position
                filled += np.uint64(position >= 0)


@kernel_with(allocates=False)
def _pack_keys(block: Floats, order: Ints, keys: Ints) -> None:
    for column in range(len(block)):
        rank, last = 0, -np.inf
        values, rows = block[column], order[column]
        for i in range(len(rows)):
            prefetch(values, rows[i + AHEAD if i + AHEAD < len(rows) else i])
            value = values[rows[i]]
            rank += value != last
            last = value
            keys[column, i] = (MISSING if value == np.inf else rank) << RANK_SHIFT | rows[i]


@kernel_with(allocates=False)
def assign_children(
    starts: Ints, amounts: Floats, sides: Ints, child: Ints, children: Ints
) -> None:
    """Write each position's child, or -1. Rows that have no side yet join the heavier one."""
    for node in range(len(child)):
        lead, first, start, end = (
            0.0,
            child[node],
            np.uint64(starts[node]),
            np.uint64(starts[node + 1]),
        )
        for i in range(start, end):
            # The weight on side 1 less that on side 0, with no branch to mispredict.
            lead += (sides[i] >= 0) * (2 * sides[i] - 1) * amounts[i, WEIGHT]
        for i in range(start, end):
            side = sides[i] if sides[i] >= 0 else lead > 0
            children[i] = first + side if first >= 0 else -1


@kernel_with(allocates=False)
def summarise(table: Floats, rows: Ints, nodes: Ints, sizes: Floats, values: Floats) -> None:
    """Fill zeroed `sizes` with weight, count and risk, and `values` with class weights or means.

    `table` has the weight, count and outcome of every row. Risk is the weight that a node
    misclassifies, or its sum of squares.
    """
    classifies = values.shape[1] > 1
    for i in range(len(rows)):
        prefetch(table, 3 * rows[i + AHEAD if i + AHEAD < len(rows) else i] + 1)
        if nodes[i] < 0:
            continue
        node, row = np.uint64(nodes[i]), np.uint64(rows[i])
        weight, y = table[row, WEIGHT], table[row, TARGET]
        before = sizes[node, WEIGHT]
        sizes[node, WEIGHT] += weight
        sizes[node, COUNT] += table[row, COUNT]
        if classifies:
            values[node, np.uint32(y)] += weight
        else:
            # Welford's update, under which equal outcomes have no risk at all.
            deviation, share = y - values[node, 0], weight / (before + weight)
            values[node, 0] += share * deviation
            sizes[node, RISK] += before * share * deviation * deviation
    if classifies:
        for each in range(len(sizes)):
            most = 0.0
            for k in range(values.shape[1]):
                own = values[each, k]
                less, most = (own, most) if own < most else (most, own)
                sizes[each, RISK] += less


def regroup(
    table: Floats, rows: Ints, nodes: Ints, is_open: Bools, values: Floats
) -> tuple[Ints, Ints, Floats, Ints, Array]:
    """The starts, rows and amounts of the open nodes; every node's span; every row's new position.

    Closed nodes get the positions after the open ones, which are then forgotten.
    """
    starts, spans = np.empty(len(is_open) + 1, np.int64), np.zeros((len(is_open), 2), np.int64)
    kept, amounts = np.empty(len(rows), np.int64), np.empty((len(rows), 3))
    moved = np.empty(len(rows), np.uint32)
    n_open = _regroup(table, rows, nodes, is_open, values, starts, spans, kept, amounts, moved)
    return starts[: n_open + 1], kept[: starts[n_open]], amounts[: starts[n_open]], spans, moved


@kernel_with(allocates=False)
def _regroup(
    table: Floats, rows: Ints, nodes: Ints, is_open: Bools, values: Floats,
    starts: Ints, spans: Ints, kept: Ints, amounts: Floats, moved: Array,
) -> int:  # fmt: skip
    for node in nodes:
        if node >= 0:
            spans[node, 1] += 1
    n_open = end = starts[0] = 0
    for is_first in (True, False):
        for node in range(len(is_open)):
            if is_open[node] == is_first:
                spans[node, 0], spans[node, 1], end = end, end, end + spans[node, 1]
                if is_first:
                    n_open += 1
                    starts[n_open] = end
    for i in range(len(rows)):
        prefetch(table, 3 * rows[i + AHEAD if i + AHEAD < len(rows) else i] + 1)
        if nodes[i] < 0:
            continue
        node, row = np.uint64(nodes[i]), np.uint64(rows[i])
        position = moved[i] = np.uint64(spans[node, 1])
        spans[node, 1] += 1
        centre = values[node, 0] if values.shape[1] == 1 else 0.0
        kept[position] = row
        amounts[position, WEIGHT], amounts[position, COUNT] = table[row, WEIGHT], table[row, COUNT]
        amounts[position, TARGET] = table[row, TARGET] - centre
    return n_open


@kernel_with(allocates=False)
def partition_keys(
    all_keys: Ints, starts: Ints, child: Ints, spans: Ints, moved: Array, n_kept: int, spare: Ints
) -> None:
    """Move each node's keys to its open children, in place and in order."""
    is_large, last = len(moved) > CACHED_ROWS, np.uint64(len(moved) - AHEAD)
    for column in range(len(all_keys)):
        keys = all_keys[column]
        for node in range(len(child)):
            first_child = np.uint64(child[node])
            if child[node] < 0:
                continue
            # Unsigned numbers and no branch: this loop is where a tree spends most of its time.
            first = left = np.uint64(spans[first_child, 0])
            n_left = np.uint64(spans[first_child, 1]) - first
            right = np.uint64(spans[first_child + np.uint64(1), 0])
            if (whole(left) >= n_kept) & (whole(right) >= n_kept):
                continue
            for i in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                if is_large and i < last:
                    prefetch(moved, keys[i + np.uint64(AHEAD)] & POSITION)
                position = moved[keys[i] & POSITION]
                goes_left = position - first < n_left
                spare[left if goes_left else right] = keys[i] & ~POSITION | np.int64(position)
                left += np.uint64(goes_left)
                right += np.uint64(not goes_left)
        for kept in range(n_kept):
            keys[kept] = spare[kept]
