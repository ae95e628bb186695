"""What the imputers share, and the simplest of them."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.fields import MaybeAbsent
from circumflex.core.method import Parameter
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.preprocess.base import SourceStep, all_finite, selects, some, unused_names

ADD_INDICATOR = Parameter("add_indicator", False, "Add a was-missing column", bool)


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
        n_gaps = np.isnan(data.x).sum(axis=0) * self.fills_
        self.had_gaps_, self.empty_ = n_gaps > 0, n_gaps == len(data)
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
