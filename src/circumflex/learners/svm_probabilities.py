"""From an SVM's decision values to classes and probabilities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.learners.svm_solver import Machine

INNER_FOLDS = 3

_SLOPES = (1e-3, 1e9)
_LEAST_PAIRWISE = 1e-7


def vote(decisions: Floats, n_classes: int) -> Ints:
    """The class that wins most pairs. A tie goes to the one that wins by most."""
    margins = _square(decisions, -decisions, n_classes)
    wins = np.sign(margins).sum(axis=2)
    leading = wins == wins.max(axis=1, keepdims=True)
    winners: Ints = np.where(leading, margins.sum(axis=2), -np.inf).argmax(axis=1)
    return winners


def couple(log_odds: Floats, n_classes: int) -> Floats:
    """The probabilities that best agree with each pair's (Wu, Lin and Weng 2004, method 2)."""
    if n_classes == 2:
        return np.column_stack([expit(log_odds), expit(-log_odds)])
    first_wins = np.clip(expit(log_odds), _LEAST_PAIRWISE, 1 - _LEAST_PAIRWISE)
    beats = _square(first_wins, 1 - first_wins, n_classes)
    # Minimising p'Qp under sum(p) = 1 gives p in proportion to (Q + 11')^-1 1.
    system = 1 - beats * beats.transpose(0, 2, 1)
    diagonal = np.arange(n_classes)
    system[:, diagonal, diagonal] += np.square(beats).sum(axis=1)
    shares = np.linalg.solve(system, np.ones((n_classes, 1)))[:, :, 0].clip(min=0)
    probabilities: Floats = shares / shares.sum(axis=1, keepdims=True)
    return probabilities


def _square(upper: Floats, lower: Floats, n_classes: int) -> Floats:
    first, second = np.triu_indices(n_classes, 1)
    square = np.zeros((len(upper), n_classes, n_classes))
    square[:, first, second], square[:, second, first] = upper, lower
    return square


def inner_folds(units: Ints, y: Ints, seed: int) -> Ints:
    """A fold for each row. Units stay whole, and are dealt out class by class."""
    _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), y[firsts]))
    folds = np.empty(len(firsts), dtype=np.int64)
    folds[order] = np.arange(len(firsts)) % INNER_FOLDS
    return folds[inverse]


def held_out_margins(machine: Machine, scores: Floats, y: Ints, n_classes: int) -> Floats:
    """(rows, classes): the decision value of each row's own class against each other one.

    NaN stands where the machine has not seen both classes.
    """
    seen = len(machine.classes)
    own = np.searchsorted(machine.classes, y).clip(max=seen - 1)
    margins = np.full((len(y), n_classes), np.nan)
    low = 0
    for decisions in machine.decide_in_blocks(scores):
        rows = slice(low, low := low + len(decisions))
        square = _square(decisions, -decisions, seen)
        margins[rows, machine.classes] = square[np.arange(len(square)), own[rows]]
    margins[machine.classes[own] != y] = np.nan
    return margins


def fit_slopes(margins: Floats, y: Ints, classes: Ints) -> Floats:
    """The sigmoid's slope for each pair of `classes`."""
    by_class = [margins[y == label] for label in classes]
    return np.array(
        [
            fit_slope([by_class[first][:, classes[second]], by_class[second][:, classes[first]]])
            for first, second in zip(*np.triu_indices(len(classes), 1), strict=True)
        ],
        dtype=np.float64,
    )


def fit_slope(margins_by_class: Sequence[Array]) -> float:
    """The likeliest positive slope, with Platt's (1999) targets, which keep it finite."""
    known = [margins[~np.isnan(margins)] for margins in margins_by_class]
    margins = np.concatenate(known)
    targets = np.concatenate([np.full(len(m), (len(m) + 1) / (len(m) + 2)) for m in known])

    def score(log_slope: float) -> float:
        return float(margins @ (targets - expit(np.exp(log_slope) * margins)))

    low, high = np.log(_SLOPES)
    if score(low) <= 0:
        return _SLOPES[0]
    return _SLOPES[1] if score(high) >= 0 else float(np.exp(brentq(score, low, high)))
