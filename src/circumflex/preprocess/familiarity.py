"""The step that notices new rows that are unlike any that the model was trained on."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints, is_rounding
from circumflex.core.dataset import Dataset
from circumflex.core.state import require, storable
from circumflex.core.step import Stage, Step


@storable("familiarity")
@dataclass(eq=False)
class Familiarity(Step):
    """Flags a row that is wholly empty, and remarks on new gaps and on far-out values.

    A value is far out beyond `low_` or `high_`, which lie at least the training range's own width
    outside it. They are rounded, so that they are no row's value.
    """

    name = "guard"

    low_: Floats = field(init=False, repr=False)
    high_: Floats = field(init=False, repr=False)
    had_gaps_: Bools = field(init=False, repr=False)
    had_empty_rows_: bool = field(init=False, repr=False)

    @property
    def stage(self) -> Stage:
        return "source"

    @property
    def learns(self) -> bool:
        return False

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        # Remarks change no prediction, so the fences need not hold.
        return not self.had_empty_rows_ or bool(_empty_rows(data)[rows].any())

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        least, most, fitted.had_gaps_ = _extremes(data)
        fitted.had_empty_rows_ = bool(fitted.had_gaps_.all() and _empty_rows(data).any())
        with np.errstate(all="ignore"):
            constant = is_rounding(most - least, most)
            width = np.where(constant, np.maximum(np.abs(most), 1), most - least)
            unit = 10 ** np.floor(np.log10(width))
            low, high = (
                np.floor((least - width) / unit) * unit,
                np.ceil((most + width) / unit) * unit,
            )
        fenced = np.isfinite(low + high) & np.array([c.is_numeric for c in data.columns], bool)
        fitted.low_, fitted.high_ = np.where(fenced, low, -np.inf), np.where(fenced, high, np.inf)
        if (wavers := constant & (most > least)).any() and not data.is_sparse:
            # Exactly constant, or some step or learner would scale the rounding up.
            data = data.with_x(np.where(wavers & ~np.isnan(data.x), least, data.x))
        return fitted, data

    def transform(self, data: Dataset) -> Dataset:
        require(data.n_columns == len(self.low_), "a step's columns")
        x, at = data.stored, data.x.indices if data.is_sparse else slice(None)  # type: ignore[attr-defined]
        if ((x >= self.low_[at]) & (x <= self.high_[at])).all():
            return data
        for cells, trouble in (
            (np.isnan(x) & ~self.had_gaps_[at], "is missing, as it never was in training,"),
            ((x < self.low_[at]) | (x > self.high_[at]), "is far outside its training range"),
        ):
            for position, rows in data.rows_by_column(cells):
                data = data.remark(rows, f"'{data.columns[position].name}' {trouble}")
        if self.had_empty_rows_:
            return data
        subject = "every predictor" if data.n_columns > 1 else f"'{data.columns[0].name}'"
        return data.flag(_empty_rows(data), f"{subject} is missing")

    def check_state(self) -> None:
        if hasattr(self, "low_"):
            require(self.low_.shape == self.high_.shape == self.had_gaps_.shape, "the fences")


def _extremes(data: Dataset) -> tuple[Floats, Floats, Bools]:
    """Each column's least and greatest value, and whether it has gaps."""
    if data.is_sparse:
        x = data.x.tocsc()  # type: ignore[attr-defined]
        least, most = (extreme(axis=0).toarray().ravel() for extreme in (x.nanmin, x.nanmax))
        return least, most, np.isnan(x.sum(axis=0))
    least, most = data.x.min(axis=0, initial=np.inf), data.x.max(axis=0, initial=-np.inf)
    if (gapped := np.isnan(least)).any():
        known = data.x[:, gapped]
        least[gapped], most[gapped] = np.fmin.reduce(known), np.fmax.reduce(known)
    return least, most, gapped


def _empty_rows(data: Dataset) -> Bools:
    if data.is_sparse or not data.n_columns:
        return np.zeros(len(data), dtype=bool)
    empty = np.isnan(data.x[:, 0])
    empty[empty] = np.isnan(data.x[empty]).all(axis=1)
    return empty
