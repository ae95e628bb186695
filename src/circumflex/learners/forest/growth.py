"""Growing a forest a batch of trees at a time, so that only those who need the trees keep them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.threads import in_threads
from circumflex.learners.forest.grower import grow_trees
from circumflex.learners.forest.layout import Rules, lay_out, make_scratch
from circumflex.learners.forest.trees import Trees

# Batches are sized by the data alone: sums over them must not depend on the threads.
_CELLS_PER_BATCH = 1_000_000
_TREES_PER_BATCH = 125


class Batch(NamedTuple):
    trees: Trees
    #: Whether each tree drew each training row, or a copy of it.
    in_bag: Bools
    #: Each column's total decrease in impurity.
    gains: Floats


class Growth:
    """The trees that some rows, rules and a seed give. Tree `i` is the same in any forest size."""

    def __init__(self, data: Dataset, rules: Rules, options: FitOptions) -> None:
        self.data, self.rules, self.options = data, rules, options
        labels = np.arange(len(data)) if data.rows is None else data.rows
        _, first, self._distinct = np.unique(labels, return_index=True, return_inverse=True)
        odds = np.bincount(self._distinct, data.weights_or_ones)
        self._drawable = odds > 0
        if not self._drawable.any():
            raise CircumflexError("Every weight is zero. Give some row a positive weight.")
        kept = first[self._drawable]
        self._table = lay_out(
            data.x if np.array_equal(kept, np.arange(len(data))) else data.x[kept],
            data.y[kept],
            data.outcome.n_classes,
            odds[self._drawable].astype(np.float64),
            int(np.count_nonzero(data.weights_or_ones)),
            ranked=not rules.random_cuts,
        )

    def batches(self, n_trees: int) -> Iterator[Batch]:
        """The first `n_trees` trees, in order."""
        seeds = np.random.SeedSequence(self.options.seed).generate_state(n_trees, np.uint64)
        cells = len(self._table.y) * (self.rules.mtry + 2)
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

    def _grow(self, seeds: Array) -> Batch:
        n_rows = len(self._table.y)
        room = 2 * n_rows * len(seeds)
        nodes = (np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
        starts = np.zeros(len(seeds) + 1, np.int64)
        in_bag = np.empty((len(seeds), n_rows), np.bool_)
        gains = np.zeros(self.data.n_columns)
        work = make_scratch(self._table, self.rules)
        grow_trees(self._table, self.rules, work, seeds, nodes, starts, in_bag, gains)
        place = np.cumsum(self._drawable)[self._distinct] - 1
        in_bag = in_bag.take(place, axis=1) & self._drawable[self._distinct]
        used: list[Array] = [part[: starts[-1]].copy() for part in nodes]
        return Batch(Trees(starts, *used), in_bag, gains)


class Votes:
    """The running total of what trees say about some rows."""

    def __init__(self, data: Dataset, outcome: Outcome) -> None:
        self.x, self.outcome = data.x, outcome
        self.totals = np.zeros((len(data), max(outcome.n_classes, 1)))
        self.voters = np.zeros(len(data), np.int64)

    def add(self, trees: Trees, first: int, stop: int, in_bag: Bools | None = None) -> None:
        self.voters += stop - first
        if in_bag is None:
            trees.add_leaves(self.x, self.totals, first, stop)
        else:
            trees.add_leaves(self.x, self.totals, first, stop, in_bag)
            self.voters -= in_bag[first:stop].sum(axis=0)

    def prediction(self) -> Prediction:
        """The mean of the votes; NaN for a row that has none."""
        means = self.totals / np.where(self.voters > 0, self.voters, np.nan)[:, None]
        if not self.outcome.classes:
            return Prediction(means[:, 0])
        if self.voters.all():
            return Prediction.from_probabilities(means)
        return Prediction(np.where(self.voters > 0, means.argmax(axis=1), np.nan), means)
