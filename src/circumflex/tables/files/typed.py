"""Tables from files that have their own types: their value labels, and the user's options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from circumflex.core.errors import keyword, listing, unknown
from circumflex.tables.column_types import in_order_of_codes, level_key
from circumflex.tables.files.columns import Typing
from circumflex.tables.files.numbers import missing_numbers
from circumflex.tables.files.spelling import Spelling
from circumflex.tables.frames import as_frame


@dataclass(frozen=True)
class Labelled:
    """A table, and for some of its columns the label of each code."""

    frame: pd.DataFrame
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    def settled(self, typing: Typing, notes: list[str]) -> pd.DataFrame:
        frame = as_frame(self.frame, "It").copy(deep=False)
        for name in typing.text:
            if name not in frame:
                raise unknown("column", name, frame.columns, f"for {keyword('text')}")
        for name, dtype in frame.dtypes.items():
            is_plain = types.is_numeric_dtype(dtype) and name not in self.value_labels
            if not is_plain or typing.spelling.missing or name in typing.text:
                frame[name] = self._column(frame[name], typing, notes)
        return frame

    def _column(self, values: pd.Series, typing: Typing, notes: list[str]) -> pd.Series:
        name = str(values.name)
        if types.infer_dtype(values, skipna=True) == "time":
            values = pd.to_timedelta(values.map(lambda time: time.isoformat(), "ignore"))
        values = _without_codes(values, typing.spelling)
        labels, codes = self.value_labels.get(name, {}), set()
        if labels:
            codes = set(values.dropna().unique().tolist())
        column = (typing.known or {}).get(name)
        is_category = codes <= set(labels) if column is None else not column.is_numeric
        if codes and (is_category or name in typing.text):
            words = {code: labels.get(code) or level_key(code) for code in sorted(codes)}
            levels = in_order_of_codes(list(dict.fromkeys(words.values())))
            return _without_codes(values.map(words).astype(levels), typing.spelling)
        if used := sorted(codes & set(labels)):
            notes.append(
                f"The column '{name}' is read as numbers, since only some have labels: "
                f"{listing((f'{level_key(code)} = {labels[code]}' for code in used), 3)}. If one "
                f"means no value, give {_as_missing(used, codes)}; for labels, "
                f"{keyword('text', name)}."
            )
        return values.map(level_key, "ignore") if name in typing.text else values


def _as_missing(labelled: list[Any], codes: set[Any]) -> str:
    """The option for a code that is off the scale, as -1 or 99 is. The ends have labels too."""
    scale = codes.difference(labelled)
    for code in (code for code in labelled if scale and not isinstance(code, str)):
        is_nines = re.fullmatch("9+[6-9]?", level_key(code))
        if code < 0 <= min(scale) or (is_nines and code > max(scale) + 2):
            return keyword("missing", level_key(code))
    return f"its code in {keyword('missing')}"


def _without_codes(values: pd.Series, spelling: Spelling) -> pd.Series:
    if not spelling.missing or types.is_bool_dtype(values) or values.dtype.kind in "mM":
        return values
    codes = [*spelling.missing_codes, *missing_numbers(spelling)]
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories([c for c in values.cat.categories if c in codes])
    if values.dtype == np.float32:
        # Its -99.9 is not the -99.9 of a double.
        return values.mask(values.isin(np.array(missing_numbers(spelling), np.float32)))
    return values.mask(values.astype(object).isin(codes))
