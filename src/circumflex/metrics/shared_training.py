"""How much more a resampled score varies because its folds train on each other's rows.

Part of a model's prediction for row i is noise that it learned from row j, and in another fold
the same chance likeness helps to predict j from i. So that pair enters the score twice, and its
variance four times, where a bootstrap of the predictions counts it twice. The true variance is
the bootstrap's times `1 + mutual_share * interaction * noise_share`, which is from 1 to 2.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from circumflex.core.arrays import Ints
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, score_all, score_reweighted

_MOST_UNITS, _MOST_PAIRED, _N_DRAWS = 500, 100, 200
#: 1.96 standard errors, each as large as it is with no skill at all.
_DOUBT = 1.96 * math.sqrt(2)


def mutual_share(units: Ints, resamples: Ints, rng: Generator) -> float:
    """How far training on j to predict i goes with the reverse: 1 for folds, 0 for one split."""
    some = rng.permutation(np.unique(units))[:_MOST_PAIRED]
    entries = np.isin(units, some)
    rows, columns = (
        np.unique(each[entries], return_inverse=True)[1] for each in (units, resamples)
    )
    held_out = np.zeros((len(some), columns.max() + 1))
    held_out[rows, columns] = 1
    predicted_from = held_out @ (1 - held_out).T
    total = np.square(predicted_from).sum()
    return float((predicted_from * predicted_from.T).sum() / total) if total else 0.0


def interaction(
    answers: Answers, metric: Metric, units: Ints, rng: Generator
) -> tuple[float, float]:
    """One model's variance when predictions meet outcomes at random, over its whole variance; and
    its score then. The ratio is 1 or more for an AUC, but near 0 for a weak model's RMSE.
    """
    order = rng.permutation(len(units))
    one_each = order[np.unique(units[order], return_index=True)[1]]
    some = answers.take(rng.permutation(one_each)[:_MOST_UNITS])
    n_rows = len(some)
    shuffles = rng.permuted(np.tile(np.arange(n_rows), (_N_DRAWS, 1)), axis=1)
    shuffled = score_all([metric], replace(some, prediction=some.prediction[shuffles]))
    copies = rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), _N_DRAWS)
    drawn = score_reweighted(metric, some.stacked(), copies)
    shuffled, drawn = shuffled[np.isfinite(shuffled)], drawn[np.isfinite(drawn)]
    if not len(shuffled) or not len(drawn) or not drawn.var():
        return 1.0, math.nan
    return float(shuffled.var() / drawn.var()), float(shuffled.mean())


def degrees_of_freedom(n_units: int, n_columns: int) -> float:
    """Those of a linear model or, if more, of a smoother at its best bandwidth."""
    return float(max(n_columns, n_units ** (n_columns / (n_columns + 4))))


def noise_share(skill: float, freedom: float) -> float:
    """The most of a model's predictions that can be noise, given its `skill` in standard errors.

    A score with p degrees of freedom that learns a signal of strength t has p / (t + p) of
    noise, and a skill of t / sqrt(t + p). The skill is taken at its lower confidence bound.
    """
    if not skill > _DOUBT:
        return 1.0
    square = (skill - _DOUBT) ** 2
    strength = (square + math.sqrt(square**2 + 4 * square * freedom)) / 2
    return freedom / (strength + freedom)
