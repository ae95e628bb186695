"""How a prediction moves with one or two source columns, found by probing the predictor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints, blocks
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, unknown
from circumflex.core.model import Prediction
from circumflex.core.running import collect_notes, stop_if_cancelled
from circumflex.pipeline.predictor import Predictor
from circumflex.preprocess.imputers import typical_values

#: Probes are predicted in batches of about this many cells.
BATCH_CELLS = 2_000_000
#: What a text counts for, since steps make a cell of each of its terms.
_CELLS_OF_A_TEXT = 200


@dataclass(frozen=True)
class Response:
    """What `predictor` answers for cells in the columns of `rows`: (rows, labels), NaN if nothing.

    `rescale` puts the numbers on another scale, such as that of the outcome's own column. `read`
    takes the answers from a prediction, where they are not the outcome's usual ones.
    """

    predictor: Predictor
    rows: Dataset
    rescale: Callable[[Floats], Floats] | None = None
    read: Callable[[Prediction], dict[Any, Floats]] | None = None

    @property
    def labels(self) -> list[Any]:
        first = self.predictor.predict(self.rows.take(np.arange(1)))
        return list(self._answers(first.prediction))

    def __call__(self, x: Floats) -> Floats:
        parts, n_texts = [], sum(c.kind == "text" or c.worded for c in self.rows.columns)
        for some in blocks(len(x), x.shape[1] + _CELLS_OF_A_TEXT * n_texts, BATCH_CELLS):
            stop_if_cancelled()
            data = Dataset(x[some], self.rows.columns, outcome=self.rows.outcome)
            with collect_notes():
                predicted = self.predictor.predict(data)
            numbers = self.numbers(predicted.prediction)
            parts.append(np.where(predicted.failed[:, None], np.nan, numbers))
        return np.vstack(parts)

    def numbers(self, prediction: Prediction) -> Floats:
        numbers = np.column_stack(list(self._answers(prediction).values()))
        return numbers if self.rescale is None else self.rescale(numbers)

    def _answers(self, prediction: Prediction) -> dict[Any, Floats]:
        return (self.read or self.rows.outcome.explained)(prediction)


def sampled(data: Dataset, most: int, seed: int = 0) -> Dataset:
    """All of the rows, or `most` of them at random, as a dense matrix."""
    if len(data) > most:
        data = data.take(np.sort(np.random.default_rng(seed).permutation(len(data))[:most]))
    return data.dense()


def one_after_another(first: Dataset, second: Dataset) -> Dataset:
    """The rows of both, with one code for each label that training never saw."""
    joint = {
        at: replace(ours, other_labels=tuple(dict.fromkeys(ours.other_labels + more)))
        for at, ours in enumerate(first.columns)
        if (more := second.columns[at].other_labels)
    }
    columns = tuple(joint.get(at, column) for at, column in enumerate(first.columns))
    return Dataset(np.vstack([first.x, second.recoded(joint).x]), columns, outcome=first.outcome)


_TAIL = 0.01
_MOST_LEVELS = 30


def grid_of(values: Floats, column: Column, n_points: int, by_quantiles: bool) -> Floats:
    """The commonest levels; a number's few values; or else points across its range."""
    known = values[np.isfinite(values)]
    if column.kind == "text" or not len(known):
        cause = "is free text, which has no order" if len(known) else "has no value in these rows"
        raise CircumflexError(f"'{column.name}' {cause}. Choose another column, or use explain().")
    distinct, counts = np.unique(known, return_counts=True)
    if column.is_category:
        trained = np.flatnonzero(distinct < len(column.levels))
        commonest = trained[np.argsort(-counts[trained], kind="stable")[:_MOST_LEVELS]]
        return np.sort(distinct[commonest]) if len(trained) else np.arange(1.0)
    if len(distinct) <= n_points:
        return distinct
    if by_quantiles:
        return np.unique(np.quantile(known, np.linspace(0, 1, n_points), method="inverted_cdf"))
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL])
    points = np.linspace(low, high, n_points) if low < high else distinct[[0, -1]]
    return np.unique(points.round()) if (distinct == distinct.round()).all() else points


def partial_dependence(response: Response, positions: list[int], grids: list[Floats]) -> Floats:
    """(*points, labels): the mean answer with every row set to each point (Friedman 2001)."""
    x, means = response.rows.x.copy(), []
    for point in itertools.product(*grids):
        x[:, positions] = point
        means.append(_mean(response(x), response.rows.weights_or_ones))
    return np.reshape(means, (*map(len, grids), -1))


def movement_by_column(response: Response, positions: list[int]) -> list[float]:
    """For each column, how far the answers move when rows take its value from other rows."""
    x, weights = response.rows.x, response.rows.weights_or_ones
    own, order, sizes = response(x), np.random.default_rng(0).permutation(len(x)), []
    for some in blocks(len(positions), x.size, BATCH_CELLS):
        batch = positions[some]
        probes = np.tile(x, (len(batch), 1, 1))
        for probe, at in zip(probes, batch, strict=True):
            probe[order, at] = x[np.roll(order, 1), at]
        moved = response(probes.reshape(-1, x.shape[1])).reshape(len(batch), *own.shape)
        sizes += [float(np.nan_to_num(_mean(abs(each - own), weights)).mean()) for each in moved]
    return sizes


