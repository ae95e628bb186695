"""How well probabilities match the rates at which events occur."""

import math

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints, dense_ranks
from circumflex.core.newton import Derivatives, newton
from circumflex.core.privacy import LEAST_ROWS, pooled_values
from circumflex.metrics.inference import UNKNOWN, Estimate, exact_interval, share
from circumflex.metrics.predicted_rows import PredictedRows, ScoredRows

RATIO = "observed over expected"

# Votes give probabilities of exactly 0 and 1, whose log-odds would be infinite.
_LEAST_PROBABILITY = 1e-8
#: Harrell's quantiles for the knots of a restricted cubic spline, by the events that they need.
_KNOTS = {100: (0.05, 0.35, 0.65, 0.95), 20: (0.1, 0.5, 0.9)}
_SMOOTH_POINTS = 60


def calibration_bins(rows: ScoredRows, n_bins: int, by_quantiles: bool) -> pd.DataFrame:
    """The event rate in each bin that holds rows. A bin includes its upper edge."""
    edges = np.arange(n_bins + 1) / n_bins
    edges = np.quantile(rows.score, edges) if by_quantiles else edges
    bins = np.searchsorted(edges[1:-1], rows.score)
    filled = np.flatnonzero(np.bincount(bins, rows.weights))

    def total(values: Floats) -> Floats:
        return np.bincount(bins, values)[filled].astype(np.float64)

    weight = total(rows.weights)
    rate = total(rows.weights * rows.events) / weight
    effective = weight**2 / total(rows.weights**2)
    if rows.groups is not None:
        # Rows of a group that err together count for fewer (Korn and Graubard 1998).
        places = np.searchsorted(filled, bins).clip(max=len(filled) - 1)
        misses = rows.weights * (rows.events - rate[places])
        cells = pd.Series(misses).groupby([places, rows.groups]).sum()
        grouped, alone = (cells**2).groupby(level=0).sum().to_numpy(), total(misses**2)
        effective /= np.fmax(share(grouped, alone), 1)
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


def spread_of_risks(scores: Floats, edges: Floats) -> pd.DataFrame:
    """A histogram: the `rows` in each bar, `from` one of the `edges` `to` a later one.

    So that it shows no single row, a bar is widened until it has several, and the few most extreme
    rows count as lying with their neighbours.
    """
    if len(scores) < 2 * LEAST_ROWS:
        return pd.DataFrame(columns=["from", "to", "rows"], dtype=float)
    inner = scores.clip(*np.sort(scores)[[LEAST_ROWS - 1, -LEAST_ROWS]])
    cells = np.searchsorted(edges[1:-1], inner)
    bars = pd.Series(cells).groupby(pooled_values(cells.astype(np.float64)))
    first, last, sizes = bars.agg(["min", "max", "size"]).to_numpy().T
    return pd.DataFrame({"from": edges[first], "to": edges[last + 1], "rows": sizes})


def least_probability(scores: Floats) -> float:
    """A score of exactly 0 or 1, as from votes, has no log-odds. It counts as the most extreme."""
    margins = np.minimum(scores, 1 - scores)
    return max(float(margins[margins > 0].min(initial=0.5 / len(scores))), _LEAST_PROBABILITY)


def log_odds(scores: Floats, least: float | None = None) -> Floats:
    least = least_probability(scores) if least is None else least
    chances = np.clip(scores, least, 1 - least)
    return np.asarray(np.log(chances / (1 - chances)))


def chances(odds: Floats) -> Floats:
    """The inverse of `log_odds`."""
    return np.asarray((1 + np.tanh(odds / 2)) / 2)


def calibration_line(rows: ScoredRows) -> tuple[Estimate, Estimate]:
    """The intercept and slope of one logistic regression of the events on the log-odds.

    Both are NaN where the scores of the two classes do not overlap, as no line is then best.
    """
    odds = log_odds(rows.score)
    if not _overlap(odds, rows):
        return UNKNOWN, UNKNOWN
    centre, spread = odds.mean(), odds.std()
    fit = _Logistic(np.column_stack([np.ones(len(odds)), (odds - centre) / spread]), rows)
    return fit.estimate([1, -centre / spread]), fit.estimate([0, 1 / spread])


def slopes_of_parts(predictions: PredictedRows, parts: Ints, shares: Floats) -> Floats:
    """A slope for each part of the rows, whose mean under these `shares` is the slope of them all.

    A small part's own slope is far too large on average, and may not exist. These are each one
    Newton step from the common line.
    """
    rows = ScoredRows.from_predictions(predictions, predictions.outcome.positive)
    intercept, slope = (each.value for each in calibration_line(rows))
    if math.isnan(slope):
        return np.full(len(shares), np.nan)
    odds = log_odds(rows.score)
    fitted = chances(intercept + slope * odds)
    information = rows.weights * fitted * (1 - fitted)
    centred = odds - np.average(odds, weights=information)
    pulls = np.bincount(parts, rows.weights * (rows.events - fitted) * centred, len(shares))
    return np.asarray(slope + pulls / (information @ centred**2) / shares)


