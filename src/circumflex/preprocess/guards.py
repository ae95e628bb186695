"""Steps that keep missing, infinite and far-out values from passing unnoticed."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Bools, Floats, Ints, is_rounding
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import unknown
from circumflex.core.expressing import Row
from circumflex.core.method import HasParameters, parameter
from circumflex.core.notes import Cause
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.preprocess.base import all_finite, numeric_positions

_ROW_LENGTH = 1024


class _Check(Step, HasParameters):
    """A step that we add, which the printout does not show."""

    name = "guard"
    learns = False


@storable("guard")
class Guard(_Check):
    """Flags the rows that hold an infinity or, unless that is allowed, a missing value."""

    allow_missing: bool = parameter(False)

    def transform(self, data: Dataset) -> Dataset:
        if data.low_rank:
            x, firsts = data.low_rank.condensed()
            columns = [*data.columns, *(data.columns[at] for at in firsts.tolist())]
            checked = self.transform(data.with_x(x, columns))
            return data.changed(faults=checked.faults, remarks=checked.remarks)
        if all_finite(data.stored):
            return data
        if not self.allow_missing:
            data = flag_missing(data, np.isnan(data.stored), data.columns)
        infinite = data.rows_by_column(np.isinf(data.stored))
        return _flag(
            data, [(f"'{data.columns[at].name}' is infinite", rows) for at, rows in infinite]
        )

    def express(self, row: Row) -> Row:
        # A step that can make an infinity flags it too, so only the user's own are sought.
        given = [each for each in graph.in_order(row.values) if each.operation in graph.NUMBERS]
        row = row.flag([abs(value) > graph.LARGEST for value in given])
        return row if self.allow_missing else _flag_missing_values(row, range(len(row.values)))


@storable("gap_guard")
class MissingGuard(_Check):
    """Flags the rows with a missing value in the numeric columns that the next step would mix."""

    only: tuple[str, ...] | None = parameter(None)

    def transform(self, data: Dataset) -> Dataset:
        if all_finite(data.stored):
            return data
        watched = data.select(numeric_positions(data.columns, self.only)).dense()
        return flag_missing(data, np.isnan(watched.x), watched.columns)

    def express(self, row: Row) -> Row:
        return _flag_missing_values(row, numeric_positions(row.data.columns, self.only))


@storable("column_check")
class ColumnCheck(_Check):
    """Refuses a name, in a step's list of columns, that selects nothing."""

    wanted: tuple[str, ...] = parameter(())

    def learn(self, data: Dataset, seed: int) -> None:
        known = {name: None for column in data.columns for name in (*column.sources, column.name)}
        for name in self.wanted:
            if name not in known:
                raise unknown("predictor", name, known, "in the columns of a preprocessing step")

    def transform(self, data: Dataset) -> Dataset:
        return data

    def express(self, row: Row) -> Row:
        return row


@storable("densify")
class Densify(_Check):
    """Stands before the first step or method that cannot take a sparse matrix."""

    def transform(self, data: Dataset) -> Dataset:
        return data.dense()

    def express(self, row: Row) -> Row:
        return row


@storable("familiarity")
class Familiarity(_Check):
    """Flags a row that is wholly empty, and remarks on newly missing or far-out values.

    A value is far out beyond `low_` or `high_`, which lie at least the training range's own width
    outside it. They are rounded, so that they are no row's value.
    """

    stage = "source"

    low_: Floats
    high_: Floats
    had_missing_: Bools
    had_empty_rows_: bool

    def holds_for(self, data: Dataset, rows: Ints) -> bool:
        # Remarks change no prediction, so the limits need not hold.
        return not self.had_empty_rows_ or bool(_empty_rows(data)[rows].any())

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        least, most, fitted.had_missing_ = _extremes(data)
        fitted.had_empty_rows_ = bool(fitted.had_missing_.all() and _empty_rows(data).any())
        with np.errstate(all="ignore"):
            constant = is_rounding(most - least, most)
            width = np.where(constant, np.maximum(np.abs(most), 1), most - least)
            unit = 10 ** np.floor(np.log10(width))
            low = np.floor((least - width) / unit) * unit
            high = np.ceil((most + width) / unit) * unit
        limited = np.isfinite(low + high) & np.array([c.is_numeric for c in data.columns], bool)
        fitted.low_, fitted.high_ = np.where(limited, low, -np.inf), np.where(limited, high, np.inf)
        if (nearly_constant := constant & (most > least)).any() and not data.is_sparse:
            # Exactly constant, or some step or learner would scale the rounding up.
            data = data.with_x(np.where(nearly_constant & ~np.isnan(data.x), least, data.x))
        return fitted, data

    def transform(self, data: Dataset) -> Dataset:
        require(data.n_columns == len(self.low_), "a step's columns")
        x, at = data.stored, data.x.indices if data.is_sparse else slice(None)  # type: ignore[attr-defined]
        if ((x >= self.low_[at]) & (x <= self.high_[at])).all():
            return data
        for cells, trouble in (
            (np.isnan(x) & ~self.had_missing_[at], "is missing, as it never was in training,"),
            ((x < self.low_[at]) | (x > self.high_[at]), "is far outside its training range"),
        ):
            for position, rows in data.rows_by_column(cells):
                name = data.columns[position].name
                data = data.remark(rows, Cause(f"'{name}' {trouble}", column=name))
        if self.had_empty_rows_:
            return data
        subject = "every predictor" if data.n_columns > 1 else f"'{data.columns[0].name}'"
        return data.flag(_empty_rows(data), Cause.missing(subject))

    def express(self, row: Row) -> Row:
        if self.had_empty_rows_ or not row.values:
            return row
        return row.flag([graph.all_of(value.is_missing() for value in row.values)])

    def check_state(self) -> None:
        require(self.low_.shape == self.high_.shape == self.had_missing_.shape, "the limits")


