"""Columns for a library that holds numbers in single precision."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.learners.boosting.trees import COLUMN, BoostedTrees

_LEAST_KEPT = 0.95


@dataclass(frozen=True)
class SinglePrecision:
    """A column whose values it would merge, such as 1.7e9 ± 1,000, goes in as their ranks.

    `midpoints` has, for each such column, the points between its training values.
    """

    midpoints: dict[int, Floats]

    @classmethod
    def of(cls, x: Floats) -> SinglePrecision:
        midpoints = {}
        for at, column in enumerate(x.T):
            values = np.unique(column[~np.isnan(column)])
            with np.errstate(over="ignore"):
                rounded = values.astype(np.float32)
            n_kept = 1 + np.count_nonzero(rounded[1:] != rounded[:-1])
            if n_kept < _LEAST_KEPT * len(values) or np.isinf(rounded).any():
                between = values[:-1] / 2 + values[1:] / 2
                midpoints[at] = np.where(between < values[1:], between, values[:-1])
        return cls(midpoints)

    def ranked(self, x: Floats) -> Floats:
        if not self.midpoints:
            return x
        x = x.copy()
        for at, midpoints in self.midpoints.items():
            x[:, at] = np.where(np.isnan(x[:, at]), np.nan, np.searchsorted(midpoints, x[:, at]))
        return x

    def in_own_units(self, trees: BoostedTrees) -> BoostedTrees:
        """Trees that were grown on `ranked` columns, with their cuts between the values."""
        cuts = trees.cuts.copy()
        for at, midpoints in self.midpoints.items():
            own = trees.splits[:, COLUMN] == at
            last_left = np.floor(cuts[own]).clip(-1, len(midpoints)).astype(np.intp)
            cuts[own] = np.concatenate([[-np.inf], midpoints, [np.inf]])[last_left + 1]
        return replace(trees, cuts=cuts)
