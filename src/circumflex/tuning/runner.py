"""The one runner: every fit in a resample goes through it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import joblib

from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike
from circumflex.core.method import Parameter
from circumflex.tuning.checkpoint import Checkpoint
from circumflex.tuning.cluster import Cluster, active_client
from circumflex.tuning.isolation import isolated
from circumflex.tuning.jobs import Job, JobResult, run_job
from circumflex.tuning.progress import progress_bar
from circumflex.tuning.threads import run_in_threads
from circumflex.tuning.trial import Trial

#: A job, with the position of its trial.
Item = tuple[int, Job]


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. Only the deadline can change its result."""

    threads: int = 1
    progress: bool | None = False
    checkpoint: PathLike | None = None
    deadline: float | None = None

    @classmethod
    def from_keywords(
        cls,
        n_jobs: int | None = None,
        progress: bool | None = False,
        checkpoint: PathLike | None = None,
        time_limit: float | None = None,
    ) -> RunOptions:
        jobs = Parameter("n_jobs", kind=int).check(n_jobs)
        if jobs == 0:
            raise CircumflexError("n_jobs cannot be 0. Give 1 or more, or -1 for all cores.")
        if jobs is None or jobs < 0:
            jobs = max(1, joblib.cpu_count() + 1 + (jobs or -1))
        seconds = Parameter("time_limit", kind=float, above=0).check(time_limit)
        return cls(jobs, progress, checkpoint, seconds and time.monotonic() + seconds)


def run(trials: Sequence[Trial], options: RunOptions) -> None:
    """Run the jobs of all the trials in one pool, until they are done or time is up."""
    label = ", ".join(dict.fromkeys(trial.experiment.method.name for trial in trials))
    totals = [trial.jobs_left() for trial in trials]
    with isolated(), progress_bar(label, sum(totals), options.progress) as advance:
        pool = _Pool(trials, options, advance)
        while items := [(i, job) for i, trial in enumerate(trials) for job in trial.next_jobs()]:
            pool.run(items if options.deadline is None else _candidate_by_candidate(items))
    for trial in trials:
        trial.workspace.release()


def _candidate_by_candidate(items: list[Item]) -> list[Item]:
    """So that at any moment the finished work is whole candidates, and each method has some."""
    turns: dict[int, dict[tuple[int, ...], int]] = {}
    for trial, job in items:
        groups = turns.setdefault(trial, {})
        groups.setdefault(job.candidates, len(groups))
    return sorted(items, key=lambda item: (turns[item[0]][item[1].candidates], item[0]))


class _Pool:
    def __init__(
        self, trials: Sequence[Trial], options: RunOptions, advance: Callable[[int], None]
    ) -> None:
        self.trials, self.options, self.advance = trials, options, advance
        experiments = [trial.experiment for trial in trials]
        folder = options.checkpoint
        self.checkpoints = [Checkpoint(folder, each) for each in experiments] if folder else []
        client = active_client()
        self.cluster = None if client is None else Cluster(client, experiments)
        for trial in trials:
            trial.workspace.kept = options.threads

    def run(self, items: list[Item]) -> None:
        waiting = [item for item in items if not self._resume(item)]
        if self.cluster is not None and waiting:
            self.cluster.run(waiting, self._keep, self.options.deadline)
        else:
            threads, deadline = self.options.threads, self.options.deadline
            run_in_threads(self._work, waiting, self._keep, threads, deadline)

    def _work(self, item: Item) -> JobResult:
        trial, job = item
        if trial:
            self.trials[trial - 1].workspace.release()
        return run_job(self.trials[trial].workspace, job)

    def _resume(self, item: Item) -> bool:
        result = self.checkpoints[item[0]].load(item[1]) if self.checkpoints else None
        if result is not None:
            self._receive(item, result)
        return result is not None

    def _keep(self, item: Item, result: JobResult) -> None:
        if self.checkpoints:
            self.checkpoints[item[0]].save(item[1], result)
        self._receive(item, result)

    def _receive(self, item: Item, result: JobResult) -> None:
        self.trials[item[0]].receive(item[1], result)
        self.advance(1)
