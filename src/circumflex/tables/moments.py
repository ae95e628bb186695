"""Dates and times, with or without a zone, as numbers.

A predictor is the clock time in the training column's zone, so that `weekday()` is the local
one. The order of rows goes by the instant, since a clock repeats an hour each autumn.
"""

from __future__ import annotations

import datetime as dt
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.arrays import Array, Floats

_QUARTER = re.compile(
    r"(?i)(?:(?P<year>[12]\d{3})[ /-]?)?Q(?P<number>[1-4])(?(year)|[ /-]?(?P<later_year>[12]\d{3}))"
)
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_MILLISECONDS_PER_DAY = 86_400_000
_NO_TIME = int(np.iinfo(np.int64).min)


def zone_of(values: pd.Series) -> str:
    """The name of the zone that the times share; UTC if they have several, and "" if none."""
    if types.is_datetime64_any_dtype(values):
        return _zone_name(values.dt.tz)
    if isinstance(values.dtype, pd.PeriodDtype):
        return ""
    zones = {_zone_name(moment.tzinfo) for moment in _moments(values) if moment is not None} - {""}
    return "UTC" if len(zones) > 1 else "".join(zones)


def clock_days(values: pd.Series, zone: str) -> Floats:
    """Days since 1970 on the clocks of `zone`. A time without a zone is taken as it stands."""
    if types.is_numeric_dtype(values):
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(values):
        clocks = _clocks(values, zone)
    else:
        moments = pd.DatetimeIndex(values)
        moments = moments.tz_convert(zone) if zone and moments.tz else moments
        clocks = moments.tz_localize(None).to_numpy()
    days: Floats = (clocks - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return days


def instants(values: pd.Series) -> pd.Series:
    """The times in a form that sorts by instant, and is missing for cells that are no time."""
    if types.is_datetime64_any_dtype(values) or isinstance(values.dtype, pd.PeriodDtype):
        return values
    return pd.Series(_clocks(values, "UTC"))


def from_days(days: Floats, zone: str = "") -> pd.DatetimeIndex:
    """The inverse of `clock_days`, to the millisecond."""
    moments = pd.DatetimeIndex(np.round(days * _MILLISECONDS_PER_DAY).astype("datetime64[ms]"))
    if not zone:
        return moments
    summer = np.ones(len(days), dtype=bool)
    return moments.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")


def start_of_quarter(text: str) -> dt.datetime | None:
    """Of "2024 Q1" or "Q1 2024". Such text is a label, unless its column must hold times."""
    if (found := _QUARTER.fullmatch(text.strip())) is None:
        return None
    return dt.datetime(int(found["year"] or found["later_year"]), 3 * int(found["number"]) - 2, 1)


def _clocks(values: pd.Series, zone: str) -> Array:
    """Cell by cell, since pandas takes neither mixed zones nor, before 3.0, far-off dates."""
    target = pd.DatetimeTZDtype(tz=zone).tz if zone else None

    def ticks(moment: dt.datetime | None) -> int:
        if moment is None:
            return _NO_TIME
        try:
            moment = moment.astimezone(target) if target and moment.tzinfo else moment
        except OverflowError:
            # On those clocks it is before the year 1, or after 9999.
            return _NO_TIME
        return (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND

    return np.array(list(map(ticks, _moments(values))), np.int64).view("datetime64[us]")


def _moments(values: pd.Series) -> list[dt.datetime | None]:
    return list(map(_moment, values.tolist()))


def _moment(cell: Any) -> dt.datetime | None:
    if isinstance(cell, str):
        try:
            return dt.datetime.fromisoformat(cell)
        except ValueError:
            if quarter := start_of_quarter(cell):
                return quarter
            if not cell.lstrip()[:4].isdigit():
                return None
            cell = pd.to_datetime(cell.strip(), errors="coerce", format="ISO8601")
    if isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)
    elif isinstance(cell, pd.Period):
        cell = cell.to_timestamp()
    if cell is pd.NaT or not isinstance(cell, dt.date):
        return None
    if isinstance(cell, pd.Timestamp):
        return cell.to_pydatetime(warn=False) if dt.MINYEAR <= cell.year <= dt.MAXYEAR else None
    return cell if isinstance(cell, dt.datetime) else dt.datetime.combine(cell, dt.time())


def _zone_name(zone: Any) -> str:
    if zone is None:
        return ""
    # zoneinfo, pytz and dateutil each keep the name in a place of their own.
    path = getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or path:
        return str(name)
    offset = zone.utcoffset(None)
    return str(dt.timezone(offset)) if offset else "UTC"
