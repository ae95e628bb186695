"""The method `nnet`."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.method import Method, Params, Range, Ranges, cross
from circumflex.core.outcome import Task
from circumflex.learners.neural import (
    DECAY,
    MAX_ITER,
    SIZE,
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
