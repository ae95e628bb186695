"""From a `TrainControl` and the training rows to `Resamples`, at random or in time order.

A period is all the rows that share one time.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints, dense_ranks
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, control_of, count, either, keyword, listing
from circumflex.resampling import drawing
from circumflex.resampling.control import METHODS, TrainControl
from circumflex.resampling.given import indexed_rows, splitter_rows
from circumflex.resampling.origins import latest_origins
from circumflex.resampling.splits import (
    FoldRows,
    Layout,
    ListedRows,
    Resamples,
    WindowRows,
    limit_resamples,
)
from circumflex.tables.column_types import describe_column, level_key
from circumflex.tables.encoding import encode_column
from circumflex.tables.moments import instants, zone_of
from circumflex.tables.text import DAY_FIRST, read_spelled, spelled_column

_SCORING = {"LOOCV": "pooled", "boot632": ".632 rule", "optimism_boot": "less the optimism"}
_WITHOUT_SPLITS = {"none": "None", "oob": "Out of bag"}
#: The mean of smaller groups' RMSEs would run more than 5% low.
_FEWEST_TO_SCORE = 5

_MANY_SLICES = 25


def make_resamples(
    control: TrainControl,
    data: Dataset,
    time: Floats | None,
    seed: int,
    kept: Bools | None = None,
    unit: str = "group",
) -> Resamples:
    """The splits of `data` that `control` asks for. `unit` is what to call one of `data.units`.

    Where `data` lacks some rows of the user's table, `kept` marks those that it has, because
    the positions in `control.index` count them all.
    """
    if time is not None:
        require_times(time)
    if data.series is not None and control.method != "none":
        return latest_origins(control, data)
    if control.index is not None or control.splitter is not None:
        return _given(control, data, time, seed, kept)
    method = _method(control, timed=time is not None)
    if method in _WITHOUT_SPLITS:
        if method == "oob" and (data.kept_whole is not None or time is not None):
            raise CircumflexError(
                f"Out-of-bag scores would leak with {keyword('groups')} or {keyword('time')}, "
                f"because bags are drawn row by row. Use {control_of('cv')}."
            )
        return Resamples(ListedRows.of([], len(data)), len(data), method, _WITHOUT_SPLITS[method])
    groups = None if data.kept_whole is None else dense_ranks(data.kept_whole)
    periods = np.arange(len(data)) if time is None else dense_ranks(time)
    if method == "timeslice":
        return time_slices(control, periods, groups, unit)
    if time is None:
        if control.gap is not None:
            raise CircumflexError(
                f"{keyword('gap')} counts periods. Name the column that has them with "
                f"{keyword('time')}."
            )
        return draw(control, data.outcome.strata(data.y), seed, groups, unit)
    if method != "cv":
        raise CircumflexError(
            f"'{method}' would train on later rows than it holds out, which flatters the scores. "
            f"With {keyword('time')}, use 'cv' for forward blocks, or 'timeslice'. If the order "
            f"does not matter, leave out {keyword('time')}."
        )
    return forward_blocks(control, periods, groups, unit)


def named_after_groups(resamples: Resamples, groups: pd.Series, y: Array) -> Resamples:
    """Splits that each hold out one group, under its name. Any others come back as they are.

    They are scored one by one, unless the groups are too small or too uniform for that.
    """
    codes, labels = pd.factorize(groups)
    layout = resamples.layout
    if len(resamples) != len(labels) or not isinstance(layout, FoldRows | ListedRows):
        return resamples
    if isinstance(layout, FoldRows):
        held, folds = np.zeros(len(layout), np.int64), layout.folds[0]
        held[folds] = codes
        one_each = len(layout.folds) == 1 and bool((held[folds] == codes).all())
    else:
        tests = [codes[split.test] for split in resamples]
        held = np.array([test[0] for test in tests])
        one_each = not any(map(np.ptp, tests)) and len(set(held)) == len(held)
        one_each &= all(name.startswith("Resample") for name in layout.names)
    names = tuple(map(level_key, labels[held]))
    if not one_each or len(set(names)) < len(names):
        return resamples
    named = replace(resamples, layout=replace(layout, names=names))
    varies = pd.Series(y).groupby(codes).nunique() > 1
    if not named.pooled or np.median(np.bincount(codes)) < _FEWEST_TO_SCORE or varies.mean() <= 0.5:
        return named
    description = f"Leave-one-group-out cross-validated ({count(len(names), 'group')})"
    return replace(named, method="cv", description=description)


def draw(
    control: TrainControl,
    y: Array,
    seed: int | None,
    units: Ints | None = None,
    unit: str = "group",
) -> Resamples:
    """Random splits, stratified by `y` (class codes, or floats), that keep `units` whole."""
    method, number, repeats = str(control.method), control.number or 1, control.repeats or 1
    by_folds = method in ("cv", "repeatedcv")
    codes = np.arange(len(y)) if units is None else units
    n_units = int(codes.max(initial=-1)) + 1
    drawing.require_enough(n_units, "row" if units is None else unit, number if by_folds else 2)
    rng = drawing.generator(seed)
    layout: Layout
    if by_folds:
        strata = drawing.strata(y, drawing.bands_for_folds(len(y), number))
        layout = drawing.draw_folds(strata, units, number, repeats, rng)
        title, detail = "Cross-validated", f"{number:,} fold"
        detail += f", repeated {repeats:,} times" if repeats > 1 else ""
    elif method == "LGOCV":
        p = control.p or 0
        layout = drawing.draw_partitions(
            drawing.strata(y, drawing.QUARTILES), units, p, number, rng
        )
        title, detail = "Train/test splits", f"{count(number, 'rep')}, {100 * p:g}% to train"
    elif method == "LOOCV":
        layout = drawing.leave_one_out(codes)
        title, detail = "Leave-one-out cross-validated", count(n_units, "fold")
    else:
        layout = drawing.draw_bootstraps(codes, number, rng)
        title, detail = "Bootstrapped", count(number, "rep")
        detail += f", {_SCORING[method]}" if method in _SCORING else ""
    if units is not None:
        detail += f", {count(n_units, unit)} kept whole" if unit == "group" else ", copies together"
    return Resamples(layout, len(y), method, f"{title} ({detail})")


def _method(control: TrainControl, timed: bool) -> str:
    if control.method not in METHODS:
        raise CircumflexError(
            f"A saved model holds the name of its splitter, {control.method}, and not the "
            "splitter itself. Make a new TrainControl."
        )
    if control.method_named or not timed:
        return str(control.method)
    if control.number != METHODS["boot"]["number"]:
        raise CircumflexError(
            f"With {keyword('time')}, {keyword('number')} needs a resampling method. Name 'cv' for "
            "that many forward blocks, or 'timeslice' for that many of the latest slices."
        )
    return "timeslice"


def _given(
    control: TrainControl, data: Dataset, time: Floats | None, seed: int, kept: Bools | None
) -> Resamples:
    if control.index is not None:
        origin, resamples = "index", _from_index(control, data, kept)
    else:
        origin = type(control.splitter).__name__
        layout = splitter_rows(control.splitter, data, time, seed)
        resamples = Resamples(
            layout, len(data), origin, f"{origin} ({count(len(layout), 'split')})"
        )
    if time is not None:
        require_forward(resamples, time, origin)
    return resamples


def _from_index(control: TrainControl, data: Dataset, kept: Bools | None) -> Resamples:
    layout = indexed_rows(control.index, control.index_out, data, kept)
    method = str(control.method)
    given = Resamples(layout, len(data), method, f"Given rows ({count(len(layout), 'split')})")
    if method in _SCORING:
        return replace(given, description=f"{given.description[:-1]}, {_SCORING[method]})")
    if isinstance(control.index, Resamples):
        method = method if control.method_named else control.index.method
        return replace(given, method=method, description=control.index.description)
    return given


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
        gap_size, gap_option = (f", a gap of {gap:,}", ", gap") if gap else ("", "")
        raise CircumflexError(
            f"A window of {window:,}{gap_size} and a horizon of "
            f"{horizon:,} need {count(window + gap + horizon, noun)}, and the data has "
            f"{n_periods:,}. Lower "
            f"{either('initial_window', '--initial-window')}{gap_option} or horizon."
        )
    cuts = np.arange(window + gap, n_periods - horizon + 1, min(step, n_periods))
    if control.number is not None and control.method == "timeslice":
        cuts = cuts[-control.number :]
        window = window if fixed else int(cuts[0]) - gap
    limit_resamples(len(cuts))
    starts = cuts - gap - window if fixed else np.zeros_like(cuts)
    edges = np.column_stack([starts, cuts, cuts + horizon])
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
        gap_size, gap_option = (f" after a gap of {gap:,}", " or gap") if gap else ("", "")
        raise CircumflexError(
            f"{number:,} forward blocks{gap_size} need "
            f"{count(number + gap + 1, _noun(periods))}, and the data has {n_periods:,}. "
            f"Lower number{gap_option}."
        )
    # The first block, which is only trained on, takes what does not divide.
    size = (n_periods - gap) // (number + 1)
    cuts = n_periods - size * np.arange(number, 0, -1)
    edges = np.column_stack([np.zeros_like(cuts), cuts, cuts + size])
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
        f"held out up to {min(horizon, n_slices):,} times. {keyword('skip', horizon - 1)} makes "
        f"{count(-(-n_slices // horizon), 'slice')}, with no overlap."
    ]


def require_forward(resamples: Resamples, time: Floats, origin: str) -> None:
    """Refuse given splits that train on the future."""
    for number, (train, test) in enumerate(resamples, start=1):
        if time[train].max() > time[test].min():
            raise CircumflexError(
                f"Resample {number} of {origin} trains on later rows than it holds out, which "
                f"would flatter the scores. Use {control_of('cv')} or 'timeslice', which keep the "
                f"order, or leave out {keyword('time')}."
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
            f"{keyword('groups')}. To predict new groups, leave out {keyword('time')}."
            if unit == "group"
            else (
                "In some time slice, every training row has a copy among the held-out ones. Drop "
                f"the copies, or give {keyword('groups', False)} if they are independent rows."
            )
        )
    if gap:
        detail += f", gap of {gap:,}"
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
        mend = keyword("time") if groups is None else f"{keyword('time')} or {keyword('groups')}"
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
