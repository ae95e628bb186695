"""Growing a tree, one depth at a time. A subclass of `Grower` says how to split."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.cuts import blank_tally, cut_by_mean, part_by_mean
from circumflex.learners.trees.frontier import (
    COUNT,
    MISSING,
    NO_SIDE,
    POSITION,
    RANK_SHIFT,
    RISK,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
    assign_children,
    deal_keys,
    regroup,
    sorted_keys,
    summarise,
)
from circumflex.learners.trees.tree import Rules, Tree, offsets, route


class Splits(NamedTuple):
    """How the nodes of a frontier split: their rules, a score per rule, and a side per row."""

    rules: Rules
    scores: Floats
    sides: Ints


class Nodes(NamedTuple):
    """The weight, count and risk of some nodes, and their class weights or means."""

    sizes: Floats
    values: Floats


class Grower:
    """Grows one tree. Copies of a row become one row with a count; weightless rows are left out."""

    cut_midway: ClassVar[bool]

    def __init__(self, data: Dataset) -> None:
        data, counts = data.distinct()
        weights = data.weights_or_ones * counts
        if not weights.any():
            raise CircumflexError("Every training row has a weight of zero.")
        present = slice(None) if weights.all() else weights > 0
        self.x = data.x[present]
        self.table = np.column_stack([weights, counts, data.y])[present]
        self.n_classes = data.outcome.n_classes
        self.is_category = np.array(
            [column.is_category and not column.ordered for column in data.columns], dtype=bool
        )
        self.is_number = ~self.is_category
        self.most_levels = int(data.n_levels[self.is_category].max(initial=0))

    def may_split(self, nodes: Nodes) -> Bools:
        """Which of the new nodes are worth a search."""
        raise NotImplementedError

    def split(self, frontier: Frontier, nodes: Nodes, node_of: Ints) -> Splits:
        """Split the open `nodes`. `node_of` gives the node of each position."""
        raise NotImplementedError

    def moved_on(self, splits: Splits, child: Ints, children: Nodes, is_open: Bools) -> None:
        """Hear which children each node got."""

    def roots(self) -> tuple[Ints, Ints, Ints]:
        """The row, the root and the keys of each position. Several roots grow a `Grove`."""
        return np.arange(len(self.x)), np.zeros(len(self.x), np.int64), sorted_keys(self.x)

    def grow(self, max_depth: int) -> tuple[Tree, Floats]:
        """The tree, with strengths yet to be set, and the score of each rule."""
        rows, at_root, keys = self.roots()
        layers = [self._summarise(rows, at_root, at_root[-1] + 1)]
        self.root_risk = layers[0].sizes[0, RISK]
        is_open = np.ones(at_root[-1] + 1, bool)
        starts, rows, amounts, *_ = regroup(self.table, rows, at_root, is_open, layers[0].values)
        frontier = Frontier(self.x, keys, starts, rows, amounts)
        is_open &= self.may_split(layers[0]).any()
        opened = [is_open]
        found: list[tuple[Rules, Floats]] = []
        while len(found) < max_depth and is_open.any():
            stop_if_cancelled()
            nodes = Nodes(layers[-1].sizes[is_open], layers[-1].values[is_open])
            node_of = np.arange(len(nodes.sizes)).repeat(frontier.starts[1:] - frontier.starts[:-1])
            splits = self.split(frontier, nodes, node_of)
            frontier, children, is_open = self._deepen(frontier, splits)
            found.append((splits.rules, splits.scores))
            layers.append(children)
            opened.append(is_open)
        is_open[:] = False
        return _assemble(layers, np.concatenate(opened), found)

    def cuts_by_mean(self, frontier: Frontier, wanted: Bools, min_bucket: Floats) -> Cuts:
        """The cuts that most reduce the target's sum of squares."""
        cuts = Cuts.blank(frontier)
        cut_by_mean(frontier, wanted & self.is_number, min_bucket, cuts)
        if self.most_levels:
            tally = blank_tally(self.most_levels, 1)
            wanted = wanted & self.is_category
            part_by_mean(frontier, wanted, min_bucket, tally, cuts)
        return cuts

    def splits_by(
        self, frontier: Frontier, node_of: Ints, cuts: Cuts, chosen: Ints, scores: Floats
    ) -> Splits:
        """Split each node by its `chosen` columns, which have these `scores`."""
        rules = write_rules(frontier, cuts, chosen, self.is_category, self.cut_midway)
        return Splits(rules, scores[chosen >= 0], route(self.x, frontier.rows, node_of, rules))

    def _summarise(self, rows: Ints, node_of: Ints, n_nodes: int) -> Nodes:
        # Two columns at least for classes, which is how the kernels tell them from means.
        width = max(self.n_classes, 2) if self.n_classes else 1
        nodes = Nodes(np.zeros((n_nodes, 3)), np.zeros((n_nodes, width)))
        summarise(self.table, rows, node_of, *nodes)
        return nodes

    def _deepen(self, frontier: Frontier, splits: Splits) -> tuple[Frontier, Nodes, Bools]:
        is_split = splits.rules.first[1:] > splits.rules.first[:-1]
        n_split = is_split.cumsum()
        child = np.where(is_split, 2 * n_split - 2, -1)
        child_of = assign_children(frontier, splits.sides, child)
        children = self._summarise(frontier.rows, child_of, 2 * n_split[-1])
        is_open = self.may_split(children)
        starts, rows, amounts, spans, moved = regroup(
            self.table, frontier.rows, child_of, is_open, children.values
        )
        deal_keys(frontier, child, spans, moved, len(rows))
        self.moved_on(splits, child, children, is_open)
        return Frontier(self.x, frontier.keys, starts, rows, amounts), children, is_open


def _assemble(
    layers: list[Nodes], was_searched: Bools, found: list[tuple[Rules, Floats]]
) -> tuple[Tree, Floats]:
    sizes, values = map(np.concatenate, zip(*layers, strict=True))

    def joined(parts: list[Floats] | list[Ints], dtype: type = np.int64) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *parts])

    layered = [rules for rules, _ in found]
    n_rules = np.zeros(len(sizes), np.int64)
    n_rules[was_searched] = joined([each.first[1:] - each.first[:-1] for each in layered])
    tree = Tree(
        n_rows=sizes[:, COUNT].copy(),
        weight=sizes[:, WEIGHT].copy(),
        risk=sizes[:, RISK].copy(),
        value=values,
        strength=np.zeros(len(sizes)),
        first_rule=offsets(n_rules),
        column=joined([each.column for each in layered]),
        cut=joined([each.cut for each in layered], np.float64),
        below=joined([each.below for each in layered], np.int8),
        first_level=offsets(
            joined([each.first_level[1:] - each.first_level[:-1] for each in layered])
        ),
        levels=joined([each.levels for each in layered]),
        level_sides=joined([each.level_sides for each in layered], np.int8),
    )
    return tree, joined([scores for _, scores in found], np.float64)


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
