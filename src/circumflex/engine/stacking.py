"""A stack: a recipe that fits several others and blends them, and a fair score for that blend.

An entry is one held-out prediction: a row, in one of the resamples that hold it out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import compress
from typing import ClassVar, Self

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.notes import Note
from circumflex.core.running import clock
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable
from circumflex.engine.experiment import Experiment, no_resamples, own_folds
from circumflex.engine.history import History
from circumflex.engine.recipes import Fit, Recipe, Trial, as_recipe, first_search, fixing
from circumflex.engine.runner import RunOptions, try_candidates, with_outputs
from circumflex.engine.scoring import score, simplest_first
from circumflex.engine.store import PredictionStore, batches
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Blend, Member, Predictor
from circumflex.resampling.splits import Resamples, Split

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
        model, fits = stack._finished(data, trials)
        for fit in fits.values():
            fit.pass_on_notes()
        return model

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


#: From this many rows' worth of evidence, one row has too little say in a member to flatter it.
NESTED_BELOW = 2000
_INNER_FOLDS, _FEW_ROWS, _INNER_FOLDS_FOR_FEW = 3, 500, 5
_N_FOLDS = 10
#: In time, weights are learned from at least this many of those folds.
_LEAST_FOLDS_TO_LEARN_FROM = 3
# Against squared errors scaled to at most one, this holds the weights' sum at one.
_SUM_PENALTY = 1e4
_MOST_REWEIGHTINGS, _SETTLED = 30, 1e-3
_MOST_WORSE = 5

Weigh = Callable[[list[PredictedRows]], Floats]


def blend_weights(members: list[PredictedRows], evenness: float = 0) -> Floats:
    """The weights, not negative and summing to one, that give a blend its least loss.

    The loss is the squared error, unless the outcome weighs its errors: that takes a few rounds.
    The weights' sum of squares costs as much as the best member's errors in `evenness` rows.
    """
    rows, outcome = members[0], members[0].outcome
    weights = np.full(len(members), 1 / len(members))
    if not len(rows):
        return weights
    numbers = np.array([outcome.as_numbers(member.prediction) for member in members])
    errors = np.nan_to_num(numbers - outcome.targets(rows.observed), copy=False)
    errors /= rows.scales[:, None]
    ridge = evenness / len(rows) if rows.series is None else _ridges(errors, rows, evenness)
    for _ in range(_MOST_REWEIGHTINGS):
        by_error = outcome.error_weights(np.tensordot(weights, errors, 1))
        counted = rows.weights_or_ones[:, None] * (1 if by_error is None else by_error)
        scaled = (errors * np.sqrt(counted)).reshape(len(members), -1)
        before, weights = weights, _least_squares(scaled @ scaled.T, ridge)
        if by_error is None or np.abs(weights - before).max() < _SETTLED:
            break
    return weights


def _ridges(errors: Floats, rows: PredictedRows, evenness: float) -> Floats:
    """For a forecast, whose few origins say little. Weights are held even among members that
    score alike, but one that is clearly worse pays more for its weight.
    """
    outcome = rows.outcome
    counted = (outcome.error_weights(each) for each in errors)
    pairs = zip(errors, counted, strict=True)
    losses = np.array([np.mean(each**2 * (1 if by is None else by)) for each, by in pairs])
    worse = (losses / losses.min()).clip(max=_MOST_WORSE) ** 4 if losses.min() > 0 else 1
    return np.asarray(min(evenness / outcome.effective_size(rows.observed), 1) * worse)


def _least_squares(products: Floats, ridge: float | Floats) -> Floats:
    """From the cross-products of the members' errors."""
    sizes, n_members = products.diagonal(), len(products)
    if not sizes.any():
        return np.full(n_members, 1 / n_members)
    penalised = (products + ridge * sizes.min() * np.eye(n_members)) / sizes.max()
    values, vectors = np.linalg.eigh(penalised)
    root = (vectors * np.sqrt(values.clip(min=0))).T
    system = np.vstack([root, np.full(n_members, _SUM_PENALTY)])
    weights = scipy.optimize.nnls(system, np.append(np.zeros(n_members), _SUM_PENALTY))[0]
    return np.asarray(weights / weights.sum())


def blended(members: list[PredictedRows], weights: Floats) -> PredictedRows:
    prediction = members[0].outcome.mean((each.prediction for each in members), weights)
    return replace(members[0], prediction=prediction)


@dataclass(frozen=True)
class Evidence:
    """What a blend's held-out predictions may learn from.

    `histories` has one for each member, and `places` says where each of its candidates is among
    the member's own. Each of the `parts` is a pair of masks. The first picks the entries of those
    histories that choose candidates and weights, and the second the members' entries to blend so.
    """

    histories: list[History]
    places: list[list[int]]
    parts: list[tuple[Bools, Bools]]


