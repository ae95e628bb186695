"""Standard errors that allow for weights, and for groups of rows (Liang and Zeger, 1986)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.state import require, storable
from circumflex.learners.linear import printing
from circumflex.learners.linear.least_squares import block_slices
from circumflex.learners.linear.matrices import Matrix, dense

# As shares of the usual variance of the scores, what counts as none: where some rows are fitted
# exactly, and where a coefficient was stopped on its way to infinity.
_EXACT, _UNBOUNDED = 1e-10, 1e-3


@storable("clusters")
@dataclass(frozen=True, eq=False)
class Clusters:
    """The correction of a covariance for groups of rows, as R's `sandwich::vcovCL` makes it.

    Where the inverse of the information is `root @ root.T`, the robust covariance has the root
    `root @ mixing`. It is `of_rows` where each weighted row is a group of its own, as in a survey.
    """

    n_groups: int
    mixing: Floats
    of_rows: bool = False

    @classmethod
    def in_data(
        cls, data: Dataset, x: Matrix, scores: Floats, root: Floats, unbounded: bool = False
    ) -> Clusters | None:
        """Over the groups, or else over the rows if they have weights.

        `unbounded` says that some coefficient has no finite estimate.
        """
        if data.groups is not None:
            return cls.of(x, scores, data.groups, root)
        if data.weights is None:
            return None
        found = replace(cls.of(x, scores, np.arange(len(data)), root), of_rows=True)
        if not np.isfinite(found.mixing).all():
            return found
        # Rows that are fitted exactly have no residual, which would pass for certainty.
        sizes, axes = np.linalg.eigh(found.mixing @ found.mixing.T)
        usual = data.weights @ data.weights / data.weights.sum()
        unknown = sizes < usual * (_UNBOUNDED if unbounded else _EXACT)
        sizes[unknown] = sizes.max(initial=usual)
        return replace(found, mixing=axes * np.sqrt(sizes))

    @classmethod
    def of(cls, x: Matrix, scores: Floats, groups: Ints, root: Floats) -> Clusters:
        """Each row's gradient of the log-likelihood is its score times its row of `x`."""
        distinct, codes = np.unique(groups, return_inverse=True)
        n_groups, size = len(distinct), root.shape[1]
        if n_groups < 2 or not size:
            return cls(n_groups, np.full((size, 1), np.nan))
        summing = sparse.csr_array((scores, (codes, np.arange(len(codes)))))
        if isinstance(x, np.ndarray):
            whitened = (summing[part] @ x @ root for part in block_slices(n_groups, size))
            meat = sum(block.T @ block for block in whitened)
        else:
            totals = summing @ x
            meat = root.T @ dense(totals.T @ totals) @ root
        factor, order, rank, _ = lapack.dpstrf(meat * n_groups / (n_groups - 1))
        return cls(n_groups, np.triu(factor[:rank]).T[np.argsort(order)])

    @property
    def df(self) -> int:
        """The degrees of freedom of a test: the groups are what is independent."""
        return self.n_groups - 1

    def describe(self) -> str:
        return printing.WEIGHTED if self.of_rows else printing.clustering(self.n_groups)

    def check_state(self) -> None:
        require(self.mixing.ndim == 2 and self.n_groups > 0, "the robust covariance")
