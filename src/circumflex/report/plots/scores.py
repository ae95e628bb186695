"""Plots of a classifier's scores: its curves, calibration, net benefit and confusion matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import Locator, MaxNLocator

from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError, match_name
from circumflex.core.layout import cell, short
from circumflex.metrics.calibration import RATIO, spread_of_risks
from circumflex.metrics.centres import CentreCalibration
from circumflex.metrics.confusion import ConfusionMatrix
from circumflex.metrics.curves import Calibration, Curve, DecisionCurve, Lift, PrecisionRecall, Roc
from circumflex.report.plots import style
from circumflex.report.printouts import BY_CENTRE
from circumflex.results.comparison import Comparison
from circumflex.results.curves import roc

_MOST_CLASSES, _MOST_CENTRES = 15, 40
#: The histogram of risks has at most so many bars, and takes this share of the plot's height.
_MOST_BARS, _BAR_HEIGHT = 50, 0.13

#: They mark our lines, so that a later call can add its own to the plot.
_MODEL, _RULE = "circumflex-model", "circumflex-rule"
#: Half of the bins within this share of the axis cannot be told apart on an even scale.
_CROWDED = 0.12


def roc_plot(curves: Any, *, ax: Any = None) -> Any:
    """Several ROC curves on one plot, with their AUCs.

    Give a dict from names to results of `roc` or to trained models, or a comparison.

    >>> import circumflex as cx
    >>> sonar = cx.load_dataset("sonar")
    >>> curves = {v: cx.roc(score=sonar[v], observed=sonar["Class"]) for v in ("V11", "V45")}
    >>> cx.roc_plot(curves).get_ylabel()
    'Sensitivity'
    """
    if isinstance(curves, Comparison):
        curves = curves.fits
    if not isinstance(curves, Mapping) or not curves:
        raise CircumflexError("roc_plot takes a dict from names to ROC curves or trained models.")
    found = {name: each if isinstance(each, Roc) else roc(each) for name, each in curves.items()}
    if len({each.positive for each in found.values()}) > 1:
        raise CircumflexError("The curves are for different classes. Give each the same positive=.")
    for name, curve in found.items():
        ax = curve_plot(curve, str(name), ax)
    return ax


@style.styled
def curve_plot(curve: Curve, label: str | None, ax: Any) -> Any:
    ax, table = style.one_panel(ax, style.SQUARE), curve.curve
    earlier = _lines_of(ax, _MODEL)
    look: dict[str, Any] = {"color": style.colour(len(earlier)), "gid": _MODEL}
    look["ls"] = ("-", "--", ":")[len(earlier) // 4 % 3]
    chance, corner = [0.0, 1.0], "lower right"
    match curve:
        case Roc():
            x, y, score = 1 - table["specificity"], table["sensitivity"], f"AUC {curve.auc:.3f}"
            words = "ROC curve", "1 - specificity", "Sensitivity"
        case PrecisionRecall():
            table = table.iloc[[0, *range(len(table))]].assign(recall=[0, *table["recall"]])
            x, y, score = table["recall"], table["precision"], f"PR AUC {curve.auc:.3f}"
            words = "Precision and recall", "Recall", "Precision"
            chance, corner, look["drawstyle"] = [curve.prevalence] * 2, "lower left", "steps-pre"
        case Lift():
            x, y = table["tested"], table["found"]
            score = f"{curve.found_at(0.2):.0%} found in the top 20%"
            words = "Lift curve", "Share of rows tested", "Share of events found"
    if not earlier:
        ax.plot([0, 1], chance, color=style.FAINT, lw=0.8, ls="--")
    # A curve has a point per row, and the eye cannot tell this many from all.
    kept = np.unique(np.linspace(0, len(x) - 1, style.MOST_POINTS).astype(int))
    name = score if label is None else f"{short(label)}: {score}"
    ax.plot(x.iloc[kept], y.iloc[kept], label=name, **look)
    title = f"{words[0]} for '{short(curve.positive)}'"
    ax.set(title=title, xlabel=words[1], ylabel=words[2], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _with_legend(ax, corner)


@style.styled
def confusion_plot(matrix: ConfusionMatrix, ax: Any) -> Any:
    whole = matrix.table.to_numpy()
    kept = np.sort(np.argsort(-whole.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    counts = whole[np.ix_(kept, kept)]
    labels = [short(label, 20) for label in matrix.table.index[kept]]
    side = max(3.6, 2 + 0.42 * len(kept))
    ax = style.one_panel(ax, (side + 1.2, side))
    shares = 100 * counts / whole.sum(axis=0)[kept].clip(1e-300)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), n in np.ndenumerate(counts):
        hue = "white" if shares[row, column] > 55 else style.INK
        text = f"{n:.4g}" if matrix.weighted else f"{n:,}"
        ax.text(column, row, text, ha="center", va="center", color=hue, size=10 - len(kept) // 4)
    ax.set_xticks(range(len(kept)), labels, **(style.SLANTED if sum(map(len, labels)) > 28 else {}))
    ax.set_yticks(range(len(kept)), labels)
    ax.grid(False)
    cut = style.top_of(len(kept), len(whole), "classes", "largest")
    title = style.titled(f"Accuracy {matrix.overall['Accuracy']:.3f}", cut)
    ax.set(xlabel="Observed", ylabel="Predicted", title=title)
    ax.figure.colorbar(image, ax=ax, label="Per cent of the observed class", ticks=MaxNLocator(4))
    return ax


@style.styled
def calibration_plot(curve: Calibration, label: str | None, ax: Any) -> Any:
    ax, bins, smooth = style.one_panel(ax, style.SQUARE), curve.curve, curve.smooth
    earlier = _lines_of(ax, _MODEL)
    hue = style.colour(len(earlier))
    # The axes cover the probabilities that occur, which for a rare event are a corner of 0 to 1.
    shown = np.vstack([table[["predicted", "observed"]] for table in (bins, smooth)])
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
    score = ", ".join(
        f"{name} {value:.2f}" for name, value in figures.items() if not np.isnan(value)
    )
    name = score if label is None else f"{short(label)}: {score}"
    look = {"color": hue, "gid": _MODEL, "label": name}
    ax.plot(bins["predicted"], bins["observed"], style.marker(len(earlier)), clip_on=False, **look)
    band = f"a {curve.level * 100:g}% band" if len(smooth) else ""
    bars = "bars count the rows" if _draw_spread(ax, curve, low, high, hue) else ""
    title = f"Calibration for '{short(curve.positive)}'"
    ax.set_title(style.titled(title, "dots are bins", band, bars))
    scale = ", on a square-root scale" if ax.get_xscale() == "function" else ""
    ax.set(xlabel=f"Predicted probability{scale}", ylabel="Observed share")
    ax.set(xlim=(low, high), ylim=(low, high))
    return _with_legend(ax, "upper left")


def _draw_spread(ax: Any, curve: Calibration, low: float, high: float, hue: str) -> bool:
    """A histogram of the risks along the foot of the plot. False if the rows are too few."""
    scale, n_bars = ax.xaxis.get_transform(), int(np.clip(curve.n_rows // 8, 10, _MOST_BARS))
    first, last = scale.transform(np.array([low, high]))
    edges = scale.inverted().transform(np.linspace(first, last, n_bars + 1))
    bars = spread_of_risks(curve.rows.score, edges)
    if not len(bars):
        return False
    left, right = bars["from"].to_numpy(), bars["to"].to_numpy()
    density = bars["rows"].to_numpy() / (scale.transform(right) - scale.transform(left))
    look = {
        "fc": hue,
        "ec": "white",
        "lw": 0.4,
        "alpha": 0.35,
        "transform": ax.get_xaxis_transform(),
    }
    ax.bar(left, _BAR_HEIGHT * density / density.max(), right - left, align="edge", **look)
    return True


@style.styled
def forest_plot(found: CentreCalibration, statistic: str | None, ax: Any) -> Any:
    names = [name for name in found.statistics.index if name != "intercept"]
    if statistic is not None:
        asked = RATIO if statistic == BY_CENTRE[RATIO] else statistic
        names = [match_name("statistic", asked, list(found.statistics.index))]
    elif ax is not None:
        raise CircumflexError("ax= holds one panel. Name a statistic too, such as 'slope'.")
    kept = np.sort(np.argsort(-found.centres["rows"].to_numpy(), kind="stable")[:_MOST_CENTRES])
    labels = [*map(cell, found.centres.index[kept]), "Pooled", "A new one"]
    owner = ax = style.named_rows(ax, labels, 24) if len(names) == 1 else None
    panels = [ax]
    if ax is None:
        owner = style.new_figure((1.2 + 2.6 * len(names), max(2.6, 1.4 + 0.27 * len(labels))))
        panels = list(owner.subplots(1, len(names), sharey=True))
        style.named_rows(panels[0], labels, 24)
    for panel, name in zip(panels, names, strict=True):
        _draw_forest(panel, found, name, kept)
    hollow = "" if found.table.loc[names, "pooled"].all() else "hollow ones are not pooled"
    cut = style.top_of(len(kept), len(found.centres), "subgroups", "largest")
    title = f"'{short(found.positive)}' by {short(found.by)}"
    style.set_title(owner, style.titled(title, f"{found.level * 100:g}% intervals", hollow, cut))
    return owner


def _draw_forest(ax: Any, found: CentreCalibration, name: str, kept: Ints) -> None:
    table, pooled = found.table.loc[name].iloc[kept], found.statistics.loc[name]
    places, hue = np.arange(len(kept)), style.colour(0)
    events = found.centres["events"].to_numpy()[kept]
    ax.hlines(places, table["lower"], table["upper"], color=hue, lw=1)
    faces = [hue if is_pooled else "white" for is_pooled in table["pooled"]]
    sizes = 14 + 50 * events / max(events.max(), 1)
    ax.scatter(table["estimate"], places, sizes, faces, marker="s", edgecolors=hue, zorder=3)
    for place in places[table["estimate"].isna()]:
        look = {"color": style.FAINT, "size": 8, "transform": ax.get_yaxis_transform()}
        ax.text(0.02, place, "no estimate", va="center", **look)
    corners = pooled[["lower", "estimate", "upper", "estimate"]].to_numpy()
    ax.fill(corners, len(kept) + np.array([0, -0.3, 0, 0.3]), color=style.INK, lw=0)
    ax.hlines(len(kept) + 1, pooled["new_lower"], pooled["new_upper"], color=style.INK, lw=2)
    mark = {RATIO: 1, "slope": 1, "intercept": 0}.get(name, 0.5)
    ax.axvline(mark, color=style.FAINT, lw=0.8, ls="--")
    # A small centre's interval would squeeze all the others, so it may run off the edge.
    ends = table[["lower", "upper"]].where(np.isfinite).median()
    shown = np.array([mark, *ends, *table["estimate"][table["pooled"]], pooled["estimate"]])
    low, high = np.nanmin(shown), np.nanmax(shown)
    margin = 0.5 * (high - low) or 1
    left, right = ax.get_xlim()
    ax.set_xlim(max(left, low - margin), min(right, high + margin))
    ax.set_xlabel(BY_CENTRE[name])
    ax.grid(False, axis="y")


@style.styled
def decision_plot(curve: DecisionCurve, label: str | None, ax: Any) -> Any:
    ax, table = style.one_panel(ax), curve.curve.sort_values("threshold")
    models = _lines_of(ax, _MODEL)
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
            ax.plot(cuts, table[rule], lw=1.2, **look, **dotted)
    for name in curve.models:
        words = name if label is None else label if len(curve.models) == 1 else f"{label}: {name}"
        look = {"color": style.colour(len(models)), "gid": _MODEL, "label": short(words)}
        models += ax.plot(cuts, table[name], **look, **dotted)
    ax.set(xlim=(0, right or 1), ylim=(-0.2 * top, top))
    ax.set(title=f"Decision curve for '{short(curve.positive)}'", ylabel="Net benefit")
    ax.set_xlabel("The probability from which you would act")
    return _with_legend(ax, "best")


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


def _lines_of(ax: Any, mark: str) -> list[Any]:
    return [line for line in ax.lines if line.get_gid() == mark]


def _with_legend(ax: Any, corner: str) -> Any:
    lines = [*_lines_of(ax, _MODEL), *_lines_of(ax, _RULE)]
    ax.legend(lines, [line.get_label() for line in lines], loc=corner)
    return ax
