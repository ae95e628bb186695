"""Pieces of the linear models' printouts."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import pandas as pd

from circumflex.core.errors import count, either, listing, worded
from circumflex.core.layout import grid, number, p_value, paragraphs
from circumflex.core.outcome import Outcome

INTERCEPT = "(Intercept)"
SHIFTED = (
    "The equation includes a recalibration, or a shift back from sampled rows to the classes' real "
    "shares. Standard errors, tests and deviances would describe the fit before it, so none is "
    "given."
)
RECALIBRATED = (
    "The equation includes a recalibration. Standard errors, tests and likelihoods would describe "
    "the fit before it, so none is given."
)
NO_TESTS_AFTER_SELECTION = (
    "There are no standard errors or p-values: these rows chose the columns, so the usual ones "
    "would overstate the evidence."
)
WEIGHTED = (
    "Standard errors are robust, so the weights' scale does not matter. If the weights count "
    f"repeated rows, use {either('coefficient_table(counts=True)', 'coefficients --counts')}."
)
LOG_COUNTS = "Coefficients are changes in the log of the expected count."
_MOST_ROWS = 100
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))


def remarks(*texts: str | None) -> str:
    """Each text that there is, as a wrapped paragraph."""
    return paragraphs(*(textwrap.fill(worded(t), 88, break_on_hyphens=False) for t in texts if t))


def log_odds_line(outcome: Outcome) -> str:
    event, other = outcome.classes[outcome.positive], outcome.classes[1 - outcome.positive]
    return f"Coefficients are log-odds of '{event}' against '{other}'."


def aliasing(names: Sequence[str], cause: str = "") -> str:
    cause = cause or "constant or a linear combination of earlier columns"
    return f"Aliased, and left out of the fit as {cause}: {listing(names, 20)}."


def clustering(n_groups: int) -> str:
    if n_groups < 2:
        return "The rows are all of one group, so there are no standard errors."
    return (
        f"Standard errors are cluster-robust, over {count(n_groups, 'group')}, and tests have "
        f"{count(n_groups - 1, 'degree')} of freedom."
    )


def pooling(n_tables: int, has_tests: bool) -> str | None:
    if n_tables == 1:
        return None
    how = "pooled by Rubin's rules" if has_tests else "means"
    return f"The figures are {how} over the fits to {n_tables:,} completed tables."


def aligned(labels: Sequence[object], columns: Sequence[tuple[str, Sequence[str]]]) -> str:
    """Labelled rows under headed columns, cut short where there are very many."""
    shown = [("", list(map(str, labels))), *columns]
    text = grid((heading, cells[:_MOST_ROWS]) for heading, cells in shown)
    if len(labels) > _MOST_ROWS:
        text += f"\n... and {count(len(labels) - _MOST_ROWS, 'more term')} in .coefficients"
    return text


def numbers_table(table: pd.DataFrame) -> str:
    return aligned(
        list(table.index),
        [(str(name), [number(value) for value in cells]) for name, cells in table.items()],
    )


def tests_table(table: pd.DataFrame) -> str:
    """Estimates, standard errors, statistics and p-values, with R's stars, and any `fmi`."""
    tests = table.iloc[:, :4]
    estimates, errors, statistics, p_values = tests.to_numpy().T
    cells = [
        [number(value) for value in estimates],
        [number(value, 4) for value in errors],
        [f"{value:.2f}" if abs(value) < 1e6 else number(value, 3) for value in statistics],
        [p_value(value, 3) for value in p_values],
        [next((stars for cut, stars in _STARS if p < cut), "").ljust(3) for p in p_values],
    ]
    legend = ", ".join(f"{stars} p < {cut}" for cut, stars in _STARS)
    columns = list(zip([*tests.columns, ""], cells, strict=True))
    if "fmi" in table:
        columns.append(("df", [f"{value:,.0f}" for value in table["df"]]))
        columns.append(("fmi", [f"{value:.2f}" for value in table["fmi"]]))
        legend += "\nfmi: the fraction of missing information"
    return f"{aligned(list(table.index), columns)}\n---\n{legend}"
