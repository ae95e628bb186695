"""Splits of rows, kept in compact arrays and built when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np

from circumflex.core.arrays import Array, Ints
from circumflex.core.errors import CircumflexError, control_of, count
from circumflex.core.limits import MAX_RESAMPLED_ROWS, MAX_RESAMPLES
from circumflex.core.seeds import digest
from circumflex.core.state import require, storable

_SPLITS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The ascending positions of training and held-out rows. A bootstrap repeats rows.

    >>> import circumflex as cx
    >>> split = cx.create_time_slices(range(5), initial_window=3)[0]
    >>> split.train, split.test
    (array([0, 1, 2]), array([3]))
    """

    train: Ints
    test: Ints
    name: str = ""

    def __iter__(self) -> Iterator[Ints]:
        """Unpacks as `train, test`, which is what scikit-learn's `cv=` takes."""
        return iter((self.train, self.test))

    def __repr__(self) -> str:
        return f"{self.name}: {count(len(self.train), 'training row')}, {len(self.test):,} held out"


@storable("fold_rows")
@dataclass(frozen=True, eq=False)
class FoldRows:
    """`folds[repeat, row]` is the fold in which the row is held out.

    Folds that each hold one group have its name in `names`.
    """

    folds: Array
    n_folds: int
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.folds) * self.n_folds

    def rows(self, position: int) -> tuple[Ints, Ints]:
        repeat, fold = divmod(position, self.n_folds)
        held_out = self.folds[repeat] == fold
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def name(self, position: int) -> str:
        repeat, fold = divmod(position, self.n_folds)
        name = self.names[fold] if self.names else _numbered("Fold", fold, self.n_folds)
        repeats = len(self.folds)
        return name if repeats == 1 else f"{name}.{_numbered('Rep', repeat, repeats)}"

    def fits(self, n_rows: int) -> bool:
        names_fit = len(self.names) in (0, self.n_folds)
        return names_fit and self.folds.shape[1:] == (n_rows,) and 0 < self.n_folds <= n_rows


@storable("counted_rows")
@dataclass(frozen=True, eq=False)
class CountedRows:
    """`copies[split, row]` is how often the row is trained on. A row with none is held out."""

    copies: Array

    def __len__(self) -> int:
        return len(self.copies)

    def rows(self, position: int) -> tuple[Ints, Ints]:
        copies = self.copies[position]
        # As `np.repeat`, which is slow where the processor cannot foresee the counts.
        drawn = np.bincount(copies.cumsum(dtype=np.intp))[:-1].cumsum()
        return drawn, np.flatnonzero(copies == 0)

    def name(self, position: int) -> str:
        return _numbered("Resample", position, len(self))

    def fits(self, n_rows: int) -> bool:
        return self.copies.shape[1:] == (n_rows,) and self.copies.dtype == np.uint8


@storable("window_rows")
@dataclass(frozen=True, eq=False)
class WindowRows:
    """Windows on the rows in time `order`. Each row of `edges` is start, cut and end.

    A row is not trained on while others of its group are held out, nor while its period is
    among the last `gap` before the cut. `periods` numbers each row's; format 1 did not keep them.
    """

    order: Ints
    edges: Ints
    groups: Ints | None = None
    periods: Ints | None = None
    gap: int = 0

    def __len__(self) -> int:
        return len(self.edges)

    def rows(self, position: int) -> tuple[Ints, Ints]:
        start, cut, end = self.edges[position]
        train, test = np.sort(self.order[start:cut]), np.sort(self.order[cut:end])
        if self.gap and self.periods is not None:
            train = train[self.periods[train] < self.periods[self.order[cut]] - self.gap]
        if self.groups is not None:
            train = train[~np.isin(self.groups[train], self.groups[test])]
        return train, test

    def steps_ahead(self, position: int) -> Ints | None:
        if self.periods is None:
            return None
        _, cut, end = self.edges[position]
        periods = self.periods[np.sort(self.order[cut:end])]
        return np.asarray(periods - periods.min() + self.gap + 1)

    def name(self, position: int) -> str:
        return _numbered("Slice", position, len(self))

    def fits(self, n_rows: int) -> bool:
        shapes_fit = self.order.shape == (n_rows,) and self.edges.shape[1:] == (3,)
        codes_fit = all(a is None or a.shape == (n_rows,) for a in (self.groups, self.periods))
        integers = self.edges.dtype == np.int64
        return shapes_fit and codes_fit and integers and _are_positions(self.order, n_rows)


@storable("origin_rows")
@dataclass(frozen=True, eq=False)
class OriginRows:
    """Each of the `origins` is the last period to train on, and the `horizon` after it is held out.

    `periods` has each row's, and `starts` the first of its series. A series that starts after an
    origin is not forecast from it.
    """

    periods: Ints
    starts: Ints
    origins: Ints
    horizon: int
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.origins)

    def rows(self, position: int) -> tuple[Ints, Ints]:
        steps = self.periods - self.origins[position]
        is_ahead = (steps > 0) & (steps <= self.horizon) & (self.starts <= self.origins[position])
        return np.flatnonzero(steps <= 0), np.flatnonzero(is_ahead)

    def steps_ahead(self, position: int) -> Ints:
        return np.asarray(self.periods[self.rows(position)[1]] - self.origins[position])

    def name(self, position: int) -> str:
        return self.names[position]

    def fits(self, n_rows: int) -> bool:
        by_row = self.periods.shape == self.starts.shape == (n_rows,)
        return by_row and self.origins.shape == (len(self.names),)


