"""The levels of a category that the training rows hold, and what stands in for any other."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import listing
from circumflex.core.state import require, storable

#: Among positions in `Levels.values`, a level that is not there.
UNSEEN = -1.0


@storable("formula_levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """A category's levels, in the order of its indicators.

    `values` are its codes, or the numbers that `factor()` made into levels. `typical` is a
    position among them.
    """

    values: Floats | list[float]
    typical: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def positions(self, numbers: Floats) -> Floats:
        """Where each number is in `values`; or `UNSEEN`; or NaN for a gap."""
        ascending, order = self._sorted
        at = ascending.searchsorted(numbers).clip(max=len(order) - 1)
        lacking = np.where(np.isfinite(numbers), UNSEEN, np.nan)
        return np.where(ascending[at] == numbers, order[at], lacking)

    @functools.cached_property
    def _sorted(self) -> tuple[Floats, Ints]:
        # The last entry equals nothing, and keeps an empty list searchable.
        values = np.append(np.asarray(self.values, dtype=np.float64), np.nan)
        order = np.argsort(values)
        return values[order], order

    def check_state(self) -> None:
        require(0 <= self.typical < max(len(self), 1), "a category's typical level")


class Typicality:
    """Finds the level whose outcome is likeliest to be near the plain average over levels."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @functools.cached_property
    def _targets(self) -> Floats:
        """The outcome as centred numbers, one row for each. With no outcome, zeros."""
        if not len(self.data.y):
            return np.zeros((1, len(self.data)))
        targets = self.data.outcome.targets(self.data.y)
        return np.ascontiguousarray((targets - targets.mean(axis=0)).T)

    def most_typical(self, codes: Floats) -> int:
        """One of the `codes` that the rows hold. Gaps and `UNSEEN` do not count."""
        held = codes >= 0
        if not held.any():
            return 0
        shifted = np.where(held, codes + 1, 0).astype(np.intp)
        weights = self.data.weights_or_ones / self.data.weights_or_ones.mean()
        sizes = np.bincount(shifted, weights)[1:]
        present = np.flatnonzero(sizes)
        if not len(present):
            return int(codes[held][0])
        sums = np.array([np.bincount(shifted, weights * each)[1:] for each in self._targets])
        means = sums[:, present] / sizes[present]
        distances = np.square(means - means.mean(axis=1, keepdims=True)).sum(axis=0)
        # A level of few rows may be near the average by luck: add its mean's own variance.
        expected = distances + (self._variance or 1.0) / sizes[present]
        return int(present[np.argmax(expected <= expected.min() * (1 + 1e-9))])

    @functools.cached_property
    def _variance(self) -> float:
        return float(np.square(self._targets).mean(axis=1).sum())


def remark_unseen(data: Dataset, rows: Bools, name: str, labels: Iterable[Any]) -> Dataset:
    """Mark the `rows` in which `name` holds these `labels`, unless an earlier step has."""
    start = f"'{name}' has a level that training never saw"
    for cause, marked in data.remarks.items():
        if cause.startswith(start):
            rows = rows & ~marked
    return data.remark(rows, f"{start} ({listing(labels, 3)})")
