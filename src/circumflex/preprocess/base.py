"""What the steps that act on columns share: their options, their columns and their wording."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats, Ints, is_rounding
from circumflex.core.dataset import LABELLED, Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.expressing import Row
from circumflex.core.graph import Expression
from circumflex.core.method import HasParameters, Parameter, Params, parameter
from circumflex.core.running import note
from circumflex.core.state import require
from circumflex.core.step import Step

NOT_AFFINE = (np.nan, np.nan)


class ColumnStep(Step, HasParameters):
    """A step that can be limited to the columns in `only`, and those made from them.

    A subclass declares each option as a `parameter`. Its `learn` calls `choose`, which sets
    `positions_` and `names_`.
    """

    #: The steps that must have run on this one's columns.
    needs: ClassVar[tuple[str, ...]] = ()
    #: Each column that it makes takes in several, so that one missing value would spoil them all.
    mixes_columns = False
    #: It may work out one column's values from another's.
    reads_across_columns = False
    #: It runs a user's own code, so it keeps its place in their list and may fill missing values.
    is_foreign = False
    #: The options of which a larger value makes a simpler model.
    simpler_if_larger: ClassVar[tuple[str, ...]] = ()

    only: tuple[str, ...] | None = parameter(None)

    positions_: Ints
    names_: list[str]

    def options(self) -> list[Parameter]:
        """Those that can be tuned, with their present values as defaults."""
        return [replace(each, default=getattr(self, each.name)) for each in self.parameters()]

    def with_options(self, values: Params) -> Self:
        known = {each.name: each for each in self.parameters()}
        return self.with_values(**{name: known[name].check(each) for name, each in values.items()})

    def complexity(self, option: str, value: Any) -> float:
        """A sort key for one option's value that puts the simplest first."""
        if option in self.simpler_if_larger:
            return -float(value or 0)
        return float(value) if isinstance(value, int | float) else np.inf

    def takes(self, column: Column) -> bool:
        """Whether it is of the kind that this step acts on."""
        return column.is_numeric

    def covers(self, column: Column) -> bool:
        """Whether this step will act on it."""
        return self.takes(column) and (self.only is None or selects(self._named, column))

    def keeps_order_of(self, column: Column) -> bool:
        """Whether, as that column grows, what it makes of it never falls and no other changes."""
        return self.keeps_order or not len(self.positions_in([column]))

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
        positions = self.positions_
        require(not len(positions) or positions[-1] < data.n_columns, "a step's columns")
        return data.dense().x if len(positions) == data.n_columns else data.cells(positions)

    def rewrite(self, data: Dataset, values: Floats) -> Dataset:
        """`data` with new `values` in this step's columns, which then hold plain numbers."""
        columns, positions = list(data.columns), self.positions_
        for position in positions.tolist():
            if columns[position].kind != "number" or columns[position].held_as == "duration":
                columns[position] = replace(columns[position], kind="number", held_as="")
        if len(positions) == data.n_columns:
            return data.with_x(values, columns)
        x = data.dense().x.copy()
        x[:, positions] = values
        return data.with_x(x, columns)

    def express_each(self, row: Row, function: Callable[..., Expression], *settings: Any) -> Row:
        """`row` with a function of each of this step's columns, and of that column's `settings`."""
        values = list(row.values)
        for position, *own in zip(self.positions_.tolist(), *settings, strict=True):
            values[position] = function(values[position], *own)
        return row.with_values(values)

    def express_in_place(self, row: Row, made: Iterable[Expression]) -> Row:
        """`row` without this step's columns, and with the `made` ones at its end."""
        others = np.delete(np.arange(len(row.values)), self.positions_)
        return row.with_values([*row.at(others), *made])

    def put_back(self, data: Dataset, values: Any, columns: Sequence[Column]) -> Dataset:
        """`data` with `columns` for this step's. One that keeps its name keeps its place."""
        result = substitute(data, self.positions_, values, columns)
        if len(self.positions_) == data.n_columns:
            return result
        place = {name: position for position, name in enumerate(data.names)}
        order = np.argsort([place.get(name, len(place)) for name in result.names], kind="stable")
        return result.select(order)

    def names_where(self, chosen: Bools) -> list[str]:
        return [self.names_[position] for position in np.flatnonzero(chosen).tolist()]


class SourceStep(ColumnStep):
    """A step that acts on the user's own columns, before the formula's terms."""

    stage = "source"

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
        x = data.dense().x.copy()
        changed = dict(zip(self.positions_.tolist(), columns, strict=True))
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


def substitute(data: Dataset, positions: Ints, values: Any, made: Sequence[Column]) -> Dataset:
    """`data` without the columns at `positions`, and with the `made` ones at its end."""
    if len(positions) == data.n_columns:
        return data.with_x(values, made)
    rest = data.select(np.delete(np.arange(data.n_columns), positions))
    if isinstance(values, np.ndarray) and not data.is_sparse:
        return data.with_x(np.hstack([rest.x, values]), [*rest.columns, *made])
    parts = [scipy.sparse.csr_array(rest.x), scipy.sparse.csr_array(values)]
    x = scipy.sparse.hstack(parts, format="csr")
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
        missing = np.isnan(centred)
        centred[missing], known = 0.0, np.maximum(known - missing.sum(axis=0), 1)
    # The second term takes out the rounding error of the mean.
    squares = np.einsum("ij,ij->j", centred, centred) - centred.sum(axis=0) ** 2 / known
    spread = np.sqrt(np.maximum(squares, 0) / np.maximum(known - 1, 1))
    return np.where(is_rounding(spread, centre), 0.0, spread)


def exactly_constant(x: Floats) -> Floats:
    """`x`, in which each column that is constant but for rounding is exactly so."""
    with np.errstate(invalid="ignore"):
        # A row from either end rules out nearly every column, and a missing value none.
        suspects = np.flatnonzero(
            is_rounding(np.nan_to_num(np.abs(x[-1] - x[0])), np.nan_to_num(x[0]))
        )
        least, most = np.fmin.reduce(x[:, suspects]), np.fmax.reduce(x[:, suspects])
        nearly_constant = is_rounding(most - least, most) & (most > least)
    if nearly_constant.any():
        x = x.copy()
        x[:, suspects[nearly_constant]] = np.where(
            np.isnan(x[:, suspects[nearly_constant]]), np.nan, least[nearly_constant]
        )
    return x


def divisors(x: Floats) -> Floats:
    """The standard deviations, with 1 for a constant column."""
    spread = deviations(x)
    return np.where(spread > 0, spread, 1.0)


def some_columns(names: Sequence[str]) -> str:
    """`2 columns ('a', 'b')`, cut short."""
    return f"{count(len(names), 'column')} ({listing(names, 5)})" if names else "no columns"


def account(done: str, skipped: dict[str, list[str]]) -> str:
    """What a step did, then the columns that it skipped for each reason."""
    parts = [f"skipped {listing(names, 5)} ({why})" for why, names in skipped.items() if names]
    return "; ".join([done, *parts])
