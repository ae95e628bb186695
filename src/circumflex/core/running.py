"""What a fit can say to, and hear from, the run that it is part of, in any of its threads."""

from __future__ import annotations

import contextvars
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from circumflex.core.errors import CircumflexWarning
from circumflex.core.notes import Cause

# Context variables, because warnings.catch_warnings is not safe across threads.
_notes: ContextVar[list[Cause | str] | None] = ContextVar("notes", default=None)
_reports: ContextVar[dict[str, Any] | None] = ContextVar("reports", default=None)
_compile_listener: ContextVar[Callable[[], None] | None] = ContextVar("compiling", default=None)
_stops: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("stops", default=())


class Cancelled(BaseException):
    """Unwinds a fit whose run has ended. It is not a failure of the fit."""


def note(message: Cause | str) -> None:
    """Record a trouble in the run's notes, or warn when there is no run.

    Notes are grouped by their text, so leave out figures that differ between resamples.
    """
    if not offer_note(message):
        warnings.warn(CircumflexWarning(message), stacklevel=2)


def offer_note(message: Cause | str) -> bool:
    """Hand `message` to whoever collects this thread's notes. False if nobody does."""
    notes = _notes.get()
    if notes is not None and message not in notes:
        notes.append(message)
    return notes is not None


def collect_notes() -> AbstractContextManager[list[Cause | str]]:
    """Gather this thread's notes in a list."""
    return set_within(_notes, [])


def report(**learned: Any) -> None:
    """Tell the run what this fit learned, as plain values. `Method.refit_params` gets them."""
    if (reports := _reports.get()) is not None:
        reports.update(learned)


def collect_report() -> AbstractContextManager[dict[str, Any]]:
    """Gather in a dict what this thread's fit reports."""
    return set_within(_reports, {})


def stop_if_cancelled() -> None:
    """Long fits call this between kernel calls, so that Ctrl-C stops every thread promptly."""
    if any(stop() for stop in _stops.get()):
        raise Cancelled


def cancelled_by(stop: Callable[[], bool]) -> AbstractContextManager[object]:
    """Make `stop_if_cancelled` obey `stop` too, in this thread."""
    return set_within(_stops, (*_stops.get(), stop))


class _Clock:
    """Seconds that stand still while any thread compiles."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pauses, self.paused_at, self.lost = 0, 0.0, 0.0

    def __call__(self) -> float:
        with self.lock:
            return (self.paused_at if self.pauses else time.monotonic()) - self.lost

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self.lock:
            self.paused_at = self.paused_at if self.pauses else time.monotonic()
            self.pauses += 1
        try:
            yield
        finally:
            with self.lock:
                self.pauses -= 1
                self.lost += 0 if self.pauses else time.monotonic() - self.paused_at


#: Time limits are kept on this clock.
clock = _Clock()
off_the_clock = clock.paused


@contextmanager
def compiling() -> Iterator[None]:
    """Says that this thread compiles: the clock stops, and whoever asked is told."""
    if (listener := _compile_listener.get()) is not None:
        listener()
    with off_the_clock():
        yield


def when_compiling(listener: Callable[[], None]) -> AbstractContextManager[object]:
    """Call `listener` before each kernel that this run must compile."""
    return set_within(_compile_listener, listener)


@contextmanager
def set_within(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    """Give a context variable this `value`, until the block ends."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


Result = TypeVar("Result")

POLL_SECONDS = 0.02


class ThreadPool:
    """Threads that carry the run's notes, and that nobody waits for.

    Closing it cancels the tasks. A library call that cannot be interrupted is left to finish
    unheard: unlike an executor's, the threads are daemons, so Ctrl-C ends the process at once.
    Each thread works inside a `setting`.
    """

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        self.size, self._setting = 0, setting
        self._tasks: SimpleQueue[Any] = SimpleQueue()
        self._closed = threading.Event()

    def grow(self, size: int) -> None:
        while self.size < size:
            threading.Thread(target=self._serve, daemon=True).start()
            self.size += 1

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((contextvars.copy_context(), task, future))
        return future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        for _ in range(self.size):
            self._tasks.put(None)

    def _serve(self) -> None:
        with self._setting():
            for context, task, future in iter(self._tasks.get, None):
                context.run(self._carry_out, task, future)

    def _carry_out(self, task: Callable[[], Any], future: Future[Any]) -> None:
        try:
            with cancelled_by(self._closed.is_set):
                stop_if_cancelled()
                future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


def in_threads(tasks: Iterable[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """Each task's result, in order. Only a few tasks run ahead of the reader."""
    with ThreadPool() as pool:
        running: deque[Future[Result]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            pool.grow(min(threads, len(running)))
            if len(running) > 2 * threads:
                yield _awaited(running.popleft())
        while running:
            yield _awaited(running.popleft())


def _awaited(future: Future[Result]) -> Result:
    stop_if_cancelled()
    while not wait([future], POLL_SECONDS).done:
        stop_if_cancelled()
    return future.result()
