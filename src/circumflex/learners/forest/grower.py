"""The kernels that grow a forest's trees (Breiman 2001; Geurts, Ernst and Wehenkel 2006).

No node is sorted: its rows are tallied by rank, and the ranks in use are walked in order.
A row's copies and its centred outcome share one integer, so one addition tallies both, exactly.
Gini impurity with two classes is twice the variance of a 0/1 outcome, so such nodes take the
same path as regression.

Single trees have another grower, which keeps every column sorted at every node. A forest reads only
a few columns at each node, and grows 8 to 15 times as fast here as bagged trees do there.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.compiled import kernel_with, leading_zeros, trailing_zeros

# Nothing here allocates, so reference counts, which cost more than a small node, are off.
_step = kernel_with(allocates=False, inner=True, forceinline=True)
# Each level of calls optimises all that is below it again, so the outer ones are merged first.
_outer_step = kernel_with(allocates=False, inline="always")

_ONE = np.uint64(1)
# A later cut must win by more than rounding, so ties go to the column that was drawn first.
_MARGIN = 1 + 1e-12
_UNIT = 2.0**-53
_CACHED_RANKS = 1 << 15
_TINY_NODE = 12


class TrainingCells(NamedTuple):
    """The distinct training rows. A cell is at `row * row_step + column * column_step`."""

    values: Floats
    #: Each cell's place among its column's distinct values. Empty where cuts are random.
    ranks: Array
    n_ranks: Ints
    row_step: int
    column_step: int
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
    """One thread's working memory. Tallies and bit sets are all zero between uses."""

    random_state: Array
    column_order: Array
    pending: Ints
    # A tree's rows, in two halves: a split moves a node's rows to the other half.
    rows: Array
    copies: Array
    y: Floats
    # One entry for each row of the current node.
    packed: Ints
    goes_left: Array
    ranks: Array
    values: Floats
    next_tied: Array
    # One entry, or one bit, for each rank.
    tally: Ints
    bits: Array
    used_words: Array
    bits_before: Array
    # One entry for each class.
    class_sizes: Ints
    left_sizes: Ints
    present: Array


class NodeRows(NamedTuple):
    """The rows being split. Its `size` counts copies."""

    rows: Array
    copies: Array
    y: Floats
    size: int
    #: How many low bits of a packed row count its copies.
    count_bits: int
    #: The number of classes here, where there are over two. Otherwise 0.
    n_mixed: int


@_step
def _uniform(state: Array) -> Any:
    """SplitMix64 (Steele, Lea and Flood 2014), as a number in [0, 1)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * _UNIT


@_step
def _count_bits(word: Any) -> Any:
    # The compiler turns this idiom into one instruction.
    word -= (word >> _ONE) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@_step
def _draw_bootstrap(table: TrainingCells, work: Scratch, in_bag: Array) -> int:
    """Put the drawn rows in the first half of the scratch arrays, and count them.

    The forests draw here, and not with numpy as the other bootstraps do, because rows have unequal
    chances, and each tree follows from its own seed without a return to Python.
    """
    n_rows = len(table.y)
    for _ in range(table.n_draws):
        place = _uniform(work.random_state) * n_rows
        row = table.guide[np.uint32(place)]
        while table.chances[row] <= place:
            row += 1
        work.tally[row] += 1
    n_drawn = 0
    for row in range(n_rows):
        work.rows[n_drawn], work.copies[n_drawn] = row, work.tally[row]
        work.y[n_drawn] = table.y[row]
        in_bag[row] = work.tally[row] > 0
        n_drawn += work.tally[row] > 0
        work.tally[row] = 0
    return n_drawn


@_step
def _tally_classes(copies: Array, y: Floats, work: Scratch, n_present: int) -> int:
    """List and count a node's classes, in place of the `n_present` of an earlier node."""
    for k in range(n_present):
        work.class_sizes[work.present[k]] = 0
    n_present = 0
    for i in range(len(y)):
        label = np.uint32(y[i])
        if work.class_sizes[label] == 0:
            work.present[n_present] = label
            n_present += 1
        work.class_sizes[label] += copies[i]
    return n_present


@_step
def _pack(node: NodeRows, mean: float, packed: Ints) -> tuple[float, float]:
    """Pack the rows. Gives the score of a perfect cut, and the impurity per unit of score."""
    spread = 0.0
    for i in range(len(node.y)):
        spread += node.copies[i] * abs(node.y[i] - mean)
    scale = (1 << (60 - node.count_bits)) / max(spread, 1e-280)
    total, squares = 0, 0.0
    for i in range(len(node.y)):
        deviation = (node.y[i] - mean) * scale
        units = int(deviation) * np.int64(node.copies[i])
        packed[i] = (units << node.count_bits) + node.copies[i]
        total += int(units)
        squares += node.copies[i] * deviation * deviation
    # Scores rely on a total of exactly zero.
    packed[0] -= total << node.count_bits
    return squares / node.size * (1 - 1e-9), node.size / scale / scale


