"""Kernels that find, in each other column, the split that best imitates a node's own.

The score is rpart's adjusted agreement: the share of the errors of "go with the majority" that
the surrogate avoids. A row that lacks the surrogate's value counts against it.
"""

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.frontier import (
    COUNT,
    MISSING,
    NO_SIDE,
    POSITION,
    RANK_SHIFT,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
)

#: Cutting off a single row would beat the majority by chance alone.
_LEAST_ROWS = 2
#: rpart passes over categories that fit with fewer errors, as any with a level per row would.
_LEAST_ERRORS = 2


@kernel
def tally_votes(frontier: Frontier, sides: Ints) -> tuple[Floats, Floats]:
    """Each row's vote and count, and each node's weight on either side and its count.

    A vote is a row's weight, negative for side 0. Rows without a side have no say.
    """
    starts, amounts = frontier.starts, frontier.amounts
    votes, totals = np.zeros((len(sides), 2)), np.zeros((len(starts) - 1, 3))
    for node in range(len(totals)):
        for i in range(starts[node], starts[node + 1]):
            if sides[i] >= 0:
                votes[i, WEIGHT] = (2 * sides[i] - 1) * amounts[i, WEIGHT]
                votes[i, COUNT] = amounts[i, COUNT]
                totals[node, sides[i]] += amounts[i, WEIGHT]
                totals[node, 2] += amounts[i, COUNT]
    return votes, totals


@kernel
def imitate_by_cut(
    frontier: Frontier, wanted: Bools, votes: Floats, totals: Floats, cuts: Cuts
) -> None:
    """Score the `wanted` pairs of node and numeric column."""
    keys, starts = frontier.keys, frontier.starts
    for node in range(len(wanted)):
        start = starts[node]
        majority = max(totals[node, 0], totals[node, 1])
        minority = min(totals[node, 0], totals[node, 1])
        for column in range(len(keys)):
            lowest = keys[column, start] >> RANK_SHIFT
            if not wanted[node, column] or lowest == MISSING:
                continue
            first, second, count = totals[node, 0], totals[node, 1], totals[node, 2]
            i = starts[node + 1] - 1
            while keys[column, i] >> RANK_SHIFT == MISSING:
                position = keys[column, i] & POSITION
                first -= max(-votes[position, WEIGHT], 0.0)
                second -= max(votes[position, WEIGHT], 0.0)
                count -= votes[position, COUNT]
                i -= 1
            best, votes_above, count_above = majority, 0.0, 0.0
            key, place, reverse = keys[column, i], 0, False
            while key >> RANK_SHIFT != lowest:
                position, rank = key & POSITION, key >> RANK_SHIFT
                votes_above += votes[position, WEIGHT]
                count_above += votes[position, COUNT]
                i -= 1
                key = keys[column, np.uint64(i)]
                agreed = max(first + votes_above, second - votes_above)
                if (
                    (agreed >= best * (1 - TIE))
                    & (key >> RANK_SHIFT != rank)
                    & (min(count_above, count - count_above) >= _LEAST_ROWS)
                ):
                    best, place, reverse = agreed, i + 1, agreed > first + votes_above
            if best > majority * (1 + TIE):
                cuts.score[node, column] = (best - majority) / minority
                cuts.place[node, column], cuts.sides[column, start] = place, reverse


@kernel
def imitate_by_levels(
    frontier: Frontier, wanted: Bools, votes: Floats, totals: Floats, cuts: Cuts
) -> None:
    """Score the `wanted` pairs of node and categorical column. A level follows its majority."""
    keys, starts = frontier.keys, frontier.starts
    for node in range(len(wanted)):
        start, end = starts[node], starts[node + 1]
        heavier = int(totals[node, 1] >= totals[node, 0])
        majority, minority = totals[node, heavier], totals[node, 1 - heavier]
        for column in range(len(keys)):
            if not wanted[node, column]:
                continue
            i, level, agreed, n_errors = start, 0, 0.0, 0.0
            while i < end and keys[column, i] >> RANK_SHIFT != MISSING:
                rank = keys[column, i] >> RANK_SHIFT
                lead = weight = count = count_second = 0.0
                while i < end and keys[column, i] >> RANK_SHIFT == rank:
                    position = keys[column, i] & POSITION
                    lead += votes[position, WEIGHT]
                    weight += abs(votes[position, WEIGHT])
                    count += votes[position, COUNT]
                    count_second += (votes[position, WEIGHT] > 0) * votes[position, COUNT]
                    i += 1
                side = int(lead > 0) if abs(lead) > weight * TIE else heavier
                cuts.sides[column, start + level] = side if weight > 0 else NO_SIDE
                agreed += (weight + abs(lead)) / 2
                n_errors += count - count_second if side else count_second
                level += 1
            if n_errors >= _LEAST_ERRORS and agreed > majority * (1 + TIE):
                cuts.score[node, column] = (agreed - majority) / minority
