"""Running jobs on a Dask cluster."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import joblib

from circumflex.core.arguments import Scheduler
from circumflex.core.errors import CircumflexError, import_extra
from circumflex.engine.experiment import Experiment, Job, JobResult, run_job
from circumflex.engine.workers import isolated, library_settings

if TYPE_CHECKING:
    from distributed import Client


CONNECT_SECONDS = 10
_ATTEMPTS = 3


@contextmanager
def connect(
    scheduler: Scheduler | None, experiments: Sequence[Experiment]
) -> Iterator[Cluster | None]:
    """The cluster of `scheduler`, or else the one that joblib has been told to use, if any."""
    with ExitStack() as stack:
        client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
        if scheduler is not None:
            client = stack.enter_context(_client(scheduler))
        yield None if client is None else stack.enter_context(closing(Cluster(client, experiments)))


class Cluster:
    """As `LocalWorkers`, but elsewhere. The data goes to each worker once, and then only jobs."""

    def __init__(self, client: Any, experiments: Sequence[Experiment]) -> None:
        self.client, self.shipment = client, _Shipment(experiments, library_settings())
        self.lock, self.closed = threading.Lock(), False
        self.sent: Any = None
        self.tasks: set[Any] = set()
        self._send()
        self.size = max(1, sum(client.nthreads().values()))
        self.capacity = 2 * self.size

    def submit(
        self, experiment: Experiment, job: Job, allowance: float | None
    ) -> Future[JobResult]:
        future: Future[JobResult] = Future()
        self._attempt(future, self.shipment.experiments.index(experiment), job, _ATTEMPTS)
        return future

    def keep_pace(self, n_finished: int) -> None:
        pass

    def close(self) -> None:
        self.closed = True
        self.client.cancel(list(self.tasks))

    def _attempt(self, future: Future[JobResult], position: int, job: Job, attempts: int) -> None:
        sent = self.sent
        task = self.client.submit(_run_shipped, sent, position, job, pure=False)
        self.tasks.add(task)

        def settle(task: Any) -> None:
            self.tasks.discard(task)
            if self.closed:
                return
            try:
                try:
                    future.set_result(task.result())
                except Exception:
                    # Dask reruns a dead worker's jobs, but not when the data died with it.
                    if attempts == 1:
                        raise
                    self._send(unless_newer_than=sent)
                    self._attempt(future, position, job, attempts - 1)
            except Exception as error:
                future.set_exception(_failure(error))

        task.add_done_callback(settle)

    def _send(self, unless_newer_than: Any = None) -> None:
        with self.lock:
            if self.sent is not unless_newer_than:
                return
            try:
                self.client.wait_for_workers(1, timeout=CONNECT_SECONDS)
            except TimeoutError as error:
                raise CircumflexError("The Dask scheduler has no workers. Start one.") from error
            key = f"circumflex-data-{uuid.uuid4().hex}"
            self.sent = self.client.scatter({key: self.shipment}, broadcast=True)[key]


class _Shipment:
    """What each worker holds. Not a list, which Dask would take apart."""

    def __init__(self, experiments: Sequence[Experiment], settings: dict[str, Any]) -> None:
        self.experiments, self.settings = list(experiments), settings


def _run_shipped(shipment: _Shipment, position: int, job: Job) -> JobResult:
    with isolated(shipment.settings):
        return run_job(shipment.experiments[position], job)


def _client(scheduler: Scheduler) -> AbstractContextManager[Client]:
    """A client that we connect is closed afterwards. The user's own stays open."""
    distributed = import_extra("distributed", "dask", "A cluster needs")
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise CircumflexError("The Dask client is closed. Give one that is connected.")
        return nullcontext(scheduler)
    try:
        return closing(distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError, TypeError) as error:
        raise CircumflexError(
            f"Cannot reach a Dask scheduler at '{scheduler}'. Check that it is running, and that "
            "the address reads like tcp://host:8786."
        ) from error


def _failure(error: Exception) -> CircumflexError:
    if isinstance(error, CircumflexError):
        return error
    return CircumflexError(
        f"The cluster failed: {type(error).__name__}: {error}. Check that its workers are alive "
        "and have this version of circumflex."
    )
