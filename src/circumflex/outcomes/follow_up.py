"""Reading the two columns of a time to an event: how long a row was followed, and how it ended."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.outcomes.positive import affirms, find_class, loose_key
from circumflex.tables.encoding import describe_column, encode_column, level_key

#: The numbers that stand for censoring and for the event. A column of ones is all events.
_CODINGS = (("0", "1"), ("1", "2"))
_MOST_KINDS_OF_END = 10


def two_columns(values: Any, name: str) -> tuple[pd.Series, pd.Series]:
    if values.shape[1:] != (2,):
        raise CircumflexError(
            f"A time to an event is two columns, and '{name}' is "
            f"{count(values.shape[1] if values.ndim == 2 else 1, 'column')}. Write "
            "'Surv(time, event) ~ .', or give y as a table of the time and then the event."
        )
    return values.iloc[:, 0], values.iloc[:, 1]


def read_times(values: pd.Series) -> Floats:
    """A duration is counted in days."""
    column = describe_column(values.rename(str(values.name)))
    if column.kind not in ("number", "boolean"):
        held = "dates" if column.kind == "date" else f"labels such as {listing(values[:2])}"
        raise CircumflexError(
            f"The time '{values.name}' holds {held}. Give the time elapsed, as a number or a "
            "duration, and then the event, as in Surv(end - start, event)."
        )
    times = encode_column(values, column)
    faults = {"negative": times < 0, "infinite": np.isinf(times), "blank": np.isnan(times)}
    for fault, rows in faults.items():
        if rows.any():
            raise CircumflexError(
                f"The time '{values.name}' is {fault} in {count(int(rows.sum()), 'row')}. Each is "
                "the time from the start of follow-up to its end. Correct those rows, or leave "
                "them out."
            )
    return times


def event_labels(status: pd.Series, positive: Any) -> tuple[str, str]:
    """How the column spells censoring, and the event."""
    labels = sorted(set(map(level_key, status.unique())))
    if len(labels) > _MOST_KINDS_OF_END:
        raise CircumflexError(
            f"The event '{status.name}' has {len(labels):,} values, and should have two. Give the "
            "time first and the event second, as in Surv(time, event)."
        )
    if len(labels) > 2:
        example = labels[1] if labels[1].isdecimal() else repr(labels[1])
        raise CircumflexError(
            f"The event '{status.name}' has {len(labels)} values, {listing(labels)}, and should "
            "have two. Competing risks are not supported. Name one event and count the others as "
            f"censored, as in Surv(time, {status.name} == {example})."
        )
    keys = list(map(loose_key, labels))
    coding = next((each for each in _CODINGS if set(keys) <= set(each)), None)
    if positive is None and coding is not None:
        return coding
    if positive is not None:
        at = find_class(labels, positive)
    elif len(labels) == 2 and (affirms(*labels) or affirms(*labels[::-1])):
        at = int(affirms(*labels[::-1]))
    else:
        raise CircumflexError(
            f"The event '{status.name}' holds {listing(labels)}. Say which is the event, as in "
            f"positive='{labels[-1]}'."
        )
    return labels[1 - at] if len(labels) == 2 else "", labels[at]


def read_events(status: pd.Series, labels: tuple[str, ...]) -> Floats:
    """1 for an event, and 0 for censoring."""
    places, distinct = pd.factorize(status)
    censored, event = map(loose_key, labels)
    keys = np.array(list(map(loose_key, distinct)))
    if censored and (strays := list(distinct[~np.isin(keys, (censored, event))])):
        raise CircumflexError(
            f"The event '{status.name}' holds {listing(strays, 3)}, but in training "
            f"'{labels[1]}' was the event and '{labels[0]}' was censoring. Code it in the same way."
        )
    return np.asarray((keys == event)[places], dtype=np.float64)
