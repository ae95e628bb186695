"""Steps for categories: `unknown`, `other` and `target`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from circumflex.core import graph
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Row
from circumflex.core.graph import Expression, where
from circumflex.core.limits import require_room
from circumflex.core.method import parameter
from circumflex.core.state import require, storable
from circumflex.formula.variables import labels_of, remark_unseen
from circumflex.preprocess.base import SourceStep, some_columns, substitute, unused_names

_FOLDS = 10
_PERIODS = 20
_LEAST_SMOOTHING, _MOST_SMOOTHING = 0.5, 1000.0


class CategoryStep(SourceStep):
    """A step for each of the user's categories that `only` allows."""

    def takes(self, column: Column) -> bool:
        return column.is_category and not any(isinstance(v, bool) for v in column.levels[:1])


@storable("unknown_level")
class UnknownLevel(CategoryStep):
    """Makes a missing category a level of its own, since it often means that there is none."""

    name = "unknown"

    columns_: tuple[Column, ...]
    incomplete_: list[str]

    def learn(self, data: Dataset, seed: int) -> None:
        incomplete = np.asarray(np.isnan(self.choose(data)).any(axis=0))
        self.incomplete_ = self.names_where(incomplete)
        self.columns_ = tuple(
            _with_levels(
                column,
                (*column.levels, *unused_names(["unknown"], map(str, column.levels))),
                column.ordered and not has_missing,
            )
            for column, has_missing in zip(self.chosen(data), incomplete.tolist(), strict=True)
        )

    def transform(self, data: Dataset) -> Dataset:
        codes = self.values(data)
        own = np.array([len(column.levels) - 1 for column in self.columns_])
        columns = [
            replace(made, other_labels=given.other_labels) if given.other_labels else made
            for made, given in zip(self.columns_, self.chosen(data), strict=True)
        ]
        # Unseen labels come after the levels, of which there is now one more.
        return self.recode(data, np.where(np.isnan(codes), own, codes + (codes >= own)), columns)

    def express(self, row: Row) -> Row:
        def recoded(code: Expression, column: Column) -> Expression:
            own = len(column.levels) - 1
            return graph.fill(where(code >= own, code + 1, code), own)

        return self.express_each(row, recoded, self.columns_)

    def describe(self) -> str:
        if self.incomplete_:
            return f"gave missing values a level of their own in {some_columns(self.incomplete_)}"
        return f"found no missing values in {some_columns(self.names_)}"


@storable("other_level")
class OtherLevel(CategoryStep):
    """Pools the levels that are rarer than `threshold`, and unseen ones, as the level "other"."""

    name = "other"
    simpler_if_larger = ("threshold",)

    threshold: float = parameter(0.05, "A share of the rows or, from 1 on, a count", low=0)

    columns_: tuple[Column, ...]
    #: For each column, the new code of each old one, and last that of the pool.
    codes_: list[Ints]
    n_pooled_: Ints

    def learn(self, data: Dataset, seed: int) -> None:
        x = self.choose(data)
        columns, self.codes_, n_pooled = [], [], []
        for codes, column in zip(x.T, self.chosen(data), strict=True):
            n_levels = len(column.levels)
            counts = np.bincount(codes[codes < n_levels].astype(np.intp), minlength=n_levels)
            sizes = counts if self.threshold >= 1 else counts / max(counts.sum(), 1)
            rare = (sizes < self.threshold) | (counts == 0)
            stays = ~rare & np.array([level != "other" for level in column.levels], dtype=bool)
            kept = tuple(level for level, keep in zip(column.levels, stays, strict=True) if keep)
            n_pooled.append(int((rare & (counts > 0)).sum()))
            columns.append(_with_levels(column, (*kept, "other"), column.ordered and stays.all()))
            self.codes_.append(np.append(np.where(stays, stays.cumsum() - 1, len(kept)), len(kept)))
        self.columns_, self.n_pooled_ = tuple(columns), np.array(n_pooled, dtype=np.int64)

    def transform(self, data: Dataset) -> Dataset:
        given = self.values(data)
        pooled = np.empty_like(given)
        for at, (column, codes) in enumerate(zip(self.chosen(data), self.codes_, strict=True)):
            data = remark_on_new_labels(data, given[:, at], column)
            pooled[:, at] = codes[np.fmin(given[:, at], len(codes) - 1).astype(np.intp)]
        return self.recode(data, np.where(np.isnan(given), np.nan, pooled), self.columns_)

    def express(self, row: Row) -> Row:
        def pooled(code: Expression, codes: Ints) -> Expression:
            return graph.recode(code, np.append(codes, np.nan))

        return self.express_each(row, pooled, self.codes_)

    def describe(self) -> str:
        if not self.n_pooled_.any():
            return f"found no rare levels in {some_columns(self.names_)}"
        pooled = count(int(self.n_pooled_.sum()), "level")
        rows = (
            f"{self.threshold:g} rows"
            if self.threshold >= 1
            else f"{100 * self.threshold:g}% of the rows"
        )
        columns = some_columns(self.names_where(self.n_pooled_ > 0))
        return f"pooled {pooled} with under {rows}, in {columns}"

    def check_state(self) -> None:
        for codes, column in zip(self.codes_, self.columns_, strict=True):
            require(len(codes) and np.isin(codes, range(len(column.levels))).all(), "levels")


