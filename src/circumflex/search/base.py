"""The protocol of a search, what it may know, and the choice among what it has tried."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params, Ranges
from circumflex.core.seeds import digest
from circumflex.pipeline.pipeline import Pipeline

TOLERANCE_PERCENT = 1.5
_ROUNDING = 1e-12


class SearchHistory(Protocol):
    """What has been tried so far. Candidates are only ever added."""

    candidates: list[Params]

    @property
    def pipeline(self) -> Pipeline: ...

    @property
    def method(self) -> Method: ...

    @property
    def seed(self) -> int: ...

    @property
    def n_resamples(self) -> int: ...

    def design(self) -> Dataset:
        """All the training rows, as the method sees them."""

    def resamples_done(self) -> Ints:
        """How many resamples each candidate has been scored on; 0 if it failed in any."""

    def oriented_scores(self, candidates: Ints | None = None) -> Floats:
        """(candidates, resamples): the first metric, signed so that larger is better, or NaN."""


@dataclass(frozen=True)
class Proposal:
    """`candidates` to score on the first `n_resamples`, by default all. None is scored twice.

    >>> import circumflex as cx
    >>> cx.Proposal([{"k": 3}, {"k": 9}], n_resamples=2).candidates
    [{'k': 3}, {'k': 9}]
    """

    candidates: list[Params]
    n_resamples: int | None = None


@dataclass(frozen=True, eq=False)
class Search:
    """A way to choose what to try. It keeps no state, so equal histories give equal proposals.

    A subclass writes `propose`, and goes in `TrainControl(search=)`, as a class or an instance.
    `grid` and `ranges` are from the user's `tune_grid`, and `length` is `tune_length`.

    >>> import circumflex as cx
    >>> class Doubling(cx.Search):
    ...     def propose(self, history):
    ...         n_tried = len(history.candidates)
    ...         return cx.Proposal([{"k": 2**n_tried}]) if n_tried < 4 else None
    >>> control = cx.TrainControl("cv", search=Doubling)
    >>> fit = cx.train("Species ~ .", cx.load_dataset("iris"), "knn", control=control)
    >>> fit.results["k"].tolist()
    [1, 2, 4, 8]
    """

    #: Whether it draws from ranges, so that `tune_grid` may hold some.
    draws: ClassVar[bool] = False

    grid: list[Params] | None = None
    ranges: Ranges = field(default_factory=dict)
    length: int | None = None

    def propose(self, history: SearchHistory) -> Proposal | None:
        """What to try next, or None at the end. It is asked when the last proposal is done."""
        raise NotImplementedError

    def within(self, grid: list[Params] | None, ranges: Ranges, length: int | None) -> Self:
        """A copy with another `grid`, `ranges` and `length`."""
        changed = copy.copy(self)
        vars(changed).update(grid=grid, ranges=ranges, length=length)
        return changed

    def without(self, fixed: Params) -> Self:
        """A copy that leaves these parameters alone."""

        def rest(named: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in named.items() if name not in fixed}

        grid = None
        if self.grid is not None:
            grid = list({digest(row): row for row in map(rest, self.grid)}.values())
        return self.within(grid, rest(self.ranges), self.length)


def choose(scores: Floats, standard_error: Floats, simplest_first: list[int], rule: str) -> int:
    """The simplest candidate that is near enough to the best.

    `scores` are larger for better candidates, and NaN for those that cannot win.
    """

    def simplest_with(least: float) -> int:
        floor = least - _ROUNDING * abs(least) if np.isfinite(least) else least
        return next(candidate for candidate in simplest_first if scores[candidate] >= floor)

    best = simplest_with(np.nanmax(scores))
    slack = {
        "best": 0.0,
        "oneSE": standard_error[best],
        "tolerance": abs(scores[best]) * TOLERANCE_PERCENT / 100,
    }[rule]
    return simplest_with(scores[best] - slack) if 0 < slack < np.inf else best
