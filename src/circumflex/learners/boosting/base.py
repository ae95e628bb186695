"""What the boosters share: their loss, predicting by rounds, and stopping early."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logsumexp

from circumflex.core import expressing, graph
from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.method import Parameter, parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.running import clock, note, report, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.boosting.libraries import knowing_only, no_trees
from circumflex.learners.linear.families import express_two_classes
from circumflex.learners.linear.least_squares import with_weight
from circumflex.learners.trees.expressing import TreeExpresser
from circumflex.learners.trees.stored import COLUMN, Trees, tree_contributions
from circumflex.outcomes.numbers import OffsetMean, median_weights
from circumflex.resampling.drawing import inner_split

MOST_ROUNDS = 5_000
ROUNDS_WITHOUT_VALIDATION = 100
#: A time limit leaves at least so many, since fewer make little more than a constant.
FEWEST_ROUNDS = 20
# A loss that only creeps down, as when the classes are already parted, has stopped improving.
_LEAST_GAIN = 1e-4

# LightGBM's names serve for every library.
FOR_CLASSES = ("binary", "multiclass")
ADDITIVE = ("regression", "regression_l1", "huber")
MULTIPLICATIVE = ("poisson", "gamma", "tweedie")

_LARGEST_LOG = 300.0
_LEAST_MEAN = 1e-12


class BoostedTrees(Learner):
    """Rounds of trees, whose leaves add up to the scores of a loss. A round has one per score."""

    takes_missing_values = True

    loss_: Loss
    trees_: Trees

    @property
    def n_rounds_(self) -> int:
        return len(self.trees_) // self.loss_.n_scores

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.predict_stages(data, [self.n_rounds_])[0]

    def express(self, row: Row) -> Answer:
        sums = TreeExpresser(self.trees_, row.values).outputs(range(self.loss_.n_scores))
        return row.answer(self.loss_.express(sums, row.offset, self.outcome_))

    def predict_stages(self, data: Dataset, stages: Sequence[int]) -> Prediction:
        """What the model predicted after each of these numbers of rounds."""
        n_scores = self.loss_.n_scores
        sums = self.trees_.sums(data.x, n_scores, [n_scores * stage for stage in stages])
        return self.loss_.answer(sums, data, self.outcome_)

    @property
    def tree_steps(self) -> float:
        return self.trees_.steps_per_row

    def contributions(
        self, x: Floats, background: Floats, weights: Floats, players: Ints
    ) -> Floats | None:
        """Exact Shapley values, where the prediction is a plain sum of the trees."""
        if self.loss_.objective not in ADDITIVE:
            return None
        return self.loss_.scale * tree_contributions(self.trees_, x, background, weights, players)

    def check_state(self) -> None:
        require(self.n_features_in_ == len(self.columns_), "the number of columns")
        self.loss_.check_outcome(self.outcome_)
        n_scores = self.loss_.n_scores
        require(n_scores and len(self.trees_) % n_scores == 0, "the number of boosted trees")
        self.trees_.check_sums(self.n_features_in_, n_scores)


class EarlyStopping(BoostedTrees):
    """Boosted trees that stop when some rows, set aside from the training rows, stop improving.

    Given a number of rounds, it grows that many on all the rows. A subclass writes `grow`.
    """

    library: ClassVar[str]
    #: What the library calls its number of rounds.
    rounds_name: ClassVar[str]

    #: A subclass declares it again, with the choices that its library has.
    objective: str | None = parameter(None)
    tweedie_variance_power: float = parameter(
        1.5, "From 1 (Poisson) towards 2 (gamma)", low=1, high=1.999
    )
    early_stopping_rounds: int = parameter(50, "Rounds without a gain before it stops", low=1)
    validation_fraction: float = parameter(0.15, "Share of rows to stop by", above=0, high=0.5)
    random_state: Any = parameter(0)

    @classmethod
    def parameters(cls, *names: str) -> tuple[Parameter, ...]:
        """The library's own come first, and then those declared here."""
        return tuple(
            sorted(super().parameters(*names), key=lambda p: p.name in vars(EarlyStopping))
        )

    def grow(
        self, train: Dataset, validation: Dataset | None, rounds: Rounds, options: FitOptions
    ) -> Trees:
        """Boost for as long as `rounds` says, and return the trees of those that it keeps."""
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = weighted_rows(data)
        self.loss_ = Loss.of(data, self.objective, self.tweedie_variance_power)
        self.trees_ = no_trees()
        if self._varies(data):
            train, validation, most = self._plan(data, options.seed)
            rounds = Rounds(most, self.early_stopping_rounds, options.deadline)
            self.trees_ = knowing_only(self.grow(train, validation, rounds, options), train)
            if rounds.out_of_time:
                note(f"{self.library} ran out of time, and kept the rounds that it had.")
            elif validation is not None and rounds.done == MOST_ROUNDS:
                note(f"{self.library} still improved after {MOST_ROUNDS:,} rounds. Raise its rate.")
        if not self.trees_.is_split.any():
            note(f"{self.library} found no split, so it ignores every predictor.")
        report(rounds=self.n_rounds_)

    def describe(self) -> str:
        columns = self.trees_.rules.table[:, COLUMN]
        n_used, n_leaves = len(np.unique(columns)), 1 + len(columns) / max(len(self.trees_), 1)
        return (
            f"Trees boosted by {self.library}, with the objective '{self.loss_.objective}'.\n"
            f"{count(self.n_rounds_, 'round')}, with {n_leaves:.1f} leaves to a tree on average.\n"
            f"The trees use {n_used:,} of {count(self.n_features_in_, 'predictor')}."
        )

    def _varies(self, data: Dataset) -> bool:
        return bool(np.ptp(self.loss_.labels(data)))

    def _plan(self, data: Dataset, seed: int) -> tuple[Dataset, Dataset | None, int]:
        """The rows to grow on, those to stop by, and the most rounds."""
        if (n_rounds := self.get_params()[self.rounds_name]) is not None:
            return data, None, n_rounds
        inner, held = inner_split(data, self.validation_fraction, seed)
        if len(inner) and len(held) and self._varies(train := data.take(inner)):
            return train, data.take(held), MOST_ROUNDS
        note(
            f"No rows could be set aside to stop by, so {self.library} grew "
            f"{ROUNDS_WITHOUT_VALIDATION} rounds. Give {self.rounds_name} to choose their number."
        )
        return data, None, ROUNDS_WITHOUT_VALIDATION


