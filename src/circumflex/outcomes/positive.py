"""Which class is the event."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from circumflex.core.arrays import Ints
from circumflex.core.errors import CircumflexError, keyword, listing, unknown
from circumflex.tables.column_types import is_in_order_of_codes, level_key

#: How the positive class was found. The user, its label or its code says so; or it is a guess.
PositiveBy = Literal["known", "rarer", "first"]

#: A class with less than this share of the rows is clearly the rarer one.
_RARE = 0.45
_DEATHS = ("dead", "died", "death", "deceased")
_YES_AND_NO = {
    ("+", "-"),
    ("true", "false"),
    ("t", "f"),
    ("yes", "no"),
    ("y", "n"),
    ("pos", "neg"),
    ("positive", "negative"),
    ("present", "absent"),
}
_EVENT_AND_OTHER = {
    ("spam", "ham"),
    ("fraud", "legitimate"),
    ("malignant", "benign"),
    ("case", "control"),
    ("abnormal", "normal"),
    ("won", "lost"),
    *(
        (event, other)
        for event in ("churn", "churned")
        for other in ("active", "retained", "stayed")
    ),
    *((event, other) for event in _DEATHS for other in ("alive", "living", "survived", "censored")),
    *((event, "healthy") for event in ("sick", "ill", "disease", "diseased", "unhealthy")),
    *((event, "censored") for event in ("event", "failed", "failure", "relapse", "uncensored")),
}
_TRUTHS = {"true": 1.0, "false": 0.0}
#: A label that starts with its code, as "1:DECEASED" and "2 = No" do.
_CODED_LABEL = re.compile(r"(\d+)\s*[:=]\s*([^\W\d].*)")


def choose_positive(classes: Sequence[Any], positive: Any, values: pd.Series) -> int:
    """The position of the event class where there is no model, and so rarity has no say.

    It is the label `positive`, or else the one that `evident_positive` finds, or else the first.
    """
    if positive is None:
        return evident_positive(classes, values) or 0
    if len(classes) > 2:
        raise CircumflexError(
            f"{keyword('positive')} needs two classes, but there are {len(classes):,}: "
            f"{listing(classes)}. Leave it out: each class is scored against the rest."
        )
    return find_class(classes, positive)


def positive_in_training(
    classes: Sequence[Any], positive: Any, values: pd.Series, counts: Ints
) -> tuple[int, PositiveBy]:
    """As `choose_positive`, but that a clearly rarer class comes before the first."""
    if positive is not None or len(classes) != 2 or evident_positive(classes, values) is not None:
        return choose_positive(classes, positive, values), "known"
    if min(counts) < _RARE * sum(counts):
        return int(counts[1] < counts[0]), "rarer"
    return 0, "first"


def evident_positive(classes: Sequence[Any], values: pd.Series) -> int | None:
    """Of two classes, the affirmative one of a known pair, or else that of the larger number.

    The numbers may be the codes behind the value labels of the file that `values` came from.
    """
    if len(classes) != 2:
        return None
    for position in (0, 1):
        event, other = _word(classes[position]), _word(classes[1 - position])
        if (event, other) in _YES_AND_NO or names_the_event(event, other):
            return position
    numbers = [_number(label) for label in classes]
    if is_in_order_of_codes(values):
        numbers = values.cat.categories.get_indexer(classes).tolist()
    first, second = numbers
    return int(first < second) if first < second or second < first else None


def names_the_event(event: Any, other: Any) -> bool:
    """Whether the labels say what happened, as dead and alive do, and yes and no do not."""
    event, other = _word(event), _word(other)
    negation = rf"(no|non|not)[\W_]*{re.escape(event)}"
    return (event, other) in _EVENT_AND_OTHER or re.fullmatch(negation, other) is not None


def find_class(classes: Sequence[Any], label: Any) -> int:
    """The position of the positive `label`, which may be spelled as on a command line."""
    for spelling in (level_key, loose_key):
        found = [at for at, known in enumerate(classes) if spelling(known) == spelling(label)]
        if len(found) == 1:
            return found[0]
    raise unknown("positive class", label, classes)


def loose_key(label: Any) -> str:
    text = level_key(label).strip().lower()
    try:
        return level_key(float(_TRUTHS.get(text, text)))
    except ValueError:
        return text


def _word(label: Any) -> str:
    text = level_key(label).strip().lower()
    coded = _CODED_LABEL.fullmatch(text)
    return coded[2] if coded else text


def _number(label: Any) -> float:
    """NaN for a label that is no number and has no code."""
    text = loose_key(label)
    coded = _CODED_LABEL.fullmatch(text)
    return float(pd.to_numeric(coded[1] if coded else text, errors="coerce"))
