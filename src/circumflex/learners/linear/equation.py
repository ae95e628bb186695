"""The estimates of a linear model and their uncertainty, in one form for every such model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from circumflex.core.arrays import Floats, Ints, dense_ranks, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.state import require, storable
from circumflex.learners.linear import printing, rubin
from circumflex.learners.matrices import Matrix, block_slices, dense

# Where other estimates leave less than this share of one's error, it is rounding.
_SINGULAR = 1e-10
# As shares of the usual variance of the scores, what counts as none: where some rows are fitted
# exactly, and where a coefficient was stopped on its way to infinity.
_EXACT, _UNBOUNDED = 1e-10, 1e-3


@storable("joint_test")
@dataclass(frozen=True)
class JointTest:
    """A test that `df` coefficients are all zero.

    The statistic is an F where `df_residual` is finite, and a chi-squared otherwise. `kind` is
    "F", "likelihood ratio" or "Wald".
    """

    kind: str
    statistic: float
    df: int
    df_residual: float = np.inf

    @property
    def p(self) -> float:
        if np.isinf(self.df_residual):
            return float(scipy.special.chdtrc(self.df, self.statistic))
        return float(scipy.special.fdtrc(self.df, self.df_residual, self.statistic))


@dataclass(frozen=True, eq=False)
class Equation:
    """The coefficients of one linear score: its constants, then one for each design column.

    An aliased column's value is NaN. The covariance is `root @ root.T`, and a model whose
    standard errors would not be valid has no `root`. `df` is that of a t statistic, and infinite
    for a z. `ratio` names the exponential of a slope, where that means something. `label` tells
    apart the equations of a model that has several. The constants are an intercept, or else
    `cuts`, which the score is subtracted from.

    Where it is pooled over `n_tables` completed tables, the last so many columns of `root` are the
    part that lies between them, and `df` is what complete rows would have had.

    >>> line = Equation(("(Intercept)", "dose"), np.array([1.0, 4.0]), 1, np.diag([1.0, 2.0]))
    >>> line.table().round(2).loc["dose"].to_dict()
    {'estimate': 4.0, 'error': 2.0, 'statistic': 2.0, 'lower': 0.08, 'upper': 7.92, 'p': 0.05}
    """

    names: tuple[str, ...]
    values: Floats
    n_constants: int
    root: Floats | None = None
    df: float = np.inf
    ratio: str | None = None
    label: str = ""
    cuts: bool = False
    n_tables: int = 1

    @property
    def covariance(self) -> pd.DataFrame | None:
        if self.root is None:
            return None
        known = np.where(np.isnan(self.values), np.nan, 1.0)
        cells = self.root @ self.root.T * np.outer(known, known)
        return pd.DataFrame(cells, list(self.names), list(self.names))

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each estimate with its standard error, statistic, Wald interval and p-value.

        A pooled one also has its own `df`, and its fraction of missing information, `fmi`.
        """
        errors = np.full(len(self.values), np.nan)
        if self.root is not None:
            known = ~np.isnan(self.values)
            errors[known] = np.sqrt(np.einsum("ij,ij->i", self.root, self.root))[known]
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = self.values / errors
        upper, below, pooled = (1 + level) / 2, -np.abs(statistics), {}
        if self.n_tables > 1 and self.root is not None:
            pooled = rubin.df_and_fmi(self.root, errors, self.n_tables, self.df)
        if np.isinf(self.df):
            margin, tail = errors * scipy.special.ndtri(upper), scipy.special.ndtr(below)
        else:
            df = pooled.get("df", self.df)
            margin, tail = errors * scipy.special.stdtrit(df, upper), scipy.special.stdtr(df, below)
        cells = {
            "estimate": self.values,
            "error": errors,
            "statistic": statistics,
            "lower": self.values - margin,
            "upper": self.values + margin,
            "p": 2 * tail,
        }
        return pd.DataFrame(cells | pooled, list(self.names))

    def summary(self) -> pd.DataFrame:
        """The table under the headings of R's `summary`."""
        letter = "z" if np.isinf(self.df) else "t"
        headings = ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"]
        table = self.table().drop(columns=["lower", "upper"])
        return table.set_axis([*headings, *table.columns[len(headings) :]], axis=1)

    def wald_test(self, columns: Sequence[int]) -> JointTest:
        """The test that the design's `columns` all have a coefficient of zero.

        If it is pooled, that is the D1 test, or for one column its t test.
        """
        rows = np.unique(np.asarray(columns, dtype=np.intp)) + self.n_constants
        rows = rows[~np.isnan(self.values[rows])]
        statistic, df = np.nan, self.df
        if self.root is not None and len(rows):
            n_within = self.root.shape[1] - (self.n_tables if self.n_tables > 1 else 0)
            within, between = np.hsplit(self.root[rows], [n_within])
            whitened = _whitened(np.column_stack([self.values[rows], between]), within)
            if whitened is not None:
                squares = np.square(whitened).sum(axis=0)
                increase = squares[1:].sum() / len(rows)
                statistic = squares[0] / (1 + increase) / (1 if np.isinf(df) else len(rows))
                if self.n_tables > 1:
                    df = rubin.joint_df(increase, len(rows), self.n_tables, df)
        return JointTest("Wald", float(statistic), len(rows), df)

    def combined(self, weights: Floats) -> Equation:
        """The sums that the rows of `weights` make of the coefficients, constants included.

        An aliased coefficient counts as 0. The sums are named by their number, and none is a
        constant, so `wald_test` takes those numbers.

        >>> line = Equation(("a", "b"), np.array([1.0, 4.0]), 0, np.diag([3.0, 4.0]))
        >>> line.combined(np.array([[-1.0, 1.0]])).table()[["estimate", "error"]].values.tolist()
        [[3.0, 5.0]]
        """
        known = ~np.isnan(self.values)
        weights = weights[:, known]
        return replace(
            self,
            names=tuple(map(str, range(len(weights)))),
            values=weights @ self.values[known],
            n_constants=0,
            root=None if self.root is None else weights @ self.root[known],
            cuts=False,
        )

    def unscaled(self, centre: Floats, scale: Floats) -> Equation:
        """The same score in terms of `own`, where the design is `(own - centre) / scale`."""
        # Centring gives an intercept to an equation that had none.
        first = self.n_constants or int(centre.any())
        added = first - self.n_constants

        def carried(cells: Floats) -> Floats:
            cells = np.vstack([np.zeros((added, cells.shape[1])), cells])
            cells[first:] /= scale[:, None]
            cells[:first] += (1 if self.cuts else -1) * centre @ np.nan_to_num(cells[first:])
            return cells

        return replace(
            self,
            names=(printing.INTERCEPT, *self.names) if added else self.names,
            values=carried(self.values[:, None])[:, 0],
            n_constants=first,
            root=None if self.root is None else carried(self.root),
        )


