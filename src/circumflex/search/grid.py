"""Trying every candidate of a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass

from circumflex.core.method import Params
from circumflex.core.state import storable
from circumflex.search.base import Proposal, Search, SearchHistory
from circumflex.search.candidates import DEFAULT_TUNE_LENGTH, check_size, with_fixed_values


@storable("grid_search")
@dataclass(frozen=True, eq=False)
class GridSearch(Search):
    """The user's grid or else the method's own, all at once."""

    def propose(self, history: SearchHistory) -> Proposal | None:
        return None if history.candidates else Proposal(self.candidates(history))

    def candidates(self, history: SearchHistory) -> list[Params]:
        if self.grid is not None:
            return self.grid
        method, fixed = history.pipeline.method, history.pipeline.params
        design, length = history.design(), self.length or DEFAULT_TUNE_LENGTH
        # A coarse grid shows how many parameters are crossed, before a huge one is built.
        if length > 10:
            coarse = method.default_grid(design, 4, fixed) or [{}]
            check_size(length ** math.floor(math.log(len(coarse), 4) + 1e-9))
        return with_fixed_values(method.default_grid(design, length, fixed), history.pipeline)
