"""Codes, from 0 up, that equal values or equal rows share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints

_CELLS_AT_ONCE = 50_000


def equal_rows(x: Floats) -> Ints:
    """A code for each distinct row, by a 64-bit hash. Gaps equal each other."""
    return codes_of(_hashes(x))


def tied_rows(x: Floats) -> bool:
    """Whether any two rows are equal."""
    hashes = np.sort(_hashes(x))
    return bool((hashes[1:] == hashes[:-1]).any())


def split_by(sets: Ints, x: Floats) -> Ints:
    """The `sets`, parted where their rows differ in `x`. Rows with no equal are not looked at."""
    tied, first = np.flatnonzero(others(sets)), np.arange(len(sets))
    if len(tied):
        parts = crossed(sets[tied], equal_rows(x[tied]))
        first[tied] = tied[first_rows(parts)[parts]]
    return np.asarray((first == np.arange(len(sets))).cumsum()[first] - 1)


def others(codes: Ints) -> Ints:
    """How many other rows have each row's code."""
    return (np.bincount(codes) - 1)[codes]


def first_rows(sets: Ints) -> Ints:
    first = np.empty(sets.max() + 1, np.int64)
    first[sets[::-1]] = np.arange(len(sets))[::-1]
    return first


def _hashes(x: Floats) -> Array:
    weights = np.random.PCG64(0).random_raw(x.shape[1]) | np.uint64(1)
    hashes, step = np.empty(len(x), np.uint64), max(1, _CELLS_AT_ONCE // max(x.shape[1], 1))
    for start in range(0, len(x), step):
        cells = x[start : start + step] + 0.0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.nan
        bits = cells.view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= weights
        bits ^= bits >> np.uint64(29)
        bits *= weights
        hashes[start : start + step] = bits.sum(axis=1)
    return hashes


def codes_of(values: Array) -> Ints:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)


def crossed(one: Ints, other: Ints) -> Ints:
    """A code for each pair of codes."""
    return codes_of(one * (other.max() + 1) + other)


def ranks(values: Array) -> Floats:
    """From 0 to 1, with gaps last."""
    return ranks_of_levels(np.unique(values, return_inverse=True)[1])


def ranks_of_levels(levels: Ints) -> Floats:
    """The same for codes from 0 up, which need no sorting."""
    counts = np.bincount(levels)
    return np.asarray(((counts.cumsum() - counts / 2) / len(levels))[levels])
