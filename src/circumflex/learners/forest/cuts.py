"""The kernels that find a forest's cuts in some columns, for the rows of one node.

No node is sorted. In a large one, each column's rows are tallied by rank, and the ranks in use are
walked in order. A small one tries every row's value as the cut, in eight columns at once, and
random cuts are scored in the same way.

A row's copies and its outcome share one integer, so one addition tallies both, exactly. Gini
impurity with two classes is twice the variance of a 0/1 outcome, so such nodes take the path of
regression. Where an argument is None, numba does not compile the code that would use it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.compiled import inlined_kernel, trailing_zeros, whole
from circumflex.learners.lanes import N_LANES, in_lane, load, spread, store, where

#: A later cut must win by more than rounding, so ties go to the column that was drawn first.
MARGIN = 1 + 1e-12
#: The score of a cut that leaves a side empty. A search starts from -1.
NO_CUT = -2.0

_ONE = np.uint64(1)


class Node(NamedTuple):
    """The totals of the rows being split. Its `size` counts copies."""

    size: int
    #: The sum of the outcomes, in the units of the packed rows.
    total: int
    #: How many low bits of a packed row count its copies.
    count_bits: int
    #: The number of classes here, where there are over two. Otherwise 0.
    n_mixed: int


#: For many classes: those present at the node, each one's size, and lanes for its left size.
ClassTallies = tuple[Array, Ints, Ints]


@inlined_kernel
def _score(node: Node, left: Any) -> Any:
    """The fall in squares, times the node's size, from cuts whose left sides pack to `left`."""
    n_left = (left & (1 << node.count_bits) - 1) * 1.0
    excess = (left >> node.count_bits) * (1.0 * node.size) - n_left * node.total
    balance = n_left * node.size - n_left * n_left
    return where(balance > 0.0, excess * excess / balance, NO_CUT)


@inlined_kernel
def score_cuts(
    node: Node, cells: Floats, cuts: Any, packed: Ints, y: Floats, classes: ClassTallies | None
) -> Any:
    """The score of one cut in each lane of `cells`."""
    if classes is not None and node.n_mixed:
        present, sizes, left_sizes = classes
        for k in range(node.n_mixed):
            store(left_sizes, present[k] * N_LANES, spread(0))
        for i in range(len(packed)):
            moved = where(load(cells, i * N_LANES) <= cuts, packed[i], 0)
            at = whole(y[i]) * N_LANES
            store(left_sizes, at, load(left_sizes, at) + moved)
        n_left = left_squares = right_squares = spread(0.0)
        for k in range(node.n_mixed):
            on_left = load(left_sizes, present[k] * N_LANES) * 1.0
            on_right = on_left - sizes[present[k]]
            n_left, left_squares = n_left + on_left, left_squares + on_left * on_left
            right_squares = right_squares + on_right * on_right
        purity = left_squares / n_left - right_squares / (n_left - node.size)
        return where(n_left < node.size, purity, NO_CUT)
    left = spread(0)
    for i in range(len(packed)):
        left = where(load(cells, i * N_LANES) <= cuts, left + packed[i], left)
    return _score(node, left)


@inlined_kernel
def _count_bits(word: Any) -> Any:
    # The compiler turns this idiom into one instruction.
    word -= (word >> _ONE) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@inlined_kernel
def renumber_ranks(ranks: Array, n_ranks: int, bits: Array, words: tuple[Array, Array]) -> int:
    """Renumber a node's ranks below its number of rows, and give their new bound."""
    used_words, bits_before = words
    for rank in ranks:
        bits[rank >> 6] |= _ONE << np.uint64(rank & 63)
        used_words[rank >> 12] |= _ONE << np.uint64(rank >> 6 & 63)
    n_used, n_blocks = 0, ((n_ranks - 1) >> 12) + 1
    for block in range(n_blocks):
        used = used_words[block]
        while used:
            word = np.uint32(block * 64 + whole(trailing_zeros(used)))
            bits_before[word] = n_used
            n_used += _count_bits(bits[word])
            used &= used - _ONE
    for i in range(len(ranks)):
        word, lower = np.uint32(ranks[i] >> 6), (_ONE << np.uint64(ranks[i] & 63)) - _ONE
        ranks[i] = bits_before[word] + _count_bits(bits[word] & lower)
    for block in range(n_blocks):
        used, used_words[block] = used_words[block], 0
        while used:
            bits[np.uint32(block * 64 + whole(trailing_zeros(used)))] = 0
            used &= used - _ONE
    return n_used


