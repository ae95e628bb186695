"""Colouring rows by a class, or by the bins of a number."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.colors import to_rgba_array
from matplotlib.markers import MarkerStyle

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.method import Parameter
from circumflex.report.plots import style
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import decode_column, encode_column
from circumflex.tables.frames import aligned

_MOST_GROUPS = len(style.COLOURS)
_MOST_TICKS = 15


@dataclass(frozen=True, eq=False)
class PlotColumn:
    """One column as numbers, with what they mean."""

    column: Column
    values: Floats

    @classmethod
    def of(cls, values: pd.Series) -> PlotColumn:
        column = describe_column(values)
        if column.kind == "boolean":
            column = Column(column.name, "category", (False, True))
        numbers = encode_column(values, column)
        return cls(column, np.where(np.isfinite(numbers), numbers, np.nan))

    @property
    def name(self) -> str:
        return style.short(self.column.name)

    def take(self, rows: Ints) -> PlotColumn:
        return PlotColumn(self.column, self.values[rows])

    def placed(self) -> Any:
        """Where to draw each row. A category's rows are spread a little, so that all show."""
        if not self.column.is_category:
            return decode_column(self.values, self.column)
        return self.values + np.random.default_rng(len(self.column.name)).uniform(
            -0.25, 0.25, len(self.values)
        )

    def mark(self, axis: Any) -> None:
        """Write a category's levels along an axis, or tidy its dates."""
        levels = self.column.levels
        if self.column.kind == "date":
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif levels:
            ticks = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
            labels = [style.short(levels[at], 18) for at in ticks]
            slanted = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 24
            slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
            axis.set_ticks(ticks, labels, **(slant if slanted else {}))


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's position in `labels`. With no `name` there is one group, and no legend."""

    name: str
    labels: list[str]
    codes: Ints
    remark: str = ""

    @classmethod
    def single(cls, n_rows: int) -> Groups:
        return cls("", [""], np.zeros(n_rows, dtype=np.int64))

    @classmethod
    def of(cls, variable: PlotColumn, bins: int = 4) -> Groups:
        bins = Parameter("bins", 4, kind=int, low=2, high=_MOST_GROUPS - 1).check(bins)
        known = ~np.isnan(variable.values)
        distinct, found = np.unique(variable.values[known], return_inverse=True)
        if variable.column.is_category or len(distinct) < _MOST_GROUPS:
            labels = [level_key(each) for each in decode_column(distinct, variable.column)]
        else:
            edges = np.unique(np.quantile(variable.values[known], np.linspace(0, 1, bins + 1)))
            if len(edges) <= bins:
                # One value fills several bins, so the distinct values are shared out instead.
                edges = np.quantile(distinct, np.linspace(0, 1, bins + 1), method="nearest")
            found = np.searchsorted(edges[1:-1], variable.values[known])
            dated = variable.column.kind == "date"
            ends = [
                str(e)[:10] if dated else f"{e:.4g}" for e in decode_column(edges, variable.column)
            ]
            labels = [f"{low} to {high}" for low, high in pairwise(ends)]
        codes = np.full(len(known), len(labels))
        codes[known] = found
        return cls(variable.name, labels + ["(missing)"] * (not known.all()), codes)._few()

    def __iter__(self) -> Iterator[tuple[int, Bools]]:
        return ((number, self.codes == number) for number in range(len(self.labels)))

    def as_variable(self) -> PlotColumn:
        return PlotColumn(
            Column(self.name, "category", tuple(self.labels)), self.codes.astype(float)
        )

    def legend(self, owner: Any) -> None:
        if self.name:
            keys = [style.key(number) for number in range(len(self.labels))]
            style.side_legend(owner, keys, self.labels, self.name)

    def scatter(self, ax: Any, x: Any, y: Any) -> None:
        crowded = len(self.codes) > 800
        look = {"s": 7 if crowded else 16, "alpha": 0.45 if crowded else 0.75, "lw": 0}
        # Drawn one after another, the last group would cover the rest.
        order = np.arange(len(self.codes))
        if len(self.labels) > 1:
            np.random.default_rng(0).shuffle(order)
        codes = self.codes[order]
        markers = [MarkerStyle(style.marker(number)) for number in range(len(self.labels))]
        shapes = [marker.get_path().transformed(marker.get_transform()) for marker in markers]
        hues = to_rgba_array(style.COLOURS)[codes]
        dots = ax.scatter(np.asarray(x)[order], np.asarray(y)[order], color=hues, **look)
        dots.set_paths([shapes[code] for code in codes])

    def _few(self) -> Groups:
        if len(self.labels) <= _MOST_GROUPS:
            return self
        kept = np.sort(np.argsort(-np.bincount(self.codes), kind="stable")[: _MOST_GROUPS - 1])
        codes = np.where(np.isin(self.codes, kept), np.searchsorted(kept, self.codes), len(kept))
        remark = style.top_of(len(kept), len(self.labels), "groups have a colour", "largest")
        return Groups(self.name, [*(self.labels[at] for at in kept), "(others)"], codes, remark)


def column_of(frame: pd.DataFrame, given: Any, what: str) -> pd.Series:
    """A column by its name, or a value for each row."""
    if isinstance(given, str):
        if given not in frame:
            raise unknown("column", given, frame.columns, f"for {what}=")
        return frame[given]
    values = aligned(given, what, frame, labelled=False)
    return values.rename(what if values.name is None else values.name)


def panels(n_panels: int, ax: Any, **shared: Any) -> tuple[Any, list[Any]]:
    """What to return and put a legend on, and the axes to draw in."""
    if n_panels == 1:
        ax = style.one_panel(ax)
        return ax, [ax]
    if ax is not None:
        raise CircumflexError(f"ax= holds one panel, and this plot has {n_panels}. Leave it out.")
    across = 2 if n_panels == 4 else min(n_panels, 3 if n_panels < 10 else 4)
    down = -(-n_panels // across)
    figure = style.new_figure((3.0 * across + 1.4, 2.5 * down + 0.6))
    grid = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in grid[n_panels:]:
        spare.remove()
    return figure, grid[:n_panels]


def set_title(owner: Any, title: str) -> None:
    (owner.suptitle if hasattr(owner, "suptitle") else owner.set_title)(title)
