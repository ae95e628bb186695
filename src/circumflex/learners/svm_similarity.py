"""The kernel functions of SVMs, and the estimate of the radial one's width."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.state import require, storable
from circumflex.core.threads import in_threads
from circumflex.learners.standardiser import Standardiser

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
        if self.kind == "linear":
            return left @ right.T
        values = (self.gamma * left) @ right.T
        if self.kind == "polynomial":
            values += 1
            with np.errstate(over="ignore"):
                return _whole_power(values, self.degree)
        values *= 2
        values -= self.gamma * np.einsum("ij,ij->i", right, right)
        values -= self.gamma * np.einsum("ij,ij->i", left, left)[:, None]
        np.clip(values, _LEAST_EXPONENT, 0, out=values)
        return np.exp(values, out=values)

    def weighted_sums(self, rows: Floats, vectors: Floats, weights: Floats) -> Floats:
        """`between(rows, vectors) @ weights`."""
        if self.kind == "linear":
            return rows @ (vectors.T @ weights)
        return self.between(rows, vectors) @ weights

    def matrix(self, rows: Floats, threads: int) -> Floats:
        """`between(rows, rows)`, from its upper half, in strips that fit the cache."""
        values = np.empty((len(rows), len(rows)))

        def fill(low: int) -> None:
            high = low + _STRIP_ROWS
            strip = self.between(rows[low:high], rows[low:])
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