@dataclass
class Rounds:
    """The count of a fit's rounds, which says when to stop and how many to keep."""

    most: int
    patience: int
    deadline: float | None
    done: int = 0
    kept: int = 0
    first_loss: float = math.nan
    least_loss: float = math.inf
    last_gain: int = 0
    loss_at_last_gain: float = math.inf
    out_of_time: bool = False

    def another(self, loss: float | None) -> bool:
        """Count a round, with its loss on any validation rows. False if it was the last."""
        stop_if_cancelled()
        self.done += 1
        if loss is None:
            self.kept = self.last_gain = self.done
        elif self.done == 1:
            self.first_loss = self.least_loss = self.loss_at_last_gain = loss
            self.kept = self.last_gain = 1
        elif loss < self.least_loss:
            self.least_loss, self.kept = loss, self.done
            if self.loss_at_last_gain - loss > _LEAST_GAIN * (self.first_loss - loss):
                self.loss_at_last_gain, self.last_gain = loss, self.done
        if self.done >= self.most or self.done - self.last_gain >= self.patience:
            return False
        late = self.deadline is not None and clock() >= self.deadline
        self.out_of_time = late and self.done >= FEWEST_ROUNDS
        return not self.out_of_time


def rounds_parameter() -> Any:
    """The number of rounds, which each library has its own name for."""
    return parameter(None, "Number of rounds; without it, they stop early", int, low=1, high=10**6)


def weighted_rows(data: Dataset) -> Dataset:
    """The rows that have weight, with a mean weight of 1, so that the weights' unit is nothing."""
    if data.weights is None:
        return data
    data = with_weight(data)
    return replace(data, weights=data.weights_or_ones / data.weights_or_ones.mean())


def unordered_columns(data: Dataset) -> list[int]:
    """The categories that need splits by sets. A cut parts ordered levels, or two, as well."""
    return [
        at
        for at, column in enumerate(data.columns)
        if column.is_category and not column.ordered and len(column.levels) > 2
    ]


