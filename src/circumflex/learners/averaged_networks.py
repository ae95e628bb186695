"""The mean of several neural networks that start from different weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require, storable
from circumflex.learners.bagged import ballot, combine
from circumflex.learners.base import Learner
from circumflex.learners.neural import Network, NetworkClassifier, NetworkRegressor


class AveragedNetworks(Learner):
    """`repeats` networks, whose numbers or probabilities are averaged."""

    members_: list[Network]

    def __init__(
        self,
        size: int = 3,
        decay: float = 0.0,
        bag: bool = False,
        repeats: int = 5,
        max_iter: int = 100,
        random_state: Any = 0,
    ) -> None:
        self.size = size
        self.decay = decay
        self.bag = bag
        self.repeats = repeats
        self.max_iter = max_iter
        self.random_state = random_state

    def learn(self, data: Dataset, options: FitOptions) -> None:
        kind = NetworkClassifier if data.outcome.classes else NetworkRegressor
        self.members_ = []
        for repeat in range(self.repeats):
            seed = derive_seed(options.seed, repeat)
            rows = _bootstrap(data, derive_seed(seed, "rows")) if self.bag else data
            network = kind(self.size, self.decay, self.max_iter)
            self.members_.append(network.fit_dataset(rows, FitOptions(seed)))

    def predict_dataset(self, data: Dataset) -> Prediction:
        outcome = self.outcome_
        ballots = (ballot(each.predict_dataset(data), outcome, "mean") for each in self.members_)
        return combine(ballots, outcome, "mean")

    def importance(self) -> Floats:
        return np.asarray(np.mean([member.importance() for member in self.members_], axis=0))

    @property
    def n_iter_(self) -> int:
        """The most iterations that any network took."""
        return max(member.n_iter_ for member in self.members_)

    def member_models(self) -> dict[str, Network]:
        return {f"net{number + 1}": member for number, member in enumerate(self.members_)}

    def describe(self) -> str:
        rows = "its own bootstrap sample" if self.bag else "all the rows"
        return (
            f"The mean of {count(len(self.members_), 'network')}, each fitted to {rows} from its "
            f"own random start.\n\nThe first:\n{self.members_[0].describe()}"
        )

    def check_state(self) -> None:
        require(len(self.members_) > 0, "the networks")


@storable("averaged_networks_classifier")
class AveragedNetworksClassifier(ClassifierMixin, AveragedNetworks):
    """Networks whose probabilities are averaged.

    >>> model = AveragedNetworksClassifier(decay=0.01).fit([[0], [1], [8], [9]], list("aabb"))
    >>> model.predict([[7]]).tolist()
    ['b']
    """


@storable("averaged_networks_regressor")
class AveragedNetworksRegressor(RegressorMixin, AveragedNetworks):
    """Networks whose linear outputs are averaged.

    >>> model = AveragedNetworksRegressor().fit([[0], [1], [2]], [100, 500, 200])
    >>> model.predict([[1]]).round(-1).tolist()
    [500.0]
    """


def _bootstrap(data: Dataset, seed: int) -> Dataset:
    counted = np.flatnonzero(data.weights_or_ones)
    return data.take(np.random.default_rng(seed).choice(counted, len(counted)))
