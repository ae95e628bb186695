"""Kernels that find the best cut of a numeric or ordered column.

A score is the fall in the sum of squares, or in weight times Gini impurity, among the rows that
have a value. Scans run from the top and stop at the lowest value, so that the zeros of a sparse
column cost nothing. Of equal cuts, the lowest wins.
"""

import numpy as np

from circumflex.core.arrays import Bools, Floats
from circumflex.learners.compiled import AHEAD, kernel, prefetch
from circumflex.learners.trees.frontier import (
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


@kernel
def cut_by_mean(frontier: Frontier, wanted: Bools, min_bucket: Floats, cuts: Cuts) -> None:
    """Score the `wanted` pairs of node and column, for a numeric or a 0/1 target."""
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    for node in range(len(wanted)):
        start, least = starts[node], min_bucket[node]
        node_weight = node_count = node_sum = 0.0
        for i in range(start, starts[node + 1]):
            node_weight += amounts[i, WEIGHT]
            node_count += amounts[i, COUNT]
            node_sum += amounts[i, WEIGHT] * amounts[i, TARGET]
        for column in range(len(keys)):
            lowest = keys[column, start] >> RANK_SHIFT
            if not wanted[node, column] or lowest == MISSING:
                continue
            weight, count, total = node_weight, node_count, node_sum
            i = starts[node + 1] - 1
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                weight -= amounts[position, WEIGHT]
                count -= amounts[position, COUNT]
                total -= amounts[position, WEIGHT] * amounts[position, TARGET]
                i -= 1
            weight_above = count_above = sum_above = best = 0.0
            key, place = keys[column, i], 0
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                weight_above += amounts[position, WEIGHT]
                count_above += amounts[position, COUNT]
                sum_above += amounts[position, WEIGHT] * amounts[position, TARGET]
                i -= 1
                key = keys[column, np.uint64(i)]
                prefetch(amounts, 3 * (keys[column, np.uint64(max(i - AHEAD, 0))] & POSITION) + 1)
                excess = sum_above * weight - total * weight_above
                balance = weight_above * (weight - weight_above)
                if (
                    (excess * excess >= best * (1 - TIE) * balance)
                    & (key >> RANK_SHIFT != rank)
                    & (min(count_above, count - count_above) >= least)
                    & (weight_above < weight * (1 - TIE))
                ):
                    best, place = excess * excess / balance, i + 1
            if place:
                cuts.score[node, column], cuts.place[node, column] = best / weight, place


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
