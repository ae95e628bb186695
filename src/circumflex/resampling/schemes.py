"""From a `TrainControl` and the training rows to `Resamples`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.resampling import drawing
from circumflex.resampling.control import METHODS, TrainControl
from circumflex.resampling.given import indexed_rows, splitter_rows
from circumflex.resampling.splits import Layout, ListedRows, Resamples
from circumflex.resampling.windows import require_times, time_slices

_SCORING = {"LOOCV": "pooled", "boot632": ".632 rule", "optimism_boot": "less the optimism"}
_WITHOUT_SPLITS = {"none": "None", "oob": "Out of bag"}


def make_resamples(
    control: TrainControl,
    data: Dataset,
    time: Floats | None,
    seed: int,
    kept: Bools | None = None,
) -> Resamples:
    """The splits of `data` that `control` asks for.

    Where `data` lacks some rows of the user's table, `kept` marks those that it has, because
    the positions in `control.index` count them all.
    """
    if time is not None:
        require_times(time)
    if control.index is not None:
        return _from_index(control, data, kept)
    if control.splitter is not None:
        layout = splitter_rows(control.splitter, data, time, seed)
        name = type(control.splitter).__name__
        return Resamples(layout, len(data), name, f"{name} ({count(len(layout), 'split')})")
    method = _method(control, timed=time is not None)
    if method in _WITHOUT_SPLITS:
        if method == "oob" and (data.groups is not None or time is not None):
            raise CircumflexError(
                "Out-of-bag scores would leak with groups= or time=, because bags are drawn row "
                "by row. Use TrainControl('cv') for groups, or TrainControl('timeslice')."
            )
        return Resamples(ListedRows.of([], len(data)), len(data), method, _WITHOUT_SPLITS[method])
    groups = None if data.groups is None else drawing.codes(data.groups)
    periods = np.arange(len(data)) if time is None else drawing.codes(time)
    if method == "timeslice":
        return time_slices(control, periods, groups)
    if groups is None and len(data) and periods.max() + 1 < len(data):
        return draw(control, data.outcome.strata(data.y), seed, periods, "period")
    return draw(control, data.outcome.strata(data.y), seed, groups)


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
    detail += "" if units is None else f", {count(n_units, unit)} kept whole"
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
            "Give initial_window and horizon, or name another method."
        )
    return "timeslice"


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
