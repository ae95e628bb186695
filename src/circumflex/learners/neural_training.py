"""The kernels that train a network: its loss and gradient, and L-BFGS over them.

The weights are one vector: for each hidden unit its bias and input weights, then for each
output its bias and hidden weights.
"""

import math
from typing import NamedTuple

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.running import stop_if_cancelled
from circumflex.learners.compiled import kernel, kernel_with

_TILE = 256
_MEMORY = 20
_RELATIVE_TOLERANCE = 1e-8
#: A loss this small for each unit of weight is a perfect fit.
_PERFECT = 1e-6
_LINE_SEARCH_TRIES = 40
_PRODUCTS_PER_CALL = 200_000_000


class Objective(NamedTuple):
    """Squared error or negative log-likelihood, plus `decay` times the squared weights.

    `inputs` is (predictors, rows) and `targets` is (outputs, rows).
    """

    inputs: Floats
    targets: Floats
    row_weights: Floats
    size: int
    decay: float
    classifies: bool


def train(objective: Objective, weights: Floats, max_iter: int) -> tuple[float, int, bool]:
    """Improve `weights` in place. Gives the loss, the iterations and whether it converged."""
    moves, changes = np.zeros((2, _MEMORY, len(weights)))
    per_call = max(_PRODUCTS_PER_CALL // (len(weights) * len(objective.row_weights)), 1)
    perfect = _PERFECT * float(objective.row_weights.sum())
    loss, done, converged = math.inf, 0, False
    while done < max_iter and not converged:
        stop_if_cancelled()
        until = min(done + per_call, max_iter)
        loss, done, converged = _descend(objective, weights, moves, changes, done, until, perfect)
    return loss, done, converged


@kernel_with(fastmath={"reassoc", "contract"}, inline="never")
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def _add_multiple(total: Floats, factor: float, values: Floats) -> None:
    for i in range(len(values)):
        total[i] += factor * values[i]


@kernel
def _forward(weights: Floats, below: Floats, low: int, n_rows: int, above: Floats) -> None:
    """Each unit of `above`: its bias, plus its weighted sum of `n_rows` of `below` from `low`."""
    for unit in range(len(above)):
        at, sums = unit * (len(below) + 1), above[unit, :n_rows]
        for i in range(n_rows):
            sums[i] = weights[at]
        for source in range(len(below)):
            _add_multiple(sums, weights[at + 1 + source], below[source, low : low + n_rows])


@kernel
def _add_gradient(gradient: Floats, below: Floats, low: int, n_rows: int, errors: Floats) -> None:
    """The counterpart of `_forward`, given the loss's slope in each unit's sum."""
    for unit in range(len(errors)):
        at, error = unit * (len(below) + 1), errors[unit, :n_rows]
        total = 0.0
        for i in range(n_rows):
            total += error[i]
        gradient[at] += total
        for source in range(len(below)):
            gradient[at + 1 + source] += _dot(error, below[source, low : low + n_rows])


@kernel
def _output_errors(objective: Objective, low: int, n_rows: int, outputs: Floats) -> float:
    """The loss of some rows. Replaces their `outputs` with its slope in each."""
    targets, loss = objective.targets, 0.0
    for i in range(n_rows):
        weight = objective.row_weights[low + i]
        if not objective.classifies:
            residual = outputs[0, i] - targets[0, low + i]
            loss += weight * residual * residual
            outputs[0, i] = 2 * weight * residual
        elif len(outputs) == 1:
            log_odds, target = outputs[0, i], targets[0, low + i]
            lesser_odds = math.exp(-abs(log_odds))
            loss += weight * (math.log(1 + lesser_odds) + max(log_odds, 0.0) - target * log_odds)
            share = (1.0 if log_odds > 0 else lesser_odds) / (1 + lesser_odds)
            outputs[0, i] = weight * (share - target)
        else:
            top, total = outputs[0, i], 0.0
            for label in range(len(outputs)):
                top = max(top, outputs[label, i])
            for label in range(len(outputs)):
                loss -= weight * targets[label, low + i] * (outputs[label, i] - top)
                outputs[label, i] = math.exp(outputs[label, i] - top)
                total += outputs[label, i]
            loss += weight * math.log(total)
            for label in range(len(outputs)):
                outputs[label, i] = weight * (outputs[label, i] / total - targets[label, low + i])
    return loss


@kernel
def evaluate(objective: Objective, weights: Floats, gradient: Floats) -> float:
    """The loss at `weights`. Writes its `gradient`."""
    inputs, size = objective.inputs, objective.size
    split, start = size * (len(inputs) + 1), np.int64(0)
    hidden, hidden_errors = np.empty((size, _TILE)), np.empty((size, _TILE))
    outputs = np.empty((len(objective.targets), _TILE))
    loss = objective.decay * _dot(weights, weights)
    for i in range(len(weights)):
        gradient[i] = 2 * objective.decay * weights[i]
    for low in range(0, inputs.shape[1], _TILE):
        n_rows = min(_TILE, inputs.shape[1] - low)
        _forward(weights, inputs, low, n_rows, hidden)
        for unit in range(size):
            for i in range(n_rows):
                # Beyond 100 the unit is saturated, and tinier numbers slow the arithmetic.
                hidden[unit, i] = 1 / (1 + math.exp(min(max(-hidden[unit, i], -100.0), 100.0)))
        _forward(weights[split:], hidden, start, n_rows, outputs)  # type: ignore[arg-type]
        loss += _output_errors(objective, low, n_rows, outputs)
        _add_gradient(gradient[split:], hidden, start, n_rows, outputs)  # type: ignore[arg-type]
        for unit in range(size):
            error, active = hidden_errors[unit, :n_rows], hidden[unit, :n_rows]
            for i in range(n_rows):
                error[i] = 0.0
            for output in range(len(outputs)):
                weight = weights[split + output * (size + 1) + 1 + unit]
                _add_multiple(error, weight, outputs[output, :n_rows])
            for i in range(n_rows):
                error[i] *= active[i] * (1 - active[i])
        _add_gradient(gradient, inputs, low, n_rows, hidden_errors)
    return loss


@kernel
def _direction(
    gradient: Floats, moves: Floats, changes: Floats, done: int, direction: Floats
) -> None:
    """L-BFGS's two loops (Nocedal 1980), over the last moves and the gradient's changes."""
    shares, curvatures = np.empty(_MEMORY), np.empty(_MEMORY)
    for i in range(len(gradient)):
        direction[i] = -gradient[i]
    oldest, scale = max(done - _MEMORY, 0), 1 / math.sqrt(_dot(gradient, gradient))
    for past in range(done - 1, oldest - 1, -1):
        slot = past % _MEMORY
        curvatures[slot] = _dot(moves[slot], changes[slot])
        shares[slot] = _dot(moves[slot], direction) / curvatures[slot]
        _add_multiple(direction, -shares[slot], changes[slot])
        if past == done - 1:
            scale = curvatures[slot] / _dot(changes[slot], changes[slot])
    for i in range(len(direction)):
        direction[i] *= scale
    for past in range(oldest, done):
        slot = past % _MEMORY
        excess = _dot(changes[slot], direction) / curvatures[slot]
        _add_multiple(direction, shares[slot] - excess, moves[slot])


@kernel
def _descend(
    objective: Objective,
    weights: Floats,
    moves: Floats,
    changes: Floats,
    done: int,
    until: int,
    perfect: float,
) -> tuple[float, int, bool]:
    """Iterate from `done` to `until`, with steps that meet the weak Wolfe conditions."""
    gradient, direction = np.empty(len(weights)), np.empty(len(weights))
    trial, trial_gradient = np.empty(len(weights)), np.empty(len(weights))
    loss = trial_loss = evaluate(objective, weights, gradient)
    while done < until:
        _direction(gradient, moves, changes, done, direction)
        slope = _dot(gradient, direction)
        too_short, too_long, step, found = 0.0, math.inf, 1.0, False
        for _ in range(_LINE_SEARCH_TRIES if slope < 0 else 0):
            for i in range(len(weights)):
                trial[i] = weights[i] + step * direction[i]
            trial_loss = evaluate(objective, trial, trial_gradient)
            if not trial_loss <= loss + 1e-4 * step * slope:
                too_long = step
            elif _dot(trial_gradient, direction) < 0.9 * slope:
                too_short = step
            else:
                found = True
                break
            step = 2 * step if too_long == math.inf else (too_short + too_long) / 2
        if not found:
            return loss, done, True
        slot = done % _MEMORY
        for i in range(len(weights)):
            moves[slot, i], changes[slot, i] = (
                trial[i] - weights[i],
                trial_gradient[i] - gradient[i],
            )
            weights[i], gradient[i] = trial[i], trial_gradient[i]
        gain, loss, done = loss - trial_loss, trial_loss, done + 1
        if loss < perfect or gain < _RELATIVE_TOLERANCE * loss:
            return loss, done, True
    return loss, done, False
