"""Kernels that find the best way to split each node by each column.

A score is the fall in the sum of squares, or in weight times Gini impurity, among the rows that
have a value.

A numeric or ordered column is scanned from the top down to its lowest value, so that the zeros of
a sparse column cost nothing. Of equal cuts, the lowest wins.

With a numeric or 0/1 target, the best parting of a category's levels is a cut of the levels ordered
by their means (Breiman and others, 1984). With many classes, every parting is tried up to
`MOST_LEVELS_TRIED` levels. Past that, levels are ordered along the first principal component of
their class shares (Coppersmith, Hong and Hosking, 1999).
"""

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.learners.compiled import AHEAD, inner_kernel, kernel, kernel_with, prefetch
from circumflex.learners.trees.frontier import (
    CACHED_ROWS,
    COUNT,
    MISSING,
    POSITION,
    RANK_SHIFT,
    TARGET,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
)

MOST_LEVELS_TRIED = 16
_POWER_STEPS = 30
#: A tally has a line per level: weight, count, then the target's sum or each class's weight.
_SUMS = 2


@kernel_with(allocates=False)
def cut_by_mean(frontier: Frontier, wanted: Bools, min_bucket: Floats, cuts: Cuts) -> None:
    """Score the `wanted` pairs of node and column, for a numeric or a 0/1 target."""
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    for node in range(len(wanted)):
        start, least = starts[node], min_bucket[node]
        node_weight = node_count = node_sum = 0.0
        for column in range(len(keys)):
            if not wanted[node, column]:
                continue
            lowest = keys[column, start] >> RANK_SHIFT
            if lowest == MISSING:
                continue
            if not node_count:
                for at in range(np.uint64(start), np.uint64(starts[node + 1])):
                    node_weight += amounts[at, WEIGHT]
                    node_count += amounts[at, COUNT]
                    node_sum += amounts[at, WEIGHT] * amounts[at, TARGET]
            weight, count, total = node_weight, node_count, node_sum
            i = starts[node + 1] - 1
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                weight -= amounts[position, WEIGHT]
                count -= amounts[position, COUNT]
                total -= amounts[position, WEIGHT] * amounts[position, TARGET]
                i -= 1
            weight_above = count_above = sum_above = bar = 0.0
            key, heaviest = keys[column, i], weight * (1 - TIE)
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                weight_above += amounts[position, WEIGHT]
                count_above += amounts[position, COUNT]
                sum_above += amounts[position, WEIGHT] * amounts[position, TARGET]
                i -= 1
                key = keys[column, np.uint64(i)]
                if len(amounts) > CACHED_ROWS and i >= AHEAD:
                    prefetch(amounts, 3 * (keys[column, np.uint64(i - AHEAD)] & POSITION) + 1)
                excess = sum_above * weight - total * weight_above
                balance = weight_above * (weight - weight_above)
                if (
                    (excess * excess >= bar * balance)
                    & (key >> RANK_SHIFT != rank)
                    & (count_above >= least)
                    & (count - count_above >= least)
                    & (weight_above < heaviest)
                ):
                    # Writing here keeps this a branch. Without one, each row awaits a division.
                    best = excess * excess / balance
                    cuts.score[node, column], cuts.place[node, column] = best / weight, i + 1
                    bar = best * (1 - TIE)


