"""LightGBM's model text as checked arrays. Its own reader can abort the process on a bad text."""

from __future__ import annotations

import re

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.state import require
from circumflex.learners.boosting.trees import BoostedTrees

# The bits of a split's decision type. The one between the last two reads zero as missing.
_BY_LEVELS, _GAPS_GO_LEFT, _HAS_GAPS = 0b0001, 0b0010, 0b1000


def read_model_text(text: str) -> BoostedTrees:
    """The trees of one text or of several end to end, as those of a single score.

    It refuses a text in which a row could go astray.
    """
    require(isinstance(text, str) and "\nend of trees" in text, "the boosted trees' text")
    n_leaves = _numbers(text, "num_leaves", np.int32)
    require(len(n_leaves), "the number of boosted trees")
    require(((n_leaves > 0) & (n_leaves < len(text))).all(), "the number of leaves")
    n_splits = int((n_leaves - 1).sum())
    leaves, leaf_sizes = (
        _numbers(text, key, np.float64, int(n_leaves.sum())) for key in ("leaf_value", "leaf_count")
    )
    cuts = _numbers(text, "threshold", np.float64, n_splits)
    columns, decisions, split_sizes, left, right = (
        _numbers(text, key, np.int32, n_splits)
        for key in ("split_feature", "decision_type", "internal_count", "left_child", "right_child")
    )
    require(not (decisions & ~(_BY_LEVELS | _GAPS_GO_LEFT | _HAS_GAPS)).any(), "a split's kind")

    # Each tree numbers its own splits, and calls its leaf i `~i`.
    tree = np.repeat(np.arange(len(n_leaves)), n_leaves - 1)
    first_leaf = np.cumsum(n_leaves) - n_leaves
    first_split = first_leaf - np.arange(len(n_leaves))
    names, size = np.column_stack([left, right]), n_leaves[tree, None]
    require(((names >= -size) & (names < size - 1)).all(), "a tree's links")
    children = names + np.where(names < 0, -first_leaf[tree, None], first_split[tree, None])

    by_levels = (decisions & _BY_LEVELS) > 0
    sets = np.zeros((n_splits, 2), np.int64)
    words = None
    if by_levels.any():
        sets[by_levels], words = _level_sets(text, int(by_levels.sum()))
    return BoostedTrees.of(
        np.where(n_leaves > 1, first_split, ~first_leaf)[:, None],
        columns,
        children,
        cuts,
        leaves,
        gap_sides=by_levels | ((decisions & _GAPS_GO_LEFT) == 0),
        child_sizes=np.concatenate([split_sizes, leaf_sizes[::-1]])[children],
        sets=sets,
        words=words,
    )


def read_gains(text: str, n_splits: int) -> Floats:
    """The fall in loss at each split."""
    return _numbers(text, "split_gain", np.float64, n_splits)


def _level_sets(text: str, n_sets: int) -> tuple[Ints, Array]:
    """A tree lists its sets in the order of its splits, with boundaries that start again at 0."""
    steps = np.diff(_numbers(text, "cat_boundaries", np.int32))
    lengths = steps[steps > 0]
    require(len(lengths) == n_sets, "a split's levels")
    ends = np.cumsum(lengths)
    words = _numbers(text, "cat_threshold", np.uint32, int(ends[-1]))
    return np.column_stack([ends - lengths, ends]), words


def _numbers(text: str, key: str, dtype: type, expected: int | None = None) -> Array:
    """The numbers on every tree's line `key=...`, end to end."""
    words = " ".join(re.findall(f"\n{key}=(.*)", text)).split()
    try:
        numbers: Array = np.array(words, dtype)
    except (ValueError, OverflowError):
        require(False, f"the boosted trees' {key}")
    require(expected in (None, len(numbers)), f"the boosted trees' {key}")
    return numbers
