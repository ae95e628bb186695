"""Random, stratified assignment of rows to folds and samples.

`strata` and `units` hold a code from 0 up for each row. The rows of a unit stay together.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from circumflex.core.arrays import Array, Floats, Ints, narrowed
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.seeds import derive_seed
from circumflex.resampling.splits import CountedRows, FoldRows, limit_resamples

QUARTILES = 4
_MOST_VALUES_AS_CLASSES = 10
_UNITS_PLACED_ONE_BY_ONE = 1000


def generator(seed: int | None) -> Generator:
    return np.random.default_rng(None if seed is None else derive_seed(seed, "resamples"))


def number_strata(values: Floats, n_bands: int) -> Ints:
    """Bands between quantiles. A few values that repeat, such as 0 and 1, are classes."""
    known = np.sort(values[np.isfinite(values)])
    breaks = known[:-1][np.diff(known) > 0]
    if len(breaks) >= min(_MOST_VALUES_AS_CLASSES, len(known) // 2) and len(known):
        breaks = np.unique(np.quantile(known, np.linspace(0, 1, n_bands + 1)))[1:-1]
    return np.where(np.isfinite(values), np.searchsorted(breaks, values), len(breaks) + 1)


def strata(values: Array, n_bands: int) -> Ints:
    """Codes as they are, and floats cut into bands."""
    return number_strata(values, n_bands) if values.dtype.kind == "f" else values


def bands_for_folds(n_rows: int, n_folds: int) -> int:
    """At most quartiles, and fewer where a fold has few rows."""
    return min(max(n_rows // n_folds - 1, 1), QUARTILES)


def require_enough(n_units: int, noun: str, n_folds: int = 2) -> None:
    if n_units < 2:
        raise CircumflexError(f"A split needs at least 2 {noun}s, and the data has {n_units}.")
    if n_units < n_folds:
        raise CircumflexError(
            f"There are more folds ({n_folds:,}) than {noun}s ({n_units:,}). "
            f"Ask for at most {count(n_units, 'fold')}."
        )


def draw_folds(
    strata: Ints, units: Ints | None, n_folds: int, repeats: int, rng: Generator
) -> FoldRows:
    limit_resamples(n_folds * repeats, repeats * len(strata))
    folds = np.empty((repeats, len(strata)), np.min_scalar_type(n_folds))
    balance = None if units is None else _Balance(strata, units)
    for fold in folds:
        if balance is None:
            fold[_shuffled_within(strata, rng)] = _in_turn(len(strata), n_folds, rng)
        else:
            fold[:] = balance.assign(np.full(n_folds, 1 / n_folds), rng)
    return FoldRows(folds, n_folds)


def leave_one_out(units: Ints) -> FoldRows:
    n_units = int(units.max()) + 1
    limit_resamples(n_units)
    return FoldRows(units[np.newaxis].astype(np.min_scalar_type(n_units)), n_units)


def draw_partitions(
    strata: Ints, units: Ints | None, p: float, times: int, rng: Generator
) -> CountedRows:
    limit_resamples(times, times * len(strata))
    copies = np.empty((times, len(strata)), np.uint8)
    if units is not None:
        balance = _Balance(strata, units)
        for trained in copies:
            trained[:] = balance.assign(np.array([1 - p, p]), rng)
        return CountedRows(copies)
    sizes = np.bincount(strata)
    rank = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    for trained in copies:
        quota = np.repeat(_training_sizes(sizes, p, rng), sizes)
        trained[_shuffled_within(strata, rng)] = rank < quota
    return CountedRows(copies)


def draw_bootstraps(units: Ints, times: int, rng: Generator) -> CountedRows:
    limit_resamples(times, times * len(units))
    n_units = int(units.max()) + 1
    copies = np.empty((times, len(units)), np.uint8)
    for sample in copies:
        drawn = np.ones(n_units, np.int64)
        # A sample that has every unit would hold nothing out.
        while drawn.all():
            drawn = bootstrap_counts(n_units, 1, rng)[0]
        sample[:] = drawn[units]
    return CountedRows(copies)


def bootstrap_counts(n_units: int, n_samples: int, rng: Generator, size: int | None = None) -> Ints:
    """(samples, units): how many copies of each row or group there are in each bootstrap sample.

    A sample has `size` draws; by default, as many as there are units.
    """
    drawn = rng.integers(n_units, size=(n_samples, size or n_units))
    drawn += n_units * np.arange(n_samples)[:, None]
    return np.bincount(drawn.ravel(), minlength=n_samples * n_units).reshape(n_samples, n_units)


def bootstrap_rows(data: Dataset, seed: int) -> Ints:
    """The ascending positions of one bootstrap sample of the rows that have weight."""
    weighted = np.flatnonzero(data.weights_or_ones)
    return weighted.repeat(bootstrap_counts(len(weighted), 1, np.random.default_rng(seed))[0])


def inner_split(data: Dataset, share: float, seed: int) -> tuple[Ints, Ints]:
    """The positions to fit on, and about a `share` to validate on; none if all are one unit.

    Groups and the copies of a bootstrap row stay on one side. With times, the latest validate.
    """
    _, first, units = np.unique(data.units, return_index=True, return_inverse=True)
    if data.time is not None:
        last = np.full(len(first), -np.inf)
        np.maximum.at(last, units, data.time)
        ends = np.unique(last)
        cut = np.quantile(last[units], 1 - share, method="lower")
        held = last > (cut if len(ends) < 2 else min(cut, ends[-2]))
    elif len(first) < 2:
        held = np.zeros(len(first), dtype=bool)
    else:
        bands = strata(data.outcome.strata(data.y)[first], QUARTILES)
        rng = generator(seed)
        held = draw_partitions(bands, None, 1 - share, 1, rng).copies[0] == 0
    return np.flatnonzero(~held[units]), np.flatnonzero(held[units])


def folds_within_fit(units: Ints, y: Ints, n_folds: int, seed: int) -> Ints:
    """A fold for each of one fit's rows. Units stay whole, and each class is spread evenly."""
    _, firsts, unit_of = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), y[firsts]))
    return np.asarray(order.argsort()[unit_of] % n_folds)


