"""Plots of whether probabilities can be acted on: calibration and net benefit."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import Locator

from circumflex.metrics.curves import Calibration, DecisionCurve
from circumflex.report.plots import style

_MODEL, _RULE = "circumflex-model", "circumflex-rule"
#: Half of the bins within this share of the axis cannot be told apart on an even scale.
_CROWDED = 0.12


@style.styled
def calibration_plot(curve: Calibration, label: str | None, ax: Any) -> Any:
    ax, bins, smooth = style.one_panel(ax, style.SQUARE), curve.curve, curve.smooth
    earlier = [line for line in ax.lines if line.get_gid() == _MODEL]
    hue = style.colour(len(earlier))
    # The axes cover the probabilities that occur, which for a rare event are a corner of 0 to 1.
    shown = np.concatenate(
        [
            bins[["predicted", "observed"]].to_numpy().ravel(),
            smooth[["predicted", "observed"]].to_numpy().ravel(),
        ]
    )
    margin = 0.1 * (np.ptp(shown) or 1)
    low, high = max(shown.min() - margin, 0), min(shown.max() + margin, 1)
    if earlier:
        low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    else:
        ax.plot([0, 1], [0, 1], color=style.FAINT, lw=0.8, ls="--")
        if bins["predicted"].median() < _CROWDED * high:
            _spread_out_the_low_end(ax)
    ax.fill_between(smooth["predicted"], smooth["lower"], smooth["upper"], fc=hue, alpha=0.15)
    ax.plot(smooth["predicted"], smooth["observed"], color=hue)
    ax.vlines(bins["predicted"], bins["lower"], bins["upper"], color=hue, lw=1, alpha=0.7)
    figures = {"slope": curve.slope, "O/E": curve.observed_over_expected}
    score = ", ".join(f"{name} {value:.2f}" for name, value in figures.items() if value == value)
    name = score if label is None else f"{style.short(label)}: {score}"
    look = {"color": hue, "gid": _MODEL, "label": name}
    (dots,) = ax.plot(bins["predicted"], bins["observed"], style.marker(len(earlier)), **look)
    how = f"dots are bins; the smooth curve has a {curve.level * 100:g}% band" * (len(smooth) > 0)
    ax.set_title(style.titled(f"Calibration for '{style.short(curve.positive)}'", how))
    scale = ", on a square-root scale" * (ax.get_xscale() == "function")
    ax.set(xlabel=f"Predicted probability{scale}", ylabel="Observed share")
    ax.set(xlim=(low, high), ylim=(low, high))
    dots.set_clip_on(False)
    lines = [*earlier, dots]
    ax.legend(lines, [each.get_label() for each in lines], loc="upper left")
    return ax


def _spread_out_the_low_end(ax: Any) -> None:
    roots = (lambda p: np.sign(p) * np.sqrt(np.abs(p)), lambda root: root * np.abs(root))
    ax.set_xscale("function", functions=roots)
    ax.set_yscale("function", functions=roots)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(_RootLocator())
        axis.set_major_formatter("{x:g}")


class _RootLocator(Locator):
    """Round numbers that lie about evenly on a square-root scale."""

    def __call__(self) -> list[float]:
        assert self.axis is not None
        roots = np.linspace(0, np.sqrt(self.axis.get_view_interval()[1]), 7)
        return sorted({float(f"{root**2:.1g}") for root in roots})


@style.styled
def decision_plot(curve: DecisionCurve, label: str | None, ax: Any) -> Any:
    ax, table = style.one_panel(ax), curve.curve.sort_values("threshold")
    models = [line for line in ax.lines if line.get_gid() == _MODEL]
    rules = [line for line in ax.lines if line.get_gid() == _RULE]
    cuts, dotted = table["threshold"], {"marker": "o"} if len(table) == 1 else {}
    # Beyond the last threshold at which a model does any good, there is nothing to see.
    useful = cuts[table[curve.models].max(axis=1) > 0.02 * curve.prevalence]
    right = min(1.25 * useful.max(), cuts.max()) if len(useful) else cuts.max()
    top = 1.08 * curve.prevalence
    if models:
        right, top = max(right, ax.get_xlim()[1]), max(top, ax.get_ylim()[1])
    else:
        for rule, hue, dashes in (("all", style.FAINT, "--"), ("none", style.INK, ":")):
            look = {"color": hue, "ls": dashes, "gid": _RULE, "label": f"act on {rule}"}
            rules += ax.plot(cuts, table[rule], lw=1.2, **look, **dotted)
    for name in curve.models:
        words = name if label is None else label if len(curve.models) == 1 else f"{label}: {name}"
        look = {"color": style.colour(len(models)), "gid": _MODEL, "label": style.short(words)}
        models += ax.plot(cuts, table[name], **look, **dotted)
    ax.set(xlim=(0, right or 1), ylim=(-0.2 * top, top))
    ax.set(title=f"Decision curve for '{style.short(curve.positive)}'", ylabel="Net benefit")
    ax.set_xlabel("The probability from which you would act")
    lines = [*models, *rules]
    ax.legend(lines, [each.get_label() for each in lines], loc="best")
    return ax
