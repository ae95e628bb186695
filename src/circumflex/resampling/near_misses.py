"""Whether rows are equal by chance, as told by the rows that just miss being equal.

The distinct rows are compared one column after another, from the coarsest to the finest, until
each stands alone. Those that the last columns part are the near misses. Chance makes equal rows
and near misses in a proportion that the column's values give, and copying makes equal rows only.
Since near misses are counted and not modelled, correlated columns count for less, and a column
that follows from earlier ones, which parts no rows, counts for nothing.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.resampling.equality import codes_of, has_equal, hash_rows

#: Chance may explain this share of the sets of equal rows, and all of them once in so many tables.
_MOST_BY_CHANCE, _SIGNIFICANCE = 0.2, 0.005
_NEARLY_ALL, _LONGEST_STRIDE = 0.9, 32


def beyond_chance(x: Floats, repeated: Bools, kinds: list[str], n_outcomes: int) -> Bools:
    """Which of the `repeated` among the distinct rows of `x` came up twice by no chance.

    The last `n_outcomes` columns are the outcome, whose near misses always count.
    """
    n_predictors, copy_rate = x.shape[1] - n_outcomes, repeated.mean()
    copied, vouched = repeated.copy(), repeated.copy()
    parted, expected = np.zeros(len(x), dtype=bool), 0.0
    for column, rows, hashes, is_alone in reversed(_last_steps(x, int(repeated.sum()))):
        alone, n_later = rows[is_alone], max(n_predictors - column - 1, 0)
        twins, recurs = _chance_of_a_twin(x[:, column], kinds[column], rows, hashes, is_alone)
        parted[alone], expected = True, expected + twins.sum() / 2
        copied[alone] &= twins < max(_MOST_BY_CHANCE, 2 * copy_rate)
        # Like rows favour some values, as one job's do a salary. With no later column to bear
        # them out, it takes their outcome, and values that seldom recur or rows that all do.
        own_values = (~recurs[repeated[alone]]).sum() > _NEARLY_ALL * repeated[alone].sum()
        is_borne_out = n_later or (n_outcomes and (own_values or copy_rate > _NEARLY_ALL))
        vouched[alone] = copied[alone] if is_borne_out else False
        # A last column that parts few rows may nearly follow from the others, so look further.
        if parted.sum() * (1 + n_later) >= vouched[~parted].sum():
            n_sets = int(vouched.sum())
            unlikely = n_sets and pdtrc(n_sets - 1, expected) < _SIGNIFICANCE
            if unlikely and expected <= _MOST_BY_CHANCE * n_sets:
                return copied
            break
    return np.zeros(len(x), dtype=bool)


def _last_steps(x: Floats, n_rows: int) -> list[tuple[int, Ints, Array, Bools]]:
    """The columns that leave the last `n_rows` alone. With each come the rows that agreed with
    another before it, the hash that those share, and which of them it leaves alone.
    """
    rows, hashes, steps = np.arange(len(x)), np.zeros(len(x), np.uint64), []
    column, stride = 0, min(x.shape[1] // 2, _LONGEST_STRIDE) or 1
    while column < x.shape[1] and len(rows):
        longer = hash_rows(x, rows, np.arange(column, min(column + stride, x.shape[1])), hashes)
        tied = has_equal(longer)
        if stride > 1 and tied.sum() < n_rows:
            stride //= 2
            continue
        if tied.sum() < min(n_rows, len(rows)):
            steps.append((column, rows, hashes, ~tied))
        rows, hashes, column = rows[tied], longer[tied], column + stride
    return steps


def _chance_of_a_twin(
    column: Floats, kind: str, rows: Ints, hashes: Array, is_alone: Bools
) -> tuple[Floats, Bools]:
    """For each row that is left alone, how many others would agree with it here by chance, and
    whether any other row has its value.

    Those that agreed so far may have its value as often as any row does, or as often as they
    have the next value up or down. The values of an "opaque" column are no evidence.
    """
    values, counts = np.unique(column, return_counts=True)
    places, sets = np.searchsorted(values, column[rows]), codes_of(hashes)
    share = (counts[places[is_alone]] - 1) / len(column)
    twins = np.minimum((np.bincount(sets)[sets[is_alone]] - 1) * share, 1) / (1 - share)
    if kind == "opaque":
        twins = np.maximum(twins, 1)
    elif kind != "text":
        cells = sets * (len(values) + 1) + places
        beside = pd.Series((cells[is_alone] + [[-1], [1]]).ravel()).isin(cells)
        twins = np.maximum(
            twins, beside.to_numpy().reshape(2, -1).mean(axis=0) * _grid_filled(values)
        )
    return twins, share > 0


def _grid_filled(values: Floats) -> float:
    """The share of their grid that sorted values fill: 0 if they were not rounded to one."""
    distances = np.sort(np.diff(values[np.isfinite(values)]))
    if len(distances) < 10:
        return 1.0
    return float(distances[0] / np.median(distances)) if distances[2] < 1.1 * distances[0] else 0.0
