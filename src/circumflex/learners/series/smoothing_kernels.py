"""The recursions of exponential smoothing, and the search for their greatest likelihood.

A model is one vector: alpha, beta, gamma and phi, then the level, the slope and the seasonal
states, of which the next period's is first. A form without a season has one such state, at zero.
A `point` of the search is the same, but holds beta and gamma as shares of their ranges, so that
its bounds are a box. Hyndman, Koehler, Ord and Snyder (2008) give the equations, in chapter 2.
"""

import math

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.learners.compiled import inner_kernel, kernel, kernel_with

ALPHA, BETA, GAMMA, PHI, LEVEL, SLOPE, SEASONS = range(7)
#: The least that a smoothing parameter may be.
LEAST = 1e-4

#: An error this small, in a series whose size is about 1, is rounding.
_ROUNDING = 1e-12
_MOST_STEPS = 200

_summing = kernel_with(allocates=False, inner=True, fastmath={"reassoc", "contract"})


@kernel_with(allocates=False)
def smooth(values: Floats, model: Floats, multiplies: bool, surprise: float, path: Floats) -> None:
    """Move the states of `model` through `values`, in place. The seasonal ones are not rotated.

    `path` gets each period's forecast, and its trend and seasonal parts. A season that
    `multiplies` learns only from positive values below `surprise` times their forecast.
    """
    alpha, beta, gamma, phi = model[ALPHA], model[BETA], model[GAMMA], model[PHI]
    level, slope, at = model[LEVEL], model[SLOPE], SEASONS
    for t in range(len(values)):
        slope *= phi
        trend, index = level + slope, model[at]
        forecast = trend * index if multiplies else trend + index
        path[0, t], path[1, t], path[2, t] = forecast, trend, index
        error = 0.0 if math.isnan(values[t]) else values[t] - forecast
        if multiplies:
            if 0 < values[t] < surprise * forecast:
                model[at] += gamma * error / trend
            error /= index
        else:
            model[at] += gamma * error
        level, slope = trend + alpha * error, slope + beta * error
        at = at + 1 if at + 1 < len(model) else SEASONS
    model[LEVEL], model[SLOPE] = level, slope


@kernel_with(allocates=False)
def deviance(values: Floats, path: Floats, relative: bool, multiplies: bool, out: Floats) -> float:
    """Minus twice the log-likelihood, less a constant: n log(sum of squares of `out`).

    `out` gets the errors. `relative` ones are multiplied by the geometric mean of the forecasts,
    which makes their likelihood one of least squares too.
    """
    n, logs, product = 0, 0.0, 1.0
    for t in range(len(values)):
        out[t] = 0.0
        if math.isnan(values[t]):
            continue
        if multiplies and not (path[0, t] > 0 and path[1, t] > 0):
            return np.inf
        n += 1
        out[t] = values[t] - path[0, t]
        if relative:
            out[t] /= path[0, t]
            # A logarithm for every period would take longer than the recursions.
            product *= abs(path[0, t])
            if not 1e-100 < product < 1e100:
                logs, product = logs + math.log(product), 1.0
    mean, squares = math.exp((logs + math.log(product)) / n), n * _ROUNDING**2
    for t in range(len(values)):
        out[t] *= mean
        squares += out[t] * out[t]
    return n * math.log(squares)


@inner_kernel
def _greatest_beta(alpha: float, gamma: float, phi: float, season: int) -> float:
    """Alpha, or less where the model would otherwise give ever more weight to older values.

    That begins where a root of 1 + alpha z/(1-z) + beta phi z/((1-z)(1-phi z)) + gamma z^m/(1-z^m)
    reaches the unit circle, just below the season's frequency. There the real part gives beta, and
    the imaginary part gives the frequency.
    """
    if season == 1:
        return alpha
    angle, beta = 2 * math.pi / season, alpha
    for _ in range(4):
        cosine, sine = math.cos(angle), math.sin(angle)
        cotangent = sine / (1 - cosine)
        size = phi / (2 * (1 - 2 * phi * cosine + phi * phi))
        real = size * (1 - phi * cosine + phi * sine * cotangent)
        imaginary = size * (cotangent * (1 - phi * cosine) - phi * sine)
        beta = (1 - alpha / 2 - gamma / 2) / real
        angle = 2 * (math.pi - math.atan2(gamma, alpha * cotangent + 2 * beta * imaginary)) / season
    return min(alpha, beta)


@inner_kernel
def _place(point: Floats, trended: bool, model: Floats) -> None:
    """Write the model that a point of the search stands for."""
    for i in range(len(point)):
        model[i] = point[i]
    season = len(point) - SEASONS
    if season > 1:
        model[GAMMA] = LEAST + point[GAMMA] * (1 - point[ALPHA] - LEAST)
    if trended:
        most = _greatest_beta(point[ALPHA], model[GAMMA], point[PHI], season)
        model[BETA] = LEAST + point[BETA] * (most - LEAST)


