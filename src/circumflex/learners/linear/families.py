"""Distributions of the outcome, each with its link."""

from __future__ import annotations

import numpy as np
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.expressing import MOST_LOG_ODDS
from circumflex.core.graph import Expression
from circumflex.learners.matrices import DesignMatrix

_LARGEST_LOG_ODDS = 700.0
_LEAST_VARIANCE = float(np.finfo(np.float64).eps)
_LEAST_CLASS_VARIANCE = 1e-12
_MOST_LOG_EXPOSURE = 30.0


class Family:
    """An outcome and its weights. `link` always stands for the linear predictor."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.y, self.weights = y, weights

    def first_link(self) -> Floats:
        """A link that nearly reproduces the outcome, from which iterations can start."""
        raise NotImplementedError

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, and the slope and curvature of each row's log-likelihood.

        Under a canonical link those are the outcome less its mean, and its variance.
        """
        raise NotImplementedError

    def information(self, link: Floats) -> Floats:
        """Each row's expected curvature, from which standard errors follow."""
        return self.evaluate(link)[2]

    def pearson(self, link: Floats) -> float:
        """The sum of the squared Pearson residuals."""
        return float(self.weights @ (self.evaluate(link)[1] ** 2 / self.information(link)))

    def best_log_likelihood(self) -> float:
        """The log-likelihood of a model whose deviance is zero."""
        return 0.0


class Binomial(Family):
    """An outcome of zeros and ones."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.signs, self.against = 2 * y - 1, 1 - 2 * y

    def first_link(self) -> Floats:
        return self.signs * float(np.log(3))

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        # In place, since making arrays would take longer than filling them.
        odds, beyond = self.against * link, 0.0
        if not odds.max(initial=0) <= _LARGEST_LOG_ODDS:
            beyond = float(self.weights @ np.maximum(odds - _LARGEST_LOG_ODDS, 0))
            np.minimum(odds, _LARGEST_LOG_ODDS, out=odds)
        total = np.exp(odds, out=odds) + 1
        deviance, wrong = 2 * float(beyond + self.weights @ np.log(total)), odds
        wrong /= total
        variances = np.divide(wrong, total, out=total)
        np.maximum(variances, _LEAST_VARIANCE, out=variances)
        wrong *= self.signs
        return deviance, wrong, variances


class Poisson(Family):
    """An outcome of counts."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        require_counts(y)
        self.saturated = scipy.special.xlogy(y, y)

    def first_link(self) -> Floats:
        return np.log(self.y + 0.1)

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            means = np.exp(link)
            residuals = self.y - means
            deviance = 2 * float(self.weights @ (self.saturated - self.y * link - residuals))
        return deviance, residuals, np.maximum(means, _LEAST_VARIANCE)

    def best_log_likelihood(self) -> float:
        return float(self.weights @ (self.saturated - self.y - scipy.special.gammaln(self.y + 1)))


class NegativeBinomial(Poisson):
    """Counts whose variance is `mean + mean**2 / theta`, with a log link."""

    def __init__(self, y: Floats, weights: Floats, theta: float) -> None:
        super().__init__(y, weights)
        self.theta = theta

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        y, theta = self.y, self.theta
        with np.errstate(over="ignore", invalid="ignore"):
            means = np.exp(link)
            spread = (y + theta) * (np.log1p(y / theta) - np.log1p(means / theta))
            deviance = 2 * float(self.weights @ (self.saturated - y * link - spread))
            shrinkage = theta / (theta + means)
            curvatures = shrinkage * means * (theta + y) / (theta + means)
            return deviance, shrinkage * (y - means), np.maximum(curvatures, _LEAST_VARIANCE)

    def information(self, link: Floats) -> Floats:
        means = expected_counts(link)
        return np.maximum(self.theta * means / (self.theta + means), _LEAST_VARIANCE)

    def best_log_likelihood(self) -> float:
        y, theta = self.y, self.theta
        ways = -scipy.special.betaln(theta, y + 1) - np.log(theta + y)
        chances = scipy.special.xlogy(y, y / (theta + y)) - theta * np.log1p(y / theta)
        return float(self.weights @ (ways + chances))


