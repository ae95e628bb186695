"""The shape of an effect's curve, as far as it stands out from the noise in the outcome.

A curve is an average of outcomes, so by chance its mean over n rows is off by about the noise over
the root of n, or by less where the model shrinks. The evidence for a shape is therefore the sum of
squares that it accounts for, over the variance of the noise. Each further bend must earn its place.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
import scipy

from circumflex.core.arrays import Floats, Ints

#: How often a table of noise may be said to have a pattern.
_BY_CHANCE = 0.01
#: An effect that another test has found must still show in its curve, at this level.
_ONCE_FOUND = 0.05
#: A bend must account for this chi-squared, and for this share of the curve's own sum of squares.
_BEND_EVIDENCE, _BEND_SHARE = 7.0, 0.03
#: A shape that accounts for less of the curve than this would misdescribe it.
_LEAST_EXPLAINED = 0.5
_MOST_SLOPES = 3
#: As shares of the curve's range: the most that a flat stretch varies, and the least that jumps.
_FLAT, _JUMP = 0.2, 0.3
#: A jump is between neighbouring points, or within this share of the column's range.
_SUDDEN = 0.1


@dataclass(frozen=True)
class Stretch:
    """From the curve's point at `start` to that at `end`."""

    kind: Literal["flat", "rise", "fall", "jump", "drop"]
    start: int
    end: int


def shape_of(x: Floats, y: Floats, precisions: Floats, n_tried: int | None) -> list[Stretch]:
    """The stretches that are clearly there, in order. A curve of noise has none.

    `precisions` has each point's rows over the variance of the noise. The curve is the strongest
    of `n_tried`, or one of the strongest. That is None where another test has found the effect.
    """
    slopes = _slopes(x, y, precisions, _least_evidence(n_tried, math.sqrt(len(x))))
    stretches, last, height = [], 0, np.ptp(y)
    for start, end in [*slopes, (len(x) - 1, len(x) - 1)] if slopes else []:
        if last < start and np.ptp(y[last : start + 1]) <= _FLAT * height:
            stretches.append(Stretch("flat", last, start))
        change, last = y[end] - y[start], end
        is_sudden = end == start + 1 or x[end] - x[start] <= _SUDDEN * np.ptp(x)
        if len(x) > 2 and is_sudden and abs(change) >= _JUMP * height:
            stretches.append(Stretch("jump" if change > 0 else "drop", start, end))
        elif change:
            stretches.append(Stretch("rise" if change > 0 else "fall", start, end))
    return stretches


def clear_extremes(y: Floats, precisions: Floats, n_tried: int | None) -> tuple[int, int] | None:
    """The lowest and the highest of the levels that clearly differ, if any two do."""
    differences = y[None, :] - y[:, None]
    evidence = differences**2 / (1 / precisions[None, :] + 1 / precisions[:, None])
    is_clear = evidence > _least_evidence(n_tried, math.comb(len(y), 2))
    low, high = np.unravel_index(np.where(is_clear, differences, 0).argmax(), is_clear.shape)
    return (int(low), int(high)) if is_clear.any() else None


def _least_evidence(n_tried: int | None, tests_in_each: float) -> float:
    risk = _ONCE_FOUND if n_tried is None else _BY_CHANCE / (n_tried * tests_in_each)
    return float(scipy.special.chdtri(1, risk))


def _slopes(x: Floats, y: Floats, precisions: Floats, least: float) -> list[tuple[int, int]]:
    """The ends of the straight slopes, with flats between, that fit best for their bends."""
    starts, ends = np.array(list(combinations(range(len(x)), 2))).T
    ramps = ((x - x[starts, None]) / (x[ends] - x[starts])[:, None]).clip(0, 1)

    def centred(values: Floats) -> Floats:
        means = np.average(values, axis=-1, weights=precisions)
        return np.asarray((values - means[..., None]) * np.sqrt(precisions))

    ramps, y = centred(ramps), centred(y)
    gram, products, total = ramps @ ramps.T, ramps @ y, float(y @ y)
    per_bend = max(_BEND_EVIDENCE, _BEND_SHARE * total)
    best: Ints = np.empty(0, np.int64)
    best_gain, choices = 0.0, np.arange(len(starts))[:, None]
    for n_slopes in range(1, _MOST_SLOPES + 1):
        if n_slopes > 1:
            if total - least - 1.5 * per_bend * (n_slopes - 1) <= best_gain:
                break
            earlier, later = np.nonzero(ends[choices[:, -1], None] <= starts)
            choices = np.column_stack([choices[earlier], later])
        if not len(choices):
            break
        own = products[choices]
        heights = np.linalg.solve(gram[choices[:, :, None], choices[:, None, :]], own[..., None])
        n_flats = (starts[choices[:, 0]] > 0).astype(int) + (ends[choices[:, -1]] < len(x) - 1)
        n_flats += (ends[choices[:, :-1]] < starts[choices[:, 1:]]).sum(axis=1)
        # A bend into a further slope frees its height too.
        penalties = least + per_bend * (n_flats + 1.5 * (n_slopes - 1))
        explained = (heights[..., 0] * own).sum(axis=1)
        gains = np.where(explained >= _LEAST_EXPLAINED * total, explained - penalties, 0)
        if gains.max() > best_gain:
            best, best_gain = choices[gains.argmax()], gains.max()
    return list(zip(starts[best].tolist(), ends[best].tolist(), strict=True))
