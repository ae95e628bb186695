"""Steps that replace columns by linear combinations of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from circumflex.core.arrays import Floats
from circumflex.core.dataset import Column, Dataset
from circumflex.core.errors import count
from circumflex.core.method import Parameter, Params
from circumflex.core.running import note
from circumflex.core.state import storable
from circumflex.preprocess.base import (
    NOT_AFFINE,
    ColumnStep,
    all_sources,
    means,
    some,
    substitute,
    unused_names,
)

# A variance this small beside the greatest is rounding error.
_ROUNDING = 1e-13


@storable("pca")
@dataclass(eq=False)
class PrincipalComponents(ColumnStep):
    """Keeps `n_comp` components or, without it, enough for the share `thresh` of the variance."""

    name = "pca"
    prefix: ClassVar[str] = "PC"
    needs = ("center", "scale")
    spreads_gaps = True
    options = (
        Parameter("n_comp", None, "Number of components", int, low=1),
        Parameter("thresh", 0.95, "Share of the variance to keep", float, high=1, above=0),
    )

    n_comp: int | None = None
    thresh: float = 0.95

    means_: Floats = field(init=False, repr=False)
    loadings_: Floats = field(init=False, repr=False)
    share_: float = field(init=False, repr=False)
    sources_: tuple[str, ...] = field(init=False, repr=False)
    made_: list[str] = field(init=False, repr=False)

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
        made = [Column(name, sources=self.sources_, blended=True) for name in self.made_]
        return substitute(data, self.positions_, scores, made)

    def affine(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.made_, NOT_AFFINE)

    def describe(self) -> str:
        if not self.names_:
            return "found no numeric columns"
        return (
            f"replaced {some(self.names_)} by {count(len(self.made_), 'component')}, "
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
@dataclass(eq=False)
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
