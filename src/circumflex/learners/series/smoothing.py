"""Exponential smoothing of one series, in state space form.

The forms and their likelihood are those of Hyndman, Koehler, Ord and Snyder (2008), and the choice
among them is that of Hyndman and Khandakar (2008). NaN marks a missing period.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.errors import CircumflexError
from circumflex.core.state import require, require_array, storable
from circumflex.learners.series.seasons import (
    first_harmonics,
    seasonal_indexes,
    seasonally_adjusted,
)
from circumflex.learners.series.smoothing_kernels import (
    ALPHA,
    GAMMA,
    LEAST,
    LEVEL,
    SEASONS,
    SLOPE,
    maximise,
    smooth,
)

#: A longer season starts from the classical decomposition, which the likelihood does not refine.
LONGEST_ESTIMATED = 24
#: A value of so many times what is usual is no part of a multiplicative season.
_SURPRISE = 5.0
#: The lower and upper bounds of alpha, of the shares that give beta and gamma, and of phi.
_BOUNDS = {
    "N": [[LEAST, 0, 0, 1], [1 - LEAST, 0, 1, 1]],
    "A": [[LEAST, 0, 0, 1], [1 - LEAST, 1, 1, 1]],
    "Ad": [[LEAST, 0, 0, 0.8], [1 - LEAST, 1, 1, 0.98]],
}
#: The likelihood often has several peaks: a season that drifts or not, a trend that turns or not.
#: The first two starts take the seasonal states from the first two seasons, and the rest from all.
_STARTS = np.array(
    [
        [0.2, 0.1, 0.6, 0.98],
        [0.03, 0.1, 0.1, 0.98],
        [0.5, 0.8, 0, 0.98],
        [0.9, 0.95, 0.6, 0.9],
        [LEAST, 0, 0, 0.85],
    ]
)
#: Each start is followed until a step gains less deviance than the first, and the best goes on.
_ROUGHLY, _CLOSELY = 0.02, 1e-6
#: A trend or a season is passed over if it adds more than this to the deviance of the plain errors.
_HARM = 2.0


class Form(NamedTuple):
    """Each part is N for none, A for additive or M for multiplicative. A damped trend is Ad."""

    error: str
    trend: str
    season: str

    def n_parameters(self, n_indexes: int) -> int:
        """The smoothing parameters, the free initial states and the variance."""
        return 3 + {"N": 0, "A": 2, "Ad": 3}[self.trend] + (0 if self.season == "N" else n_indexes)


@storable("smoothing")
@dataclasses.dataclass(frozen=True, eq=False)
class Smoothing:
    """A form of exponential smoothing, with its parameters and its states after some period."""

    error: str
    trend: str
    season: str
    alpha: float
    beta: float
    gamma: float
    phi: float
    level: float
    slope: float
    #: The seasonal states, from the next period's on. Without a season it is one zero.
    indexes: Floats
    #: The variance of relative errors, or zero where the errors are additive.
    variance: float = 0.0

    def check_state(self) -> None:
        require_array(self.indexes, np.float64, (None,), "seasonal states")
        require(len(self.indexes) > 0 and np.isfinite(self._vector()).all(), "smoothing states")

    @property
    def description(self) -> str:
        return f"ETS({self.error},{self.trend},{self.season})"

    def forecast(self, horizon: int) -> Floats:
        """The means of the next `horizon` periods."""
        season = len(self.indexes)
        cycles = -(-horizon // season)
        means: Floats = self._through(np.full(cycles * season, np.nan))[1][0]
        if self.season == "M":
            # One error moves both the trend and an index, which meet again whole seasons later.
            slopes = np.cumsum(self.phi ** np.arange(1, len(means) + 1))[season - 1 :: season]
            shares = self.variance * self.gamma * (self.alpha + self.beta * slopes)
            table = means.reshape(cycles, season)
            for cycle in range(1, cycles):
                table[cycle] += shares[cycle - 1 :: -1] @ table[:cycle]
        return means[:horizon]

    def after(self, values: Floats) -> Self:
        """The same model, with its states moved on through later `values`."""
        return self._with_states(self._through(values)[0], len(values))

    def _vector(self) -> Floats:
        first = [self.alpha, self.beta, self.gamma, self.phi, self.level, self.slope]
        return np.concatenate([first, self.indexes])

    def _through(self, values: Floats, surprise: float = _SURPRISE) -> tuple[Floats, Floats]:
        model, path = self._vector(), np.empty((3, len(values)))
        smooth(np.array(values, np.float64), model, self.season == "M", surprise, path)
        return model, path

    def _with_states(self, model: Floats, periods: int) -> Self:
        level, slope = float(model[LEVEL]), float(model[SLOPE])
        indexes = np.roll(model[SEASONS:], -periods)
        return dataclasses.replace(self, level=level, slope=slope, indexes=indexes)


class Estimate(NamedTuple):
    """A form at its greatest likelihood. `model` has its parameters and its initial states."""

    form: Form
    model: Floats
    deviance: float
    #: The deviance of the same forecasts, had their errors been taken as additive.
    plain_deviance: float
    n_parameters: int
    n: int

    @property
    def aicc(self) -> float:
        spare = self.n - self.n_parameters - 1
        return self.deviance + 2 * self.n_parameters * self.n / spare if spare > 0 else np.inf


def fit_ets(
    values: Floats, season: int, form: str = "ZZZ", damped: bool | None = None
) -> Smoothing:
    """Fit a `form`, whose letters are its error, trend and season. Z chooses one by AICc.

    A series that is too short for a season or a trend goes without it.

    >>> model = fit_ets(np.tile([10.0, 20.0, 40.0, 30.0], 5), season=4)
    >>> model.description, model.forecast(3).round(6).tolist()
    ('ETS(A,N,A)', [10.0, 20.0, 40.0])
    """
    scale = size_of(values)
    scaled = np.asarray(values, np.float64) / scale
    forms = candidate_forms(scaled, season, form, damped)
    best = _chosen(list(estimates(scaled, season, forms)), scaled)
    model = best.model.copy()
    model[LEVEL : SEASONS if best.form.season == "M" else None] *= scale
    return smoothed(values, best.form, model, best.n_parameters)


def smoothed(values: Floats, form: Form, model: Floats, n_parameters: int) -> Smoothing:
    """A `model` with its initial states, moved through the `values` that it was fitted to."""
    alpha, beta, gamma, phi, level, slope = model[:SEASONS].tolist()
    start = Smoothing(*form, alpha, beta, gamma, phi, level, slope, model[SEASONS:])
    model, path = start._through(values, np.inf)
    if form.error == "M":
        errors = (values / path[0] - 1)[~np.isnan(values)]
        variance = float(errors @ errors) / max(len(errors) - n_parameters + 1, 1)
        # More comes only of an outlier, and would make the means grow season by season.
        start = dataclasses.replace(start, variance=min(variance, 1.0))
    return start._with_states(model, len(values))


def size_of(values: Floats) -> float:
    """What to divide a series by, so that no square of it overflows or vanishes."""
    return float(np.fmax.reduce(np.abs(values))) or 1.0


def candidate_forms(values: Floats, season: int, form: str, damped: bool | None) -> list[Form]:
    """The forms that `form` and `damped` allow and that the series can bear, simplest first."""
    if not re.fullmatch("[AMZ][NAZ][NAMZ]", form):
        raise CircumflexError(
            f"'{form}' is no form of exponential smoothing. Give three letters: A, M or Z for the "
            f"error, N, A or Z for the trend, and N, A, M or Z for the season, as in 'MAM'."
        )
    error, trend, seasonal = list(form)
    seen = values[~np.isnan(values)]
    positive = seen.min() > 0
    if "M" in form and not positive:
        raise CircumflexError(
            f"The form '{form}' is multiplicative, which needs values above zero, and the series "
            f"has one that is not. Use the form '{form.replace('M', 'Z')}'."
        )
    if seasonal in "AM" and season == 1:
        raise CircumflexError(
            f"The form '{form}' has a season, and the series has none. Use the form '{form[:2]}N'."
        )
    if damped and trend == "N":
        raise CircumflexError(
            f"The form '{form}' has no trend to damp. Use the form '{error}A{seasonal}'."
        )
    kinds = "AM" if positive else "A"
    trends = {None: ["A", "Ad"], False: ["A"], True: ["Ad"]}[damped] if trend != "N" else []
    trends = ["N", *trends] if trend != "A" and not damped else trends
    seasons = "N" + kinds if seasonal == "Z" else seasonal
    if season == 1 or len(seen) < 2 * season:
        seasons = "N"
    parts = itertools.product(seasons, trends, kinds if error == "Z" else error)
    forms = [Form(e, t, s) for s, t, e in parts]
    if form[::2] != "AM":
        # Additive errors with a multiplicative season have forecasts of infinite variance.
        forms = [each for each in forms if (each.error, each.season) != ("A", "M")]
    borne = [each for each in forms if len(seen) > each.n_parameters(season) + 1]
    if borne or len(seen) >= forms[0].n_parameters(season):
        return borne or forms[:1]
    return [Form(forms[0].error, "N", "N")]


def estimates(values: Floats, season: int, forms: list[Form]) -> Iterator[Estimate]:
    """Each form at its greatest likelihood, for `values` whose size is about 1."""
    observed = np.flatnonzero(~np.isnan(values))
    for kind, group in itertools.groupby(forms, lambda form: form.season):
        multiplies, width, n_indexes = kind == "M", SEASONS, season
        if kind == "N":
            early = whole = np.zeros(1)
        elif season > LONGEST_ESTIMATED:
            whole, n_indexes = long_season(values, season, multiplies)
            early = whole
        else:
            early = seasonal_indexes(values[: observed[2 * season - 1] + 1], season, multiplies)
            whole, width = seasonal_indexes(values, season, multiplies), SEASONS + season
        starts = np.zeros((len(_STARTS), SEASONS + len(whole)))
        starts[:, :LEVEL], starts[:2, SEASONS:], starts[2:, SEASONS:] = _STARTS, early, whole
        for start in starts:
            # The more a start smooths, the more values give its level.
            first = observed[: 1 if start[ALPHA] >= 0.5 else 5]
            adjusted = seasonally_adjusted(values[: first[-1] + 1], start[SEASONS:], multiplies)
            start[LEVEL] = adjusted[first].sum() / len(first)
        for form in group:
            least, plain, model = _best_of(starts, values, form, width)
            yield Estimate(form, model, least, plain, form.n_parameters(n_indexes), len(observed))


def _best_of(starts: Floats, values: Floats, form: Form, width: int) -> tuple[float, float, Floats]:
    bounds = np.array(_BOUNDS[form.trend], np.float64)
    bounds[1, GAMMA] = form.season != "N"
    problem = bounds, width, form.error == "M", form.season == "M"
    points = starts.copy()
    points[:, :LEVEL] = points[:, :LEVEL].clip(*bounds)
    deviances = [maximise(values, point, *problem, _ROUGHLY)[0] for point in points]
    point = points[np.argmin(deviances)]
    if min(deviances) == np.inf:
        # Every start made a forecast that is not positive, as a flat one cannot.
        point[:SEASONS], point[SEASONS:] = [*bounds[0], 1, 0], form.season == "M"
    return maximise(values, point, *problem, _CLOSELY)


def long_season(values: Floats, season: int, multiplies: bool) -> tuple[Floats, int]:
    """The classical indexes with as many harmonics as AICc favours, and how many numbers that is.

    A few years of weeks give each index only a few values, so that the raw ones are mostly noise.
    One number stands for no pattern at all.
    """
    raw = seasonal_indexes(values, season, multiplies)
    options = []
    for harmonics in sorted({0, *map(round, np.geomspace(1, season // 2, 8))}):
        indexes = first_harmonics(raw, harmonics, multiplies)
        adjusted = seasonally_adjusted(values, indexes, multiplies)
        (simple,) = estimates(adjusted, 1, [Form("M" if multiplies else "A", "N", "N")])
        n_indexes = min(2 * harmonics + 1, season)
        aicc = simple._replace(n_parameters=simple.n_parameters + n_indexes).aicc
        if multiplies:
            # The likelihood is that of the values themselves, not of the adjusted ones.
            aicc += 2 * np.nansum(np.log(values / adjusted))
        options.append((aicc, indexes, n_indexes))
    return min(options, key=lambda option: option[0])[1:]


def _chosen(fits: list[Estimate], values: Floats) -> Estimate:
    """The simplest fit of the least AICc, but for those whose trend or season harms the forecasts.

    Relative errors shrink as forecasts grow. Where they are skewed, the likelihood so favours a
    rising slope or a high index that the series does not have, and the forecasts run away.
    """
    plain = {fit.form: fit.plain_deviance for fit in fits}

    def is_sound(fit: Estimate) -> bool:
        simpler = fit.form._replace(trend="N"), fit.form._replace(season="N")
        return all(fit.plain_deviance <= plain.get(form, np.inf) + _HARM for form in simpler)

    # Fits that tie keep their order, which is simplest first.
    sound = sorted(filter(is_sound, fits), key=lambda fit: round(fit.aicc, 3))
    for fit in sound:
        if fit.form.season != "M":
            return fit
        # An index can take a leap in the level for its own, and repeat it every season.
        final = smoothed(values, fit.form, fit.model, fit.n_parameters)
        if final.level * final.indexes.max() < _SURPRISE:
            return fit
    return sound[0]
