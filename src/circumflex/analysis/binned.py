"""Two classes' held-out predictions as counts in bins, from which a slim file learns thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from circumflex.core.arrays import Floats, Ints, dense_ranks
from circumflex.core.errors import CircumflexError
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.state import require, require_array, storable
from circumflex.metrics.inference import LEVEL, effective_rows
from circumflex.metrics.metric import Metric, score_reweighted
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows
from circumflex.pipeline.adjustment import Adjustment, adjusted_rows, learn_in_turn

_MOST_BINS = 1000
_FOLDS, _REPEATS, _DRAWS = 5, 20, 2000


@storable("binned_predictions")
@dataclass(frozen=True, eq=False)
class BinnedPredictions:
    """Each bin's mean probability of the positive class, in `chances`, and its classes' `counts`.

    A bin has at least five rows. The counts are weighted, and scaled so that each class's add up
    to its effective number of rows; `units` is the weight of one such row. The probabilities are
    from before the adjustments of `first_stage` and later.
    """

    chances: Floats
    counts: Floats
    units: Floats
    first_stage: int

    @classmethod
    def of(cls, held_out: PredictedRows, first_stage: int) -> BinnedPredictions | None:
        """None where a class has too few rows to hide one."""
        scored = ScoredRows.from_predictions(held_out, held_out.outcome.positive)
        order = np.argsort(scored.score, kind="stable")
        scores, weights = scored.score[order], scored.weights[order]
        observed = held_out.observed[order]
        rows = order if held_out.rows is None else held_out.rows[order]
        units = np.empty(2)
        for at in range(2):
            own = observed == at
            first = np.unique(rows[own], return_index=True)[1]
            if len(first) < LEAST_ROWS:
                return None
            units[at] = weights[own].sum() / effective_rows(weights[own][first])
            weights[own] = _pooled_weights(weights[own], dense_ranks(rows[own]), first)
        # Both classes count alike, so that a rare one is as finely cut as the other.
        starts = _starts(scores, rows, weights / np.bincount(observed, weights)[observed])
        sizes = np.diff(starts, append=len(scores))
        bins = np.repeat(np.arange(len(starts)), sizes)
        # Measured from each bin's first, so that a probability that all its rows share stays exact.
        chances = scores[starts] + np.bincount(bins, scores - scores[starts][bins]) / sizes
        totals = np.bincount(2 * bins + observed, weights, 2 * len(starts)).reshape(-1, 2)
        return cls(chances, totals / units, units, first_stage)

    def learned(
        self, adjustments: Sequence[Adjustment], first: int, outcome: Outcome
    ) -> list[Adjustment]:
        """The `adjustments`, of which those from the position `first` on are learned again."""
        rows = adjusted_rows(self._pending(adjustments[:first]), self._rows(self.counts, outcome))
        return [*adjustments[:first], *learn_in_turn(adjustments[first:], rows)]

    def adjusted(self, adjustments: Sequence[Adjustment], outcome: Outcome) -> PredictedRows:
        """The counts as weighted rows, each with the `adjustments` as learned from other rows.

        Which rows shared a fold is not kept, so this takes many draws of the folds together.
        """
        pending, rng = self._pending(adjustments), np.random.default_rng(0)
        whole = self._rows(self.counts, outcome)
        overall, parts = learn_in_turn(pending, whole), []
        if not any(each.learns for each in pending):
            return adjusted_rows(overall, whole)
        n_rows = self.counts.round().clip(1).astype(np.int64)
        for _ in range(_REPEATS):
            drawn = rng.multinomial(n_rows, np.full(_FOLDS, 1 / _FOLDS))
            for share in np.moveaxis(drawn, -1, 0) / n_rows:
                try:
                    learned = learn_in_turn(pending, self._rows(self.counts * (1 - share), outcome))
                except CircumflexError:
                    # The other folds hold too little to learn from, such as one class only.
                    learned = overall
                parts.append(adjusted_rows(learned, self._rows(self.counts * share, outcome)))
        return reduce(PredictedRows.followed_by, parts)

    def interval(self, metric: Metric, adjusted: PredictedRows) -> Floats:
        """For a score of the predicted classes, from a bootstrap of their confusion matrix."""
        cells = 2 * adjusted.observed + adjusted.prediction.values
        observed, predicted = np.divmod(np.arange(4), 2)
        shares = np.bincount(cells, adjusted.weights, 4) / self.units[observed]
        rows = PredictedRows(
            adjusted.outcome, observed, Prediction(predicted), self.units[observed]
        )
        n_rows = round(self.counts.sum())
        copies = np.random.default_rng(0).multinomial(n_rows, shares / shares.sum(), _DRAWS)
        draws = score_reweighted(metric, rows.stacked(), copies)
        return np.asarray(np.nanquantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]))

    def _pending(self, adjustments: Sequence[Adjustment]) -> list[Adjustment]:
        return [each for each in adjustments if each.stage >= self.first_stage]

    def _rows(self, counts: Floats, outcome: Outcome) -> PredictedRows:
        bins, observed = np.nonzero(counts)
        chances = self.chances[bins, None]
        probabilities = np.where(np.arange(2) == outcome.positive, chances, 1 - chances)
        weights = (counts * self.units)[bins, observed]
        return PredictedRows(
            outcome, observed, Prediction.from_probabilities(probabilities), weights
        )

    def check_state(self) -> None:
        require_array(self.chances, np.float64, (None,), "the bins")
        require_array(self.counts, np.float64, (len(self.chances), 2), "the bins' counts")
        require_array(self.units, np.float64, (2,), "the bins' weights")
        require(((self.chances >= 0) & (self.chances <= 1)).all(), "the bins")
        require(((self.counts >= 0) & (self.counts < 2**53)).all(), "the bins' counts")
        require(self.counts.any(axis=0).all() and (self.units > 0).all(), "the bins' counts")


def _pooled_weights(weights: Floats, rows: Ints, first: Ints) -> Floats:
    """Each as the mean of five neighbouring rows', or a bin's lone event would show its own.

    `rows` numbers each entry's row, and `first` has each row's first entry.
    """
    runs = np.minimum(dense_ranks(first) // LEAST_ROWS, len(first) // LEAST_ROWS - 1)[rows]
    return np.asarray((np.bincount(runs, weights) / np.bincount(runs))[runs])


def _starts(scores: Floats, rows: Ints, masses: Floats) -> Ints:
    """Where each bin starts among the rising `scores`. None parts a tie, or has too few rows."""
    shares = masses.cumsum() / masses.sum()
    places = shares.searchsorted(np.arange(1, _MOST_BINS) / _MOST_BINS).clip(max=len(scores) - 1)
    # Of a row that was held out three times, each entry is a third.
    rows_before, starts = np.append(0, (1 / np.bincount(rows)[rows]).cumsum()), [0]
    for place in np.unique(scores.searchsorted(scores[places])).tolist():
        sizes = np.diff(rows_before[[starts[-1], place, -1]])
        if sizes.min().round(6) >= LEAST_ROWS:
            starts.append(place)
    return np.array(starts)
