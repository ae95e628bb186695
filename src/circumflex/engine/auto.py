"""The stack that `auto` makes, and how it grows, one tuned method at a time, within a limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, either
from circumflex.core.method import Params
from circumflex.core.model import Model
from circumflex.core.notes import Note, cause_of, spell_params
from circumflex.core.running import Cancelled, cancelled_by, clock
from circumflex.core.state import storable
from circumflex.engine.history import History
from circumflex.engine.recipes import Fit, Trial, Tuned
from circumflex.engine.runner import RunOptions, Start, run
from circumflex.engine.scoring import score_and_choose, why_none_is_complete
from circumflex.engine.stacking import Stack, blended
from circumflex.metrics.metric import score_one
from circumflex.pipeline.predictor import Blend
from circumflex.resampling.splits import Resamples
from circumflex.search.searches import GridSearch

#: The share of the time that is kept for weighing and scoring the blend.
_KEPT_FOR_SCORING = 0.03
#: A member that would take more than this share of the time left is costly.
_COSTLY_SHARE = 0.04
#: Up to this share, a costly member goes on without weight if no readable one is as good, or if
#: its first fold is one of so many that it says little.
_BEARABLE_SHARE, _MANY_FOLDS = 0.15, 10
#: The share of the time that the first member may take, where its method can stop early, and
#: that each further one may.
_FIRST_SHARE, _FURTHER_SHARE = 0.7, 0.4
#: A method that can stop early does so at this share of its time, and so keeps what it has.
_STOPS_BY = 0.85
_REFIT_MARGIN = 1.15


@storable("auto")
@dataclass(frozen=True, eq=False, repr=False)
class Auto(Stack):
    """A stack that tries its members in turn until the time is up, and keeps those that help.

    At first it has no `members`, and `offer_entries` offers tuned methods to the growing stack.
    A run gives a copy whose members are those that were tried, and a refit tries just those again.
    `readable` names the ones whose models a person could read, and `methods` those that the user
    limited it to.
    """

    name = "auto"
    label = "The best model for the time"

    # Among many alike members, the held-out rows' favourite is partly luck.
    evenness: ClassVar[float] = 40
    # A slighter member is not worth its refit, its size and its time to predict.
    least_weight: ClassVar[float] = 0.03
    # Inner folds would take most of the time. Without them, a small table's score may keep a
    # little optimism, since the fits that chose a row's weights were trained on that row.
    nests: ClassVar[bool] = False

    readable: tuple[str, ...] = ()
    offer_entries: Callable[[GrowingStack], None] | None = None
    methods: tuple[str, ...] = ()

    def try_members(
        self, data: Dataset, resamples: Resamples, options: RunOptions
    ) -> tuple[dict[str, Trial], list[Note]]:
        if self.member_weights is not None:
            return super().try_members(data, resamples, options)
        growing = GrowingStack(self, data, resamples, options)
        says_stop = options.watcher.says_stop if options.watcher else lambda: False
        try:
            with cancelled_by(says_stop):
                (self.offer_entries or self._offer_earlier_members)(growing)
        except (KeyboardInterrupt, Cancelled) as stop:
            by_ctrl_c = isinstance(stop, KeyboardInterrupt)
            if not growing.tried or not (by_ctrl_c or says_stop()):
                raise
            how, n_models = "by Ctrl-C" if by_ctrl_c else "early", len(growing.tried)
            growing.notes.append(Note.remark(f"Stopped {how}, after {count(n_models, 'model')}."))
        limit = options.time_limit
        if limit and growing.seconds_left < -0.1 * limit and len(growing.tried) == 1:
            too_short = (
                f"The limit of {limit:g} seconds is too short for this table, so this is the "
                f"quickest sound model. Raise {either('time_limit', '--time-limit')} for a better "
                "one."
            )
            growing.notes.append(Note.remark(too_short))
        return dict(growing.tried), growing.notes

    def blend(
        self, data: Dataset, trials: dict[str, Trial], threads: int, notes: Sequence[Note] = ()
    ) -> Fit:
        fit = Stack.blend(replace(self, offer_entries=None), data, trials, threads, notes)
        assert isinstance(fit.predictor.model, Blend)
        leaderboard = self._leaderboard(trials, fit.predictor.model.weights.to_dict())
        # The mean of small folds' RMSEs runs low, so the root is taken of their mean square.
        return replace(fit, board=fit.board.with_roots_last(), leaderboard=leaderboard)

    def null_model(self, data: Dataset) -> Model:
        """A survival curve would hold the time of every event."""
        return data.outcome.null_model(replace(data, y=data.outcome.pooled(data.y)))

    def _offer_earlier_members(self, growing: GrowingStack) -> None:
        for name, member in self.members.items():
            tuned = member if isinstance(member, Tuned) else Tuned(member, GridSearch([{}]))
            with growing.leaving_out(name):
                growing.offer(name, tuned)

    def _leaderboard(
        self, trials: dict[str, Trial], weights: dict[str, float]
    ) -> list[dict[str, Any]] | None:
        """`adds` is how much worse the blend scores when it is weighed again without that model."""
        first = next(iter(trials.values()))
        if not first.history.n_resamples:
            return None
        metric = first.board.metrics[0]

        def oriented_score(names: Collection[str]) -> float:
            if not names:
                return np.nan
            members = [trials[name].predictions() for name in names]
            scores = score_one([metric], blended(members, self.weigh(members)))
            return float(metric.oriented(scores[metric.name]))

        whole, adds = oriented_score(weights), dict.fromkeys(trials, 0.0)
        for name in weights:
            others = (weights.keys() - {name}) or (trials.keys() - {name})
            adds[name] = whole - oriented_score(sorted(others))
        return self.standings(trials, weights, adds)

    def standings(
        self,
        trials: Mapping[str, Trial],
        weights: dict[str, float],
        adds: dict[str, float] | None = None,
    ) -> list[dict[str, Any]]:
        """The leaderboard's rows. What each model `adds` is optional, since it takes time."""
        metric, rows = next(iter(trials.values())).board.metrics[0], list[dict[str, Any]]()
        for name, trial in trials.items():
            board, pipeline = trial.board.with_roots_last(), trial.history.pipeline
            rows.append(
                {
                    "model": name,
                    "method": pipeline.name,
                    metric.name: float(board.means[board.chosen, 0]),
                    "weight": weights.get(name, 0.0),
                    **({"adds": adds[name]} if adds else {}),
                    "readable": name in self.readable,
                    "seconds": trial.history.log.seconds,
                    "preprocess": ", ".join(pipeline.chain.names),
                    "best_tune": spell_params(pipeline.params | board.candidates[board.chosen]),
                }
            )
        return sorted(rows, key=lambda row: (-row["weight"], -metric.oriented(row[metric.name])))


