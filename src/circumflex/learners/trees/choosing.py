"""Kernels that pick each node's best cuts and write them down as rules."""

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.frontier import (
    MISSING,
    NO_SIDE,
    POSITION,
    RANK_SHIFT,
    TIE,
    Cuts,
    Frontier,
)
from circumflex.learners.trees.routing import Rules


@kernel
def take_best(scores: Floats, floors: Floats, n_places: int) -> tuple[Ints, Floats]:
    """Each node's best columns over its floor, or -1, and their scores. Of equals, the first wins.

    The scores that are taken become 0.
    """
    columns, taken = np.empty((len(scores), n_places), np.int64), np.zeros((len(scores), n_places))
    for node in range(len(scores)):
        for place in range(n_places):
            best, best_column = floors[node], -1
            if place == 0 or columns[node, place - 1] >= 0:
                for column in range(scores.shape[1]):
                    if scores[node, column] > best * (1 + TIE):
                        best, best_column = scores[node, column], column
            columns[node, place] = best_column
            if best_column >= 0:
                taken[node, place], scores[node, best_column] = best, 0.0
    return columns, taken


@kernel
def write_rules(
    frontier: Frontier, cuts: Cuts, chosen: Ints, is_category: Bools, cut_midway: bool
) -> Rules:
    """The rules for each node's `chosen` columns.

    A number is cut midway between two values, or else just over the lower one.
    """
    x, keys, starts, rows = frontier.x, frontier.keys, frontier.starts, frontier.rows
    first, room = np.zeros(len(chosen) + 1, np.int64), 0
    for node in range(len(chosen)):
        first[node + 1] = first[node]
        for place in range(chosen.shape[1]):
            if chosen[node, place] >= 0:
                first[node + 1] += 1
                room += is_category[chosen[node, place]] * (starts[node + 1] - starts[node])
    n_rules, n_levels = first[-1], 0
    columns, first_level = np.empty(n_rules, np.int64), np.zeros(n_rules + 1, np.int64)
    cut, below = np.empty(n_rules), np.empty(n_rules, np.int8)
    levels, level_sides = np.empty(room, np.int64), np.empty(room, np.int8)
    for node in range(len(chosen)):
        for rule in range(first[node], first[node + 1]):
            column = columns[rule] = chosen[node, rule - first[node]]
            if is_category[column]:
                cut[rule], below[rule] = np.nan, 0
                slot, last = starts[node], -1
                for i in range(starts[node], starts[node + 1]):
                    rank = keys[column, i] >> RANK_SHIFT
                    if rank != last and rank != MISSING:
                        levels[n_levels] = x[rows[keys[column, i] & POSITION], column]
                        level_sides[n_levels] = cuts.sides[column, slot]
                        n_levels += cuts.sides[column, slot] != NO_SIDE
                        slot, last = slot + 1, rank
            else:
                i = cuts.place[node, column]
                lower = x[rows[keys[column, i - 1] & POSITION], column]
                upper = x[rows[keys[column, i] & POSITION], column]
                midway = lower / 2 + upper / 2 if cut_midway else lower
                cut[rule] = max(midway, np.nextafter(lower, np.inf))
                below[rule] = cuts.sides[column, starts[node]]
            first_level[rule + 1] = n_levels
    # Copies, so that the spare room is not kept.
    kept_levels, kept_sides = np.empty(n_levels, np.int64), np.empty(n_levels, np.int8)
    for i in range(n_levels):
        kept_levels[i], kept_sides[i] = levels[i], level_sides[i]
    return Rules(first, columns, cut, below, first_level, kept_levels, kept_sides)
