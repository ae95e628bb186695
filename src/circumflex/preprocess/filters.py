"""Columns that say too little, or nothing new: functions name them, and steps drop them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints, blocks, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.expressing import Row
from circumflex.core.method import parameter
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.preprocess.base import (
    ColumnStep,
    divisors,
    exactly_constant,
    means,
    numeric_positions,
    some_columns,
)
from circumflex.tables.encoding import encode
from circumflex.tables.frames import as_frame

#: From this many columns on, caret compares mean correlations once only.
MANY_COLUMNS = 100
_BLOCK_CELLS = 4_000_000
# R's qr() calls a column redundant when so little of its length is left.
_RANK_TOLERANCE = 1e-7


def near_zero_var(
    data: Any, *, freq_cut: float = 19.0, unique_cut: float = 10.0, save_metrics: bool = False
) -> Any:
    """The names of the columns that are constant, or nearly so.

    Such a column's commonest value is over `freq_cut` times as common as the next, and at most
    `unique_cut` per cent of its values are distinct. `save_metrics` gives the whole table.

    >>> import circumflex as cx
    >>> cx.near_zero_var(cx.load_dataset("wage"))
    ['region']
    """
    table = _encoded(data)
    found = frequencies(table.x)
    step = NearZeroVariance().with_options({"freq_cut": freq_cut, "unique_cut": unique_cut})
    nearly = found.nearly_constant(step.freq_cut, step.unique_cut)
    if not save_metrics:
        return [name for name, flagged in zip(table.names, nearly, strict=True) if flagged]
    metrics = {
        "freqRatio": found.ratios,
        "percentUnique": found.percent_unique,
        "zeroVar": found.n_distinct <= 1,
        "nzv": nearly,
    }
    return pd.DataFrame(metrics, index=table.names)


def find_correlation(data: Any, cutoff: float = 0.9, *, exact: bool | None = None) -> list[str]:
    """The columns to drop so that no two are correlated above `cutoff`.

    Give the table, or its correlation matrix. Of a pair, the column that is more correlated with
    the rest goes. `exact` works that out anew after each drop; by default, under 100 columns.

    >>> import circumflex as cx
    >>> cx.find_correlation(cx.load_dataset("mtcars"))
    ['cyl']
    """
    table = _numeric(data)
    x = table.x
    is_matrix = (
        len(x) == table.n_columns
        and np.allclose(x, x.T, equal_nan=True)
        and np.allclose(np.nan_to_num(x.diagonal(), nan=1), 1)
    )
    correlations = (GivenCorrelations if is_matrix else Correlations)(x)
    exact = table.n_columns < MANY_COLUMNS if exact is None else exact
    cutoff = CorrelationFilter().with_options({"cutoff": cutoff}).cutoff
    dropped = correlated(correlations, cutoff, exact)
    return [table.columns[position].name for position in dropped]


@dataclass(frozen=True, repr=False)
class LinearCombos:
    """`depends_on` maps each redundant column to the earlier ones that it is made of."""

    depends_on: dict[str, list[str]]

    @property
    def remove(self) -> list[str]:
        """The columns to drop."""
        return list(self.depends_on)

    @property
    def linear_combos(self) -> list[list[str]]:
        """As caret lists them: each redundant column, followed by what it depends on."""
        return [[name, *parts] for name, parts in self.depends_on.items()]

    def __repr__(self) -> str:
        lines = [
            f"'{name}' depends on {listing(parts, 12)}" if parts else f"'{name}' is zero throughout"
            for name, parts in self.depends_on.items()
        ]
        return "\n".join(lines) or "No column is a linear combination of others."


def find_linear_combos(data: Any) -> LinearCombos:
    """The numeric columns that are linear combinations of earlier ones.

    For categories and the intercept, give it the result of `model_matrix`.

    >>> import circumflex as cx
    >>> cx.find_linear_combos({"a": [1, 2, 3], "b": [0, 1, 5], "sum": [1, 3, 8]})
    'sum' depends on 'a', 'b'
    """
    table = _numeric(data)
    names = np.array(table.names)
    if (incomplete := np.isnan(table.x).any(axis=0)).any():
        raise CircumflexError(
            f"Values are missing in {listing(names[incomplete])}. Impute them, or leave those "
            "rows out."
        )
    found = dependencies(table.x)
    return LinearCombos({str(names[at]): names[parts].tolist() for at, parts in found.items()})


def _encoded(data: Any) -> Dataset:
    table = encode(as_frame(data))
    if not table.x.size:
        raise CircumflexError("The data is empty. Give a table with rows and columns.")
    return table


def _numeric(data: Any) -> Dataset:
    table = _encoded(data)
    table = table.select(numeric_positions(table.columns))
    if not table.n_columns:
        raise CircumflexError("The data has no numeric column. Make some with model_matrix().")
    if (infinite := np.isinf(table.x).any(axis=0)).any():
        names = np.array(table.names)[infinite]
        raise CircumflexError(f"There are infinite values in {listing(names)}. Correct them.")
    return table


class Dropping(ColumnStep):
    """A step that drops the columns that are `unwanted`, and says why with `reason`."""

    keeps_order = True

    def unwanted(self, x: Floats) -> Ints:
        """The positions in `x` of the columns to drop."""
        raise NotImplementedError

    def reason(self) -> str:
        raise NotImplementedError

    def learn(self, data: Dataset, seed: int) -> None:
        unwanted = self.unwanted(exactly_constant(self.choose(data)))
        self.positions_ = self.positions_[unwanted]
        self.names_ = [self.names_[position] for position in unwanted.tolist()]
        if self.names_ and len(self.names_) == data.n_columns:
            raise CircumflexError(
                f"The step '{self.name}' dropped every predictor ({self.reason()}). "
                "Leave the step out, or add predictors."
            )

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        require(self.positions_.max() < data.n_columns, "a step's columns")
        return data.select(np.delete(np.arange(data.n_columns), self.positions_))

    def express(self, row: Row) -> Row:
        return self.express_in_place(row, [])

    def affine(self) -> dict[str, tuple[float, float]]:
        return {}

    def describe(self) -> str:
        return f"dropped {some_columns(self.names_)}" + (
            f": {self.reason()}" if self.names_ else ""
        )


@storable("zero_variance")
class ZeroVariance(Dropping):
    """Drops the columns with one value at most."""

    name = "zv"

    def unwanted(self, x: Floats) -> Ints:
        return np.flatnonzero(~(np.fmax.reduce(x, axis=0) > np.fmin.reduce(x, axis=0)))

    def reason(self) -> str:
        return "constant"


@storable("near_zero_variance")
class NearZeroVariance(Dropping):
    """Drops the columns that have few values, of which one is by far the commonest."""

    name = "nzv"
    simpler_if_larger = ("unique_cut",)

    freq_cut: float = parameter(19.0, "Greatest ratio of the two commonest values", low=1)
    unique_cut: float = parameter(10.0, "Per cent of distinct values that is few", low=0, high=100)

    def unwanted(self, x: Floats) -> Ints:
        return np.flatnonzero(frequencies(x).nearly_constant(self.freq_cut, self.unique_cut))

    def reason(self) -> str:
        return "constant, or nearly so"


@storable("correlation_filter")
class CorrelationFilter(Dropping):
    """Drops columns until no two are correlated above `cutoff`."""

    name = "corr"

    cutoff: float = parameter(0.9, "Greatest absolute correlation", low=0, high=1)

    #: For each dropped column, one that it was too like.
    likes_: list[str]

    def unwanted(self, x: Floats) -> Ints:
        dropped = correlated(Correlations(x), self.cutoff, exact=x.shape[1] < MANY_COLUMNS)
        self.likes_ = [self.names_[dropped[position]] for position in sorted(dropped)]
        return np.array(sorted(dropped), dtype=np.int64)

    def reason(self) -> str:
        likes = ", ".join(f"'{name}'" for name in self.likes_[:5])
        more = ", ..." if len(self.likes_) > 5 else ""
        turn = ", in turn," if len(self.likes_) > 1 else ""
        return f"correlated above {self.cutoff:g}{turn} with {likes}{more}"


@dataclass(frozen=True)
class Frequencies:
    """For each column: its commonest value's count over the next one's, and its distinct values."""

    ratios: Floats
    n_distinct: Ints
    percent_unique: Floats

    def nearly_constant(self, freq_cut: float, unique_cut: float) -> Bools:
        lopsided = (self.ratios > freq_cut) & (self.percent_unique <= unique_cut)
        return lopsided | (self.n_distinct <= 1)


def frequencies(x: Floats) -> Frequencies:
    """Counts of the known cells, for all columns at once."""
    ordered = np.array(x.T, order="C")
    ordered.sort(axis=1)
    starts = np.ones(ordered.shape, dtype=bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    at = np.flatnonzero(starts)
    # Each run's length, at its start. A missing value is a run of its own, and does not count.
    runs = np.zeros(ordered.shape, dtype=np.int64)
    runs.flat[at] = np.diff(at, append=runs.size)
    runs[np.isnan(ordered)] = 0
    n_distinct = np.count_nonzero(runs, axis=1)
    commonest = runs.max(axis=1)
    runs[np.arange(len(runs)), runs.argmax(axis=1)] = 0
    ratios = np.where(n_distinct > 1, commonest / np.maximum(runs.max(axis=1), 1), 0.0)
    return Frequencies(ratios, n_distinct, 100 * n_distinct / len(x))


class Correlations:
    """Absolute correlations, a block at a time, over the rows that know both columns.

    A column has none with itself, and a constant one none with any.
    """

    def __init__(self, x: Floats) -> None:
        self.size = x.shape[1]
        standard = np.ascontiguousarray(((x - means(x)) / divisors(x)).T)
        missing = np.isnan(standard)
        standard[missing] = 0.0
        standard[np.ptp(standard, axis=1) == 0] = 0.0
        self._standard = standard
        self._known = (~missing).astype(np.float64) if missing.any() else None
        if self._known is None:
            self._standard /= np.sqrt(max(len(x) - 1, 1))

    def between(self, rows: Ints, columns: Ints | slice) -> Floats:
        """The correlations of the columns at `rows` with those at `columns`."""
        left, right = self._standard[rows], self._standard[columns].T
        products = left @ right
        if self._known is not None:
            in_left, in_right = self._known[rows], self._known[columns].T
            n = np.maximum(in_left @ in_right, 1)
            left_sums, right_sums = left @ in_right, in_left @ right
            spreads = (left**2 @ in_right - left_sums**2 / n) * (
                in_left @ right**2 - right_sums**2 / n
            )
            products -= left_sums * right_sums / n
            # Two points always lie on a line.
            products /= np.sqrt(np.where((spreads > 1e-12) & (n > 2), spreads, np.inf))
        return np.abs(products, out=products)


class GivenCorrelations(Correlations):
    """The same, from a correlation matrix."""

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self._matrix = np.abs(np.nan_to_num(matrix))

    def between(self, rows: Ints, columns: Ints | slice) -> Floats:
        return self._matrix[rows][:, columns]


def correlated(correlations: Correlations, cutoff: float, exact: bool) -> dict[int, int]:
    """The columns to drop so that no pair is above `cutoff`, each with one that it is too like."""
    if not exact:
        return _drop_by_first_means(correlations, cutoff)
    matrix = correlations.between(np.arange(correlations.size), slice(None))
    return _drop_one_by_one(np.minimum(matrix, 1.0), cutoff)


def _drop_one_by_one(matrix: Floats, cutoff: float) -> dict[int, int]:
    """Go through the pairs from the most correlated column down, and keep the means current."""
    np.fill_diagonal(matrix, 0.0)
    totals = matrix.sum(axis=1)
    order = np.argsort(-totals.round(10), kind="stable")
    dropped: dict[int, int] = {}
    pairs = np.argwhere(np.triu(matrix[np.ix_(order, order)] > cutoff))
    for first, second in order[pairs].tolist():
        if first in dropped or second in dropped:
            continue
        # caret's answers weigh the first against all columns but the second, not against it.
        others = (totals.sum() - totals[second]) / (len(matrix) - len(dropped) - 1)
        gone, like = (first, second) if totals[first] > others + 1e-10 else (second, first)
        dropped[gone] = like
        totals -= matrix[gone]
        totals[list(dropped)] = 0.0
    return {position: dropped[position] for position in order.tolist() if position in dropped}


def _drop_by_first_means(correlations: Correlations, cutoff: float) -> dict[int, int]:
    """Of every pair, drop the column with the greater mean correlation."""
    totals = np.zeros(correlations.size)
    paired = np.zeros(correlations.size, dtype=bool)
    for rows in _blocks(np.arange(correlations.size)):
        later = slice(int(rows[0]), None)
        block = correlations.between(rows, later)
        block[np.tril_indices(len(rows))] = 0.0
        totals[rows] += block.sum(axis=1)
        totals[later] += block.sum(axis=0)
        paired[rows] |= block.max(axis=1) > cutoff
        paired[later] |= block.max(axis=0) > cutoff
    suspects = np.flatnonzero(paired & (cutoff < 1))
    rank = np.argsort(np.argsort(totals.round(10), kind="stable"))
    dropped: dict[int, int] = {}
    for rows in _blocks(suspects):
        block = correlations.between(rows, suspects) * (rank[suspects] < rank[rows, None])
        losers = block.max(axis=1) > cutoff
        likes = suspects[block.argmax(axis=1)]
        dropped.update(zip(rows[losers].tolist(), likes[losers].tolist(), strict=True))
    return dropped


def _blocks(positions: Ints) -> Iterator[Ints]:
    for block in blocks(len(positions), len(positions), _BLOCK_CELLS):
        stop_if_cancelled()
        yield positions[block]


def dependencies(x: Floats) -> dict[int, Ints]:
    """Each column that is a linear combination of earlier ones, and those that it takes."""
    lengths = np.linalg.norm(x, axis=0)
    unit = x / np.where(lengths > 0, lengths, 1.0)
    if len(unit) > unit.shape[1]:
        unit = qr_triangle(unit)
    basis = np.empty((len(unit), len(unit)))
    kept: list[int] = []
    for position, column in enumerate(unit.T):
        span = basis[: len(kept)]
        rest = column - (span @ column) @ span
        rest -= (span @ rest) @ span
        if (length := np.linalg.norm(rest)) > _RANK_TOLERANCE:
            basis[len(kept)] = rest / length
            kept.append(position)
        if len(kept) == len(unit):
            break
    independent = np.array(kept, dtype=np.int64)
    redundant = np.delete(np.arange(x.shape[1]), independent)
    span = basis[: len(kept)]
    shares = np.linalg.solve(span @ unit[:, independent], span @ unit[:, redundant])
    return {
        position: independent[(np.abs(share) > 10 * _RANK_TOLERANCE) & (independent < position)]
        for position, share in zip(redundant.tolist(), shares.T, strict=True)
    }
