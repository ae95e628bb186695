"""How well the risks of an event by some time match what censored follow-up shows.

The statistics are those of McLernon and others (2023), and under competing risks those of van
Geloven and others (2022). A slope is the coefficient of the log of the predicted cumulative hazard,
the complementary log-log of the risk, in Cox's model or in Fine and Gray's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.newton import newton
from circumflex.metrics.calibration import RATIO, freedom_of, spread_of_sums
from circumflex.metrics.inference import UNKNOWN, Estimate
from circumflex.metrics.predicted_rows import PredictedRows, groups_of
from circumflex.outcomes.kaplan_meier import CENSORED, FollowUp, RiskSets, follow_up
from circumflex.outcomes.partial_likelihood import PartialLikelihood
from circumflex.outcomes.survival import Survival, spell_time

PLAIN_RATIO = f"{RATIO}, by one curve"
_MOST_STRATA = 50
#: A last step this long, in standard deviations, means that the slope runs to infinity.
_UNBOUNDED = 2e-3


@dataclass(frozen=True, eq=False)
class RisksAt:
    """One model's `predictions` of a time to an event, as risks of the event by `time`."""

    predictions: PredictedRows
    time: float

    def __len__(self) -> int:
        return len(self.predictions)

    def take(self, entries: Ints) -> RisksAt:
        groups = groups_of(self.predictions.groups, entries)
        return replace(self, predictions=replace(self.predictions.take(entries), groups=groups))

    @property
    def positive(self) -> str:
        return f"event by {spell_time(self.time)}"

    @property
    def score(self) -> Floats:
        return (1 - chances_at(self.predictions, self.time)).clip(0, 1)

    @property
    def weights(self) -> Floats:
        return self.predictions.weights_or_ones

    @property
    def events(self) -> Bools:
        return self._followed.up_to(self.time).event > 0

    @property
    def is_known(self) -> Bools:
        """Whether each row's fate by the time is known."""
        return np.asarray((self._followed.time >= self.time) | (self._followed.status != CENSORED))

    @property
    def prevalence(self) -> float:
        """The observed risk. NaN where follow-up ends too soon to tell."""
        return round(self._observed(self._needs_strata)[0], 12)

    def estimates(self) -> dict[str, Estimate]:
        """The calibration's statistics, with O/E on the log scale."""
        estimates = {RATIO: self.log_observed_over_expected(in_strata=True)}
        if not self._needs_strata:
            estimates[PLAIN_RATIO] = self.log_observed_over_expected()
        return estimates | {"slope": self.slope()}

    def log_observed_over_expected(self, in_strata: bool = False) -> Estimate:
        """The risk by Kaplan and Meier, or Aalen and Johansen, over the mean predicted risk.

        The error is the infinitesimal jackknife's, of both together.
        """
        observed, influence = self._observed(in_strata or self._needs_strata)
        expected = np.average(self.score, weights=self.weights) if observed > 0 else 0
        if not expected:
            return UNKNOWN
        terms = influence / observed - (self.score / expected - 1) / self.weights.sum()
        groups = self.predictions.groups
        error = math.sqrt(spread_of_sums(terms[:, None], self.weights, groups)[0, 0])
        return Estimate(math.log(observed / expected), error, freedom_of(groups))

    def slope(self) -> Estimate:
        """With follow-up cut at the time."""
        x = log_hazards(chances_at(self.predictions, self.time))
        followed = self._followed.up_to(self.time)
        return _Regression(followed, self.weights, x).estimate(self.predictions.groups)

    @cached_property
    def _followed(self) -> FollowUp:
        return follow_up(self.predictions.observed)

    @property
    def _needs_strata(self) -> bool:
        """Rows that enter late are survivors, whose mean risk is below that of the whole curve."""
        return self._followed.entry is not None

    def _observed(self, in_strata: bool) -> tuple[float, Floats]:
        """The risk by the time, and how a unit of each row's weight moves it.

        In strata of predicted risk, it allows for entry and drop-out that depend on that. Where
        one of them was not followed so long, there are fewer.
        """
        n_strata = min(math.ceil(math.sqrt(len(self)) / 3), _MOST_STRATA) if in_strata else 1
        y, score, weights = self.predictions.observed, self.score, self.weights
        while n_strata and weights.any():
            cuts = np.quantile(score[weights > 0], np.arange(1, n_strata) / n_strata)
            strata, risks, influence = np.searchsorted(cuts, score), *np.zeros((2, len(y)))
            for stratum in np.unique(strata[weights > 0]):
                own = (strata == stratum) & (weights > 0)
                risks[own], influence[own] = _risk_by(self.time, y[own], weights[own])
                influence[own] *= weights[own].sum()
            if not math.isnan(risk := np.average(risks, weights=weights)):
                return float(risk), (influence + risks - risk) / weights.sum()
            n_strata //= 2
        return math.nan, np.zeros(len(y))


