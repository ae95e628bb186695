"""Many trees that grow side by side, so that each depth costs one call of each kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, replace

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.state import storable
from circumflex.learners.compiled import kernel
from circumflex.learners.trees.frontier import POSITION
from circumflex.learners.trees.routing import descend
from circumflex.learners.trees.tree import Tree


@storable("grove")
class Grove(Tree):
    """Several trees in the arrays of one. Their roots come first, then all their children."""

    @classmethod
    def of(cls, grown: Tree) -> Grove:
        """What a `Grower` with several roots has grown."""
        return cls(*(getattr(grown, field.name) for field in fields(Tree)))

    @property
    def n_roots(self) -> int:
        return len(self) - 2 * int(self.is_split.sum())

    def tree(self, root: int, splits: Bools) -> Tree:
        """The tree of one root. `splits` marks the nodes that stay split, which are all its own."""
        return replace(self, strength=splits.astype(np.float64)).pruned(0.0, root)[0]

    def leaves(self, x: Floats) -> Iterator[Ints]:
        """For each tree, the node at which each row ends."""
        rules, unpruned = self.rules, np.array([-np.inf])
        for root in range(self.n_roots):
            yield descend(x, rules, self.child, self.weight, self.strength, unpruned, root)[0]


def grove_keys(keys: Ints, positions: Ints) -> Ints:
    """The keys of several roots, from those of one that holds every row.

    `positions[root, row]` counts up through the rows that each root holds, and is -1 elsewhere.
    """
    spread = np.empty((len(keys), positions.max() + 1), np.int64)
    _spread_keys(keys, positions, spread)
    return spread


@kernel
def _spread_keys(keys: Ints, positions: Ints, spread: Ints) -> None:
    for column in range(len(keys)):
        filled = 0
        for root in range(len(positions)):
            for key in keys[column]:
                # A key that is not wanted is overwritten, which is quicker than a branch.
                if filled < spread.shape[1]:
                    position = positions[root, key & POSITION]
                    spread[column, filled] = key & ~POSITION | position
                    filled += position >= 0
