"""What a model predicts over one or two predictors."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap

from circumflex.analysis.surface import Surface, numeric_names
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.report.plots import style
from circumflex.report.plots.grouping import Groups, PlotColumn
from circumflex.results.trained import TrainedModel, require_trained

_TICKS = {1: 400, 2: 160}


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
    data = require_trained(fit, "boundary_plot").kept_history("A boundary plot").data
    usable = [name for name in numeric_names(data) if name in fit.selected]
    names = [name for name in (x, y) if name is not None] or usable[:2]
    if not names or len(set(names)) < len(names):
        raise CircumflexError("A boundary plot needs one or two different numeric predictors.")
    surface = Surface.over(data, names, _TICKS[len(names)])
    answer = fit.predictor.predict(surface.rows)
    values = answer.array("values").reshape(surface.shape)
    rows, remark = style.sampled(len(data))
    points, moved = style.unstacked(data.x[rows][:, surface.positions])
    observed = data.y[rows].astype(float)
    outcome = PlotColumn(Column(data.outcome.name), observed)
    if fit.classes:
        outcome = PlotColumn(Column(data.outcome.name, "category", tuple(fit.classes)), observed)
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
    held = "other predictors at typical values" * (len(fit.selected) > len(names))
    blank = "blank where it has no prediction" * bool(answer.failed.any())
    heading = f"What {style.short(fit.method)} predicts for {outcome.name}"
    ax.set_title(style.titled(heading, held, blank, remark, moved, groups.remark))
    ax.set(xlabel=style.short(names[0]), ylabel=style.short([*names, outcome.name][1]))
    return ax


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
