"""A weighted mean of trained models, as a model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Method, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.results.schema import Schema
from circumflex.results.trained import TrainedModel
from circumflex.tuning.chain import Chain


@storable("blend_member")
@dataclass(frozen=True, eq=False)
class Member:
    """One model with its own steps. `positions` finds its columns among the blend's."""

    schema: Schema
    chain: Chain
    positions: Ints

    def predict_dataset(self, data: Dataset) -> Prediction:
        answer = self.chain.predict(self.schema.completed(data.select(self.positions)))
        for cause in answer.causes:
            note(cause)
        shares = answer.prediction.probabilities
        if shares is None:
            return Prediction(np.where(answer.failed, np.nan, answer.prediction.values))
        return Prediction(
            answer.prediction.values, np.where(answer.failed[:, None], np.nan, shares)
        )

    def importance(self) -> None:
        return None


@storable("blend")
@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    members: dict[str, Member]
    shares: Floats

    @property
    def weights(self) -> pd.Series:
        """Each member's weight. None is negative, and they sum to one."""
        return pd.Series(self.shares, list(self.members), name="weight")

    def predict_dataset(self, data: Dataset) -> Prediction:
        pairs = zip(self.members.values(), self.shares, strict=True)
        parts = [share * numbers(member.predict_dataset(data)) for member, share in pairs if share]
        return as_prediction(np.sum(parts, axis=0), bool(data.outcome.classes))

    def importance(self) -> None:
        return None

    def member_models(self) -> dict[str, Model]:
        return dict(self.members)

    def verdict(self) -> str:
        return f"Weights: {', '.join(f'{name} {w:.3f}' for name, w in self.weights.items())}."

    def check_state(self) -> None:
        require(self.shares.shape == (len(self.members),) and self.shares.any(), "the weights")

    def __repr__(self) -> str:
        return f"A weighted mean of {len(self.members)} models. {self.verdict()}"


@storable("stack_method")
class StackMethod(Method):
    """Stands in a stack's record for the `fits` that it was made from."""

    name, label = "stack", "Weighted mean of models"

    def __init__(self, fits: dict[str, TrainedModel]) -> None:
        self.fits = fits

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        raise CircumflexError("A stack cannot be fitted to other rows. Use one of its members.")


def numbers(prediction: Prediction) -> Floats:
    """What is blended: the probabilities, or else the predicted numbers."""
    return prediction.values if prediction.probabilities is None else prediction.probabilities


def as_prediction(blended: Floats, classifies: bool) -> Prediction:
    return Prediction.from_probabilities(blended) if classifies else Prediction(blended)
