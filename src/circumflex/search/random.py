"""Trying candidates that are drawn at random."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from circumflex.core.method import Params
from circumflex.core.seeds import derive_seed
from circumflex.core.state import storable
from circumflex.search.base import Proposal, Search, SearchHistory
from circumflex.search.candidates import DEFAULT_TUNE_LENGTH, with_fixed_values
from circumflex.search.space import Space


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
            rows = pipeline.method.random_grid(history.design(), length, pipeline.params, rng)
        return with_fixed_values(rows, pipeline)
