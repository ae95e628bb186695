"""Choosing one candidate from their scores."""

import numpy as np

from circumflex.core.arrays import Floats

TOLERANCE_PERCENT = 1.5
_ROUNDING = 1e-12


def choose(merit: Floats, standard_error: Floats, simplest_first: list[int], rule: str) -> int:
    """The simplest candidate that is near enough to the best.

    `merit` is larger for better candidates, and NaN for those that cannot win.
    """

    def simplest_with(least: float) -> int:
        floor = least - _ROUNDING * abs(least) if np.isfinite(least) else least
        return next(candidate for candidate in simplest_first if merit[candidate] >= floor)

    best = simplest_with(np.nanmax(merit))
    slack = {
        "best": 0.0,
        "oneSE": standard_error[best],
        "tolerance": abs(merit[best]) * TOLERANCE_PERCENT / 100,
    }[rule]
    return simplest_with(merit[best] - slack) if 0 < slack < np.inf else best
