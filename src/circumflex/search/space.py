"""Ranges of parameters as a unit cube, in which random and Bayesian search move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.method import Params, Range, Ranges
from circumflex.core.seeds import digest
from circumflex.search.base import SearchHistory
from circumflex.search.candidates import Vocabulary

_DIGITS = 4


@dataclass(frozen=True)
class Space:
    """One axis for each of the `ranges`. The `whole` parameters take whole numbers."""

    ranges: Ranges
    whole: frozenset[str]

    @classmethod
    def of(cls, given: Ranges, history: SearchHistory) -> Space:
        """The `given` ranges, or else the method's own for what the user has not fixed."""
        pipeline = history.pipeline
        if not given:
            own = pipeline.method.ranges(history.design(), pipeline.params)
            given = {name: axis for name, axis in own.items() if name not in pipeline.params}
        known = Vocabulary.of(pipeline).known
        whole = [
            name
            for name, axis in given.items()
            if isinstance(axis, Range) and (known[name].kind or type(axis.low + axis.high)) is int
        ]
        return cls(given, frozenset(whole))

    def __len__(self) -> int:
        return len(self.ranges)

    def candidates(self, points: Floats) -> list[Params]:
        """The candidate at each point of the cube."""
        columns = [self._values(name, at) for name, at in zip(self.ranges, points.T, strict=True)]
        return [dict(zip(self.ranges, row, strict=True)) for row in zip(*columns, strict=True)]

    def points(self, candidates: list[Params]) -> Floats:
        """Where each candidate lies in the cube."""
        return np.column_stack([self._places(n, [c[n] for c in candidates]) for n in self.ranges])

    def _ends(self, name: str, axis: Range) -> Floats:
        """Each whole number gets the stretch that rounds to it."""
        reach = 0.5 * (name in self.whole)
        ends = np.array([axis.low - reach, axis.high + reach])
        return np.log(ends) if axis.log else ends

    def _values(self, name: str, places: Floats) -> list[Any]:
        if not isinstance(axis := self.ranges[name], Range):
            return [axis[min(int(place * len(axis)), len(axis) - 1)] for place in places]
        values = np.interp(places, (0, 1), self._ends(name, axis))
        values = np.exp(values) if axis.log else values
        if name in self.whole:
            return [int(v) for v in values.round().clip(np.ceil(axis.low), np.floor(axis.high))]
        return [float(np.clip(float(f"{v:.{_DIGITS}g}"), axis.low, axis.high)) for v in values]

    def _places(self, name: str, values: list[Any]) -> Floats:
        if not isinstance(axis := self.ranges[name], Range):
            place = {digest(value): (at + 0.5) / len(axis) for at, value in enumerate(axis)}
            return np.array([place[digest(value)] for value in values])
        scaled = np.log(values) if axis.log else np.array(values)
        return np.asarray(np.interp(scaled, self._ends(name, axis), (0, 1)))