class Gamma(Family):
    """Amounts whose spread is in proportion to their mean, with a log link."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        require_amounts(y)
        self.logs = np.log(y)

    def first_link(self) -> Floats:
        return self.logs

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            excess = np.expm1(self.logs - link)
            deviance = 2 * float(self.weights @ (excess - (self.logs - link)))
        return deviance, excess, np.maximum(excess + 1, _LEAST_VARIANCE)

    def information(self, link: Floats) -> Floats:
        return np.ones(len(link))


class Multinomial(Family):
    """`y` is (classes, rows) of indicators, and so are the link and the residuals."""

    @classmethod
    def of(cls, codes: Ints, present: Ints, weights: Floats) -> Multinomial:
        return cls((codes == present[:, None]).astype(np.float64), weights)

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        centred = link - link.max(axis=0)
        odds = np.exp(centred)
        totals = odds.sum(axis=0)
        shares = odds / totals
        deviance = 2 * float(self.weights @ (np.log(totals) - (self.y * centred).sum(axis=0)))
        return deviance, self.y - shares, np.maximum(shares * (1 - shares), _LEAST_CLASS_VARIANCE)


class Gaussian(Family):
    """Squared error."""

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        residuals = self.y - link
        return float(self.weights @ residuals**2), residuals, np.ones(len(link))


def family_of(data: Dataset, name: str | None, weights: Floats) -> Family | None:
    """The distribution of the outcome, or None for the normal one."""
    if data.outcome.classes:
        return Binomial((data.y == data.outcome.positive).astype(np.float64), weights)
    return Poisson(data.y, weights) if name == "poisson" else None


def expected_counts(link: Floats) -> Floats:
    """Kept finite, also when squared, for a row far outside the training rows."""
    return np.exp(np.minimum(link, 300))


def express_counts(link: Expression) -> Expression:
    return expressing.exp(graph.named(link, expressing.LINK), 300)


def require_counts(y: Floats) -> None:
    if (y < 0).any():
        raise CircumflexError(
            "This model is for counts, but the outcome has negative values. "
            "Use 'lm', or family='gaussian'."
        )


def require_amounts(y: Floats) -> None:
    if (y <= 0).any():
        raise CircumflexError(
            "The gamma family is for amounts above 0, but the outcome has others. Use "
            "family='quasipoisson' for amounts that can be 0, or family='gaussian'."
        )


def counts_over_exposure(data: Dataset) -> bool:
    """Whether the outcome is counts, beside an offset that can be the log of their exposure."""
    if data.offset is None or data.outcome.task != "regression":
        return False
    # An amount to add, such as last year's count, is whole, or too large for a logarithm.
    logarithms = np.abs(data.offset).max() < _MOST_LOG_EXPOSURE and not (
        data.offset.any() and is_whole(data.offset)
    )
    return bool(logarithms) and _mostly_counts(data.y)


def _mostly_counts(y: Floats) -> bool:
    """A claim shared by two, or a stray -1, does not make counts into something else."""
    some = y[y != 0]
    n_negative = int((some < 0).sum())
    return n_negative <= max(1, len(y) // 100) and 2 * (some == some.round()).sum() >= len(some)


def is_whole(values: Floats) -> bool:
    return bool((values == values.round()).all())


def two_class_probabilities(log_odds: Floats, positive: int) -> Floats:
    """A last axis with both classes' probabilities, from the log-odds of class `positive`."""
    second = np.clip(log_odds if positive else -log_odds, -MOST_LOG_ODDS, MOST_LOG_ODDS)
    return np.asarray(1 / (1 + np.exp(np.stack([second, -second], axis=-1))))


def express_two_classes(
    log_odds: Expression, positive: int, most: float = MOST_LOG_ODDS
) -> list[Expression]:
    log_odds = graph.named(log_odds, expressing.LINK)
    event = graph.plain(log_odds, expressing.clip(log_odds, -most, most))
    chances = [1 / (1 + graph.call("exp", each)) for each in (event, -event)]
    return chances if positive else chances[::-1]


def softmax(scores: Floats, axis: int = -1) -> Floats:
    """Probabilities in proportion to exp(scores). A score of minus infinity gets none."""
    odds: Floats = np.exp(scores - scores.max(axis=axis, keepdims=True))
    odds /= odds.sum(axis=axis, keepdims=True)
    return odds


def joint_curvature(
    design: DesignMatrix, shares: Floats, variances: Floats, weights: Floats
) -> Floats:
    """The Hessian for the coefficients of several classes, laid end to end."""
    n_classes, width = len(shares), design.n_columns
    blocks = np.empty((n_classes, width, n_classes, width))
    for one in range(n_classes):
        blocks[one, :, one] = design.gram(weights * variances[one])
        for other in range(one):
            crossed = design.gram(weights * shares[one] * shares[other])
            blocks[one, :, other] = blocks[other, :, one] = -crossed
    return blocks.reshape(n_classes * width, n_classes * width)
