"""A fold's normal equations, as those of the whole table less those of the rows left out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Dataset
from circumflex.core.shared_work import once, origin

_FEWEST_CELLS = 32_768
_MOST_LEFT_OUT = 0.4


class Products(NamedTuple):
    """The columns' sums, their Gram matrix, and the squares whose rounding those carry."""

    sums: Floats
    gram: Floats
    squares: Floats


def by_subtraction(data: Dataset) -> Products | None:
    """None unless `data` is most of a larger table, with each row once and no weights."""
    found, is_plain = origin(data), data.weights is None and not data.is_sparse
    if found is None or not is_plain or data.x.size < _FEWEST_CELLS or data.n_columns >= len(data):
        return None
    whole, positions = found
    left_out = np.ones(len(whole), dtype=bool)
    left_out[positions] = False
    others = np.flatnonzero(left_out)
    if len(others) + len(data) != len(whole) or len(others) > _MOST_LEFT_OUT * len(whole):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        every = once(whole, Products, lambda: _products(whole.x))
    if not np.isfinite(every.squares).all():
        return None
    less = _products(whole.x.take(others, axis=0))
    return Products(every.sums - less.sums, every.gram - less.gram, every.squares)


def _products(x: Floats) -> Products:
    gram = x.T @ x
    return Products(np.ones(len(x)) @ x, gram, gram.diagonal())
