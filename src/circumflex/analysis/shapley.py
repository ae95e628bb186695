"""Shapley values of a row's columns, against rows of a background that stand in for the absent."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circumflex.analysis.effects import BATCH_CELLS, Response
from circumflex.core.arrays import Bools, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.running import collect_notes
from circumflex.pipeline.predictor import Blend
from circumflex.pipeline.threshold import Threshold

#: Up to this many columns, every coalition is tried.
MOST_EXACT = 8
_ORDERS_EACH = 2
_FEWEST_ORDERS = 60
#: What a blend may spend on a row, and what a member's prediction and a step in its trees cost.
#: They are about microseconds, but no clock is read, so that every machine gives the same values.
BLEND_EFFORT, _PREDICTION_EFFORT, _STEP_EFFORT = 10_000, 0.9, 0.0005
#: Draws can miss a column that matters rarely, and to one member. So each variance gains this share
#: of the row's mean one.
_UNSEEN_SHARE = 0.05
#: What a blend has beyond its members' mean gets so few orders, if it varies by less than this
#: share of the blend's own spread.
_ORDERS_OF_THE_REST, _SMALL_REST = 8, 0.1

_Answers = Callable[[Floats], Floats]


def shapley_values(
    response: Response, x: Floats, labels: Ints, background: Floats, weights: Floats, seed: int
) -> tuple[Floats, Floats]:
    """Each column's contribution to each row's answer for its label, and its standard error.

    They add up to the answer less the background's mean answer. `weights` sum to one.
    """
    is_constant = _alike(background, background[0]).all(axis=0)
    kinds, kind_of_row = np.unique(
        ~(is_constant & _alike(x, background[0])), axis=0, return_inverse=True
    )
    values, variances = np.zeros((2, *x.shape))
    members = _Members.of(response, background)
    for kind, differs in enumerate(kinds):
        rows, players = np.flatnonzero(kind_of_row.ravel() == kind), np.flatnonzero(differs)
        if not len(players):
            continue
        for some in blocks(len(rows), len(background) * len(players) * 40, BATCH_CELLS):
            # All rows meet the same draws, so that none depends on the others.
            games = _Games(x[rows[some]], labels[rows[some]], players, background, weights, seed)
            cells = np.ix_(rows[some], players)
            values[cells], variances[cells] = _solve(games, response, members)
    return values, np.sqrt(variances)


def _solve(games: _Games, response: Response, members: _Members | None) -> tuple[Floats, Floats]:
    """In the most exact way that a blend can afford. A single model can afford any."""
    n_players, n_background = len(games.players), len(games.background)
    n_orders = max(_ORDERS_EACH, math.ceil(_FEWEST_ORDERS / n_background))
    n_predictions = math.inf if members is None else BLEND_EFFORT / members.efforts.sum()
    if n_players <= MOST_EXACT and n_background * 2**n_players <= n_predictions:
        return games.exactly(response)
    per_order = 2 * n_background * (n_players + 1)
    if members is None or n_orders * per_order <= n_predictions:
        return games.by_orders(response, n_orders)
    # Each prediction of the rest asks every member twice: alone, and within the blend.
    for_rest = 0 if members.rest is None else 2 * _ORDERS_OF_THE_REST * 2 * (n_players + 1)
    left = BLEND_EFFORT - for_rest * members.efforts.sum()
    affordable = left / (per_order * members.weights @ members.efforts)
    n_orders = max(int(affordable), math.ceil(_FEWEST_ORDERS / n_background))
    return games.by_members(response, members, n_orders)


@dataclass(frozen=True)
class _Members:
    """The parts of whose answers a blend's is the weighted mean.

    They are its members, each adjusted as the blend is. A temperature, a recalibration or another
    scale leaves a `rest` beyond their mean. Where that is large, the blend is its own only part.
    """

    responses: list[Response]
    weights: Floats
    efforts: Floats
    rest: _Answers | None = None

    @classmethod
    def of(cls, response: Response, background: Floats) -> _Members | None:
        predictor = response.predictor
        if not isinstance(blend := predictor.model, Blend):
            return None
        pairs = zip(blend.members.values(), blend.member_weights, strict=True)
        members, weights = zip(*(pair for pair in pairs if pair[1] > 0), strict=True)
        responses = [replace(response, predictor=replace(predictor, model=m)) for m in members]
        steps = np.array([member.predictor.model.tree_steps for member in members])
        efforts = _PREDICTION_EFFORT + _STEP_EFFORT * steps

        def mean(x: Floats) -> Floats:
            return np.tensordot(weights, [each(x) for each in responses], 1)

        answers, means = response(background), mean(background)
        is_mean = (
            response.rescale is None
            and all(isinstance(each, Threshold) for each in predictor.adjustments)
            and np.allclose(means, answers, 1e-9, 0)
        )
        if is_mean:
            return cls(responses, np.array(weights), efforts)
        if (answers - means).var(axis=0).sum() < _SMALL_REST**2 * answers.var(axis=0).sum():
            return cls(responses, np.array(weights), efforts, lambda x: response(x) - mean(x))
        return cls([response], np.ones(1), efforts.sum(keepdims=True))


@dataclass(frozen=True)
class _Games:
    """The rows `x`, which differ from the `background` in the same columns, their `players`.

    Each way of solving them gives the values and their variances, as (rows, players).
    """

    x: Floats
    labels: Ints
    players: Ints
    background: Floats
    weights: Floats
    seed: int

    def exactly(self, response: Response) -> tuple[Floats, Floats]:
        n_players, starts = len(self.players), np.arange(len(self.background))
        coalitions = (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)
        worths = self.weights @ self._worths(response, starts, lambda paths: coalitions)
        values = worths @ _exact_coefficients(coalitions)
        return values, np.zeros(values.shape)

    def by_orders(self, response: Response, n_orders: int) -> tuple[Floats, Floats]:
        """So many orders of the players from each row of the background."""
        starts = np.arange(len(self.background))
        gains = self._gains(response, *self._orders(starts, n_orders))
        return self._mean(gains.mean(axis=2))

    def by_members(
        self, response: Response, members: _Members, n_orders: int
    ) -> tuple[Floats, Floats]:
        """The same, with each order and each reverse answered by one member, drawn by its weight.

        A mean's Shapley values are the mean of its members', and members are much alike. So this
        is nearly as good as asking all of them, at the cost of asking one.
        """
        starts, ranks = self._orders(np.arange(len(self.background)), n_orders)
        # Even steps from a random start give each member its share of the background.
        steps = (starts + self._rng.random((n_orders, 2, 1))) / len(self.background)
        drawn = self._rng.permuted(members.weights.cumsum()[:-1].searchsorted(steps), axis=-1)
        gains = np.empty((len(self.x), *ranks.shape))
        for at in np.unique(drawn):
            own = drawn == at
            gains[:, own] = self._gains(members.responses[at], starts[own], ranks[own])
        # A lone order is set against its reverse, which overstates the error.
        values, variances = self._mean(gains.mean(axis=2) if n_orders > 1 else gains[:, 0])
        if members.rest is not None:
            starts = self._rng.choice(len(self.background), _ORDERS_OF_THE_REST, p=self.weights)
            draws = self._gains(members.rest, *self._orders(starts, 1))[:, 0].mean(axis=1)
            values += draws.mean(axis=1)
            variances += draws.var(axis=1, ddof=1) / _ORDERS_OF_THE_REST
        # The total is known. What the values miss of it goes to them by how unsure they are.
        answers = response(self.x)[np.arange(len(self.x)), self.labels]
        missed = answers - (self.weights @ response(self.background))[self.labels] - values.sum(1)
        doubts = variances + (variances.sum(axis=1, keepdims=True) == 0)
        values += (missed / doubts.sum(axis=1))[:, None] * doubts
        return values, variances + _UNSEEN_SHARE * variances.mean(axis=1, keepdims=True)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def _orders(self, starts: Ints, n_orders: int) -> tuple[Ints, Ints]:
        """(orders, 2, starts): each path's row of the background, and its players' ranks.

        An order and its reverse together are exact for effects of one or two columns.
        """
        n_players = len(self.players)
        unshuffled = np.tile(np.arange(n_players), (n_orders, len(starts), 1))
        ranks = self._rng.permuted(unshuffled, axis=-1)
        ranks = np.stack([ranks, n_players - 1 - ranks], axis=1)
        return np.broadcast_to(starts, ranks.shape[:-1]), ranks

    def _gains(self, response: _Answers, starts: Ints, ranks: Ints) -> Floats:
        """(rows, *paths, players): what each player adds as it takes its turn."""
        turns, sizes = ranks.reshape(-1, len(self.players)), np.arange(len(self.players) + 1)
        worths = self._worths(
            response, starts.ravel(), lambda paths: turns[paths, None] < sizes[:, None]
        )
        return np.take_along_axis(np.diff(worths), turns[None], -1).reshape(-1, *ranks.shape)

    def _worths(self, response: _Answers, starts: Ints, present: Callable[[Ints], Bools]) -> Floats:
        """(rows, paths, coalitions), from the players that are `present` on some of the paths."""
        n_coalitions, n_columns = present(np.arange(1)).shape[-2], self.x.shape[1]
        rows, paths = np.indices((len(self.x), len(starts))).reshape(2, -1)
        worths = np.empty((len(rows), n_coalitions))
        for some in blocks(len(rows), n_coalitions * n_columns, BATCH_CELLS):
            own = rows[some]
            masks = np.zeros((len(own), n_coalitions, n_columns), dtype=bool)
            masks[..., self.players] = present(paths[some])
            mixed = np.where(masks, self.x[own, None], self.background[starts[paths[some]], None])
            answers = response(mixed.reshape(-1, n_columns)).reshape(len(own), n_coalitions, -1)
            worths[some] = answers[np.arange(len(own)), :, self.labels[own]]
        return worths.reshape(len(self.x), len(starts), n_coalitions)

    def _mean(self, draws: Floats) -> tuple[Floats, Floats]:
        """Of (rows, draws, background, players)."""
        variances = draws.var(axis=1, ddof=1) / draws.shape[1]
        return self.weights @ draws.mean(axis=1), self.weights**2 @ variances


def _alike(x: Floats, row: Floats) -> Bools:
    return np.asarray((x == row) | (np.isnan(x) & np.isnan(row)))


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
