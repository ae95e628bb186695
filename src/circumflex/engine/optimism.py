"""Bootstrap estimates that also use the scores on the training rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.errors import control_of
from circumflex.core.method import Method
from circumflex.engine.history import History
from circumflex.metrics.metric import (
    Metric,
    named_metric,
    score_all,
    score_one,
    score_pooled,
    score_reweighted,
)
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.pipeline import WHOLE
from circumflex.resampling.splits import Resamples

_BOOTSTRAP_SHARE = 1 - np.exp(-1)
_MOST_PAIRS = 100_000
#: A model memorises whose training error is less than this share of its held-out error.
_MEMORISING = 0.6

#: The resampling methods whose estimates draw on the apparent scores, those of the fit to all rows
#: on those same rows. Each has its name in a sentence.
APPARENT_RULES = {"boot632": "The .632 rule", "optimism_boot": "The optimism bootstrap"}

#: Further columns of the results table.
Columns = dict[str, Any]


def training_rows_to_score(
    resamples: Resamples, metrics: tuple[Metric, ...], method: Method
) -> tuple[int, ...]:
    """The resamples whose training rows the scores need predicted too. `WHOLE` comes last."""
    if resamples.method == "boot632":
        return (WHOLE,)
    if resamples.method == "optimism_boot":
        return (*range(len(resamples)), WHOLE)
    if resamples.method == "boot" and method.additive and any(m.is_pooled for m in metrics):
        return tuple(range(len(resamples)))
    return ()


def with_apparent_scores(history: History, held_out: Floats) -> tuple[Floats, Columns, list[str]]:
    """The estimates from the mean `held_out` scores, and a caution if the best one memorises."""
    assert history.in_sample is not None
    metrics, scheme = history.metrics, history.experiment.resamples.method
    first, apparent = metrics[0], history.in_sample.scores(history.data, metrics)[:, -1]
    if scheme == "boot632":
        means, columns = _rule_632(history, held_out, apparent)
    else:
        means, columns = _less_optimism(history, apparent)
    columns |= {f"{m.name}Apparent": apparent[:, at] for at, m in enumerate(metrics)}
    best = np.nan_to_num(first.oriented(means[:, 0]), nan=-np.inf).argmax()
    fitted, tested = apparent[best, 0], held_out[best, 0]
    caution = (
        f"This model memorises: its {first.name} is {fitted:.4g} on the rows that it was trained "
        f"on, and {tested:.4g} on others. {APPARENT_RULES[scheme]} flatters such a model. Use "
        f"{control_of('cv')}."
    )
    memorises = _memorises(first, fitted, tested)
    if first.ideal is not None and best in history.complete:
        # A regression's slope is ideal on its own rows, however little it memorises.
        trained = history.in_sample_predictions(best, history.in_sample.n_resamples - 1)
        memorises = memorises_classes(trained, history.predictions(best))
    return means, columns, [caution] if memorises else []


def pool_over_all_rows(history: History, scores: Floats) -> None:
    """Put in `scores` the pooled metrics of each bootstrap's fit on all rows, as Harrell does.

    Its fits see 63% of the rows, so on the others their probabilities look far more extreme than
    the final fit's are. That would flatter a candidate that memorises, which keeps its scores.
    """
    assert history.in_sample is not None
    stores = history.in_sample, history.held_out
    resamples = np.concatenate([store.resample_of_each_entry() for store in stores])
    shares = history.resample_shares()
    for candidate in history.complete.tolist():
        trained, tested = (store.predictions(history.data, candidate) for store in stores)
        if memorises_classes(trained, tested):
            continue
        for at, metric in enumerate(history.metrics):
            if metric.is_pooled:
                everyone = trained.followed_by(tested)
                scores[candidate, :, at] = score_pooled(metric, everyone, resamples, shares)


def memorises_classes(trained: PredictedRows, tested: PredictedRows) -> bool:
    brier = named_metric("Brier")
    return _memorises(brier, *(score_one([brier], each)[brier.name] for each in (trained, tested)))


def _memorises(metric: Metric, on_training_rows: float, held_out: float) -> bool:
    perfect = float(metric.maximize)
    errors = abs(on_training_rows - perfect), abs(held_out - perfect)
    return bool(metric.built_in and errors[0] < _MEMORISING * errors[1])


def _rule_632(history: History, held_out: Floats, apparent: Floats) -> tuple[Floats, Columns]:
    """Efron's .632 estimates, and the .632+ one (Efron and Tibshirani 1997) of the first metric."""
    assert history.in_sample is not None
    first, by_chance = history.metrics[0], np.full(len(apparent), np.nan)
    for candidate in history.in_sample.complete:
        predictions = _unpaired(history.in_sample_predictions(np.array([candidate])))
        by_chance[candidate] = score_all([first], predictions)[0, 0]
    to_loss = -1 if first.maximize else 1
    fitted, tested, chance = (to_loss * a for a in (apparent[:, 0], held_out[:, 0], by_chance))
    capped = np.minimum(tested, chance)
    with np.errstate(invalid="ignore", divide="ignore"):
        overfit = np.where(capped > fitted, (capped - fitted) / (chance - fitted), 0.0)
    share, rest = _BOOTSTRAP_SHARE, 1 - _BOOTSTRAP_SHARE
    extra = (capped - fitted) * share * rest * overfit / (1 - rest * overfit)
    plus = to_loss * (rest * fitted + share * tested + extra)
    return share * held_out + rest * apparent, {f"{first.name}632+": plus}


def _less_optimism(history: History, apparent: Floats) -> tuple[Floats, Columns]:
    """The apparent score, less the mean lead of each fit on its own sample over all the rows."""
    data, complete = history.data, history.complete
    leads = np.full((history.n_resamples, *apparent.shape), np.nan)
    for resample in range(history.n_resamples):
        trained = history.in_sample_predictions(complete, resample)
        predictions = trained.followed_by(history.predictions(complete, resample))
        copies = np.bincount(history.experiment.rows(resample)[0], minlength=len(data))
        weightings = np.array([copies[predictions.rows], np.ones(len(predictions))])
        for at, metric in enumerate(history.metrics):
            on_sample, on_all = score_reweighted(metric, predictions, weightings)
            leads[resample, complete, at] = on_sample - on_all
    with np.errstate(invalid="ignore"):
        optimism = np.nansum(leads, axis=0) / np.isfinite(leads).sum(axis=0)
    return apparent - optimism, {f"{history.metrics[0].name}Optimism": optimism[:, 0]}


def _unpaired(predictions: PredictedRows) -> PredictedRows:
    """Every truth beside every prediction, or an even sample of those pairs."""
    n = len(predictions.observed)
    order = np.random.default_rng(0).permutation(n)
    lags = np.arange(n) if n * n <= _MOST_PAIRS else 1 + np.arange(max(1, _MOST_PAIRS // n))
    truths = np.tile(order, len(lags))
    guesses = predictions.prediction[:, order[(np.arange(n) + lags[:, None]).ravel() % n]]
    weights = None if predictions.weights is None else predictions.weights[truths]
    return PredictedRows(predictions.outcome, predictions.observed[truths], guesses, weights)
