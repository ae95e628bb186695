"""Refusing a matrix that the memory cannot hold, before any of it is made."""

from __future__ import annotations

import functools

from circumflex.core.errors import CircumflexError, count

# The whole table, a resample's training rows, and what the learner makes of those.
_COPIES_IN_A_FIT = 3


@functools.cache
def memory_bytes() -> int:
    """What this process may use: the machine's memory, or a lower limit that is set on it."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0))


def require_room(n_rows: int, n_columns: int, what: str, mend: str) -> None:
    """Refuse a dense matrix of floats with which no fit would find room."""
    size = 8 * n_rows * n_columns
    if size > 1e8 and _COPIES_IN_A_FIT * size > memory_bytes():
        raise CircumflexError(
            f"{what} would have {count(n_rows, 'row')} and {count(n_columns, 'column')}, which is "
            f"{size / 1e9:,.1f} GB. A fit needs about {_COPIES_IN_A_FIT} times that, and there are "
            f"{memory_bytes() / 1e9:,.1f} GB of memory. {mend}"
        )
