"""Sparse matrices as a `Dataset` holds them: written out, or with the lines that rows share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.errors import count
from circumflex.core.limits import require_bytes

_BYTES_OF_AN_ENTRY = 12


def as_csr(x: Any) -> Any:
    matrix = scipy.sparse.csr_array(x, dtype=np.float64)
    if not matrix.has_canonical_format:
        # On a copy, since the arrays may be the user's.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        # Several libraries take no wider indexes.
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


@dataclass(frozen=True)
class SparsePlusLowRank:
    """The matrix `own + amounts @ lines`, of three CSR arrays. No line is empty.

    An unseen or missing level fills all of its category's indicators. Held as one line that
    its rows share, it costs each of them one entry, and not one for every level.
    """

    own: Any
    amounts: Any
    lines: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.own.shape[0], self.own.shape[1]

    def take(self, rows: Array) -> SparsePlusLowRank:
        return SparsePlusLowRank(self.own[rows], self.amounts[rows], self.lines)

    def select(self, columns: Ints) -> SparsePlusLowRank:
        lines = self.lines[:, columns]
        used = np.flatnonzero(np.diff(lines.indptr))
        return SparsePlusLowRank(self.own[:, columns], self.amounts[:, used], lines[used])

    def __matmul__(self, coefficients: Floats) -> Floats:
        return np.asarray(self.own @ coefficients + self.amounts @ (self.lines @ coefficients))

    def condensed(self) -> tuple[Any, Ints]:
        """`own` beside `amounts`, and for each line the first column that it fills."""
        both = scipy.sparse.hstack([self.own, self.amounts], format="csr")
        return both, self.lines.indices[self.lines.indptr[:-1]]

    @property
    def n_entries(self) -> int:
        """Once it is written out."""
        return int(self.own.nnz + np.diff(self.lines.indptr)[self.amounts.indices].sum())

    def written_out(self) -> Any:
        require_bytes(
            _BYTES_OF_AN_ENTRY * self.n_entries,
            f"With unseen levels, the design would have {count(self.n_entries, 'filled cell')}",
            "Give fewer rows at a time, or pool rare levels with the step 'other'.",
            copies=2,
        )
        filled = self.amounts @ self.lines
        filled.sort_indices()
        return as_csr(self.own + filled)
