"""The methods `nnet` and `avNNet`."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Parameter, Params, Range, Ranges, cross
from circumflex.core.outcome import Task
from circumflex.learners.neural import (
    DECAY,
    MAX_ITER,
    SIZE,
    AveragedNetworksClassifier,
    AveragedNetworksRegressor,
    Network,
    NetworkClassifier,
    NetworkRegressor,
)


class Nnet(Method):
    """A neural network with one hidden layer of logistic units, and weight decay.

    It minimises squared error or negative log-likelihood, plus `decay` times the sum of the
    squared weights, as R's nnet does. The default grid crosses `size` = 1, 3, 5 and so on with
    `decay` = 0 and values from 0.1 down to 0.0001. With little decay it seldom converges within
    `max_iter`, which is noted, and stopping early then limits overfitting. Unlike R's, it scales
    its predictors and its outcome, and regression has a linear output, so any units work.
    Importance is Garson's measure, from the sizes of the weights.
    """

    name = "nnet"
    label = "Neural Network"
    parameters = (SIZE, DECAY, MAX_ITER)
    weights = True

    def build(self, params: Params, task: Task) -> Network:
        return (NetworkRegressor if task == "regression" else NetworkClassifier)(**params)

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        decays = [10.0**power for power in np.linspace(-1, -4, length - 1).tolist()]
        return cross(size=range(1, 2 * length, 2), decay=[0.0, *decays])

    def ranges(self, data: Dataset, fixed: Params) -> Ranges:
        return {"size": Range(1, 20), "decay": Range(1e-5, 10, log=True)}

    def complexity(self, params: Params) -> tuple[Any, ...]:
        return (params["size"], -params["decay"])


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
