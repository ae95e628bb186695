"""Ranks predictors one at a time, for tables too wide to fit them all at once (Fan and Lv 2008)."""

from __future__ import annotations

import numpy as np
from scipy import stats

from circumflex.core.dataset import Dataset
from circumflex.metrics.permutation import positions_by_source


def marginal_evidence(data: Dataset) -> dict[str, float]:
    """Minus the log of the p value of each predictor's own regression, which allows for its levels.

    The outcome is a number or two classes.
    """
    data = data.distinct()[0]
    weights = data.weights_or_ones
    both = np.column_stack([data.x, data.y])
    both = (both - np.average(both, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(both, axis=0)
    both /= np.where(lengths > 0, lengths, 1)
    x, y = both[:, :-1], both[:, -1]
    positions, correlations = positions_by_source(data.columns), y @ x
    explained, ranks = np.empty(len(positions)), np.ones(len(positions))
    for at, own in enumerate(positions.values()):
        if len(own) == 1:
            explained[at] = correlations[own[0]] ** 2
        else:
            slopes, _, ranks[at], _ = np.linalg.lstsq(x[:, own], y, rcond=1e-7)
            explained[at] = slopes @ correlations[own]
    freedom = np.count_nonzero(weights) - 1 - ranks
    log_p = stats.beta.logsf(explained.clip(0, 1), ranks / 2, freedom / 2)
    return dict(zip(positions, np.nan_to_num(-log_p).tolist(), strict=True))
