"""The one runner: every fit in a resample goes through it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import joblib

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike
from circumflex.core.method import Parameter
from circumflex.core.running import clock, stop_if_cancelled
from circumflex.core.threads import POLL_SECONDS
from circumflex.engine.checkpoint import Checkpoint
from circumflex.engine.cluster import Scheduler, connect
from circumflex.engine.history import History
from circumflex.engine.isolation import isolated
from circumflex.engine.jobs import Job, JobResult
from circumflex.engine.progress import progress_bar
from circumflex.engine.schedule import Lane, next_lane
from circumflex.engine.workers import LocalWorkers, SetAside, Workers
from circumflex.search.base import Proposal, Search


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. Only the deadline can change its result."""

    threads: int = 1
    progress: bool | None = False
    checkpoint: PathLike | None = None
    deadline: float | None = None
    scheduler: Scheduler | None = None

    @classmethod
    def from_keywords(
        cls,
        n_jobs: Any = None,
        progress: bool | None = None,
        checkpoint: PathLike | None = None,
        time_limit: Any = None,
        scheduler: Scheduler | None = None,
    ) -> RunOptions:
        """The time limit starts to run now."""
        threads = Parameter("n_jobs", kind=int).check(n_jobs)
        if threads == 0:
            raise CircumflexError("n_jobs cannot be 0. Give 1 or more, or -1 for all cores.")
        if threads is None or threads < 0:
            threads = max(1, joblib.cpu_count() + 1 + (threads or -1))
        seconds = Parameter("time_limit", kind=float, above=0).check(time_limit)
        return cls(threads, progress, checkpoint, seconds and clock() + seconds, scheduler)


@dataclass(frozen=True)
class Start:
    """A search that is ready to run, with its empty history and its first proposal."""

    search: Search
    history: History
    proposal: Proposal


def run(starts: Sequence[Start], options: RunOptions) -> list[History]:
    """Run the searches in one pool until they end or time is up, and give their histories."""
    timed = options.deadline is not None
    lanes = [Lane(each.search, each.history, each.proposal, timed) for each in starts]
    experiments = [lane.history.experiment for lane in lanes]
    label = ", ".join(dict.fromkeys(each.pipeline.method.name for each in experiments))
    try:
        with (
            isolated(),
            connect(options.scheduler, experiments) as cluster,
            LocalWorkers(options.threads, timed) as local,
            progress_bar(label, options.progress) as show_progress,
        ):
            loop = _Loop(lanes, cluster or local, options)
            while loop.step():
                show_progress(loop.n_finished, sum(lane.n_planned for lane in lanes))
    finally:
        for experiment in experiments:
            experiment.cache.forget_resamples()
    return _on_common_resamples([lane.history for lane in lanes])


class _Loop:
    """Hands out jobs and takes in their results, on the caller's thread."""

    def __init__(self, lanes: list[Lane], workers: Workers, options: RunOptions) -> None:
        self.lanes, self.workers, self.deadline = lanes, workers, options.deadline
        folder = options.checkpoint
        self.checkpoints = {lane: Checkpoint(folder, lane.history) for lane in lanes if folder}
        self.running: dict[Future[JobResult], tuple[Lane, Job]] = {}
        self.n_finished = 0

    def step(self) -> bool:
        """False at the end. At the deadline, or on Ctrl-C, the jobs in flight are abandoned."""
        stop_if_cancelled()
        if self.deadline is not None and clock() >= self.deadline:
            return False
        while len(self.running) < self.workers.capacity and self._hand_out():
            pass
        if not self.running:
            return False
        finished = wait(self.running, POLL_SECONDS, FIRST_COMPLETED).done
        self.workers.keep_pace(len(finished))
        for future in finished:
            lane, job = self.running.pop(future)
            try:
                result = future.result()
            except SetAside as stopped:
                lane.set_aside(job, stopped.seconds)
                continue
            if self.checkpoints:
                self.checkpoints[lane].save(job, result)
            self._record(lane, job, result)
        return True

    def _hand_out(self) -> bool:
        lane, allowance = next_lane(self.lanes, self.deadline, self.workers.size)
        if lane is None:
            return False
        job = lane.pop()
        if self.checkpoints and (kept := self.checkpoints[lane].load(job)) is not None:
            self._record(lane, job, kept)
        else:
            self.running[self.workers.submit(lane.history.experiment, job, allowance)] = lane, job
        return True

    def _record(self, lane: Lane, job: Job, result: JobResult) -> None:
        lane.history.record(job, result)
        lane.finished(result.seconds)
        self.n_finished += 1
        if not lane.n_running and not lane.groups:
            lane.history.experiment.cache.forget_resamples()


def _on_common_resamples(histories: list[History]) -> list[History]:
    """Where time ran out on a search that goes in rounds, all are judged on those it finished."""
    reached = [
        each.log.reached
        for each in histories
        if each.log.reached and not len(each.complete) and set(each.log.wanted) - each.log.failed
    ]
    return [each.shortened(min(reached)) for each in histories] if reached else histories
