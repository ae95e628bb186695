"""Several fitted models that answer as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import Model
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable

AGGREGATES = ("mean", "median", "vote")
Aggregate = str | Callable[[Floats], Floats]


@storable("bagged_model")
@dataclass(frozen=True, eq=False, repr=False)
class BaggedModel:
    """`members` are the models, each fitted to its own bootstrap sample."""

    members: list[Model]
    aggregate: Aggregate
    member_name: str

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome = data.outcome
        ballots = (
            ballot(member.predict_dataset(data), outcome, self.aggregate) for member in self.members
        )
        return combine(ballots, outcome, self.aggregate)

    def importance(self) -> Floats | None:
        each = [own for member in self.members if (own := member.importance()) is not None]
        return np.mean(each, axis=0) if len(each) == len(self.members) else None

    def member_models(self) -> dict[str, Model]:
        return {f"bag{number + 1}": member for number, member in enumerate(self.members)}

    def check_state(self) -> None:
        require(len(self.members) > 0, "a bag's members")

    def __repr__(self) -> str:
        way = getattr(self.aggregate, "__name__", self.aggregate)
        return (
            f"A bag of {count(len(self.members), self.member_name + ' model')}, combined by {way}"
        )


def ballot(prediction: Prediction, outcome: Outcome, aggregate: Aggregate) -> Floats:
    """One member's say: its numbers, its probabilities, or an indicator of its class."""
    if not outcome.classes:
        return outcome.as_numbers(prediction) if outcome.outputs else prediction.values
    if aggregate == "vote" or prediction.probabilities is None:
        return np.eye(outcome.n_classes)[prediction.values]
    return prediction.probabilities


def combine(ballots: Iterable[Floats], outcome: Outcome, aggregate: Aggregate) -> Prediction:
    """A member that has no answer for a row, and gives NaN, has no say in it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        combined = _mean(ballots) if aggregate in ("mean", "vote") else _whole(ballots, aggregate)
        if not outcome.classes:
            return outcome.from_numbers(combined) if outcome.outputs else Prediction(combined)
        # The medians of shares can all be zero.
        combined = np.where(combined.sum(axis=-1, keepdims=True) == 0, 1.0, combined)
        return Prediction.from_probabilities(combined / combined.sum(axis=-1, keepdims=True))


def _mean(ballots: Iterable[Floats]) -> Floats:
    total = voters = np.zeros(())
    for each in ballots:
        total, voters = total + np.nan_to_num(each), voters + ~np.isnan(each)
    return np.asarray(total / voters)


def _whole(ballots: Iterable[Floats], aggregate: Aggregate) -> Floats:
    stacked = np.stack(list(ballots))
    if isinstance(aggregate, str):
        silent = np.isnan(stacked).all(axis=0)
        return np.where(silent, np.nan, np.nanmedian(np.where(silent, 0, stacked), axis=0))
    combined = np.asarray(aggregate(stacked), dtype=np.float64)
    if combined.shape != stacked.shape[1:]:
        raise CircumflexError(
            "aggregate gets an array with one entry per member along its first axis, and must "
            "take that axis away, as lambda members: members.max(axis=0) does."
        )
    return combined
