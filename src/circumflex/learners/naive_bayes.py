"""Naive Bayes: each predictor gives its evidence on its own."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core.arrays import Bools, Floats, Ints
from circumflex.core.dataset import Column, Dataset
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.state import MaybeAbsent, require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear.families import softmax
from circumflex.learners.linear.printing import numbers_table
from circumflex.preprocess.base import deviations, means

# As in R's naivebayes, a level that a class never had is unlikely, and not impossible.
_UNSEEN = 0.001
_LEAST_SPREAD = 1e-3
_GRID = 512
_LEAST_DENSITY = 1e-12


@storable("naive_bayes_classifier")
class NaiveBayesClassifier(Classifier):
    """Numbers are normal within a class, or follow a kernel density. Missing values do not count.

    >>> NaiveBayesClassifier().fit([[0], [1], [4], [5]], list("aabb")).predict([[3]]).tolist()
    ['b']
    """

    laplace: float = parameter(0.0, "Added to each count of a category", low=0)
    use_kernel: bool = parameter(False, "Kernel densities, rather than normal ones")
    adjust: float = parameter(1.0, "Multiplies the kernel's bandwidth", above=0)

    takes_missing_values = True

    priors_: Floats
    labelled_: Ints
    tables_: list[Floats]
    numeric_: Ints
    means_: Floats
    spreads_: Floats
    starts_: MaybeAbsent[Floats]
    steps_: MaybeAbsent[Floats]
    densities_: MaybeAbsent[Floats]

    def learn(self, data: Dataset, options: FitOptions) -> None:
        n_classes = data.outcome.n_classes
        self.priors_ = np.bincount(data.y, minlength=n_classes) / len(data)
        sizes = np.array([_n_levels(column) for column in data.columns], dtype=np.int64)
        self.labelled_ = np.flatnonzero(sizes)
        self.tables_ = [self._shares(data, at, sizes[at]) for at in self.labelled_.tolist()]
        overall = deviations(data.x)
        self.numeric_ = np.flatnonzero((sizes == 0) & (overall > 0))
        x, least = data.x[:, self.numeric_], _LEAST_SPREAD * overall[self.numeric_]
        samples = [_sample(x, data.y == code) for code in range(n_classes)]
        self.means_ = np.array([means(rows) for rows in samples])
        self.spreads_ = np.array([np.maximum(deviations(rows), least) for rows in samples])
        if self.use_kernel:
            pairs = zip(samples, self.spreads_, strict=True)
            grids = [_kernel_densities(rows, spread, self.adjust) for rows, spread in pairs]
            self.starts_, self.steps_, self.densities_ = map(np.array, zip(*grids, strict=True))

    def predict_dataset(self, data: Dataset) -> Prediction:
        with np.errstate(divide="ignore"):
            scores = np.tile(np.log(self.priors_), (len(data), 1))
        x = data.x[:, self.numeric_]
        for code in range(len(self.priors_)):
            scores[:, code] += np.nansum(self._log_densities(x, code), axis=1)
        for position, table in zip(self.labelled_, self.tables_, strict=True):
            known = ~np.isnan(data.x[:, position])
            scores[known] += np.log(table)[data.x[known, position].astype(np.intp)]
        return Prediction.from_probabilities(softmax(scores))

    def describe(self) -> str:
        names = [column.name for column in self.columns_]
        rows = {"Prior": self.priors_}
        for at, position in enumerate(self.numeric_):
            rows[f"{names[position]}: mean"] = self.means_[:, at]
            rows[f"{names[position]}: SD"] = self.spreads_[:, at]
        for position, table in zip(self.labelled_, self.tables_, strict=True):
            levels = self.columns_[position].levels or (False, True)
            rows |= {f"{names[position]} = {a}": b for a, b in zip(levels, table, strict=True)}
        shown = pd.DataFrame(rows, list(self.outcome_.classes)).T
        kind = "kernel" if self.use_kernel else "normal"
        return (
            f"Naive Bayes for {self.outcome_.name}, with {kind} densities\n\n{numbers_table(shown)}"
        )

    def check_state(self) -> None:
        shape = self.outcome_.n_classes, len(self.numeric_)
        require(self.means_.shape == self.spreads_.shape == shape, "the classes' shapes")

    def _shares(self, data: Dataset, position: int, n_levels: int) -> Floats:
        """(levels, classes): how often each class has each level."""
        known = ~np.isnan(data.x[:, position])
        counts = np.zeros((n_levels, data.outcome.n_classes))
        np.add.at(counts, (data.x[known, position].astype(np.intp), data.y[known]), 1)
        counts += self.laplace
        shares: Floats = np.where(counts > 0, counts / counts.sum(axis=0).clip(1e-300), _UNSEEN)
        return shares

    def _log_densities(self, x: Floats, code: int) -> Floats:
        if not self.use_kernel:
            standard = ((x - self.means_[code]) / self.spreads_[code]).clip(-1e100, 1e100)
            return np.asarray(-np.square(standard) / 2 - np.log(self.spreads_[code]))
        places = ((x - self.starts_[code]) / self.steps_[code]).clip(0, _GRID - 1)
        below = np.nan_to_num(places).astype(np.intp).clip(max=_GRID - 2)
        columns, densities = np.arange(x.shape[1]), self.densities_[code]
        left, right = densities[columns, below], densities[columns, below + 1]
        return np.asarray(np.log(left + (places - below) * (right - left)))


def _n_levels(column: Column) -> int:
    return 2 if column.kind == "boolean" else len(column.levels)


def _sample(x: Floats, chosen: Bools) -> Floats:
    """A class's rows. Where it has no value of a column, the overall mean stands in."""
    rows = x[chosen] if chosen.any() else x
    return np.where(np.isnan(rows).all(axis=0), means(x), rows)


def _kernel_densities(x: Floats, spread: Floats, adjust: float) -> tuple[Floats, Floats, Floats]:
    """Each column's density on an even grid, with Silverman's bandwidth: start, step, heights."""
    known, width = ~np.isnan(x), x.shape[1]
    n = known.sum(axis=0)
    quantile = np.quantile if known.all() else np.nanquantile
    lower, upper = quantile(x, [0.25, 0.75], axis=0).reshape(2, -1)
    robust = np.where(upper > lower, np.minimum(spread, (upper - lower) / 1.34), spread)
    bandwidth = adjust * 0.9 * robust * n**-0.2
    start = np.nanmin(x, axis=0) - 3 * bandwidth
    step = (np.nanmax(x, axis=0) + 3 * bandwidth - start) / (_GRID - 1)
    places = ((x - start) / step)[known]
    below = places.astype(np.intp)
    cells = np.nonzero(known)[1] * 2 * _GRID + below
    size, above = width * 2 * _GRID, places - below
    mass = np.bincount(cells, 1 - above, size) + np.bincount(cells + 1, above, size)
    lags = np.minimum(np.arange(2 * _GRID), np.arange(2 * _GRID, 0, -1))
    bell = np.exp(-np.square(lags * (step / bandwidth)[:, None]) / 2)
    bell /= bell.sum(axis=1, keepdims=True)
    spectrum = np.fft.rfft(mass.reshape(width, 2 * _GRID)) * np.fft.rfft(bell)
    smooth = np.fft.irfft(spectrum)[:, :_GRID]
    return start, step, np.maximum(smooth / n[:, None], _LEAST_DENSITY) / step[:, None]
