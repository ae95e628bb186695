"""Reading the two columns of a time to an event: how long a row was followed, and how it ended."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.outcomes.positive import evident_positive, find_class, loose_key, names_the_event
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column

#: The numbers that stand for censoring and for the event. A column of ones is all events.
_CODINGS = (("0", "1"), ("1", "2"))
_MOST_KINDS_OF_END = 10
_CENSORING = re.compile(r"cnsr|censor|alive|\b(cens|living|survived|survivor)\b|\bfree$")
_NEGATED = re.compile(r"\b(un|not ?|non ?)(censor|alive)")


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


def event_labels(status: pd.Series, positive: Any, computed: bool) -> tuple[str, str]:
    """How the column spells censoring, and the event. `computed` if it is a user's condition."""
    labels = sorted(set(map(level_key, status.unique())))
    if len(labels) > _MOST_KINDS_OF_END:
        raise CircumflexError(
            f"The event '{status.name}' has {len(labels):,} values, and should have two. Give the "
            "time first and the event second, as in Surv(time, event)."
        )
    if len(labels) > 2:
        ordered = sorted(labels, key=lambda label: not _CENSORING.search(label.lower()))
        censored, example = (each if each.isdecimal() else repr(each) for each in ordered[:2])
        raise CircumflexError(
            f"The event '{status.name}' has {len(labels)} values, {listing(labels)}, and should "
            "have two. Competing risks are not supported. For the risk of any of the events, name "
            f"the censoring, as in Surv(time, {status.name} != {censored}). Surv(time, "
            f"{status.name} == {example}) gives one event's hazard ratios, but overstates its "
            "risk, since it takes rows that had another event to be still at risk."
        )
    if positive is None and not computed:
        _refuse_censoring_flag(str(status.name), labels)
    keys = list(map(loose_key, labels))
    coding = next((each for each in _CODINGS if set(keys) <= set(each)), None)
    if positive is None and coding is not None:
        return coding
    at = evident_positive(labels, status) if positive is None else find_class(labels, positive)
    if at is None:
        raise CircumflexError(
            f"The event '{status.name}' holds {listing(labels)}. Say which is the event, as in "
            f"{keyword('positive', str(labels[-1]))}."
        )
    return labels[1 - at] if len(labels) == 2 else "", labels[at]


def _refuse_censoring_flag(name: str, labels: list[str]) -> None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower().strip()
    if not _CENSORING.search(words) or _NEGATED.search(words):
        return
    if len(labels) == 2 and (names_the_event(*labels) or names_the_event(*labels[::-1])):
        return
    choices = " or ".join(keyword("positive", str(label)) for label in labels)
    raise CircumflexError(
        f"By its name, '{name}' may flag the rows that did not have the event, which would turn "
        f"every risk round. Say which of its values is the event, with {choices}."
    )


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
