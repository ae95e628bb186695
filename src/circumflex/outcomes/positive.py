"""Which class is the event."""

import re
from collections.abc import Sequence
from typing import Any

from circumflex.core.errors import CircumflexError, listing, unknown
from circumflex.tables.encoding import level_key

_DEATHS = ("dead", "died", "death", "deceased")
_EVENT_AND_OTHER = {
    ("1", "0"),
    ("1", "-1"),
    ("+1", "-1"),
    ("+", "-"),
    ("true", "false"),
    ("t", "f"),
    ("yes", "no"),
    ("y", "n"),
    ("pos", "neg"),
    ("positive", "negative"),
    ("present", "absent"),
    ("spam", "ham"),
    ("fraud", "legitimate"),
    ("malignant", "benign"),
    ("case", "control"),
    ("abnormal", "normal"),
    *((event, other) for event in _DEATHS for other in ("alive", "living", "survived", "censored")),
    *((event, "healthy") for event in ("sick", "ill", "disease", "diseased", "unhealthy")),
    *((event, "censored") for event in ("event", "failed", "failure", "relapse", "uncensored")),
}
_TRUTHS = {"true": 1.0, "false": 0.0}


def choose_positive(classes: Sequence[Any], positive: Any = None) -> int:
    """The position of the event class.

    It is the label `positive` if one is given, the affirmative one of a pair such as
    yes and no, dead and alive or spam and nonspam, and otherwise the first.
    """
    if positive is not None:
        if len(classes) > 2:
            raise CircumflexError(
                f"positive= needs two classes, but there are {len(classes):,}: "
                f"{listing(classes)}. Leave it out: each class is scored against the rest."
            )
        return find_class(classes, positive)
    return int(len(classes) == 2 and affirms(classes[1], classes[0]))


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


def affirms(event: Any, other: Any) -> bool:
    event, other = (level_key(label).strip().lower() for label in (event, other))
    negation = rf"(no|non|not)[\W_]*{re.escape(event)}"
    return (event, other) in _EVENT_AND_OTHER or re.fullmatch(negation, other) is not None
