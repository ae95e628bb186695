"""Steps that shift and stretch columns, or rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.method import Parameter
from circumflex.core.state import storable
from circumflex.preprocess.base import ColumnStep, account, deviations, means, some, steadied


@dataclass(eq=False)
class Shifting(ColumnStep):
    """A step after which rounding could no longer be told from a small spread."""

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        x = steadied(data.x)
        return super().fit_transform(data if x is data.x else data.with_x(x), seed)


@storable("center")
@dataclass(eq=False)
class Center(Shifting):
    """Subtracts each column's mean."""

    name = "center"

    means_: Floats = field(init=False, repr=False)

    def learn(self, data: Dataset, seed: int) -> None:
        self.means_ = means(self.choose(data))

    def transform(self, data: Dataset) -> Dataset:
        return self.rewrite(data, self.values(data) - self.means_)

    def affine(self) -> dict[str, tuple[float, float]]:
        return {name: (1.0, -mean) for name, mean in zip(self.names_, self.means_, strict=True)}

    def describe(self) -> str:
        return f"centered {some(self.names_)}"


@storable("scale")
@dataclass(eq=False)
class Scale(ColumnStep):
    """Divides each column by its standard deviation."""

    name = "scale"

    deviations_: Floats = field(init=False, repr=False)

    def learn(self, data: Dataset, seed: int) -> None:
        self.deviations_ = deviations(self.choose(data))

    def transform(self, data: Dataset) -> Dataset:
        divisors = np.where(self.deviations_ > 0, self.deviations_, 1.0)
        return self.rewrite(data, self.values(data) / divisors)

    def affine(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.names_, self.deviations_, strict=True)
        return {name: (1 / (deviation or 1.0), 0.0) for name, deviation in pairs}

    def describe(self) -> str:
        varies = self.deviations_ > 0
        done = f"scaled {some(self.names_where(varies))}"
        return account(done, {"constant": self.names_where(~varies)})


@storable("range")
@dataclass(eq=False)
class Range(Shifting):
    """Maps each column's least and greatest training values to `lower` and `upper`."""

    name = "range"
    options = (
        Parameter("lower", 0.0, "Where the least value goes", float),
        Parameter("upper", 1.0, "Where the greatest value goes", float),
    )

    lower: float = 0.0
    upper: float = 1.0

    least_: Floats = field(init=False, repr=False)
    widths_: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.lower >= self.upper:
            raise CircumflexError(
                f"The bounds of 'range' must ascend, but are {self.lower:g} and {self.upper:g}."
            )

    def learn(self, data: Dataset, seed: int) -> None:
        x = self.choose(data)
        self.least_ = np.nan_to_num(np.fmin.reduce(x, axis=0))
        self.widths_ = np.nan_to_num(np.fmax.reduce(x, axis=0)) - self.least_

    def transform(self, data: Dataset) -> Dataset:
        shares = (self.values(data) - self.least_) / np.where(self.widths_ > 0, self.widths_, 1.0)
        return self.rewrite(data, self.lower + shares * (self.upper - self.lower))

    def affine(self) -> dict[str, tuple[float, float]]:
        factors = (self.upper - self.lower) / np.where(self.widths_ > 0, self.widths_, 1.0)
        pairs = zip(factors, self.lower - factors * self.least_, strict=True)
        return dict(zip(self.names_, pairs, strict=True))

    def describe(self) -> str:
        varies = self.widths_ > 0
        done = f"rescaled {some(self.names_where(varies))} to [{self.lower:g}, {self.upper:g}]"
        constant = self.names_where(~varies)
        return done + (f"; moved {some(constant)} to {self.lower:g} (constant)" if constant else "")


@storable("spatial_sign")
@dataclass(eq=False)
class SpatialSign(ColumnStep):
    """Divides each row by its length, which tames outliers. A row of zeros stays."""

    name = "spatialSign"
    needs = ("center", "scale")
    spreads_gaps = True

    def learn(self, data: Dataset, seed: int) -> None:
        self.choose(data)

    def transform(self, data: Dataset) -> Dataset:
        x = self.values(data)
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = np.sqrt((x * x).sum(axis=1, keepdims=True))
            return self.rewrite(data, x / np.where(lengths == 0, 1.0, lengths))

    def describe(self) -> str:
        return f"put the rows of {some(self.names_)} on the unit sphere"
