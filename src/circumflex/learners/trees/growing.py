"""Growing a tree, one depth at a time. A subclass of `Grower` says how to split."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.trees import category_search, number_search
from circumflex.learners.trees.choosing import write_rules
from circumflex.learners.trees.frontier import (
    COUNT,
    RISK,
    WEIGHT,
    Cuts,
    Frontier,
    assign_children,
    deal_keys,
    regroup,
    sorted_keys,
    summarise,
)
from circumflex.learners.trees.routing import Rules, route
from circumflex.learners.trees.tree import Tree, offsets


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
        number_search.cut_by_mean(frontier, wanted & self.is_number, min_bucket, cuts)
        if self.most_levels:
            tally = category_search.blank_tally(self.most_levels, 1)
            wanted = wanted & self.is_category
            category_search.part_by_mean(frontier, wanted, min_bucket, tally, cuts)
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
