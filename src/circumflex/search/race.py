"""Dropping candidates that are clearly behind (Kuhn 2014, arXiv:1405.6974)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from circumflex.core.arrays import Bools, Floats
from circumflex.core.state import storable
from circumflex.search.base import Proposal, SearchHistory
from circumflex.search.grid import GridSearch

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
        if not 0 < (lap := int(done.max())) < history.n_resamples:
            return None
        running = np.flatnonzero(done == lap)
        running = running[~clearly_behind(history.oriented(running)[:, :lap])]
        candidates = [history.candidates[at] for at in running]
        return Proposal(candidates, lap + 1 if len(running) > 1 else None)


def clearly_behind(oriented: Floats) -> Bools:
    """Which candidates a one-sided test puts behind the leader.

    `oriented` is (candidates, resamples). Resamples are blocks in a two-way analysis of variance,
    so a resample that is hard for everybody adds no noise.
    """
    oriented = oriented[:, np.isfinite(oriented).all(axis=0)]
    n_candidates, n_resamples = oriented.shape
    if n_candidates < 2 or n_resamples < BURN_IN:
        return np.zeros(n_candidates, dtype=bool)
    means = oriented.mean(axis=1)
    residuals = oriented - means[:, None] - oriented.mean(axis=0) + means.mean()
    freedom = (n_candidates - 1) * (n_resamples - 1)
    error = np.sqrt(2 * (residuals**2).sum() / freedom / n_resamples)
    rounding = 1e-12 * np.abs(means).max()
    behind: Bools = means.max() - means > stdtrit(freedom, _CONFIDENCE) * error + rounding
    return behind
