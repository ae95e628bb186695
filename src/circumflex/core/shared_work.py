"""Work that fits to the same rows, or to parts of one table, can share.

A `Dataset` never changes, so what is known of it holds for as long as it lives. A copy, a
changed one or one that went to another process starts with nothing known. Equal `Column`s share
what is known of their labels.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from circumflex.core.dataset import Column, Dataset

T = TypeVar("T")

_RESULTS: WeakKeyDictionary[Dataset | Column, dict[Hashable, Any]] = WeakKeyDictionary()


def once(data: Dataset | Column, key: Hashable, compute: Callable[[], T]) -> T:
    """What `compute` gave when `key` was first asked of `data`. It must not refer to `data`."""
    results = _RESULTS.setdefault(data, {})
    if key not in results:
        results[key] = compute()
    result: T = results[key]
    return result


def if_known(data: Dataset, key: Hashable, compute: Callable[[], T]) -> T:
    """As `once`, but it keeps nothing: for rows that a user's code holds, and so could write to."""
    results = _RESULTS.get(data, {})
    result: T = results[key] if key in results else compute()
    return result
