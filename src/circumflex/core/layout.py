"""The layout of every printed table and paragraph, and the spelling of each kind of figure."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circumflex.core.errors import worded

WIDTH = 100

_LABEL_WIDTH = 23
_LEAST_P_VALUE = 2.2e-16


@dataclass(frozen=True)
class Table:
    """Formatted cells by their heading, for a printout or a page.

    `marked` is the chosen row. Rows that are `named` start with a name, and others with a figure.
    """

    columns: dict[str, list[str]]
    marked: int | None = None
    named: bool = True

    @classmethod
    def of_rows(cls, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
        return cls({name: [row[at] for row in rows] for at, name in enumerate(headings)})

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    def __str__(self) -> str:
        """With a margin, in which a star marks the chosen row."""
        (heading, first), *others = self.columns.items()
        if not self.named:
            heading, *first = right_aligned([heading, *first])
        starred = [f"{'*' if at == self.marked else ' '} {cell}" for at, cell in enumerate(first)]
        return grid([(f"  {heading}", starred), *others])


def grid(columns: Iterable[tuple[str, Sequence[str]]], between: str = "  ") -> str:
    """Columns, each a heading and its cells. Those that pass the width are continued below.

    The first names the rows, and is aligned to the left. Without any heading, there is no line
    for them.
    """
    texts = [[heading, *cells] for heading, cells in columns]
    if not any(column[0] for column in texts):
        texts = [column[1:] for column in texts]
    width = max(map(len, texts[0]), default=0)
    margin = [name.ljust(width) for name in texts[0]]
    blocks = [margin]
    for column in map(right_aligned, texts[1:]):
        if blocks[-1] != margin and len(blocks[-1][0] + between + column[0]) > WIDTH:
            blocks.append(margin)
        blocks[-1] = [line + between + cell for line, cell in zip(blocks[-1], column, strict=True)]
    return paragraphs(*("\n".join(line.rstrip() for line in block) for block in blocks))


def right_aligned(cells: Sequence[str]) -> list[str]:
    width = max(map(len, cells), default=0)
    return [cell.rjust(width) for cell in cells]


def labelled(pairs: Iterable[tuple[str, str]]) -> str:
    """Labels and values on the two sides of a colon, as caret prints statistics."""
    return "\n".join(f"{label:>{_LABEL_WIDTH}} : {value}" for label, value in pairs)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(worded(part) for part in parts if part)


def wrapped(lines: Iterable[str], first: str = "") -> str:
    """Each line within the width, starting with `first` and continued under an indent."""
    wrapper = textwrap.TextWrapper(
        WIDTH, first, " " * max(len(first), 2), break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(worded(line)) for line in lines if line)


def short(label: Any, most: int = 32) -> str:
    """A user's text on one line, cut to at `most` so many characters."""
    text = " ".join(str(label).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def share(value: Any) -> str:
    """A statistic on the scale of 0 to 1."""
    return "NA" if math.isnan(value) else f"{value:z.4f}"


def number(value: float, digits: int = 5) -> str:
    """A figure in a table: so many significant `digits`, or all of those before the point."""
    if math.isnan(value):
        return "NA"
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return f"{value:.0f}" if is_whole else f"{value:z.{digits}g}"


def figures(values: Sequence[float]) -> list[str]:
    """Scores with their decimal points in line: four digits of the largest, or four decimals."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    if largest >= 1e9 or 0 < largest < 1e-4:
        return ["NA" if math.isnan(value) else f"{value:.3e}" for value in values]
    magnitude = math.floor(math.log10(largest)) if largest else 0
    decimals = max(2 - magnitude, 4) if magnitude < 1 else max(5 - magnitude, 0)
    return ["NA" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]


def score(value: float) -> str:
    return figures([value])[0]


def setting(value: Any) -> str:
    """A parameter's value."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def rounded(value: float, digits: int = 3) -> str:
    """A figure within a sentence. Thousands are marked from 10,000, so that a year stays a year."""
    if not math.isfinite(value) or not 1e-4 <= abs(value) < 1e15:
        return "NA" if math.isnan(value) else f"{value:z.{digits}g}"
    if abs(value) < 10 ** (digits - 1):
        return f"{value:#.{digits}g}".rstrip(".")
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"


def span(low: float, high: float) -> str:
    """An interval, or nothing where there is none."""
    return f"{rounded(low)} to {rounded(high)}" if low <= high else ""


def cell(value: Any) -> str:
    """One of the user's own values."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if not isinstance(value, float):
        return str(value)
    return f"{value:z.4g}" if abs(value) < 1000 else rounded(value)


def p_value(value: float, digits: int = 4) -> str:
    """As R prints one, which gives a bound for those that are lost in rounding."""
    if value < _LEAST_P_VALUE:
        return f"< {_LEAST_P_VALUE}" if digits > 3 else f"<{_LEAST_P_VALUE:.0e}"
    return number(value, digits)
