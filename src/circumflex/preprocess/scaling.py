"""Steps that shift, stretch or rotate the numeric columns."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import CircumflexError, count
from circumflex.core.expressing import Row
from circumflex.core.graph import Expression, where
from circumflex.core.method import Params, parameter
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.core.step import all_sources
from circumflex.preprocess.base import (
    NOT_AFFINE,
    ColumnStep,
    account,
    deviations,
    exactly_constant,
    means,
    some_columns,
    substitute,
    unused_names,
)

# A variance this small beside the greatest is rounding error.
_ROUNDING = 1e-13


class _Shifting(ColumnStep):
    """A step after which rounding could no longer be told from a small spread."""

    keeps_order = True

    def fit_transform(self, data: Dataset, seed: int) -> tuple[Self, Dataset]:
        x = exactly_constant(data.x)
        return super().fit_transform(data if x is data.x else data.with_x(x), seed)


@storable("center")
class Centering(_Shifting):
    """Subtracts each column's mean."""

    name = "center"

    means_: Floats

    def learn(self, data: Dataset, seed: int) -> None:
        self.means_ = means(self.choose(data))

    def transform(self, data: Dataset) -> Dataset:
        return self.rewrite(data, self.values(data) - self.means_)

    def express(self, row: Row) -> Row:
        return self.express_each(row, Expression.__sub__, self.means_)

    def affine(self) -> dict[str, tuple[float, float]]:
        return {name: (1.0, -mean) for name, mean in zip(self.names_, self.means_, strict=True)}

    def describe(self) -> str:
        return f"centered {some_columns(self.names_)}"


@storable("scale")
class Scaling(ColumnStep):
    """Divides each column by its standard deviation."""

    name = "scale"
    keeps_order = True

    deviations_: Floats

    def learn(self, data: Dataset, seed: int) -> None:
        self.deviations_ = deviations(self.choose(data))

    def transform(self, data: Dataset) -> Dataset:
        divisors = np.where(self.deviations_ > 0, self.deviations_, 1.0)
        return self.rewrite(data, self.values(data) / divisors)

    def express(self, row: Row) -> Row:
        return self.express_each(row, lambda x, spread: x / (spread or 1.0), self.deviations_)

    def affine(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.names_, self.deviations_, strict=True)
        return {name: (1 / (deviation or 1.0), 0.0) for name, deviation in pairs}

    def describe(self) -> str:
        varies = self.deviations_ > 0
        done = f"scaled {some_columns(self.names_where(varies))}"
        return account(done, {"constant": self.names_where(~varies)})


@storable("range")
class RangeScaling(_Shifting):
    """Maps each column's least and greatest training values to `lower` and `upper`."""

    name = "range"

    lower: float = parameter(0.0, "Where the least value goes")
    upper: float = parameter(1.0, "Where the greatest value goes")

    least_: Floats
    widths_: Floats

    def with_options(self, values: Params) -> Self:
        step = super().with_options(values)
        if step.lower >= step.upper:
            raise CircumflexError(
                f"The bounds of 'range' must ascend, but are {step.lower:g} and {step.upper:g}."
            )
        return step

    def learn(self, data: Dataset, seed: int) -> None:
        x = self.choose(data)
        self.least_ = np.nan_to_num(np.fmin.reduce(x, axis=0))
        self.widths_ = np.nan_to_num(np.fmax.reduce(x, axis=0)) - self.least_

    def transform(self, data: Dataset) -> Dataset:
        shares = (self.values(data) - self.least_) / np.where(self.widths_ > 0, self.widths_, 1.0)
        return self.rewrite(data, self.lower + shares * (self.upper - self.lower))

    def express(self, row: Row) -> Row:
        def rescaled(x: Expression, least: float, width: float) -> Expression:
            return (x - least) / (width or 1.0) * (self.upper - self.lower) + self.lower

        return self.express_each(row, rescaled, self.least_, self.widths_)

    def affine(self) -> dict[str, tuple[float, float]]:
        factors = (self.upper - self.lower) / np.where(self.widths_ > 0, self.widths_, 1.0)
        pairs = zip(factors, self.lower - factors * self.least_, strict=True)
        return dict(zip(self.names_, pairs, strict=True))

    def describe(self) -> str:
        varies = self.widths_ > 0
        done = (
            f"rescaled {some_columns(self.names_where(varies))} to [{self.lower:g}, {self.upper:g}]"
        )
        constant = self.names_where(~varies)
        return done + (
            f"; moved {some_columns(constant)} to {self.lower:g} (constant)" if constant else ""
        )


