"""Imputation from the nearest training rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import Parameter
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.preprocess.base import deviations, means, numeric_positions
from circumflex.preprocess.imputers import ADD_INDICATOR, Imputer
from circumflex.preprocess.nearest import least_cells

_BLOCK_CELLS = 2_000_000
# With a smaller share of complete rows, the nearest of them are too far away to be of use.
_LEAST_COMPLETE = 0.1
# Squared distances, in standard deviations, that differ by less than this are tied.
_TIED = 1e-8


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
