"""Discriminant analysis: linear, quadratic, and by nearest shrunken centroids."""

from __future__ import annotations

import numpy as np
import pandas as pd

from circumflex.core import expressing, graph
from circumflex.core.arrays import Floats, Ints, qr_triangle
from circumflex.core.dataset import Dataset
from circumflex.core.errors import CircumflexError, count, listing
from circumflex.core.expressing import Answer, Row
from circumflex.core.method import parameter
from circumflex.core.model import FitOptions, Prediction
from circumflex.core.running import note
from circumflex.core.state import require, storable
from circumflex.learners.base import Classifier
from circumflex.learners.linear import printing
from circumflex.learners.linear.families import softmax
from circumflex.learners.linear.model import LinearScores, express_scores, for_every_class
from circumflex.learners.matrices import Standardiser
from circumflex.preprocess.filters import dependencies

# MASS::lda drops a direction whose standardised spread is below this.
_LEAST_SPREAD = 1e-4


class Discriminants:
    """The linear discriminants of the rows `x`, with the classes' shares as priors."""

    def __init__(self, x: Floats, y: Ints, n_classes: int) -> None:
        present, self.means, self.priors = class_means(x, y, n_classes)
        self.centre = self.priors @ self.means
        within = x - self.means[y]
        freedom = max(len(x) - len(present), 1)
        overall = Standardiser.of(x).spread
        spread = np.sqrt(np.square(within).sum(axis=0) / freedom)
        # A column that varies only between the classes tells them apart for certain.
        separates = (spread < _LEAST_SPREAD * overall) & (overall > 0)
        spread = np.where(overall > 0, np.maximum(spread, _LEAST_SPREAD * overall), np.inf)
        self.within = within / (spread * np.sqrt(freedom))
        if separates.any():
            self.within = np.vstack(
                [self.within, np.arange(len(separates)) == np.flatnonzero(separates)[:, None]]
            )
        self.whitening = _whitening(self.within) / spread[:, None]
        self.positions = (self.means - self.centre) @ self.whitening
        slopes = self.positions[present] @ self.whitening.T
        levels = np.log(self.priors[present]) - np.square(self.positions[present]).sum(axis=1) / 2
        table = np.column_stack([levels - slopes @ self.centre, slopes])
        self.table = for_every_class(table, present, n_classes)

    def axes(self) -> tuple[Floats, Floats]:
        """The directions that best separate the classes, and each one's share of the trace."""
        _, sizes, directions = np.linalg.svd(np.sqrt(self.priors)[:, None] * self.positions, False)
        kept = sizes > _LEAST_SPREAD * sizes.max(initial=0)
        return self.whitening @ directions[kept].T, sizes[kept] ** 2 / (sizes @ sizes)


@storable("lda_classifier")
class LinearDiscriminant(Classifier, LinearScores):
    """Normal classes with one covariance matrix.

    >>> LinearDiscriminant().fit([[0], [1], [4], [5]], list("aabb")).predict([[2.6]]).tolist()
    ['b']
    """

    means_: Floats
    priors_: Floats
    axes_: Floats
    trace_: Floats

    def learn(self, data: Dataset, options: FitOptions) -> None:
        found = Discriminants(data.x, data.y, data.outcome.n_classes)
        self.table_, self.means_, self.priors_ = found.table, found.means, found.priors
        self.axes_, self.trace_ = found.axes()
        if found.whitening.shape[1] == data.n_columns:
            return
        if data.n_columns >= len(data):
            note("There are too few rows for so many columns, so LDA uses a part of their space.")
        else:
            names = [data.names[position] for position in dependencies(found.within)]
            which = listing(names, 20) or "some columns, nearly"
            note(f"Constant, or collinear with earlier columns, and so adding nothing: {which}.")

    def describe(self) -> str:
        labels = [f"LD{number + 1}" for number in range(len(self.trace_))]
        axes = pd.DataFrame(self.axes_, self.term_names[1:], labels)
        shares = ", ".join(f"{n} {share:.4f}" for n, share in zip(labels, self.trace_, strict=True))
        return (
            f"Linear discriminant analysis of {self.outcome_.name}\n\n{_printed_classes(self)}\n\n"
            f"Coefficients of linear discriminants:\n{printing.numbers_table(axes)}\n\n"
            f"Proportion of trace: {shares}"
        )


