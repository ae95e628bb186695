"""Proportional hazards: Cox's (1972) partial likelihood, with Efron's (1977) rule for ties."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.least_squares import block_slices, with_weight
from circumflex.outcomes.kaplan_meier import step_widths
from circumflex.outcomes.survival import Survival

#: Log hazards are held within this of each other, so that no sum of risks or its square vanishes.
_WIDEST = 300.0
#: On the log scale. The error of a mean time falls with its fourth power, and is below 1e-6.
_BAND = 0.25


def in_time_order(data: Dataset) -> Dataset:
    """The rows that carry weight, by time, with events before censorings."""
    data = with_weight(data)
    require_events(data)
    return data.take(np.lexsort((-data.y[:, 1], data.y[:, 0])))


def require_events(data: Dataset) -> None:
    if not data.weights_or_ones @ data.y[:, 1] > 0:
        raise CircumflexError("The training rows have no events. Give rows that had the event.")


class PartialLikelihood(Family):
    """Of rows `in_time_order`. `link` is each row's log hazard, up to a constant.

    Each event is one term, with the mean weight of those that tie with it. Of d tied events, the
    k-th from 0 has a risk set in which all d count for 1 - k / d.
    """

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.events = np.flatnonzero(y[:, 1])
        self.times, self._firsts, self._tie, self._sizes = np.unique(
            y[self.events, 0], return_index=True, return_inverse=True, return_counts=True
        )
        self._gone = (np.arange(len(self.events)) - self._firsts[self._tie]) / self._sizes[
            self._tie
        ]
        tied_weight = self._by_tie(weights[self.events])
        self._term_weights = (tied_weight / self._sizes)[self._tie]
        self._n_passed: Ints = np.searchsorted(self.times, y[:, 0], side="right")
        self._best = -float(self._term_weights @ np.log(tied_weight[self._tie] * (1 - self._gone)))

    def best_log_likelihood(self) -> float:
        return self._best

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The slopes are martingale residuals, and the curvatures are only upper bounds."""
        link, ratios, totals = self._risks(link)
        fit = self.weights[self.events] @ link[self.events] - self._term_weights @ np.log(totals)
        expected = ratios * self._over_own_terms(self._term_weights / totals)
        return 2 * (self._best - float(fit)), self.y[:, 1] - expected, expected

    def hessian(self, x: Floats, link: Floats) -> Floats:
        """The information in the coefficients of the columns `x`."""
        means = self._means(x, link) * np.sqrt(self._term_weights)[:, None]
        rooted = x * np.sqrt(self.weights * self.evaluate(link)[2])[:, None]
        return np.asarray(rooted.T @ rooted - means.T @ means)

    def scores(self, x: Floats, link: Floats) -> Floats:
        """Each row's part in the gradient, per unit of its weight (Lin and Wei 1989)."""
        means, (_, ratios, totals) = self._means(x, link), self._risks(link)
        drift = self._over_own_terms(means * (self._term_weights / totals)[:, None])
        scores: Floats = x * self.evaluate(link)[1][:, None] + ratios[:, None] * drift
        scores[self.events] -= (self._by_tie(means) / self._sizes[:, None])[self._tie]
        return scores

    def as_least_squares(self, x: Floats, link: Floats) -> tuple[Floats, Floats]:
        """(columns, rows) and residuals, whose least squares solution is Newton's step.

        A risk set's scatter is a sum over its rows, of each one's distance from the mean of the
        later ones (Welford 1962). Ties leave one by one here, so with them the Hessian is only
        close. The gradient is exact.
        """
        _, ratios, totals = self._risks(link)
        risks = self.weights * ratios
        remaining = _from_the_end(risks)
        hazards = np.bincount(self.events, self._term_weights / totals, len(risks)).cumsum()
        roots = np.sqrt(risks * hazards / remaining)[:-1] * np.sqrt(remaining[1:])
        columns = _from_the_end((x * risks[:, None])[1:])
        columns /= -remaining[1:, None]
        columns += x[:-1]
        columns *= roots[:, None]
        slopes = self.weights * self.evaluate(link)[1]
        # The slopes sum to 0, and the later ones' sum keeps its digits where little risk is left.
        pulls = (slopes - risks * _from_the_end(slopes) / remaining)[:-1]
        return columns.T, np.divide(pulls, roots, out=np.zeros(len(roots)), where=roots > 0)

    def baseline(self, link: Floats) -> Baseline:
        hazards = self._by_tie(self._term_weights / self._risks(link)[2]).cumsum()
        return Baseline(self.times, np.log(hazards) - link.max())

    def _risks(self, link: Floats) -> tuple[Floats, Floats, Floats]:
        """The link below its largest, its exponential, and the total risk in each term."""
        link = np.maximum(link - link.max(), -_WIDEST)
        ratios = np.exp(link)
        return link, ratios, self._over_risk_sets(self.weights * ratios)

    def _means(self, x: Floats, link: Floats) -> Floats:
        _, ratios, totals = self._risks(link)
        return self._over_risk_sets(x * (self.weights * ratios)[:, None]) / totals[:, None]

    def _over_risk_sets(self, values: Floats) -> Floats:
        """For each term, the sum of the rows' `values`."""
        whole = _from_the_end(values)[self.events[self._firsts]]
        tied = self._by_tie(values[self.events])
        return np.asarray(whole[self._tie] - (tied[self._tie].T * self._gone).T)

    def _over_own_terms(self, values: Floats) -> Floats:
        """For each row, the sum of the `values` of the terms, as far as it counts in each."""
        running = np.concatenate([0 * values[:1], self._by_tie(values).cumsum(axis=0)])
        sums = running[self._n_passed]
        sums[self.events] -= self._by_tie((values.T * self._gone).T)[self._tie]
        return sums

    def _by_tie(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._firsts)


