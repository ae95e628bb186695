"""Loading the boosting libraries, and keeping clear of their traps."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scipy.sparse import csr_matrix, issparse

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.learners.boosting.trees import count_gaps

#: No leaf moves the log-odds or the log of a mean by more, before the learning rate. A leaf's
#: Newton step divides by its rows' variance, which is nearly zero under a rare class.
LARGEST_STEP = 5.0

# Below this, threads cost a boosting round more than they save.
_ROWS_FOR_THREADS = 50_000
_ROWS_SAMPLED_FOR_BINS = 200_000
_GAPS_SURE_TO_BE_SAMPLED = 30
_CELLS_FOR_SPARSE_BINS = 100_000

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def threads_for(data: Dataset, options: FitOptions) -> int:
    """One in a forked child, where OpenMP would wait for ever for its parent's threads."""
    return options.threads if len(data) >= _ROWS_FOR_THREADS and not _forked else 1


def import_library(name: str) -> Any:
    """`lightgbm`, or the library of the extra that has its name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name if name == "lightgbm" else f"'circumflex[{name}]'"
        raise CircumflexError(
            f"This method needs the package {name}, which could not be imported ({error}). "
            f"Install it with: pip install {package}"
        ) from error
    except OSError as error:
        raise CircumflexError(
            f"This method needs {name}, which could not load the system's OpenMP library. "
            "Install it with `brew install libomp` on macOS or `apt install libgomp1` on Debian "
            f"and Ubuntu. The loader said: {error}"
        ) from error


@contextmanager
def refusing(failure: type[Exception], library: str) -> Iterator[None]:
    """Turn a library's own error into ours."""
    try:
        yield
    except failure as error:
        cause = str(error).partition("\n")[0]
        raise CircumflexError(f"{library} could not fit these rows: {cause}") from error


def lightgbm_settings(data: Dataset, options: FitOptions) -> dict[str, Any]:
    """What makes LightGBM quiet, repeatable on any number of threads, and aware of every gap."""
    n_sampled = _ROWS_SAMPLED_FOR_BINS
    if len(data) > n_sampled:
        # It would read as 0 the gaps of a column that has none in its sample.
        gaps = count_gaps(data.x)
        if (gaps[gaps > 0] * n_sampled < _GAPS_SURE_TO_BE_SAMPLED * len(data)).any():
            n_sampled = len(data)
    return {
        "verbosity": -1,
        "deterministic": True,
        "force_col_wise": True,
        "bagging_freq": 1,
        "bin_construct_sample_cnt": n_sampled,
        "is_enable_sparse": issparse(data.x) or data.x.size > _CELLS_FOR_SPARSE_BINS,
        "seed": options.seed,
        "num_threads": threads_for(data, options),
    }


def for_lightgbm(x: Any) -> Any:
    """It knows scipy's sparse matrices, and not its sparse arrays."""
    return csr_matrix(x) if issparse(x) else x


def can_sample(fraction: float, n_rows: int) -> bool:
    """LightGBM draws each row on its own, and fails on a round that draws none."""
    return (1 - fraction) ** n_rows <= 1e-9
