"""Kernels that send rows down a tree, while it grows and when it predicts."""

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.compiled import kernel, kernel_with

UNDECIDED = -1


class Rules(NamedTuple):
    """The rules that send a row to side 0 or 1 of a node.

    Node `i` has the rules from `first[i]` up to `first[i + 1]`: its split, then its surrogates.
    A rule on a number sends values under `cut` to the side `below`. A rule on categories has a
    `cut` of NaN and owns a run of sorted `levels`, from `first_level`, with a side for each.
    """

    first: Ints
    column: Ints
    cut: Floats
    below: Array
    first_level: Ints
    levels: Array
    level_sides: Array


@kernel_with(inline="always")
def _side(x: Floats, row: int, node: int, rules: Rules) -> int:
    """The answer of the first rule that has one."""
    side = UNDECIDED
    rule = rules.first[node]
    while side == UNDECIDED and rule < rules.first[node + 1]:
        value, cut = x[row, rules.column[rule]], rules.cut[rule]
        if np.isnan(cut):
            low, high = rules.first_level[rule], rules.first_level[rule + 1] - 1
            while low < high:
                middle = (low + high) // 2
                if rules.levels[middle] < value:
                    low = middle + 1
                else:
                    high = middle
            if rules.levels[low] == value:
                side = rules.level_sides[low]
        elif not np.isnan(value):
            side = rules.below[rule] ^ (value >= cut)
        rule += 1
    return side


@kernel
def route(x: Floats, rows: Ints, nodes: Ints, rules: Rules) -> Ints:
    """The side that each of `rows` takes at its own node."""
    sides = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        sides[i] = _side(x, rows[i], nodes[i], rules)
    return sides


@kernel
def descend(
    x: Floats, rules: Rules, child: Ints, weight: Floats, strength: Floats, bars: Floats, root: int
) -> Ints:
    """Where each row ends in the tree of the splits stronger than each of the falling `bars`.

    A row that no rule decides joins the heavier child, and stays put if there is none.
    """
    ends = np.empty((len(bars), len(x)), np.int64)
    for row in range(len(x)):
        node = root
        for position in range(len(bars)):
            while child[node] > 0 and strength[node] > bars[position]:
                side = _side(x, row, node, rules)
                if side == UNDECIDED:
                    lead = weight[child[node] + 1] - weight[child[node]]
                    if lead == 0:
                        break
                    side = 1 if lead > 0 else 0
                node = child[node] + side
            ends[position, row] = node
    return ends
