"""What all plots share: their look, panels and groups. It never changes the user's own settings."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar, cast

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import dates, font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.text import Text

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.core.layout import short
from circumflex.core.method import Parameter
from circumflex.core.running import set_within
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import decode_column, encode_column
from circumflex.tables.frames import column_or_values

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>d"
INK, FAINT = "#222222", "#888888"
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
MOST_POINTS = 5000
SIZE, SQUARE = (6.4, 4.2), (5.2, 4.8)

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

_MOST_GROUPS = len(COLOURS)
_MOST_TICKS = 15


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


def detached() -> AbstractContextManager[object]:
    """Keep the figures made inside away from pyplot, so that no window or notebook shows them."""
    return set_within(_detached, True)


def new_figure(size: tuple[float, float]) -> Any:
    if _detached.get():
        return Figure(size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def one_panel(ax: Any, size: tuple[float, float] = SIZE) -> Any:
    return new_figure(size).add_subplot() if ax is None else ax


def named_rows(ax: Any, names: Sequence[Any], longest: int = 32) -> Any:
    """A panel with a row for each name, the first at the top."""
    ax = one_panel(ax, (SIZE[0], max(2.4, 1.3 + 0.27 * len(names))))
    ax.set_yticks(range(len(names)), [short(name, longest) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax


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


def group_legend(owner: Any, labels: Sequence[Any], title: Any = "", line: str = "") -> None:
    """A `side_legend` of groups that were drawn with the colours and markers in order."""
    side_legend(owner, [key(at, line) for at in range(len(labels))], labels, title)


def date_ticks(axis: Any, fewest: int, most: int) -> None:
    locator = dates.AutoDateLocator(minticks=fewest, maxticks=most)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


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


def draw_boxes(ax: Any, samples: list[Any], hues: list[str], orientation: str) -> None:
    parts = ax.boxplot(
        samples,
        positions=range(len(samples)),
        orientation=orientation,
        widths=0.55,
        patch_artist=True,
        manage_ticks=False,
        medianprops={"color": INK},
        flierprops={"markersize": 3, "markeredgecolor": FAINT},
    )
    for box, hue in zip(parts["boxes"], hues, strict=True):
        box.set(facecolor=(hue, 0.3), edgecolor=hue)


@dataclass(frozen=True, eq=False)
class PlotColumn:
    """One column as numbers, with what they mean."""

    column: Column
    values: Floats

    @classmethod
    def of(cls, values: pd.Series) -> PlotColumn:
        column = describe_column(values)
        if column.kind == "boolean":
            column = Column(column.name, "category", (False, True))
        numbers = encode_column(values, column)
        return cls(column, np.where(np.isfinite(numbers), numbers, np.nan))

    @property
    def name(self) -> str:
        return short(self.column.name)

    def placed(self) -> Any:
        """Where to draw each row. A category's rows are spread a little, so that all show."""
        if not self.column.is_category:
            return decode_column(self.values, self.column)
        return self.values + np.random.default_rng(len(self.column.name)).uniform(
            -0.25, 0.25, len(self.values)
        )

    def mark(self, axis: Any) -> None:
        """Write a category's levels along an axis, or tidy its dates."""
        levels = self.column.levels
        if self.column.kind == "date":
            date_ticks(axis, 2, 5)
        elif levels:
            ticks = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
            labels = [short(levels[at], 18) for at in ticks]
            slanted = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 24
            axis.set_ticks(ticks, labels, **(SLANTED if slanted else {}))


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's position in `labels`. With no `name` there is one group, and no legend."""

    name: str
    labels: list[str]
    codes: Ints
    remark: str = ""

    @classmethod
    def single(cls, n_rows: int) -> Groups:
        return cls("", [""], np.zeros(n_rows, dtype=np.int64))

    @classmethod
    def of(cls, variable: PlotColumn, bins: int = 4) -> Groups:
        bins = Parameter("bins", 4, kind=int, low=2, high=_MOST_GROUPS - 1).check(bins)
        known = ~np.isnan(variable.values)
        distinct, found = np.unique(variable.values[known], return_inverse=True)
        if variable.column.is_category or len(distinct) < _MOST_GROUPS:
            labels = [level_key(each) for each in decode_column(distinct, variable.column)]
        else:
            edges = np.unique(np.quantile(variable.values[known], np.linspace(0, 1, bins + 1)))
            if len(edges) <= bins:
                # One value fills several bins, so the distinct values are shared out instead.
                edges = np.quantile(distinct, np.linspace(0, 1, bins + 1), method="nearest")
            found = np.searchsorted(edges[1:-1], variable.values[known])
            dated = variable.column.kind == "date"
            ends = [
                str(e)[:10] if dated else f"{e:.4g}" for e in decode_column(edges, variable.column)
            ]
            labels = [f"{low} to {high}" for low, high in pairwise(ends)]
        codes = np.full(len(known), len(labels))
        codes[known] = found
        if not known.all():
            labels.append("(missing)")
        return cls(variable.name, labels, codes)._few()

    def __iter__(self) -> Iterator[tuple[int, Bools]]:
        return ((number, self.codes == number) for number in range(len(self.labels)))

    def as_variable(self) -> PlotColumn:
        return PlotColumn(
            Column(self.name, "category", tuple(self.labels)), self.codes.astype(float)
        )

    def legend(self, owner: Any) -> None:
        if self.name:
            group_legend(owner, self.labels, self.name)

    def scatter(self, ax: Any, x: Any, y: Any) -> None:
        crowded = len(self.codes) > 800
        look = {"s": 7 if crowded else 16, "alpha": 0.45 if crowded else 0.75, "lw": 0}
        # Drawn one after another, the last group would cover the rest.
        order = np.arange(len(self.codes))
        if len(self.labels) > 1:
            np.random.default_rng(0).shuffle(order)
        codes = self.codes[order]
        markers = [MarkerStyle(marker(number)) for number in range(len(self.labels))]
        shapes = [marker.get_path().transformed(marker.get_transform()) for marker in markers]
        hues = to_rgba_array(COLOURS)[codes]
        dots = ax.scatter(np.asarray(x)[order], np.asarray(y)[order], color=hues, **look)
        dots.set_paths([shapes[code] for code in codes])

    def _few(self) -> Groups:
        if len(self.labels) <= _MOST_GROUPS:
            return self
        kept = np.sort(np.argsort(-np.bincount(self.codes), kind="stable")[: _MOST_GROUPS - 1])
        codes = np.where(np.isin(self.codes, kept), np.searchsorted(kept, self.codes), len(kept))
        remark = top_of(len(kept), len(self.labels), "groups have a colour", "largest")
        return Groups(self.name, [*(self.labels[at] for at in kept), "(others)"], codes, remark)


def column_of(frame: pd.DataFrame, given: Any, what: str) -> pd.Series:
    """A column by its name, or a value for each row."""
    values = column_or_values(given, what, frame, labelled=False)
    return values.rename(what if values.name is None else values.name)


def panels(n_panels: int, ax: Any) -> tuple[Any, list[Any]]:
    """What to return and put a legend on, and the axes to draw in."""
    if n_panels == 1:
        ax = one_panel(ax)
        return ax, [ax]
    if ax is not None:
        raise CircumflexError(f"ax= holds one panel, and this plot has {n_panels}. Leave it out.")
    across = 2 if n_panels == 4 else min(n_panels, 3 if n_panels < 10 else 4)
    down = -(-n_panels // across)
    figure = new_figure((3.0 * across + 1.4, 2.5 * down + 0.6))
    grid = list(figure.subplots(down, across, squeeze=False).flat)
    for spare in grid[n_panels:]:
        spare.remove()
    return figure, grid[:n_panels]


def set_title(owner: Any, title: str) -> None:
    if isinstance(owner, Axes):
        owner.set_title(title)
    else:
        owner.suptitle(title)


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
