"""Everything that decides what a run's fits will answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params
from circumflex.core.notes import REFIT
from circumflex.core.state import storable
from circumflex.core.step import StepChain
from circumflex.resampling.splits import Resamples

# Two pseudo-resamples that train on every row.
WHOLE = -1
OUT_OF_BAG = -2


@storable("experiment")
@dataclass(frozen=True, eq=False)
class Experiment:
    """One method, its steps and its candidates, on given data and resamples.

    `data` holds the user's own columns. A candidate holds the tuned values, of the method and
    of the steps; `fixed` holds the others that the user set. `bounds` are the lowest and highest
    prediction: each a number, None, or True for the extreme of the training outcome.
    """

    data: Dataset
    recipe: StepChain
    method: Method
    resamples: Resamples
    candidates: list[Params] = field(default_factory=lambda: [{}])
    fixed: Params = field(default_factory=dict)
    seed: int = 0
    needs_probabilities: bool = False
    sampling: str | None = None
    bounds: tuple[Any, Any] = (None, None)

    def settings(self, candidate: Params) -> Params:
        """The options of the steps."""
        return {k: v for k, v in (self.fixed | candidate).items() if k in self.recipe.parameters}

    def params(self, candidate: Params) -> Params:
        """Every parameter of the method."""
        given = self.fixed | candidate
        return self.method.complete(
            {name: value for name, value in given.items() if name not in self.recipe.parameters}
        )

    def complexity(self, candidate: Params) -> tuple[Any, ...]:
        """Sorts the simplest candidate first."""
        return (
            _sortable(self.recipe.complexity(self.settings(candidate))),
            _sortable(self.method.complexity(self.params(candidate))),
        )

    @property
    def scored_resamples(self) -> list[int]:
        """The resamples whose predictions give the scores."""
        return [OUT_OF_BAG] if self.resamples.method == "oob" else list(range(len(self.resamples)))

    @property
    def pooled(self) -> bool:
        """Whether all held-out predictions are scored together, rather than by resample."""
        return self.resamples.pooled or self.resamples.method == "oob"

    def resample_name(self, resample: int) -> str:
        if resample < 0:
            return REFIT if resample == WHOLE else "OOB"
        return self.resamples.layout.name(resample)


def sort_key(value: Any) -> tuple[int, Any]:
    """Orders values of any type: numbers, then the rest by their text."""
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _sortable(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(sort_key, values))
