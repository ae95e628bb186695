"""New rows with their outcome, beside what a model predicts for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, either, listing
from circumflex.core.model import Prediction
from circumflex.core.past import NEVER
from circumflex.formula.outcome import aligned_outcome
from circumflex.intake import timeline
from circumflex.intake.baseline import Baseline
from circumflex.intake.inputs import has_outcome
from circumflex.intake.schema import Schema
from circumflex.metrics.inputs import read_weights
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.series import Series
from circumflex.pipeline.predictor import Predicted, Predictor
from circumflex.tables.encoding import encode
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
    if isinstance(outcome, Series):
        schema = _with_every_column(
            replace(schema, outcome=replace(outcome, horizon=-NEVER)), frame
        )
    rows = replace(
        schema.rows(frame if known.all() else frame[known]),
        y=observed,
        outcome=outcome,
        weights=read_weights(weights),
        groups=None if groups is None else pd.factorize(groups, use_na_sentinel=False)[0],
        rows=np.flatnonzero(known),
    )
    if isinstance(outcome, Series):
        rows, more = timeline.after_the_origin(rows, frame[known])
        notes += more
    return rows, notes


def read_history(new: Any, schema: Schema) -> Dataset:
    """A forecast's later rows, whose outcome is the model's as it goes on from them."""
    frame = schema.frame(new)
    if absent := [name for name in schema.term.sources if name not in frame]:
        raise CircumflexError(f"The history lacks the outcome, {listing(absent)}. Add that column.")
    values = schema.term.evaluate(frame, schema.outcome_columns)
    if not len(frame) or not (known := has_outcome(values)).any():
        raise CircumflexError(f"The history has no value of '{schema.outcome.name}'. Give some.")
    outcome, observed = schema.outcome.read_new(values[known])
    assert isinstance(outcome, Series)
    places = outcome.time, *outcome.series
    columns = [column for column in schema.columns if column.name in (*frame, *places)]
    rows = replace(encode(frame[known], columns), y=observed, outcome=outcome)
    return timeline.with_history(rows, frame[known])


def _with_every_column(schema: Schema, frame: pd.DataFrame) -> Schema:
    """A column that a forecast needs only from earlier periods comes along, where there is one."""
    return replace(schema, unused=()) if all(name in frame for name in schema.unused) else schema


def predicted_for(predictor: Predictor, data: Dataset) -> Predicted:
    """For what `read_new_rows` gave. A forecast goes a horizon at a time, as its rows come in."""
    data = replace(data, rows=None)
    if not isinstance(data.outcome, Series):
        return predictor.predict(data)
    turns, parts = timeline.turns(data), []
    for turn in np.unique(turns).tolist():
        earlier = np.flatnonzero(turns < turn)
        history = data.take(earlier) if len(earlier) else None
        rows = data.take(np.flatnonzero(turns == turn))
        parts.append(predictor.predict(replace(rows, history=history)))
    places = np.argsort(np.argsort(turns, kind="stable"))
    values = np.concatenate([part.prediction.values for part in parts])[places]
    causes = dict.fromkeys(replace(cause, n_rows=0) for part in parts for cause in part.causes)
    failed = np.concatenate([part.failed for part in parts])[places]
    return Predicted(Prediction(values), failed, tuple(causes))


def column_beside(new: Any, schema: Schema, given: Any, what: str) -> pd.Series:
    """A column of `new` by its name, or a value for each of its rows."""
    return column_or_values(given, what, schema.frame(new), isinstance(new, pd.DataFrame))


def predict_new_rows(
    predictor: Predictor, schema: Schema, data: Dataset
) -> tuple[PredictedRows, list[str]]:
    """The predictions for what `read_new_rows` gave, with remarks on rows that were a trouble."""
    predicted = predicted_for(predictor, replace(data, outcome=schema.outcome))
    prediction = predicted.prediction
    n_unseen = data.outcome.n_classes - schema.outcome.n_classes
    if n_unseen and prediction.probabilities is not None:
        padded = np.pad(prediction.probabilities, ((0, 0), (0, n_unseen)))
        prediction = prediction.with_arrays(probabilities=padded)
    predictions = PredictedRows(
        data.outcome, data.y, prediction, data.weights, None, data.groups, data.series
    )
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
