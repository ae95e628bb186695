"""Refusals, warnings, and the wording that they share.

A message that names an argument marks it with `keyword` or `either`, and so holds both its
spellings: Python's, and that of the command line. `worded` picks one when the message is shown.
"""

import difflib
import importlib
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

#: Names that are less alike than this, as "strata" and "sqrt" are, are no slip of the pen.
_LEAST_LIKENESS = 0.65
# Unicode sets these characters aside for a program's own use, so no user's text has them.
_START, _OR, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_MARKED = re.compile(f"{_START}(?P<python>.*?){_OR}(?P<shell>.*?){_END}", re.DOTALL)
#: The options that are not spelled as their keywords are.
_OPTIONS = {"day_first=False": "--month-first", "original_scale='mean'": "--original-mean"}

#: From an argument's two spellings, the one to show.
Wording = Callable[[str, str], str]


def _in_python(python: str, shell: str) -> str:
    return python


# A global and no context variable, so that it holds in every thread.
_wording: Wording = _in_python


class CircumflexError(ValueError):
    """The base of every refusal. Its message names the cause and the mend.

    >>> import circumflex as cx
    >>> try:
    ...     cx.load_dataset("irs")
    ... except cx.CircumflexError as error:
    ...     print("iris" in str(error))
    True
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(worded(message))
        #: The message with both spellings of its arguments, for a note that is shown later.
        self.marked = message


class CircumflexWarning(UserWarning):
    """Something that the user should know, though the call went through.

    `note` is its text, or a value that can say itself, such as the counts of some rows.
    """

    def __init__(self, note: object = "") -> None:
        super().__init__(worded(str(note)))
        self.note = note


def either(python: str, shell: str) -> str:
    """Part of a message that reads one way in Python, and another at the command line."""
    return f"{_START}{python}{_OR}{shell}{_END}"


def keyword(name: str, value: object = None) -> str:
    """An argument, for a message: `header_line=3` in Python, and `--header-line 3` as an option."""
    return either(*_spellings(name, value))


def control_of(method: str | None = None, **settings: object) -> str:
    """For a message: `TrainControl('cv', number=5)`, which is `--resampling cv --number 5`."""
    pairs = [_spellings(name, value) for name, value in settings.items()]
    if method is not None:
        pairs.insert(0, (repr(method), f"--resampling {method}"))
    arguments, options = zip(*pairs, strict=True)
    return either(f"TrainControl({', '.join(arguments)})", " ".join(options))


def worded(message: str) -> str:
    """A message as its reader would type the arguments that it names."""
    return _MARKED.sub(lambda found: _wording(*found.groups()), message)


def named_in(message: str) -> list[str]:
    """The arguments that a message names, as Python spells them."""
    return [found["python"] for found in _MARKED.finditer(message)]


@contextmanager
def worded_by(wording: Wording) -> Iterator[None]:
    global _wording
    before, _wording = _wording, wording
    try:
        yield
    finally:
        _wording = before


def naming_options() -> AbstractContextManager[None]:
    """Word all messages for the command line."""
    return worded_by(lambda python, shell: shell)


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


def suggestion(name: object, known: Iterable[object]) -> str:
    """`Did you mean 'iris'?`, or nothing where none of the `known` names is near."""
    names = {fold_name(str(option)): str(option) for option in known}
    nearest = difflib.get_close_matches(fold_name(str(name)), names, n=1, cutoff=_LEAST_LIKENESS)
    return f"Did you mean '{names[nearest[0]]}'?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> CircumflexError:
    """The refusal of a name that is not among `known`, with the nearest one that is."""
    known = list(known)
    choices = f"Choose from {listing(known, 30)}." if known else "There are none."
    subject = f"Unknown {kind} '{name}' {where}".rstrip()
    return CircumflexError(f"{subject}. {suggestion(name, known) or choices}")


def match_name(kind: str, name: object, known: Iterable[str], where: str = "") -> str:
    """The member of `known` that `name` spells, without regard to case or underscores."""
    options = list(known)
    if name in options:
        return str(name)
    for option in options:
        if fold_name(option) == fold_name(str(name)):
            return option
    raise unknown(kind, name, options, where)


def _spellings(name: str, value: object) -> tuple[str, str]:
    words = name.replace("_", "-")
    if value is None:
        return f"{name}=", f"--{words}"
    if isinstance(value, bool):
        python, shell = f"{name}={value}", f"--{words}" if value else f"--no-{words}"
    elif isinstance(value, list):
        items = [str(item) for item in value]
        python, shell = f"{name}=[{', '.join(items)}]", f"--{words} {','.join(items)}"
    else:
        typed = repr(str(value)) if isinstance(value, str) else value
        python, shell = f"{name}={typed}", f"--{words} {shlex.quote(str(value))}"
    return python, _OPTIONS.get(python, shell)


def import_extra(module: str, extra: str, subject: str) -> Any:
    """A module that comes with an `extra`. `subject` reads like "A cluster needs"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CircumflexError(
            f'{subject} the {extra} extra. In a clone, run: pip install ".[{extra}]"'
        ) from error
