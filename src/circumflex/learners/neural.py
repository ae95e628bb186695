"""A neural network with one hidden layer of logistic units, and the mean of several."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note
from circumflex.core.seeds import derive_seed
from circumflex.core.state import MaybeAbsent, require, storable
from circumflex.learners.base import Classifier, Learner
from circumflex.learners.linear.families import express_two_classes
from circumflex.learners.linear.least_squares import distinct_rows
from circumflex.learners.matrices import Standardiser
from circumflex.learners.neural_training import Objective, train
from circumflex.resampling.drawing import bootstrap_rows

_START_RANGE = 0.7


class _OneHiddenLayer(Learner):
    size: int = parameter(3, "Number of hidden units", low=1, high=1_000)
    decay: float = parameter(0.0, "Penalty on the sum of squared weights", low=0)
    max_iter: int = parameter(100, "Most iterations of the optimiser", low=1, high=1e9)
    random_state: Any = parameter(0)


class Network(_OneHiddenLayer):
    """Minimises squared error or negative log-likelihood, plus `decay` times the squared weights.

    `hidden_` and `output_` have a row for each unit: its bias, then its weights. They apply to
    standard scores. Two classes have one output, the log-odds of the positive class.
    """

    inputs_: Standardiser
    outcome_scale_: MaybeAbsent[Standardiser]
    loss_: float
    n_iter_: int
    converged_: bool
    hidden_: Floats
    output_: Floats

    def learn(self, data: Dataset, options: FitOptions) -> None:
        size, decay = int(self.size), float(self.decay)
        if not data.weights_or_ones.any():
            raise CircumflexError("Every training row has a weight of zero.")
        data, row_weights = distinct_rows(data.with_relative_weights())
        self.inputs_ = Standardiser.of(data.x, row_weights)
        inputs = np.array(self.inputs_.apply(data.x).T, order="C")
        targets = np.array(self._targets(data, row_weights).T, dtype=np.float64, order="C")
        hidden, output = self._start(size, len(targets), np.random.default_rng(options.seed))
        weights = np.concatenate([hidden.ravel(), output.ravel()])
        objective = Objective(inputs, targets, row_weights, size, decay, bool(data.outcome.classes))
        self.loss_, self.n_iter_, self.converged_ = train(objective, weights, int(self.max_iter))
        self.hidden_ = weights[: hidden.size].reshape(hidden.shape)
        self.output_ = weights[hidden.size :].reshape(output.shape)
        if not self.converged_:
            note("The network stopped at 'max_iter' iterations before converging.")

    def _targets(self, data: Dataset, row_weights: Floats) -> Any:
        """(rows, outputs). Sets the outcome's scaling, for regression."""
        outcome, y = data.outcome, data.y[:, None]
        if outcome.classes:
            return y == (outcome.positive if outcome.n_classes == 2 else range(outcome.n_classes))
        self.outcome_scale_ = Standardiser.of(y, row_weights)
        return self.outcome_scale_.apply(y)

    def _start(self, size: int, n_outputs: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Random weights, small enough that many inputs do not saturate a unit."""
        varies = np.append(True, self.inputs_.spread > 0)
        reach = min(_START_RANGE, np.sqrt(3 / varies.sum()))
        hidden = np.zeros((size, len(varies)))
        hidden[:, varies] = rng.uniform(-reach, reach, (size, varies.sum()))
        return hidden, rng.uniform(-_START_RANGE, _START_RANGE, (n_outputs, size + 1))

    def predict_dataset(self, data: Dataset) -> Prediction:
        active = expit(self.inputs_.apply(data.x) @ self.hidden_[:, 1:].T + self.hidden_[:, 0])
        outputs = active @ self.output_[:, 1:].T + self.output_[:, 0]
        if not self.outcome_.classes:
            return Prediction(self.outcome_scale_.undo(outputs)[:, 0])
        if self.outcome_.n_classes == 2:
            signs = [-1, 1] if self.outcome_.positive else [1, -1]
            return Prediction.from_probabilities(expit(outputs * signs))
        return Prediction.from_probabilities(softmax(outputs, axis=1))

    def express(self, row: Row) -> Answer:
        inputs = self.inputs_.express(row.values)
        active = [expressing.expit(graph.linear(inputs, u[1:], u[0])) for u in self.hidden_]
        outputs = [graph.linear(active, unit[1:], unit[0]) for unit in self.output_]
        if not self.outcome_.classes:
            scale = self.outcome_scale_
            return row.answer([outputs[0] * scale.spread[0] + scale.centre[0]])
        if self.outcome_.n_classes == 2:
            return row.answer(express_two_classes(outputs[0], self.outcome_.positive, most=300))
        return row.answer(expressing.softmax(outputs))

    def importance(self) -> Floats:
        """Garson's measure: each unit's outgoing weight, shared out by its incoming weights."""
        incoming = np.abs(self.hidden_[:, 1:])
        totals = incoming.sum(axis=1, keepdims=True)
        shares = incoming / np.where(totals > 0, totals, 1)
        measure: Floats = np.abs(self.output_[:, 1:]).sum(axis=0) @ shares
        return measure

    def describe(self) -> str:
        outcome = self.outcome_
        if not outcome.classes:
            output = f"{outcome.name}, linear, fitted by least squares on its standard scores"
        elif outcome.n_classes == 2:
            output = f"the log-odds of '{outcome.classes[outcome.positive]}'"
        else:
            output = f"a softmax over {', '.join(map(str, outcome.classes))}"
        names = [column.name for column in self.columns_]
        ending = "converged" if self.converged_ else "stopped without converging"
        return (
            f"A {len(names)}-{len(self.hidden_)}-{len(self.output_)} network with "
            f"{self.hidden_.size + self.output_.size:,} weights, decay = {self.decay:g}\n"
            f"Inputs, scaled: {', '.join(names[:10])}{', ...' if len(names) > 10 else ''}\n"
            f"Output: {output}\n"
            f"Penalised loss {self.loss_:.6g}; {ending} after {count(self.n_iter_, 'iteration')}"
        )

    def check_state(self) -> None:
        n_classes, size = self.outcome_.n_classes, len(self.hidden_)
        require(self.hidden_.dtype == self.output_.dtype == np.float64, "the weights' type")
        require(self.hidden_.shape == (size, len(self.columns_) + 1), "the hidden layer")
        n_outputs = n_classes if n_classes > 2 else 1
        require(self.output_.shape == (n_outputs, size + 1), "the output layer")
        self.inputs_.require_columns(len(self.columns_))
        if not n_classes:
            self.outcome_scale_.require_columns(1)


@storable("nnet_classifier")
class NetworkClassifier(Classifier, Network):
    """A network that classifies.

    >>> model = NetworkClassifier(decay=0.01).fit([[0], [1], [8], [9]], list("aabb"))
    >>> model.predict([[7]]).tolist()
    ['b']
    """


@storable("nnet_regressor")
class NetworkRegressor(Network):
    """A network with a linear output.

    >>> NetworkRegressor().fit([[0], [1], [2]], [100, 500, 200]).predict([[1]]).round(-1).tolist()
    [500.0]
    """


class AveragedNetworks(_OneHiddenLayer):
    """`repeats` networks, whose numbers or probabilities are averaged."""

    bag: bool = parameter(False, "Whether each network gets its own bootstrap sample")
    repeats: int = parameter(5, "Number of networks", low=1, high=1_000)

    members_: list[Network]

    def learn(self, data: Dataset, options: FitOptions) -> None:
        kind = NetworkClassifier if data.outcome.classes else NetworkRegressor
        self.members_ = []
        for repeat in range(self.repeats):
            seed = derive_seed(options.seed, repeat)
            rows = data.take(bootstrap_rows(data, derive_seed(seed, "rows"))) if self.bag else data
            network = kind(self.size, self.decay, self.max_iter)
            self.members_.append(network.fit_dataset(rows, FitOptions(seed)))

    def predict_dataset(self, data: Dataset) -> Prediction:
        predictions = [each.predict_dataset(data) for each in self.members_]
        return self.outcome_.mean(predictions, [1 / len(predictions)] * len(predictions))

    def express(self, row: Row) -> Answer:
        answers = [each.express(row) for each in self.members_]
        return row.answer(expressing.weighted_mean(answers, [1 / len(answers)] * len(answers)))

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
class AveragedNetworksClassifier(Classifier, AveragedNetworks):
    """Networks whose probabilities are averaged.

    >>> model = AveragedNetworksClassifier(decay=0.01).fit([[0], [1], [8], [9]], list("aabb"))
    >>> model.predict([[7]]).tolist()
    ['b']
    """


@storable("averaged_networks_regressor")
class AveragedNetworksRegressor(AveragedNetworks):
    """Networks whose linear outputs are averaged.

    >>> model = AveragedNetworksRegressor().fit([[0], [1], [2]], [100, 500, 200])
    >>> model.predict([[1]]).round(-1).tolist()
    [500.0]
    """
