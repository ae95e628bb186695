"""The searches that try a grid, or draw from one: all at once, or as a race."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats
from circumflex.core.method import Params
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.search.base import Proposal, Search, SearchHistory
from circumflex.search.candidates import DEFAULT_TUNE_LENGTH, Space, check_size, with_fixed_values


@storable("grid_search")
@dataclass(frozen=True, eq=False)
class GridSearch(Search):
    """The user's grid or else the method's own, all at once."""

    def propose(self, history: SearchHistory) -> Proposal | None:
        return None if history.candidates else Proposal(self.candidates(history))

    def candidates(self, history: SearchHistory) -> list[Params]:
        if self.grid is not None:
            return self.grid
        method, fixed = history.method, history.pipeline.params
        design, length = history.design(), self.length or DEFAULT_TUNE_LENGTH
        # A coarse grid shows how many parameters are crossed, before a huge one is built.
        if length > 10:
            coarse = method.default_grid(design, 4, fixed) or [{}]
            check_size(length ** math.floor(math.log(len(coarse), 4) + 1e-9))
        return with_fixed_values(method.default_grid(design, length, fixed), history.pipeline)


@storable("random_search")
@dataclass(frozen=True, eq=False)
class RandomSearch(Search):
    """`length` candidates, from the user's grid or ranges, or else from the method's."""

    draws: ClassVar[bool] = True

    def propose(self, history: SearchHistory) -> Proposal | None:
        return None if history.candidates else Proposal(self._candidates(history))

    def _candidates(self, history: SearchHistory) -> list[Params]:
        rng = np.random.default_rng(derive_seed(history.seed, "grid"))
        if self.grid is not None:
            return [self.grid[at] for at in sorted(rng.permutation(len(self.grid))[: self.length])]
        pipeline, length = history.pipeline, self.length or DEFAULT_TUNE_LENGTH
        if space := Space.of(self.ranges, history):
            rows = space.candidates(rng.random((length, len(space))))
        else:
            rows = pipeline.inner.random_grid(history.design(), length, pipeline.params, rng)
        return with_fixed_values(rows, pipeline)


BURN_IN = 3
_CONFIDENCE = 0.95


@storable("race")
@dataclass(frozen=True, eq=False)
class Race(GridSearch):
    """A grid that is tried a resample at a time, on the candidates that are still in the race."""

    def propose(self, history: SearchHistory) -> Proposal | None:
        if not history.candidates:
            return Proposal(self.candidates(history), BURN_IN)
        done = history.resamples_done()
        if not 0 < (n_done := int(done.max())) < history.n_resamples:
            return None
        running = np.flatnonzero(done == n_done)
        running = running[~clearly_behind(history.oriented_scores(running)[:, :n_done])]
        candidates = [history.candidates[at] for at in running]
        return Proposal(candidates, n_done + 1 if len(running) > 1 else None)


def clearly_behind(scores: Floats) -> Bools:
    """Which candidates a one-sided test puts behind the leader.

    `scores` are (candidates, resamples). Resamples are blocks in a two-way analysis of variance,
    so a resample that is hard for everybody adds no noise.
    """
    scores = scores[:, np.isfinite(scores).all(axis=0)]
    n_candidates, n_resamples = scores.shape
    if n_candidates < 2 or n_resamples < BURN_IN:
        return np.zeros(n_candidates, dtype=bool)
    means = scores.mean(axis=1)
    residuals = scores - means[:, None] - scores.mean(axis=0) + means.mean()
    freedom = (n_candidates - 1) * (n_resamples - 1)
    error = np.sqrt(2 * (residuals**2).sum() / freedom / n_resamples)
    rounding = 1e-12 * np.abs(means).max()
    margin = scipy.special.stdtrit(freedom, _CONFIDENCE) * error + rounding
    return np.asarray(means.max() - means > margin)
