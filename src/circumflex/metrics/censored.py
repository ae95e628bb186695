"""Scores of a censored time to an event, for many candidates under many weightings.

The Brier score (Graf and others 1999) and the AUC (Uno and others 2007) at a time count each row
whose fate by then is known, weighted by the inverse of its chance of not having been censored. That
chance is the Kaplan-Meier curve of the censoring among the rows being scored. With late entry it
is also the chance of having entered (Geskus 2011), so cutting a row's follow-up in two changes no
score. A row that had a competing event is known never to have the event.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.errors import CircumflexError, keyword
from circumflex.metrics.auc import Ranking
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.outcomes.kaplan_meier import CENSORED, follow_up
from circumflex.outcomes.survival import Survival, spell_time

if TYPE_CHECKING:
    from circumflex.metrics.built_in import Tally

_CELLS_AT_ONCE = 2**18
_ROWS_PER_STRATUM, _MOST_STRATA = 30, 50


class Censoring:
    """The weights that make up for censoring and late entry. `weights` is (weightings, rows).

    They share out the rows' whole weight as the Kaplan-Meier curve of any event does its steps. Of
    an event and a censoring at one time, the event comes first.
    """

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.followed, self.weights = follow_up(y), weights
        self._has_ended = self.followed.status != CENSORED
        self._times = np.unique(self.followed.time[self._has_ended])
        first, last = self.followed.spans(self._times)

        def by_time(places: Ints, counted: Floats) -> Floats:
            return np.array([np.bincount(places, each, len(self._times) + 1) for each in counted])

        ending = by_time(last, weights * self._has_ended)
        at_risk = by_time(last, weights)
        if self.followed.entry is not None:
            at_risk -= by_time(first, weights)
        at_risk = np.maximum(at_risk[:, ::-1].cumsum(axis=1)[:, ::-1], ending)
        at_risk[ending == 0] = 1
        #: The weight that has had no event before the first time, by the first, and so on.
        self._free = weights.sum(axis=1, keepdims=True) * np.cumprod(1 - ending / at_risk, axis=1)
        shares = np.roll(self._free, 1, axis=1) / at_risk
        self._of_events = weights * self._has_ended * shares[:, last]

    def at(self, time: float) -> tuple[Bools, Floats]:
        """The rows that had the event by `time`, and every row's weight.

        The weights are NaN where nobody was followed then, and some row's fate is unknown.
        """
        followed, weights = self.followed, self.weights
        has_entered = True if followed.entry is None else followed.entry <= time
        later = weights * ((followed.time > time) & has_entered)
        # Those censored at that very time count too, where follow-up mostly ends there.
        leaving = weights * ((followed.time == time) & ~self._has_ended)
        later += leaving * (leaving.sum(axis=1) > later.sum(axis=1))[:, None]
        free = self._free[:, np.searchsorted(self._times, time, side="right"), None]
        total = later.sum(axis=1, keepdims=True)
        is_known = (total > 0) | (free <= 1e-12 * self._free[:, :1])
        weights = later * (free / np.where(total > 0, total, 1))
        weights += self._of_events * (followed.time <= time)
        return (followed.time <= time) & (followed.event > 0), np.where(is_known, weights, np.nan)


def scored_at(predictions: PredictedRows, time: float, by_risk: bool = False) -> ScoredRows:
    """One model's risks of an event by `time`. A row that was censored before has no weight.

    `by_risk` makes up for censoring among rows of like risk, since the ill may drop out sooner.
    """
    assert isinstance(predictions.outcome, Survival)
    cases, (weights,) = Censoring(predictions.observed, predictions.weights_or_ones[None]).at(time)
    if not (weights[cases].any() and weights[~cases].any() and np.isfinite(weights).all()):
        raise CircumflexError(
            f"A curve at {spell_time(time)} needs rows that have had the event by then, and rows "
            "still followed. These rows' follow-up ends at "
            f"{spell_time(follow_up(predictions.observed).time.max())}. "
            f"Give another {keyword('time')}."
        )
    risks = 1 - predictions.prediction.arrays["survival"][:, predictions.outcome.times.index(time)]
    if by_risk:
        weights = _weights_by_risk(predictions, risks, time)
    return ScoredRows(
        risks.clip(0, 1), cases, weights, f"event by {spell_time(time)}", predictions.groups
    )


def _weights_by_risk(predictions: PredictedRows, risks: Floats, time: float) -> Floats:
    """Each stratum of risk has its own curve of censoring, and so its Kaplan-Meier estimate."""
    y, given = predictions.observed, predictions.weights_or_ones
    n_rows = len(y) if predictions.rows is None else len(np.unique(predictions.rows))
    n_strata = int(np.clip(n_rows // _ROWS_PER_STRATUM, 1, _MOST_STRATA))
    strata = np.searchsorted(np.quantile(risks, np.arange(1, n_strata) / n_strata), risks)
    while True:
        weights, labels = np.empty(len(y)), np.unique(strata)
        for label in labels:
            rows = strata == label
            weights[rows] = Censoring(y[rows], given[None, rows]).at(time)[1][0]
        unknown = strata[~np.isfinite(weights)]
        if not len(unknown) or len(labels) == 1:
            return weights
        # A stratum in which nobody was followed so long joins its neighbour.
        place = int(np.searchsorted(labels, unknown.max()))
        strata[strata == labels[place]] = labels[place - 1 if place else 1]


def brier(tally: Tally) -> Floats:
    """The mean over the `eval_times`."""
    return np.asarray(_briers(tally, _outcome(tally).eval_times).mean(axis=0))


def integrated_brier(tally: Tally) -> Floats:
    """The mean at the start of each step to the horizon, as far as the rows are followed."""
    scores = _briers(tally, _outcome(tally).steps[:-1].tolist())
    n_known = np.isfinite(scores).sum(axis=0)
    # The score at time 0 is 0.
    return np.where(n_known > 0, np.nansum(scores, axis=0) / (n_known + 1), np.nan)


def roc_area(tally: Tally) -> Floats:
    """How well the risk by each of the `eval_times` tells the events by then from later ones."""
    censoring, times = Censoring(tally.observed, tally.weights), _outcome(tally).eval_times
    areas = np.zeros((len(tally.weights), len(tally.prediction.values)))
    for time in times:
        cases, weights = censoring.at(time)
        chances = _chances(tally, time)
        for block in tally.candidate_blocks(_CELLS_AT_ONCE):
            areas[:, block] += Ranking(-chances[block], cases).roc_area(weights.T.copy())
    return areas / len(times)


def concordance(tally: Tally) -> Floats:
    """Harrell's C: of the pairs whose order is known, the share that is predicted in that order.

    A tie in the prediction counts as half, and a pair weighs the product of its rows' weights. A
    row with a competing event is later than every event (Wolbers and others 2009).
    """
    followed, values = follow_up(tally.observed), tally.prediction.values
    events, weights = followed.event > 0, np.ascontiguousarray(tally.weights.T)
    times = np.unique(followed.event_times)
    first, last = followed.spans(times)
    # A pair is comparable where an event is at an earlier stage than the other row.
    stages = 2 * np.where(followed.competing, len(times), last) - events
    if followed.entry is not None:
        # A negative copy of each row takes back its pairs with the events before its entry.
        stages, events = np.append(stages, 2 * first), np.append(events, np.zeros_like(events))
        values, weights = np.tile(values, 2), np.vstack([weights, -weights])
    pairs = _tied_pairs(np.zeros((1, len(events))), stages, events, weights)
    won = np.empty((len(values), len(tally.weights)))
    for block in tally.candidate_blocks(_CELLS_AT_ONCE):
        won[block] = _ordered_pairs(values[block], stages, events, weights)
        won[block] += _tied_pairs(values[block], stages, events, weights) / 2
    return np.asarray(
        (won / np.where(pairs > 1e-12 * tally.total.T**2, pairs, np.nan)).T.clip(0, 1)
    )


def _ordered_pairs(values: Floats, stages: Ints, events: Bools, weights: Floats) -> Floats:
    """The weight of the comparable pairs whose later row has the larger value.

    Each pair is counted at the highest bit in which its stages differ. The rows are split by one
    bit after another, as in a radix sort, and stay in falling order of value within each part.
    """
    # Where values tie the earlier stage comes first, so that no tie is counted.
    rows = np.lexsort((np.broadcast_to(stages, values.shape), -values))
    totals = np.zeros((len(values), weights.shape[1]))
    for bit in reversed(range(int(stages.max()).bit_length())):
        ranked = stages[rows]
        later = (ranked >> bit & 1).astype(bool)
        starts = _run_starts(ranked >> (bit + 1))
        totals += _sum_of_pairs(rows, events[rows] & ~later, later, starts, None, weights)
        rows = np.take_along_axis(rows, np.argsort(later, axis=1, kind="stable"), axis=1)
    return totals


def _tied_pairs(values: Floats, stages: Ints, events: Bools, weights: Floats) -> Floats:
    """The weight of the comparable pairs whose values are equal."""
    rows = np.lexsort((np.broadcast_to(-stages, values.shape), values))
    starts = _run_starts(np.take_along_axis(values, rows, axis=1))
    ends = np.maximum(starts, _run_starts(stages[rows]))
    return _sum_of_pairs(rows, events[rows], np.ones(rows.shape, bool), starts, ends, weights)


def _run_starts(keys: Array) -> Ints:
    """For each place, where its run of equal keys begins."""
    starts = np.zeros(keys.shape, np.int64)
    starts[:, 1:] = np.where(keys[:, 1:] != keys[:, :-1], np.arange(1, keys.shape[1]), 0)
    return np.maximum.accumulate(starts, axis=1)


def _sum_of_pairs(
    rows: Ints, firsts: Bools, seconds: Bools, starts: Ints, ends: Ints | None, weights: Floats
) -> Floats:
    """Pair each of the `firsts` with the `seconds` from its start to its end, or else to itself.

    Every candidate has the same number of each, in another order.
    """
    n_candidates, n_rows = rows.shape
    running = np.zeros((n_candidates, int(seconds[0].sum()) + 1, weights.shape[1]))
    chosen = rows[seconds].reshape(n_candidates, -1)
    np.cumsum(weights[chosen], axis=1, out=running[:, 1:])
    before = seconds.cumsum(axis=1) - seconds
    ends = np.broadcast_to(np.arange(n_rows), rows.shape) if ends is None else ends
    each = np.arange(n_candidates)[:, None]
    low, high, own = (a[firsts].reshape(n_candidates, -1) for a in (starts, ends, rows))
    between = running[each, before[each, high]] - running[each, before[each, low]]
    return np.asarray(np.einsum("crw,crw->cw", weights[own], between))


def _briers(tally: Tally, times: Sequence[float]) -> Floats:
    """(times, weightings, candidates)."""
    censoring, scores = Censoring(tally.observed, tally.weights), []
    for time in times:
        cases, weights = censoring.at(time)
        scores.append(weights @ np.square(_chances(tally, time) - ~cases).T / tally.total)
    return np.array(scores)


def _chances(tally: Tally, time: float) -> Floats:
    return tally.prediction.arrays["survival"][..., _outcome(tally).times.index(time)]


def _outcome(tally: Tally) -> Survival:
    assert isinstance(tally.outcome, Survival)
    return tally.outcome
