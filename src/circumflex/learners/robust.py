"""Robust regression by M-estimation (Huber 1981; Venables and Ripley 2002, section 6.5)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count, listing
from circumflex.core.model import FitOptions
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.evidence import wald_evidence
from circumflex.learners.linear import printing
from circumflex.learners.linear.irls import solve_positive
from circumflex.learners.linear.least_squares import invert_triangle, least_squares, with_weight
from circumflex.learners.slopes import SlopesModel, less_offset, z_table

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
class RobustRegressor(RegressorMixin, SlopesModel):
    """Linear regression that gives less weight to rows with large residuals.

    >>> model = RobustRegressor("psi.bisquare").fit(np.c_[:9], [0, 1, 2, 3, 50, 5, 6, 7, 8])
    >>> model.predict([[4]]).round(3).tolist()
    [4.0]
    """

    #: For the intercept and then each column; NaN for those that have no coefficient.
    errors_: Floats
    scale_: float
    n_iter_: int
    n_rows_: int
    n_discounted_: int

    def __init__(self, psi: str = "psi.huber", intercept: bool = True, max_iter: int = 20) -> None:
        self.psi = psi
        self.intercept = intercept
        self.max_iter = max_iter

    def learn(self, data: Dataset, options: FitOptions) -> None:
        problem = RobustProblem(data, self.intercept)
        coefficients, residuals, self.scale_, self.n_iter_ = problem.solve(self.psi, self.max_iter)
        self.table_, self.n_rows_ = coefficients[None], len(residuals)
        sizes = np.abs(residuals) / (self.scale_ or np.inf)
        self.n_discounted_ = int((PSI[self.psi](sizes) < 0.5).sum())
        spread = self.scale_ * _error_factor(PSI[self.psi], sizes, problem.basis.shape[1])
        kept, unscaled = problem.kept, problem.mixing @ problem.mixing.T
        self.errors_ = np.full(len(coefficients), np.nan)
        self.errors_[np.append(0, kept + 1)] = spread * np.sqrt(unscaled.diagonal())
        covariance = unscaled[1:, 1:] * (spread**2 if spread > 0 else 1.0)
        self.evidence_ = wald_evidence(data.columns, coefficients[1:], kept, covariance)
        if aliased := [data.columns[at].name for at in np.delete(np.arange(data.n_columns), kept)]:
            note(
                "Aliased, and left out of the fit as constant or a linear combination of earlier "
                f"columns: {listing(aliased, 20)}."
            )

    @property
    def coefficient_table(self) -> pd.DataFrame:
        """Estimates with Huber's large-sample standard errors, and their tests."""
        return z_table(self.coefficients, self.errors_).iloc[1 - self.intercept :]

    def describe(self) -> str:
        table = self.coefficient_table
        return (
            f"Robust regression of {self.outcome_.name}, with {self.psi}, "
            f"on {count(self.n_rows_, 'row')}\n\n"
            f"{printing.tests_table(table) if len(table) else 'No coefficients.'}\n\n"
            f"Scale of the residuals: {printing.number(self.scale_, 4)}\n"
            f"Rows that count for less than half: {self.n_discounted_:,}"
        )

    def check_state(self) -> None:
        super().check_state()
        require(self.errors_.shape == self.table_[0].shape, "the standard errors")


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


def _error_factor(weight: Callable[[Floats], Floats], sizes: Floats, rank: int) -> float:
    """What stands for the residual standard error, in units of the scale (Huber 1981, 7.6)."""
    nudged = sizes + 1e-7
    influence = sizes * weight(sizes)
    slope = (nudged * weight(nudged) - influence) / 1e-7
    if len(sizes) <= max(rank, 1) or slope.mean() <= 0:
        return np.nan
    correction = 1 + rank * slope.var(ddof=1) / (len(sizes) * slope.mean() ** 2)
    return float(np.sqrt(influence @ influence / (len(sizes) - rank)) * correction / slope.mean())
