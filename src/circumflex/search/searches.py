"""The searches over a method's parameters: a grid, a race, random draws and a Bayesian one."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats
from circumflex.core.method import Params
from circumflex.core.seeds import derive_seed, digest
from circumflex.core.state import storable
from circumflex.search.base import Proposal, Search, SearchHistory
from circumflex.search.candidates import (
    DEFAULT_TUNE_LENGTH,
    KnownParameters,
    Space,
    check_size,
    with_fixed_values,
)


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


_DEFAULT_LENGTH = 20
_FEWEST_FIRST = 4
_FINE_GRID = 10
_N_OFFERS = 600
_NEAR = 0.1
#: Every so many proposals bring a second candidate that shares the first one's fit.
_SHARING_EVERY = 3


@storable("bayes_search")
@dataclass(frozen=True, eq=False)
class BayesSearch(Search):
    """`length` candidates: a third spread evenly, then each of greatest expected improvement."""

    draws: ClassVar[bool] = True

    def propose(self, history: SearchHistory) -> Proposal | None:
        length, tried = self.length or _DEFAULT_LENGTH, history.candidates
        if len(tried) >= length:
            return None
        rng = np.random.default_rng(derive_seed(history.seed, "bayes", len(tried)))
        if not (space := self._space(history)):
            if self.grid is not None:
                return None if tried else Proposal(self.grid)
            # A method that declares no ranges is searched over a fine grid of its own.
            fine = GridSearch(length=_FINE_GRID).candidates(history)
            return replace(self, grid=fine).propose(history)
        if not tried:
            n_first = min(length, max(_FEWEST_FIRST, length // 3))
            # A Latin hypercube: each axis is covered evenly.
            slots = np.column_stack([rng.permutation(n_first) for _ in range(len(space))])
            first = self._offers(space, (slots + rng.random(slots.shape)) / n_first, history, rng)
            return Proposal(first[:n_first])
        surrogate = _Surrogate(space.points(tried), history.oriented_scores())
        near = surrogate.best + _NEAR * rng.normal(size=(_N_OFFERS, len(space)))
        points = np.vstack([rng.random(near.shape), near.clip(0, 1)])
        if not (offers := self._offers(space, points, history, rng)):
            return None
        chosen = [offers[surrogate.improvement(space.points(offers)).argmax()]]
        shared = [name in history.method.shared for name in space.ranges]
        if any(shared) and (all(shared) or len(tried) % _SHARING_EVERY == 0):
            chosen += _sharing(chosen[0], offers, history, space, surrogate)
        return Proposal(chosen[: length - len(tried)])

    def _space(self, history: SearchHistory) -> Space:
        if self.grid is None:
            return Space.of(self.ranges, history)
        values = {n: {digest(row[n]): row[n] for row in self.grid} for n in self.grid[0]}
        return Space({name: list(each.values()) for name, each in values.items()}, frozenset())

    def _offers(
        self, space: Space, points: Floats, history: SearchHistory, rng: np.random.Generator
    ) -> list[Params]:
        """The distinct candidates at the `points` that are yet to be tried; or some of a grid."""
        if self.grid is None:
            rows = list(map(KnownParameters.of(history.pipeline).checked, space.candidates(points)))
        else:
            rows = [self.grid[at] for at in rng.permutation(len(self.grid))[: 2 * _N_OFFERS]]
        tried = set(map(digest, history.candidates))
        return [row for key, row in {digest(row): row for row in rows}.items() if key not in tried]


def _sharing(
    first: Params, offers: list[Params], history: SearchHistory, space: Space, model: _Surrogate
) -> list[Params]:
    """The most promising other candidate that the fit of `first` would serve too."""
    shared = history.method.shared
    taken = set(map(digest, [first, *history.candidates]))
    others = [first | {name: row[name] for name in shared if name in row} for row in offers]
    if not (others := [row for row in others if digest(row) not in taken]):
        return []
    points = space.points(others)
    apart = np.abs(points - space.points([first])).max(axis=1).clip(max=2 * _NEAR)
    return [others[(model.improvement(points) * apart**2).argmax()]]


class _Surrogate:
    """A Gaussian process of the candidates' mean scores. One that failed counts as the worst."""

    def __init__(self, points: Floats, scores: Floats) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        known = np.isfinite(scores)
        means = np.where(known, scores, 0).sum(axis=1) / known.sum(axis=1).clip(1)
        scored = known.any(axis=1)
        behind = np.where(scored, means[scored].max(initial=-np.inf) - means, np.nan)
        behind = np.nan_to_num(behind, nan=np.nanmax(behind) if scored.any() else 0)
        # On a log scale, so that a few hopeless candidates do not flatten all the good ones.
        self.heights = -np.log(behind + (np.quantile(behind, 0.3) or behind.mean() or 1))
        self.best = points[self.heights.argmax()]
        shape = kernels.Matern(np.full(points.shape[1], 0.5), (0.1, 5), nu=2.5)
        kernel = kernels.ConstantKernel(1, (0.1, 10)) * shape + kernels.WhiteKernel(0.01, (1e-4, 1))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.process = GaussianProcessRegressor(kernel, normalize_y=True)
            self.process.fit(points, self.heights)

    def improvement(self, points: Floats) -> Floats:
        mean, spread = self.process.predict(points, return_std=True)
        gain, norm = (mean - self.heights.max()) / spread, scipy.stats.norm
        return np.asarray(spread * (gain * norm.cdf(gain) + norm.pdf(gain)))
