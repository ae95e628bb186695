"""Pooling a table's rare labels before any fit, so that no model can hold them."""

from __future__ import annotations

from dataclasses import replace

from circumflex.core.arrays import Ints
from circumflex.core.dataset import Column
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
        weightless = weightless[0].recoded(pooled), weightless[1]
    data, notes = data.recoded(pooled), [*training.notes, note]
    schema = replace(schema, columns=tuple(column.without_rows() for column in data.columns))
    return replace(training, data=data, schema=schema, notes=notes, with_weightless=weightless)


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
