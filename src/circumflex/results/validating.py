"""A trained model on new rows: its scores there, whether it has seen them, and their drift."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from circumflex.analysis.drift import Change, ColumnDrift, changes, overall, prediction_changes
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, CircumflexWarning, control_of, keyword, worded
from circumflex.core.outcome import Outcome
from circumflex.intake import new_rows
from circumflex.metrics.evaluation import Evaluation, evaluate_predictions
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.series import Series
from circumflex.pipeline.intervals import OriginalScale
from circumflex.pipeline.threshold import costs_among
from circumflex.preprocess.base import unused_names
from circumflex.results.pairing import paired_scores
from circumflex.results.record import Record
from circumflex.results.trained import TrainedModel, record_of

#: With this share of seen rows, scores are too good.
_MANY_SEEN = 0.25


def evaluate(
    record: Record,
    new: Any,
    y: Any,
    weights: Any,
    groups: Any,
    by: Any,
    scale: OriginalScale,
    against: TrainedModel | None,
) -> Evaluation:
    rows, notes = new_rows.read_new_rows(new, record.schema, y, weights, groups)
    predictions, troubles = new_rows.predict_new_rows(record.predictor, record.schema, rows)
    baseline, remarks = new_rows.baseline_of(new, record.schema, rows)
    notes += remarks
    rivals = {}
    null = replace(record.predictor, model=record.predictor.null, adjustments=[])
    if rows.series is not None:
        rivals[rows.outcome.null_name], _ = new_rows.predict_new_rows(null, record.schema, rows)
    if baseline is not None:
        of_null, _ = new_rows.predict_new_rows(null, record.schema, rows)
        rivals[baseline.name] = replace(of_null, prediction=baseline.filled(of_null.prediction))
    paired = None
    if against is not None:
        other = record_of(against, keyword("against"))
        paired = paired_scores(record, predictions, rows, other, new, y, scale)
    predictions = record.on_scale(predictions, scale)
    if record.rescaling(scale) is not None:
        undo, source = record.schema.term.invert, record.schema.term.sources[0]
        rivals = {name: each.rescaled(undo, undo, source) for name, each in rivals.items()}
        notes += record.shipped.rescaling_notes(scale)
    outcome = record.schema.outcome
    if (threshold := record.predictor.threshold(outcome)) not in (None, 0.5):
        notes.append(f"A row is '{outcome.positive_label}' from a probability of {threshold:.4g}.")
    if (costs := costs_among(record.predictor.adjustments)) is not None:
        notes.append(costs.sentence(predictions))
    metrics = metrics_on_new_rows(record)
    evaluation = evaluate_predictions(predictions, metrics, notes)
    evaluation.baselines = {
        name: evaluate_predictions(each, metrics) for name, each in rivals.items()
    }
    evaluation.cautions = [*overlap_cautions(record, rows), *troubles]
    evaluation.against = paired
    if by is not None:
        evaluation.split_by(new_rows.column_beside(new, record.schema, by, "by").iloc[rows.rows])
    return evaluation


def metrics_on_new_rows(record: Record) -> list[Metric]:
    """Those that it was trained with, and the costs where its threshold has a cost rule."""
    costs = costs_among(record.predictor.adjustments)
    return [*record.board.metrics, *(costs.metrics if costs else ())]


def predictions_for(record: Record, new: Any, outcome: Outcome | None = None) -> PredictedRows:
    """Predictions beside the outcome of new rows. What is worth knowing is a warning."""
    schema = replace(record.schema, outcome=outcome or record.schema.outcome)
    rows, notes = new_rows.read_new_rows(new, schema)
    predictions, troubles = new_rows.predict_new_rows(record.predictor, schema, rows)
    if said := [*overlap_cautions(record, rows), *notes, *troubles]:
        warnings.warn(" ".join(said), CircumflexWarning, stacklevel=5)
    return predictions


def overlap_cautions(record: Record, rows: Dataset) -> list[str]:
    """A caution if many of the rows to score trained the model, or recalibrated it."""
    cautions = []
    for use in record.sketches():
        share = record.share_seen(rows, use) or 0
        if share >= _MANY_SEEN:
            some = f"About {round(share * len(rows)):,} of these are rows"
            if share == 1:
                some = "These are the rows"
            cautions.append(
                f"{some} that {use} the model, so the scores are too good. Evaluate on rows "
                "that it never saw, or read its resampled scores."
            )
    return cautions


def drift(fit: TrainedModel, new: Any, predictions: bool = False) -> pd.DataFrame:
    """The predictors whose values, levels, words or missing share have moved, most changed first.

    `change` is the share of the rows that have moved, and `what` says how. A column has `drifted`
    where that is more than chance would give, and is over 10%, or 3% for what is new or has
    doubled. The `time` column is left out, since new rows are always later. A slim model can do
    this, since it keeps summaries of its columns. `predictions` adds a row for those.

    >>> import circumflex as cx
    >>> cars = cx.load_dataset("mtcars")
    >>> fit = cx.train("mpg ~ wt + hp", cars, method="lm")
    >>> cx.drift(fit, cars.assign(wt=cars["wt"] * 454))["drifted"].to_dict()
    {'wt': True, 'hp': False}
    >>> cx.drift(fit, cars.assign(wt=cars["wt"] * 454), predictions=True).loc["predictions", "what"]
    'predictions are lower'
    """
    record = record_of(fit, "drift")
    frame, records = record.schema.frame(new), {}
    for each in column_drifts(record, frame):
        size, drifted, what = _drift_row(each.changes)
        if each.column.kind == "text" and each.summary.words is None:
            what = what or "its words are not judged, since the file has none: train it again"
        records[each.column.name] = size, drifted, what
    # A forecast's predictions are meant to move.
    if predictions and not isinstance(record.schema.outcome, Series):
        (name,) = unused_names(["predictions"], records)
        records[name] = _prediction_drift(record, frame)
    table = pd.DataFrame.from_dict(records, "index", columns=["change", "drifted", "what"])
    table = table.astype({"change": float, "drifted": bool}).rename_axis("column")
    return table.sort_values(["drifted", "change"], ascending=False, kind="stable")


def column_drifts(record: Record, frame: pd.DataFrame) -> Iterator[ColumnDrift]:
    schema, summaries = record.schema, record.column_summaries()
    left_out = [name for name in schema.unused if name not in frame]
    if time := schema.column_for("time"):
        left_out.append(time)
    if isinstance(schema.outcome, Series):
        # Its rows need no place in time to be compared.
        schema = replace(schema, outcome=schema.outcome.as_number)
    rows = replace(schema, unused=tuple(left_out)).rows(frame).with_rare_labels_hidden()
    if not len(rows) or not all(name in summaries for name in rows.names):
        raise CircumflexError(
            "Drift needs some new rows, and summaries of the training columns. A slim file of "
            "format 1 and a model of a sparse matrix have none: train again on a table."
        )
    for at, column in enumerate(rows.columns):
        summary, values = summaries[column.name], rows.cells([at])[:, 0]
        yield ColumnDrift(column, summary, values, changes(summary, values, column, rows.n_columns))


def _prediction_drift(record: Record, frame: pd.DataFrame) -> tuple[float, bool, str]:
    if (summary := record.prediction_summary()) is None:
        mend = f"train it again, with a control such as {control_of('cv')}"
        return math.nan, False, worded(f"not judged, for lack of held-out predictions: {mend}")
    predicted = record.predictor.predict(record.schema.rows(frame))
    return _drift_row(prediction_changes(summary, predicted, record.schema.outcome))


def _drift_row(found: list[Change]) -> tuple[float, bool, str]:
    change = overall(found)
    return change.size, change.counts, change.words