@storable("target_encoding")
class TargetEncoding(CategoryStep):
    """Replaces a category by its level's mean outcome, drawn towards the mean of all rows.

    A training row's value comes from other folds, which hold no row of its group and no copy of
    it, or from earlier times. So the model learns how far the values hold for rows that did not
    make them. A missing value is a level, and an unseen level gets the overall mean.
    """

    name = "target"
    simpler_if_larger = ("smoothing",)

    smoothing: float | None = parameter(
        None, "Rows' worth of the overall mean in each level", float, low=0
    )

    #: For each column, a row of values for each level, then for unseen ones, then for missing.
    means_: list[Floats]
    columns_: tuple[Column, ...]

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted = copy.copy(self)
        return fitted, fitted._cross_fit(data, seed)

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        encoded = []
        for codes, column, means in zip(
            self.values(data).T, self.chosen(data), self.means_, strict=True
        ):
            data = remark_on_new_labels(data, codes, column)
            encoded.append(means[_slots(codes, len(means) - 2)])
        return self._encoded(data, np.hstack(encoded))

    def express(self, row: Row) -> Row:
        if len(self.columns_) == len(self.names_):
            return self.express_each(row, graph.recode, [means[:, 0] for means in self.means_])
        pairs = zip(row.at(self.positions_), self.means_, strict=True)
        made = [graph.recode(code, part) for code, means in pairs for part in means.T]
        return self.express_in_place(row, made)

    def describe(self) -> str:
        return f"replaced {some_columns(self.names_)} by the mean outcome of each level"

    def check_state(self) -> None:
        require(all(each.ndim == 2 and len(each) >= 2 for each in self.means_), "the levels' means")

    def _cross_fit(self, data: Dataset, seed: int) -> Dataset:
        x, self.means_, self.columns_ = self.choose(data), [], ()
        if not self.names_:
            return data
        if not len(data.y):
            raise CircumflexError("The step 'target' learns from the outcome. Call fit(X, y).")
        mend = "Pool rare levels with 'other' instead of 'target'."
        require_room(len(data), len(self.names_) * data.outcome.n_classes, "The encoding", mend)
        targets, parts = _targets(data)
        weights = data.weights_or_ones / data.weights_or_ones.mean()
        overall = np.average(targets, axis=0, weights=weights)
        splits, encoded = list(_splits(data, seed)), []
        ids = np.arange(len(data)) if data.rows is None else data.rows
        once = np.unique(ids, return_index=True)[1]
        for codes, column in zip(x.T, self.chosen(data), strict=True):
            slots, n_slots = _slots(codes, len(column.levels)), len(column.levels) + 2
            smoothing = self.smoothing
            if smoothing is None:
                smoothing = _estimated_smoothing(slots[once], targets[once])
            shifts = _shifts(slots, n_slots, targets, weights, smoothing)
            self.means_.append(overall + shifts)
            values = np.tile(overall, (len(data), 1))
            for learned_from, held in splits:
                # As shifts from the fold's own mean, which would otherwise betray the held rows'.
                shifts = _shifts(slots, n_slots, targets, weights * learned_from, smoothing)
                values[held] += shifts[slots[held]]
            encoded.append(values)
        self.columns_ = self._columns(data, parts)
        return self._encoded(data, np.hstack(encoded))

    def _columns(self, data: Dataset, parts: list[Any]) -> tuple[Column, ...]:
        given = self.chosen(data)
        if len(parts) == 1:
            return tuple(
                Column(c.name, sources=c.sources, term=c.name, label=f"{c.name}: mean outcome")
                for c in given
            )
        pairs = [(column, part) for column in given for part in parts]
        names = unused_names([f"{column.name}_{part}" for column, part in pairs], data.names)
        return tuple(
            Column(name, sources=c.sources, term=c.name, label=f"{c.name}: share of {part}")
            for name, (c, part) in zip(names, pairs, strict=True)
        )

    def _encoded(self, data: Dataset, values: Floats) -> Dataset:
        if len(self.columns_) == len(self.names_):
            return self.recode(data, values, self.columns_)
        return substitute(data, self.positions_, values, self.columns_)


