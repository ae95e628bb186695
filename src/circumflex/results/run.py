"""The part of a trained model that holds its training rows and held-out predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Params
from circumflex.core.state import require, storable
from circumflex.metrics.metric import Metric
from circumflex.resampling.control import TrainControl
from circumflex.resampling.schemes import make_resamples
from circumflex.tuning.experiment import Experiment
from circumflex.tuning.held_out import HeldOut
from circumflex.tuning.runner import RunOptions, run
from circumflex.tuning.scoring import score_resamples
from circumflex.tuning.shift import shift_for_scoring
from circumflex.tuning.trial import Trial
from circumflex.tuning.workspace import Workspace

_OWN_FOLDS = 5


@storable("run")
@dataclass(frozen=True, eq=False)
class Run:
    """`index` labels the training rows."""

    experiment: Experiment
    held_out: HeldOut
    index: pd.Index

    def null_scores(self, metrics: tuple[Metric, ...]) -> Floats:
        """(resamples, metrics) for a model with no predictors.

        Pooled schemes get one answer for all rows. Leaving a row out moves the null model away
        from it, which would make the baseline look worse than it is.
        """
        experiment, data = self.experiment, self.experiment.data
        bare = data.select([])
        tests = [
            self.held_out.rows[self.held_out.span(i)] for i in range(self.held_out.n_resamples)
        ]
        store, whole = HeldOut(data, tests, 1), data.outcome.null_model(data)
        for at, test in enumerate(tests):
            pooled = experiment.pooled
            null = (
                whole
                if pooled
                else data.outcome.null_model(bare.take(experiment.resamples[at].train))
            )
            store.put(at, [0], null.predict_dataset(bare.take(test))[np.newaxis])
        scores: Floats = score_resamples(store, data, metrics, experiment.pooled)[0]
        return scores

    def check_state(self) -> None:
        n_rows, rows = len(self.experiment.data), self.held_out.rows
        require(len(self.index) == n_rows == self.experiment.resamples.n_rows, "the row count")
        require(((rows >= 0) & (rows < n_rows)).all(), "held-out rows")


def with_own_folds(experiment: Experiment) -> Experiment:
    """The experiment on five folds, for when its own resamples cannot serve."""
    data = experiment.data
    n_folds = min(_OWN_FOLDS, len(np.unique(data.units)))
    folds = make_resamples(TrainControl("cv", number=n_folds), data, None, experiment.seed)
    return replace(experiment, resamples=folds)


def predict_held_out(experiment: Experiment, candidate: Params) -> HeldOut:
    """Run one candidate again, with probabilities."""
    alone = replace(experiment, candidates=[candidate], needs_probabilities=True)
    trial = Trial(Workspace(alone))
    run([trial], RunOptions.from_keywords())
    if failures := [note.message for note in trial.notes if note.kind == "failure"]:
        raise CircumflexError(f"'{alone.method.name}' failed on held-out rows. {failures[0]}")
    if alone.sampling and trial.held_out.shares is not None:
        shift_for_scoring(trial.held_out, alone.data, alone.pooled)
    return trial.held_out
