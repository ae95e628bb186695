"""Plots of a model's residuals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.trends import normal_quantiles, trend
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.privacy import LEAST_ROWS
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.report.plots import style
from circumflex.report.plots.grouping import Groups, PlotColumn, column_of, panels, set_title
from circumflex.results.residuals import residual_table
from circumflex.results.trained import TrainedModel, require_trained
from circumflex.tables.encoding import decode, decode_column
from circumflex.tables.frames import as_frame

_MOST_BANDS = 20
_LABELS = {
    "fitted": "Fitted value",
    "order": "Row",
    "qq": "Normal quantile",
    "leverage": "Leverage",
}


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
    table = residual_table(require_trained(fit, "diagnostic_plot"))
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
    heading = f"Residuals of {style.short(fit.method)} for {style.short(fit.schema.outcome.name)}"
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
    title = style.titled(style.short(predictions.outcome.name), remark)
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
    title = style.titled(style.short(title), f"{len(known):,} rows, in {n_bands} bands")
    ax.set(title=title, xlabel=names[0], ylabel=names[1])
    return ax


def _training_table(fit: TrainedModel, data: Any) -> pd.DataFrame:
    history, index = fit.kept_history(), pd.Index(fit.index)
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
