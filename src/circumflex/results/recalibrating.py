"""Learning an adjustment from new rows, as when a model moves to another population."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Method
from circumflex.core.notes import Note
from circumflex.core.step import StepChain
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History
from circumflex.engine.scoring import score
from circumflex.engine.tuned import own_folds
from circumflex.intake import new_rows
from circumflex.intake.seen_rows import RowSketch
from circumflex.pipeline.adjustment import Adjustment, including, learn_in_turn
from circumflex.pipeline.pipeline import Pipeline
from circumflex.results.facts import Estimates
from circumflex.results.finishing import score_baseline
from circumflex.results.record import ModelRecord

Record = TypeVar("Record", bound=ModelRecord)

_N_FOLDS = 5


def adjusted_on(fit: Record, adjustment: Adjustment, new: Any) -> Record:
    """A copy in which it, and the adjustments after it, are learned from `new` and scored there."""
    adjustment.check(fit.schema.outcome)
    fit.require_probabilities("Recalibration")
    rows, remarks = new_rows.read_new_rows(new, fit.schema)
    if rows.outcome != fit.schema.outcome or not np.ptp(rows.y):
        raise CircumflexError(
            "Recalibration needs rows of several of the model's classes, and of no other. Give "
            "such rows."
        )
    adjustments = including(fit.predictor.adjustments, adjustment)
    first = adjustments.index(adjustment)
    earlier, later = adjustments[:first], adjustments[first:]
    predictions, troubles = new_rows.predict_new_rows(
        fit.predictor.with_adjustments(earlier), fit.schema, rows
    )
    remarks = [*fit.overlap_cautions(rows), *remarks, *troubles]
    baseline, _ = new_rows.baseline_of(new, fit.schema, rows)
    rows = replace(rows, rows=None)
    # Nothing is fitted here: the model's answers stand in for held-out predictions.
    scored = Pipeline(StepChain(), Method(), adjustments=later)
    folds = own_folds(rows, _N_FOLDS, 0)
    metrics = tuple(metric for metric in fit.board.metrics if metric.can_score)
    history = History.begin(Experiment(rows, folds, scored), metrics)
    history.candidates.append(fit.board.candidates[fit.board.chosen])
    history.held_out.grow(1)
    prediction = predictions.prediction[history.held_out.rows][np.newaxis]
    history.held_out.put(None, [0], rows.outcome.compact(prediction))
    resampling = f"{folds.description}, of the {count(len(rows), 'row')} that recalibrated it"
    sketches = fit.sketches() | {"recalibrated": RowSketch.of(rows, fit.schema)}
    copy = replace(
        fit.with_recipe_adjusted(adjustment),
        predictor=fit.predictor.with_adjustments(earlier + learn_in_turn(later, predictions)),
        board=score(history)[0],
        facts=replace(fit.facts, resampling=resampling, n_scored=1, edges={}),
        notes=[Note("data", remark) for remark in remarks],
        history=history,
        index=pd.RangeIndex(len(rows)),
        all_rows=None,
        estimates=Estimates(
            column_summaries=fit.column_summaries(),
            sketches=sketches,
            exposures=fit.without_rows().estimates.exposures,
        ),
    )
    copy.estimates.given_baseline, _ = score_baseline(baseline, history, copy.board)
    copy.settle()
    return replace(copy, history=None, index=None)
