"""Predictions beside the truth: what every score, curve and threshold is computed from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome


@dataclass(frozen=True, eq=False)
class PredictedRows:
    """A prediction for each entry of `observed`, which holds class positions or floats.

    `rows` says which training row each entry is, since held-out predictions repeat rows. In a
    forecast, `series` has each entry's.
    """

    outcome: Outcome
    observed: Array
    prediction: Prediction
    weights: Floats | None = None
    rows: Ints | None = None
    groups: Ints | None = None
    series: Ints | None = None

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def scales(self) -> Floats:
        """The units in which the entries' errors can be compared."""
        return np.ones(len(self)) if self.series is None else self.outcome.error_scales(self.series)

    @property
    def weights_or_ones(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, entries: slice | Ints) -> PredictedRows:
        """Some of the entries, for one model or for stacked ones."""
        beside: Any = (None if a is None else a[entries] for a in self._beside)
        stacked = self.prediction.values.ndim == 2
        prediction = self.prediction[:, entries] if stacked else self.prediction[entries]
        return PredictedRows(self.outcome, self.observed[entries], prediction, *beside)

    def followed_by(self, other: PredictedRows) -> PredictedRows:
        """The entries of both, for the same model or models."""
        axis, theirs = self.prediction.values.ndim - 1, other.prediction.arrays
        arrays = {
            k: np.concatenate([a, theirs[k]], axis) for k, a in self.prediction.arrays.items()
        }
        pairs = zip(self._beside, other._beside, strict=True)
        beside: Any = (None if ours is None else np.append(ours, more) for ours, more in pairs)
        observed = np.concatenate([self.observed, other.observed])
        return PredictedRows(self.outcome, observed, Prediction(**arrays), *beside)

    def rescaled(
        self, undo: Callable[[Floats], Floats], rescale: Callable[[Floats], Floats], name: str
    ) -> PredictedRows:
        """The predictions of a number on another scale, which has this `name`.

        `undo` takes the truth and any quantiles there, and `rescale` the predicted values.
        """
        prediction = self.prediction.map(undo).with_arrays(values=rescale(self.prediction.values))
        outcome = replace(self.outcome, name=name)
        rescaled = replace(
            self, outcome=outcome, observed=undo(self.observed), prediction=prediction
        )
        # The series' scales are those of the model's own outcome.
        return replace(rescaled, series=None)

    def stacked(self) -> PredictedRows:
        """One model's predictions as those of a single candidate."""
        return replace(self, prediction=self.prediction[np.newaxis])

    def per_row(self) -> PredictedRows:
        """One model's predictions with one entry per training row, in the order of the rows.

        Numbers and probabilities are averaged. The class is the one predicted most often;
        a tie goes to the likeliest of those, then to the first.
        """
        if self.rows is None:
            return self
        rows, first, owner = np.unique(self.rows, return_index=True, return_inverse=True)
        return PredictedRows(
            self.outcome,
            self.observed[first],
            self._averaged(first, owner),
            None if self.weights is None else self.weights[first],
            rows,
            None if self.groups is None else self.groups[first],
            None if self.series is None else self.series[first],
        )

    @property
    def _beside(self) -> tuple[Any, ...]:
        return self.weights, self.rows, self.groups, self.series

    def _averaged(self, first: Ints, owner: Ints) -> Prediction:
        repeats = np.bincount(owner)

        def average(values: Array) -> Floats:
            # Measured from the first repeat, so that equal predictions stay exactly tied.
            start = values[first].astype(np.float64)
            return start + np.bincount(owner, values - start[owner]) / repeats

        outcome, prediction = self.outcome, self.prediction
        numbers = np.column_stack([average(each) for each in outcome.as_numbers(prediction).T])
        if not outcome.classes:
            return outcome.from_numbers(numbers)
        cells = owner * outcome.n_classes + prediction.values.astype(np.intp)
        votes = np.bincount(cells, minlength=numbers.size).reshape(numbers.shape)
        kept = None if prediction.probabilities is None else numbers
        return Prediction((votes + numbers / 2).argmax(axis=1), kept)


def groups_of(groups: Ints | None, entries: Ints) -> Ints | None:
    """Those of some entries. Within a single group, such as a centre, the rows are independent."""
    return groups[entries] if groups is not None and np.ptp(groups[entries]) else None


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """A higher `score` speaks for the class `positive`, which the rows in `events` have."""

    score: Floats
    events: Bools
    weights: Floats
    positive: Any
    groups: Ints | None = None

    @classmethod
    def from_predictions(cls, predictions: PredictedRows, event: int) -> ScoredRows:
        """One model's probabilities of the class at the position `event`."""
        assert predictions.prediction.probabilities is not None
        return cls(
            predictions.prediction.probabilities[:, event].astype(np.float64),
            predictions.observed == event,
            predictions.weights_or_ones,
            predictions.outcome.classes[event],
            predictions.groups,
        )

    def __len__(self) -> int:
        return len(self.score)

    def take(self, entries: Ints) -> ScoredRows:
        score, events, weights = self.score[entries], self.events[entries], self.weights[entries]
        return ScoredRows(score, events, weights, self.positive, groups_of(self.groups, entries))

    @property
    def prevalence(self) -> float:
        return float(np.average(self.events, weights=self.weights))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.weights[self.events].any() and self.weights[~self.events].any())

    def sweep(self) -> Sweep:
        """The counts at every threshold that gives another classification."""
        counted = self.weights > 0
        distinct, places = np.unique(self.score[counted], return_inverse=True)

        def at_or_above(rows: Bools) -> Floats:
            sums = np.bincount(places, (self.weights * rows)[counted], len(distinct))
            return np.append(0, np.cumsum(sums[::-1]))

        thresholds = np.append(np.inf, distinct[::-1])
        return Sweep(thresholds, at_or_above(self.events), at_or_above(~self.events))


@dataclass(frozen=True, eq=False)
class Sweep:
    """The weight of events and of other rows that score at least each falling threshold.

    The first threshold is infinite and flags no row. The last flags them all.
    """

    thresholds: Floats
    hits: Floats
    false_alarms: Floats

    @property
    def misses(self) -> Floats:
        return float(self.hits[-1]) - self.hits

    @property
    def rejections(self) -> Floats:
        return float(self.false_alarms[-1]) - self.false_alarms

    @property
    def sensitivity(self) -> Floats:
        return self.hits / float(self.hits[-1])

    @property
    def specificity(self) -> Floats:
        return self.rejections / float(self.false_alarms[-1])

    def places(self, thresholds: Floats) -> Ints:
        """Where the counts for any `thresholds` stand."""
        return np.searchsorted(-self.thresholds, -thresholds, side="right") - 1
