"""Fits to the completed tables of a multiple imputation, and the mean of their predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circumflex.core import expressing
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Answer, Row
from circumflex.core.model import FitOptions, Model, Prediction
from circumflex.core.running import stop_if_cancelled
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable


def with_options(
    tables: Sequence[Dataset], options: FitOptions
) -> Iterator[tuple[Dataset, FitOptions]]:
    """Each table with a seed of its own. Probabilities are what is averaged, so all give them."""
    for number, table in enumerate(tables):
        stop_if_cancelled()
        yield table, replace(options, seed=derive_seed(options.seed, number), probabilities=True)


@storable("averaged_model")
@dataclass(frozen=True, eq=False, repr=False)
class AveragedModel(Model):
    """The mean prediction of the `members`, each fitted to one completed table."""

    members: list[Model]

    @property
    def _weights(self) -> Floats:
        return np.full(len(self.members), 1 / len(self.members))

    def predict_dataset(self, data: Dataset) -> Prediction:
        return data.outcome.mean((m.predict_dataset(data) for m in self.members), self._weights)

    def express(self, row: Row) -> Answer:
        answers = [member.express(row) for member in self.members]
        return row.answer(expressing.weighted_mean(answers, self._weights))

    def importance(self) -> Floats | None:
        return self._mean([member.importance() for member in self.members])

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        return self._mean([m.contributions(x, background, weights, players) for m in self.members])

    @property
    def tree_steps(self) -> float:
        return sum(member.tree_steps for member in self.members)

    def member_models(self) -> dict[str, Model]:
        return {f"imputation{number}": member for number, member in enumerate(self.members, 1)}

    def takes_width(self, n_columns: int) -> bool:
        return all(member.takes_width(n_columns) for member in self.members)

    def check_state(self) -> None:
        require(len(self.members) > 0, "the models of the completed tables")

    def _mean(self, each: list[Floats | None]) -> Floats | None:
        given = [own for own in each if own is not None]
        return np.mean(given, axis=0) if len(given) == len(each) else None

    def __repr__(self) -> str:
        return f"The mean of {len(self.members)} models, one for each completed table, in .members"