def directions(data: Dataset) -> list[int]:
    """Which way the scores must go as each column grows. Empty where they are free in all.

    With two classes, a column's direction is for the event, and scores are the second's log-odds.
    """
    sign = -1 if data.outcome.classes and not data.outcome.positive else 1
    signs = [sign * column.monotone for column in data.columns]
    return signs if any(signs) else []


@storable("boosting_loss")
@dataclass(frozen=True, eq=False)
class Loss:
    """An objective, with the scores from which boosting starts.

    The libraries hold labels in single precision, so an additive objective sees the outcome less
    its offset and `centre`, over `scale`. `present` lists the classes that the training rows have.
    """

    objective: str
    start: Floats
    centre: float = 0.0
    scale: float = 1.0
    present: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, data: Dataset, objective: str | None, tweedie_power: float) -> Loss:
        """The loss for these training rows, starting from the best model with no predictors."""
        check_objective(data, objective)
        if data.outcome.classes:
            return _for_classes(data)
        if data.outcome.kind == "quantiles":
            return _additive(data, "quantile")
        objective = objective or _usual_objective(data)
        if objective in ADDITIVE:
            return _additive(data, objective)
        power = {"poisson": 1.0, "gamma": 2.0}.get(objective, tweedie_power)
        offset, weights = _offset(data), data.weights_or_ones
        totals = weights * np.maximum(data.y, _LEAST_MEAN)
        start = logsumexp((1 - power) * offset, b=totals)
        return cls(objective, np.array([start - logsumexp((2 - power) * offset, b=weights)]))

    @property
    def n_scores(self) -> int:
        return len(self.start)

    @property
    def has_link(self) -> bool:
        """Whether scores are log-odds or logs, rather than the outcome itself."""
        return self.objective in FOR_CLASSES + MULTIPLICATIVE

    def labels(self, data: Dataset) -> Array:
        if self.objective in FOR_CLASSES:
            return np.searchsorted(self.present, data.y)
        return data.y if self.has_link else (data.y - _offset(data) - self.centre) / self.scale

    def first_scores(self, data: Dataset) -> Floats:
        """The scores before any tree: (rows, scores)."""
        return self.start + (_offset(data) if self.has_link else np.zeros(len(data)))[:, None]

    def answer(self, sums: Floats, data: Dataset, outcome: Outcome) -> Prediction:
        """What the trees' `sums` predict. They are (stages, rows, scores)."""
        scores = sums + self.first_scores(data)
        if self.objective in FOR_CLASSES:
            return Prediction.from_probabilities(self._probabilities(scores, outcome.n_classes))
        if self.has_link:
            return Prediction(np.exp(np.minimum(scores[..., 0], _LARGEST_LOG)))
        values = self.centre + self.scale * scores + _offset(data)[:, None]
        if self.objective != "quantile":
            return Prediction(values[..., 0])
        # Sorting never raises the pinball loss (Chernozhukov, Fernandez-Val and Galichon 2010).
        values.sort(axis=-1)
        return Prediction(values @ median_weights(outcome.quantiles), quantiles=values)

    def express(
        self, sums: list[Expression], offset: Expression, outcome: Outcome
    ) -> list[Expression]:
        """The numbers of `answer`."""
        scores = [each + start for each, start in zip(sums, self.start, strict=True)]
        if self.objective not in FOR_CLASSES:
            if self.has_link:
                return [expressing.exp(scores[0] + offset, _LARGEST_LOG)]
            return [score * self.scale + self.centre + offset for score in scores]
        if len(self.present) == 2:
            second = scores[0] + offset if outcome.positive else scores[0] - offset
            chances = express_two_classes(second, positive=1, most=_LARGEST_LOG)
        else:
            chances = expressing.softmax(scores)
        by_class = dict(zip(self.present.tolist(), chances, strict=True))
        return [by_class.get(code, graph.constant(0)) for code in range(outcome.n_classes)]

    def check_outcome(self, outcome: Outcome) -> None:
        require(np.isin(self.present, range(outcome.n_classes)).all(), "class codes")
        require(bool(len(self.present)) == bool(outcome.classes), "class codes")
        require((self.objective in FOR_CLASSES) == bool(outcome.classes), "the objective")
        n_scores = len(self.present) if len(self.present) > 2 else 1
        if self.objective == "quantile":
            n_scores = len(outcome.quantiles)
        require(self.n_scores == n_scores, "the number of scores")

    def check_state(self) -> None:
        require(self.objective in (*FOR_CLASSES, *ADDITIVE, *MULTIPLICATIVE, "quantile"), "a loss")
        require(self.start.ndim == self.present.ndim == 1, "a loss")

    def _probabilities(self, scores: Floats, n_classes: int) -> Floats:
        if self.n_scores == 1:
            both = np.concatenate([np.zeros_like(scores), scores], axis=-1)
            scores = both[..., : len(self.present)]
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        probabilities = np.zeros((*scores.shape[:-1], n_classes))
        probabilities[..., self.present] = odds / odds.sum(axis=-1, keepdims=True)
        return probabilities


