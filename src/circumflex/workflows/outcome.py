"""Whether the outcome is classes or numbers, and which."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.arrays import Array
from circumflex.core.dataset import Outcome, Problem, Task
from circumflex.core.errors import CircumflexError, count, listing, match_name
from circumflex.core.limits import MAX_CLASSES
from circumflex.formula.outcome import OutcomeTerm
from circumflex.metrics.classes import choose_positive
from circumflex.tables.encoding import describe_column, encode_column

_MOST_AMBIGUOUS = 10
_GLANCE = 1000


def read_outcome(
    values: pd.Series, term: OutcomeTerm, task: Any, positive: Any, able: Collection[Problem]
) -> tuple[Outcome, Array]:
    """The outcome, and each row's number or class position. `able` is what the method does."""
    name = term.label
    column = describe_column(values.rename(name))
    numbers = encode_column(values, column)
    if np.isinf(numbers).any():
        rows = count(int(np.isinf(numbers).sum()), "row")
        raise CircumflexError(f"The outcome '{name}' is infinite in {rows}. Correct those rows.")
    if task is not None:
        task = match_name("task", task, ("classification", "regression"))
    if term.as_classes and task == "regression":
        raise CircumflexError("factor() makes the outcome classes. Leave out it or task=.")
    if task is None:
        labelled = column.is_category or term.as_classes
        task = "classification" if labelled else _infer(numbers, name, able)
    if task == "regression":
        return Outcome(name), _numbers(values, name, column.levels, numbers, positive)
    if column.is_category:
        classes, codes = column.levels, numbers.astype(np.int64)
    else:
        _, first, codes = np.unique(numbers, return_index=True, return_inverse=True)
        _check_count(name, len(first), values)
        classes = tuple(_plain(label) for label in values.iloc[first].tolist())
    _check_count(name, len(classes), values)
    return Outcome(name, classes, choose_positive(classes, positive)), codes


def _infer(numbers: Array, name: str, able: Collection[Problem]) -> Task:
    if set(able) == {"regression"}:
        return "regression"
    if "regression" not in able:
        whole = (numbers == np.round(numbers)).all()
        return "classification" if whole or len(np.unique(numbers)) <= 2 else "regression"
    if len(np.unique(numbers[:_GLANCE])) > _MOST_AMBIGUOUS:
        return "regression"
    distinct = np.unique(numbers)
    if len(distinct) <= 2:
        return "classification"
    whole = (distinct == np.round(distinct)).all()
    if whole and len(distinct) <= _MOST_AMBIGUOUS:
        raise CircumflexError(
            f"The outcome '{name}' has {len(distinct)} whole numbers, which could be classes or "
            f"amounts. Give task='classification' or task='regression', or write factor({name}) "
            "in the formula."
        )
    return "regression"


def _numbers(values: pd.Series, name: str, levels: Any, numbers: Array, positive: Any) -> Array:
    if positive is not None:
        raise CircumflexError("positive= names a class, and this is a regression. Leave it out.")
    if any(isinstance(level, str) for level in levels):
        raise CircumflexError(
            f"Regression needs numbers, and the outcome '{name}' holds labels such as "
            f"{listing(levels, 3)}. Leave out task=, or convert the column."
        )
    if levels:
        numbers = np.array(levels, dtype=np.float64)[numbers.astype(np.intp)]
    if np.ptp(numbers) == 0:
        raise CircumflexError(
            f"The outcome '{name}' is {values.iloc[0]} in every row, so there is nothing to learn."
        )
    return numbers


def _check_count(name: str, n_classes: int, values: pd.Series) -> None:
    if n_classes < 2:
        raise CircumflexError(
            f"The outcome '{name}' has one class only, '{values.iloc[0]}'. Give rows of another."
        )
    if n_classes > MAX_CLASSES or n_classes == len(values) > _MOST_AMBIGUOUS:
        mend = "Give task='regression'" if types.is_numeric_dtype(values) else "Convert it"
        raise CircumflexError(
            f"The outcome '{name}' has {n_classes:,} classes in {count(len(values), 'row')}; the "
            f"limit is {MAX_CLASSES:,}, and some must repeat. {mend} if it holds amounts, or "
            "merge its rare classes."
        )


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)
