"""A promise that the prediction never falls, or never rises, as one of the user's columns grows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, keyword, listing
from circumflex.core.expressing import Row
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.pipeline.predictor import Blend, Predictor


@storable("monotone")
@dataclass(eq=False)
class Monotone(Step):
    """A last step, which sets each training column's `monotone` for the method, and no cell.

    `rules` has the direction for each of the user's columns, and `terms` what follows from that
    for each term of the formula that reads one.
    """

    name = "monotone"
    keeps_sparse = True

    rules: dict[str, int]
    terms: dict[str, int]

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        columns = list(data.columns)
        for at, column in enumerate(columns):
            if self.rules.keys().isdisjoint(column.sources):
                continue
            if column.term in self.terms:
                columns[at] = replace(column, monotone=self.terms[column.term])
            # An imputer's indicator has two values, and the same one for every known value.
            elif len(np.unique(data.cells([at]))) > 2:
                raise CircumflexError(
                    f"A step made '{column.name}' anew, so {keyword('monotone')} cannot follow it. "
                    "Have the step keep its columns, or limit it to others."
                )
        return self, replace(data, columns=tuple(columns))

    def transform(self, data: Dataset) -> Dataset:
        return data

    def express(self, row: Row) -> Row:
        return row


def rules_of(predictor: Predictor) -> dict[str, int]:
    """The direction that it keeps for each column. A blend's members never disagree."""
    for step in predictor.steps:
        if isinstance(step, Monotone):
            return dict(step.rules)
    members = predictor.model.members.values() if isinstance(predictor.model, Blend) else ()
    return {name: way for each in members for name, way in rules_of(each.predictor).items()}


def spell_rules(rules: dict[str, int]) -> str:
    """`never falls as 'a' grows, and never rises as 'b' grows`."""
    parts = []
    for direction, verb in ((1, "falls"), (-1, "rises")):
        if names := [name for name, way in rules.items() if way == direction]:
            some = listing(names) if len(names) == 1 else f"any of {listing(names, len(names))}"
            parts.append(f"never {verb} as {some} grows")
    return ", and ".join(parts)
