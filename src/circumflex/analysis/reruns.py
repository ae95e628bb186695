"""What further fits tell of a model: its columns' importance, and its scores on other splits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.running import clock, collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.engine.experiment import Experiment
from circumflex.engine.runner import rerun, try_candidates
from circumflex.engine.workers import isolated
from circumflex.metrics.evaluation import score_intervals
from circumflex.metrics.importance import permutation_losses
from circumflex.metrics.metric import Metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment
from circumflex.resampling.splits import Split

_MOST_ROWS = 1000


def permutation_importance(
    experiment: Experiment, adjustments: list[Adjustment]
) -> tuple[pd.Series, str]:
    """The loss for each source column, from refits to some resamples, and its metric's name."""
    experiment, picked = _some_resamples(experiment)
    rng = np.random.default_rng(derive_seed(experiment.seed, "importance"))
    names, losses = list(dict.fromkeys(experiment.data.names)), []
    for resample in picked:
        rows = rng.permutation(experiment.rows(resample)[1])[:_MOST_ROWS]
        with isolated(), collect_notes():
            predictor = experiment.fit({}, resample).with_adjustments(adjustments)
            loss, metric = permutation_losses(
                lambda data, predictor=predictor: predictor.predict(data).prediction,  # type: ignore[misc]
                experiment.data.take(rows),
                names,
                rng,
            )
        losses.append(loss)
    return pd.DataFrame(losses, columns=names).mean(), metric


_MOST_RESAMPLES = 10
_SHARE = Parameter("shares", 1.0, kind=float, above=0, high=1)


def _some_resamples(experiment: Experiment) -> tuple[Experiment, list[int]]:
    """Up to ten resamples, evenly spread; from folds of its own where it has none to score."""
    if experiment.pooled or not experiment.n_resamples:
        experiment = experiment.on_own_folds()
    spread = np.linspace(0, experiment.n_resamples - 1, _MOST_RESAMPLES)
    return replace(experiment, scores_training_rows=()), np.unique(spread.astype(int)).tolist()


def learning_table(
    experiment: Experiment, metric: Metric, shares: Sequence[float], threads: int
) -> pd.DataFrame:
    """The experiment's pipeline on each share of some resamples' training rows.

    The columns are `share`, the distinct `rows` trained on, and the `training` and `held_out`
    scores. A share that is too small to fit has no rows in it.
    """
    experiment, picked = _some_resamples(experiment)
    rng = np.random.default_rng(derive_seed(experiment.seed, "learning"))
    plans = [
        (_SHARE.check(share), _part(experiment.data, split.train, share, rng), split.test)
        for split in (experiment.resamples[at] for at in picked)
        for share in sorted(shares)
    ]
    splits = [Split(train, np.append(np.unique(train), test)) for _, train, test in plans]
    history = try_candidates([experiment.on_splits(splits)], [[{}]], threads)[0].adjusted()
    records = []
    for at in np.flatnonzero(history.held_out.done[0]).tolist():
        share, _, test = plans[at]
        predictions = history.predictions(0, at)
        n_trained = len(predictions) - len(test)
        parts = predictions.take(slice(n_trained)), predictions.take(slice(n_trained, None))
        records.append((share, n_trained, *(score_one([metric], p)[metric.name] for p in parts)))
    if not records:
        cause = history.log.ordered_notes()[0].message
        raise CircumflexError(f"No share of the rows could be fitted. {cause}")
    return pd.DataFrame(records, columns=["share", "rows", "training", "held_out"])


def _part(data: Dataset, rows: Ints, share: float, rng: np.random.Generator) -> Ints:
    units = np.unique(data.units[rows])
    kept = rng.permutation(units)[: max(2, round(share * len(units)))]
    return rows[np.isin(data.units[rows], kept)]