@inlined_kernel
def list_left_sides(
    ranks: Array, n_ranks: int, packed: Ints, tally: Ints, bits: Array, lefts: Ints, lasts: Array
) -> int:
    """List what lies left of each cut, packed, and the last rank there. It counts the cuts.

    `tally` and `bits` have an entry for each rank, and are all zero between uses.
    """
    left, n_cuts = 0, np.uint64(0)
    if n_ranks == 2:
        for i in range(len(ranks)):
            left += packed[i] & (whole(ranks[i]) - 1)
        lefts[0], lasts[0] = left, 0
        return 1
    if n_ranks <= 3 * len(ranks):
        for i in range(len(ranks)):
            tally[ranks[i]] += packed[i]
        for rank in range(n_ranks):
            left += tally[rank]
            lefts[n_cuts], lasts[n_cuts] = left, rank
            n_cuts += np.uint64(tally[rank] != 0)
            tally[rank] = 0
        return whole(n_cuts)
    for i in range(len(ranks)):
        tally[ranks[i]] += packed[i]
        bits[ranks[i] >> 6] |= _ONE << np.uint64(ranks[i] & 63)
    for word in range((n_ranks + 63) >> 6):
        used, bits[word] = bits[word], 0
        while used:
            used_rank = np.uint32(word * 64 + whole(trailing_zeros(used)))
            used &= used - _ONE
            left += tally[used_rank]
            tally[used_rank], lefts[n_cuts], lasts[n_cuts] = 0, left, used_rank
            n_cuts += _ONE
    return whole(n_cuts)


@inlined_kernel
def best_listed(node: Node, lefts: Ints, n_cuts: int, best: float) -> tuple[float, int]:
    """The score and the place of the best of the listed cuts, if it beats `best`."""
    store(lefts, n_cuts, spread(0))
    scores, places, place = spread(NO_CUT), spread(0), 0
    for first in range(0, n_cuts, N_LANES):
        own = _score(node, load(lefts, first))
        is_better = own > scores
        scores, places = where(is_better, own * MARGIN, scores), where(is_better, first, places)
    for lane in range(N_LANES):
        if in_lane(scores, lane) > best * MARGIN:
            best, place = in_lane(scores, lane), in_lane(places, lane) + lane
    return best, place


@inlined_kernel
def best_gini_cut(
    node: Node,
    ranks: Array,
    n_ranks: int,
    rows: tuple[Ints, Floats, Array],
    tally: Ints,
    bits: Array,
    classes: ClassTallies,
    best: float,
) -> tuple[float, int]:
    """The score and last left rank of the best cut among many classes, if it beats `best`.

    The tally holds a chain of each rank's rows.
    """
    (present, sizes, left_sizes), (copies, y, next_tied) = classes, rows
    for i in range(len(ranks)):
        next_tied[i], tally[ranks[i]] = tally[ranks[i]], i + 1
        bits[ranks[i] >> 6] |= _ONE << np.uint64(ranks[i] & 63)
    n_left, last, left_squares, right_squares = 0, 0, 0, 0
    for k in range(node.n_mixed):
        left_sizes[present[k]] = 0
        right_squares += sizes[present[k]] * sizes[present[k]]
    for word in range((n_ranks + 63) >> 6):
        used, bits[word] = bits[word], 0
        while used:
            rank = np.uint32(word * 64 + whole(trailing_zeros(used)))
            used &= used - _ONE
            link, tally[rank] = np.uint32(tally[rank]), 0
            while link:
                row = np.uint32(link - 1)
                label, moved = np.uint32(y[row]), copies[row]
                before = left_sizes[label]
                left_squares += moved * (2 * before + moved)
                right_squares -= moved * (2 * (sizes[label] - before) - moved)
                left_sizes[label] = before + moved
                n_left += moved
                link = next_tied[row]
            n_right = node.size - n_left
            purity = 1.0 * left_squares * n_right + 1.0 * right_squares * n_left
            if purity > best * (n_left * n_right):
                best, last = purity / (n_left * n_right) * MARGIN, whole(rank)
    return best, last
