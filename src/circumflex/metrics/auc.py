"""The area under the ROC curve, with its uncertainty."""

import math

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.metrics.estimate import Estimate
from circumflex.metrics.ranking import Ranking
from circumflex.metrics.scored import Scored

_GROUP_RESAMPLES = 1000
_BLOCK_CELLS = 2**21


def estimate_auc(rows: Scored, minus: Scored | None = None, seed: int = 0) -> Estimate:
    """The AUC of `rows`, or its lead over that of another score of the same rows.

    The error is that of DeLong, DeLong and Clarke-Pearson (1988). Rows of one group are not
    independent, so with groups it comes from a bootstrap of whole groups.
    """
    placements = _placements(rows) if minus is None else _placements(rows) - _placements(minus)
    value = float(np.average(placements[rows.events], weights=rows.weights[rows.events]))
    if rows.groups is None:
        variance = sum(
            _variance_of_mean(placements[side] - value, rows.weights[side])
            for side in (rows.events, ~rows.events)
        )
        return Estimate(value, math.sqrt(variance), math.inf)
    distinct, groups = np.unique(rows.groups, return_inverse=True)
    if len(distinct) < 2:
        return Estimate(value, math.nan, math.inf)
    areas = _group_bootstrap(rows, groups, seed)
    if minus is not None:
        areas -= _group_bootstrap(minus, groups, seed)
    # The bootstrap's variance is too small by (groups - 1) / groups.
    variance = float(np.nanvar(areas, ddof=1)) * len(distinct) / (len(distinct) - 1)
    return Estimate(value, math.sqrt(variance), len(distinct) - 1)


def _placements(rows: Scored) -> Floats:
    """For each row, the share of its pairs with the other class that are in the right order."""
    _, places = np.unique(rows.score, return_inverse=True)

    def share_below(weights: Floats) -> Floats:
        tied = np.bincount(places, weights)
        through = np.cumsum(tied)
        below: Floats = ((through - tied / 2) / through[-1])[places]
        return below

    return np.where(
        rows.events,
        share_below(rows.weights * ~rows.events),
        1 - share_below(rows.weights * rows.events),
    )


def _variance_of_mean(deviations: Floats, weights: Floats) -> float:
    n_rows = int(np.count_nonzero(weights))
    if n_rows < 2:
        return math.nan
    return float(((weights / weights.sum() * deviations) ** 2).sum() * n_rows / (n_rows - 1))


def _group_bootstrap(rows: Scored, groups: Ints, seed: int) -> Floats:
    generator, size = np.random.default_rng(seed), int(groups.max()) + 1
    ranking = Ranking(rows.score[np.newaxis], rows.events)
    step = max(1, _BLOCK_CELLS // len(rows))
    areas = []
    for start in range(0, _GROUP_RESAMPLES, step):
        draws = generator.integers(size, size=(min(step, _GROUP_RESAMPLES - start), size))
        copies = np.column_stack([np.bincount(draw, minlength=size) for draw in draws])
        areas.append(ranking.roc_area(copies[groups] * rows.weights[:, np.newaxis])[:, 0])
    return np.concatenate(areas)
