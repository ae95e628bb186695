"""Growing a blend, one tuned pipeline at a time, within a time limit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.running import clock
from circumflex.engine.history import History
from circumflex.engine.runner import RunOptions, Start, run
from circumflex.engine.scoring import Scoreboard, score_and_choose
from circumflex.engine.tuned import Tuned, TunedFit
from circumflex.metrics.answers import Answers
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


@dataclass(frozen=True)
class Entrant:
    """A tuned pipeline that has been through every resample, and has yet to be refitted."""

    tuned: Tuned
    history: History
    board: Scoreboard
    refit_seconds: float

    def answers(self, resample: int | None = None) -> Answers:
        return self.history.answers(self.board.chosen, resample)


class Ensemble:
    """The `entrants` so far, and the `weights` that `weigh` gives their held-out predictions.

    It keeps back the time to refit those that have weight, so it can be finished at any moment.
    """

    def __init__(
        self,
        data: Dataset,
        resamples: Resamples,
        weigh: Callable[[list[Answers]], Floats],
        options: RunOptions,
        time_limit: float | None,
    ) -> None:
        self.data, self.resamples, self.weigh = data, resamples, weigh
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

        The first to be offered is seen through, however long that takes.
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
                finished = history.resamples_done().max() >= n_first
                self.fit_seconds[label] = history.log.seconds / n_first if finished else allowed
                if not finished or not self._promising(history, self.fit_seconds[label]):
                    return
            refit = self._refit_ratio * self.fit_seconds.get(label, 0)
            self._run(start, math.inf if patient else self.seconds_left - refit)
        finally:
            history.experiment.release()
        if patient or len(history.complete):
            history.log.in_rounds = False
            self._admit(label, tuned, history)

    def finish(self) -> dict[str, TunedFit]:
        """Refit the entrants that have weight.

        Under a time limit each gets one thread, as the fits that its time was judged by did. On
        a busy machine, a library's own threads can take many times as long as one.
        """
        options = replace(self.options, threads=1) if self.time_limit else self.options
        return {
            label: entrant.tuned.finish(entrant.history, options)
            for label, entrant in self.entrants.items()
            if self.weights[label]
        }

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
        best = tried[np.nan_to_num(history.merit(tried)[:, 0], nan=-np.inf).argmax()]
        others = [self.entrants[label].answers(0) for label, w in self.weights.items() if w]
        return share < 1 and bool(self.weigh([*others, history.answers(best, 0)])[-1])

    def _admit(self, label: str, tuned: Tuned, history: History) -> None:
        board, _ = score_and_choose(history, tuned.control.selection)
        seconds = self.fit_seconds[label] = history.log.seconds / len(self.resamples)
        entrants = self.entrants | {
            label: Entrant(tuned, history, board, self._refit_ratio * seconds)
        }
        weights = self.weigh([entrant.answers() for entrant in entrants.values()])
        # Both at once, so that Ctrl-C finds them in step.
        self.entrants, self.weights = entrants, dict(zip(entrants, weights.tolist(), strict=True))
