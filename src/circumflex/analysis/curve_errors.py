"""How unsure a survival curve is, beyond its coefficients: through the baseline, or the scale."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import scipy

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.model import Model
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.running import collect_notes
from circumflex.core.state import require, storable
from circumflex.learners.linear.accelerated import AcceleratedRegression
from circumflex.learners.linear.cox import HazardRegression, SurvivalRegression, likelihood_of
from circumflex.learners.linear.equation import by_group
from circumflex.learners.linear.hazards import BaselineHazard, StratifiedHazards
from circumflex.learners.linear.model import ModelWithErrors
from circumflex.learners.matrices import with_ones
from circumflex.outcomes.kaplan_meier import follow_up
from circumflex.outcomes.survival import Survival

#: Past so many, bounds would cost far more than the predictions do.
MOST_COEFFICIENTS = 500


class CurveErrors:
    def at(self, model: ModelWithErrors, design: Dataset, time: float) -> tuple[Floats, Floats]:
        """The error of each row's risk by then, as one of its link: how much of each coefficient's
        error it has, and a further error that is independent of those and shared in a stratum.
        """
        raise NotImplementedError


def has_one_curve(model: Model) -> bool:
    """Whether it is a regression whose risks follow from one link, and that has errors to give."""
    is_one = isinstance(model, SurvivalRegression) and getattr(model, "competing_", None) is None
    return is_one and len(cast(SurvivalRegression, model).coef_) <= MOST_COEFFICIENTS


def curve_errors(model: Model, tables: Sequence[Dataset]) -> CurveErrors:
    """From the model's training rows, or their completed tables."""
    if isinstance(model, AcceleratedRegression):
        return ScaleErrors.of(model, tables)
    assert isinstance(model, HazardRegression)
    return BaselineErrors.of(model, tables)


@storable("baseline_errors")
@dataclass(frozen=True, eq=False)
class BaselineErrors(CurveErrors):
    """For each stratum and each of a few `times`: the log of the cumulative hazard, its variance
    for the row that makes that least, and that row's columns, the `centres`.

    At every event's time the centres would give single rows away, so they are interpolated between
    the times. For the same reason they stay as they were once a stratum has under five rows left.
    """

    times: Floats
    log_hazards: Floats
    variances: Floats
    centres: Floats

    @classmethod
    def of(cls, model: HazardRegression, tables: Sequence[Dataset]) -> BaselineErrors:
        outcome = Survival.of(tables[0])
        late = np.linspace(outcome.horizon, outcome.last_time, 5)
        times = np.unique([*outcome.times, *late])
        size = 1 + max(0 if each.strata is None else each.strata.max() for each in tables)
        parts = (_baseline_errors(model, model.prepared(table), times, size) for table in tables)
        logs, variances, centres = map(np.array, zip(*parts, strict=True))
        variance, centre, m = variances.mean(axis=0), centres.mean(axis=0), len(tables)
        if m > 1:
            variance += (1 + 1 / m) * np.nan_to_num(logs, neginf=0).var(axis=0, ddof=1)
        return cls(times, logs.mean(axis=0), variance, centre)

    def at(self, model: ModelWithErrors, design: Dataset, time: float) -> tuple[Floats, Floats]:
        assert isinstance(model, HazardRegression)
        strata = np.zeros(len(design), np.int64) if design.strata is None else design.strata
        after = int(np.searchsorted(self.times, time))
        # Each is a sum over the events so far, and so grows about evenly with the hazard.
        now, whole = np.full(len(self.log_hazards), -np.inf), model.baseline_
        for key, each in (
            whole.strata.items() if isinstance(whole, StratifiedHazards) else [(0, whole)]
        ):
            now[key] = cast(BaselineHazard, each).log_hazard_at(time)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            high = np.exp(self.log_hazards[:, after] - now)
            low = np.exp(self.log_hazards[:, after - 1] - now) if after else np.zeros(len(now))
            share = np.where(high > low, (1 - low) / (high - low), 1).clip(0, 1)
            parts = np.nan_to_num([(1 - share) * low, share * high], posinf=0)
            variances = self.variances[:, [after - 1, after]].T
            variances[0, parts[0] == 0] = 0
            variance = (variances * parts * np.nan_to_num([low, high], posinf=0)).sum(axis=0)
        centre = np.einsum("ts,stc->sc", parts, self.centres[:, [after - 1, after]])
        return design.x - centre[strata], np.sqrt(variance)[strata]

    def check_state(self) -> None:
        shapes = {self.log_hazards.shape, self.variances.shape, self.centres.shape[:-1]}
        require(shapes == {(len(self.variances), len(self.times))}, "a baseline's errors")


