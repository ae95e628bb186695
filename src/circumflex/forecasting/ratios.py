"""Lags of our own making, by which one regression forecasts series of any size, at every step.

A training row is an origin and a period after it. Its columns are rival forecasts, as ratios to the
series' recent level, and its outcome is what a simple forecast missed by.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.method import Params
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.notes import Cause
from circumflex.core.past import Past
from circumflex.core.running import collect_notes, note
from circumflex.core.shared_work import once
from circumflex.core.state import require, storable
from circumflex.forecasting.forecasters import Framing
from circumflex.outcomes.series import (
    N_SPANS,
    ForecastModel,
    places,
    remembered,
    series_outcome,
    span_of,
)
from circumflex.pipeline.pipeline import WHOLE, Pipeline
from circumflex.pipeline.predictor import Predictor, apply_steps, predict_usable_rows

#: The oldest period is trained on this often, beside the latest.
_OLDEST = 0.3
_WINDOW_CELLS = 2**21
#: Changes are measured in the series' usual one, which is at least this share of its level.
_LEAST_CHANGE = 1e-3
#: A past season's pattern is scaled to today's level, where both levels are above this.
_LEAST_LEVEL = 0.2
_DAMPING = 0.3


class Windows(NamedTuple):
    """For each origin, the series' last values, as ratios to its recent `level`.

    Each matrix has a column for each period back from the origin. `pattern` is the mean seasonal
    one, `trusted` the same less its noise, and `latest` that of the last season alone.
    """

    level: Floats
    ratios: Floats
    pattern: Floats
    trusted: Floats
    latest: Floats
    growth: Floats
    earlier_growth: Floats

    @classmethod
    def of(cls, past: Past, series: Ints, origins: Ints, season: int) -> Windows:
        span = span_of(season)
        values = past.at(series[:, None], origins[:, None] - np.arange(N_SPANS * span))
        level = _mean(np.abs(values[:, :span]), 1)
        level = np.where(level > 0, level, _mean(np.abs(values), 1))
        ratios = values / np.where(level > 0, level, 1)[:, None]
        spans = ratios.reshape(len(ratios), N_SPANS, span)
        means = _mean(spans, 2)
        # The mean of part of a season would pass its pattern off as growth.
        is_cut = (
            origins[:, None] - span * np.arange(1, N_SPANS + 1) + 1 < past.start_of(series)[:, None]
        )
        means[:, 1:][is_cut[:, 1:]] = np.nan
        growth = np.nan_to_num(means[:, 0] - means[:, 1])
        earlier = np.where(np.isnan(means[:, 2] - means[:, 1]), growth, means[:, 1] - means[:, 2])
        slopes = (
            np.column_stack([growth, (growth + earlier) / 2, *[earlier] * (N_SPANS - 2)]) / span
        )
        left = spans - means[..., None] + slopes[..., None] * (np.arange(span) - (span - 1) / 2)
        is_clear = (means > _LEAST_LEVEL) & (means[:, :1] > _LEAST_LEVEL)
        left *= np.where(is_clear, means[:, :1] / np.where(is_clear, means, 1), 1)[..., None]
        seasons = left.reshape(len(left), -1, season) * (season > 1)
        pattern = np.nan_to_num(_mean(seasons, 1))
        n_seasons = (~np.isnan(seasons)).sum(axis=(1, 2)) / season
        noise = _mean(np.square(seasons - pattern[:, None]), (1, 2)) / np.maximum(n_seasons - 1, 1)
        trust = 1 - np.nan_to_num(noise) / np.square(pattern).mean(axis=1).clip(1e-12)
        trusted = pattern * trust.clip(0)[:, None]
        latest = np.where(np.isnan(seasons[:, 0]), pattern, seasons[:, 0])
        return cls(np.nan_to_num(level), ratios, pattern, trusted, latest, growth, earlier)


class Guesses(NamedTuple):
    """The simple forecast of each row, the `unit` in which its miss is told, and the `columns`."""

    simple: Floats
    unit: Floats
    columns: dict[str, Floats]


def guesses(
    past: Past, series: Ints, origins: Ints, steps: Ints, season: int, horizon: int
) -> Guesses:
    """From nothing but the values up to each origin."""
    keys, own = np.unique(np.column_stack([series, origins]), axis=0, return_inverse=True)
    own = own.ravel()
    windows, span = Windows.of(past, keys[:, 0], keys[:, 1], season), span_of(season)
    ratios = windows.ratios
    adjusted = ratios - np.tile(windows.trusted, ratios.shape[1] // season)
    smoothed = _smoothed(adjusted, 0.5)
    change = _mean(np.abs(ratios[:, season:] - ratios[:, :-season]), 1)
    roughness = np.nan_to_num(_mean(np.abs(np.diff(adjusted, axis=1)), 1))
    change = np.where(np.isnan(change), roughness, change).clip(_LEAST_CHANGE)
    smoothness = (1 - (roughness / change).clip(max=1))[own]

    back, spans = -steps % season, np.minimum(steps, horizon) / span
    damped = (1 - _DAMPING**spans) / -np.log(_DAMPING)
    simple = smoothed[own] + windows.trusted[own, back]
    over_a_season = np.nan_to_num(ratios[:, 0] - ratios[:, season])[own]
    rivals = {
        "last value": (adjusted[:, 0] - smoothed)[own],
        "recent mean": (_smoothed(adjusted, 0.2) - smoothed)[own],
        "longer mean": (_smoothed(adjusted, 1 / span) - smoothed)[own],
        "mean": (_mean(adjusted, 1) - smoothed)[own],
        "seasonal naive": ratios[own, back] - simple,
        "seasonal naive, grown": ratios[own, back] + over_a_season - simple,
        "season": windows.trusted[own, back],
        "season's noise": (windows.pattern - windows.trusted)[own, back],
        "last season": (windows.latest - windows.pattern)[own, back],
        "growth": windows.growth[own] * damped,
        "earlier growth": windows.earlier_growth[own] * spans,
        "latest growth": (ratios[:, 0] - ratios[:, span])[own] * damped,
        "level": _mean(ratios[:, :span], 1)[own] * spans,
    }
    # What a linear model could not learn by itself: a smooth series keeps to its course.
    for name in ("recent mean", "growth", "latest growth", "seasonal naive, grown"):
        rivals[f"{name}, if smooth"] = rivals[name] * smoothness
    rivals["mean, if far"] = rivals["mean"] * np.sqrt(spans)
    columns = {name: np.nan_to_num(each) / change[own] for name, each in rivals.items()}
    columns |= {"steps": spans, "smoothness": smoothness, "change": np.log(change)[own]}
    level = windows.level[own]
    return Guesses(simple * level, change[own] * level, columns)


@storable("ratios")
@dataclass(frozen=True)
class Ratios(Framing):
    """The rival forecasts as columns, with how far each of the `moving` sources is from of late.

    A miss counts up to `limit` usual changes. It trains on `n_rows` at most.
    """

    sources: tuple[str, ...]
    moving: tuple[str, ...]
    limit: float
    n_rows: int

    def rows(self, data: Dataset) -> Dataset:
        unlimited = replace(self, limit=0)
        rows = once(data, unlimited, lambda: self._training_rows(data))
        return replace(rows, y=rows.y.clip(-self.limit, self.limit))

    def model(self, predictor: Predictor, data: Dataset) -> ForecastModel:
        return RatioModel(self, predictor, self._kept(data), int(places(data)[1].max()))

    def predict_group(
        self,
        pipeline: Pipeline,
        train: Dataset,
        test: Dataset,
        candidates: Sequence[Params],
        options: FitOptions,
    ) -> Prediction:
        first = pipeline.with_params(candidates[0])
        prepared = first.prepare(self.rows(train), options.seed)
        rows, found = self.asked(self._kept(train), test)
        params = [pipeline.with_params(each).method_params for each in candidates]

        def predict(design: Dataset) -> Prediction:
            seeded = first.seeded(options, WHOLE)
            return pipeline.predict_prepared(prepared, design, params, seeded)

        design = apply_steps(prepared.steps, rows)
        misses = predict_usable_rows(predict, design, prepared.null, [], len(candidates))
        for cause in misses.causes:
            note(cause)
        values = np.where(misses.failed, np.nan, misses.prediction.values)
        return Prediction(found.simple + found.unit * values)

    def values(self, data: Dataset) -> list[Floats]:
        if absent := [name for name in self.moving if name not in data.names]:
            raise CircumflexError(f"The history lacks {listing(absent)}. Add every predictor.")
        return [data.y, *(data.x[:, data.names.index(name)] for name in self.moving)]

    def asked(self, pasts: list[Past], data: Dataset) -> tuple[Dataset, Guesses]:
        """The rows to forecast, each from its series' last value."""
        return self._rows_from(pasts, data, pasts[0].end_of(places(data)[0]))

    def _kept(self, data: Dataset) -> list[Past]:
        return [past.last(remembered(series_outcome(data).season)) for past in self._pasts(data)]

    def _pasts(self, data: Dataset) -> list[Past]:
        return [Past.of(*places(data), values) for values in self.values(data)]

    def _training_rows(self, data: Dataset) -> Dataset:
        pasts = self._pasts(data)
        positions, origins = self._pairs(data, pasts[0])
        if len(positions):
            rows, found = self._rows_from(pasts, data.take(positions), origins)
            # A stretch that never changed tells nothing, and would have a huge say in a slope.
            varies = found.columns["(change)"] > np.log(_LEAST_CHANGE) + 1e-9
            if len(kept := np.flatnonzero(varies if varies.any() else found.unit > 0)):
                misses = (rows.y - found.simple)[kept] / found.unit[kept]
                outcome = replace(series_outcome(data).as_number, power=0.0)
                return replace(rows.take(kept), y=misses, outcome=outcome, rows=None)
        raise CircumflexError("The series are too short to learn from. Use 'ets' or 'theta'.")

    def _pairs(self, data: Dataset, past: Past) -> tuple[Ints, Ints]:
        """Some rows, each once for every origin that it is forecast from."""
        outcome, (series, periods) = series_outcome(data), places(data)
        horizon, lengths = outcome.horizon, np.diff(past.edges)
        least = min(2 * span_of(outcome.season) - 1, int(np.median(lengths[lengths > 0])) // 3)
        # In an order that owes nothing to that of the rows, nor to the series' names.
        sums = np.bincount(past.cells()[0], np.nan_to_num(past.values), len(past))
        order = np.lexsort((periods, series, sums[series]))
        furthest = (periods - past.start_of(series) - least).clip(0, horizon)[order]
        wanted = furthest * _OLDEST ** (1 - periods[order] / max(periods.max(), 1))
        wanted *= min(self.n_rows / max(wanted.sum(), 1), 1 / _OLDEST)
        draws = np.random.default_rng(0).random((2, len(order)))
        counts = np.minimum(wanted + draws[0], furthest).astype(np.int64)
        owners = np.repeat(np.arange(len(order)), counts)
        turns = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        steps = 1 + ((turns + draws[1][owners]) / counts[owners] * furthest[owners]).astype(
            np.int64
        )
        positions = order[owners]
        origins = periods[positions] - steps
        is_known = ~np.isnan(past.at(series[positions], origins))
        return positions[is_known], origins[is_known]

    def _rows_from(
        self, pasts: list[Past], data: Dataset, origins: Ints
    ) -> tuple[Dataset, Guesses]:
        outcome, (series, periods) = series_outcome(data), places(data)
        season, steps = outcome.season, periods - origins
        parts = [
            guesses(pasts[0], series[at], origins[at], steps[at], season, outcome.horizon)
            for at in blocks(len(data), remembered(season), _WINDOW_CELLS)
        ]
        simple, unit = np.hstack([part[:2] for part in parts])
        columns = {
            f"({k})": np.hstack([part.columns[k] for part in parts]) for k in parts[0].columns
        }
        columns["(place in season)"] = (periods % season).astype(np.float64)
        change = np.exp(columns["(change)"])
        for name, past in zip(self.moving, pasts[1:], strict=True):
            now, recent = data.x[:, data.names.index(name)], np.arange(min(span_of(season), 8))
            usual = past.mean(series, origins, span_of(season))
            latest = _smoothed(past.at(series[:, None], origins[:, None] - recent), 0.5)
            columns[f"({name}, less its mean)"] = np.nan_to_num(now - usual) / change
            columns[f"({name}, less its latest)"] = np.nan_to_num(now - latest) / change
        rows = self.regression(data, list(columns), np.column_stack(list(columns.values())))
        return rows, Guesses(simple, unit, columns)


@storable("ratio_model")
@dataclass(frozen=True, eq=False)
class RatioModel(ForecastModel):
    """A `predictor` of the simple forecast's miss, with the `pasts` of the outcome and others."""

    framing: Ratios
    predictor: Predictor
    pasts: list[Past]
    origin: int

    def predict_dataset(self, data: Dataset) -> Prediction:
        pasts = self.pasts
        if (history := data.history) is not None:
            pairs = zip(pasts, self.framing.values(history), strict=True)
            pasts = [self.known(past, history, values) for past, values in pairs]
        rows, found = self.framing.asked(pasts, data)
        with collect_notes() as notes:
            misses = self.predictor.predict_dataset(rows).values
        # The user has never heard of the columns that we made.
        for cause in (each for each in map(Cause.of, notes) if each.column not in found.columns):
            note(cause)
        return Prediction(found.simple + found.unit * misses)

    def future_sources(self, horizon: int) -> set[str]:
        return set(self.framing.sources)

    def verdict(self) -> str:
        return "It forecasts each step directly, from lags as ratios to the series' level."

    def check_state(self) -> None:
        require(len(self.pasts) == 1 + len(self.framing.moving), "the series' last values")


def _mean(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """Of the known values, and NaN where there are none."""
    is_known = ~np.isnan(values)
    n_known = is_known.sum(axis=axis)
    return np.asarray(
        np.where(is_known, values, 0).sum(axis=axis) / np.where(n_known, n_known, np.nan)
    )


def _smoothed(values: Floats, alpha: float) -> Floats:
    """Each row's mean, with weights that fall by the share `alpha` from one column to the next."""
    weights, is_known = (1 - alpha) ** np.arange(values.shape[1]), ~np.isnan(values)
    total = (is_known * weights).sum(axis=1)
    sums = (np.where(is_known, values, 0) * weights).sum(axis=1)
    return np.asarray(sums / np.where(total > 0, total, np.nan))
