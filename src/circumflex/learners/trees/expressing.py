"""Stored trees in the operations of `core.graph`, whose splits have one plain test each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.graph import Branches, Expression
from circumflex.learners.trees.stored import (
    COLUMN,
    LEFT,
    LOW_SIDE,
    MISSING_SIDE,
    RIGHT,
    UNDECIDED,
    UNSEEN_SIDE,
    Trees,
    offsets,
)

#: A cut at a training row's own value moves up by this share of it. That row would otherwise change
#: sides wherever a logarithm, say, comes out one bit higher than it did here.
_MARGIN = 1e-12
#: The operations that machines round in different ways.
_ROUNDED = ("exp", "log", "power", "sin", "cos", "linear", "piecewise")


class TreeExpresser:
    """Gives sums over `trees`, which read the `inputs`, of any answer at the node where a row ends.

    A split with surrogates gets an input of its own: the side that its rules give. Where they may
    give none, it also gets a second split, and a leaf that has the first one's answer.
    """

    def __init__(self, trees: Trees, inputs: Sequence[Expression], cut_midway: bool = True) -> None:
        self.trees, self.inputs, n_nodes = trees, list(inputs), len(trees.values)
        self.columns, self.cuts = trees.columns.copy(), trees.values.copy()
        self.rule_cuts = trees.rules.cuts
        if not cut_midway:
            margins = _MARGIN * np.array([_is_rounded(each) for each in inputs])
            self.rule_cuts = self.rule_cuts + margins[trees.rules.table[:, COLUMN]] * np.abs(
                np.nan_to_num(self.rule_cuts)
            )
        self.children = (np.arange(n_nodes) + trees.jumps)[:, None] + np.array([LEFT, RIGHT])
        self.missing_left, self.set_numbers = np.zeros(n_nodes, bool), np.full(n_nodes, -1)
        self.sets: list[Ints] = []
        self._numbers_of_sets: dict[bytes, int] = {}
        #: The stored node whose answer each node has.
        self.owners = np.arange(n_nodes)
        if trees.has_rules:
            self._apply_rules()
        self.cuts = self.cuts.clip(-graph.LARGEST, graph.LARGEST)
        self.depths = [nodes for nodes, _ in self._by_depth(self.columns >= 0)]

    def sum(self, answers: Array) -> Expression:
        """`answers` has a number for each stored node."""
        return graph.tree_sum(self.inputs, self._branches(answers))

    def each(self, answers: Floats) -> list[Expression]:
        """The answer of each tree."""
        branches, trees = self._branches(answers), np.arange(len(self.trees))
        return [graph.tree_sum(self.inputs, branches.of_trees(trees == tree)) for tree in trees]

    def outputs(self, outputs: Sequence[int]) -> list[Expression]:
        """The sums that the leaves add to, as `Trees.sums` has them."""
        trees = self.trees
        leaves = at = np.flatnonzero(~trees.is_split)
        owners, parts = [leaves], [at]
        while len(at):
            goes_on = (trees.jumps[at] > 0) & (trees.columns[at + trees.jumps[at]] < 0)
            leaves, at = leaves[goes_on], (at + trees.jumps[at])[goes_on]
            owners.append(leaves)
            parts.append(at)
        leaves, at = np.concatenate(owners), np.concatenate(parts)
        adds_to, values, n_nodes = -1 - trees.columns[at], trees.values[at], len(trees.values)
        return [self.sum(np.bincount(leaves, values * (adds_to == k), n_nodes)) for k in outputs]

    def _branches(self, answers: Floats) -> Branches:
        """Without the splits below which every row has the same answer."""
        same = answers[self.owners].astype(np.float64)
        for nodes in reversed(self.depths):
            parents = nodes[self.columns[nodes] >= 0]
            left, right = same[self.children[parents]].T
            same[parents] = np.where(left == right, left, np.nan)
        is_split = np.isnan(same) & (self.columns >= 0)
        nodes, owners = map(np.concatenate, zip(*self._by_depth(is_split), strict=True))
        nodes = nodes[np.argsort(owners, kind="stable")]
        places = np.zeros(len(same), np.int64)
        places[nodes] = np.arange(len(nodes))
        splits: Array = is_split[nodes]
        jumps = np.zeros(len(nodes), np.int32)
        jumps[splits] = places[self.children[nodes[splits], LEFT]] - np.flatnonzero(splits)
        return Branches(
            offsets(np.bincount(owners))[:-1],
            np.where(splits, self.columns[nodes], -1),
            jumps,
            np.where(splits, self.cuts[nodes], same[nodes]),
            self.missing_left[nodes],
            np.where(splits, self.set_numbers[nodes], -1).astype(np.int32),
            self.sets,
        )

    def _by_depth(self, is_split: Array) -> Iterator[tuple[Ints, Ints]]:
        """The nodes of each depth, in which siblings are side by side, and the tree of each."""
        nodes, owners = self.trees.roots, np.arange(len(self.trees))
        yield nodes, owners
        while (splits := is_split[nodes]).any():
            nodes, owners = self.children[nodes[splits]].ravel(), owners[splits].repeat(2)
            yield nodes, owners

    def _apply_rules(self) -> None:
        rules, splits = self.trees.rules, np.flatnonzero(self.trees.is_split)
        first = rules.first[splits]
        fields, by_levels = rules.table[first], np.isnan(self.trees.values[splits])
        self.cuts[splits] = np.where(by_levels, 0, self.rule_cuts[first])
        self.missing_left[splits] = fields[:, MISSING_SIDE] == LEFT
        may_be_missing = np.array([bool(each.missing_if) for each in self.inputs])
        passes_on = (fields[:, MISSING_SIDE] == UNDECIDED) & may_be_missing[fields[:, COLUMN]]
        passes_on |= by_levels & (fields[:, UNSEEN_SIDE] == UNDECIDED)
        for node in splits[by_levels & ~passes_on].tolist():
            self._split_by_set(node)
        self._split_by_side(splits[passes_on])

    def _split_by_set(self, node: int) -> None:
        """The levels that are listed go left, so the children may have to change places."""
        rule = self.trees.rules.first[node]
        levels, other_side = self.trees.rules.levels_by_side(rule)
        self.set_numbers[node] = self._set_number(levels[1 - other_side])
        if other_side == LEFT:
            self.children[node] = self.children[node, ::-1]
            self.missing_left[node] = not self.missing_left[node]

    def _set_number(self, levels: Ints) -> int:
        number = self._numbers_of_sets.setdefault(levels.tobytes(), len(self.sets))
        if number == len(self.sets):
            self.sets.append(levels)
        return number

    def _split_by_side(self, nodes: Ints) -> None:
        rules = self.trees.rules
        self.columns[nodes], self.cuts[nodes] = len(self.inputs) + np.arange(len(nodes)), LEFT
        self.inputs += [self._side(node) for node in nodes.tolist()]
        last = rules.table[rules.first[nodes + 1] - 1]
        open_ended = nodes[(last[:, [MISSING_SIDE, UNSEEN_SIDE]] == UNDECIDED).any(axis=1)]
        n_added = len(open_ended)
        second_splits = len(self.owners) + np.arange(n_added)
        pairs = np.column_stack([self.children[open_ended, RIGHT], second_splits + n_added])
        self.children[open_ended, RIGHT] = second_splits
        self.children = np.vstack([self.children, pairs, pairs])
        self.columns = np.concatenate(
            [self.columns, self.columns[open_ended], np.full(n_added, -1)]
        )
        self.owners = np.concatenate([self.owners, open_ended, open_ended])
        self.cuts = np.append(self.cuts, np.full(2 * n_added, RIGHT))
        self.missing_left = np.append(self.missing_left, np.zeros(2 * n_added, bool))
        self.set_numbers = np.append(self.set_numbers, np.full(2 * n_added, -1))

    def _side(self, node: int) -> Expression:
        """0 for the left, 1 for the right and 2 for neither, as a tree that is a chain of tests."""
        rules = self.trees.rules
        # Each is a column, a cut, a set's number, whether a missing value passes, and the side.
        tests: list[tuple[int, float, int, bool, int]] = []
        for rule in range(rules.first[node], rules.first[node + 1]):
            column, low_side = rules.table[rule, [COLUMN, LOW_SIDE]].tolist()
            if rules.is_by_levels(rule):
                levels, other_side = rules.levels_by_side(rule)
                for side in (LEFT, RIGHT):
                    tests.append((column, 0.0, self._set_number(levels[side]), False, side))
            else:
                other_side = 1 - low_side
                tests.append((column, self.rule_cuts[rule], -1, False, low_side))
            if other_side != UNDECIDED:
                tests.append((column, graph.LARGEST, -1, False, other_side))
            if (missing_side := rules.table[rule, MISSING_SIDE]) != UNDECIDED:
                tests.append((column, -graph.LARGEST, -1, True, missing_side))
        return graph.tree_sum(self.inputs, replace(_chain(tests), sets=self.sets))


def _chain(tests: list[tuple[int, float, int, bool, int]]) -> Branches:
    """Each split's left child is a leaf with its side, and its right child is the next split."""
    n_nodes = 2 * len(tests) + 1
    columns, set_numbers = np.full(n_nodes, -1), np.full(n_nodes, -1)
    values, missing_left = np.full(n_nodes, 2.0), np.zeros(n_nodes, bool)
    splits, leaves = slice(0, -1, 2), slice(1, None, 2)
    columns[splits], values[splits], set_numbers[splits], missing_left[splits], values[leaves] = (
        zip(*tests, strict=True)
    )
    roots, jumps = np.zeros(1, np.int64), np.ones(n_nodes, np.int32)
    return Branches(roots, columns, jumps, values, missing_left, set_numbers, [])


def _is_rounded(value: Expression) -> bool:
    """Whether another machine may work it out a bit differently."""
    return any(each.operation in _ROUNDED for each in graph.in_order([value]))
