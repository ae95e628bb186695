"""Learning an adjustment from new rows, as when a model moves to another population."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.notes import Note
from circumflex.engine.experiment import own_folds
from circumflex.engine.recipes import Adjusted, Tuned
from circumflex.engine.runner import RunOptions
from circumflex.intake import new_rows
from circumflex.intake.seen_rows import RowSketch
from circumflex.pipeline.adjustment import Adjustment, including
from circumflex.pipeline.predictor import Predictor
from circumflex.results.facts import Estimates
from circumflex.results.finishing import score_baseline
from circumflex.results.record import ModelRecord
from circumflex.search.searches import GridSearch

Record = TypeVar("Record", bound=ModelRecord)


@dataclass(frozen=True, eq=False, repr=False)
class Frozen(Method):
    """A method that learns nothing from its rows, because its `predictor` is fitted already."""

    predictor: Predictor

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return self.predictor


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
    _, troubles = new_rows.predict_new_rows(
        fit.predictor.with_adjustments(earlier), fit.schema, rows
    )
    remarks = [*fit.overlap_cautions(rows), *remarks, *troubles]
    baseline, _ = new_rows.baseline_of(new, fit.schema, rows)
    rows = replace(rows, rows=None)
    recipe: Method = Frozen(fit.predictor.with_adjustments(earlier))
    for each in later:
        recipe = Adjusted(recipe, each)
    folds, metrics = own_folds(rows, 0), tuple(m for m in fit.board.metrics if m.can_score)
    again = Tuned(recipe, GridSearch([{}]), metrics).run(rows, folds, RunOptions())
    history = again.history
    resampling = f"{folds.description}, of the {count(len(rows), 'row')} that recalibrated it"
    sketches = fit.sketches() | {"recalibrated": RowSketch.of(rows, fit.schema)}
    copy = replace(
        fit.with_recipe_adjusted(adjustment),
        predictor=fit.predictor.with_adjustments(earlier + again.predictor.adjustments),
        board=replace(again.board, candidates=[fit.board.candidates[fit.board.chosen]]),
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
