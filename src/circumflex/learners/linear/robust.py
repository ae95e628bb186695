"""Robust regression by M-estimation (Huber 1981; Venables and Ripley 2002, section 6.5)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.equation import Clusters
from circumflex.learners.linear.irls import solve_positive
from circumflex.learners.linear.least_squares import invert_triangle, least_squares, with_weight
from circumflex.learners.linear.model import SlopesWithErrors, less_offset, statistic_sizes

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
class RobustRegressor(SlopesWithErrors):
    """Linear regression that gives less weight to rows with large residuals.

    >>> model = RobustRegressor("psi.bisquare").fit(np.c_[:9], [0, 1, 2, 3, 50, 5, 6, 7, 8])
    >>> model.predict([[4]]).round(3).tolist()
    [4.0]
    """

    scale_: float
    n_iter_: int
    n_discounted_: int

    def __init__(self, psi: str = "psi.huber", intercept: bool = True, max_iter: int = 20) -> None:
        self.psi = psi
        self.intercept = intercept
        self.max_iter = max_iter

    def learn(self, data: Dataset, options: FitOptions) -> None:
        data = with_weight(data)
        problem = RobustProblem(data, self.intercept)
        coefficients, residuals, self.scale_, self.n_iter_ = problem.solve(self.psi, self.max_iter)
        sizes, kept = np.abs(residuals) / (self.scale_ or np.inf), problem.kept
        weights, identity = PSI[self.psi](sizes), np.eye(problem.basis.shape[1])
        scores = _inflation(PSI[self.psi], sizes, len(identity)) * residuals
        first, counted = 1 - self.intercept, None
        mixing = problem.mixing[first:]
        spread = np.sqrt(scores @ scores / max(len(data) - len(identity), 1))
        root = mixing * spread
        # In units that are free of both the outcome's scale and the weights'.
        relative = data.with_relative_weights()
        if clusters := Clusters.in_data(relative, problem.basis, scores / (spread or 1), identity):
            root, counted = root @ clusters.mixing, root if clusters.of_rows else None
        estimated = np.append(0, kept + 1)[first:]
        self.keep(data, estimated, coefficients[estimated], root, counted)
        self.n_discounted_ = int((weights < 0.5).sum())
        slopes, unscaled = coefficients[kept + 1], problem.mixing[1:]
        self.importance_ = statistic_sizes(data.n_columns, kept, slopes, unscaled)
        self.importance_ /= self.scale_ or 1.0
        if aliased := np.delete(data.names, kept).tolist():
            note(printing.aliasing(aliased))

    def describe(self) -> str:
        return (
            f"Robust regression of {self.outcome_.name}, with {self.psi}, "
            f"on {count(self.n_rows_, 'row')}\n\n{self.printed_tests()}\n\n"
            f"Scale of the residuals: {printing.number(self.scale_, 4)}\n"
            f"Rows that count for less than half: {self.n_discounted_:,}"
        )


class RobustProblem:
    """An orthonormal `basis` of the weighted columns. `mixing` leads back to their slopes."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        data = with_weight(data)
        y, weights = less_offset(data), data.weights_or_ones
        first = least_squares(data.x, y, data.weights, intercept)
        self.kept, self.n_columns, self.level = first.kept, data.n_columns, first.level
        whitening, unit = invert_triangle(first.triangle), weights.sum() ** -0.5
        basis = np.column_stack(
            [np.full(len(y), unit), (data.x[:, self.kept] - first.centre) @ whitening]
        )
        mixing = np.zeros((len(self.kept) + 1,) * 2)
        mixing[0], mixing[1:, 1:] = np.append(unit, -first.centre @ whitening), whitening
        self.basis = basis[:, 1 - intercept :] * np.sqrt(weights)[:, None]
        self.mixing, self.y = mixing[:, 1 - intercept :], (y - self.level) * np.sqrt(weights)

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
        coefficients = np.zeros(self.n_columns + 1)
        coefficients[np.append(0, self.kept + 1)] = self.mixing @ position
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
