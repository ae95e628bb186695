"""Noticing the rows that a model has seen, from a sketch that gives none of them away."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.seeds import digest
from circumflex.core.state import require, storable
from circumflex.intake.schema import Schema

#: A seen row must be this much likelier than a new one to equal a training row that has no twin.
_LEAST_CONTRAST = 0.3
_FEWEST_COUNTERS, _MOST_COUNTERS = 256, 2**16
#: The standard deviation of the noise in a counter, to which a row adds 1 or -1.
_NOISE = 2.0
#: For fewer rows, the counters say nothing but chance.
_FEWEST_ROWS = 20


@storable("row_matches")
@dataclass(frozen=True)
class MatchRates:
    """How often a row equals one of the `n_rows` training rows that equal no other.

    A `seen` row does if it is one. A `new` row does as often as training rows have just one twin
    (Good 1953). `distinct` is the share of the training rows that differ.
    """

    n_rows: int
    seen: float
    new: float
    distinct: float

    def share_seen(
        self, n_new: int, n_distinct: int, n_matches: float, variance: float, least_z: float
    ) -> float:
        """From the matches among the distinct ones of `n_new` rows, a count with this `variance`.

        An estimate that is under `least_z` standard errors counts as 0.
        """
        n_asked = min(n_new, n_distinct / self.distinct)
        excess = min(n_matches, self.n_rows) - n_asked * self.new
        variance += n_asked * self.new * (1 + 2 * n_asked / self.n_rows)
        if excess <= least_z * math.sqrt(variance):
            return 0.0
        return min(excess / n_asked / (self.seen - self.new), 1.0)


def _lone_rows(hashes: Array, data: Dataset) -> tuple[Array, MatchRates | None]:
    """The hashes that only one row has, copies aside. No rates if those would tell too little."""
    once = ~pd.DataFrame({"hash": hashes, "unit": data.units}).duplicated().to_numpy()
    distinct, counts = np.unique(hashes[once], return_counts=True)
    n_rows = int(once.sum())
    seen, new = (float(size * (counts == size).sum() / n_rows) for size in (1, 2))
    rates = MatchRates(n_rows, seen, new, len(distinct) / n_rows)
    return distinct[counts == 1], rates if seen - new >= _LEAST_CONTRAST else None


@storable("row_sketch")
@dataclass(frozen=True, eq=False)
class RowSketch:
    """The `total` of the hashes of `n_rows` rows, and a count sketch of them, with noise.

    The total knows only the whole table. Each row that equals no other also adds 1 or -1 to one of
    the `counters` (Charikar, Chen and Farach-Colton 2002). The noise hides one row's part, and many
    rows together stand out from it. Rows that are mostly equal by chance have no counters.
    """

    n_rows: int
    total: int
    counters: Array | None
    rates: MatchRates | None

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> RowSketch:
        hashes = _hashes(data, schema)
        total = int(_shortened(hashes.sum()))
        lone, rates = _lone_rows(_with_texts(hashes, data, schema), data)
        if rates is None:
            return cls(len(data), total, None, None)
        counters = _counted(lone, int(np.clip(len(data), _FEWEST_COUNTERS, _MOST_COUNTERS)))
        # Seeded by the rows themselves, so that nobody without them can take the noise off.
        noise = np.random.default_rng(int(digest(lone), 16)).normal(0, _NOISE, len(counters))
        return cls(len(data), total, (counters + noise).round().astype(np.int16), rates)

    def share_of(self, new: Dataset, schema: Schema, least_z: float) -> float | None:
        """The share of `new` that it has seen; None if it cannot tell."""
        hashes = _hashes(new, schema)
        sums = np.cumsum(np.concatenate([np.zeros(1, np.uint64), hashes]))
        if len(new) == self.n_rows and _shortened(sums[-1]) == self.total:
            return 1.0
        if self.counters is None or self.rates is None:
            return None
        # The whole table may lie among the others in one piece, whatever its size.
        if (_shortened(sums[self.n_rows :] - sums[: -self.n_rows]) == self.total).any():
            return self.n_rows / len(new)
        distinct = np.unique(_with_texts(hashes, new, schema))
        if len(distinct) < _FEWEST_ROWS:
            return 0.0
        ours, theirs = self.counters.astype(np.float64), _counted(distinct, len(self.counters))
        variance = float(np.mean(ours**2) * (theirs @ theirs))
        n_matches = float(ours @ theirs)
        return self.rates.share_seen(len(new), len(distinct), n_matches, variance, least_z)

    def check_state(self) -> None:
        require(self.n_rows > 0, "the number of rows")
        require(self.counters is None or self.counters.ndim == 1 <= self.counters.size, "a sketch")


def counted_share(new: Dataset, training: Dataset, schema: Schema, least_z: float) -> float | None:
    """As `RowSketch.share_of`, with no noise, where the training rows are at hand."""
    ours, theirs = (_with_texts(_hashes(each, schema), each, schema) for each in (training, new))
    lone, rates = _lone_rows(ours, training)
    if rates is None:
        return None
    distinct = np.unique(theirs)
    return rates.share_seen(len(new), len(distinct), int(np.isin(distinct, lone).sum()), 0, least_z)


def _shortened(hashes: Array | np.uint64) -> Array:
    """To 53 bits, which any reader of JSON keeps."""
    return np.asarray(hashes >> np.uint64(11))


def _counted(hashes: Array, n_counters: int) -> Floats:
    signs = 2.0 * (hashes >> np.uint64(63)) - 1
    places = (hashes % np.uint64(n_counters)).astype(np.intp)
    return np.asarray(np.bincount(places, signs, n_counters), np.float64)


def _hashes(data: Dataset, schema: Schema) -> Array:
    """Of the outcome and of the columns whose codes mean the same in every table."""
    names = {column.name for column in schema.needed if column.kind != "text"}
    chosen = data.select([at for at, name in enumerate(data.names) if name in names])
    x = chosen.with_rare_labels_hidden().x
    if not isinstance(x, np.ndarray):
        x = (x @ np.cos(np.arange(x.shape[1])))[:, None]
    hashes = np.zeros(len(data), dtype=np.uint64)
    for values in (*x.T, *data.y.reshape(len(data), -1).T):
        # In single precision, so that a trip through a text file changes nothing.
        with np.errstate(over="ignore"):
            cells = np.nan_to_num(values.astype(np.float32) + 0, nan=-np.pi).view(np.uint32)
        hashes = pd.util.hash_array(hashes ^ cells)
    return hashes


def _with_texts(hashes: Array, data: Dataset, schema: Schema) -> Array:
    """Free text has other codes in each table, so its words are hashed."""
    for at, column in enumerate(data.columns):
        if column.kind == "text" and column.name not in schema.unused:
            texts = pd.util.hash_array(np.array([*map(str, column.labels), ""], dtype=object))
            codes = np.fmin(data.cells([at])[:, 0], len(column.labels)).astype(np.intp)
            hashes = pd.util.hash_array(hashes ^ texts[codes])
    return hashes
