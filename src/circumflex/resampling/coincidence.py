"""Whether rows could be equal by chance. `sets` holds a code that equal rows share."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Bools, Floats, Ints
from circumflex.resampling.equality import (
    codes_of,
    crossed,
    equal_rows,
    first_rows,
    others,
    ranks,
    tied_rows,
)

_MOST_COLUMNS, _MOST_COARSE_COLUMNS, _MOST_ROWS = 24, 60, 1000
_MOST_SINGLE_ROWS = 4000
#: A value that more rows than this share have, such as a zero or a cap, is no evidence.
_COMMON = 0.15
#: A column that earlier ones narrow down to less than this share of its spread adds nothing.
_DERIVED, _EXACT = 0.1, 0.01
_NEAR_MISSES = 2
_MOST_FALSE_SHARE, _SIGNIFICANCE = 0.05, 1e-3
_MOST_COINCIDENCES_PER_ROW = 0.5
_FEWEST_SETS = 8


def beyond_chance(sets: Ints, fine: Floats, coarse: Floats, doubt: float = 1.0) -> Bools:
    """The rows whose values in the `fine` columns are together too rare to come up twice.

    The rows of a set agree in the `coarse` columns too. `doubt` multiplies their chance.
    The bar is the lowest at which chance explains at most one in twenty of the sets that pass.
    """
    first, sizes = first_rows(sets), np.bincount(sets)
    if sizes.max() < 2:
        return np.zeros(len(sets), dtype=bool)
    # Of many rows that have no equal, a sample shows how often values recur.
    stride = max(1, int((sizes == 1).sum()) // _MOST_SINGLE_ROWS)
    judged = np.flatnonzero((sizes > 1) | (np.arange(len(sizes)) % stride == 0))
    rows, repeated = first[judged], sizes[judged] > 1
    coincidences = np.full(len(first), np.inf)
    coincidences[judged] = _coincidences(fine[rows], coarse[rows]) * doubt * len(first) / len(rows)
    order = np.argsort(coincidences[judged], kind="stable")
    ranked, repeated = coincidences[judged][order], repeated[order]
    last_alike = np.searchsorted(ranked, ranked, side="right") - 1
    expected = (ranked * np.where(repeated, 1, stride)).cumsum()[last_alike] / 2
    found = repeated.cumsum()[last_alike]
    with np.errstate(all="ignore"):
        # Chernoff's bound on a Poisson count's tail.
        log_tail = found * (1 + np.log(expected / found)) - expected
    passes = (expected <= _MOST_FALSE_SHARE * found) & (log_tail < math.log(_SIGNIFICANCE))
    bar = ranked[passes & (ranked <= _MOST_COINCIDENCES_PER_ROW)].max(initial=-1.0)
    return np.asarray((coincidences <= bar)[sets])


def stand_out_in(fine: Floats, worded: Bools, sets: Ints, witness: Array) -> Bools:
    """The same where one column holds all the evidence, as a lone predictor or a spectrum does.

    If its ties were chance, the `witness` would differ in them as it does between neighbours.
    """
    first, sizes = first_rows(sets), np.bincount(sets)
    finest = int(np.argmax([len(pd.unique(column)) for column in fine[first[:_MOST_ROWS]].T]))
    values, at, counts = np.unique(fine[first, finest], return_inverse=True, return_counts=True)
    copied = (counts[at] == 1) & (sizes > 1)
    gaps = np.diff(values[np.isfinite(values)])
    if len(gaps) < _FEWEST_SETS or (not worded[finest] and gaps.min() > np.median(gaps) / 4):
        # The values fill the grid that they were rounded to, so ties are bound to occur.
        return np.zeros(len(sets), dtype=bool)
    beside = ranks(witness[first])[np.argsort(at, kind="stable")]
    alike = float((np.abs(np.diff(beside)) <= 0.05 + 1 / len(first)).mean())
    per_near_miss = max(_FEWEST_SETS, alike / max(1 - alike, 1e-9) / _MOST_FALSE_SHARE)
    return np.asarray(copied[sets] & (copied.sum() >= per_near_miss * ((counts > 1).sum() + 1)))


def _coincidences(fine: Floats, coarse: Floats) -> Floats:
    """For each of some distinct rows, how many independent ones should be equal to it.

    It starts from the rows that do agree in the `coarse` columns, counted and not modelled, and
    takes each `fine` column's chance of agreeing too, the finest last.
    """
    n_rows = len(fine)
    some = slice(None, None, -(-n_rows // _MOST_ROWS))
    ordered = np.sort(fine[some], axis=0)
    n_distinct = (ordered[1:] > ordered[:-1]).sum(axis=0)
    alike = equal_rows(coarse)
    expected = others(alike).astype(np.float64) + 1
    coarse = np.nan_to_num(coarse[some, :_MOST_COARSE_COLUMNS], posinf=0, neginf=0)
    keys = [key for key in map(codes_of, coarse.T) if key.max() >= 1 / _COMMON]
    finest = np.argsort(-n_distinct, kind="stable")[:_MOST_COLUMNS]
    spreads = _spreads(fine[some][:, finest], coarse)
    n_coarse, columns = len(keys), [codes_of(fine[:, at]) for at in finest[::-1]]
    keys += [codes[some] for codes in columns]
    all_keys, had = np.array(keys), np.array([others(key) for key in keys])
    for at, (codes, spread) in enumerate(zip(columns, spreads[::-1], strict=True)):
        if spread > _DERIVED:
            recurrences, earlier = others(codes), slice(n_coarse + at)
            # How often the column's values recur says how rare one is that does not. The finest
            # column's ties may all be hidden among the equal rows.
            unseen = 1.0 if codes is columns[-1] else max(float((recurrences > 0).mean()), 0.1)
            share = (recurrences + unseen) / n_rows
            rare = share <= max(_COMMON, 1 / n_rows)
            # Rows that agree elsewhere may go on agreeing, as one site's do in its measurements.
            following = max(
                _share_following(alike[None], others(alike)[None], codes, rare),
                _share_following(all_keys[earlier], had[earlier], codes[some], rare[some]),
            )
            expected *= np.where(rare, np.clip(share / spread, following, 1), 1)
        alike = crossed(alike, codes)
    return expected


def _share_following(keys: Ints, had: Ints, codes: Ints, rare: Bools) -> float:
    """Of the rows that agree with a `rare` one in a key, the share that agree in `codes` too.

    It is the largest for any row of `keys`. So many others `had` the same key.
    """
    recurring = np.flatnonzero(rare & (others(codes) > 0) & had.any(axis=0))
    if not len(recurring):
        return 0.0
    apart = keys[:, recurring] + (keys.max() + 1) * np.arange(len(keys))[:, None]
    have = others(codes_of((apart * (codes.max() + 1) + codes[recurring]).ravel()))
    following = (have.reshape(apart.shape) / np.maximum(had[:, recurring], 1)).sum(axis=1)
    return float((following / (((had > 0) & rare).sum(axis=1) + _FEWEST_SETS)).max())


def _spreads(fine: Floats, coarse: Floats) -> Floats:
    """The share of each column's spread that the coarse columns and the finer ones leave open."""
    places = np.column_stack([ranks(column) for column in fine.T])
    spreads = _left_by_a_plane(places, coarse)
    # A total, a product or a ratio is an exact function of its parts.
    values = np.nan_to_num(fine, posinf=0, neginf=0)
    for form in (values, np.log(np.abs(values).clip(1e-300))):
        spreads[_left_by_a_plane(form, coarse) < _EXACT] = 0
    shuffled = places[np.random.default_rng(0).permutation(len(places))]
    by_chance = np.abs(places - shuffled).mean(axis=0).clip(1e-9)
    for at in range(places.shape[1] - 1):
        steps = np.abs(np.diff(places[np.argsort(places[:, at])], axis=0)).mean(axis=0)
        # Along a curve, neighbours are still a rank or two apart.
        left = (steps - 2 / len(places)) / by_chance
        spreads[at + 1 :] = np.minimum(spreads, left)[at + 1 :]
    return spreads


