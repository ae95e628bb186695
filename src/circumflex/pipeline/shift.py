"""Undoing what sampling does to probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.model import LinearInLogOdds, Model
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import storable
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment

_MAX_ROUNDS = 200
_TOLERANCE = 1e-6
_WIDEST = 1e6


@storable("shift")
@dataclass(frozen=True, eq=False)
class Shift(Adjustment):
    """Multipliers of each class's odds, under which mean probabilities equal the real shares.

    They are learned, because the prior-odds formula is right only for a model that follows the
    sampled shares, and a forest does not. The predicted classes stay as sampling made them.
    """

    stage: ClassVar[int] = 1

    multipliers: Floats | None = None

    @property
    def learns(self) -> bool:
        return True

    @property
    def needs_outputs(self) -> bool:
        return True

    def learn(self, predictions: PredictedRows) -> Self:
        """Iterative scaling. A class never seen or never predicted stays within bounds."""
        probabilities, weights = (
            predictions.prediction.arrays["probabilities"],
            predictions.weights_or_ones,
        )
        target = np.bincount(predictions.observed, weights, probabilities.shape[1]) + _TOLERANCE
        multipliers = np.ones(probabilities.shape[1])
        for _ in range(_MAX_ROUNDS):
            totals = multipliers * (weights / (probabilities @ multipliers) @ probabilities)
            ratio = target / (totals + _TOLERANCE)
            multipliers = (multipliers * ratio).clip(1 / _WIDEST, _WIDEST)
            if np.abs(ratio - 1).max() < _TOLERANCE:
                break
        return replace(self, multipliers=multipliers)

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        if self.multipliers is None or prediction.probabilities is None:
            return prediction
        scaled = prediction.probabilities * self.multipliers
        return prediction.with_arrays(probabilities=scaled / scaled.sum(axis=-1, keepdims=True))

    def threshold(self, earlier: float, outcome: Outcome) -> float:
        assert self.multipliers is not None
        event = earlier * self.multipliers[outcome.positive]
        return float(event / (event + (1 - earlier) * self.multipliers[1 - outcome.positive]))

    def fold_into(self, model: Model, outcome: Outcome, has_offset: bool) -> Model | None:
        assert self.multipliers is not None
        if not isinstance(model, LinearInLogOdds):
            return None
        return model.with_odds_multiplied(self.multipliers)

    def describe(self, outcome: Outcome) -> str:
        return "Probabilities are shifted back to the real class shares."
