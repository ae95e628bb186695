"""How well probabilities match the rates at which events occur."""

import math

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats
from circumflex.metrics.proportions import exact_interval
from circumflex.metrics.scored import Scored

# Votes give probabilities of exactly 0 and 1, whose log-odds would be infinite.
_LEAST_PROBABILITY = 1e-8
_MOST_STEPS = 100


def calibration_bins(rows: Scored, n_bins: int) -> pd.DataFrame:
    """The event rate in each equally wide bin that holds rows. A bin includes its upper edge."""
    edges = np.arange(n_bins + 1) / n_bins
    bins = np.searchsorted(edges[1:-1], rows.score)
    filled = np.flatnonzero(np.bincount(bins, rows.weights))

    def total(values: Floats) -> Floats:
        return np.bincount(bins, values)[filled].astype(np.float64)

    weight = total(rows.weights)
    rate = total(rows.weights * rows.events) / weight
    effective = weight**2 / total(rows.weights**2)
    lower, upper = exact_interval(rate * effective, effective)
    return pd.DataFrame(
        {
            "from": edges[filled],
            "to": edges[filled + 1],
            "rows": np.bincount(bins)[filled],
            "predicted": total(rows.weights * rows.score) / weight,
            "observed": rate,
            "lower": lower,
            "upper": upper,
        }
    )


def calibration_line(rows: Scored) -> tuple[float, float]:
    """The intercept and slope of a logistic regression of the events on the log-odds.

    Both are NaN where the scores of the two classes do not overlap, as no line is then best.
    """
    counted = rows.weights > 0
    # A score of exactly 0 or 1, as from votes, has no log-odds. It counts as the most extreme.
    margins = np.minimum(rows.score[counted], 1 - rows.score[counted])
    least = max(margins[margins > 0].min(initial=0.5 / len(rows)), _LEAST_PROBABILITY)
    shares = np.clip(rows.score[counted], least, 1 - least)
    log_odds, events = np.log(shares / (1 - shares)), rows.events[counted]
    if not (rows.has_both_classes and _overlap(log_odds[events], log_odds[~events])):
        return math.nan, math.nan
    centre, spread = log_odds.mean(), log_odds.std()
    design = np.column_stack([np.ones(len(events)), (log_odds - centre) / spread])
    weights = rows.weights[counted] / rows.weights.sum()
    intercept, slope = _fit_logistic(design, events.astype(np.float64), weights)
    return float(intercept - slope * centre / spread), float(slope / spread)


def _overlap(first: Floats, second: Floats) -> bool:
    return bool(first.min() < second.max() and second.min() < first.max())


def _fit_logistic(design: Floats, events: Floats, weights: Floats) -> Floats:
    """Newton's method from zero, with each step halved until it lowers the loss."""

    def loss(coefficients: Floats) -> float:
        linear = design @ coefficients
        return float(weights @ (np.logaddexp(0, linear) - events * linear))

    coefficients, least = np.zeros(2), math.log(2)
    for _ in range(_MOST_STEPS):
        fitted = (1 + np.tanh(design @ coefficients / 2)) / 2
        curvature = design.T @ (design * (weights * fitted * (1 - fitted))[:, np.newaxis])
        step = np.linalg.pinv(curvature) @ (design.T @ (weights * (events - fitted)))
        while (reached := loss(coefficients + step)) > least and np.abs(step).max() > 1e-9:
            step /= 2
        coefficients, least = coefficients + step, reached
        if np.abs(step).max() < 1e-7:
            break
    return coefficients
