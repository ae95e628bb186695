"""Columns of words: which are missing values, and which are one label spelled two ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.tables.encoding import level_key
from circumflex.tables.files.spelling import Cells, Spelling

_REGIONS = frozenset(
    ("EU", "AS", "AF", "SA", "OC", "EMEA", "APAC", "LATAM", "EUR", "Europe", "Asia")
)
_TRUTHS = {"true": True, "false": False}
_STRAY_SHARE = 0.1


def read_booleans(cells: Cells, spelling: Spelling) -> Any:
    """A column of TRUE and FALSE, in any letter case; None for any other."""
    truths = cells.distinct.str.lower().map(_TRUTHS)
    if truths.isna().all() or (truths.isna() & ~cells.blank(spelling)).any():
        return None
    return truths.astype("boolean" if truths.isna().any() else bool).array[cells.codes]


def read_labels(cells: Cells, spelling: Spelling, notes: list[str]) -> Any:
    labels = cells.distinct.mask(_missing(cells, spelling, notes))
    if spelling.case != "keep":
        labels = _merged(cells, labels, spelling, notes)
    return labels.astype("str").array[cells.codes]


def read_known_labels(
    cells: Cells, levels: Sequence[Any], spelling: Spelling, notes: list[str]
) -> Any:
    """The labels as a model knows them. One that it does not know stays as it is."""
    keys = [level_key(level) for level in levels]
    trimmed = {key.strip(): key for key in keys}
    folded = pd.Series(keys, [key.strip().casefold() for key in keys], dtype=object)
    folded = folded[~folded.index.duplicated(keep=False)]
    labels, blank = cells.distinct.map(trimmed).astype(object), cells.blank(spelling)
    unknown = labels.isna() & ~blank
    as_numbers = pd.to_numeric(cells.distinct.str.replace(",", "."), errors="coerce")
    labels[unknown] = as_numbers[unknown].map(level_key).map(trimmed)
    if spelling.case != "keep":
        matched = cells.distinct[labels.isna() & ~blank].str.casefold().map(folded).dropna()
        labels[matched.index] = matched
        notes += [_merge_note(cells, at, label) for at, label in matched.items()]
    labels = labels.where(labels.notna() | blank, cells.distinct)
    return labels.mask(cells.distinct.isin(spelling.missing)).astype("str").array[cells.codes]


def _missing(cells: Cells, spelling: Spelling, notes: list[str]) -> Bools:
    """The usual spellings of a missing value, less those that the column shows to be labels."""
    missing = cells.blank(spelling).copy()
    others, counts = cells.distinct[~missing], cells.counts
    for at in np.flatnonzero(missing).tolist() if len(others) else ():
        word = cells.distinct[at]
        if word in spelling.missing:
            continue
        elsewhere = word in spelling.missing_seen
        if word.lower() in ("none", "missing"):
            missing[at] = elsewhere
        elif word in ("-", "--"):
            missing[at] = not others.isin(("+", "++")).any()
        elif word in ("NA", "Na"):
            alike = others.str.fullmatch("[A-Z]{2,5}" if word == "NA" else "[A-Z][a-z]?").all()
            common = 4 * counts[at] >= np.median(counts[others.index]) or "" in set(cells.distinct)
            is_region = word == "NA" and others.isin(_REGIONS).any()
            missing[at] = not (is_region or (alike and common and not elsewhere))
            if not missing[at]:
                notes.append(
                    f"In the column '{cells.name}', '{word}' is read as a label, like "
                    f"{listing(others[:2])}. If it means no value, give missing='{word}'."
                )
    return missing


def _merged(cells: Cells, labels: pd.Series, spelling: Spelling, notes: list[str]) -> pd.Series:
    folded = labels.dropna().str.casefold()
    counts = pd.Series(cells.counts)
    # Among identifiers and free text, letter case is no slip.
    if folded.is_unique or (spelling.case is None and counts[folded.index].max() == 1):
        return labels
    labels, only_label = labels.copy(), folded.nunique() == 1
    for _, group in folded[folded.duplicated(keep=False)].groupby(folded, sort=False):
        sizes = counts[group.index].sort_values(ascending=False, kind="stable")
        usual, strays = sizes.index[0], sizes.iloc[1:]
        rare = strays.sum() <= _STRAY_SHARE * sizes.sum() or strays.max() == 1 < sizes.iloc[0]
        if spelling.case is None and sizes.iloc[0] == 1:
            continue
        if spelling.case is None and (only_label or not rare):
            raise CircumflexError(
                f"The column '{cells.name}' has {listing(labels[sizes.index])}, which differ only "
                f"in letter case ({cells.example(labels.index == strays.index[0])}). Give "
                "case='keep' if they are different labels, or case='merge' if they are one."
            )
        notes += [_merge_note(cells, at, labels[usual]) for at in strays.index]
        labels[strays.index] = labels[usual]
    return labels


def _merge_note(cells: Cells, at: Any, label: str) -> str:
    rows = count(int((cells.codes == at).sum()), "row")
    return f"In the column '{cells.name}', '{cells.distinct[at]}' is read as '{label}' ({rows})."
