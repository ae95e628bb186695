"""Splits that the user gives: by position, or through a scikit-learn splitter."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, control_of, count
from circumflex.core.limits import MAX_RESAMPLES
from circumflex.core.seeds import derive_seed
from circumflex.resampling.splits import Layout, ListedRows, Resamples, Split, limit_resamples

Rows = tuple[Ints, ...] | dict[str, Ints]


def read_index(index: Any, index_out: Any) -> tuple[Rows | Resamples, Rows | None]:
    """`index` and `index_out` as arrays of positions, from any form that they may take."""
    if isinstance(index, Resamples) and index_out is None:
        return index, None
    names, entries = _entries("index", index)
    pairs = [isinstance(entry, Split) or _is_pair(entry) for entry in entries]
    held_out = None if index_out is None else _entries("index_out", index_out)[1]
    if all(pairs):
        if held_out is not None:
            raise CircumflexError(
                "The splits in index have their own held-out rows. Leave out index_out."
            )
        names = names or [entry.name if isinstance(entry, Split) else "" for entry in entries]
        entries, held_out = map(list, zip(*entries, strict=True))
    if held_out is not None and len(held_out) != len(entries):
        raise CircumflexError(
            f"index has {count(len(entries), 'resample')} and index_out has {len(held_out)}. "
            "Give the held-out rows of each."
        )
    train = tuple(_positions("index", entry) for entry in entries)
    test = None if held_out is None else tuple(_positions("index_out", rows) for rows in held_out)
    named = all(names) and len(set(names)) == len(train)
    return dict(zip(names, train, strict=True)) if named else train, test


def indexed_rows(
    index: Rows | Resamples, index_out: Rows | None, data: Dataset, kept: Bools | None
) -> Layout:
    """The given splits, as positions in `data`, which holds the table's `kept` rows."""
    n_table = len(data) if kept is None else len(kept)
    splits: Sequence[Split]
    if not isinstance(index, Resamples):
        splits = _complete(index, index_out, n_table)
    elif index.n_rows != n_table:
        raise CircumflexError(
            f"The splits in index were made for {count(index.n_rows, 'row')}, and the data has "
            f"{n_table:,}. Make them from the table that you train on."
        )
    elif n_table == len(data):
        if data.groups is not None:
            _check(index, data, "index")
        return index.layout
    else:
        splits = index
    if kept is not None and n_table != len(data):
        place = np.cumsum(kept) - 1
        splits = [
            Split(place[each.train[kept[each.train]]], place[each.test[kept[each.test]]], each.name)
            for each in splits
        ]
    _check(splits, data, "index")
    return ListedRows.of(splits, len(data))


def splitter_rows(splitter: Any, data: Dataset, time: Floats | None, seed: int) -> Layout:
    """The splits of a scikit-learn splitter, which sees the rows in time order."""
    name = type(splitter).__name__
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy.copy(splitter)
        splitter.random_state = derive_seed(seed, "resamples")
    else:
        # A RandomState inside it would otherwise move on with every call.
        splitter = copy.deepcopy(splitter)
    order = np.arange(len(data)) if time is None else np.argsort(time, kind="stable")
    seen = data if time is None else data.take(order)
    try:
        with warnings.catch_warnings():
            # A splitter that ignores the groups is refused below, if it cuts one.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = islice(splitter.split(seen.x, seen.y, seen.groups), MAX_RESAMPLES + 1)
            splits = [Split(np.sort(order[train]), np.sort(order[test])) for train, test in pairs]
    except (ValueError, IndexError) as error:
        raise CircumflexError(f"{name} cannot split these rows: {error}") from error
    if not splits:
        raise CircumflexError(f"{name} gave no splits. For no resampling, use 'none'.")
    limit_resamples(len(splits))
    _check(splits, data, name)
    return ListedRows.of(splits, len(data))


def _entries(argument: str, given: Any) -> tuple[list[str], list[Any]]:
    if isinstance(given, Split):
        return [], [given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise CircumflexError(
            f"{argument} must hold a list of row positions for each resample, not {given!r}."
        )
    names = [str(name) for name in given] if isinstance(given, Mapping) else []
    entries = list(given.values() if isinstance(given, Mapping) else given)
    if not entries:
        raise CircumflexError(f"{argument} is empty. Give the rows of at least one resample.")
    if np.isscalar(entries[0]):
        return [], [entries]
    limit_resamples(len(entries))
    return names, entries


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and not np.isscalar(entry[0])


def _positions(argument: str, entry: Any) -> Ints:
    try:
        values = np.asarray(entry)
    except ValueError:
        values = np.asarray(None)
    numeric = values.ndim == 1 and values.dtype.kind in "iuf"
    if not numeric or not ((values >= 0) & (values < 2**62) & (values == values.round())).all():
        is_mask = values.dtype == bool
        mend = " Turn a mask into positions with numpy.flatnonzero." if is_mask else ""
        raise CircumflexError(
            f"Each resample in {argument} must be a list of row positions, counted from 0.{mend}"
        )
    return np.sort(values.astype(np.int64))


def _complete(index: Rows, index_out: Rows | None, n_rows: int) -> list[Split]:
    names = list(index) if isinstance(index, dict) else [""] * len(index)
    trains = list(index.values() if isinstance(index, dict) else index)
    tests = list(index_out.values() if isinstance(index_out, dict) else index_out or ())
    for argument, parts in (("index", trains), ("index_out", tests)):
        last = max((part[-1] for part in parts if len(part)), default=0)
        if last >= n_rows:
            raise CircumflexError(
                f"{argument} holds the position {last:,}, but the data has "
                f"{count(n_rows, 'row')}. Positions count from 0."
            )
    tests = tests or [np.flatnonzero(np.bincount(train, minlength=n_rows) == 0) for train in trains]
    return [Split(*parts) for parts in zip(trains, tests, names, strict=True)]


def _check(splits: Sequence[Split], data: Dataset, origin: str) -> None:
    for number, (train, test) in enumerate(splits, start=1):
        where = f"Resample {number} of {origin}"
        if not len(train) or not len(test):
            side = "held-out" if len(train) else "training"
            raise CircumflexError(f"{where} has no {side} rows. Each resample needs both kinds.")
        if shared := int(np.isin(test, train).sum()):
            raise CircumflexError(
                f"{where} trains on {count(shared, 'row')} that it also holds out, which would "
                "flatter the scores. Keep each row on one side."
            )
        if data.groups is not None and np.isin(data.groups[test], data.groups[train]).any():
            raise CircumflexError(
                f"{where} has rows of one group on both sides. Make the splits with group_k_fold "
                f"or scikit-learn's GroupKFold, or use {control_of('cv')}."
            )