@_summing
def _differentiate(
    values: Floats, model: Floats, multiplies: bool, path: Floats, states: Floats, out: Floats
) -> None:
    """`out[i, t]` gets the derivative of forecast t by coordinate i of the point.

    Row j of `states` starts as the derivatives of `model[j]`, and moves on as that does.
    """
    alpha, beta, gamma, phi = model[ALPHA], model[BETA], model[GAMMA], model[PHI]
    slope, at = model[SLOPE], SEASONS
    for t in range(len(values)):
        seen = 1.0 if values[t] == values[t] else 0.0
        error = values[t] - path[0, t] if seen else 0.0
        trend, index = (path[1, t], path[2, t]) if multiplies else (1.0, 1.0)
        per_trend, per_index = seen / trend, seen / index
        for_level, for_season = error * per_index, error * per_trend
        cross_level, cross_season = (for_level, for_season) if multiplies else (0.0, 0.0)
        for i in range(len(out)):
            d_slope = phi * states[SLOPE, i] + slope * states[PHI, i]
            d_trend, d_index = states[LEVEL, i] + d_slope, states[at, i]
            d_forecast = d_trend * index + d_index * trend
            out[i, t] = seen * d_forecast
            fall = (d_forecast + cross_level * d_index) * per_index
            states[LEVEL, i] = d_trend - alpha * fall + for_level * states[ALPHA, i]
            states[SLOPE, i] = d_slope - beta * fall + for_level * states[BETA, i]
            fall = (d_forecast + cross_season * d_trend) * per_trend
            states[at, i] = d_index - gamma * fall + for_season * states[GAMMA, i]
        slope = phi * slope + beta * for_level
        at = at + 1 if at + 1 < len(model) else SEASONS


@_summing
def _make_relative(values: Floats, path: Floats, errors: Floats, rows: Floats) -> None:
    """Turn the derivatives of the forecasts into those of minus the errors that `deviance` gave."""
    n, logs = 0, 0.0
    for t in range(len(values)):
        seen = values[t] == values[t]
        n += seen
        logs += math.log(abs(path[0, t])) if seen else 0.0
        path[1, t] = 1 / path[0, t] if seen else 0.0
    mean = math.exp(logs / n)
    for i in range(len(rows)):
        total = 0.0
        for t in range(len(values)):
            rows[i, t] *= path[1, t]
            total += rows[i, t]
        total /= n
        for t in range(len(values)):
            rows[i, t] = rows[i, t] * (errors[t] + mean) - errors[t] * total


@_summing
def _cross_products(rows: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        for j in range(i + 1):
            total = 0.0
            for t in range(rows.shape[1]):
                total += rows[i, t] * rows[j, t]
            out[i, j] = out[j, i] = total


@inner_kernel
def _step(
    products: Floats, damping: float, point: Floats, bounds: Floats, work: Floats, trial: Floats
) -> None:
    """Write in `trial` where a damped Gauss-Newton step from `point` ends, within the bounds.

    The last row of `products` is the gradient. The states are eliminated first, and the four
    bounded parameters are then found by coordinate descent.
    """
    width = len(products) - 1
    for i in range(width):
        for j in range(i + 1):
            work[i, j] = products[i, j]
        work[i, i] += damping * products[i, i] + 1e-30
        work[width, i] = products[width, i]
    for k in range(width - 1, PHI, -1):
        for i in range(k):
            ratio = work[k, i] / work[k, k]
            work[width, i] -= ratio * work[width, k]
            for j in range(i + 1):
                work[i, j] -= ratio * work[k, j]
    for i in range(len(point)):
        trial[i] = point[i]
    for _ in range(30):
        for i in range(LEVEL):
            pull = work[width, i]
            for j in range(LEVEL):
                pull -= work[max(i, j), min(i, j)] * (trial[j] - point[j])
            trial[i] = min(max(trial[i] + pull / work[i, i], bounds[0, i]), bounds[1, i])
    for i in range(LEVEL, width):
        pull = work[width, i]
        for j in range(i):
            pull -= work[i, j] * (trial[j] - point[j])
        trial[i] += pull / work[i, i]


@inner_kernel
def _seed(point: Floats, trended: bool, model: Floats, moved: Floats, states: Floats) -> None:
    """Write the model of `point`, and in `states` its derivatives by the point's coordinates."""
    _place(point, trended, model)
    for j in range(len(states)):
        for i in range(states.shape[1]):
            states[j, i] = 1.0 if i == j and (trended or i != SLOPE) else 0.0
    for i in range(LEVEL):
        before = point[i]
        point[i] += 1e-7
        _place(point, trended, moved)
        point[i] = before
        for j in range(LEVEL):
            states[j, i] = (moved[j] - model[j]) / 1e-7


@kernel
def maximise(
    values: Floats,
    point: Floats,
    bounds: Floats,
    width: int,
    relative: bool,
    multiplies: bool,
    enough: float,
) -> tuple[float, float, Floats]:
    """Move the first `width` coordinates of `point` by Levenberg and Marquardt's method.

    It ends at a step that takes less than `enough` from the deviance. It gives that deviance, the
    same for errors that are not relative, and the model with its initial states. `bounds` has the
    lower and the upper ones of the four parameters.
    """
    n, size, trended = len(values), len(point), bounds[1, BETA] > 0
    model, trial, path = np.empty(size), np.empty(size), np.empty((3, n))
    states, rows = np.empty((size, width)), np.empty((width + 1, n))
    products, work = np.empty((width + 1, width + 1)), np.empty((width + 1, width + 1))
    for i in range(size):
        trial[i] = point[i]
    best, damping = np.inf, 1e-2
    for _ in range(_MOST_STEPS):
        _place(trial, trended, model)
        smooth(values, model, multiplies, np.inf, path)
        reached = deviance(values, path, relative, multiplies, rows[width])
        if reached < best:
            gain, best = best - reached, reached
            for i in range(size):
                point[i] = trial[i]
            if gain < enough:
                break
            _seed(point, trended, model, trial, states)
            _differentiate(values, model, multiplies, path, states, rows[:width])
            if relative:
                _make_relative(values, path, rows[width], rows[:width])
            _cross_products(rows, products)
            damping = max(damping / 5, 1e-8)
        elif best == np.inf or damping > 1e4:
            break
        else:
            damping = max(damping * 8, 1e-3)
        _step(products, damping, point, bounds, work, trial)
    _place(point, trended, model)
    _place(point, trended, trial)
    smooth(values, trial, multiplies, np.inf, path)
    return best, deviance(values, path, False, False, rows[width]), model
