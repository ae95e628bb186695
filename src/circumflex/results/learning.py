"""A model's scores as it is given more rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.seeds import derive_seed
from circumflex.metrics.metric import Metric, score_one
from circumflex.resampling.splits import ListedRows, Resamples, Split
from circumflex.results.run import with_own_folds
from circumflex.results.trained import TrainedModel
from circumflex.tuning.experiment import Experiment
from circumflex.tuning.runner import RunOptions, run
from circumflex.tuning.trial import Trial
from circumflex.tuning.workspace import Workspace

_MOST_RESAMPLES = 10
_SHARE = Parameter("shares", 1.0, kind=float, above=0, high=1)


def learning_table(fit: TrainedModel, shares: Sequence[float]) -> pd.DataFrame:
    """The chosen candidate on each share of some resamples' training rows.

    The columns are `share`, the distinct `rows` trained on, and the `training` and `held_out`
    scores. A share that is too small to fit has no rows in it.
    """
    experiment, metric = fit.kept_run("A learning curve").experiment, fit.board.metrics[0]
    if experiment.pooled or not len(experiment.resamples):
        experiment = with_own_folds(experiment)
    rng = np.random.default_rng(derive_seed(experiment.seed, "learning"))
    picked = np.unique(np.linspace(0, len(experiment.resamples) - 1, _MOST_RESAMPLES).astype(int))
    plans = [
        (_SHARE.check(share), _part(experiment.data, split.train, share, rng), split.test)
        for split in (experiment.resamples[at] for at in picked)
        for share in sorted(shares)
    ]
    splits = [Split(train, np.append(np.unique(train), test)) for _, train, test in plans]
    trial = run_on_splits(experiment, splits, [fit.best_tune], metric)
    records = []
    for at in np.flatnonzero(trial.held_out.done[0]).tolist():
        n_trained = len(splits[at].test) - len(plans[at][2])
        answers = trial.held_out.answers(experiment.data, 0, at)
        parts = answers.take(slice(n_trained)), answers.take(slice(n_trained, None))
        records.append(
            (plans[at][0], n_trained, *(score_one([metric], p)[metric.name] for p in parts))
        )
    if not records:
        raise CircumflexError(f"No share of the rows could be fitted. {trial.notes[0].message}")
    return pd.DataFrame(records, columns=["share", "rows", "training", "held_out"])


def run_on_splits(
    experiment: Experiment, splits: list[Split], candidates: list[dict[str, object]], metric: Metric
) -> Trial:
    """Run some candidates again, to predict whichever rows the `splits` name."""
    n_rows = len(experiment.data)
    resamples = Resamples(ListedRows.of(splits, n_rows), n_rows, "cv", "Given rows")
    changes = {"candidates": candidates, "needs_probabilities": metric.needs_probabilities}
    trial = Trial(Workspace(replace(experiment, resamples=resamples, **changes)))  # type: ignore[arg-type]
    run([trial], RunOptions.from_keywords(progress=None))
    return trial


def _part(data: Dataset, rows: Ints, share: float, rng: np.random.Generator) -> Ints:
    units = np.unique(data.units[rows])
    kept = rng.permutation(units)[: max(2, round(share * len(units)))]
    return rows[np.isin(data.units[rows], kept)]
