"""A stack: a recipe that fits several others, and blends them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import ClassVar, Self

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.notes import Note
from circumflex.core.running import clock
from circumflex.core.state import require, storable
from circumflex.engine.blending import (
    blend_weights,
    blended,
    held_out_blend,
    inner_folds,
    needs_inner_folds,
    other_rows,
)
from circumflex.engine.experiment import Experiment, no_resamples, own_folds
from circumflex.engine.history import History
from circumflex.engine.recipes import Fit, Recipe, Trial, as_recipe, first_search, fixing
from circumflex.engine.runner import RunOptions, with_outputs
from circumflex.engine.scoring import score
from circumflex.engine.store import PredictionStore
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Blend, Member, Predictor
from circumflex.resampling.splits import Resamples

_NOT_NESTED = (
    "Some member could not be fitted in inner folds, so the stack is scored without them, and its "
    "score may be a little too good. Keep a test set for the last word."
)


@storable("stack")
@dataclass(frozen=True, eq=False, repr=False)
class Stack(Recipe):
    """A weighted mean of the `members`. One that is in `positions` is fitted to those columns.

    The `member_weights` are learned from held-out predictions, unless they are given. A member's
    parameter has its name in front, as in "knn.k".
    """

    name = "stack"
    label = "Weighted mean of models"
    additive = False

    #: As for `blend_weights`.
    evenness: ClassVar[float] = 0
    #: A member with less weight than this gets none, and is not kept.
    least_weight: ClassVar[float] = 0
    #: Whether it may fit its members again, in inner folds, to be scored fairly.
    nests: ClassVar[bool] = True

    members: dict[str, Method]
    positions: dict[str, Ints] = field(default_factory=dict)
    member_weights: Floats | None = None

    def run(self, data: Dataset, resamples: Resamples, options: RunOptions) -> Fit:
        trials, notes = self.try_members(data, self._able_to_weigh(data, resamples), options)
        return self.blend(data, trials, options.threads, notes)

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        """As `run`, without the work of scoring."""
        stack = self.ready(params, options.seed)
        resamples = stack._able_to_weigh(data, no_resamples(data))
        trials, _ = stack.try_members(data, resamples, RunOptions(options.threads))
        trials = {name: trial.with_outputs(options.threads) for name, trial in trials.items()}
        return stack._finished(data, trials)[0]

    def try_members(
        self, data: Dataset, resamples: Resamples, options: RunOptions
    ) -> tuple[dict[str, Trial], list[Note]]:
        """Each member on the resamples, and notes on any that were left out."""
        return {
            name: as_recipe(member).run(self.columns_of(name, data), resamples, options)
            for name, member in self.members.items()
        }, []

    def blend(
        self, data: Dataset, trials: dict[str, Trial], threads: int, notes: Sequence[Note] = ()
    ) -> Fit:
        """The second half of `run`, for members that have been through the resamples."""
        started = clock()
        logs = [trial.history.log for trial in trials.values()]
        seconds = sum(log.seconds for log in logs)
        trials = {name: trial.with_outputs(threads) for name, trial in trials.items()}
        model, fits = self._finished(data, trials)
        recipe = replace(self, members={name: trial.recipe for name, trial in trials.items()})
        members: dict[str, Method] = {name: fit.chosen for name, fit in fits.items()}
        chosen = replace(self, members=members, member_weights=model.member_weights)
        history, on_scores, optimism = recipe._scored(data, trials, model, threads)
        history.log.seconds = seconds + clock() - started
        history.log.n_fits = sum(log.n_fits for log in logs)
        board, remarks = score(history)
        columns = tuple(column.without_rows() for column in data.columns)
        predictor = Predictor([], columns, model, self.null_model(data), [])
        notes = [*on_scores, *remarks, *_unpredicted(fits), *notes]
        return Fit(recipe, history, board, predictor, chosen, notes, optimism)

    def weigh(self, members: list[PredictedRows]) -> Floats:
        weights = blend_weights(members, self.evenness)
        weights[weights < min(self.least_weight, weights.max())] = 0
        return np.asarray(weights / weights.sum())

    def null_model(self, data: Dataset) -> Model:
        return data.outcome.null_model(data)

    def columns_of(self, member: str, data: Dataset) -> Dataset:
        return data.select(self.positions[member]) if member in self.positions else data

    @property
    def heaviest(self) -> str:
        """The member with the most weight, once the weights are known."""
        assert self.member_weights is not None
        return list(self.members)[int(self.member_weights.argmax())]

    @property
    def parts(self) -> Sequence[Method]:
        return list(self.members.values())

    def with_parts(self, change: Callable[[Method], Method]) -> Self:
        return replace(self, members={name: change(each) for name, each in self.members.items()})

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return tuple(
            replace(parameter, name=f"{name}.{parameter.name}")
            for name, member in self.members.items()
            for parameter in member.parameters
        )

    def with_params(self, params: Params) -> Self:
        members = dict(self.members)
        for name, member in members.items():
            ours = {f"{name}.{each.name}": each.name for each in member.parameters}
            if own := {ours[key]: value for key, value in params.items() if key in ours}:
                members[name] = fixing(member, own)
        return replace(self, members=members)

    def check(self, data: Dataset, params: Params) -> None:
        for name, member in self.with_params(params).members.items():
            as_recipe(member).check(self.columns_of(name, data), {})

    def check_state(self) -> None:
        weights = self.member_weights
        require(self.members and (weights is None or len(weights) == len(self.members)), "a stack")

    def _able_to_weigh(self, data: Dataset, resamples: Resamples) -> Resamples:
        if self.member_weights is None and resamples.method == "none":
            return own_folds(data, first_search(self).seed)
        return resamples

    def _finished(self, data: Dataset, trials: dict[str, Trial]) -> tuple[Blend, dict[str, Fit]]:
        """The blend, and the fit to all rows of each member that it keeps."""
        weights = self.member_weights
        if weights is None:
            weights = self.weigh([trial.predictions() for trial in trials.values()])
        kept = weights > 0 if self.least_weight else np.full(len(weights), True)
        fits = {name: trials[name].finish() for name in compress(trials, kept)}
        every = np.arange(data.n_columns)
        members = {k: Member(fits[k].predictor, self.positions.get(k, every)) for k in fits}
        return Blend(members, weights[kept]), fits

    def _scored(
        self, data: Dataset, trials: dict[str, Trial], model: Blend, threads: int
    ) -> tuple[History, list[Note], float]:
        """The blend's history, notes on it, and how far its own rows would have flattered it.

        The members' held-out predictions give it, so the runner need not fit the whole stack again.
        """
        first = next(iter(trials.values())).history
        experiment = Experiment(data, first.experiment.resamples, Pipeline(self), seed=first.seed)
        metrics = tuple(metric for metric in first.metrics if metric.can_score)
        if not first.n_resamples:
            return History(experiment, metrics, [{}], PredictionStore.for_rows([], 1)), [], 0.0
        shared = History(experiment, metrics, first.candidates, first.held_out)
        own_rows = [trials[name].predictions() for name in model.members]
        flattered = shared.holding(blended(own_rows, model.member_weights).prediction)
        if self.member_weights is not None:
            # Nothing was chosen on these rows.
            return flattered, [], 0.0
        members, evidence, notes = [trial.history for trial in trials.values()], None, []
        if self.nests and needs_inner_folds(experiment):
            members = [with_outputs(each, each.complete.tolist(), threads) for each in members]
            if (evidence := inner_folds(members, threads)) is None:
                notes.append(Note("data", _NOT_NESTED))
        members = [member.adjusted() for member in members]
        fair = shared.holding(held_out_blend(members, evidence or other_rows(members), self.weigh))
        boards = [score(replace(each, metrics=metrics[:1]))[0] for each in (flattered, fair)]
        return fair, notes, float(boards[0].means[0, 0] - boards[1].means[0, 0])


def _unpredicted(fits: dict[str, Fit]) -> list[Note]:
    """The members' notes on held-out rows that their chosen candidates could not predict."""
    return [
        replace(note, candidate={"member": name})
        for name, fit in fits.items()
        for note in fit.notes
        if note.kind == "unpredicted" and note.candidate == fit.board.candidates[fit.board.chosen]
    ]
