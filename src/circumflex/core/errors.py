"""Refusals, and the wording that they share."""

import difflib
from collections.abc import Iterable

#: Names that are less alike than this, as "strata" and "sqrt" are, are no slip of the pen.
_LEAST_LIKENESS = 0.65


class CircumflexError(ValueError):
    """The base of every refusal. Its message names the cause and the mend.

    >>> import circumflex as cx
    >>> try:
    ...     cx.load_dataset("irs")
    ... except cx.CircumflexError as error:
    ...     print("iris" in str(error))
    True
    """


class CircumflexWarning(UserWarning):
    """Something that the user should know, though the call went through."""


def fold_name(name: str) -> str:
    """A name without its case and underscores, so that `svm_radial` finds `svmRadial`."""
    return name.replace("_", "").lower()


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short after `most`."""
    shown = [f"'{name}'" for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return ", ".join(shown)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> CircumflexError:
    """The refusal of a name that is not among `known`, with the nearest one that is."""
    names = {fold_name(str(option)): str(option) for option in known}
    nearest = difflib.get_close_matches(fold_name(str(name)), names, n=1, cutoff=_LEAST_LIKENESS)
    if nearest:
        mend = f"Did you mean '{names[nearest[0]]}'?"
    else:
        mend = f"Choose from {listing(names.values(), 30)}." if names else "There are none."
    return CircumflexError(f"Unknown {kind} '{name}'{where and ' ' + where}. {mend}")


def match_name(kind: str, name: object, known: Iterable[str], where: str = "") -> str:
    """The member of `known` that `name` spells, without regard to case or underscores."""
    options = list(known)
    if name in options:
        return str(name)
    for option in options:
        if fold_name(option) == fold_name(str(name)):
            return option
    raise unknown(kind, name, options, where)
