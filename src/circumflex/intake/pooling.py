"""Pooling a table's rare labels before any fit, so that no model can hold them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.privacy import LEAST_ROWS, RARE
from circumflex.intake.training_data import TrainingData


def with_rare_labels_pooled(training: TrainingData) -> TrainingData:
    """Each category's labels with too few rows become one level. The outcome plays no part."""
    data, schema = training.data, replace(training.schema, pools_rare_labels=True)
    pooled = {
        at: made
        for at, column in enumerate(data.columns)
        if column.is_category and (made := _pooled(column, data.label_counts(at), schema.formula))
    }
    if not pooled:
        return replace(training, schema=schema)
    names = listing(column.name for column in pooled.values())
    note = (
        f"Labels with under {LEAST_ROWS} rows are pooled, so that the model holds none, in {names}."
    )
    weightless = training.with_weightless
    if weightless is not None:
        weightless = _recoded(weightless[0], pooled), weightless[1]
    return replace(
        training,
        data=_recoded(data, pooled),
        schema=replace(
            schema, columns=tuple(pooled.get(at, c) for at, c in enumerate(schema.columns))
        ),
        notes=[*training.notes, note],
        with_weightless=weightless,
    )


def _pooled(column: Column, counts: Ints, formula: str) -> Column | None:
    """A label that the formula quotes stays, since a term needs it."""
    kept = [
        level
        for level, n_rows in zip(column.levels, counts.tolist(), strict=True)
        if n_rows >= LEAST_ROWS or f"'{level}'" in formula or f'"{level}"' in formula
    ]
    if len(kept) == len(column.levels):
        return None
    return replace(column, levels=(*(each for each in kept if each != RARE), RARE), ordered=False)


def _recoded(data: Dataset, pooled: dict[int, Column]) -> Dataset:
    x, columns = data.x.copy(), list(data.columns)
    for at, column in pooled.items():
        place = {level: code for code, level in enumerate(column.levels)}
        codes = np.array([*(place.get(label, place[RARE]) for label in columns[at].labels), np.nan])
        x[:, at], columns[at] = codes[np.nan_to_num(x[:, at], nan=-1).astype(np.intp)], column
    return data.with_x(x, columns)
