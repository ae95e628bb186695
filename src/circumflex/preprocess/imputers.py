"""Steps that fill in missing values: `medianImpute`, `knnImpute` and `bagImpute`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks, double_cuts
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count, listing
from circumflex.core.expressing import NotExportable, Row
from circumflex.core.graph import MISSING, Expression, where
from circumflex.core.method import parameter
from circumflex.core.running import note, stop_if_cancelled
from circumflex.core.state import MaybeAbsent, require, storable
from circumflex.preprocess.base import (
    SourceStep,
    all_finite,
    deviations,
    divisors,
    means,
    numeric_positions,
    some_columns,
    unused_names,
)
from circumflex.preprocess.nearest import least_cells
from circumflex.resampling.drawing import bootstrap_counts

if TYPE_CHECKING:
    from circumflex.learners.trees.stored import Trees


_BLOCK_CELLS = 2_000_000
# With a smaller share of complete rows, the nearest of them are too far away to be of use.
_LEAST_COMPLETE = 0.1
# Squared distances, in standard deviations, that differ by less than this are tied.
_TIED = 1e-8

# Together these bound a tree's time and the size of a saved model.
_MOST_LEAVES = 256
_MOST_ROWS = 10_000
_MOST_PREDICTORS = 100
_LEAST_LEAF = 5
_BLOCK_ROWS = 20_000


class Imputer(SourceStep):
    """Fills the missing values in all columns but free text, and changes no other cell.

    A subclass writes `estimate`. Where that has no answer, the column's typical value serves.
    """

    add_indicator: bool = parameter(False, "Add a was-missing column")

    fills_: Bools
    labelled_: Bools
    typical_: Floats
    had_missing_: Bools
    empty_: Bools
    indicators_: tuple[Column, ...]
    positions_: MaybeAbsent[Ints]

    def estimate(self, x: Floats, missing: Bools) -> Floats:
        """For rows with all columns, a value or NaN for each `missing` cell, row by row."""
        raise NotImplementedError

    def way(self) -> str:
        """How it fills them, for the printout."""
        raise NotImplementedError

    def express_estimates(self, row: Row) -> list[Expression]:
        """`estimate`, for every column, as expressions for an export."""
        raise NotExportable(
            f"the step '{self.name}' searches the training rows",
            "Train with 'bagImpute' or 'medianImpute' in its place.",
        )

    def check_state(self) -> None:
        arrays = (self.fills_, self.labelled_, self.typical_, self.had_missing_, self.empty_)
        require({array.shape for array in arrays} == {(len(self.names_),)}, "an imputer")

    def takes(self, column: Column) -> bool:
        return column.kind != "text"

    def keeps_order_of(self, column: Column) -> bool:
        return not self.reads_across_columns or self.only == (column.name,)

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        fitted, rows = copy.copy(self), data.dense()
        # The codes of free text say nothing about its rows.
        if not all(taken := list(map(self.takes, data.columns))):
            rows = rows.with_x(np.where(taken, rows.x, 0.0))
        fitted.learn(rows, seed)
        return fitted, fitted.transform(data)

    def learn(self, data: Dataset, seed: int) -> None:
        self.names_ = data.names
        self.fills_ = np.array(list(map(self.covers, data.columns)), dtype=bool)
        self.labelled_ = np.array([c.kind in ("category", "boolean") for c in data.columns], bool)
        self.typical_ = typical_values(data.x, self.labelled_)
        n_missing = np.isnan(data.x).sum(axis=0) * self.fills_
        self.had_missing_, self.empty_ = n_missing > 0, n_missing == len(data)
        if self.empty_.any():
            note(
                f"{self.name} found no value of {listing(self.names_where(self.empty_))} in the "
                "training rows, and filled in a constant."
            )
        marked = [data.columns[at] for at in np.flatnonzero(self.had_missing_ & self.add_indicator)]
        made = unused_names([f"{column.name}_missing" for column in marked], self.names_)
        self.indicators_ = tuple(
            Column(name, sources=c.sources or (c.name,), term=name, label=f"{c.title}: missing")
            for name, c in zip(made, marked, strict=True)
        )

    def transform(self, data: Dataset) -> Dataset:
        if not self.indicators_ and all_finite(data.stored):
            return data
        data = data.dense()
        missing = np.isnan(data.x) & self.fills_
        x = data.x.copy()
        rows = np.flatnonzero(missing.any(axis=1))
        if len(rows):
            # A row with an infinity is flagged, and its estimates do not matter.
            known = np.where(np.isinf(x[rows]), np.nan, x[rows])
            for position, column in enumerate(data.columns):
                if column.other_labels:
                    codes = known[:, position]
                    codes[codes >= len(column.levels)] = self.typical_[position]
            estimates = self.estimate(known, missing[rows])
            typical = self.typical_[np.nonzero(missing)[1]]
            x[missing] = np.where(np.isnan(estimates), typical, estimates)
        if self.indicators_:
            x = np.hstack([x, missing[:, self.had_missing_]])
        return data.with_x(x, data.columns + self.indicators_)

    def express(self, row: Row) -> Row:
        values, estimates = list(row.values), self.express_estimates(row)
        for at in np.flatnonzero(self.fills_).tolist():
            values[at] = graph.fill(values[at], estimates[at])
        marked = row.at(np.flatnonzero(self.had_missing_)) if self.indicators_ else []
        return row.with_values([*values, *(where(each.is_missing(), 1, 0) for each in marked)])

    def filled(self) -> tuple[str, ...]:
        return tuple(self.names_where(self.had_missing_))

    def describe(self) -> str:
        incomplete = self.names_where(self.had_missing_ & ~self.empty_)
        if incomplete:
            parts = [f"filled missing values in {some_columns(incomplete)} {self.way()}"]
        else:
            columns = some_columns(self.names_where(self.fills_))
            parts = [f"fills any missing values in {columns} {self.way()}"]
        if self.empty_.any():
            parts.append(
                f"put a constant in {some_columns(self.names_where(self.empty_))} (all missing)"
            )
        if self.indicators_:
            parts.append(f"added {some_columns([column.name for column in self.indicators_])}")
        return "; ".join(parts)


@storable("median_impute")
class MedianImpute(Imputer):
    """Fills in the column's median, or its commonest category."""

    name = "medianImpute"

    def estimate(self, x: Floats, missing: Bools) -> Floats:
        return self.typical_[np.nonzero(missing)[1]]

    def express_estimates(self, row: Row) -> list[Expression]:
        return [graph.constant(each) for each in self.typical_]

    def way(self) -> str:
        labels = (self.labelled_ & self.fills_).any()
        return "with the median" + (" or the commonest category" if labels else "")


