"""Judges predictors one at a time, for tables too wide to fit at once (Fan and Lv 2008)."""

from __future__ import annotations

import numpy as np
from scipy import linalg, stats

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.metrics.permutation import positions_by_source

_RANK_TOLERANCE = 1e-7


def marginal_evidence(data: Dataset) -> dict[str, float]:
    """Minus the log of the p value of each predictor's own regression, which allows for its levels.

    That is the F test of an analysis of variance, or of Pillai's trace for a category beside many
    classes. A gap counts as the column's mean.
    """
    data = data.distinct()[0].dense()
    weights = data.weights_or_ones
    y = linalg.orth(_centred(data.outcome.targets(data.y), weights), _RANK_TOLERANCE)
    x = _centred(data.x, weights)
    positions, alone = positions_by_source(data.columns), np.square(y.T @ x).sum(axis=0)
    explained, ranks = alone[[own[0] for own in positions.values()]], np.ones(len(positions))
    for at, own in enumerate(positions.values()):
        if len(own) > 1 or data.columns[own[0]].is_category:
            cells = np.hstack([_as_numbers(data, position) for position in own])
            basis = linalg.orth(_centred(cells, weights), _RANK_TOLERANCE)
            explained[at], ranks[at] = np.square(y.T @ basis).sum(), basis.shape[1]
    fewer, freedom = np.minimum(ranks, y.shape[1]).clip(1), ranks * y.shape[1]
    rest = fewer * (np.count_nonzero(weights) - 1) - freedom
    log_p = stats.beta.logsf((explained / fewer).clip(0, 1), freedom / 2, rest / 2)
    return dict(zip(positions, np.nan_to_num(-log_p).tolist(), strict=True))


def _as_numbers(data: Dataset, position: int) -> Floats:
    values = data.x[:, position, None]
    return (values == np.unique(values)) * 1.0 if data.columns[position].is_category else values


def _centred(cells: Floats, weights: Floats) -> Floats:
    """Weighted columns of mean 0 and length 1; or all 0, where one is constant but for rounding."""
    known = ~np.isnan(cells)
    means = weights @ np.where(known, cells, 0) / (weights @ known).clip(1e-300)
    centred = np.where(known, cells - means, 0) * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(centred, axis=0)
    varies = lengths > 1e-12 * np.abs(means) * np.sqrt(weights.sum())
    return np.asarray(centred / np.where(varies, lengths, np.inf))
