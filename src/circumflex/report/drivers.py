"""What a report says of the columns that drive a model: the shapes of their effects, and ratios."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circumflex.analysis.shapes import Stretch
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.layout import Table, cell, rounded, short, span
from circumflex.report.overview import Panel, Standing
from circumflex.report.sections import Section, Sections
from circumflex.report.wording import measure, percent
from circumflex.results.coefficients import linear_part
from circumflex.results.drivers import (
    HazardRatio,
    Pattern,
    best_tally,
    clear_pattern,
    find_drivers,
    hazard_ratios,
)
from circumflex.results.effects import Effect
from circumflex.results.record import Record

_NOT_CAUSES = "These are patterns that the model uses, and need not be causes."
_MOST_RATIOS = 5


def drivers(model: Sections, new: Any) -> tuple[Panel, Section | None]:
    """A sentence for each strong column whose pattern is clear, and the section of their plots."""
    panel, record = Panel("drivers", "What drives it?"), model.record
    try:
        found = find_drivers(model.fit, new)
    except CircumflexError as error:
        return replace(panel, lines=[str(error)]), None
    if not found.effects:
        nothing = "No column moves its predictions in the rows that were tried."
        return replace(panel, lines=[nothing]), None
    effects = {
        name: model.discretion.effect(e and replace(e, measure=measure(record) or e.measure))
        for name, e in found.effects.items()
    }
    section = model.drivers(replace(found, effects=effects))
    if model.fit.performance and not Standing.in_training(model.fit).beats_no_model:
        nothing = "No column is named, since the model has not clearly beaten having none."
        return replace(panel, lines=[nothing]), section
    tally, named, unclear, unshown = best_tally(record), {}, [], []
    for name, effect in effects.items():
        if effect is None:
            unshown.append(short(name))
        elif sentence := _sentence(clear_pattern(record, effect, tally), effect, record):
            named[name] = sentence
        else:
            unclear.append(short(name))
    lines = []
    if unclear:
        lines.append(
            f"It leans on {listing(unclear)}, but the pattern there is too unsure to state."
        )
    if unshown:
        lines.append(
            f"It leans on {listing(unshown)}. Free text, or values that few rows share, have no "
            "pattern to show."
        )
    note = f"The strongest comes first. {_NOT_CAUSES}" if named else ""
    pairs = [(short(name), sentence) for name, sentence in named.items()]
    return replace(panel, named=pairs, lines=lines, note=note), section


def ratios(model: Sections) -> Panel | None:
    """The hazard ratios of a model that has any."""
    found = [r for r in hazard_ratios(model.record) if r.column.name not in model.discretion.terms]
    if not (shown := found[:_MOST_RATIOS]):
        return None
    kind = linear_part(model.record.shipped)[0].equations()[0].ratio or "ratio"
    columns = {
        "a row with": [_contrast(ratio, model.record) for ratio in shown],
        kind: [rounded(ratio.estimate) for ratio in shown],
    }
    note = (
        "A ratio of 2 means that the event comes at twice the rate, and 0.5 at half the rate, with "
        "the other columns alike."
    )
    if any(ratio.lower <= ratio.upper for ratio in shown):
        columns["likely range"] = [span(ratio.lower, ratio.upper) for ratio in shown]
        note += " Where the range takes in 1, there may be no effect."
    if len(found) > len(shown):
        note += f" These are the strongest {len(shown)} of {len(found):,}."
    given = {name for ratio in found for name in ratio.column.sources}
    if others := [short(name) for name in model.fit.predictors if name not in given]:
        note += f" There is no single ratio for {listing(others, 3)}."
    return Panel("ratios", "What changes the rate?", table=Table(columns), note=note)


def _contrast(ratio: HazardRatio, record: Record) -> str:
    (source,) = (c for c in record.schema.columns if c.name in ratio.column.sources)
    name = short(source.name)
    if ratio.step is not None:
        step = f"{ratio.step:,.10g}"
        return f"{name} {step} days later" if source.kind == "date" else f"{name} higher by {step}"
    if source.is_numeric:
        return f"{name} true, not false" if source.kind == "boolean" else f"{name} 1, not 0"
    titles = {f"{source.name}: {level}": level for level in source.levels}
    others = set(titles) - {column.title for column in record.predictor.design}
    if ratio.column.title not in titles or len(others) != 1:
        return short(ratio.column.title, 48)
    return f"{name} '{short(titles[ratio.column.title])}', not '{short(titles[others.pop()])}'"


def _spelled(points: pd.Series, seen: pd.Series) -> list[str]:
    """With no more decimals than the column has, or than tell the points apart."""
    if points.dtype.kind == "f":
        is_whole = not (seen.dropna() % 1).any()
        points = points.round(0 if is_whole else max(math.ceil(math.log10(30 / np.ptp(points))), 0))
        return [f"{point:z,.12g}" if abs(point) >= 10_000 else f"{point:z.12g}" for point in points]
    if points.dtype.kind == "M" and (points.max() - points.min()).days > 30:
        return [f"{point:%Y-%m-%d}" for point in points]
    return [short(cell(point), 24) for point in points]


def _sentence(pattern: Pattern | None, effect: Effect, record: Record) -> str:
    """Empty where there is no pattern, or none that its figures would show."""
    if pattern is None:
        return ""
    chance, heights = measure(record, pattern.label), pattern.curve["prediction"].to_numpy()
    digits = max(math.ceil(math.log10(10 * np.abs(heights).max() / np.ptp(heights))), 3)
    spell: Callable[[float], str] = percent if chance else partial(rounded, digits=digits)
    if spell(heights.min()) == spell(heights.max()):
        return ""
    values = _spelled(pattern.curve["value"], effect.observed.iloc[:, 0])
    subject, last = chance or short(effect.measure, 48), len(values) - 1
    first, *others = pattern.stretches

    def point(at: int) -> str:
        # Two bare numbers side by side are hard to tell apart.
        where = f"at {values[at]}"
        return f"{spell(heights[at])} {where if chance else f'({where})'}"

    if pattern.of_levels:
        low, high = (f"{spell(heights[at])} for '{values[at]}'" for at in (first.start, first.end))
        is_whole = len(values) == effect.curve["value"].nunique()
        lead = "It" if is_whole else "Among its common levels, it"
        return f"{lead} takes {subject} from a low of {low} to a high of {high}."
    more = "later" if pattern.curve["value"].dtype.kind == "M" else "higher"
    if not others and (first.start, first.end) == (0, last):
        return (
            f"The {more} it is, the {'higher' if heights[-1] > heights[0] else 'lower'} {subject}: "
            f"from {point(0)} to {point(-1)}."
        )

    def clause(now: Stretch, before: Stretch | None) -> str:
        start, end = values[now.start], values[now.end]
        joins = before is not None and before.end == now.start
        if now.kind == "flat":
            if joins and now.end == last:
                return "levels off"
            level = f"near {spell(heights[now.start : now.end + 1].mean())}"
            reach = f"up to {end}" if joins or not now.start else f"from {start} to {end}"
            return f"is flat {level} {reach}"
        origin = "" if joins else f" from {point(now.start)}"
        pace = ""
        if before is not None and joins and before.kind == now.kind:
            pace = " faster" if pattern.slope(now) > pattern.slope(before) else " more slowly"
        return f"{now.kind}s{pace}{origin} to {point(now.end)}"

    *early, final = map(clause, pattern.stretches, [None, *pattern.stretches])
    clauses = f"{', '.join(early)}, and then {final}" if early else final
    return f"As it gets {more}, {subject} {clauses}."
