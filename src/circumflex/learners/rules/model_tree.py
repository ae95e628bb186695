"""Growing a model tree (Quinlan 1992), whose splits most reduce the standard deviation."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.choosing import take_best
from circumflex.learners.trees.frontier import (
    POSITION,
    RANK_SHIFT,
    RISK,
    TARGET,
    TIE,
    WEIGHT,
    Cuts,
    Frontier,
    sorted_keys,
)
from circumflex.learners.trees.growing import Grower, Nodes, Splits
from circumflex.learners.trees.tree import Tree

_MOST_DEPTH = 40
#: A node whose standard deviation is under this share of the root's is not split.
_LEAST_SPREAD = 0.05


class ModelTreeGrower(Grower):
    """Grows one tree after another on the same rows, which are distinct and have no gaps."""

    cut_midway = True

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        n_rows = len(self.x)
        self.min_bucket = max(3, min(round(n_rows / 100), 20), n_rows // 500)
        self.keys = sorted_keys(self.x)
        self.total_weight = self.table[:, WEIGHT].sum()

    def grow_for(self, target: Floats) -> Tree:
        self.table[:, TARGET] = target
        return self.grow(_MOST_DEPTH)[0]

    def roots(self) -> tuple[Ints, Ints, Ints]:
        return np.arange(len(self.x)), np.zeros(len(self.x), np.int64), self.keys.copy()

    def may_split(self, nodes: Nodes) -> Bools:
        weight, n_rows, risk = nodes.sizes.T
        least = _LEAST_SPREAD**2 * self.root_risk / self.total_weight
        return np.asarray((risk > least * weight) & (n_rows >= 2 * self.min_bucket))

    def split(self, frontier: Frontier, nodes: Nodes, node_of: Ints) -> Splits:
        cuts = Cuts.blank(frontier)
        _cut_by_deviation(frontier, nodes.sizes, self.min_bucket, cuts)
        chosen, gains = take_best(cuts.score, np.zeros(len(nodes.sizes)), 1)
        return self.splits_by(frontier, node_of, cuts, chosen, gains)


@kernel
def _cut_by_deviation(frontier: Frontier, sizes: Floats, min_bucket: int, cuts: Cuts) -> None:
    """Score each cut by the share of weight times standard deviation that it removes."""
    keys, starts, amounts = frontier.keys, frontier.starts, frontier.amounts
    for node in range(len(sizes)):
        start, end = starts[node], starts[node + 1]
        weight, squares = sizes[node, WEIGHT], sizes[node, RISK]
        unsplit = np.sqrt(weight * squares)
        for column in range(len(keys)):
            lowest = keys[column, start + min_bucket - 1] >> RANK_SHIFT
            weight_above = sum_above = squares_above = 0.0
            best, i = unsplit, end - 1
            while keys[column, i] >> RANK_SHIFT != lowest:
                position, rank = keys[column, i] & POSITION, keys[column, i] >> RANK_SHIFT
                w, y = amounts[position, WEIGHT], amounts[position, TARGET]
                weight_above += w
                sum_above += w * y
                squares_above += w * y * y
                if keys[column, i - 1] >> RANK_SHIFT != rank and end - i >= min_bucket:
                    # Targets are centred, so the two sides' sums differ only in sign.
                    upper = weight_above * squares_above - sum_above * sum_above
                    lower = (weight - weight_above) * (squares - squares_above)
                    left = np.sqrt(max(upper, 0.0))
                    left += np.sqrt(max(lower - sum_above * sum_above, 0.0))
                    if left < best * (1 - TIE):
                        best, cuts.place[node, column] = left, i
                i -= 1
            cuts.score[node, column] = 1 - best / unsplit
