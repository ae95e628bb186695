"""Where jobs run on this machine: its threads, and the settings under which a fit runs."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Self

from threadpoolctl import ThreadpoolController

from circumflex.core.running import (
    POLL_SECONDS,
    Cancelled,
    ThreadPool,
    cancelled_by,
    clock,
    offer_note,
)
from circumflex.engine.experiment import Experiment, Job, JobResult, run_job

# Quicker jobs are mostly Python, and threads would only fight over the GIL.
_WORTH_A_THREAD = 0.003


class SetAside(Exception):
    """A job went past its allowance, and was stopped after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class LocalWorkers:
    """Up to `size` threads. It begins with one, and takes the others only when that pays.

    The runner hands out at most `capacity` jobs at a time.
    """

    def __init__(self, size: int, timed: bool) -> None:
        self.size, self._timed = size, timed
        # Under a time limit each job is picked at the last moment. Otherwise some wait ready.
        self.capacity = size if timed or size == 1 else 4 * size
        self._pool = ThreadPool(functools.partial(own_settings, library_settings()))
        self._since, self._n_finished = clock(), 0

    def submit(
        self, experiment: Experiment, job: Job, allowance: float | None
    ) -> Future[JobResult]:
        """Start a job, which is set aside once it has taken `allowance` seconds."""
        experiment.cache.size = self.size
        if self.size == 1 and not self._timed:
            future: Future[JobResult] = Future()
            future.set_result(run_job(experiment, job))
            return future
        self._pool.grow(self.size if self._timed else 1)
        return self._pool.submit(functools.partial(_run_within, experiment, job, allowance))

    def keep_pace(self, n_finished: int) -> None:
        """Hear how many jobs ended since the last call."""
        self._n_finished += n_finished
        if self._pool.size and (seconds := clock() - self._since) >= POLL_SECONDS:
            if self._n_finished * _WORTH_A_THREAD < seconds:
                self._pool.grow(self.size)
            self._since, self._n_finished = clock(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.__exit__()


def _run_within(experiment: Experiment, job: Job, allowance: float | None) -> JobResult:
    started = clock()
    try:
        with cancelled_by(lambda: allowance is not None and clock() - started > allowance):
            return run_job(experiment, job)
    except Cancelled:
        raise SetAside(clock() - started) from None


_lock = threading.Lock()
_users = 0
_undo = ExitStack()


def library_settings() -> dict[str, Any]:
    """scikit-learn's configuration, which belongs to the calling thread and must be carried."""
    sklearn = sys.modules.get("sklearn")
    return {} if sklearn is None else dict(sklearn.get_config())


@contextmanager
def isolated(settings: dict[str, Any] | None = None) -> Iterator[None]:
    """Turn libraries' warnings into notes, and keep their thread pools to one thread.

    One thread each avoids crowding the cores, and keeps sums equal whatever `n_jobs` is.
    """
    # A fit would load these on first use: too late for the limit, and in several threads at once.
    import scipy.linalg
    import scipy.sparse
    import scipy.special  # noqa: F401

    global _users
    pools = _thread_pools(len(sys.modules))
    with _lock:
        if not _users:
            _undo.enter_context(_warnings_as_notes())
            _undo.enter_context(pools.select(user_api="blas").limit(limits=1))
        _users += 1
    try:
        with own_settings(settings):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


@contextmanager
def own_settings(settings: dict[str, Any] | None) -> Iterator[None]:
    """The part of `isolated` that belongs to one thread: OpenMP's limit, and the `settings`.

    A run's threads take only this. Nobody waits for them, so one that undid the process-wide part
    would do so later, in the middle of the user's own code.
    """
    openmp = _thread_pools(len(sys.modules)).select(user_api="openmp")
    configured = nullcontext()
    if settings:
        import sklearn

        configured = sklearn.config_context(**settings)
    with openmp.limit(limits=1), configured:
        yield


@functools.lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> Any:
    """Finding the pools takes milliseconds, so look again only after an import."""
    return ThreadpoolController()


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    show_as_usual = warnings.showwarning

    def show(message: Any, category: Any, *where: Any, **more: Any) -> None:
        first_paragraph = str(message).strip().partition("\n\n")[0]
        if not offer_note(" ".join(first_paragraph.split())):
            show_as_usual(message, category, *where, **more)

    with warnings.catch_warnings():
        for category in (UserWarning, RuntimeWarning, FutureWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = show
        yield
