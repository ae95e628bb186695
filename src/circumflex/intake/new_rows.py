"""New rows with their outcome, beside what a model predicts for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing, unknown
from circumflex.formula.outcome import aligned_outcome
from circumflex.intake.schema import Schema
from circumflex.metrics.answers import Answers
from circumflex.metrics.inputs import read_weights
from circumflex.pipeline.predictor import Predictor
from circumflex.tables.encoding import aligned

#: Rows that are more often equal than this say nothing by being equal to others.
_MOSTLY_DISTINCT = 0.9
_MANY_SHARED = 0.25


def read_new_rows(
    new: Any, schema: Schema, y: Any = None, weights: Any = None, groups: Any = None
) -> tuple[Dataset, list[str]]:
    """The rows that have an outcome, with remarks on the others. `rows` gives their positions."""
    frame, labelled = schema.frame(new), isinstance(new, pd.DataFrame)
    values = _outcome_of(frame, schema) if y is None else aligned_outcome(y, frame, labelled)
    known = values.notna().to_numpy().reshape(len(frame), -1).all(axis=1)
    if not known.any():
        name = schema.outcome.name
        raise CircumflexError(f"The outcome '{name}' has no value to score against. Fill it in.")
    lacking = int((~known).sum())
    notes = [f"Left out for having no outcome: {count(lacking, 'row')}."] * bool(lacking)

    def beside(given: Any, as_trained: str | None, what: str, otherwise: str) -> Any:
        given = as_trained if given is None else given
        if given is None or given is False:
            return None
        if not isinstance(given, str) or given != as_trained or given in frame:
            return column_beside(new, schema, given, what)[known]
        notes.append(f"{otherwise}, because the data has no column '{given}'.")
        return None

    weights = beside(weights, schema.weights, "weights", "The scores are unweighted")
    groups = beside(groups, schema.groups, "groups", "The intervals take the rows as independent")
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
    frame = schema.frame(new)
    if not isinstance(given, str):
        return aligned(given, what, frame, isinstance(new, pd.DataFrame))
    if given not in frame:
        raise unknown("column", given, frame.columns, f"for {what}=")
    return frame[given]


def answer(predictor: Predictor, schema: Schema, data: Dataset) -> tuple[Answers, list[str]]:
    """The predictions for what `read_new_rows` gave, with remarks on rows that were a trouble."""
    predicted = predictor.predict(replace(data, outcome=schema.outcome, rows=None))
    prediction = predicted.prediction
    n_unseen = data.outcome.n_classes - schema.outcome.n_classes
    if n_unseen and prediction.probabilities is not None:
        padded = np.pad(prediction.probabilities, ((0, 0), (0, n_unseen)))
        prediction = prediction.with_arrays(probabilities=padded)
    answers = Answers(data.outcome, data.y, prediction, data.weights, None, data.groups)
    return answers, list(filter(None, [predicted.sentence("got the null model's prediction")]))


def table_fingerprint(data: Dataset, schema: Schema) -> int:
    """Equal for the same rows in any order. It tells nothing of any one row."""
    return int(_row_hashes(data, schema).sum() >> np.uint64(11))


def overlap_cautions(
    new: Dataset, schema: Schema, training: Dataset | None, fingerprint: int | None
) -> list[str]:
    """A caution if the rows to score are those that trained the model, or many of them are."""
    n_shared = len(new) * (table_fingerprint(new, schema) == fingerprint)
    if training is not None and not n_shared:
        known = np.unique(_row_hashes(training, schema))
        if len(known) >= _MOSTLY_DISTINCT * len(training):
            n_shared = int(np.isin(_row_hashes(new, schema), known).sum())
    if n_shared < _MANY_SHARED * len(new):
        return []
    some = "These are the rows" if n_shared == len(new) else f"{n_shared:,} of these are rows"
    return [
        f"{some} that trained the model, so the scores are too good. Evaluate on rows that it "
        "never saw, or read its resampled scores."
    ]


def _row_hashes(data: Dataset, schema: Schema) -> Array:
    """Of the outcome and of the columns whose codes mean the same in every table."""
    names = {column.name for column in schema.needed if column.kind != "text"}
    x = data.select([at for at, name in enumerate(data.names) if name in names]).x
    if not isinstance(x, np.ndarray):
        x = (x @ np.cos(np.arange(x.shape[1])))[:, None]
    hashes = np.zeros(len(data), dtype=np.uint64)
    for values in (*x.T, *data.y.reshape(len(data), -1).T):
        # In single precision, so that a trip through a text file changes nothing.
        with np.errstate(over="ignore"):
            cells = np.nan_to_num(values.astype(np.float32) + 0, nan=-np.pi).view(np.uint32)
        hashes = pd.util.hash_array(hashes ^ cells)
    return hashes


def _outcome_of(frame: pd.DataFrame, schema: Schema) -> Any:
    if absent := [name for name in schema.term.sources if name not in frame]:
        raise CircumflexError(
            f"The data lacks the outcome, {listing(absent)}, so there is nothing to score against. "
            "Add that column, or call evaluate(x, y)."
        )
    return schema.term.evaluate(frame, schema.outcome_columns)
