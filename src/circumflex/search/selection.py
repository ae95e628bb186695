"""Choosing one candidate from their scores."""

import numpy as np

from circumflex.core.arrays import Floats

TOLERANCE_PERCENT = 1.5
_ROUNDING = 1e-12


def choose(oriented: Floats, standard_error: Floats, simplest_first: list[int], rule: str) -> int:
    """The simplest candidate that is near enough to the best.

    `oriented` is larger for better candidates, and NaN for those that cannot win.
    """

    def simplest_with(least: float) -> int:
        floor = least - _ROUNDING * abs(least) if np.isfinite(least) else least
        return next(candidate for candidate in simplest_first if oriented[candidate] >= floor)

    best = simplest_with(np.nanmax(oriented))
    slack = {
        "best": 0.0,
        "oneSE": standard_error[best],
        "tolerance": abs(oriented[best]) * TOLERANCE_PERCENT / 100,
    }[rule]
    return simplest_with(oriented[best] - slack) if 0 < slack < np.inf else best
