"""Equal values and equal rows, by codes from 0 up that they share."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints

_CELLS_AT_ONCE = 50_000
_FEWEST_SAMPLED = 5000


def tied_rows(x: Floats, columns: Ints) -> tuple[Ints, Array]:
    """The rows that equal another in these columns, and a hash that equal ones share.

    Missing values equal each other. It is quickest with the most varied columns first, since a
    row is not looked at again once it differs from all others.
    """
    rows = np.arange(len(x) if len(columns) else 0)
    hashes = np.zeros(len(rows), np.uint64)
    for some in np.split(columns, [4, 16]):
        if len(some) and len(rows):
            hashes = hash_rows(x, rows, some, hashes)
            tied = has_equal(hashes)
            rows, hashes = rows[tied], hashes[tied]
    return rows, hashes


def hash_rows(x: Floats, rows: Ints, columns: Ints, earlier: Array) -> Array:
    """The `earlier` 64-bit hashes of these rows, with more columns mixed in."""
    odd = np.random.PCG64(0).random_raw(len(columns) + 1) | np.uint64(1)
    hashes, step = earlier * odd[-1], max(1, _CELLS_AT_ONCE // len(columns))
    hashes ^= hashes >> np.uint64(31)
    for start in range(0, len(rows), step):
        cells = x[rows[start : start + step], columns[:, None]] + 0.0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.nan
        bits = cells.view(np.uint64)
        for shift in (32, 29):
            bits ^= bits >> np.uint64(shift)
            bits *= odd[:-1, None]
        hashes[start : start + step] += bits.sum(axis=0)
    return np.asarray(hashes)


def has_equal(values: Array) -> Bools:
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(pd.Series(values).isin(repeated))


def sample_with_pairs(n_rows: int) -> Ints:
    """Random rows, in order: enough to hold some 200 pairs, were every row to have one twin."""
    size = max(_FEWEST_SAMPLED, 20 * math.isqrt(n_rows))
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def first_rows(sets: Ints) -> Ints:
    first = np.empty(sets.max() + 1, np.int64)
    first[sets[::-1]] = np.arange(len(sets))[::-1]
    return first


def codes_of(values: Array) -> Ints:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)
