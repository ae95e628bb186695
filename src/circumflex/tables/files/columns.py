"""From columns of text to typed columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError
from circumflex.tables.files.dates import DateReading
from circumflex.tables.files.durations import Durations
from circumflex.tables.files.labels import (
    Remarks,
    as_strings,
    read_booleans,
    read_known_labels,
    read_labels,
    truth_kinds,
)
from circumflex.tables.files.many_numbers import clear_numbers
from circumflex.tables.files.numbers import NumberReading
from circumflex.tables.files.rows import blanked, filled
from circumflex.tables.files.spelling import GLANCE, Cells, Spelling
from circumflex.tables.spelled import DAY_FIRST
from circumflex.tables.text import as_labels

Look = NumberReading | DateReading | Durations | Cells


@dataclass
class Typing:
    """Types a file's columns together, since a clear one can settle an ambiguous one.

    Given a model's `known` columns, it reads those as the model did and leaves the rest as text.
    A column that cannot be read stays text too, with its refusal in `troubles`.
    """

    spelling: Spelling
    text: Collection[str] = ()
    known: Mapping[str, Column | None] | None = None
    remarks: Remarks = field(default_factory=Remarks)
    troubles: dict[str, str] = field(default_factory=dict)

    def typed(self, columns: Iterable[Cells]) -> dict[str, Any]:
        columns = list(columns)
        amounts = [cells for cells in columns if self._may_be_numbers(cells)]
        clear = {look.cells: look for look in clear_numbers(amounts, self.spelling)}
        looks = [(cells, clear.get(cells) or self._look(cells)) for cells in columns]
        typed = {}
        for cells, look in looks:
            try:
                values = None if self._is_unused(cells) else self._settled(cells.name, look)
            except CircumflexError as error:
                self.troubles[cells.name], values = str(error), None
            typed[cells.name] = as_text(cells.texts) if values is None else values
        return typed

    def kinds(self, cells: Cells) -> Ints | None:
        """For a model's column: equal for rows that bear alike on how the whole of it is read."""
        column = (self.known or {}).get(cells.name)
        if column is None or not column.is_numeric:
            return None
        look = self._look(cells)
        return (
            truth_kinds(look, self.spelling)[look.codes] if isinstance(look, Cells) else look.kinds
        )

    def _is_unused(self, cells: Cells) -> bool:
        return self.known is not None and cells.name not in self.known

    def _may_be_numbers(self, cells: Cells) -> bool:
        if cells.name in self.text or self._is_unused(cells):
            return False
        column = None if self.known is None else self.known[cells.name]
        return column is None or (column.kind == "number" and column.held_as != "duration")

    def _look(self, cells: Cells) -> Look:
        """The column's readings. Looking also records in the spelling what it shows."""
        if cells.name in self.text:
            return cells
        column = None if self.known is None else self.known.get(cells.name)
        if column is None:
            if self._is_unused(cells):
                cells = Cells(cells.name, cells.texts[:GLANCE], cells.lines[:GLANCE])
            looks = (
                kind.of(cells, self.spelling, False)
                for kind in (NumberReading, DateReading, Durations)
            )
            return next(filter(None, looks), cells)
        if column.kind == "number":
            kind = Durations if column.held_as == "duration" else NumberReading
            return kind.of(cells, self.spelling, insist=True) or cells
        return (
            column.kind == "date" and DateReading.of(cells, self.spelling, insist=True)
        ) or cells

    def _settled(self, name: str, look: Look) -> Any:
        if isinstance(look, NumberReading):
            values = look.values(self.spelling)
            if self.known is None:
                self.remarks.notes += look.note_on_merging(values)
            return _narrowed(values)
        column = None if self.known is None else self.known[name]
        day_first = None if column is None else DAY_FIRST.get(column.held_as)
        if isinstance(look, DateReading) and day_first is not None:
            return look.values(replace(self.spelling, day_first_in_training=day_first))
        if not isinstance(look, Cells):
            return look.values(self.spelling)
        if name not in self.text and (column is None or column.is_numeric):
            truths = read_booleans(look, self.spelling)
            if truths is not None:
                return truths
        if column is None:
            labels = read_labels(look, self.spelling, self.remarks)
            return as_labels(labels) if name in self.text else labels
        return read_known_labels(look, column.levels, self.spelling, self.remarks)


def as_text(texts: pa.Array) -> Any:
    return as_strings(blanked(texts, ~filled(texts)))


def _narrowed(values: Floats) -> Array:
    whole = all((part == np.rint(part)).all() for part in (values[:GLANCE], values))
    whole = whole and bool((np.abs(values) < 2**53).all())
    return values.astype(np.int64) if whole else values
