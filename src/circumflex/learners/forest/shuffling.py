"""Breiman's (2001) importance: how much worse trees predict their out-of-bag rows after a shuffle.

The decrease in impurity is counted on the rows that chose each split, so it favours a predictor
for its many levels or values alone. This measure is near zero for any predictor that is noise.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import kernel_with
from circumflex.learners.forest.trees import Trees

# A sample of each tree's rows is enough to rank predictors, and costs little beside growing it.
_ROWS_IN_ALL, _LEAST_ROWS_PER_TREE = 100_000, 200


class ShuffleLosses:
    """The running rise in squared error, or in the Brier score, for each predictor."""

    def __init__(self, data: Dataset, n_trees: int, seed: int) -> None:
        self.x, self.y = np.require(data.x, np.float64, ["C", "W"]), data.y.astype(np.float64)
        self.weights, self.classifies = data.weights_or_ones, bool(data.outcome.classes)
        # The indicators of one category are shuffled together.
        numbers: dict[Any, int] = {}
        keys = (
            column.name if column.blended else column.sources or column.name
            for column in data.columns
        )
        self.owners = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        self.rises, self.weight = np.zeros(len(numbers)), 0.0
        self.most_rows = max(_LEAST_ROWS_PER_TREE, _ROWS_IN_ALL // n_trees)
        self.rng = np.random.default_rng(seed)

    def add(self, trees: Trees, in_bag: Bools) -> None:
        last_row = np.empty(len(self.rises), np.int64)
        for tree, drawn in enumerate(in_bag):
            unseen = np.flatnonzero(~drawn & (self.weights > 0))
            rows = self.rng.choice(unseen, min(len(unseen), self.most_rows), replace=False)
            root, weights = trees.starts[tree], self.weights[rows].astype(np.float64)
            nodes = (trees.columns[root:], trees.jumps[root:], trees.values[root:])
            last_row[:] = -1
            _add_rises(
                nodes,
                self.x,
                self.y,
                self.classifies,
                rows,
                weights,
                self.owners,
                last_row,
                self.rises,
            )
            self.weight += weights.sum()

    def by_column(self) -> Floats | None:
        """Each predictor's mean rise, shared among its columns. None if no row was out of bag."""
        if not self.weight:
            return None
        shared: Floats = (self.rises / np.bincount(self.owners))[self.owners] / self.weight
        return shared


@kernel_with(allocates=False)
def _add_rises(
    nodes: tuple[Array, Array, Floats],
    x: Floats,
    y: Floats,
    classifies: bool,
    rows: Ints,
    weights: Floats,
    owners: Ints,
    last_row: Ints,
    rises: Floats,
) -> None:
    """Each row borrows the one before's cells, for each predictor that its own path asks about."""
    columns, jumps, values = nodes
    for i in range(len(rows)):
        row, lender = rows[i], rows[i - 1]
        # The first descent borrows nothing.
        start, borrowed, own_loss = 0, -1, 0.0
        while True:
            at = start
            while columns[at] >= 0:
                source = lender if owners[columns[at]] == borrowed else row
                at += jumps[at] + (x[source, columns[at]] > values[at])
            loss = (values[at] - y[row]) * (values[at] - y[row])
            if classifies:
                loss = values[at] * (values[at] - 2 * (-1 - columns[at] == y[row]))
                while jumps[at]:
                    at += jumps[at]
                    loss += values[at] * (values[at] - 2 * (-1 - columns[at] == y[row]))
            if borrowed < 0:
                own_loss = loss
            else:
                rises[borrowed] += weights[i] * (loss - own_loss)
            while columns[start] >= 0 and last_row[owners[columns[start]]] == i:
                start += jumps[start] + (x[row, columns[start]] > values[start])
            if columns[start] < 0:
                break
            borrowed = owners[columns[start]]
            last_row[borrowed] = i
