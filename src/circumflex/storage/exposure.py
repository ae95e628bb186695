"""What can be read of single training rows in a model's state, found by looking for it there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.fields import is_computed
from circumflex.core.privacy import LEAST_ROWS
from circumflex.core.running import collect_notes
from circumflex.learners.additive.splines import Splines
from circumflex.pipeline.blend import Blend
from circumflex.pipeline.predictor import Predictor
from circumflex.preprocess.text import rows_by_word

#: Any model holds a few of a column's values, such as its median or a spline's knots.
_MOST_VALUES = 20
#: What steps make of the columns is looked for in this many rows.
_ROWS_THROUGH_STEPS = 20_000


class Contents:
    """The `labels` and the numbers that lie anywhere in an object's state."""

    def __init__(self, state: object) -> None:
        self.labels: set[Any] = set()
        self._numbers: list[Any] = []
        self._arrays: list[Array] = []
        # Objects are kept, so that no later one can have the same id.
        self._seen: dict[int, object] = {}
        self._add(state, ours=True)
        self.numbers = np.concatenate([self._numbers, *self._arrays], dtype=np.float64)

    def _add(self, value: Any, ours: bool) -> None:
        if isinstance(value, float | np.floating):
            self._numbers.append(value)
        if isinstance(value, str | int | float | np.generic | type) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Column):
            self.labels.update(value.labels)
        elif isinstance(value, Splines):
            self._arrays.append(value.places)
        elif isinstance(value, np.ndarray | pd.Index | pd.Series | pd.DataFrame):
            self._add_array(np.asarray(value), ours)
        elif isinstance(value, list | tuple | set | frozenset):
            self._add_items(value, ours)
        elif isinstance(value, dict):
            # Our own keys are the names of settings. A library's may be a vocabulary.
            self._add_items([] if ours else value, ours)
            for item in value.values():
                self._add(item, ours)
        else:
            kind = type(value)
            state = value.__getstate__() if not hasattr(value, "__dict__") else vars(value)
            for name, item in state.items() if isinstance(state, dict) else ():
                if not is_computed(kind, name):
                    self._add(item, kind.__module__.startswith("circumflex."))

    def _add_array(self, array: Array, ours: bool) -> None:
        if array.dtype.kind == "f":
            self._arrays.append(array.ravel())
        elif array.dtype.kind in "OUV":
            self._add_items(array.ravel().tolist(), ours)

    def _add_items(self, items: Any, ours: bool) -> None:
        for item in items:
            if isinstance(item, str):
                self.labels.add(item)
            else:
                self._add(item, ours)


def exposures(state: object, settings: object, predictor: Predictor, data: Dataset) -> list[str]:
    """What `state` holds of the rows of `data`, on which its `predictor` was trained, in words.

    A word that is in the `settings` too, such as a column's name, did not come from a row.
    """
    contents = Contents(state)
    labels = contents.labels - Contents(settings).labels
    found = []
    for what, rare in (("labels", _rare_labels), ("words", _rare_words)):
        names = [c.name for at, c in enumerate(data.columns) if labels & rare(data, at)]
        if names:
            found.append(f"{what} of {listing(names)} that fewer than {LEAST_ROWS} rows have")
    some = data.take(np.random.default_rng(0).permutation(len(data))[:_ROWS_THROUGH_STEPS])
    with collect_notes():
        tables = [_with_roles(data), *_after_each_step(predictor, some.without_outcome())]
    searches = [_Search(contents.numbers, _nearly_double), _Search(contents.numbers, _single)]
    names = [name for table in tables for each in searches for name in each.columns_found(table)]
    if names:
        found.append(f"single rows' values of {listing(list(dict.fromkeys(names)))}")
    return found


def _rare_labels(data: Dataset, at: int) -> set[Any]:
    labels = data.columns[at].labels
    if not labels:
        return set()
    codes = data.cells([at])[:, 0]
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(labels))
    return {labels[code] for code in np.flatnonzero((counts > 0) & (counts < LEAST_ROWS))}


def _rare_words(data: Dataset, at: int) -> set[Any]:
    if data.columns[at].kind != "text":
        return set()
    words, counts = rows_by_word(data.cells([at])[:, 0], data.columns[at])
    return set(words[counts < LEAST_ROWS].tolist())


def _with_roles(data: Dataset) -> Dataset:
    """The predictors, with the outcome, the weights and the times as further columns."""
    beside = {data.outcome.name: data.y.reshape(len(data), -1)[:, 0]}
    beside |= {
        k: v for k, v in {"weights": data.weights, "time": data.time}.items() if v is not None
    }
    own = data.select([]).dense() if data.is_sparse else data
    columns = (*own.columns, *(Column(name, sources=(name,)) for name in beside))
    return Dataset(np.column_stack([own.x, *beside.values()]), columns)


def _after_each_step(predictor: Predictor, data: Dataset) -> Iterator[Dataset]:
    """A later step, or the model, may keep the rows as the earlier steps left them."""
    for step in predictor.steps:
        before, data = data, step.transform(data)
        if data.x is not before.x and not data.is_sparse:
            yield data
    if isinstance(predictor.model, Blend):
        for member in predictor.model.members.values():
            yield from _after_each_step(member.predictor, data.select(member.positions))
    elif not data.is_sparse:
        # An estimator may standardise the columns itself.
        with np.errstate(all="ignore"):
            yield replace(data, x=(data.x - data.x.mean(axis=0)) / data.x.std(axis=0))


def _nearly_double(values: Floats) -> Array:
    """To 36 bits, which outlasts a trip to other units and back."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissas * 2.0**36), exponents - 36))


def _single(values: Floats) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


class _Search:
    """Looks for a table's values among some numbers, at the precision that `rounded` gives."""

    def __init__(self, numbers: Floats, rounded: Callable[[Floats], Array]) -> None:
        numbers = numbers[np.isfinite(numbers)]
        kept = rounded(numbers)
        self.rounded = rounded
        self.numbers = np.append(np.unique(kept[np.isclose(kept, numbers, 1e-10, 0)]), np.nan)

    def columns_found(self, table: Dataset) -> list[str]:
        hits = self._holds(table.x).sum(axis=0)
        return [
            source
            for at in np.flatnonzero(hits > _MOST_VALUES).tolist()
            if table.columns[at].is_numeric and self._holds_many(table.x[:, at])
            for source in table.columns[at].sources
        ]

    def _holds(self, values: Floats) -> Array:
        asked = self.rounded(values)
        places = self.numbers.searchsorted(asked).clip(max=len(self.numbers) - 1)
        return np.asarray(self.numbers[places] == asked)

    def _holds_many(self, values: Floats) -> bool:
        """Whether it has more of the rare values than it has, by chance, of decoys beside them.

        Round values turn up in any file, as counts or as the cuts of trees.
        """
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        rare = distinct[counts < LEAST_ROWS]
        if (n_found := int(self._holds(rare).sum())) <= _MOST_VALUES:
            return False
        step = np.maximum(np.diff(distinct).min(), 1e-6 * np.abs(rare))
        decoys = np.concatenate([rare - step, rare + step])
        decoys = decoys[~np.isin(self.rounded(decoys), self.rounded(distinct))]
        by_chance = len(rare) * self._holds(decoys).mean() if len(decoys) else len(rare)
        return bool(n_found > min(_MOST_VALUES + 2 * by_chance, (len(rare) + by_chance) / 2))
