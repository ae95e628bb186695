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
from circumflex.learners.series.seasons import seasonal_indexes, seasonally_adjusted
from circumflex.learners.series.smoothing_kernels import (
    GAMMA,
    LEAST,
    LEVEL,
    SEASONS,
    SLOPE,
    maximise,
    smooth,
)

#: A longer season starts from the classical decomposition, which the likelihood does not refine.
_LONGEST_ESTIMATED = 24
#: A later value of so many times its forecast would wreck a multiplicative seasonal index.
_SURPRISE = 5.0
#: The lower and upper bounds of alpha, of the shares that give beta and gamma, and of phi.
_BOUNDS = {
    "N": [[LEAST, 0, 0, 1], [1 - LEAST, 0, 1, 1]],
    "A": [[LEAST, 0, 0, 1], [1 - LEAST, 1, 1, 1]],
    "Ad": [[LEAST, 0, 0, 0.8], [1 - LEAST, 1, 1, 0.98]],
}
#: The likelihood often has several peaks: a season that drifts or not, a trend that turns or not.
_STARTS = np.array(
    [[0.2, 0.1, 0.6, 0.98], [0.03, 0.1, 0.1, 0.98], [0.5, 0.8, 0, 0.98], [LEAST, 0, 0, 0.85]]
)


class Form(NamedTuple):
    """Each part is N for none, A for additive or M for multiplicative. A damped trend is Ad."""

    error: str
    trend: str
    season: str

    def n_parameters(self, season: int) -> int:
        """The smoothing parameters, the free initial states and the variance."""
        return 3 + {"N": 0, "A": 2, "Ad": 3}[self.trend] + (0 if self.season == "N" else season)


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
        means = self._through(np.full(horizon, np.nan))[1][0]
        season = len(self.indexes)
        if self.season == "M" and horizon > season:
            # One error moves both the trend and an index, and their product meets whole seasons on.
            sums = np.cumsum(self.phi ** np.arange(1, horizon + 1))
            shares = (
                self.gamma * self.variance * (self.alpha + self.beta * sums[season - 1 :: season])
            )
            for start in range(season, horizon, season):
                for seasons_back, share in enumerate(shares[: start // season], 1):
                    later = means[start : start + season]
                    later += share * means[start - seasons_back * season :][: len(later)]
        return means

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
    aicc: float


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
    best = min(estimates(scaled, season, forms), key=lambda each: round(each.aicc, 6))
    model = best.model.copy()
    model[LEVEL : SEASONS if best.form.season == "M" else None] *= scale
    start = Smoothing(*best.form, *model[:SEASONS].tolist(), model[SEASONS:])
    model, path = start._through(values, np.inf)
    if best.form.error == "M":
        errors = (values / path[0] - 1)[~np.isnan(values)]
        spare = max(len(errors) - best.form.n_parameters(season) + 1, 1)
        start = dataclasses.replace(start, variance=min(float(errors @ errors) / spare, 1.0))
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
    error, trend, seasonal = form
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
        whole = early = _initial_states(values, season, kind)
        width = SEASONS
        if kind != "N" and season <= _LONGEST_ESTIMATED:
            early = _initial_states(values[: observed[2 * season - 1] + 1], season, kind)
            width += season
        for form in group:
            bounds = np.array(_BOUNDS[form.trend], np.float64)
            bounds[1, GAMMA] = kind != "N"
            how = bounds, width, form.error == "M", kind == "M"
            starts = zip(np.clip(_STARTS, *bounds), (early, early, whole, whole), strict=True)
            fits = [maximise(values, np.concatenate(start), *how) for start in starts]
            least, model = min(fits, key=lambda fit: fit[0])
            if least == np.inf:
                # Every start made a forecast that is not positive, as a flat one cannot.
                flat = np.full(len(whole) - 2, float(kind == "M"))
                least, model = maximise(values, np.concatenate([bounds[0], [1, 0], flat]), *how)
            yield Estimate(
                form, model, least, aicc(least, form.n_parameters(season), len(observed))
            )


def _initial_states(values: Floats, season: int, kind: str) -> Floats:
    """A first guess at the level, the slope and the seasonal states."""
    indexes = np.zeros(1) if kind == "N" else seasonal_indexes(values, season, kind == "M")
    adjusted = seasonally_adjusted(values, indexes, kind == "M")
    return np.concatenate([[adjusted[~np.isnan(adjusted)][:5].mean(), 0], indexes])


def aicc(deviance: float, n_parameters: int, n: int) -> float:
    spare = n - n_parameters - 1
    return deviance + 2 * n_parameters * n / spare if spare > 0 else np.inf
