"""Sizes past which input is refused: fixed ones, which docs/limits.md explains, and memory."""

from __future__ import annotations

import functools
from contextlib import suppress
from pathlib import Path, PurePosixPath

from circumflex.core.errors import CircumflexError, count

MAX_UNPACKED_BYTES = 2_000_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_FORMULA_DEPTH = 50
MAX_FORMULA_TERMS = 100_000
MAX_RESAMPLED_ROWS = 1_000_000_000
MAX_DESIGN_COLUMNS = 1_000_000
MAX_LEVELS = 10_000
MAX_CLASSES = 1_000
MAX_CANDIDATES = 100_000
MAX_RESAMPLES = 100_000
MAX_SUBGROUPS = 100
MAX_EVAL_TIMES = 100
MAX_HORIZON = 10_000
MAX_LAG = 100_000
MAX_SQL_STEPS = 200
# Python cannot compile a sum that is much longer.
MAX_EQUATION_SUM = 2_500
MAX_EQUATION_TERMS = 20_000
MAX_ONNX_SPLITS = 40_000_000
MAX_REQUEST_BYTES = 10_000_000
MAX_REQUEST_ROWS = 10_000
MAX_REQUEST_DEPTH = 16
MAX_REQUEST_NUMBER = 1e100
MAX_ANSWER_CELLS = 1_000_000
MAX_UPLOAD_BYTES = 500_000_000


# The whole table, a resample's training rows, and what the learner makes of those.
_COPIES_IN_A_FIT = 3
# By a control group's controller, its folder and the file with its limit. Version 2 names none.
_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


@functools.cache
def memory_bytes() -> int:
    """What this process may use: the machine's memory, or a lower limit that is set on it."""
    import psutil

    limits = [psutil.virtual_memory().total, *container_limits(Path("/"))]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0))


def container_limits(root: Path) -> list[int]:
    """The limits on memory of this process's control groups in Linux, and of those above them.

    A container may see its own group at the top, under whatever path the host knows it by.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return []
    limits = []
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        for controller in _LIMIT_FILES.keys() & controllers.split(","):
            folder, name = _LIMIT_FILES[controller]
            own = PurePosixPath(group.lstrip("/"))
            for each in (own, *own.parents):
                # A group without a limit has no such file, or "max" in it.
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / folder / each / name).read_text()))
    return limits


def require_room(
    n_rows: int, n_columns: int, what: str, mend: str, copies: int = _COPIES_IN_A_FIT
) -> None:
    """Refuse a dense matrix of floats, of which these `copies` would find no room."""
    shape = f"{what} would have {count(n_rows, 'row')} and {count(n_columns, 'column')}"
    require_bytes(8 * n_rows * n_columns, shape, mend, copies)


def require_bytes(size: int, what: str, mend: str, copies: int) -> None:
    """`what` reads like "The design would have 9 rows and 3 columns"."""
    if size > 1e8 and copies * size > memory_bytes():
        need = f"A fit needs about {copies} times that, and there" if copies > 1 else "There"
        raise CircumflexError(
            f"{what}, which is {size / 1e9:,.1f} GB. {need} are {memory_bytes() / 1e9:,.1f} GB of "
            f"memory. {mend}"
        )
