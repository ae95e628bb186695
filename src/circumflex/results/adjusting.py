"""A trained model with one more adjustment, learned from its held-out rows or from new ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.binned import BinnedPredictions
from circumflex.analysis.scores import corrected_scores
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.notes import Note
from circumflex.engine.experiment import own_folds
from circumflex.engine.recipes import Adjusted, Tuned, adjust_fit
from circumflex.engine.runner import RunOptions
from circumflex.engine.scoring import Scoreboard
from circumflex.intake import new_rows
from circumflex.intake.seen_rows import RowSketch
from circumflex.metrics.metric import named_metric, score_one
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.pipeline.adjustment import Adjustment, including
from circumflex.pipeline.monotone import rules_of
from circumflex.pipeline.predictor import Predictor
from circumflex.pipeline.threshold import Threshold
from circumflex.results.finishing import one_value_caution, score_baseline
from circumflex.results.record import Estimates, Record
from circumflex.results.saving import without_rows
from circumflex.results.validating import overlap_cautions
from circumflex.search.searches import GridSearch


def adjusted(record: Record, adjustment: Adjustment) -> Record:
    """A copy with the adjustment, and with the scores that it then earns."""
    if not isinstance(adjustment, Adjustment):
        raise CircumflexError(f"Give an instance of a subclass of Adjustment, not {adjustment!r}.")
    record.require_adjustable(adjustment)
    if rules_of(record.predictor) and not adjustment.keeps_order:
        raise CircumflexError(
            f"The model is monotone, and {type(adjustment).__name__} might undo that. If it never "
            "turns the order of two predictions round, set keeps_order = True in its class."
        )
    binned = None if record.has_held_out else record.estimates.binned
    if binned is not None and isinstance(adjustment, Threshold):
        return _with_true_cautions(_with_threshold_from(binned, record, adjustment))
    copy = _with_adjusted_recipe(record, adjustment)
    if record.has_held_out:
        fit = adjust_fit(record.as_fit(), adjustment, record.facts.threads)
        predictor, copy.board, copy.history = fit.predictor, fit.board, fit.history
    else:
        adjustments = including(record.predictor.adjustments, adjustment)
        predictor = record.predictor.with_adjustments(adjustments)
        copy.board, notes = _unscored(adjustment, record.board)
        copy.notes += notes
    copy.shipped = record.shipped.with_predictor(predictor)
    copy.estimates = _still_true(record, adjustment)
    return _with_true_cautions(copy)


def _with_true_cautions(copy: Record) -> Record:
    """Without the caution that it predicts one class for every row, once it no longer does."""
    outcome = copy.schema.outcome
    cautions = [one_value_caution(outcome, code) for code in range(outcome.n_classes)]
    messages = {caution.message for caution in cautions}
    others = [note for note in copy.notes if note.message not in messages]
    if len(others) < len(copy.notes):
        is_known = copy.has_held_out or copy.estimates.binned is not None
        values = copy.held_out_or_binned().prediction.values if is_known else None
        if values is not None and not np.ptp(values):
            others.append(cautions[values[0]])
        copy.notes = others
    return copy


def _with_threshold_from(binned: BinnedPredictions, record: Record, threshold: Threshold) -> Record:
    """A slim copy whose threshold, and the scores that this changes, come from `binned` counts."""
    outcome, board = record.schema.outcome, record.board
    adjustments = including(record.predictor.adjustments, threshold)
    adjustments = binned.learned(adjustments, adjustments.index(threshold), outcome)
    rows = binned.adjusted(adjustments, outcome)
    copy = _with_adjusted_recipe(record, threshold)
    copy.shipped = record.shipped.with_predictor(record.predictor.with_adjustments(adjustments))
    copy.board, _ = _unscored(threshold, board)
    copy.estimates = _still_true(record, threshold)

    changed = [metric for metric in board.metrics if threshold.changes(metric)]
    scores = score_one([metric for metric in changed if metric.built_in], rows)
    names = [metric.name for metric in board.metrics]
    for name, score in scores.items():
        copy.board.means[board.chosen, names.index(name)] = score
    side = [named_metric(name) for name in threshold.side_metrics if name not in names]
    copy.estimates.side_scores = copy.side_scores() | score_one(side, rows)
    if names[0] in scores and (before := record.estimates.corrected) is not None:
        # The old figures tell how much the choices flatter a score, and how far fits to other rows
        # widen its interval. Both carry over.
        corrected, low, high = before.values()
        metric, score = board.metrics[0], scores[names[0]]
        old_width = np.ptp(binned.interval(metric, record.held_out_or_binned()))
        widening = np.fmax((high - low) / old_width, 1) if old_width else 1
        reaches = np.append(0, binned.interval(metric, rows) - score) * widening
        figures = np.minimum(score - (board.means[board.chosen, 0] - corrected) + reaches, 1)
        copy.estimates.corrected = dict(zip(before, figures.tolist(), strict=True))

    message = (
        "The scores at this threshold come from the file's binned counts of held-out rows, which "
        "are of the chosen model alone, and of all resamples together."
    )
    if unknown := [metric.name for metric in changed if not metric.built_in]:
        message += f" Unknown without the rows themselves: {', '.join(unknown)}."
    if (note := Note("warning", message)) not in copy.notes:
        copy.notes.append(note)
    return copy


def adjusted_on(record: Record, adjustment: Adjustment, new: Any) -> Record:
    """A copy in which it, and the adjustments after it, are learned from `new` and scored there."""
    adjustment.check(record.schema.outcome)
    if has_classes := bool(record.schema.outcome.classes):
        record.shipped.require_probabilities("Recalibration")
    rows, remarks = new_rows.read_new_rows(new, record.schema)
    if has_classes and (rows.outcome != record.schema.outcome or not np.ptp(rows.y)):
        raise CircumflexError(
            "Recalibration needs rows of several of the model's classes, and of no other. Give "
            "such rows."
        )
    if not has_classes and not rows.weights_or_ones @ follow_up(rows.y).event:
        raise CircumflexError("Recalibration needs rows that had the event. Give such rows.")
    adjustments = including(record.predictor.adjustments, adjustment)
    first = adjustments.index(adjustment)
    before = record.predictor.with_adjustments(adjustments[:first])
    _, troubles = new_rows.predict_new_rows(before, record.schema, rows)
    notes = [
        *map(Note.caution, overlap_cautions(record, rows)),
        *map(Note.remark, remarks),
        *map(Note.caution, troubles),
    ]
    baseline, _ = new_rows.baseline_of(new, record.schema, rows)
    rows = replace(rows, rows=None)

    recipe: Method = Frozen(before)
    for each in adjustments[first:]:
        recipe = Adjusted(recipe, each)
    folds, metrics = own_folds(rows, 0), tuple(m for m in record.board.metrics if m.can_score)
    fit = Tuned(recipe, GridSearch([{}]), metrics).run(rows, folds, RunOptions())

    predictor = before.with_adjustments(before.adjustments + fit.predictor.adjustments)
    resampling = f"{folds.description}, of the {count(len(rows), 'row')} that recalibrated it"
    copy = replace(
        _with_adjusted_recipe(record, adjustment),
        shipped=record.shipped.with_predictor(predictor),
        board=replace(fit.board, candidates=[record.board.candidates[record.board.chosen]]),
        facts=replace(record.facts, resampling=resampling, n_scored=1, edges={}),
        notes=notes,
        history=fit.history,
        index=pd.RangeIndex(len(rows)),
        all_rows=None,
        groups=None,
        estimates=Estimates(
            column_summaries=record.column_summaries(),
            sketches=record.sketches() | {"recalibrated": RowSketch.of(rows, record.schema)},
            selection_frequency=record.estimates.selection_frequency,
            exposures=without_rows(record).estimates.exposures,
            given_baseline=score_baseline(baseline, fit.history, fit.board)[0],
        ),
    )
    copy.work_out_figures()
    return replace(copy, history=None, index=None)


@dataclass(frozen=True, eq=False, repr=False)
class Frozen(Method):
    """A method that learns nothing from its rows, because its `predictor` is fitted already."""

    weights = True

    predictor: Predictor

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        return self.predictor


def _with_adjusted_recipe(record: Record, adjustment: Adjustment) -> Record:
    """A copy that would learn the adjustment too, if it were refitted."""
    copy = replace(record, notes=list(record.notes))
    if record.recipe is not None and record.chosen is not None:
        copy.recipe = Adjusted(record.recipe, adjustment)
        copy.chosen = Adjusted(record.chosen, adjustment)
    return copy


def _unscored(adjustment: Adjustment, board: Scoreboard) -> tuple[Scoreboard, list[Note]]:
    """Without held-out predictions, the scores that the adjustment would change are unknown."""
    changed = [adjustment.changes(metric) for metric in board.metrics]
    if not board.resample_names or not any(changed):
        return board, []
    names = ", ".join(metric.name for metric in board.metrics if adjustment.changes(metric))
    note = Note.caution(
        f"Unknown after this change, since the held-out predictions were not saved: {names}.",
        f"Evaluate on new rows, or save with {keyword('slim', False)}.",
    )
    # Further columns, such as those of the .632 rule, are named after their metrics.
    stale = tuple(metric.name for metric in compress(board.metrics, changed))
    extras = {name: each for name, each in board.extras.items() if not name.startswith(stale)}
    return replace(board.without_scores(changed), extras=extras), [note]


def _still_true(record: Record, adjustment: Adjustment) -> Estimates:
    """The estimates that the adjustment leaves as they were. If the record has its rows, the others
    are worked out again on first use.
    """
    estimates, metric = record.estimates, record.board.metrics[0]
    corrected, held = estimates.corrected, estimates.optimism_held
    has_rows, side_scores = record.history is not None, estimates.side_scores or {}
    if corrected is not None and adjustment.changes(metric):
        again = has_rows and metric.can_score
        if again and estimates.choice:
            # What its own candidates do not account for, such as a choice of method, carries over.
            own = corrected_scores([record.candidates_scored])
            held = own[metric.name] - corrected[metric.name]
        corrected = None if again else dict.fromkeys(corrected, np.nan)
    unchanged = {k: v for k, v in side_scores.items() if not adjustment.changes(named_metric(k))}
    summary = estimates.prediction_summary
    if has_rows or adjustment.changes(named_metric("Brier")) or (summary and summary.of_classes):
        summary = None
    return replace(
        estimates,
        prediction_summary=summary,
        corrected=corrected,
        optimism_held=held,
        side_scores=None if has_rows else unchanged,
        by_horizon=None,
        tally=None,
    )
