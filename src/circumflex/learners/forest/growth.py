"""Growing a forest a batch of trees at a time, so that only those who need the trees keep them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.running import in_threads, note, stop_if_cancelled
from circumflex.learners.compiled import kernel_with
from circumflex.learners.forest.grower import TrainingCells, TreeSettings, grow_trees, make_scratch
from circumflex.learners.trees.stored import Trees

# Batches are sized by the data alone: sums over them must not depend on the threads.
_CELLS_PER_BATCH = 1_000_000
_TREES_PER_BATCH = 125

# A sample of each tree's rows is enough to rank predictors, and costs little beside growing it.
_ROWS_IN_ALL, _LEAST_ROWS_PER_TREE = 100_000, 200

# Past this many rows, a node's rows lie far apart, so each row's cells are kept together.
_TALL_ROWS = 30_000


class TreeBatch(NamedTuple):
    trees: Trees
    #: Whether each tree drew each training row, or a copy of it.
    in_bag: Bools
    #: Each column's total decrease in impurity.
    gains: Floats


class ForestGrowth:
    """The trees that some rows, settings and a seed give. Tree `i` is the same at any size."""

    def __init__(self, data: Dataset, settings: TreeSettings, options: FitOptions) -> None:
        self.data, self.settings, self.options = data, settings, options
        labels = np.arange(len(data)) if data.rows is None else data.rows
        _, first, self._distinct = np.unique(labels, return_index=True, return_inverse=True)
        odds = np.bincount(self._distinct, data.weights_or_ones)
        self._drawable = odds > 0
        if not self._drawable.any():
            raise CircumflexError("Every weight is zero. Give some row a positive weight.")
        kept = first[self._drawable]
        self._table = _lay_out(
            data.x if np.array_equal(kept, np.arange(len(data))) else data.x[kept],
            data.y[kept],
            data.outcome.n_classes,
            odds[self._drawable].astype(np.float64),
            int(np.count_nonzero(data.weights_or_ones)),
            ranked=not settings.random_cuts,
        )

    def batches(self, n_trees: int) -> Iterator[TreeBatch]:
        """The first `n_trees` trees, in order."""
        seeds = np.random.SeedSequence(self.options.seed).generate_state(n_trees, np.uint64)
        cells = len(self._table.y) * (self.settings.mtry + 2)
        size = int(np.clip(_CELLS_PER_BATCH // cells, 1, _TREES_PER_BATCH))
        groups = [seeds[first : first + size] for first in range(0, n_trees, size)]
        if self.options.threads <= 1:
            for group in groups:
                stop_if_cancelled()
                yield self._grow(group)
        else:
            tasks = (functools.partial(self._grow, group) for group in groups)
            yield from in_threads(tasks, self.options.threads)

    def predict(self, test: Dataset | None, sizes: Sequence[int]) -> Prediction:
        """What a forest of each size predicts for `test`, or else out of bag."""
        votes = Votes(self.data if test is None else test, self.data.outcome)
        answers, grown = {}, 0
        for batch in self.batches(max(sizes)):
            inside = {size - grown for size in sizes if 0 < size - grown < len(batch.trees)}
            first = 0
            for stop in [*sorted(inside), len(batch.trees)]:
                votes.add(batch.trees, first, stop, batch.in_bag if test is None else None)
                if grown + stop in sizes:
                    answers[grown + stop] = votes.prediction()
                    if not votes.voters.all():
                        note("Some rows were drawn by every tree. Raise n_trees to predict them.")
                first = stop
            grown += len(batch.trees)
        return Prediction.stack([answers[size] for size in sizes])

    def _grow(self, seeds: Array) -> TreeBatch:
        n_rows = len(self._table.y)
        room = 2 * n_rows * len(seeds)
        nodes = (np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
        starts = np.zeros(len(seeds) + 1, np.int64)
        in_bag = np.empty((len(seeds), n_rows), np.bool_)
        gains = np.zeros(self.data.n_columns)
        work = make_scratch(self._table)
        grow_trees(self._table, self.settings, *work, seeds, nodes, starts, in_bag, gains)
        place = np.cumsum(self._drawable)[self._distinct] - 1
        in_bag = in_bag.take(place, axis=1) & self._drawable[self._distinct]
        used: list[Array] = [part[: starts[-1]].copy() for part in nodes]
        columns, jumps, values = used
        return TreeBatch(Trees(starts[:-1], columns, jumps, values), in_bag, gains)


class Votes:
    """The running total of what trees say about some rows."""

    def __init__(self, data: Dataset, outcome: Outcome) -> None:
        self.x, self.outcome = data.x, outcome
        self.totals = np.zeros((len(data), max(outcome.n_classes, 1)))
        self.voters = np.zeros(len(data), np.int64)

    def add(self, trees: Trees, first: int, stop: int, in_bag: Bools | None = None) -> None:
        """Count the trees from `first` up to `stop`, but not for the rows that they drew."""
        trees.add_leaves(self.x, self.totals, first, stop, in_bag)
        self.voters += stop - first
        if in_bag is not None:
            self.voters -= in_bag[first:stop].sum(axis=0)

    def prediction(self) -> Prediction:
        """The mean of the votes; NaN for a row that has none."""
        means = self.totals / np.where(self.voters > 0, self.voters, np.nan)[:, None]
        if not self.outcome.classes:
            return Prediction(means[:, 0])
        if self.voters.all():
            return Prediction.from_probabilities(means)
        return Prediction(np.where(self.voters > 0, means.argmax(axis=1), np.nan), means)


class ShuffleLosses:
    """Breiman's (2001) importance: how much worse trees predict out of bag after a shuffle.

    It is the rise in squared error, or in the Brier score. The decrease in impurity is counted on
    the rows that chose each split, so it favours a predictor for its many levels or values alone.
    This measure is near zero for any predictor that is noise.
    """

    def __init__(self, data: Dataset, n_trees: int, seed: int) -> None:
        self.x, self.y = np.require(data.x, np.float64, ["C", "W"]), data.y.astype(np.float64)
        self.weights, self.classifies = data.weights_or_ones, bool(data.outcome.classes)
        # The indicators of one category are shuffled together.
        numbers: dict[Any, int] = {}
        keys = (
            column.name if column.mixed else column.sources or column.name
            for column in data.columns
        )
        self.owners = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        self.rises, self.weight = np.zeros(len(numbers)), 0.0
        self.most_rows = max(_LEAST_ROWS_PER_TREE, _ROWS_IN_ALL // n_trees)
        self.rng = np.random.default_rng(seed)
        # An out-of-bag row is not new to a tree that has seen its group, or its future.
        self.rows_are_independent = data.kept_whole is None and data.time is None

    def add(self, trees: Trees, in_bag: Bools) -> None:
        if not self.rows_are_independent:
            return
        last_row = np.empty(len(self.rises), np.int64)
        for tree, drawn in enumerate(in_bag):
            unseen = np.flatnonzero(~drawn & (self.weights > 0))
            rows = self.rng.choice(unseen, min(len(unseen), self.most_rows), replace=False)
            root, weights = trees.roots[tree], self.weights[rows].astype(np.float64)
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
    """Each row borrows the one before's cells, for each predictor that its own path asks about.

    `last_row` says which row last borrowed each predictor. It descends by itself, and not through
    `Trees`, because each borrowing starts from the first split that it can change.
    """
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


def _lay_out(
    x: Floats, y: Array, n_classes: int, odds: Floats, n_draws: int, ranked: bool
) -> TrainingCells:
    """Prepare rows that a bootstrap draws `n_draws` times, in proportion to `odds`."""
    n_rows, n_columns = x.shape
    tall = n_rows > _TALL_ROWS
    values = x if tall else np.ascontiguousarray(x.T)
    ranks = np.empty(values.shape if ranked else 0, np.uint32)
    n_ranks = np.zeros(n_columns, np.int64)
    if ranked:
        by_column, ranks_by_column = (values.T, ranks.T) if tall else (values, ranks)
        step = max(1, 1_000_000 // n_rows)
        for first in range(0, n_columns, step):
            some = slice(first, first + step)
            ranks_by_column[some], n_ranks[some] = _rank(np.ascontiguousarray(by_column[some]))
    chances = np.cumsum(odds / odds.max())
    chances *= n_rows / chances[-1]
    chances[-1] = np.inf
    guide = np.searchsorted(chances, np.arange(n_rows), side="right")
    steps = (n_columns, 1) if tall else (1, n_rows)
    return TrainingCells(
        np.require(values.ravel(), np.float64, "W"),
        ranks.ravel(),
        n_ranks,
        steps,
        y.astype(np.float64),
        n_classes,
        chances,
        guide,
        n_draws,
    )


def _rank(columns: Floats) -> tuple[Array, Array]:
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    ascending = np.zeros(columns.shape, np.uint32)
    np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1, out=ascending[:, 1:])
    ranks = np.empty_like(ascending)
    np.put_along_axis(ranks, order, ascending, axis=1)
    return ranks, ascending[:, -1] + 1
