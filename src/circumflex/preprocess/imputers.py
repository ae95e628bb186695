"""Steps that fill in missing values: `medianImpute`, `knnImpute` and `bagImpute`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.fields import MaybeAbsent
from circumflex.core.method import Parameter
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.preprocess.base import (
    SourceStep,
    all_finite,
    deviations,
    means,
    numeric_positions,
    selects,
    some,
    unused_names,
)
from circumflex.preprocess.nearest import least_cells

ADD_INDICATOR = Parameter("add_indicator", False, "Add a was-missing column", bool)

_BLOCK_CELLS = 2_000_000
# With a smaller share of complete rows, the nearest of them are too far away to be of use.
_LEAST_COMPLETE = 0.1
# Squared distances, in standard deviations, that differ by less than this are tied.
_TIED = 1e-8


@dataclass(eq=False)
class Imputer(SourceStep):
    """Fills the gaps in all columns but free text, and changes no other cell.

    A subclass writes `estimate`. Where that has no answer, the column's typical value serves.
    """

    options: ClassVar[tuple[Parameter, ...]] = (ADD_INDICATOR,)

    add_indicator: bool = False

    fills_: Bools = field(init=False, repr=False)
    labelled_: Bools = field(init=False, repr=False)
    typical_: Floats = field(init=False, repr=False)
    had_gaps_: Bools = field(init=False, repr=False)
    empty_: Bools = field(init=False, repr=False)
    indicators_: tuple[Column, ...] = field(init=False, repr=False)
    positions_: MaybeAbsent[Ints] = field(init=False, repr=False)

    def estimate(self, x: Floats, gaps: Bools) -> Floats:
        """For rows with all columns, a value or NaN for each of `gaps`, row by row."""
        raise NotImplementedError

    def way(self) -> str:
        """How the gaps are filled, for the printout."""
        raise NotImplementedError

    def check_state(self) -> None:
        if hasattr(self, "names_"):
            arrays = (self.fills_, self.labelled_, self.typical_, self.had_gaps_, self.empty_)
            require({array.shape for array in arrays} == {(len(self.names_),)}, "an imputer")

    def takes(self, column: Column) -> bool:
        return column.kind != "text"

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted, rows = copy.copy(self), data.dense()
        # The codes of free text say nothing about its rows.
        if not all(taken := list(map(self.takes, data.columns))):
            rows = rows.with_x(np.where(taken, rows.x, 0.0))
        fitted.learn(rows, seed)
        return fitted, fitted.transform(data)

    def learn(self, data: Dataset, seed: int) -> None:
        self.names_ = data.names
        names = frozenset(self.only or ())
        wanted = [self.takes(c) and (self.only is None or selects(names, c)) for c in data.columns]
        self.fills_ = np.array(wanted, dtype=bool)
        self.labelled_ = np.array([c.kind in ("category", "boolean") for c in data.columns], bool)
        self.typical_ = typical_values(data.x, self.labelled_)
        n_missing = np.isnan(data.x).sum(axis=0) * self.fills_
        self.had_gaps_, self.empty_ = n_missing > 0, n_missing == len(data)
        if self.empty_.any():
            note(
                f"{self.name} found no value of {listing(self.names_where(self.empty_))} in the "
                "training rows, and filled in a constant."
            )
        marked = [data.columns[at] for at in np.flatnonzero(self.had_gaps_ & self.add_indicator)]
        made = unused_names([f"{column.name}_missing" for column in marked], self.names_)
        self.indicators_ = tuple(
            Column(name, sources=c.sources or (c.name,), term=name, label=f"{c.title}: missing")
            for name, c in zip(made, marked, strict=True)
        )

    def transform(self, data: Dataset) -> Dataset:
        if not self.indicators_ and all_finite(data.stored):
            return data
        data = data.dense()
        gaps = np.isnan(data.x) & self.fills_
        x = data.x.copy()
        rows = np.flatnonzero(gaps.any(axis=1))
        if len(rows):
            # A row with an infinity is flagged, and its estimates do not matter.
            known = np.where(np.isinf(x[rows]), np.nan, x[rows])
            for position, column in enumerate(data.columns):
                if column.other_labels:
                    codes = known[:, position]
                    codes[codes >= len(column.levels)] = self.typical_[position]
            estimates = self.estimate(known, gaps[rows])
            typical = self.typical_[np.nonzero(gaps)[1]]
            x[gaps] = np.where(np.isnan(estimates), typical, estimates)
        if self.indicators_:
            x = np.hstack([x, gaps[:, self.had_gaps_]])
        return data.with_x(x, data.columns + self.indicators_)

    def filled(self) -> tuple[str, ...]:
        return tuple(self.names_where(self.had_gaps_))

    def describe(self) -> str:
        gapped = self.names_where(self.had_gaps_ & ~self.empty_)
        if gapped:
            parts = [f"filled the gaps in {some(gapped)} {self.way()}"]
        else:
            parts = [f"fills any gaps in {some(self.names_where(self.fills_))} {self.way()}"]
        if self.empty_.any():
            parts.append(f"put a constant in {some(self.names_where(self.empty_))} (all missing)")
        if self.indicators_:
            parts.append(f"added {some([column.name for column in self.indicators_])}")
        return "; ".join(parts)


@storable("median_impute")
@dataclass(eq=False)
class MedianImpute(Imputer):
    """Fills a gap with the column's median, or its commonest category."""

    name = "medianImpute"

    def estimate(self, x: Floats, gaps: Bools) -> Floats:
        return self.typical_[np.nonzero(gaps)[1]]

    def way(self) -> str:
        labels = (self.labelled_ & self.fills_).any()
        return "with the median" + (" or the commonest category" if labels else "")


