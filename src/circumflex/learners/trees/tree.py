"""A tree that knows the training rows at each node: pruning it, predicting and printing it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.expressing import Answer, Row
from circumflex.core.model import Prediction
from circumflex.core.state import require, require_array, storable
from circumflex.learners.base import Learner
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.stored import COLUMN, LEFT, Rules, Trees, offsets
from circumflex.tables.encoding import decode_column

MOST_NODES_PRINTED = 1_000
_MOST_LEVELS_NAMED = 60


@storable("tree")
@dataclass(frozen=True, eq=False)
class Tree:
    """A tree, or several that grew side by side, with a summary of the training rows at each node.

    The nodes are in order of depth: the roots, and then a pair of children for each split in turn.
    A row's answer is the `value` of the node at which it ends: class weights, or a mean. A split
    survives pruning at any cutoff under its `strength`, which is never over its parent's.
    """

    nodes: Trees
    n_rows: Floats
    weight: Floats
    risk: Floats
    value: Floats
    strength: Floats

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def rules(self) -> Rules:
        return self.nodes.rules

    @functools.cached_property
    def child(self) -> Ints:
        """Each node's left child, which its sibling follows; 0 for a leaf."""
        return np.where(self.nodes.is_split, np.arange(len(self)) + self.nodes.jumps, 0)

    def predict(self, data: Dataset, cutoffs: Sequence[float]) -> Prediction:
        """What a single tree, pruned at each of `cutoffs`, predicts."""
        ends = self._ends_when_pruned(np.array(cutoffs)).take(self.nodes.leaves(data.x)[0], axis=1)
        if not data.outcome.classes:
            return Prediction(self.value[:, 0].take(ends))
        shares = (self.value / self.value.sum(axis=1, keepdims=True))[:, : data.outcome.n_classes]
        return Prediction(shares.argmax(axis=1).take(ends), shares.take(ends, axis=0))

    def with_strength(self, own: Floats) -> Tree:
        """A single tree in which each split has its `own` strength, or less if one above has."""
        strength, above = own, self._parents()
        # Each pass looks twice as far up as the last.
        while above.any():
            strength, above = np.minimum(strength, strength[above]), above[above]
        return replace(self, strength=np.minimum(strength, own[0]))

    def pruned(self, stays_split: Bools, root: int = 0) -> Tree:
        """The tree of one root. `stays_split` marks the splits that it keeps."""
        is_root = np.arange(len(self.nodes)) == root
        kept = np.concatenate([is_root, stays_split[self.nodes.is_split].repeat(2)])
        old, n_rules = self.rules, self.rules.counts
        own = stays_split.repeat(n_rules)
        first = offsets(np.where(stays_split, n_rules, 0)[kept])
        nodes = nodes_by_depth(Rules(first, old.table[own], old.cuts[own], old.words))
        summaries = (self.n_rows, self.weight, self.risk, self.value, self.strength)
        return Tree(nodes, *(each[kept] for each in summaries))

    def check_sizes(self, n_columns: int, n_classes: int) -> None:
        self.nodes.check_columns(n_columns)
        require(self.value.shape[1] == value_width(n_classes), "a tree's values")

    def check_state(self) -> None:
        require("child" not in vars(self) and self.nodes.has_rules, "a tree's fields")
        n_nodes = len(self.nodes.values)
        for each in (self.n_rows, self.weight, self.risk, self.strength):
            require_array(each, np.float64, (n_nodes,), "a tree's arrays")
        require_array(self.value, np.float64, (n_nodes, None), "a tree's values")
        expected = nodes_by_depth(self.rules)
        require(len(expected) and np.array_equal(self.nodes.roots, expected.roots), "the roots")
        require(np.array_equal(self.nodes.jumps, expected.jumps), "a tree's order")

    def _parents(self) -> Ints:
        """For a single tree, whose root counts as its own parent."""
        return np.append(0, np.flatnonzero(self.nodes.is_split).repeat(2))

    def _ends_when_pruned(self, cutoffs: Floats) -> Ints:
        """(cutoffs, nodes): where the rows of each node end in the pruned tree."""
        parents = self._parents()
        ends = np.where(self.strength[parents] > cutoffs[:, None], np.arange(len(self)), parents)
        each_cutoff = np.arange(len(cutoffs))[:, None]
        while ((higher := ends[each_cutoff, ends]) != ends).any():
            ends = higher
        return ends


def nodes_by_depth(rules: Rules) -> Trees:
    """The nodes of a `Tree`, in which those that have `rules` are the splits."""
    n_nodes, splits = len(rules.first) - 1, np.flatnonzero(rules.counts)
    n_roots, jumps = n_nodes - 2 * len(splits), np.zeros(n_nodes, np.int32)
    jumps[splits] = np.arange(n_roots, n_nodes, 2) - splits
    leaves = Trees(np.arange(n_roots), np.full(n_nodes, -1, np.int32), jumps, np.zeros(n_nodes))
    return leaves.with_rules(rules)


def value_width(n_classes: int) -> int:
    """Two columns at least for classes, which is how the kernels tell their weights from means."""
    return max(n_classes, 2) if n_classes else 1


