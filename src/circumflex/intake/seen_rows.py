"""Noticing the rows that a model has seen, from a sketch that gives none of them away."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circumflex.core.arrays import Array, Floats
from circumflex.core.dataset import Dataset
from circumflex.core.seeds import digest
from circumflex.core.state import require, storable
from circumflex.intake.schema import Schema

#: Rows that are more often equal than this say nothing by being equal to others.
_MOSTLY_DISTINCT = 0.9
_FEWEST_COUNTERS, _MOST_COUNTERS = 256, 2**16
#: The standard deviation of the noise in a counter, to which a row adds 1 or -1.
_NOISE = 2.0
#: For fewer rows, the counters say nothing but chance.
_FEWEST_ROWS = 20


@storable("row_sketch")
@dataclass(frozen=True, eq=False)
class RowSketch:
    """The `total` of the hashes of `n_rows` rows, and a count sketch of them, with noise.

    The total knows only the whole table. Each row also adds 1 or -1 to one of the `counters`
    (Charikar, Chen and Farach-Colton 2002). The noise hides one row's part, and many rows together
    stand out from it. Rows that are often equal by chance have no counters.
    """

    n_rows: int
    total: int
    counters: Array | None

    @classmethod
    def of(cls, data: Dataset, schema: Schema) -> RowSketch:
        hashes = _hashes(data, schema)
        total, distinct = (
            int(_shortened(hashes.sum())),
            np.unique(_with_texts(hashes, data, schema)),
        )
        if len(distinct) < _MOSTLY_DISTINCT * len(data):
            return cls(len(data), total, None)
        counters = _counted(distinct, int(np.clip(len(data), _FEWEST_COUNTERS, _MOST_COUNTERS)))
        # Seeded by the rows themselves, so that nobody without them can take the noise off.
        noise = np.random.default_rng(int(digest(distinct), 16)).normal(0, _NOISE, len(counters))
        return cls(len(data), total, (counters + noise).round().astype(np.int16))

    def share_of(self, new: Dataset, schema: Schema, least_z: float) -> float | None:
        """The share of `new` that it has seen; None if it cannot tell.

        An estimate that is under `least_z` standard errors counts as 0.
        """
        hashes = _hashes(new, schema)
        sums = np.cumsum(np.concatenate([np.zeros(1, np.uint64), hashes]))
        if len(new) == self.n_rows and _shortened(sums[-1]) == self.total:
            return 1.0
        if self.counters is None:
            return None
        # The whole table may lie among the others in one piece, whatever its size.
        if (_shortened(sums[self.n_rows :] - sums[: -self.n_rows]) == self.total).any():
            return self.n_rows / len(new)
        distinct = np.unique(_with_texts(hashes, new, schema))
        ours, theirs = self.counters.astype(np.float64), _counted(distinct, len(self.counters))
        n_shared, error = ours @ theirs, np.sqrt(np.mean(ours**2) * (theirs @ theirs))
        if len(distinct) < _FEWEST_ROWS or n_shared <= least_z * error:
            return 0.0
        return float(min(float(n_shared), self.n_rows, len(distinct)) / len(distinct))

    def check_state(self) -> None:
        require(self.n_rows > 0, "the number of rows")
        require(self.counters is None or self.counters.ndim == 1 <= self.counters.size, "a sketch")


def exact_share(new: Dataset, training: Dataset, schema: Schema) -> float | None:
    """As `RowSketch.share_of`, where the training rows are at hand."""
    known, asked = (_with_texts(_hashes(d, schema), d, schema) for d in (training, new))
    if len(np.unique(known)) < _MOSTLY_DISTINCT * len(training):
        return None
    return float(np.isin(asked, known).mean())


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
    x = data.select([at for at, name in enumerate(data.names) if name in names]).x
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
