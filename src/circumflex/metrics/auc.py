"""The areas under the ROC and precision-recall curves, and the uncertainty of the first."""

import math
from functools import cached_property

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks, dense_ranks
from circumflex.metrics.inference import Estimate
from circumflex.metrics.predicted_rows import ScoredRows
from circumflex.resampling.drawing import bootstrap_counts

_GROUP_RESAMPLES = 1000
_BLOCK_CELLS = 2**21


class Ranking:
    """Each candidate's rows from the highest score down, sorted once for any weightings.

    `scores` is (candidates, rows) and `events` is (rows,). Methods take `weights` of shape
    (rows, weightings) and answer (weightings, candidates), NaN where a class has no weight.
    """

    def __init__(self, scores: Floats, events: Bools) -> None:
        self._events = events
        self._order = np.argsort(-scores, axis=1)
        self._is_event = events[self._order]
        ranked = np.take_along_axis(scores, self._order, axis=1)
        edges = np.ones((len(scores), scores.shape[1] + 1), dtype=bool)
        np.not_equal(ranked[:, 1:], ranked[:, :-1], out=edges[:, 1:-1])
        # Runs of tied scores are found in the flattened rows, for all candidates at once.
        self._event_places = np.flatnonzero(self._is_event)
        self._run_edges = np.append(np.flatnonzero(edges[:, :-1]), scores.size)
        self._run_of_event = np.cumsum(edges[:, :-1])[self._event_places] - 1
        self._events_before = np.concatenate([[0], np.cumsum(self._is_event)])

    def roc_area(self, weights: Floats) -> Floats:
        """The chance that an event outranks another row, with a tie counted as half."""
        others = _running_totals(weights, self._other_rows)
        ahead = others[self._others_up_to(0)]
        ahead += others[self._others_up_to(1)]
        lost = np.einsum("ceb,ceb->bc", weights[self._event_rows], ahead) / 2
        return np.asarray(np.clip(1 - lost / self._pairs(weights), 0, 1))

    def average_precision(self, weights: Floats) -> Floats:
        """The mean, over the events, of the precision at each one's own score."""
        events_through = self._events_before[self._run_edges[self._run_of_event + 1]]
        found = _running_totals(weights, self._event_rows)[self._padded(events_through)]
        flagged = found + _running_totals(weights, self._other_rows)[self._others_up_to(1)]
        precision = np.divide(found, flagged, out=found, where=flagged > 0)
        total = np.einsum("ceb,ceb->bc", weights[self._event_rows], precision)
        defined = self._pairs(weights) > 0
        return np.where(defined, total / (self._events @ weights)[:, np.newaxis], np.nan)

    @cached_property
    def _event_rows(self) -> Ints:
        return self._order.ravel()[self._event_places].reshape(len(self._order), -1)

    @cached_property
    def _other_rows(self) -> Ints:
        places = np.flatnonzero(~self._is_event)
        return self._order.ravel()[places].reshape(len(self._order), -1)

    def _others_up_to(self, side: int) -> Ints:
        """For each event, the other rows before the start (0) or end (1) of its run of ties."""
        edge = self._run_edges[self._run_of_event + side]
        return self._padded(edge - self._events_before[edge])

    def _padded(self, counts: Array) -> Ints:
        """Flat counts as places in running totals, which have a leading zero per candidate."""
        candidates = len(self._order)
        places: Ints = counts.reshape(candidates, -1) + np.arange(candidates)[:, np.newaxis]
        return places

    def _pairs(self, weights: Floats) -> Floats:
        pairs = (self._events @ weights) * (~self._events @ weights)
        return np.where(pairs > 0, pairs, np.nan)[:, np.newaxis]


def area_under_roc(rows: ScoredRows) -> float:
    return float(np.average(_placements(rows)[rows.events], weights=rows.weights[rows.events]))


def estimate_auc(rows: ScoredRows, minus: ScoredRows | None = None, seed: int = 0) -> Estimate:
    """The AUC of `rows`, or its lead over that of another score of the same rows.

    The error is that of DeLong, DeLong and Clarke-Pearson (1988). Rows of one group are not
    independent, so with groups it comes from a bootstrap of whole groups.
    """
    placements = _placements(rows) if minus is None else _placements(rows) - _placements(minus)
    value = float(np.average(placements[rows.events], weights=rows.weights[rows.events]))
    if rows.groups is None:
        variance = sum(
            _variance_of_mean(placements[side] - value, rows.weights[side])
            for side in (rows.events, ~rows.events)
        )
        return Estimate(value, math.sqrt(variance), math.inf)
    distinct, groups = np.unique(rows.groups, return_inverse=True)
    if len(distinct) < 2:
        return Estimate(value, math.nan, math.inf)
    areas = _group_bootstrap(rows, groups, seed)
    if minus is not None:
        areas -= _group_bootstrap(minus, groups, seed)
    # The bootstrap's variance is too small by (groups - 1) / groups.
    variance = float(np.nanvar(areas, ddof=1)) * len(distinct) / (len(distinct) - 1)
    return Estimate(value, math.sqrt(variance), len(distinct) - 1)


def _running_totals(weights: Floats, rows: Ints) -> Floats:
    totals = np.zeros((len(rows), rows.shape[1] + 1, weights.shape[1]))
    np.cumsum(weights[rows], axis=1, out=totals[:, 1:])
    return totals.reshape(-1, weights.shape[1])


def _placements(rows: ScoredRows) -> Floats:
    """For each row, the share of its pairs with the other class that are in the right order."""
    places = dense_ranks(rows.score)

    def share_below(weights: Floats) -> Floats:
        tied = np.bincount(places, weights)
        through = np.cumsum(tied)
        below: Floats = ((through - tied / 2) / through[-1])[places]
        return below

    return np.where(
        rows.events,
        share_below(rows.weights * ~rows.events),
        1 - share_below(rows.weights * rows.events),
    )


def _variance_of_mean(deviations: Floats, weights: Floats) -> float:
    n_rows = int(np.count_nonzero(weights))
    if n_rows < 2:
        return math.nan
    return float(((weights / weights.sum() * deviations) ** 2).sum() * n_rows / (n_rows - 1))


def _group_bootstrap(rows: ScoredRows, groups: Ints, seed: int) -> Floats:
    rng, ranking = np.random.default_rng(seed), Ranking(rows.score[np.newaxis], rows.events)
    areas = np.empty(_GROUP_RESAMPLES)
    for some in blocks(len(areas), len(rows), _BLOCK_CELLS):
        copies = bootstrap_counts(int(groups.max()) + 1, len(areas[some]), rng)
        areas[some] = ranking.roc_area(copies.T[groups] * rows.weights[:, np.newaxis])[:, 0]
    return areas