def _whitened(cells: Floats, root: Floats) -> Floats | None:
    """In coordinates where the covariance with this `root` is the identity. None if singular."""
    errors = np.linalg.norm(root, axis=1)
    if len(root) > root.shape[1] or not (errors > 0).all():
        return None
    triangle = qr_triangle(root.T / errors)
    if not np.abs(triangle.diagonal()).min() > _SINGULAR:
        return None
    return np.asarray(scipy.linalg.solve_triangular(triangle, cells / errors[:, None], trans="T"))


def by_group(data: Dataset, values: Any) -> Any:
    """The weighted sums of the rows' `values` in each group, or else row by row."""
    rows = np.arange(len(data))
    groups = rows if data.groups is None else dense_ranks(data.groups)
    return scipy.sparse.csr_array((data.weights_or_ones, (groups, rows))) @ values


@storable("clusters")
@dataclass(frozen=True, eq=False)
class Clusters:
    """The correction of a covariance for groups of rows, as R's `sandwich::vcovCL` makes it.

    Where the inverse of the information is `root @ root.T`, the robust covariance has the root
    `root @ mixing`. It is `of_rows` where each weighted row is a group of its own, as in a survey.
    """

    n_groups: int
    mixing: Floats
    of_rows: bool = False

    @classmethod
    def in_data(
        cls,
        data: Dataset,
        x: Matrix,
        scores: Floats,
        root: Floats,
        unbounded: bool = False,
        centre: Floats | float = 0.0,
    ) -> Clusters | None:
        """Over the groups, or else over the rows if they have weights.

        `unbounded` says that some coefficient has no finite estimate.
        """
        if data.groups is not None:
            return cls.of(x, scores, data.groups, root, centre)
        if data.weights is None:
            return None
        found = replace(cls.of(x, scores, np.arange(len(data)), root, centre), of_rows=True)
        if not np.isfinite(found.mixing).all():
            return found
        # Rows that are fitted exactly have no residual, which would pass for certainty.
        sizes, axes = np.linalg.eigh(found.mixing @ found.mixing.T)
        usual = data.weights @ data.weights / data.weights.sum()
        unknown = sizes < usual * (_UNBOUNDED if unbounded else _EXACT)
        sizes[unknown] = sizes.max(initial=usual)
        return replace(found, mixing=axes * np.sqrt(sizes))

    @classmethod
    def of(
        cls, x: Matrix, scores: Floats, groups: Ints, root: Floats, centre: Floats | float = 0.0
    ) -> Clusters:
        """Each row's gradient of the log-likelihood is its score times its row of `x`.

        A dense `x` has its `centre` taken off, and may leave out a first column of ones.
        """
        codes = dense_ranks(groups)
        n_groups, size = int(codes.max(initial=-1)) + 1, root.shape[1]
        if n_groups < 2 or not size:
            return cls(n_groups, np.full((size, 1), np.nan))
        if isinstance(x, np.ndarray):
            meat = sum(each.T @ each for each in _whitened_totals(x, scores, codes, root, centre))
        else:
            totals = _summing(scores, codes) @ x
            meat = root.T @ dense(totals.T @ totals) @ root
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(meat * n_groups / (n_groups - 1))
        return cls(n_groups, np.triu(factor[:rank]).T[np.argsort(order)])

    @property
    def df(self) -> int:
        """The degrees of freedom of a test: the groups are what is independent."""
        return self.n_groups - 1

    def describe(self) -> str:
        return printing.WEIGHTED if self.of_rows else printing.clustering(self.n_groups)

    def check_state(self) -> None:
        require(self.mixing.ndim == 2 and self.n_groups > 0, "the robust covariance")


def _summing(scores: Floats, codes: Ints) -> Any:
    """The matrix that adds up each group's rows, times their scores."""
    return scipy.sparse.csc_array((scores, codes, np.arange(len(codes) + 1)))


def _whitened_totals(
    x: Floats, scores: Floats, codes: Ints, root: Floats, centre: Floats | float
) -> Iterator[Floats]:
    """The groups' gradients times `root`. Rows that are groups of their own need no summing."""
    n_ones = len(root) - x.shape[1]

    def whitened(rows: Ints) -> Floats:
        # With a line for each column, since numpy is slow along many short ones.
        block = root[n_ones:].T @ (x.take(rows, axis=0) - centre).T
        block += root[:n_ones].sum(axis=0)[:, None]
        return np.asarray(block)

    is_alone = np.bincount(codes)[codes] == 1
    alone, others = np.flatnonzero(is_alone), np.flatnonzero(~is_alone)
    for part in block_slices(len(alone), len(root)):
        yield (whitened(alone[part]) * scores[alone[part]]).T
    if len(others):
        yield _summing(scores[others], dense_ranks(codes[others])) @ whitened(others).T
