"""What a table holds, and what would trouble a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.limits import MAX_LEVELS
from circumflex.intake.cautions import row_counters
from circumflex.preprocess.base import means, numeric_positions
from circumflex.preprocess.filters import (
    CorrelationFilter,
    Correlations,
    NearZeroVariance,
    correlated,
    dependencies,
    frequencies,
)
from circumflex.tables.column_types import describe_columns
from circumflex.tables.encoding import encode_for_training
from circumflex.tables.text import is_identifier, look_like_numbers

_MOST_FOR_COLLINEARITY = 2000


def inspect_table(frame: pd.DataFrame, unread: Mapping[str, str]) -> pd.DataFrame:
    """A row per column: its type, missing cells, distinct values and troubles."""
    troubles = defaultdict(list, {name: [cause] for name, cause in unread.items()})
    columns: list[Column] = []
    for name in frame.columns:
        try:
            columns += describe_columns(frame[[name]])
        except CircumflexError as error:
            troubles[name].append(str(error))
    data = encode_for_training(frame, columns)
    found = frequencies(data.x)
    nearly = found.nearly_constant(NearZeroVariance.freq_cut, NearZeroVariance.unique_cut)
    facts = zip(columns, found.n_distinct, nearly, row_counters(data), data.x.T, strict=True)
    for column, n_distinct, is_nearly_constant, counts_rows, values in facts:
        identifies = column.is_category and is_identifier(frame[column.name])
        n_known = np.count_nonzero(~np.isnan(values))
        flags = {
            "no values": n_distinct == 0,
            "constant": n_distinct == 1,
            "near-zero variance": is_nearly_constant and n_distinct > 1,
            "identifier: it differs in every row": identifies and n_distinct == n_known,
            "identifier: it differs in nearly every row": identifies and n_distinct < n_known,
            "numbers held as text": column.held_as == "text" and look_like_numbers(column.levels),
            "identifier: it counts the rows": counts_rows,
            "too many levels": len(column.levels) > MAX_LEVELS and not identifies,
            "infinite values": np.isinf(values).any(),
        }
        troubles[column.name] += [trouble for trouble, holds in flags.items() if holds]
    numeric = np.array([column.is_numeric for column in columns], dtype=bool)
    usable = np.flatnonzero(numeric & (found.n_distinct > 1) & ~np.isinf(data.x).any(axis=0))
    usable = np.intersect1d(usable, numeric_positions(columns))
    for name, trouble in _collinear(data.select(usable)):
        troubles[name].append(trouble)
    distinct = pd.Series(found.n_distinct, data.names)
    kinds = {column.name: column.kind for column in columns}
    return pd.DataFrame(
        {
            "type": [kinds.get(name, "unreadable") for name in frame.columns],
            "missing": frame.isna().sum().to_numpy(),
            "distinct": distinct.reindex(frame.columns, fill_value=0),
            "troubles": ["; ".join(troubles[name]) for name in frame.columns],
        },
        index=frame.columns.rename("column"),
    )


def _collinear(data: Dataset) -> list[tuple[str, str]]:
    if not 1 < data.n_columns <= _MOST_FOR_COLLINEARITY:
        return []
    names, whole = np.array(data.names), data.x[~np.isnan(data.x).any(axis=1)]
    exact = dependencies(whole - means(whole)) if len(whole) > data.n_columns else {}
    found = [
        (at, f"collinear with {listing(names[parts], 5)}")
        for at, parts in exact.items()
        if len(parts)
    ]
    correlations, positions = Correlations(data.x), np.arange(data.n_columns)
    close = correlated(correlations, CorrelationFilter.cutoff, exact=False)
    for at, other in close.items():
        if at not in exact and other not in exact:
            size = correlations.between(positions[[at]], positions[[other]])[0, 0]
            found.append((at, f"correlated with '{names[other]}' ({size:.2f})"))
    return [(str(names[at]), trouble) for at, trouble in found]
