"""Robust regression by M-estimation (Huber 1981; Venables and Ripley 2002, section 6.5)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.layout import number
from circumflex.core.method import parameter
from circumflex.core.newton import solve_positive
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.linear.equation import Clusters
from circumflex.learners.linear.least_squares import Whitened, less_offset, with_weight
from circumflex.learners.linear.model import ModelWithErrors
from circumflex.learners.matrices import with_ones

#: The weight of a row, from the size of its residual in units of the scale.
PSI: dict[str, Callable[[Floats], Floats]] = {
    "psi.huber": lambda size: 1.345 / np.maximum(size, 1.345),
    "psi.hampel": lambda size: np.clip(4 - size / 2, 0, 2) / np.maximum(size, 2),
    "psi.bisquare": lambda size: np.square(1 - np.square(np.minimum(size / 4.685, 1))),
}
_MEDIAN_OF_NORMAL_SIZES = 0.6745
_TOLERANCE = 1e-4
_ROUNDING = 1e-12


@storable("robust_regressor")
class RobustRegressor(ModelWithErrors):
    """Linear regression that gives less weight to rows with large residuals.

    >>> model = RobustRegressor(psi="psi.bisquare")
    >>> model.fit(np.c_[:9], [0, 1, 2, 3, 50, 5, 6, 7, 8]).predict([[4]]).round(3).tolist()
    [4.0]
    """

    intercept: bool = parameter(True, "Whether there is an intercept")
    psi: str = parameter("psi.huber", "How a row's weight falls", choices=tuple(PSI))
    max_iter: int = parameter(20, "Most reweightings", low=1, high=1e6)

    estimates_dispersion, weights_set_df = True, False

    scale_: float
    n_iter_: int
    n_discounted_: int

    def summarise(self, data: Dataset) -> None:
        problem, weight = RobustProblem(data, self.intercept), PSI[self.psi]
        coefficients, residuals, self.scale_, self.n_iter_ = problem.solve(self.psi, self.max_iter)
        self._keep_coefficients(coefficients, problem.kept, self.intercept)
        sizes = np.abs(residuals) / (self.scale_ or np.inf)
        self.n_discounted_ = int((weight(sizes) < 0.5).sum())
        scores = _inflation(weight, sizes, self.rank) * residuals
        self.dispersion_ = float(scores @ scores) / max(self.df_residual, 1)
        self.root_, spread = problem.mixing[0 if self.intercept else 1 :], self.dispersion_**0.5
        # In units that are free of both the outcome's scale and the weights'.
        relative, scores = data.with_relative_weights(), scores / (spread or 1)
        found = Clusters.in_data(relative, problem.basis, scores, np.eye(self.rank))
        self.clusters_ = replace(found, mixing=found.mixing * spread) if found else None

    def pooled(self, models: Sequence[Self], tables: Sequence[Dataset]) -> Self:
        model = super().pooled(models, tables)
        model.scale_ = float(np.mean([each.scale_ for each in models]))
        model.n_discounted_ = round(float(np.mean([each.n_discounted_ for each in models])))
        return model

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.coef_)

    def describe(self) -> str:
        return (
            f"Robust regression of {self.outcome_.name}, with {self.psi}, "
            f"on {count(self.n_rows_, 'row')}\n\n{self.printed_coefficients()}\n\n"
            f"Scale of the residuals: {number(self.scale_, 4)}\n"
            f"Rows that count for less than half: {self.n_discounted_:,}"
        )


class RobustProblem:
    """An orthonormal `basis` of the weighted columns. `mixing` leads back to their slopes."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        data = with_weight(data)
        y, weights = less_offset(data), data.weights_or_ones
        whitened = Whitened(data.x, weights, y, intercept)
        self.kept, self.level = whitened.fit.kept, whitened.fit.level
        self.basis = with_ones(whitened.x, intercept) * np.sqrt(weights / weights.sum())[:, None]
        self.mixing = whitened.mixing[:, 0 if intercept else 1 :] / np.sqrt(weights.sum())
        self.y = (y - self.level) * np.sqrt(weights)

    def solve(self, psi: str, max_iter: int) -> tuple[Floats, Floats, float, int]:
        """The coefficients, residuals, scale and iterations, by reweighting from least squares."""
        position = self.y @ self.basis
        residuals, exact = self.y - self.basis @ position, _ROUNDING * np.median(np.abs(self.y))
        damping = _ROUNDING * np.eye(len(position))
        for iterations in range(1, max_iter + 1):  # noqa: B007
            stop_if_cancelled()
            sizes = np.abs(residuals)
            if (scale := float(np.median(sizes)) / _MEDIAN_OF_NORMAL_SIZES) <= exact:
                break
            weighted = self.basis.T * PSI[psi](sizes / scale)
            # Damped, so that a slope stays put when all its rows lose their weight.
            step = solve_positive(weighted @ self.basis + damping, weighted @ residuals)
            position, residuals = position + step, residuals - self.basis @ step
            if step @ step <= _TOLERANCE**2 * (sizes @ sizes):
                break
        else:
            note("The robust fit stopped at 'max_iter' iterations before converging.")
        coefficients = self.mixing @ position
        coefficients[0] += self.level
        return coefficients, residuals, scale, iterations


def _inflation(weight: Callable[[Floats], Floats], sizes: Floats, rank: int) -> Floats:
    """What turns each residual into one that gives the standard errors (Huber 1981, 7.6)."""
    nudged = sizes + 1e-7
    slope = (nudged * weight(nudged) - sizes * weight(sizes)) / 1e-7
    if len(sizes) <= max(rank, 1) or slope.mean() <= 0:
        return np.full(len(sizes), np.nan)
    correction = 1 + rank * slope.var(ddof=1) / (len(sizes) * slope.mean() ** 2)
    return weight(sizes) * float(correction / slope.mean())
