"""The kernels that grow a forest's trees (Breiman 2001; Geurts, Ernst and Wehenkel 2006).

Single trees have another grower, which keeps every column sorted at every node. A forest reads only
a few columns at each node, so it need not keep the others sorted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.compiled import inlined_kernel, kernel_with, leading_zeros, whole
from circumflex.learners.forest.cuts import (
    MARGIN,
    NO_CUT,
    ClassTallies,
    Node,
    best_gini_cut,
    best_listed,
    list_left_sides,
    renumber_ranks,
    score_cuts,
)
from circumflex.learners.lanes import N_LANES, gather, in_lane, load, spread, store, where

# Nothing here allocates, so reference counts, which cost more than a small node, are off.
_summing = kernel_with(allocates=False, inner=True, forceinline=True, fastmath={"reassoc"})

# Where a column has more ranks, a small node's are first renumbered.
_MOST_PLAIN_RANKS = 1 << 12

_UNIT = 2.0**-53
_CACHED_RANKS = 1 << 15
# Up to so many rows for each column in the lanes, trying every cut is quicker than a tally.
_ROWS_PER_LANE, _MIXED_ROWS_PER_LANE = 6, 2
_BARRED = np.array([0.0, -np.inf])

#: Some rows' numbers, their packed copies and outcomes, and their outcomes.
Rows = tuple[Array, Ints, Floats]


class TrainingCells(NamedTuple):
    """The distinct training rows. A cell is at `row * steps[0] + column * steps[1]`."""

    values: Floats
    #: Each cell's place among its column's distinct values. Empty where cuts are random.
    ranks: Array
    n_ranks: Ints
    steps: tuple[int, int]
    y: Floats
    n_classes: int
    #: The running total of each row's chance of being drawn, and an index into it.
    chances: Floats
    guide: Ints
    n_draws: int


class TreeSettings(NamedTuple):
    """How each tree is grown."""

    mtry: int
    min_node_size: int
    random_cuts: bool
    #: A leaf gives its whole vote to its commonest class, rather than its class shares.
    majority_votes: bool


class Scratch(NamedTuple):
    """One thread's working memory."""

    random_state: Array
    column_order: Array
    pending: Ints
    # A tree's rows, in two halves: a split moves a node's rows to the other half.
    rows: Array
    packed: Ints
    y: Floats
    # The current node's cells in the columns at hand, and where those start.
    cells: Floats
    ranks: Array
    starts: Ints
    shares: Floats
    lefts: Ints
    lasts: Array
    # One entry, or one bit, for each rank.
    tally: Ints
    bits: Array
    # One entry for each class.
    present: Array
    class_sizes: Ints