@dataclass(frozen=True)
class TreeNode:
    """One node, for drawing. `parent` is a position in the list of nodes, and -1 for the root.

    `rule` is the condition that leads here from the parent. `value` is the predicted label or
    mean, and `shares` has the share of each class.
    """

    parent: int
    rule: str
    n_rows: int
    value: Any
    shares: tuple[float, ...] | None
    is_leaf: bool


class Visit(NamedTuple):
    """A node of the `Tree`, met in preorder. Node `n` has the children `2n` and `2n + 1`."""

    node: int
    parent: int
    depth: int
    number: int
    rule: str


class TreeLearner(Learner):
    """An estimator whose fitted state is one `Tree`."""

    takes_missing_values = True
    #: Whether cuts lie midway between two values, or at the lower one.
    cut_midway: ClassVar[bool]

    tree_: Tree

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.tree_.predict(data, [-np.inf])[0]

    def express(self, row: Row) -> Answer:
        answers, n_classes = self.tree_.value, self.outcome_.n_classes
        if n_classes:
            answers = (answers / answers.sum(axis=1, keepdims=True))[:, :n_classes]
        expresser = TreeExpresser(self.tree_.nodes, row.values, self.cut_midway)
        return row.answer([expresser.sum(each) for each in answers.T])

    def tree_nodes(self) -> list[TreeNode]:
        """Every node, in preorder.

        >>> import circumflex as cx
        >>> fit = cx.train("Species ~ .", cx.load_dataset("iris"), method="rpart")
        >>> leaf = fit.final_model.tree_nodes()[1]
        >>> leaf.rule, leaf.n_rows, leaf.value
        ('Petal.Length < 2.45', 50, 'setosa')
        """
        return [self._tree_node(visit) for visit in self._preorder()]

    def check_state(self) -> None:
        rules = self.tree_.rules
        self.tree_.check_sizes(len(self.columns_), self.outcome_.n_classes)
        require(len(self.tree_.nodes) == 1, "the tree")
        n_levels = np.array([len(column.levels) for column in self.columns_], np.int64)
        require((rules.highest_levels() < n_levels[rules.table[:, COLUMN]]).all(), "the levels")

    def _first_side(self, node: int) -> int:
        """The side of `node` that is listed first."""
        return LEFT

    def _preorder(self) -> Iterator[Visit]:
        waiting, position = [Visit(0, -1, 0, 1, "root")], 0
        while waiting:
            visit = waiting.pop()
            yield visit
            if child := int(self.tree_.child[visit.node]):
                for turn in (1, 0):
                    side = self._first_side(visit.node) ^ turn
                    rule = self._condition(visit.node, side)
                    number = 2 * visit.number + turn
                    waiting.append(Visit(child + side, position, visit.depth + 1, number, rule))
            position += 1

    def _tree_node(self, visit: Visit) -> TreeNode:
        tree, classes = self.tree_, self.outcome_.classes
        value = tree.value[visit.node]
        return TreeNode(
            visit.parent,
            visit.rule,
            round(tree.n_rows[visit.node]),
            classes[value.argmax()] if classes else float(value[0]),
            tuple((value[: len(classes)] / value.sum()).tolist()) if classes else None,
            not tree.child[visit.node],
        )

    def _condition(self, node: int, side: int) -> str:
        rules = self.tree_.rules
        rule = rules.first[node]
        column, cut = self.columns_[rules.table[rule, COLUMN]], rules.cuts[rule]
        if np.isnan(cut):
            return _membership(column, rules.levels_by_side(rule)[0][side])
        is_left = side == LEFT
        if column.kind == "boolean":
            return f"{column.title} = {not is_left}"
        if column.is_category:
            goes_left = np.arange(len(column.levels)) <= cut
            return _membership(column, np.flatnonzero(goes_left == is_left))
        if self.cut_midway:
            least_right = quantity(column, first_above(cut))
            return f"{column.title} {'<' if is_left else '>='} {least_right}"
        return f"{column.title} {'<=' if is_left else '>'} {quantity(column, cut)}"

    def _left_unprinted(self) -> list[str]:
        more = len(self.tree_) - MOST_NODES_PRINTED
        return [f"... and {more:,} more nodes, which tree_nodes() lists."] if more > 0 else []


def _membership(column: Column, codes: Any) -> str:
    named = ", ".join(str(column.levels[code]) for code in codes[:_MOST_LEVELS_NAMED])
    if len(codes) > _MOST_LEVELS_NAMED:
        named += f" and {len(codes) - _MOST_LEVELS_NAMED:,} more"
    return f"{column.title} {'=' if len(codes) == 1 else 'in'} {named}"


def quantity(column: Column, value: float) -> str:
    """A cut as it is printed."""
    if column.kind == "date":
        return str(decode_column(np.array([value]), column)[0]).removesuffix(" 00:00:00")
    # Seven digits, as in R, but never so few that the cut moves past a whole number.
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.15g}"


def first_above(cuts: Any) -> Any:
    """The least numbers that go right at these cuts, for wording them as `<` and `>=`."""
    # Adding 0 makes -0.0 plain.
    return np.nextafter(cuts, np.inf) + 0.0
