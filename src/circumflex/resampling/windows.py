"""Splits in time order. A period is all the rows that share one time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.resampling.checks import limit_resamples
from circumflex.resampling.control import TrainControl
from circumflex.resampling.splits import Resamples, WindowRows
from circumflex.tables.column_types import describe_column
from circumflex.tables.encoding import encode_column
from circumflex.tables.moments import instants, zone_of
from circumflex.tables.spelled import DAY_FIRST, read_spelled, spelled_column

_MANY_SLICES = 25


def time_column(values: pd.Series) -> Column:
    """Labels with no order of their own are read as the numbers or dates that they spell."""
    column = describe_column(values.rename("time" if values.name is None else values.name))
    if not column.is_category or column.ordered:
        return column
    if not any(isinstance(level, str) for level in column.levels):
        return Column(column.name, sources=column.sources)
    if instants(pd.Series(column.levels)).isna().any():
        texts = list(map(str, column.levels))
        spelled = spelled_column(column.name, texts, len(texts))
        if spelled is not None and spelled.kind == "date":
            return spelled
    return Column(column.name, "date", sources=column.sources, zone=zone_of(values))


def time_values(values: pd.Series) -> Floats:
    """Each row's period, from numbers, dates, dates as text or ordered categories.

    Periods count from 0 in the order of the instants, which floats could not all tell apart.
    """
    column = time_column(values)
    try:
        time = encode_column(values, column)
    except CircumflexError:
        raise CircumflexError(
            f"The time column '{column.name}' holds text such as "
            f"{listing(values.dropna().unique()[:2])}, which has no known order. Convert it with "
            "pandas.to_datetime, or to numbers or an ordered category."
        ) from None
    require_times(time)
    if isinstance(values.dtype, pd.CategoricalDtype) and not column.ordered:
        values = values.astype(object)
    if column.kind == "date":
        values = instants(read_spelled(values, column) if column.held_as in DAY_FIRST else values)
    elif column.is_category or not (column.held_as or isinstance(values.iloc[0], int)):
        values = pd.Series(time)
    return np.asarray(pd.factorize(values, sort=True)[0], np.float64)


def require_times(time: Floats) -> None:
    if unknown := int(np.isnan(time).sum()):
        raise CircumflexError(
            f"The time is missing in {count(unknown, 'row')}. Fill it in, or leave those rows out."
        )


def time_slices(
    control: TrainControl, periods: Ints, groups: Ints | None = None, unit: str = "group"
) -> Resamples:
    """Windows that roll over the `periods`, each followed by its gap and its held-out horizon."""
    n_periods, gap, noun = int(periods.max(initial=-1)) + 1, control.gap or 0, _noun(periods)
    window, horizon, fixed, step = _settings(control, n_periods)
    if window + gap + horizon > n_periods:
        raise CircumflexError(
            f"A window of {window:,}{f', a gap of {gap:,}' * bool(gap)} and a horizon of "
            f"{horizon:,} need {count(window + gap + horizon, noun)}, and the data has "
            f"{n_periods:,}. Lower initial_window{', gap' * bool(gap)} or horizon."
        )
    cuts = np.arange(window + gap, n_periods - horizon + 1, min(step, n_periods))
    limit_resamples(len(cuts))
    edges = np.column_stack([(cuts - gap - window) * fixed, cuts, cuts + horizon])
    detail = (
        f"{count(len(cuts), 'slice')}, {'fixed' if fixed else 'growing'} window "
        f"{'of' if fixed else 'from'} {count(window, noun)}, {horizon:,} held out"
    )
    return _windows("Time slices", detail, edges, periods, gap, groups, unit)


def forward_blocks(
    control: TrainControl, periods: Ints, groups: Ints | None = None, unit: str = "group"
) -> Resamples:
    """Cross-validation in time: each of `number` blocks is held out from all that precede it."""
    n_periods, gap, number = int(periods.max()) + 1, control.gap or 0, control.number or 1
    if n_periods - gap <= number:
        raise CircumflexError(
            f"{number:,} forward blocks{f' after a gap of {gap:,}' * bool(gap)} need "
            f"{count(number + gap + 1, _noun(periods))}, and the data has {n_periods:,}. "
            f"Lower number{' or gap' * bool(gap)}."
        )
    # The first block, which is only trained on, takes what does not divide.
    size = (n_periods - gap) // (number + 1)
    cuts = n_periods - size * np.arange(number, 0, -1)
    edges = np.column_stack([0 * cuts, cuts, cuts + size])
    detail = f"{number:,} forward blocks of {count(size, _noun(periods))}"
    return _windows("Cross-validated in time", detail, edges, periods, gap, groups, unit)


def overlap_note(control: TrainControl, resamples: Resamples) -> list[str]:
    """A word where a window and a horizon alone make many slices that say much the same."""
    horizon, n_slices = control.horizon or 1, len(resamples)
    alone = control.initial_window is not None and control.skip is None and control.index is None
    if not alone or horizon == 1 or n_slices <= _MANY_SLICES:
        return []
    return [
        f"The {n_slices:,} slices overlap, since each starts one period after the last: a row is "
        f"held out up to {min(horizon, n_slices):,} times. skip={horizon - 1} makes "
        f"{count(-(-n_slices // horizon), 'slice')}, with no overlap."
    ]


def require_forward(resamples: Resamples, time: Floats, origin: str) -> None:
    """Refuse given splits that train on the future."""
    for number, (train, test) in enumerate(resamples, start=1):
        if time[train].max() > time[test].min():
            raise CircumflexError(
                f"Resample {number} of {origin} trains on later rows than it holds out, which "
                "would flatter the scores. Use TrainControl('cv') or 'timeslice', which keep the "
                "order, or leave out time=."
            )


def _windows(
    title: str, detail: str, edges: Ints, periods: Ints, gap: int, groups: Ints | None, unit: str
) -> Resamples:
    """`edges` counts periods."""
    starts = np.cumsum(np.append(0, np.bincount(periods)))
    layout = WindowRows(np.argsort(periods, kind="stable"), starts[edges], groups, periods, gap)
    if groups is not None and not all(len(layout.rows(each)[0]) for each in range(len(edges))):
        raise CircumflexError(
            "Time slices cannot keep the groups apart: in some slice, every training row belongs "
            "to a group that is also held out. To predict later rows of known groups, leave out "
            "groups=. To predict new groups, leave out time=."
            if unit == "group"
            else "In some time slice, every training row has a copy among the held-out ones. Drop "
            "the copies, or give groups=False if they are independent rows."
        )
    detail += f", gap of {gap:,}" * bool(gap)
    if groups is not None:
        detail += ", groups kept apart" if unit == "group" else ", copies kept apart"
    return Resamples(layout, len(periods), "timeslice", f"{title} ({detail})")


def _noun(periods: Ints) -> str:
    return "row" if periods.max(initial=-1) + 1 == len(periods) else "period"


def latest_rows(periods: Ints, groups: Ints | None, p: float) -> Ints:
    """The latest rows, as near `1 - p` of all as whole periods and groups allow."""
    if groups is not None:
        last = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(last, groups, periods)
        periods = last[groups]
    distinct, sizes = np.unique(periods, return_counts=True)
    if len(distinct) < 2:
        cause = "Every row has the same time" if groups is None else "All groups end at one time"
        mend = "time=" if groups is None else "time= or groups="
        raise CircumflexError(f"{cause}, so none is the latest. Leave out {mend}.")
    wanted = np.ceil(p * len(periods) * (1 - 1e-12))
    last_trained = np.argmin(np.abs(np.cumsum(sizes)[:-1] - wanted))
    return np.flatnonzero(periods > distinct[last_trained])


def _settings(control: TrainControl, n_periods: int) -> tuple[int, int, bool, int]:
    """The window, the horizon, whether the window slides, and the step between slices."""
    if control.initial_window is not None:
        window, horizon, fixed = control.initial_window, control.horizon or 1, True
        step = (control.skip or 0) + 1
    else:
        # The later half is held out in consecutive blocks, the last of which ends the data.
        horizon, fixed = control.horizon or max(1, n_periods // 10), False
        step = horizon if control.skip is None else control.skip + 1
        usable = n_periods - (control.gap or 0)
        further_slices = max(0, (usable // 2 - horizon) // step)
        window = max(1, usable - horizon - further_slices * step)
    return window, horizon, fixed if control.fixed_window is None else control.fixed_window, step
