"""The method `avNNet`."""

from __future__ import annotations

from typing import Any

from circumflex.core.dataset import Dataset
from circumflex.core.method import Parameter, Params, Range, Ranges
from circumflex.core.outcome import Task
from circumflex.learners.averaged_networks import (
    AveragedNetworksClassifier,
    AveragedNetworksRegressor,
)
from circumflex.methods.neural import Nnet


class AvNnet(Nnet):
    """The mean of several `nnet` models that start from different random weights.

    It has the default grid of `nnet`, with `bag` = False. Predictors and outcome are scaled as they
    are there. `predict_members` asks each network. Importance is the mean of theirs.
    """

    name, label = "avNNet", "Averaged neural networks"
    parameters = (  # type: ignore[assignment]
        *Nnet.parameters,
        Parameter("bag", False, "Whether each network gets its own bootstrap sample", bool),
        Parameter("repeats", 5, "Number of networks", int, low=1, high=1_000),
    )

    def build(self, params: Params, task: Task) -> Any:
        regression = task == "regression"
        return (AveragedNetworksRegressor if regression else AveragedNetworksClassifier)(**params)

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"size": Range(1, 20), "decay": Range(1e-5, 10.0, log=True), "bag": [False, True]}

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return [each | {"bag": False} for each in super().default_grid(data, length, fixed)]
