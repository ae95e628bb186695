"""Codes, from 0 up, that equal values or equal rows share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats, Ints

_CELLS_AT_ONCE = 50_000


def equal_rows(x: Floats) -> Ints:
    """A code for each distinct row, by a 64-bit hash. Gaps equal each other."""
    weights = np.random.PCG64(0).random_raw(x.shape[1]) | np.uint64(1)
    hashes, step = np.empty(len(x), np.uint64), max(1, _CELLS_AT_ONCE // max(x.shape[1], 1))
    for start in range(0, len(x), step):
        cells = np.add(x[start : start + step], 0.0, order="C")  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.nan
        bits = cells.view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= weights
        bits ^= bits >> np.uint64(29)
        hashes[start : start + step] = bits @ weights
    return codes_of(hashes)


def codes_of(values: Array) -> Ints:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0], np.int64)


def crossed(one: Ints, other: Ints) -> Ints:
    """A code for each pair of codes."""
    return codes_of(one * (other.max() + 1) + other)


def ranks(values: Array) -> Floats:
    """From 0 to 1, with gaps last."""
    _, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[at] / len(values))
