"""Where jobs run: the protocol, and this machine's threads."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from typing import Protocol, Self

from circumflex.core.running import Cancelled, cancelled_by, clock
from circumflex.core.threads import POLL_SECONDS, ThreadPool
from circumflex.engine.experiment import Experiment
from circumflex.engine.isolation import library_settings, own_settings
from circumflex.engine.jobs import Job, JobResult, run_job

# Quicker jobs are mostly Python, and threads would only fight over the GIL.
_WORTH_A_THREAD = 0.003


class SetAside(Exception):
    """A job went past its allowance, and was stopped after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Workers(Protocol):
    """`size` jobs run at once, and `capacity` may be handed out."""

    size: int
    capacity: int

    def submit(
        self, experiment: Experiment, job: Job, allowance: float | None
    ) -> Future[JobResult]:
        """Start a job, which may be set aside once it has taken `allowance` seconds."""

    def keep_pace(self, n_finished: int) -> None:
        """Hear how many jobs ended since the last call."""


class LocalWorkers:
    """Up to `size` threads. It begins with one, and takes the others only when that pays."""

    def __init__(self, size: int, timed: bool) -> None:
        self.size, self._timed = size, timed
        # Under a time limit each job is picked at the last moment. Otherwise some wait ready.
        self.capacity = size if timed or size == 1 else 4 * size
        self._pool = ThreadPool(functools.partial(own_settings, library_settings()))
        self._since, self._n_finished = clock(), 0

    def submit(
        self, experiment: Experiment, job: Job, allowance: float | None
    ) -> Future[JobResult]:
        experiment.cache.size = self.size
        if self.size == 1 and not self._timed:
            future: Future[JobResult] = Future()
            future.set_result(run_job(experiment, job))
            return future
        self._pool.grow(self.size if self._timed else 1)
        return self._pool.submit(functools.partial(_run_within, experiment, job, allowance))

    def keep_pace(self, n_finished: int) -> None:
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