def _with_levels(column: Column, levels: tuple[Any, ...], ordered: Any) -> Column:
    return Column(
        column.name, "category", levels, bool(ordered), column.sources, label=column.label
    )


def remark_on_new_labels(data: Dataset, codes: Floats, column: Column) -> Dataset:
    if not column.other_labels:
        return data
    rows = codes >= len(column.levels)
    return remark_unseen(data, rows, column.name, labels_of(codes[rows], column))


def _targets(data: Dataset) -> tuple[Floats, list[Any]]:
    """The numbers that sum up the outcome, with a name for each."""
    outcome = data.outcome
    named = outcome.explained(outcome.from_numbers(outcome.targets(data.y)))
    return np.column_stack(list(named.values())), list(named)


def _slots(codes: Floats, n_levels: int) -> Ints:
    return np.where(np.isnan(codes), n_levels + 1, np.fmin(codes, n_levels)).astype(np.int64)


def _sums(slots: Ints, n_slots: int, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    sums = [np.bincount(slots, weights * target, n_slots) for target in targets.T]
    return np.column_stack(sums), np.bincount(slots, weights, n_slots)[:, None].astype(np.float64)


def _shifts(
    slots: Ints, n_slots: int, targets: Floats, weights: Floats, smoothing: float
) -> Floats:
    """How far each level's smoothed mean lies from the mean of all rows."""
    sums, sizes = _sums(slots, n_slots, targets, weights)
    overall = sums.sum(axis=0) / (sizes.sum() or 1.0)
    shifts: Floats = (sums - sizes * overall) / np.where(sizes > 0, sizes + smoothing, 1.0)
    return shifts


def _estimated_smoothing(slots: Ints, targets: Floats) -> float:
    """The variance within levels over that between them, by one-way analysis of variance."""
    centred, n_rows = targets - targets.mean(axis=0), len(slots)
    sums, sizes = _sums(slots, 0, centred, np.ones(n_rows))
    n_levels = np.count_nonzero(sizes)
    if not 1 < n_levels < n_rows:
        return _MOST_SMOOTHING
    explained = (np.square(sums) / sizes.clip(1)).sum()
    within = (np.square(centred).sum() - explained) / (n_rows - n_levels)
    between = (explained - (n_levels - 1) * within) / (n_rows - np.square(sizes).sum() / n_rows)
    ratio = within / between if between > 0 else np.inf
    return float(np.clip(ratio, _LEAST_SMOOTHING, _MOST_SMOOTHING))


def _splits(data: Dataset, seed: int) -> Iterator[tuple[Bools, Bools]]:
    """The rows to learn from, and the rows that get what was learned."""
    units = np.unique(data.units, return_inverse=True)[1]
    if data.time is None:
        folds = np.random.default_rng(seed).permutation(units.max() + 1)[units] % _FOLDS
        yield from ((folds != fold, folds == fold) for fold in np.unique(folds))
        return
    starts = np.unique(np.quantile(data.time, np.arange(_PERIODS) / _PERIODS, method="lower"))
    periods = starts.searchsorted(data.time, "right")
    # A group that spans periods must not inform its own later rows, so each is split in turn.
    spans = (
        data.kept_whole is not None
        and len(np.unique(units * (_PERIODS + 1) + periods)) > units.max() + 1
    )
    folds = units % (_FOLDS // 2) if spans else np.zeros(len(data), dtype=np.int64)
    for period in np.unique(periods)[1:]:
        for fold in np.unique(folds):
            apart = folds != fold if spans else True
            yield (periods < period) & apart, (periods == period) & (folds == fold)
