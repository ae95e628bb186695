"""Copies of a row, which must stay on one side of a split.

Equal rows are copies only where chance cannot explain them. Independent rows of a discrete table
are often equal, and holding those out together would test on patterns that the model, unlike the
shipped one, has never met. So all evidence comes from fine-grained columns.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.resampling.coincidence import beyond_chance, follow_from, stand_out_in
from circumflex.resampling.equality import codes_of, equal_rows, split_by, tied_rows

_GLANCE = 1000
#: The distinct values that make a column fine-grained.
_FEWEST_WHOLE_NUMBERS, _FEWEST_FRACTIONS = 20, 12
#: Equal predictors with unequal outcomes are replicates up to this many, and then a lookup table.
_MOST_REPLICATES = 3
_MOST_DISAGREEMENT = 0.1
#: Rows that differ anywhere need this much more evidence.
_DOUBT = 30.0


def find_copies(data: Dataset) -> Ints | None:
    """A code from 0 up for each row, which its copies share; None if no row has a copy.

    `data.y` may be empty.
    """
    x, kinds = _sparse_summary(data) if data.is_sparse else (data.x, _kinds(data))
    measured, worded = (kinds != "category") & (kinds != "boolean"), kinds == "text"
    y = data.y.reshape(len(data), -1).astype(np.float64) if len(data.y) else np.empty((len(x), 0))
    fine, fine_y = measured & _are_fine(x), y[:, _are_fine(y) & (data.y.dtype.kind == "f")]
    named = _identifiers(x, kinds)
    fine &= ~named
    if named.all() or not (fine.any() or fine_y.size):
        return None
    if not tied_rows(x[:, np.flatnonzero(fine)[:3]] if fine.any() else fine_y):
        return None
    tries = _tries(x[:, fine], worded[fine], x[:, ~fine & ~named], y, fine_y)
    for sets, copied in tries:
        if np.bincount(sets[copied]).max(initial=0) > 1:
            return split_by(sets, np.where(copied, -1.0, np.arange(len(sets)))[:, None])
    return None


def _tries(
    fine: Floats, worded: Bools, coarse: Floats, y: Floats, fine_y: Floats
) -> Iterator[tuple[Ints, Bools]]:
    """Sets of equal rows, and the rows for which that is no chance. The widest sets come first."""
    same_fine = equal_rows(fine)
    if _no_ties(same_fine):
        return
    same = split_by(same_fine, coarse)
    same_in_all, measured = split_by(same, y), np.hstack([fine, fine_y])
    if follow_from(same_in_all if fine_y.size else same, measured, coarse):
        return
    by_chance = 1 - np.square(np.bincount(equal_rows(y)) / len(y)).sum()

    def agree(sets: Ints, parted_by_outcome: Ints) -> bool:
        """Whether equal rows differ in outcome far less often than any two rows do."""
        n_differing = parted_by_outcome.max() - sets.max()
        return bool(n_differing <= _MOST_DISAGREEMENT * by_chance * (np.bincount(sets) > 1).sum())

    # Rows may differ in a coarse column, such as their source, if the outcome vouches for them.
    differ = fine.size and y.size and same.max() > same_fine.max()
    if differ and agree(same_fine, split_by(same_fine, y)):
        yield same_fine, beyond_chance(same_fine, measured, coarse[:, :0], _DOUBT)
    if fine.size and agree(same, same_in_all):
        yield same, beyond_chance(same, measured, coarse)
        if y.size:
            yield same, stand_out_in(fine, worded, same_in_all, y[:, 0])
    elif fine.size and _mean_size(same) <= _MOST_REPLICATES:
        yield same, beyond_chance(same, fine, coarse, _DOUBT)
    if fine_y.size and same_in_all.max() > same.max():
        yield same_in_all, beyond_chance(same_in_all, measured, coarse)
        yield same_in_all, stand_out_in(fine_y, np.zeros(fine_y.shape[1], bool), same_in_all, same)


def merge_units(groups: Ints, copies: Ints) -> Ints:
    """The smallest units that split neither a group nor a row's copies."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n_groups = int(groups.max()) + 1
    n_nodes = n_groups + int(copies.max()) + 1
    links = coo_array((np.ones(len(groups)), (groups, copies + n_groups)), (n_nodes, n_nodes))
    return codes_of(connected_components(links, directed=False)[1][groups])


def count_copies(copies: Ints | None) -> int:
    """How many rows repeat an earlier one."""
    return 0 if copies is None else len(copies) - int(copies.max()) - 1


def spell_copies(n_copies: int) -> str:
    return f"{count(n_copies, 'row')} {'is a copy' if n_copies == 1 else 'are copies'} of another"


def _kinds(data: Dataset) -> Array:
    return np.array([column.kind for column in data.columns], dtype=str)


def _sparse_summary(data: Dataset) -> tuple[Floats, Array]:
    """Each row's first, middle and last entry, and a number that stands for all of it."""
    matrix, rng = data.x, np.random.default_rng(0)
    edges = matrix.indptr  # type: ignore[attr-defined]
    starts, sizes = edges[:-1], np.diff(edges)
    entries = np.append(data.stored, 0.0)
    picks = [np.where(sizes > 0, starts + (sizes - 1) * k // 2, -1) for k in range(3)]
    x = np.column_stack([*(entries[at] for at in picks), matrix @ rng.normal(size=data.n_columns)])
    return x, np.array(["number", "number", "number", "category"])


def _are_fine(x: Floats) -> Bools:
    rows = np.random.default_rng(0).integers(len(x), size=_GLANCE) if len(x) > _GLANCE else None
    glance = np.sort(x if rows is None else x[rows], axis=0)
    n_distinct = (glance[1:] > glance[:-1]).sum(axis=0) + 1
    fractions = (glance > np.floor(glance)).any(axis=0)
    return np.asarray(n_distinct >= np.where(fractions, _FEWEST_FRACTIONS, _FEWEST_WHOLE_NUMBERS))


def _identifiers(x: Floats, kinds: Array) -> Bools:
    """Whole numbers, labels and times that differ in every row, and so in a row's copies."""
    top = x[:_GLANCE]
    whole = ((top == np.floor(top)) & np.isfinite(top)).all(axis=0)
    found: Bools = (kinds == "date") | ((kinds != "text") & whole)
    with np.errstate(invalid="ignore"):
        found[found] = (np.diff(np.sort(top[:, found], axis=0), axis=0) > 0).all(axis=0)
    for position in np.flatnonzero(found):
        found[position] = len(x) <= _GLANCE or not tied_rows(x[:, [position]])
    return found


def _no_ties(sets: Ints) -> bool:
    return count_copies(sets) == 0


def _mean_size(sets: Ints) -> float:
    sizes = np.bincount(sets)[sets]
    return float(sizes[sizes > 1].mean()) if (sizes > 1).any() else np.inf
