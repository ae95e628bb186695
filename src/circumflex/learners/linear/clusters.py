"""Standard errors that allow for rows that come in groups (Liang and Zeger, 1986)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from circumflex.core.arrays import Floats, Ints
from circumflex.core.state import require, storable
from circumflex.learners.linear.least_squares import block_slices
from circumflex.learners.linear.matrices import Matrix, dense


@storable("clusters")
@dataclass(frozen=True, eq=False)
class Clusters:
    """The correction of a covariance for groups of rows, as R's `sandwich::vcovCL` makes it.

    Where the inverse of the information is `root @ root.T`, the robust covariance has the root
    `root @ mixing`.
    """

    n_groups: int
    mixing: Floats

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

    def check_state(self) -> None:
        require(self.mixing.ndim == 2 and self.n_groups > 0, "the robust covariance")
