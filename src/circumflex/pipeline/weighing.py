"""The weights of a blend, from its members' held-out predictions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from circumflex.core.arrays import Floats, qr_triangle
from circumflex.metrics.metric import named_metric, score_all
from circumflex.metrics.predicted_rows import PredictedRows

# Against squared errors scaled to at most one, this holds the weights' sum at one.
_SUM_PENALTY = 1e4
#: A member with less weight than this is not worth its refit, its size and its time to predict.
_LEAST_WEIGHT = 0.03
#: Among many alike members, the held-out rows' favourite is partly luck.
_EVENNESS = 40
_EM_ROUNDS, _GREEDY_ROUNDS = 100, 12
_LEAST_PROBABILITY = 1e-9


def least_squares_weights(members: list[PredictedRows], evenness: float = 0) -> Floats:
    """The weights, not negative and summing to one, that give a blend its least squared error.

    Their sum of squares costs as much as the best member's errors in `evenness` rows.
    """
    from scipy.optimize import nnls

    truth, outcome = members[0], members[0].outcome
    numbers = np.array([outcome.as_numbers(member.prediction) for member in members])
    errors = (numbers - outcome.targets(truth.observed)) * np.sqrt(truth.weights_or_ones)[:, None]
    errors = np.nan_to_num(errors.reshape(len(members), -1))
    if not errors.any():
        return np.full(len(members), 1 / len(members))
    sizes = np.linalg.norm(errors, axis=1)
    penalty = np.eye(len(members)) * sizes.min() * np.sqrt(evenness / len(truth))
    reduced = np.vstack([qr_triangle(errors.T / sizes.max()), penalty / sizes.max()])
    system = np.vstack([reduced, np.full(len(members), _SUM_PENALTY)])
    weights = nnls(system, np.append(np.zeros(len(reduced)), _SUM_PENALTY))[0]
    return np.asarray(weights / weights.sum())


def likelihood_weights(members: list[PredictedRows]) -> Floats:
    """The weights that give blended probabilities their least log loss, by the EM algorithm."""
    truth, rows = members[0].observed, np.arange(len(members[0]))
    chances = np.array([each.prediction.arrays["probabilities"][rows, truth] for each in members])
    chances, counted = chances + _LEAST_PROBABILITY, members[0].weights_or_ones
    weights = np.full(len(members), 1 / len(members))
    for _ in range(_EM_ROUNDS if counted.any() else 0):
        weights *= chances @ (counted / (weights @ chances)) / counted.sum()
    return weights


def greedy_weights(members: list[PredictedRows]) -> Floats:
    """Caruana's selection: again and again, add the member that helps the mean the most."""
    truth, outcome = members[0], members[0].outcome
    metric = named_metric(outcome.smooth_metric(truth.prediction))
    numbers = np.array([outcome.as_numbers(member.prediction) for member in members])
    counts, total = np.zeros(len(members)), np.zeros(numbers.shape[1:])
    for size in range(1, _GREEDY_ROUNDS + 1 if len(truth) else 0):
        tried = replace(truth, prediction=outcome.from_numbers((total + numbers) / size))
        best = np.nan_to_num(
            metric.oriented(score_all([metric], tried)[:, 0]), nan=-np.inf
        ).argmax()
        counts[best], total = counts[best] + 1, total + numbers[best]
    return counts / counts.sum() if counts.any() else np.full(len(members), 1 / len(members))


def blend_weights(members: list[PredictedRows], evenness: float = 0) -> Floats:
    """By least squares where the outcome's smooth metric is a squared error, or else greedily."""
    metric = members[0].outcome.smooth_metric(members[0].prediction)
    if metric in ("RMSE", "Brier"):
        return least_squares_weights(members, evenness)
    return greedy_weights(members)


def lean_weights(members: list[PredictedRows]) -> Floats:
    """Weights by likelihood where there are probabilities, with the slightest set to zero."""
    by_chances = members[0].prediction.probabilities is not None
    weights = likelihood_weights(members) if by_chances else blend_weights(members, _EVENNESS)
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    return np.asarray(weights / weights.sum())