@storable("qda_classifier")
class QuadraticDiscriminant(Classifier):
    """Normal classes, each with its own covariance matrix.

    >>> x = [[-1], [0], [1], [-9], [0], [9]]
    >>> QuadraticDiscriminant().fit(x, list("aaabbb")).predict([[0.5], [7]]).tolist()
    ['a', 'b']
    """

    means_: Floats
    priors_: Floats
    whitenings_: Floats
    levels_: Floats

    def learn(self, data: Dataset, options: FitOptions) -> None:
        n_classes, width = data.outcome.n_classes, data.n_columns
        present, self.means_, self.priors_ = class_means(data.x, data.y, n_classes)
        _require_enough_rows(data)
        self.whitenings_ = np.zeros((n_classes, width, width))
        self.levels_ = np.full(n_classes, -np.inf)
        for code in present.tolist():
            rows = data.x[data.y == code]
            scaling = Standardiser.of(rows, ddof=1)
            within = scaling.apply(rows) / np.sqrt(len(rows) - 1)
            whitening = _whitening(within, least=1e-7)
            if whitening.shape[1] < width:
                raise _collinear(data, code, within)
            self.whitenings_[code] = whitening / scaling.spread[:, None]
            volume = np.linalg.slogdet(self.whitenings_[code])[1]
            self.levels_[code] = np.log(self.priors_[code]) + volume

    def predict_dataset(self, data: Dataset) -> Prediction:
        distances = [
            np.square((data.x - mean) @ whitening).sum(axis=1)
            for mean, whitening in zip(self.means_, self.whitenings_, strict=True)
        ]
        return Prediction.from_probabilities(softmax(self.levels_ - np.transpose(distances) / 2))

    def express(self, row: Row) -> Answer:
        scores = []
        for mean, whitening, level in zip(self.means_, self.whitenings_, self.levels_, strict=True):
            centred = [x - own for x, own in zip(row.values, mean, strict=True)]
            squares = [(z := graph.linear(centred, axis)) * z for axis in whitening.T]
            scores.append(graph.linear(squares, np.full(len(squares), -0.5), level))
        return row.answer(expressing.softmax(scores))

    def describe(self) -> str:
        return (
            f"Quadratic discriminant analysis of {self.outcome_.name}\n\n{_printed_classes(self)}"
        )

    def check_state(self) -> None:
        shape = self.outcome_.n_classes, len(self.columns_)
        require(self.means_.shape == self.whitenings_.shape[:2] == shape, "the classes' shapes")


def class_means(x: Floats, y: Ints, n_classes: int) -> tuple[Ints, Floats, Floats]:
    """The classes that have rows, and every class's mean and share."""
    counts = np.bincount(y, minlength=n_classes)
    means = np.zeros((n_classes, x.shape[1]))
    for code in np.flatnonzero(counts):
        means[code] = x[y == code].mean(axis=0)
    return np.flatnonzero(counts), means, counts / len(y)


def _whitening(within: Floats, least: float = _LEAST_SPREAD) -> Floats:
    """What makes the columns uncorrelated with unit length, less the directions with no spread."""
    if 0 < 2 * len(within) < within.shape[1]:
        # The rows' products are far cheaper, and serve if no direction is near their rounding.
        squares, directions = np.linalg.eigh(within @ within.T)
        kept = squares > max(least**2, 1e-6 * squares[-1])
        if (kept | (np.abs(squares) + 1e-14 * squares[-1] < least**2)).all():
            by_rows: Floats = within.T @ (directions[:, kept] / squares[kept])
            return by_rows
    reduced = qr_triangle(within) if len(within) > within.shape[1] > 0 else within
    _, sizes, directions = np.linalg.svd(reduced, full_matrices=False)
    whitening: Floats = directions[sizes > least].T / sizes[sizes > least]
    return whitening


def _require_enough_rows(data: Dataset) -> None:
    counts = np.bincount(data.distinct()[0].y)
    small = np.flatnonzero((counts > 0) & (counts <= data.n_columns))
    if len(small):
        names = listing(data.outcome.classes[code] for code in small)
        raise CircumflexError(
            f"Too small for QDA: the class {names}. With {count(data.n_columns, 'column')}, each "
            f"class needs {data.n_columns + 1} distinct rows. Use 'lda', or fewer predictors."
        )


def _collinear(data: Dataset, code: int, within: Floats) -> CircumflexError:
    names = listing(data.names[position] for position in dependencies(within)) or "some columns"
    return CircumflexError(
        f"QDA cannot fit the class '{data.outcome.classes[code]}', in which these are constant or "
        f"collinear with earlier columns: {names}. Leave them out, or use 'lda'."
    )


def _printed_classes(model: LinearDiscriminant | QuadraticDiscriminant) -> str:
    names = [column.name for column in model.columns_]
    table = pd.DataFrame(model.means_.T, names, list(model.outcome_.classes))
    priors = zip(model.outcome_.classes, model.priors_, strict=True)
    shares = ", ".join(f"{label} {prior:.4f}" for label, prior in priors)
    return f"Prior probabilities: {shares}\n\nGroup means:\n{printing.numbers_table(table)}"


