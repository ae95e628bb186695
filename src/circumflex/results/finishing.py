"""From a run to its record, with what there is to find out before the user gets the model."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from circumflex import results
from circumflex.analysis.reruns import NewValueScore, score_new_values
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, either
from circumflex.core.model import Model
from circumflex.core.notes import Note
from circumflex.core.outcome import Outcome
from circumflex.engine.history import History
from circumflex.engine.recipes import Fit, unwrapped
from circumflex.engine.runner import RunOptions
from circumflex.engine.scoring import Scoreboard
from circumflex.engine.stacking import Stack
from circumflex.engine.workers import isolated
from circumflex.formula.design import Design
from circumflex.intake.baseline import Baseline
from circumflex.intake.ties import Tie
from circumflex.intake.training_data import TrainingData
from circumflex.methods.selection import times_kept
from circumflex.outcomes.series import ForecastModel, Series
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.pipeline.predictor import Member, Predictor, StandIns
from circumflex.results.predicting import TablePredictor
from circumflex.results.record import Estimates, Record, TrainingFacts

_GLANCE = 12
_MOST_ROWS = 2000
_MOST_ROWS_IN_A_HURRY = 20_000


def record_of_run(training: TrainingData, fit: Fit, options: RunOptions) -> Record:
    given_baseline, remarks = score_baseline(training.baseline, fit.history, fit.board)
    notes = [*training.notes, *map(Note.caution, remarks), *_constant_cautions(fit)]
    facts = TrainingFacts.of(fit, options.threads)
    record = Record(
        TablePredictor(training.schema, fit.predictor, facts.method, facts.probabilities),
        fit.board,
        facts,
        training.control,
        [*notes, *fit.notes],
        fit.recipe,
        fit.chosen,
        fit.history,
        training.index,
        Estimates(
            given_baseline=given_baseline,
            selection_frequency=_kept_shares(fit),
            leaderboard=fit.leaderboard,
            optimism_removed=fit.optimism,
            new_value=_score_tie(training.tie, fit, options.threads, options.deadline),
        ),
        training.with_weightless,
        training.groups,
    )
    if fit.history.data.outcome.is_among((*TIMES_TO_EVENT, "ordered classes")):
        record.notes[:0] = results.assumptions.cautions(record)
    return ignoring(record, _unused_columns(fit))


def ignoring(record: Record, names: list[str]) -> Record:
    """A copy for which new rows need not have these columns, since it makes no use of them."""
    if not names:
        return record
    steps = [StandIns.of(record.kept_history().data, names), *record.predictor.steps]
    schema = replace(record.schema, unused=tuple(names))
    predictor = replace(record.predictor, steps=steps)
    return replace(record, shipped=replace(record.shipped, schema=schema, predictor=predictor))


def _unused_columns(fit: Fit) -> list[str]:
    """The user's columns that a filter, a lasso or a selection has left with no say."""
    data, predictor = fit.history.data, fit.predictor
    if isinstance(outcome := data.outcome, Series):
        needed = {outcome.time, *outcome.series} | _future_sources(
            predictor, data.names, outcome.horizon
        )
        return [name for name in data.names if name not in needed]
    if data.is_sparse or fit.experiment.pipeline.chain.reads_across_columns or not predictor.steps:
        return []
    used = predictor.model.used_columns()
    columns = predictor.design if used is None else [predictor.design[at] for at in used]
    needed = {name for column in columns for name in column.sources}
    for step in predictor.steps:
        if isinstance(step, Design):
            needed |= {name for each in step.beside for name in each.node.sources}
    return [name for name in data.names if name not in needed] if needed else []


def _future_sources(model: Model, names: list[str], horizon: int) -> set[str]:
    """Those of the columns with these `names` that a forecast reads in the periods to come."""
    if isinstance(model, ForecastModel):
        return model.future_sources(horizon)
    if isinstance(model, Predictor | Member):
        inner = model.model if isinstance(model, Predictor) else model.predictor
        return _future_sources(inner, names, horizon)
    members = model.member_models().values()
    found = (_future_sources(member, names, horizon) for member in members)
    return set().union(*found) if members else set(names)


