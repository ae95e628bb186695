"""Rows with a score for one event class: what curves and thresholds are made from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.metrics.answers import Answers


@dataclass(frozen=True, eq=False)
class Scored:
    """A higher `score` speaks for the class `positive`, which the rows in `events` have."""

    score: Floats
    events: Bools
    weights: Floats
    positive: Any
    groups: Ints | None = None

    @classmethod
    def from_answers(cls, answers: Answers, event: int) -> Scored:
        """One model's probabilities of the class at the position `event`."""
        assert answers.prediction.probabilities is not None
        return cls(
            answers.prediction.probabilities[:, event].astype(np.float64),
            answers.observed == event,
            answers.weights_or_ones,
            answers.outcome.classes[event],
            answers.groups,
        )

    def __len__(self) -> int:
        return len(self.score)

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
