"""What a table holds, and what would trouble a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, listing
from circumflex.core.layout import cell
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
from circumflex.tables.encoding import decode_column, encode_for_training
from circumflex.tables.text import is_identifier, look_like_numbers

_MOST_FOR_COLLINEARITY = 2000
_BANDS, _LABELS = 16, 4

UNREADABLE = "unreadable"
EMPTY, CONSTANT, NEARLY_CONSTANT = "no values", "constant", "near-zero variance"
UNIQUE, NEARLY_UNIQUE = (f"identifier: it differs in {n}every row" for n in ("", "nearly "))
COUNTER, MANY_LEVELS, INFINITE = (
    "identifier: it counts the rows",
    "too many levels",
    "infinite values",
)


@dataclass(frozen=True)
class Finding:
    """What one column holds. `bars` has the rows in each of its bands, or its commonest labels."""

    type: str
    missing: int
    distinct: int
    troubles: list[str]
    bars: list[tuple[str, int]]


def inspect_table(frame: pd.DataFrame, unread: Mapping[str, str]) -> pd.DataFrame:
    """A row per column: its type, missing cells, distinct values and troubles."""
    rows = [
        (each.type, each.missing, each.distinct, "; ".join(each.troubles))
        for each in inspect_columns(frame, unread).values()
    ]
    headings = ["type", "missing", "distinct", "troubles"]
    return pd.DataFrame(rows, frame.columns.rename("column"), headings)


def inspect_columns(frame: pd.DataFrame, unread: Mapping[str, str]) -> dict[str, Finding]:
    """`unread` says why some columns were left as text."""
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
            EMPTY: n_distinct == 0,
            CONSTANT: n_distinct == 1,
            NEARLY_CONSTANT: is_nearly_constant and n_distinct > 1,
            UNIQUE: identifies and n_distinct == n_known,
            NEARLY_UNIQUE: identifies and n_distinct < n_known,
            "numbers held as text": column.held_as == "text" and look_like_numbers(column.levels),
            COUNTER: counts_rows,
            MANY_LEVELS: len(column.levels) > MAX_LEVELS and not identifies,
            INFINITE: np.isinf(values).any(),
        }
        troubles[column.name] += [trouble for trouble, holds in flags.items() if holds]
    numeric = np.array([column.is_numeric for column in columns], dtype=bool)
    usable = np.flatnonzero(numeric & (found.n_distinct > 1) & ~np.isinf(data.x).any(axis=0))
    usable = np.intersect1d(usable, numeric_positions(columns))
    # On a busy machine, a library's own threads take many times as long as one.
    with threadpool_limits(1):
        for name, trouble in _collinear(data.select(usable)):
            troubles[name].append(trouble)
    read = {
        column.name: (column.kind, int(n_distinct), _bars(values, column, n_distinct))
        for column, n_distinct, values in zip(data.columns, found.n_distinct, data.x.T, strict=True)
    }
    findings = {}
    for name, n_missing in frame.isna().sum().items():
        kind, n_values, bars = read.get(name, (UNREADABLE, 0, []))
        findings[name] = Finding(kind, int(n_missing), n_values, troubles[name], bars)
    return findings


def _bars(values: Floats, column: Column, n_distinct: int) -> list[tuple[str, int]]:
    """Even bands are named by their starts, but the last by the largest value."""
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    if column.is_numeric and n_distinct > _LABELS:
        # Halved, so that the range of the largest floats is a float too.
        low, high = values.min() / 2, values.max() / 2
        width = (high - low) / _BANDS or 1.0
        if (values == values.round()).all():
            # Each band holds as many whole numbers as the next.
            width = np.floor(2 * width + 1) / 2
        counts = np.bincount(((values / 2 - low) / width).astype(np.int64).clip(max=_BANDS - 1))
        shown = 2 * np.append(low + width * np.arange(len(counts) - 1), high)
    else:
        sizes = pd.Series(values).value_counts().head(_LABELS)
        shown, counts = sizes.index.to_numpy(), sizes.to_numpy()
    if column.is_numeric:
        labels = decode_column(shown, column).tolist()
    else:
        labels = [column.labels[int(code)] for code in shown]
    return [(cell(label), int(n)) for label, n in zip(labels, counts, strict=True)]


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
