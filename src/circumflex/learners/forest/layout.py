"""The arrays that the forest's grower reads and works in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints

# Past this many rows, a node's rows lie far apart, so each row's cells are kept together
# and several columns are fetched in one visit.
_TALL_ROWS = 30_000
_TALL_FETCH = 8


class Table(NamedTuple):
    """The distinct training rows. A cell is at `row * row_step + column * column_step`."""

    values: Floats
    #: Each cell's place among its column's distinct values. Empty where cuts are random.
    ranks: Array
    n_ranks: Ints
    row_step: int
    column_step: int
    y: Floats
    n_classes: int
    #: The running total of each row's chance of being drawn, and an index into it.
    chances: Floats
    guide: Ints
    n_draws: int


class Rules(NamedTuple):
    """How each tree is grown."""

    mtry: int
    min_node_size: int
    random_cuts: bool
    #: A leaf gives its whole vote to its commonest class, rather than its class shares.
    majority_votes: bool


class Scratch(NamedTuple):
    """One thread's working memory. Tallies and bit sets are all zero between uses."""

    random_state: Array
    column_order: Array
    pending: Ints
    # A tree's rows, in two halves: a split moves a node's rows to the other half.
    rows: Array
    copies: Array
    y: Floats
    # One entry for each row of the current node.
    packed: Ints
    goes_left: Array
    ranks: Array
    values: Floats
    next_tied: Array
    # One entry, or one bit, for each rank.
    tally: Ints
    bits: Array
    used_words: Array
    bits_before: Array
    # One entry for each class.
    class_sizes: Ints
    left_sizes: Ints
    present: Array


def lay_out(x: Floats, y: Array, n_classes: int, odds: Floats, n_draws: int, ranked: bool) -> Table:
    """Prepare rows that a bootstrap draws `n_draws` times, in proportion to `odds`."""
    n_rows, n_columns = x.shape
    tall = n_rows > _TALL_ROWS
    values = x if tall else np.ascontiguousarray(x.T)
    ranks = np.empty(values.shape if ranked else 0, np.uint32)
    n_ranks = np.zeros(n_columns, np.int64)
    if ranked:
        by_column, ranks_by_column = (values.T, ranks.T) if tall else (values, ranks)
        step = max(1, 1_000_000 // n_rows)
        for first in range(0, n_columns, step):
            some = slice(first, first + step)
            ranks_by_column[some], n_ranks[some] = _rank(np.ascontiguousarray(by_column[some]))
    chances = np.cumsum(odds / odds.max())
    chances *= n_rows / chances[-1]
    chances[-1] = np.inf
    guide = np.searchsorted(chances, np.arange(n_rows), side="right")
    steps = (n_columns, 1) if tall else (1, n_rows)
    return Table(
        np.require(values.ravel(), np.float64, "W"),
        ranks.ravel(),
        n_ranks,
        steps[0],
        steps[1],
        y.astype(np.float64),
        n_classes,
        chances,
        guide,
        n_draws,
    )


def make_scratch(table: Table, rules: Rules) -> Scratch:
    n_rows = len(table.y)
    n_words = n_rows // 64 + 1
    fetched = (min(_TALL_FETCH, rules.mtry) if n_rows > _TALL_ROWS else 1, n_rows)
    return Scratch(
        random_state=np.zeros(1, np.uint64),
        column_order=np.empty(len(table.n_ranks), np.uint32),
        pending=np.empty((n_rows + 1, 3), np.int64),
        rows=np.empty(2 * n_rows, np.uint32),
        copies=np.empty(2 * n_rows, np.uint32),
        y=np.empty(2 * n_rows),
        packed=np.empty(n_rows, np.int64),
        goes_left=np.empty(n_rows, np.uint8),
        ranks=np.empty(fetched, np.uint32),
        values=np.empty(fetched),
        next_tied=np.empty(n_rows, np.uint32),
        tally=np.zeros(n_rows, np.int64),
        bits=np.zeros(n_words, np.uint64),
        used_words=np.zeros(n_words // 64 + 1, np.uint64),
        bits_before=np.empty(n_words, np.uint32),
        class_sizes=np.zeros(table.n_classes, np.int64),
        left_sizes=np.zeros(table.n_classes, np.int64),
        present=np.empty(table.n_classes, np.uint32),
    )


def _rank(columns: Floats) -> tuple[Array, Array]:
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    ascending = np.zeros(columns.shape, np.uint32)
    np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1, out=ascending[:, 1:])
    ranks = np.empty_like(ascending)
    np.put_along_axis(ranks, order, ascending, axis=1)
    return ranks, ascending[:, -1] + 1
