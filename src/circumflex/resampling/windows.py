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
from circumflex.tables.encoding import describe_column, encode_column


def time_column(values: pd.Series) -> Column:
    """Labels with no order of their own are read as the numbers or dates that they spell."""
    column = describe_column(values.rename("time" if values.name is None else values.name))
    if not column.is_category or column.ordered:
        return column
    numeric = not any(isinstance(level, str) for level in column.levels)
    return Column(column.name, "number" if numeric else "date", sources=column.sources)


def time_values(values: pd.Series) -> Floats:
    """Numbers that order the rows, from numbers, dates, ISO 8601 text or ordered categories."""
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
    return time


def require_times(time: Floats) -> None:
    if unknown := int(np.isnan(time).sum()):
        raise CircumflexError(
            f"The time is missing in {count(unknown, 'row')}. Fill it in, or leave those rows out."
        )


def time_slices(control: TrainControl, periods: Ints, groups: Ints | None = None) -> Resamples:
    """Windows that roll over the `periods`, each followed by its held-out horizon."""
    starts = np.cumsum(np.append(0, np.bincount(periods)))
    n_periods = len(starts) - 1
    noun = "row" if n_periods == len(periods) else "period"
    window, horizon, fixed, step = _settings(control, n_periods)
    if window + horizon > n_periods:
        raise CircumflexError(
            f"A window of {window:,} and a horizon of {horizon:,} need "
            f"{count(window + horizon, noun)}, and the data has {n_periods:,}. "
            "Lower initial_window or horizon."
        )
    cuts = np.arange(window, n_periods - horizon + 1, min(step, n_periods))
    limit_resamples(len(cuts))
    edges = np.column_stack([(cuts - window) * fixed, cuts, cuts + horizon])
    layout = WindowRows(np.argsort(periods, kind="stable"), starts[edges], groups)
    if groups is not None and not all(len(layout.rows(each)[0]) for each in range(len(cuts))):
        raise CircumflexError(
            "Time slices cannot keep the groups apart: in some slice, every training row belongs "
            "to a group that is also held out. To predict later rows of known groups, leave out "
            "groups=. To predict new groups, use TrainControl('cv')."
        )
    description = (
        f"Time slices ({count(len(cuts), 'slice')}, {'fixed' if fixed else 'growing'} window "
        f"{'of' if fixed else 'from'} {count(window, noun)}, {horizon:,} held out"
        f"{'' if groups is None else ', groups kept apart'})"
    )
    return Resamples(layout, len(periods), "timeslice", description)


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
        further_slices = max(0, (n_periods // 2 - horizon) // step)
        window = max(1, n_periods - horizon - further_slices * step)
    return window, horizon, fixed if control.fixed_window is None else control.fixed_window, step
