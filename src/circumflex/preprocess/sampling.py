"""Steps that change the training rows, as by evening out their classes, and no other rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, keyword
from circumflex.core.expressing import Row
from circumflex.core.state import storable
from circumflex.core.step import Step
from circumflex.preprocess.base import divisors, means

_SMOTE_NEIGHBOURS = 5


class Sampling(Step):
    """Evens out the classes of the training rows. A subclass writes `balance`."""

    stage = "sampling"
    keeps_sparse = True
    #: For the printout.
    how = ""

    class_size_: int

    def balance(self, data: Dataset, members: list[Ints], rng: np.random.Generator) -> Dataset:
        """Rows with equal classes. `members` has the positions of each class that is present."""
        raise NotImplementedError

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        if not data.outcome.classes:
            raise CircumflexError(
                f"{keyword('sampling', self.name)} evens out classes, and this is a regression. "
                "Leave it out."
            )
        members = [np.flatnonzero(data.y == code) for code in np.unique(data.y)]
        balanced = self.balance(data, members, np.random.default_rng(seed))
        fitted = type(self)()
        fitted.class_size_ = len(balanced) // len(members)
        return fitted, balanced

    def transform(self, data: Dataset) -> Dataset:
        return data

    def express(self, row: Row) -> Row:
        return row

    def describe(self) -> str:
        return f"brought each class to {count(self.class_size_, 'row')} by {self.how}"


@storable("down_sampling")
class DownSampling(Sampling):
    name = "down"
    how = "leaving rows out at random"

    def balance(self, data: Dataset, members: list[Ints], rng: np.random.Generator) -> Dataset:
        size = min(map(len, members))
        kept = [rng.choice(rows, size, replace=False) for rows in members]
        return data.take(np.sort(np.concatenate(kept)))


@storable("up_sampling")
class UpSampling(Sampling):
    name = "up"
    how = "repeating rows at random"

    def balance(self, data: Dataset, members: list[Ints], rng: np.random.Generator) -> Dataset:
        size = max(map(len, members))
        copies = [rng.choice(rows, size - len(rows)) for rows in members]
        return data.take(np.sort(np.concatenate([*members, *copies])))


@storable("smote")
class Smote(Sampling):
    """Adds rows between neighbours of a class (Chawla, Bowyer, Hall and Kegelmeyer, 2002).

    A new row has the categories, missing values, weight and offset of the nearest real row.
    """

    name = "smote"
    how = "adding rows between neighbours"
    keeps_sparse = False

    def balance(self, data: Dataset, members: list[Ints], rng: np.random.Generator) -> Dataset:
        size = max(map(len, members))
        ids = np.arange(len(data)) if data.rows is None else data.rows
        centre, spread = means(data.x), divisors(data.x)
        numeric = np.array([column.is_numeric for column in data.columns], bool)
        origins, cells = [np.arange(len(data))], [data.x]
        for rows in members:
            if len(rows) == size:
                continue
            # The copies of a bootstrap row would be each other's nearest neighbours.
            distinct = rows[np.unique(ids[rows], return_index=True)[1]]
            real = data.x[distinct]
            standard = np.nan_to_num((real - centre) / spread)[:, numeric]
            points = np.hstack([standard, *map(_indicators, real[:, ~numeric].T)])
            made, nearest = _between_neighbours(points, size - len(rows), rng)
            x = real[nearest]
            # As a move from the real row, so that a value which both rows share stays exact.
            x[:, numeric] += (made - points[nearest])[:, : standard.shape[1]] * spread[numeric]
            origins.append(distinct[nearest])
            cells.append(x)
        origin = np.concatenate(origins)
        # Equal `rows` promise equal values, so it is `groups` that ties a new row to its origin.
        new_ids = ids.max() + 1 + np.arange(len(origin) - len(data))
        return replace(
            data.take(origin).with_x(np.vstack(cells)),
            rows=np.concatenate([ids, new_ids]),
            groups=data.units[origin],
            together=None,
        )


def _indicators(codes: Floats) -> Floats:
    """Columns in which two rows of different categories lie one unit apart."""
    indicators: Floats = (codes[:, None] == np.unique(codes)) / np.sqrt(2)
    return indicators


def _between_neighbours(points: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """`n` new points, and the position of the nearest old one to each."""
    from sklearn.metrics import pairwise_distances_argmin
    from sklearn.neighbors import NearestNeighbors

    if len(points) == 1 or not points.shape[1]:
        copied = rng.integers(len(points), size=n)
        return points[copied], copied
    k = min(_SMOTE_NEIGHBOURS, len(points) - 1)
    neighbours = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)
    starts = rng.integers(len(points), size=n)
    ends = neighbours[starts, rng.integers(k, size=n)]
    made = points[starts] + rng.random((n, 1)) * (points[ends] - points[starts])
    return made, pairwise_distances_argmin(made, points)


SAMPLINGS: dict[str, type[Sampling]] = {"down": DownSampling, "up": UpSampling, "smote": Smote}


@storable("outcome_pooling")
class OutcomePooling(Step):
    """Pools the training rows' outcomes with their neighbours, for a model that would keep them."""

    name = "poolOutcome"
    stage = "sampling"
    keeps_sparse = True

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        return self, replace(data, y=data.outcome.pooled(data.y))

    def transform(self, data: Dataset) -> Dataset:
        return data

    def express(self, row: Row) -> Row:
        return row
