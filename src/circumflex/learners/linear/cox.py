"""Proportional hazards: Cox's (1972) partial likelihood, with Efron's (1977) rule for ties."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Answer, Row
from circumflex.core.graph import Expression
from circumflex.core.layout import number, paragraphs
from circumflex.core.model import Prediction
from circumflex.core.newton import Derivatives, Optimum, newton
from circumflex.core.state import require, storable
from circumflex.learners.base import SurvivalLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.least_squares import Whitened, offset_or_zeros, with_weight
from circumflex.learners.linear.likelihood import NewtonModel, Surface
from circumflex.learners.matrices import block_slices
from circumflex.outcomes.kaplan_meier import follow_up, step_widths
from circumflex.outcomes.survival import Survival

UNBOUNDED = (
    "Some coefficients have no finite estimate, as when a level has no events, or a predictor "
    "gives their order exactly. A penalty, as in 'glmnet', mends that."
)


#: Log hazards are held within this of each other, so that no sum of risks or its square vanishes.
_WIDEST = 300.0
#: On the log scale. The error of a mean time falls with its fourth power, and is below 1e-6.
_BAND = 0.25


class SurvivalRegression(SurvivalLearner, NewtonModel):
    """What Cox's regression and the parametric ones share."""

    weights_set_df = False

    n_events_: int
    null_deviance_: float

    def heading(self, size: str) -> str:
        """The first lines of the printout. `size` names the outcome, and counts rows and events."""
        raise NotImplementedError

    def summarise(self, data: Dataset) -> None:
        super().summarise(data)
        self.n_events_ = int(follow_up(data.y).event.sum())
        self.null_deviance_ = self.deviance_with(data.select([]))

    @property
    def log_likelihood_(self) -> float:
        return -self.deviance_ / 2

    def describe(self) -> str:
        rows, events = count(self.n_rows_, "row"), count(self.n_events_, "event")
        return paragraphs(
            self.heading(f"of {self.outcome_.name}, on {rows} with {events}"),
            self.printed_table(self.coefficient_table),
            self._printed_ratios(),
            "" if self.is_weighted else self._printed_likelihoods(),
            self.printed_remarks(),
            printing.remarks(self.trouble_),
        )

    def _printed_likelihoods(self) -> str:
        fit = f"Log-likelihood: {number(self.log_likelihood_)}, AIC: {number(self.aic)}"
        if self.clusters_ or self.untested_:
            return fit
        ratio = number(self.null_deviance_ - self.deviance_)
        return f"{fit}\nLikelihood ratio: {ratio} on {count(len(self.kept_), 'degree')} of freedom"

    def _printed_ratios(self) -> str:
        equation = self.equations()[0]
        slopes = equation.table().iloc[equation.n_constants :][["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            table = slopes.apply(np.exp).set_axis([equation.ratio, "2.5%", "97.5%"], axis=1)
        if self.untested_:
            table = table.iloc[:, :1]
        return printing.numbers_table(table) if len(table) else ""

    def _maximise(
        self, evaluate: Callable[[Floats], Derivatives], start: Floats, data: Dataset
    ) -> Optimum:
        optimum = newton(evaluate, start, float(data.weights_or_ones @ follow_up(data.y).event))
        is_unbounded = np.abs(optimum.last_step).max(initial=0) > 2e-3
        self._keep_optimum(optimum, UNBOUNDED if is_unbounded else None)
        return optimum

    def _keep_clusters(self, data: Dataset, scores: Floats, root: Floats) -> None:
        """As in R's survival, with no correction for the number of groups."""
        super()._keep_clusters(data, scores, root)
        if found := self.clusters_:
            self.clusters_ = replace(found, mixing=found.mixing * np.sqrt(1 - 1 / found.n_groups))


@storable("cox_regression")
class CoxRegression(SurvivalRegression):
    """The proportional hazards model, as `coxph` in R's survival fits it.

    >>> model = CoxRegression().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> model.coefficients.round(2).tolist()
    [0.94]
    """

    ratio = "hazard ratio"

    baseline_: BaselineHazard

    def prepared(self, data: Dataset) -> Dataset:
        return in_time_order(data)

    def solve(self, data: Dataset) -> tuple[Optimum, Floats, Callable[[], Floats]]:
        likelihood, offset = PartialLikelihood(data.y, data.weights_or_ones), offset_or_zeros(data)
        # A column that varies only among rows censored before the first event tells nothing.
        is_at_risk = follow_up(data.y).time >= likelihood.times[0]
        whitened = Whitened(data.x, likelihood.weights * is_at_risk)
        x, mixing = whitened.x, whitened.mixing[1:, 1:]
        start = np.zeros(x.shape[1])
        optimum = self._maximise(lambda point: likelihood.at(x, x @ point + offset), start, data)
        self.kept_, self.coef_ = whitened.fit.kept, mixing @ optimum.point
        link = self.link(data)
        self.baseline_ = likelihood.baseline(link)
        return optimum, mixing, lambda: likelihood.scores(x, link)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(self.link(data), Survival.of(data))

    def express(self, row: Row) -> Answer:
        return row.answer(self.baseline_.express(self.express_link(row), Survival.of(row.data)))

    def surface(self, data: Dataset) -> Surface:
        data = in_time_order(data)
        likelihood, link = PartialLikelihood(data.y, data.weights_or_ones), self.link(data)
        x = data.x - data.x.mean(axis=0)

        def surface(change: Floats) -> tuple[float, Floats]:
            there = likelihood.at(x, link + x @ change)
            return (there.deviance - self.deviance_) / 2, -there.gradient

        return surface

    def heading(self, size: str) -> str:
        return f"Cox regression {size}\nCoefficients are log hazard ratios."


def in_time_order(data: Dataset) -> Dataset:
    """The rows that carry weight, by time, with events before censorings."""
    data = with_weight(data)
    require_events(data)
    return data.take(np.lexsort((-follow_up(data.y).event, follow_up(data.y).time)))


def require_events(data: Dataset) -> None:
    if not data.weights_or_ones @ follow_up(data.y).event > 0:
        raise CircumflexError("The training rows have no events. Give rows that had the event.")


class RiskTerms(NamedTuple):
    """Each row's risk and, at an event, its term's hazard and the share of its tie `gone`."""

    risks: Floats
    hazards: Floats
    gone: Floats


class PartialLikelihood(Family):
    """Of rows `in_time_order`. `link` is each row's log hazard, up to a constant.

    Each event is one term, with the mean weight of those that tie with it. Of d tied events, the
    k-th from 0 has a risk set in which all d count for 1 - k / d: a mix of the rows from the tie
    on, and of those after it.
    """

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        followed = follow_up(y)
        self.events = np.flatnonzero(followed.event)
        self.times, self._firsts, self._tie, self._sizes = np.unique(
            followed.time[self.events], return_index=True, return_inverse=True, return_counts=True
        )
        terms, sizes = np.arange(len(self.events)), self._sizes[self._tie]
        self._gone = (terms - self._firsts[self._tie]) / sizes
        starts = self.events[self._firsts][self._tie]
        places = np.tile(terms, 2), np.append(starts, starts + sizes)
        mix = scipy.sparse.csr_array(
            (np.append(1 - self._gone, self._gone), places), (len(terms), len(y) + 1)
        )
        self._mix, self._unmix = mix[:, :-1], mix[:, :-1].T.tocsr()
        self._status = followed.event.copy()
        tied_weight = self._by_tie(weights[self.events])[self._tie]
        self._event_weights, self._term_weights = weights * self._status, tied_weight / sizes
        self._best = -float(self._term_weights @ np.log(tied_weight * (1 - self._gone)))

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The slopes are martingale residuals, and the curvatures are only upper bounds."""
        link, ratios, totals = self._risks(link)
        fit = self._event_weights @ link - self._term_weights @ np.log(totals)
        expected = ratios * self._over_own_terms(self._term_weights / totals)
        return 2 * (self._best - float(fit)), self._status - expected, expected

    def at(self, x: Floats, link: Floats) -> Derivatives:
        """For the coefficients of the columns `x`. The deviance is -2 times the log-likelihood."""
        deviance, residuals, expected = self.evaluate(link)

        def information() -> Floats:
            means = self._means(x, link) * np.sqrt(self._term_weights)[:, None]
            rooted = x * np.sqrt(self.weights * expected)[:, None]
            return np.asarray(rooted.T @ rooted - means.T @ means)

        return Derivatives(deviance - 2 * self._best, (self.weights * residuals) @ x, information)

    def scores(self, x: Floats, link: Floats) -> Floats:
        """Each row's part in the gradient, per unit of its weight (Lin and Wei 1989)."""
        means, (_, ratios, totals) = self._means(x, link), self._risks(link)
        drift = self._over_own_terms(means * (self._term_weights / totals)[:, None])
        scores: Floats = x * self.evaluate(link)[1][:, None] + ratios[:, None] * drift
        scores[self.events] -= (self._by_tie(means) / self._sizes[:, None])[self._tie]
        return scores

    def terms(self, link: Floats) -> RiskTerms:
        _, ratios, totals = self._risks(link)
        hazards, gone = np.zeros((2, len(link)))
        hazards[self.events], gone[self.events] = self._term_weights / totals, self._gone
        return RiskTerms(self.weights * ratios, hazards, gone)

    def baseline(self, link: Floats) -> BaselineHazard:
        hazards = self._by_tie(self._term_weights / self._risks(link)[2]).cumsum()
        return BaselineHazard(self.times, np.log(hazards) - link.max())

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
        return np.asarray(self._mix @ values[::-1].cumsum(axis=0)[::-1])

    def _over_own_terms(self, values: Floats) -> Floats:
        """For each row, the sum of the `values` of the terms, as far as it counts in each."""
        return np.asarray((self._unmix @ values).cumsum(axis=0))

    def _by_tie(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._firsts)


@storable("baseline_hazard")
@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The log of the cumulative hazard at the `times` of events, for a row whose link is 0."""

    times: Floats
    log_hazards: Floats

    def predict(self, link: Floats, outcome: Survival) -> Prediction:
        """The mean time falls strictly with the link, so both rank the rows alike."""
        places = np.searchsorted(self.times, outcome.times, side="right")
        # From the last hazard, so that neither exponential overflows.
        logs = self.log_hazards - self.log_hazards[-1]
        ratios = -np.exp(np.minimum(link + self.log_hazards[-1], 2 * _WIDEST))[:, None]
        survival = np.exp(ratios * np.append(0, np.exp(logs))[places])
        widths, means = step_widths(self.times, outcome.horizon), np.empty(len(link))
        nodes, spans = _quadrature(logs[widths[1:] > 0], widths[1:][widths[1:] > 0])
        for rows in block_slices(len(link), len(nodes)):
            chances = ratios[rows] * np.exp(nodes)
            means[rows] = widths[0] + np.einsum("ij,j->i", np.exp(chances, out=chances), spans)
        return Prediction(means, survival=survival)

    def express(self, link: Expression, outcome: Survival) -> list[Expression]:
        """The numbers of the prediction."""
        # Beyond these links, the curve is 1 throughout, or 0 from the first event on.
        first, last = -self.log_hazards[-1] - 30, 4 - self.log_hazards[0]
        knots = np.arange(first, last + 0.5, 0.5)
        mean = expressing.smooth(link, lambda links: self.predict(links, outcome).values, knots)
        places = np.searchsorted(self.times, outcome.times, side="right").tolist()
        hazards = [expressing.exp(link + self.log_hazards[at - 1]) if at else None for at in places]
        chances = [graph.constant(1) if h is None else expressing.exp(-h) for h in hazards]
        return [mean / outcome.horizon, *chances]

    def check_state(self) -> None:
        require(self.times.ndim == 1 and self.times.shape == self.log_hazards.shape, "the hazard")


def _quadrature(levels: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Gaussian quadrature: two steps for each band of rising levels, with its first three moments.

    A mean time then costs the same however many events there were.
    """
    bands = (np.diff(np.floor(levels / _BAND), prepend=-np.inf) > 0).cumsum() - 1
    spans = np.bincount(bands, widths)
    centres = np.bincount(bands, widths * levels) / spans
    apart = levels - centres[bands]
    second = np.maximum(np.bincount(bands, widths * apart**2) / spans, 1e-24)
    third = np.bincount(bands, widths * apart**2 * apart) / spans
    skew = third / second / 2
    spread = np.sqrt(second + skew**2)
    upper = (1 - skew / spread) / 2
    nodes = np.append(centres + skew - spread, centres + skew + spread)
    return nodes, np.append(spans * (1 - upper), spans * upper)