def flagged(data: Dataset) -> Bools:
    """The rows that have a fault already."""
    rows = np.zeros(len(data), dtype=bool)
    for faulty in data.faults.values():
        rows |= faulty
    return rows


def flag_missing(data: Dataset, missing: Bools, columns: Sequence[Column]) -> Dataset:
    """Flag the rows with `missing` cells in `columns`, by the name that the user knows."""
    found = [(columns[at], rows) for at, rows in _by_column(data, missing)]
    # A missing text is one with no words.
    found = [(column, rows) for column, rows in found if column.kind != "text"]
    plain = [(Cause.missing(f"'{c.sources[0]}'"), rows) for c, rows in found if len(c.sources) == 1]
    mixed = [(Cause.missing(f"'{c.name}'"), rows) for c, rows in found if len(c.sources) != 1]
    # An interaction is named only where none of its sources is missing too.
    return _flag(_flag(data, plain), mixed)


def flag_cells(data: Dataset, cells: Bools, causes: Sequence[str]) -> Dataset:
    """Flag the rows of `cells` with their column's cause, unless they have an earlier one."""
    return _flag(data, [(causes[at], rows) for at, rows in _by_column(data, cells)])


def _flag_missing_values(row: Row, positions: Iterable[int]) -> Row:
    columns = row.data.columns
    return row.flag([row.values[at].is_missing() for at in positions if columns[at].kind != "text"])


def _by_column(data: Dataset, cells: Bools) -> Iterator[tuple[int, Bools]]:
    """`cells` is a matrix, or else marks the entries of `data`, which is then sparse."""
    if cells.ndim == 1:
        return data.rows_by_column(cells)
    return ((at, cells[:, at]) for at in np.flatnonzero(cells.any(axis=0)).tolist())


def _flag(data: Dataset, causes: Sequence[tuple[Cause | str, Bools]]) -> Dataset:
    sound = ~flagged(data)
    for cause, rows in causes:
        data = data.flag(rows & sound, cause)
    return data


def _extremes(data: Dataset) -> tuple[Floats, Floats, Bools]:
    """Each column's least and greatest value, and whether any is missing."""
    if data.is_sparse:
        x = data.x.tocsc()  # type: ignore[attr-defined]
        least, most = (extreme(axis=0).toarray().ravel() for extreme in (x.nanmin, x.nanmax))
        return least, most, np.isnan(x.sum(axis=0))
    least, most = (
        _down_columns(np.minimum, data.x, np.inf),
        _down_columns(np.maximum, data.x, -np.inf),
    )
    if (incomplete := np.isnan(least)).any():
        known = data.x[:, incomplete]
        least[incomplete], most[incomplete] = np.fmin.reduce(known), np.fmax.reduce(known)
    return least, most, incomplete


def _down_columns(extreme: np.ufunc, x: Floats, initial: float) -> Floats:
    """numpy is slow to reduce many short rows, so they are first laid side by side."""
    n_abreast = max(1, _ROW_LENGTH // max(x.shape[1], 1))
    n_whole = len(x) - len(x) % n_abreast
    abreast = x[:n_whole].reshape(n_whole // n_abreast, n_abreast * x.shape[1])
    partly = extreme.reduce(abreast, initial=initial).reshape(n_abreast, x.shape[1])
    return np.asarray(extreme.reduce(np.vstack([partly, x[n_whole:]])))


def _empty_rows(data: Dataset) -> Bools:
    if data.is_sparse or not data.n_columns:
        return np.zeros(len(data), dtype=bool)
    empty = np.isnan(data.x[:, 0])
    empty[empty] = np.isnan(data.x[empty]).all(axis=1)
    return empty