@_step
def _improve(node: NodeRows, left: int, best: float) -> float:
    """The score of the cut whose left side packs to `left`, if it beats `best`; else `best`."""
    n_left = left & ((1 << node.count_bits) - 1)
    total, balance = float(left >> node.count_bits), float(n_left * (node.size - n_left))
    return total * total / balance * _MARGIN if total * total > best * balance else best


@_step
def _set_bits(ranks: Array, bits: Array) -> None:
    for i in range(len(ranks)):
        bits[ranks[i] >> 6] |= _ONE << np.uint64(ranks[i] & 63)


@_step
def _renumber_ranks(ranks: Array, n_ranks: int, work: Scratch) -> int:
    """Renumber a node's ranks below its number of rows, and give their new bound."""
    if len(ranks) <= _TINY_NODE:
        for i in range(len(ranks)):
            below = 0
            for j in range(len(ranks)):
                below += ranks[j] < ranks[i]
            work.next_tied[i] = below
        for i in range(len(ranks)):
            ranks[i] = work.next_tied[i]
        return len(ranks)
    _set_bits(ranks, work.bits)
    for i in range(len(ranks)):
        work.next_tied[i] = ranks[i] >> 6
    _set_bits(work.next_tied[: len(ranks)], work.used_words)
    n_used = 0
    for block in range(((n_ranks - 1) >> 12) + 1):
        used, work.used_words[block] = work.used_words[block], 0
        while used:
            word = np.uint32(block * 64 + np.int64(trailing_zeros(used)))
            work.bits_before[word] = n_used
            n_used += _count_bits(work.bits[word])
            used &= used - _ONE
    for i in range(len(ranks)):
        word, lower = work.next_tied[i], (_ONE << np.uint64(ranks[i] & 63)) - _ONE
        ranks[i] = work.bits_before[word] + _count_bits(work.bits[word] & lower)
    for i in range(len(ranks)):
        work.bits[work.next_tied[i]] = 0
    return n_used


@_step
def _best_cut(node: NodeRows, ranks: Array, n_ranks: int, work: Scratch, best: float) -> Any:
    """The score and last left rank of the best cut by variance, if it beats `best`."""
    left, last = 0, 0
    if n_ranks == 2:
        for i in range(len(ranks)):
            left += work.packed[i] & (np.int64(ranks[i]) - 1)
        return _improve(node, left, best), last
    if n_ranks <= 2 * len(ranks):
        for i in range(len(ranks)):
            work.tally[ranks[i]] += work.packed[i]
        for rank in range(n_ranks):
            left += work.tally[rank]
            work.tally[rank] = 0
            score = _improve(node, left, best)
            if score > best:
                best, last = score, rank
        return best, last
    for i in range(len(ranks)):
        work.tally[ranks[i]] += work.packed[i]
        work.bits[ranks[i] >> 6] |= _ONE << np.uint64(ranks[i] & 63)
    for word in range((n_ranks + 63) >> 6):
        used, work.bits[word] = work.bits[word], 0
        while used:
            used_rank = np.uint32(word * 64 + np.int64(trailing_zeros(used)))
            used &= used - _ONE
            left += work.tally[used_rank]
            work.tally[used_rank] = 0
            score = _improve(node, left, best)
            if score > best:
                best, last = score, int(used_rank)
    return best, last


@_step
def _best_gini_cut(node: NodeRows, ranks: Array, n_ranks: int, work: Scratch, best: float) -> Any:
    """As `_best_cut`, for many classes. The tally holds a chain of each rank's rows."""
    for i in range(len(ranks)):
        work.next_tied[i] = work.tally[ranks[i]]
        work.tally[ranks[i]] = i + 1
    _set_bits(ranks, work.bits)
    n_left, last, left_squares, right_squares = 0, 0, 0, 0
    for k in range(node.n_mixed):
        work.left_sizes[work.present[k]] = 0
        class_size = work.class_sizes[work.present[k]]
        right_squares += class_size * class_size
    for word in range((n_ranks + 63) >> 6):
        used, work.bits[word] = work.bits[word], 0
        while used:
            rank = np.uint32(word * 64 + np.int64(trailing_zeros(used)))
            used &= used - _ONE
            link, work.tally[rank] = np.uint32(work.tally[rank]), 0
            while link:
                row = np.uint32(link - 1)
                label, moved = np.uint32(node.y[row]), np.int64(node.copies[row])
                before = work.left_sizes[label]
                left_squares += moved * (2 * before + moved)
                right_squares -= moved * (2 * (work.class_sizes[label] - before) - moved)
                work.left_sizes[label] = before + moved
                n_left += int(moved)
                link = work.next_tied[row]
            n_right = node.size - n_left
            purity = float(left_squares) * n_right + float(right_squares) * n_left
            if purity > best * (n_left * n_right):
                best, last = purity / (n_left * n_right) * _MARGIN, int(rank)
    return best, last


