"""What a fit can say to, and hear from, the run that it is part of."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from circumflex.core.errors import CircumflexWarning

# Context variables, because warnings.catch_warnings is not safe across threads.
_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class Cancelled(BaseException):
    """Unwinds a fit whose run has ended. It is not a failure of the fit."""


def note(message: str) -> None:
    """Record a trouble in the run's notes, or warn when there is no run.

    Notes are grouped by their text, so leave out figures that differ between resamples.
    """
    if not offer_note(message):
        warnings.warn(message, CircumflexWarning, stacklevel=2)


def offer_note(message: str) -> bool:
    """Hand `message` to whoever collects this thread's notes. False if nobody does."""
    notes = _notes.get()
    if notes is not None and message not in notes:
        notes.append(message)
    return notes is not None


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Gather this thread's notes in a list."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def stop_if_cancelled() -> None:
    """Long fits call this between kernel calls, so that Ctrl-C stops every thread promptly."""
    stop = _stop.get()
    if stop is not None and stop.is_set():
        raise Cancelled


@contextmanager
def cancelled_by(stop: threading.Event) -> Iterator[None]:
    """Make `stop_if_cancelled` obey `stop` in this thread."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)
