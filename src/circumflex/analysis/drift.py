"""Summaries of the training columns, and how far new rows have moved from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.state import require, storable

#: The least share of the rows that must have moved, or have new gaps or levels.
LEAST_MOVE, LEAST_NEW = 0.1, 0.03
#: The chance of any false alarm about distributions, and of each about gaps or levels.
_TABLE_RISK, _NEW_RISK = 0.02, 0.003
_N_BANDS = 20
_MOST_ROWS = 50_000
_LEAST_EXPECTED = 5


@dataclass(frozen=True)
class Change:
    """`size` is a share of the rows. It counts where it is both large and more than chance."""

    size: float
    counts: bool
    words: str


@storable("column_summary")
@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """How many rows lie in each level of a column, or in each band between rounded `edges`.

    Where over half of a number's rows have one `usual` value, such as 0, the bands are of the rest.
    """

    n_rows: int
    n_gaps: int
    counts: Floats
    edges: Floats
    usual: float | None

    @classmethod
    def of(cls, values: Floats, column: Column) -> ColumnSummary:
        known, edges, usual = values[~np.isnan(values)], np.empty(0), None
        if column.is_numeric and len(known):
            middle = float(np.quantile(known, 0.5, method="lower"))
            usual = middle if 0.5 < np.mean(known == middle) < 1 else None
            edges = _edges(known[known != usual])
        counts = _counts(known, column, edges, usual)
        return cls(len(values), len(values) - len(known), counts, edges, usual)

    def changes(self, values: Floats, column: Column, n_columns: int) -> list[Change]:
        known = values[~np.isnan(values)]
        n_known, risk = self.n_rows - self.n_gaps, _TABLE_RISK / n_columns
        gaps = (self.n_gaps, self.n_rows), (len(values) - len(known), len(values))
        bars = (
            (LEAST_MOVE, risk) if self.n_gaps > LEAST_NEW * self.n_rows else (LEAST_NEW, _NEW_RISK)
        )
        found = [_share_change(*gaps, *bars, "gaps in")]
        if not len(known) or not n_known or column.kind == "text":
            return found
        counts = _counts(known, column, self.edges, self.usual)
        if column.is_category:
            # Levels seen once tell how often another sample would bring a new one (Good 1953).
            rare, new = int((self.counts == 1).sum()), int((known >= len(column.levels)).sum())
            unseen = _share_change((rare, n_known), (new, len(known)), LEAST_NEW, _NEW_RISK, "")
            more = new / len(known) > rare / n_known
            words = f"new levels in {new / len(known):.0%} of the rows"
            found.append(Change(unseen.size * more, unseen.counts and more, words))
            return [*found, _mix_change(self.counts, counts, risk)]
        if self.usual is not None:
            usual = (n_known - self.counts.sum(), n_known), (len(known) - counts.sum(), len(known))
            found.append(_share_change(*usual, LEAST_MOVE, risk, f"{self.usual:g} in"))
        return [*found, _shift(self.counts, counts, risk)]

    def draw(self, column: Column, size: int, rng: np.random.Generator) -> Floats:
        """Values that are spread as the column was, to the middle of a band, and without gaps."""
        values, counts = np.arange(len(self.counts), dtype=np.float64), self.counts
        if not counts.sum():
            return np.full(size, np.nan)
        if column.is_numeric:
            padded = np.pad(self.edges, 1, "edge")
            values = (padded[:-1] + padded[1:]) / 2
            if len(values) > _N_BANDS // 2:
                # The outer bands reach to the furthest outliers, and most of their rows do not.
                values[[2, -2]] = self.edges[[2, -2]]
            in_days = column.kind == "date" and np.ptp(values) > _N_BANDS
            if in_days or column.held_as == "integer" or column.kind == "boolean":
                values = values.round()
        if self.usual is not None:
            values = np.append(values, self.usual)
            counts = np.append(counts, self.n_rows - self.n_gaps - counts.sum())
        return rng.choice(values, size, p=counts / counts.sum())

    def check_state(self) -> None:
        require(0 <= self.n_gaps <= self.n_rows and self.edges.ndim == 1, "a column's summary")


def summarise_columns(data: Dataset) -> dict[str, ColumnSummary]:
    if data.is_sparse:
        return {}
    x = data.x[:: -(-len(data) // _MOST_ROWS)]
    return {c.name: ColumnSummary.of(x[:, at], c) for at, c in enumerate(data.columns)}


def _edges(known: Floats) -> Floats:
    """Between neighbouring values at the quantiles, rounded, so that none is a row's own."""
    distinct = np.unique(known)
    at = np.quantile(known, np.linspace(0, 1, _N_BANDS + 1), method="lower")
    padded = np.concatenate(
        [distinct[:1] - _spacing(distinct), distinct, distinct[-1:] + _spacing(distinct)]
    )
    places = np.unique([0, *(np.searchsorted(distinct, at) + 1)])
    gaps = padded[places + 1] - padded[places]
    unit = 10 ** np.floor(np.log10(gaps / 2))
    return np.asarray(((padded[places] + gaps / 2) / unit).round() * unit)