@storable("knn_impute")
class KnnImpute(Imputer):
    """Fills in the mean, or the vote, of the `k` nearest rows and those tied with them.

    Distances are over the standardised numeric columns that the row has. The donors are the
    complete training rows, as in caret, or all rows where few are complete.
    """

    holds_rows = "those that knnImpute fills missing values from"
    name = "knnImpute"
    reads_across_columns = True
    simpler_if_larger = ("k",)

    k: int = parameter(5, "Number of neighbours", low=1)

    measured_: Ints
    deviations_: Floats
    means_: Floats
    donors_: Floats

    def way(self) -> str:
        return f"from the {count(self.k, 'nearest row')}"

    def learn(self, data: Dataset, seed: int) -> None:
        super().learn(data, seed)
        numeric = numeric_positions(data.columns)
        spread = deviations(data.x[:, numeric])
        self.measured_, self.deviations_ = numeric[spread > 0], spread[spread > 0]
        self.means_ = means(data.x[:, self.measured_])
        # The copies of a bootstrap row are one neighbour.
        rows = data.distinct()[0].x
        complete = ~np.isnan(rows[:, self.measured_]).any(axis=1)
        enough = complete.sum() >= max(self.k, _LEAST_COMPLETE * len(rows))
        self.donors_ = rows[complete] if enough else rows

    def estimate(self, x: Floats, missing: Bools) -> Floats:
        # Equal rows are looked up once: they are common just where ties make a look-up slow.
        cells = x.view(np.dtype((np.void, x.strides[0]))).ravel()
        _, first, copies = np.unique(cells, return_index=True, return_inverse=True)
        x, wanted = x[first], missing[first]
        queries, donors = self._standardise(x), np.nan_to_num(self._standardise(self.donors_))
        # Minus twice the products plus the donor's squares: the distance, up to a constant.
        left = np.hstack([-2 * np.nan_to_num(queries), ~np.isnan(queries)])
        right = np.vstack([donors.T, donors.T**2])
        lacking = np.ascontiguousarray(np.isnan(self.donors_).T)
        some_lack = lacking.any(axis=1)
        # A row with nothing to measure by gets the typical values.
        rows = np.flatnonzero(~np.isnan(queries).all(axis=1))
        filled = np.full(x.shape, np.nan)
        for block in self._blocks(len(rows)):
            at = rows[block]
            distances = left[at] @ right
            self._fill_from_all(filled, at, wanted[at] & ~some_lack, distances)
            self._fill_from_some(filled, at, wanted[at] & some_lack, distances, lacking)
        estimates: Floats = filled[copies][missing]
        return estimates

    def check_state(self) -> None:
        super().check_state()
        require(self.measured_.shape == self.means_.shape == self.deviations_.shape, "scales")
        require(np.isin(self.measured_, range(len(self.typical_))).all(), "measured columns")
        require(self.donors_.shape[1:] == self.typical_.shape, "the donors")
        require(self.k >= 1 and len(self.donors_), "the number of neighbours")

    def _standardise(self, x: Floats) -> Floats:
        return (x[:, self.measured_] - self.means_) / self.deviations_

    def _blocks(self, n: int) -> Iterator[slice]:
        for block in blocks(n, len(self.donors_), _BLOCK_CELLS):
            stop_if_cancelled()
            yield block

    def _fill_from_all(self, filled: Floats, at: Ints, missing: Bools, distances: Floats) -> None:
        """Fill columns that every donor has, so that one search serves the whole row."""
        if not missing.any():
            return
        row, donor = _nearest(distances, self.k)
        for column in np.flatnonzero(missing.any(axis=0)).tolist():
            asks = missing[row, column]
            values = self.donors_[donor[asks], column]
            labelled = np.full(len(values), self.labelled_[column])
            filled[at, column] = _pool(row[asks], values, labelled, len(at))

    def _fill_from_some(
        self, filled: Floats, at: Ints, missing: Bools, distances: Floats, lacking: Bools
    ) -> None:
        """Fill each cell from the nearest of the donors that have its column."""
        cells = np.argwhere(missing)
        for block in self._blocks(len(cells)):
            row, column = cells[block].T
            own = distances[row]
            own[lacking[column]] = np.inf
            cell, donor = _nearest(own, self.k)
            values = self.donors_[donor, column[cell]]
            filled[at[row], column] = _pool(cell, values, self.labelled_[column[cell]], len(row))


