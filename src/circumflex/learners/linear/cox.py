"""Proportional hazards: Cox's (1972) partial likelihood, with Efron's (1977) rule for ties."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import SurvivalLearner
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters, Equation
from circumflex.learners.linear.families import Family
from circumflex.learners.linear.irls import NOT_CONVERGED, solve_positive
from circumflex.learners.linear.joint_tests import JointTests, Surface
from circumflex.learners.linear.least_squares import (
    block_slices,
    invert_triangle,
    least_squares,
    with_weight,
)
from circumflex.learners.matrices import columns_at, row_products
from circumflex.outcomes.kaplan_meier import step_widths
from circumflex.outcomes.survival import Survival

UNBOUNDED = (
    "Some coefficients have no finite estimate, as when a level has no events, or a predictor "
    "gives their order exactly. A penalty, as in 'glmnet', mends that."
)
_MOST_STEPS = 100
_MOST_HALVINGS = 40
_TOLERANCE = 1e-11


class Peak(NamedTuple):
    point: Floats
    deviance: float
    trouble: str | None


def maximise(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    information: Callable[[Floats], Floats],
    point: Floats,
    total_weight: float,
) -> Peak:
    """Newton's method on a concave likelihood. `evaluate` gives its deviance and its gradient.

    The coefficients are those of columns with unit variance.
    """
    deviance, uphill = evaluate(point)
    for _ in range(_MOST_STEPS):
        stop_if_cancelled()
        step = solve_positive(information(point), uphill)
        converged = step @ uphill <= _TOLERANCE * total_weight
        for halvings in range(_MOST_HALVINGS):
            tried = evaluate(point + step / 2**halvings)
            if tried[0] <= deviance + 1e-13 * abs(deviance):
                point, (deviance, uphill) = point + step / 2**halvings, tried
                break
        if converged:
            # Towards an infinite estimate, the steps stay long though they gain nothing.
            return Peak(point, deviance, UNBOUNDED if np.abs(step).max(initial=0) > 2e-3 else None)
    return Peak(point, deviance, NOT_CONVERGED)


class Whitened(NamedTuple):
    """The `kept` columns, less their `centre` and times `whitening`, which makes them white."""

    x: Floats
    kept: Ints
    centre: Floats
    whitening: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats) -> Whitened:
        frame = least_squares(x, np.zeros(len(x)), weights)
        whitening = invert_triangle(frame.triangle) * np.sqrt(weights.sum())
        centred = columns_at(x, frame.kept) - frame.centre
        return cls(centred @ whitening, frame.kept, frame.centre, whitening)


class SurvivalRegression(JointTests, SurvivalLearner):
    """A linear predictor, fitted by maximum likelihood.

    `coef_` is 0 for the aliased columns, which `kept_` leaves out. `root_` is a root of the inverse
    information, with a row for any intercept and then for every column.
    """

    coef_: Floats
    kept_: Ints
    root_: Floats
    n_rows_: int
    n_events_: int
    log_likelihood_: float
    null_log_likelihood_: float
    trouble_: str | None

    def estimate(self, data: Dataset) -> Self:
        """Find the coefficients only: enough to predict, but not to print."""
        raise NotImplementedError

    def summarise(self, data: Dataset) -> None:
        """Find the coefficients, and their `root_` and `clusters_`."""
        raise NotImplementedError

    def heading(self) -> str:
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.summarise(data)
        self.n_rows_, self.n_events_ = len(data), int(data.y[:, 1].sum())
        self.null_log_likelihood_ = self._refitted(data.select([])).log_likelihood_
        self.keep_term_tests(data)
        if self.aliased:
            note(printing.aliasing(self.aliased))

    def deviance_rise(self, fewer: Dataset) -> float:
        return 2 * (self.log_likelihood_ - self._refitted(fewer).log_likelihood_)

    def link(self, data: Dataset) -> Floats:
        """The linear predictor of each row, without any intercept."""
        link = row_products(data.x, self.coef_)
        return link if data.offset is None else link + data.offset

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, and that so have no coefficient."""
        return [self.columns_[at].name for at in np.delete(np.arange(len(self.coef_)), self.kept_)]

    @property
    def aic(self) -> float:
        return 2 * (int(self.root_.shape[1]) - self.log_likelihood_)

    @property
    def coefficients(self) -> pd.Series:
        """The estimates by name, NaN where aliased."""
        return self.coefficient_table["Estimate"]

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates, standard errors, test statistics and p-values, NaN where aliased."""
        return self.equations()[0].summary()

    def importance(self) -> Floats:
        """The size of each column's ordinary z statistic, and 0 where it is aliased."""
        errors = np.linalg.norm(self.root_[len(self.root_) - len(self.coef_) :], axis=1)
        return np.asarray(np.abs(self.coef_) / np.where(errors > 0, errors, np.inf))

    def describe(self) -> str:
        remarks = [
            self.remark_on_errors(),
            printing.aliasing(self.aliased) if self.aliased else None,
            self.trouble_,
        ]
        parts = [
            self.heading(),
            self.printed_table(self.coefficient_table),
            *self._ratios(),
        ]
        if not self.is_weighted:
            parts.append(self._likelihoods())
        return "\n\n".join(parts + [printing.paragraph(each) for each in remarks if each])

    def _likelihoods(self) -> str:
        number = printing.number
        fit = f"Log-likelihood: {number(self.log_likelihood_)}, AIC: {number(self.aic)}"
        if self.clusters_ or self.untested_:
            return fit
        ratio = number(2 * (self.log_likelihood_ - self.null_log_likelihood_))
        return f"{fit}\nLikelihood ratio: {ratio} on {count(len(self.kept_), 'degree')} of freedom"

    def _ratios(self) -> list[str]:
        equation = self.equations()[0]
        slopes = equation.table().iloc[equation.n_constants :][["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            table = slopes.apply(np.exp).set_axis([equation.ratio, "2.5%", "97.5%"], axis=1)
        if self.untested_:
            table = table.iloc[:, :1]
        return [printing.numbers_table(table)] if len(table) else []

    def _size(self) -> str:
        rows, events = count(self.n_rows_, "row"), count(self.n_events_, "event")
        return f"of {self.outcome_.name}, on {rows} with {events}"

    def _equation(self, constants: dict[str, float], ratio: str) -> Equation:
        slopes = np.full(len(self.coef_), np.nan)
        slopes[self.kept_] = self.coef_[self.kept_]
        names = (*constants, *(column.name for column in self.columns_))
        root = self.root_ @ self.clusters_.mixing if self.clusters_ else self.root_
        df = self.clusters_.df if self.clusters_ and not self.is_weighted else np.inf
        values = np.append(list(constants.values()), slopes)
        return Equation(names, values, len(constants), None if self.untested_ else root, df, ratio)

    def _keep_peak(self, peak: Peak, frame: Whitened, slopes: Floats, n_columns: int) -> None:
        self.kept_, self.coef_, self.trouble_ = frame.kept, np.zeros(n_columns), peak.trouble
        self.coef_[frame.kept] = frame.whitening @ slopes
        if peak.trouble:
            note(peak.trouble)

    def _keep_clusters(self, scores: Floats, data: Dataset, root: Floats) -> None:
        """As in R's survival, with no correction for the number of groups."""
        found = Clusters.in_data(data, scores, data.weights_or_ones, root, bool(self.trouble_))
        if found is not None:
            found = replace(found, mixing=found.mixing * np.sqrt(1 - 1 / found.n_groups))
        self.clusters_ = found

    def _refitted(self, data: Dataset) -> Self:
        return type(self)(**self.get_params()).estimate(data)


def inverse_root(information: Floats) -> Floats:
    """It stays finite where the information vanishes along some direction."""
    sizes, axes = np.linalg.eigh(information)
    return np.asarray(axes / np.sqrt(np.maximum(sizes, sizes.max(initial=1e-200) * 1e-15)))


@storable("cox_regression")
class CoxRegression(SurvivalRegression):
    """The proportional hazards model, as `coxph` in R's survival fits it.

    >>> model = CoxRegression().fit([[1], [0], [1], [0]], [[1, 1], [2, 1], [3, 1], [4, 0]])
    >>> model.coefficients.round(2).tolist()
    [0.94]
    """

    baseline_: Baseline

    def estimate(self, data: Dataset) -> Self:
        self._solve(in_time_order(data))
        return self

    def summarise(self, data: Dataset) -> None:
        data = in_time_order(data)
        likelihood, frame = self._solve(data)
        link = self.link(data)
        root = inverse_root(likelihood.hessian(frame.x, link))
        self.root_ = np.zeros((data.n_columns, len(root)))
        self.root_[frame.kept] = frame.whitening @ root
        self.clusters_ = None
        if data.groups is not None or data.weights is not None:
            self._keep_clusters(likelihood.scores(frame.x, link), data, root)

    def predict_dataset(self, data: Dataset) -> Prediction:
        return self.baseline_.predict(self.link(data), Survival.of(data))

    def equations(self) -> list[Equation]:
        return [self._equation({}, "hazard ratio")]

    def surface(self, data: Dataset) -> Surface:
        data = in_time_order(data)
        likelihood, link = PartialLikelihood(data.y, data.weights_or_ones), self.link(data)
        x, least = data.x - data.x.mean(axis=0), likelihood.evaluate(link)[0]

        def surface(change: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = likelihood.evaluate(link + x @ change)
            return (deviance - least) / 2, -(likelihood.weights * residuals) @ x

        return surface

    def heading(self) -> str:
        return f"Cox regression {self._size()}\nCoefficients are log hazard ratios."

    def check_state(self) -> None:
        if hasattr(self, "outcome_"):
            n_columns = len(self.columns_)
            require(self.coef_.shape == self.root_.shape[:-1] == (n_columns,), "the coefficients")
            require(np.isin(self.kept_, range(n_columns)).all(), "the kept columns")

    def _solve(self, data: Dataset) -> tuple[PartialLikelihood, Whitened]:
        weights, offset = data.weights_or_ones, 0.0 if data.offset is None else data.offset
        likelihood = PartialLikelihood(data.y, weights)
        # A column that varies only among rows censored before the first event tells nothing.
        frame = Whitened.of(data.x, weights * (data.y[:, 0] >= likelihood.times[0]))

        def evaluate(point: Floats) -> tuple[float, Floats]:
            deviance, residuals, _ = likelihood.evaluate(frame.x @ point + offset)
            return deviance, (weights * residuals) @ frame.x

        def information(point: Floats) -> Floats:
            return likelihood.hessian(frame.x, frame.x @ point + offset)

        start = np.zeros(len(frame.kept))
        peak = maximise(evaluate, information, start, float(weights @ data.y[:, 1]))
        self._keep_peak(peak, frame, peak.point, data.n_columns)
        self.log_likelihood_ = likelihood.best_log_likelihood() - peak.deviance / 2
        self.baseline_ = likelihood.baseline(self.link(data))
        return likelihood, frame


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


class Terms(NamedTuple):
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
        self.events = np.flatnonzero(y[:, 1])
        self.times, self._firsts, self._tie, self._sizes = np.unique(
            y[self.events, 0], return_index=True, return_inverse=True, return_counts=True
        )
        terms, sizes = np.arange(len(self.events)), self._sizes[self._tie]
        self._gone = (terms - self._firsts[self._tie]) / sizes
        starts = self.events[self._firsts][self._tie]
        places = np.tile(terms, 2), np.append(starts, starts + sizes)
        mix = sparse.csr_array(
            (np.append(1 - self._gone, self._gone), places), (len(terms), len(y) + 1)
        )
        self._mix, self._unmix = mix[:, :-1], mix[:, :-1].T.tocsr()
        self._status, tied_weight = y[:, 1].copy(), self._by_tie(weights[self.events])[self._tie]
        self._event_weights, self._term_weights = weights * self._status, tied_weight / sizes
        self._best = -float(self._term_weights @ np.log(tied_weight * (1 - self._gone)))

    def best_log_likelihood(self) -> float:
        return self._best

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The slopes are martingale residuals, and the curvatures are only upper bounds."""
        link, ratios, totals = self._risks(link)
        fit = self._event_weights @ link - self._term_weights @ np.log(totals)
        expected = ratios * self._over_own_terms(self._term_weights / totals)
        return 2 * (self._best - float(fit)), self._status - expected, expected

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

    def terms(self, link: Floats) -> Terms:
        _, ratios, totals = self._risks(link)
        hazards, gone = np.zeros((2, len(link)))
        hazards[self.events], gone[self.events] = self._term_weights / totals, self._gone
        return Terms(self.weights * ratios, hazards, gone)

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
        return np.asarray(self._mix @ values[::-1].cumsum(axis=0)[::-1])

    def _over_own_terms(self, values: Floats) -> Floats:
        """For each row, the sum of the `values` of the terms, as far as it counts in each."""
        return np.asarray((self._unmix @ values).cumsum(axis=0))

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
        # From the last hazard, so that neither exponential overflows.
        logs = self.log_hazards - self.log_hazards[-1]
        ratios = -np.exp(np.minimum(link + self.log_hazards[-1], 2 * _WIDEST))[:, None]
        survival = np.exp(ratios * np.append(0, np.exp(logs))[places])
        widths, means = step_widths(self.times, outcome.horizon), np.empty(len(link))
        nodes, spans = _few_steps(logs[widths[1:] > 0], widths[1:][widths[1:] > 0])
        for rows in block_slices(len(link), len(nodes)):
            chances = ratios[rows] * np.exp(nodes)
            means[rows] = widths[0] + np.einsum("ij,j->i", np.exp(chances, out=chances), spans)
        return Prediction(means, survival=survival)

    def check_state(self) -> None:
        require(self.times.ndim == 1 and self.times.shape == self.log_hazards.shape, "the hazard")


def _few_steps(levels: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Two steps for each band of rising levels, with its first three moments, as Gauss has it.

    A mean time then costs the same however many events there were.
    """
    bands = (np.diff(np.floor(levels / _BAND), prepend=-np.inf) > 0).cumsum() - 1
    spans = np.bincount(bands, widths)
    centres = np.bincount(bands, widths * levels) / spans
    apart = levels - centres[bands]
    second = np.maximum(np.bincount(bands, widths * apart**2) / spans, 1e-24)
    third = np.bincount(bands, widths * apart**2 * apart) / spans
    lean = third / second / 2
    reach = np.sqrt(second + lean**2)
    upper = (1 - lean / reach) / 2
    nodes = np.append(centres + lean - reach, centres + lean + reach)
    return nodes, np.append(spans * (1 - upper), spans * upper)
