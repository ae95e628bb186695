"""Shapley values of a row's columns, against rows of a background that stand in for the absent."""

from __future__ import annotations

import math

import numpy as np

from circumflex.analysis.effects import Response
from circumflex.core.arrays import Bools, Floats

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
