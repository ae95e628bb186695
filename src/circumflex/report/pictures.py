"""Plots for a page. They are SVG, so that the reader's own fonts write the users' text."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl

from circumflex.core.errors import CircumflexError, CircumflexWarning
from circumflex.report.plots import style

#: In inches. At this width a plot's text can still be read on a phone.
_WIDTH = 4.6
#: The least size at which a plot is shown, which makes its usual text 10 pixels.
_PIXELS_PER_INCH = 76
_MOST_SHAPES = 500
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "circumflex"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Picture:
    """`note` says how to read it. Without an `svg`, it says why there is none."""

    caption: str
    note: str
    svg: str = ""
    least_width: int = 0
    tall: bool = False

    @property
    def wide(self) -> bool:
        return self.least_width > round(_WIDTH * _PIXELS_PER_INCH)


def picture(caption: str, note: str, draw: Callable[[], Any]) -> Picture:
    with style.detached(), warnings.catch_warnings(), mpl.rc_context(_SVG):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # The page itself has the cautions about the rows.
        warnings.simplefilter("ignore", CircumflexWarning)
        try:
            drawn = draw()
        except CircumflexError as error:
            return Picture(caption, f"Not drawn. {error}")
        figure, text = drawn.figure, io.StringIO()
        if drawn is not figure and drawn.axison:
            _narrow(drawn)
        for shapes in (each for ax in figure.axes for each in ax.collections):
            shapes.set_rasterized(len(shapes.get_offsets()) > _MOST_SHAPES)
        figure.savefig(text, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    svg = base64.b64encode(_NOT_XML.sub("\ufffd", text.getvalue()).encode()).decode()
    width, height = figure.get_size_inches().tolist()
    return Picture(caption, note, svg, round(width * _PIXELS_PER_INCH), height > 1.4 * width)


def _narrow(ax: Any) -> None:
    """One panel at a phone's width. Its title starts at the edge, to leave it room."""
    figure, title = ax.figure, ax.get_title("left")
    has_rows = ax.yaxis_inverted()
    figure.set_size_inches(_WIDTH, figure.get_figheight() * (1 if has_rows else 0.85))
    ax.set_title("", loc="left")
    figure.suptitle(title, x=0.01, ha="left", size=9.5, parse_math=False)
