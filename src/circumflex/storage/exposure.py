"""What can be read of single training rows in a model's state, found by looking for it there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import listing
from circumflex.core.privacy import LEAST_ROWS, RARE
from circumflex.core.running import collect_notes
from circumflex.core.state import is_computed
from circumflex.learners.additive import ThinPlateSplines
from circumflex.learners.trees.stored import Trees
from circumflex.pipeline.predictor import Blend, Predictor
from circumflex.preprocess.terms import terms_of
from circumflex.preprocess.text import Tfidf

#: Any model holds a few of a column's values, such as its median or a spline's knots.
_MOST_VALUES = 20
#: What steps make of the columns is looked for in this many rows.
_ROWS_THROUGH_STEPS = 20_000


class Contents:
    """The `labels` and the numbers that lie anywhere in an object's state.

    Labels that are a column's levels are kept apart, under the names of its sources.
    """

    def __init__(self, state: object) -> None:
        self.labels: set[Any] = set()
        self.levels: dict[str, set[Any]] = defaultdict(set)
        self.matrices: list[Floats] = []
        self.readers: list[Tfidf] = []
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
        if isinstance(value, Tfidf) and "words_" in vars(value):
            self.readers.append(value)
        if isinstance(value, Column):
            for name in (value.name, *value.sources):
                self.levels[name].update(value.labels)
        elif isinstance(value, ThinPlateSplines):
            self._arrays.append(value.places)
        elif isinstance(value, Trees):
            # A forest's cut between two values often equals a third, and nothing tells when.
            self._arrays += [value.values[~value.is_split], value.rules.cuts]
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
            if array.ndim == 2:
                self.matrices.append(array)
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
    contents, found = Contents(state), []
    known = Contents(settings).labels | {RARE}
    places = list(enumerate(data.names))
    tallies = {
        "labels": {name: _label_counts(data, at) for at, name in places},
        "words": {name: _word_counts(data, at, contents.readers) for at, name in places},
    }
    # 'None' may be rare in one column, and in the file because it is common in another.
    every = (each for counts in tallies.values() for each in counts.values())
    common = {label for each in every for label, n in each.items() if n >= LEAST_ROWS}
    loose = contents.labels - common
    for what, counts in tallies.items():
        names = []
        for name, each in counts.items():
            rare = {label for label, n in each.items() if 0 < n < LEAST_ROWS} - known
            if rare & loose or (what == "labels" and rare & contents.levels[name]):
                names.append(name)
        if names:
            found.append(f"{what} of {listing(names)} that fewer than {LEAST_ROWS} rows have")
    some = data.take(np.random.default_rng(0).permutation(len(data))[:_ROWS_THROUGH_STEPS])
    with collect_notes():
        stepped = list(_after_each_step(predictor, some.without_outcome()))
    searches = [_Search(contents.numbers, _nearly_double), _Search(contents.numbers, _single)]
    tables = [_with_roles(data), *stepped]
    names = [name for table in tables for each in searches for name in each.columns_found(table)]
    for table in (some, *stepped):
        if not table.is_sparse and _holds_whole_rows(contents.matrices, table.x):
            names += [source for column in table.columns for source in column.sources]
    if names:
        found.append(f"single rows' values of {listing(list(dict.fromkeys(names)))}")
    return found


def _label_counts(data: Dataset, at: int) -> dict[Any, int]:
    labels = data.columns[at].labels
    return dict(zip(labels, data.label_counts(at).tolist(), strict=False)) if labels else {}


def _word_counts(data: Dataset, at: int, readers: list[Tfidf]) -> dict[Any, int]:
    """The words of free text, and the terms that the `readers` keep of any column."""
    column, found = data.columns[at], dict[Any, int]()
    if column.is_numeric:
        return {}
    codes = data.cells([at])[:, 0]
    for reader in readers:
        found |= reader.rows_by_term(codes, column)
    if column.kind == "text":
        words = terms_of(column, "words")
        found |= dict(zip(words.names.to_pylist(), words.n_rows(codes).tolist(), strict=True))
    return found


def _with_roles(data: Dataset) -> Dataset:
    """The predictors, with the outcome, the weights and the times as further columns."""
    roles = {"weights": data.weights, "time": data.time}
    beside = {data.outcome.name: data.outcome.main_part(data.y)}
    beside |= {name: values for name, values in roles.items() if values is not None}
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


def _holds_whole_rows(matrices: list[Floats], x: Floats) -> bool:
    """Round values say little one at a time, but side by side they are someone's row."""
    alike = [each for each in matrices if len(each) > _MOST_VALUES and each.shape[1] == x.shape[1]]
    if not alike or x.shape[1] < 2:
        return False
    counts = Counter(map(bytes, _single(x)))
    held = {bytes(row) for each in alike for row in _single(each)}
    return sum(0 < counts[row] < LEAST_ROWS for row in held) > _MOST_VALUES


def _nearly_double(values: Floats) -> Array:
    """To 36 bits, which outlasts a trip to other units and back."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissas * 2.0**36), exponents - 36))


def _single(values: Floats) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, order="C")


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

        Round numbers turn up in any file, as counts or as the cuts of trees. So decoys are as round
        as their value: 52,500 has 52,400 and 52,600, or else 51,500 and 53,500.
        """
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        rare = distinct[counts < LEAST_ROWS]
        if (n_found := int(self._holds(rare).sum())) <= _MOST_VALUES:
            return False
        steps = np.multiply.outer([[-1, 1], [-10, 10]], _last_places(rare))
        by_chance = self._holds(rare + steps).mean(axis=1).max(axis=0).sum()
        margin = min(by_chance, (len(rare) - by_chance) / 2)
        return bool(n_found > _MOST_VALUES + by_chance + margin)


def _last_places(values: Floats) -> Floats:
    """The place of each one's last digit but zeros, among its first seven: 100 for 52,500."""
    first = np.floor(np.log10(np.abs(np.where(values == 0, 1, values))))
    digits = np.round(values / 10 ** (first - 6))
    n_zeros = sum(digits % 10**power == 0 for power in range(1, 7))
    return np.asarray(10 ** (first - 6 + n_zeros))
