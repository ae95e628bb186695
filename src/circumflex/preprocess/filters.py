"""Which columns of a table say too little, or nothing new. The answers are names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.preprocess import redundancy
from circumflex.preprocess.base import numeric_positions
from circumflex.preprocess.dropping import CUTOFF, FREQ_CUT, UNIQUE_CUT
from circumflex.tables.encoding import encode
from circumflex.tables.frames import as_frame


def near_zero_var(
    data: Any, *, freq_cut: float = 19.0, unique_cut: float = 10.0, save_metrics: bool = False
) -> Any:
    """The names of the columns that are constant, or nearly so.

    Such a column's commonest value is over `freq_cut` times as common as the next, and at most
    `unique_cut` per cent of its values are distinct. `save_metrics` gives the whole table.

    >>> import circumflex as cx
    >>> cx.near_zero_var(cx.load_dataset("wage"))
    ['region']
    """
    table = _encoded(data)
    found = redundancy.frequencies(table.x)
    nearly = found.nearly_constant(FREQ_CUT.check(freq_cut), UNIQUE_CUT.check(unique_cut))
    if not save_metrics:
        return [name for name, flagged in zip(table.names, nearly, strict=True) if flagged]
    metrics = {
        "freqRatio": found.ratios,
        "percentUnique": found.percent_unique,
        "zeroVar": found.n_distinct <= 1,
        "nzv": nearly,
    }
    return pd.DataFrame(metrics, index=table.names)


def find_correlation(data: Any, cutoff: float = 0.9, *, exact: bool | None = None) -> list[str]:
    """The columns to drop so that no two are correlated above `cutoff`.

    Give the table, or its correlation matrix. Of a pair, the column that is more correlated with
    the rest goes. `exact` works that out anew after each drop; by default, under 100 columns.

    >>> import circumflex as cx
    >>> cx.find_correlation(cx.load_dataset("mtcars"))
    ['cyl']
    """
    table = _numeric(data)
    x = table.x
    is_matrix = (
        len(x) == table.n_columns
        and np.allclose(x, x.T, equal_nan=True)
        and np.allclose(np.nan_to_num(x.diagonal(), nan=1), 1)
    )
    correlations = (redundancy.GivenCorrelations if is_matrix else redundancy.Correlations)(x)
    exact = table.n_columns < redundancy.MANY_COLUMNS if exact is None else exact
    dropped = redundancy.correlated(correlations, CUTOFF.check(cutoff), exact)
    return [table.columns[position].name for position in dropped]


@dataclass(frozen=True, repr=False)
class LinearCombos:
    """`depends_on` maps each redundant column to the earlier ones that it is made of."""

    depends_on: dict[str, list[str]]

    @property
    def remove(self) -> list[str]:
        """The columns to drop."""
        return list(self.depends_on)

    @property
    def linear_combos(self) -> list[list[str]]:
        """As caret lists them: each redundant column, followed by what it depends on."""
        return [[name, *parts] for name, parts in self.depends_on.items()]

    def __repr__(self) -> str:
        lines = [
            f"'{name}' depends on {listing(parts, 12)}" if parts else f"'{name}' is zero throughout"
            for name, parts in self.depends_on.items()
        ]
        return "\n".join(lines) or "No column is a linear combination of others."


def find_linear_combos(data: Any) -> LinearCombos:
    """The numeric columns that are linear combinations of earlier ones.

    For categories and the intercept, give it the result of `model_matrix`.

    >>> import circumflex as cx
    >>> cx.find_linear_combos({"a": [1, 2, 3], "b": [0, 1, 5], "sum": [1, 3, 8]})
    'sum' depends on 'a', 'b'
    """
    table = _numeric(data)
    names = np.array(table.names)
    if (gapped := np.isnan(table.x).any(axis=0)).any():
        raise CircumflexError(
            f"Values are missing in {listing(names[gapped])}. Impute them, or leave those rows out."
        )
    found = redundancy.dependencies(table.x)
    return LinearCombos({str(names[at]): names[parts].tolist() for at, parts in found.items()})


def _encoded(data: Any) -> Dataset:
    table = encode(as_frame(data))
    if not table.x.size:
        raise CircumflexError("The data is empty. Give a table with rows and columns.")
    return table


def _numeric(data: Any) -> Dataset:
    table = _encoded(data)
    table = table.select(numeric_positions(table.columns))
    if not table.n_columns:
        raise CircumflexError("The data has no numeric column. Make some with model_matrix().")
    if (infinite := np.isinf(table.x).any(axis=0)).any():
        names = np.array(table.names)[infinite]
        raise CircumflexError(f"There are infinite values in {listing(names)}. Correct them.")
    return table