@storable("centroid_classifier")
class CentroidClassifier(Classifier):
    """Each class's mean, shrunk towards the overall mean by `threshold` standard errors.

    `offsets_` is (classes, columns): the shrunken means less `centre_`, in units of `spread_`.

    >>> model = CentroidClassifier(1).fit([[0, 1], [1, 0], [8, 0], [9, 1]], list("aabb"))
    >>> model.predict([[7, 0]]).tolist(), model.used_columns().tolist()
    (['b'], [0])
    """

    threshold: float = parameter(1.0, "Shrinkage, in standard errors", low=0)

    centre_: Floats
    spread_: Floats
    offsets_: Floats
    counts_: Ints

    def learn(self, data: Dataset, options: FitOptions) -> None:
        self.shrink(Centroids(data))

    def shrink(self, centroids: Centroids) -> CentroidClassifier:
        """Take the fitted state from centroids that other thresholds may share."""
        self.centre_, self.spread_ = centroids.centre, centroids.spread
        self.counts_, scores = centroids.counts, centroids.scores
        shrunk = np.sign(scores) * np.maximum(np.abs(scores) - self.threshold, 0)
        self.offsets_ = shrunk * centroids.errors[:, None]
        return self

    def used_columns(self) -> Ints:
        """The positions of the design columns that prediction needs."""
        return np.flatnonzero(self.offsets_.any(axis=0))

    def predict_dataset(self, data: Dataset) -> Prediction:
        used = self.used_columns()
        offsets = self.offsets_[:, used]
        standard = (data.x[:, used] - self.centre_[used]) / self.spread_[used]
        with np.errstate(divide="ignore"):
            levels = np.log(self.counts_) - np.square(offsets).sum(axis=1) / 2
        return Prediction.from_probabilities(softmax(standard @ offsets.T + levels, axis=1))

    def express(self, row: Row) -> Answer:
        used = self.used_columns()
        offsets = self.offsets_[:, used]
        standard = [(row.values[at] - self.centre_[at]) / self.spread_[at] for at in used]
        with np.errstate(divide="ignore"):
            levels = np.log(self.counts_) - np.square(offsets).sum(axis=1) / 2
        return express_scores(np.column_stack([levels, offsets]), row.with_values(standard))

    def importance(self) -> Floats:
        sizes: Floats = np.sqrt(self.counts_ @ np.square(self.offsets_))
        return sizes

    @property
    def centroids(self) -> pd.DataFrame:
        """Each class's shrunken mean of the columns in use, in their own units."""
        means = (self.centre_ + self.offsets_ * self.spread_).T
        table = pd.DataFrame(means, [each.name for each in self.columns_], self.outcome_.classes)
        used = self.used_columns()
        return table.iloc[used[np.argsort(-np.abs(self.offsets_[:, used]).max(axis=0))]]

    def describe(self) -> str:
        table = self.centroids
        heading = (
            f"Nearest shrunken centroids of {self.outcome_.name}, with "
            f"threshold = {self.threshold:.4g}\n"
            f"It uses {len(table):,} of {count(len(self.columns_), 'column')}."
        )
        if table.empty:
            return heading
        shown = printing.numbers_table(table.head(20))
        if len(table) > 20:
            shown += f"\n... and {len(table) - 20:,} more in .centroids"
        return f"{heading}\n\nShrunken means, the most telling column first:\n{shown}"

    def check_state(self) -> None:
        n_classes, n_columns = self.outcome_.n_classes, len(self.columns_)
        require(self.centre_.shape == self.spread_.shape == (n_columns,), "the scaling")
        require(self.offsets_.shape == (n_classes, n_columns), "the centroids")
        require(self.counts_.shape == (n_classes,), "the class counts")


class Centroids:
    """The `scores` of each class and column: how many standard errors its mean lies from all."""

    def __init__(self, data: Dataset) -> None:
        members = np.equal.outer(np.arange(data.outcome.n_classes), data.y).astype(np.float64)
        self.counts = np.bincount(data.y, minlength=data.outcome.n_classes)
        # From the first row, so that a constant column is exactly 0 whatever the rounding.
        x, sizes = data.x - data.x[0], np.maximum(self.counts, 1)
        overall, means = x.mean(axis=0), members @ x / sizes[:, None]
        x -= means[data.y]
        freedom = max(len(x) - np.count_nonzero(self.counts), 1)
        within = np.sqrt(np.einsum("ij,ij->j", x, x) / freedom)
        # The median keeps a column with hardly any spread from ruling the rest.
        self.spread = within + (np.median(within) or within.mean() or 1.0)
        self.centre = data.x[0] + overall
        self.errors = np.sqrt(1 / sizes - 1 / len(x)) * (self.counts > 0)
        errors = np.where(self.errors > 0, self.errors, np.inf)
        self.scores = (means - overall) / self.spread / errors[:, None]
