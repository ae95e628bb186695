"""The step `multipleImpute`: drawn values for the training rows, and regressions for all others."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from circumflex.core import expressing, graph
from circumflex.core.arrays import Bools, Floats, Ints, dense_ranks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.expressing import Row
from circumflex.core.graph import Expression, where
from circumflex.core.limits import require_room
from circumflex.core.method import parameter
from circumflex.core.state import require, storable
from circumflex.preprocess.base import divisors, means
from circumflex.preprocess.chained import Link, draw_donors
from circumflex.preprocess.imputers import Imputer

#: A category's rarer levels are drawn like any others, but no regression tells them apart.
_MOST_LEVELS = 50
_MOST_INPUTS = 100
_LEAST_ROWS_PER_INPUT = 3
#: A regression's answer stays between these quantiles, so that log() and the like can take it.
_BOUNDS = (0.01, 0.99)
_TINY = 1e-300


@storable("imputation_features")
@dataclass(frozen=True, eq=False)
class Features:
    """Each is the number in one of the `columns` or, with one of the `levels`, its indicator.

    With one of the `shifts`, it is the log of the number plus that.
    """

    columns: Ints
    levels: Floats
    shifts: Floats

    def at(self, positions: Ints) -> Features:
        return Features(self.columns[positions], self.levels[positions], self.shifts[positions])

    def of(self, x: Floats) -> Floats:
        """(rows, features), with NaN for a missing value."""
        cells, logged = x[:, self.columns], ~np.isnan(self.shifts)
        cells[:, logged] = np.log(np.maximum(cells[:, logged] + self.shifts[logged], _TINY))
        return np.where(np.isnan(self.levels) | np.isnan(cells), cells, cells == self.levels)

    def express(self, values: Sequence[Expression]) -> list[Expression]:
        def feature(value: Expression, level: float, shift: float) -> Expression:
            if not np.isnan(shift):
                positive = graph.plain(value + shift, expressing.clip(value + shift, _TINY))
                return expressing.log(positive)
            return value if np.isnan(level) else where(value.equals(level), 1, 0)

        own = (values[at] for at in self.columns.tolist())
        return list(map(feature, own, self.levels.tolist(), self.shifts.tolist()))

    def check_state(self) -> None:
        shapes = {self.columns.shape, self.levels.shape, self.shifts.shape}
        require(self.columns.ndim == 1 and len(shapes) == 1, "the inputs")


@storable("imputation_regression")
@dataclass(frozen=True, eq=False)
class Regression:
    """A column's value from the `inputs`. `table` is (scores, 1 + inputs), intercepts first.

    A number is its one score, within the `bounds`. With a `shift`, the score is the log of the
    number plus that. A category is the one of its `levels` that has the highest score.
    """

    inputs: Features
    table: Floats
    levels: Floats
    bounds: Floats
    shift: float | None

    def predict(self, x: Floats) -> Floats:
        scores = self.inputs.of(x) @ self.table[:, 1:].T + self.table[:, 0]
        if len(self.levels):
            return np.asarray(self.levels[scores.argmax(axis=1)])
        values = scores[:, 0] if self.shift is None else np.exp(scores[:, 0]) - self.shift
        return np.asarray(values.clip(*self.bounds))

    def express(self, values: Sequence[Expression]) -> Expression:
        inputs = self.inputs.express(values)
        scores = [graph.linear(inputs, line[1:], line[0]) for line in self.table]
        if len(self.levels):
            return graph.recode(expressing.argmax(scores), np.append(self.levels, [np.nan] * 2))
        value = scores[0] if self.shift is None else expressing.exp(scores[0]) - self.shift
        return expressing.clip(value, *self.bounds)

    def check_state(self) -> None:
        shape = len(self.levels) or 1, 1 + len(self.inputs.columns)
        require(self.table.shape == shape and self.bounds.shape == (2,), "a regression")


@storable("multiple_impute")
class MultipleImpute(Imputer):
    """Gives the method `n_imputations` completed tables, which are drawn with the outcome.

    Any other row is completed without it. Each missing value gets a first guess from the columns
    that training never lacked, and then its value from all the others. Both regressions are fitted
    to the completed tables. A column that training never lacked gets its typical value.
    """

    name = "multipleImpute"
    reads_across_columns = True

    n_imputations: int = parameter(20, "Number of completed tables", low=2, high=1000)
    iterations: int = parameter(10, "Rounds of the chained equations", low=1, high=1000)
    #: The columns of numbers that the formula takes as categories.
    as_levels: tuple[str, ...] = parameter(())
    #: Those of which it takes only the log, each with what it adds first.
    as_logs: tuple[tuple[str, float], ...] = parameter(())

    guesses_: dict[int, Regression]
    regressions_: dict[int, Regression]

    def way(self) -> str:
        if not self.had_missing_.any():
            return "with the median or the commonest category"
        return f"from {count(self.n_imputations, 'imputation')} by chained equations"

    def filled(self) -> tuple[str, ...]:
        """None, since the tests are pooled."""
        return ()

    def learn(self, data: Dataset, seed: int) -> None:
        self._draw(data, seed)

    def fit_tables(self, tables: Sequence[Dataset], seed: int) -> tuple[Self, list[Dataset]]:
        fitted, data = copy.copy(self), tables[0].dense()
        draws = fitted._draw(data, seed)
        if not draws:
            return fitted, [fitted.transform(tables[0])]
        # Any indicators follow the columns.
        filled, completed = fitted.transform(data), []
        cells = np.nonzero(np.isnan(data.x) & fitted.fills_)
        for values in draws:
            x = filled.x.copy()
            x[cells] = values
            completed.append(filled.with_x(x))
        return fitted, completed

    def estimate(self, x: Floats, missing: Bools) -> Floats:
        typical = np.where(np.isnan(x), self.typical_, x)
        with np.errstate(over="ignore", invalid="ignore"):
            guessed = _completed(typical, missing, self.guesses_)
            return _completed(guessed, missing, self.regressions_)[missing]

    def express_estimates(self, row: Row) -> list[Expression]:
        estimates = [graph.constant(each) for each in self.typical_]
        for regressions in (self.guesses_, self.regressions_):
            values = list(map(graph.fill, row.values, estimates))
            for at, regression in regressions.items():
                estimates[at] = regression.express(values)
        return estimates

    def check_state(self) -> None:
        super().check_state()
        for at, regression in (*self.guesses_.items(), *self.regressions_.items()):
            columns = np.append(regression.inputs.columns, at)
            require(np.isin(columns, range(len(self.names_))).all(), "the imputed columns")

    def _draw(self, data: Dataset, seed: int) -> list[Floats]:
        """Learn the regressions, and give each table's values for the missing cells, row by row."""
        # The copies of a bootstrap row are one row, and get the same values.
        rows = data.distinct()[0]
        copies = np.arange(len(data)) if data.rows is None else dense_ranks(data.rows)
        self._learn_typical(rows, seed)
        self.guesses_, self.regressions_ = {}, {}
        if not self.had_missing_.any():
            return []
        mend = "Use fewer rows or imputations, or 'medianImpute'."
        require_room(self.n_imputations * len(data), data.n_columns, "The completed tables", mend)
        x = np.where(np.isnan(rows.x) & ~self.fills_, self.typical_, rows.x)
        system = _System(rows.with_x(x), self.labelled_, self.typical_, dict(self.as_logs))
        rng, draws = np.random.default_rng(seed), []
        missing = np.isnan(x)[copies]
        for _ in range(self.n_imputations):
            draws.append(system.completed(self.iterations, rng).take(copies, axis=0)[missing])
        for at, link in system.links.items():
            if len(link.own):
                self.guesses_[at] = system.regression(at, ~self.had_missing_)
                self.regressions_[at] = system.regression(at, np.ones(data.n_columns, bool))
        return draws

    def _learn_typical(self, data: Dataset, seed: int) -> None:
        lacking = (data.columns[at] for at in np.flatnonzero(np.isnan(data.x).all(axis=0)))
        if empty := [column.name for column in lacking if self.covers(column)]:
            raise CircumflexError(
                f"'{self.name}' has nothing to draw from for {listing(empty)}: no training row has "
                "a value. Leave it out of the predictors."
            )
        super().learn(data, seed)
        self.labelled_ |= np.isin(self.names_, self.as_levels)
        for at in np.flatnonzero(self.labelled_).tolist():
            if len(levels := _commonest_levels(data.x[:, at])):
                self.typical_[at] = levels[0]


