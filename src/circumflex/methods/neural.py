"""The methods `nnet`, `avNNet` and `mlpAdam`."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import ClassVar

from circumflex.core.dataset import Dataset
from circumflex.core.method import Params, Range, cross
from circumflex.learners.base import Learner
from circumflex.learners.minibatch import MinibatchClassifier, MinibatchRegressor
from circumflex.learners.neural import (
    AveragedNetworksClassifier,
    AveragedNetworksRegressor,
    NetworkClassifier,
    NetworkRegressor,
)
from circumflex.methods.base import LearnerMethod, small_penalties


class Nnet(LearnerMethod):
    """A neural network with one hidden layer of logistic units, and weight decay.

    It minimises squared error or negative log-likelihood, plus `decay` times the sum of the
    squared weights, as R's nnet does. The default grid crosses `size` = 1, 3, 5 and so on with
    `decay` = 0 and values from 0.1 down to 0.0001. With little decay it seldom converges within
    `max_iter`, which is noted, and stopping early then limits overfitting. Unlike R's, it scales
    its predictors and its outcome, and regression has a linear output, so any units work.
    Importance is Garson's measure, from the sizes of the weights.
    """

    name, label = "nnet", "Neural Network"
    learners: ClassVar[Sequence[type[Learner]]] = NetworkClassifier, NetworkRegressor
    search_space = {"size": Range(1, 20), "decay": Range(1e-5, 10.0, log=True)}
    simplest_by = ("size", "-decay")
    weights = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(size=range(1, 2 * length, 2), decay=small_penalties(length))


class AvNnet(Nnet):
    """The mean of several `nnet` models that start from different random weights.

    It has the default grid of `nnet`, with `bag` = False. Predictors and outcome are scaled as they
    are there. `predict_members` asks each network. Importance is the mean of theirs.
    """

    name, label = "avNNet", "Averaged neural networks"
    learners = AveragedNetworksClassifier, AveragedNetworksRegressor
    search_space = Nnet.search_space | {"bag": [False, True]}

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return [each | {"bag": False} for each in super().default_grid(data, length, fixed)]


class MlpAdam(LearnerMethod):
    """A network of rectified linear units, trained by Adam on small batches, in the manner of
    RealMLP. caret has no such method. Its time hardly grows with the rows or the classes, since it
    takes a set number of `steps`: raise that for a large table. The default grid tries a `decay` of
    0.1, then 0.3, then 0.03. It scales its predictors by their quartiles, and limits the pull of
    outliers. `whiten` helps where the columns are closely related measurements, and harms where
    they are many for the rows. Importance is by held-out permutation.
    """

    name, label = "mlpAdam", "Minibatch neural network"
    learners = MinibatchClassifier, MinibatchRegressor
    search_space = {
        "decay": Range(0.01, 0.5, log=True),
        "learning_rate": Range(0.02, 0.2, log=True),
        "whiten": [False, True],
    }
    simplest_by = ("layers", "size", "steps", "-decay")
    weights = True

    def default_grid(self, data: Dataset, length: int, fixed: Params) -> list[Params]:
        return cross(decay=[0.1, 0.3, 0.03, 0.6, 0.01][:length])

    def refit_params(self, params: Params, reports: Sequence[Params]) -> Params:
        """Where time cut the resamples' fits short, the final one is as short."""
        return params | {"steps": round(statistics.fmean(each["steps"] for each in reports))}
