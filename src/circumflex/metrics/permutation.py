"""Importance per source column: from a model's own measure, or by shuffling held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.prediction import Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.metrics.answers import Answers
from circumflex.metrics.metric import Metric, named_metric, score_all

_CELLS_AT_ONCE = 2_000_000


def by_source(sizes: Floats | None, columns: Sequence[Column]) -> dict[str, float] | None:
    """Sums over each source's columns; an interaction is shared out. None where it cannot be."""
    if sizes is None or len(sizes) != len(columns) or any(column.blended for column in columns):
        return None
    totals: dict[str, float] = {}
    for size, column in zip(sizes.tolist(), columns, strict=True):
        for source in column.sources:
            totals[source] = totals.get(source, 0.0) + size / len(column.sources)
    return totals


def permutation_metric(prediction: Prediction, data: Dataset) -> Metric:
    """A smooth score, because accuracy on a few rows hardly moves."""
    if not data.outcome.classes:
        return named_metric("RMSE")
    return named_metric("Accuracy" if prediction.probabilities is None else "Brier")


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
        return score_all([metric], Answers(test.outcome, test.y, prediction, test.weights))[:, 0]

    positions: dict[str, list[int]] = {source: [] for source in sources}
    for at, column in enumerate(test.columns):
        for source in column.sources:
            positions.setdefault(source, []).append(at)
    shuffled, losses = test.x[rng.permutation(n)], []
    step = max(1, _CELLS_AT_ONCE // max(test.x.size, 1))
    for start in range(0, len(sources), step):
        stop_if_cancelled()
        some = sources[start : start + step]
        copies = replace(test.without_outcome().take(np.tile(np.arange(n), len(some))), rows=None)
        for block, source in zip(copies.x.reshape(len(some), n, -1), some, strict=True):
            block[:, positions[source]] = shuffled[:, positions[source]]
        losses.append(scores(predict(copies)[np.arange(len(copies)).reshape(len(some), n)]))
    change = np.concatenate([np.empty(0), *losses]) - scores(unshuffled[np.newaxis])
    return (-change if metric.maximize else change), metric.name
