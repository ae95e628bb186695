"""The protocol of a search, and what it may know."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, Ranges
from circumflex.pipeline.pipeline import Pipeline


class SearchHistory(Protocol):
    """What has been tried so far. Candidates are only ever added."""

    candidates: list[Params]

    @property
    def pipeline(self) -> Pipeline: ...

    @property
    def seed(self) -> int: ...

    @property
    def n_resamples(self) -> int: ...

    def design(self) -> Dataset:
        """All the training rows, as the method sees them."""

    def resamples_done(self) -> Ints:
        """How many resamples each candidate has been scored on; 0 if it failed in any."""

    def oriented(self, candidates: Ints) -> Floats:
        """(candidates, resamples): the first metric, signed so that larger is better, or NaN."""


@dataclass(frozen=True)
class Proposal:
    """`candidates` to score on the first `n_resamples`, by default all. None is scored twice."""

    candidates: list[Params]
    n_resamples: int | None = None


@dataclass(frozen=True, eq=False)
class Search:
    """A way to choose what to try. It keeps no state, so equal histories give equal proposals.

    `grid` and `ranges` are from the user's `tune_grid`, and `length` is `tune_length`.
    """

    #: Whether it draws from ranges, so that `tune_grid` may hold some.
    draws: ClassVar[bool] = False

    grid: list[Params] | None = None
    ranges: Ranges = field(default_factory=dict)
    length: int | None = None

    def propose(self, history: SearchHistory) -> Proposal | None:
        """What to try next, or None at the end. It is asked when the last proposal is done."""
        raise NotImplementedError
