"""Many trees in four arrays, and the kernel that sends rows down them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel

_VISITS_PER_CALL = 5_000_000
_CHECKED_AT_ONCE = 1 << 20
_NO_ROWS = np.zeros((0, 0), dtype=np.bool_)


@storable("tree_ensemble")
@dataclass(frozen=True, eq=False)
class Trees:
    """Tree `t` has its root at `starts[t]`, and ends before `starts[t + 1]`.

    A node whose column is not negative is a split: its left child is `jump` nodes further on,
    and rows above its value go to the node after that. Any other node is a leaf, which adds
    its value to output `-1 - column`, and continues `jump` nodes further on unless that is 0.
    """

    starts: Ints
    columns: Array
    jumps: Array
    values: Floats

    def __len__(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def join(cls, parts: list[Trees]) -> Trees:
        """All the trees of `parts`, which is emptied on the way so that none is held twice."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        end = starts[-1]
        joined = cls(starts, np.empty(end, np.int32), np.empty(end, np.int32), np.empty(end))
        while parts:
            part = parts.pop()
            place = slice(end - len(part.values), end)
            joined.columns[place], joined.jumps[place] = part.columns, part.jumps
            joined.values[place], end = part.values, place.start
        return joined

    def add_leaves(
        self, x: Floats, totals: Floats, first: int, stop: int, skip: Bools = _NO_ROWS
    ) -> None:
        """Add what trees `first` to `stop` say to `totals`, except where `skip[tree, row]`."""
        x = np.require(x, np.float64, ["C", "W"])
        # A block of rows visits every tree in turn. Rows should stay in the cache unless a
        # tree is too large to, and then the more rows share each fetch of it, the better.
        block = max(256, 16_384 // x.shape[1], len(self.values) // max(len(self), 1) // 4)
        step = max(1, _VISITS_PER_CALL // block)
        nodes = (self.columns, self.jumps, self.values)
        for row in range(0, len(x), block):
            for tree in range(first, stop, step):
                stop_if_cancelled()
                trees = (tree, min(tree + step, stop))
                rows = (row, min(row + block, len(x)))
                _add_leaves(self.starts, nodes, trees, x, rows, skip, totals)

    def each_answer(self, x: Floats) -> Floats:
        """(trees, rows), for trees with one output."""
        answers = np.zeros((len(self), len(x), 1))
        for tree in range(len(self)):
            self.add_leaves(x, answers[tree], tree, tree + 1)
        return answers[:, :, 0]

    def check_sizes(self, n_columns: int, n_outputs: int) -> None:
        require(-n_outputs <= self.columns.min() and self.columns.max() < n_columns, "a column")

    def check_state(self) -> None:
        arrays = (self.starts, self.columns, self.jumps, self.values)
        for array, dtype in zip(arrays, (np.int64, np.int32, np.int32, np.float64), strict=True):
            is_array = isinstance(array, np.ndarray)
            require(is_array and array.dtype == dtype and array.ndim == 1, "the trees' arrays")
        n_nodes = len(self.values)
        require(len(self.columns) == len(self.jumps) == n_nodes, "the trees' arrays")
        require(len(self) > 0 and self.starts[0] == 0 and self.starts[-1] == n_nodes, "the roots")
        require((self.starts[1:] > self.starts[:-1]).all(), "the roots")
        for first in range(0, n_nodes, _CHECKED_AT_ONCE):
            at = np.arange(first, min(first + _CHECKED_AT_ONCE, n_nodes))
            splits, jumps = self.columns[at] >= 0, self.jumps[at]
            ends = self.starts[np.searchsorted(self.starts, at, side="right")]
            require(((jumps >= splits) & (at + jumps + splits < ends)).all(), "a tree's links")


@kernel
def _add_leaves(
    starts: Ints,
    nodes: tuple[Array, Array, Floats],
    trees: tuple[int, int],
    x: Floats,
    rows: tuple[int, int],
    skip: Bools,
    totals: Floats,
) -> None:
    """All rows descend a level at a time, so that no step waits for another or branches."""
    first_row, n_rows = rows[0], rows[1] - rows[0]
    x, totals = x[first_row:], totals[first_row:]
    moving, places = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    chosen = np.empty(n_rows, np.uint32)
    for tree in range(trees[0], trees[1]):
        root = starts[tree]
        columns, jumps, values = nodes[0][root:], nodes[1][root:], nodes[2][root:]
        n_chosen = 0
        for i in range(n_rows):
            chosen[n_chosen], moving[n_chosen], places[i] = i, i, 0
            n_chosen += len(skip) == 0 or not skip[tree, first_row + i]
        n_moving = n_chosen if columns[0] >= 0 else 0
        while n_moving:
            kept = np.uint64(0)
            for i in range(n_moving):
                row = moving[i]
                at = places[row]
                at = np.uint32(at + jumps[at] + (x[row, np.uint32(columns[at])] > values[at]))
                moving[kept], places[row] = row, at
                kept += np.uint64(columns[at] >= 0)
            n_moving = int(np.int64(kept))
        for i in range(n_chosen):
            row = chosen[i]
            at = places[row]
            totals[row, np.uint32(-1 - columns[at])] += values[at]
            while jumps[at] and columns[at + jumps[at]] < 0:
                at = np.uint32(at + jumps[at])
                totals[row, np.uint32(-1 - columns[at])] += values[at]
