"""Shares of weighted rows, and their uncertainty."""

from typing import Any

import numpy as np

from circumflex.core.arrays import Floats


def share(part: Any, whole: Any) -> Floats:
    """`part / whole`, NaN where there is no whole."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan), dtype=np.float64)


def effective_rows(weights: Floats) -> float:
    """Kish's count of the equally weighted rows that would be as informative."""
    return float(share(weights.sum() ** 2, weights @ weights))


def exact_interval(successes: Any, trials: Any, level: float = 0.95) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval for a proportion."""
    from scipy.special import betaincinv

    failures = trials - successes
    return (
        np.where(successes <= 0, 0, betaincinv(successes, failures + 1, (1 - level) / 2)),
        np.where(failures <= 0, 1, betaincinv(successes + 1, failures, (1 + level) / 2)),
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