def _baseline_errors(
    model: HazardRegression, data: Dataset, times: Floats, size: int
) -> tuple[Floats, Floats, Floats]:
    """Tsiatis's (1981) variance or, where the model's errors are robust, the sandwich."""
    likelihood, link, followed = likelihood_of(data), model.link(data), follow_up(data.y)
    strata = np.zeros(len(data), np.int64) if data.strata is None else data.strata
    middle, units = data.x.mean(axis=0), np.where(np.ptp(data.x, axis=0), data.x.std(axis=0), 1)
    x, is_robust = (data.x - middle) / units, model.clusters_ is not None
    if is_robust:
        kept = model.kept_
        inverse = np.linalg.pinv(likelihood.hessian(x[:, kept], link), hermitian=True)
        changes = by_group(data, likelihood.scores(x[:, kept], link)) @ inverse
        solver = np.linalg.pinv(changes)
    found, shown = [], np.tile(middle, (size, 1))
    for time, each in zip(times, likelihood.baseline_errors(x, link, times, size), strict=True):
        variance, centre = each.variances, each.centres
        if is_robust:
            # What moves with the coefficients only shifts the centre.
            places = np.arange(len(data)), strata
            pulls = by_group(
                data, scipy.sparse.csr_array((each.pulls(), places), (len(data), size))
            )
            shifts = pulls.T @ solver.T
            variance = (pulls * pulls).sum(axis=0) - np.einsum(
                "sc,sc->s", shifts, pulls.T @ changes
            )
            centre[:, kept] -= shifts
        has_enough = np.bincount(strata, followed.time >= time, size) >= LEAST_ROWS
        shown = np.where(has_enough[:, None], centre * units + middle, shown)
        found.append((each.log_hazards, np.maximum(variance, 0), shown))
    logs, variances, centres = (np.stack(part, axis=1) for part in zip(*found, strict=True))
    return logs, variances, centres


@storable("scale_errors")
@dataclass(frozen=True, eq=False)
class ScaleErrors(CurveErrors):
    """The scale's error is the coefficients' errors times these `slopes`, and an `own` one."""

    slopes: Floats
    own: float

    @classmethod
    def of(cls, model: AcceleratedRegression, tables: Sequence[Dataset]) -> ScaleErrors:
        covariances, estimates = [], []
        for table in map(model.prepared, tables):
            fit = copy.copy(model)
            with collect_notes():
                optimum, mixing, scores = fit.solve(table)
            mixing = np.vstack([mixing, -(fit.scale_**2) * np.eye(1, mixing.shape[1])])
            inner = np.linalg.pinv(optimum.information(), hermitian=True)
            if model.clusters_ is not None:
                pulls = by_group(table, scores()) @ inner
                inner = pulls.T @ pulls
            covariances.append(mixing @ inner @ mixing.T)
            estimates.append([fit.intercept_, *fit.coef_, fit.scale_])
        total, m = np.mean(covariances, axis=0), len(tables)
        if m > 1:
            total += (1 + 1 / m) * np.cov(estimates, rowvar=False)
        units = np.where(total.diagonal() > 0, np.sqrt(total.diagonal()), 1)[:-1]
        inverse = np.linalg.pinv(total[:-1, :-1] / units / units[:, None], hermitian=True)
        slopes = inverse @ (total[:-1, -1] / units) / units
        return cls(slopes, float(np.sqrt(max(total[-1, -1] - slopes @ total[:-1, -1], 0))))

    def at(self, model: ModelWithErrors, design: Dataset, time: float) -> tuple[Floats, Floats]:
        assert isinstance(model, AcceleratedRegression)
        noise = (np.log(max(time, 1e-300)) - model.link(design)) / model.scale_
        return with_ones(design.x) + np.outer(noise, self.slopes), noise * self.own
