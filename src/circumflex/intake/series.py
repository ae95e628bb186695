"""What the order in time shows: predictors that are the outcome's past, and outcomes that overlap.

`periods` holds each row's period, counted from 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count, keyword
from circumflex.core.notes import Note
from circumflex.intake.ties import find_series
from circumflex.resampling.splits import Resamples

_MOST_LAGS = 400
_FEWEST_ROWS, _MOST_ROWS, _PROBED = 20, 50_000, 1000
#: A lag may miss this share of the rows that other lags do, as where new series are filled in.
_SLIPS = 0.2
_MOST_AVERAGED, _EXACT = 60, 1e-3
_MOST_OVERLAP, _FEWEST_RUNS, _PAIRS_PER_LAG = 90, 8, 25
#: A sharp end to the rise must leave less than this share of what a gradual one leaves unfitted.
_SHARPER = 0.35


def on_lags(lags: dict[str, int], resamples: Resamples) -> list[Note]:
    """A word where slices look further ahead than a lag. It refuses if they all do."""
    if not lags or not len(resamples) or (steps := resamples.steps_ahead(0)) is None:
        return []
    name = min(lags, key=lags.__getitem__)
    lag, nearest = lags[name], int(steps.min())
    holds = f"'{name}' holds the outcome of {count(lag, 'period')} before"
    if lag < nearest:
        raise CircumflexError(
            f"{holds}, which is not known after a gap of {nearest - 1:,}. Use a lag of at least "
            f"{nearest:,} in its place, or give {keyword('gap', lag - 1)}."
        )
    if lag >= steps.max():
        return []
    doubt = (
        f"{holds}, and every held-out row has its true value. So the scores and intervals are for "
        f"{'at most ' if lag > 1 else ''}{count(lag, 'step')} ahead, not {steps.max():,}."
    )
    return [Note.caution(doubt, f"To predict that far, use a lag of at least {steps.max():,}.")]


def on_overlap(
    frame: pd.DataFrame, names: list[str], data: Dataset, resamples: Resamples
) -> list[Note]:
    """The advice of a gap, where the outcomes that a slice trains on reach into those it tests.

    One of the columns in `names` may name the series.
    """
    if data.time is None or data.groups is not None or not len(resamples) or data.outcome.parts:
        return []
    periods, steps = data.time.astype(np.int64), resamples.steps_ahead(0)
    if steps is None or data.outcome.n_classes > 2:
        return []
    if periods.max() + 1 == len(periods):
        series, whose = np.zeros(len(periods), np.int64), "Outcomes"
    elif names and (tie := find_series(frame, names, data.time)) is not None:
        series, whose = tie.levels, f"The outcomes of one '{tie.column}'"
    else:
        return []
    span = overlap(data.y.astype(np.float64), periods, series)
    if span is None or steps.min() >= span:
        return []
    doubt = (
        f"{whose} overlap in time, as if each covered {span:,} periods. If it takes that long to "
        "learn one, the slices train on outcomes that would not be known yet, and the scores are "
        "too good."
    )
    return [Note.caution(doubt, f"Give {control_of(gap=span)}.")]


def outcome_lags(
    data: Dataset, scales: Iterable[Floats], time_name: str | None = None
) -> dict[str, int]:
    """The predictors that hold earlier outcomes, each with the periods since its latest one.

    `scales` has the outcome on each scale that the table does.
    """
    if data.time is None or data.is_sparse or len(data) < _FEWEST_ROWS or not data.n_columns:
        return {}
    periods, outcomes = data.time.astype(np.int64), list(scales)
    positive = [each for each in outcomes if each.min() >= 0 and each.max() > 1]
    with np.errstate(divide="ignore"):
        logarithms = [log(each) for each in positive for log in (np.log, np.log1p)]
    lags: dict[int, int] = {}
    for outcome in (*outcomes, *logarithms):
        if np.isfinite(outcome).all():
            # A column too large to square, or for single precision, is no lag.
            with np.errstate(over="ignore", invalid="ignore"):
                found = _averages(data.x, periods, outcome) | _copies(data.x, periods, outcome)
            lags = found | lags
    named = {data.columns[at].name: lag for at, lag in sorted(lags.items())}
    return {name: lag for name, lag in named.items() if lag and name != time_name}


def _copies(x: Floats, periods: Ints, outcome: Floats) -> dict[int, int]:
    """The columns whose values in each period are the outcomes of so many periods before.

    It needs no column that names the series, and series may start and end at any time.
    """
    # In single precision, so that a trip through a text file changes nothing.
    values = pd.Index(pd.unique(outcome.astype(np.float32)))
    n_periods, found = int(periods.max()) + 1, dict[int, int]()
    rng = np.random.default_rng(0)
    glance = x[rng.choice(len(x), min(len(x), _PROBED), replace=False)].astype(np.float32)
    known = (values.get_indexer(glance.ravel()) >= 0).reshape(glance.shape).sum(axis=0)
    suspects = np.flatnonzero(known > 0.5 * (~np.isnan(glance)).sum(axis=0)).tolist()
    if not suspects:
        return found

    def cells(column: Floats) -> tuple[Ints, Ints]:
        codes = values.get_indexer(column.astype(np.float32)) + 1
        return np.unique((codes * n_periods + periods)[~np.isnan(column)], return_counts=True)

    earlier, n_earlier = cells(outcome)
    lags = np.arange(min(n_periods // 2, _MOST_LAGS) + 1)[:, None]
    for at in suspects:
        keys, counts = (part[:: math.ceil(len(part) / _PROBED)] for part in cells(x[:, at]))
        places = np.searchsorted(earlier, keys - lags).clip(max=len(earlier) - 1)
        matched = np.where(earlier[places] == keys - lags, n_earlier[places], 0)
        has_past = keys % n_periods >= lags
        misses = ((counts - matched).clip(0) * has_past).sum(axis=1)
        shares = misses / (counts * has_past).sum(axis=1).clip(1)
        best = int(np.where(has_past.sum(axis=1) >= _FEWEST_ROWS, shares, np.inf).argmin())
        if np.median(misses) >= _FEWEST_ROWS / 2 and shares[best] <= _SLIPS * np.median(shares):
            found[at] = best
    return found


def _averages(x: Floats, periods: Ints, outcome: Floats) -> dict[int, int]:
    """The columns that are exact sums of earlier outcomes, such as a moving average.

    If that holds in every series, it holds for the means of the periods.
    """
    n_lags = min((int(periods.max()) + 1) // 4, _MOST_AVERAGED)
    if n_lags < 2:
        return {}
    rows = np.flatnonzero(periods > periods.max() - 8 * n_lags)
    means = pd.DataFrame(np.column_stack([outcome[rows], x[rows]])).groupby(periods[rows]).mean()
    # Changes, since any two trends fit each other well.
    changes = np.diff(means.to_numpy(), axis=0)
    past = np.lib.stride_tricks.sliding_window_view(changes[:, 0], n_lags + 1)[:, ::-1]
    columns = np.nan_to_num(changes[n_lags:, 1:], posinf=0, neginf=0)
    weights, _, rank, _ = np.linalg.lstsq(past, columns, rcond=1e-6)
    left = np.square(columns - past @ weights).mean(axis=0)
    latest = (np.abs(weights) > 0.1 * np.abs(weights).max(axis=0)).argmax(axis=0)
    exact = np.flatnonzero((left < _EXACT * columns.var(axis=0)) & (rank > n_lags))
    return {at: int(latest[at]) for at in exact.tolist()}


def overlap(outcome: Floats, periods: Ints, series: Ints) -> int | None:
    """The number of periods that each outcome covers, where neighbouring ones share some."""
    rows = np.flatnonzero(series % math.ceil(len(series) / _MOST_ROWS) == 0)[-_MOST_ROWS:]
    # One more for the next period of a series, and far from those of any other series.
    keys = series[rows] * 2 * (int(periods.max()) + 1) + periods[rows]
    order = np.argsort(keys)
    keys, rows = keys[order], rows[order]
    span = None
    if len(pd.unique(outcome[rows])) == 2:
        span = _usual_run(outcome[rows], keys, periods[rows] == periods.max())
    return span or _end_of_rise(outcome[rows], keys, int(periods.max()) + 1)


def _usual_run(outcome: Floats, keys: Ints, in_last_period: Bools) -> int | None:
    """With "within six months", one event marks the six rows before it, and seldom fewer."""
    follows = np.r_[False, np.diff(keys) == 1]
    starts = np.flatnonzero(~follows | np.r_[True, np.diff(outcome) != 0])
    lengths = np.diff(np.r_[starts, len(keys)])
    seen_whole = follows[starts] & ~in_last_period[starts + lengths - 1]
    for value in np.unique(outcome):
        runs = lengths[seen_whole & (outcome[starts] == value)]
        usual = int(np.bincount(runs, minlength=1).argmax())
        enough = max(_FEWEST_RUNS, 3 * (runs < usual).sum(), len(runs) / 3)
        if usual > 1 and (runs == usual).sum() >= enough:
            return usual
    return None


def _end_of_rise(outcome: Floats, keys: Ints, n_periods: int) -> int | None:
    """Two sums over windows differ in proportion to the periods between them until they share
    none, and by no more after that. Outcomes that are merely slow to change level off gradually.
    """
    variogram = []
    for lag in range(1, min(n_periods, _MOST_OVERLAP)):
        places = np.searchsorted(keys, keys + lag).clip(max=len(keys) - 1)
        paired = keys[places] == keys + lag
        if paired.sum() < max(_PAIRS_PER_LAG * lag, len(keys) / 20):
            break
        variogram.append(np.square(outcome[places[paired]] - outcome[paired]).mean())
    fits = {span: _misfit(np.array(variogram), span) for span in range(2, len(variogram) - 1)}
    best = min(fits, key=fits.__getitem__, default=None)
    return best if best is not None and fits[best] < _SHARPER else None


def _misfit(variogram: Floats, span: int) -> float:
    """How badly a rise that stops at `span` fits, beside the best gradual levelling off."""
    variogram = variogram[: max(2 * span, span + 4)]
    lags = np.arange(1, len(variogram) + 1)

    def fitted(shape: Floats) -> Floats:
        design = np.column_stack([np.ones(len(lags)), shape])
        return np.asarray(design @ np.linalg.lstsq(design, variogram)[0])

    sharp = fitted(lags.clip(max=span))
    left = np.square(variogram - sharp).mean()
    if sharp[0] > 0.6 * sharp[-1] or left > np.square(0.06 * (sharp[-1] - sharp[0])):
        return np.inf
    rates = np.geomspace(0.05, 5, 12) / span
    gradual = min(np.square(variogram - fitted(np.exp(-r * lags))).mean() for r in rates)
    return float(left / gradual) if gradual else np.inf