@_step
def _random_cut(node: NodeRows, values: Floats, work: Scratch, best: float) -> tuple[float, float]:
    """The score and place of one cut between the node's extremes, if it beats `best`."""
    low = high = values[0]
    for i in range(len(values)):
        low = low if low < values[i] else values[i]
        high = high if high > values[i] else values[i]
    if low == high:
        return best, low
    cut = low + _uniform(work.random_state) * (high - low)
    cut = cut if cut < high else low
    left = 0
    if node.n_mixed == 0:
        for i in range(len(values)):
            left += work.packed[i] * (values[i] <= cut)
        return _improve(node, left, best), cut
    for k in range(node.n_mixed):
        work.left_sizes[work.present[k]] = 0
    for i in range(len(values)):
        work.left_sizes[np.uint32(node.y[i])] += node.copies[i] * (values[i] <= cut)
    left_squares, right_squares = 0, 0
    for k in range(node.n_mixed):
        on_left = work.left_sizes[work.present[k]]
        left += on_left
        on_right = work.class_sizes[work.present[k]] - on_left
        left_squares += on_left * on_left
        right_squares += on_right * on_right
    purity = left_squares / left + right_squares / (node.size - left)
    return purity * _MARGIN if purity > best else best, cut


@_step
def _fetch(cells: Array, table: TrainingCells, rows: Array, columns: Array, fetched: Array) -> None:
    """Copy some columns' cells, a few rows at a time so that those stay in the cache."""
    for first in range(0, len(rows), 256):
        some = rows[first : first + 256]
        for slot in range(len(columns)):
            start, target = columns[slot] * table.column_step, fetched[slot, first:]
            for i in range(len(some)):
                target[i] = cells[np.uint64(start + some[i] * table.row_step)]


@_step
def _midpoint(table: TrainingCells, node: NodeRows, column: int, goes_left: Array) -> Any:
    """Halfway between the nearest values on the two sides of a cut."""
    start = column * table.column_step
    last_left, first_right = -1, 1 << 62
    for i in range(len(node.rows)):
        row = node.rows[i]
        key = (np.int64(table.ranks[np.uint64(start + row * table.row_step)]) << 31) + row
        last_left = max(last_left, int(key) * goes_left[i])
        first_right = min(first_right, int(key) + (int(goes_left[i]) << 62))
    low = table.values[start + (last_left & 0x7FFFFFFF) * table.row_step]
    high = table.values[start + (first_right & 0x7FFFFFFF) * table.row_step]
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@_outer_step
def _find_split(
    table: TrainingCells, settings: TreeSettings, node: NodeRows, work: Scratch, perfect: float
) -> Any:
    """The best of `mtry` columns (-1 if all are constant), its cut and score. Sets `goes_left`."""
    order, n_rows = work.column_order, len(node.rows)
    best, best_column, best_cut, tried = -1.0, -1, 0.0, 0
    while tried < settings.mtry and best < perfect:
        n_fetched = min(len(work.ranks), settings.mtry - tried)
        for place in range(tried, tried + n_fetched):
            drawn = place + int(_uniform(work.random_state) * (len(order) - place))
            order[place], order[drawn] = order[drawn], order[place]
        columns = order[tried : tried + n_fetched]
        tried += n_fetched
        if settings.random_cuts:
            _fetch(table.values, table, node.rows, columns, work.values)
            for slot in range(n_fetched):
                values = work.values[slot, :n_rows]
                score, cut = _random_cut(node, values, work, best)
                if score > best:
                    best, best_column, best_cut = score, int(columns[slot]), cut
                    for i in range(n_rows):
                        work.goes_left[i] = values[i] <= cut
            continue
        _fetch(table.ranks, table, node.rows, columns, work.ranks)
        for slot in range(n_fetched):
            ranks, n_ranks = work.ranks[slot, :n_rows], table.n_ranks[columns[slot]]
            if n_ranks > min(64 * n_rows, _CACHED_RANKS):
                n_ranks = _renumber_ranks(ranks, n_ranks, work)
            if node.n_mixed:
                score, last = _best_gini_cut(node, ranks, n_ranks, work, best)
            else:
                score, last = _best_cut(node, ranks, n_ranks, work, best)
            if score > best:
                best, best_column = score, int(columns[slot])
                for i in range(n_rows):
                    work.goes_left[i] = ranks[i] <= last
    if best_column >= 0 and not settings.random_cuts:
        best_cut = _midpoint(table, node, best_column, work.goes_left)
    return best_column, best_cut, best


