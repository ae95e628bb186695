"""A fitted tree as flat arrays: predicting from it, and pruning it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel, kernel_with
from circumflex.learners.trees.frontier import POSITION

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


def offsets(lengths: Ints) -> Ints:
    """Where each of some runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


@storable("tree")
@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in order of depth. The k-th node that has rules has the children 2k + 1 and 2k + 2.

    `value` holds each node's class weights, or its mean. A split survives pruning at any bar under
    its `strength`, which is never over its parent's. The fields from `first_rule` on are `Rules`.
    """

    n_rows: Floats
    weight: Floats
    risk: Floats
    value: Floats
    strength: Floats
    first_rule: Ints
    column: Ints
    cut: Floats
    below: Array
    first_level: Ints
    levels: Ints
    level_sides: Array

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def n_roots(self) -> int:
        return 1

    @property
    def rules(self) -> Rules:
        return Rules(
            self.first_rule, self.column, self.cut, self.below,
            self.first_level, self.levels, self.level_sides,
        )  # fmt: skip

    @property
    def is_split(self) -> Bools:
        return self.first_rule[1:] > self.first_rule[:-1]

    @functools.cached_property
    def child(self) -> Ints:
        """Each node's child on side 0, which its sibling follows; 0 for a leaf."""
        is_split = self.is_split
        return np.where(is_split, 2 * is_split.cumsum() + (self.n_roots - 2), 0)

    def predict(self, data: Dataset, bars: Sequence[float]) -> Prediction:
        """What the tree, pruned at each of `bars`, predicts."""
        falling, position = np.unique(-np.array(bars, np.float64), return_inverse=True)
        ends = descend(data.x, self.rules, self.child, self.weight, self.strength, -falling, 0)
        ends = ends[position]
        if not data.outcome.classes:
            return Prediction(self.value[:, 0].take(ends))
        shares = (self.value / self.value.sum(axis=1, keepdims=True))[:, : data.outcome.n_classes]
        return Prediction(shares.argmax(axis=1).take(ends), shares.take(ends, axis=0))

    def set_strength(self, own: Floats) -> None:
        """Give each split its `own` strength, or its parent's if that is less."""
        _cap_by_parents(self.child, own, self.strength)

    def pruned(self, bar: float, root: int = 0) -> tuple[Tree, Bools]:
        """The tree of the splits stronger than `bar`, and which rules it keeps."""
        stays_split = self.is_split & (self.strength > bar)
        roots = np.arange(self.n_roots) == root
        nodes = np.concatenate([roots, stays_split[self.is_split].repeat(2)])
        n_rules, n_levels = np.diff(self.first_rule), np.diff(self.first_level)
        rules = stays_split.repeat(n_rules)
        levels = rules.repeat(n_levels)
        tree = Tree(
            self.n_rows[nodes], self.weight[nodes], self.risk[nodes], self.value[nodes],
            self.strength[nodes], offsets((n_rules * stays_split)[nodes]),
            self.column[rules], self.cut[rules], self.below[rules],
            offsets(n_levels[rules]), self.levels[levels], self.level_sides[levels],
        )  # fmt: skip
        return tree, rules

    def check_state(self) -> None:
        require("child" not in vars(self), "a tree's fields")
        n_nodes, n_rules, n_levels = len(self), len(self.column), len(self.levels)
        for arrays, dtype, length in (
            ((self.n_rows, self.weight, self.risk, self.strength), np.float64, n_nodes),
            ((self.first_rule,), np.int64, n_nodes + 1),
            ((self.column,), np.int64, n_rules),
            ((self.cut,), np.float64, n_rules),
            ((self.below,), np.int8, n_rules),
            ((self.first_level,), np.int64, n_rules + 1),
            ((self.levels,), np.int64, n_levels),
            ((self.level_sides,), np.int8, n_levels),
        ):
            fits = all(each.dtype == dtype and each.shape == (length,) for each in arrays)
            require(fits, "a tree's arrays")
        require(self.value.dtype == np.float64 and self.value.shape[:-1] == (n_nodes,), "a tree")
        for starts, end in ((self.first_rule, n_rules), (self.first_level, n_levels)):
            rising = (starts[1:] >= starts[:-1]).all()
            require(starts[0] == 0 and starts[-1] == end and rising, "a tree's rules")
        require((np.isnan(self.cut) == (np.diff(self.first_level) > 0)).all(), "a tree's levels")
        require(np.isin(np.r_[self.below, self.level_sides], (0, 1)).all(), "a tree's sides")
        parents = np.flatnonzero(self.is_split)
        require(n_nodes - 2 * len(parents) == self.n_roots > 0, "a tree's nodes")
        require((self.child[parents] > parents).all(), "a tree's order")


@kernel
def _cap_by_parents(child: Ints, own: Floats, strength: Floats) -> None:
    strength[0] = own[0]
    for node in range(len(child)):
        if child[node] > 0:
            for each in range(child[node], child[node] + 2):
                strength[each] = min(own[each], strength[node])


@storable("grove")
class Grove(Tree):
    """Several trees in the arrays of one. Their roots come first, then all their children."""

    @classmethod
    def of(cls, grown: Tree) -> Grove:
        """What a `Grower` with several roots has grown."""
        return cls(*(getattr(grown, field.name) for field in fields(Tree)))

    @property
    def n_roots(self) -> int:
        return len(self) - 2 * int(self.is_split.sum())

    def tree(self, root: int, splits: Bools) -> Tree:
        """The tree of one root. `splits` marks the nodes that stay split, which are all its own."""
        return replace(self, strength=splits.astype(np.float64)).pruned(0.0, root)[0]

    def leaves(self, x: Floats) -> Iterator[Ints]:
        """For each tree, the node at which each row ends."""
        rules, unpruned = self.rules, np.array([-np.inf])
        for root in range(self.n_roots):
            yield descend(x, rules, self.child, self.weight, self.strength, unpruned, root)[0]


def grove_keys(keys: Ints, positions: Ints) -> Ints:
    """The keys of several roots, from those of one that holds every row.

    `positions[root, row]` counts up through the rows that each root holds, and is -1 elsewhere.
    """
    spread = np.empty((len(keys), positions.max() + 1), np.int64)
    _spread_keys(keys, positions, spread)
    return spread


@kernel
def _spread_keys(keys: Ints, positions: Ints, spread: Ints) -> None:
    for column in range(len(keys)):
        filled = 0
        for root in range(len(positions)):
            for key in keys[column]:
                # A key that is not wanted is overwritten, which is quicker than a branch.
                if filled < spread.shape[1]:
                    position = positions[root, key & POSITION]
                    spread[column, filled] = key & ~POSITION | position
                    filled += position >= 0
