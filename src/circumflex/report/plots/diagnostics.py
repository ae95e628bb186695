"""Plots of how a model fits its rows: its residuals, and its predictions over the predictors."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from circumflex.analysis.effects import Surface, numeric_names
from circumflex.analysis.trends import normal_quantiles, trend
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, ColumnKind
from circumflex.core.errors import CircumflexError
from circumflex.core.layout import short
from circumflex.core.method import CLASSIFICATION, REGRESSION
from circumflex.core.privacy import LEAST_ROWS
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.report.plots import style
from circumflex.report.plots.style import Groups, PlotColumn, column_of, panels, set_title
from circumflex.results.diagnostics import residual_table
from circumflex.results.trained import TrainedModel, record_of
from circumflex.tables.encoding import decode, decode_column
from circumflex.tables.frames import as_frame

_MOST_BANDS = 20
_LABELS = {
    "fitted": "Fitted value",
    "order": "Row",
    "qq": "Normal quantile",
    "leverage": "Leverage",
}

_TICKS = {1: 400, 2: 160}


@style.styled
def diagnostic_plot(
    fit: TrainedModel,
    against: Any = None,
    *,
    color: Any = None,
    bins: int = 4,
    data: Any = None,
    ax: Any = None,
) -> Any:
    """The residuals of the training rows.

    Args:
        fit: A model of a number or of two classes.
        against: `"fitted"`, `"order"`, `"qq"` for normal quantiles, `"leverage"` for lm and glm,
            or a column's name; or a list of these. By default, all of the four that apply.
        color: A column, or a value for each row, to colour by. A number is cut into `bins`.
        bins: The number of equally filled bins.
        data: The training table, to name columns that the model does not use.
        ax: The axes to draw on, for one panel.

    >>> import circumflex as cx
    >>> fit = cx.train("mpg ~ wt", cx.load_dataset("mtcars"), method="lm")
    >>> cx.diagnostic_plot(fit, "fitted", color="wt").get_ylabel()
    'Residual'
    """
    table = residual_table(record_of(fit, "diagnostic_plot"))
    frame = _training_table(fit, data)
    kinds = [against] if isinstance(against, str) else against
    kinds = [k for k in _LABELS if k != "leverage" or k in table] if kinds is None else list(kinds)
    if "leverage" in kinds and "leverage" not in table:
        raise CircumflexError(f"Leverage is for 'lm' and 'glm', not '{fit.method}'.")
    residuals = table["residual"].to_numpy()
    table = table.assign(order=np.arange(len(table)) + 1, qq=normal_quantiles(residuals))
    rows, remark = style.sampled(len(table))
    groups = Groups.single(len(rows))
    if color is not None:
        groups = Groups.of(PlotColumn.of(column_of(frame, color, "color").iloc[rows]), bins)
    owner, axes = panels(len(kinds), ax)
    for panel, kind in zip(axes, kinds, strict=True):
        values = (
            table[kind].rename(_LABELS[kind])
            if kind in _LABELS
            else column_of(frame, kind, "against")
        )
        _draw(panel, kind, PlotColumn.of(values.iloc[rows]), residuals[rows], groups)
    groups.legend(owner)
    heading = f"Residuals of {short(fit.method)} for {short(record_of(fit).schema.outcome.name)}"
    set_title(owner, style.titled(heading, remark, groups.remark))
    return owner


@style.styled
def observed_plot(predictions: PredictedRows) -> Any:
    """The true values of a number against its predictions."""
    ax, (rows, remark) = style.one_panel(None, style.SQUARE), style.sampled(len(predictions))
    predicted, observed = predictions.prediction.values[rows], predictions.observed[rows]
    ax.scatter(predicted, observed, 10, style.colour(0), alpha=0.4, lw=0)
    middle = float(np.mean(observed))
    ax.axline((middle, middle), slope=1, color=style.INK, lw=1, ls="--")
    ax.locator_params(nbins=5)
    title = style.titled(short(predictions.outcome.name), remark)
    ax.set(title=title, xlabel="Predicted", ylabel="Observed")
    return ax


@style.styled
def binned_plot(x: Floats, y: Floats, title: str, names: tuple[str, str], slope: float) -> Any:
    """A scatter plot that shows no row: the mean and the spread of `y` in bands of `x`.

    The dashed line goes through the origin, with this `slope`.
    """
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(known) < 2 * LEAST_ROWS:
        raise CircumflexError("There are too few rows to draw without showing single ones.")
    n_bands = int(np.clip(len(known) // (2 * LEAST_ROWS), 2, _MOST_BANDS))
    bands = np.array_split(known[np.argsort(x[known], kind="stable")], n_bands)
    across, means, spreads = np.array([(x[b].mean(), y[b].mean(), y[b].std()) for b in bands]).T
    ax = style.one_panel(None, style.SQUARE)
    ax.errorbar(across, means, spreads, fmt="o", ms=4, lw=1, color=style.colour(0))
    ax.plot(across[[0, -1]], slope * across[[0, -1]], color=style.INK, lw=1, ls="--")
    ax.locator_params(nbins=5)
    title = style.titled(short(title), f"{len(known):,} rows, in {n_bands} bands")
    ax.set(title=title, xlabel=names[0], ylabel=names[1])
    return ax


@style.styled
def boundary_plot(
    fit: TrainedModel, x: str | None = None, y: str | None = None, *, ax: Any = None
) -> Any:
    """The decision boundary over two predictors, or the fitted curve over one, with the rows.

    By default it takes the model's first two numeric predictors. Any others are held at their
    median or commonest value.

    >>> import circumflex as cx
    >>> fit = cx.train("Species ~ Petal.Length + Petal.Width", cx.load_dataset("iris"), "lda")
    >>> cx.boundary_plot(fit).get_xlabel()
    'Petal.Length'
    """
    record_of(fit, "boundary_plot").shipped.refuse_forecast("A boundary plot")
    data = record_of(fit).kept_history("A boundary plot").data
    kinds = (*CLASSIFICATION, *REGRESSION, "quantiles")
    data.outcome.require(kinds, "A boundary plot is for classes or a number", "Use effect().")
    usable = [name for name in numeric_names(data) if name in fit.selected]
    names = [name for name in (x, y) if name is not None] or usable[:2]
    if not names or len(set(names)) < len(names):
        raise CircumflexError("A boundary plot needs one or two different numeric predictors.")
    surface = Surface.over(data, names, _TICKS[len(names)])
    predicted = record_of(fit).predictor.predict(surface.rows)
    values = predicted.array("values").reshape(surface.shape)
    rows, remark = style.sampled(len(data))
    points, moved = style.unstacked(data.x[rows][:, surface.positions])
    observed = data.y[rows].astype(float)
    kind: ColumnKind = "category" if fit.classes else "number"
    outcome = PlotColumn(Column(data.outcome.name, kind, data.outcome.classes), observed)
    groups = Groups.of(outcome) if fit.classes else Groups.single(len(rows))
    ax = style.one_panel(ax, (6.4, 4.8))
    if len(names) == 1:
        groups.scatter(ax, points[:, 0], outcome.placed())
        ax.plot(surface.ticks[0], values, color=style.INK if fit.classes else style.colour(1), lw=2)
        outcome.mark(ax.yaxis)
    elif fit.classes:
        _regions(ax, surface, values, [str(label) for label in outcome.column.levels], groups)
        groups.scatter(ax, *points.T)
    else:
        span = {"vmin": observed.min(), "vmax": observed.max(), "cmap": "viridis"}
        mesh = ax.pcolormesh(*surface.ticks, values, rasterized=True, **span)
        ax.scatter(*points.T, c=observed, s=14, edgecolors="white", linewidths=0.4, **span)
        ax.figure.colorbar(mesh, ax=ax).set_label(outcome.name, parse_math=False)
    groups.legend(ax)
    held = "other predictors at typical values" if len(fit.selected) > len(names) else ""
    blank = "blank where it has no prediction" if predicted.failed.any() else ""
    heading = f"What {short(fit.method)} predicts for {outcome.name}"
    ax.set_title(style.titled(heading, held, blank, remark, moved, groups.remark))
    ax.set(xlabel=short(names[0]), ylabel=short(names[1] if len(names) > 1 else outcome.name))
    return ax


def _training_table(fit: TrainedModel, data: Any) -> pd.DataFrame:
    record = record_of(fit)
    history, index = record.kept_history(), pd.Index(record.index)
    if data is None:
        own = decode(history.data, index)
        return own.loc[:, ~own.columns.duplicated()]
    frame = as_frame(data)
    if frame.index.equals(index):
        return frame
    if not frame.index.is_unique or not index.isin(frame.index).all():
        raise CircumflexError(
            "data= lacks some training rows. Give the table that trained the model."
        )
    return frame.loc[index]


def _draw(ax: Any, kind: str, x: PlotColumn, residuals: Any, groups: Groups) -> None:
    groups.scatter(ax, x.placed(), residuals)
    if kind == "qq":
        lower, upper = np.nanquantile(residuals, [0.25, 0.75])
        ax.axline((0, (lower + upper) / 2), slope=(upper - lower) / 1.349, color=style.INK, lw=1)
    else:
        ax.axhline(0, color=style.FAINT, lw=1)
    if kind not in ("qq", "leverage") and not x.column.is_category:
        grid, line = trend(x.values, residuals, "loess")
        ax.plot(decode_column(grid, x.column), line, color=style.INK, lw=1.5)
    x.mark(ax.xaxis)
    ax.set(xlabel=x.name, ylabel="Residual")


def _regions(ax: Any, surface: Surface, values: Any, classes: list[str], groups: Groups) -> None:
    last = len(groups.labels) - 1
    hues = [style.colour(groups.labels.index(c) if c in groups.labels else last) for c in classes]
    tints = ListedColormap([(hue, 0.16) for hue in hues])
    extent = [end for ticks in surface.ticks for end in ticks[[0, -1]]]
    limits = {"vmin": -0.5, "vmax": len(classes) - 0.5, "interpolation": "nearest"}
    ax.imshow(values, tints, origin="lower", extent=extent, aspect="auto", **limits)
    for code in np.unique(values[~np.isnan(values)]):
        if not (inside := values == code).all():
            ax.contour(*surface.ticks, inside, [0.5], colors=style.INK, linewidths=0.7)
    ax.grid(False)
