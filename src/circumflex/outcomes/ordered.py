"""An outcome whose classes have an order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd

from circumflex.core.arrays import Array
from circumflex.core.errors import CircumflexError, keyword, listing
from circumflex.core.outcome import OutcomeKind, OutcomeRequest
from circumflex.core.state import storable
from circumflex.outcomes.classes import Classes
from circumflex.tables.column_types import describe_column, level_key

_KIND = "ordered classes"
_WHY_RPS = (
    "The classes are ordered, so the ranked probability score (RPS) chooses: a miss by one class "
    f"costs less than a miss by two. Give {keyword('metric')} to choose by another."
)


@storable("ordered_outcome")
@dataclass(frozen=True)
class OrderedClasses(Classes):
    """Three or more classes, from the lowest to the highest. Any classifier can predict them."""

    metrics: ClassVar[tuple[str, ...]] = ("WeightedKappa", "Accuracy", "Kappa")
    keywords: ClassVar[tuple[str, ...]] = ("levels",)
    other_tasks: ClassVar[tuple[str, ...]] = ("ordered",)

    @classmethod
    def claims(cls, request: OutcomeRequest) -> bool:
        if request.task == "ordered" or "levels" in request.keywords:
            return True
        if request.task not in (None, cls.task):
            return False
        in_order = getattr(request.values.dtype, "ordered", False) and request.values.nunique() > 2
        return bool(in_order) or set(request.able) == {_KIND}

    @classmethod
    def read(cls, request: OutcomeRequest) -> tuple[Self, Array]:
        values = request.values
        if (levels := request.keywords.get("levels")) is not None:
            values = _in_order(values, list(levels), request.name)
        column = describe_column(values.rename(request.name))
        if not column.ordered and any(isinstance(level, str) for level in column.levels):
            raise CircumflexError(
                f"The classes of '{request.name}' have no known order. Give it with "
                f"{keyword('levels')}, from the lowest to the highest, or make the column an "
                "ordered category."
            )
        outcome, y = super().read(replace(request, values=values))
        if outcome.n_classes < 3:
            raise CircumflexError(
                f"'{request.name}' has two classes, which need no order. Predict them as any two "
                "classes, as with the method 'glm'."
            )
        return outcome, y

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.classes

    @property
    def kind(self) -> OutcomeKind:
        return _KIND

    @property
    def noun(self) -> str:
        return f"one of {self.n_classes:,} ordered classes"

    def describe(self, counts: tuple[int, ...]) -> list[str]:
        (line,) = super().describe(counts)
        return [line.replace(" classes: ", " ordered classes: ", 1).replace("), '", ") < '")]

    def default_metrics(self, y: Array, probabilities: bool) -> tuple[tuple[str, ...], str]:
        return (("RPS", *self.metrics), _WHY_RPS) if probabilities else (self.metrics, "")


def _in_order(values: pd.Series, levels: list[Any], name: str) -> pd.Series:
    """The levels may be spelled as on a command line."""
    place = {level_key(level): at for at, level in enumerate(levels)}
    present = values.drop_duplicates().tolist()
    if unnamed := [label for label in present if level_key(label) not in place]:
        raise CircumflexError(
            f"'{name}' holds {listing(unnamed, 3)}, which {keyword('levels')} lacks. Name every "
            "class."
        )
    order = sorted(present, key=lambda label: place[level_key(label)])
    return values.astype(object).astype(pd.CategoricalDtype(order, ordered=True))
