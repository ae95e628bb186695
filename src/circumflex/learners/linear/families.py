"""Distributions of the outcome, each with its canonical link."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, gammaln, xlogy

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError

_LEAST_VARIANCE = float(np.finfo(np.float64).eps)
# Cutting both tails alike keeps the ranking of rows the same whichever class is the event.
_MOST_LOG_ODDS = 30.0


class Family:
    """An outcome and its weights. `link` always stands for the linear predictor."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.y, self.weights = y, weights

    def first_link(self) -> Floats:
        """A link that nearly reproduces the outcome, from which iterations can start."""
        raise NotImplementedError

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, and each row's outcome less its mean, and its variance."""
        raise NotImplementedError

    def best_log_likelihood(self) -> float:
        """The log-likelihood of a model whose deviance is zero."""
        return 0.0


class Binomial(Family):
    """An outcome of zeros and ones."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.signs = 2 * y - 1

    def first_link(self) -> Floats:
        return self.signs * float(np.log(3))

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        against = self.signs * -link
        capped = np.minimum(against, 700)
        odds = np.exp(capped)
        right = 1 / (1 + odds)
        wrong = odds * right
        deviance = 2 * float(self.weights @ (against - capped - np.log(right)))
        return deviance, self.signs * wrong, np.maximum(wrong * right, _LEAST_VARIANCE)


class Poisson(Family):
    """An outcome of counts."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        require_counts(y)
        self.saturated = xlogy(y, y)

    def first_link(self) -> Floats:
        return np.log(self.y + 0.1)

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            means = np.exp(link)
            residuals = self.y - means
            deviance = 2 * float(self.weights @ (self.saturated - self.y * link - residuals))
        return deviance, residuals, np.maximum(means, _LEAST_VARIANCE)

    def best_log_likelihood(self) -> float:
        return float(self.weights @ (self.saturated - self.y - gammaln(self.y + 1)))


def expected_counts(link: Floats) -> Floats:
    """Kept finite, also when squared, for a row far outside the training rows."""
    return np.exp(np.minimum(link, 300))


def require_counts(y: Floats) -> None:
    if (y < 0).any():
        raise CircumflexError(
            "The poisson family is for counts, but the outcome has negative values. "
            "Use family='gaussian'."
        )


def two_class_probabilities(log_odds: Floats, positive: int) -> Floats:
    """A last axis with both classes' probabilities, from the log-odds of class `positive`."""
    second = np.clip(log_odds if positive else -log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    return np.stack([expit(-second), expit(second)], axis=-1)
