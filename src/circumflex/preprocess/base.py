"""What the steps that act on columns share: their options, their columns and their wording."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints, is_rounding
from circumflex.core.dataset import LABELLED, Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.method import Parameter, Params
from circumflex.core.running import note
from circumflex.core.state import require
from circumflex.core.step import Stage, Step

NOT_AFFINE = (np.nan, np.nan)


@dataclass(eq=False)
class ColumnStep(Step):
    """A step that can be limited to the columns in `only`, and those made from them.

    A subclass is a dataclass with one field for each of its `options`. Its `learn` calls
    `choose`, which sets `positions_` and `names_`.
    """

    options: ClassVar[tuple[Parameter, ...]] = ()
    #: The steps that must have run on this one's columns.
    needs: ClassVar[tuple[str, ...]] = ()
    #: It mixes columns, so that one gap would spread over the whole row.
    spreads_gaps: ClassVar[bool] = False

    only: tuple[str, ...] | None = None

    positions_: Ints = field(init=False, repr=False)
    names_: list[str] = field(init=False, repr=False)

    def parameters(self) -> list[Parameter]:
        """The options that can be tuned, with their present values as defaults."""
        return [replace(each, default=getattr(self, each.name)) for each in self.options]

    def with_options(self, values: Params) -> Self:
        known = {each.name: each for each in self.options}
        return replace(self, **{name: known[name].check(value) for name, value in values.items()})

    def complexity(self, option: str, value: Any) -> float:
        """A sort key for one option's value that puts the simplest first."""
        return float(value) if isinstance(value, int | float) else np.inf

    def takes(self, column: Column) -> bool:
        """Whether it is of the kind that this step acts on."""
        return column.is_numeric

    def covers(self, column: Column) -> bool:
        """Whether this step will act on it."""
        return self.takes(column) and (self.only is None or selects(self._named, column))

    @functools.cached_property
    def _named(self) -> frozenset[str]:
        return frozenset(self.only or ())

    def affine(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.names_, NOT_AFFINE)

    def choose(self, data: Dataset) -> Floats:
        """Settle the columns that this step acts on, and give their values."""
        self.settle_columns(data)
        return self.values(data)

    def settle_columns(self, data: Dataset) -> None:
        self.positions_ = self.positions_in(data.columns)
        self.names_ = [column.name for column in self.chosen(data)]

    def positions_in(self, columns: Sequence[Column]) -> Ints:
        """Where the columns are that it `covers`."""
        return numeric_positions(columns, self.only)

    def chosen(self, data: Dataset) -> Sequence[Column]:
        if len(self.positions_) == data.n_columns:
            return data.columns
        return [data.columns[position] for position in self.positions_.tolist()]

    def values(self, data: Dataset) -> Floats:
        """The cells of this step's columns, which must not be written to."""
        return columns_at(data, self.positions_)

    def rewrite(self, data: Dataset, values: Floats) -> Dataset:
        """`data` with new `values` in this step's columns."""
        return rewrite(data, self.positions_, values)

    def names_where(self, chosen: Bools) -> list[str]:
        return [self.names_[position] for position in np.flatnonzero(chosen).tolist()]


@dataclass(eq=False)
class SourceStep(ColumnStep):
    """A step that acts on the user's own columns, before the formula's terms."""

    @property
    def stage(self) -> Stage:
        return "source"

    def positions_in(self, columns: Sequence[Column]) -> Ints:
        return np.flatnonzero(list(map(self.covers, columns)))

    def settle_columns(self, data: Dataset) -> None:
        super().settle_columns(data)
        if misfits := sorted(set(self.only or ()) & set(data.names) - set(self.names_)):
            note(f"{self.name} left {listing(misfits)} alone: it is for columns of another type.")

    def recode(self, data: Dataset, values: Floats, columns: Sequence[Column]) -> Dataset:
        """`data` with other `columns` in the places of this step's."""
        if not self.names_:
            return data
        x, changed = (
            data.dense().x.copy(),
            dict(zip(self.positions_.tolist(), columns, strict=True)),
        )
        x[:, self.positions_] = values
        return data.with_x(x, [changed.get(at, each) for at, each in enumerate(data.columns)])


def selects(names: frozenset[str], column: Column) -> bool:
    return column.name in names or not names.isdisjoint(column.sources)


