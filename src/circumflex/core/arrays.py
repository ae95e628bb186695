"""Names for the array types, and small routines on arrays."""

from collections.abc import Iterator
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


def row_products(x: Floats, coefficients: Floats) -> Floats:
    """`x @ coefficients`. Unlike BLAS, it rounds a row the same way alone as in a batch."""
    return np.asarray(np.einsum("ij,j->i", x, coefficients))


def is_rounding(spread: Any, size: Any) -> Any:
    """Whether a `spread` is so small, beside numbers of this `size`, that rounding explains it."""
    return spread <= 1e-14 * np.abs(size)


def blocks(length: int, cells_each: int, most_cells: int) -> Iterator[slice]:
    """Slices that cover `length` items, few enough at a time that they have `most_cells` in all."""
    step = max(1, most_cells // max(1, cells_each))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def dense_ranks(values: Array) -> Ints:
    """Each value's place among the sorted distinct ones, from 0."""
    are_codes = values.dtype == np.int64 and values.ndim == 1 and len(values)
    if are_codes and values.min() >= 0 and values.max() < 4 * len(values):
        return np.asarray((np.bincount(values) > 0).cumsum() - 1)[values]
    return np.unique(values, return_inverse=True)[1]


def narrowed(codes: Ints) -> Array:
    """Codes from 0 up, in as few bytes as hold them, which numpy sorts by radix."""
    return codes.astype(np.min_scalar_type(codes.max(initial=0)))


def middle_ranks(codes: Ints) -> Floats:
    """From 0 to 1, for codes from 0 up. Equal ones share the middle of their ranks."""
    counts = np.bincount(codes)
    return np.asarray(((counts.cumsum() - counts / 2) / len(codes))[codes])


def double_cuts(last_left: Array) -> Floats:
    """For a library that compares in single precision: the last doubles that round to these."""
    low = np.asarray(last_left, np.float32)
    with np.errstate(over="ignore"):
        middle = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
