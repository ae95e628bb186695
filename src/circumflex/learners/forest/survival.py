"""A survival forest: trees split by log-rank scores, and curves from the rows that share leaves.

A cut's log-rank score statistic (Hothorn and Lausen 2003) ranks cuts as the fall in the scores'
variance does, so these are regression trees. A new row's curve is Kaplan and Meier's, with each
training row weighted by how much of that row's leaves it fills (Hothorn and others 2004).
Under competing risks the scores are those of Gray's (1988) test, and the curve is Aalen and
Johansen's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from circumflex.core import expressing, graph
from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Answer, Row
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.learners.base import SurvivalLearner
from circumflex.learners.forest.estimators import RandomForest
from circumflex.learners.forest.grower import TreeSettings
from circumflex.learners.forest.growth import ForestGrowth, ShuffleLosses, TreeBatch
from circumflex.learners.linear.cox import likelihood_of, require_events
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.stored import Trees
from circumflex.outcomes.kaplan_meier import CENSORED, RiskSets, StepCurve, follow_up, step_widths
from circumflex.outcomes.numbers import Numbers
from circumflex.outcomes.survival import Survival

#: With more distinct times of events, a curve falls only at this many of their quantiles.
_MOST_KNOTS = 250
_ROWS_AT_ONCE = 2048


@storable("survival_trees")
@dataclass(frozen=True, eq=False)
class SurvivalTrees:
    """Trees whose leaves hold their own numbers, from 1, and how each leaf's rows ended.

    Leaf `k` has the `slots` and `shares` from `starts[k]` to `starts[k + 1]`. Slot `2 j - 1` is an
    event at the j-th of the `knots`, and slot `2 j` is censoring from there to the next. If it
    `has_competing` events, a slot for those at each of the knots follows.
    """

    trees: Trees
    knots: Floats
    starts: Array
    slots: Array
    shares: Array
    has_competing: bool = False

    def predict(self, data: Dataset, n_trees: int, skip: Bools | None = None) -> Prediction:
        """By the first `n_trees`, except where `skip[tree, row]`. NaN for a row that has none."""
        outcome, ends = Survival.of(data), self._ends
        means, chances = np.empty(len(data)), np.empty((len(data), len(outcome.times)))
        for first in range(0, len(data), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            skipped = None if skip is None else skip[:, rows]
            leaves = _leaves(self.trees, data.x[rows], n_trees, skipped).T.ravel()
            edges = np.arange(0, len(leaves) + 1, n_trees, dtype=np.int32)
            visits = sparse.csr_array(
                (np.ones(len(leaves), np.float32), leaves, edges), (len(edges) - 1, ends.shape[0])
            )
            curves = self._curves((visits @ ends).toarray().astype(np.float64))
            means[rows], chances[rows] = (
                curves.area(outcome.horizon),
                curves.at(np.array(outcome.times)),
            )
        return Prediction(means, survival=chances)

    def express(self, row: Row) -> Answer:
        outcome, expresser = Survival.of(row.data), TreeExpresser(self.trees, row.values)
        leaves = np.where(self.trees.is_split, 0, self.trees.values).astype(np.intp)
        by_slot = self._ends.T.tocsr()[1:]
        ends = [expresser.sum(by_slot[[at]].toarray()[0, leaves]) for at in range(by_slot.shape[0])]
        n_own = 2 * len(self.knots)
        others = ends[n_own:] or [graph.constant(0)] * len(self.knots)
        leaving = (a + b + c for a, b, c in zip(ends[:n_own:2], ends[1::2], others, strict=False))
        at_risk = list(accumulate(reversed(list(leaving))))[::-1]
        free, spared, heights = graph.constant(1), graph.constant(0), [graph.constant(1)]
        for events, competing, rows in zip(ends[:n_own:2], others, at_risk, strict=True):
            rows = expressing.clip(rows, 1e-300)
            if self.has_competing:
                spared += free * competing / rows
            free = (1 - (events + competing) / rows) * free
            heights.append(free + spared)
        share = graph.linear(heights, step_widths(self.knots, outcome.horizon) / outcome.horizon)
        places = np.searchsorted(self.knots, outcome.times, side="right")
        return row.answer([share, *(heights[at] for at in places)])

    @property
    def _ends(self) -> Any:
        """(leaves, slots)."""
        shape = (len(self.starts) - 1, _n_slots(self.knots, self.has_competing))
        return sparse.csr_array((self.shares, self.slots, self.starts), shape)

    def check_state(self) -> None:
        starts, slots, n_slots = self.starts, self.slots, _n_slots(self.knots, self.has_competing)
        require(starts.ndim == slots.ndim == 1 and slots.shape == self.shares.shape, "the leaves")
        require(starts[0] == 0 and starts[-1] == len(slots), "the leaves")
        require((np.diff(starts) >= 0).all(), "the leaves")
        require(slots.min() >= 0 and slots.max() < n_slots, "the leaves' times")
        is_leaf = self.trees.columns < 0
        numbered = np.array_equal(self.trees.values[is_leaf], np.arange(1, len(starts) - 1))
        require(numbered and not self.trees.jumps[is_leaf].any(), "the leaves' numbers")

    def _curves(self, ends: Floats) -> StepCurve:
        ends, competing = np.hsplit(ends, [2 * len(self.knots) + 1])
        if self.has_competing:
            ends[:, 1::2] += competing
        at_risk = ends[:, ::-1].cumsum(axis=1)[:, ::-1]
        divisors = np.maximum(at_risk[:, 1::2], 1e-300)
        heights = np.cumprod(1 - ends[:, 1::2] / divisors, axis=1)
        if self.has_competing:
            free_before = np.hstack([np.ones((len(ends), 1)), heights[:, :-1]])
            heights = np.minimum(heights + (free_before * competing / divisors).cumsum(axis=1), 1)
        return StepCurve(self.knots, np.where(at_risk[:, :1] > 0, heights, np.nan))


class SurvivalGrowth:
    """The trees that some rows, settings and a seed give."""

    def __init__(self, data: Dataset, settings: TreeSettings, options: FitOptions) -> None:
        require_events(data)
        self.data, sets = data, RiskSets.of(data.y, data.weights)
        ends = follow_up(data.y)
        self.has_competing = bool(ends.competing.any())
        scores = ends.event - sets.cumulative_hazard(ends.time)
        if self.has_competing:
            scores = likelihood_of(data).evaluate(np.zeros(len(data)))[1]
        self.scored = replace(data, y=scores, outcome=Numbers())
        self.regression = ForestGrowth(self.scored, settings, options)
        self.knots = _knots(sets)

    def trees(self, batches: Iterator[TreeBatch]) -> SurvivalTrees:
        slots, copies = self._slots(), self._copies()
        n_slots = _n_slots(self.knots, self.has_competing)
        parts, tables, n_leaves = [], [sparse.csr_array((1, n_slots))], 0
        for batch in batches:
            is_leaf = batch.trees.columns < 0
            numbered = replace(batch.trees, values=batch.trees.values.copy())
            numbered.values[is_leaf] = np.arange(size := int(is_leaf.sum()))
            leaves = _leaves(numbered, self.data.x, len(numbered), ~batch.in_bag)[batch.in_bag]
            rows = batch.in_bag.nonzero()[1]
            shares = copies[rows] / np.bincount(leaves, copies[rows])[leaves]
            cells = shares.astype(np.float32), (leaves, slots[rows])
            tables.append(sparse.csr_array(cells, (size, n_slots)))
            numbered.values[is_leaf] += n_leaves + 1
            parts.append(numbered)
            n_leaves += size
        ends = sparse.vstack(tables, format="csr", dtype=np.float32)
        stored = ends.indptr, ends.indices, ends.data
        return SurvivalTrees(Trees.join(parts), self.knots, *stored, self.has_competing)

    def predict(self, test: Dataset | None, sizes: Sequence[int]) -> Prediction:
        """What a forest of each size predicts for `test`, or else out of bag."""
        if test is not None:
            trees = self.trees(self.regression.batches(max(sizes)))
            return Prediction.stack([trees.predict(test, size) for size in sizes])
        batches = list(self.regression.batches(max(sizes)))
        trees, in_bag = self.trees(iter(batches)), np.vstack([each.in_bag for each in batches])
        if in_bag[: min(sizes)].all(axis=0).any():
            note("Some rows were drawn by every tree. Raise n_trees to predict them.")
        return Prediction.stack([trees.predict(self.data, size, in_bag) for size in sizes])

    def _slots(self) -> Array:
        """A row that is censored between two knots is at risk up to the nearer."""
        ends = follow_up(self.data.y)
        time, events = ends.time, ends.status != CENSORED
        times = np.unique(time[events])
        ranks = np.searchsorted(times, self.knots, side="right")
        halfway = (ranks + np.append(0, ranks[:-1])) / 2
        censored = np.searchsorted(halfway, np.searchsorted(times, time, side="right"), "right")
        failed = np.searchsorted(self.knots, time).clip(max=len(self.knots) - 1)
        slots = np.where(ends.competing, 2 * len(self.knots) + 1 + failed, 2 * failed + 1)
        return np.where(events, slots, 2 * censored).astype(np.int32)

    def _copies(self) -> Floats:
        """How often each row is expected in a bootstrap sample that has it."""
        weights = self.data.weights_or_ones
        rates = weights / weights[weights > 0].mean()
        owner = np.unique(
            np.arange(len(rates)) if self.data.rows is None else self.data.rows, return_inverse=True
        )[1]
        drawn = -np.expm1(-np.bincount(owner, rates))[owner]
        return np.asarray(rates / np.maximum(drawn, 1e-300))


@storable("survival_forest")
class SurvivalForest(SurvivalLearner, RandomForest):
    """A random forest for a time to an event.

    >>> y = [[time, 1] for time in range(1, 41)]
    >>> early, late = SurvivalForest(50).fit([row[:1] for row in y], y).predict([[5], [35]])
    >>> bool(early < 15 < 25 < late)
    True
    """

    forest_: SurvivalTrees
    n_events_: int

    def growth(self, data: Dataset, options: FitOptions) -> SurvivalGrowth:
        return SurvivalGrowth(data, self._settings(data), options)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        growth = self.growth(data, options)
        losses = ShuffleLosses(growth.scored, self.n_trees, options.seed)

        def with_losses_counted() -> Iterator[TreeBatch]:
            for batch in growth.regression.batches(self.n_trees):
                losses.add(batch.trees, batch.in_bag)
                yield batch

        self.forest_, settings = growth.trees(with_losses_counted()), growth.regression.settings
        self.shuffle_loss_ = losses.by_column()
        self.mtry_, self.min_node_size_ = settings.mtry, settings.min_node_size
        self.n_rows_, self.n_events_ = len(data), int(follow_up(data.y).event.sum())

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.forest_.predict(data, len(self.forest_.trees))

    def express(self, row: Row) -> Answer:
        return self.forest_.express(row)

    def describe(self) -> str:
        rule = self.split_rule or "logrank"
        return self._summary({"Events": f"{self.n_events_:,}"}, {"Split rule": rule})

    def check_state(self) -> None:
        require(self.n_features_in_ == len(self.columns_), "the number of columns")
        self.forest_.trees.check_sums(self.n_features_in_, 1)


def _n_slots(knots: Floats, has_competing: bool) -> int:
    return (2 + has_competing) * len(knots) + 1


def _knots(sets: RiskSets) -> Floats:
    places = np.linspace(0, len(sets.times) - 1, min(len(sets.times), _MOST_KNOTS))
    return sets.times[places.round().astype(np.intp)]


def _leaves(trees: Trees, x: Floats, n_trees: int, skip: Bools | None) -> Ints:
    """The number in the leaf that each row reaches, as (trees, rows); 0 where it is skipped."""
    ends = trees.leaves(x, 0, n_trees, skip)
    return np.where(ends < 0, 0, trees.values[ends]).astype(np.int32)
