"""Standard errors, intervals and tests that several scores share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.resampling.splits import Split

#: The confidence of the intervals that are given unasked.
LEVEL = 0.95

_ROUNDING = 1e-10


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error, which has `freedom` degrees of freedom."""

    value: float
    error: float
    freedom: float

    def interval(
        self, level: float, least: float = -math.inf, most: float = math.inf
    ) -> tuple[float, float]:
        """Cut to the range from `least` to `most`. NaN where the error is unknown."""
        reach = scipy.special.stdtrit(self.freedom, (1 + level) / 2) * self.error
        low, high = np.clip([self.value - reach, self.value + reach], least, most).tolist()
        return low, high

    @property
    def statistic(self) -> float:
        if self.error == 0:
            return math.copysign(math.inf, self.value) if self.value else 0.0
        return self.value / self.error

    @property
    def p_value(self) -> float:
        """Of the two-sided test that the true value is zero."""
        return float(2 * scipy.special.stdtr(self.freedom, -abs(self.statistic)))


UNKNOWN = Estimate(math.nan, math.nan, math.inf)


def read_level(level: Any) -> float:
    """The confidence level that a user gave."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise CircumflexError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def share(part: Any, whole: Any) -> Floats:
    """`part / whole`, NaN where there is no whole."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan), dtype=np.float64)


def effective_rows(weights: Floats) -> float:
    """Kish's count of the equally weighted rows that would be as informative."""
    return float(share(weights.sum() ** 2, weights @ weights))


def exact_interval(successes: Any, trials: Any, level: float = LEVEL) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval for a proportion."""
    failures = trials - successes
    return (
        np.where(
            successes <= 0, 0, scipy.special.betaincinv(successes, failures + 1, (1 - level) / 2)
        ),
        np.where(
            failures <= 0, 1, scipy.special.betaincinv(successes + 1, failures, (1 + level) / 2)
        ),
    )


def class_statistics(
    hits: Floats, false_alarms: Floats, misses: Floats, rejections: Floats
) -> dict[str, Floats]:
    """caret's statistics of one class against the rest, from the four cells of its table."""
    actual, predicted = hits + misses, hits + false_alarms
    total = actual + false_alarms + rejections
    sensitivity, precision = share(hits, actual), share(hits, predicted)
    specificity = share(rejections, rejections + false_alarms)
    return {
        "Sensitivity": sensitivity,
        "Specificity": specificity,
        "Pos Pred Value": precision,
        "Neg Pred Value": share(rejections, rejections + misses),
        "Precision": precision,
        "Recall": sensitivity,
        "F1": np.where(actual * predicted > 0, share(2 * hits, actual + predicted), np.nan),
        "Prevalence": share(actual, total),
        "Detection Rate": share(hits, total),
        "Detection Prevalence": share(predicted, total),
        "Balanced Accuracy": (sensitivity + specificity) / 2,
    }


def held_out_ratio(splits: Iterable[Split]) -> float:
    """Held-out rows to distinct training rows, over all the splits."""
    sizes = [(len(split.test), np.count_nonzero(np.bincount(split.train))) for split in splits]
    held_out, trained = np.array(sizes).sum(axis=0)
    return float(held_out / trained)


def corrected_test(first: Floats, second: Floats, ratio: float) -> Estimate:
    """The mean of `first - second`, with the error of Nadeau and Bengio (2003).

    Resamples share rows, so their scores are not independent: `ratio`, from `held_out_ratio`,
    allows for that. A ratio of zero gives the plain paired t-test. A resample that lacks
    either score is left out, and with fewer than two left the error is NaN.
    """
    both = np.isfinite(first) & np.isfinite(second)
    # Two ways to fit one model can differ by rounding alone, and always in one direction.
    same = np.isclose(first[both], second[both], rtol=_ROUNDING, atol=0)
    differences = np.where(same, 0, first[both] - second[both])
    n = len(differences)
    if n < 2:
        return Estimate(float(differences[0]) if n else math.nan, math.nan, math.inf)
    variance = differences.var(ddof=1) * (1 / n + ratio)
    return Estimate(float(differences.mean()), math.sqrt(variance), n - 1)


def holm(p_values: Floats) -> Floats:
    """Holm's step-down adjustment for making all these tests. A NaN is no test."""
    n_tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:n_tests]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(n_tests, 0, -1))
    return np.asarray(np.minimum(adjusted, 1))