@storable("baseline_hazard")
@dataclass(frozen=True, eq=False)
class Baseline:
    """The log of the cumulative hazard at the `times` of events, for a row whose link is 0."""

    times: Floats
    log_hazards: Floats

    def predict(self, link: Floats, outcome: Survival) -> Prediction:
        """The mean time falls strictly with the link, so both rank the rows alike."""
        places = np.searchsorted(self.times, outcome.times, side="right")
        survival = _chances(link, np.append(-np.inf, self.log_hazards)[places])
        widths, means = step_widths(self.times, outcome.horizon), np.empty(len(link))
        nodes, spans = _few_steps(self.log_hazards[widths[1:] > 0], widths[1:][widths[1:] > 0])
        for rows in block_slices(len(link), len(nodes)):
            means[rows] = widths[0] + np.einsum("ij,j->i", _chances(link[rows], nodes), spans)
        return Prediction(means, survival=survival)

    def check_state(self) -> None:
        require(self.times.ndim == 1 and self.times.shape == self.log_hazards.shape, "the hazard")


def _chances(link: Floats, log_hazards: Floats) -> Floats:
    return np.asarray(np.exp(-np.exp(np.minimum(link[:, None] + log_hazards, _WIDEST))))


def _few_steps(levels: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Two steps for each band of levels, with its first three moments, as in Gauss's quadrature.

    A mean time then costs the same however many events there were.
    """
    bands = np.unique(np.floor(levels / _BAND), return_inverse=True)[1]
    spans = np.bincount(bands, widths)
    centres = np.bincount(bands, widths * levels) / spans
    second, third = (
        np.bincount(bands, widths * (levels - centres[bands]) ** power) / spans for power in (2, 3)
    )
    second = np.maximum(second, 1e-24)
    lean = third / second / 2
    reach = np.sqrt(second + lean**2)
    upper = (1 - lean / reach) / 2
    nodes = np.append(centres + lean - reach, centres + lean + reach)
    return nodes, np.append(spans * (1 - upper), spans * upper)


def _from_the_end(values: Floats) -> Floats:
    return values[::-1].cumsum(axis=0)[::-1]
