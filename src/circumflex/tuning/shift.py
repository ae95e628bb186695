"""Undoing what sampling does to probabilities.

The shift is learned from held-out predictions. The prior-odds formula is right only for a model
that follows the sampled class shares, and a forest does not.
"""

import numpy as np

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.tuning.chain import shifted
from circumflex.tuning.held_out import HeldOut

_MAX_ROUNDS = 200
_TOLERANCE = 1e-6
_WIDEST = 1e6


def learn_shift(
    held_out: HeldOut, data: Dataset, candidate: int, parity: int | None = None
) -> Floats:
    """Multipliers of each class's odds, under which mean probabilities equal observed shares."""
    resample = held_out.resample_of_each_row()
    used = held_out.done[candidate, resample]
    if parity is not None:
        used &= resample % 2 == parity
    probabilities = held_out.probabilities(candidate)
    rows = held_out.rows[used]
    weights = data.weights_or_ones[rows]
    if probabilities is None or not weights.any():
        return np.ones(data.outcome.n_classes)
    return _match_shares(probabilities[used], data.y[rows], weights)


def shift_for_scoring(held_out: HeldOut, data: Dataset, pooled: bool) -> None:
    """Give each half of the resamples the shift learned from the other, where there are halves."""
    halves = (None,) if pooled or held_out.n_resamples < 2 else (1, 0)
    candidates = range(len(held_out.done))
    learned = [[learn_shift(held_out, data, each, half) for each in candidates] for half in halves]
    held_out.shifts = np.array([learned[0], learned[-1]])


def _match_shares(probabilities: Floats, observed: Array, weights: Floats) -> Floats:
    """Iterative scaling. A class never seen or never predicted stays within bounds."""
    target = np.bincount(observed, weights, probabilities.shape[1]) + _TOLERANCE
    multipliers = np.ones(probabilities.shape[1])
    for _ in range(_MAX_ROUNDS):
        ratio = target / (weights @ shifted(probabilities, multipliers) + _TOLERANCE)
        multipliers = (multipliers * ratio).clip(1 / _WIDEST, _WIDEST)
        if np.abs(ratio - 1).max() < _TOLERANCE:
            break
    return multipliers