def _risk_by(time: float, y: Floats, weights: Floats) -> tuple[float, Floats]:
    sets, followed = RiskSets.of(y, weights), follow_up(y)
    last = followed.time == followed.time.max()
    if followed.time.max() < time and (followed.status[last] == CENSORED).any():
        return math.nan, np.zeros(len(y))
    counted = (sets.times <= time).astype(np.float64)
    return float(sets.falls @ counted), sets.influence(followed, counted[:, None])[:, 0]


def chances_at(predictions: PredictedRows, time: float) -> Floats:
    """Of no event by then."""
    assert isinstance(predictions.outcome, Survival)
    return predictions.prediction.arrays["survival"][..., predictions.outcome.times.index(time)]


def log_hazards(chances: Floats) -> Floats:
    """A chance of exactly 0 or 1, as from a forest, has none. It counts as the most extreme."""
    inside = chances[(chances > 0) & (chances < 1)]
    least, most = (inside.min(), inside.max()) if len(inside) else (0.5, 0.5)
    return np.asarray(np.log(-np.log(chances.clip(least, most))))


def ranking_time(predictions: PredictedRows) -> float:
    """The time whose risk stands for a row's whole curve: the horizon, if the rows reach it."""
    assert isinstance(predictions.outcome, Survival)
    steps, last = predictions.outcome.steps, follow_up(predictions.observed).time.max()
    return float(steps[steps <= last].max(initial=steps[0]))


def overall_slope(predictions: PredictedRows) -> Estimate:
    """Over all of the follow-up, as Harrell has it. A Cox model's is 1 on its own rows."""
    return _over_all_follow_up(predictions).estimate(predictions.groups)


def slopes_of_parts(predictions: PredictedRows, parts: Ints, shares: Floats) -> Floats:
    """Each is one Newton step from the overall slope, which is their mean under these `shares`."""
    fit = _over_all_follow_up(predictions)
    pulls = np.bincount(parts, fit.weights * fit.scores, len(shares))
    return np.asarray(fit.slope + pulls / fit.information / shares)


def _over_all_follow_up(predictions: PredictedRows) -> _Regression:
    x = log_hazards(chances_at(predictions, ranking_time(predictions)))
    return _Regression(follow_up(predictions.observed), predictions.weights_or_ones, x)


class _Regression:
    """Of the hazard on one column. The `slope` is NaN where no finite one is best."""

    def __init__(self, followed: FollowUp, weights: Floats, x: Floats) -> None:
        self.slope = self.information = math.nan
        self.weights, self.scores = weights, np.zeros(len(x))
        if not weights @ followed.event or np.ptp(x[weights > 0]) < 1e-9:
            return
        self.weights = weights = weights / weights[weights > 0].mean()
        self._is_plain = not (followed.competing.any() or np.ptp(weights[weights > 0]))
        rows = np.flatnonzero(weights)
        likelihood = PartialLikelihood(followed.as_y()[rows], weights[rows])
        spread = x[rows].std()
        design = (x[rows, None] - x[rows].mean()) / spread
        best = newton(lambda b: likelihood.at(design, design @ b), np.zeros(1), len(rows))
        if abs(best.last_step[0]) < _UNBOUNDED and best.information().item() > 1e-9:
            self.slope = float(best.point[0] / spread)
            self.information = best.information().item() * spread**2
            self.scores[rows] = likelihood.scores(design, design @ best.point)[:, 0] * spread

    def estimate(self, groups: Ints | None) -> Estimate:
        """With groups, uneven weights or competing events, the error is the sandwich."""
        if math.isnan(self.slope):
            return UNKNOWN
        spread = self.information
        if groups is not None or not self._is_plain:
            spread = spread_of_sums(self.scores[:, None], self.weights, groups)[0, 0]
        return Estimate(self.slope, math.sqrt(spread) / self.information, freedom_of(groups))