_N_FOLDS = 5
#: Folds are fitted until they have held out about so many rows' worth of evidence, of which
#: one level gives only so much.
_ENOUGH, _ROWS_PER_LEVEL = 1000, 4
#: A clearly worse score loses this share of the lead over the null model, or errs this much more.
_LEAD_LOST, _MORE_ERROR = 0.25, 1.5
_LEVEL = 0.95


@storable("new_value_score")
@dataclass(frozen=True)
class NewValueScore:
    """The `metric` for values of the `column` that a fit has not met, and for rows held out at
    random, whose values it mostly has.

    They are of one `member` of a blend, if that is named, and of `n_rows` of the table.
    """

    column: str
    metric: str
    new: float
    known: float
    clearly_worse: bool
    n_folds: int
    n_rows: int
    member: str | None = None


def score_new_values(
    experiment: Experiment,
    metric: Metric,
    column: str,
    levels: Ints,
    threads: int,
    deadline: float | None = None,
) -> NewValueScore:
    """The score for new values of a column that ties rows together, such as new customers.

    Each fit is kept from a fifth of the values, and from a fifth of the rows. So one model is
    scored both on values that are new to it and on rows held out in the ordinary way. `levels` has
    a code for each row's value. No fold but the first is begun that would pass the `deadline`.
    """
    data = experiment.data
    rng = np.random.default_rng(derive_seed(experiment.seed, "new values"))
    by_level, by_row = (
        (rng.permutation(codes.max() + 1) % _N_FOLDS)[codes] for codes in (levels, data.units)
    )
    evidence = min(data.outcome.effective_size(data.y), _ROWS_PER_LEVEL * len(np.unique(levels)))
    n_folds = min(math.ceil(_N_FOLDS * _ENOUGH / max(evidence, 1)), _N_FOLDS)
    step = n_folds if deadline is None else threads
    for_new: list[PredictedRows] = []
    for_known: list[PredictedRows] = []
    for start in range(0, n_folds, step):
        began, folds = clock(), range(n_folds)[start : start + step]
        held_out = [(by_level == fold) | (by_row == fold) for fold in folds]
        splits = [Split(np.flatnonzero(~held), np.flatnonzero(held)) for held in held_out]
        history = rerun(experiment.on_splits(splits), [{}], threads).adjusted()
        for at, fold in enumerate(folds):
            predictions = history.predictions(0, at)
            predictions = replace(predictions, groups=levels[predictions.rows])
            for_new.append(predictions.take(np.flatnonzero(by_level[predictions.rows] == fold)))
            ordinary = (by_row[predictions.rows] == fold) & (by_level[predictions.rows] != fold)
            for_known.append(predictions.take(np.flatnonzero(ordinary)))
        if deadline is not None and 2 * clock() - began > deadline:
            break
    new, known = (reduce(PredictedRows.followed_by, parts) for parts in (for_new, for_known))
    scores = [score_one([metric], each)[metric.name] for each in (new, known)]
    worse = _is_clearly_worse(metric, new, known, data)
    return NewValueScore(column, metric.name, scores[0], scores[1], worse, len(for_new), len(data))


def _is_clearly_worse(
    metric: Metric, new: PredictedRows, known: PredictedRows, data: Dataset
) -> bool:
    """By much, and by more than the two scores' intervals allow."""
    assert known.rows is not None
    null = data.outcome.null_model(data).predict_dataset(data.select([]).take(known.rows))
    scores = [score_one([metric], each) for each in (new, known, replace(known, prediction=null))]
    for_new, for_known, for_null = (metric.oriented(each[metric.name]) for each in scores)
    loss = for_known - for_new
    # An error such as RMSE is below zero once it is oriented.
    errs_more = metric.built_in and not metric.maximize and for_new < _MORE_ERROR * for_known
    if not (loss > _LEAD_LOST * abs(for_known - for_null) or errs_more):
        return False
    widths = [
        np.ptp(score_intervals([metric], predictions, score, _LEVEL)[metric.name])
        for predictions, score in zip((new, known), scores, strict=False)
    ]
    return bool(loss > np.hypot(*widths) / 2)
