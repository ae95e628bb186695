"""The protocol of everything that changes a prediction after the model has made it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core import expressing
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Answer, NotExportable, forget_expression
from circumflex.core.method import FORECAST, REGRESSION
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.state import storable
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows


class Adjustment:
    """A change to any model's predictions, such as a recalibration or a threshold.

    A subclass writes `apply` and, if it `learns` from held-out predictions, `learn`. Give an
    instance to `TrainedModel.adjusted`. The scores are then those of the adjusted model, in which
    each row's adjustment is learned from the other rows.

    >>> import circumflex as cx
    >>> class Rounding(cx.Adjustment):
    ...     def apply(self, prediction, outcome):
    ...         return prediction.with_arrays(values=prediction.values.round())
    >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
    >>> fit.adjusted(Rounding()).predict({"wt": [3.0]}).tolist()
    [21.0]
    """

    #: Adjustments apply in rising order of this. Recalibration has 3, and a threshold 5.
    stage: ClassVar[int] = 4
    #: Whether it reads more of a prediction than its values, such as probabilities.
    needs_outputs: ClassVar[bool] = False
    #: What it learns depends on how overfitted the model is, and so on the size of its sample.
    undoes_overfitting: ClassVar[bool] = False
    #: Whether of two predictions the higher never becomes the lower, as `monotone=` needs.
    keeps_order: ClassVar[bool] = False
    #: What it learns is a choice, as a blend's weights are, which a refit keeps unless it tunes.
    is_a_choice: ClassVar[bool] = False
    #: The metrics that show what it does, which a printout adds.
    side_metrics: ClassVar[tuple[str, ...]] = ()

    @property
    def learns(self) -> bool:
        """Whether it needs held-out predictions. It does if it has a `learn` of its own."""
        return type(self).learn is not Adjustment.learn

    def check(self, outcome: Outcome) -> None:
        """Refuse, before any fit, an outcome that it cannot serve."""

    def learn(self, held_out: PredictedRows) -> Self:
        """The adjustment that suits one model's held-out predictions, after any earlier ones.

        It is called on a copy, which it may change and return.
        """
        return self

    def widened(self, outcome: Outcome) -> Outcome:
        """The outcome with any further `places` that it reads, after those that were asked for."""
        return outcome

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        """A new prediction. The one that it is given stays as it is."""
        raise NotImplementedError

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        """`apply`, as expressions for an export."""
        raise NotExportable(
            f"the adjustment {type(self).__name__} runs Python code",
            "Export the model as it was before that adjustment.",
        )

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

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        forget_expression(cls, Adjustment, "apply")


def adjust(
    adjustments: Iterable[Adjustment], prediction: Prediction, outcome: Outcome
) -> Prediction:
    for adjustment in adjustments:
        prediction = adjustment.apply(prediction, outcome)
    return prediction


def learn_in_turn(adjustments: Iterable[Adjustment], held_out: PredictedRows) -> list[Adjustment]:
    """Each learns from the `held_out` predictions as those before it leave them."""
    learned = []
    for adjustment in adjustments:
        learned.append(copy.copy(adjustment).learn(held_out))
        held_out = adjusted_rows(learned[-1:], held_out)
    return learned


def adjusted_rows(adjustments: Iterable[Adjustment], rows: PredictedRows) -> PredictedRows:
    return replace(rows, prediction=adjust(adjustments, rows.prediction, rows.outcome))


def including(adjustments: Sequence[Adjustment], new: Adjustment) -> list[Adjustment]:
    """The adjustments in order, with `new` in place of any of its own type."""
    others = [each for each in adjustments if type(each) is not type(new)]
    return sorted([*others, new], key=lambda each: each.stage)


@storable("bounds")
@dataclass(frozen=True)
class Bounds(Adjustment):
    """The lowest and the highest prediction. True stands for the training outcome's extreme."""

    stage: ClassVar[int] = 0
    keeps_order: ClassVar[bool] = True

    low: float | bool | None
    high: float | bool | None

    def check(self, outcome: Outcome) -> None:
        kinds = (*REGRESSION, *FORECAST, "quantiles")
        outcome.require(kinds, "prediction_bounds is for regression", "Leave it out.")

    def for_training_rows(self, data: Dataset) -> Self:
        low = float(data.y.min()) if self.low is True else self.low
        return replace(self, low=low, high=float(data.y.max()) if self.high is True else self.high)

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        return prediction.map(lambda array: array.clip(*self._limits))

    def express(self, answer: Answer, outcome: Outcome) -> Answer:
        return answer.map(lambda value: expressing.clip(value, *self._limits))

    @property
    def _limits(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


@storable("not_negative")
@dataclass(frozen=True)
class NotNegative(Bounds):
    """A lowest prediction of 0, if no training outcome is below that."""

    low: float | bool | None = 0.0
    high: float | bool | None = None

    def for_training_rows(self, data: Dataset) -> Self:
        return replace(self, low=0.0 if data.y.min() >= 0 else None)
