"""The one way in which work goes to other threads."""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from circumflex.core.running import cancelled_by, stop_if_cancelled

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
