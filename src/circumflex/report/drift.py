"""A report's section on drift: each column before and after, with its test."""

from __future__ import annotations

import functools
import math
from itertools import pairwise

import numpy as np

from circumflex.analysis.drift import Change, ColumnDrift, overall
from circumflex.core.arrays import Floats
from circumflex.core.errors import count, listing
from circumflex.core.layout import Table, cell, short
from circumflex.core.privacy import LEAST_ROWS
from circumflex.report import sections
from circumflex.report.plots.drift import drift_plot
from circumflex.report.sections import Section
from circumflex.report.wording import percent
from circumflex.tables.encoding import decode_column

TITLE = "Drift: how the new rows differ"

_MOST_COLUMNS, _MOST_PICTURES, _MOST_BARS = 20, 3, 6
_TERMS = {
    "change": "the share of the rows that have moved",
    "test": "the test of that change, whose p is how often chance alone would give one as large",
    "drifted": "whether the change is both large and more than chance would give",
}


def drift_section(drifts: list[ColumnDrift]) -> tuple[str, Section]:
    """A finding for the first screen, and the section."""
    judged = [(each, overall(each.changes)) for each in drifts]
    judged.sort(key=lambda pair: (not pair[1].counts, -pair[1].size))
    moved = [each for each, change in judged if change.counts]
    finding = "No column has clearly moved since training."
    if moved:
        names = listing([short(each.column.name) for each in moved], 3)
        finding = f"{count(len(moved), 'column')} of {len(drifts):,} moved since training: {names}."
    lead = finding
    if len(drifts) > _MOST_COLUMNS:
        lead += f" These {_MOST_COLUMNS} changed most."
    if moved and all(sides := _before_and_after(moved[0])):
        finding += f" For '{short(moved[0].column.name)}', {sides[0]} has become {sides[1]}."
    rows = [
        (
            each.column.name,
            *_before_and_after(each),
            f"{change.size:.1%}",
            _test(change),
            "yes" if change.counts else "no",
        )
        for each, change in judged[:_MOST_COLUMNS]
    ]
    table = Table.of_rows(("column", "before", "after", *_TERMS), rows)
    lines = [
        f"{short(each.column.name)}: {change.words}." for each, change in judged if change.counts
    ]
    pictures = [
        sections.picture(
            each.column.name,
            "Without drift, each pair of bars would be about equally long.",
            functools.partial(drift_plot, each.column.name, _bars(each)),
        )
        for each in moved[:_MOST_PICTURES]
        if each.column.kind != "text"
    ]
    return finding, Section(TITLE, lead, None, table, _TERMS, pictures, lines=lines[:_MOST_COLUMNS])


def _test(change: Change) -> str:
    if math.isnan(change.p_value):
        return "too small to test"
    return f"{change.test}, p {'< 0.001' if change.p_value < 0.001 else f'= {change.p_value:.3f}'}"


def _before_and_after(drift: ColumnDrift) -> list[str]:
    """A number's mean, or the share of the level that moved most; and the missing values."""
    column, shares, sides = drift.column, drift.shares(), ["", ""]
    if column.kind == "boolean":
        sides = ["" if math.isnan(mean) else f"{percent(mean)} true" for mean in drift.means()]
    elif column.is_numeric:
        sides = ["" if math.isnan(m) else f"mean {_spelled(m, drift)}" for m in drift.means()]
    elif column.is_category and (levels := _levels(drift)):
        level = max(levels, key=lambda label: np.ptp(levels[label]))
        sides = [f"{percent(share)} '{short(level)}'" for share in levels[level]]
    if not shares[:, -1].any():
        return sides
    missing = (f"{percent(share)} missing" for share in shares[:, -1])
    return [", ".join(filter(None, pair)) for pair in zip(sides, missing, strict=True)]


def _levels(drift: ColumnDrift) -> dict[str, Floats]:
    """The shares of those that enough rows have, before or after."""
    shares, sizes = drift.shares().T, (drift.summary.n_rows, len(drift.values))
    pairs = zip(drift.column.levels, shares, strict=False)
    return {
        cell(level): pair for level, pair in pairs if (pair * sizes).round().max() >= LEAST_ROWS
    }


def _bars(drift: ColumnDrift) -> dict[str, Floats]:
    shares, summary = drift.shares().T, drift.summary
    if drift.column.is_category:
        levels = sorted(_levels(drift).items(), key=lambda item: -np.ptp(item[1]))
        bars = dict(levels[:_MOST_BARS])
        bars["(other or new)"] = (1 - shares[-1] - sum(bars.values())).round(9)
    elif drift.column.kind == "boolean":
        means = np.nan_to_num(drift.means())
        bars = {"false": (1 - shares[-1]) * (1 - means), "true": (1 - shares[-1]) * means}
    else:
        bars = _bands(drift, shares[:-2])
        if summary.usual is not None:
            bars = {f"exactly {_spelled(summary.usual, drift)}": shares[-2], **bars}
    bars["(missing)"] = shares[-1]
    return {label: pair for label, pair in bars.items() if pair.any()}


def _bands(drift: ColumnDrift, shares: Floats) -> dict[str, Floats]:
    """The summary's bands, joined into a few. Its outer edges, near the extremes, go unsaid."""
    edges = drift.summary.edges.tolist()
    inner = np.linspace(0, len(edges) - 1, _MOST_BARS).round().astype(int).tolist()
    cuts = {_spelled(edges[at], drift): at for at in inner if 0 < at < len(edges) - 1}
    if not (words := list(cuts)):
        return {"other values": shares.sum(axis=0)}
    labels = [f"up to {words[0]}", *map(" to ".join, pairwise(words)), f"over {words[-1]}"]
    return dict(
        zip(labels, np.add.reduceat(shares, [0, *(at + 1 for at in cuts.values())]), strict=True)
    )


def _spelled(value: float, drift: ColumnDrift) -> str:
    if drift.column.kind != "date":
        return cell(float(value))
    return cell(decode_column(np.array([value]).round(), drift.column).tolist()[0])
