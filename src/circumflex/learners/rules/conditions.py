"""The conditions of a set of rules: reading them off a tree, matching rows, and wording them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.graph import Expression
from circumflex.core.state import require, require_array, storable
from circumflex.learners.compiled import kernel
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.trees.stored import offsets
from circumflex.learners.trees.tree import Tree, first_above, quantity

#: What each condition that a row fails adds to its tally, beside the condition's own number.
ONE_FAILURE = 1 << 32


@storable("rule_conditions")
@dataclass(frozen=True, eq=False)
class Conditions:
    """Rule `i` has the conditions from `first[i]` up to `first[i + 1]`, and needs them all.

    A condition holds where its `column` is at least its `cut`, if it is `above`, and else where
    the column is under it. A missing value meets no condition.
    """

    first: Ints
    column: Ints
    cut: Floats
    above: Bools

    def __len__(self) -> int:
        return len(self.first) - 1

    @classmethod
    def of_leaves(cls, tree: Tree, child: Ints) -> tuple[Conditions, Ints]:
        """A rule for each leaf of the tree that `child` describes, and those leaves."""
        columns = tree.nodes.columns.astype(np.int64)
        leaves, first, nodes, above = _paths(child, columns)
        return cls(first, columns[nodes], first_above(tree.nodes.values[nodes]), above), leaves

    @property
    def arrays(self) -> tuple[Ints, Ints, Floats, Bools]:
        """The fields, as kernels take them."""
        return self.first, self.column, self.cut, self.above

    def keep(self, conditions: Bools) -> Conditions:
        """The same rules, with only some of their conditions."""
        first = offsets(conditions)[self.first]
        return self._only(first, conditions)

    def select(self, rules: Bools) -> Conditions:
        """Some of the rules."""
        lengths = self.first[1:] - self.first[:-1]
        conditions = rules.repeat(lengths)
        return self._only(offsets(lengths[rules]), conditions)

    def _only(self, first: Ints, kept: Bools) -> Conditions:
        return Conditions(first, self.column[kept], self.cut[kept], self.above[kept])

    def match(self, by_column: Floats) -> tuple[Ints, Ints]:
        """Where each rule's rows start in a list, and that list. `by_column` is (columns, rows)."""
        return _match(*self.arrays, by_column)

    def express(self, x: Sequence[Expression]) -> list[Expression]:
        """The test of each rule."""
        tests = [
            x[column] >= cut if above else x[column] < cut
            for column, cut, above in zip(*self.arrays[1:], strict=True)
        ]
        return [graph.all_of(tests[start:stop]) for start, stop in pairwise(self.first)]

    def spell(self, rule: int, columns: Sequence[Column], is_flag: Bools) -> list[str]:
        """A rule's conditions in words."""
        run = slice(self.first[rule], self.first[rule + 1])
        return [
            spell_condition(columns[column], cut, above, is_flag[column])
            for column, cut, above in zip(*(each[run] for each in self.arrays[1:]), strict=True)
        ]

    def check_state(self) -> None:
        first = self.first
        require_array(first, np.int64, (None,), "the rules' order")
        require(len(first) and first[0] == 0 and (np.diff(first) >= 0).all(), "the rules' order")
        for each, dtype in zip(self.arrays[1:], (np.int64, np.float64, np.bool_), strict=True):
            require_array(each, dtype, (first[-1],), "the rules' conditions")

    def fits(self, n_columns: int) -> bool:
        return bool(((self.column >= 0) & (self.column < n_columns)).all())


def distinct_weighted_rows(data: Dataset) -> Dataset:
    """Each row that has weight, once. Weights count its copies, and average 1 over the copies."""
    data, copies = with_weight(data).distinct()
    weights = data.weights_or_ones * copies
    weights = weights * (copies.sum() / weights.sum())
    return replace(data, weights=weights, rows=None, together=data.units)


def by_column(x: Floats) -> Floats:
    """A matrix as (columns, rows), which is how the kernels of rules read it."""
    return np.array(x.T, order="C")


def indicator_columns(x: Floats) -> Bools:
    """Which columns hold nothing but 0 and 1, as indicators do."""
    return np.asarray(((x == 0) | (x == 1) | np.isnan(x)).all(axis=0))


def spell_condition(column: Column, cut: float, above: bool, is_flag: bool) -> str:
    """An indicator, which is labelled "column: level", reads as "column is level"."""
    if is_flag and column.label.count(": ") == 1:
        return column.label.replace(": ", " is " if above else " is not ")
    if is_flag:
        return f"{column.name} = {bool(above) if column.kind == 'boolean' else int(above)}"
    return f"{column.name} {'>=' if above else '<'} {quantity(column, cut)}"


@kernel
def _paths(child: Ints, column: Ints) -> tuple[Ints, Ints, Ints, Bools]:
    """The leaves, and for each the nodes above it and the side taken at each.

    A split is left out where a deeper one bounds the same column from the same side.
    """
    parent, depth = np.zeros(len(child), np.int64), np.zeros(len(child), np.int64)
    leaves = np.empty(len(child), np.int64)
    n_leaves = room = 0
    for node in range(len(child)):
        if node and not depth[node]:
            continue
        if child[node]:
            for each in range(child[node], child[node] + 2):
                parent[each], depth[each] = node, depth[node] + 1
        else:
            leaves[n_leaves] = node
            n_leaves, room = n_leaves + 1, room + depth[node]
    first, nodes = np.zeros(n_leaves + 1, np.int64), np.empty(room, np.int64)
    above, end = np.empty(room, np.bool_), 0
    for rule in range(n_leaves):
        node = leaves[rule]
        while node:
            side, node, is_new = node != child[parent[node]], parent[node], True
            for other in range(first[rule], end):
                same = column[nodes[other]] == column[node]
                is_new &= not (same and above[other] == side)
            nodes[end], above[end] = node, side
            end += is_new
        first[rule + 1] = end
        for low in range(first[rule], (first[rule] + end) // 2):
            high = first[rule] + end - 1 - low
            nodes[low], nodes[high] = nodes[high], nodes[low]
            above[low], above[high] = above[high], above[low]
    return leaves[:n_leaves], first, nodes[:end], above[:end]


@kernel
def _match(first: Ints, column: Ints, cut: Floats, above: Bools, x: Floats) -> tuple[Ints, Ints]:
    n_rows = x.shape[1]
    starts, rows = np.zeros(len(first), np.int64), np.empty(4 * n_rows, np.int64)
    holds, end = np.empty(n_rows, np.bool_), 0
    for rule in range(len(first) - 1):
        if end + n_rows > len(rows):
            filled, rows = rows, np.empty(2 * len(rows), np.int64)
            for i in range(end):
                rows[i] = filled[i]
        for row in range(n_rows):
            holds[row] = True
        for at in range(first[rule], first[rule + 1]):
            values, bound, is_above = x[column[at]], cut[at], above[at]
            for row in range(n_rows):
                holds[row] &= values[row] >= bound if is_above else values[row] < bound
        for row in range(n_rows):
            rows[end] = row
            end += holds[row]
        starts[rule + 1] = end
    return starts, rows[:end]


@kernel
def count_failures(
    values: Floats, cut: float, above: bool, sign: np.int64, at: int, failures: Ints
) -> None:
    """Add the condition `at` to a rule's tally of each row, or with a `sign` of -1 take it out.

    A tally is 0 for a row that the rule covers, and `ONE_FAILURE + at` if it fails only `at`.
    """
    step = sign * (ONE_FAILURE + at)
    for row in range(len(values)):
        failures[row] += 0 if (values[row] >= cut if above else values[row] < cut) else step
