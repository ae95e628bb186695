"""New rows with their outcome, beside what a model predicts for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, either, listing
from circumflex.formula.outcome import aligned_outcome
from circumflex.intake.baseline import Baseline
from circumflex.intake.inputs import has_outcome
from circumflex.intake.schema import Schema
from circumflex.metrics.inputs import read_weights
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.predictor import Predictor
from circumflex.tables.frames import column_or_values


def read_new_rows(
    new: Any, schema: Schema, y: Any = None, weights: Any = None, groups: Any = None
) -> tuple[Dataset, list[str]]:
    """The rows that have an outcome, with remarks on the others. `rows` gives their positions."""
    frame, labelled = schema.frame(new), isinstance(new, pd.DataFrame)
    if not len(frame):
        raise CircumflexError("The data is empty: it has no rows. Give a table with some.")
    values = _outcome_of(frame, schema) if y is None else aligned_outcome(y, frame, labelled)
    known = has_outcome(values, may_be_number=not schema.outcome.classes)
    if not known.any():
        name = schema.outcome.name
        raise CircumflexError(f"The outcome '{name}' has no value to score against. Fill it in.")
    notes = []
    if lacking := int((~known).sum()):
        notes.append(f"Left out for having no outcome: {count(lacking, 'row')}.")

    def beside(given: Any, what: str, otherwise: str) -> Any:
        as_trained = schema.column_for(what)
        given = as_trained if given is None else given
        if given is None or given is False:
            return None
        if not isinstance(given, str) or given != as_trained or given in frame:
            return column_beside(new, schema, given, what)[known]
        notes.append(f"{otherwise}, because the data has no column '{given}'.")
        return None

    weights = beside(weights, "weights", "The scores are unweighted")
    groups = beside(groups, "groups", "The intervals take the rows as independent")
    outcome, observed = schema.outcome.read_new(values[known])
    if unseen := outcome.classes[schema.outcome.n_classes :]:
        notes.append(f"Never seen in training, so never predicted: {listing(unseen)}.")
    return replace(
        schema.rows(frame if known.all() else frame[known]),
        y=observed,
        outcome=outcome,
        weights=read_weights(weights),
        groups=None if groups is None else pd.factorize(groups, use_na_sentinel=False)[0],
        rows=np.flatnonzero(known),
    ), notes


def column_beside(new: Any, schema: Schema, given: Any, what: str) -> pd.Series:
    """A column of `new` by its name, or a value for each of its rows."""
    return column_or_values(given, what, schema.frame(new), isinstance(new, pd.DataFrame))


def predict_new_rows(
    predictor: Predictor, schema: Schema, data: Dataset
) -> tuple[PredictedRows, list[str]]:
    """The predictions for what `read_new_rows` gave, with remarks on rows that were a trouble."""
    predicted = predictor.predict(replace(data, outcome=schema.outcome, rows=None))
    prediction = predicted.prediction
    n_unseen = data.outcome.n_classes - schema.outcome.n_classes
    if n_unseen and prediction.probabilities is not None:
        padded = np.pad(prediction.probabilities, ((0, 0), (0, n_unseen)))
        prediction = prediction.with_arrays(probabilities=padded)
    predictions = PredictedRows(data.outcome, data.y, prediction, data.weights, None, data.groups)
    troubles = replace(predicted.troubles(), fate="got the null model's prediction")
    return predictions, [str(troubles)] if troubles else []


def baseline_of(new: Any, schema: Schema, data: Dataset) -> tuple[Baseline | None, list[str]]:
    """The user's own predictions for what `read_new_rows` gave, with a remark on any it lacks."""
    if (name := schema.column_for("baseline")) is None:
        return None, []
    frame = schema.frame(new).iloc[data.rows]
    if name not in frame or frame[name].isna().all():
        return None, [f"The baseline is not scored, because the data has no '{name}'."]
    baseline = Baseline.read(frame[name], frame, schema.term, data.outcome)
    return baseline, baseline.remarks(int((~baseline.known).sum()), "row")


def _outcome_of(frame: pd.DataFrame, schema: Schema) -> Any:
    if absent := [name for name in schema.term.sources if name not in frame]:
        raise CircumflexError(
            f"The data lacks the outcome, {listing(absent)}, so there is nothing to score against. "
            f"Add that column{either(', or call evaluate(x, y)', '')}."
        )
    return schema.term.evaluate(frame, schema.outcome_columns)