def _spacing(distinct: Floats) -> float:
    return float(np.ptp(distinct) / len(distinct)) or max(abs(float(distinct[0])), 1.0) * 1e-3


def _counts(known: Floats, column: Column, edges: Floats, usual: float | None) -> Floats:
    if column.is_numeric:
        bands = np.searchsorted(edges, known[known != usual])
        return np.bincount(bands, minlength=len(edges) + 1).astype(np.float64)
    codes = known[known < len(column.levels)].astype(np.intp)
    return np.bincount(codes, minlength=len(column.levels)).astype(np.float64)


def _share_change(
    before: tuple[float, int], after: tuple[float, int], least: float, risk: float, what: str
) -> Change:
    """Each is a count of rows, and the number that it is out of. The test is Fisher's."""
    from scipy.stats import hypergeom

    old, new = before[0] / before[1], after[0] / after[1]
    words = f"{what} {new:.0%} of the rows, against {old:.0%} in training"
    if abs(new - old) <= least:
        return Change(abs(new - old), False, words)
    draws = hypergeom(before[1] + after[1], int(before[0] + after[0]), after[1])
    tail = draws.sf(after[0] - 1) if new > old else draws.cdf(after[0])
    return Change(abs(new - old), bool(tail < risk), words)


def _shift(before: Floats, after: Floats, risk: float) -> Change:
    """The largest gap between the cumulative shares, with Kolmogorov and Smirnov's bound."""
    if not after.sum():
        return Change(0.0, False, "")
    lead = np.cumsum(before) / before.sum() - np.cumsum(after) / after.sum()
    size = float(np.abs(lead).max())
    chance = np.sqrt(np.log(2 / risk) / 2 * (1 / before.sum() + 1 / after.sum()))
    way = (
        "higher"
        if lead.max() > 2 * -lead.min()
        else "lower"
        if -lead.min() > 2 * lead.max()
        else ""
    )
    words = f"values are {way}" if way else "values are spread otherwise"
    return Change(size, size > max(LEAST_MOVE, chance), words)


def _mix_change(before: Floats, after: Floats, risk: float) -> Change:
    """The share of rows that would have to change level, with a chi-squared test."""
    from scipy.special import chdtrc

    table = np.array([before, after])
    expected = table.sum(axis=0) * table.sum(axis=1).min() / table.sum()
    common = expected >= _LEAST_EXPECTED
    table = np.column_stack([table[:, common], table[:, ~common].sum(axis=1)])
    table = table[:, table.sum(axis=0) > 0]
    if not after.sum() or table.shape[1] < 2:
        return Change(0.0, False, "")
    size = float(np.abs(np.diff(table / table.sum(axis=1, keepdims=True), axis=0)).sum() / 2)
    fitted = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    p_value = chdtrc(table.shape[1] - 1, ((table - fitted) ** 2 / fitted).sum())
    return Change(size, bool(size > LEAST_MOVE and p_value < risk), "the mix of levels has changed")
