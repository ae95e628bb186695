"""Steps that drop columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.state import require, storable
from circumflex.preprocess.base import ColumnStep, some, steadied
from circumflex.preprocess.redundancy import MANY_COLUMNS, Correlations, correlated, frequencies

FREQ_CUT = Parameter("freq_cut", 19.0, "Greatest ratio of the two commonest values", float, low=1)
UNIQUE_CUT = Parameter("unique_cut", 10.0, "Per cent of distinct values that is few", float, 0, 100)
CUTOFF = Parameter("cutoff", 0.9, "Greatest absolute correlation", float, 0, 1)


@dataclass(eq=False)
class Dropping(ColumnStep):
    """A subclass writes `unwanted` and `reason`."""

    def unwanted(self, x: Floats) -> Ints:
        """The positions in `x` of the columns to drop."""
        raise NotImplementedError

    def reason(self) -> str:
        raise NotImplementedError

    def learn(self, data: Dataset, seed: int) -> None:
        unwanted = self.unwanted(steadied(self.choose(data)))
        self.positions_ = self.positions_[unwanted]
        self.names_ = [self.names_[position] for position in unwanted.tolist()]
        if self.names_ and len(self.names_) == data.n_columns:
            raise CircumflexError(
                f"The step '{self.name}' dropped every predictor ({self.reason()}). "
                "Leave the step out, or add predictors."
            )

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        require(self.positions_.max() < data.n_columns, "a step's columns")
        return data.select(np.delete(np.arange(data.n_columns), self.positions_))

    def affine(self) -> dict[str, tuple[float, float]]:
        return {}

    def describe(self) -> str:
        return f"dropped {some(self.names_)}" + (f": {self.reason()}" if self.names_ else "")


@storable("zero_variance")
@dataclass(eq=False)
class ZeroVariance(Dropping):
    """Drops the columns with one value at most."""

    name = "zv"

    def unwanted(self, x: Floats) -> Ints:
        return np.flatnonzero(~(np.fmax.reduce(x, axis=0) > np.fmin.reduce(x, axis=0)))

    def reason(self) -> str:
        return "constant"


@storable("near_zero_variance")
@dataclass(eq=False)
class NearZeroVariance(Dropping):
    """Drops the columns that have few values, of which one is by far the commonest."""

    name = "nzv"
    options = (FREQ_CUT, UNIQUE_CUT)

    freq_cut: float = 19.0
    unique_cut: float = 10.0

    def complexity(self, option: str, value: Any) -> float:
        return float(-value if option == "unique_cut" else value)

    def unwanted(self, x: Floats) -> Ints:
        return np.flatnonzero(frequencies(x).nearly_constant(self.freq_cut, self.unique_cut))

    def reason(self) -> str:
        return "constant, or nearly so"


@storable("correlation_filter")
@dataclass(eq=False)
class CorrelationFilter(Dropping):
    """Drops columns until no two are correlated above `cutoff`."""

    name = "corr"
    options = (CUTOFF,)

    cutoff: float = 0.9

    likes_: list[str] = field(init=False, repr=False)

    def unwanted(self, x: Floats) -> Ints:
        dropped = correlated(Correlations(x), self.cutoff, exact=x.shape[1] < MANY_COLUMNS)
        self.likes_ = [self.names_[dropped[position]] for position in sorted(dropped)]
        return np.array(sorted(dropped), dtype=np.int64)

    def reason(self) -> str:
        likes = ", ".join(f"'{name}'" for name in self.likes_[:5])
        more = ", ..." if len(self.likes_) > 5 else ""
        turn = ", in turn," if len(self.likes_) > 1 else ""
        return f"correlated above {self.cutoff:g}{turn} with {likes}{more}"
