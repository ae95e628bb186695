"""Plots with one row per name: importance, and models' resampled scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from circumflex.core.method import Parameter
from circumflex.metrics.built_in import metric_title
from circumflex.metrics.inference import corrected_test
from circumflex.report.plots import style

if TYPE_CHECKING:
    from circumflex.results.importance import Importance
    from circumflex.results.resamples import Resampled

_MOST_MODELS = 40


@style.styled
def importance_plot(result: Importance, top: int, ax: Any) -> Any:
    shown = result.importance.head(Parameter("top", 20, kind=int, low=1).check(top))
    ax = style.named_rows(ax, list(shown.index))
    ax.hlines(range(len(shown)), 0, shown, color=style.colour(0), lw=1)
    ax.plot(shown.to_numpy(), range(len(shown)), "o", color=style.colour(0), ms=6)
    cut = style.top_of(len(shown), len(result.importance), "predictors")
    ax.set_title(style.titled(f"Importance for {style.short(result.method)}", cut))
    ax.set(xlabel=f"By {result.measure}", ylabel="Predictor")
    return ax


@style.styled
def resamples_plot(result: Resampled, kind: str, metric: str | None, ax: Any) -> Any:
    name = result.metric_named(metric)
    table = result.scores[name]
    order = table.mean().sort_values(ascending=not result.maximize[name]).index[:_MOST_MODELS]
    ax, hue = style.named_rows(ax, list(order)), style.colour(0)
    scores = [table[model].dropna().to_numpy() for model in order]
    if kind == "box":
        draw_boxes(ax, scores, [hue] * len(scores), "horizontal")
        means = [each.mean() if len(each) else np.nan for each in scores]
        ax.plot(means, range(len(order)), "D", color=style.colour(1), ms=6, zorder=3)
    else:
        estimates = [corrected_test(each, np.zeros(len(each)), result.ratio) for each in scores]
        ax.hlines(
            range(len(order)), *np.transpose([e.interval(0.95) for e in estimates]), color=hue
        )
        ax.plot([each.value for each in estimates], range(len(order)), "o", color=hue, ms=6)
    how = (
        "diamonds are means, and bars medians"
        if kind == "box"
        else "mean and corrected 95% interval"
    )
    cut = style.top_of(len(order), table.shape[1], "models")
    ax.set_title(style.titled(f"Scores in {len(table):,} resamples", how, cut))
    ax.set(xlabel=metric_title(style.short(name), result.positive), ylabel="Model")
    return ax


def draw_boxes(ax: Any, samples: list[Any], hues: list[str], orientation: str) -> None:
    parts = ax.boxplot(
        samples,
        positions=range(len(samples)),
        orientation=orientation,
        widths=0.55,
        patch_artist=True,
        manage_ticks=False,
        medianprops={"color": style.INK},
        flierprops={"markersize": 3, "markeredgecolor": style.FAINT},
    )
    for box, hue in zip(parts["boxes"], hues, strict=True):
        box.set(facecolor=(hue, 0.3), edgecolor=hue)
