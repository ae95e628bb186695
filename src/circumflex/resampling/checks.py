"""Refusals of arguments, shared by `TrainControl` and the splitting functions."""

from numbers import Integral, Real

import numpy as np

from circumflex.core.errors import CircumflexError, count
from circumflex.core.limits import MAX_RESAMPLED_ROWS, MAX_RESAMPLES


def whole_number(name: str, value: object, least: int = 1) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and not isinstance(value, bool) and isinstance(value, Real) and not value < least:
        return int(float(value))
    raise CircumflexError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def training_share(p: object) -> float:
    if isinstance(p, Real) and 0 < float(p) < 1:
        return float(p)
    raise CircumflexError(
        f"p is the share of rows to train on: give a number between 0 and 1 such as 0.75, "
        f"not {p!r}."
    )


def true_or_false(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise CircumflexError(f"{name} must be True or False, not {value!r}.")


def limit_resamples(n_splits: int, stored_cells: int = 0) -> None:
    if n_splits > MAX_RESAMPLES:
        raise CircumflexError(
            f"That makes {count(n_splits, 'resample')}, and the limit is {MAX_RESAMPLES:,}. "
            "Ask for fewer, such as TrainControl('cv', number=10)."
        )
    if stored_cells > MAX_RESAMPLED_ROWS:
        raise CircumflexError(
            f"{count(n_splits, 'resample')} of this many rows take {stored_cells:,} cells, and "
            f"the limit is {MAX_RESAMPLED_ROWS:,}. Ask for fewer."
        )
