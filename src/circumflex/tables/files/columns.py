"""From columns of text to typed columns: numbers, dates, durations, truths or labels."""

from __future__ import annotations

import copy
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Column
from circumflex.core.errors import CircumflexError, count, keyword, listing, unknown
from circumflex.tables.column_types import level_key
from circumflex.tables.files.cells import (
    GLANCE,
    TEXT,
    Cells,
    Spelling,
    among,
    as_numpy,
    blanked,
    filled,
    matching,
)
from circumflex.tables.files.dates import DateReading, DurationReading
from circumflex.tables.files.numbers import NumberReading, clear_numbers
from circumflex.tables.text import DAY_FIRST, as_labels

Reading = NumberReading | DateReading | DurationReading | Cells

_STRAY_SHARE = 0.1
# As many labels in a row, no two alike, are identifiers.
_MANY = 10_000
# Namibia and North America among codes, and sodium among elements.
_CODES_LIKE = {"NA": "[A-Z]{2,5}", "Na": "[A-Z][a-z]?"}

#: A column, a spelling in it, and the label that it was read as.
Merge = tuple[str, str, str]


@dataclass
class CellNotes:
    """What was decided about the cells. `merges` has the lines of each."""

    notes: list[str] = field(default_factory=list)
    merges: dict[Merge, Ints] = field(default_factory=dict)
    na_columns: list[str] = field(default_factory=list)

    def merge(self, cells: Cells, at: int, label: str) -> None:
        self.merges[cells.name, cells.distinct[at].as_py(), label] = cells.lines[cells.codes == at]

    def sentences(self) -> list[str]:
        said = list(self.notes)
        if self.na_columns:
            said.append(
                f"In {listing(self.na_columns)}, 'NA' is read as no value. If it is a label, give "
                f"{keyword('labels', 'NA')}."
            )
        return said + [merge_note(merge, len(lines)) for merge, lines in self.merges.items()]


@dataclass
class Typing:
    """Types a file's columns together, since a clear one can settle an ambiguous one.

    Given a model's `known` columns, it reads those as the model did and leaves the rest as text.
    A column that cannot be read stays text too, with its refusal in `troubles`.
    """

    spelling: Spelling
    text: Collection[str] = ()
    known: Mapping[str, Column | None] | None = None
    remarks: CellNotes = field(default_factory=CellNotes)
    troubles: dict[str, str] = field(default_factory=dict)

    def fresh(self) -> Typing:
        """A copy for other rows, which leaves this one as it is."""
        return Typing(copy.deepcopy(self.spelling), self.text, self.known)

    def typed(self, columns: Sequence[Cells]) -> dict[str, Any]:
        amounts = [cells for cells in columns if self._may_be_numbers(cells)]
        clear = {reading.cells: reading for reading in clear_numbers(amounts, self.spelling)}
        readings = [(cells, clear.get(cells) or self._reading(cells)) for cells in columns]
        typed = {}
        for cells, reading in readings:
            try:
                values = None if self._is_unused(cells) else self._settled(cells.name, reading)
            except CircumflexError as error:
                self.troubles[cells.name], values = error.marked, None
            typed[cells.name] = as_text(cells.texts) if values is None else values
        return typed

    def kinds(self, cells: Cells) -> Ints | None:
        """For a model's column: equal for rows that bear alike on how the whole of it is read."""
        column = (self.known or {}).get(cells.name)
        if column is None or not column.is_numeric:
            return None
        reading = self._reading(cells)
        return (
            truth_kinds(reading, self.spelling)[reading.codes]
            if isinstance(reading, Cells)
            else reading.kinds
        )

    def require_text_columns(self, names: Collection[str]) -> None:
        if absent := [name for name in self.text if name not in names]:
            raise unknown("column", absent[0], names, f"for {keyword('text')}")

    def _is_unused(self, cells: Cells) -> bool:
        return self.known is not None and cells.name not in self.known

    def _may_be_numbers(self, cells: Cells) -> bool:
        if cells.name in self.text or self._is_unused(cells):
            return False
        column = None if self.known is None else self.known[cells.name]
        return column is None or (column.kind == "number" and column.held_as != "duration")

    def _reading(self, cells: Cells) -> Reading:
        """What the cells could be. It also records in the spelling what they show of the file."""
        if cells.name in self.text:
            return cells
        column = None if self.known is None else self.known.get(cells.name)
        if column is None:
            if self._is_unused(cells):
                cells = Cells(cells.name, cells.texts[:GLANCE], cells.lines[:GLANCE])
            readings = (
                kind.of(cells, self.spelling, False)
                for kind in (NumberReading, DateReading, DurationReading)
            )
            return next(filter(None, readings), cells)
        if column.kind == "number":
            kind = DurationReading if column.held_as == "duration" else NumberReading
            return kind.of(cells, self.spelling, insist=True) or cells
        if column.kind == "date":
            return DateReading.of(cells, self.spelling, insist=True) or cells
        return cells

    def _settled(self, name: str, reading: Reading) -> Any:
        if isinstance(reading, NumberReading):
            values = reading.values(self.spelling)
            if self.known is None:
                self.remarks.notes += reading.note_on_merging(values)
            return _narrowed(values)
        column = None if self.known is None else self.known[name]
        day_first = None if column is None else DAY_FIRST.get(column.held_as)
        if isinstance(reading, DateReading) and day_first is not None:
            return reading.values(replace(self.spelling, day_first_in_training=day_first))
        if not isinstance(reading, Cells):
            return reading.values(self.spelling)
        if name not in self.text and (column is None or column.is_numeric):
            truths = read_booleans(reading, self.spelling)
            if truths is not None:
                return truths
        if column is None:
            labels = read_labels(reading, self.spelling, self.remarks)
            return as_labels(labels) if name in self.text else labels
        return read_known_labels(reading, column.levels, self.spelling, self.remarks)


