"""Growing a tree, one depth at a time. A subclass of `Grower` says how to split."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel_with, whole
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.trees.cuts import blank_tally, cut_by_mean, part_by_mean
from circumflex.learners.trees.frontier import (
    COUNT,
    MISSING,
    POSITION,
    RANK_SHIFT,
    RISK,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
    assign_children,
    keys_of,
    partition_keys,
    regroup,
    summarise,
)
from circumflex.learners.trees.stored import (
    BITS_PER_WORD,
    COLUMN,
    LEFT,
    LOW_SIDE,
    MISSING_SIDE,
    N_RULE_FIELDS,
    SEEN_END,
    SEEN_START,
    SET_END,
    SET_START,
    UNDECIDED,
    UNSEEN_SIDE,
    RuleArrays,
    Rules,
    offsets,
    side_by_rules,
)
from circumflex.learners.trees.tree import Tree, nodes_by_depth, value_width


class Splits(NamedTuple):
    """How the nodes of a frontier split: their rules, a score per rule, and a side per row."""

    rules: Rules
    scores: Floats
    sides: Ints


class NodeTotals(NamedTuple):
    """The weight, count and risk of some nodes, and their class weights or means."""

    sizes: Floats
    values: Floats


class Grower:
    """Grows one tree. Copies of a row become one row with a count; weightless rows are left out.

    `table` has each row's weight, count and outcome. A node is "open" while it may still split.
    """

    cut_midway: ClassVar[bool]

    def __init__(self, data: Dataset) -> None:
        data, counts = with_weight(data).distinct()
        self.keys, self.x = keys_of(data), data.x
        self.table = np.column_stack([data.weights_or_ones * counts, counts, data.y])
        self.n_classes = data.outcome.n_classes
        self.is_category = np.array(
            [column.is_category and not column.ordered for column in data.columns], dtype=bool
        )
        self.is_number = ~self.is_category
        self.most_levels = int(data.n_levels[self.is_category].max(initial=0))
        highest_levels = np.fmax.reduce(self.x[:, self.is_category], axis=0, initial=0)
        self.words_per_set = np.zeros(data.n_columns, np.int64)
        self.words_per_set[self.is_category] = highest_levels // BITS_PER_WORD + 1

    def may_split(self, nodes: NodeTotals) -> Bools:
        """Which of the new nodes are worth a search."""
        raise NotImplementedError

    def split(self, frontier: Frontier, nodes: NodeTotals, node_of: Ints) -> Splits:
        """Split the open `nodes`. `node_of` gives the node of each position."""
        raise NotImplementedError

    def after_depth(
        self, splits: Splits, child: Ints, children: NodeTotals, is_open: Bools
    ) -> None:
        """Called once each node has its first `child` among the `children`, or -1."""

    def roots(self) -> tuple[Ints, Ints, Ints]:
        """The row, the root and the keys of each position. Several roots grow side by side.

        Growing overwrites the keys, so a subclass that grows more than once gives a copy.
        """
        return np.arange(len(self.x)), np.zeros(len(self.x), np.int64), vars(self).pop("keys")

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
        found: list[Rules] = []
        scores = [np.empty(0)]
        while len(found) < max_depth and is_open.any():
            stop_if_cancelled()
            nodes = NodeTotals(*(each.compress(is_open, axis=0) for each in layers[-1]))
            node_of = np.arange(len(nodes.sizes)).repeat(frontier.starts[1:] - frontier.starts[:-1])
            splits = self.split(frontier, nodes, node_of)
            frontier, children, is_open = self._deepen(frontier, splits)
            found.append(splits.rules)
            scores.append(splits.scores)
            layers.append(children)
            opened.append(is_open)
        is_open[:] = False
        return _assemble(layers, np.concatenate(opened), found), np.concatenate(scores)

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
        is_chosen = chosen >= 0
        columns = chosen[is_chosen]
        rules = Rules(
            offsets(is_chosen.sum(axis=1)),
            np.zeros((len(columns), N_RULE_FIELDS), np.int32),
            np.empty(len(columns)),
            np.zeros(2 * self.words_per_set[columns].sum(), np.uint32),
        )
        _write_rules(frontier, cuts, columns, self.words_per_set, self.cut_midway, rules.arrays)
        sides = sides_taken(self.x, frontier.rows, node_of, rules.arrays)
        return Splits(rules, scores[is_chosen], sides)

    def _summarise(self, rows: Ints, node_of: Ints, n_nodes: int) -> NodeTotals:
        nodes = NodeTotals(np.zeros((n_nodes, 3)), np.zeros((n_nodes, value_width(self.n_classes))))
        summarise(self.table, rows, node_of, *nodes)
        return nodes

    def _deepen(self, frontier: Frontier, splits: Splits) -> tuple[Frontier, NodeTotals, Bools]:
        is_split = splits.rules.counts > 0
        n_split = is_split.cumsum()
        child = (2 * n_split - 1) * is_split - 1
        child_of = np.empty(len(frontier.rows), np.int64)
        assign_children(frontier.starts, frontier.amounts, splits.sides, child, child_of)
        children = self._summarise(frontier.rows, child_of, 2 * n_split[-1])
        is_open = self.may_split(children)
        starts, rows, amounts, spans, moved = regroup(
            self.table, frontier.rows, child_of, is_open, children.values
        )
        partition_keys(frontier.keys, frontier.starts, child, spans, moved, len(rows), child_of)
        self.after_depth(splits, child, children, is_open)
        return Frontier(self.x, frontier.keys, starts, rows, amounts), children, is_open


def _assemble(layers: list[NodeTotals], was_searched: Bools, found: list[Rules]) -> Tree:
    """One tree from each depth's nodes, and the rules of those that were searched."""
    sizes, values = map(np.concatenate, zip(*layers, strict=True))
    n_rows, weight, risk = (sizes[:, field].copy() for field in (COUNT, WEIGHT, RISK))
    counts, tables = [np.empty(0, np.int64)], [np.empty((0, N_RULE_FIELDS), np.int32)]
    cuts, words, n_words = [np.empty(0)], [np.empty(0, np.uint32)], 0
    for each in found:
        each.table[:, SET_START:] += n_words
        n_words += len(each.words)
        counts.append(each.counts)
        tables.append(each.table)
        cuts.append(each.cuts)
        words.append(each.words)
    n_rules = np.zeros(len(sizes), np.int64)
    n_rules[was_searched] = np.concatenate(counts)
    rules = Rules(offsets(n_rules), np.vstack(tables), np.concatenate(cuts), np.concatenate(words))
    nodes = nodes_by_depth(rules)

    # A row that no rule decides joins the heavier child, and ends at the split if there is none.
    left, right = weight[len(nodes) :].reshape(-1, 2).T
    heavier = np.where(left == right, UNDECIDED, right > left)
    last = rules.first[1:][nodes.is_split] - 1
    rules.table[last, MISSING_SIDE] = rules.table[last, UNSEEN_SIDE] = heavier
    return Tree(nodes, n_rows, weight, risk, values, np.zeros(len(sizes)))


