"""The one runner: every fit in a resample goes through it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import joblib

from circumflex.core.arguments import Scheduler
from circumflex.core.errors import CircumflexError
from circumflex.core.files import PathLike
from circumflex.core.method import Parameter, Params
from circumflex.core.running import POLL_SECONDS, clock, stop_if_cancelled
from circumflex.engine.checkpoint import Checkpoint
from circumflex.engine.cluster import Cluster, connect
from circumflex.engine.experiment import Experiment, Job, JobResult
from circumflex.engine.history import History
from circumflex.engine.workers import LocalWorkers, SetAside, isolated
from circumflex.search.base import Proposal, Search
from circumflex.search.searches import GridSearch


@dataclass(frozen=True)
class Watcher:
    """Follows a run of `auto`, and can end it.

    After each model, `show` gets the leaderboard's rows, without `adds`. Once `says_stop`, the
    best so far is finished.

    >>> import circumflex as cx
    >>> shown = []
    >>> watcher = cx.Watcher(shown.append, says_stop=lambda: len(shown) == 2)
    >>> len(cx.auto("mpg ~ .", cx.load_dataset("mtcars"), watcher=watcher).leaderboard)
    2
    """

    show: Callable[[list[dict[str, Any]]], None]
    says_stop: Callable[[], bool]


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. Only the deadline and the watcher can change its result."""

    threads: int = 1
    progress: bool | None = False
    checkpoint: PathLike | None = None
    deadline: float | None = None
    scheduler: Scheduler | None = None
    #: The seconds from the start of the call to the deadline.
    time_limit: float | None = None
    watcher: Watcher | None = None

    @classmethod
    def from_keywords(
        cls,
        n_jobs: Any = None,
        progress: bool | None = None,
        checkpoint: PathLike | None = None,
        time_limit: Any = None,
        scheduler: Scheduler | None = None,
        watcher: Watcher | None = None,
    ) -> RunOptions:
        """The time limit starts to run now."""
        threads = Parameter("n_jobs", kind=int).check(n_jobs)
        if threads == 0:
            raise CircumflexError("n_jobs cannot be 0. Give 1 or more, or -1 for all cores.")
        if threads is None or threads < 0:
            threads = max(1, joblib.cpu_count() + 1 + (threads or -1))
        seconds = Parameter("time_limit", kind=float, above=0).check(time_limit)
        deadline = None if seconds is None else clock() + seconds
        if not isinstance(watcher, Watcher | None):
            raise CircumflexError("watcher must be a Watcher(show, says_stop), of two functions.")
        return cls(threads, progress, checkpoint, deadline, scheduler, seconds, watcher)


@dataclass(frozen=True)
class Start:
    """A search that is ready to run, with its empty history and its first proposal."""

    search: Search
    history: History
    proposal: Proposal


def run(starts: Sequence[Start], options: RunOptions) -> list[History]:
    """Run the searches in one pool until they end or time is up, and give their histories."""
    timed = options.deadline is not None
    searches = [RunningSearch(each.search, each.history, each.proposal, timed) for each in starts]
    experiments = [search.history.experiment for search in searches]
    label = ", ".join(dict.fromkeys(each.pipeline.inner.name for each in experiments))
    try:
        with (
            isolated(),
            connect(options.scheduler, experiments) as cluster,
            LocalWorkers(options.threads, timed) as local,
            progress_bar(label, options.progress) as show_progress,
        ):
            loop = _Loop(searches, cluster or local, options)
            while loop.step():
                show_progress(loop.n_finished, sum(search.n_planned for search in searches))
    finally:
        for experiment in experiments:
            experiment.cache.forget_resamples()
    return _on_common_resamples([search.history for search in searches])


class _Loop:
    """Hands out jobs and takes in their results, on the caller's thread."""

    def __init__(
        self, searches: list[RunningSearch], workers: LocalWorkers | Cluster, options: RunOptions
    ) -> None:
        self.searches, self.workers, self.deadline = searches, workers, options.deadline
        folder = options.checkpoint
        self.checkpoints = {
            search: Checkpoint(folder, search.history) for search in searches if folder
        }
        self.running: dict[Future[JobResult], tuple[RunningSearch, Job]] = {}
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
            search, job = self.running.pop(future)
            try:
                result = future.result()
            except SetAside as stopped:
                search.set_aside(job, stopped.seconds)
                continue
            if self.checkpoints:
                self.checkpoints[search].save(job, result)
            self._record(search, job, result)
        return True

    def _hand_out(self) -> bool:
        search, allowance = next_search(self.searches, self.deadline, self.workers.size)
        if search is None:
            return False
        job = search.pop()
        if self.checkpoints and (kept := self.checkpoints[search].load(job)) is not None:
            self._record(search, job, kept)
        else:
            future = self.workers.submit(search.history.experiment, job, allowance)
            self.running[future] = search, job
        return True

    def _record(self, search: RunningSearch, job: Job, result: JobResult) -> None:
        search.history.record(job, result)
        search.finished(result.seconds)
        self.n_finished += 1
        if not search.n_running and not search.groups:
            search.history.experiment.cache.forget_resamples()


def _on_common_resamples(histories: list[History]) -> list[History]:
    """Where time ran out on a search that goes in rounds, all are judged on those it finished."""
    reached = [
        each.log.reached
        for each in histories
        if each.log.reached and not len(each.complete) and set(each.log.wanted) - each.log.failed
    ]
    return [each.shortened(min(reached)) for each in histories] if reached else histories


