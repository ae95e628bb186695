"""A column's spread in training, beside that in new rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from circumflex.core.arrays import Floats
from circumflex.core.layout import short
from circumflex.report.plots import style


@style.styled
def drift_plot(name: str, shares: dict[str, Floats]) -> Any:
    """`shares` has each level's or band's share of the rows, before and after."""
    ax, places = style.named_rows(None, list(shares), 26), np.arange(len(shares))
    ax.figure.set_figheight(1.7 + 0.32 * len(shares))
    before, after = np.transpose(list(shares.values()))
    ax.barh(places - 0.19, before, 0.36, color=style.FAINT, label="In training")
    ax.barh(places + 0.19, after, 0.36, color=style.colour(0), label="In the new rows")
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.figure.legend(loc="outside lower center", ncols=2)
    ax.set(title=f"{short(name)}, before and after", xlabel="Share of the rows")
    return ax
