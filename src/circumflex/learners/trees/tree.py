"""A fitted tree as flat arrays: predicting from it, and pruning it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.routing import Rules, descend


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
