"""The blend that `auto` makes, and how it grows, one tuned pipeline at a time, within a limit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import Model
from circumflex.core.notes import Note, spell_params
from circumflex.core.running import clock
from circumflex.core.state import storable
from circumflex.engine.history import History
from circumflex.engine.runner import RunOptions, Start, run
from circumflex.engine.scoring import score_and_choose
from circumflex.engine.stacking import Stack, blend_predictions, cross_fitted_predictions
from circumflex.engine.store import PredictionStore
from circumflex.engine.tuned import Trial, Tuned, TunedFit
from circumflex.metrics.metric import score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.weighing import lean_weights
from circumflex.resampling.splits import Resamples

#: The share of the time that is kept for weighing and scoring the blend.
_KEPT_FOR_SCORING = 0.03
#: A pipeline that would take more than this share of the time left must earn its other folds.
_WORTH_A_TRIAL = 0.04
#: The share of the time that the first pipeline may take, where its method can stop early, and
#: that each further one may.
_FIRST_SHARE, _FURTHER_SHARE = 0.7, 0.4
#: A method that can stop early does so at this share of its time, and so keeps what it has.
_STOPS_BY = 0.85
_REFIT_MARGIN = 1.15


@storable("auto_stack")
@dataclass(frozen=True, eq=False)
class AutoStack(Stack):
    """A stack of many, which holds only those that earn a weight, and does without any that fail.

    A person could read the models of the `readable` members.
    """

    name: ClassVar[str] = "auto"
    label: ClassVar[str] = "The best model for the time"
    roots_last: ClassVar[bool] = True

    readable: tuple[str, ...] = ()

    def fit_members(
        self, data: Dataset, options: RunOptions, resamples: Resamples
    ) -> tuple[dict[str, TunedFit], list[Note]]:
        if self.weights is not None:
            return super().fit_members(data, options, resamples)
        fits, errors = {}, {}
        for name in self.members:
            try:
                fits[name] = self.fit_member(name, data, options, resamples)
            except CircumflexError as error:
                errors[name] = error
        if not fits:
            raise next(iter(errors.values()))
        return fits, [left_out(name, error) for name, error in errors.items()]

    @staticmethod
    def weigh(members: list[PredictedRows]) -> Floats:
        return lean_weights(members)

    def members_to_hold(self, weights: dict[str, float]) -> list[str]:
        return [name for name, weight in weights.items() if weight]

    def null_model(self, data: Dataset) -> Model:
        """A survival curve would hold the time of every event."""
        return data.outcome.null_model(replace(data, y=data.outcome.pooled(data.y)))

    def held_out(self, members: list[History], threads: int) -> tuple[PredictionStore, list[Note]]:
        """Nested folds would take most of the time."""
        return cross_fitted_predictions(members, self.weigh), []

    def leaderboard(
        self, trials: dict[str, Trial], weights: dict[str, float]
    ) -> list[dict[str, Any]] | None:
        """`adds` is how much worse the blend scores when it is weighed again without that model."""
        first = next(iter(trials.values()))
        if not first.history.n_resamples:
            return None
        metric = first.board.metrics[0]

        def oriented(names: list[str]) -> float:
            if not names:
                return np.nan
            members = [trials[name].predictions() for name in names]
            scores = score_one([metric], blend_predictions(members, self.weigh(members)))
            return float(metric.oriented(scores[metric.name]))

        weighted = self.members_to_hold(weights)
        whole, rows = oriented(weighted), []
        for name, trial in trials.items():
            board, pipeline = trial.board.with_roots_last(), trial.history.pipeline
            others = (set(weighted) - {name}) or (set(trials) - {name})
            rows.append(
                {
                    "model": name,
                    "method": pipeline.method.name,
                    metric.name: float(board.means[board.chosen, 0]),
                    "weight": weights[name],
                    "adds": whole - oriented(sorted(others)) if weights[name] else 0.0,
                    "readable": name in self.readable,
                    "seconds": trial.history.log.seconds,
                    "preprocess": ", ".join(pipeline.recipe.names),
                    "best_tune": spell_params(pipeline.params | board.candidates[board.chosen]),
                }
            )
        return sorted(rows, key=lambda row: (-row["weight"], -metric.oriented(row[metric.name])))


def left_out(name: str, error: CircumflexError) -> Note:
    return Note("failure", str(error), candidate={"model": name})


@dataclass(frozen=True)
class Entrant(Trial):
    """A tuned pipeline that has been through every resample, and has yet to be refitted."""

    tuned: Tuned
    refit_seconds: float


class Ensemble:
    """The `entrants` so far, and the `weights` that their held-out predictions earn.

    It keeps back the time to refit those that have weight, so it can be finished at any moment.
    """

    def __init__(
        self, data: Dataset, resamples: Resamples, options: RunOptions, time_limit: float | None
    ) -> None:
        self.data, self.resamples = data, resamples
        self.options, self.time_limit = replace(options, progress=False), time_limit
        self.entrants: dict[str, Entrant] = {}
        self.weights: dict[str, float] = {}
        #: For every pipeline that was begun, what one fit took, or at least would take.
        self.fit_seconds: dict[str, float] = {}
        self._refit_ratio = _REFIT_MARGIN * len(data) / len(resamples[0].train)

    @property
    def seconds_left(self) -> float:
        """For trying more, after what the refits and the scoring will take."""
        if self.options.deadline is None or self.time_limit is None:
            return math.inf
        refits = sum(self.entrants[k].refit_seconds for k, w in self.weights.items() if w)
        return self.options.deadline - clock() - refits - _KEPT_FOR_SCORING * self.time_limit

    @property
    def fits_in_a_row(self) -> float:
        """What a pipeline costs, with its refit, in the seconds of one resample's fit."""
        return math.ceil(len(self.resamples) / self.options.threads) + self._refit_ratio

    @property
    def seconds_for_a_fit(self) -> float:
        """What one resample's fit of a further pipeline may take."""
        fair_share = _FURTHER_SHARE * (self.time_limit or math.inf)
        return min(self.seconds_left, fair_share) / self.fits_in_a_row

    def consider(self, label: str, tuned: Tuned) -> None:
        """Try a pipeline. After its first folds it is dropped if it is too slow, or adds nothing.

        The first to be offered is seen through, however long that takes. One that fails is refused.
        """
        patient = not self.entrants or self.time_limit is None
        each_fit = self.time_limit and _FIRST_SHARE * self.time_limit / self.fits_in_a_row
        if not patient:
            each_fit = _STOPS_BY * self.seconds_for_a_fit
        start = tuned.start(self.data, self.resamples, fit_seconds=each_fit, needs_outputs=True)
        history, n_first = start.history, min(self.options.threads, len(self.resamples))
        try:
            if not patient:
                allowed = self.seconds_for_a_fit
                self._run(
                    replace(start, proposal=replace(start.proposal, n_resamples=n_first)), allowed
                )
                _raise_any_failure(history, tuned)
                finished = history.resamples_done().max() >= n_first
                self.fit_seconds[label] = history.log.seconds / n_first if finished else allowed
                if not finished or not self._promising(history, self.fit_seconds[label]):
                    return
            refit = self._refit_ratio * self.fit_seconds.get(label, 0)
            self._run(start, math.inf if patient else self.seconds_left - refit)
        finally:
            history.experiment.release()
        _raise_any_failure(history, tuned)
        if patient or len(history.complete):
            history.log.in_rounds = False
            self._admit(label, tuned, history)

    def finish(self, readable: tuple[str, ...]) -> TunedFit:
        """Refit the entrants that have weight, and blend them.

        Under a time limit each gets one thread, as the fits that its time was judged by did. On
        a busy machine, a library's own threads can take many times as long as one.
        """
        options = replace(self.options, threads=1) if self.time_limit else self.options
        entrants = self.entrants
        stack = AutoStack(
            {label: replace(e.tuned, pipeline=e.history.pipeline) for label, e in entrants.items()},
            dict.fromkeys(entrants, np.arange(self.data.n_columns)),
            readable=readable,
        )

        def refit(label: str) -> TunedFit:
            return entrants[label].tuned.finish(entrants[label].history, options)

        return stack.blend(self.data, dict(entrants), refit, options.threads)

    def _run(self, start: Start, seconds: float) -> None:
        run(
            [start],
            replace(self.options, deadline=None if seconds == math.inf else clock() + seconds),
        )

    def _promising(self, history: History, fit_seconds: float) -> bool:
        share = fit_seconds * (self.fits_in_a_row - 1) / max(self.seconds_left, 1e-9)
        if share < _WORTH_A_TRIAL or len(self.resamples) == 1:
            return share < 1
        tried = np.flatnonzero(history.resamples_done())
        best = tried[np.nan_to_num(history.oriented(tried)[:, 0], nan=-np.inf).argmax()]
        others = [self.entrants[label].predictions(0) for label, w in self.weights.items() if w]
        own = history.adjusted(np.array([best])).predictions(best, 0)
        return share < 1 and bool(AutoStack.weigh([*others, own])[-1])

    def _admit(self, label: str, tuned: Tuned, history: History) -> None:
        board, _ = score_and_choose(history, tuned.control.selection)
        seconds = self.fit_seconds[label] = history.log.seconds / len(self.resamples)
        entrants = self.entrants | {
            label: Entrant(history, board, tuned, self._refit_ratio * seconds)
        }
        weights = AutoStack.weigh([entrant.predictions() for entrant in entrants.values()])
        # Both at once, so that Ctrl-C finds them in step.
        self.entrants, self.weights = entrants, dict(zip(entrants, weights.tolist(), strict=True))


def _raise_any_failure(history: History, tuned: Tuned) -> None:
    """Where every candidate has failed, scoring refuses with the cause."""
    if set(history.log.wanted) <= history.log.failed:
        score_and_choose(history, tuned.control.selection)
