"""How the training columns and the predictions are spread, in a form that holds no row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints, dense_ranks
from circumflex.core.dataset import Column, Dataset
from circumflex.core.model import Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.privacy import LEAST_ROWS, pooled_values
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable
from circumflex.preprocess.terms import words_by_row

_N_BANDS, _MOST_WORDS = 20, 300


@storable("histograms")
@dataclass(frozen=True, eq=False)
class Histograms:
    """The `counts` of one or more samples in the same bands, which lie between `edges`."""

    edges: Floats
    counts: Floats

    @classmethod
    def of(cls, *samples: Floats, edges: Floats | None = None) -> Histograms:
        if edges is None:
            every = _coarse(np.concatenate(samples))
            edges = _edges(pooled_values(every)) if len(every) else np.empty(0)
        empty = cls(edges, np.empty((0, len(edges) + 1)))
        return cls(edges, np.array([empty.counted(each) for each in samples]))

    def counted(self, values: Floats) -> Floats:
        places = np.searchsorted(self.edges, _coarse(values))
        return np.bincount(places, minlength=len(self.edges) + 1).astype(np.float64)

    def check_state(self) -> None:
        require(self.edges.ndim == 1 and self.counts.shape[1:] == (len(self.edges) + 1,), "bands")


@storable("word_summary")
@dataclass(frozen=True, eq=False)
class WordSummary:
    """The commonest `words` of free text, each in so many rows. No other is in over `most_other`.

    A word is kept only if `LEAST_ROWS` rows have it that are not copies or of one group. `lengths`
    has the texts' numbers of words, and `familiar` the share of each one's that are among these.
    """

    words: tuple[str, ...]
    counts: Floats
    most_other: int
    lengths: Histograms
    familiar: Histograms

    @classmethod
    def of(cls, codes: Floats, column: Column, units: Ints) -> WordSummary:
        known = ~np.isnan(codes)
        matrix, words = words_by_row(codes[known], column)
        counts = np.bincount(matrix.indices, minlength=len(words))
        owners = np.repeat(dense_ranks(units)[known], np.diff(matrix.indptr))
        pairs = np.unique(owners * len(words) + matrix.indices)
        n_units = np.bincount(pairs % max(len(words), 1), minlength=len(words))
        least = max(LEAST_ROWS, np.sort(n_units)[-_MOST_WORDS - 1 : -_MOST_WORDS].sum() + 1)
        kept = n_units >= least
        # A row's own use of a word is left out, since a new row has no say in which are kept.
        familiar = familiar_shares(matrix, n_units > least)
        return cls(
            tuple(words[kept].tolist()),
            counts[kept].astype(np.float64),
            int(counts[~kept].max(initial=0)),
            Histograms.of(matrix.sum(axis=1)),
            Histograms.of(familiar),
        )

    def check_state(self) -> None:
        require(self.counts.shape == (len(self.words),), "the counts of words")


def familiar_shares(matrix: Any, familiar: Bools) -> Floats:
    """For each text that has any words, the share of them that are `familiar`."""
    lengths = matrix.sum(axis=1)
    return np.asarray((matrix @ familiar)[lengths > 0] / lengths[lengths > 0])


@storable("prediction_summary")
@dataclass(frozen=True, eq=False)
class PredictionSummary:
    """The `spread` of each of several sets of predictions: of a number, of the probability of the
    positive class, or else `of_classes`.
    """

    spread: Histograms
    of_classes: bool

    @classmethod
    def of(cls, predictions: Sequence[Prediction], outcome: Outcome) -> PredictionSummary:
        has_chance = outcome.n_classes == 2 and all(each.has_outputs for each in predictions)
        of_classes = bool(outcome.classes) and not has_chance
        samples = (_numbers(each, outcome, of_classes) for each in predictions)
        edges = np.arange(0.5, outcome.n_classes - 1, dtype=np.float64) if of_classes else None
        return cls(Histograms.of(*samples, edges=edges), of_classes)

    def counted(self, prediction: Prediction, outcome: Outcome) -> Floats:
        return self.spread.counted(_numbers(prediction, outcome, self.of_classes))


def _numbers(prediction: Prediction, outcome: Outcome, of_classes: bool) -> Floats:
    if of_classes:
        return prediction.values
    (numbers,) = outcome.explained(prediction).values()
    return numbers


def _coarse(values: Floats) -> Floats:
    """In single precision, so that values that differ only by rounding share a band."""
    largest = np.finfo(np.float32).max
    return np.clip(values, -largest, largest).astype(np.float32).astype(np.float64)


@storable("column_summary")
@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """The `counts` of rows in each level of a column, or in each band between rounded `edges`.

    Where over half of a number's rows have one `usual` value, such as 0, the bands are of the rest.
    `means` has each band's mean. `shares` has the rows' weight in each level or
    band, then in the usual value, and last in the missing ones. A file of format 2 has neither,
    nor the `words` of free text.
    """

    n_rows: int
    n_missing: int
    counts: Floats
    edges: Floats
    usual: float | None
    means: Floats | None = None
    shares: Floats | None = None
    words: WordSummary | None = None

    @classmethod
    def of(cls, values: Floats, column: Column, weights: Floats) -> ColumnSummary:
        known, edges, usual = values[~np.isnan(values)], np.empty(0), None
        if column.is_numeric and len(known):
            middle = float(np.quantile(known, 0.5, method="lower"))
            usual = middle if 0.5 < np.mean(known == middle) < 1 else None
            edges = _edges(known[known != usual])
        n_bands = len(edges) + 1 if column.is_numeric else len(column.levels) or 1
        summary = cls(len(values), len(values) - len(known), np.zeros(n_bands), edges, usual)
        places = summary.places(values, column)
        counts = np.bincount(places, minlength=n_bands + 2)[:n_bands].astype(np.float64)
        totals = np.bincount(places, weights, n_bands + 2)
        means = None
        if len(edges):
            banded = places < n_bands
            own = values[banded]
            if counts[counts > 0].min() < LEAST_ROWS:
                own = pooled_values(own)
            sums = np.bincount(places[banded], weights[banded] * own, n_bands)
            means = sums / np.where(counts > 0, totals[:n_bands], 1)
        return replace(summary, counts=counts, means=means, shares=totals / totals.sum())

    @property
    def n_known(self) -> int:
        return self.n_rows - self.n_missing

    def places(self, values: Floats, column: Column) -> Ints:
        """Each value's position in `shares`. New levels have that of the usual value."""
        n_bands = len(self.counts)
        if column.is_numeric:
            places = np.where(values == self.usual, n_bands, np.searchsorted(self.edges, values))
        else:
            places = np.fmin(values, n_bands if column.is_category else 0)
        return np.where(np.isnan(values), n_bands + 1, places).astype(np.int64)

    def spread(self, column: Column, size: int) -> Floats:
        """`size` values at even steps through the column's distribution, missing ones included."""
        shares = self.shares
        if shares is None:
            n_usual = 0 if self.usual is None else self.n_known - self.counts.sum()
            shares = np.append(self.counts, [n_usual, self.n_missing]) / self.n_rows
        values, ends = np.full(size, np.nan), np.append(0, shares[:-1].cumsum())
        n_known = round(size * ends[-1])
        steps = np.linspace(0, ends[-1], n_known + 1)
        places = np.searchsorted(ends[1:], (steps[:-1] + steps[1:]) / 2)
        if not len(self.edges):
            values[:n_known] = places
            return values
        means = np.append(self._middles() if self.means is None else self.means, self.usual or 0)
        in_days = column.kind == "date" and self.edges[-1] - self.edges[0] > _N_BANDS
        if in_days or column.held_as == "integer" or column.kind == "boolean":
            values[:n_known] = means[places].round()
        else:
            # Each is the mean of its step, so that together they have the column's own mean.
            totals = np.interp(steps, ends, np.append(0, (shares[:-1] * means).cumsum()))
            values[:n_known] = np.diff(totals) / np.diff(steps)
            # A term such as x == 1 needs a whole number to stay one.
            is_whole = np.isclose(values, values.round(), 1e-12, 1e-12)
            values[is_whole] = values[is_whole].round()
        return values

    def _middles(self) -> Floats:
        padded = np.pad(self.edges, 1, "edge")
        middles = (padded[:-1] + padded[1:]) / 2
        if len(middles) > _N_BANDS // 2:
            # The outer bands reach to the furthest outliers, and most of their rows do not.
            middles[[2, -2]] = self.edges[[2, -2]]
        return np.asarray(middles)

    def check_state(self) -> None:
        require(0 <= self.n_missing <= self.n_rows and self.edges.ndim == 1, "a column's summary")
        require(self.means is None or self.means.shape == self.counts.shape, "a column's means")
        n_shares = len(self.counts) + 2
        require(self.shares is None or len(self.shares) == n_shares, "a column's shares")


