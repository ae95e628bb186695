"""Names for the array types, and one routine that numpy's own types get wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]


def qr_triangle(matrix: Array) -> Floats:
    """R of the QR decomposition: the same relations among the columns, in fewer rows."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def is_rounding(spread: Any, size: Any) -> Any:
    """Whether a `spread` is so small, beside numbers of this `size`, that rounding explains it."""
    return spread <= 1e-14 * np.abs(size)
