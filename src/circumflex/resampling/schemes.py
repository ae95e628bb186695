"""From a `TrainControl` and the training rows to `Resamples`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.resampling import drawing
from circumflex.resampling.control import METHODS, TrainControl
from circumflex.resampling.given import indexed_rows, splitter_rows
from circumflex.resampling.splits import FoldRows, Layout, ListedRows, Resamples
from circumflex.resampling.windows import (
    forward_blocks,
    require_forward,
    require_times,
    time_slices,
)
from circumflex.tables.column_types import level_key

_SCORING = {"LOOCV": "pooled", "boot632": ".632 rule", "optimism_boot": "less the optimism"}
_WITHOUT_SPLITS = {"none": "None", "oob": "Out of bag"}
#: The mean of smaller groups' RMSEs would run more than 5% low.
_FEWEST_TO_SCORE = 5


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
    if control.index is not None or control.splitter is not None:
        return _given(control, data, time, seed, kept)
    method = _method(control, timed=time is not None)
    if method in _WITHOUT_SPLITS:
        if method == "oob" and (data.kept_whole is not None or time is not None):
            raise CircumflexError(
                "Out-of-bag scores would leak with groups= or time=, because bags are drawn row "
                "by row. Use TrainControl('cv')."
            )
        return Resamples(ListedRows.of([], len(data)), len(data), method, _WITHOUT_SPLITS[method])
    groups = None if data.kept_whole is None else drawing.codes(data.kept_whole)
    periods = np.arange(len(data)) if time is None else drawing.codes(time)
    if method == "timeslice":
        return time_slices(control, periods, groups, unit)
    if time is None:
        if control.gap is not None:
            raise CircumflexError("gap= counts periods. Name the column that has them with time=.")
        return draw(control, data.outcome.strata(data.y), seed, groups, unit)
    if method != "cv":
        raise CircumflexError(
            f"'{method}' would train on later rows than it holds out, which flatters the scores. "
            "With time=, use 'cv' for forward blocks, or 'timeslice'. If the order does not "
            "matter, leave out time=."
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
            "With time=, the default resampling is 'timeslice', which has no use for number=. "
            "Give initial_window and horizon, or name 'cv' for that many forward blocks."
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
