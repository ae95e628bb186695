"""Reading the columns of a time to an event: any start, the time, and how follow-up ended."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError, count, keyword, listing
from circumflex.outcomes.kaplan_meier import EVENT, FollowUp
from circumflex.outcomes.positive import evident_positive, find_class, loose_key, names_the_event
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column
from circumflex.tables.text import words_of_name

#: The numbers that stand for censoring and for the event. A column of ones is all events.
_CODINGS = (("0", "1"), ("1", "2"))
_MOST_KINDS_OF_END = 10
_CENSORING = re.compile(r"cnsr|censor|alive|\b(cens|living|survived|survivor)\b|\bfree$")
_NO_EVENT = re.compile(r"0|0\s*[:=].*|cens(or(ed|ing)?)?|alive|living|none|no event|event.free")
_NEGATED = re.compile(r"\b(un|not ?|non ?)(censor|alive)")


def time_and_status(values: Any, name: str) -> tuple[pd.Series, pd.Series]:
    if values.shape[1:] not in ((2,), (3,)):
        raise CircumflexError(
            f"A time to an event is two columns, and '{name}' is "
            f"{count(values.shape[1] if values.ndim == 2 else 1, 'column')}. Write "
            "'Surv(time, event) ~ .', or give y as a table of the time and then the event."
        )
    return values.iloc[:, -2], values.iloc[:, -1]


def read_follow_up(values: Any, name: str, labels: tuple[str, ...]) -> FollowUp:
    """`labels` spell censoring, the event, and then any competing ones."""
    time, status = time_and_status(values, name)
    if values.shape[1] == 2:
        return FollowUp(read_times(time), _read_status(status, labels))
    start = values.iloc[:, 0]
    entries, times = read_times(start), read_times(time)
    if len(empty := np.flatnonzero(times <= entries)):
        raise CircumflexError(
            f"The stop '{time.name}' is not after the start '{start.name}' in "
            f"{count(len(empty), 'row')}, such as {entries[empty[0]]:g} to {times[empty[0]]:g}. "
            "Correct those rows, or leave them out. The order is Surv(start, stop, event)."
        )
    return FollowUp(times, _read_status(status, labels), entries)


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


def event_labels(status: pd.Series, positive: Any, computed: bool) -> tuple[str, ...]:
    """How the column spells censoring, the event, and any competing ones.

    It is `computed` if it is a user's condition.
    """
    labels = sorted(set(map(level_key, status.unique())))
    if len(labels) > _MOST_KINDS_OF_END:
        raise CircumflexError(
            f"The event '{status.name}' has {len(labels):,} values, and the limit is "
            f"{_MOST_KINDS_OF_END}. Give the time first and the event second, as in Surv(time, "
            "event), and pool any rare competing events."
        )
    if len(labels) > 2:
        return _competing_labels(str(status.name), labels, positive)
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


def _competing_labels(name: str, labels: list[str], positive: Any) -> tuple[str, ...]:
    censored = [label for label in labels if _NO_EVENT.fullmatch(loose_key(label))]
    if len(censored) != 1:
        raise CircumflexError(
            f"The event '{name}' has {len(labels)} values, {listing(labels)}, so some are "
            "competing events. Code the rows that had no event as 0 or 'censored', and no others."
        )
    kinds = [label for label in labels if label not in censored]
    if positive is None:
        none = censored[0] if censored[0].isdecimal() else repr(censored[0])
        raise CircumflexError(
            f"The event '{name}' has competing kinds, {listing(kinds)}. Say which is of interest, "
            f"as in {keyword('positive', kinds[0])}. For the risk of any of them, write "
            f"Surv(time, {name} != {none})."
        )
    event = kinds.pop(find_class(kinds, positive))
    return censored[0], event, *kinds


def _refuse_censoring_flag(name: str, labels: list[str]) -> None:
    words = words_of_name(name)
    if not _CENSORING.search(words) or _NEGATED.search(words):
        return
    if len(labels) == 2 and (names_the_event(*labels) or names_the_event(*labels[::-1])):
        return
    choices = " or ".join(keyword("positive", str(label)) for label in labels)
    raise CircumflexError(
        f"By its name, '{name}' may flag the rows that did not have the event, which would turn "
        f"every risk round. Say which of its values is the event, with {choices}."
    )


def _read_status(status: pd.Series, labels: tuple[str, ...]) -> Floats:
    """The place of each row's label. If training had no censoring, any other label is that."""
    places, distinct = pd.factorize(status)
    found = pd.Index(list(map(loose_key, labels))).get_indexer(list(map(loose_key, distinct)))
    if labels[0] and (strays := list(distinct[found < 0])):
        others = f", and {listing(labels[2:])} competed with the event" if labels[2:] else ""
        raise CircumflexError(
            f"The event '{status.name}' holds {listing(strays, 3)}, but in training "
            f"'{labels[EVENT]}' was the event and '{labels[0]}' was censoring{others}. Code it in "
            "the same way."
        )
    return np.asarray(found.clip(0)[places], dtype=np.float64)
