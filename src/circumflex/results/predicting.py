"""A fitted chain, applied to the user's rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, CircumflexWarning, count, listing
from circumflex.core.prediction import Prediction
from circumflex.metrics.answers import Answers
from circumflex.metrics.inputs import read_weights
from circumflex.results.schema import Schema
from circumflex.tables.encoding import aligned, unseen_levels
from circumflex.tuning.chain import Chain


@dataclass(frozen=True)
class Rows:
    """Rows to predict. `unseen` has a phrase for each column with a level new to the model."""

    data: Dataset
    index: pd.Index
    unseen: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, schema: Schema) -> Rows:
        data = schema.predictors(frame)
        return cls(schema.completed(data), frame.index, unseen_levels(frame, data))


@dataclass(frozen=True)
class Predicted:
    """Where `failed`, the prediction is the null model's. `causes` says why."""

    prediction: Prediction
    failed: Bools
    index: pd.Index
    causes: list[str]

    def warn(self) -> None:
        """One warning, for the caller of the public method."""
        if message := self.sentence("got no prediction"):
            warnings.warn(message, CircumflexWarning, stacklevel=3)

    def sentence(self, fate: str) -> str:
        reasons = "; ".join(cause.rstrip(".") for cause in self.causes)
        if not self.failed.any():
            return reasons and f"{reasons}."
        return f"{int(self.failed.sum()):,} of {count(len(self.failed), 'row')} {fate}: {reasons}."


def predict_rows(chain: Chain, rows: Rows, cut: float | None = None) -> Predicted:
    """With a `cut`, a row is positive where its probability is at least that."""
    answer = chain.predict(rows.data)
    prediction = answer.prediction
    if cut is not None and prediction.probabilities is not None:
        positive = rows.data.outcome.positive
        reaches = prediction.probabilities[:, positive] >= cut
        prediction = prediction.with_arrays(values=np.where(reaches, positive, 1 - positive))
    causes = [*rows.unseen, *answer.causes, *answer.remarks]
    return Predicted(prediction, answer.failed, rows.index, causes)


def answers_for(
    new: Any, y: Any, weights: Any, schema: Schema, chain: Chain, cut: float | None
) -> tuple[Answers, list[str]]:
    """Predictions for the rows that have an outcome, beside it, with remarks on the others."""
    frame, labelled = schema.frame(new), isinstance(new, pd.DataFrame)
    values = _outcome_of(frame, schema) if y is None else aligned(y, "y", frame, labelled)
    outcome, observed = schema.observed(values)
    known = ~np.isnan(observed)
    if not known.any() or np.isinf(observed).any():
        lack = "is infinite in some rows" if known.any() else "has no value to score against"
        raise CircumflexError(f"The outcome '{outcome.name}' {lack}. Correct the data.")
    notes = [f"Left out for having no outcome: {count(int((~known).sum()), 'row')}."] * (
        not known.all()
    )
    weights = schema.weights if weights is None else weights
    if isinstance(weights, str) and weights == schema.weights and weights not in frame:
        notes.append(f"The scores are unweighted, because the data has no column '{weights}'.")
        weights = None
    if isinstance(weights, str):
        weights = _column(frame, weights)
    if weights is not None:
        weights = read_weights(aligned(weights, "weights", frame, labelled)[known])
    predicted = predict_rows(chain, Rows.of(frame[known], schema), cut)
    notes += filter(None, [predicted.sentence("got the null model's prediction")])
    prediction, observed = predicted.prediction, observed[known]
    if unseen := outcome.classes[schema.outcome.n_classes :]:
        notes.append(f"Never seen in training, so never predicted: {listing(unseen)}.")
        if prediction.probabilities is not None:
            padded = np.pad(prediction.probabilities, ((0, 0), (0, len(unseen))))
            prediction = prediction.with_arrays(probabilities=padded)
    observed = observed.astype(np.int64) if outcome.classes else observed
    return Answers(outcome, observed, prediction, weights), notes


def _outcome_of(frame: pd.DataFrame, schema: Schema) -> pd.Series:
    if absent := [name for name in schema.term.sources if name not in frame]:
        raise CircumflexError(
            f"The data lacks the outcome, {listing(absent)}, so there is nothing to score against. "
            "Add that column, or call evaluate(x, y)."
        )
    return schema.term.evaluate(frame, schema.outcome_columns)


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    if name not in frame:
        raise CircumflexError(f"The data has no column '{name}' for the weights.")
    return frame[name]
