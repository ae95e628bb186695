"""A forecast's scores by how far ahead it looks."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Array
from circumflex.engine.history import History
from circumflex.metrics.metric import score_one

_MOST_STEPS = 100


def scores_by_horizon(
    history: History, candidate: int, steps: Array | None
) -> dict[int, list[float]]:
    """Each metric for the held-out rows of all slices, by their `steps` ahead.

    A long horizon is cut into stretches, each under its last step.
    """
    if steps is None:
        return {}
    distinct = np.unique(steps)
    ends = np.array(
        [part[-1] for part in np.array_split(distinct, min(len(distinct), _MOST_STEPS))]
    )
    stretch, predictions = np.searchsorted(ends, steps), history.predictions(candidate)
    scorable = [metric for metric in history.metrics if metric.can_score]
    scores = (
        score_one(scorable, predictions.take(np.flatnonzero(stretch == at)))
        for at in range(len(ends))
    )
    return {
        int(end): [each.get(metric.name, np.nan) for metric in history.metrics]
        for end, each in zip(ends, scores, strict=True)
    }
