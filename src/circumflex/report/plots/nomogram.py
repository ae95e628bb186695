"""A nomogram, laid out as Harrell's in R's rms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from circumflex.core.arguments import Values
from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, either, keyword
from circumflex.core.layout import short
from circumflex.outcomes.survival import TIMES_TO_EVENT
from circumflex.report.plots import style
from circumflex.results.additive import (
    AdditiveModel,
    Part,
    multiples,
    round_ratios,
    round_step,
    round_steps,
)
from circumflex.results.equation import PlainModel, advising
from circumflex.results.trained import TrainedModel, record_of

#: In the order in which they get room for a label.
_RISKS = (0.5, 0.1, 0.9, 0.01, 0.99, 0.3, 0.7, 0.05, 0.95, 0.2, 0.8, 0.4, 0.6, 0.02, 0.001, 0.999)
_MOST_LINES, _MOST_LEVELS = 60, 30
_N_STEPS = 2001
#: The width in inches, and the rest in typographic points.
_WIDTH, _FONT, _TICK, _TIER, _SPACE = 8.5, 8.0, 3.0, 10.0, 5.0


@dataclass(frozen=True)
class _Line:
    """An axis between two `ends`, on the scale of the points, with a label at each of `places`.

    A number whose label has no room is left out. A level's moves to another tier.
    """

    name: str
    ends: tuple[float, float]
    places: Sequence[float]
    labels: Sequence[str]
    colour: str = style.INK
    are_levels: bool = False


@style.styled
def nomogram(
    fit: TrainedModel,
    times: float | Values | None = None,
    *,
    values: Mapping[str, Values] | None = None,
    ax: Any = None,
) -> Any:
    """Read each predictor's points on the top axis, add them, and read the risk below the total.

    A curve that turns has a line for each stretch in which it rises or falls.

    Args:
        fit: A model whose risk rises with a sum over single columns.
        times: For a time to an event, when to give the risk; by default the `eval_times`.
        values: For some columns, the values to mark. Their axes span these. By default an axis
            leaves out the rarest values at each end.
        ax: The axes to draw in.

    >>> import circumflex as cx
    >>> fit = cx.train("Surv(rfstime, status) ~ nodes + age", cx.load_dataset("gbsg"), "coxph")
    >>> [label.get_text() for label in cx.nomogram(fit, 1825).get_yticklabels()]
    ['Points', 'nodes', 'age', 'Total points', 'Risk by 1825']
    """
    outcome = record_of(fit, "nomogram").schema.outcome
    if times is not None:
        subject = f"{keyword('times')} is for a time to an event"
        outcome.require(TIMES_TO_EVENT, subject, "Leave it out.")
    with advising(fit, "be a nomogram"):
        whole = AdditiveModel.of(PlainModel.of(fit, times))
    given = whole.given(values, "values")
    if any(len(marks) < 2 for marks in given.values()):
        raise CircumflexError(f"{keyword('values')} needs at least two for a column: its ends.")
    lines = _lines(whole, given)
    if len(lines) > _MOST_LINES:
        raise CircumflexError(
            f"This nomogram would have {len(lines)} axes, and the limit is {_MOST_LINES}. Train on "
            f"fewer predictors, give fewer {keyword('times')}, or see "
            f"{either('score_card()', 'the score-card command')}."
        )
    return _draw(lines, ax)


def _lines(whole: AdditiveModel, given: dict[str, Floats]) -> list[_Line]:
    marks, adds = {}, {}
    for name, part in whole.parts.items():
        if name in given or (steps := part.steps) is None:
            marks[name] = given[name] if name in given else _marks(part)
            grid = np.union1d(np.linspace(marks[name][0], marks[name][-1], _N_STEPS), marks[name])
            steps = pd.Series(part.at(grid), grid).dropna()
        adds[name] = steps
    unit = max(map(np.ptp, adds.values())) / 100 or 1.0
    lines = [_even_line("Points", np.arange(0, 101, 10.0), 1)]
    for name, part in whole.parts.items():
        points = (adds[name] - adds[name].min()) / unit
        lines += _stretches(part, marks[name], points) if name in marks else [_levels(name, points)]
    highest = max(sum(map(np.ptp, adds.values())) / unit, 100)
    step = round_step(highest / 14)
    totals = np.arange(np.ceil(highest / step - 1e-9) + 1) * step
    lines.append(_even_line("Total points", totals, 100 / totals[-1]))
    places = np.linspace(0, 100, _N_STEPS)
    least = whole.constant + sum(each.min() for each in adds.values())
    risks = whole.risks(least + unit * places * totals[-1] / 100)
    for (name, stratum), each in risks.items():
        title = ", ".join(filter(None, [name, stratum]))
        lines.append(_risk_line(title, places, each, whole.gives_probabilities))
    return lines


def _even_line(name: str, marks: Floats, scale: float) -> _Line:
    return _Line(name, (0, 100), (marks * scale).tolist(), [f"{mark:g}" for mark in marks])


def _marks(part: Part) -> Floats:
    """Round values that span the usual range, as far as the model can take them."""
    low, high = part.usual[0], part.usual[-1]
    step = max(round_step((high - low) / 12), 1 if part.column.held_as == "integer" else 0)
    marks = multiples(np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step, step)
    changes = np.abs(np.diff(part.at(marks)))
    if marks[0] == 0 and not changes[0] < 2 * changes[1:].max(initial=0):
        # A curve such as the logarithm does much between zero and the first step.
        least = max(low or step / 100, 1 if part.column.held_as == "integer" else 0)
        marks = np.union1d(round_ratios(least, step), marks[1:] if low else marks)
    return np.asarray(marks[np.isfinite(part.at(marks))])


def _levels(name: str, points: pd.Series) -> _Line:
    if len(points) > _MOST_LEVELS:
        raise CircumflexError(
            f"'{name}' has {len(points)} levels, and an axis holds {_MOST_LEVELS}. Merge some, or "
            f"see {either('score_card()', 'the score-card command')}."
        )
    return _Line(name, (0, points.max()), list(points), list(points.index), style.colour(0), True)


def _stretches(part: Part, marks: Floats, curve: pd.Series) -> list[_Line]:
    """A line for each run of values over which the points rise, or fall."""
    name, blue = part.column.name, style.colour(0)
    grid, points = curve.index.to_numpy(), curve.to_numpy()
    moving = np.flatnonzero(np.abs(np.diff(points)) > 1e-9)
    turns = moving[1:][np.diff(np.sign(np.diff(points)[moving])) != 0]
    step = round_step(np.diff(marks).min(initial=np.ptp(grid) or 1) / 10)
    lines = []
    for first, last in pairwise([0, *turns.tolist(), len(grid) - 1]):
        ends, inner = grid[[first, last]], marks[(marks > grid[first]) & (marks < grid[last])]
        # A stretch's ends get room first.
        shown = [*np.where(np.isin(ends, marks), ends, multiples(ends, step)), *inner]
        places = np.interp([*ends, *inner], grid, points).tolist()
        title = f"{short(name, 24)}, {' to '.join(part.spelled(shown[:2]))}" if len(turns) else name
        lines.append(_Line(title, (places[0], places[1]), places, part.spelled(shown), blue))
    return lines


def _risk_line(name: str, places: Floats, risks: Floats, are_probabilities: bool) -> _Line:
    low, high = risks[0], risks[-1]
    marks = [risk for risk in _RISKS if low <= risk <= high] if are_probabilities else []
    if len(marks) < 4:
        found = round_ratios(low, high) if 0 < 10 * low < high else round_steps(low, high, 10)
        marks = found[found >= low].tolist()
    at = np.interp(marks, risks, places).tolist()
    labels = [f"{100 * mark:.4g}%" if are_probabilities else f"{mark:zg}" for mark in marks]
    ends = (min(at), max(at)) if len(at) > 1 else (0, 100)
    return _Line(name, ends, at, labels, style.colour(1))


def _draw(lines: list[_Line], ax: Any) -> Any:
    """The vertical scale is in typographic points, and runs downwards."""
    names, is_new = [short(line.name, 40) for line in lines], ax is None
    if is_new:
        ax = style.one_panel(None, (_WIDTH, 4))
    whole = 72 * ax.figure.get_figwidth() * (0.96 if is_new else ax.get_position().width)
    length = max(whole - 1.2 * max(map(_width, names)) - 70, 100)
    y, heights = 0.0, []
    for line in lines:
        labels = _placed(line, length / 100)
        tiers = [tier for _, _, tier in labels]
        y += _TIER * (max(tiers, default=0) // 2 + 1) + _SPACE * (
            3 if line.name == "Total points" else 1
        )
        heights.append(y)
        ax.plot(line.ends, [y, y], color=line.colour, lw=1.1, solid_capstyle="projecting")
        for place, label, tier in labels:
            reach = (_TICK + _TIER * (tier // 2)) * (1 if tier % 2 else -1)
            ax.plot([place, place], [y, y + reach], color=line.colour, lw=0.8 if tier < 2 else 0.4)
            side = "top" if tier % 2 else "bottom"
            ax.text(place, y + reach + np.sign(reach), label, size=_FONT, ha="center", va=side)
        y += _TIER * max(((tier + 1) // 2 for tier in tiers), default=0) + 2 * _SPACE
    if is_new:
        ax.figure.set_figheight(y / 72 + 0.2)
    margin = 100 * 35 / length
    ax.set(xlim=(-margin, 100 + margin), ylim=(y, 0), xticks=[], frame_on=False)
    ax.set_yticks(heights, names)
    ax.tick_params(length=0)
    ax.grid(False)
    # Guides from the axis of points, for the eye to follow.
    last = heights[[line.name for line in lines].index("Total points", 1) - 1]
    ax.vlines(range(0, 101, 10), heights[0], last, color="#ececec", lw=0.8, zorder=0)
    return ax


def _placed(line: _Line, scale: float) -> list[tuple[float, str, int]]:
    """Each label that has room, with its place and its tier. Even tiers are above the line."""
    placed: list[tuple[float, str, int]] = []
    for place, label in zip(line.places, (short(each, 20) for each in line.labels), strict=True):
        crowded = {
            tier
            for other, text, tier in placed
            if abs(place - other) * scale < (_width(label) + _width(text)) / 2 + _SPACE
        }
        tier = min(set(range(len(placed) + 1)) - crowded)
        is_end = len(placed) < 2 and place in line.ends
        if line.are_levels or is_end or not tier:
            placed.append((place, label, tier))
    return placed


def _width(text: str) -> float:
    font = FontProperties(size=_FONT)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])
