"""Thin plate regression splines of one variable (Wood 2003)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import require, storable

# The kernel's eigenvalues fall with the fourth power of their rank, so few sweeps find the first.
_SPARE_VECTORS, _SWEEPS = 12, 3
_ROUNDING = 1e-12


@storable("cubic_splines")
@dataclass(frozen=True, eq=False)
class Splines:
    """Natural cubic splines: for each column of `heights`, the sum of height * |x - knot|**3.

    `knots` are sorted, and measured from `centre` in units of `reach`.
    """

    centre: float
    reach: float
    knots: Floats
    heights: Floats

    def at(self, x: Floats) -> Floats:
        """(rows, splines). Beyond the knots each is a straight line."""
        places = (x - self.centre) / self.reach
        inside = np.clip(places, self.knots[0], self.knots[-1])
        end_slopes = 3 * np.square(self.knots) @ self.heights
        beyond = np.abs(places - inside)[:, None] * end_slopes
        return np.asarray(_cubic_sums(inside, self.knots, self.heights) + beyond)

    @property
    def places(self) -> Floats:
        """The knots in the column's own units."""
        return self.knots * self.reach + self.centre

    def combined(self, coefficients: Floats) -> Splines:
        return replace(self, heights=self.heights @ coefficients[:, None])

    def check_state(self) -> None:
        require(self.knots.ndim == 1 and len(self.knots), "a spline's knots")
        require(self.heights.shape == (len(self.knots), 1), "a spline's heights")


def wiggly_basis(values: Floats, dimension: int, max_knots: int) -> Splines:
    """The bends of a spline on sorted, distinct `values`, without its constant and its line.

    The roughness of a combination is the sum of its squared coefficients.
    """
    if len(values) > max_knots:
        values = values[np.linspace(0, len(values) - 1, max_knots).round().astype(int)]
    centre, reach = float(np.median(values)), float(np.ptp(values))
    knots = (values - centre) / reach
    sizes, vectors = _leading_eigenvectors(knots, dimension)
    # Heights that sum to zero against a constant and a line make the spline a natural one.
    lines = vectors.T @ np.column_stack([np.ones(len(knots)), knots])
    allowed = np.linalg.qr(lines, mode="complete")[0][:, 2:]
    roughness, shapes = np.linalg.eigh(allowed.T * sizes @ allowed)
    real = roughness > _ROUNDING * np.abs(sizes).max()
    heights = vectors @ allowed @ shapes[:, real] / np.sqrt(roughness[real])
    return Splines(centre, reach, knots, heights)


def _leading_eigenvectors(knots: Floats, number: int) -> tuple[Floats, Floats]:
    """Of the matrix of cubed distances, by subspace iteration, without forming it."""
    width = min(number + _SPARE_VECTORS, len(knots))
    images = np.random.default_rng(0).standard_normal((len(knots), width))
    for _ in range(_SWEEPS + 1):
        basis = np.linalg.qr(images)[0]
        images = _cubic_sums(knots, knots, basis)
    sizes, vectors = np.linalg.eigh(basis.T @ images)
    largest = np.argsort(-np.abs(sizes))[:number]
    return sizes[largest], basis @ vectors[:, largest]


def _cubic_sums(places: Floats, knots: Floats, heights: Floats) -> Floats:
    """Between two knots the sum is a cubic, whose coefficients are running totals."""
    below, sums = knots.searchsorted(places), np.zeros((len(places), heights.shape[1]))
    totals, terms = np.zeros((len(knots) + 1, heights.shape[1])), heights
    for factor in (1, -3, 3, -1):
        np.cumsum(terms, axis=0, out=totals[1:])
        sums *= places[:, None]
        sums += (factor * (2 * totals - totals[-1]))[below]
        terms = terms * knots[:, None]
    return sums
