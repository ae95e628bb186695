"""Running jobs on a Dask cluster, through joblib's backend."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import joblib

from circumflex.core.errors import CircumflexError
from circumflex.tuning.experiment import Experiment
from circumflex.tuning.isolation import isolated
from circumflex.tuning.jobs import Job, JobResult, run_job
from circumflex.tuning.workspace import Workspace

CONNECT_SECONDS = 10
_ATTEMPTS = 3


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Send the jobs of the calls inside to the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise CircumflexError(
            'A cluster needs the dask extra. In a clone, run: pip install ".[dask]"'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise CircumflexError(
            f"Cannot reach a Dask scheduler at '{address}'. Check that it is running, and that "
            "the address reads like tcp://host:8786."
        ) from error
    with client, joblib.parallel_config(backend="dask"):
        yield


def active_client() -> Any:
    """The Dask client that joblib has been told to use, or None."""
    return getattr(joblib.parallel.get_active_backend()[0], "client", None)


class Shipment:
    """The experiments, as each worker holds them. Workspaces are made where they are used."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self.experiments = list(experiments)
        self.workspaces: dict[int, Workspace] = {}

    def __reduce__(self) -> Any:
        return Shipment, (self.experiments,)


def run_shipped(shipment: Shipment, number: int, trial: int, job: Job) -> tuple[int, JobResult]:
    workspace = shipment.workspaces.setdefault(trial, Workspace(shipment.experiments[trial]))
    with isolated():
        return number, run_job(workspace, job)


class Cluster:
    """Sends the data to each worker once, and then only jobs."""

    def __init__(self, client: Any, experiments: Sequence[Experiment]) -> None:
        self.client, self.shipment = client, Shipment(experiments)
        self.sent: Any = None

    def run(
        self,
        items: Sequence[tuple[int, Job]],
        receive: Callable[[tuple[int, Job], JobResult], None],
        deadline: float | None,
    ) -> None:
        waiting = dict(enumerate(items))
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                for number, result in self._results(dict(waiting), deadline):
                    receive(waiting.pop(number), result)
                return
            except CircumflexError:
                raise
            except Exception as error:
                # Dask reruns a dead worker's jobs, but not when the data died with it.
                self.sent = None
                if not attempts_left:
                    raise CircumflexError(
                        f"The cluster failed: {type(error).__name__}: {error}. Check that its "
                        "workers are alive and have this version of circumflex."
                    ) from error

    def _results(self, items: dict[int, tuple[int, Job]], deadline: float | None) -> Iterator[Any]:
        if self.sent is None:
            self.sent = self._send()
        parallel = joblib.Parallel(n_jobs=-1, return_as="generator_unordered", batch_size=1)
        call = joblib.delayed(run_shipped)
        for answer in parallel(call(self.sent, number, *item) for number, item in items.items()):
            yield answer
            if deadline is not None and time.monotonic() >= deadline:
                return

    def _send(self) -> Any:
        try:
            self.client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError as error:
            raise CircumflexError("The Dask scheduler has no workers. Start one.") from error
        key = f"circumflex-data-{uuid.uuid4().hex}"
        return self.client.scatter({key: self.shipment}, broadcast=True)[key]
