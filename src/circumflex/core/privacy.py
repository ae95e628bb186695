"""How many rows it takes to hide one, and hiding numbers among so many."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats

#: A label, a word or a value that fewer rows have may point to one person.
LEAST_ROWS = 5
#: The level that such labels are pooled in.
RARE = "(rare)"


def pooled_values(values: Floats) -> Floats:
    """Each value as the mean of a run of neighbouring ones that has at least `LEAST_ROWS` rows."""
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    runs, run, size = [], 0, 0
    for count in counts.tolist():
        if size >= LEAST_ROWS:
            run, size = run + 1, 0
        runs.append(run)
        size += count
    # A last run that is too short joins the one before it.
    owners = np.minimum(runs, run if size >= LEAST_ROWS else max(run - 1, 0))
    means = np.bincount(owners, distinct * counts) / np.bincount(owners, counts)
    return np.asarray(means[owners[places]], np.float64)
