"""A blend of recipes: weighing its members, and scoring it on rows that no part of it has seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.notes import Note
from circumflex.core.running import clock
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable
from circumflex.core.step import StepChain
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History, batches
from circumflex.engine.runner import RunOptions
from circumflex.engine.scoring import score, simplest_first
from circumflex.engine.store import PredictionStore
from circumflex.engine.tuned import (
    Fittable,
    Trial,
    Tuned,
    TunedFit,
    own_folds,
    try_candidates,
    with_outputs,
)
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.blend import Blend, Member
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Predictor
from circumflex.pipeline.weighing import blend_weights
from circumflex.resampling.control import TrainControl
from circumflex.resampling.schemes import make_resamples
from circumflex.resampling.splits import ListedRows, Resamples, Split

#: From this many rows' worth of evidence, one row has too little say in a member to flatter it.
NESTED_BELOW = 2000
_INNER_FOLDS, _FEW_ROWS, _INNER_FOLDS_FOR_FEW = 3, 500, 5
_N_FOLDS = 10
#: In time, weights are learned from at least this many of those folds.
_LEAST_FOLDS_TO_LEARN_FROM = 3
_NOT_NESTED = (
    "Some member could not be fitted in inner folds, so the stack is scored without them, and its "
    "score may be a little too good. Keep a test set for the last word."
)

Weigh = Callable[[list[PredictedRows]], Floats]


@storable("stack")
@dataclass(frozen=True, eq=False)
class Stack:
    """A weighted mean of the `members`, each fitted to its own columns, at `positions`.

    The `weights` are learned from the members' held-out predictions, unless they are given.
    """

    name: ClassVar[str] = "stack"
    label: ClassVar[str] = "Weighted mean of models"
    #: Whether its RMSE is the root of the resamples' mean square. A stack's is as its members' are.
    roots_last: ClassVar[bool] = False

    members: dict[str, Fittable]
    positions: dict[str, Ints]
    weights: Floats | None = None

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(StepChain(), Stacking(self))

    @property
    def first_search(self) -> Tuned:
        return next(iter(self.members.values())).first_search

    @property
    def heaviest(self) -> str:
        """The member with the most weight, once the weights are known."""
        assert self.weights is not None
        return list(self.members)[int(self.weights.argmax())]

    def with_searches(self, change: Callable[[Tuned], Tuned]) -> Self:
        members = {name: each.with_searches(change) for name, each in self.members.items()}
        return replace(self, members=members)

    def fit(self, data: Dataset, options: RunOptions, resamples: Resamples) -> TunedFit:
        if self.weights is None and resamples.method == "none":
            resamples = own_folds(data, _INNER_FOLDS_FOR_FEW, self.first_search.seed)
        fits, notes = self.fit_members(data, options, resamples)
        fit = self.of_members(list(fits)).blend(data, dict(fits), fits.__getitem__, options.threads)
        return replace(fit, recipe=self, notes=[*fit.notes, *notes])

    def fit_members(
        self, data: Dataset, options: RunOptions, resamples: Resamples
    ) -> tuple[dict[str, TunedFit], list[Note]]:
        """Their fits, and notes on any that were left out."""
        return {name: self.fit_member(name, data, options, resamples) for name in self.members}, []

    def fit_member(
        self, name: str, data: Dataset, options: RunOptions, resamples: Resamples
    ) -> TunedFit:
        takes_all = np.array_equal(self.positions[name], np.arange(data.n_columns))
        own = data if takes_all else data.select(self.positions[name])
        return self.members[name].fit(own, options, resamples)

    def of_members(self, names: list[str]) -> Self:
        return replace(self, members={name: self.members[name] for name in names})

    def blend(
        self,
        data: Dataset,
        trials: dict[str, Trial],
        finish: Callable[[str], TunedFit],
        threads: int,
    ) -> TunedFit:
        """The second half of `fit`, for members that have been through the resamples.

        `finish` gives a member's fit to all rows, and is called for those that the blend holds.
        """
        started = clock()
        logs = [trial.history.log for trial in trials.values()]
        seconds = sum(log.seconds for log in logs)
        trials = {name: trial.with_outputs(threads) for name, trial in trials.items()}
        weights = self.weights_for(trials)
        fits = {name: finish(name) for name in self.members_to_hold(weights)}
        model = self.model_of(fits, weights)
        chosen = replace(
            self,
            members={name: fit.chosen for name, fit in fits.items()},
            weights=model.member_weights,
        )
        history, notes, optimism = self._scored(data, trials, weights, threads)
        history.log.seconds = seconds + clock() - started
        history.log.n_fits = sum(log.n_fits for log in logs)
        board, remarks = score(history)
        board = board.with_roots_last() if self.roots_last else board
        notes += remarks + [
            replace(note, candidate={"member": name})
            for name, fit in fits.items()
            for note in fit.notes
            if note.kind == "unpredicted"
            and note.candidate == fit.board.candidates[fit.board.chosen]
        ]
        columns = tuple(column.without_rows() for column in data.columns)
        predictor = Predictor([], columns, model, self.null_model(data), [])
        leaderboard = self.leaderboard(trials, weights)
        return TunedFit(history, board, predictor, self, chosen, notes, optimism, leaderboard)

    @staticmethod
    def weigh(members: list[PredictedRows]) -> Floats:
        return blend_weights(members)

    def weights_for(self, trials: dict[str, Trial]) -> dict[str, float]:
        weights = self.weights
        if weights is None:
            weights = self.weigh([trial.predictions() for trial in trials.values()])
        return dict(zip(trials, weights.tolist(), strict=True))

    def members_to_hold(self, weights: dict[str, float]) -> list[str]:
        return list(weights)

    def model_of(self, fits: dict[str, TunedFit], weights: dict[str, float]) -> Blend:
        members = {name: Member(fit.predictor, self.positions[name]) for name, fit in fits.items()}
        return Blend(members, np.array([weights[name] for name in members]))

    def null_model(self, data: Dataset) -> Model:
        return data.outcome.null_model(data)

    def leaderboard(
        self, trials: dict[str, Trial], weights: dict[str, float]
    ) -> list[dict[str, Any]] | None:
        return None

    def held_out(self, members: list[History], threads: int) -> tuple[PredictionStore, list[Note]]:
        """The blend's predictions, each with weights and candidates chosen on other rows."""
        if not _needs_nesting(members[0].experiment):
            return cross_fitted_predictions(members, self.weigh), []
        members = [with_outputs(each, each.complete.tolist(), threads) for each in members]
        if (nested := _nested_predictions(members, self.weigh, threads)) is None:
            return cross_fitted_predictions(members, self.weigh), [Note("data", _NOT_NESTED)]
        return nested, []

    def check_state(self) -> None:
        require(self.members and self.members.keys() <= self.positions.keys(), "the members")

    def _scored(
        self, data: Dataset, trials: dict[str, Trial], weights: dict[str, float], threads: int
    ) -> tuple[History, list[Note], float]:
        """The blend's history, notes on it, and the lead of its choices on their own rows."""
        first = next(iter(trials.values())).history
        experiment = replace(
            first.experiment,
            data=data,
            pipeline=self.pipeline,
            scores_training_rows=(),
            fit_seconds=None,
        )
        metrics = tuple(metric for metric in first.metrics if metric.can_score)
        as_chosen = History.begin(experiment, metrics)
        as_chosen.candidates.append({})
        as_chosen.held_out.grow(1)
        if not first.n_resamples:
            return as_chosen, [], 0.0
        members = [trial.predictions() for trial in trials.values()]
        prediction = blend_predictions(members, np.array(list(weights.values()))).prediction
        as_chosen.held_out.put(None, [0], data.outcome.compact(prediction[np.newaxis]))
        if self.weights is not None:
            return as_chosen, [], 0.0
        held_out, notes = self.held_out([trial.history for trial in trials.values()], threads)
        history = replace(as_chosen, held_out=held_out)
        flattered, fair = (
            score(replace(each, metrics=metrics[:1]))[0].means[0, 0]
            for each in (as_chosen, history)
        )
        return history, notes, float(flattered - fair)


