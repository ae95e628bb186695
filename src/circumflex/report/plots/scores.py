"""Plots of a classifier's scores: its curves, and its confusion matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from circumflex.core.errors import CircumflexError
from circumflex.metrics.confusion import ConfusionMatrix
from circumflex.metrics.curves import Curve, Lift, PrecisionRecall, Roc
from circumflex.report.plots import style
from circumflex.results.curves import roc

_MOST_CLASSES = 15
_CURVE = "circumflex-curve"


def roc_plot(curves: Any, *, ax: Any = None) -> Any:
    """Several ROC curves on one plot, with their AUCs.

    Give a dict from names to results of `roc` or to trained models, or a comparison.

    >>> import circumflex as cx
    >>> sonar = cx.load_dataset("sonar")
    >>> curves = {v: cx.roc(score=sonar[v], observed=sonar["Class"]) for v in ("V11", "V45")}
    >>> cx.roc_plot(curves).get_ylabel()
    'Sensitivity'
    """
    curves = getattr(curves, "fits", curves)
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
    earlier = [line for line in ax.lines if line.get_gid() == _CURVE]
    look: dict[str, Any] = {"color": style.colour(len(earlier)), "gid": _CURVE}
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
    name = score if label is None else f"{style.short(label)}: {score}"
    (line,) = ax.plot(x.iloc[kept], y.iloc[kept], label=name, **look)
    title = f"{words[0]} for '{style.short(curve.positive)}'"
    ax.set(title=title, xlabel=words[1], ylabel=words[2], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    lines = [*earlier, line]
    ax.legend(lines, [each.get_label() for each in lines], loc=corner)
    return ax


@style.styled
def confusion_plot(matrix: ConfusionMatrix, ax: Any) -> Any:
    whole = matrix.table.to_numpy()
    kept = np.sort(np.argsort(-whole.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    counts, labels = (
        whole[np.ix_(kept, kept)],
        [style.short(c, 20) for c in matrix.table.index[kept]],
    )
    side = max(3.6, 2 + 0.42 * len(kept))
    ax = style.one_panel(ax, (side + 1.2, side))
    shares = 100 * counts / whole.sum(axis=0)[kept].clip(1e-300)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), n in np.ndenumerate(counts):
        hue = "white" if shares[row, column] > 55 else style.INK
        text = f"{n:.4g}" if matrix.weighted else f"{n:,}"
        ax.text(column, row, text, ha="center", va="center", color=hue, size=10 - len(kept) // 4)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(kept)), labels, **(slant if sum(map(len, labels)) > 28 else {}))
    ax.set_yticks(range(len(kept)), labels)
    ax.grid(False)
    cut = style.top_of(len(kept), len(whole), "classes", "largest")
    title = style.titled(f"Accuracy {matrix.overall['Accuracy']:.3f}", cut)
    ax.set(xlabel="Observed", ylabel="Predicted", title=title)
    ax.figure.colorbar(image, ax=ax, label="Per cent of the observed class", ticks=MaxNLocator(4))
    return ax
