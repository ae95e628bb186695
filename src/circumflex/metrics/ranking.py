"""Scores that depend only on the order of the rows: the areas under the ROC and PR curves."""

from functools import cached_property

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints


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


def _running_totals(weights: Floats, rows: Ints) -> Floats:
    totals = np.zeros((len(rows), rows.shape[1] + 1, weights.shape[1]))
    np.cumsum(weights[rows], axis=1, out=totals[:, 1:])
    return totals.reshape(-1, weights.shape[1])