def as_text(texts: pa.Array) -> Any:
    return as_strings(blanked(texts, ~filled(texts)))


def merge_note(merge: Merge, n_rows: int) -> str:
    name, spelled, label = merge
    return f"In the column '{name}', '{spelled}' is read as '{label}' ({count(n_rows, 'row')})."


def as_strings(texts: pa.Array) -> Any:
    """The text in pandas' own type for it."""
    return texts.to_pandas().array


def truth_kinds(cells: Cells, spelling: Spelling) -> Ints:
    """For each distinct value: 0 for false, 1 for true, 2 for missing and 3 for any other word."""
    truths = pc.index_in(pc.ascii_lower(cells.distinct), pa.array(["false", "true"], TEXT))
    missing = cells.blank_unless_label(spelling)
    return np.where(missing, 2, as_numpy(truths.fill_null(3)))


def read_booleans(cells: Cells, spelling: Spelling) -> Any:
    """A column of TRUE and FALSE, in any letter case; None for any other."""
    if not {text.lower() for text in cells.glance(spelling)} <= {"false", "true"}:
        return None
    kinds = truth_kinds(cells, spelling)
    if kinds.min() > 1 or kinds.max() > 2:
        return None
    truths, missing = (kinds == 1)[cells.codes], (kinds == 2)[cells.codes]
    return pd.arrays.BooleanArray(truths, missing) if missing.any() else truths


def read_labels(cells: Cells, spelling: Spelling, remarks: CellNotes) -> Any:
    # Among identifiers and free text, letter case is no slip.
    if spelling.case is None and len(cells.texts[:_MANY].unique()) == _MANY:
        missing = cells.blank_rows(spelling)
        if not cells.characters.lengths[missing].any():
            return as_strings(blanked(cells.texts, missing))
    labels = blanked(cells.distinct, _missing(cells, spelling, remarks))
    if spelling.case != "keep":
        labels = labels.take(_usual_spellings(cells, labels, spelling, remarks))
    return as_strings(cells.texts if labels.equals(cells.distinct) else labels.take(cells.codes))


def read_known_labels(
    cells: Cells, levels: Sequence[Any], spelling: Spelling, remarks: CellNotes
) -> Any:
    """The labels as a model knows them. One that it does not know stays as it is."""
    keys = [level_key(level) for level in levels]
    trimmed = {key.strip(): key for key in keys}
    folded = pd.Series(keys, [_folded(key.strip()) for key in keys], dtype=object)
    folded = folded[~folded.index.duplicated(keep=False)]
    texts = pd.Series(cells.distinct.to_pylist(), dtype=object)
    labels = texts.map(trimmed).astype(object)
    blank = cells.blank_unless_label(spelling)
    # 3.0 is the level 3. Between codes, such as 42.1 and 042.10, the spelling counts.
    numeric = labels.isna() & ~blank
    if any(isinstance(level, str) for level in levels):
        numeric &= matching(cells.distinct, r"-?[0-9]+[.,]0+|-?(0|[1-9][0-9]*),[0-9]+")
    as_numbers = pd.to_numeric(texts[numeric].str.replace(",", "."), errors="coerce")
    labels[numeric] = as_numbers.map(level_key).map(trimmed)
    if spelling.case != "keep":
        matched = texts[labels.isna() & ~blank].map(_folded).map(folded).dropna()
        for at, label in matched.items():
            labels[at] = label
            remarks.merge(cells, at, label)
    labels = labels.where(labels.notna() | blank, texts)
    labels = labels.mask(among(cells.distinct, spelling.missing_codes))
    return as_strings(pa.array(labels, TEXT, from_pandas=True).take(cells.codes))


