"""The two ways to call `train`, a formula with a table or x with y, as one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.errors import CircumflexError, unknown
from circumflex.formula.formula import Formula, read_formula
from circumflex.formula.outcome import OutcomeTerm, aligned_outcome
from circumflex.tables.column_types import describe_column
from circumflex.tables.encoding import encode_column
from circumflex.tables.frames import (
    SparseTable,
    aligned,
    as_frame,
    column_holding,
    column_or_values,
    has_names,
    is_sparse,
    names_of_kind,
)
from circumflex.tables.text import is_identifier


@dataclass(frozen=True)
class UsersTable:
    """The table as it was given. Its index is the user's own if `labelled`, and its column
    names are if `named`.
    """

    frame: pd.DataFrame
    labelled: bool
    named: bool

    def by_name(self, given: Any, what: str) -> Any:
        """Values that are one of the columns, as its name, so that both spellings mean the same."""
        if given is None or given is False or isinstance(given, str) or not self.named:
            return given
        name = column_holding(aligned(given, what, self.frame, self.labelled), self.frame)
        return given if name is None else name


@dataclass(frozen=True)
class Inputs:
    """The user's table, its formula and its outcome.

    `labelled` says that the table's index is the user's own, so that others must match it.
    `identifiers` are the columns that `.` left out for naming the rows.
    """

    frame: pd.DataFrame
    formula: Formula
    term: OutcomeTerm
    outcome: pd.Series | pd.DataFrame
    labelled: bool
    identifiers: list[str]

    def beside(self, given: Any, what: str) -> pd.Series | None:
        """Weights, groups or times: a column's name, or a value for each row."""
        if given is None or given is False:
            return None
        return column_or_values(given, what, self.frame, self.labelled)


def read_table_argument(first: Any, second: Any) -> tuple[UsersTable, Any]:
    """The table among the two arguments, and the other: a formula, a column's name, or y."""
    if first is None or second is None:
        raise CircumflexError(
            "Give a formula and a table, as in train('price ~ .', data), or x and y."
        )
    given, other, what = first, second, "x"
    if isinstance(first, str):
        given, other, what = second, first, "The data"
    frame = SparseTable.of(given) if is_sparse(given) and what == "x" else as_frame(given, what)
    if 0 in frame.shape:
        lack = "columns" if len(frame) else "rows"
        raise CircumflexError(f"{what} is empty: it has no {lack}. Give a table with some.")
    labelled = isinstance(given, pd.DataFrame | pd.Series)
    return UsersTable(frame, labelled, not is_sparse(given) and has_names(given)), other


def read_inputs(
    table: UsersTable, other: Any, reserved: Collection[str], formula_first: bool
) -> Inputs:
    """`reserved` names the columns that serve another purpose, and so are not in `.`."""
    if isinstance(other, str) and other not in table.frame and (formula_first or "~" in other):
        return _from_formula(other, table, reserved)
    return _from_x_and_y(table, other, reserved)


def has_outcome(values: pd.Series | pd.DataFrame, may_be_number: bool = True) -> Bools:
    """The rows in which no part of it is missing. Among numbers held as text, a blank is so."""
    if may_be_number and values.ndim == 1 and values.dtype.kind in "OU":
        column = describe_column(values.rename(str(values.name)))
        if column.kind == "number":
            return np.asarray(~np.isnan(encode_column(values, column)))
    return np.asarray(values.notna().to_numpy().reshape(len(values), -1).all(axis=1))


def _from_formula(text: str, table: UsersTable, reserved: Collection[str]) -> Inputs:
    frame, names = table.frame, table.frame.columns.tolist()
    formula = read_formula(text, names, not_in_dot=reserved)
    if formula.outcome is None:
        raise CircumflexError(f"The formula has no outcome. Name one before the ~: 'y {text}'.")
    term = formula.outcome
    identifiers = _identifiers(frame, formula.sources) if formula.uses_dot else []
    if identifiers:
        formula = read_formula(text, names, not_in_dot={*reserved, *identifiers})
        identifiers = [name for name in identifiers if name not in formula.sources]
    return Inputs(frame, formula, term, term.evaluate(frame), table.labelled, identifiers)


def _from_x_and_y(table: UsersTable, y: Any, reserved: Collection[str]) -> Inputs:
    frame = table.frame
    if isinstance(y, str):
        if y not in frame:
            raise unknown("column", y, frame.columns, "for the outcome")
        outcome, reserved = frame[y], {*reserved, y}
    else:
        outcome = aligned_outcome(y, frame, table.labelled)
    term = OutcomeTerm.of_values(outcome)
    names = [name for name in frame.columns.tolist() if name not in reserved]
    identifiers = _identifiers(frame, names)
    unused = set(identifiers)
    formula = Formula.of_columns([name for name in names if name not in unused], term.label)
    return Inputs(frame, formula, term, outcome, table.labelled, identifiers)


def _identifiers(frame: pd.DataFrame, names: list[str]) -> list[str]:
    if isinstance(frame, SparseTable):
        return []
    worded = names_of_kind(frame, "OU")
    return [name for name in names if name in worded and is_identifier(frame[name])]
