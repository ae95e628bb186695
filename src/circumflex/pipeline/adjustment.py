"""The protocol of everything that changes a prediction after the model has made it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import REGRESSION
from circumflex.core.model import Model
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import storable
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows


class Adjustment:
    """A change to any model's prediction: bounds, a shift, a calibration, a threshold.

    A subclass writes `apply` and, unless the user has said all there is to know, `learn`. Learning
    gives a copy, which keeps its rule and so can learn again from other rows.
    """

    #: Adjustments apply in rising order of this.
    stage: ClassVar[int] = 0
    #: It is settled with the fit, by `for_training_rows`, rather than from held-out predictions.
    part_of_fit: ClassVar[bool] = False
    #: What it learns depends on how overfitted the model is, and so on the size of its sample.
    undoes_overfitting: ClassVar[bool] = False
    #: The metrics that show what it does, which a printout adds.
    side_metrics: ClassVar[tuple[str, ...]] = ()

    @property
    def learns(self) -> bool:
        """Whether it needs held-out predictions."""
        return False

    @property
    def needs_outputs(self) -> bool:
        """Whether it reads more of a prediction than its values, such as probabilities."""
        return False

    def check(self, outcome: Outcome) -> None:
        """Refuse, before any fit, an outcome that it cannot serve."""

    def for_training_rows(self, data: Dataset) -> Self:
        return self

    def learn(self, predictions: PredictedRows) -> Self:
        """`predictions` are one model's held-out predictions, after the earlier adjustments."""
        return self

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        raise NotImplementedError

    def changes(self, metric: Metric) -> bool:
        """Whether a score may be another with this adjustment than without it."""
        return True

    def threshold(self, earlier: float, outcome: Outcome) -> float:
        """The probability from which a row is positive after this, given the one before it."""
        return earlier

    def fold_into(self, model: Model, outcome: Outcome, has_offset: bool) -> Model | None:
        """The model with this adjustment in its equation; None if that cannot be written."""
        return model

    def describe(self, outcome: Outcome) -> str:
        """A sentence for the printout. Empty if not worth one."""
        return ""


def adjust(
    adjustments: Iterable[Adjustment], prediction: Prediction, outcome: Outcome
) -> Prediction:
    for adjustment in adjustments:
        prediction = adjustment.apply(prediction, outcome)
    return prediction


def after(adjustments: Iterable[Adjustment], predictions: PredictedRows) -> PredictedRows:
    """Held-out `predictions` with these adjustments. The fit's own are in already."""
    later = [each for each in adjustments if not each.part_of_fit]
    return replace(
        predictions, prediction=adjust(later, predictions.prediction, predictions.outcome)
    )


def learn_in_turn(
    adjustments: Iterable[Adjustment], predictions: PredictedRows
) -> list[Adjustment]:
    """Each learns from `predictions` as those before it leave them."""
    learned = []
    for adjustment in adjustments:
        if not adjustment.part_of_fit:
            adjustment = adjustment.learn(predictions)
            predictions = after([adjustment], predictions)
        learned.append(adjustment)
    return learned


def including(adjustments: Sequence[Adjustment], new: Adjustment) -> list[Adjustment]:
    """The adjustments in order, with `new` in place of any of its own type."""
    others = [each for each in adjustments if type(each) is not type(new)]
    return sorted([*others, new], key=lambda each: each.stage)


@storable("bounds")
@dataclass(frozen=True)
class Bounds(Adjustment):
    """The lowest and the highest prediction. True stands for the training outcome's extreme."""

    part_of_fit: ClassVar[bool] = True

    low: float | bool | None
    high: float | bool | None

    def check(self, outcome: Outcome) -> None:
        kinds = (*REGRESSION, "quantiles")
        outcome.require(kinds, "prediction_bounds is for regression", "Leave it out.")

    def for_training_rows(self, data: Dataset) -> Self:
        low = float(data.y.min()) if self.low is True else self.low
        return replace(self, low=low, high=float(data.y.max()) if self.high is True else self.high)

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        return prediction.map(lambda array: array.clip(low, high))
