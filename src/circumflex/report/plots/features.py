"""Looking at predictors before modelling."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from circumflex.analysis.trends import density, trend
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.layout import short
from circumflex.report.plots import style
from circumflex.report.plots.style import (
    Groups,
    PlotColumn,
    column_of,
    draw_boxes,
    panels,
    set_title,
)
from circumflex.tables.encoding import decode_column
from circumflex.tables.frames import as_frame
from circumflex.tables.text import is_identifier

KINDS = ("pairs", "box", "density", "histogram", "strip", "scatter", "order")
_MOST_PANELS, _MOST_PAIRED, _MOST_LEVELS = 20, 6, 15


@style.styled
def feature_plot(
    x: Any,
    y: Any = None,
    kind: str | None = None,
    *,
    columns: Any = None,
    color: Any = None,
    bins: int = 4,
    smooth: str | None = "loess",
    ax: Any = None,
) -> Any:
    """One panel for each predictor, against the outcome.

    Args:
        x: A table of predictors. A category is drawn as bars, or as strips in a scatter.
        y: The outcome: a column of `x`, or a value for each row.
        kind: `pairs`, `box`, `density`, `histogram`, `strip`, `scatter`, or `order`, which plots
            each column against its row number. By default `box` for classes, `scatter` for a
            number, and `histogram` with no outcome.
        columns: The predictors to draw. By default the first 20, or 6 for `pairs`.
        color: A column, or a value for each row, to colour by. By default, the classes.
        bins: How many equally filled bins a number is cut into, for colours or boxes.
        smooth: The line through a scatter: `"loess"`, `"lm"` or None.
        ax: The axes to draw on, for one predictor.

    >>> import circumflex as cx
    >>> len(cx.feature_plot(cx.load_dataset("iris"), "Species", "density").axes)
    4
    """
    frame = as_frame(x, "x")
    if frame.empty:
        raise CircumflexError("There is nothing to plot. Give a table with rows and columns.")
    rows, remark = style.sampled(len(frame))
    outcome, hue = (
        None if given is None else PlotColumn.of(column_of(frame, given, what).iloc[rows])
        for given, what in ((y, "y"), (color, "color"))
    )
    if outcome is not None and not outcome.column.levels and len(np.unique(outcome.values)) == 2:
        outcome = Groups.of(outcome).as_variable()
    amounts = outcome is not None and not outcome.column.is_category
    default = "histogram" if outcome is None else "scatter" if amounts else "box"
    kind = match_name("kind", kind or default, KINDS)
    if outcome is None and kind == "scatter":
        raise CircumflexError("A scatter needs an outcome. Give y, or use kind='pairs'.")
    if hue is None and not (amounts and kind in ("scatter", "pairs")):
        hue = outcome
    groups = Groups.single(len(rows)) if hue is None else Groups.of(hue, bins)
    names = _names(frame, columns, [given for given in (y, color) if isinstance(given, str)])
    # A number that is the outcome takes one row and one column of a pairs plot.
    paired = [outcome] if outcome is not None and amounts else []
    shown = names[: _MOST_PAIRED - len(paired) if kind == "pairs" else _MOST_PANELS]
    variables = [PlotColumn.of(column_of(frame, name, "columns").iloc[rows]) for name in shown]
    if smooth:
        smooth = match_name("smooth", smooth, ("loess", "lm"))
    painter = _Painter(outcome, groups, rows, smooth)
    if kind == "pairs":
        owner = painter.pairs(variables + paired, ax)
    else:
        owner, axes = panels(len(variables), ax)
        for panel, variable in zip(axes, variables, strict=True):
            painter.draw(kind, panel, variable)
    if kind not in ("box", "strip") or any(each.column.is_category for each in variables):
        groups.legend(owner)
    cut = style.top_of(len(shown), len(names), "predictors", "first")
    set_title(owner, "; ".join(filter(None, [remark, cut, groups.remark])).capitalize())
    return owner


def _names(frame: Any, columns: Any, taken: list[str]) -> list[str]:
    if columns is not None:
        names = [columns] if isinstance(columns, str) else [str(name) for name in columns]
    else:
        names = [n for n in frame.columns if n not in taken and not is_identifier(frame[n])]
    if not names:
        raise CircumflexError("There is no predictor to plot. Name some with columns=.")
    return names


class _Painter:
    def __init__(self, outcome: Any, groups: Groups, rows: Any, smooth: str | None) -> None:
        self.outcome, self.groups, self.rows, self.smooth = outcome, groups, rows, smooth

    def draw(self, kind: str, ax: Any, variable: PlotColumn) -> None:
        if kind == "order":
            self._points(ax, PlotColumn(Column("Row"), self.rows + 1.0), variable, None)
        elif kind == "scatter":
            self._points(ax, variable, self.outcome, self.smooth)
        elif variable.column.is_category:
            self._bars(ax, variable)
        elif kind in ("box", "strip"):
            self._by_group(ax, variable, kind)
        else:
            self._distribution(ax, variable, kind)

    def pairs(self, variables: list[PlotColumn], ax: Any) -> Any:
        size = len(variables)
        if ax is not None or size < 2:
            raise CircumflexError("A pairs plot has several panels. Give two columns, and no ax=.")
        figure = style.new_figure((1.75 * size + 2, 1.75 * size + 0.6))
        for (row, column), panel in np.ndenumerate(figure.subplots(size, size, sharex="col")):
            if row != column:
                self._points(panel, variables[column], variables[row], None)
            else:
                self.draw("density", panel, variables[row])
                panel.set(yticks=[], ylabel=variables[row].name)
            for axis, variable in ((panel.xaxis, variables[column]), (panel.yaxis, variables[row])):
                axis.set_label_text(short(variable.name, 20))
            panel.label_outer()
        return figure

    def _points(self, ax: Any, x: PlotColumn, y: PlotColumn, smooth: str | None) -> None:
        self.groups.scatter(ax, x.placed(), y.placed())
        if smooth and not x.column.is_category and not y.column.is_category:
            for number, rows in self.groups:
                grid, line = trend(x.values[rows], y.values[rows], smooth)
                hue = style.colour(number) if self.groups.name else style.INK
                ax.plot(decode_column(grid, x.column), line, color="white", lw=3.6)
                ax.plot(decode_column(grid, x.column), line, color=hue, lw=2)
        for axis, variable in ((ax.xaxis, x), (ax.yaxis, y)):
            variable.mark(axis)
            axis.set_label_text(variable.name)

    def _by_group(self, ax: Any, variable: PlotColumn, kind: str) -> None:
        across = self.groups.as_variable()
        if kind == "strip":
            self._points(ax, across, variable, None)
            return
        known = ~np.isnan(variable.values)
        samples = [variable.values[rows & known] for _, rows in self.groups]
        draw_boxes(ax, samples, [style.colour(number) for number, _ in self.groups], "vertical")
        across.mark(ax.xaxis)
        variable.mark(ax.yaxis)
        ax.set(xlabel=across.name, ylabel=variable.name, xlim=(-0.6, len(samples) - 0.4))

    def _distribution(self, ax: Any, variable: PlotColumn, kind: str) -> None:
        known = ~np.isnan(variable.values)
        edges = np.histogram_bin_edges(
            variable.values[known], int(np.clip(known.sum() ** 0.5, 5, 30))
        )
        for number, rows in self.groups:
            values, hue = variable.values[rows & known], style.colour(number)
            if kind == "density":
                grid, heights = density(values)
                ax.plot(grid, heights, color=hue)
                ax.fill_between(grid, heights, color=hue, alpha=0.12, lw=0)
            else:
                ax.hist(values, edges, histtype="stepfilled", fc=(hue, 0.35), ec=hue)
        variable.mark(ax.xaxis)
        ax.set(xlabel=variable.name, ylabel="Density" if kind == "density" else "Rows")

    def _bars(self, ax: Any, variable: PlotColumn) -> None:
        n_levels = len(variable.column.levels)
        below: Any = 0
        for number, rows in self.groups:
            codes = variable.values[rows & ~np.isnan(variable.values)].astype(int)
            counts = np.bincount(codes, minlength=n_levels)[: _MOST_LEVELS * 4]
            ax.bar(range(len(counts)), counts, bottom=below, color=style.colour(number), alpha=0.8)
            below = below + counts
        variable.mark(ax.xaxis)
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        cut = style.top_of(len(counts), n_levels, "levels", "first")
        ax.set(
            xlabel=style.titled(variable.name, cut), ylabel="Rows", xlim=(-0.6, len(counts) - 0.4)
        )
