"""The kernels that boost trees of a few splits, on binned rows.

A tree takes the best split of any of its leaves, one after another. A leaf's rows are tallied by
bin, and the larger of two children gets its tally by subtraction. Tallies are whole numbers, so
that is exact, and equal splits tie exactly. A row adds two: its gradient, and its curvature above
the low bits that count its copies.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.boosting.bins import BinnedRows, Bins, ByColumn, ByRow
from circumflex.learners.compiled import inner_kernel, kernel_with, leading_zeros, whole
from circumflex.learners.lanes import add_pair

#: A leaf with less is already sure of its class, and its Newton step would be rounding.
_LEAST_CURVATURE = 1e-3
# A later split must win by more than rounding, so ties go to the first column.
_MARGIN = 1 + 1e-10
_MOST_TALLIED_BINS = 1 << 22

# A leaf of the growing tree: its node, its run of the bag, its totals, and its best split.
_LEAF = np.dtype(
    [
        *((name, np.int64) for name in ("node", "start", "end", "gradient", "packed")),
        *((name, np.float64) for name in ("low", "high", "value", "gain")),
        *((name, np.int64) for name in ("column", "bin", "missing_left")),
        *((name, np.int64) for name in ("left_gradient", "left_packed")),
    ]
)

#: A node as `Trees` has it, and for a split its side for missing values and its gain.
NODE = np.dtype(
    [
        *((name, np.int32) for name in ("column", "jump", "missing_side")),
        *((name, np.float64) for name in ("value", "gain")),
    ],
    align=True,
)


class BoostingSettings(NamedTuple):
    """How each tree is grown."""

    n_drawn: int
    least_rows: int
    shrinkage: float
    #: The most that a leaf may move a score, before shrinkage.
    largest_step: float
    classifies: bool
    #: For each column, the way that the scores must go as it grows, or 0.
    directions: Ints


class BoostedRows(NamedTuple):
    """The distinct rows. `scores` is (scores, rows), and `copy_of` has each training row's."""

    y: Floats
    weights: Floats
    scores: Floats
    copy_of: Array


class BoostingScratch(NamedTuple):
    """Working memory. Leaves past the last of the `tallies` all use that one."""

    copies: Array
    bag: Array
    #: The bag's rows, with those of each leaf together.
    order: Array
    spare: Array
    chances: Floats
    slopes: Floats
    amounts: Ints
    leaf_of: Array
    codes: Array
    leaves: Array
    steps: Floats
    tallies: Ints