def numeric_positions(columns: Sequence[Column], only: Iterable[str] | None = None) -> Ints:
    """Where the columns are that hold numbers, among those that `only` selects."""
    if only is None:
        chosen = [column.kind not in LABELLED for column in columns]
    else:
        names = frozenset(only)
        chosen = [column.is_numeric and selects(names, column) for column in columns]
    return np.flatnonzero(chosen)


def columns_at(data: Dataset, positions: Ints) -> Floats:
    """The cells of the columns at the ascending `positions`; no copy if these are all."""
    require(not len(positions) or positions[-1] < data.n_columns, "a step's columns")
    return data.dense().x if len(positions) == data.n_columns else data.cells(positions)


def rewrite(data: Dataset, positions: Ints, values: Floats) -> Dataset:
    """`data` with `values` in the columns at `positions`, which then hold plain numbers."""
    columns = list(data.columns)
    for position in positions.tolist():
        if columns[position].kind != "number" or columns[position].held_as == "duration":
            columns[position] = replace(columns[position], kind="number", held_as="")
    if len(positions) == data.n_columns:
        return data.with_x(values, columns)
    x = data.dense().x.copy()
    x[:, positions] = values
    return data.with_x(x, columns)


def substitute(data: Dataset, positions: Ints, values: Any, made: Sequence[Column]) -> Dataset:
    """`data` without the columns at `positions`, and with the `made` ones at its end."""
    if len(positions) == data.n_columns:
        return data.with_x(values, made)
    rest = data.select(np.delete(np.arange(data.n_columns), positions))
    if isinstance(values, np.ndarray) and not data.is_sparse:
        return data.with_x(np.hstack([rest.x, values]), [*rest.columns, *made])
    from scipy import sparse

    x = sparse.hstack([sparse.csr_array(rest.x), sparse.csr_array(values)], format="csr")
    return data.with_x(x, [*rest.columns, *made])


def unused_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The `wanted` names, with underscores added to those that are `taken`."""
    used, names = set(taken), []
    for name in wanted:
        while name in used:
            name += "_"
        used.add(name)
        names.append(name)
    return names


def all_finite(x: Floats) -> bool:
    """One pass with no copy, for the usual case."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(x.sum()) or np.isfinite(x).all())


def means(x: Floats) -> Floats:
    """The mean of each column's known cells; 0 where there are none."""
    totals: Floats = x.sum(axis=0)
    if not np.isnan(totals).any():
        return totals / len(x)
    known: Floats = np.nansum(x, axis=0) / np.maximum((~np.isnan(x)).sum(axis=0), 1)
    return known


def deviations(x: Floats) -> Floats:
    """The standard deviation of each column's known cells; exactly 0 for a constant one."""
    centre = means(x)
    centred = x - centre
    known: Any = len(x)
    if not all_finite(centred):
        gaps = np.isnan(centred)
        centred[gaps], known = 0.0, np.maximum(known - gaps.sum(axis=0), 1)
    # The second term takes out the rounding error of the mean.
    squares = np.einsum("ij,ij->j", centred, centred) - centred.sum(axis=0) ** 2 / known
    spread = np.sqrt(np.maximum(squares, 0) / np.maximum(known - 1, 1))
    return np.where(is_rounding(spread, centre), 0.0, spread)


def steadied(x: Floats) -> Floats:
    """`x`, in which each column that is constant but for rounding is exactly so."""
    with np.errstate(invalid="ignore"):
        # A row from either end rules out nearly every column, and a gap rules out none.
        unsure = np.flatnonzero(
            is_rounding(np.nan_to_num(np.abs(x[-1] - x[0])), np.nan_to_num(x[0]))
        )
        least, most = np.fmin.reduce(x[:, unsure]), np.fmax.reduce(x[:, unsure])
        wavers = is_rounding(most - least, most) & (most > least)
    if wavers.any():
        x = x.copy()
        x[:, unsure[wavers]] = np.where(np.isnan(x[:, unsure[wavers]]), np.nan, least[wavers])
    return x


def divisors(x: Floats) -> Floats:
    """The standard deviations, with 1 for a constant column."""
    spread = deviations(x)
    return np.where(spread > 0, spread, 1.0)


def some(names: Sequence[str]) -> str:
    """`2 columns ('a', 'b')`, cut short."""
    return f"{count(len(names), 'column')} ({listing(names, 5)})" if names else "no columns"


def account(done: str, skipped: dict[str, list[str]]) -> str:
    """What a step did, then the columns that it skipped for each reason."""
    parts = [f"skipped {listing(names, 5)} ({why})" for why, names in skipped.items() if names]
    return "; ".join([done, *parts])