def try_candidates(
    experiments: list[Experiment], candidates: list[list[Params]], threads: int
) -> list[History]:
    """Each experiment's history of the given candidates, with no choice and no refit."""
    starts = [
        Start(GridSearch(), History.begin(experiment), Proposal(some))
        for experiment, some in zip(experiments, candidates, strict=True)
    ]
    try:
        return run(starts, RunOptions(threads, progress=None))
    finally:
        for experiment in experiments:
            experiment.release()


def rerun(experiment: Experiment, candidates: list[Params], threads: int) -> History:
    """As `try_candidates`, for one experiment. A candidate that fails is refused."""
    (history,) = try_candidates([experiment], [candidates], threads)
    if failures := [n.text for n in history.log.ordered_notes() if n.kind == "failure"]:
        name = experiment.pipeline.name
        raise CircumflexError(f"'{name}' failed on held-out rows. {failures[0]}")
    return history


def with_outputs(history: History, candidates: list[int], threads: int) -> History:
    """The history, in which these candidates have been run again if they gave only values."""
    lacking = [at for at in candidates if not history.held_out.has_outputs[at]]
    if not lacking or not history.data.outcome.outputs or not history.pipeline.probabilities:
        return history
    experiment = replace(history.experiment, needs_outputs=True, scores_training_rows=())
    again = rerun(experiment, [history.candidates[at] for at in lacking], threads)
    store = history.held_out.copy()
    store.has_outputs[lacking] = True
    store.put(None, lacking, again.held_out.arrays)
    return history.changed(held_out=store)


#: A job is set aside once it takes this many times as long as expected, and more than its share.
_PATIENCE = 4


class RunningSearch:
    """One search while it runs: the jobs that its latest proposal has left, and their pace.

    Without a time limit they go resample by resample, so that the steps are fitted once. With one
    they go fit by fit, so that at any moment the finished work is whole candidates.
    """

    def __init__(self, search: Search, history: History, first: Proposal, timed: bool) -> None:
        self.search, self.history, self.timed = search, history, timed
        self.groups: deque[deque[Job]] = deque()
        self.n_running = self.n_planned = 0
        self.job_seconds = self.wasted_seconds = 0.0
        self._take(first)

    def pop(self) -> Job:
        job = self.groups[0].popleft()
        if not self.groups[0]:
            self.groups.popleft()
        self.n_running += 1
        return job

    def finished(self, seconds: float) -> None:
        """A job's result is in the history. The last of a proposal brings the next proposal."""
        self.n_running, self.job_seconds = self.n_running - 1, seconds
        if not self.groups and not self.n_running:
            self.history.log.reached = self._n_resamples
            if (proposal := self.search.propose(self.history)) is not None:
                self._take(proposal)

    def set_aside(self, job: Job, seconds: float) -> None:
        """A job was stopped, after `seconds`, to let the other searches have their turn."""
        if not self.groups or self.groups[0][0].positions != job.positions:
            self.groups.appendleft(deque())
        self.groups[0].appendleft(job)
        self.n_running, self.job_seconds = self.n_running - 1, 2 * seconds
        self.wasted_seconds += seconds

    @property
    def goes_first(self) -> bool:
        """The model on n-grams is seldom the cheapest, but is the one to have if time is short."""
        return self.history.pipeline.inner.text_as == "n-grams" and not len(self.history.complete)

    @property
    def seconds_to_next_candidate(self) -> float:
        return self.job_seconds * len(self.groups[0])

    def _take(self, proposal: Proposal) -> None:
        groups, total = self.history.jobs_for(proposal), self.history.n_resamples
        self._n_resamples = min(proposal.n_resamples or total, total)
        self.n_planned += sum(map(len, groups))
        if groups and not self.timed:
            # A grid's last fits are mostly its longest, which would leave threads idle at the end.
            groups = [[job for job in chain(*zip_longest(*groups[::-1])) if job is not None]]
        self.groups.extend(map(deque, groups))


def next_search(
    searches: Sequence[RunningSearch], deadline: float | None, n_workers: int
) -> tuple[RunningSearch | None, float | None]:
    """The search to take a job from, and the seconds after which that job should be set aside.

    Under a time limit, the turn goes to the search that would have used the least time once its
    next candidate is complete. So cheap ones go first, each gets a share, and one that could not
    finish waits until nothing else does.
    """
    waiting = [search for search in searches if search.groups]
    if deadline is None or len(waiting) < 2:
        return next(iter(waiting), None), None
    seconds_left = (deadline - clock()) * n_workers

    def turn(search: RunningSearch) -> tuple[bool, bool, float, int]:
        needed = search.seconds_to_next_candidate
        used = search.history.log.seconds + search.wasted_seconds
        return needed > seconds_left, not search.goes_first, used + needed, search.n_running

    search = min(waiting, key=turn)
    share = seconds_left / (1 if search.goes_first else len(waiting)) / len(search.groups[0])
    return search, max(share, _PATIENCE * search.job_seconds)


@contextmanager
def progress_bar(label: str, wanted: bool | None) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the jobs done and planned. It shows in a terminal or notebook."""
    in_notebook = "ipykernel" in sys.modules
    if wanted is None:
        wanted = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda done, total: None
        return

    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    # rich's own notebook display needs ipywidgets; notebooks redraw a plain line just as well.
    screen = console.Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    transient = screen.is_terminal and not in_notebook
    with progress.Progress(
        *columns, console=screen, transient=transient, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
