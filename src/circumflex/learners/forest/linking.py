"""A forest in the layout of boosted trees, whose Shapley values have a kernel."""

import numpy as np

from circumflex.learners.boosting.trees import BoostedTrees
from circumflex.learners.forest.trees import Trees


def as_linked(trees: Trees) -> BoostedTrees:
    """For trees of one output, on rows without gaps."""
    is_split = trees.columns >= 0
    links = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split, dtype=np.int64))
    splits = np.flatnonzero(is_split)
    children = links[(splits + trees.jumps[splits])[:, None] + np.arange(2)]
    return BoostedTrees.of(
        links[trees.starts[:-1], None],
        trees.columns[splits],
        children,
        trees.values[splits],
        trees.values[~is_split],
        gap_sides=np.zeros(len(splits), np.int32),
        child_sizes=np.zeros_like(children),
    )
