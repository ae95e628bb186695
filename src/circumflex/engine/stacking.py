"""Learning a blend of tuned pipelines, and scoring it on rows that no part of it has seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.engine.experiment import Experiment
from circumflex.engine.history import History, batches
from circumflex.engine.runner import RunOptions
from circumflex.engine.scoring import score, simplest_first
from circumflex.engine.store import PredictionStore
from circumflex.engine.tuned import Tuned, TunedFit, own_folds, try_candidates, with_outputs
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import named_metric, score_all
from circumflex.pipeline.blend import Blend, Blending, Member, NoSteps
from circumflex.pipeline.pipeline import Pipeline
from circumflex.pipeline.predictor import Predictor
from circumflex.pipeline.weighing import blend_weights
from circumflex.resampling.splits import ListedRows, Resamples, Split
from circumflex.search.grid import GridSearch

#: From this many rows' worth of evidence, one row has too little say in a member to flatter it.
NESTED_BELOW = 2000
_INNER_FOLDS, _FEW_ROWS, _INNER_FOLDS_FOR_FEW = 3, 500, 5
_N_FOLDS = 10

Weigh = Callable[[list[Answers]], Floats]


@storable("stacking_method")
class Stacking(Method):
    """The method that tunes each of the `members` on its columns, and learns their weights."""

    name, label = Blending.name, Blending.label

    def __init__(self, members: dict[str, Tuned], positions: dict[str, Ints]) -> None:
        self.members, self.positions = members, positions

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        folds, running = (
            own_folds(data, _INNER_FOLDS_FOR_FEW, options.seed),
            RunOptions(options.threads),
        )
        members, answers = {}, []
        for name, tuned in self.members.items():
            fit = tuned.fit(data.select(self.positions[name]), running, folds)
            members[name] = Member(fit.predictor, self.positions[name])
            history = with_outputs(fit.history, [fit.board.chosen], options.threads)
            answers.append(history.adjusted().answers(fit.board.chosen))
        return Blend(members, blend_weights(answers))


def blended_fit(
    members: dict[str, Tuned],
    fits: dict[str, TunedFit],
    weights: Floats,
    experiment: Experiment,
    positions: dict[str, Ints],
    held_out: PredictionStore,
) -> tuple[Tuned, TunedFit]:
    """The stack of the `members` as a thing to fit, and what fitting it has given.

    That is the `fits` of some of them under these `weights`, and its `held_out` predictions.
    """
    data, first = experiment.data, next(iter(members.values()))
    metrics = tuple(metric for metric in first.metrics if metric.can_score)
    learning = Pipeline(NoSteps(), Stacking(members, positions))
    experiment = replace(experiment, pipeline=learning, scores_training_rows=())
    history = History(experiment, metrics, [{}], held_out)
    blend = Blend({k: Member(fit.predictor, positions[k]) for k, fit in fits.items()}, weights)
    columns = tuple(column.without_rows() for column in data.columns)
    blending = Blending({name: fit.pipeline for name, fit in fits.items()}, positions, weights)
    predictor = Predictor([], columns, blend, data.outcome.null_model(data), [])
    board, notes = score(history)
    notes += [
        replace(note, candidate={"member": name})
        for name, fit in fits.items()
        for note in fit.notes
        if note.kind == "unpredicted" and note.candidate == fit.board.candidates[fit.board.chosen]
    ]
    tuned = Tuned(learning, GridSearch([{}]), first.control, metrics, experiment.seed)
    return tuned, TunedFit(predictor, Pipeline(NoSteps(), blending), history, board, notes)


def blend_answers(members: list[Answers], weights: Floats) -> Answers:
    outcome = members[0].outcome
    numbers = [
        w * outcome.as_numbers(each.prediction) for w, each in zip(weights, members, strict=True)
    ]
    return replace(members[0], prediction=outcome.from_numbers(np.sum(numbers, axis=0)))


def needs_nesting(experiment: Experiment) -> bool:
    data = experiment.data
    size = min(data.outcome.effective_size(data.y), len(np.unique(data.units)))
    return size < NESTED_BELOW and not experiment.out_of_bag


def nested_predictions(members: list[History], threads: int) -> PredictionStore | None:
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
    return _blended(inner, [member.adjusted() for member in members], candidates, parts)


def cross_fitted_predictions(
    members: list[History], weigh: Weigh = blend_weights
) -> PredictionStore:
    """The same with no new fits: each row's weights and candidates come from the other rows'
    held-out predictions or, with time, from earlier ones.
    """
    members = [member.adjusted() for member in members]
    folds, timed = members[0].folds_of_entries(_N_FOLDS), members[0].data.time is not None
    parts = [(folds < now if timed else folds != now, folds == now) for now in np.unique(folds)]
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
    weigh: Weigh = blend_weights,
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
        weights = weigh([teacher.answers(at).take(known) for teacher, _, _, at in pairs])
        each = [member.answers(place[at]).take(asked) for _, member, place, at in pairs]
        entries.append(asked)
        predictions.append(outcome.compact(blend_answers(each, weights).prediction))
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
            history.data.outcome.smooth_metric(history.answers(usable[0]).prediction)
        )
    some = batches(usable, len(history.held_out.rows))
    scores = np.concatenate(
        [score_all([metric], history.answers(at).take(entries))[:, 0] for at in some]
    )
    return int(usable[np.nan_to_num(metric.merit(scores), nan=-np.inf).argmax()])
