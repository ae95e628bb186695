"""Every candidate's held-out predictions, in compact arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset, Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.metrics.answers import Answers
from circumflex.tuning.chain import shifted


@storable("held_out", not_kept=("data", "tests", "n_candidates"))
class HeldOut:
    """The held-out rows of all resamples lie end to end; `edges` says where each one starts.

    `values` is (candidates, rows). `shares` adds an axis of classes; with two, it holds only
    the positive one. `done` is (candidates, resamples). After sampling, `shifts` is
    (2, candidates, classes): what puts the even and the odd resamples back on the real scale.
    """

    edges: Ints
    rows: Ints
    outcome: Outcome
    values: Array
    shares: Floats | None
    done: Bools
    has_shares: Bools
    shifts: Floats | None

    def __init__(self, data: Dataset, tests: Sequence[Array], n_candidates: int) -> None:
        self.edges = np.cumsum([0, *map(len, tests)])
        self.rows = np.concatenate([np.empty(0, np.int32), *tests], dtype=np.int32)
        self.outcome = data.outcome
        dtype = np.int16 if data.outcome.classes else np.float64
        self.values = np.zeros((n_candidates, len(self.rows)), dtype)
        self.shares = None
        self.done = np.zeros((n_candidates, len(tests)), dtype=bool)
        self.has_shares = np.ones(n_candidates, dtype=bool)
        self.shifts = None

    @property
    def n_resamples(self) -> int:
        return len(self.edges) - 1

    @property
    def complete(self) -> Ints:
        """The candidates that have every resample."""
        return np.flatnonzero(self.done.all(axis=1))

    def span(self, resample: int) -> slice:
        return slice(self.edges[resample], self.edges[resample + 1])

    def resample_of_each_row(self) -> Ints:
        return np.repeat(np.arange(self.n_resamples), np.diff(self.edges))

    def put(self, resample: int, candidates: list[int], prediction: Prediction) -> None:
        span, shares = self.span(resample), prediction.probabilities
        self.values[candidates, span] = prediction.values
        self.done[candidates, resample] = True
        if shares is None:
            self.has_shares[candidates] = False
            return
        if self.outcome.n_classes == 2:
            shares = shares[..., self.outcome.positive, None]
        if self.shares is None:
            self.shares = np.zeros((*self.values.shape, shares.shape[-1]))
        self.shares[candidates, span] = shares

    def answers(
        self,
        data: Dataset,
        candidates: Any,
        resample: int | None = None,
        probabilities: bool = True,
    ) -> Answers:
        """One resample, or all of them; for one candidate, or stacked for an array of them."""
        span = slice(None) if resample is None else self.span(resample)
        rows = self.rows[span].astype(np.int64)
        values = self.values[candidates, span]
        shares = self.probabilities(candidates, span) if probabilities else None
        if shares is not None and self.shifts is not None:
            parity = self.resample_of_each_row() % 2 if resample is None else [resample % 2]
            shares = shifted(shares, np.moveaxis(self.shifts[:, candidates][parity], 0, -2))
        return Answers(
            data.outcome,
            data.y[rows],
            Prediction(values.astype(np.int64) if self.outcome.classes else values, shares),
            None if data.weights is None else data.weights[rows],
            rows,
            None if data.groups is None else data.groups[rows],
        )

    def probabilities(self, candidates: Any, span: Any = slice(None)) -> Floats | None:
        """As the models gave them, before any shift."""
        if self.shares is None or not self.has_shares[candidates].all():
            return None
        shares: Floats = self.shares[candidates, span]
        if self.outcome.n_classes != 2:
            return shares
        pair = (1 - shares, shares) if self.outcome.positive else (shares, 1 - shares)
        return np.concatenate(pair, axis=-1)

    def check_state(self) -> None:
        require(self.values.shape == (len(self.done), len(self.rows)), "held-out predictions")
        require(self.edges[-1] == len(self.rows), "held-out rows")
