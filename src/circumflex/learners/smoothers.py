"""Local polynomial regression: each row is predicted by a fit to the training rows near it."""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np

from circumflex.core.arrays import Floats, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner

_CELLS_AT_ONCE = 200_000
_DEPENDENT = 1e-10
# In standard deviations, as in R.
_GAUSSIAN_REACH = 4
#: R's ksmooth scales a kernel so that its quartiles are at a quarter of the bandwidth.
_SD_PER_BANDWIDTH = 0.3706506


class Smoother(Learner):
    """It keeps the training rows. A subclass says how near each one is."""

    poor_score = True

    holds_rows = "all of them, to smooth over"
    #: Of the local polynomial.
    degree: int = 0

    x_: Floats
    y_: Floats
    scale_: Floats

    def row_weights(self, distances: Floats) -> Floats:
        """The weight of each training row, for each row to predict."""
        raise NotImplementedError

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.x_, self.y_, self.scale_ = data.x, data.y, np.ones(data.n_columns)

    def predict_dataset(self, data: Dataset) -> Prediction:
        values = np.empty(len(data))
        for rows in blocks(len(data), self.x_.size, _CELLS_AT_ONCE):
            stop_if_cancelled()
            offsets = self.x_.T[:, None] - data.x[rows].T[..., None]
            offsets /= self.scale_[:, None, None]
            weights = self.row_weights(np.sqrt(np.square(offsets).sum(axis=0)))
            values[rows] = _local_fit(offsets, self.y_, weights, self.degree)
        if np.isnan(values).any():
            note("no training row lies within the bandwidth")
        return Prediction(values)

    def check_state(self) -> None:
        require(self.x_.shape == (len(self.y_), len(self.scale_)) and self.x_.size, "the rows")

    def _rows(self) -> str:
        return f"of {self.outcome_.name}, on {count(len(self.y_), 'row')}"


@storable("loess_regressor")
class Loess(Smoother):
    """Cleveland's LOESS: tricube weights on the nearest `span` of the rows.

    >>> x = np.arange(10.0)[:, None]
    >>> Loess().fit(x, x[:, 0] ** 2).predict([[11]]).round(6).tolist()
    [121.0]
    """

    span: float = parameter(0.75, "Share of the rows in each local fit", above=0)
    degree: int = parameter(2, "Degree of the local polynomial", low=0, high=2)

    def learn(self, data: Dataset, options: FitOptions) -> None:
        super().learn(data, options)
        trim = int(np.ceil(0.1 * len(data)))
        if data.n_columns > 1 and len(data) > 2 * trim + 1:
            trimmed = np.sort(data.x, axis=0)[trim:-trim].std(axis=0, ddof=1)
            spread = np.where(trimmed > 0, trimmed, data.x.std(axis=0))
            self.scale_ = np.where(spread > 0, spread, 1.0)

    def row_weights(self, distances: Floats) -> Floats:
        n_near = int(np.clip(len(self.y_) * self.span + 1e-5, 1, len(self.y_)))
        reach = np.partition(distances, n_near - 1, axis=1)[:, n_near - 1 : n_near]
        reach = (reach * np.sqrt(max(self.span, 1))).clip(1e-300)
        weights: Floats = (1 - (np.minimum(distances, reach) / reach) ** 3) ** 3
        # Where all of the nearest rows are equally far, they count alike.
        return np.where(weights.any(axis=1, keepdims=True), weights, distances <= reach)

    def describe(self) -> str:
        return f"LOESS {self._rows()}, with span {self.span:.4g} and degree {self.degree}"


class _KernelSmoother(Smoother):
    bandwidth: float | None = parameter(
        None, "The kernel's width, in the predictor's units", float, above=0
    )

    bandwidth_: float

    def usual_bandwidth(self, x: Floats) -> float:
        """Silverman's rule of thumb."""
        return float(1.06 * x.std(axis=0).max() * len(x) ** -0.2) or 1.0

    def learn(self, data: Dataset, options: FitOptions) -> None:
        super().learn(data, options)
        self.bandwidth_ = self.bandwidth or self.usual_bandwidth(data.x)


@storable("local_polynomial_regressor")
class LocalPolynomial(_KernelSmoother):
    """A local polynomial under a normal kernel whose standard deviation is `bandwidth`."""

    degree: int = parameter(1, "Degree of the polynomial", low=0, high=3)

    def row_weights(self, distances: Floats) -> Floats:
        return _gaussian(distances / self.bandwidth_)

    def describe(self) -> str:
        return (
            f"Local polynomial regression {self._rows()}, with bandwidth {self.bandwidth_:.4g} "
            f"and degree {self.degree}"
        )


@storable("nadaraya_watson_regressor")
class NadarayaWatson(_KernelSmoother):
    """A local mean. The box `kernel` is `bandwidth` wide, and the normal one has its quartiles.

    >>> NadarayaWatson(3).fit([[0], [1], [5]], [2, 4, 9]).predict([[0.5]]).tolist()
    [3.0]
    """

    kernel: str = parameter("box", "The kernel's shape", choices=("box", "normal"))

    def usual_bandwidth(self, x: Floats) -> float:
        return super().usual_bandwidth(x) / _SD_PER_BANDWIDTH

    def row_weights(self, distances: Floats) -> Floats:
        if self.kernel == "box":
            return (distances <= self.bandwidth_ / 2).astype(np.float64)
        return _gaussian(distances / (_SD_PER_BANDWIDTH * self.bandwidth_))

    def describe(self) -> str:
        return (
            f"Nadaraya-Watson regression {self._rows()}, with a {self.kernel} kernel of bandwidth "
            f"{self.bandwidth_:.4g}"
        )


def _gaussian(distances: Floats) -> Floats:
    return np.where(
        distances <= _GAUSSIAN_REACH, np.exp(-np.square(distances.clip(max=10)) / 2), 0.0
    )


def _local_fit(offsets: Floats, y: Floats, weights: Floats, degree: int) -> Floats:
    """Each weighted polynomial's value where its offsets are zero; NaN where it has no weight.

    Terms are made orthogonal one by one. One that the near rows cannot determine is left out,
    so that a sparse neighbourhood gets a lower degree and not a wild answer.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = weights / weights.sum(axis=1, keepdims=True)
    roots, values = np.sqrt(weights), weights @ y
    residuals = roots * (y - values[:, None])
    basis = [(roots, np.ones(len(roots)))]
    for power in range(1, degree + 1):
        for factors in combinations_with_replacement(offsets, power):
            term, at_zero = roots * np.prod(factors, axis=0), np.zeros(len(roots))
            whole = np.einsum("ij,ij->i", term, term)
            for direction, its_value in basis:
                along = np.einsum("ij,ij->i", term, direction)
                term, at_zero = term - along[:, None] * direction, at_zero - along * its_value
            left = np.einsum("ij,ij->i", term, term)
            length = np.sqrt(np.where(left > _DEPENDENT * whole, left, np.inf))
            basis.append((term / length[:, None], at_zero / length))
            values = values + np.einsum("ij,ij->i", basis[-1][0], residuals) * basis[-1][1]
    return np.asarray(values)
