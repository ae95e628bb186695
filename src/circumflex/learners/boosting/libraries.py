"""Loading the boosting libraries, keeping clear of their traps, and storing their trees."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from circumflex.core.arrays import Array, Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError
from circumflex.core.model import FitOptions
from circumflex.learners.trees.stored import (
    COLUMN,
    MISSING_SIDE,
    N_RULE_FIELDS,
    SEEN_END,
    SEEN_START,
    SET_END,
    SET_START,
    UNSEEN_SIDE,
    Rules,
    Trees,
    offsets,
    pack_sets,
)

#: No leaf moves the log-odds or the log of a mean by more, before the learning rate. A leaf's
#: Newton step divides by its rows' variance, which is nearly zero under a rare class.
LARGEST_STEP = 5.0

# Below this, threads cost a boosting round more than they save.
_ROWS_FOR_THREADS = 50_000

_forked = False

_LEAST_KEPT = 0.95


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def threads_for(data: Dataset, options: FitOptions) -> int:
    """One in a forked child, where OpenMP would wait for ever for its parent's threads."""
    return options.threads if len(data) >= _ROWS_FOR_THREADS and not _forked else 1


def import_library(name: str) -> Any:
    """`lightgbm`, or the library of the extra that has its name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name if name == "lightgbm" else f"'circumflex[{name}]'"
        raise CircumflexError(
            f"This method needs the package {name}, which could not be imported ({error}). "
            f"Install it with: pip install {package}"
        ) from error
    except OSError as error:
        raise CircumflexError(
            f"This method needs {name}, which could not load the system's OpenMP library. "
            "Install it with `brew install libomp` on macOS or `apt install libgomp1` on Debian "
            f"and Ubuntu. The loader said: {error}"
        ) from error


@contextmanager
def refusing(failure: type[Exception], library: str) -> Iterator[None]:
    """Turn a library's own error into ours."""
    try:
        yield
    except failure as error:
        cause = str(error).partition("\n")[0]
        raise CircumflexError(f"{library} could not fit these rows: {cause}") from error


@dataclass(frozen=True)
class SinglePrecision:
    """A column whose values it would merge, such as 1.7e9 ± 1,000, goes in as their ranks.

    `midpoints` has, for each such column, the points between its training values.
    """

    midpoints: dict[int, Floats]

    @classmethod
    def of(cls, x: Floats) -> SinglePrecision:
        midpoints = {}
        for at, column in enumerate(x.T):
            values = np.unique(column[~np.isnan(column)])
            with np.errstate(over="ignore"):
                rounded = values.astype(np.float32)
            n_kept = 1 + np.count_nonzero(rounded[1:] != rounded[:-1])
            if n_kept < _LEAST_KEPT * len(values) or np.isinf(rounded).any():
                between = values[:-1] / 2 + values[1:] / 2
                midpoints[at] = np.where(between < values[1:], between, values[:-1])
        return cls(midpoints)

    def ranked(self, x: Floats) -> Floats:
        if not self.midpoints:
            return x
        x = x.copy()
        for at, midpoints in self.midpoints.items():
            x[:, at] = np.where(np.isnan(x[:, at]), np.nan, np.searchsorted(midpoints, x[:, at]))
        return x

    def in_own_units(self, trees: Trees) -> Trees:
        """Trees that were grown on `ranked` columns, with their cuts between the values."""
        cuts = trees.rules.cuts.copy()
        for at, midpoints in self.midpoints.items():
            own = trees.rules.table[:, COLUMN] == at
            last_left = np.floor(cuts[own]).clip(-1, len(midpoints)).astype(np.intp)
            cuts[own] = np.concatenate([[-np.inf], midpoints, [np.inf]])[last_left + 1]
        return trees.with_rules(replace(trees.rules, cuts=cuts))


def linked_trees(
    roots: Array,
    columns: Array,
    children: Array,
    cuts: Array,
    leaves: Array,
    *,
    missing_sides: Array,
    child_sizes: Array,
    sets: Array,
    words: Array,
) -> Trees:
    """Trees from their splits and leaves, listed apart as the libraries list them.

    `roots` is (rounds, scores). A root or a child is the number of a split, or `~i` for
    `leaves[i]`. A tree's splits are listed together, parents first. `children`, `child_sizes` and
    `sets` have a pair for each split. A set is the run of `words` with the levels that go left.
    """
    # The roots come first, and then a pair of children for each split.
    links = np.concatenate([roots.ravel(), children.ravel()])
    is_split = links >= 0
    first_splits, scores = roots[roots >= 0], np.nonzero(roots >= 0)[1]
    order = np.argsort(first_splits)
    score_of_split = scores[order].repeat(np.diff(first_splits[order], append=len(columns)))
    outputs = np.append(np.arange(roots.size) % roots.shape[1], score_of_split.repeat(2))
    jumps = np.where(is_split, roots.size + 2 * links - np.arange(len(links)), 0)
    values = np.zeros(len(links))
    values[~is_split] = leaves[~links[~is_split]]
    nodes = Trees(
        np.arange(roots.size), (-1 - outputs).astype(np.int32), jumps.astype(np.int32), values
    )

    table = np.zeros((len(columns), N_RULE_FIELDS), np.int32)
    table[:, COLUMN], table[:, MISSING_SIDE] = columns, missing_sides
    table[:, UNSEEN_SIDE] = child_sizes[:, 1] > child_sizes[:, 0]
    table[:, SET_START], table[:, SET_END] = sets.T
    cuts, own = np.where(sets[:, 1] > sets[:, 0], np.nan, cuts), links[is_split]
    trees = nodes.with_rules(Rules(offsets(is_split), table[own], cuts[own], words))
    trees.rules.check_state()
    trees.check_state()
    return trees


def no_trees() -> Trees:
    """The model of no rounds."""
    return Trees(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))


def knowing_only(trees: Trees, data: Dataset) -> Trees:
    """A level or a missing value that these training rows lack goes the way of most rows."""
    rules = trees.rules
    table, columns = rules.table.copy(), rules.table[:, COLUMN]
    never_missing = count_missing(data.x)[columns] == 0
    table[never_missing, MISSING_SIDE] = table[never_missing, UNSEEN_SIDE]
    categories = [at for at in np.unique(columns) if data.columns[at].is_category]
    bounds = np.zeros((data.n_columns, 2), np.int64)
    bounds[categories], words = pack_sets(
        codes[~np.isnan(codes)] for codes in data.cells(categories).T
    )
    table[:, [SEEN_START, SEEN_END]] = bounds[columns] + len(rules.words)
    return trees.with_rules(replace(rules, table=table, words=np.append(rules.words, words)))


def count_missing(x: Any) -> Ints:
    """The missing cells in each column of a dense or a CSR matrix."""
    if issparse(x):
        return np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    counts: Ints = np.isnan(x).sum(axis=0)
    return counts
