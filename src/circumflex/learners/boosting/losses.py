"""What boosting minimises: from an outcome to a library's labels, and from scores to answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.outcome import Outcome
from circumflex.core.prediction import Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable

# LightGBM's names serve for every library.
FOR_CLASSES = ("binary", "multiclass")
ADDITIVE = ("regression", "regression_l1", "huber")
MULTIPLICATIVE = ("poisson", "gamma", "tweedie")

_LARGEST_LOG = 300.0
_LEAST_MEAN = 1e-12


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
        levels = quantiles_of(outcome)
        middle = np.array([np.interp(0.5, levels, unit) for unit in np.eye(len(levels))])
        return Prediction(values @ middle, quantiles=values)

    def check_outcome(self, outcome: Outcome) -> None:
        require(np.isin(self.present, range(outcome.n_classes)).all(), "class codes")
        require(bool(len(self.present)) == bool(outcome.classes), "class codes")
        require((self.objective in FOR_CLASSES) == bool(outcome.classes), "the objective")
        n_scores = len(self.present) if len(self.present) > 2 else 1
        if self.objective == "quantile":
            n_scores = len(quantiles_of(outcome))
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


def quantiles_of(outcome: Any) -> tuple[float, ...]:
    return tuple(getattr(outcome, "quantiles", ()))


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
    suitable = (
        FOR_CLASSES[outcome.n_classes > 2 :] if outcome.classes else ADDITIVE + MULTIPLICATIVE
    )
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
    if data.offset is None or not getattr(data.outcome.null_model(data), "is_rate", False):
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
    levels = quantiles_of(data.outcome) or (0.5,)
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