@_step
def _partition(node: NodeRows, work: Scratch, start: int) -> int:
    """Move the rows to `start`, left ones first, and give where the right ones begin."""
    left, right = start, start + len(node.rows) - 1
    for i in range(len(node.rows)):
        goes_left = int(work.goes_left[i])
        place = np.uint64(right + (left - right) * goes_left)
        work.rows[place], work.copies[place] = node.rows[i], node.copies[i]
        work.y[place] = node.y[i]
        left += goes_left
        right -= 1 - goes_left
    return left


@_step
def _write_votes(
    settings: TreeSettings, work: Scratch, n_present: int, size: int, nodes: Any, at: int, free: int
) -> int:
    """Write a leaf of several classes as a chain from `at`, and give the next free node."""
    columns, jumps, values = nodes
    least, total = 0, size
    if settings.majority_votes:
        for k in range(n_present):
            class_size = work.class_sizes[work.present[k]]
            if class_size > least:
                least, total = class_size, 0
            total += class_size * (class_size == least)
    started = False
    for k in range(n_present):
        label = work.present[k]
        if work.class_sizes[label] >= least:
            if started:
                jumps[at], at, free = free - at, free, free + 1
            columns[at], jumps[at] = -1 - label, 0
            values[at], started = work.class_sizes[label] / total, True
    return free


@_step
def _summarise(copies: Array, y: Floats) -> tuple[int, float, float]:
    """A node's size, and its outcome's mean and range."""
    size, total, low, high = 0, 0.0, y[0], y[0]
    for i in range(len(y)):
        size += copies[i]
        total += copies[i] * y[i]
        low = low if low < y[i] else y[i]
        high = high if high > y[i] else y[i]
    return size, total / size if low < high else low, high - low


@_outer_step
def _grow_tree(
    table: TrainingCells,
    settings: TreeSettings,
    work: Scratch,
    n_drawn: int,
    nodes: Any,
    root: int,
    gains: Floats,
) -> int:
    """Write one tree from `root` on, and give the next free node."""
    columns, jumps, values = nodes
    pending, half = work.pending, len(table.y)
    pending[0, 0], pending[0, 1], pending[0, 2] = root, 0, n_drawn
    n_pending, free, n_present = 1, root + 1, 0
    while n_pending:
        n_pending -= 1
        at, start, end = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
        copies, y = work.copies[start:end], work.y[start:end]
        size, mean, span = _summarise(copies, y)
        columns[at], jumps[at], values[at] = -1, 0, mean
        if table.n_classes:
            columns[at], values[at] = -1 - int(mean), 1.0
        if span == 0 or (size <= settings.min_node_size and not table.n_classes):
            continue
        if table.n_classes > 2:
            n_present = _tally_classes(copies, y, work, n_present)
        column, cut, gain = -1, 0.0, 0.0
        count_bits, n_mixed = 64 - leading_zeros(size), n_present if n_present > 2 else 0
        node = NodeRows(work.rows[start:end], copies, y, size, count_bits, n_mixed)
        if size > settings.min_node_size:
            perfect, unit, base = np.inf, 1.0, 0.0
            for k in range(n_mixed):
                class_size = work.class_sizes[work.present[k]]
                base += class_size * class_size / size
            if not n_mixed:
                perfect, unit = _pack(node, mean, work.packed)
                unit *= 2 / (span * span) if table.n_classes else 1
            column, cut, score = _find_split(table, settings, node, work, perfect)
            gain = (score - base) * unit
        if column >= 0:
            columns[at], jumps[at], values[at] = column, free - at, cut
            gains[column] += gain
            other = start + half if start < half else start - half
            middle = _partition(node, work, other)
            for child, first, stop in ((free + 1, middle, other + len(y)), (free, other, middle)):
                pending[n_pending, 0], pending[n_pending, 1] = child, first
                pending[n_pending, 2] = stop
                n_pending += 1
            free += 2
        elif table.n_classes:
            n_present = _tally_classes(copies, y, work, n_present)
            free = _write_votes(settings, work, n_present, size, nodes, at, free)
    for k in range(n_present):
        work.class_sizes[work.present[k]] = 0
    return free


@kernel_with(allocates=False)
def grow_trees(
    table: TrainingCells,
    settings: TreeSettings,
    work: Scratch,
    seeds: Array,
    nodes: Any,
    starts: Ints,
    in_bag: Array,
    gains: Floats,
) -> None:
    """Grow a tree for each seed, as `Trees` lays them out, and add each split's gain to `gains`."""
    for tree in range(len(seeds)):
        work.random_state[0] = seeds[tree]
        for column in range(len(work.column_order)):
            work.column_order[column] = column
        n_drawn = _draw_bootstrap(table, work, in_bag[tree])
        starts[tree + 1] = _grow_tree(table, settings, work, n_drawn, nodes, starts[tree], gains)