@kernel
def cut_by_gini(
    frontier: Frontier, wanted: Bools, min_bucket: Floats, class_weights: Floats, cuts: Cuts
) -> None:
    """As `cut_by_mean`, for many classes."""
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    below, above = np.empty(class_weights.shape[1]), np.empty(class_weights.shape[1])
    for node in range(len(wanted)):
        start, node_count = starts[node], 0.0
        for i in range(start, starts[node + 1]):
            node_count += amounts[i, COUNT]
        for column in range(len(keys)):
            lowest = keys[column, start] >> RANK_SHIFT
            if not wanted[node, column] or lowest == MISSING:
                continue
            for k in range(len(below)):
                below[k], above[k] = class_weights[node, k], 0.0
            count, i = node_count, starts[node + 1] - 1
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                below[int(amounts[position, TARGET])] -= amounts[position, WEIGHT]
                count -= amounts[position, COUNT]
                i -= 1
            weight = squares_below = squares_above = weight_above = count_above = best = 0.0
            for k in range(len(below)):
                weight += below[k]
                squares_below += below[k] * below[k]
            unsplit = squares_below / weight
            key, place = keys[column, i], 0
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                label, moving = np.uint64(amounts[position, TARGET]), amounts[position, WEIGHT]
                squares_above += moving * (2 * above[label] + moving)
                squares_below -= moving * (2 * below[label] - moving)
                above[label] += moving
                below[label] -= moving
                weight_above += moving
                count_above += amounts[position, COUNT]
                i -= 1
                key = keys[column, np.uint64(i)]
                purity = squares_above / weight_above + squares_below / (weight - weight_above)
                if (
                    (purity >= best * (1 - TIE))
                    & (key >> RANK_SHIFT != rank)
                    & (min(count_above, count - count_above) >= min_bucket[node])
                    & (weight_above < weight * (1 - TIE))
                ):
                    best, place = purity, i + 1
            if place:
                cuts.score[node, column], cuts.place[node, column] = best - unsplit, place


def blank_tally(most_levels: int, n_sums: int) -> Floats:
    """Room for a node's levels, and two more lines: one side's sums, and the totals."""
    return np.empty((most_levels + 2, _SUMS + n_sums))


@kernel
def part_by_mean(
    frontier: Frontier, wanted: Bools, min_bucket: Floats, tally: Floats, cuts: Cuts
) -> None:
    """Score the `wanted` pairs of node and column, for a numeric or a 0/1 target."""
    means = np.empty(len(tally))
    for node in range(len(wanted)):
        start, end = frontier.starts[node], frontier.starts[node + 1]
        for column in range(wanted.shape[1]):
            if wanted[node, column]:
                n_levels = _count(frontier.keys[column, start:end], frontier.amounts, tally)
                for level in range(n_levels):
                    means[level] = tally[level, _SUMS] / tally[level, WEIGHT]
                cuts.score[node, column] = _cut_in_order(
                    tally, means[:n_levels], min_bucket[node], cuts.sides[column, start:end]
                )


@kernel
def part_by_gini(
    frontier: Frontier, wanted: Bools, min_bucket: Floats, tally: Floats, cuts: Cuts
) -> None:
    """As `part_by_mean`, for many classes."""
    for node in range(len(wanted)):
        start, end = frontier.starts[node], frontier.starts[node + 1]
        for column in range(wanted.shape[1]):
            if wanted[node, column]:
                n_levels = _count(frontier.keys[column, start:end], frontier.amounts, tally)
                sides = cuts.sides[column, start:end]
                if n_levels <= MOST_LEVELS_TRIED:
                    score = _try_all(tally, n_levels, min_bucket[node], sides)
                else:
                    scores = _principal_scores(tally, n_levels)
                    score = _cut_in_order(tally, scores, min_bucket[node], sides)
                cuts.score[node, column] = score


@inner_kernel
def _count(keys: Ints, amounts: Floats, tally: Floats) -> int:
    """Fill `tally` for the levels that are present, and say how many they are."""
    n_levels, last, width = 0, -1, tally.shape[1]
    for key in keys:
        position, rank = key & POSITION, key >> RANK_SHIFT
        if rank == MISSING:
            break
        if rank != last:
            for j in range(width):
                tally[n_levels, j] = 0.0
            n_levels, last = n_levels + 1, rank
        weight, target = amounts[position, WEIGHT], amounts[position, TARGET]
        tally[n_levels - 1, WEIGHT] += weight
        tally[n_levels - 1, COUNT] += amounts[position, COUNT]
        if width == _SUMS + 1:
            tally[n_levels - 1, _SUMS] += weight * target
        else:
            tally[n_levels - 1, _SUMS + int(target)] += weight
    for j in range(width):
        tally[-2, j] = tally[-1, j] = 0.0
    for level in range(n_levels):
        for j in range(width):
            tally[-1, j] += tally[level, j]
    return n_levels