def _kept_shares(fit: Fit) -> dict[str, float] | None:
    """How often the resamples kept each predictor, where the method selects some."""
    reports = fit.history.log.reports_of(fit.board.chosen)
    kept = times_kept(reports, fit.experiment.pipeline.method_params)
    return {name: times / len(reports) for name, times in kept.items()} or None


def score_baseline(
    baseline: Baseline | None, history: History, board: Scoreboard
) -> tuple[dict[str, Floats] | None, list[str]]:
    """The scores, in each resample, of the user's own predictions, and a remark on any missing."""
    if baseline is None or not history.n_resamples:
        return None, []
    data, rows = history.data, history.held_out.rows
    prediction = baseline.filled(data.outcome.null_model(data).predict_dataset(data))
    scores = history.holding(prediction[rows]).scores(history.metrics)[0]
    scores[np.isnan(board.by_resample[board.chosen])] = np.nan
    n_missing = int((~baseline.known[np.unique(rows)]).sum())
    return {baseline.name: scores}, baseline.remarks(n_missing, "held-out row")


def _score_tie(
    tie: Tie | None, fit: Fit, threads: int, deadline: float | None
) -> NewValueScore | None:
    """The score for a new value of the column, from fits of the chosen pipeline.

    Under a time limit, a blend's heaviest member stands for it, and some values for a tall table.
    """
    if tie is None:
        return None
    experiment, levels, member = fit.experiment, tie.levels, None
    data, stack = experiment.data, experiment.pipeline.inner
    if deadline is not None and isinstance(stack, Stack) and len(stack.members) > 1:
        member = stack.heaviest
        pipeline, adjustments = unwrapped(stack.members[member])
        experiment = replace(experiment, pipeline=pipeline, adjustments=adjustments)
        data = stack.columns_of(member, data)
    # A row without a value may be any patient's, and would pass for a new one.
    used = tie.known
    if deadline is not None:
        used = used & (levels % math.ceil(len(data) / _MOST_ROWS_IN_A_HURRY) == 0)
    if not used.all():
        data, levels = replace(data.take(np.flatnonzero(used)), rows=None), levels[used]
    experiment = replace(experiment, data=data, fit_seconds=None, needs_outputs=True)
    metric = fit.board.metrics[0]
    try:
        found = score_new_values(experiment, metric, tie.column, levels, threads, deadline)
    except CircumflexError:
        # The method cannot do with two thirds of the rows.
        return None
    return replace(found, member=member)


def _constant_cautions(fit: Fit) -> list[Note]:
    """A glance at some training rows clears nearly every model. The others are judged on more."""
    data = fit.history.data
    uses_predictors = fit.experiment.pipeline.inner.uses_predictors and fit.predictor.design
    if not uses_predictors or data.series is not None:
        return []
    for n_rows in (_GLANCE, _MOST_ROWS):
        by_outcome = np.argsort(data.outcome.strata(data.y), kind="stable")
        ranks = np.linspace(0, len(data) - 1, min(n_rows, len(data))).astype(np.intp)
        with isolated():
            prediction = fit.predictor.predict(data.take(by_outcome[ranks])).prediction
        if np.ptp(prediction.values):
            return []
    if any(np.ptp(array, axis=0).any() for array in prediction.arrays.values()):
        return [one_value_caution(data.outcome, prediction.values[0])]
    shown = _shown(data.outcome, prediction.values[0])
    doubt = (
        f"The final model predicts one constant, {shown}, for every row: it found no use for the "
        "predictors."
    )
    return [Note.caution(doubt, "Try a more flexible setting or another method.")]


def one_value_caution(outcome: Outcome, value: float) -> Note:
    """For a model whose probabilities vary, and whose predicted class does not."""
    advice = f"Choose another cut-off with {either('with_threshold()', '--threshold')}."
    doubt = f"The final model predicts {_shown(outcome, value)} for every row."
    return Note.caution(doubt, advice if outcome.n_classes == 2 else "")


def _shown(outcome: Outcome, value: float) -> str:
    shown = outcome.column(np.array([value]))[0]
    return f"{shown:.6g}" if isinstance(shown, float) else f"'{shown}'"