@storable("listed_rows")
@dataclass(frozen=True, eq=False)
class ListedRows:
    """Each split's training rows and then its held-out rows, end to end in `positions`."""

    positions: Array
    edges: Ints
    names: tuple[str, ...]

    @classmethod
    def of(cls, splits: Sequence[Split], n_rows: int) -> ListedRows:
        parts = [part.astype(np.min_scalar_type(n_rows)) for split in splits for part in split]
        names = tuple(
            split.name or _numbered("Resample", position, len(splits))
            for position, split in enumerate(splits)
        )
        positions = np.concatenate(parts) if parts else np.empty(0, np.uint8)
        return cls(positions, np.cumsum([0, *map(len, parts)]), names)

    def __len__(self) -> int:
        return len(self.names)

    def rows(self, position: int) -> tuple[Ints, Ints]:
        start, cut, end = self.edges[2 * position : 2 * position + 3]
        return self.positions[start:cut].astype(np.int64), self.positions[cut:end].astype(np.int64)

    def name(self, position: int) -> str:
        return self.names[position]

    def fits(self, n_rows: int) -> bool:
        edges_fit = self.edges.shape == (2 * len(self) + 1,) and self.edges.dtype == np.int64
        return edges_fit and _are_positions(self.positions, n_rows)


Layout = FoldRows | CountedRows | WindowRows | OriginRows | ListedRows


@storable("resamples")
@dataclass(frozen=True, eq=False, repr=False)
class Resamples(Sequence[Split]):
    """A sequence of `Split`s of a table with `n_rows` rows.

    >>> import circumflex as cx
    >>> cx.create_folds(list("aaaabbbb"), k=2, seed=1)
    Cross-validated (2 fold) of 8 rows
      Fold1: 4 training rows, 4 held out
      Fold2: 4 training rows, 4 held out
    """

    layout: Layout
    n_rows: int
    method: str
    description: str

    def __len__(self) -> int:
        return len(self.layout)

    @overload
    def __getitem__(self, position: int) -> Split: ...
    @overload
    def __getitem__(self, position: slice) -> list[Split]: ...
    def __getitem__(self, position: int | slice) -> Split | list[Split]:
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return Split(*self.layout.rows(chosen), self.layout.name(chosen))

    @property
    def names(self) -> list[str]:
        return [self.layout.name(position) for position in range(len(self))]

    @property
    def pooled(self) -> bool:
        """Whether the held-out predictions of all splits are scored together."""
        return self.method == "LOOCV"

    @property
    def goes_forward(self) -> bool:
        """Whether there are splits, and each trains only on rows above those that it holds out."""
        return bool(self) and all(train.max() < test.min() for train, test in self)

    def steps_ahead(self, position: int) -> Ints | None:
        """How many periods after its training window each of a split's held-out rows lies.

        It is None unless the splits are time slices.

        >>> import circumflex as cx
        >>> cx.create_time_slices(range(9), initial_window=4, horizon=3, gap=1).steps_ahead(0)
        array([2, 3, 4])
        """
        if not isinstance(self.layout, WindowRows | OriginRows):
            return None
        return self.layout.steps_ahead(range(len(self))[position])

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal rows in every split, however the splits were made."""
        # A sum of random tags stands for a set of rows, and is far quicker than hashing it.
        tags = np.random.PCG64(0).random_raw(self.n_rows)
        sums = [[tags[part].sum() for part in split] for split in self]
        return digest(self.n_rows, np.array(sums, dtype=np.uint64))

    def __repr__(self) -> str:
        lines = [f"{self.description} of {count(self.n_rows, 'row')}"]
        lines += [f"  {split}" for split in self[:_SPLITS_SHOWN]]
        if len(self) > _SPLITS_SHOWN:
            lines.append(f"  and {len(self) - _SPLITS_SHOWN:,} more")
        return "\n".join(lines)

    def check_state(self) -> None:
        require(isinstance(self.layout, Layout) and self.layout.fits(self.n_rows), "the resamples")


def limit_resamples(n_splits: int, stored_cells: int = 0) -> None:
    if n_splits > MAX_RESAMPLES:
        raise CircumflexError(
            f"That makes {count(n_splits, 'resample')}, and the limit is {MAX_RESAMPLES:,}. Ask "
            f"for fewer, such as {control_of('cv', number=10)}."
        )
    if stored_cells > MAX_RESAMPLED_ROWS:
        raise CircumflexError(
            f"{count(n_splits, 'resample')} of this many rows take {stored_cells:,} cells, and "
            f"the limit is {MAX_RESAMPLED_ROWS:,}. Ask for fewer."
        )


def _numbered(prefix: str, position: int, total: int) -> str:
    return f"{prefix}{position + 1:0{len(str(total))}}"


def _are_positions(values: Array, n_rows: int) -> bool:
    return values.dtype.kind in "iu" and bool(((values >= 0) & (values < n_rows)).all())
