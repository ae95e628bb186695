"""What the tree learners share: predicting, and putting their nodes into words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from circumflex.core.dataset import Column, Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.state import require
from circumflex.learners.base import Learner
from circumflex.learners.trees.tree import Tree
from circumflex.tables.encoding import decode_column

MOST_NODES_PRINTED = 1_000
_MOST_LEVELS_NAMED = 60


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
    #: Whether cuts lie midway between values, or just over the lower one.
    cut_midway: ClassVar[bool]

    tree_: Tree

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.tree_.predict(data, [-np.inf])[0]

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
        tree, n_classes = self.tree_, self.outcome_.n_classes
        require(isinstance(tree, Tree), "the tree")
        require(tree.value.shape[1] == (max(n_classes, 2) if n_classes else 1), "a tree's values")
        require(((tree.column >= 0) & (tree.column < len(self.columns_))).all(), "a tree's columns")
        n_known = np.array([len(column.levels) for column in self.columns_], np.int64)
        known = n_known[tree.column].repeat(np.diff(tree.first_level))
        require(((tree.levels >= 0) & (tree.levels < known)).all(), "a tree's levels")

    def _first_side(self, node: int) -> int:
        """The side of `node` that is listed first."""
        return 0

    def _preorder(self) -> Iterator[Visit]:
        waiting, position = [Visit(0, -1, 0, 1, "root")], 0
        while waiting:
            visit = waiting.pop()
            yield visit
            if child := int(self.tree_.child[visit.node]):
                for turn in (1, 0):
                    side = self._first_side(visit.node) ^ turn
                    rule = self._condition(int(self.tree_.first_rule[visit.node]), side)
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

    def _condition(self, rule: int, side: int) -> str:
        tree = self.tree_
        column, cut = self.columns_[tree.column[rule]], tree.cut[rule]
        if np.isnan(cut):
            run = slice(tree.first_level[rule], tree.first_level[rule + 1])
            return _membership(column, tree.levels[run][tree.level_sides[run] == side])
        is_below = bool(side == tree.below[rule])
        if column.kind == "boolean":
            return f"{column.title} = {not is_below}"
        if column.is_category:
            return _membership(
                column, np.flatnonzero((np.arange(len(column.levels)) < cut) == is_below)
            )
        if self.cut_midway:
            return f"{column.title} {'<' if is_below else '>='} {quantity(column, cut)}"
        lower = np.nextafter(cut, -np.inf)
        return f"{column.title} {'<=' if is_below else '>'} {quantity(column, lower)}"

    def _left_unprinted(self) -> list[str]:
        more = len(self.tree_) - MOST_NODES_PRINTED
        return [f"... and {more:,} more nodes, which tree_nodes() lists."] if more > 0 else []


def _membership(column: Column, codes: Any) -> str:
    named = ", ".join(str(column.levels[code]) for code in codes[:_MOST_LEVELS_NAMED])
    if len(codes) > _MOST_LEVELS_NAMED:
        named += f" and {len(codes) - _MOST_LEVELS_NAMED:,} more"
    return f"{column.title} {'=' if len(codes) == 1 else 'in'} {named}"


def quantity(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(decode_column(np.array([value]), column)[0]).removesuffix(" 00:00:00")
    # Seven digits, as in R, but never so few that the cut moves past a whole number.
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.15g}"
