"""The data frames in R's rds and rda files.

rdata parses the file. Its conversion goes wrong on several classes of column, and fails on any
object that it does not know, so the columns are built here from the parsed vectors.
"""

from __future__ import annotations

import datetime
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.errors import CircumflexError
from circumflex.tables.files.dates import as_durations
from circumflex.tables.files.formats import TypedTable
from circumflex.tables.files.source import Source, explained

R_DATA = re.compile(rb"(?P<several>RD[XAB][23]\r?\n)|X\n\0\0\0|A\r?\n[23]\r?\n\d{6}\r?\n\d{6}\r?\n")

_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_LATIN1 = 4


def r_table(source: Source) -> TypedTable:
    from rdata import parser

    several = source.head.startswith(b"RD")
    lazy = {**parser.DEFAULT_ALTREP_MAP, b"deferred_string": _numbers_as_text}
    with explained("R file"), warnings.catch_warnings(action="ignore"):
        raw, extension = source.rewound().read(), ".rda" if several else ".rds"
        parsed = parser.parse_data(raw, altrep_constructor_dict=lazy, extension=extension)
        reader = _RConverter(source.encoding or parsed.extra.encoding or "utf-8")
        objects = reader.pairs(parsed.object) if several else {"table": parsed.object}
        names = [name for name, each in objects.items() if "data.frame" in reader.classes(each)]
        if not names:
            raise CircumflexError(
                "It holds no data frame. In R, save as.data.frame() of your table."
            )
        return reader.table(objects[source.choose("data frame", names, lambda: names)])


def _numbers_as_text(state: Any) -> tuple[Any, Any]:
    """R keeps as.character() of numbers as the numbers. rdata would spell NA as 'nan'."""
    from rdata import parser

    numbers = state.value[0]
    missing = pd.isna(_vector(numbers.value))
    numbers.value = np.where(missing, 0, np.ma.getdata(numbers.value))
    info, cells = parser.DEFAULT_ALTREP_MAP[b"deferred_string"](state)
    for at in np.flatnonzero(missing):
        cells[at].value = None
    return info, cells


def _vector(values: Any) -> Any:
    """Numbers or truths, with their missing values."""
    data, missing = np.ma.getdata(values), np.ma.getmaskarray(values)
    if not missing.any():
        return data
    return (pd.arrays.BooleanArray if data.dtype == bool else pd.arrays.IntegerArray)(data, missing)


def _floats(values: Any) -> Any:
    return pd.Series(values).to_numpy(np.float64, na_value=np.nan)


def _moments(seconds: Any) -> Any:
    finite = np.where(np.isfinite(seconds), seconds, np.nan)
    return pd.DatetimeIndex(np.datetime64(0, "us") + as_durations(finite))


def _zone(attributes: dict[str, Any]) -> Any:
    """None where R would use the zone of whichever computer it runs on."""
    name = attributes.get("tzone", [""])[0]
    return datetime.UTC if name in ("UTC", "GMT") else name or None


