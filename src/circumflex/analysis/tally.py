"""Predictions against the truth in figures that need no statistics to read, and hold no row."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.method import REGRESSION
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.state import require, storable
from circumflex.metrics.inference import effective_rows
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.outcomes.kaplan_meier import RiskSets, follow_up
from circumflex.outcomes.survival import Survival


@storable("tally")
@dataclass(frozen=True, eq=False)
class Tally:
    """Each of `n_rows` rows counts once, so one that was `repeated` counts as its mean.

    Classes have a `confusion` matrix, (true, predicted). A number has `misses`: the sizes that half
    and nine tenths of the errors stay within, and their root mean square. A time to an event has
    `risks`, (group, eval time, predicted or observed), for all rows and then for any thirds of
    rising predicted risk. If the rows are `weighted`, the counts mean something only as shares.
    """

    n_rows: int
    n_effective: float
    weighted: bool
    repeated: bool
    confusion: Floats | None = None
    misses: Floats | None = None
    risks: Floats | None = None

    @classmethod
    def of(cls, rows: PredictedRows) -> Tally:
        owners = np.arange(len(rows)) if rows.rows is None else rows.rows
        repeats = np.bincount(owners)
        weights, n_rows = rows.weights_or_ones / repeats[owners], int(np.count_nonzero(repeats))
        n_effective = effective_rows(np.bincount(owners, weights).astype(np.float64))
        tally = cls(n_rows, n_effective, rows.weights is not None, n_rows < len(rows))
        if size := rows.outcome.n_classes:
            cells = size * rows.observed + rows.prediction.values.astype(np.int64)
            counts = np.bincount(cells, weights, size**2).astype(np.float64)
            return replace(tally, confusion=counts.reshape(size, size))
        if n_rows < 2 * LEAST_ROWS:
            return tally
        if isinstance(rows.outcome, Survival):
            return replace(tally, risks=_risks(rows.per_row(), rows.outcome))
        if rows.outcome.is_among((*REGRESSION, "quantiles")):
            return replace(tally, misses=_misses(rows, weights))
        return tally

    def check_state(self) -> None:
        table = self.confusion
        require(table is None or table.shape == (len(table), len(table)), "the counts of classes")
        require(self.misses is None or self.misses.shape == (3,), "the sizes of errors")
        require(self.risks is None or self.risks.shape[2:] == (2,), "the risks of groups")


def _misses(rows: PredictedRows, weights: Floats) -> Floats:
    sizes = np.abs(rows.prediction.values - rows.observed)
    order = np.argsort(sizes)
    places = weights[order].cumsum().searchsorted(np.array([0.5, 0.9]) * weights.sum())
    # Rounded, since a quantile is one row's own error.
    within = [float(f"{size:.2g}") for size in sizes[order[places]]]
    return np.array([*within, np.sqrt(np.average(sizes**2, weights=weights))])


def _risks(rows: PredictedRows, outcome: Survival) -> Floats:
    times, weights = np.array(outcome.eval_times), rows.weights_or_ones
    places = [outcome.times.index(time) for time in outcome.eval_times]
    predicted = 1 - rows.prediction.arrays["survival"][:, places]
    thirds = np.searchsorted(np.quantile(predicted[:, -1], [1 / 3, 2 / 3]), predicted[:, -1])
    groups = [np.ones(len(rows), dtype=bool)]
    # A model with few distinct risks has no thirds.
    if np.bincount(thirds, minlength=3).min() >= max(2 * LEAST_ROWS, len(rows) / 4):
        groups += [thirds == third for third in range(3)]
    found = []
    for group in groups:
        observed = 1 - RiskSets.of(rows.observed[group], weights[group]).curve.at(times)
        is_known = (times <= follow_up(rows.observed[group]).time.max()) | (observed == 1)
        expected = np.average(predicted[group], axis=0, weights=weights[group])
        found.append(np.column_stack([expected, np.where(is_known, observed, np.nan)]))
    return np.array(found)