def typical_values(x: Floats, labelled: Bools) -> Floats:
    """Each column's median, or commonest code if it is `labelled`; 0 if it is all missing."""
    ordered = np.sort(x, axis=0)
    known = len(x) - np.isnan(x).sum(axis=0)
    columns = np.arange(x.shape[1])
    typical: Floats = ordered[(known - 1) // 2, columns] / 2 + ordered[known // 2, columns] / 2
    for position in np.flatnonzero(labelled & (known > 0)).tolist():
        codes = ordered[: known[position], position].astype(np.intp)
        typical[position] = np.bincount(codes).argmax()
    typical[known == 0] = 0.0
    return typical


@storable("knn_impute")
@dataclass(eq=False)
class KnnImpute(Imputer):
    """Fills a gap with the mean, or the vote, of the `k` nearest rows and those tied with them.

    Distances are over the standardised numeric columns that the row has. The donors are the
    complete training rows, as in caret, or all rows where few are complete.
    """

    holds_rows = "those that knnImpute fills gaps from"
    name = "knnImpute"
    options = (Parameter("k", 5, "Number of neighbours", int, low=1), ADD_INDICATOR)

    k: int = 5

    measured_: Ints = field(init=False, repr=False)
    deviations_: Floats = field(init=False, repr=False)
    means_: Floats = field(init=False, repr=False)
    donors_: Floats = field(init=False, repr=False)

    def complexity(self, option: str, value: Any) -> float:
        return float(-value if option == "k" else value)

    def way(self) -> str:
        return f"from the {count(self.k, 'nearest row')}"

    def learn(self, data: Dataset, seed: int) -> None:
        super().learn(data, seed)
        numeric = numeric_positions(data.columns)
        spread = deviations(data.x[:, numeric])
        self.measured_, self.deviations_ = numeric[spread > 0], spread[spread > 0]
        self.means_ = means(data.x[:, self.measured_])
        # The copies of a bootstrap row are one neighbour.
        rows = data.distinct()[0].x
        complete = ~np.isnan(rows[:, self.measured_]).any(axis=1)
        enough = complete.sum() >= max(self.k, _LEAST_COMPLETE * len(rows))
        self.donors_ = rows[complete] if enough else rows

    def estimate(self, x: Floats, gaps: Bools) -> Floats:
        # Equal rows are looked up once: they are common just where ties make a look-up slow.
        cells = x.view(np.dtype((np.void, x.strides[0]))).ravel()
        _, first, copies = np.unique(cells, return_index=True, return_inverse=True)
        x, wanted = x[first], gaps[first]
        queries, donors = self._standardise(x), np.nan_to_num(self._standardise(self.donors_))
        # Minus twice the products plus the donor's squares: the distance, up to a constant.
        left = np.hstack([-2 * np.nan_to_num(queries), ~np.isnan(queries)])
        right = np.vstack([donors.T, donors.T**2])
        lacking = np.ascontiguousarray(np.isnan(self.donors_).T)
        patchy = lacking.any(axis=1)
        # A row with nothing to measure by gets the typical values.
        rows = np.flatnonzero(~np.isnan(queries).all(axis=1))
        filled = np.full(x.shape, np.nan)
        for block in self._blocks(len(rows)):
            at = rows[block]
            distances = left[at] @ right
            self._fill_from_all(filled, at, wanted[at] & ~patchy, distances)
            self._fill_from_some(filled, at, wanted[at] & patchy, distances, lacking)
        estimates: Floats = filled[copies][gaps]
        return estimates

    def check_state(self) -> None:
        super().check_state()
        if hasattr(self, "donors_"):
            require(self.measured_.shape == self.means_.shape == self.deviations_.shape, "scales")
            require(np.isin(self.measured_, range(len(self.typical_))).all(), "measured columns")
            require(self.donors_.shape[1:] == self.typical_.shape, "the donors")
            require(self.k >= 1 and len(self.donors_), "the number of neighbours")

    def _standardise(self, x: Floats) -> Floats:
        return (x[:, self.measured_] - self.means_) / self.deviations_

    def _blocks(self, n: int) -> Iterator[slice]:
        size = max(_BLOCK_CELLS // len(self.donors_), 1)
        for start in range(0, n, size):
            stop_if_cancelled()
            yield slice(start, start + size)

    def _fill_from_all(self, filled: Floats, at: Ints, gaps: Bools, distances: Floats) -> None:
        """Fill columns that every donor has, so that one search serves all of a row's gaps."""
        if not gaps.any():
            return
        row, donor = _nearest(distances, self.k)
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            asks = gaps[row, column]
            values = self.donors_[donor[asks], column]
            labelled = np.full(len(values), self.labelled_[column])
            filled[at, column] = _pool(row[asks], values, labelled, len(at))

    def _fill_from_some(
        self, filled: Floats, at: Ints, gaps: Bools, distances: Floats, lacking: Bools
    ) -> None:
        """Fill each gap from the nearest of the donors that have its column."""
        cells = np.argwhere(gaps)
        for block in self._blocks(len(cells)):
            row, column = cells[block].T
            own = distances[row]
            own[lacking[column]] = np.inf
            cell, donor = _nearest(own, self.k)
            values = self.donors_[donor, column[cell]]
            filled[at[row], column] = _pool(cell, values, self.labelled_[column[cell]], len(row))


def _nearest(distances: Floats, k: int) -> tuple[Ints, Ints]:
    """The rows and columns of each row's `k` least finite distances, and those tied with them."""
    largest = np.finfo(np.float64).max
    rows, columns = least_cells(distances, k, lambda kth: np.minimum(kth + _TIED, largest))
    own = distances[rows, columns]
    starts, ends = np.searchsorted(rows, rows), np.searchsorted(rows, rows, side="right")
    kth = own[np.lexsort((own, rows))[np.minimum(starts + k, ends) - 1]]
    near = own <= kth + _TIED
    return rows[near], columns[near]


def _pool(owner: Ints, values: Floats, labelled: Bools, n: int) -> Floats:
    """For each of `n` owners, the mean of its values or the commonest of its labels, or NaN."""
    counts = np.bincount(owner, minlength=n)
    pooled: Floats = np.bincount(owner, values, minlength=n) / np.where(counts, counts, np.nan)
    if labelled.any():
        codes = values[labelled].astype(np.int64)
        width = codes.max() + 1
        ballots, votes = np.unique(owner[labelled] * width + codes, return_counts=True)
        # Most votes first, and of those the first label.
        voters, labels = np.divmod(ballots[np.argsort(-votes, kind="stable")], width)
        voters, winners = np.unique(voters, return_index=True)
        pooled[voters] = labels[winners]
    return pooled