@dataclass(frozen=True)
class _Unfinished(Trial):
    """A tuned method that has been through every resample, and has yet to be fitted to all rows."""

    recipe: Tuned
    threads: int
    refit_seconds: float

    def finish(self) -> Fit:
        return self.recipe.finish(self.history, self.threads)


class GrowingStack:
    """The members `tried` so far, and the `weights` that their held-out predictions earn.

    It keeps back the time to refit those that have weight, so it can be finished at any moment.
    """

    def __init__(
        self, stack: Auto, data: Dataset, resamples: Resamples, options: RunOptions
    ) -> None:
        self.stack, self.data, self.resamples = stack, data, resamples
        self.options, self.time_limit = replace(options, progress=False), options.time_limit
        self.tried: dict[str, _Unfinished] = {}
        self.weights: dict[str, float] = {}
        self.notes: list[Note] = []
        #: For every method that was begun, what one fit took, or at least would take.
        self.fit_seconds: dict[str, float] = {}
        #: For each of those, what its first candidate's fits said that they had learned.
        self.reports: dict[str, list[Params]] = {}
        #: How many methods wait for their turn, with the one on offer. The last few get more time.
        self.n_waiting = math.inf
        #: Whether one of those is surer to work than the one on offer.
        self.has_fallback = False
        self._refit_ratio = _REFIT_MARGIN * len(data) / len(resamples[0].train)

    @property
    def seconds_left(self) -> float:
        """For trying more, after what the refits and the scoring will take."""
        if self.options.deadline is None or self.time_limit is None:
            return math.inf
        refits = sum(self.tried[k].refit_seconds for k, w in self.weights.items() if w)
        return self.options.deadline - clock() - refits - _KEPT_FOR_SCORING * self.time_limit

    @property
    def fits_in_a_row(self) -> float:
        """What a member costs, with its refit, in the seconds of one resample's fit."""
        return math.ceil(len(self.resamples) / self.options.threads) + self._refit_ratio

    @property
    def seconds_for_a_fit(self) -> float:
        """What one resample's fit of a further member may take."""
        fair_share = max(_FURTHER_SHARE, 1 / self.n_waiting) * (self.time_limit or math.inf)
        return min(self.seconds_left, fair_share) / self.fits_in_a_row

    @contextmanager
    def leaving_out(self, name: str) -> Iterator[None]:
        """Turn a member's refusal into a note. With no other to fall back on, raise it."""
        try:
            yield
        except CircumflexError as error:
            if not self.tried and not self.has_fallback:
                raise
            self.notes.append(Note("failure", cause_of(error), candidate={"model": name}))

    def offer(self, name: str, tuned: Tuned, at_once: bool = False) -> None:
        """Try a member. Under a time limit, it goes on only if it passes its first folds.

        The first to be offered is seen through, however long that takes. One that fails is refused.
        """
        hurried = bool(self.tried and self.time_limit)
        each_fit = None
        if hurried:
            each_fit = _STOPS_BY * self.seconds_for_a_fit
        elif self.time_limit:
            each_fit = _FIRST_SHARE * self.time_limit / self.fits_in_a_row
        if hurried and self.seconds_left <= 0:
            return
        start = tuned.start(self.data, self.resamples, fit_seconds=each_fit, needs_outputs=True)
        history = start.history
        try:
            if not hurried:
                self._see_through(start, at_once)
            elif self._passes_first_folds(name, start):
                self._run(start, self.seconds_left - self._refit_ratio * self.fit_seconds[name])
        finally:
            history.experiment.release()
        self.reports[name] = history.log.reports_of(0)
        if len(history.complete) or not hurried:
            history.log.in_rounds = False
            self._admit(name, tuned, history)

    def _see_through(self, start: Start, at_once: bool) -> None:
        """Under a time limit, only the first candidate is sure of all the time that it needs."""
        first, *others = start.proposal.candidates
        if at_once or not others or not self.time_limit:
            self._run(start, None)
            return
        self._run(replace(start, proposal=replace(start.proposal, candidates=[first])), None)
        each_fit = start.history.log.seconds / len(self.resamples)
        left = self.seconds_left - self._refit_ratio * each_fit
        self._run(start, min(left, _FURTHER_SHARE * self.time_limit))

    def _run(self, start: Start, seconds: float | None) -> None:
        deadline = None if seconds is None else clock() + seconds
        (history,) = run([start], replace(self.options, deadline=deadline))
        if set(history.log.wanted) <= history.log.failed:
            raise why_none_is_complete(history)

    def _passes_first_folds(self, name: str, start: Start) -> bool:
        """Not if it is too slow to finish, nor if it is costly and would get no weight."""
        history, allowed = start.history, self.seconds_for_a_fit
        n_first = min(self.options.threads, len(self.resamples))
        self._run(replace(start, proposal=replace(start.proposal, n_resamples=n_first)), allowed)
        if history.resamples_done().max() < n_first:
            self.fit_seconds[name] = allowed
            return False
        self.fit_seconds[name] = history.log.seconds / n_first
        share = self.fit_seconds[name] * (self.fits_in_a_row - 1) / max(self.seconds_left, 1e-9)
        if share >= 1:
            return False
        if share < _COSTLY_SHARE or len(self.resamples) == 1:
            return True
        done = np.flatnonzero(history.resamples_done())
        scores = np.nan_to_num(history.oriented_scores(done)[:, 0], nan=-np.inf)
        says_little = len(self.resamples) >= _MANY_FOLDS
        if share < _BEARABLE_SHARE and (says_little or self._is_best_to_read(name, scores.max())):
            return True
        best = done[scores.argmax()]
        others = [self.tried[each].predictions(0) for each, w in self.weights.items() if w]
        own = history.adjusted(np.array([best])).predictions(best, 0)
        return bool(self.stack.weigh([*others, own])[-1])

    def _is_best_to_read(self, name: str, first_score: float) -> bool:
        rivals = (self.tried[each] for each in self.stack.readable if each in self.tried)
        return name in self.stack.readable and all(
            first_score > each.history.oriented_scores()[each.board.chosen, 0] for each in rivals
        )

    def _admit(self, name: str, tuned: Tuned, history: History) -> None:
        board, _ = score_and_choose(history, tuned.selection)
        seconds = self.fit_seconds[name] = history.log.seconds / len(self.resamples)
        # Its time was judged by fits on one thread. On a busy machine, a library's own threads
        # can take many times as long as one.
        threads = 1 if self.time_limit else self.options.threads
        new = _Unfinished(
            tuned.as_run(history), history, board, threads, self._refit_ratio * seconds
        )
        tried = self.tried | {name: new}
        weights = self.stack.weigh([each.predictions() for each in tried.values()])
        # Both at once, so that Ctrl-C finds them in step.
        self.tried, self.weights = tried, dict(zip(tried, weights.tolist(), strict=True))
        if self.options.watcher:
            self.options.watcher.show(self.stack.standings(tried, self.weights))
