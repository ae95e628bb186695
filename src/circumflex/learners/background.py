"""Library calls that cannot be interrupted, run where they do not hold up Ctrl-C."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import TypeVar

from circumflex.core.running import cancelled_by, stop_if_cancelled

Result = TypeVar("Result")

_POLL_SECONDS = 0.1


def in_background(tasks: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """Each task's result, from up to `threads` threads.

    When the run is cancelled, the calls under way are left to finish unheard. The threads are
    daemons, unlike an executor's, so that the process need not wait for them to exit.
    """
    futures: list[Future[Result]] = [Future() for _ in tasks]
    waiting = iter(list(zip(tasks, futures, strict=True)))
    abandoned = threading.Event()

    def work() -> None:
        with cancelled_by(abandoned.is_set):
            for task, future in waiting:
                try:
                    stop_if_cancelled()
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)

    try:
        stop_if_cancelled()
        for _ in range(min(threads, len(tasks))):
            # The copied context carries the run's notes.
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(work,), daemon=True).start()
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
            stop_if_cancelled()
            for future in finished:
                future.result()
        return [future.result() for future in futures]
    finally:
        abandoned.set()
