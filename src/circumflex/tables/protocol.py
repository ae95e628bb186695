"""The rows that our scikit-learn estimators are given.

A table with names is read as `train` reads it. An array must meet scikit-learn's own rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from circumflex.core.errors import CircumflexError
from circumflex.tables.frames import has_names


def checked_rows(estimator: Any, X: Any, width: int | None = None, least_rows: int = 1) -> Any:
    """`X`, as it is if it has names. An array must have the `width` of the training rows."""
    if has_names(X):
        return X
    takes = estimator.__sklearn_tags__().input_tags
    array = check_array(
        # Otherwise one cell of text would turn every number into text.
        np.array(X, dtype=object) if isinstance(X, list | tuple) else X,
        accept_sparse="csr" if takes.sparse else False,
        dtype=None,
        ensure_all_finite=not takes.allow_nan,
        ensure_min_samples=least_rows,
        estimator=estimator,
        input_name="X",
    )
    if width is not None and array.shape[1] != width:
        raise CircumflexError(
            f"X has {array.shape[1]} features, but {type(estimator).__name__} is expecting {width} "
            "features as input. Give the same columns, or a table with names."
        )
    return array


def as_array_like(values: Any) -> Any:
    """Values for each row, such as `y`. What only converts to an array becomes one."""
    is_known = has_names(values) or isinstance(values, list | tuple | pd.Categorical)
    return values if is_known else np.asarray(values)