def take_best(scores: Floats, floors: Floats, n_places: int) -> tuple[Ints, Floats]:
    """Each node's best columns over its floor, or -1, and their scores. Of equals, the first wins.

    The scores that are taken become 0.
    """
    columns, taken = np.empty((len(scores), n_places), np.int64), np.zeros((len(scores), n_places))
    _take_best(scores, floors, columns, taken)
    return columns, taken


@kernel_with(allocates=False)
def _take_best(scores: Floats, floors: Floats, columns: Ints, taken: Floats) -> None:
    for node in range(len(scores)):
        for place in range(columns.shape[1]):
            best, best_column = floors[node], -1
            if place == 0 or columns[node, place - 1] >= 0:
                for column in range(scores.shape[1]):
                    if scores[node, column] > best * (1 + TIE):
                        best, best_column = scores[node, column], column
            columns[node, place] = best_column
            if best_column >= 0:
                taken[node, place], scores[node, best_column] = best, 0.0


def sides_taken(x: Floats, rows: Ints, nodes: Ints, rules: RuleArrays) -> Ints:
    """The side that each of `rows` takes at its own node, or `UNDECIDED`."""
    sides = np.empty(len(rows), np.int64)
    _find_sides(x, rows, nodes, rules, sides)
    return sides


@kernel_with(allocates=False)
def _find_sides(x: Floats, rows: Ints, nodes: Ints, rules: RuleArrays, sides: Ints) -> None:
    first, table, cuts, _ = rules
    for i in range(len(rows)):
        node, row = np.uint64(nodes[i]), np.uint32(rows[i])
        rule = np.uint64(first[node])
        # Nearly always, a node's own rule has a cut and the row has a value.
        if first[node] < first[node + np.uint64(1)]:
            value, cut = x[row, np.uint32(table[rule, COLUMN])], cuts[rule]
            if not (np.isnan(value) | np.isnan(cut)):
                sides[i] = table[rule, LOW_SIDE] ^ (value > cut)
                continue
        sides[i] = side_by_rules(rules, node, x, row)


@kernel_with(allocates=False)
def _write_rules(
    frontier: Frontier,
    cuts: Cuts,
    columns: Ints,
    words_per_set: Ints,
    cut_midway: bool,
    rules: RuleArrays,
) -> None:
    """Fill in the blank `rules`, each on one of the `columns`. A number is one that has no sets.

    It is cut just under halfway between two values, or else at the lower one.
    """
    x, keys, starts, rows = frontier.x, frontier.keys, frontier.starts, frontier.rows
    (first, table, cut, words), free = rules, 0
    for node in range(len(first) - 1):
        for rule in range(first[node], first[node + 1]):
            column = table[rule, COLUMN] = columns[rule]
            table[rule, MISSING_SIDE] = table[rule, UNSEEN_SIDE] = UNDECIDED
            if not words_per_set[column]:
                i = cuts.place[node, column]
                lower = x[rows[keys[column, i - 1] & POSITION], column]
                upper = x[rows[keys[column, i] & POSITION], column]
                midway = np.nextafter(lower / 2 + upper / 2, -np.inf)
                cut[rule] = midway if cut_midway and midway > lower else lower
                table[rule, LOW_SIDE] = cuts.sides[column, starts[node]]
                continue
            own, seen = free, free + words_per_set[column]
            free, cut[rule] = seen + words_per_set[column], np.nan
            table[rule, SET_START], table[rule, SET_END] = own, seen
            table[rule, SEEN_START], table[rule, SEEN_END] = seen, free
            slot, last = starts[node], -1
            for i in range(starts[node], starts[node + 1]):
                rank = keys[column, i] >> RANK_SHIFT
                if rank != last and rank != MISSING:
                    level = whole(x[rows[keys[column, i] & POSITION], column])
                    word, bit = level // BITS_PER_WORD, 1 << level % BITS_PER_WORD
                    words[own + word] |= bit if cuts.sides[column, slot] == LEFT else 0
                    words[seen + word] |= bit if cuts.sides[column, slot] != UNDECIDED else 0
                    slot, last = slot + 1, rank
