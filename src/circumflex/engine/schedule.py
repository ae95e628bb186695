"""Which job goes next."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain, zip_longest

from circumflex.core.running import clock
from circumflex.engine.history import History
from circumflex.engine.jobs import Job
from circumflex.search.base import Proposal, Search

#: A job is set aside once it takes this many times as long as expected, and more than its share.
_PATIENCE = 4


class Lane:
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
    def seconds_to_next_candidate(self) -> float:
        return self.job_seconds * len(self.groups[0])

    def _take(self, proposal: Proposal) -> None:
        groups, total = self.history.jobs_for(proposal), self.history.n_resamples
        self._n_resamples = min(proposal.n_resamples or total, total)
        self.n_planned += sum(map(len, groups))
        if groups and not self.timed:
            groups = [[job for job in chain(*zip_longest(*groups)) if job is not None]]
        self.groups.extend(map(deque, groups))


def next_lane(
    lanes: Sequence[Lane], deadline: float | None, n_workers: int
) -> tuple[Lane | None, float | None]:
    """The lane to take a job from, and the seconds after which that job should be set aside.

    Under a time limit, the turn goes to the search that would have used the least time once its
    next candidate is complete. So cheap ones go first, each gets a share, and one that could not
    finish waits until nothing else does.
    """
    waiting = [lane for lane in lanes if lane.groups]
    if deadline is None or len(waiting) < 2:
        return next(iter(waiting), None), None
    seconds_left = (deadline - clock()) * n_workers

    def turn(lane: Lane) -> tuple[bool, float, int]:
        needed = lane.seconds_to_next_candidate
        used = lane.history.log.seconds + lane.wasted_seconds
        return needed > seconds_left, used + needed, lane.n_running

    lane = min(waiting, key=turn)
    share = seconds_left / len(waiting) / len(lane.groups[0])
    return lane, max(share, _PATIENCE * lane.job_seconds)
