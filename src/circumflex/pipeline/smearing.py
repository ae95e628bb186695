"""The mean of an outcome that was modelled on another scale (Duan 1983)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import require, storable
from circumflex.metrics.predicted_rows import PredictedRows

#: True undoes a transformed outcome, which gives its median, and "mean" gives its mean.
OriginalScale = bool | Literal["mean"]

_MOST_NODES = 16
_ROUNDING = 1e-7


@storable("smearing")
@dataclass(frozen=True, eq=False)
class Smearing:
    """A model's residuals, as a few `nodes` that have these `shares` of them.

    It is their Gaussian quadrature (Golub and Welsch 1969): a smooth function has the same mean
    over the nodes as over all the residuals.

    >>> from circumflex.core.prediction import Prediction
    >>> from circumflex.outcomes.numbers import Numbers
    >>> held_out = PredictedRows(Numbers(), np.log([0.5, 2]), Prediction(np.zeros(2)))
    >>> smearing = Smearing.of(held_out)
    >>> smearing.mean(np.exp, np.log([100])).round().tolist()
    [125.0]
    """

    nodes: Floats
    shares: Floats

    @classmethod
    def of(cls, predictions: PredictedRows) -> Smearing:
        residuals, weights = (
            predictions.observed - predictions.prediction.values,
            predictions.weights_or_ones,
        )
        # Lanczos's recurrence for the polynomials that are orthonormal over the residuals.
        before, now = np.zeros(len(weights)), np.sqrt(weights / weights.sum())
        least, diagonal, beside = _ROUNDING * np.linalg.norm(residuals * now), [], [0.0]
        for _ in range(_MOST_NODES):
            following = residuals * now - beside[-1] * before
            diagonal.append(following @ now)
            following -= diagonal[-1] * now
            beside.append(float(np.linalg.norm(following)))
            if beside[-1] <= least:
                break
            before, now = now, following / beside[-1]
        nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
        return cls(nodes, np.square(vectors[0]))

    def mean(self, undo: Callable[[Floats], Floats], predictions: Floats) -> Floats:
        """The mean of `undo` of each prediction plus a residual, where that is defined."""
        total, counted = np.zeros((2, *np.shape(predictions)))
        for node, share in zip(self.nodes, self.shares, strict=True):
            undone = undo(predictions + node)
            defined = ~np.isnan(undone)
            total += share * np.where(defined, undone, 0)
            counted += share * defined
        return np.asarray(total / np.where(counted > 0, counted, np.nan))

    def check_state(self) -> None:
        require(self.nodes.ndim == 1 and self.nodes.shape == self.shares.shape, "the smearing")