@storable("bag_impute")
class BagImpute(Imputer):
    """Fills in what `n_trees` bagged trees predict from the row's other columns.

    Only a column with missing values in training gets trees, unless `only` names it or the table
    is narrow. The trees see the typical value in place of another missing one.
    """

    name = "bagImpute"
    reads_across_columns = True

    n_trees: int = parameter(10, "Number of trees per column", low=1)

    means_: Floats
    divisors_: Floats
    trees_: dict[int, Trees]

    def way(self) -> str:
        return f"by {count(self.n_trees, 'bagged tree')}"

    def learn(self, data: Dataset, seed: int) -> None:
        super().learn(data, seed)
        self.means_, self.divisors_ = means(data.x), divisors(data.x)
        inputs = self._inputs(data.x)
        rng = np.random.default_rng(seed)
        narrow = self.only is not None or data.n_columns <= _MOST_PREDICTORS
        modelled = (self.fills_ if narrow else self.had_missing_) & ~self.empty_
        self.trees_ = {
            column: self._grow(inputs, data.x[:, column], column, rng)
            for column in np.flatnonzero(modelled & (data.n_columns > 1)).tolist()
        }

    def estimate(self, x: Floats, missing: Bools) -> Floats:
        inputs = self._inputs(x)
        filled = np.full(x.shape, np.nan)
        for column in self.trees_.keys() & np.flatnonzero(missing.any(axis=0)).tolist():
            rows = np.flatnonzero(missing[:, column])
            for block in np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS):
                trees = self.trees_[column]
                answers = trees.values.take(trees.leaves(inputs[block]).T)
                pooled = _commonest(answers) if self.labelled_[column] else answers.mean(axis=1)
                filled[block, column] = pooled
        return filled[missing]

    def express_estimates(self, row: Row) -> list[Expression]:
        from circumflex.learners.trees.expressing import TreeExpresser

        inputs, estimates = [], [graph.constant(each) for each in self.typical_]
        for at, (value, column) in enumerate(zip(row.values, row.data.columns, strict=True)):
            if not column.is_numeric:
                value = where(value >= len(column.levels), MISSING, value)
            inputs.append((graph.fill(value, estimates[at]) - self.means_[at]) / self.divisors_[at])
        for at, trees in self.trees_.items():
            # The trees compare in single precision.
            near = trees.values.astype(np.float32)
            cuts = double_cuts(np.where(near > trees.values, np.nextafter(near, -np.inf), near))
            values = np.where(trees.is_split, cuts, trees.values)
            expresser = TreeExpresser(replace(trees, values=values), inputs)
            if self.labelled_[at]:
                codes = range(int(trees.values[~trees.is_split].max()) + 1)
                estimates[at] = expressing.argmax(
                    [expresser.sum(1.0 * (values == k)) for k in codes]
                )
            else:
                estimates[at] = expresser.sum(values) / len(trees)
        return estimates

    def check_state(self) -> None:
        super().check_state()
        for column, trees in self.trees_.items():
            shapes = {self.means_.shape, self.divisors_.shape, self.typical_.shape}
            require(len(shapes) == 1 and 0 <= column < len(self.means_), "the imputed columns")
            require(len(trees), "the trees")
            trees.check_sums(len(self.means_), 1)

    def _inputs(self, x: Floats) -> Array:
        # Standardised, because the trees are grown in single precision.
        standard = (np.where(np.isnan(x), self.typical_, x) - self.means_) / self.divisors_
        return standard.clip(-1e30, 1e30).astype(np.float32)

    def _grow(self, inputs: Array, target: Floats, column: int, rng: np.random.Generator) -> Trees:
        # Imported here, so that the other imputers never wait for scikit-learn or numba.
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        from circumflex.learners.trees.stored import Trees

        known = np.flatnonzero(~np.isnan(target))
        others = _likeliest_predictors(inputs, column)
        labelled = self.labelled_[column]
        grower = DecisionTreeClassifier if labelled else DecisionTreeRegressor
        centre, unit = (0.0, 1.0) if labelled else (self.means_[column], self.divisors_[column])
        trees = []
        for _ in range(self.n_trees):
            stop_if_cancelled()
            counts = bootstrap_counts(len(known), 1, rng, min(len(known), _MOST_ROWS))[0]
            rows, copies = known[counts > 0], counts[counts > 0]
            grown = grower(
                min_samples_leaf=max(1, min(_LEAST_LEAF, len(rows) // 4)),
                max_leaf_nodes=_MOST_LEAVES,
                random_state=int(rng.integers(2**31)),
            ).fit(inputs[np.ix_(rows, others)], (target[rows] - centre) / unit, copies)
            tree, is_split = grown.tree_, grown.tree_.children_left >= 0
            outputs = tree.value[:, 0]
            answers = grown.classes_[outputs.argmax(axis=1)] if labelled else outputs[:, 0]
            # With `max_leaf_nodes` a tree grows best first, so a right child follows its left.
            columns = np.where(is_split, others[tree.feature.clip(0)], -1)
            jumps = np.where(is_split, tree.children_left - np.arange(tree.node_count), 0)
            values = np.where(is_split, tree.threshold, answers * unit + centre)
            trees.append(Trees(np.zeros(1, np.int64), columns, jumps, values))
        return Trees.join(trees)


def typical_values(x: Floats, labelled: Bools) -> Floats:
    """Each column's median, or commonest code if it is `labelled`; 0 if it is all missing."""
    ordered = np.sort(x, axis=0)
    known = len(x) - np.isnan(x).sum(axis=0)
    columns = np.arange(x.shape[1])
    typical: Floats = ordered[(known - 1) // 2, columns] / 2 + ordered[known // 2, columns] / 2
    for position in np.flatnonzero(labelled & (known > 0)).tolist():
        codes = ordered[: known[position], position].astype(np.intp)
        typical[position] = np.bincount(codes).argmax()
    typical[known == 0] = 0.0
    return typical


def _nearest(distances: Floats, k: int) -> tuple[Ints, Ints]:
    """The rows and columns of each row's `k` least finite distances, and those tied with them."""
    largest = np.finfo(np.float64).max
    rows, columns = least_cells(distances, k, lambda kth: np.minimum(kth + _TIED, largest))
    own = distances[rows, columns]
    starts, ends = np.searchsorted(rows, rows), np.searchsorted(rows, rows, side="right")
    kth = own[np.lexsort((own, rows))[np.minimum(starts + k, ends) - 1]]
    near = own <= kth + _TIED
    return rows[near], columns[near]


def _pool(owner: Ints, values: Floats, labelled: Bools, n: int) -> Floats:
    """For each of `n` owners, the mean of its values or the commonest of its labels, or NaN."""
    counts = np.bincount(owner, minlength=n)
    pooled: Floats = np.bincount(owner, values, minlength=n) / np.where(counts, counts, np.nan)
    if labelled.any():
        codes = values[labelled].astype(np.int64)
        width = codes.max() + 1
        pairs, votes = np.unique(owner[labelled] * width + codes, return_counts=True)
        # Most votes first, and of those the first label.
        voters, labels = np.divmod(pairs[np.argsort(-votes, kind="stable")], width)
        voters, winners = np.unique(voters, return_index=True)
        pooled[voters] = labels[winners]
    return pooled


def _likeliest_predictors(inputs: Array, column: int) -> Array:
    """The other columns or, of very many, those most correlated with `column`."""
    others = np.delete(np.arange(inputs.shape[1]), column)
    if len(others) <= _MOST_PREDICTORS:
        return others
    likeness = np.abs(inputs[:, column] @ inputs)[others]
    return np.sort(others[np.argsort(-likeness, kind="stable")[:_MOST_PREDICTORS]])


def _commonest(answers: Floats) -> Floats:
    """Each row's commonest value; of several, the least."""
    ordered = np.sort(answers, axis=1)
    votes = np.column_stack([(ordered == tree[:, None]).sum(axis=1) for tree in ordered.T])
    commonest: Floats = ordered[np.arange(len(ordered)), votes.argmax(axis=1)]
    return commonest
