"""The cells of a design matrix, dense or sparse."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy

from circumflex.core.arrays import Array, Floats, Ints, blocks
from circumflex.core.dataset import Dataset
from circumflex.core.errors import listing
from circumflex.core.limits import require_room
from circumflex.core.notes import Cause
from circumflex.core.sparse import SparsePlusLowRank
from circumflex.formula.expression import column_node
from circumflex.formula.variables import (
    UNSEEN,
    Part,
    Variable,
    VariableReader,
    labels_of,
    remark_unseen,
)

if TYPE_CHECKING:
    from circumflex.formula.design import Design

Block = tuple[int, tuple[Part, ...]]

# Bounds the arrays that stand beside the matrix while it is filled.
_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Lookups:
    """What a fitted `Design` works out once, so that few calls serve all of its plain columns.

    The category of each of the `blocks` is at `positions`. Its codes, cut off at `last` and moved
    by `offsets`, index `columns` and `cells`: where a row's one entry goes, and what it is. A
    missing or unseen level finds the column -1. Building each category on its own, as the `others`
    are built, takes four to ten times as long.
    """

    sources: Ints
    targets: Ints
    keeps_all: bool
    kept: list[tuple[int, int]]
    others: list[Block]
    blocks: list[Block]
    positions: Ints
    last: Ints
    offsets: Ints
    columns: Ints
    cells: Floats

    @classmethod
    def of(cls, design: Design) -> Lookups:
        names = list(design.positions_)
        copies, kept, indexed, others = [], [], list[Block](), list[Block]()
        for source, target in design.copies_.tolist():
            if names[source] in design.levels_ and design.unseen != "kept":
                part = Part(Variable(column_node(names[source]), names[source]))
                indexed.append((target, (part,)))
                continue
            copies.append((source, target))
            if not design.columns_[target].is_numeric:
                kept.append((source, target))
        for block in design.built_:
            (part, *crossed) = block[1]
            plain = not crossed and part.variable.node.kind == "column" and part.n_levels
            (indexed if plain else others).append(block)
        tables = [_lookup(design, start, parts[0]) for start, parts in indexed]
        sizes = np.array([len(columns) for columns, _ in tables], dtype=np.int64)
        sources, targets = np.array(copies, dtype=np.int64).reshape(-1, 2).T
        return cls(
            sources,
            targets,
            len(names) == len(design.columns_) and np.array_equal(sources, np.arange(len(names))),
            kept,
            others,
            indexed,
            np.array([design.positions_[b[1][0].variable.node.value] for b in indexed], np.int64),
            sizes - 1,
            np.cumsum(sizes) - sizes,
            np.concatenate([np.empty(0, np.int64), *(columns for columns, _ in tables)]),
            np.concatenate([np.empty(0), *(cells for _, cells in tables)]),
        )


def _lookup(design: Design, start: int, part: Part) -> tuple[Ints, Floats]:
    codes = np.asarray(design.levels_[part.variable.label].values, dtype=np.intp)
    columns, cells = np.full(codes.max(initial=0) + 2, -1), np.zeros(codes.max(initial=0) + 2)
    place = np.arange(len(codes)) - part.first
    if part.n_levels:
        columns[codes], cells[codes] = start + place.clip(0), place >= 0
    else:
        columns[codes], cells[codes] = start, place
    return columns, cells


class Assembly:
    """One pass of a fitted `Design` over some rows."""

    def __init__(self, design: Design, data: Dataset) -> None:
        self.design, self.lookups, self.given = design, design.lookups, data
        self.reader = VariableReader(data, design.positions_, design.bands_)

    def result(self) -> Dataset:
        design, columns = self.design, self.design.columns_
        x = self._matrix()
        if self.lookups.kept:
            labelled = list(columns)
            for source, target in self.lookups.kept:
                given = self.given.columns[source]
                labelled[target] = replace(columns[target], other_labels=given.other_labels)
                self.reader.remark_on_other_labels(given.name)
            columns = tuple(labelled)
        offset = self._offset() if design.offsets else None
        strata = self._strata() if design.strata else None
        data = self.reader.data.with_x(x, columns)
        if offset is data.offset and strata is data.strata and design.intercept == data.intercept:
            return data
        return data.changed(offset=offset, strata=strata, intercept=design.intercept)

    def _matrix(self) -> Any:
        design, lookups, data = self.design, self.lookups, self.given
        if lookups.keeps_all and design.sparse_ == data.is_sparse:
            return data.x
        shape = (len(data), len(design.columns_))
        builder = _SparseBuilder(shape) if design.sparse_ else _DenseBuilder(shape)
        builder.copy(data.x, lookups.sources, lookups.targets)
        slow = list(lookups.others)
        for some in blocks(len(lookups.blocks), len(data), _CELLS_AT_ONCE):
            codes = np.fmin(data.cells(lookups.positions[some]), lookups.last[some])
            found = codes.astype(np.intp) + lookups.offsets[some]
            columns = lookups.columns[found]
            if columns.min(initial=0) < 0:
                unknown = (columns < 0).any(axis=0)
                slow += [lookups.blocks[some.start + at] for at in np.flatnonzero(unknown).tolist()]
                found, columns = found[:, ~unknown], columns[:, ~unknown]
            builder.scatter(columns, lookups.cells[found])
        for start, parts in slow:
            block = self._block(parts[0], builder)
            for part in parts[1:]:
                block = builder.crossed(block, self._block(part, builder))
            builder.put(slice(start, start + block.shape[1]), block)
        return builder.finished()

    def _block(self, part: Part, builder: _DenseBuilder | _SparseBuilder) -> Any:
        design, label = self.design, part.variable.label
        value = self.reader.value(part.variable)
        if label in design.bases_:
            with np.errstate(all="ignore"):
                return design.bases_[label].expand(value.numbers)
        if (levels := design.levels_.get(label)) is None:
            return value.numbers[:, None]
        codes = levels.positions(value.numbers)
        if (unseen := codes == UNSEEN).any():
            labels = labels_of(value.numbers[unseen], value.column)
            name = value.column.name or label
            self.reader.data = remark_unseen(self.reader.data, unseen, name, labels)
            if design.unseen != "average" or not part.n_levels:
                codes[unseen] = np.nan if design.unseen == "missing" else levels.typical
        return builder.indicators(codes, part) if part.n_levels else codes[:, None]

    def _offset(self) -> Floats:
        total, reader = np.zeros(len(self.given)), self.reader
        for variable in self.design.offsets:
            numbers = reader.value(variable).numbers
            reader.data = reader.data.flag(np.isnan(numbers), f"{variable.label} has no value")
            total += numbers
        return total

    def _strata(self) -> Ints:
        """A row of no known stratum is flagged, since there is no baseline hazard for it."""
        design, reader, codes = self.design, self.reader, []
        assert design.strata_ is not None
        for variable in design.strata:
            value = reader.value(variable)
            codes.append(design.levels_[variable.label].positions(value.numbers))
            unseen, name = codes[-1] == UNSEEN, variable.subject
            cause = Cause.new_labels(name, labels_of(value.numbers[unseen], value.column))
            cause = replace(cause, text=f"'{name}' has a stratum that training never saw")
            reader.data = reader.data.flag(unseen, cause)
            inputs = self.given.cells([design.positions_[n] for n in variable.node.sources])
            missing = np.asarray(np.isnan(inputs).any(axis=1))
            reader.data = reader.data.flag(missing, Cause.missing(f"'{name}'"))
        found = np.nan_to_num(np.column_stack(codes), nan=UNSEEN).astype(np.int64)
        sizes = [len(design.levels_[each.label]) + 1 for each in design.strata]
        known, keys = (np.ravel_multi_index((a + 1).T, sizes) for a in (design.strata_, found))
        is_new = ~np.isin(keys, known) & (found >= 0).all(axis=1)
        names = listing(each.subject for each in design.strata)
        reader.data = reader.data.flag(is_new, f"{names} make a stratum that training never saw")
        return np.searchsorted(known, keys).clip(max=len(design.strata_) - 1)


class _DenseBuilder:
    def __init__(self, shape: tuple[int, int]) -> None:
        require_room(*shape, "The design matrix", "Give fewer rows at a time.", copies=1)
        self.x = np.zeros(shape)

    def copy(self, x: Any, sources: Ints, targets: Ints) -> None:
        if isinstance(x, np.ndarray):
            for rows in blocks(len(x), len(sources), _CELLS_AT_ONCE):
                self.x[rows, targets] = x[rows, sources]
        else:
            entries = x[:, sources].tocoo()
            self.x[entries.row, targets[entries.col]] = entries.data

    def put(self, columns: slice, block: Floats) -> None:
        self.x[:, columns] = block

    def scatter(self, columns: Ints, cells: Floats) -> None:
        starts = np.arange(len(self.x)) * self.x.shape[1]
        self.x.reshape(-1)[columns + starts[:, None]] = cells

    def indicators(self, codes: Floats, part: Part) -> Floats:
        block: Floats = np.equal.outer(codes, np.arange(part.first, part.n_levels)).astype(float)
        block[codes == UNSEEN], block[np.isnan(codes)] = 1 / part.n_levels, np.nan
        return block

    def crossed(self, fast: Floats, slow: Floats) -> Floats:
        product = slow[:, :, None] * fast[:, None, :]
        return product.reshape(len(fast), slow.shape[1] * fast.shape[1])

    def finished(self) -> Floats:
        return self.x


class _Factored(NamedTuple):
    """A sparse block, as the product of its rows' `amounts` and the `lines` that those are of."""

    amounts: Any
    lines: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.amounts.shape[0], self.lines.shape[1]

    @classmethod
    def of(cls, block: Any) -> _Factored:
        if isinstance(block, _Factored):
            return block
        return cls(_csr(block), scipy.sparse.eye_array(block.shape[1], format="csr"))