@inner_kernel
def _move(tally: Floats, level: int, sign: float, min_bucket: float) -> float:
    """Add a level to one side, or take it away, and score the parting that results."""
    side, total = len(tally) - 2, len(tally) - 1
    for j in range(tally.shape[1]):
        tally[side, j] += sign * tally[level, j]
    weight, count, whole = tally[side, WEIGHT], tally[side, COUNT], tally[total, WEIGHT]
    squares = 0.0
    for j in range(_SUMS, tally.shape[1]):
        excess = tally[side, j] * whole - tally[total, j] * weight
        squares += excess * excess
    allowed = (min(count, tally[total, COUNT] - count) >= min_bucket) & (
        min(weight, whole - weight) > whole * TIE
    )
    score: float = squares / (weight * (whole - weight) * whole) if allowed else 0.0
    return score


@kernel_with(inner=True)
def _cut_in_order(tally: Floats, scores: Floats, min_bucket: float, sides: Array) -> float:
    order = _argsort(scores)
    best, n_first = 0.0, 0
    for i in range(len(order) - 1):
        score = _move(tally, order[i], 1.0, min_bucket)
        if score > best * (1 + TIE):
            best, n_first = score, i + 1
    for i in range(len(order)):
        sides[order[i]] = i >= n_first
    return best


@inner_kernel
def _try_all(tally: Floats, n_levels: int, min_bucket: float, sides: Array) -> float:
    """Walk the partings in Gray code, where each differs from the last by one level."""
    best, best_set, current = 0.0, 0, 0
    for step in range(1, (1 << n_levels) // 2):
        level = 0
        while not step >> level & 1:
            level += 1
        current ^= 1 << level
        score = _move(tally, level, 1.0 if current >> level & 1 else -1.0, min_bucket)
        if score > best * (1 + TIE):
            best, best_set = score, current
    for level in range(n_levels):
        sides[level] = best_set >> level & 1
    return best


@kernel_with(inner=True)
def _principal_scores(tally: Floats, n_levels: int) -> Floats:
    """Each level's place on the first component, by power iteration from the oddest level."""
    n_classes = tally.shape[1] - _SUMS
    deviations, axis, scores = (
        np.empty((n_levels, n_classes)),
        np.empty(n_classes),
        np.zeros(n_levels),
    )
    oddest, most = 0, 0.0
    for level in range(n_levels):
        squares = 0.0
        for k in range(n_classes):
            share = tally[level, _SUMS + k] / tally[level, WEIGHT]
            deviations[level, k] = share - tally[-1, _SUMS + k] / tally[-1, WEIGHT]
            squares += tally[level, WEIGHT] * deviations[level, k] * deviations[level, k]
        if squares > most:
            oddest, most = level, squares
    scores[oddest] = 1.0
    for _ in range(_POWER_STEPS if most > 0 else 0):
        for k in range(n_classes):
            axis[k] = 0.0
        for level in range(n_levels):
            for k in range(n_classes):
                axis[k] += tally[level, WEIGHT] * scores[level] * deviations[level, k]
        largest = 0.0
        for k in range(n_classes):
            largest = max(largest, abs(axis[k]))
        for level in range(n_levels):
            along = 0.0
            for k in range(n_classes):
                along += deviations[level, k] * axis[k]
            scores[level] = along / largest
    return scores


@kernel_with(inner=True)
def _argsort(scores: Floats) -> Ints:
    """Shell's sort, which compiles in a fraction of the time of numba's own. Ties keep order."""
    order = np.empty(len(scores), np.int64)
    for i in range(len(order)):
        order[i] = i
    stride = len(order)
    while stride > 1:
        stride = max(1, stride * 5 // 11)
        for i in range(stride, len(order)):
            item, j = order[i], i
            while j >= stride:
                other = order[j - stride]
                if scores[other] < scores[item] or (scores[other] == scores[item] and other < item):
                    break
                order[j] = other
                j -= stride
            order[j] = item
    return order
