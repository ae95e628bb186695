"""Shapley values of a row's columns, against rows of a background that stand in for the absent."""

from __future__ import annotations

import math

import numpy as np

from circumflex.analysis.effects import Response
from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.running import collect_notes

#: Up to this many columns, every coalition is tried.
MOST_EXACT = 8
_ORDERS_EACH = 2
_FEWEST_ORDERS = 60


def shapley_values(
    response: Response, row: Floats, background: Floats, weights: Floats, label: int, seed: int
) -> tuple[Floats, Floats]:
    """Each column's contribution to one of the answers for `row`, and its standard error.

    They add up to the answer less the background's mean answer. `weights` sum to one.
    """
    alike = (background == row) | (np.isnan(background) & np.isnan(row))
    players = np.flatnonzero(~alike.all(axis=0))

    def worth(present: Bools) -> Floats:
        """(background, coalitions), from the players that are `present` in each."""
        masks = np.zeros((*present.shape[:2], len(row)), dtype=bool)
        masks[..., players] = present
        mixed = np.where(masks, row, background[:, None])
        return response(mixed.reshape(-1, len(row)))[:, label].reshape(mixed.shape[:2])

    values, errors = np.zeros((2, len(row)))
    n_players, n_background = len(players), len(background)
    if 0 < n_players <= MOST_EXACT:
        coalitions = (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)
        worths = weights @ worth(np.broadcast_to(coalitions, (n_background, *coalitions.shape)))
        values[players] = worths @ _exact_coefficients(coalitions)
    elif n_players:
        rng = np.random.default_rng(seed)
        n_orders = max(_ORDERS_EACH, math.ceil(_FEWEST_ORDERS / n_background))
        draws = []
        for _ in range(n_orders):
            ranks = rng.permuted(np.tile(np.arange(n_players), (n_background, 1)), axis=1)
            # An order and its reverse together are exact for effects of one or two columns.
            gains = np.zeros(ranks.shape)
            for turn in (ranks, n_players - 1 - ranks):
                path = worth(turn[:, None] < np.arange(n_players + 1)[:, None])
                gains += np.take_along_axis(np.diff(path), turn, axis=1) / 2
            draws.append(gains)
        values[players] = weights @ np.mean(draws, axis=0)
        errors[players] = np.sqrt(weights**2 @ np.var(draws, axis=0, ddof=1) / n_orders)
    return values, errors


def _exact_coefficients(coalitions: Bools) -> Floats:
    """(coalitions, players): what the worth of each coalition adds to each Shapley value."""
    n_players, sizes = coalitions.shape[1], coalitions.sum(axis=1)
    chances = [1 / (n_players * math.comb(n_players - 1, size)) for size in range(n_players)]
    joining = np.array([*chances, 0.0])
    return np.where(coalitions, joining[sizes - 1, None], -joining[sizes, None])


def tree_values(
    response: Response, x: Floats, background: Floats, weights: Floats, seed: int
) -> Floats | None:
    """Exact values, (rows, columns), from a sum of trees. None where the steps do not allow it."""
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
