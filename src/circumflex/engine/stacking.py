"""Learning a blend of tuned pipelines, and scoring it on rows that no part of it has seen."""

from __future__ import annotations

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
from circumflex.engine.scoring import simplest_first
from circumflex.engine.store import PredictionStore
from circumflex.engine.tuned import Tuned, own_folds, try_candidates, with_outputs
from circumflex.metrics.metric import named_metric, score_all
from circumflex.pipeline.blend import Blend, Blending, Member, least_squares_weights
from circumflex.resampling.splits import ListedRows, Resamples, Split

#: From this many rows' worth of evidence, one row has too little say in a member to flatter it.
NESTED_BELOW = 2000
_INNER_FOLDS, _FEW_ROWS, _INNER_FOLDS_FOR_FEW = 3, 500, 5
_N_FOLDS = 10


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
        return Blend(members, least_squares_weights(answers))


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


def cross_fitted_predictions(members: list[History]) -> PredictionStore:
    """The same with no new fits: each row's weights and candidates come from the other rows'
    held-out predictions or, with time, from earlier ones.
    """
    members = [member.adjusted() for member in members]
    folds, timed = members[0].folds_of_entries(_N_FOLDS), members[0].data.time is not None
    parts = [(folds < now if timed else folds != now, folds == now) for now in np.unique(folds)]
    return _blended(members, members, [list(range(len(m.candidates))) for m in members], parts)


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
) -> PredictionStore:
    """For each part, learn from some entries of the `teachers`, and blend others of the `members`.

    `places` says where each of a teacher's candidates is among its member's.
    """
    outcome, store = members[0].data.outcome, members[0].held_out
    blended: Floats | None = None
    for learned, scored in parts:
        known, asked = np.flatnonzero(learned), np.flatnonzero(scored)
        chosen = [_best(teacher, known) for teacher in teachers]
        pairs = list(zip(teachers, members, places, chosen, strict=True))
        weights = least_squares_weights([t.answers(at).take(known) for t, _, _, at in pairs])
        each = [
            outcome.as_numbers(m.answers(place[at]).prediction[asked]) for _, m, place, at in pairs
        ]
        blended = np.zeros((len(scored), each[0].shape[1])) if blended is None else blended
        blended[asked] = np.tensordot(weights, each, 1)
    assert blended is not None
    result = PredictionStore.for_rows(
        [store.rows[store.span(at)] for at in range(store.n_resamples)], 1
    )
    result.put(None, [0], outcome.compact(outcome.from_numbers(blended[np.newaxis])))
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
    return int(usable[np.nan_to_num(scores if metric.maximize else -scores, nan=-np.inf).argmax()])