@storable("stacking_method")
class Stacking(Method):
    """A `stack` as a method, so that the runner can fit it to a resample."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.stack.name

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.stack.label

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        stack = self.stack
        if stack.weights is None:
            resamples = own_folds(data, _INNER_FOLDS_FOR_FEW, options.seed)
        else:
            resamples = make_resamples(TrainControl("none"), data, data.time, options.seed)
        fits, _ = stack.fit_members(data, RunOptions(options.threads), resamples)
        trials = {name: fit.with_outputs(options.threads) for name, fit in fits.items()}
        return stack.model_of(fits, stack.weights_for(trials))


def blend_predictions(members: list[PredictedRows], weights: Floats) -> PredictedRows:
    outcome = members[0].outcome
    numbers = sum(
        w * outcome.as_numbers(each.prediction)
        for w, each in zip(weights, members, strict=True)
        if w
    )
    return replace(members[0], prediction=outcome.from_numbers(np.asarray(numbers)))


def _needs_nesting(experiment: Experiment) -> bool:
    data = experiment.data
    size = min(data.outcome.effective_size(data.y), len(np.unique(data.units)))
    return size < NESTED_BELOW and not experiment.out_of_bag


def _nested_predictions(
    members: list[History], weigh: Weigh, threads: int
) -> PredictionStore | None:
    """The blend's held-out predictions, where each resample's weights and candidates are learned
    in folds of its own training rows. The members' outer fits are those that they have already.

    None if some member cannot be fitted in those folds.
    """
    experiment = members[0].experiment
    splits = [_inner_splits(experiment, at) for at in range(experiment.n_resamples)]
    n_rows = len(experiment.data)
    layout = ListedRows.of([split for some in splits for split in some], n_rows)
    changes = {"resamples": Resamples(layout, n_rows, "cv", "Inner folds"), "needs_outputs": True}
    candidates = [simplest_first(member) for member in members]
    inner = try_candidates(
        [replace(member.experiment, scores_training_rows=(), **changes) for member in members],  # type: ignore[arg-type]
        [[m.candidates[at] for at in some] for m, some in zip(members, candidates, strict=True)],
        threads,
    )
    if not all(len(history.complete) for history in inner):
        return None
    inner = [
        replace(new.adjusted(), metrics=old.metrics)
        for new, old in zip(inner, members, strict=True)
    ]
    owner = np.repeat(np.arange(len(splits)), list(map(len, splits)))
    of_inner = owner[inner[0].held_out.resample_of_each_entry()]
    of_outer = members[0].held_out.resample_of_each_entry()
    parts = [(of_inner == at, of_outer == at) for at in range(len(splits))]
    return _blended(inner, [member.adjusted() for member in members], candidates, parts, weigh)


def cross_fitted_predictions(members: list[History], weigh: Weigh) -> PredictionStore:
    """The same with no new fits: each row's weights and candidates come from the other rows'
    held-out predictions or, with time, from earlier ones. The first rows have too few before them,
    and learn from the next ones too.
    """
    members = [member.adjusted() for member in members]
    folds = np.unique(members[0].folds_of_entries(_N_FOLDS), return_inverse=True)[1]
    parts = []
    for fold in range(folds.max() + 1):
        others = folds != fold
        if members[0].data.time is not None:
            others &= folds <= max(fold, _LEAST_FOLDS_TO_LEARN_FROM)
        parts.append((others, folds == fold))
    return _blended(
        members, members, [list(range(len(m.candidates))) for m in members], parts, weigh
    )


def _inner_splits(experiment: Experiment, resample: int) -> list[Split]:
    rows = np.unique(experiment.rows(resample)[0])
    n_folds = _INNER_FOLDS_FOR_FEW if len(rows) < _FEW_ROWS else _INNER_FOLDS
    seed = derive_seed(experiment.seed, "stack", resample)
    folds = own_folds(experiment.data.select([]).take(rows), n_folds, seed)
    return [Split(rows[split.train], rows[split.test]) for split in folds]


def _blended(
    teachers: list[History],
    members: list[History],
    places: list[list[int]],
    parts: list[tuple[Bools, Bools]],
    weigh: Weigh,
) -> PredictionStore:
    """For each part, learn from some entries of the `teachers`, and blend others of the `members`.

    `places` says where each of a teacher's candidates is among its member's.
    """
    outcome, store = members[0].data.outcome, members[0].held_out
    result = PredictionStore.for_rows(np.split(store.rows, store.edges[1:-1]), 1)
    entries, predictions = [], []
    for learned, scored in parts:
        known, asked = np.flatnonzero(learned), np.flatnonzero(scored)
        chosen = [_best(teacher, known) for teacher in teachers]
        pairs = list(zip(teachers, members, places, chosen, strict=True))
        weights = weigh([teacher.predictions(at).take(known) for teacher, _, _, at in pairs])
        each = [member.predictions(place[at]).take(asked) for _, member, place, at in pairs]
        entries.append(asked)
        predictions.append(outcome.compact(blend_predictions(each, weights).prediction))
    order = np.argsort(np.concatenate(entries))
    arrays = {n: np.concatenate([p[n] for p in predictions])[order][None] for n in predictions[0]}
    result.put(None, [0], arrays)
    return result


def _best(history: History, entries: Ints) -> int:
    """The candidate that those entries would choose, among those that can be blended."""
    usable = history.complete
    if history.data.outcome.outputs:
        usable = usable[history.held_out.has_outputs[usable]]
    if len(usable) == 1 or not len(entries):
        return int(usable[0])
    metric = history.metrics[0]
    if not metric.can_score:
        metric = named_metric(
            history.data.outcome.smooth_metric(history.predictions(usable[0]).prediction)
        )
    some = batches(usable, len(history.held_out.rows))
    scores = np.concatenate(
        [score_all([metric], history.predictions(at).take(entries))[:, 0] for at in some]
    )
    return int(usable[np.nan_to_num(metric.oriented(scores), nan=-np.inf).argmax()])
