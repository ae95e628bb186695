"""Narrowing a search for the nearest rows to a few, among which exact distances then decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints

#: For some queries, which of them and which point each pair is, in order of query.
Pairs = tuple[Ints, Ints]

_BLOCK_CELLS = 2_000_000
_TREE_BLOCK_CELLS = 200_000
# A query with ties asks the tree once more, for this many times the points.
_WIDER = 6
# Below these, measuring every pair costs less than preparing to avoid it.
_LEAST_QUERIES, _LEAST_QUERIES_FOR_TREE, _LEAST_POINTS_PER_NEIGHBOUR = 32, 256, 100
_LEAST_POINTS, _POINTS_PER_CORNER = 1000, 150


def least_cells(distances: Array, k: int, reach: Callable[[Array], Array]) -> Pairs:
    """The rows and columns of the cells up to `reach` of a bound on each row's `k`-th least.

    Column `j` is in the group `j % n_groups`. Each group's least is a different cell, so the `k`-th
    of those is a bound, and only the groups under it need a second look.
    """
    n_rows, width = distances.shape
    n_groups = min(width, max(4 * k, math.isqrt(2 * k * width)))
    depth, left_over = divmod(width, n_groups)
    least = distances[:, : depth * n_groups].reshape(n_rows, depth, n_groups).min(axis=1)
    np.minimum(least[:, :left_over], distances[:, depth * n_groups :], out=least[:, :left_over])
    kth = min(k, width) - 1
    bounds = reach(np.partition(least, kth, axis=1)[:, kth])
    rows, groups = np.divmod(np.flatnonzero(least <= bounds[:, None]), n_groups)
    columns = groups[:, None] + n_groups * np.arange(depth + 1)
    cells = distances.take(columns + (rows * width)[:, None], mode="clip")
    near = np.flatnonzero((cells <= bounds[rows, None]) & (columns < width))
    return rows[near // (depth + 1)], columns.take(near)


def shortlists(
    points: Floats, queries: Floats, k: int, tolerance: float
) -> Iterator[tuple[int, int, Pairs]]:
    """Runs of queries, as first and stop, with pairs that hold each one's `k` nearest points.

    Those within a share `tolerance` of the last one's squared distance are held too. Queries are
    counted from the run's first. One with no pair must be measured against every point. Where
    that is quickest for all of them, there is no run.
    """
    n_points, n_columns = points.shape
    worthwhile = n_points >= max(_LEAST_POINTS, _LEAST_POINTS_PER_NEIGHBOUR * k)
    # Past this size, squares could overflow.
    if not (worthwhile and len(queries) >= _LEAST_QUERIES and n_columns and _size(points) < 1e100):
        return
    # A tree rules out little until there are many points for each corner of the space.
    by_tree = n_columns <= math.log2(n_points / _POINTS_PER_CORNER)
    if by_tree and len(queries) >= _LEAST_QUERIES_FOR_TREE:
        search, step = _by_tree(points, k, tolerance), _TREE_BLOCK_CELLS // k + 1
    else:
        search, step = _by_products(points, k, tolerance), max(_BLOCK_CELLS // n_points, 16)
    for first in range(0, len(queries), step):
        some = queries[first : first + step]
        yield first, first + len(some), search(some)


def _size(values: Floats) -> float:
    return float(max(values.max(), -values.min()))


def _by_tree(points: Floats, k: int, tolerance: float) -> Callable[[Floats], Pairs]:
    from scipy.spatial import KDTree

    tree = KDTree(points, leafsize=16, balanced_tree=False)

    def search(queries: Floats) -> Pairs:
        asked = np.flatnonzero((np.abs(queries) < 1e100).all(axis=1))
        query_of, listed = [asked[:0]], [asked[:0]]
        for width in (k + 1, _WIDER * (k + 1)):
            distances, found = tree.query(queries[asked], width)
            near = distances <= distances[:, k - 1, None] * (1 + tolerance)
            # If the last point is tied with the k-th, more may be.
            clear = ~near[:, -1]
            near &= clear[:, None]
            query_of.append(asked.repeat(near.sum(axis=1)))
            listed.append(found[near])
            asked = asked[~clear]
        order = np.argsort(np.concatenate(query_of), kind="stable")
        return np.concatenate(query_of)[order], np.concatenate(listed)[order]

    return search


def _by_products(points: Floats, k: int, tolerance: float) -> Callable[[Floats], Pairs]:
    """Squared distances by one matrix product, in single precision, with room for its error.

    That error is under `error` times the two squared lengths. A point's own share is taken off
    its distances, so that a far point blurs no other. A near point's length is bounded by the
    query's and their distance.
    """
    centre = points.mean(axis=0)
    unit = _size(points - centre) or 1.0
    error = 4 * (points.shape[1] + 4) * 2.0**-24
    scaled = (points - centre) / unit
    squares = np.einsum("ij,ij->i", scaled, scaled)
    right = np.vstack([-2 * scaled.T, (1 - error) * squares]).astype(np.float32)
    growth = (1 + 2 * tolerance) / max(1 - 4 * error, 1e-9)

    def search(queries: Floats) -> Pairs:
        asked = np.flatnonzero((np.abs(queries - centre) < 1e12 * unit).all(axis=1))
        own = (queries[asked] - centre) / unit
        lengths = np.einsum("ij,ij->i", own, own)
        left = np.column_stack([own, np.ones(len(own))]).astype(np.float32)

        def reach(kth: Array) -> Array:
            farthest = (kth + (1 + 5 * error) * lengths) * growth
            return np.asarray(farthest - (1 - error) * lengths + 1e-30)

        rows, found = least_cells(left @ right, k, reach)
        return asked[rows], found

    return search
