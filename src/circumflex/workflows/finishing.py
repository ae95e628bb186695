"""From a finished trial to a trained model: choose, refit, and gather the notes."""

from __future__ import annotations

import time
from dataclasses import replace

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.notes import REFIT, Note, cause_of, spell_params
from circumflex.core.running import collect_notes
from circumflex.results.run import Run, predict_held_out, with_own_folds
from circumflex.results.trained import TrainedModel
from circumflex.tuning.isolation import isolated
from circumflex.tuning.shift import learn_shift
from circumflex.tuning.trial import Trial
from circumflex.workflows.training_data import TrainingData


def finish(study: TrainingData, trial: Trial, threads: int) -> TrainedModel:
    board = trial.scoreboard()
    candidate = board.candidates[board.chosen]
    started = time.perf_counter()
    try:
        with isolated(), collect_notes() as messages:
            chain = trial.workspace.fit(candidate, threads=threads)
    except Exception as error:
        chosen = f" with {spell_params(candidate)}" if candidate else ""
        raise CircumflexError(
            f"The final fit of '{trial.experiment.method.name}'{chosen} failed. {cause_of(error)}"
        ) from error
    if trial.experiment.sampling and trial.experiment.method.probabilities:
        chain = replace(chain, shift=_shift(trial, board.chosen))
    notes = [
        *(Note("data", message) for message in study.notes),
        *trial.notes,
        *(Note("warning", message, REFIT) for message in messages),
    ]
    seconds = trial.seconds + time.perf_counter() - started
    run = Run(trial.experiment, trial.held_out, study.index)
    return TrainedModel.assemble(
        study.schema, chain, board, run, study.control, notes, seconds, trial.fits + 1
    )


def _shift(trial: Trial, chosen: int) -> Floats:
    experiment = trial.experiment
    if len(experiment.resamples):
        return learn_shift(trial.held_out, experiment.data, chosen)
    inner = predict_held_out(with_own_folds(experiment), experiment.candidates[chosen])
    return learn_shift(inner, experiment.data, 0)
