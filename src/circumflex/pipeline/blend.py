"""A weighted mean of pipelines, as a method, and of their predictors, as a model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params
from circumflex.core.model import FitOptions, Model
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.core.step import Step
from circumflex.pipeline.pipeline import Context, Pipeline
from circumflex.pipeline.predictor import Predictor


@storable("no_steps")
class NoSteps:
    """The recipe of a pipeline whose members have their own."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {}

    @property
    def names(self) -> list[str]:
        return []

    def steps(self, settings: Params) -> list[Step]:
        return []

    def complexity(self, settings: Params) -> tuple[()]:
        return ()


@storable("blend_member")
@dataclass(frozen=True, eq=False)
class Member:
    """A predictor as a model. `positions` finds its columns among the blend's."""

    predictor: Predictor
    positions: Ints

    def predict_dataset(self, data: Dataset) -> Prediction:
        answer = self.predictor.predict(data.select(self.positions))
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


@storable("blending_method")
class Blending(Method):
    """The method that fits each of the `pipelines` to its columns, and keeps the weights given."""

    name, label = "stack", "Weighted mean of models"

    def __init__(
        self, pipelines: dict[str, Pipeline], positions: dict[str, Ints], member_weights: Floats
    ) -> None:
        self.pipelines, self.positions, self.member_weights = pipelines, positions, member_weights

    def fit(self, data: Dataset, params: Params, options: FitOptions) -> Model:
        context = Context(options.seed, threads=options.threads)
        weights = dict(zip(self.pipelines, self.member_weights.tolist(), strict=True))
        members = {
            name: Member(
                pipeline.fit(data.select(self.positions[name]), context), self.positions[name]
            )
            for name, pipeline in self.pipelines.items()
            if weights[name]
        }
        return Blend(members, np.array([weights[name] for name in members]))
