"""A predictor as a plain function of a matrix, which is what effects and explanations probe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.running import collect_notes, stop_if_cancelled
from circumflex.pipeline.predictor import Predictor

#: Probes are predicted in batches of about this many cells.
BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class Response:
    """What `predictor` answers for cells in the columns of `rows`: (rows, labels), NaN if nothing.

    `rescale` puts the numbers on another scale, such as that of the outcome's own column.
    """

    predictor: Predictor
    rows: Dataset
    rescale: Callable[[Floats], Floats] | None = None

    @property
    def labels(self) -> list[Any]:
        first = self.predictor.predict(self.rows.take(np.arange(1)))
        return list(self.rows.outcome.explained(first.prediction))

    def __call__(self, x: Floats) -> Floats:
        step, parts = max(1, BATCH_CELLS // max(x.shape[1], 1)), []
        for start in range(0, len(x), step):
            stop_if_cancelled()
            data = Dataset(x[start : start + step], self.rows.columns, outcome=self.rows.outcome)
            with collect_notes():
                predicted = self.predictor.predict(data)
            numbers = np.column_stack(list(data.outcome.explained(predicted.prediction).values()))
            parts.append(np.where(predicted.failed[:, None], np.nan, numbers))
        return np.vstack(parts) if self.rescale is None else self.rescale(np.vstack(parts))


def sampled(data: Dataset, most: int, seed: int = 0) -> Dataset:
    """All of the rows, or `most` of them at random, as a dense matrix."""
    if len(data) > most:
        data = data.take(np.sort(np.random.default_rng(seed).permutation(len(data))[:most]))
    return data.dense()


def one_after_another(first: Dataset, second: Dataset) -> Dataset:
    """The rows of both, with one code for each label that training never saw."""
    columns, below = list(first.columns), second.x.copy()
    for at, (ours, theirs) in enumerate(zip(first.columns, second.columns, strict=True)):
        if theirs.other_labels:
            more = tuple(dict.fromkeys(ours.other_labels + theirs.other_labels))
            columns[at] = replace(ours, other_labels=more)
            code = {label: place for place, label in enumerate(columns[at].labels)}
            codes = np.array([*(code[label] for label in theirs.labels), np.nan])
            below[:, at] = codes[np.nan_to_num(below[:, at], nan=-1).astype(np.intp)]
    return Dataset(np.vstack([first.x, below]), tuple(columns), outcome=first.outcome)