def summarise_columns(data: Dataset) -> dict[str, ColumnSummary]:
    if data.is_sparse:
        return {}
    data, weights, summaries = data.with_rare_labels_hidden(), data.weights_or_ones, {}
    for at, column in enumerate(data.columns):
        values = np.ascontiguousarray(data.x[:, at])
        summary = ColumnSummary.of(values, column, weights)
        if column.kind == "text":
            summary = replace(summary, words=WordSummary.of(values, column, data.units))
        summaries[column.name] = summary
    return summaries


def draw_rows(
    summaries: dict[str, ColumnSummary], columns: Sequence[Column], n_rows: int, seed: int
) -> Dataset:
    """Made-up rows, whose columns are independent. Their free text has no words."""
    x, drawn = np.zeros((n_rows, len(columns))), list(columns)
    for at, column in enumerate(columns):
        if column.kind == "text":
            drawn[at] = replace(column, other_labels=("",))
        else:
            rng = np.random.default_rng(derive_seed(seed, column.name))
            x[:, at] = rng.permutation(summaries[column.name].spread(column, n_rows))
    return Dataset(x, tuple(drawn))


def _edges(known: Floats) -> Floats:
    """Between neighbouring values at the quantiles, rounded, so that none is a row's own."""
    distinct = np.unique(known)
    n_bands = int(np.clip(len(known) // LEAST_ROWS, 1, _N_BANDS))
    at = np.quantile(known, np.linspace(0, 1, n_bands + 1)[1:], method="lower")
    spacing = float(np.ptp(distinct) / len(distinct)) or max(abs(float(distinct[0])), 1.0) * 1e-3
    padded = np.concatenate([distinct[:1] - spacing, distinct, distinct[-1:] + spacing])
    if len(distinct) <= _N_BANDS and len(known) >= LEAST_ROWS * len(distinct):
        at = distinct
    places = np.unique([0, *(np.searchsorted(distinct, at) + 1)])
    spaces = padded[places + 1] - padded[places]
    unit = 10 ** np.floor(np.log10(spaces / 2))
    return np.asarray(((padded[places] + spaces / 2) / unit).round() * unit)
