"""A blend's weights, and its predictions for rows that had no say in them.

An entry is one held-out prediction: a row, in one of the resamples that hold it out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.model import Prediction
from circumflex.core.seeds import derive_seed
from circumflex.engine.experiment import Experiment, own_folds
from circumflex.engine.history import History
from circumflex.engine.runner import try_candidates
from circumflex.engine.scoring import simplest_first
from circumflex.engine.store import batches
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.resampling.splits import Split

#: From this many rows' worth of evidence, one row has too little say in a member to flatter it.
NESTED_BELOW = 2000
_INNER_FOLDS, _FEW_ROWS, _INNER_FOLDS_FOR_FEW = 3, 500, 5
_N_FOLDS = 10
#: In time, weights are learned from at least this many of those folds.
_LEAST_FOLDS_TO_LEARN_FROM = 3
# Against squared errors scaled to at most one, this holds the weights' sum at one.
_SUM_PENALTY = 1e4
_MOST_REWEIGHTINGS, _SETTLED = 30, 1e-3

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
    for _ in range(_MOST_REWEIGHTINGS):
        by_error = outcome.error_weights(np.tensordot(weights, errors, 1))
        counted = rows.weights_or_ones[:, None] * (1 if by_error is None else by_error)
        scaled = (errors * np.sqrt(counted)).reshape(len(members), -1)
        before, weights = weights, _least_squares(scaled @ scaled.T, evenness / len(rows))
        if by_error is None or np.abs(weights - before).max() < _SETTLED:
            break
    return weights


def _least_squares(products: Floats, ridge: float) -> Floats:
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
        if members[0].data.time is not None:
            others &= folds <= max(fold, _LEAST_FOLDS_TO_LEARN_FROM)
        parts.append((others, folds == fold))
    return Evidence(members, [list(range(len(each.candidates))) for each in members], parts)


def needs_inner_folds(experiment: Experiment) -> bool:
    """Whether `other_rows` would flatter, since the fits that predicted those saw this row."""
    data = experiment.data
    size = min(data.outcome.effective_size(data.y), len(np.unique(data.units)))
    return size < NESTED_BELOW and not experiment.out_of_bag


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
