"""Running jobs on this machine's cores."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from circumflex.core.running import Cancelled, cancelled_by
from circumflex.tuning.isolation import isolated

Item = TypeVar("Item")
Result = TypeVar("Result")

# Quicker jobs are mostly Python, and threads would only fight over the GIL.
_WORTH_A_THREAD = 0.003
_POLL_SECONDS = 0.02


def run_in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    receive: Callable[[Item, Result], None],
    threads: int,
    deadline: float | None = None,
) -> None:
    """Call `work` on the items in order, and `receive` on each result, one at a time.

    At the `deadline`, or on Ctrl-C, this returns at once and abandons the jobs in flight.
    """
    if threads == 1 and deadline is None:
        for item in items:
            receive(item, work(item))
    elif items:
        _Crew(work, items, receive).run(min(threads, len(items)), deadline)


class _Crew(Generic[Item, Result]):
    """Unlike the standard pools, it grows only when that pays, and never waits for a fit."""

    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        receive: Callable[[Item, Result], None],
    ) -> None:
        self.work, self.items, self.receive = work, items, receive
        self.lock, self.over = threading.Lock(), threading.Event()
        self.taken = self.finished = 0
        self.error: BaseException | None = None

    def run(self, threads: int, deadline: float | None) -> None:
        try:
            self._hire(1)
            seen = 0
            while not self.over.wait(_POLL_SECONDS):
                if deadline is not None and time.monotonic() >= deadline:
                    break
                if (self.finished - seen) * _WORTH_A_THREAD < _POLL_SECONDS:
                    self._hire(threads - 1)
                    threads = 1
                seen = self.finished
        finally:
            with self.lock:
                self.over.set()
        if self.error is not None:
            raise self.error

    def _hire(self, number: int) -> None:
        for _ in range(number):
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(self._serve,), daemon=True).start()

    def _serve(self) -> None:
        try:
            with isolated(), cancelled_by(self.over.is_set):
                while self._do_one():
                    pass
        except Cancelled:
            pass
        except BaseException as error:
            self.error = error
            self.over.set()
        else:
            self._end_if_finished()

    def _do_one(self) -> bool:
        with self.lock:
            if self.over.is_set() or self.taken == len(self.items):
                return False
            item = self.items[self.taken]
            self.taken += 1
        result = self.work(item)
        with self.lock:
            if not self.over.is_set():
                self.receive(item, result)
                self.finished += 1
        return True

    def _end_if_finished(self) -> None:
        if self.finished == len(self.items):
            self.over.set()
