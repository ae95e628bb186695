"""One experiment while it runs: which jobs come next, and what has come back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.errors import CircumflexError, count
from circumflex.core.notes import Note, spell_params
from circumflex.metrics.metric import Metric
from circumflex.tuning import racing, scoring
from circumflex.tuning.experiment import WHOLE, Experiment
from circumflex.tuning.held_out import HeldOut
from circumflex.tuning.jobs import Job, JobResult, fit_groups
from circumflex.tuning.selection import choose
from circumflex.tuning.shift import shift_for_scoring
from circumflex.tuning.workspace import Workspace

_NAMED_AT_MOST = 5


class Trial:
    """Plans the jobs in rounds, gathers their results, and scores them."""

    def __init__(
        self,
        workspace: Workspace,
        metrics: Sequence[Metric] = (),
        selection: str = "best",
        race: bool = False,
    ) -> None:
        self.workspace, self.metrics = workspace, tuple(metrics)
        self.selection, self.race = selection, race
        experiment = self.experiment = workspace.experiment
        self.held_out = _empty_store(experiment, experiment.scored_resamples)
        blended = experiment.resamples.method == "boot632"
        self.apparent = _empty_store(experiment, [WHOLE]) if blended else None
        self.alive = np.arange(len(experiment.candidates))
        self.failed: set[int] = set()
        self.planned = 0
        self.fits = 0
        self.seconds = 0.0
        self._notes: dict[tuple[int, tuple[int, ...]], list[Note]] = {}
        self._verdicts: list[Note] = []

    @property
    def notes(self) -> list[Note]:
        """In the plan's order, whatever order the jobs finished in."""
        return [note for key in sorted(self._notes) for note in self._notes[key]] + self._verdicts

    def jobs_left(self) -> int:
        """How many jobs remain to be planned, if no more candidates are dropped."""
        remaining = len(self._resamples()) - self.planned
        return remaining * len(fit_groups(self.experiment, self.alive)) if remaining else 0

    def next_jobs(self) -> list[Job]:
        """The next round, resample by resample. A grid has one round; a race has many."""
        resamples, start = self._resamples(), self.planned
        if self.race and 0 < start < self.held_out.n_resamples:
            self.alive = self._still_in_the_race()
        racing_on = self.race and len(self.alive) > 1
        self.planned = (
            min(max(start + 1, racing.BURN_IN), len(resamples)) if racing_on else len(resamples)
        )
        groups = fit_groups(self.experiment, self.alive.tolist()) if start < self.planned else []
        return [Job(each, group) for each in resamples[start : self.planned] for group in groups]

    def receive(self, job: Job, result: JobResult) -> None:
        succeeded = [job.candidates[position] for position in result.succeeded]
        if result.prediction is not None:
            store = self.apparent if job.resample == WHOLE and self.apparent else self.held_out
            store.put(max(job.resample, 0), succeeded, result.prediction)
        if result.notes:
            self._notes[job.resample, job.candidates] = result.notes
            self.failed |= set(job.candidates) - set(succeeded)
        self.fits += 1
        self.seconds += result.seconds

    def scoreboard(self) -> scoring.Scoreboard:
        """Score every candidate and choose one. Refuses if none is complete."""
        experiment, complete = self.experiment, self._complete()
        self._verdicts = self._untried(complete)
        scores = self._scores(self.metrics)
        names = [experiment.resample_name(each) for each in experiment.scored_resamples]
        names = [experiment.resamples.method] if experiment.pooled else names
        self._verdicts += scoring.drop_undefined(scores, complete, self.metrics, names)
        means, deviations = scoring.mean_and_deviation(scores)
        # A candidate dropped from a race keeps its scores so far. One that failed has none.
        unscored = sorted(self.failed | (set(self.alive.tolist()) - set(complete.tolist())))
        means[unscored] = deviations[unscored] = np.nan
        extras = {"resamples": self.held_out.done.sum(axis=1)} if self.race else {}
        board = scoring.Scoreboard(
            experiment.candidates, self.metrics, names, scores, means, deviations, extras
        )
        if self.apparent is not None:
            board = scoring.blend_632(board, self.apparent, experiment.data)
        return replace(board, chosen=self._choose(board, complete)) if names else board

    def _resamples(self) -> list[int]:
        return self.experiment.scored_resamples + ([WHOLE] if self.apparent else [])

    def _scores(self, metrics: Sequence[Metric]) -> Floats:
        data, pooled = self.experiment.data, self.experiment.pooled
        if self.experiment.sampling and self.held_out.shares is not None:
            shift_for_scoring(self.held_out, data, pooled)
            if self.apparent is not None:
                self.apparent.shifts = self.held_out.shifts
        return scoring.score_resamples(self.held_out, data, metrics, pooled)

    def _still_in_the_race(self) -> Ints:
        alive = self.alive[~np.isin(self.alive, list(self.failed))]
        merit = self._scores(self.metrics[:1])[alive, : self.planned, 0]
        kept: Ints = alive[~racing.clearly_behind(merit if self.metrics[0].maximize else -merit)]
        return kept

    def _complete(self) -> Ints:
        complete = self.held_out.complete
        if self.apparent is not None:
            complete = np.intersect1d(complete, self.apparent.complete)
        if len(complete):
            return complete
        failures = [note for note in self.notes if note.kind == "failure"]
        if set(self.alive.tolist()) - self.failed:
            raise CircumflexError(
                "The time limit came before any candidate had all of its resamples. Raise "
                "time_limit, use fewer resamples, or give a checkpoint to carry on from."
            )
        cause = Counter(note.message for note in failures).most_common(1)[0][0]
        where = list(dict.fromkeys(note.resample for note in failures if note.message == cause))
        raise CircumflexError(
            f"No candidate of '{self.experiment.method.name}' could be fitted in every resample. "
            f"In {where[0] if len(where) == 1 else count(len(where), 'resample')}: {cause}"
        )

    def _untried(self, complete: Ints) -> list[Note]:
        untried = sorted(set(self.alive.tolist()) - set(complete.tolist()) - self.failed)
        if not untried:
            return []
        named = [spell_params(self.experiment.candidates[i]) for i in untried[:_NAMED_AT_MOST]]
        rest = f"; and {len(untried) - len(named):,} more" if len(untried) > len(named) else ""
        total = count(len(self.experiment.candidates), "candidate")
        message = f"At the time limit, {len(untried):,} of {total} were not tried in full: "
        return [Note("warning", f"{message}{'; '.join(named)}{rest}.")]

    def _choose(self, board: scoring.Scoreboard, complete: Ints) -> int:
        merit = np.full(len(board.candidates), np.nan)
        merit[complete] = board.sign * board.means[complete, 0]
        if np.isnan(merit).all():
            raise CircumflexError(
                f"{self.metrics[0].name} is undefined in every resample, as when the held-out rows "
                "have one class or one value. Use fewer folds, LOOCV or another metric."
            )
        n_scored = (~np.isnan(board.by_resample[:, :, 0])).sum(axis=1)
        error = board.deviations[:, 0] / np.sqrt(n_scored.clip(1))
        order = sorted(
            complete.tolist(), key=lambda i: self.experiment.complexity(board.candidates[i])
        )
        return choose(merit, error, order, self.selection)


def _empty_store(experiment: Experiment, resamples: list[int]) -> HeldOut:
    everything = np.arange(len(experiment.data))
    tests = [everything if each < 0 else experiment.resamples[each].test for each in resamples]
    return HeldOut(experiment.data, tests, len(experiment.candidates))
