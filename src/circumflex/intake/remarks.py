"""What the printout says about how the table was read."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, listing
from circumflex.intake.inputs import Inputs
from circumflex.resampling.schemes import time_column
from circumflex.resampling.splits import Resamples
from circumflex.tables.frames import SparseTable, names_of_kind
from circumflex.tables.text import look_like_numbers

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EXACT_IN_A_FLOAT = 2**53
_MOST_KINDS_OF_END = 10


def on_rows_left_out(answered: Bools, kept: Bools) -> list[str]:
    causes = {"no outcome": ~answered, "a weight of zero": answered & ~kept}
    return [
        f"Left out for having {cause}: {count(int(rows.sum()), 'row')}."
        for cause, rows in causes.items()
        if rows.any()
    ]


def on_columns(inputs: Inputs, frame: pd.DataFrame, data: Dataset) -> list[str]:
    """`frame` holds the rows of `data`."""
    if isinstance(frame, SparseTable):
        return []
    of_objects = names_of_kind(frame, "OU")
    worded = [column for column in data.columns if column.name in of_objects]
    unique = [name for name in inputs.identifiers if frame[name].dropna().is_unique]
    found = {
        "Left out as a row identifier (text that differs in every row): {}.": unique,
        "Left out as a row identifier (text that differs in nearly every row): {}.": [
            name for name in inputs.identifiers if name not in unique
        ],
        "Read as numbers, though held as text: {}.": [
            column.name
            for column in worded
            if column.kind == "number" and isinstance(_first_cell(frame[column.name]), str)
        ],
        "Read as dates, though held as text: {}.": [
            column.name
            for column in worded
            if column.kind == "date" and isinstance(_first_cell(frame[column.name]), str)
        ],
        "Used as a category, though its text looks like numbers: {}. If they are amounts, convert "
        "them with pandas.to_numeric.": [
            column.name
            for column in worded
            if column.held_as == "text" and look_like_numbers(column.levels)
        ],
        "Whole numbers too large to tell apart as amounts: {}. If they are labels, write "
        "factor() around the name; otherwise subtract the smallest.": [
            column.name
            for at, column in enumerate(data.columns)
            if column.held_as == "integer" and _merges(data.x[:, at], frame, column.name)
        ],
    }
    return [sentence.format(listing(names)) for sentence, names in found.items() if names]


def on_competing_events(inputs: Inputs, frame: pd.DataFrame, data: Dataset) -> list[str]:
    """Where the formula picks one kind of event from a column that has several."""
    if inputs.term.node.kind != "Surv":
        return []
    event = inputs.term.node.arguments[1]
    if event.kind == "column" or len(event.sources) != 1:
        return []
    (name,) = event.sources
    others = frame[name][data.y[:, 1] == 0].value_counts()
    if not 1 < np.count_nonzero(others) <= _MOST_KINDS_OF_END:
        return []
    return [
        f"These values of '{name}' all count as censored: {listing(others.index[others > 0])}. If "
        "some are competing events, which rule out this one, the hazard ratios are cause-specific "
        "and the predicted risks are too high: they are those of a world without the other events."
    ]


def on_time(
    inputs: Inputs, name: str | None, time: pd.Series | None, resamples: Resamples, data: Dataset
) -> list[str]:
    """What `time=` did; or, without it, which dates might have called for it."""
    if time is None:
        return _on_unused_dates(inputs, resamples, data)
    tested = ", so each resample is tested on later rows than it trained on" * bool(len(resamples))
    sentence = f"time={repr(name) if name else ''} orders the rows{tested}."
    sentence += " That column is also a predictor." * (name in data.names)
    if data.y.ndim == 1 and len(pd.unique(data.y)) == 2 and time_column(time).kind == "number":
        sentence += (
            " If it is the time until the event, leave out time= and write "
            f"'Surv({name or 'time'}, {data.outcome.name}) ~ .' instead."
        )
    return [sentence]


def _on_unused_dates(inputs: Inputs, resamples: Resamples, data: Dataset) -> list[str]:
    frame = inputs.frame
    if isinstance(frame, SparseTable) or not len(resamples) or resamples.goes_forward:
        return []
    dates = names_of_kind(frame, "M") | {c.name for c in data.columns if c.kind == "date"}
    dates |= {c.name for c in data.columns if c.levels and _spell_dates(c.levels[:5])}
    dates |= {name for name in inputs.identifiers if _spell_dates((_first_cell(frame[name]),))}
    dates -= set(inputs.term.sources)
    names = [name for name in frame.columns.tolist() if name in dates and frame[name].nunique() > 1]
    if not names:
        return []
    return [
        f"The table has dates, in {listing(names, 3)}, and the resamples mix earlier and later "
        f"rows. If the model will predict later rows, give time='{names[0]}', or the scores may be "
        "too good."
    ]


def _spell_dates(labels: tuple[object, ...]) -> bool:
    return bool(labels) and all(_ISO_DATE.match(str(label)) for label in labels)


def _first_cell(values: pd.Series) -> object:
    return values.iloc[int(values.notna().argmax())]


def _merges(numbers: np.ndarray, frame: pd.DataFrame, name: str) -> bool:
    if not (np.abs(numbers[:100]) >= _EXACT_IN_A_FLOAT).any():
        return False
    return bool(frame[name].nunique() > pd.Series(numbers).nunique())
