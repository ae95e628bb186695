"""The terms of a MARS model: products of hinges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.core.state import require, storable

ABSENT, RISING, FALLING, STRAIGHT = 0, 1, -1, 2


class Factor(NamedTuple):
    """max(x - knot, 0) when `RISING`, max(knot - x, 0) when `FALLING`, else x - knot."""

    column: int
    shape: int
    knot: float


@storable("hinge_terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """One row per term, the intercept first, and one column per `Factor` of its product."""

    columns: Ints
    shapes: Ints
    knots: Floats

    @classmethod
    def from_factors(cls, terms: Sequence[tuple[Factor, ...]]) -> Terms:
        width, padding = max(1, *map(len, terms)), Factor(0, ABSENT, 0.0)
        table = np.array([term + (padding,) * (width - len(term)) for term in terms])
        return cls(table[..., 0].astype(np.int64), table[..., 1].astype(np.int64), table[..., 2])

    def __len__(self) -> int:
        return len(self.knots)

    def __getitem__(self, chosen: Array) -> Terms:
        return Terms(self.columns[chosen], self.shapes[chosen], self.knots[chosen])

    def evaluate(self, x: Floats) -> Floats:
        """The basis: one row for each row of `x`, and one column for each term."""
        basis = np.ones((len(x), len(self)))
        for columns, shapes, knots in zip(self.columns.T, self.shapes.T, self.knots.T, strict=True):
            factors = x.take(columns, axis=1)
            factors -= knots
            factors *= np.where(shapes == FALLING, -1.0, 1.0)
            np.maximum(factors, np.where(shapes == STRAIGHT, -np.inf, 0.0), out=factors)
            factors[:, shapes == ABSENT] = 1.0
            basis *= factors
        return basis

    def uses(self, n_columns: int) -> Bools:
        """Whether each term involves each column."""
        involved = np.zeros((len(self), n_columns), dtype=bool)
        present = self.shapes != ABSENT
        involved[np.nonzero(present)[0], self.columns[present]] = True
        return involved

    def labels(self, names: Sequence[str]) -> list[str]:
        """Each term as R's earth writes it, such as `h(age-56) * h(218-water)`."""
        return [
            " * ".join(
                _label(names[column], shape, knot)
                for column, shape, knot in zip(*term, strict=True)
                if shape != ABSENT
            )
            or "(Intercept)"
            for term in zip(self.columns, self.shapes, self.knots, strict=True)
        ]

    def check_state(self) -> None:
        require(self.knots.ndim == 2, "the knots")
        require(self.columns.shape == self.shapes.shape == self.knots.shape, "the terms' shapes")
        require(self.columns.dtype.kind == "i" and (self.columns >= 0).all(), "the terms' columns")


def _label(name: str, shape: int, knot: float) -> str:
    if shape == FALLING:
        return f"h({knot:.7g}-{name})"
    shifted = f"{name}{-knot:+.7g}" if knot else name
    if shape == RISING:
        return f"h({shifted})"
    return f"({shifted})" if knot else name