def calibration_in_the_large(rows: ScoredRows) -> Estimate:
    """The intercept with the slope held at 1. Above 0, the probabilities are too low."""
    if not rows.has_both_classes:
        return UNKNOWN
    return _Logistic(np.ones((len(rows), 1)), rows, log_odds(rows.score)).estimate([1])


def log_observed_over_expected(rows: ScoredRows) -> Estimate:
    """The expected number is taken as fixed, as in Debray and others (2017)."""
    if not (rows.weights @ rows.events and rows.weights @ rows.score):
        return UNKNOWN
    rate, expected = (np.average(a, weights=rows.weights) for a in (rows.events, rows.score))
    error = np.sqrt(spread_of_sums((rows.events - rate)[:, None], rows.weights, rows.groups)[0, 0])
    error /= rate * rows.weights.sum()
    return Estimate(math.log(rate / expected), float(error), freedom_of(rows.groups))


def estimates(rows: ScoredRows) -> dict[str, Estimate]:
    """The calibration's statistics, with O/E on the log scale."""
    joint, slope = calibration_line(rows)
    return {
        RATIO: log_observed_over_expected(rows),
        "intercept": calibration_in_the_large(rows),
        "slope": slope,
        "joint intercept": joint,
    }


def smooth_calibration(rows: ScoredRows, level: float) -> pd.DataFrame:
    """The event rate as a spline of the log-odds, with its pointwise band."""
    odds, names = log_odds(rows.score), ["predicted", "observed", "lower", "upper"]
    if not _overlap(odds, rows):
        return pd.DataFrame(columns=names, dtype=float)
    n_events = min(rows.events.sum(), (~rows.events).sum())
    quantiles = next((at for least, at in _KNOTS.items() if n_events >= least), ())
    knots, centre, spread = np.unique(np.quantile(odds, quantiles)), odds.mean(), odds.std()

    def basis(values: Floats) -> Floats:
        return _restricted_cubic((values - centre) / spread, (knots - centre) / spread)

    fit = _Logistic(basis(odds), rows)
    low, high = np.quantile(chances(odds), [0.005, 0.995]).tolist()
    grid = np.linspace(low, high, _SMOOTH_POINTS)
    points = map(fit.estimate, basis(np.log(grid / (1 - grid))))
    curve = chances(np.array([(each.value, *each.interval(level)) for each in points]))
    return pd.DataFrame(np.column_stack([grid, curve]), columns=names)


def _restricted_cubic(x: Floats, knots: Floats) -> Floats:
    """A constant, a line, and a column for each knot but two. It is straight beyond the knots."""
    if len(knots) < 3:
        return np.column_stack([np.ones(len(x)), x])
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    bends = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, bends[:, :-1] - bends[:, -1:]])


def _overlap(odds: Floats, rows: ScoredRows) -> bool:
    first, second = (odds[side & (rows.weights > 0)] for side in (rows.events, ~rows.events))
    return rows.has_both_classes and bool(first.min() < second.max() and second.min() < first.max())


def spread_of_sums(terms: Floats, weights: Floats, groups: Ints | None) -> Floats:
    """The covariance of the weighted sums of `terms`, in which a group counts as one."""
    terms = terms * weights[:, None]
    if groups is not None:
        groups = dense_ranks(groups)
        terms = np.column_stack([np.bincount(groups, column) for column in terms.T])
        terms *= np.sqrt(len(terms) / max(len(terms) - 1, 1))
    return terms.T @ terms


def freedom_of(groups: Ints | None) -> float:
    return math.inf if groups is None else len(np.unique(groups)) - 1


class _Logistic:
    """Logistic regression of the events on the columns of `design`.

    With groups or uneven weights, the covariance is the sandwich.
    """

    def __init__(self, design: Floats, rows: ScoredRows, offset: Floats | float = 0.0) -> None:
        events, weights = rows.events.astype(np.float64), rows.weights / rows.weights.mean()

        def evaluate(coefficients: Floats) -> Derivatives:
            linear = design @ coefficients + offset
            fitted = chances(linear)
            return Derivatives(
                2 * float(weights @ (np.logaddexp(0, linear) - events * linear)),
                (weights * (events - fitted)) @ design,
                lambda: (design.T * (weights * fitted * (1 - fitted))) @ design,
            )

        optimum = newton(evaluate, np.zeros(design.shape[1]), len(design))
        self.coefficients, self.freedom = optimum.point, freedom_of(rows.groups)
        fitted = chances(design @ optimum.point + offset)
        bread = np.linalg.pinv(optimum.information())
        self.covariance = bread
        if rows.groups is not None or np.ptp(weights):
            meat = spread_of_sums(design * (events - fitted)[:, None], rows.weights, rows.groups)
            self.covariance = bread @ meat @ bread / rows.weights.mean() ** 2

    def estimate(self, contrast: Floats | list[float]) -> Estimate:
        variance = float(contrast @ self.covariance @ contrast)
        return Estimate(
            float(contrast @ self.coefficients), math.sqrt(max(variance, 0)), self.freedom
        )
