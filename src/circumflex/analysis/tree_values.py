"""Exact Shapley values from a model that is a sum of trees, where its steps allow that."""

from __future__ import annotations

import numpy as np

from circumflex.analysis.effects import Response
from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.running import collect_notes


def tree_values(
    response: Response, x: Floats, background: Floats, weights: Floats, seed: int
) -> Floats | None:
    """(rows, columns), or None where the trees alone do not tell them."""
    predictor = response.predictor
    if predictor.adjustments or response.rescale:
        return None
    players = _players(response)
    own, others = _design(response, x), _design(response, background)
    if players is None or own is None or others is None:
        return None
    # A step may read several columns to fill in one, as knnImpute does. Mixing rows shows that.
    masks = np.random.default_rng(seed).random(background.shape) < 0.5
    masks = np.array([masks, ~masks])
    for row, cells in zip(x, own, strict=True):
        mixed = _design(response, np.where(masks, row, background).reshape(-1, len(row)))
        alone = np.where(masks[..., players], cells, others).reshape(-1, len(cells))
        if mixed is None or not np.array_equal(mixed, alone, equal_nan=True):
            return None
    values = predictor.model.contributions(own, others, weights, players)
    if values is None:
        return None
    return np.pad(values, ((0, 0), (0, x.shape[1] - values.shape[1])))


def _players(response: Response) -> Ints | None:
    """The position of each design column's source, if each has just one."""
    places = {name: at for at, name in enumerate(response.rows.names)}
    sources = [column.sources or (column.name,) for column in response.predictor.design]
    if not sources or any(len(each) > 1 or each[0] not in places for each in sources):
        return None
    return np.array([places[each[0]] for each in sources], np.int64)


def _design(response: Response, x: Floats) -> Floats | None:
    rows = response.rows
    with collect_notes():
        design = response.predictor.transform(Dataset(x, rows.columns, outcome=rows.outcome))
    faulty = any(flagged.any() for flagged in design.faults.values())
    return None if faulty or design.is_sparse or design.offset is not None else design.x
