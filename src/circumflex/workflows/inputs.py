"""The two ways to call `train`, a formula with a table or x with y, as one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from circumflex.core.errors import CircumflexError, listing, unknown
from circumflex.formula.formula import Formula, read_formula
from circumflex.formula.outcome import OutcomeTerm
from circumflex.tables.encoding import aligned, as_frame, is_identifier


@dataclass(frozen=True)
class Inputs:
    """`labelled` says that the table's index is the user's own, so that others must match it."""

    frame: pd.DataFrame
    formula: Formula
    term: OutcomeTerm
    outcome: pd.Series
    labelled: bool
    notes: list[str] = field(default_factory=list)

    def beside(self, given: Any, what: str) -> pd.Series | None:
        """Weights, groups or times: a column's name, or a value for each row."""
        if given is None:
            return None
        if not isinstance(given, str):
            return aligned(given, what, self.frame, self.labelled)
        if given not in self.frame:
            raise unknown("column", given, self.frame.columns, f"for {what}=")
        return self.frame[given]


def read_inputs(first: Any, second: Any, reserved: Collection[str]) -> Inputs:
    """`reserved` names the columns that serve another purpose, and so are not in `.`."""
    if first is None or second is None:
        raise CircumflexError(
            "Give a formula and a table, as in train('price ~ .', data), or x and y."
        )
    if isinstance(first, str):
        return _from_formula(first, second, reserved)
    if isinstance(second, str) and "~" in second and second not in as_frame(first):
        return _from_formula(second, first, reserved)
    return _from_x_and_y(first, second, reserved)


def _from_formula(text: str, table: Any, reserved: Collection[str]) -> Inputs:
    frame = _filled_frame(table, "The data")
    names = list(frame.columns)
    if "~" not in text and text in names:
        return _from_x_and_y(table, text, reserved)
    formula = read_formula(text, names, not_in_dot=reserved)
    if formula.outcome is None:
        raise CircumflexError(f"The formula has no outcome. Name one before the ~: 'y {text}'.")
    term = formula.outcome
    identifiers = _identifiers(frame, formula.sources) if formula.uses_dot else []
    if identifiers:
        formula = read_formula(text, names, not_in_dot={*reserved, *identifiers})
        identifiers = [name for name in identifiers if name not in formula.sources]
    labelled = isinstance(table, pd.DataFrame)
    return Inputs(frame, formula, term, term.evaluate(frame), labelled, _left_out(identifiers))


def _from_x_and_y(x: Any, y: Any, reserved: Collection[str]) -> Inputs:
    frame, labelled = _filled_frame(x, "x"), isinstance(x, pd.DataFrame | pd.Series)
    if isinstance(y, str):
        if y not in frame:
            raise unknown("column", y, frame.columns, "for the outcome")
        outcome, name, reserved = frame[y], y, {*reserved, y}
    else:
        outcome = aligned(y, "y", frame, labelled)
        name = "y" if outcome.name is None else str(outcome.name)
    identifiers = _identifiers(frame, [name for name in frame.columns if name not in reserved])
    unused = {*reserved, *identifiers}
    formula = Formula.of_columns([each for each in frame.columns if each not in unused], name)
    term = OutcomeTerm.of_column(name)
    return Inputs(frame, formula, term, outcome, labelled, _left_out(identifiers))


def _filled_frame(table: Any, what: str) -> pd.DataFrame:
    frame = as_frame(table, what)
    if frame.empty:
        lack = "columns" if len(frame) else "rows"
        raise CircumflexError(f"{what} is empty: it has no {lack}. Give a table with some.")
    return frame


def _identifiers(frame: pd.DataFrame, names: list[str]) -> list[str]:
    kinds = dict(zip(frame.columns, frame.dtypes, strict=True))
    return [name for name in names if kinds[name].kind in "OU" and is_identifier(frame[name])]


def _left_out(identifiers: list[str]) -> list[str]:
    if not identifiers:
        return []
    return [
        f"Left out as a row identifier (text that differs in every row): {listing(identifiers)}."
    ]
