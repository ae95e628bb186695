"""A split within one fit's training rows, as early stopping needs."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Dataset
from circumflex.resampling import drawing


def inner_split(data: Dataset, share: float, seed: int) -> tuple[Ints, Ints]:
    """The positions to fit on, and about a `share` to validate on; none if all are one unit.

    Groups and the copies of a bootstrap row stay on one side. With times, the latest validate.
    """
    _, first, units = np.unique(data.units, return_index=True, return_inverse=True)
    if data.time is not None:
        last = np.full(len(first), -np.inf)
        np.maximum.at(last, units, data.time)
        ends = np.unique(last)
        cut = np.quantile(last[units], 1 - share, method="lower")
        held = last > (cut if len(ends) < 2 else min(cut, ends[-2]))
    elif len(first) < 2:
        held = np.zeros(len(first), dtype=bool)
    else:
        strata = drawing.strata(data.outcome.strata(data.y)[first], drawing.QUARTILES)
        rng = drawing.generator(seed)
        held = drawing.draw_partitions(strata, None, 1 - share, 1, rng).copies[0] == 0
    return np.flatnonzero(~held[units]), np.flatnonzero(held[units])