class _RConverter:
    """Turns parsed objects into values. `encoding` is that of text which names none itself."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding

    def pairs(self, node: Any) -> dict[str, Any]:
        found = {}
        while node is not None and node.info.type.name == "LIST":
            found[self._text((node.tag.referenced_object or node.tag).value)] = node.value[0]
            node = node.value[1]
        return found

    def classes(self, node: Any) -> list[str]:
        names = self.pairs(node.attributes).get("class")
        return [] if names is None else list(self._plain(names))

    def table(self, node: Any) -> TypedTable:
        columns = list(self._columns("", node))
        frame = pd.DataFrame({at: values for at, (_, values, _) in enumerate(columns)})
        frame.columns = [name for name, _, _ in columns]
        row_names = pd.Series(self._plain(self.pairs(node.attributes)["row.names"]))
        # R stores the row names 1 to n as NA and n.
        if len(row_names) == len(frame) and row_names.notna().all():
            frame.index = pd.Index(row_names)
        else:
            frame.index = pd.RangeIndex(1, len(frame) + 1)
        return TypedTable(frame, {name: labels for name, _, labels in columns if labels})

    def _text(self, node: Any) -> Any:
        if node.value is None:
            return None
        encoding = "cp1252" if node.info.gp & _LATIN1 else "utf-8" if node.info.gp else None
        return node.value.decode(encoding or self.encoding, errors="backslashreplace")

    def _plain(self, node: Any) -> Any:
        if node.info.type.name == "STR":
            return np.array([self._text(cell) for cell in node.value], dtype=object)
        return _vector(node.value)

    def _columns(self, name: str, node: Any) -> Iterator[tuple[str, Any, dict[Any, str]]]:
        """Each column's name, values and value labels. A matrix or a table is several columns."""
        nodes, classes = self.pairs(node.attributes), self.classes(node)
        atomic = ("STR", "INT", "REAL", "LGL")
        attributes = {k: self._plain(v) for k, v in nodes.items() if v.info.type.name in atomic}
        if "data.frame" in classes:
            for inner, column in zip(attributes["names"], node.value, strict=True):
                yield from self._columns(f"{name}.{inner}" if name else inner, column)
        elif "POSIXlt" in classes:
            fields = dict(zip(attributes["names"], node.value, strict=True))
            yield name, self._clock_times(fields, _zone(attributes)), {}
        elif node.info.type.name not in atomic:
            raise CircumflexError(
                f"The column '{name}' holds lists or other objects. In R, give it one value per "
                "cell, or leave it out."
            )
        elif (width := int(np.prod(attributes.get("dim", [0])[1:]))) > 1:
            inner = nodes["dimnames"].value[1] if "dimnames" in nodes else None
            names = self._plain(inner) if inner and inner.value else range(1, width + 1)
            values = _classed(self._plain(node), classes, attributes)
            height = len(values) // width
            for at, each in enumerate(names):
                yield f"{name}.{each}", values[at * height : (at + 1) * height], {}
        else:
            values, labels = _classed(self._plain(node), classes, attributes), {}
            # Before its version 2, haven called the class "labelled".
            if {"haven_labelled", "labelled"} & {*classes}:
                values = _without_declared_missing(pd.Series(values), attributes).array
                if "labels" in nodes:
                    words = self._plain(self.pairs(nodes["labels"].attributes)["names"])
                    labels = dict(zip(attributes["labels"], words, strict=True))
            yield name, values, labels

    def _clock_times(self, fields: dict[str, Any], zone: Any) -> Any:
        names = ("year", "mon", "mday", "hour", "min", "sec", "isdst")
        parts = np.broadcast_arrays(*(_floats(self._plain(fields[name])) for name in names))
        year, month, day, hour, minute, second, is_summer = parts
        months = np.nan_to_num(12 * (year - 70) + month).astype(np.int64).astype("M8[M]")
        start = months.astype("M8[s]").astype(np.int64)
        clock = _moments(start + 86_400 * (day - 1) + 3600 * hour + 60 * minute + second)
        if zone is not None:
            clock = clock.tz_localize(zone, ambiguous=is_summer > 0, nonexistent="shift_forward")
        return clock.array


def _classed(values: Any, classes: list[str], attributes: dict[str, Any]) -> Any:
    if "factor" in classes:
        # NA may be one of the levels.
        positions, levels = pd.factorize(attributes["levels"])
        codes = np.append(-1, positions)[np.nan_to_num(_floats(values)).astype(np.intp)]
        return pd.Categorical.from_codes(codes, list(levels), ordered="ordered" in classes)
    if "integer64" in classes:
        whole = np.asarray(values, dtype=np.float64).view(np.int64)
        return _vector(np.ma.masked_equal(whole, np.iinfo(np.int64).min))
    if "Date" in classes:
        return _moments(86_400 * _floats(values)).array
    if "POSIXct" in classes:
        instants = _moments(_floats(values)).tz_localize(datetime.UTC)
        return instants.tz_convert(_zone(attributes) or datetime.UTC).array
    if "difftime" in classes:
        return as_durations(_SECONDS[attributes["units"][0]] * _floats(values))
    return values


def _without_declared_missing(values: pd.Series, attributes: dict[str, Any]) -> pd.Series:
    missing = values.isin(attributes.get("na_values", []))
    if "na_range" in attributes:
        missing |= values.between(*attributes["na_range"])
    return values.mask(missing)
