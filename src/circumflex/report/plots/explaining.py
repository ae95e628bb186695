"""Plots of why a model predicts what it does: importance, effects and contributions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.layout import cell, rounded, short
from circumflex.core.method import Parameter
from circumflex.report.plots import style
from circumflex.report.plots.style import panels, set_title
from circumflex.results.effects import Effect, Importance
from circumflex.results.explanation import Explanation

_MOST_LINES, _MOST_PANELS, _MOST_IN_RUG, _MOST_DOTS = 8, 6, 300, 1000
_LONGEST_MEASURE = 48
_SHADES = "plasma"
_HALO = withStroke(linewidth=3, foreground="white")


@style.styled
def effect_plot(effect: Effect, ax: Any) -> Any:
    names = dict(zip(("value", "value2"), effect.columns, strict=False))
    curve, title = effect.curve, f"Effect of {' and '.join(map(short, effect.columns))}"
    if len(names) == 1:
        names["class"] = "Class"
        split = "class" if "class" in curve else None
        ax, cut = _lines(ax, effect, curve, "value", split, names)
        band = f"with {effect.level * 100:g}% intervals" if effect.level else ""
        ax.set_title(style.titled(title, effect.way, band, cut))
        return ax
    parts, cut = _most_moved(curve, "class" if "class" in curve else None, _MOST_PANELS)
    across, split = sorted(names, key=lambda name: not _is_continuous(curve[name]))
    owner, axes = panels(len(parts), ax)
    fewer = ""
    for panel, (label, part) in zip(axes, parts.items(), strict=True):
        if _is_continuous(part[split]):
            _map(panel, effect, part, names)
        else:
            fewer = _lines(panel, effect, part, across, split, names)[1]
        panel.set_title("" if label is None else short(label))
    set_title(owner, style.titled(title, effect.way, cut, fewer))
    return owner


@style.styled
def explanation_plot(result: Explanation, row: Any, top: int, ax: Any) -> Any:
    top, index = Parameter("top", 12, kind=int, low=1).check(top), result.contributions.index
    if row is None and len(index) > 1:
        return _all_rows(result, top, ax)
    found = [0] if row is None else [at for at, label in enumerate(index) if label == row]
    if len(found) != 1:
        raise CircumflexError(
            f"{count(len(found), 'row')} of those explained have the label {row!r}, and the plot "
            f"needs one. Their labels are {listing(list(index), 5)}."
        )
    return _one_row(result, found[0], top, ax)


@style.styled
def importance_plot(result: Importance, top: int, ax: Any) -> Any:
    shown = result.importance.head(Parameter("top", 20, kind=int, low=1).check(top))
    ax = style.named_rows(ax, list(shown.index))
    ax.hlines(range(len(shown)), 0, shown, color=style.colour(0), lw=1)
    ax.plot(shown.to_numpy(), range(len(shown)), "o", color=style.colour(0), ms=6)
    cut = style.top_of(len(shown), len(result.importance), "predictors")
    ax.set_title(style.titled(f"Importance for {short(result.method)}", cut))
    ax.set(xlabel=f"By {result.measure}", ylabel="Predictor")
    return ax


def _is_continuous(values: pd.Series) -> bool:
    return values.dtype.kind in "iufM" and values.nunique() > 2


def _most_moved(curve: pd.DataFrame, by: str | None, most: int) -> tuple[dict[Any, Any], str]:
    """The parts of a curve in their own order, without those that move least if too many."""
    if by is None:
        return {None: curve}, ""
    parts = dict(iter(curve.groupby(by, sort=False, observed=True)))
    kept = sorted(parts, key=lambda label: -np.ptp(parts[label]["prediction"]))[:most]
    cut = style.top_of(len(kept), len(parts), "by their movement")
    return {label: part for label, part in parts.items() if label in kept}, cut


def _lines(
    ax: Any,
    effect: Effect,
    curve: pd.DataFrame,
    across: str,
    split: str | None,
    names: dict[str, str],
) -> tuple[Any, str]:
    parts, cut = _most_moved(curve, split, _MOST_LINES)
    name, measure = short(names[across]), short(effect.measure, _LONGEST_MEASURE)
    if _is_continuous(curve[across]):
        ax = style.one_panel(ax)
        for at, part in enumerate(parts.values()):
            look = {"marker": style.marker(at), "markevery": 1 + len(part) // 10}
            ax.plot(part[across], part["prediction"], color=style.colour(at), **look)
            if effect.level:
                band = {"color": style.colour(at), "alpha": 0.15, "lw": 0}
                ax.fill_between(part[across], part["lower"], part["upper"], **band)
        seen = effect.observed[names[across]].dropna()
        seen = seen[seen.between(curve[across].min(), curve[across].max())]
        seen = seen.iloc[style.sampled(len(seen), _MOST_IN_RUG)[0]]
        rug = {"color": style.FAINT, "alpha": 0.5, "transform": ax.get_xaxis_transform()}
        ax.plot(seen, np.full(len(seen), 0.015), "|", ms=6, **rug)
        _tick(ax.xaxis, curve[across])
        ax.set(xlabel=name, ylabel=measure, ymargin=0.08)
    else:
        if split is None and getattr(curve[across].dtype, "ordered", None) is False:
            parts[None] = curve = curve.sort_values("prediction", ascending=False)
        ax = style.named_rows(ax, [cell(value) for value in curve[across].unique()], 24)
        for at, part in enumerate(parts.values()):
            places = np.arange(len(part), dtype=float)
            if effect.level:
                places += (at - (len(parts) - 1) / 2) * 0.5 / len(parts)
                ax.hlines(places, part["lower"], part["upper"], style.colour(at), lw=1)
            ax.plot(part["prediction"], places, style.marker(at), color=style.colour(at), ms=6)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.set(xlabel=measure, ylabel=name)
    if split is not None:
        style.group_legend(ax, list(map(cell, parts)), names[split])
    return ax, cut


def _map(ax: Any, effect: Effect, curve: pd.DataFrame, names: dict[str, str]) -> None:
    table = curve.pivot(index="value2", columns="value", values="prediction")
    image = ax.pcolormesh(table.columns, table.index, table.to_numpy(), shading="nearest")
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    seen = effect.observed.iloc[style.sampled(len(effect.observed), _MOST_IN_RUG)[0]].dropna()
    ax.plot(
        *(seen[name] for name in effect.columns), "o", ms=2.5, mfc="white", mec=style.INK, mew=0.4
    )
    ax.set(xlabel=short(names["value"]), ylabel=short(names["value2"]))
    _tick(ax.xaxis, curve["value"])
    _tick(ax.yaxis, curve["value2"])
    bar = ax.figure.colorbar(image, ax=ax)
    bar.set_label(short(effect.measure, _LONGEST_MEASURE), parse_math=False)


def _tick(axis: Any, values: pd.Series) -> None:
    if values.dtype.kind == "M":
        style.date_ticks(axis, 3, 7)
    else:
        whole = bool((values == values.round()).all())
        axis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))


def _one_row(result: Explanation, at: int, top: int, ax: Any) -> Any:
    """A waterfall, from the background's mean down to the row's prediction."""
    adds, values = result.contributions.iloc[at], result.values.iloc[at]
    label, whole = short(result.contributions.index[at]), result.prediction.iloc[at]
    if adds.isna().any():
        raise CircumflexError(f"The row {label} got no prediction, so it has no explanation.")
    order = adds[adds != 0].abs().sort_values(ascending=False, kind="stable").index
    names = [f"{short(n, 22)}: {short(cell(values[n]), 18)}" for n in order[:top]]
    steps = adds[order[:top]].tolist()
    if len(order) > top:
        names.append(count(len(order) - top, "other predictor"))
        steps.append(adds[order[top:]].sum())
    base = whole - adds.sum()
    ends, places = base + np.cumsum(steps), np.arange(len(steps))
    ax = style.named_rows(ax, names, 44)
    hues = [style.colour(1 if step > 0 else 0) for step in steps]
    ax.barh(places, steps, 0.62, ends - steps, color=hues)
    for place, step, end in zip(places, steps, ends, strict=True):
        words, spot = f" {'+' if step > 0 else ''}{rounded(step)}", max(end, end - step)
        ax.text(spot, place, words, va="center", size="small", path_effects=[_HALO])
    ax.axvline(base, color=style.FAINT, lw=1, ls="--")
    ax.axvline(whole, color=style.INK, lw=1, zorder=0.9)
    low, high = min(base, *ends, whole), max(base, *ends, whole)
    ax.set_xlim(low - 0.05 * (high - low or 1), high + 0.22 * (high - low or 1))
    ax.xaxis.set_major_locator(MaxNLocator(4))
    way = f"from the background's {rounded(base)}, dashed"
    ax.set_title(style.titled(f"Row {label} is predicted {rounded(whole)}", way))
    ax.set(xlabel=short(result.measure_of([at]), _LONGEST_MEASURE), ylabel="Predictor")
    return ax


def _all_rows(result: Explanation, top: int, ax: Any) -> Any:
    """A dot for each row and predictor, shaded by the rank of the row's own value."""
    rows, sample = style.sampled(len(result.contributions), _MOST_DOTS)
    order = result.contributions.abs().mean().sort_values(ascending=False, kind="stable").index
    ax, rng = style.named_rows(ax, list(order[:top])), np.random.default_rng(0)
    shaded = None
    for place, name in enumerate(order[:top]):
        adds, values = result.contributions[name].iloc[rows], result.values[name].iloc[rows]
        heights, ranks = place + rng.uniform(-0.28, 0.28, len(rows)), _ranks(values)
        plain = np.isnan(ranks)
        ax.scatter(adds[plain], heights[plain], 12, style.FAINT, lw=0)
        if not plain.all():
            look = {"cmap": _SHADES, "vmin": 0, "vmax": 1.12, "lw": 0}
            shaded = ax.scatter(adds[~plain], heights[~plain], 12, ranks[~plain], **look)
    if shaded is not None:
        bar = ax.figure.colorbar(shaded, ax=ax, label="Its value; grey for labels", aspect=30)
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.ax.set_ylim(0, 1)
    ax.axvline(0, color=style.FAINT, lw=1)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    cut = style.top_of(min(top, len(order)), len(order), "predictors")
    heading = f"Contributions in {count(len(result.contributions), 'row')}"
    ax.set_title(style.titled(heading, cut, sample))
    measure = short(result.measure_of(slice(None)), _LONGEST_MEASURE)
    ax.set(xlabel=f"Added to {measure}", ylabel="Predictor")
    return ax


def _ranks(values: pd.Series) -> Any:
    """From 0 to 1, or NaN for a missing value and for labels that have no order."""
    if values.dtype.kind not in "biufMm" and not getattr(values.dtype, "ordered", False):
        return np.full(len(values), np.nan)
    ranks = values.rank().to_numpy(np.float64, na_value=np.nan)
    low, high = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    return (ranks - low) / (high - low) if high > low else 0 * ranks + 0.5
