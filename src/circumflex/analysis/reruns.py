"""What further fits tell of a model: its columns' importance, and its scores on fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.running import collect_notes
from circumflex.core.seeds import derive_seed
from circumflex.engine.experiment import Experiment
from circumflex.engine.runner import try_candidates
from circumflex.engine.workers import isolated
from circumflex.metrics.importance import permutation_losses
from circumflex.metrics.metric import Metric, score_one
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
