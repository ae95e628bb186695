"""The kernel functions of SVMs, and the estimate of the radial one's width."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.state import require, storable
from circumflex.core.threads import in_threads
from circumflex.learners.matrices import Standardiser

KERNELS = ("linear", "radial", "polynomial")

_STRIP_ROWS = 128
_SIGMA_ROWS = 500
# exp(-60) is nothing beside the diagonal's 1, and smaller numbers slow the arithmetic.
_LEAST_EXPONENT = -60.0


@storable("svm_similarity")
@dataclass(frozen=True)
class Similarity:
    """`a.b`, `exp(-gamma |a - b|^2)` or `(gamma a.b + 1)^degree`."""

    kind: str
    gamma: float = 1.0
    degree: int = 1

    def between(self, left: Floats, right: Floats) -> Floats:
        """The similarity of every row of `left` to every row of `right`."""
        return self._finished(self._left_factor(left) @ self._right_factor(right).T)

    def weighted_sums(self, rows: Floats, vectors: Floats, weights: Floats) -> Floats:
        """`between(rows, vectors) @ weights`."""
        if self.kind == "linear":
            return rows @ (vectors.T @ weights)
        return self.between(rows, vectors) @ weights

    def matrix(self, rows: Floats, threads: int) -> Array:
        """`between(rows, rows)` in single precision, from its upper half, a strip at a time."""
        values = np.empty((len(rows), len(rows)), np.float32)
        left, right = self._left_factor(rows), self._right_factor(rows)
        # Rounding an exponent costs no more than rounding its result, and the rest is far quicker.
        working = np.float32 if self.kind == "radial" else np.float64

        def fill(low: int) -> None:
            high = low + _STRIP_ROWS
            strip = self._finished((left[low:high] @ right[low:].T).astype(working, copy=False))
            values[low:high, low:] = strip
            values[high:, low:high] = strip[:, _STRIP_ROWS:].T

        starts = range(0, len(rows), _STRIP_ROWS)
        list(in_threads([functools.partial(fill, low) for low in starts], threads))
        return values

    def largest(self, rows: Floats) -> float:
        """The largest similarity among `rows`, which is that of the longest to itself."""
        longest = rows[[np.einsum("ij,ij->i", rows, rows).argmax()]]
        return float(self.between(longest, longest)[0, 0])

    def libsvm_settings(self) -> dict[str, object]:
        name = {"linear": "linear", "radial": "rbf", "polynomial": "poly"}[self.kind]
        return {"kernel": name, "gamma": self.gamma, "degree": self.degree, "coef0": 1.0}

    def check_state(self) -> None:
        require(self.kind in KERNELS and isinstance(self.gamma, float), "the kernel")
        require(isinstance(self.degree, int) and 1 <= self.degree <= 100, "the degree")

    def _left_factor(self, rows: Floats) -> Floats:
        """With more columns, so that one product also adds in the rows' own terms."""
        if self.kind != "radial":
            return self.gamma * rows
        own = -self.gamma * np.einsum("ij,ij->i", rows, rows)
        return np.column_stack([2 * self.gamma * rows, own, np.ones(len(rows))])

    def _right_factor(self, rows: Floats) -> Floats:
        if self.kind != "radial":
            return rows
        own = -self.gamma * np.einsum("ij,ij->i", rows, rows)
        return np.column_stack([rows, np.ones(len(rows)), own])

    def _finished(self, products: Array) -> Array:
        if self.kind == "radial":
            return np.exp(np.clip(products, _LEAST_EXPONENT, 0, out=products), out=products)
        if self.kind == "polynomial":
            products += 1
            with np.errstate(over="ignore"):
                return _whole_power(products, self.degree)
        return products


def _whole_power(base: Floats, exponent: int) -> Floats:
    # numpy's power calls pow() for each cell, which is many times slower.
    result = base
    for _ in range(exponent - 1):
        result = result * base
    return result


def sigma_range(x: Floats) -> tuple[float, float]:
    """The reciprocals of the 0.9 and 0.1 quantiles of squared distance between scaled rows.

    Any `sigma` between them tends to work (Caputo and others, 2002). It uses all pairs of a
    fixed sample of the rows, leaving out pairs of equal rows.
    """
    sample = np.random.default_rng(0).permutation(len(x))[:_SIGMA_ROWS]
    scores = Standardiser.of(x, ddof=1).apply(x[sample])
    products = scores @ scores.T
    lengths = np.diag(products)[:, None] + np.diag(products)
    squares = lengths - 2 * products
    apart = squares[np.triu(squares > 1e-12 * lengths, 1)]
    if not len(apart):
        return 1.0, 1.0
    near, far = np.quantile(apart, [0.1, 0.9])
    return float(1 / far), float(1 / near)


def estimate_sigma(x: Floats) -> float:
    """The middle of `sigma_range`, as caret takes it."""
    return sum(sigma_range(x)) / 2
