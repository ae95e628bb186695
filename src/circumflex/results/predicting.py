"""A trained model's answers for new rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, CircumflexWarning, either, keyword, match_name
from circumflex.core.method import REGRESSION
from circumflex.core.outcome import Outcome
from circumflex.metrics.inference import read_level
from circumflex.outcomes.quantiles import Quantiles
from circumflex.pipeline.adjustment import Bounds
from circumflex.pipeline.intervals import ClassicalInterval, Interval, OriginalScale
from circumflex.pipeline.predictor import Predicted, Predictor
from circumflex.results.record import ModelRecord
from circumflex.tables.frames import is_record

CLASS_CHANCES = "the classes' probabilities"


class PredictingModel(ModelRecord):
    """The part of `TrainedModel` that predicts."""

    def predict(self, new: Any = None, *, original_scale: OriginalScale = False) -> pd.Series:
        """A prediction for each row of `new`, or of the training data.

        A row that cannot be predicted gets a missing value, and a warning names the cause.
        For a transformed outcome, such as `log(price)`, `original_scale=True` undoes the function,
        which gives the median price. `"mean"` gives the mean, whose totals are right.
        """
        predicted, index = self._predict(new)
        term, outcome = self.schema.term, self.schema.outcome
        values = outcome.column(predicted.prediction.values, predicted.failed)
        if (rescale := self.rescaling(original_scale)) is not None:
            return pd.Series(rescale(values), index, name=term.sources[0])
        return pd.Series(values, index, name=term.label)

    def predict_proba(self, new: Any = None) -> pd.DataFrame:
        """The probability of each class, one column per class."""
        self.require_probabilities("predict_proba()")
        predicted, index = self._predict(new)
        return pd.DataFrame(
            predicted.array("probabilities"), index, list(self.schema.outcome.classes)
        )

    def predict_survival(self, new: Any = None, times: Any = None) -> pd.DataFrame:
        """The probability of no event by each of the `times`, one column per time.

        They are the `eval_times` by default, and may not pass the last follow-up in training.
        """
        outcome = self.schema.outcome.asking("survival", times)
        predicted, index = self._predict(new, outcome=outcome)
        return pd.DataFrame(predicted.array("survival"), index, outcome.places)

    def predict_quantiles(
        self, new: Any = None, *, original_scale: OriginalScale = False
    ) -> pd.DataFrame:
        """One column for each of the `quantiles` that it was trained with. They never cross."""
        outcome = self.schema.outcome
        mend = outcome.what_to_ask
        if outcome.is_among(REGRESSION):
            mend = (
                f"Train with {keyword('quantiles', [0.1, 0.5, 0.9])}, or use "
                f"{either('predict_interval()', '--interval')}."
            )
        outcome.require(("quantiles",), "predict_quantiles() is for a model of quantiles", mend)
        predicted, index = self._predict(new)
        values = predicted.array("quantiles")
        if self.rescaling(original_scale) is not None:
            values = np.sort(self.schema.term.invert(values), axis=1)
        return pd.DataFrame(values, index, list(outcome.output_columns(predicted.prediction)))

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.9,
        *,
        kind: str = "conformal",
        original_scale: OriginalScale = False,
    ) -> pd.DataFrame:
        """`lower` and `upper` bounds that hold a share `level` of new outcomes.

        They are conformal, from the held-out residuals. `kind="t"` gives lm's classical interval.
        """
        Interval().check(self.schema.outcome)
        predictor, level = self.predictor, read_level(level)
        if match_name("kind of interval", kind, ("conformal", "t")) == "t":
            predictor = replace(predictor, model=ClassicalInterval.of(predictor.model, level))
        else:
            interval = replace(self.interval(), level=level)
            if interval.step_scales and new is not None:
                interval = replace(interval, steps=self.schema.steps_ahead(self.schema.frame(new)))
            again = [each for each in predictor.adjustments if isinstance(each, Bounds)]
            predictor = predictor.with_adjustments([*predictor.adjustments, interval, *again])
        predicted, index = self._predict(new, predictor)
        bounds = np.column_stack([predicted.array("lower"), predicted.array("upper")])
        if (rescale := self.rescaling(original_scale)) is not None:
            lower, upper = np.sort(self.schema.term.invert(bounds), axis=1).T
            # A skewed outcome's mean can lie beyond a narrow interval.
            middle = rescale(predicted.array("values"))
            bounds = np.column_stack([np.minimum(lower, middle), np.maximum(upper, middle)])
        return pd.DataFrame(bounds, index, ["lower", "upper"])

    def predict_members(self, new: Any = None) -> pd.DataFrame:
        """What each member of a bag or a stack predicts, one column per member."""
        if not hasattr(self.predictor.model, "member_models"):
            raise CircumflexError(
                f"The method '{self.facts.method}' has no members. Use bag() or stack()."
            )
        (rows, _), columns = self._rows(new), {}
        for name, member in self.predictor.model.member_models().items():
            predicted = replace(self.predictor, model=member).predict(rows)
            columns[name] = self.schema.outcome.column(
                predicted.prediction.values, predicted.failed
            )
        return pd.DataFrame(columns, self._predict(new)[1])

    def _rows(self, new: Any) -> tuple[Dataset, Any]:
        if new is None:
            return self.all_rows or (
                self.kept_history("Predicting without new data").data,
                self.index,
            )
        if is_record(new):
            return self.schema.rows(new), pd.RangeIndex(1)
        frame = self.schema.frame(new)
        return self.schema.rows(frame), frame.index

    def rescaling(self, original_scale: OriginalScale) -> Callable[[Floats], Floats] | None:
        """What takes a prediction to the scale of the outcome's own column, if that is asked."""
        if original_scale not in (False, True, "mean", None):
            raise CircumflexError(
                f"original_scale is True, for the median, or 'mean', and not {original_scale!r}."
            )
        if not (original_scale and self.on_other_scale):
            return None
        undo = self.schema.term.invert
        return partial(self.smearing().mean, undo) if original_scale == "mean" else undo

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
            return (
                CLASS_CHANCES if self.facts.probabilities else "the share predicted as each class"
            )
        if labels[0] in self.schema.outcome.classes:
            what = "probability of" if self.facts.probabilities else "share predicted as"
            return f"the {what} '{labels[0]}'"
        is_rescaled, outcome = self.rescaling(original_scale) is not None, self.schema.outcome
        name = self.schema.term.sources[0] if is_rescaled else str(labels[0])
        if is_rescaled and original_scale == "mean":
            return f"the mean {name}"
        if isinstance(outcome, Quantiles):
            return f"{outcome.middle} {name}"
        return f"the median {name}" if is_rescaled else name

    def _predict(
        self, new: Any, predictor: Predictor | None = None, outcome: Outcome | None = None
    ) -> tuple[Predicted, Any]:
        """It gives one warning, to the caller of the public method."""
        rows, index = self._rows(new)
        rows = rows if outcome is None else replace(rows, outcome=outcome)
        predicted = (predictor or self.predictor).predict(rows)
        if message := predicted.sentence("got no prediction"):
            warnings.warn(message, CircumflexWarning, stacklevel=3)
        return predicted, index