def _left_by_a_plane(columns: Floats, coarse: Floats) -> Floats:
    n_rows = len(columns)
    both = np.hstack([coarse[:, : n_rows // 3], columns])
    both = both / np.abs(both).max(axis=0).clip(1e-300)
    both -= both.mean(axis=0)
    both /= np.linalg.norm(both, axis=0).clip(1e-300)
    # The ridge keeps columns that depend on earlier ones from taking up a direction.
    gram = both.T @ both + 1e-10 * np.eye(both.shape[1])
    freedom = (n_rows - 1 - np.arange(len(gram))).clip(1) / n_rows
    left = np.diag(np.linalg.cholesky(gram)) / np.sqrt(freedom)
    return np.asarray(left[len(gram) - columns.shape[1] :].clip(max=1))


def follow_from(sets: Ints, fine: Floats, coarse: Floats) -> bool:
    """Whether the sets are just the patterns of the `coarse` columns, as with a computed score.

    Then no two sets share a pattern, though many come within one column of it.
    """
    first = first_rows(sets)
    some = first[:_MOST_ROWS]
    if not coarse.size or tied_rows(coarse[some]) or tied_rows(patterns := coarse[first]):
        return False
    known = np.nan_to_num(coarse[some, :_MOST_COARSE_COLUMNS], posinf=0, neginf=0)
    scores = [ranks(column)[:, None] for column in fine[some, :_MOST_COLUMNS].T]
    if all(_left_by_a_plane(score, known)[0] > 0.5 for score in scores):
        return False
    expected = []
    for at in range(0, coarse.shape[1], -(-coarse.shape[1] // _FEWEST_SETS)):
        n_near = len(patterns) - equal_rows(np.delete(patterns, at, axis=1)).max() - 1
        match = min(others(codes_of(patterns[:, at])).mean() / len(patterns), 0.5)
        expected.append(n_near * match / (1 - match))
    return bool(np.mean(expected) >= _NEAR_MISSES)
