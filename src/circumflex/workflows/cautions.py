"""Predictors that would make a score look better than it is."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import listing

_FEWEST_ROWS = 12
_GLANCE = 200
_NEARLY_ONE = 0.9999


def cautions(data: Dataset, time_name: str | None = None) -> list[str]:
    """A sentence about each kind of suspect predictor in `data`."""
    if len(data) < _FEWEST_ROWS:
        return []
    names, found = np.array(data.names, dtype=object), []
    if (copies := _follow_the_outcome(data)).any():
        found.append(
            f"A copy or a monotone function of the outcome: {listing(names[copies])}. The scores "
            "are too good unless it will be known when you predict."
        )
    if (counters := row_counters(data) & (names != time_name)).any():
        found.append(
            f"Looks like a row counter, and is used as a predictor: {listing(names[counters])}."
        )
    return found


def row_counters(data: Dataset) -> Bools:
    """The columns of whole numbers that rise in every row, or that number the rows off."""
    top = data.x[:_GLANCE]
    plain = np.array([column.kind == "number" for column in data.columns], dtype=bool)
    suspects: Bools = plain & (top == np.round(top)).all(axis=0) & (len(data) >= _FEWEST_ROWS)
    suspects[suspects] = (np.diff(np.sort(top[:, suspects], axis=0), axis=0) > 0).all(axis=0)
    for position in np.flatnonzero(suspects):
        values = data.x[:, position]
        rises = (np.diff(values) > 0).all() and np.median(np.diff(values)) == 1
        suspects[position] = rises or (np.diff(np.sort(values)) == 1).all()
    return suspects


def _follow_the_outcome(data: Dataset) -> Bools:
    """A glance at some rows clears nearly every column. The others are judged on all rows."""
    glance = np.linspace(0, len(data) - 1, min(len(data), _GLANCE)).astype(np.intp)
    order = glance[np.argsort(data.y[glance], kind="stable")]
    steps = np.diff(data.x[order], axis=0)
    if data.outcome.classes:
        suspects = ~(np.abs(steps[np.diff(data.y[order]) == 0]) > 0).any(axis=0)
    else:
        against = np.minimum((steps > 0).sum(axis=0), (steps < 0).sum(axis=0))
        suspects = (against <= 0.2 * (np.abs(steps) > 0).sum(axis=0)) | (data.n_levels > 0)
    for position in np.flatnonzero(suspects).tolist():
        suspects[position] = _follows(data, data.x[:, position], position)
    return np.asarray(suspects, dtype=bool)


def _follows(data: Dataset, x: Floats, position: int) -> bool:
    known = ~np.isnan(x)
    x, y = x[known], data.y[known]
    if len(x) < _FEWEST_ROWS or np.ptp(x) == 0:
        return False
    if data.columns[position].is_category and not data.outcome.classes:
        # Bands of the outcome, under any names, come in unbroken runs when it is sorted.
        top = slice(_GLANCE * 5)
        runs = np.count_nonzero(np.diff(x[top][np.argsort(y[top])])) + 1
        if runs != len(np.unique(x[top])) or runs > len(x[top]) / 4:
            return False
        x = (np.bincount(x.astype(np.intp), y) / np.bincount(x.astype(np.intp)).clip(1))[
            x.astype(np.intp)
        ]
    order = np.argsort(y, kind="stable")
    steps, tied = np.diff(x[order]), np.diff(y[order]) == 0
    # One odd row is a function of the outcome whenever it has the extreme one.
    telling = min((x != x.min()).sum(), (x != x.max()).sum()) >= 3
    if data.outcome.classes:
        return bool(telling and not steps[tied].any())
    if not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all()):
        return bool(telling)
    return bool(abs(pd.Series(x).corr(pd.Series(y), method="spearman")) >= _NEARLY_ONE)
