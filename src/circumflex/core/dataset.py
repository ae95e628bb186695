"""The one table type inside the library: a matrix of floats, and what its columns mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from circumflex.core.arrays import Array, Bools, Floats, Ints, blocks, row_products
from circumflex.core.limits import require_room
from circumflex.core.notes import Cause, spell_causes
from circumflex.core.outcome import Outcome as Outcome
from circumflex.core.outcome import Task as Task
from circumflex.core.privacy import RARE
from circumflex.core.sparse import SparsePlusLowRank, as_csr
from circumflex.core.state import require, storable

if TYPE_CHECKING:
    Cells = Floats
else:
    # Code that declares no `sparse` sees arrays alone, but a model file may hold either.
    Cells = Any

ColumnKind = Literal["number", "boolean", "date", "category", "text"]

LABELLED = ("category", "text")


#: The fields of a `Dataset` that are None, or have one entry for each row.
_BY_ROW = ("weights", "offset", "strata", "groups", "together", "time", "series")
_ENTRIES_AT_ONCE = 4_000_000

KEEP_SPARSE = (
    "Use fewer rows, or a method that keeps it sparse, such as 'glmnet' or 'lightgbm', with no "
    "step that centres or mixes columns."
)


@storable("column")
@dataclass(frozen=True)
class Column:
    """What one column of a `Dataset` holds.

    Booleans are 0 and 1, and dates are days since 1970. Categories and text are positions in
    `labels`: first the training table's `levels`, then the `other_labels` of the rows at hand,
    which training never saw. Text has no levels.

    `sources` names the user's columns that this one was made from, and `term` the formula's term.
    It is `mixed` when it holds them beyond telling apart, as a principal component does.
    `label` is set where the name, which is R's, reads badly: "cut: Good" for "cutGood".

    `zone` is the time zone on whose clocks a date is counted. `held_as` is the type of the user's
    column where the kind leaves it open: "text", "integer", "duration" or "sparse". For dates and
    amounts held as text it goes on to their spelling, as in "text, day first".

    `monotone` is 1 in the training rows of a method whose prediction may never fall as this column
    grows, and -1 where it may never rise. For two classes, that is the positive one's probability.

    A `worded` category's rare labels stay among its `other_labels` when they are pooled, so that a
    step can read their words.

    >>> import circumflex as cx
    >>> cx.Column("bmi", sources=("weight", "height")).sources
    ('weight', 'height')
    """

    name: str
    kind: ColumnKind = "number"
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    sources: tuple[str, ...] = ()
    mixed: bool = False
    term: str = ""
    other_labels: tuple[Any, ...] = ()
    label: str = ""
    zone: str = ""
    held_as: str = ""
    monotone: int = 0
    worded: bool = False

    @property
    def title(self) -> str:
        """What a page or a plot calls it."""
        return self.label or self.name

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.levels + self.other_labels

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def is_pooled(self) -> bool:
        """Whether its last level stands for all the rare labels."""
        return self.levels[-1:] == (RARE,)

    @property
    def is_numeric(self) -> bool:
        """False where the cells are positions in `labels`."""
        return self.kind not in LABELLED

    def of_term(self, term: str) -> Column:
        """As `replace(self, term=term)`, which is slow for a table of 10,000 columns."""
        column = object.__new__(Column)
        vars(column).update(vars(self), term=term)
        return column

    def named(self, name: str, label: str) -> Column:
        """As `of_term`, for a name and a label."""
        column = object.__new__(Column)
        vars(column).update(vars(self), name=name, label=label)
        return column

    def without_rows(self) -> Column:
        """The column as fitted state may keep it: `other_labels` are the cells of some rows."""
        return replace(self, other_labels=()) if self.other_labels else self


@storable("dataset")
@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of predictors, with all that travels beside them. Never changed in place.

    `x` is C-ordered, writable float64, with NaN for a missing cell. Where `is_sparse` it is a scipy
    CSR array instead, which only steps and methods that declare `sparse` get to see.

    The `outcome` says what `y` holds, and rows to predict have none. `rows` gives each row's place
    in the training table, so the copies of a bootstrap row share one. `time` orders the rows.
    `faults` maps a cause to the rows that it keeps from being predicted, and `remarks` to rows
    that are predicted all the same.

    Rows of one of the `groups` are not independent evidence, so standard errors and intervals
    cluster on them. Those that stay `together` in every split are the groups and, where there are
    any, the replicates of a row, which have its predictors and outcomes of their own.

    `strata` numbers each row's stratum, from a formula's `strata()`.

    In a forecast, `series` has each row's series and `time` its period. Rows to forecast may come
    with a `history`: other rows, whose outcomes have become known since training.

    >>> import circumflex as cx
    >>> data = cx.Dataset(np.array([[1.0], [4.0]]), (cx.Column("dose"),))
    >>> roots = data.with_x(np.sqrt(data.x), [cx.Column("root")])
    >>> roots.names, roots.x.tolist()
    (['root'], [[1.0], [2.0]])
    """

    x: Cells
    columns: tuple[Column, ...]
    y: Array = field(default_factory=lambda: np.empty(0))
    outcome: Outcome = field(default_factory=Outcome)
    weights: Floats | None = None
    offset: Floats | None = None
    rows: Ints | None = None
    groups: Ints | None = None
    intercept: bool = True
    faults: dict[Cause, Bools] = field(default_factory=dict)
    remarks: dict[Cause, Bools] = field(default_factory=dict)
    time: Floats | None = None
    together: Ints | None = None
    series: Ints | None = None
    history: Dataset | None = None
    strata: Ints | None = None

    def __len__(self) -> int:
        if origin := self.origin:
            return len(origin[1])
        return int((self.low_rank or self.x).shape[0])

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            own = vars(self)
            if name == "x" and (origin := self.origin):
                own.setdefault("x", origin[0]._cells_of(origin[1]))
                own.pop("_origin", None)
            elif name == "x" and self.low_rank:
                own["x"] = self.low_rank.written_out()
            if name not in own:
                raise AttributeError(f"'Dataset' object has no attribute '{name}'")
            return own[name]

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def origin(self) -> tuple[Dataset, Ints] | None:
        """The whole and the positions of a `part`, until `x` is read and so could be changed.

        The other rows may save work, but must not bear on a fit.
        """
        return vars(self).get("_origin")

    @property
    def low_rank(self) -> SparsePlusLowRank | None:
        """The short form of a sparse `x`, if it has one. Reading `x` writes it out."""
        return vars(self).get("_low_rank")

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def is_sparse(self) -> bool:
        if origin := self.origin:
            return origin[0].is_sparse
        return bool(self.low_rank) or not isinstance(self.x, np.ndarray)

    @property
    def stored(self) -> Floats:
        """The cells that take up memory: all of them, or a sparse matrix's entries."""
        return np.asarray(self.x.data) if self.is_sparse else self.x

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def n_levels(self) -> Ints:
        """Each column's number of categories; 0 for the other kinds."""
        return np.array([len(column.levels) for column in self.columns], dtype=np.int64)

    @property
    def weights_or_ones(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def usable_weights(self) -> Floats | None:
        """None where a resample happens to hold no weight at all."""
        return self.weights if self.weights is not None and self.weights.any() else None

    @property
    def kept_whole(self) -> Ints | None:
        """Labels of rows that no split may part; None if any may be parted."""
        return self.groups if self.together is None else self.together

    @property
    def units(self) -> Ints:
        """Labels that an inner split must keep together: those, or the copies of a drawn row."""
        if self.kept_whole is not None:
            return self.kept_whole
        return np.arange(len(self)) if self.rows is None else self.rows

    def take(self, positions: Array) -> Dataset:
        """The rows at `positions`, which may repeat."""
        if self.low_rank:
            return self._with_rows(positions, None).with_x(self.low_rank.take(positions))
        return self._with_rows(positions, self._cells_of(positions))

    def in_blocks(self) -> Iterator[Dataset]:
        """Runs of rows whose `x` takes little room: all at once, unless it is `low_rank`."""
        if not self.low_rank or not len(self):
            yield self
            return
        for rows in blocks(len(self), self.n_columns, _ENTRIES_AT_ONCE):
            yield self.take(np.arange(rows.start, rows.stop))

    def times(self, coefficients: Floats) -> Floats:
        """`x @ coefficients`, which writes nothing out."""
        if self.is_sparse or coefficients.ndim > 1:
            return np.asarray((self.low_rank or self.x) @ coefficients)
        return row_products(self.x, coefficients)

    def part(self, positions: Ints) -> Dataset:
        """As `take`, but it knows its `origin`, and copies `x` only when that is first read."""
        part = self._with_rows(positions, None)
        whole, own = self.origin or (self, None)
        del vars(part)["x"]
        vars(part)["_origin"] = whole, positions if own is None else own[positions]
        return part

    def _cells_of(self, positions: Array) -> Any:
        return self.x[positions] if self.is_sparse else self.x.take(positions, axis=0)

    def _with_rows(self, positions: Array, x: Any) -> Dataset:
        def pick(values: Array | None) -> Any:
            return values.take(positions, axis=0) if values is not None and len(values) else values

        return replace(
            self,
            x=x,
            y=pick(self.y),
            rows=np.asarray(positions, np.int64) if self.rows is None else pick(self.rows),
            faults={cause: rows[positions] for cause, rows in self.faults.items()},
            remarks={cause: rows[positions] for cause, rows in self.remarks.items()},
            **{name: pick(vars(self)[name]) for name in _BY_ROW},
        )

    def distinct(self) -> tuple[Dataset, Ints]:
        """One copy of each row, and how many copies there were."""
        if self.rows is None or (self.rows[1:] > self.rows[:-1]).all():
            return self, np.ones(len(self), dtype=np.int64)
        # A bootstrap's rows are in order already, which a stable sort soon finds.
        order, is_edge = self.rows.argsort(kind="stable"), np.ones(len(self) + 1, dtype=bool)
        rows = self.rows[order]
        is_edge[1:-1] = rows[1:] != rows[:-1]
        edges = is_edge.nonzero()[0]
        first = order[edges[:-1]]
        return self.part(first) if self.origin else self.take(first), edges[1:] - edges[:-1]

    def with_relative_weights(self) -> Dataset:
        """With weights beside which a penalty means the same at any scale of theirs.

        Whole multiples of the least weight become counts of rows. Others get a mean of 1.
        """
        if self.weights is None:
            return self
        counts = self.weights / self.weights[self.weights > 0].min()
        are_counts = np.allclose(counts, counts.round(), rtol=0, atol=1e-9)
        return replace(self, weights=counts if are_counts else counts / counts.mean())

    def with_effective_weights(self) -> Dataset:
        """With weights that sum to the number of equal rows that would tell as much (Kish 1965)."""
        if self.weights is None:
            return self
        relative = self.weights / self.weights.mean()
        return replace(self, weights=relative / np.square(relative).mean())

    def with_x(self, x: Any, columns: Sequence[Column] | None = None) -> Dataset:
        """The same rows with other predictors, dense or sparse."""
        columns = self.columns if columns is None else tuple(columns)
        if isinstance(x, SparsePlusLowRank):
            data = replace(self, x=x.own, columns=columns)
            del vars(data)["x"]
            vars(data)["_low_rank"] = x
            return data
        x = as_csr(x) if hasattr(x, "tocsr") else np.require(x, np.float64, ["C", "W"])
        return replace(self, x=x, columns=columns)

    def changed(self, **values: Any) -> Dataset:
        """As `replace`, for any field but `x`, which stays `low_rank`."""
        if self.low_rank:
            return replace(self, x=self.low_rank.own, **values).with_x(self.low_rank)
        return replace(self, **values)

    def select(self, positions: Sequence[int] | Array) -> Dataset:
        """The columns at `positions`."""
        chosen = np.asarray(positions, dtype=np.intp)
        if self.low_rank:
            x: Any = self.low_rank.select(chosen)
        else:
            x = self.x[:, chosen] if self.is_sparse else self.x.take(chosen, axis=1)
        return self.with_x(x, [self.columns[position] for position in chosen.tolist()])

    def cells(self, positions: Sequence[int] | Array) -> Floats:
        """The columns at `positions`, as a dense matrix of their own."""
        return self.select(positions).dense().x if self.is_sparse else self.x.take(positions, 1)

    def label_counts(self, position: int) -> Ints:
        """How many rows have each of that column's `labels`."""
        codes, n_labels = self.cells([position])[:, 0], len(self.columns[position].labels)
        return np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=n_labels)

    def recoded(self, columns: dict[int, Column]) -> Dataset:
        """With other labels for the columns at these positions.

        A label that the new column lacks joins its last level, which is that of the rare ones.
        """
        if not columns:
            return self
        x = self.x.copy()
        for at, column in columns.items():
            place = {label: code for code, label in enumerate(column.labels)}
            last = len(column.levels) - 1
            codes = [place.get(label, last) for label in self.columns[at].labels]
            x[:, at] = np.append(codes, np.nan)[np.nan_to_num(x[:, at], nan=-1).astype(np.intp)]
        return self.with_x(x, [columns.get(at, each) for at, each in enumerate(self.columns)])

    def with_rare_labels_hidden(self) -> Dataset:
        """With the other labels of each `worded` category in its level for the rare ones."""
        pooled = ((at, c) for at, c in enumerate(self.columns) if c.worded and c.is_pooled)
        return self.recoded({at: column.without_rows() for at, column in pooled})

    def dense(self) -> Dataset:
        """The same, with every cell in memory."""
        if not self.is_sparse:
            return self
        require_room(len(self), self.n_columns, "With its zeros, the sparse matrix", KEEP_SPARSE)
        return self.with_x(self.x.toarray())  # type: ignore[attr-defined]

    def rows_by_column(self, chosen: Bools) -> Iterator[tuple[int, Bools]]:
        """Each column that has some of the `chosen` among the `stored` cells, with their rows."""
        if not self.is_sparse:
            yield from ((at, chosen[:, at]) for at in np.flatnonzero(chosen.any(axis=0)).tolist())
        elif chosen.any():
            marks: Any = self.x.copy()
            marks.data = chosen
            marks.eliminate_zeros()
            marks = marks.tocsc()
            for at in np.flatnonzero(np.diff(marks.indptr)).tolist():
                rows = np.zeros(len(self), dtype=bool)
                rows[marks.indices[marks.indptr[at] : marks.indptr[at + 1]]] = True
                yield at, rows

    def without_outcome(self) -> Dataset:
        """The rows as a model that predicts them may see them."""
        return self.changed(y=self.y[:0], weights=None)

    def flag(self, rows: Bools, cause: Cause | str) -> Dataset:
        """Mark `rows` as impossible to predict. `cause` reads like "'age' is missing"."""
        if not rows.any():
            return self
        cause = Cause.of(cause)
        faults = {**self.faults, cause: rows | self.faults.get(cause, False)}
        return self.changed(faults=faults, remarks=_apart_from(self.remarks, rows))

    def remark(self, rows: Bools, cause: Cause | str) -> Dataset:
        """Mark `rows` for the warning that `predict` gives. `cause` reads as for `flag`."""
        for flagged in self.faults.values():
            rows = rows & ~flagged
        if not rows.any():
            return self
        cause = Cause.of(cause)
        marked = rows | self.remarks.get(cause, False)
        return self.changed(remarks={**self.remarks, cause: marked})

    def spell_faults(self) -> str:
        """`'age' is missing in 3 rows; ...`, or nothing where no row has a fault."""
        return spell_causes(counted(self.faults))

    def check_state(self) -> None:
        require(isinstance(self.x, np.ndarray) or hasattr(self.x, "tocsr"), "the data")
        require(self.x.dtype == np.float64 and self.x.shape[1:] == (self.n_columns,), "the data")
        require(len(self.y) in (0, len(self)), "the outcome's length")
        for values in (self.rows, *(vars(self)[name] for name in _BY_ROW)):
            require(values is None or values.shape == (len(self),), "a column's length")
        n_classes = self.outcome.n_classes
        require(not n_classes or ((self.y >= 0) & (self.y < n_classes)).all(), "class codes")
        labels = np.array([len(column.labels) for column in self.columns], dtype=np.int64)
        codes = self.cells(np.flatnonzero(labels))
        require(not ((codes < 0) | (codes >= labels[labels > 0])).any(), "category codes")


def _apart_from(remarks: dict[Cause, Bools], rows: Bools) -> dict[Cause, Bools]:
    left = {cause: marked & ~rows for cause, marked in remarks.items()}
    return {cause: marked for cause, marked in left.items() if marked.any()}


def counted(causes: dict[Cause, Bools]) -> list[Cause]:
    """Those of a `Dataset`'s faults or remarks that have rows, each with those rows."""
    return [
        replace(cause, n_rows=int(rows.sum()), rows=rows)
        for cause, rows in causes.items()
        if rows.any()
    ]
