"""The residuals behind the tests of a regression's assumptions."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.analysis.assumptions import HAZARDS, LINEARITY, Residuals
from circumflex.core.errors import CircumflexError
from circumflex.core.layout import p_value, short
from circumflex.report.plots import style
from circumflex.results.assumptions import Assumptions

_MOST_PANELS, _MOST_DOTS = 12, 1000


@style.styled
def assumptions_plot(checked: Assumptions, ax: Any) -> Any:
    if not checked.residuals:
        raise CircumflexError("This model has no term whose residuals could show a failure.")
    p_values = checked.table.set_index(["test", "term"])["p"].to_dict()
    ranked = sorted(checked.residuals, key=lambda each: p_values.get((each.test, each.term), 1))
    shown = [each for each in checked.residuals if each in ranked[:_MOST_PANELS]]
    owner, axes = style.panels(len(shown), ax)
    for panel, each in zip(axes, shown, strict=True):
        _draw(panel, each)
        p = p_value(p_values.get((each.test, each.term), np.nan), 2)
        panel.set_title(f"{short(each.name, 24)}\n{each.test}, p {'' if '<' in p else '= '}{p}")
    cut = style.top_of(len(shown), len(ranked), "by their p-values")
    style.set_title(owner, style.titled("Each curve should keep to its dashed line", cut))
    return owner


def _draw(ax: Any, residuals: Residuals) -> None:
    curve, hue = residuals.curve, style.colour(0)
    ax.axhline(residuals.level, color=style.INK, ls="--", lw=1)
    if residuals.points is None:
        margins, places = curve["upper"] - curve["estimate"], np.arange(len(curve))
        ax.errorbar(places, curve["estimate"], margins, fmt="o-", color=hue, ms=4)
        ax.set_xticks(places, [short(each, 14) for each in curve["x"]], rotation=20, ha="right")
        ax.set(xlabel="Cut", ylabel="Coefficient", xmargin=0.15)
        return
    x, y = (each[style.sampled(len(each), _MOST_DOTS)[0]] for each in residuals.points)
    ax.plot(x, y, "o", ms=2, color=style.FAINT, alpha=0.5, mew=0, zorder=1)
    ax.plot(curve["x"], curve["estimate"], color=hue)
    ax.fill_between(curve["x"], curve["lower"], curve["upper"], color=hue, alpha=0.2, lw=0)
    # A few wild residuals would flatten the curve, which is what there is to see.
    low, high = np.quantile(y, [0.05, 0.95])
    low, high = min(low, curve["lower"].min()), max(high, curve["upper"].max())
    if high > low:
        ax.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
    labels = {HAZARDS: ("Time", "Coefficient"), LINEARITY: (short(residuals.name, 24), "Residual")}
    ax.set(xlabel=labels[residuals.test][0], ylabel=labels[residuals.test][1])
