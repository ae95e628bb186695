"""Tuning and refitting, as one thing to fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Params
from circumflex.core.notes import REFIT, Note, cause_of, spell_params
from circumflex.core.running import clock, collect_notes
from circumflex.core.state import storable
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History
from circumflex.engine.isolation import isolated
from circumflex.engine.optimism import training_rows_to_score
from circumflex.engine.runner import RunOptions, Start, run
from circumflex.engine.scoring import Scoreboard, score_and_choose
from circumflex.metrics.metric import Metric
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import learn_in_turn
from circumflex.pipeline.pipeline import WHOLE, Pipeline
from circumflex.pipeline.predictor import Predictor
from circumflex.resampling.control import TrainControl
from circumflex.resampling.schemes import make_resamples
from circumflex.resampling.splits import Resamples
from circumflex.search.base import Proposal, Search
from circumflex.search.grid import GridSearch

_OWN_FOLDS = 5


class Fittable(Protocol):
    """All that it takes to make a model from rows: `Tuned`, `Adjusted` or `Stack`."""

    def fit(self, data: Dataset, options: RunOptions, resamples: Resamples) -> TunedFit:
        """The finished predictor, with its scores in these resamples."""

    @property
    def pipeline(self) -> Pipeline:
        """The same as one pipeline, which the runner can fit to a resample."""

    @property
    def first_search(self) -> Tuned:
        """The one whose metrics and seed are those of the whole."""

    def with_searches(self, change: Callable[[Tuned], Tuned]) -> Fittable:
        """A copy in which every search is changed."""


@dataclass(frozen=True)
class Trial:
    """The held-out predictions of a search, and the scores that chose among its candidates."""

    history: History
    board: Scoreboard

    def with_outputs(self, threads: int) -> Trial:
        return Trial(with_outputs(self.history, [self.board.chosen], threads), self.board)

    @cached_property
    def adjusted_history(self) -> History:
        return self.history.adjusted(np.array([self.board.chosen]))

    def predictions(self, resample: int | None = None) -> PredictedRows:
        """Those of the choice, with its adjustments."""
        return self.adjusted_history.predictions(self.board.chosen, resample)


@dataclass(frozen=True)
class TunedFit(Trial):
    """What fitting a `recipe` gave. `chosen` is that recipe with every choice made.

    A blend's scores allow for its choices, and `optimism` is what that took off the first one.
    `leaderboard` has a row for each model that `auto` tried.
    """

    predictor: Predictor
    recipe: Fittable
    chosen: Fittable
    notes: list[Note]
    optimism: float = 0.0
    leaderboard: list[dict[str, Any]] | None = None

    @property
    def pipeline(self) -> Pipeline:
        return self.chosen.pipeline


@storable("tuned")
@dataclass(frozen=True, eq=False)
class Tuned:
    """A pipeline with a search for its best candidate, by the first of the `metrics`."""

    pipeline: Pipeline
    search: Search
    control: TrainControl
    metrics: tuple[Metric, ...]
    seed: int = 0

    @property
    def first_search(self) -> Tuned:
        return self

    def with_searches(self, change: Callable[[Tuned], Tuned]) -> Tuned:
        return change(self)

    def without_functions(self) -> Tuned:
        """A copy in which the user's own metrics have only their names."""
        return replace(self, metrics=tuple(metric.without_function() for metric in self.metrics))

    def fit(self, data: Dataset, options: RunOptions, resamples: Resamples) -> TunedFit:
        """Try the search's proposals on resamples of `data`, choose one, and refit it on all."""
        (history,) = run([self.start(data, resamples)], options)
        return self.finish(history, options)

    def start(self, data: Dataset, resamples: Resamples, **changes: Any) -> Start:
        """The first half of `fit`, so that several can run in one pool. It makes every refusal.

        `changes` are to the fields of the `Experiment`.
        """
        outputs = self.pipeline.needs_outputs or any(m.needs_probabilities for m in self.metrics)
        in_sample = training_rows_to_score(resamples, self.metrics, self.pipeline.method)
        experiment = Experiment(data, resamples, self.pipeline, self.seed, outputs, in_sample)
        with isolated(), collect_notes():
            history = _with_implied_params(
                History.begin(replace(experiment, **changes), self.metrics)
            )
            proposal = self.search.propose(history)
            assert proposal is not None
            history.check_candidates(proposal.candidates)
        return Start(self.search, history, proposal)

    def finish(self, history: History, options: RunOptions) -> TunedFit:
        """The second half of `fit`."""
        board, notes = score_and_choose(history, self.control.selection)
        params, started = _refit_params(history, board.chosen), clock()
        try:
            with isolated(), collect_notes() as messages:
                predictor = history.experiment.fit(params, threads=options.threads)
        except Exception as error:
            spelled = f" with {spell_params(params)}" if params else ""
            raise CircumflexError(
                f"The final fit of '{self.pipeline.method.name}'{spelled} failed. {cause_of(error)}"
            ) from error
        finally:
            history.experiment.release()
        if any(adjustment.learns for adjustment in predictor.adjustments):
            predictions = predictions_with_outputs(history, board.chosen, options.threads)
            predictor = predictor.with_adjustments(
                learn_in_turn(predictor.adjustments, predictions)
            )
        history.log.n_fits += 1
        history.log.seconds += clock() - started
        notes += [Note("warning", message, REFIT) for message in messages]
        recipe = replace(self, pipeline=history.pipeline)
        candidate = {name: params[name] for name in board.candidates[board.chosen]}
        chosen = replace(
            self, pipeline=history.pipeline.with_params(params), search=GridSearch([candidate])
        )
        return TunedFit(history, board, predictor, recipe, chosen, notes)


