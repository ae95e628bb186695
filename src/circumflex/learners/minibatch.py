"""A network of several layers, trained by Adam on small batches of rows.

It follows RealMLP (Holzmüller, Grinsztajn and Steinwart 2024) in its squashed inputs, its learned
scale for each input, steps that shrink with a layer's width, and smoothed labels. It is smaller,
with rectified linear units, and one cosine from the highest rate to none.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from circumflex.core import expressing
from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import count
from circumflex.core.graph import Expression
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions
from circumflex.core.running import clock, report, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.squashed import SquashedLearner, express_layer

#: Adam's memories, of the gradient and of its square.
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.95
#: As multiples of the learning rate. A weight's is one over the root of its layer's inputs.
_SCALE_RATE, _BIAS_RATE = 3.0, 0.1
_WARM_UP = 0.1
#: A time limit leaves at least so many steps.
_FEWEST = 60
#: Of the mean variance. Whitening raises no direction that is much slighter than this.
_WHITENING_RIDGE = 0.03
# Numbers near the least that single precision can hold are very slow to compute with.
_LEAST_SCORE, _TINY = -30.0, 1e-16


class MinibatchNetwork(SquashedLearner):
    """Minimises squared error or cross-entropy. `hidden_` has its layers, laid out as `output_`."""

    size: int = parameter(128, "Number of units in each hidden layer", low=1, high=4096)
    layers: int = parameter(2, "Number of hidden layers", low=1, high=20)
    steps: int = parameter(400, "Number of batches to learn from", low=1, high=1e9)
    batch_size: int = parameter(128, "Rows in a batch", low=1)
    learning_rate: float = parameter(0.1, "Highest learning rate", above=0, high=1)
    decay: float = parameter(0.1, "Weight decay, times the learning rate", low=0, high=1)
    smoothing: float = parameter(
        0.01, "Share of each label that is spread over all classes", low=0, high=0.5
    )
    whiten: bool = parameter(False, "Whether the inputs are made uncorrelated first")

    hidden_: list[Floats]
    n_steps_: int

    def learn_output(
        self, inputs: Floats, targets: Floats, weights: Floats, options: FitOptions
    ) -> Floats:
        centre = inputs.mean(axis=0)
        inputs = inputs - centre
        whitening = _whitening(inputs) if self.whiten else None
        if whitening is not None:
            inputs = inputs @ whitening
        if self.outcome_.classes:
            targets = (1 - self.smoothing) * targets + self.smoothing / targets.shape[1]
        shares = weights[:, None] / weights.mean()
        x, y, shares = (each.astype(np.float32) for each in (inputs, targets, shares))
        network = self._trained(x, y, shares, options)
        self.n_steps_ = network.n_steps
        report(steps=self.n_steps_)
        *self.hidden_, output = (layer.astype(np.float64) for layer in network.layers)
        # The centring, the whitening and the scales are linear, so the first layer takes them in.
        first = self.hidden_[0]
        first[1:] *= network.scales.T
        if whitening is not None:
            first[1:] = whitening @ first[1:]
        first[0] -= centre @ first[1:]
        return output

    def features(self, inputs: Floats) -> Floats:
        for layer in self.hidden_:
            inputs = np.maximum(inputs @ layer[1:] + layer[0], 0)
        return inputs

    def express_features(self, inputs: list[Expression]) -> list[Expression]:
        for layer in self.hidden_:
            inputs = [expressing.clip(each, low=0) for each in express_layer(inputs, layer)]
        return inputs

    def describe(self) -> str:
        layers = [*self.hidden_, self.output_]
        widths = "-".join(str(n) for n in (len(self.columns_), *(each.shape[1] for each in layers)))
        return (
            f"A {widths} network of rectified linear units, with "
            f"{sum(layer.size for layer in layers):,} weights.\n"
            f"Trained by Adam in {count(self.n_steps_, 'step')}, with decay = {self.decay:g}."
        )

    def check_state(self) -> None:
        width = len(self.columns_)
        for layer in self.hidden_:
            is_layer = layer.dtype == np.float64 and layer.ndim == 2 and len(layer) == width + 1
            require(is_layer, "a hidden layer")
            width = layer.shape[1]
        self.check_layers(width)

    def _trained(self, x: Array, y: Array, shares: Array, options: FitOptions) -> _Network:
        """Short of time, it takes fewer steps, and so lowers its rate sooner."""
        rng, started, n_steps = np.random.default_rng(options.seed), clock(), self.steps
        network = _Network([x.shape[1], *[self.size] * self.layers, y.shape[1]], rng)
        batches = _batches(len(x), self.batch_size, rng)
        while network.n_steps < n_steps:
            stop_if_cancelled()
            rows, done = next(batches), (network.n_steps + 0.5) / n_steps
            network.find_gradient(x[rows], y[rows], shares[rows], bool(self.outcome_.classes))
            rate = self.learning_rate * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            network.descend(rate, self.decay)
            if options.deadline is not None:
                pace = network.n_steps / max(clock() - started, 1e-9)
                n_steps = min(self.steps, max(int(pace * (options.deadline - started)), _FEWEST))
        return network


class _Network:
    """A network in training, in single precision, which is twice as quick.

    The `scales` and the `layers` are views of one vector, so that Adam moves them all at once.
    """

    def __init__(self, widths: list[int], rng: np.random.Generator) -> None:
        self.shapes = [(1, widths[0]), *((n + 1, m) for n, m in itertools.pairwise(widths))]
        vectors = np.zeros((5, sum(map(math.prod, self.shapes))), np.float32)
        self.values, self.gradient, self.rates, self.mean, self.square = vectors
        self.scales, *self.layers = self._parts(self.values)
        self.scale_slopes, *self.layer_slopes = self._parts(self.gradient)
        scale_rates, *layer_rates = self._parts(self.rates)
        self.scales[:], scale_rates[:], self.n_steps = 1, _SCALE_RATE, 0
        for rates in layer_rates:
            rates[0], rates[1:] = _BIAS_RATE, (len(rates) - 1) ** -0.5
        # The last layer starts at zero.
        for layer in self.layers[:-1]:
            layer[:] = rng.normal(size=layer.shape)
            layer[1:] /= math.sqrt(len(layer) - 1)

    def find_gradient(self, x: Array, y: Array, shares: Array, classifies: bool) -> None:
        """Of the batch's mean loss, in which each row counts by its share."""
        active = [x * self.scales]
        for layer in self.layers[:-1]:
            active.append(np.maximum(active[-1] @ layer[1:] + layer[0], 0))
        answers = active[-1] @ self.layers[-1][1:] + self.layers[-1][0]
        if classifies:
            answers = np.exp(np.maximum(answers - answers.max(axis=1, keepdims=True), _LEAST_SCORE))
            answers /= answers.sum(axis=1, keepdims=True)
        errors = (answers - y) * (shares / len(x))
        for at in reversed(range(len(self.layers))):
            self.layer_slopes[at][0] = errors.sum(axis=0)
            np.matmul(active[at].T, errors, out=self.layer_slopes[at][1:])
            errors = errors @ self.layers[at][1:].T
            if at:
                errors *= active[at] > 0
        self.scale_slopes[:] = (errors * x).sum(axis=0)

    def descend(self, rate: float, decay: float) -> None:
        """One step of Adam, with the decay apart from the gradient."""
        self.n_steps += 1
        self.gradient += _TINY
        self.mean += (1 - _MOMENTUM) * (self.gradient - self.mean)
        self.square += (1 - _SQUARES_MOMENTUM) * (self.gradient**2 - self.square)
        unbiased = math.sqrt(1 - _SQUARES_MOMENTUM**self.n_steps) / (1 - _MOMENTUM**self.n_steps)
        self.values -= rate * unbiased * self.rates * self.mean / (np.sqrt(self.square) + 1e-8)
        self.values *= 1 - rate * decay

    def _parts(self, vector: Array) -> list[Array]:
        parts = np.split(vector, np.cumsum(list(map(math.prod, self.shapes)))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Shuffles of the rows, each cut into even parts of about that size."""
    while True:
        yield from np.array_split(rng.permutation(n_rows), max(round(n_rows / size), 1))


def _whitening(centred: Floats) -> Floats:
    """The symmetric map to nearly uncorrelated columns, whose variances average 1."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    if not variances.any():
        return np.eye(len(axes))
    gains = 1 / (variances + _WHITENING_RIDGE * variances.mean())
    return np.asarray(axes * np.sqrt(gains / np.mean(variances * gains)) @ axes.T)


@storable("minibatch_classifier")
class MinibatchClassifier(Classifier, MinibatchNetwork):
    """A minibatch network with a softmax over the classes.

    >>> MinibatchClassifier().fit([[0], [1], [8], [9]], list("aabb")).predict([[7]]).tolist()
    ['b']
    """


@storable("minibatch_regressor")
class MinibatchRegressor(MinibatchNetwork):
    """A minibatch network with a linear output.

    >>> MinibatchRegressor().fit([[0], [1], [2]], [100, 500, 200]).predict([[1]]).round(-2).tolist()
    [500.0]
    """