class _SparseBuilder:
    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.entries: list[tuple[Array, Array, Floats]] = []
        self.shared: list[_Factored] = []

    def copy(self, x: Any, sources: Ints, targets: Ints) -> None:
        self.put(targets, x[:, sources])

    def put(self, columns: Ints | slice, block: Any) -> None:
        places = np.arange(self.shape[1])[columns]
        if isinstance(block, _Factored):
            amounts, lines = block
            is_shared = np.diff(lines.indptr) > 1
            if (some := amounts[:, is_shared]).nnz:
                wide = lines[is_shared]
                cells = wide.data, places[wide.indices], wide.indptr
                self.shared.append(_Factored(some, _csr(cells, (wide.shape[0], self.shape[1]))))
            block = amounts[:, ~is_shared] @ lines[~is_shared]
        entries = _csr(block).tocoo()
        self.entries.append((entries.row, places[entries.col], entries.data))

    def scatter(self, columns: Ints, cells: Floats) -> None:
        filled = np.nonzero(cells)
        self.entries.append((filled[0], columns[filled], cells[filled]))

    def indicators(self, codes: Floats, part: Part) -> _Factored:
        """Each indicator is a line, and a last line of all of them serves the other levels."""
        width = part.n_levels - part.first
        rows = np.flatnonzero((codes >= part.first) | ~(codes >= 0))
        codes = codes[rows]
        line = np.where(codes >= 0, codes - part.first, width).astype(np.int64)
        cells = np.where(codes == UNSEEN, 1 / part.n_levels, np.where(codes >= 0, 1.0, np.nan))
        lines = np.ones(2 * width), np.tile(np.arange(width), 2), np.r_[: width + 1, 2 * width]
        amounts = _csr((cells, (rows, line)), (self.shape[0], width + 1))
        return _Factored(amounts, _csr(lines, (width + 1, width)))

    def crossed(self, first: Any, second: Any) -> _Factored:
        first, second = _Factored.of(first), _Factored.of(second)
        fast, slow = first.amounts, second.amounts.tocoo()
        sizes = np.diff(fast.indptr)[slow.row]
        partner = np.repeat(fast.indptr[slow.row], sizes) + _counting(sizes)
        columns = np.repeat(slow.col.astype(np.int64), sizes) * fast.shape[1]
        places = (np.repeat(slow.row, sizes), columns + fast.indices[partner])
        cells = np.repeat(slow.data, sizes) * fast.data[partner]
        amounts = _csr((cells, places), (self.shape[0], fast.shape[1] * slow.shape[1]))
        return _Factored(amounts, _csr(scipy.sparse.kron(second.lines, first.lines, "coo")))

    def finished(self) -> Any:
        rows, columns, cells = map(np.concatenate, zip(*self.entries, strict=True))
        own = _csr((cells, (rows, columns)), self.shape)
        if not self.shared:
            return own
        amounts, lines = zip(*self.shared, strict=True)
        return SparsePlusLowRank(
            own, scipy.sparse.hstack(amounts, "csr"), scipy.sparse.vstack(lines, "csr")
        )


def _csr(cells: Any, shape: tuple[int, int] | None = None) -> Any:
    return scipy.sparse.csr_array(cells, shape)


def _counting(sizes: Ints) -> Ints:
    """0 up to each of the `sizes`, end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
