"""Columns of words: which are missing values, and which are one label spelled two ways."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from circumflex.core.arrays import Bools, Ints
from circumflex.core.errors import (
    CircumflexError,
    count,
    keyword,
    listing,
)
from circumflex.tables.column_types import level_key
from circumflex.tables.files.rows import TEXT, as_numpy, blanked
from circumflex.tables.files.spelling import Cells, Spelling, among, matching

_STRAY_SHARE = 0.1
# As many labels in a row, no two alike, are identifiers.
_MANY = 10_000
# Namibia and North America among codes, and sodium among elements.
_CODES_LIKE = {"NA": "[A-Z]{2,5}", "Na": "[A-Z][a-z]?"}

#: A column, a spelling in it, and the label that it was read as.
Merge = tuple[str, str, str]


@dataclass
class Remarks:
    """What was decided about the cells. `merges` has the lines of each."""

    notes: list[str] = field(default_factory=list)
    merges: dict[Merge, Ints] = field(default_factory=dict)
    na_columns: list[str] = field(default_factory=list)

    def merge(self, cells: Cells, at: int, label: str) -> None:
        self.merges[cells.name, cells.distinct[at].as_py(), label] = cells.lines[cells.codes == at]

    def sentences(self) -> list[str]:
        gaps = f"In {listing(self.na_columns)}, 'NA' is read as no value. If it is a label, give "
        merges = [merge_note(merge, len(lines)) for merge, lines in self.merges.items()]
        return self.notes + [f"{gaps}{keyword('labels', 'NA')}."] * bool(self.na_columns) + merges


def merge_note(merge: Merge, n_rows: int) -> str:
    name, spelled, label = merge
    return f"In the column '{name}', '{spelled}' is read as '{label}' ({count(n_rows, 'row')})."


def as_strings(texts: pa.Array) -> Any:
    """The text in pandas' own type for it."""
    return texts.to_pandas().array


def truth_kinds(cells: Cells, spelling: Spelling) -> Ints:
    """For each distinct value: 0 for false, 1 for true, 2 for a gap and 3 for any other word."""
    truths = pc.index_in(pc.ascii_lower(cells.distinct), pa.array(["false", "true"], TEXT))
    gaps = cells.blank(spelling) & ~among(cells.distinct, spelling.labels)
    return np.where(gaps, 2, as_numpy(truths.fill_null(3)))


def read_booleans(cells: Cells, spelling: Spelling) -> Any:
    """A column of TRUE and FALSE, in any letter case; None for any other."""
    if not {text.lower() for text in cells.glance(spelling)} <= {"false", "true"}:
        return None
    kinds = truth_kinds(cells, spelling)
    if kinds.min() > 1 or kinds.max() > 2:
        return None
    truths, gaps = (kinds == 1)[cells.codes], (kinds == 2)[cells.codes]
    return pd.arrays.BooleanArray(truths, gaps) if gaps.any() else truths


def read_labels(cells: Cells, spelling: Spelling, remarks: Remarks) -> Any:
    # Among identifiers and free text, letter case is no slip.
    if spelling.case is None and len(cells.texts[:_MANY].unique()) == _MANY:
        gaps = cells.gaps(spelling)
        if not cells.characters.lengths[gaps].any():
            return as_strings(cells.with_nulls(gaps))
    labels = blanked(cells.distinct, _missing(cells, spelling, remarks))
    if spelling.case != "keep":
        labels = labels.take(_usual_spellings(cells, labels, spelling, remarks))
    return as_strings(cells.texts if labels.equals(cells.distinct) else labels.take(cells.codes))


def read_known_labels(
    cells: Cells, levels: Sequence[Any], spelling: Spelling, remarks: Remarks
) -> Any:
    """The labels as a model knows them. One that it does not know stays as it is."""
    keys = [level_key(level) for level in levels]
    trimmed = {key.strip(): key for key in keys}
    folded = pd.Series(keys, [key.strip().casefold() for key in keys], dtype=object)
    folded = folded[~folded.index.duplicated(keep=False)]
    texts = pd.Series(cells.distinct.to_pylist(), dtype=object)
    labels = texts.map(trimmed).astype(object)
    blank = cells.blank(spelling) & ~among(cells.distinct, spelling.labels)
    # 3.0 is the level 3. Between codes, such as 42.1 and 042.10, the spelling counts.
    numeric = labels.isna() & ~blank
    if any(isinstance(level, str) for level in levels):
        numeric &= matching(cells.distinct, r"-?[0-9]+[.,]0+|-?(0|[1-9][0-9]*),[0-9]+")
    as_numbers = pd.to_numeric(texts[numeric].str.replace(",", "."), errors="coerce")
    labels[numeric] = as_numbers.map(level_key).map(trimmed)
    if spelling.case != "keep":
        matched = texts[labels.isna() & ~blank].str.casefold().map(folded).dropna()
        for at, label in matched.items():
            labels[at] = label
            remarks.merge(cells, at, label)
    labels = labels.where(labels.notna() | blank, texts)
    labels = labels.mask(among(cells.distinct, spelling.missing_codes))
    return as_strings(pa.array(labels, TEXT, from_pandas=True).take(cells.codes))


def _missing(cells: Cells, spelling: Spelling, remarks: Remarks) -> Bools:
    """The usual spellings of a missing value, less those that are labels here."""
    blank = cells.blank(spelling)
    missing, others = blank & ~among(cells.distinct, spelling.labels), cells.distinct.filter(~blank)
    for at in np.flatnonzero(missing).tolist() if len(others) else ():
        word = cells.distinct[at].as_py()
        if word in spelling.missing_codes:
            continue
        is_gap_elsewhere, is_in_doubt = word in spelling.missing_seen, False
        if word.lower() in ("none", "missing"):
            missing[at], is_in_doubt = False, is_gap_elsewhere
        elif word in ("-", "--"):
            missing[at] = not among(others, ("+", "++")).any()
        elif word in _CODES_LIKE and not is_gap_elsewhere:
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
        elif word == "NA" and (not is_gap_elsewhere or matching(others, "[A-Z]{2,5}").all()):
            remarks.na_columns.append(cells.name)
    return missing


def _usual_spellings(cells: Cells, labels: pa.Array, spelling: Spelling, remarks: Remarks) -> Ints:
    """For each distinct value, the position of the one that it is read as."""
    targets, present = np.arange(len(labels)), as_numpy(labels.is_valid())
    encoded = pc.utf8_lower(pc.utf8_upper(labels.filter(present))).dictionary_encode()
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
