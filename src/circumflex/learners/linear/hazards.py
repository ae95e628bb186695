"""Baseline hazards, which turn a row's links into its curve. A link is a log hazard ratio.

`links` has one for each cause, and the event of interest is the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.expressing import Row
from circumflex.core.graph import MISSING, Expression
from circumflex.core.model import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.matrices import block_slices
from circumflex.outcomes.kaplan_meier import step_widths
from circumflex.outcomes.partial_likelihood import WIDEST
from circumflex.outcomes.survival import Survival, spell_time

#: On the log scale. The error of a mean time falls with its fourth power, and is below 1e-6.
_BAND = 0.25
#: On the log scale, the most that a cause's hazard grows within one step of an incidence.
_STEP = 0.025
_ON_STEPS = "A step is the chance to be free of all events, and then to have this one as they rise"

#: By stratum, the times of events and the log of the cumulative hazard at each.
Hazards = dict[int, tuple[Floats, Floats]]


class Baseline:
    """A baseline of one stratum writes `curves` and `express_curve`."""

    def curves(self, links: Floats, outcome: Survival) -> Prediction:
        """`links` is (causes, rows)."""
        raise NotImplementedError

    def express_curve(self, links: Sequence[Expression], outcome: Survival) -> list[Expression]:
        """The numbers of the prediction."""
        raise NotImplementedError

    def recalibrated(self, time: float, intercept: float, slope: float) -> Baseline | None:
        """For links times the `slope`, as in `with_log_hazard`. None if there is none."""
        return None

    def predict(self, links: Floats, data: Dataset) -> Prediction:
        return self.curves(np.atleast_2d(links), Survival.of(data))

    def express(self, links: Sequence[Expression], row: Row) -> list[Expression]:
        return self.express_curve(links, Survival.of(row.data))


def baseline_of(causes: Sequence[Hazards], strata: Ints | None) -> Baseline:
    """From each cause's `PartialLikelihood.baselines`, for rows of these `strata`."""

    def of_stratum(stratum: int) -> Baseline:
        never = np.array([np.inf]), np.zeros(1)
        hazards = [BaselineHazard(*each.get(stratum, never)) for each in causes]
        return hazards[0] if len(hazards) == 1 else CompetingHazards(hazards)

    if strata is None:
        return of_stratum(0)
    return StratifiedHazards(
        {stratum: of_stratum(stratum) for stratum in np.unique(strata).tolist()}
    )


