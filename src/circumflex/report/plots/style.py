"""The look that all plots share. It never changes the user's own settings."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from circumflex.core.arrays import Floats, Ints

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>d"
INK, FAINT = "#222222", "#888888"
MOST_POINTS = 5000
SIZE, SQUARE = (6.4, 4.2), (5.2, 4.8)

_LONGEST_LABEL = 32
_SETTINGS: Any = {
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "figure.titlesize": 11,
    "figure.labelsize": 9.5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4.5,
}
#: Fonts with Chinese, Japanese or Korean, as Linux, Windows and macOS name them.
_EAST_ASIAN = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Noto Sans JP", "Source Han Sans SC"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback", "IPAGothic"),
    *("Microsoft YaHei", "Yu Gothic", "MS Gothic", "SimHei", "Malgun Gothic"),
    *("PingFang SC", "Hiragino Sans", "Hiragino Sans GB", "Arial Unicode MS"),
)
_detached: ContextVar[bool] = ContextVar("detached", default=False)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(draw)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, Axes)]
        theirs = {text.get_text() for ax in given for text in ax.texts}
        with _settings(_SETTINGS | {"font.family": _font_families()}):
            drawn: Any = draw(*args, **kwargs)
            # A name with $ in it is no mathematics.
            for text in drawn.figure.findobj(Text) if not given else drawn.findobj(Text):
                if "$" in text.get_text() and text.get_text() not in theirs:
                    text.set_parse_math(False)
        return cast(Result, drawn)

    return in_style


@contextmanager
def _settings(settings: Any) -> Iterator[None]:
    """Puts back only these. `rc_context` would also undo what a notebook's backend sets when the
    first figure starts it, and the notebook would show no later plot."""
    before = {name: mpl.rcParams[name] for name in settings}
    mpl.rcParams.update(settings)
    try:
        yield
    finally:
        mpl.rcParams.update(before)


def _font_families() -> list[str]:
    """The user's own font, and then those that are installed for the characters that it lacks."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    spare = [name for name in ("DejaVu Sans", *_EAST_ASIAN) if name in installed]
    return [*mpl.rcParams["font.family"], *spare]


@contextmanager
def detached() -> Iterator[None]:
    """Keep the figures made inside away from pyplot, so that no window or notebook shows them."""
    token = _detached.set(True)
    try:
        yield
    finally:
        _detached.reset(token)


def new_figure(size: tuple[float, float]) -> Any:
    if _detached.get():
        return Figure(size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def one_panel(ax: Any, size: tuple[float, float] = SIZE) -> Any:
    return new_figure(size).add_subplot() if ax is None else ax


def named_rows(ax: Any, names: Sequence[Any], longest: int = _LONGEST_LABEL) -> Any:
    """A panel with a row for each name, the first at the top."""
    ax = one_panel(ax, (SIZE[0], max(2.4, 1.3 + 0.27 * len(names))))
    ax.set_yticks(range(len(names)), [short(name, longest) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax


def short(label: Any, most: int = _LONGEST_LABEL) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def marker(position: int) -> str:
    return MARKERS[(position + position // len(COLOURS)) % len(MARKERS)]


def key(position: int, line: Any = "") -> Line2D:
    """A legend's sample for one group."""
    return Line2D([], [], color=colour(position), marker=marker(position), linestyle=line)


def side_legend(owner: Any, handles: Sequence[Any], labels: Sequence[Any], title: Any = "") -> None:
    """A legend to the right of a figure or of one panel, where it hides nothing."""
    place: dict[str, Any] = {"loc": "outside right center", "borderpad": 1.2}
    if not isinstance(owner, Figure):
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    owner.legend(handles, list(map(short, labels)), title=short(title), alignment="left", **place)


def sampled(n_rows: int, most: int = MOST_POINTS) -> tuple[Ints, str]:
    """The rows to draw, and the words that say so where they are not all."""
    if n_rows <= most:
        return np.arange(n_rows), ""
    rows = np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))
    return rows, f"a sample of {most:,} of {n_rows:,} rows"


def unstacked(points: Floats) -> tuple[Floats, str]:
    """Points in a plane, those on one spot moved apart, and the words that say so."""
    if points.shape[1] != 2:
        return points, ""
    _, spot, sizes = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    stacked = sizes[spot.ravel()] > 1
    if not stacked.any():
        return points, ""
    reach = 0.012 * np.nan_to_num(np.fmax.reduce(points) - np.fmin.reduce(points))
    shifts = np.random.default_rng(0).uniform(-reach, reach, points.shape)
    return points + shifts * stacked[:, None], "equal rows moved apart"


def titled(title: str, *remarks: str) -> str:
    said = textwrap.fill("; ".join(filter(None, remarks)), 62)
    return f"{title}\n({said})" if said else title


def top_of(shown: int, total: int, noun: str, which: str = "top") -> str:
    return f"the {which} {shown:,} of {total:,} {noun}" if shown < total else ""
