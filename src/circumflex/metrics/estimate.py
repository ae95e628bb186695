"""A value with its standard error."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from circumflex.core.errors import CircumflexError


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error, which has `freedom` degrees of freedom."""

    value: float
    error: float
    freedom: float

    def interval(
        self, level: float, least: float = -math.inf, most: float = math.inf
    ) -> tuple[float, float]:
        """Cut to the range from `least` to `most`. NaN where the error is unknown."""
        from scipy.special import stdtrit

        reach = stdtrit(self.freedom, (1 + level) / 2) * self.error
        low, high = np.clip([self.value - reach, self.value + reach], least, most).tolist()
        return low, high

    @property
    def statistic(self) -> float:
        if self.error == 0:
            return math.copysign(math.inf, self.value) if self.value else 0.0
        return self.value / self.error

    @property
    def p_value(self) -> float:
        """Of the two-sided test that the true value is zero."""
        from scipy.special import stdtr

        return float(2 * stdtr(self.freedom, -abs(self.statistic)))


def read_level(level: Any) -> float:
    """The confidence level that a user gave."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise CircumflexError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)