def pooled_baseline(by_table: Sequence[Sequence[Hazards]], tables: Sequence[Dataset]) -> Baseline:
    """`baseline_of` the mean of the cumulative hazards in some completed tables."""

    def mean(own: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        # Where the strata were imputed, the times differ.
        times = np.unique(np.concatenate([each for each, _ in own]))
        logs = [np.append(-np.inf, at)[each.searchsorted(times, "right")] for each, at in own]
        return times, np.logaddexp.reduce(logs) - np.log(len(tables))

    causes = [
        {key: mean([each[key] for each in cause if key in each]) for key in set().union(*cause)}
        for cause in zip(*by_table, strict=True)
    ]
    strata = [table.strata for table in tables if table.strata is not None]
    return baseline_of(causes, np.concatenate(strata) if strata else None)


@storable("baseline_hazard")
@dataclass(frozen=True, eq=False)
class BaselineHazard(Baseline):
    """The log of the cumulative hazard at the `times` of events, for a row whose link is 0.

    Where there was no event, the one time is infinite.
    """

    times: Floats
    log_hazards: Floats

    def shares(self, times: Floats | Sequence[float]) -> Floats:
        """The cumulative hazard at these times, as shares of the last."""
        shares = np.append(0, np.exp(self.log_hazards - self.log_hazards[-1]))
        return shares[np.searchsorted(self.times, times, side="right")]

    def log_hazard_at(self, time: float) -> float:
        at = np.searchsorted(self.times, time, side="right")
        return float(self.log_hazards[at - 1]) if at else -np.inf

    def curves(self, links: Floats, outcome: Survival) -> Prediction:
        """The mean time falls strictly with the link, so both rank the rows alike."""
        # From the last hazard, so that neither exponential overflows.
        link, logs = links[0], self.log_hazards - self.log_hazards[-1]
        ratios = -np.exp(np.minimum(link + self.log_hazards[-1], 2 * WIDEST))[:, None]
        survival = np.exp(ratios * self.shares(outcome.times))
        widths, means = step_widths(self.times, outcome.horizon), np.empty(len(link))
        nodes, spans = _quadrature(logs[widths[1:] > 0], widths[1:][widths[1:] > 0])
        for rows in block_slices(len(link), len(nodes)):
            chances = ratios[rows] * np.exp(nodes)
            means[rows] = widths[0] + np.einsum("ij,j->i", np.exp(chances, out=chances), spans)
        return Prediction(means, survival=survival)

    def express_curve(self, links: Sequence[Expression], outcome: Survival) -> list[Expression]:
        (link,) = links
        # Beyond these links, the curve is 1 throughout, or 0 from the first event on.
        first, last = -self.log_hazards[-1] - 30, 4 - self.log_hazards[0]
        knots = np.arange(first, last + 0.5, 0.5)
        mean = expressing.smooth(link, lambda each: self.curves(each[None], outcome).values, knots)
        places = np.searchsorted(self.times, outcome.times, side="right").tolist()
        hazards = [expressing.exp(link + self.log_hazards[at - 1]) if at else None for at in places]
        chances = [graph.constant(1) if h is None else expressing.exp(-h) for h in hazards]
        plain = _plain_chances({0: self}, graph.constant(0), link, outcome)
        return [mean / outcome.horizon, *map(graph.plain, plain, chances)]

    def recalibrated(self, time: float, intercept: float, slope: float) -> Baseline | None:
        at = np.searchsorted(self.times, time, side="right")
        if not at and slope != 1:
            return self if np.isinf(self.times[0]) else None
        shift = intercept + (slope - 1) * self.log_hazards[at - 1]
        return BaselineHazard(self.times, self.log_hazards + shift)

    def check_state(self) -> None:
        require(self.times.ndim == 1 and self.times.shape == self.log_hazards.shape, "the hazard")


def _plain_chances(
    hazards: dict[int, BaselineHazard], stratum: Expression, link: Expression, outcome: Survival
) -> list[Expression]:
    """At each time, as papers print it: the stratum's baseline survival, to a power."""
    # A link of 0 can be so far from any row's that its survival is 0 or 1 to every digit.
    level = max((h.log_hazards[-1] for h in hazards.values() if h.times[0] < np.inf), default=0)
    centre = 0 if -7 < level < 2 else -round(level)
    cells = np.full((max(hazards) + 3, len(outcome.times)), np.nan)
    for code, each in hazards.items():
        scale = np.exp(min(each.log_hazards[-1] + centre, WIDEST))
        cells[code] = np.exp(-scale * each.shares(outcome.times))
    chances = []
    for time, own in zip(outcome.times, cells.T, strict=True):
        remark = f"The chance of no event by {spell_time(time)}, at a linear predictor of {centre}"
        baseline = graph.named(graph.recode(stratum, own), "baseline_survival", remark)
        chances.append(graph.call("power", baseline, expressing.exp(link - centre)))
    return chances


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


@storable("stratified_hazards")
@dataclass(frozen=True, eq=False)
class StratifiedHazards(Baseline):
    """A baseline for each stratum. A row of any other gets no answer."""

    strata: dict[int, Baseline]

    def recalibrated(self, time: float, intercept: float, slope: float) -> Baseline | None:
        new = {key: each.recalibrated(time, intercept, slope) for key, each in self.strata.items()}
        kept = {key: each for key, each in new.items() if each is not None}
        return StratifiedHazards(kept) if len(kept) == len(new) else None

    def predict(self, links: Floats, data: Dataset) -> Prediction:
        assert data.strata is not None
        outcome, order = Survival.of(data), np.argsort(data.strata, kind="stable")
        means, chances = (
            np.full(len(data), np.nan),
            np.full((len(data), len(outcome.times)), np.nan),
        )
        present, starts = np.unique(data.strata[order], return_index=True)
        for stratum, rows in zip(present.tolist(), np.split(order, starts[1:]), strict=False):
            if stratum in self.strata:
                own = self.strata[stratum].curves(np.atleast_2d(links)[:, rows], outcome)
                means[rows], chances[rows] = own.values, own.arrays["survival"]
        return Prediction(means, survival=chances)

    def express(self, links: Sequence[Expression], row: Row) -> list[Expression]:
        tests = [row.stratum.equals(stratum) for stratum in self.strata]
        numbers = zip(*(each.express(links, row) for each in self.strata.values()), strict=True)
        mean, *chances = (graph.cases(zip(tests, each, strict=True), MISSING) for each in numbers)
        if len(links) > 1:
            return [mean, *chances]
        hazards = cast("dict[int, BaselineHazard]", self.strata)
        plain = _plain_chances(hazards, row.stratum, links[0], Survival.of(row.data))
        return [mean, *map(graph.plain, plain, chances)]


@storable("competing_hazards")
@dataclass(frozen=True, eq=False)
class CompetingHazards(Baseline):
    """The cumulative incidence of the first of several `causes`, as R's survival has it.

    At each time, those who have had no event have one with the chance 1 - exp(-hazard), and the
    causes share them as they do the hazard. Times are taken in steps over which no cumulative
    hazard grows by more than 2.5%, so a row costs the same however many events there were.
    """

    causes: list[BaselineHazard]

    def curves(self, links: Floats, outcome: Survival) -> Prediction:
        steps = _Steps(self.causes, outcome)
        ratios = np.exp(np.clip(links + steps.levels[:, None], -WIDEST, WIDEST))[..., None]
        means, risks = np.empty(links.shape[1]), np.empty((links.shape[1], len(outcome.times)))
        for rows in block_slices(len(means), 4 * len(steps.lost)):
            before, rise = (
                reduce(np.add, map(np.multiply, ratios[:, rows], each))
                for each in (steps.before, steps.rises)
            )
            share = ratios[0, rows] * steps.rises[0] / np.maximum(rise, 1e-300)
            falls = np.exp(-before) * -np.expm1(-rise) * share
            means[rows] = outcome.horizon - np.einsum("ij,j->i", falls, steps.lost)
            whole, parts = falls[:, : steps.n_whole], falls[:, steps.n_whole :]
            risks[rows] = np.pad(whole.cumsum(axis=1), ((0, 0), (1, 0)))[:, steps.passed] + parts
        return Prediction(np.maximum(means, 0), survival=np.maximum(1 - risks, 0))

    def express_curve(self, links: Sequence[Expression], outcome: Survival) -> list[Expression]:
        steps = _Steps(self.causes, outcome)
        shifted = map(Expression.__add__, links, steps.levels)
        event, *others = (expressing.exp(each, WIDEST) for each in shifted)
        ratios = [graph.named(event, "hazard", _ON_STEPS)]
        ratios += [graph.named(each, "hazard_competing") for each in others]
        falls = []
        for before, rises in zip(steps.before.T, steps.rises.T, strict=True):
            rise = graph.named(graph.linear(ratios, rises), "rise")
            free = graph.named(expressing.exp(-graph.linear(ratios, before)), "free")
            fall = free * -expressing.expm1(-rise)
            share = ratios[0] * rises[0] / rise if rises[1:].any() else 1
            falls.append(graph.named(fall * share, "step") if rises[0] else graph.constant(0))
        parts = zip(steps.passed.tolist(), falls[steps.n_whole :], strict=True)
        risks = [expressing.total([*falls[:passed], part]) for passed, part in parts]
        lost = graph.linear(falls, steps.lost / outcome.horizon)
        return [graph.plain(1 - each, expressing.clip(1 - each, 0)) for each in (lost, *risks)]

    def check_state(self) -> None:
        require(len(self.causes) > 1, "the competing events")


class _Steps:
    """Runs of times: `n_whole` in a row, and then for each time asked, the run that ends there
    after so many whole ones have `passed`.

    For each cause, `rises` is its hazard within a run and `before` is that until then, as shares of
    the exponential of its `levels`. `lost` is the time to the horizon that an event in a run costs.
    """

    def __init__(self, causes: Sequence[BaselineHazard], outcome: Survival) -> None:
        times = np.unique(np.concatenate([each.times for each in causes]))
        times = times[np.isfinite(times)]
        self.levels = np.array([each.log_hazards[-1] for each in causes])
        hazards = np.array([each.shares(np.append(-np.inf, times)) for each in causes])
        bands = np.floor(np.log(np.maximum(hazards, 1e-300)) / _STEP)
        # A time at which some hazard enters a new band stands alone, since its jump may be large.
        crossings = np.flatnonzero(np.diff(bands).any(axis=0))
        horizon = np.searchsorted(times, outcome.horizon, side="right")
        edges = np.unique([0, *crossings, *crossings + 1, horizon, len(times)])
        asked = np.searchsorted(times, outcome.times, side="right")
        self.n_whole, self.passed = len(edges) - 1, np.searchsorted(edges, asked, "right") - 1
        starts, ends = np.append(edges[:-1], edges[self.passed]), np.append(edges[1:], asked)
        self.rises, jumps = hazards[:, ends] - hazards[:, starts], np.diff(hazards[0])

        def mean_at_events(values: Floats) -> Floats:
            sums = np.pad((values * jumps).cumsum(axis=1), ((0, 0), (1, 0)))
            return np.asarray((sums[:, ends] - sums[:, starts]) / np.maximum(self.rises[0], 1e-300))

        # A run is taken as if its causes rose evenly. This shift makes up for their true order.
        middles = mean_at_events(hazards[:, 1:] + hazards[:, :-1]) / 2
        self.before = np.maximum(middles - self.rises / 2, 0)
        self.lost = mean_at_events(np.maximum(outcome.horizon - times, 0)[None])[0]
        self.lost[self.n_whole :] = 0