def _training_sizes(sizes: Ints, p: float, rng: Generator) -> Ints:
    """Each stratum's share, rounded up. If that holds out nothing, the largest give a row."""
    quota: Ints = np.minimum(np.ceil(sizes * p * (1 - 1e-12)).astype(np.int64), sizes)
    if (quota == sizes).all():
        largest_first = np.argsort(-(sizes + rng.random(len(sizes))))
        quota[largest_first[: max(1, int(sizes.sum() * (1 - p)))]] -= 1
    return quota


def _shuffled_within(strata: Ints, rng: Generator) -> Ints:
    """The rows, stratum by stratum, in random order within each."""
    shuffled = rng.permutation(len(strata))
    return shuffled[np.argsort(narrowed(strata)[shuffled], kind="stable")]


def _in_turn(n_items: int, n_parts: int, rng: Generator) -> Ints:
    return rng.permutation(n_parts)[np.arange(n_items) % n_parts]


class _Balance:
    """Assigns whole units to parts, so that each part has its share of every stratum.

    The units that weigh most in some stratum are placed one by one, where they keep the
    squared deviation from the shares smallest. The others are too light to upset the
    balance, and are shared out in turn beforehand.
    """

    def __init__(self, strata: Ints, units: Ints) -> None:
        self.units, self.sizes = units, np.bincount(units)
        self.n_strata = int(strata.max()) + 1
        cells, rows = np.unique(units * self.n_strata + strata, return_counts=True)
        self.cell_unit, self.cell_stratum = np.divmod(cells, self.n_strata)
        self.cell_share = rows / np.bincount(strata)[self.cell_stratum]
        self.weight = np.zeros(len(self.sizes))
        np.maximum.at(self.weight, self.cell_unit, self.cell_share)
        heaviest = self.cell_share == self.weight[self.cell_unit]
        self.main_stratum = np.zeros(len(self.sizes), np.int64)
        np.maximum.at(self.main_stratum, self.cell_unit[heaviest], self.cell_stratum[heaviest])

    def assign(self, shares: Floats, rng: Generator) -> Ints:
        """The part of each row. No part is empty."""
        # Noise in the order, or units of unequal size would land alike in every repeat.
        order = np.argsort(-self.weight * rng.random(len(self.weight)))
        heavy, light = np.split(order, [_UNITS_PLACED_ONE_BY_ONE])
        part = np.full(len(order), -1)
        if len(light):
            light = light[
                np.lexsort((narrowed(self.sizes[light]), narrowed(self.main_stratum[light])))
            ]
            part[light] = self._share_out(len(light), shares, rng)
        self._place(heavy, part, shares, rng)
        for empty in np.flatnonzero(np.bincount(part, minlength=len(shares)) == 0):
            spare = np.flatnonzero(np.bincount(part)[part] > 1)
            part[spare[np.argmin(self.sizes[spare] + rng.random(len(spare)))]] = empty
        return part[self.units]

    @staticmethod
    def _share_out(n_units: int, shares: Floats, rng: Generator) -> Ints:
        if len(shares) > 2:
            return _in_turn(n_units, len(shares), rng)
        return np.asarray(
            np.diff((np.arange(n_units + 1) * shares[1] + rng.random()).astype(np.int64))
        )

    def _place(self, heavy: Ints, part: Ints, shares: Floats, rng: Generator) -> None:
        # A unit's size counts as one more stratum, the last.
        size, among_heavy = self.sizes / self.sizes.sum(), np.full(len(part), -1)
        among_heavy[heavy] = np.arange(len(heavy))
        load = self._totals(part, len(shares), size)
        load[:, -1] += 1e-12 * rng.random(len(shares))  # breaks ties
        owned = self._totals(among_heavy, len(heavy), size)
        halves = np.einsum("ij,ij->i", owned, owned) / 2
        for unit, own, half in zip(heavy.tolist(), owned, halves.tolist(), strict=True):
            part[unit] = best = ((load.dot(own) + half) / shares).argmin()
            load[best] += own

    def _totals(self, owner: Ints, n_owners: int, size: Floats) -> Floats:
        """Each owner's share of every stratum, and then of all rows. A unit of -1 has no owner."""
        width = self.n_strata + 1
        cells = (owner[self.cell_unit] + 1) * width + self.cell_stratum
        totals = np.bincount(cells, self.cell_share, (n_owners + 1) * width).reshape(-1, width)
        totals[:, -1] = np.bincount(owner + 1, size, n_owners + 1)
        return np.asarray(totals[1:], np.float64)
