"""Searches over subsets of the predictors: by a genetic algorithm, and by simulated annealing.

A candidate is `{"columns": names}`. Here a subset is a row of booleans, one for each predictor.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.core.step import all_sources
from circumflex.search.base import Proposal, Search, SearchHistory

#: How many subsets are drawn for each one that is wanted, since some will have been tried.
_SPARE_DRAWS = 20
#: Annealing goes back to the best subset after this many steps without a better one.
_PATIENCE = 10
#: A step of annealing changes at most this share of the predictors, or else two.
_LARGEST_STEP = 0.05
#: At first, a loss of this many standard errors is accepted with a chance of 1 in e.
_FIRST_TEMPERATURE = 0.25


@storable("genetic_search")
@dataclass(frozen=True, eq=False)
class GeneticSearch(Search):
    """`iters` generations of `pop_size` subsets, each bred from the best so far (Holland 1975).

    A parent is the better of two that are drawn. A child takes each predictor's place from either
    parent, and then one predictor in the mean is switched.
    """

    iters: int = 10
    pop_size: int = 10

    def propose(self, history: SearchHistory) -> Proposal | None:
        tried = _Tried(history)
        if len(tried.subsets) >= self.iters * self.pop_size:
            return None
        shape = _SPARE_DRAWS * self.pop_size, len(tried.names)
        if not len(tried.subsets):
            return tried.propose(tried.random_subsets(shape[0]), self.pop_size)
        # Of equally good subsets, the smaller ranks first.
        ranked = np.lexsort((tried.subsets.sum(axis=1), -tried.scores))[: self.pop_size]
        parents = ranked[tried.rng.integers(len(ranked), size=(2, 2, shape[0])).min(axis=0)]
        children = np.where(tried.rng.random(shape) < 0.5, *tried.subsets[parents])
        switched = tried.rng.random(shape) < 1 / shape[1]
        return tried.propose(children ^ switched, self.pop_size)


@storable("annealing_search")
@dataclass(frozen=True, eq=False)
class AnnealingSearch(Search):
    """`iters` subsets, each a small step from the current one (Kirkpatrick and others 1983).

    A step to a worse subset is taken too, with a chance that falls as the search goes on.
    """

    iters: int = 100

    def propose(self, history: SearchHistory) -> Proposal | None:
        tried = _Tried(history)
        if len(tried.subsets) >= self.iters:
            return None
        if not len(tried.subsets):
            return tried.propose(tried.random_subsets(_SPARE_DRAWS), 1)
        n_names = len(tried.names)
        most = max(2, int(_LARGEST_STEP * n_names))
        n_switched = tried.rng.integers(most, size=(_SPARE_DRAWS, 1)) + 1
        steps = tried.rng.permuted(np.arange(n_names) < n_switched, axis=1)
        near = tried.subsets[self._current(tried, history.seed)] ^ steps
        # Where every near subset has been tried, it starts afresh.
        return tried.propose(np.vstack([near, tried.random_subsets(_SPARE_DRAWS)]), 1)

    def _current(self, tried: _Tried, seed: int) -> int:
        """Where the walk stands. A search keeps no state, so the walk is gone through again."""
        luck = np.random.default_rng(derive_seed(seed, "annealing")).exponential(size=self.iters)
        current = best = restarted = 0
        for step, score in enumerate(tried.scores.tolist()):
            temperature = _FIRST_TEMPERATURE * tried.errors[current] * (1 - step / self.iters)
            if score >= tried.scores[current] - temperature * luck[step]:
                current = step
            if score > tried.scores[best]:
                best = step
            if step - max(best, restarted) >= _PATIENCE:
                current, restarted = best, step
        return current


class _Tried:
    """The `subsets` so far, with their mean `scores` and the standard `errors` of those."""

    def __init__(self, history: SearchHistory) -> None:
        self.names = np.array(list(all_sources(history.design().columns)), dtype=object)
        kept = [set(candidate["columns"]) for candidate in history.candidates]
        subsets = [[name in each for name in self.names] for each in kept]
        self.subsets = np.array(subsets, dtype=bool).reshape(len(kept), len(self.names))
        by_resample = pd.DataFrame(history.oriented_scores())
        self.scores = by_resample.mean(axis=1).fillna(-np.inf).to_numpy()
        self.errors = by_resample.sem(axis=1).fillna(0).to_numpy()
        self.rng = np.random.default_rng(derive_seed(history.seed, "subsets", len(kept)))

    def random_subsets(self, n_subsets: int) -> Bools:
        """Of all sizes, but mostly small ones."""
        shares = self.rng.uniform(size=(n_subsets, 1)) ** 2
        places = self.rng.permuted(np.tile(np.arange(len(self.names)), (n_subsets, 1)), axis=1)
        return np.asarray(places <= shares * len(self.names))

    def propose(self, subsets: Bools, most: int) -> Proposal | None:
        """The first of the `subsets` that are new and not empty. None if there are none."""
        known = set(map(bytes, self.subsets))
        new = {bytes(each): each for each in subsets if each.any() and bytes(each) not in known}
        candidates = [{"columns": tuple(self.names[each])} for each in new.values()]
        return Proposal(candidates[:most]) if candidates else None