def _with_implied_params(history: History) -> History:
    """What the method reads from the whole table is fixed, for every resample and any refit."""
    pipeline = history.pipeline
    with collect_notes() as messages:
        implied = pipeline.method.implied_params(history.design, pipeline.method_params)
    if not implied:
        return history
    experiment = replace(history.experiment, pipeline=pipeline.with_params(implied))
    history = History.begin(experiment, history.metrics)
    history.log.notes[WHOLE, ()] = [Note("warning", message) for message in messages]
    return history


def try_candidates(
    experiments: list[Experiment], candidates: list[list[Params]], threads: int
) -> list[History]:
    """Each experiment's history of the given candidates, with no choice and no refit."""
    starts = [
        Start(GridSearch(), History.begin(experiment), Proposal(some))
        for experiment, some in zip(experiments, candidates, strict=True)
    ]
    try:
        return run(starts, RunOptions(threads, progress=None))
    finally:
        for experiment in experiments:
            experiment.release()


def with_own_folds(experiment: Experiment, n_folds: int = _OWN_FOLDS) -> Experiment:
    """The experiment on a few folds, for when its own resamples cannot serve."""
    folds = own_folds(experiment.data, n_folds, experiment.seed)
    return replace(experiment, resamples=folds, scores_training_rows=())


def own_folds(data: Dataset, n_folds: int, seed: int) -> Resamples:
    control = TrainControl("cv", number=min(n_folds, most_folds(data)))
    return make_resamples(control, data, data.time, seed)


def most_folds(data: Dataset) -> int:
    n_units = len(np.unique(data.units))
    return n_units if data.time is None else min(n_units, len(np.unique(data.time)) - 1)


def with_outputs(history: History, candidates: list[int], threads: int) -> History:
    """The history, in which these candidates have been run again if they gave only values."""
    lacking = [at for at in candidates if not history.held_out.has_outputs[at]]
    if not lacking or not history.data.outcome.outputs or not history.pipeline.method.probabilities:
        return history
    experiment = replace(history.experiment, needs_outputs=True, scores_training_rows=())
    again = rerun(experiment, [history.candidates[at] for at in lacking], threads)
    store = history.held_out.copy()
    store.has_outputs[lacking] = True
    store.put(None, lacking, again.held_out.arrays)
    return history.changed(held_out=store)


def predictions_with_outputs(history: History, candidate: int, threads: int) -> PredictedRows:
    """One candidate's unadjusted held-out answers, from folds of its own if there were none."""
    if history.n_resamples:
        return with_outputs(history, [candidate], threads).predictions(candidate)
    experiment = replace(with_own_folds(history.experiment), needs_outputs=True)
    return rerun(experiment, [history.candidates[candidate]], threads).predictions(0)


def rerun(experiment: Experiment, candidates: list[Params], threads: int) -> History:
    (history,) = try_candidates([experiment], [candidates], threads)
    if failures := [n.message for n in history.log.ordered_notes() if n.kind == "failure"]:
        name = experiment.pipeline.method.name
        raise CircumflexError(f"'{name}' failed on held-out rows. {failures[0]}")
    return history


def _refit_params(history: History, chosen: int) -> Params:
    """The candidate, with what its fits in the resamples learned, such as a number of rounds."""
    candidate, reports = history.candidates[chosen], history.log.reports.get(chosen)
    if not reports:
        return candidate
    params = history.pipeline.with_params(candidate).method_params
    learned = history.pipeline.method.refit_params(params, [reports[at] for at in sorted(reports)])
    return candidate | {name: value for name, value in learned.items() if value != params.get(name)}
