"""Many candidates' predictions for many sets of rows, in compact arrays, and their scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.state import require, storable
from circumflex.metrics.metric import Metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows

_CELLS_AT_ONCE = 4_000_000


@storable("prediction_store")
@dataclass(eq=False)
class PredictionStore:
    """The predicted `rows` of all resamples lie end to end, and `edges` says where each starts.

    Each of the `arrays` begins (candidates, entries), as `Outcome.compact` has it. `done` is
    (candidates, resamples). `has_outputs` is false for a candidate that gave only values.
    """

    edges: Array
    rows: Array
    arrays: dict[str, Array]
    done: Bools
    has_outputs: Bools

    @classmethod
    def for_rows(cls, parts: Sequence[Array], n_candidates: int = 0) -> PredictionStore:
        rows = np.concatenate([np.empty(0, np.int32), *parts], dtype=np.int32)
        done = np.zeros((n_candidates, len(parts)), dtype=bool)
        return cls(np.cumsum([0, *map(len, parts)]), rows, {}, done, np.ones(n_candidates, bool))

    def emptied(self, n_candidates: int) -> PredictionStore:
        """A store for the same entries."""
        return PredictionStore.for_rows(np.split(self.rows, self.edges[1:-1]), n_candidates)

    @property
    def n_resamples(self) -> int:
        return len(self.edges) - 1

    @property
    def complete(self) -> Ints:
        """The candidates that have every resample."""
        return np.flatnonzero(self.done.all(axis=1))

    def span(self, resample: int | None) -> slice:
        """The entries of one resample, or of all."""
        return slice(None) if resample is None else slice(*self.edges[resample : resample + 2])

    def resample_of_each_entry(self) -> Ints:
        return np.repeat(np.arange(self.n_resamples), np.diff(self.edges))

    def grow(self, n_more: int) -> None:
        """Make room for more candidates."""

        def longer(array: Array) -> Array:
            return np.concatenate([array, np.zeros((n_more, *array.shape[1:]), array.dtype)])

        self.arrays = {name: longer(array) for name, array in self.arrays.items()}
        self.done, self.has_outputs = longer(self.done), ~longer(~self.has_outputs)

    def put(self, resample: int | None, candidates: Any, arrays: dict[str, Array]) -> None:
        for name, array in arrays.items():
            if name not in self.arrays:
                shape = (len(self.done), len(self.rows), *array.shape[2:])
                self.arrays[name] = np.zeros(shape, array.dtype)
            self.arrays[name][candidates, self.span(resample)] = array
        self.done[candidates, slice(None) if resample is None else resample] = True
        self.has_outputs[candidates] &= len(arrays) > 1

    def predictions(
        self, data: Dataset, candidates: Any, resample: int | None = None, outputs: bool = True
    ) -> PredictedRows:
        """One resample, or all of them; for one candidate, or stacked for an array of them."""
        span = self.span(resample)
        rows = self.rows[span].astype(np.int64)
        names = self.arrays if outputs and self.has_outputs[candidates].all() else ["values"]
        return PredictedRows(
            data.outcome,
            data.y[rows],
            data.outcome.expand({name: self.arrays[name][candidates, span] for name in names}),
            None if data.weights is None else data.weights[rows],
            rows,
            None if data.groups is None else data.groups[rows],
            None if data.series is None else data.series[rows],
        )

    def scores(
        self,
        data: Dataset,
        metrics: tuple[Metric, ...],
        pooled: bool = False,
        candidates: Ints | None = None,
    ) -> Floats:
        """(candidates, resamples, metrics), from each resample alone or else from all `pooled`."""
        resamples = [None] if pooled else range(self.n_resamples)
        outputs = any(metric.needs_probabilities for metric in metrics)
        scores = np.full((len(self.done), len(resamples), len(metrics)), np.nan)
        for slot, resample in enumerate(resamples):
            present = self.complete if resample is None else self.done[:, slot].nonzero()[0]
            present = present if candidates is None else np.intersect1d(present, candidates)
            for some in batches(present, len(self.rows[self.span(resample)])):
                predictions = self.predictions(data, some, resample, outputs)
                scores[some, slot] = score_all(metrics, predictions)
        return scores

    def copy(self, n_resamples: int | None = None) -> PredictionStore:
        """A copy, perhaps of the first resamples only."""
        n_kept = self.n_resamples if n_resamples is None else n_resamples
        entries = slice(self.edges[n_kept])
        return replace(
            self,
            edges=self.edges[: n_kept + 1],
            rows=self.rows[entries],
            arrays={name: array[:, entries].copy() for name, array in self.arrays.items()},
            done=self.done[:, :n_kept].copy(),
            has_outputs=self.has_outputs.copy(),
        )

    def check_state(self) -> None:
        shape = (len(self.done), len(self.rows))
        require(all(a.shape[:2] == shape for a in self.arrays.values()), "held-out predictions")
        require(self.edges[-1] == len(self.rows), "held-out rows")
        require(self.done.shape == (len(self.has_outputs), self.n_resamples), "the resamples")


def batches(candidates: Ints, n_entries: int) -> list[Ints]:
    """The candidates, a few at a time where there are many entries."""
    return [candidates[some] for some in blocks(len(candidates), n_entries, _CELLS_AT_ONCE)]
