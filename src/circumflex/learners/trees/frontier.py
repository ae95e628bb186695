"""The nodes of one depth that may still split, with their rows sorted by every column.

Columns are sorted once. Each depth then partitions every sorted list among the children, and
renumbers the rows so that a node's rows lie together in memory.
"""

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import AHEAD, kernel, kernel_with, prefetch

#: A key is `rank << RANK_SHIFT | position`. Equal values share a rank.
RANK_SHIFT = 32
POSITION = (1 << RANK_SHIFT) - 1
MISSING = (1 << 31) - 1
#: The columns of a table with one line per row, and of one with a line per node.
WEIGHT, COUNT, TARGET = 0, 1, 2
RISK = 2
#: Scores this close are tied, so that rounding never chooses a split.
TIE = 1e-11

_CELLS_PER_SORT = 1 << 22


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


def keys_for_roots(keys: Ints, positions: Ints) -> Ints:
    """The keys of several roots, from those of one that holds every row.

    `positions[root, row]` counts up through the rows that each root holds, and is -1 elsewhere.
    """
    spread = np.empty((len(keys), positions.max() + 1), np.int64)
    _spread_keys(keys, positions, spread)
    return spread


@kernel_with(allocates=False)
def _spread_keys(keys: Ints, positions: Ints, spread: Ints) -> None:
    for column in range(len(keys)):
        filled = 0
        for root in range(len(positions)):
            for key in keys[column]:
                # A key that is not wanted is overwritten, which is quicker than a branch.
                if filled < spread.shape[1]:
                    position = positions[root, key & POSITION]
                    spread[column, filled] = key & ~POSITION | position
                    filled += position >= 0


@kernel_with(allocates=False)
def _pack_keys(block: Floats, order: Ints, keys: Ints) -> None:
    for column in range(len(block)):
        rank, last = 0, -np.inf
        values, rows = block[column], order[column]
        for i in range(len(rows)):
            prefetch(values, rows[min(i + AHEAD, len(rows) - 1)])
            value = values[rows[i]]
            rank += value != last
            last = value
            keys[column, i] = (MISSING if value == np.inf else rank) << RANK_SHIFT | rows[i]


@kernel
def assign_children(frontier: Frontier, sides: Ints, child: Ints) -> Ints:
    """Each position's child, or -1. Rows that have no side yet join the heavier one."""
    starts, amounts = frontier.starts, frontier.amounts
    children = np.empty(len(sides), np.int64)
    for node in range(len(child)):
        lead = 0.0
        for i in range(starts[node], starts[node + 1]):
            # The weight on side 1 less that on side 0, with no branch to mispredict.
            lead += (sides[i] >= 0) * (2 * sides[i] - 1) * amounts[i, WEIGHT]
        for i in range(starts[node], starts[node + 1]):
            side = sides[i] if sides[i] >= 0 else int(lead > 0)
            children[i] = child[node] + side if child[node] >= 0 else -1
    return children


@kernel_with(allocates=False)
def summarise(table: Floats, rows: Ints, nodes: Ints, sizes: Floats, values: Floats) -> None:
    """Fill zeroed `sizes` with weight, count and risk, and `values` with class weights or means.

    `table` has the weight, count and outcome of every row. Risk is the weight that a node
    misclassifies, or its sum of squares.
    """
    classifies = values.shape[1] > 1
    for i in range(len(rows)):
        prefetch(table, 3 * rows[min(i + AHEAD, len(rows) - 1)] + 1)
        node, weight, y = nodes[i], table[rows[i], WEIGHT], table[rows[i], TARGET]
        if node < 0:
            continue
        before = sizes[node, WEIGHT]
        sizes[node, WEIGHT] += weight
        sizes[node, COUNT] += table[rows[i], COUNT]
        if classifies:
            values[node, int(y)] += weight
        else:
            # Welford's update, under which equal outcomes have no risk at all.
            deviation, share = y - values[node, 0], weight / sizes[node, WEIGHT]
            values[node, 0] += share * deviation
            sizes[node, RISK] += before * share * deviation * deviation
    if classifies:
        for node in range(len(sizes)):
            most = 0.0
            for k in range(values.shape[1]):
                sizes[node, RISK] += min(most, values[node, k])
                most = max(most, values[node, k])


@kernel
def regroup(
    table: Floats, rows: Ints, nodes: Ints, is_open: Bools, values: Floats
) -> tuple[Ints, Ints, Floats, Ints, Array]:
    """The starts, rows and amounts of the open nodes; every node's span; every row's new position.

    Closed nodes get the positions after the open ones, which are then forgotten.
    """
    spans = np.zeros((len(is_open), 2), np.int64)
    n_open = 0
    for node in nodes:
        if node >= 0:
            spans[node, 1] += 1
    for node in range(len(is_open)):
        n_open += is_open[node]
    starts = np.zeros(n_open + 1, np.int64)
    n_open = 0
    for node in range(len(is_open)):
        if is_open[node]:
            starts[n_open + 1] = starts[n_open] + spans[node, 1]
            spans[node, 0] = spans[node, 1] = starts[n_open]
            n_open += 1
    n_kept = end = starts[n_open]
    for node in range(len(is_open)):
        if not is_open[node]:
            size = spans[node, 1]
            spans[node, 0] = spans[node, 1] = end
            end += size

    kept, amounts = np.empty(n_kept, np.int64), np.empty((n_kept, 3))
    moved = np.empty(len(rows), np.uint32)
    for i in range(len(rows)):
        prefetch(table, 3 * rows[min(i + AHEAD, len(rows) - 1)] + 1)
        node, row = nodes[i], rows[i]
        if node < 0:
            continue
        position = moved[i] = spans[node, 1]
        spans[node, 1] += 1
        if position < n_kept:
            centre = values[node, 0] if values.shape[1] == 1 else 0.0
            kept[position] = row
            amounts[position, WEIGHT] = table[row, WEIGHT]
            amounts[position, COUNT] = table[row, COUNT]
            amounts[position, TARGET] = table[row, TARGET] - centre
    return starts, kept, amounts, spans, moved


@kernel
def partition_keys(frontier: Frontier, child: Ints, spans: Ints, moved: Array, n_kept: int) -> None:
    """Move each node's keys to its open children, in place and in order."""
    starts = frontier.starts
    sorted_anew, last = np.empty(len(moved), np.int64), np.uint64(len(moved) - 1)
    for column in range(len(frontier.keys)):
        keys = frontier.keys[column]
        for node in range(len(child)):
            if child[node] < 0 or min(spans[child[node], 0], spans[child[node] + 1, 0]) >= n_kept:
                continue
            # Unsigned numbers and no branch: this loop is where a tree spends most of its time.
            first = left = np.uint64(spans[child[node], 0])
            n_left = np.uint64(spans[child[node], 1]) - first
            right = np.uint64(spans[child[node] + 1, 0])
            for i in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                prefetch(moved, keys[min(i + np.uint64(AHEAD), last)] & POSITION)
                position = moved[keys[i] & POSITION]
                goes_left = position - first < n_left
                sorted_anew[left if goes_left else right] = keys[i] & ~POSITION | np.int64(position)
                left += np.uint64(goes_left)
                right += np.uint64(not goes_left)
        for kept in range(n_kept):
            keys[kept] = sorted_anew[kept]
