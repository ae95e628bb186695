"""Boosting that finds its own number of rounds: what the three libraries' estimators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import clock, note, report, stop_if_cancelled
from circumflex.core.state import require
from circumflex.learners.base import Learner
from circumflex.learners.boosting.losses import ADDITIVE, Loss
from circumflex.learners.boosting.shapley import tree_contributions
from circumflex.learners.boosting.trees import COLUMN, BoostedTrees
from circumflex.resampling.drawing import inner_split

MOST_ROUNDS = 5_000
ROUNDS_WITHOUT_VALIDATION = 100
#: A time limit leaves at least so many, since fewer make little more than a constant.
FEWEST_ROUNDS = 20
# A loss that only creeps down, as when the classes are already parted, has stopped improving.
_LEAST_GAIN = 1e-4


@dataclass
class Rounds:
    """The count of a fit's rounds, which says when to stop and how many to keep."""

    most: int
    patience: int
    deadline: float | None
    done: int = 0
    kept: int = 0
    first_loss: float = math.nan
    least_loss: float = math.inf
    last_gain: int = 0
    loss_at_last_gain: float = math.inf
    out_of_time: bool = False

    def another(self, loss: float | None) -> bool:
        """Count a round, with its loss on any validation rows. False if it was the last."""
        stop_if_cancelled()
        self.done += 1
        if loss is None:
            self.kept = self.last_gain = self.done
        elif self.done == 1:
            self.first_loss = self.least_loss = self.loss_at_last_gain = loss
            self.kept = self.last_gain = 1
        elif loss < self.least_loss:
            self.least_loss, self.kept = loss, self.done
            if self.loss_at_last_gain - loss > _LEAST_GAIN * (self.first_loss - loss):
                self.loss_at_last_gain, self.last_gain = loss, self.done
        if self.done >= self.most or self.done - self.last_gain >= self.patience:
            return False
        late = self.deadline is not None and clock() >= self.deadline
        self.out_of_time = late and self.done >= FEWEST_ROUNDS
        return not self.out_of_time


@dataclass(repr=False, eq=False, kw_only=True)
class EarlyStopping(Learner):
    """Boosted trees that stop when some rows, set aside from the training rows, stop improving.

    Given a number of rounds, it grows that many on all the rows. A subclass writes `grow`.
    """

    takes_missing_values = True
    library: ClassVar[str]
    #: What the library calls its number of rounds.
    rounds_name: ClassVar[str]

    objective: str | None = None
    tweedie_variance_power: float = 1.5
    early_stopping_rounds: int = 50
    validation_fraction: float = 0.15
    random_state: Any = 0

    loss_: Loss = field(init=False)
    trees_: BoostedTrees = field(init=False)

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> BoostedTrees:
        """Boost for as long as `rounds` says, and return the trees of those that it keeps."""
        raise NotImplementedError

    @property
    def n_rounds_(self) -> int:
        return self.trees_.n_rounds

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = weighted_rows(data)
        self.loss_ = Loss.of(data, self.objective, self.tweedie_variance_power)
        self.trees_ = BoostedTrees.none(self.loss_.n_scores)
        if self._varies(data):
            train, validation, most = self._plan(data, options.seed)
            rounds = Rounds(most, self.early_stopping_rounds, options.deadline)
            self.trees_ = self.grow(train, validation, rounds, options).knowing_only(train)
            if rounds.out_of_time:
                note(f"{self.library} ran out of time, and kept the rounds that it had.")
            elif validation is not None and rounds.done == MOST_ROUNDS:
                note(f"{self.library} still improved after {MOST_ROUNDS:,} rounds. Raise its rate.")
        if not len(self.trees_.splits):
            note(f"{self.library} found no split, so it ignores every predictor.")
        report(rounds=self.n_rounds_)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_stages(data, [self.n_rounds_])[0]

    def predict_stages(self, data: Dataset, stages: Sequence[int]) -> Prediction:
        """What the model predicted after each of these numbers of rounds."""
        require_width(data, self.n_features_in_)
        return self.loss_.answer(self.trees_.scores(data.x, stages), data, self.outcome_)

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        """Exact Shapley values, where the prediction is a plain sum of the trees."""
        if self.loss_.objective not in ADDITIVE:
            return None
        return self.loss_.scale * tree_contributions(self.trees_, x, background, weights, players)

    def describe(self) -> str:
        trees, n_used = self.trees_, len(np.unique(self.trees_.splits[:, COLUMN]))
        n_leaves = 1 + len(trees.splits) / max(trees.roots.size, 1)
        return (
            f"Trees boosted by {self.library}, with the objective '{self.loss_.objective}'.\n"
            f"{count(self.n_rounds_, 'round')}, with {n_leaves:.1f} leaves to a tree on average.\n"
            f"The trees use {n_used:,} of {count(self.n_features_in_, 'predictor')}."
        )

    def check_state(self) -> None:
        require(self.n_features_in_ == len(self.columns_), "the number of columns")
        self.loss_.check_outcome(self.outcome_)
        self.trees_.check_sizes(self.n_features_in_, self.loss_.n_scores)

    def _varies(self, data: Dataset) -> bool:
        return bool(np.ptp(self.loss_.labels(data)))

    def _plan(self, data: Dataset, seed: int) -> tuple[Dataset, Dataset | None, int]:
        """The rows to grow on, those to stop by, and the most rounds."""
        if (n_rounds := getattr(self, self.rounds_name)) is not None:
            return data, None, n_rounds
        inner, held = inner_split(data, self.validation_fraction, seed)
        if len(inner) and len(held) and self._varies(train := data.take(inner)):
            return train, data.take(held), MOST_ROUNDS
        note(
            f"No rows could be set aside to stop by, so {self.library} grew "
            f"{ROUNDS_WITHOUT_VALIDATION} rounds. Give {self.rounds_name} to choose their number."
        )
        return data, None, ROUNDS_WITHOUT_VALIDATION


def weighted_rows(data: Dataset) -> Dataset:
    """The rows that have weight, with a mean weight of 1, so that the weights' unit is nothing."""
    if data.weights is None:
        return data
    if not data.weights.any():
        raise CircumflexError("Every weight is zero. Give some row a positive weight.")
    data = data if data.weights.all() else data.take(np.flatnonzero(data.weights))
    return replace(data, weights=data.weights_or_ones / data.weights_or_ones.mean())


def require_width(data: Dataset, n_columns: int) -> None:
    if data.x.shape[1] != n_columns:
        raise CircumflexError(f"The model needs {count(n_columns, 'column')}.")


def unordered_columns(data: Dataset) -> list[int]:
    """The categories that need splits by sets. A cut parts ordered levels, or two, as well."""
    return [
        at
        for at, column in enumerate(data.columns)
        if column.is_category and not column.ordered and len(column.levels) > 2
    ]
