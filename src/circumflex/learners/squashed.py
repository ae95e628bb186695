"""What the minibatch network and the kernel model share: their inputs, and their answers."""

from __future__ import annotations

from typing import Any

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.seeds import derive_seed
from circumflex.core.state import require
from circumflex.learners.base import Learner
from circumflex.learners.linear.families import softmax
from circumflex.learners.linear.least_squares import distinct_rows
from circumflex.learners.matrices import ROUNDING, Standardiser, block_slices

#: No input is further from its median than this, in quartile ranges.
_REACH = 3.0
# An input from further out is at its bound already, and its square might overflow.
_FAR = 1e9
_MOST_ROWS_FOR_QUARTILES = 10_000


class SquashedLearner(Learner):
    """A model of inputs that are scaled by their quartiles, and bent so that none lies far out.

    Its `features` of those inputs enter a last linear layer, `output_`, whose first row is the
    bias. That gives the predicted number, or each class's score in a softmax.
    """

    random_state: Any = parameter(0)

    inputs_: Standardiser
    output_: Floats

    def learn_output(
        self, inputs: Floats, targets: Floats, weights: Floats, options: FitOptions
    ) -> Floats:
        """Learn the features, and give the last layer.

        The `targets` are a number's standard scores, or an indicator for each class.
        """
        raise NotImplementedError

    def features(self, inputs: Floats) -> Floats:
        raise NotImplementedError

    def express_features(self, inputs: list[Expression]) -> list[Expression]:
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data, weights = distinct_rows(data.with_relative_weights())
        rng = np.random.default_rng(derive_seed(options.seed, "quartiles"))
        self.inputs_ = _by_quartiles(data.x[rng.permutation(len(data))[:_MOST_ROWS_FOR_QUARTILES]])
        inputs, y = self._squashed(data.x), data.y[:, None]
        if data.outcome.classes:
            # In the order of their first rows, so that the classes' names change no rounding.
            order = list(dict.fromkeys([*data.y.tolist(), *range(data.outcome.n_classes)]))
            output = self.learn_output(inputs, (y == order).astype(np.float64), weights, options)
            self.output_ = output[:, np.argsort(order)]
        else:
            scale = Standardiser.of(y, weights)
            self.output_ = (
                self.learn_output(inputs, scale.apply(y), weights, options) * scale.spread
            )
            self.output_[0] += scale.centre

    def predict_dataset(self, data: Dataset) -> Prediction:
        scores = np.empty((len(data), self.output_.shape[1]))
        for rows in block_slices(*data.x.shape):
            scores[rows] = self.features(self._squashed(data.x[rows])) @ self.output_[1:]
        scores += self.output_[0]
        if self.outcome_.classes:
            return Prediction.from_probabilities(softmax(scores))
        return Prediction(scores[:, 0])

    def express(self, row: Row) -> Answer:
        scaled = [expressing.clip(z, -_FAR, _FAR) for z in self.inputs_.express(row.values)]
        inputs = [z / graph.call("sqrt", 1 + z * z / _REACH**2) for z in scaled]
        scores = express_layer(self.express_features(inputs), self.output_)
        return row.answer(expressing.softmax(scores) if self.outcome_.classes else scores)

    def check_layers(self, n_features: int) -> None:
        self.inputs_.require_columns(len(self.columns_))
        shape = n_features + 1, max(self.outcome_.n_classes, 1)
        require(self.output_.dtype == np.float64 and self.output_.shape == shape, "the last layer")

    def _squashed(self, x: Floats) -> Floats:
        scaled = self.inputs_.apply(x).clip(-_FAR, _FAR)
        return np.asarray(scaled / np.sqrt(1 + scaled * scaled / _REACH**2))


def express_layer(inputs: list[Expression], layer: Floats) -> list[Expression]:
    """A column of the `layer` is one unit's bias, and then its weights."""
    return [graph.linear(inputs, unit[1:], unit[0]) for unit in layer.T]


def _by_quartiles(x: Floats) -> Standardiser:
    """A column that is mostly one value is scaled by how far its others lie from that."""
    low, median, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    distances, least = np.abs(x - median), ROUNDING * np.abs(median)
    is_apart = distances > least
    usual = (distances * is_apart).sum(axis=0) / is_apart.sum(axis=0).clip(1)
    return Standardiser(median, np.where(high - low > least, high - low, usual))
