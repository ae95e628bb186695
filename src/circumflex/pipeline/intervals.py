"""What held-out residuals say of a new outcome: its interval, and its mean on another scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import FORECAST, REGRESSION
from circumflex.core.model import Model, Prediction
from circumflex.core.outcome import Outcome
from circumflex.core.state import require, storable
from circumflex.metrics.predicted_rows import PredictedRows
from circumflex.pipeline.adjustment import Adjustment

LEVELS = 1000
_ROWS_PER_BAND, _MOST_BANDS = 80, 25
_TYPICAL_MISS = 0.85
#: No band's scale falls below this share of the overall one, so that none has zero width.
_LEAST_SCALE = 0.02


@storable("interval")
@dataclass(frozen=True, eq=False)
class Interval(Adjustment):
    """Adds `lower` and `upper` to a prediction: its value, less and plus a margin times a scale.

    The scale is the typical held-out miss among like predictions, and runs straight between the
    `knots`. `margins` has one for each level from 0.001 to 0.999, infinite where the rows are too
    few. The bounds stay within `low` and `high`, the outcome's natural range, where the prediction
    does. They are `whole` for whole numbers, where a bound of 2.9 would shut out every 3.

    With time, each row lies some `steps` ahead, and `step_scales` widens it by those. A row
    whose steps are unknown is taken to lie as far ahead as any that was scored.
    """

    stage: ClassVar[int] = 9

    level: float = 0.9
    margins: Floats = field(default_factory=lambda: np.empty(0))
    knots: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)
    low: float = -math.inf
    high: float = math.inf
    step_scales: dict[int, float] = field(default_factory=dict)
    whole: bool = False
    steps: Array | None = None

    def check(self, outcome: Outcome) -> None:
        kinds = (*REGRESSION, *FORECAST)
        outcome.require(kinds, "An interval is for a number", outcome.what_to_ask)

    def learn(self, held_out: PredictedRows) -> Self:
        """A level takes the (n + 1) / n quantile of the scaled misses, for n distinct rows.

        Repeats of a row are not averaged, because a new row gets one model's answer.
        """
        counted = np.flatnonzero(held_out.weights_or_ones > 0)
        held_out = held_out.take(counted)
        values, observed = held_out.prediction.values, held_out.observed
        misses = np.abs(observed - values)
        n_rows = len(misses) if held_out.rows is None else len(np.unique(held_out.rows))
        knots, scales = _scales(values, misses, min(n_rows // _ROWS_PER_BAND, _MOST_BANDS))
        ranks = np.ceil(np.arange(1, LEVELS) * (n_rows + 1) / LEVELS) / n_rows
        scaled = misses / np.interp(values, knots, scales)
        by_step = {} if self.steps is None else step_scales(self.steps[counted], scaled)
        scaled /= step_factors(None if self.steps is None else self.steps[counted], by_step)
        margins = np.quantile(scaled, ranks.clip(max=1), method="inverted_cdf")
        low, high = _natural_range(observed)
        margins = np.where(ranks <= 1, margins, np.inf)
        whole = bool((observed % 1 == 0).all())
        return type(self)(self.level, margins, knots, scales, low, high, by_step, whole)

    def apply(self, prediction: Prediction, outcome: Outcome) -> Prediction:
        values = prediction.values
        reach = self.reach(values, outcome)
        # The range was only inferred, and a prediction beyond it speaks against it.
        lower = np.maximum(values - reach, np.where(values < self.low, -np.inf, self.low))
        upper = np.minimum(values + reach, np.where(values > self.high, np.inf, self.high))
        if self.whole:
            lower = np.minimum(lower.round(), np.floor(values))
            upper = np.maximum(upper.round(), np.ceil(values))
        return prediction.with_arrays(lower=lower, upper=upper)

    def reach(self, values: Floats, outcome: Outcome) -> Floats:
        """How far the bounds lie from each of the predicted `values`."""
        scales = np.interp(values, self.knots, self.scales)
        return np.asarray(self._margin() * scales * step_factors(self.steps, self.step_scales))

    def on_scale_of(self, undo: Callable[[Floats], Floats]) -> Self:
        """For a transformed outcome: a limit is natural only where it stands for 0 or infinity."""
        ends = undo(np.array([self.low, self.high]))
        low, high = np.where((ends == 0) | np.isinf(ends), [self.low, self.high], [-np.inf, np.inf])
        return replace(self, low=float(low), high=float(high))

    def check_state(self) -> None:
        require(len(self.knots) == len(self.scales) > 0, "an interval's scales")

    def _margin(self) -> float:
        position = math.ceil(self.level * LEVELS - 1e-9) - 1
        if position >= len(self.margins) or np.isinf(self.margins[position]):
            most = np.isfinite(self.margins).sum() / LEVELS
            raise CircumflexError(
                f"The held-out rows support a level of at most {most:g}, not {self.level:g}. "
                "Ask for a lower one, or train on more rows."
            )
        return float(self.margins[position])


@dataclass(frozen=True)
class ClassicalInterval(Model):
    """A linear `model` that answers with its t interval too."""

    model: Model
    level: float

    def predict_dataset(self, data: Dataset) -> Prediction:
        lower, upper = self.model.prediction_interval(data, self.level)
        return Prediction(self.model.predict_dataset(data).values, lower=lower, upper=upper)


def _scales(values: Floats, misses: Floats, n_bands: int) -> tuple[tuple[float, ...], ...]:
    """The middle of each equally filled band of predictions, and the typical miss in it."""
    overall = np.quantile(misses, _TYPICAL_MISS) or misses.mean()
    if n_bands < 2 or not overall:
        return (0.0,), (1.0,)
    band = np.searchsorted(np.quantile(values, np.arange(1, n_bands) / n_bands), values)
    members = [band == each for each in np.unique(band)]
    knots = tuple(float(np.median(values[rows])) for rows in members)
    typical = (np.quantile(misses[rows], _TYPICAL_MISS) / overall for rows in members)
    return knots, tuple(float(max(each, _LEAST_SCALE)) for each in typical)


def step_scales(steps: Array, misses: Floats) -> dict[int, float]:
    """The mean miss as a power of the steps ahead, which never falls, at the first and the last."""
    distinct, places, counts = np.unique(steps, return_inverse=True, return_counts=True)
    means = np.bincount(places, misses) / counts
    if np.count_nonzero(means) < 2:
        return {}
    known = means > 0
    power, _ = np.polyfit(np.log(distinct[known]), np.log(means[known]), 1, w=counts[known] ** 0.5)
    return {int(step): float(step ** np.clip(power, 0, 2)) for step in distinct[[0, -1]]}


def step_factors(steps: Array | None, scales: dict[int, float]) -> Floats | float:
    """The power law through both of the `scales`. It goes on past the last, but not before."""
    if len(scales) < 2:
        return 1.0
    (first, low), (last, high) = scales.items()
    power = math.log(high / low) / math.log(last / first)
    if steps is None:
        return high
    ahead: Floats = np.nan_to_num(steps, nan=last).clip(min=first)
    return low * (ahead / first) ** power


def _natural_range(observed: Floats) -> tuple[float, float]:
    """Counts and amounts are not negative, and proportions are at most one."""
    if observed.min() >= 0:
        return 0.0, 1.0 if 0.5 < observed.max() <= 1 else math.inf
    return -math.inf, 0.0 if observed.max() <= 0 else math.inf


#: True undoes a transformed outcome, which gives its median, and "mean" gives its mean.
OriginalScale = bool | Literal["mean"]

_MOST_NODES = 16
_ROUNDING = 1e-7


@storable("smearing")
@dataclass(frozen=True, eq=False)
class Smearing:
    """A model's residuals, as a few `nodes` that have these `shares` of them.

    It is their Gaussian quadrature (Golub and Welsch 1969): a smooth function has the same mean
    over the nodes as over all the residuals.

    >>> from circumflex.core.model import Prediction
    >>> from circumflex.outcomes.numbers import Numbers
    >>> held_out = PredictedRows(Numbers(), np.log([0.5, 2]), Prediction(np.zeros(2)))
    >>> smearing = Smearing.of(held_out)
    >>> smearing.mean(np.exp, np.log([100])).round().tolist()
    [125.0]
    """

    nodes: Floats
    shares: Floats

    @classmethod
    def of(cls, held_out: PredictedRows) -> Smearing:
        residuals = held_out.observed - held_out.prediction.values
        weights = held_out.weights_or_ones
        # Lanczos's recurrence for the polynomials that are orthonormal over the residuals.
        before, now = np.zeros(len(weights)), np.sqrt(weights / weights.sum())
        least, diagonal, beside = _ROUNDING * np.linalg.norm(residuals * now), [], [0.0]
        for _ in range(_MOST_NODES):
            following = residuals * now - beside[-1] * before
            diagonal.append(following @ now)
            following -= diagonal[-1] * now
            beside.append(float(np.linalg.norm(following)))
            if beside[-1] <= least:
                break
            before, now = now, following / beside[-1]
        nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
        return cls(nodes, np.square(vectors[0]))

    def mean(self, undo: Callable[[Floats], Floats], predictions: Floats) -> Floats:
        """The mean of `undo` of each prediction plus a residual, where that is defined."""
        total, counted = np.zeros((2, *np.shape(predictions)))
        for node, share in zip(self.nodes, self.shares, strict=True):
            undone = undo(predictions + node)
            defined = ~np.isnan(undone)
            total += share * np.where(defined, undone, 0)
            counted += share * defined
        return np.asarray(total / np.where(counted > 0, counted, np.nan))

    def check_state(self) -> None:
        require(self.nodes.ndim == 1 and self.nodes.shape == self.shares.shape, "the smearing")
