"""The weights of a blend, from its members' held-out predictions."""

from __future__ import annotations

import numpy as np

from circumflex.core.arrays import Floats, qr_triangle
from circumflex.metrics.answers import Answers

# Against squared errors scaled to at most one, this holds the weights' sum at one.
_SUM_PENALTY = 1e4
#: A member with less weight than this is not worth its refit, its size and its time to predict.
_LEAST_WEIGHT = 0.03
_EM_ROUNDS = 100
_LEAST_PROBABILITY = 1e-9


def least_squares_weights(members: list[Answers]) -> Floats:
    """The weights, not negative and summing to one, that give a blend its least squared error."""
    from scipy.optimize import nnls

    truth, outcome = members[0], members[0].outcome
    numbers = np.array([outcome.as_numbers(member.prediction) for member in members])
    errors = (numbers - outcome.targets(truth.observed)) * np.sqrt(truth.weights_or_ones)[:, None]
    errors = np.nan_to_num(errors.reshape(len(members), -1))
    if not errors.any():
        return np.full(len(members), 1 / len(members))
    reduced = qr_triangle(errors.T / np.linalg.norm(errors, axis=1).max())
    system = np.vstack([reduced, np.full(len(members), _SUM_PENALTY)])
    weights = nnls(system, np.append(np.zeros(len(reduced)), _SUM_PENALTY))[0]
    return np.asarray(weights / weights.sum())


def likelihood_weights(members: list[Answers]) -> Floats:
    """The weights that give blended probabilities their least log loss, by the EM algorithm."""
    truth, rows = members[0].observed, np.arange(len(members[0]))
    chances = np.array([each.prediction.arrays["probabilities"][rows, truth] for each in members])
    chances, counted = chances + _LEAST_PROBABILITY, members[0].weights_or_ones
    weights = np.full(len(members), 1 / len(members))
    for _ in range(_EM_ROUNDS if counted.any() else 0):
        weights *= chances @ (counted / (weights @ chances)) / counted.sum()
    return weights


def lean_weights(members: list[Answers]) -> Floats:
    """Weights by likelihood where there are probabilities, with the slightest set to zero."""
    by_chances = members[0].prediction.probabilities is not None
    weights = (likelihood_weights if by_chances else least_squares_weights)(members)
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    return np.asarray(weights / weights.sum())