def held_out_blend(members: list[History], evidence: Evidence, weigh: Weigh) -> Prediction:
    """The blend for each held-out entry, with weights and candidates chosen on other rows."""
    each_member = list(zip(members, evidence.histories, evidence.places, strict=True))
    entries, parts = [], []
    for to_learn, to_blend in evidence.parts:
        known, asked = np.flatnonzero(to_learn), np.flatnonzero(to_blend)
        earlier, later = [], []
        for member, history, places in each_member:
            best = _best(history, known)
            earlier.append(history.predictions(best).take(known))
            later.append(member.predictions(places[best]).take(asked))
        entries.append(asked)
        parts.append(blended(later, weigh(earlier)))
    joined = reduce(PredictedRows.followed_by, parts)
    return joined.prediction[np.argsort(np.concatenate(entries))]


def other_rows(members: list[History]) -> Evidence:
    """With no new fits: the other rows' held-out predictions or, with time, the earlier ones.

    The first rows have too few before them, and learn from the next ones too.
    """
    folds = np.unique(members[0].folds_of_entries(_N_FOLDS), return_inverse=True)[1]
    parts = []
    for fold in range(folds.max() + 1):
        others = folds != fold
        if members[0].data.series is not None:
            # Origins are few, so each learns from all the others, but from none of its own rows,
            # unless they are all that there is.
            rows = members[0].held_out.rows
            others &= ~np.isin(rows, rows[folds == fold])
            if not others.any():
                others = ~others
        elif members[0].data.time is not None:
            others &= folds <= max(fold, _LEAST_FOLDS_TO_LEARN_FROM)
        parts.append((others, folds == fold))
    return Evidence(members, [list(range(len(each.candidates))) for each in members], parts)


def needs_inner_folds(experiment: Experiment) -> bool:
    """Whether `other_rows` would flatter, since the fits that predicted those saw this row."""
    data = experiment.data
    size = min(data.outcome.effective_size(data.y), len(np.unique(data.units)))
    return size < NESTED_BELOW and not experiment.out_of_bag and data.series is None


def inner_folds(members: list[History], threads: int) -> Evidence | None:
    """New fits, to folds of each resample's own training rows. None if some member fails there."""
    outer = members[0].experiment
    splits = [_inner_splits(outer, at) for at in range(outer.n_resamples)]
    every_split = [split for some in splits for split in some]
    places = [simplest_first(member) for member in members]
    experiments, candidates = [], []
    for member, own in zip(members, places, strict=True):
        experiments.append(replace(member.experiment.on_splits(every_split), needs_outputs=True))
        candidates.append([member.candidates[at] for at in own])
    tried = try_candidates(experiments, candidates, threads)
    if not all(len(history.complete) for history in tried):
        return None
    pairs = zip(tried, members, strict=True)
    histories = [replace(new.adjusted(), metrics=old.metrics) for new, old in pairs]
    owner = np.repeat(np.arange(len(splits)), list(map(len, splits)))
    of_inner = owner[tried[0].held_out.resample_of_each_entry()]
    of_outer = members[0].held_out.resample_of_each_entry()
    parts = [(of_inner == at, of_outer == at) for at in range(len(splits))]
    return Evidence(histories, places, parts)


def _inner_splits(experiment: Experiment, resample: int) -> list[Split]:
    rows = np.unique(experiment.rows(resample)[0])
    n_folds = _INNER_FOLDS_FOR_FEW if len(rows) < _FEW_ROWS else _INNER_FOLDS
    seed = derive_seed(experiment.seed, "stack", resample)
    folds = own_folds(experiment.data.select([]).take(rows), seed, n_folds)
    return [Split(rows[split.train], rows[split.test]) for split in folds]


def _best(history: History, entries: Ints) -> int:
    """The candidate that those entries would choose, among those that can be blended."""
    usable = history.complete
    if history.data.outcome.outputs:
        usable = usable[history.held_out.has_outputs[usable]]
    if len(usable) == 1 or not len(entries):
        return int(usable[0])
    metric = history.metrics[0]
    if not metric.can_score:
        example = history.predictions(usable[0]).prediction
        metric = named_metric(history.data.outcome.smooth_metric(example))
    some = batches(usable, len(history.held_out.rows))
    scores = np.concatenate(
        [score_all([metric], history.predictions(at).take(entries))[:, 0] for at in some]
    )
    return int(usable[np.nan_to_num(metric.oriented(scores), nan=-np.inf).argmax()])
