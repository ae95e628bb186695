"""Boosted trees as checked arrays, whichever library grew them, and the kernel that reads them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.running import stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.compiled import kernel

_ROWS_AT_ONCE = 512
_TREES_AT_ONCE = 10_000
WORD = 32

#: The columns of `BoostedTrees.splits`.
SPLIT_FIELDS = range(9)
COLUMN, LEFT, RIGHT, GAP_SIDE, LARGER_SIDE, SET_START, SET_END, SEEN_START, SEEN_END = SPLIT_FIELDS


@storable("boosted_trees")
@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """Trees whose leaves add up to scores. `roots` has a row per round and a column per score.

    A root or a child is a row of `splits`, or `~i` for `leaves[i]`. A row of data goes right when
    it is above the split's cut or, where the split has a set, when its level is outside that.
    A set is a run of bits in `words`. A gap goes to `GAP_SIDE`. A level outside the set of those
    seen in training goes to `LARGER_SIDE`, which most training rows took. Side 1 is the right.
    """

    roots: Array
    splits: Array
    cuts: Floats
    leaves: Floats
    words: Array

    @classmethod
    def of(
        cls,
        roots: Array,
        columns: Array,
        children: Array,
        cuts: Array,
        leaves: Array,
        *,
        gap_sides: Array,
        child_sizes: Array,
        sets: Array | None = None,
        words: Array | None = None,
    ) -> BoostedTrees:
        """`children`, `child_sizes` and `sets` have a pair for each split."""
        splits = np.zeros((len(columns), len(SPLIT_FIELDS)), np.int32)
        splits[:, COLUMN], splits[:, [LEFT, RIGHT]] = columns, children
        splits[:, GAP_SIDE] = gap_sides
        splits[:, LARGER_SIDE] = child_sizes[:, 1] > child_sizes[:, 0]
        splits[:, [SET_START, SET_END]] = 0 if sets is None else sets
        trees = cls(
            np.ascontiguousarray(roots, np.int32),
            splits,
            np.array(cuts, np.float64),
            np.array(leaves, np.float64),
            np.array([] if words is None else words, np.uint32),
        )
        trees.check_state()
        return trees

    @classmethod
    def none(cls, n_scores: int) -> BoostedTrees:
        """The model of no rounds."""
        splits = np.empty((0, len(SPLIT_FIELDS)), np.int32)
        roots = np.empty((0, n_scores), np.int32)
        return cls(roots, splits, np.empty(0), np.empty(0), np.empty(0, np.uint32))

    @property
    def n_rounds(self) -> int:
        return len(self.roots)

    def placed(self, grew: Bools) -> BoostedTrees:
        """These trees, in order, where `grew` is true. A round that grew none adds nothing.

        `grew` is (models, rounds, scores of each), and the models' scores end up side by side.
        """
        roots = np.full(grew.shape, ~len(self.leaves), np.int32)
        roots[grew] = self.roots.ravel()
        side_by_side = np.ascontiguousarray(np.hstack(list(roots)))
        return replace(self, roots=side_by_side, leaves=np.append(self.leaves, 0.0))

    def reading_gaps_as(self, fillers: Floats) -> BoostedTrees:
        """A gap counts as its column's filler, unless that is missing too."""
        splits, values = self.splits.copy(), fillers[self.splits[:, COLUMN]]
        splits[:, GAP_SIDE] = np.where(np.isnan(values), splits[:, GAP_SIDE], values > self.cuts)
        return replace(self, splits=splits)

    def knowing_only(self, data: Dataset) -> BoostedTrees:
        """A level or a gap that these training rows lack goes the way of most rows."""
        splits, columns = self.splits.copy(), self.splits[:, COLUMN]
        gapless = count_gaps(data.x)[columns] == 0
        splits[gapless, GAP_SIDE] = splits[gapless, LARGER_SIDE]
        categories = [at for at in np.unique(columns) if data.columns[at].is_category]
        codes = _dense(data.x[:, categories]).T
        bounds = np.zeros((data.n_columns, 2), np.int64)
        bounds[categories], words = pack_sets(each[~np.isnan(each)] for each in codes)
        splits[:, [SEEN_START, SEEN_END]] = bounds[columns] + len(self.words)
        return replace(self, splits=splits, words=np.concatenate([self.words, words]))

    def scores(self, x: Any, stages: Sequence[int]) -> Floats:
        """The sums after each of these numbers of rounds: (stages, rows, scores)."""
        n_rows, n_scores = x.shape[0], self.roots.shape[1]
        used, splits = self._on_used_columns if issparse(x) else (None, self.splits)
        x = np.require(x, np.float64, ["C", "W"]) if used is None else x[:, used]
        answers = np.empty((len(stages), n_rows, n_scores))
        order, step = np.argsort(stages).tolist(), max(1, _TREES_AT_ONCE // n_scores)
        for first in range(0, n_rows, _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            block = _dense(x[rows])
            totals, done = np.zeros((len(block), n_scores)), 0
            for at in order:
                roots = self.roots[done : stages[at]]
                for start in range(0, len(roots), step):
                    stop_if_cancelled()
                    some = roots[start : start + step]
                    _add_leaves(some, splits, self.cuts, self.leaves, self.words, block, totals)
                answers[at, rows], done = totals, stages[at]
        return answers

    def check_sizes(self, n_columns: int, n_scores: int) -> None:
        require(self.splits[:, COLUMN].max(initial=-1) < n_columns, "a split's column")
        require(self.roots.shape[1] == n_scores > 0, "the number of boosted trees")

    def check_state(self) -> None:
        arrays = (self.roots, self.splits, self.cuts, self.leaves, self.words)
        forms = ((np.int32, 2), (np.int32, 2), (np.float64, 1), (np.float64, 1), (np.uint32, 1))
        for array, (dtype, ndim) in zip(arrays, forms, strict=True):
            require(array.dtype == dtype and array.ndim == ndim, "the boosted trees' arrays")
        splits, n_splits = self.splits, len(self.cuts)
        require(splits.shape == (n_splits, len(SPLIT_FIELDS)), "the boosted trees' arrays")
        children = splits[:, [LEFT, RIGHT]]
        for links in (self.roots, children):
            require(((links >= -len(self.leaves)) & (links < n_splits)).all(), "a tree's links")
        require(((children < 0) | (children > np.arange(n_splits)[:, None])).all(), "a tree's loop")
        require((splits[:, COLUMN] >= 0).all(), "a split's column")
        sides, bounds = splits[:, [GAP_SIDE, LARGER_SIDE]], splits[:, SET_START:]
        require(((sides == 0) | (sides == 1)).all(), "a split's side")
        require(((bounds >= 0) & (bounds <= len(self.words))).all(), "a split's levels")
        is_sound = np.isfinite(self.leaves).all() and not np.isnan(self.cuts).any()
        require(is_sound, "a boosted tree's values")

    @functools.cached_property
    def _on_used_columns(self) -> tuple[Ints, Array]:
        splits = self.splits.copy()
        used, splits[:, COLUMN] = np.unique(splits[:, COLUMN], return_inverse=True)
        return used, splits


def _dense(x: Any) -> Floats:
    matrix: Floats = x.toarray(order="C").astype(np.float64, copy=False) if issparse(x) else x
    return matrix


def count_gaps(x: Any) -> Ints:
    """The missing cells in each column of a dense or a CSR matrix."""
    if issparse(x):
        return np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    counts: Ints = np.isnan(x).sum(axis=0)
    return counts


def pack_sets(sets: Iterable[Any]) -> tuple[Ints, Array]:
    """Where each set of levels starts and ends, and the words that hold their bits."""
    parts = [np.empty(0, np.uint32)]
    for levels in sets:
        codes = np.asarray(levels, np.intp)
        members = np.zeros(WORD * (codes.max(initial=0) // WORD + 1), np.bool_)
        members[codes] = True
        parts.append(np.packbits(members, bitorder="little").view("<u4"))
    ends = np.cumsum([len(part) for part in parts])
    return np.column_stack([ends[:-1], ends[1:]]), np.concatenate(parts)


def double_cuts(last_left: Array) -> Floats:
    """For a library that compares in single precision: the last doubles that round to these."""
    low = np.asarray(last_left, np.float32)
    with np.errstate(over="ignore"):
        middle = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)


@kernel
def _add_leaves(
    roots: Array,
    splits: Array,
    cuts: Floats,
    leaves: Floats,
    words: Array,
    x: Floats,
    totals: Floats,
) -> None:
    """All rows descend a level at a time, so that no step waits for the one before."""
    n_rows = len(x)
    moving, places = np.empty(n_rows, np.int32), np.empty(n_rows, np.int32)
    for stage in range(roots.shape[0]):
        for score in range(roots.shape[1]):
            root = roots[stage, score]
            for i in range(n_rows):
                moving[i], places[i] = i, root
            n_moving = n_rows if root >= 0 else 0
            while n_moving:
                kept = 0
                for i in range(n_moving):
                    row = np.uint32(moving[i])
                    at = np.uint32(places[row])
                    value = x[row, np.uint32(splits[at, COLUMN])]
                    side = np.int32(value > cuts[at])
                    n_seen = splits[at, SEEN_END] - splits[at, SEEN_START]
                    if value != value:
                        side = splits[at, GAP_SIDE]
                    elif n_seen > 0:
                        code = int(value) if 0 <= value < WORD * n_seen else -1
                        word, bit = code // WORD, 1 << code % WORD
                        if code < 0 or not words[splits[at, SEEN_START] + word] & bit:
                            side = splits[at, LARGER_SIDE]
                        elif splits[at, SET_START] < splits[at, SET_END]:
                            word += splits[at, SET_START]
                            side = np.int32(word >= splits[at, SET_END] or not words[word] & bit)
                    child = splits[at, np.uint32(LEFT + side)]
                    moving[np.uint32(kept)], places[row] = row, child
                    kept += int(child >= 0)
                n_moving = kept
            for i in range(n_rows):
                totals[i, score] += leaves[np.uint32(~places[i])]