def make_scratch(table: TrainingCells) -> tuple[Scratch, ClassTallies | None, Any]:
    """Also what only many classes need, and what only many ranks need."""
    n_rows, n_classes = len(table.y), table.n_classes
    n_words = n_rows // 64 + 1
    work = Scratch(
        random_state=np.zeros(1, np.uint64),
        column_order=np.empty(len(table.n_ranks), np.uint32),
        pending=np.empty((n_rows + 1, 3), np.int64),
        rows=np.empty(2 * n_rows, np.uint32),
        packed=np.empty(2 * n_rows, np.int64),
        y=np.empty(2 * n_rows),
        cells=np.empty(N_LANES * n_rows),
        ranks=np.empty((N_LANES, n_rows), np.uint32),
        starts=np.zeros(N_LANES, np.int64),
        shares=np.zeros(N_LANES),
        lefts=np.empty(n_rows + N_LANES, np.int64),
        lasts=np.zeros(n_rows + 1, np.uint32),
        tally=np.zeros(n_rows, np.int64),
        bits=np.zeros(n_words, np.uint64),
        present=np.arange(n_classes, dtype=np.uint32),
        class_sizes=np.zeros(n_classes, np.int64),
    )
    classes = work.present, work.class_sizes, np.zeros(N_LANES * n_classes, np.int64)
    words = np.zeros(n_words // 64 + 1, np.uint64), np.empty(n_words, np.uint32)
    has_many_ranks = table.n_ranks.max(initial=0) > _MOST_PLAIN_RANKS
    return work, classes if n_classes > 2 else None, words if has_many_ranks else None


@inlined_kernel
def _uniform(state: Array) -> Any:
    """SplitMix64 (Steele, Lea and Flood 2014), as a number in [0, 1)."""
    mixed = state[0] = state[0] + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return whole((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * _UNIT


@inlined_kernel
def _tally_classes(packed: Ints, y: Floats, count_bits: int, classes: ClassTallies) -> int:
    """List and count a node's classes, and leave only the copies in `packed`."""
    (present, sizes, _), n_present = classes, 0
    for i in range(len(y)):
        sizes[np.uint32(y[i])] = 0
    for i in range(len(y)):
        label = np.uint32(y[i])
        packed[i] &= (1 << count_bits) - 1
        if sizes[label] == 0:
            present[n_present] = label
            n_present += 1
        sizes[label] += packed[i]
    return n_present


@_summing
def _summarise(packed: Ints, y: Floats, count_bits: int) -> tuple[int, float, float]:
    """A node's size, its mean outcome, and the sum of its rows' distances from the first."""
    size, total, distance = 0, 0.0, 0.0
    for i in range(len(y)):
        copies = packed[i] & (1 << count_bits) - 1
        size += copies
        total += copies * (y[i] - y[0])
        distance += copies * abs(y[i] - y[0])
    return size, y[0] + total / size, distance


@_summing
def _pack(packed: Ints, y: Floats, count_bits: int, mean: float, scale: float) -> tuple[int, float]:
    """Pack the outcomes' deviations with the copies, and give their sum and their squares'."""
    total, squares = 0, 0.0
    for i in range(len(y)):
        copies, deviation = packed[i] & (1 << count_bits) - 1, whole((y[i] - mean) * scale)
        packed[i] = (deviation * copies << count_bits) + copies
        total += deviation * copies
        squares += 1.0 * copies * deviation * deviation
    return total, squares


@inlined_kernel
def _partition(
    values: Floats, step: int, cut: float, tree: Rows, start: int, end: int, other: int
) -> tuple[int, float]:
    """Move the rows to `other`, left ones first, by their `values`, which lie `step` apart.

    It gives where the right ones begin, and the point halfway between the two sides.
    """
    (rows, packed, y), low, high = tree, -np.inf, np.inf
    left, right = other, other + end - start - 1
    for i in range(np.uint64(start), np.uint64(end)):
        value = values[np.uint64(rows[i] * step)]
        goes_left = whole(value <= cut)
        place = np.uint64(right + (left - right) * goes_left)
        rows[place], packed[place], y[place] = rows[i], packed[i], y[i]
        left += goes_left
        right -= 1 - goes_left
        # Without a branch, which would be mispredicted for every other row.
        below, above = value + _BARRED[1 - goes_left], value - _BARRED[goes_left]
        low, high = below if below > low else low, above if above < high else high
    middle = low / 2 + high / 2
    return left, middle if low <= middle < high else low


@inlined_kernel
def _write_votes(
    present: Array, sizes: Ints, size: int, by_majority: bool, nodes: Any, at: int, free: int
) -> int:
    """Write a leaf of the `present` classes as a chain from `at`, and give the next free node."""
    (columns, jumps, values), least, total = nodes, 1, size
    if by_majority:
        total = 0
        for label in present:
            if sizes[label] > least:
                least, total = sizes[label], 0
            total += least * (sizes[label] == least)
    started = False
    for label in present:
        if sizes[label] >= least:
            if started:
                jumps[at], at, free = free - at, free, free + 1
            columns[at], jumps[at] = -1 - label, 0
            values[at], started = sizes[label] / total, True
    return free


@inlined_kernel
def _search_lanes(
    node: Node,
    values: Floats,
    starts: Any,
    step: int,
    own: Rows,
    classes: ClassTallies | None,
    random_cuts: bool,
    cells: Floats,
    shares: Any,
) -> tuple[Any, Any]:
    """The score and the place of a cut in each of the columns at `starts`.

    It is the best, or with `random_cuts` the one that lies at its share of the column's range.
    """
    (rows, packed, y), low, high = own, spread(np.inf), spread(-np.inf)
    for i in range(len(rows)):
        cell = gather(values, rows[i] * step, starts)
        store(cells, i * N_LANES, cell)
        low, high = where(low < cell, low, cell), where(high > cell, high, cell)
    drawn = low + shares * (high - low)
    best, best_cuts = spread(NO_CUT), where(drawn < high, drawn, low)
    for i in range(1 if random_cuts else len(rows)):
        cuts = best_cuts if random_cuts else load(cells, i * N_LANES)
        scores = score_cuts(node, cells, cuts, packed, y, classes)
        is_better = scores > best
        best, best_cuts = where(is_better, scores * MARGIN, best), where(is_better, cuts, best_cuts)
    return best, best_cuts


@inlined_kernel
def _fetch_ranks(ranks: Array, starts: Ints, step: int, rows: Array, fetched: Array) -> None:
    """Copy some columns' ranks, a few rows at a time so that those stay in the cache."""
    for first in range(0, len(rows), 256):
        stop = first + 256 if first + 256 < len(rows) else len(rows)
        for lane in range(len(starts)):
            start = starts[lane]
            for i in range(np.uint64(first), np.uint64(stop)):
                fetched[lane, i] = ranks[np.uint64(start + rows[i] * step)]


@inlined_kernel
def _find_split(
    table: TrainingCells,
    settings: TreeSettings,
    node: Node,
    own: Rows,
    perfect: float,
    work: Scratch,
    classes: ClassTallies | None,
    words: Any,
) -> tuple[int, float, float]:
    """The best of `mtry` columns (-1 if all are constant), its last left value, and its score."""
    (rows, packed, y), (row_step, column_step) = own, table.steps
    order, starts, shares, state = work.column_order, work.starts, work.shares, work.random_state
    best, best_column, cut, tried = -1.0, -1, 0.0, 0
    while tried < settings.mtry and best < perfect:
        n_lanes = N_LANES if tried + N_LANES < settings.mtry else settings.mtry - tried
        for lane in range(n_lanes):
            # The fraction that is left of one draw is as good as another.
            place, share = tried + lane, _uniform(state) * (len(order) - tried - lane)
            drawn = place + whole(share)
            order[place], order[drawn] = order[drawn], order[place]
            starts[lane], shares[lane] = order[place] * column_step, share - whole(share)
        most_rows = n_lanes * (_MIXED_ROWS_PER_LANE if node.n_mixed else _ROWS_PER_LANE)
        if settings.random_cuts or len(rows) <= most_rows:
            for lane in range(n_lanes, N_LANES):
                starts[lane] = starts[0]
            scores, cuts = _search_lanes(
                node, table.values, load(starts, 0), row_step, own, classes,
                settings.random_cuts, work.cells, load(shares, 0),
            )  # fmt: skip
            for lane in range(n_lanes):
                if in_lane(scores, lane) > best * MARGIN:
                    best, cut = in_lane(scores, lane), in_lane(cuts, lane)
                    best_column = whole(order[tried + lane])
        else:
            _fetch_ranks(table.ranks, starts[:n_lanes], row_step, rows, work.ranks)
            for lane in range(n_lanes):
                column, ranks = whole(order[tried + lane]), work.ranks[lane, : len(rows)]
                n_ranks = table.n_ranks[column]
                if words is not None and (n_ranks > 64 * len(rows) or n_ranks > _CACHED_RANKS):
                    n_ranks = renumber_ranks(ranks, n_ranks, work.bits, words)
                if classes is not None and node.n_mixed:
                    chained = packed, y, work.lasts
                    score, last = best_gini_cut(
                        node, ranks, n_ranks, chained, work.tally, work.bits, classes, best
                    )
                else:
                    n_cuts = list_left_sides(
                        ranks, n_ranks, packed, work.tally, work.bits, work.lefts, work.lasts
                    )
                    score, place = best_listed(node, work.lefts, n_cuts, best)
                    last = whole(work.lasts[place])
                if score > best:
                    i = np.uint64(0)
                    while ranks[i] != last:
                        i += np.uint64(1)
                    best, best_column = score, column
                    cut = table.values[starts[lane] + rows[i] * row_step]
        tried += n_lanes
    return best_column, cut, best


@inlined_kernel
def _draw_bootstrap(
    table: TrainingCells, state: Array, copies: Ints, tree: Rows, in_bag: Array
) -> int:
    """Put the drawn rows first in `tree`, and count them. `copies` is zero before and after.

    The forests draw here, and not with numpy as the other bootstraps do, because rows have unequal
    chances, and each tree follows from its own seed without a return to Python.
    """
    for _ in range(table.n_draws):
        place = _uniform(state) * len(copies)
        drawn = np.uint64(table.guide[np.uint32(place)])
        while table.chances[drawn] <= place:
            drawn += np.uint64(1)
        copies[drawn] += 1
    (rows, packed, y), n_drawn = tree, np.uint64(0)
    # Two classes are packed once and for all, as 0 and 1.
    one = 1 << (64 - leading_zeros(table.n_draws)) if table.n_classes == 2 else 0
    for row in range(len(copies)):
        rows[n_drawn], y[n_drawn], in_bag[row] = row, table.y[row], copies[row] > 0
        packed[n_drawn] = copies[row] * (1 + one * (table.y[row] > 0))
        n_drawn += np.uint64(copies[row] > 0)
        copies[row] = 0
    return whole(n_drawn)


@inlined_kernel
def _assess(
    own: Rows, bits: int, sizes: Ints, classes: ClassTallies | None
) -> tuple[Node, int, float, tuple[float, float, float]]:
    """Pack a node's rows and count its classes. It gives the node, how many of those it lists, and
    its mean. Then come the scores of no cut and of a perfect one, and the impurity of a unit.
    """
    _, packed, y = own
    if len(sizes) == 2:
        both = 0
        for each in packed:
            both += each
        size, total = both & (1 << bits) - 1, both >> bits
        sizes[0], sizes[1] = size - total, total
        return Node(size, total, bits, 0), 2, 0.0, (0.0, 1.0 * total * (size - total), 2 / size)
    (size, mean, distance), n_present, unit = _summarise(packed, y, bits), 0, 1.0
    if classes is not None:
        n_present, present = _tally_classes(packed, y, bits, classes), classes[0]
        if n_present > 2:
            unsplit = 0.0
            for k in range(n_present):
                unsplit += sizes[present[k]] * sizes[present[k]] / size
            return Node(size, 0, bits, n_present), n_present, mean, (unsplit, np.inf, 1.0)
        span = whole(present[0]) - present[1]
        unit = 2 / (span * span)
    scale = (1 << (60 - bits)) / (distance + 1e-280)
    total, squares = _pack(packed, y, bits, mean, scale)
    scores = 0.0, squares * size - 1.0 * total * total, unit / scale / scale / size
    return Node(size, total, bits, 0), n_present, mean, scores


@kernel_with(allocates=False)
def grow_trees(
    table: TrainingCells,
    settings: TreeSettings,
    work: Scratch,
    classes: ClassTallies | None,
    words: Any,
    seeds: Array,
    nodes: tuple[Array, Array, Floats],
    roots: Ints,
    in_bag: Array,
    gains: Floats,
) -> None:
    """Grow a tree for each seed, as `Trees` lays them out, and add each split's gain to `gains`."""
    (columns, jumps, values), (row_step, column_step) = nodes, table.steps
    rows, pending, sizes = (work.rows, work.packed, work.y), work.pending, work.class_sizes
    half, bits, state = len(table.y), 64 - leading_zeros(table.n_draws), work.random_state
    for tree in range(len(seeds)):
        state[0] = seeds[tree]
        for column in range(len(work.column_order)):
            work.column_order[column] = column
        at, start, end = (
            roots[tree],
            0,
            _draw_bootstrap(table, state, work.tally, rows, in_bag[tree]),
        )
        n_pending, free = 0, at + 1
        while True:
            own = rows[0][start:end], rows[1][start:end], rows[2][start:end]
            node, n_present, mean, (unsplit, perfect, unit) = _assess(own, bits, sizes, classes)
            column, cut, score = -1, 0.0, 0.0
            if perfect > 0 and node.size > settings.min_node_size:
                column, cut, score = _find_split(
                    table, settings, node, own, perfect * (1 - 1e-9), work, classes, words
                )
            if column >= 0:
                gains[column] += (score - unsplit) * unit
                other = start + half if start < half else start - half
                cells = table.values[column * column_step :]
                middle, between = _partition(cells, row_step, cut, rows, start, end, other)
                columns[at], jumps[at] = column, free - at
                values[at] = cut if settings.random_cuts else between
                # The right child waits, and the left one is next.
                pending[n_pending, 0], pending[n_pending, 1] = free + 1, middle
                pending[n_pending, 2] = other + end - start
                at, start, end, n_pending, free = free, other, middle, n_pending + 1, free + 2
                continue
            columns[at], jumps[at], values[at] = -1, 0, mean
            if n_present:
                present, by_majority = work.present[:n_present], settings.majority_votes
                free = _write_votes(present, sizes, node.size, by_majority, nodes, at, free)
            if not n_pending:
                break
            n_pending -= 1
            at, start, end = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
        roots[tree + 1] = free