@storable("spatial_sign")
class SpatialSign(ColumnStep):
    """Divides each row by its length, which tames outliers. A row of zeros stays."""

    name = "spatialSign"
    needs = ("center", "scale")
    mixes_columns = reads_across_columns = True

    def learn(self, data: Dataset, seed: int) -> None:
        self.choose(data)

    def transform(self, data: Dataset) -> Dataset:
        x = self.values(data)
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = np.sqrt((x * x).sum(axis=1, keepdims=True))
            return self.rewrite(data, x / np.where(lengths == 0, 1.0, lengths))

    def express(self, row: Row) -> Row:
        length = graph.call("sqrt", expressing.total([x * x for x in row.at(self.positions_)]))
        return self.express_each(row, lambda x: x / where(length.equals(0), 1, length))

    def describe(self) -> str:
        return f"put the rows of {some_columns(self.names_)} on the unit sphere"


@storable("pca")
class PrincipalComponents(ColumnStep):
    """Keeps `n_comp` components or, without it, enough for the share `thresh` of the variance."""

    name = "pca"
    prefix: ClassVar[str] = "PC"
    needs = ("center", "scale")
    mixes_columns = reads_across_columns = True

    n_comp: int | None = parameter(None, "Number of components", int, low=1)
    thresh: float = parameter(0.95, "Share of the variance to keep", above=0, high=1)

    means_: Floats
    loadings_: Floats
    share_: float
    sources_: tuple[str, ...]
    made_: list[str]

    def with_options(self, values: Params) -> Self:
        # A count from before would overrule the share that is asked for now.
        return super().with_options({"n_comp": None} | values if "thresh" in values else values)

    def rotate(self, centred: Floats, axes: Floats, seed: int) -> Floats:
        """The loadings, given the principal `axes` that are kept."""
        return axes

    def learn(self, data: Dataset, seed: int) -> None:
        x = self.choose(data)
        if not self.names_:
            self.means_, self.loadings_ = np.empty(0), np.empty((0, 0))
            self.share_, self.sources_, self.made_ = 1.0, (), []
            return
        self.means_ = means(x)
        centred = x - self.means_
        wide = x.shape[1] > len(x)
        variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
        variances, vectors = variances[::-1], vectors[:, ::-1]
        rank = int((variances > _ROUNDING * variances[0]).sum())
        shares = np.cumsum(variances[:rank]) / variances[:rank].sum()
        n_kept = self._n_kept(shares)
        if rank:
            axes = vectors[:, :n_kept]
            axes = centred.T @ axes / np.sqrt(variances[:n_kept]) if wide else axes
            self.loadings_ = _signed(self.rotate(centred, axes, seed))
        else:
            self.loadings_ = np.zeros((x.shape[1], 1))
        self.share_ = float(shares[n_kept - 1]) if rank else 1.0
        self.sources_ = all_sources(data.columns[position] for position in self.positions_)
        wanted = [f"{self.prefix}{number + 1}" for number in range(self.loadings_.shape[1])]
        self.made_ = unused_names(wanted, set(data.names) - set(self.names_))

    def transform(self, data: Dataset) -> Dataset:
        if not self.names_:
            return data
        with np.errstate(invalid="ignore", over="ignore"):
            scores = (self.values(data) - self.means_) @ self.loadings_
        made = [Column(name, sources=self.sources_, mixed=True) for name in self.made_]
        return substitute(data, self.positions_, scores, made)

    def express(self, row: Row) -> Row:
        centred = [x - mean for x, mean in zip(row.at(self.positions_), self.means_, strict=True)]
        return self.express_in_place(
            row, [graph.linear(centred, axis) for axis in self.loadings_.T]
        )

    def affine(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.made_, NOT_AFFINE)

    def describe(self) -> str:
        if not self.names_:
            return "found no numeric columns"
        return (
            f"replaced {some_columns(self.names_)} by {count(len(self.made_), 'component')}, "
            f"with {self.share_:.1%} of their variance"
        )

    def _n_kept(self, shares: Floats) -> int:
        if self.n_comp is None:
            # At least two, as in caret.
            return min(max(int((shares <= self.thresh).sum()) + 1, 2), len(shares))
        if self.n_comp > len(shares):
            note(f"{self.name} kept fewer than {self.n_comp} components: the data has no more.")
        return min(self.n_comp, len(shares))


@storable("ica")
class IndependentComponents(PrincipalComponents):
    """Turns the principal components until they are least alike (Hyvärinen and Oja, 2000)."""

    name = "ica"
    prefix = "ICA"

    def rotate(self, centred: Floats, axes: Floats, seed: int) -> Floats:
        from sklearn.decomposition import FastICA

        whitening = axes / (centred @ axes).std(axis=0)
        ica = FastICA(whiten=False, random_state=seed).fit(centred @ whitening)
        loadings: Floats = whitening @ ica.components_.T
        return loadings


def _signed(loadings: Floats) -> Floats:
    """Each component with its first large loading positive, so that the sign is no accident."""
    sizes = np.abs(loadings)
    leading = (sizes > 0.999 * sizes.max(axis=0)).argmax(axis=0)
    return np.ascontiguousarray(loadings * np.sign(loadings[leading, np.arange(sizes.shape[1])]))