def accumulated_local_effects(
    response: Response, positions: list[int], grids: list[Floats]
) -> Floats:
    """The same from each row's change across its own cell of the grid (Apley and Zhu 2020).

    No row is moved far from where it is, so correlated columns do no harm. Two columns give their
    own effects plus the joint one. It is centred on the mean prediction.
    """
    rows, shape = response.rows, [len(grid) for grid in grids]
    known = np.flatnonzero(~np.isnan(rows.x[:, positions]).any(axis=1))
    x, weights = rows.x[known], rows.weights_or_ones[known]
    cells = [_cells(x[:, at], grid) for at, grid in zip(positions, grids, strict=True)]
    level = _mean(response(x), weights)
    total = np.zeros((*shape, len(level)))
    for axis, at in enumerate(positions):
        own = _accumulated(response, x, weights, [at], [grids[axis]], [cells[axis]])
        total += np.expand_dims(own, 1 - axis) if len(shape) == 2 else own
    if len(shape) == 2 and min(shape) > 1:
        joint = _accumulated(response, x, weights, positions, grids, cells)
        counts = np.zeros(shape)
        np.add.at(counts, tuple(cells), weights)
        total += _without_margins(joint, counts)
    axes, by_label = zip(positions, grids, strict=True), np.moveaxis(total, -1, 0)
    places = [np.interp(x[:, at], grid, np.arange(len(grid))) for at, grid in axes]
    at_rows = [scipy.ndimage.map_coordinates(each, places, order=1) for each in by_label]
    return np.asarray(total - _mean(np.column_stack(at_rows), weights) + level)


def _cells(values: Floats, grid: Floats) -> Ints:
    """The position of the upper edge of each value's interval."""
    return np.searchsorted(grid, values).clip(min(1, len(grid) - 1), len(grid) - 1)


def _accumulated(
    response: Response,
    x: Floats,
    weights: Floats,
    positions: list[int],
    grids: list[Floats],
    cells: list[Ints],
) -> Floats:
    """Running sums of the mean difference, of first or second order, across each cell."""
    changes: Floats = np.zeros((len(x), 1))
    moved = x.copy()
    for lower in itertools.product((0, 1), repeat=len(positions)):
        for at, grid, cell, step in zip(positions, grids, cells, lower, strict=True):
            moved[:, at] = grid[np.maximum(cell - step, 0)]
        changes = changes + (-1) ** sum(lower) * response(moved)
    counted = weights[:, None] * np.isfinite(changes)
    sums, counts = np.zeros((2, *map(len, grids), changes.shape[1]))
    np.add.at(sums, tuple(cells), np.nan_to_num(changes) * counted)
    np.add.at(counts, tuple(cells), counted)
    effects = sums / np.where(counts > 0, counts, 1)
    for axis in range(len(grids)):
        effects = effects.cumsum(axis)
    return np.asarray(effects)


def _without_margins(joint: Floats, counts: Floats) -> Floats:
    """A second-order effect, less the first-order effects that its accumulation holds."""
    for axis in (0, 1):
        surface, weights = np.moveaxis(joint, axis, 0), np.moveaxis(counts, axis, 0)[1:, 1:, None]
        steps = np.diff(surface, axis=0)
        across = (weights * (steps[:, 1:] + steps[:, :-1]) / 2).sum(axis=1)
        margin = np.cumsum(across / weights.sum(axis=1).clip(1e-300), axis=0)
        joint = joint - np.expand_dims(np.pad(margin, ((1, 0), (0, 0))), 1 - axis)
    return joint


def _mean(answers: Floats, weights: Floats) -> Floats:
    counted = weights[:, None] * np.isfinite(answers)
    with np.errstate(invalid="ignore"):
        return np.asarray((np.nan_to_num(answers) * counted).sum(axis=0) / counted.sum(axis=0))


_MARGIN = 0.03


@dataclass(frozen=True, eq=False)
class Surface:
    """`rows` run through the `ticks` of the columns at `positions`, the first changing fastest."""

    positions: list[int]
    ticks: list[Floats]
    rows: Dataset

    @classmethod
    def over(cls, data: Dataset, names: Sequence[str], n_ticks: int) -> Surface:
        for name in names:
            if name not in data.names:
                raise unknown("predictor", name, data.names)
            if name not in numeric_names(data):
                raise CircumflexError(f"'{name}' is not a number that varies. Choose another.")
        positions = [data.names.index(name) for name in names]
        ticks = [_ticks(data.x[:, at], n_ticks, len(names) > 1) for at in positions]
        labelled = np.array([column.kind in ("category", "boolean") for column in data.columns])
        x = np.tile(typical_values(data.x, labelled), (n_ticks ** len(names), 1))
        x[:, positions] = np.column_stack([each.ravel() for each in np.meshgrid(*ticks)])
        return cls(positions, ticks, Dataset(x, data.columns, outcome=data.outcome))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(ticks) for ticks in reversed(self.ticks))


def numeric_names(data: Dataset) -> list[str]:
    varies = np.fmax.reduce(data.x, axis=0) > np.fmin.reduce(data.x, axis=0)
    return [c.name for c, v in zip(data.columns, varies, strict=True) if v and c.kind == "number"]


def _ticks(values: Floats, n_ticks: int, padded: bool) -> Floats:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = _MARGIN * (high - low) if padded else 0
    return np.linspace(low - margin, high + margin, n_ticks)
