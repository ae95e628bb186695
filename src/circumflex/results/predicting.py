"""What a trained model needs in order to predict a user's rows, and nothing else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, either, keyword
from circumflex.core.method import FORECAST, REGRESSION
from circumflex.core.outcome import Constant
from circumflex.core.state import require, storable
from circumflex.forecasting.forecasters import RecursiveModel
from circumflex.forecasting.spread import Spread
from circumflex.intake.schema import Schema
from circumflex.outcomes.numbers import Quantiles
from circumflex.pipeline.adjustment import Bounds
from circumflex.pipeline.intervals import Interval, OriginalScale, Smearing
from circumflex.pipeline.predictor import Predicted, Predictor
from circumflex.tables.frames import is_record

CLASS_CHANCES = "the classes' probabilities"

Rescale = Callable[[Floats], Floats]


@storable("table_predictor")
@dataclass(eq=False, repr=False)
class TablePredictor:
    """A `predictor`, with the `schema` by which a user's table is read for it.

    The `interval` and the `smearing` come from the held-out residuals. They are worked out when
    they are first wanted, or on saving.
    """

    schema: Schema
    predictor: Predictor
    method: str
    probabilities: bool
    interval: Interval | None = None
    smearing: Smearing | None = None

    def rows(self, new: Any) -> tuple[Dataset, pd.Index]:
        """The user's rows as the predictor takes them, and their labels."""
        if is_record(new):
            return self.schema.rows(new), pd.RangeIndex(1)
        frame = self.schema.frame(new)
        return self.schema.rows(frame), frame.index

    def with_predictor(self, predictor: Predictor) -> TablePredictor:
        """Without what was learned from the residuals of the old one."""
        return replace(self, predictor=predictor, interval=None, smearing=None)

    def with_interval(self, level: float, rows: Dataset, new: Any = None) -> Predictor:
        """The predictor that adds conformal bounds to its predictions for the `rows` of `new`."""
        assert self.interval is not None
        interval, adjustments = replace(self.interval, level=level), self.predictor.adjustments
        if isinstance(interval, Spread):
            interval = interval.for_rows(rows)
        elif interval.step_scales and new is not None:
            interval = replace(interval, steps=self.schema.steps_ahead(self.schema.frame(new)))
        bounds = [each for each in adjustments if isinstance(each, Bounds)]
        return self.predictor.with_adjustments([*adjustments, interval, *bounds])

    def one_period_ahead(self) -> TablePredictor:
        """Of a forecast by a formula's lags, the regression on those. Of any other, itself."""
        model = self.predictor.model
        return (
            replace(self, predictor=model.predictor) if isinstance(model, RecursiveModel) else self
        )

    def refuse_forecast(self, need: str) -> None:
        """Refuse what takes each row by itself."""
        if self.schema.outcome.is_among(FORECAST):
            way = either("forecast()", "The forecast command")
            raise CircumflexError(
                f"{need} is not for a forecast, whose rows build on one another. {way} shows what "
                "other coming values of a column would do, and the report how the model errs."
            )

    def lacks_smearing(self, original_scale: OriginalScale) -> bool:
        return original_scale == "mean" and self.on_other_scale and self.smearing is None

    def rescaling(self, original_scale: OriginalScale) -> Rescale | None:
        """What takes a prediction to the scale of the outcome's own column, if that is asked."""
        if original_scale not in (False, True, "mean", None):
            raise CircumflexError(
                f"original_scale is True, for the median, or 'mean', and not {original_scale!r}."
            )
        if not (original_scale and self.on_other_scale):
            return None
        if original_scale != "mean":
            return self.schema.term.invert
        assert self.smearing is not None
        return partial(self.smearing.mean, self.schema.term.invert)

    def values_of(self, predicted: Predicted, rescale: Rescale | None) -> Any:
        """The predictions as a column of the user's table."""
        values = self.schema.outcome.column(predicted.prediction.values, predicted.failed)
        return values if rescale is None else rescale(values)

    def quantiles_of(self, predicted: Predicted, rescale: Rescale | None) -> Floats:
        values = predicted.array("quantiles")
        return values if rescale is None else np.sort(self.schema.term.invert(values), axis=1)

    def bounds_of(self, predicted: Predicted, rescale: Rescale | None) -> Floats:
        """An interval's lower and upper bounds, as two columns."""
        bounds = np.column_stack([predicted.array("lower"), predicted.array("upper")])
        if rescale is None:
            return bounds
        lower, upper = np.sort(self.schema.term.invert(bounds), axis=1).T
        # A skewed outcome's mean can lie beyond a narrow interval.
        middle = rescale(predicted.array("values"))
        return np.column_stack([np.minimum(lower, middle), np.maximum(upper, middle)])

    @property
    def on_other_scale(self) -> bool:
        """Whether it predicts a function of the user's column, such as its logarithm."""
        numeric = self.schema.outcome.is_among((*REGRESSION, *FORECAST, "quantiles"))
        return numeric and self.schema.term.is_transformed

    def require_probabilities(self, need: str) -> None:
        outcome = self.schema.outcome
        if "probabilities" not in outcome.outputs:
            raise CircumflexError(
                f"{need} is for classes, and '{outcome.name}' is {outcome.noun}, so there are no "
                f"class probabilities. {outcome.what_to_ask}"
            )
        if not self.probabilities:
            raise CircumflexError(
                f"{need} needs class probabilities, and the method '{self.method}' gives "
                "none. Train one that does, such as 'glm' or 'ranger'."
            )

    def rescaling_notes(self, original_scale: OriginalScale) -> list[str]:
        """What a reader must know of predictions on the scale of the outcome's own column."""
        term = self.schema.term
        if not (original_scale and self.on_other_scale) or original_scale == "mean":
            return []
        if isinstance(self.schema.outcome, Quantiles):
            return []
        return [
            f"Undoing {term.label} gives the median of {term.sources[0]}, so predictions need not "
            f"add up to its total. For the mean, give {keyword('original_scale', 'mean')}."
        ]

    def measure(self, labels: list[Any], original_scale: OriginalScale) -> str:
        """What the answers with these `labels`, of `Outcome.explained`, are of."""
        if len(labels) > 1:
            return CLASS_CHANCES if self.probabilities else "the share predicted as each class"
        if labels[0] in self.schema.outcome.classes:
            what = "probability of" if self.probabilities else "share predicted as"
            return f"the {what} '{labels[0]}'"
        is_rescaled, outcome = bool(original_scale and self.on_other_scale), self.schema.outcome
        name = self.schema.term.sources[0] if is_rescaled else str(labels[0])
        if is_rescaled and original_scale == "mean":
            return f"the mean {name}"
        if isinstance(outcome, Quantiles):
            return f"{outcome.middle} {name}"
        return f"the median {name}" if is_rescaled else name

    def check_state(self) -> None:
        null, outcome = self.predictor.null, self.schema.outcome
        if isinstance(null, Constant) and outcome.classes:
            require(null.values.shape == (outcome.n_classes,), "the classes")