def _folded(label: str) -> str:
    return unicodedata.normalize("NFD", label).casefold()


def _narrowed(values: Floats) -> Array:
    whole = all((part == np.rint(part)).all() for part in (values[:GLANCE], values))
    whole = whole and bool((np.abs(values) < 2**53).all())
    return values.astype(np.int64) if whole else values


def _missing(cells: Cells, spelling: Spelling, remarks: CellNotes) -> Bools:
    """The usual spellings of a missing value, less those that are labels here."""
    blank = cells.blank(spelling)
    missing, others = cells.blank_unless_label(spelling), cells.distinct.filter(~blank)
    for at in np.flatnonzero(missing).tolist() if len(others) else ():
        word = cells.distinct[at].as_py()
        if word in spelling.missing_codes:
            continue
        is_missing_elsewhere, is_in_doubt = word in spelling.missing_seen, False
        if word.lower() in ("none", "missing"):
            missing[at], is_in_doubt = False, is_missing_elsewhere
        elif word in ("-", "--"):
            missing[at] = not among(others, ("+", "++")).any()
        elif word in _CODES_LIKE and not is_missing_elsewhere:
            is_common = 4 * cells.counts[at] >= np.median(cells.counts[~blank])
            is_in_doubt = bool(matching(others, _CODES_LIKE[word]).all()) and bool(
                is_common or among(cells.distinct, [""]).any()
            )
            missing[at] = not is_in_doubt
        if is_in_doubt:
            remarks.notes.append(
                f"In the column '{cells.name}', '{word}' is read as a label, like "
                f"{listing(others[:2].to_pylist())}. If it means no value, give "
                f"{keyword('missing', word)}."
            )
        elif word == "NA" and (not is_missing_elsewhere or matching(others, "[A-Z]{2,5}").all()):
            remarks.na_columns.append(cells.name)
    return missing


def _usual_spellings(
    cells: Cells, labels: pa.Array, spelling: Spelling, remarks: CellNotes
) -> Ints:
    """For each distinct value, the position of the one that it is read as."""
    targets, present = np.arange(len(labels)), as_numpy(labels.is_valid())
    # An accent may be saved within its letter or after it, and the label looks the same.
    decomposed = pc.utf8_normalize(labels, "NFD")
    encoded = pc.utf8_lower(pc.utf8_upper(decomposed.filter(present))).dictionary_encode()
    if len(encoded.dictionary) == len(encoded):
        return targets
    counts = pd.Series(cells.counts)
    if spelling.case is None and counts[present].max() == 1:
        return targets
    folded = pd.Series(as_numpy(encoded.indices), targets[present])
    only_label = len(encoded.dictionary) == 1
    for _, group in folded[folded.duplicated(keep=False)].groupby(folded, sort=False):
        sizes = counts[group.index].sort_values(ascending=False, kind="stable")
        usual, strays = sizes.index[0], sizes.iloc[1:]
        if len(decomposed.take(group.index.to_numpy()).unique()) == 1:
            targets[strays.index] = usual
            continue
        rare = strays.sum() <= _STRAY_SHARE * sizes.sum() or strays.max() == 1 < sizes.iloc[0]
        if spelling.case is None and sizes.iloc[0] == 1:
            continue
        if spelling.case is None and (only_label or not rare):
            spellings = listing(labels.take(sizes.index.to_numpy()).to_pylist())
            raise CircumflexError(
                f"The column '{cells.name}' has {spellings}, which differ only in letter case "
                f"({cells.example(cells.codes == strays.index[0])}). Give "
                f"{keyword('case', 'keep')} if they are different labels, or "
                f"{keyword('case', 'merge')} if they are one."
            )
        for at in strays.index:
            remarks.merge(cells, at, labels[usual].as_py())
        targets[strays.index] = usual
    return targets
