"""Exact interventional Shapley values of a sum of trees (Lundberg and others 2020).

A row and a background row go down a tree together. Where a split parts them, its player is needed
on one side and barred on the other. Each leaf is then a game whose values are known in closed form.
"""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.boosting import trees as layout
from circumflex.learners.boosting.trees import BoostedTrees
from circumflex.learners.compiled import kernel


def tree_contributions(
    trees: BoostedTrees, x: Floats, background: Floats, weights: Floats, players: Ints
) -> Floats:
    """(rows, players), for trees of one score. `players` says whose each column is."""
    values = np.zeros((len(x), players.max(initial=-1) + 1))
    nodes = (trees.splits, trees.cuts, trees.leaves, trees.words)
    roots, weights = trees.roots.ravel(), np.array(weights, np.float64)
    both = np.vstack([background, np.zeros(x.shape[1])])
    for row, own in zip(x, values, strict=True):
        stop_if_cancelled()
        both[-1] = row
        _add_contributions(roots, nodes, both, weights, players, own)
    return values


@kernel
def _add_contributions(
    roots: Array,
    nodes: tuple[Array, Floats, Floats, Array],
    rows: Floats,
    weights: Floats,
    players: Ints,
    values: Floats,
) -> None:
    """The last of the `rows` is explained, and the others are the background."""
    splits, cuts, leaves, words = nodes

    def child(at: int, row: int) -> int:
        """As `BoostedTrees` describes it."""
        value = rows[row, splits[at, layout.COLUMN]]
        side = int(value > cuts[at])
        n_seen = splits[at, layout.SEEN_END] - splits[at, layout.SEEN_START]
        if value != value:
            side = splits[at, layout.GAP_SIDE]
        elif n_seen > 0:
            code = int(value) if 0 <= value < layout.WORD * n_seen else -1
            word, bit = code // layout.WORD, 1 << code % layout.WORD
            if code < 0 or not words[splits[at, layout.SEEN_START] + word] & bit:
                side = splits[at, layout.LARGER_SIDE]
            elif splits[at, layout.SET_START] < splits[at, layout.SET_END]:
                word += splits[at, layout.SET_START]
                side = int(word >= splits[at, layout.SET_END] or not words[word] & bit)
        return int(splits[at, layout.LEFT + side])

    # For each player that has parted the two rows: who, whether the path follows the explained
    # row, and where the background row went.
    path, is_own = np.empty(len(values), np.int64), np.empty(len(values), np.bool_)
    turns, place = np.empty(len(values), np.int64), np.full(len(values), -1)
    for root in roots:
        for other in range(len(weights)):
            at, depth, n_own, share = int(root), 0, 0, weights[other]
            # `share` is the row's weight over the number of ways to choose `n_own` of `depth`.
            while True:
                while at >= 0:
                    player = players[splits[at, layout.COLUMN]]
                    if place[player] >= 0:
                        at = child(at, len(weights) if is_own[place[player]] else other)
                        continue
                    at, theirs = child(at, len(weights)), child(at, other)
                    if at != theirs:
                        path[depth], is_own[depth], turns[depth] = player, True, theirs
                        place[player], depth, n_own = depth, depth + 1, n_own + 1
                        share *= n_own / depth
                gain = leaves[~at] * share / max(n_own, 1)
                loss = leaves[~at] * share / max(depth - n_own, 1)
                for step in range(depth):
                    values[path[step]] += gain if is_own[step] else -loss
                while depth and not is_own[depth - 1]:
                    share *= depth / (depth - n_own)
                    depth -= 1
                    place[path[depth]] = -1
                if not depth:
                    break
                share *= (depth - n_own + 1) / n_own
                at, is_own[depth - 1], n_own = turns[depth - 1], False, n_own - 1
