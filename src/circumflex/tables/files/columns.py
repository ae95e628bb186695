"""From columns of text to typed columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.tables.files.dates import Dates
from circumflex.tables.files.labels import read_booleans, read_known_labels, read_labels
from circumflex.tables.files.numbers import Numbers, plain_numbers
from circumflex.tables.files.spelling import Cells, Spelling


@dataclass
class Typing:
    """Types a file's columns together, since a clear one can settle an ambiguous one.

    Given a model's `known` columns, it reads those as the model did and leaves the rest as text.
    A column that cannot be read stays text too, with its refusal in `troubles`.
    """

    spelling: Spelling
    text: Collection[str] = ()
    known: Mapping[str, Column] | None = None
    day_first_in_training: bool | None = None
    notes: list[str] = field(default_factory=list)
    troubles: dict[str, str] = field(default_factory=dict)

    def typed(self, texts: Mapping[str, Array], lines: Ints) -> dict[str, Any]:
        found = {name: self._first_look(name, cells, lines) for name, cells in texts.items()}
        columns = {}
        for name, look in found.items():
            try:
                columns[name] = self._settled(name, look)
            except CircumflexError as error:
                self.troubles[name], columns[name] = str(error), None
        return {name: _as_text(texts[name]) if v is None else v for name, v in columns.items()}

    def _first_look(self, name: str, texts: Array, lines: Ints) -> Any:
        column = None if self.known is None else self.known.get(name)
        kind = "category" if name in self.text else column and column.kind
        if kind in (None, "number") and (values := plain_numbers(texts, self.spelling)) is not None:
            return values
        cells = Cells.of(name, texts, lines)
        look: Any = None
        if kind in (None, "number"):
            look = Numbers.of(cells, self.spelling, insist=kind is not None)
        if look is None and kind in (None, "date"):
            look = Dates.of(cells, self.spelling, insist=kind is not None)
        return cells if look is None else look

    def _settled(self, name: str, look: Any) -> Any:
        if self.known is not None and name not in self.known:
            return None
        if isinstance(look, Dates):
            return look.values(self.spelling, self.day_first_in_training)
        if not isinstance(look, Cells):
            return _narrowed(look.values(self.spelling) if isinstance(look, Numbers) else look)
        if self.known is not None and self.known[name].is_category:
            return read_known_labels(look, self.known[name].levels, self.spelling, self.notes)
        truths = None if name in self.text else read_booleans(look, self.spelling)
        return read_labels(look, self.spelling, self.notes) if truths is None else truths


def _narrowed(values: Floats) -> Array:
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else values


def _as_text(texts: Array) -> Any:
    return pd.array(np.where(texts == "", None, texts.astype(object)), dtype="str")  # type: ignore[call-overload]
