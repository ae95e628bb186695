"""Importance per source column: from a model's own measure, or by shuffling held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.metrics.metric import Metric, named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows

_ROUNDING = 1e-12
_CELLS_AT_ONCE = 2_000_000


def positions_by_source(columns: Sequence[Column]) -> dict[str, list[int]]:
    """Where the columns are that each of the user's columns went into."""
    positions: dict[str, list[int]] = {}
    for at, column in enumerate(columns):
        for source in column.sources:
            positions.setdefault(source, []).append(at)
    return positions


def own_importance(model: Model, columns: Sequence[Column]) -> dict[str, float] | None:
    """The model's own measure for each source column. None where it has no fair one.

    A model whose measure comes from rows that it did not learn from says so with a true
    `importance_is_held_out`.
    """
    return by_source(model.importance(), columns, getattr(model, "importance_is_held_out", False))


def by_source(
    sizes: Floats | None, columns: Sequence[Column], held_out: bool = False
) -> dict[str, float] | None:
    """Sums over each source's columns; an interaction is shared out. None where it cannot be.

    On the training rows, every level or term lets a column of noise seem to explain more. So a
    measure that is not `held_out` serves only where each source has one column and one contrast.
    """
    if sizes is None or len(sizes) != len(columns) or any(column.blended for column in columns):
        return None
    if not held_out and (
        any(len(own) > 1 for own in positions_by_source(columns).values())
        or any(len(column.levels) > 2 for column in columns)
    ):
        return None
    totals: dict[str, float] = {}
    for size, column in zip(sizes.tolist(), columns, strict=True):
        for source in column.sources:
            totals[source] = totals.get(source, 0.0) + size / len(column.sources)
    return totals


def permutation_metric(prediction: Prediction, data: Dataset) -> Metric:
    """A smooth score, because accuracy on a few rows hardly moves."""
    return named_metric(data.outcome.smooth_metric(prediction))


def permutation_losses(
    predict: Callable[[Dataset], Prediction],
    test: Dataset,
    sources: Sequence[str],
    rng: np.random.Generator,
) -> tuple[Floats, str]:
    """How much worse the score gets when each source's columns are shuffled, and its name."""
    n, unshuffled = len(test), predict(test.without_outcome())
    metric = permutation_metric(unshuffled, test)

    def scores(prediction: Prediction) -> Floats:
        return score_all([metric], PredictedRows(test.outcome, test.y, prediction, test.weights))[
            :, 0
        ]

    positions = {source: list[int]() for source in sources} | positions_by_source(test.columns)
    shuffled, losses = test.x[rng.permutation(n)], []
    step = max(1, _CELLS_AT_ONCE // max(test.x.size, 1))
    for start in range(0, len(sources), step):
        stop_if_cancelled()
        some = sources[start : start + step]
        copies = replace(test.without_outcome().take(np.tile(np.arange(n), len(some))), rows=None)
        for block, source in zip(copies.x.reshape(len(some), n, -1), some, strict=True):
            block[:, positions[source]] = shuffled[:, positions[source]]
        losses.append(scores(predict(copies)[np.arange(len(copies)).reshape(len(some), n)]))
    usual = scores(unshuffled[np.newaxis])
    change = np.concatenate([np.empty(0), *losses]) - usual
    # Sums over one table and over many round differently. An unused column must not rank by that.
    change[np.abs(change) < _ROUNDING * np.abs(usual)] = 0
    return (-change if metric.maximize else change), metric.name
