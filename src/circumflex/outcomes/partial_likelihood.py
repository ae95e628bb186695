"""Cox's (1972) partial likelihood, with Efron's (1977) rule for ties.

A sum over every risk set is a running sum, so all of them take one pass over the rows. That holds
with strata, with late entry, and with Fine and Gray's (1999) weights for competing events.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.newton import Derivatives
from circumflex.outcomes.kaplan_meier import CENSORED, FollowUp, follow_up

#: Log hazards are held within this of each other, so that no sum of risks or its square vanishes.
WIDEST = 300.0
_FEW_STRATA = 100


class _Moments:
    """The distinct `times` of events of any kind, within each of the `strata` in turn.

    A row is at risk from its `first` moment up to, but short of, its `last`.
    """

    def __init__(self, followed: FollowUp, strata: Ints | None) -> None:
        # numpy orders complex numbers by their real part, and then by the other.
        own = np.zeros(len(followed.time)) if strata is None else strata
        stops = own + 1j * followed.time
        keys = np.sort(stops[followed.status != CENSORED], kind="stable")
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        self.times, self.strata = keys.imag.copy(), keys.real.astype(np.int64)
        self.last = np.searchsorted(keys, stops, "right")
        if followed.entry is None:
            self.first = np.searchsorted(self.strata, own)
        else:
            self.first = np.searchsorted(keys, own + 1j * followed.entry, "right")
        self.goes_on = np.diff(self.strata, prepend=-1) == 0
        self._edges = [*np.flatnonzero(~self.goes_on).tolist(), len(keys)]
        self.is_at_risk = self.last > self.first
        rows = np.flatnonzero(self.is_at_risk)
        late = rows[self.goes_on[self.first[rows]]]
        self._spans = self.summing(
            np.append(rows, late),
            np.append(self.last[rows], self.first[late]) - 1,
            np.append(np.ones(len(rows)), -np.ones(len(late))),
        )
        self._by_row = self._spans.T

    def summing(self, rows: Ints, moments: Ints, factors: Floats) -> Any:
        """The sparse matrix that adds these `rows`, times their `factors`, to these `moments`."""
        return scipy.sparse.csr_array((factors, (moments, rows)), (len(self.times), len(self.last)))

    def over_rows(self, values: Floats) -> Floats:
        """For each moment, the sum of the `values` of the rows at risk."""
        return self.running(self._spans @ values, backwards=True)

    def over_moments(self, values: Floats) -> Floats:
        """For each row, the sum of the `values` of the moments at which it is at risk."""
        return np.asarray(self._by_row @ self.running(values))

    def running(self, values: Floats, backwards: bool = False) -> Floats:
        """Running sums that start afresh in each stratum."""
        # scipy's wrapper of LAPACK writes out of bounds where there are no columns.
        if len(self._edges) <= _FEW_STRATA or not values.size:
            sums, way = np.empty(values.shape), -1 if backwards else 1
            for start, end in pairwise(self._edges):
                np.cumsum(values[start:end][::way], axis=0, out=sums[start:end][::way])
            return sums
        # As a triangular system. Taking away the other strata's sums would cost digits.
        bands = np.array([np.ones(len(values)), -1.0 * np.roll(self.goes_on, -1)])
        sums, _ = scipy.linalg.lapack.dtbtrs(
            bands, values.reshape(len(values), -1), "L", "T" if backwards else "N", "U"
        )
        return np.asarray(sums.reshape(values.shape))


class _Lingering:
    """The rows that stay in later risk sets after a competing event.

    Each counts for its chance of still being followed, had it had no event (Geskus 2011).
    """

    def __init__(self, moments: _Moments, followed: FollowUp, weights: Floats) -> None:
        has_ended, at_risk = followed.status != CENSORED, moments.over_rows(weights)
        ended = np.bincount(moments.last[has_ended] - 1, weights[has_ended], len(at_risk))
        at_risk = np.maximum(at_risk, np.maximum(ended, 1e-100))
        logs = np.log(np.maximum(1 - ended / at_risk, 1e-12))
        # The number followed is the number at risk over the chance of no event so far.
        self._followed = at_risk * np.exp(np.minimum(logs - moments.running(logs), WIDEST / 3))
        rows = np.flatnonzero(followed.competing & np.append(moments.goes_on, False)[moments.last])
        after = moments.last[rows]
        self._moments, self._joins = (
            moments,
            moments.summing(rows, after, 1 / self._followed[after - 1]),
        )

    def over_rows(self, values: Floats) -> Floats:
        return np.asarray((self._moments.running(self._joins @ values).T * self._followed).T)

    def over_moments(self, values: Floats) -> Floats:
        weighted = (values.T * self._followed).T
        return np.asarray(self._joins.T @ self._moments.running(weighted, backwards=True))


class RiskTerms(NamedTuple):
    """Each row's risk and, at an event, its term's hazard and the share of its tie `gone`."""

    risks: Floats
    hazards: Floats
    gone: Floats


class BaselineAt(NamedTuple):
    """For each stratum, at one time: the log of the cumulative hazard at a link of 0, its variance
    if the coefficients were known, and how fast it falls as each of them grows (Tsiatis 1981).

    `pulls` gives how far a unit of each row's weight moves that log, in the row's own stratum.
    """

    log_hazards: Floats
    variances: Floats
    centres: Floats
    pulls: Callable[[], Floats]


class PartialLikelihood:
    """Of rows that have some events. `link` is each row's log hazard, up to a constant.

    Each event is one term, with the mean weight of those that tie with it. Of d tied events, the
    k-th from 0 has a risk set in which all d count for 1 - k / d. If `y` has competing events, the
    hazard is Fine and Gray's. For a cause-specific one, give those rows as censored.
    """

    def __init__(self, y: Floats, weights: Floats, strata: Ints | None = None) -> None:
        self.y, self.weights, followed = y, weights, follow_up(y)
        self._moments = moments = _Moments(followed, strata)
        self._sets: list[_Moments | _Lingering] = [moments]
        if followed.competing.any():
            self._sets.append(_Lingering(moments, followed, weights))
        #: Whether each risk set holds all the later ones, and no other rows.
        self.is_nested = strata is None and followed.entry is None and len(self._sets) == 1
        self._has_entry = followed.entry is not None
        self._status, events = followed.event, np.flatnonzero(followed.event)
        #: The rows that had the event, by stratum and time.
        self.events = events[np.argsort(moments.last[events], kind="stable")]
        self._moment = moments.last[self.events] - 1
        sizes = np.bincount(self._moment, minlength=len(moments.times))
        self._sizes = sizes[self._moment]
        self._gone = (np.arange(len(events)) - (sizes.cumsum() - sizes)[self._moment]) / self._sizes
        self._has_ties, self._firsts = bool(self._gone.any()), np.flatnonzero(self._gone == 0)
        self._tied = np.flatnonzero(self._sizes > 1)
        self._tied_firsts = np.flatnonzero(self._gone[self._tied] == 0)
        tied_weight = self._over_ties(weights[self.events])
        self._event_weights, self._term_weights = weights * self._status, tied_weight / self._sizes
        self._best = -float(self._term_weights @ np.log(tied_weight * (1 - self._gone) + 1e-300))

    @cached_property
    def is_at_risk(self) -> Bools:
        """The rows that are in some risk set. The others tell nothing."""
        return self._over_own_terms(np.ones(len(self.events))) > 0

    @property
    def event_times(self) -> Floats:
        """Of the `events`."""
        return np.asarray(self._moments.times[self._moment])

    def evaluate(self, link: Floats) -> tuple[float, Floats, Floats]:
        """The deviance, the martingale residuals, and upper bounds of the rows' curvatures."""
        link, ratios, totals = self._risks(link)
        fit = self._event_weights @ link - self._term_weights @ np.log(totals)
        expected = ratios * np.maximum(self._over_own_terms(self._term_weights / totals), 0)
        return 2 * (self._best - float(fit)), self._status - expected, expected

    def at(self, x: Floats, link: Floats) -> Derivatives:
        """For the coefficients of the columns `x`. The deviance is -2 times the log-likelihood."""
        deviance, residuals, _ = self.evaluate(link)
        gradient = (self.weights * residuals) @ x
        return Derivatives(deviance - 2 * self._best, gradient, lambda: self.hessian(x, link))

    def hessian(self, x: Floats, link: Floats) -> Floats:
        """The information."""
        matrix = next(self.hessians(x, link, [1.0]))
        if not self._has_entry or not np.isfinite(matrix).all():
            return matrix
        # Late rows are taken away, so on the way to an infinite estimate it can turn negative.
        sizes, axes = np.linalg.eigh(matrix)
        return matrix if (sizes >= 0).all() else np.asarray(axes * np.abs(sizes) @ axes.T)

    def hessians(self, x: Floats, link: Floats, factors: list[Floats | float]) -> Iterator[Floats]:
        """Sums of the risk sets' covariances, in which the `events` count by each of `factors`."""
        _, ratios, totals = self._risks(link)
        means = self._means(x, ratios, totals)
        for counts in (self._term_weights * each for each in factors):
            by_row = self.weights * ratios * self._over_own_terms(counts / totals)
            yield (x.T * by_row) @ x - (means.T * counts) @ means

    def schoenfeld(self, x: Floats, link: Floats) -> Floats:
        """For each of the `events`, how far its `x` lies from the mean of those at risk."""
        means = self._means(x, *self._risks(link)[1:])
        return np.asarray(x[self.events] - self._over_ties(means) / self._sizes[:, None])

    def scores(self, x: Floats, link: Floats, factors: Floats | None = None) -> Floats:
        """Each row's part in the gradient, per unit of its weight (Lin and Wei 1989)."""
        _, ratios, totals = self._risks(link)
        factors = np.ones(len(totals)) if factors is None else factors
        hazards = factors * self._term_weights / totals
        drift = self._over_own_terms(self._means(x, ratios, totals) * hazards[:, None])
        scores: Floats = ratios[:, None] * (drift - x * self._over_own_terms(hazards)[:, None])
        scores[self.events] += factors[:, None] * self.schoenfeld(x, link)
        return scores

    def terms(self, link: Floats) -> RiskTerms:
        _, ratios, totals = self._risks(link)
        hazards, gone = np.zeros((2, len(link)))
        hazards[self.events], gone[self.events] = self._term_weights / totals, self._gone
        return RiskTerms(self.weights * ratios, hazards, gone)

    def baselines(self, link: Floats) -> dict[int, tuple[Floats, Floats]]:
        """By stratum, the times of events and the log of the cumulative hazard at a link of 0."""
        moments, kept = self._moments, self._moment[self._firsts]
        sums = moments.running(self._by_moment(self._term_weights / self._risks(link)[2]))[kept]
        strata, starts = np.unique(moments.strata[kept], return_index=True)
        parts = np.hsplit(np.array([moments.times[kept], np.log(sums) - link.max()]), starts[1:])
        return dict(zip(strata.tolist(), ((times, logs) for times, logs in parts), strict=True))

    def baseline_errors(
        self, x: Floats, link: Floats, times: Floats, n_strata: int
    ) -> Iterator[BaselineAt]:
        _, ratios, totals = self._risks(link)
        steps, strata = self._term_weights / totals, self._moments.strata[self._moment]
        terms = np.column_stack([np.ones(len(totals)), 1 / totals, self._means(x, ratios, totals)])

        def pulls(shares: Floats) -> Floats:
            found = -ratios * self._over_own_terms(shares * steps / totals)
            found[self.events] += self._over_ties(shares / totals) / self._sizes
            return found

        for time in times:
            is_past, places = self.event_times <= time, (strata, np.arange(len(steps)))
            sums = scipy.sparse.csr_array((steps * is_past, places), (n_strata, len(steps))) @ terms
            hazards = np.where(sums[:, 0] > 0, sums[:, 0], 1)
            yield BaselineAt(
                np.where(sums[:, 0] > 0, np.log(hazards) - link.max(), -np.inf),
                sums[:, 1] / hazards / hazards,
                sums[:, 2:] / hazards[:, None],
                partial(pulls, is_past / hazards[strata]),
            )

    def _risks(self, link: Floats) -> tuple[Floats, Floats, Floats]:
        """The link below its largest, its exponential, and the total risk in each term."""
        link = np.maximum(link - link.max(), -WIDEST)
        ratios = np.exp(link)
        risks = self.weights * ratios
        # Rows that enter late are taken away, which can leave a small total to rounding.
        least = np.maximum(risks[self.events] / self._sizes, 1e-150)
        return link, ratios, np.maximum(self._over_risk_sets(risks), least)

    def _means(self, x: Floats, ratios: Floats, totals: Floats) -> Floats:
        return self._over_risk_sets(x * (self.weights * ratios)[:, None]) / totals[:, None]

    def _over_risk_sets(self, values: Floats) -> Floats:
        """For each term, the sum of the rows' `values`."""
        sums: Floats = reduce(np.add, (each.over_rows(values) for each in self._sets))[self._moment]
        if self._has_ties:
            tied = self._tied
            totals = np.add.reduceat(values[self.events[tied]], self._tied_firsts)
            totals = totals.repeat(self._sizes[tied][self._tied_firsts], axis=0)
            sums[tied] -= (totals.T * self._gone[tied]).T
        return sums

    def _over_own_terms(self, values: Floats) -> Floats:
        """For each row, the sum of the `values` of the terms, as far as it counts in each."""
        by_moment = self._by_moment(values)
        sums = reduce(np.add, (each.over_moments(by_moment) for each in self._sets))
        if self._has_ties:
            sums[self.events] -= self._over_ties((values.T * self._gone).T)
        return sums

    def _by_moment(self, values: Floats) -> Floats:
        sums = np.zeros((len(self._moments.times), *values.shape[1:]))
        tied = np.add.reduceat(values, self._firsts) if self._has_ties else values
        sums[self._moment[self._firsts]] = tied
        return sums

    def _over_ties(self, values: Floats) -> Floats:
        """For each term, the sum of the `values` of the terms of its tie."""
        if not self._has_ties:
            return values
        return np.add.reduceat(values, self._firsts).repeat(self._sizes[self._firsts], axis=0)
