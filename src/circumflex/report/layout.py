"""Laying out plain text."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from circumflex.core.errors import worded

WIDTH = 100
_LABEL_WIDTH = 23
_LEAST_P_VALUE = 2.2e-16

Pairs = Iterable[tuple[str, str]]


def grid(stubs: Sequence[str], columns: Sequence[Sequence[str]], gap: str = " ") -> str:
    """Right-aligned `columns` beside `stubs`, continued below where they get too wide."""
    margin = [stub.ljust(max(map(len, stubs))) for stub in stubs]
    blocks = [margin]
    for column in columns:
        width = max(map(len, column))
        if blocks[-1] != margin and len(blocks[-1][0] + gap) + width > WIDTH:
            blocks.append(margin)
        cells = zip(blocks[-1], column, strict=True)
        blocks[-1] = [line + gap + cell.rjust(width) for line, cell in cells]
    return paragraphs(*("\n".join(line.rstrip() for line in block) for block in blocks))


def labelled(pairs: Pairs) -> str:
    return "\n".join(f"{label:>{_LABEL_WIDTH}} : {value}" for label, value in pairs)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(worded(part) for part in parts if part)


def wrapped(lines: Iterable[str], first: str = "") -> str:
    """Each line within the width, starting with `first` and continued under an indent."""
    indent = " " * max(len(first), 2)
    rules: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(
        textwrap.fill(worded(line), WIDTH, initial_indent=first, subsequent_indent=indent, **rules)
        for line in lines
        if line
    )


def share(value: Any) -> str:
    return "NA" if math.isnan(value) else f"{value:z.4f}"


def figure(value: float) -> str:
    return "NA" if math.isnan(value) else f"{value:.7g}"


def figures(values: Sequence[float]) -> list[str]:
    """Scores with their decimal points in line: four digits of the largest, or four decimals."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    if largest >= 1e9 or 0 < largest < 1e-4:
        return ["NA" if math.isnan(value) else f"{value:.3e}" for value in values]
    magnitude = math.floor(math.log10(largest)) if largest else 0
    decimals = max(2 - magnitude, 4) if magnitude < 1 else max(5 - magnitude, 0)
    return ["NA" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]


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


def p_value(value: float) -> str:
    if math.isnan(value):
        return "NA"
    return f"< {_LEAST_P_VALUE}" if value < _LEAST_P_VALUE else f"{value:.4g}"
