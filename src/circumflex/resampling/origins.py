"""The resamples of a forecast: the latest origins, each followed by the horizon."""

from __future__ import annotations

import math

import numpy as np

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count, either, keyword
from circumflex.core.past import Past
from circumflex.outcomes.series import HORIZON, places, series_outcome
from circumflex.resampling.control import TrainControl
from circumflex.resampling.splits import OriginRows, Resamples, limit_resamples

#: With few series, more origins are taken to get this many forecasts to score.
_WANTED_ROWS = 300
_FEWEST_ORIGINS, _MOST_ORIGINS = 4, 20
#: No origin leaves less than this share of the periods to train on, unless the last one does.
_LEAST_TRAINING = 0.6
_FEWEST_PERIODS = 2


def latest_origins(control: TrainControl, data: Dataset) -> Resamples:
    """They lie about a horizon apart, or closer where the series are too short for that."""
    outcome, (series, periods) = series_outcome(data), places(data)
    horizon, reach = outcome.horizon, outcome.reach
    _refuse_other_schemes(control, horizon)
    noun, n_periods = outcome.calendar.noun, int(periods.max()) + 1
    longest = n_periods - horizon
    if longest < (fewest := max(reach + _FEWEST_PERIODS, control.initial_window or 0)):
        lags = f", after lags of {reach:,}," if reach else ""
        raise CircumflexError(
            f"To score a forecast of {count(horizon, noun)}{lags} takes at least "
            f"{fewest + horizon:,}, and the data has {n_periods:,}. Lower {HORIZON}"
            f"{' or the lags' if reach else ''}."
        )
    usual = math.ceil(_LEAST_TRAINING * n_periods), 2 * outcome.season + 1, 2 * fewest
    room = longest - (control.initial_window or min(max(usual), longest))
    wanted = math.ceil(_WANTED_ROWS * n_periods / (horizon * len(data)))
    n_origins = int(np.clip(wanted, _FEWEST_ORIGINS, _MOST_ORIGINS))
    if control.method_named and control.number:
        n_origins = control.number
        room = max(room, min(n_origins - 1, longest - fewest))
    # Or each step ahead would fall on the same place in the season, at every origin.
    widest = horizon + 1 if outcome.season > 1 and horizon % outcome.season == 0 else horizon
    spacing = float(np.clip(room / max(n_origins - 1, 1), 1, widest))
    if control.skip is not None or control.initial_window is not None:
        spacing = horizon if control.skip is None else control.skip + 1
        n_origins = control.number or room + 1
    back = np.round(spacing * np.arange(n_origins)).astype(np.int64)
    origins = longest - 1 - back[back <= room][::-1]
    limit_resamples(len(origins))
    starts = Past.of(series, periods, data.y).start_of(series)
    layout = OriginRows(periods, starts, origins, horizon, ())
    origins = origins[[len(layout.rows(at)[1]) > 0 for at in range(len(origins))]]
    if not len(origins):
        raise CircumflexError(
            f"No series has values both in the last {count(horizon, noun)} and before them, so no "
            f"forecast can be scored. Check {keyword('series')}, or lower {HORIZON}."
        )
    names = tuple(map(outcome.calendar.spell, origins.tolist()))
    span = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
    description = f"Forecasts of {count(horizon, noun)} from {count(len(names), 'origin')} ({span})"
    layout = OriginRows(periods, starts, origins, horizon, names)
    return Resamples(layout, len(data), "timeslice", description)


def _refuse_other_schemes(control: TrainControl, horizon: int) -> None:
    if control.horizon not in (None, horizon):
        raise CircumflexError(
            f"A forecast is scored at its own horizon, of {horizon:,}. Leave out "
            f"{either('the one in TrainControl', '--horizon')}."
        )
    is_other = control.method_named and control.method not in ("cv", "timeslice")
    is_other |= not control.method_named and control.number != TrainControl().number
    if is_other or control.index is not None or control.gap or control.fixed_window:
        raise CircumflexError(
            "A forecast is scored from the latest origins, each with all that came before it. "
            f"Leave out the other resampling, or choose how many with {control_of('cv', number=5)}."
        )