def check_objective(data: Dataset, objective: str | None) -> None:
    """Refuse an objective or an offset that does not suit the outcome."""
    outcome = data.outcome
    if data.offset is not None and outcome.n_classes > 2:
        raise CircumflexError(
            f"An offset is for a number or for two classes, and '{outcome.name}' has "
            f"{outcome.n_classes}. Remove it, or make it a predictor."
        )
    if objective is None:
        return
    suitable: tuple[str, ...] = ADDITIVE + MULTIPLICATIVE
    if outcome.classes:
        suitable = ("multiclass",) if outcome.n_classes > 2 else FOR_CLASSES
    if objective not in suitable or outcome.kind == "quantiles":
        raise CircumflexError(
            f"The objective '{objective}' does not suit '{outcome.name}', which is "
            f"{outcome.noun}. Leave out the objective."
        )
    if objective in MULTIPLICATIVE and (n_negative := int((data.y < 0).sum())):
        raise CircumflexError(
            f"The objective '{objective}' is for counts and amounts, but '{outcome.name}' is "
            f"negative in {count(n_negative, 'row')}. Use objective='regression'."
        )
    if objective == "gamma" and (n_zero := int((data.y == 0).sum())):
        raise CircumflexError(
            f"The objective 'gamma' is for positive amounts, but '{outcome.name}' is 0 in "
            f"{count(n_zero, 'row')}. Use objective='tweedie'."
        )


def _offset(data: Dataset) -> Floats:
    """With two classes, the offset is in the log-odds of the event, and scores in the second's."""
    if data.offset is None:
        return np.zeros(len(data))
    return -data.offset if data.outcome.classes and not data.outcome.positive else data.offset


def _usual_objective(data: Dataset) -> str:
    null_model = data.outcome.null_model(data)
    if not (isinstance(null_model, OffsetMean) and null_model.is_rate):
        return "regression"
    note(
        "The offset acts as the log of an exposure, so the objective is 'poisson'. Give "
        "objective='regression' to add it to the prediction instead."
    )
    return "poisson"


def _additive(data: Dataset, objective: str) -> Loss:
    y = data.y - _offset(data)
    centre, scale = float(np.average(y, weights=data.weights)), float(y.std()) or 1.0
    if objective == "regression":
        return Loss(objective, np.zeros(1), centre, scale)
    levels = data.outcome.quantiles or (0.5,)
    start = np.quantile(y, levels, weights=data.weights_or_ones, method="inverted_cdf")
    return Loss(objective, (start - centre) / scale, centre, scale)


def _for_classes(data: Dataset) -> Loss:
    present, ranks = np.unique(data.y, return_inverse=True)
    totals = np.bincount(ranks, data.weights)
    if len(present) > 2:
        return Loss("multiclass", np.log(totals / totals.sum()), present=present)
    start = float(np.log(totals[-1] / totals[0]))
    if data.offset is not None and len(present) == 2:
        from scipy.optimize import brentq

        offset, weights = _offset(data), data.weights_or_ones
        low, high = start - offset.max() - 1, start - offset.min() + 1
        start = brentq(lambda level: weights @ expit(level + offset) - totals[1], low, high)
    return Loss("binary", np.array([start]), present=present)
