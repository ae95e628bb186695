"""LightGBM's model text as checked arrays. Its own reader can abort the process on a bad text."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.state import require
from circumflex.learners.forest.trees import Trees

# The low bits of a split's decision type: categorical, missing goes left, kind of missing.
_MISSING_GOES_RIGHT = 0b1000
_KNOWN_DECISIONS = (0b0000, 0b0010, 0b1000, 0b1010)


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """Trees that take turns to add to each output, and each column's gain from their splits.

    `Trees` sends a missing value left. A split that sends it right is stored as its mirror
    image, on a negated copy of its column; `mirrored` lists the columns that have such a copy.
    """

    trees: Trees
    mirrored: Ints
    gains: Floats

    def with_mirrors(self, x: Floats) -> Floats:
        return np.hstack([x, -x[:, self.mirrored]]) if len(self.mirrored) else x


def read_model_text(text: str, n_columns: int, n_outputs: int) -> BoostedTrees:
    """The trees in `text`, or a refusal if a row could go astray in them."""
    require(isinstance(text, str) and "\nend of trees" in text, "the boosted trees' text")
    n_leaves = _numbers(text, "num_leaves", np.int64)
    require(len(n_leaves) and len(n_leaves) % n_outputs == 0, "the number of boosted trees")
    require(((n_leaves > 0) & (n_leaves < len(text))).all(), "the number of leaves")
    n_splits = int((n_leaves - 1).sum())
    leaves = _numbers(text, "leaf_value", np.float64, int(n_leaves.sum()))
    cuts, gains = (_numbers(text, key, np.float64, n_splits) for key in ("threshold", "split_gain"))
    columns, decisions, left, right = (
        _numbers(text, key, np.int64, n_splits)
        for key in ("split_feature", "decision_type", "left_child", "right_child")
    )
    require(((columns >= 0) & (columns < n_columns)).all(), "a split's column")
    require(np.isin(decisions, _KNOWN_DECISIONS).all(), "a split's kind")
    require(np.isfinite(leaves).all() and not np.isnan(cuts).any(), "a boosted tree's values")
    gains = np.bincount(columns, gains, n_columns).astype(np.float64)

    flip = decisions == _MISSING_GOES_RIGHT
    mirrored, copies = np.unique(columns[flip], return_inverse=True)
    columns[flip] = n_columns + copies
    with np.errstate(over="ignore"):
        cuts[flip] = np.nextafter(-cuts[flip], -np.inf)
    children = np.column_stack([np.where(flip, right, left), np.where(flip, left, right)])
    trees = _lay_out(n_leaves, children, columns, cuts, leaves, n_outputs)
    trees.check_state()
    return BoostedTrees(trees, mirrored, gains)


def _lay_out(
    n_leaves: Ints, children: Ints, columns: Ints, cuts: Floats, leaves: Floats, n_outputs: int
) -> Trees:
    """Put each root first, then the two children of each split. LightGBM calls leaf i `~i`."""
    numbers = np.arange(len(n_leaves))
    first_leaf = np.cumsum(n_leaves) - n_leaves
    first_split = first_leaf - numbers
    names = np.insert(children.ravel(), 2 * first_split, np.where(n_leaves > 1, 0, ~0))
    tree = np.repeat(numbers, 2 * n_leaves - 1)
    require(((names >= -n_leaves[tree]) & (names < n_leaves[tree] - 1)).all(), "a tree's links")
    starts = np.append(first_leaf + first_split, len(names))
    splits = names >= 0
    split = (first_split[tree] + names)[splits]
    node_columns, values = -1 - tree % n_outputs, np.empty(len(names))
    node_columns[splits], values[splits] = columns[split], cuts[split]
    values[~splits] = leaves[(first_leaf[tree] + ~names)[~splits]]
    jumps = splits * (starts[tree] + 1 + 2 * names - np.arange(len(names)))
    return Trees(starts, node_columns.astype(np.int32), jumps.astype(np.int32), values)


def _numbers(text: str, key: str, dtype: type, expected: int | None = None) -> Array:
    """The numbers on every tree's line `key=...`, end to end."""
    words = " ".join(re.findall(f"\n{key}=(.*)", text)).split()
    try:
        numbers: Array = np.array(words, dtype)
    except (ValueError, OverflowError):
        require(False, f"the boosted trees' {key}")
    require(expected in (None, len(numbers)), f"the boosted trees' {key}")
    return numbers