class _System:
    """The chained equations of some rows. It keeps the moments of the tables that it completes."""

    def __init__(
        self, data: Dataset, labelled: Bools, typical: Floats, logs: dict[str, float]
    ) -> None:
        self.x, self.labelled, self.typical = data.x, labelled, typical
        # By name, so that the order of the columns changes no draw.
        order = sorted(range(data.n_columns), key=data.names.__getitem__)
        order = [at for at in order if data.columns[at].kind != "text"]
        levels = [
            _commonest_levels(data.x[:, at])[1:] if labelled[at] else [np.nan] for at in order
        ]
        self.shifts = np.where(labelled, np.nan, [logs.get(name, np.nan) for name in data.names])
        columns = np.repeat(order, list(map(len, levels)))
        self.features = Features(columns, np.concatenate(levels), self.shifts[columns])
        mend = "Pool rare levels with 'other', or use 'medianImpute'."
        require_room(len(data), len(self.features.columns), "The imputation's inputs", mend)
        cells = np.hstack([self.features.of(data.x), _outcome_columns(data)])
        self.centre, self.scale = means(cells), divisors(cells)
        self.cells = np.ascontiguousarray(np.nan_to_num((cells - self.centre) / self.scale).T)
        incomplete = np.asarray(np.isnan(data.x).any(axis=0))
        self.links = {at: self._link(at) for at in order if incomplete[at]}
        self.moments: dict[int, list[Floats]] = {at: [] for at in self.links}

    def completed(self, iterations: int, rng: np.random.Generator) -> Floats:
        donors = draw_donors(self.cells, list(self.links.values()), iterations, rng)
        x = self.x.copy()
        for (at, link), rows in zip(self.links.items(), donors, strict=True):
            x[link.missing, at] = x[rows, at]
            used = self.cells[np.append(link.inputs, link.own)]
            self.moments[at].append(np.column_stack([used.sum(axis=1), used @ used.T]) / len(x))
        return x

    def regression(self, at: int, allowed: Bools) -> Regression:
        """Of a column on the `allowed` ones and no outcome, over the tables completed so far."""
        link, moments = self.links[at], np.mean(self.moments[at], axis=0)
        used = np.append(link.inputs, link.own)
        mean, scale = moments[:, 0], self.scale[used]
        covariance = (moments[:, 1:] - np.outer(mean, mean)) * np.outer(scale, scale)
        mean = self.centre[used] + mean * scale
        inputs = np.flatnonzero(
            np.isin(link.inputs, np.flatnonzero(allowed[self.features.columns]))
        )
        own = np.arange(len(link.inputs), len(used))
        # One row's worth of ridge keeps collinear and separating inputs in hand.
        spread = covariance[np.ix_(inputs, inputs)] + np.diag(scale[inputs] ** 2 / len(self.x))
        crossed, levels = covariance[np.ix_(inputs, own)], np.empty(0)
        if self.labelled[at]:
            levels = np.append(self.typical[at], self.features.levels[link.own])
            intercepts, slopes = _discriminant(spread, crossed, mean[own])
        else:
            intercepts, slopes = mean[own], _solved(spread, crossed)
        table = np.column_stack([intercepts - mean[inputs] @ slopes, slopes.T])
        bounds = np.quantile(self.x[link.known, at], _BOUNDS)
        shift = None if np.isnan(self.shifts[at]) else float(self.shifts[at])
        return Regression(self.features.at(link.inputs[inputs]), table, levels, bounds, shift)

    def _link(self, at: int) -> Link:
        """Its inputs are the outcome and the other columns or, of too many, the most correlated."""
        is_own, is_missing = self.features.columns == at, np.isnan(self.x[:, at])
        own, others = np.flatnonzero(is_own), np.flatnonzero(~is_own)
        most = min(_MOST_INPUTS, int((~is_missing).sum()) // _LEAST_ROWS_PER_INPUT)
        if len(others) > most:
            likeness = np.square(self.cells[own] @ self.cells.T).sum(axis=0)[others]
            others = np.sort(others[np.argsort(-likeness.round(6), kind="stable")[:most]])
        inputs = np.append(others, np.arange(len(is_own), len(self.cells)))
        return Link(own, inputs, np.flatnonzero(~is_missing), np.flatnonzero(is_missing))


def _outcome_columns(data: Dataset) -> Floats:
    """With any weights, since a survey's tell how a row was sampled."""
    columns = [data.outcome.for_imputation(data.y) if len(data.y) else np.empty((len(data), 0))]
    return np.column_stack(columns if data.weights is None else [*columns, data.weights])


def _commonest_levels(values: Floats) -> Floats:
    """The commonest first. A tie goes to the earlier row, so that no label's name counts."""
    codes, levels = pd.factorize(values)
    order = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    return np.asarray(levels[order[:_MOST_LEVELS]], np.float64)


def _discriminant(spread: Floats, crossed: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each level's log-odds against the first, by linear discriminant analysis of centred inputs.

    `crossed` has their covariances with the other levels' indicators, whose means are `shares`.
    """
    shares = np.append(1 - shares.sum(), shares)
    centres = np.column_stack([-crossed.sum(axis=1), crossed]) / shares
    slopes = _solved(spread - (centres * shares) @ centres.T, centres)
    intercepts = np.log(shares) - (centres * slopes).sum(axis=0) / 2
    return intercepts - intercepts[0], slopes - slopes[:, :1]


def _solved(spread: Floats, crossed: Floats) -> Floats:
    """In standard units, since the inputs' own may be far apart."""
    scale = np.sqrt(spread.diagonal())[:, None]
    return np.asarray(np.linalg.solve(spread / scale / scale.T, crossed / scale) / scale)


def _completed(x: Floats, missing: Bools, regressions: dict[int, Regression]) -> Floats:
    """`x`, with each regression's answers in the `missing` cells of its column."""
    completed = x.copy()
    for at, regression in regressions.items():
        rows = np.flatnonzero(missing[:, at])
        completed[rows, at] = regression.predict(x[rows])
    return completed