def make_scratch(bins: Bins, rows: BoostedRows, n_leaves: int) -> BoostingScratch:
    n_rows, n_bins = len(rows.y), len(bins.cuts)
    n_tallies = min(n_leaves, _MOST_TALLIED_BINS // max(n_bins, 1) + 3)
    return BoostingScratch(
        copies=np.empty(n_rows, np.uint32),
        bag=np.empty(n_rows, np.uint32),
        order=np.empty(n_rows, np.uint32),
        spare=np.empty(n_rows, np.uint32),
        chances=np.empty(rows.scores.shape),
        slopes=np.empty((n_rows, 2)),
        amounts=np.empty((n_rows, 2), np.int64),
        leaf_of=np.empty(n_rows, np.uint16),
        codes=np.empty(n_rows, np.uint8),
        leaves=np.zeros(n_leaves, _LEAF),
        steps=np.empty(n_leaves),
        tallies=np.empty((n_tallies, n_bins, 2), np.int64),
    )


@inner_kernel
def _draw_bag(draws: Array, n_drawn: int, copy_of: Array, copies: Array, bag: Array) -> int:
    """Draw without replacement (Knuth's algorithm S), and list the distinct rows in order."""
    for row in range(len(copies)):
        copies[row] = 0
    for i in range(len(copy_of)):
        is_drawn = (whole(draws[i]) * (len(copy_of) - i)) >> 32 < n_drawn
        copies[copy_of[i]] += is_drawn
        n_drawn -= is_drawn
    size = np.uint64(0)
    for row in range(len(copies)):
        bag[size] = row
        size += np.uint64(copies[row] > 0)
    return whole(size)


@inner_kernel
def _find_chances(scores: Floats, bag: Array, chances: Floats) -> None:
    """Each class's probability. With one score, that of the second class alone."""
    for row in bag:
        if len(scores) == 1:
            chances[0, row] = 1 / (1 + np.exp(-scores[0, row]))
            continue
        highest, total = -np.inf, 0.0
        for k in range(len(scores)):
            highest = scores[k, row] if scores[k, row] > highest else highest
        for k in range(len(scores)):
            chances[k, row] = np.exp(scores[k, row] - highest)
            total += chances[k, row]
        for k in range(len(scores)):
            chances[k, row] /= total


@inner_kernel
def _set_amounts(
    rows: BoostedRows, output: int, classifies: bool, bits: int, bag: Array, work: BoostingScratch
) -> tuple[float, float]:
    """Give the bag's rows, and the root, their whole numbers. It says what their units are."""
    y, weights, scores, _ = rows
    copies, chances, slopes, amounts = work.copies, work.chances, work.slopes, work.amounts
    n_scores, total_size, total_curvature = len(scores), 1e-100, _LEAST_CURVATURE
    # Friedman's (2001) step for one of many classes is shorter than Newton's.
    label, factor = (output, n_scores / (n_scores - 1)) if n_scores > 1 else (1, 1.0)
    for i in range(len(bag)):
        row = bag[i]
        curvature = weights[row] * copies[row]
        gradient = curvature * (y[row] - scores[output, row])
        if classifies:
            gradient = curvature * ((y[row] == label) - chances[output, row])
            curvature *= factor * chances[output, row] * (1 - chances[output, row])
        slopes[i, 0], slopes[i, 1] = gradient, curvature
        total_size += abs(gradient)
        total_curvature += curvature
    per_gradient, per_curvature = 2.0**60 / total_size, (1 << (61 - bits)) / total_curvature
    total_gradient = total_packed = 0
    for i in range(len(bag)):
        row = work.order[i] = bag[i]
        amounts[row, 0] = whole(slopes[i, 0] * per_gradient)
        amounts[row, 1] = (whole(slopes[i, 1] * per_curvature + 0.5) << bits) + copies[row]
        total_gradient += amounts[row, 0]
        total_packed += amounts[row, 1]
    root = work.leaves[0]
    root.start, root.end, root.gradient, root.packed = 0, len(bag), total_gradient, total_packed
    return 1 / per_gradient, 1 / per_curvature


@inner_kernel
def _tally(bag: Array, amounts: Ints, by_row: ByRow, bins: Bins, leaf: Any, tally: Ints) -> None:
    starts, listed = by_row
    for at in range(len(tally)):
        tally[at, 0] = tally[at, 1] = 0
    for row in bag:
        gradient, packed = amounts[row, 0], amounts[row, 1]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
            add_pair(tally, listed[entry], gradient, packed)
    for column in range(len(bins.first) - 1):
        gradient, packed = leaf.gradient, leaf.packed
        for at in range(np.uint64(bins.first[column]), np.uint64(bins.first[column + 1])):
            gradient -= tally[at, 0]
            packed -= tally[at, 1]
        add_pair(tally, bins.usual[column], gradient, packed)


@inner_kernel
def _step(gradient: int, curvature: int, low: float, high: float) -> tuple[float, float]:
    """Newton's step within its bounds, and twice the fall in loss that it promises."""
    step = gradient / curvature
    step = low if step < low else high if step > high else step
    return step, step * (2.0 * gradient - curvature * step)


@inner_kernel
def _find_split(
    tally: Ints, bins: Bins, directions: Ints, least: tuple[int, float], bits: int, leaf: Any
) -> None:
    """Write the best split into `leaf`. `least` is a child's fewest rows and least curvature."""
    first, cuts, _, middle = bins
    counted, low, high = (1 << bits) - 1, leaf.low, leaf.high
    size, gradient, curvature = leaf.packed & counted, leaf.gradient, leaf.packed >> bits
    unsplit = _step(gradient, curvature, low, high)[1]
    best, leaf.column, leaf.gain = unsplit + abs(unsplit) * (_MARGIN - 1), -1, 0.0
    for column in range(len(first) - 1 if size >= 2 * least[0] else 0):
        last = first[column + 1] - 1
        has_missing = np.isnan(cuts[last])
        for missing_left in range(2 if has_missing and tally[last, 1] else 1):
            left_gradient, packed = missing_left * tally[last, 0], missing_left * tally[last, 1]
            for at in range(np.uint64(first[column]), np.uint64(last)):
                left_gradient += tally[at, 0]
                packed += tally[at, 1]
                right_gradient, on_left = gradient - left_gradient, packed >> bits
                left, right = 1.0 * left_gradient, 1.0 * right_gradient
                below, above = 1.0 * on_left, 1.0 * (curvature - on_left)
                # No bound can raise a gain, so this spares nearly every bin the divisions.
                if not (
                    (left * left * above + right * right * below > best * below * above)
                    & (packed & counted >= least[0])
                    & (size - (packed & counted) >= least[0])
                ):
                    continue
                left_step, left_gain = _step(left_gradient, on_left, low, high)
                right_step, right_gain = _step(right_gradient, curvature - on_left, low, high)
                if (
                    (left_gain + right_gain > best)
                    & (directions[column] * (right_step - left_step) >= 0)
                    & (below >= least[1])
                    & (above >= least[1])
                ):
                    best = (left_gain + right_gain) * _MARGIN
                    leaf.column, leaf.bin, leaf.missing_left = column, at, missing_left
                    leaf.left_gradient, leaf.left_packed = left_gradient, packed
    if leaf.column < 0:
        return
    leaf.gain, last, above_cut = best / _MARGIN - unsplit, first[leaf.column + 1] - 1, leaf.bin + 1
    while above_cut < last and not tally[above_cut, 1]:
        above_cut += 1
    # Halfway through any bins that this leaf's rows leave empty.
    leaf.bin = last - 1 if np.isnan(cuts[above_cut]) else (leaf.bin + above_cut - 1) >> 1
    if not np.isnan(cuts[last]):
        leaf.missing_left = middle[leaf.column] <= leaf.bin
    elif not tally[last, 1]:
        leaf.missing_left = 2 * (leaf.left_packed & counted) >= size


@inner_kernel
def _part_rows(
    bins: Bins,
    by_column: ByColumn,
    leaf: Any,
    sides: tuple[int, int, int],
    scratch: Array,
    leaf_of: Array,
) -> None:
    """`sides` is the leaf's number, and those of its left and right children."""
    start, end = by_column.starts[leaf.column], by_column.starts[leaf.column + 1]
    first, codes = bins.first[leaf.column], by_column.codes[start:end]
    if len(by_column.rows):
        usual = np.uint8(bins.usual[leaf.column] - first)
        for row in range(len(scratch)):
            scratch[row] = usual
        for cell in range(start, end):
            scratch[by_column.rows[cell]] = by_column.codes[cell]
        codes = scratch
    last = bins.first[leaf.column + 1] - 1
    highest_left = np.uint8(leaf.bin - first)
    highest_right = np.uint8(last - first - leaf.missing_left * np.isnan(bins.cuts[last]))
    own, left, right = np.uint16(sides[0]), np.uint16(sides[1]), np.uint16(sides[2])
    for row in range(len(leaf_of)):
        child = right if (codes[row] > highest_left) & (codes[row] <= highest_right) else left
        leaf_of[row] = child if leaf_of[row] == own else leaf_of[row]


@inner_kernel
def _part_bag(bag: Array, leaf_of: Array, kept: int, spare: Array) -> int:
    """Put first the rows that are in the leaf `kept`, and count them. Both parts keep order."""
    n_kept = n_moved = np.uint64(0)
    for row in bag:
        bag[n_kept] = spare[n_moved] = row
        stays = leaf_of[row] == kept
        n_kept += np.uint64(stays)
        n_moved += np.uint64(not stays)
    for i in range(n_moved):
        bag[n_kept + np.uint64(i)] = spare[i]
    return whole(n_kept)


@inner_kernel
def _divide(old: Any, left: Any, right: Any, direction: int, bits: int) -> None:
    """Give the two children their totals, values and bounds. One takes the place of `old`."""
    low, high = old.low, old.high
    left.gradient, right.gradient = old.left_gradient, old.gradient - old.left_gradient
    left.packed, right.packed = old.left_packed, old.packed - old.left_packed
    left.value = _step(left.gradient, left.packed >> bits, low, high)[0]
    right.value = _step(right.gradient, right.packed >> bits, low, high)[0]
    # Later splits on either side must not cross the point between the two.
    between = (left.value + right.value) / 2
    left.low, right.high = between if direction < 0 else low, between if direction < 0 else high
    left.high, right.low = between if direction > 0 else high, between if direction > 0 else low


@inner_kernel
def _grow_tree(
    table: BinnedRows,
    settings: BoostingSettings,
    least_curvature: float,
    bits: int,
    work: BoostingScratch,
    nodes: Array,
) -> int:
    """Split the root among `work.leaves`, write the splits' `nodes`, and count the leaves."""
    bins, leaves, tallies, order = table.bins, work.leaves, work.tallies, work.order
    least, counted, last_tally = (
        (settings.least_rows, least_curvature),
        (1 << bits) - 1,
        len(tallies) - 1,
    )
    n_leaves, parent, leaf_of = 1, 0, work.leaf_of
    for row in range(len(leaf_of)):
        leaf_of[row] = 0
    while n_leaves < len(leaves):
        # The newest leaf is the smaller child, and the larger has taken its parent's place.
        for turn in range(1 if n_leaves == 1 else 2):
            number = parent if turn else n_leaves - 1
            leaf, tally = leaves[number], tallies[number if number < last_tally else last_tally]
            if turn and n_leaves <= last_tally:
                for at in range(len(tally)):
                    tally[at, 0] -= tallies[n_leaves - 1, at, 0]
                    tally[at, 1] -= tallies[n_leaves - 1, at, 1]
            else:
                _tally(order[leaf.start : leaf.end], work.amounts, table.by_row, bins, leaf, tally)
            _find_split(tally, bins, settings.directions, least, bits, leaf)
        for number in range(n_leaves):
            parent = number if leaves[number].gain > leaves[parent].gain else parent
        old, new = leaves[parent], leaves[n_leaves]
        if old.column < 0:
            break
        node, child = nodes[old.node], 2 * n_leaves - 1
        node.column, node.jump, node.value = old.column, child - old.node, bins.cuts[old.bin]
        node.missing_side, node.gain = not old.missing_left, old.gain
        is_left = 2 * (old.left_packed & counted) < old.packed & counted
        left, right = (n_leaves, parent) if is_left else (parent, n_leaves)
        _part_rows(bins, table.by_column, old, (parent, left, right), work.codes, leaf_of)
        n_leaves += 1
        if n_leaves < len(leaves):
            middle = old.start + _part_bag(order[old.start : old.end], leaf_of, parent, work.spare)
            new.start, new.end, old.end = middle, old.end, middle
        _divide(old, leaves[left], leaves[right], settings.directions[old.column], bits)
        leaves[left].node, leaves[right].node = child, child + 1
    return n_leaves


@kernel_with(allocates=False)
def boost(
    table: BinnedRows,
    rows: BoostedRows,
    settings: BoostingSettings,
    work: BoostingScratch,
    draws: Array,
    nodes: Array,
) -> None:
    """Boost a round for each line of random `draws`. `nodes` is (rounds, scores, room)."""
    scores, leaves, leaf_of = rows.scores, work.leaves, work.leaf_of
    bits = 64 - leading_zeros(settings.n_drawn)
    for number in range(len(draws)):
        bag = work.bag[
            : _draw_bag(draws[number], settings.n_drawn, rows.copy_of, work.copies, work.bag)
        ]
        if settings.classifies:
            _find_chances(scores, bag, work.chances)
        for output in range(len(scores)):
            units = _set_amounts(rows, output, settings.classifies, bits, bag, work)
            unit, root, tree = units[0] / units[1], leaves[0], nodes[number, output]
            root.node, root.value, root.high = 0, 0.0, settings.largest_step / unit
            root.low = -root.high
            n_leaves = _grow_tree(table, settings, _LEAST_CURVATURE / units[1], bits, work, tree)
            for at in range(2 * n_leaves - 1):
                tree[at].gain *= units[0] * unit
            for at in range(n_leaves):
                leaf, node = leaves[at], tree[leaves[at].node]
                node.column, node.value = -1 - output, leaf.value * unit * settings.shrinkage
                work.steps[at] = node.value
            for row in range(len(leaf_of)):
                scores[output, row] += work.steps[leaf_of[row]]
