"""Work that fits to the same rows, or to parts of one table, can share.

A `Dataset` never changes, so what is known of it holds for as long as it lives. A copy, a
changed one or one that went to another process starts with nothing known. Equal `Column`s share
what is known of their labels.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Column, Dataset

T = TypeVar("T")

_ORIGINS: WeakKeyDictionary[Dataset, tuple[Dataset, Ints]] = WeakKeyDictionary()
_RESULTS: WeakKeyDictionary[Dataset | Column, dict[Hashable, Any]] = WeakKeyDictionary()


def part_of(whole: Dataset, positions: Ints) -> Dataset:
    """`whole.take(positions)`, which remembers its `origin`."""
    part = whole.take(positions)
    _ORIGINS[part] = whole, positions
    return part


def origin(part: Dataset) -> tuple[Dataset, Ints] | None:
    """What `part_of` was given. The other rows may save work, but must not bear on a fit."""
    return _ORIGINS.get(part)


def once(data: Dataset | Column, key: Hashable, compute: Callable[[], T]) -> T:
    """What `compute` gave when `key` was first asked of `data`. It must not refer to `data`."""
    results = _RESULTS.setdefault(data, {})
    if key not in results:
        results[key] = compute()
    result: T = results[key]
    return result
