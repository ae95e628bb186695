"""What a two-class model's mistakes cost, beside acting on every row and on none."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from circumflex.core.layout import rounded, short
from circumflex.metrics.metric import HeldOut, Metric, score_one
from circumflex.metrics.predicted_rows import PredictedRows

#: Each score, and whether it acts on all rows or on none. The model's own goes by its predictions.
_ACTING = {"CostPerRow": None, "CostActingOnAll": True, "CostActingOnNone": False}


@dataclass(frozen=True)
class Costs:
    """The cost of acting on a row that is not positive, and of passing over one that is."""

    false_positive: float
    false_negative: float

    @property
    def metrics(self) -> list[Metric]:
        """Each is a mean over the rows, so that tables of any size compare."""
        return [
            Metric(name, partial(self._per_row, acting), maximize=False)
            for name, acting in _ACTING.items()
        ]

    def sentence(self, predictions: PredictedRows) -> str:
        own, on_all, on_none = score_one(self.metrics, predictions).values()
        sentence = (
            f"With a cost of {self.false_positive:,g} for a false alarm and "
            f"{self.false_negative:,g} for a missed '{short(predictions.outcome.positive_label)}', "
            f"it costs {rounded(own)} a row, against {rounded(on_all)} for acting on everyone and "
            f"{rounded(on_none)} for acting on nobody."
        )
        if own < (cheaper := min(on_all, on_none)):
            return f"{sentence} That saves {1 - own / cheaper:.1%} of the cheaper of those."
        return f"{sentence} So it saves nothing."

    def _per_row(self, acting: bool | None, rows: HeldOut) -> float:
        events = rows.observed == rows.positive
        acted = rows.predicted == rows.positive if acting is None else np.full(len(events), acting)
        costs = np.where(events, self.false_negative, self.false_positive) * (acted != events)
        return float(np.average(costs, weights=rows.weights))
