"""A weighted mean of predictors, as a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.model import Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.pipeline.predictor import Predictor


@storable("blend_member")
@dataclass(frozen=True, eq=False)
class Member:
    """A predictor as a model. `positions` finds its columns among the blend's."""

    predictor: Predictor
    positions: Ints

    def predict_dataset(self, data: Dataset) -> Prediction:
        # What was remarked on before the blend, the blend's own predictor says.
        answer = self.predictor.predict(replace(data.select(self.positions), remarks={}))
        for message in (*answer.causes, *answer.remarks):
            note(message)
        if not answer.failed.any():
            return answer.prediction
        return Prediction(**{name: answer.array(name) for name in answer.prediction.arrays})

    def importance(self) -> None:
        return None


@storable("blend")
@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """A weighted mean of the `members`' predictions."""

    members: dict[str, Member]
    member_weights: Floats

    @property
    def weights(self) -> pd.Series:
        """Each member's weight. None is negative, and they sum to one."""
        return pd.Series(self.member_weights, list(self.members), name="weight")

    def predict_dataset(self, data: Dataset) -> Prediction:
        parts = [
            weight * data.outcome.as_numbers(member.predict_dataset(data))
            for member, weight in zip(self.members.values(), self.member_weights, strict=True)
            if weight
        ]
        return data.outcome.from_numbers(np.sum(parts, axis=0))

    def importance(self) -> None:
        return None

    def member_models(self) -> dict[str, Model]:
        return dict(self.members)

    def verdict(self) -> str:
        return f"Weights: {', '.join(f'{name} {w:.3f}' for name, w in self.weights.items())}."

    def check_state(self) -> None:
        weights = self.member_weights
        require(weights.shape == (len(self.members),) and weights.any(), "the weights")

    def __repr__(self) -> str:
        return f"A weighted mean of {len(self.members)} models. {self.verdict()}"
