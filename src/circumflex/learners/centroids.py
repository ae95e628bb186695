"""Nearest shrunken centroids (Tibshirani, Hastie, Narasimhan and Chu 2002)."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from circumflex.core.arrays import Floats, Ints
from circumflex.core.dataset import Dataset
from circumflex.core.errors import count
from circumflex.core.model import FitOptions
from circumflex.core.prediction import Prediction
from circumflex.core.state import require, storable
from circumflex.learners.base import Learner
from circumflex.learners.linear import printing


@storable("centroid_classifier")
class CentroidClassifier(ClassifierMixin, Learner):
    """Each class's mean, shrunk towards the overall mean by `threshold` standard errors.

    `offsets_` is (classes, columns): the shrunken means less `centre_`, in units of `spread_`.

    >>> model = CentroidClassifier(1).fit([[0, 1], [1, 0], [8, 0], [9, 1]], list("aabb"))
    >>> model.predict([[7, 0]]).tolist(), model.used_columns().tolist()
    (['b'], [0])
    """

    centre_: Floats
    spread_: Floats
    offsets_: Floats
    counts_: Ints

    def __init__(self, threshold: float = 0.0) -> None:
        self.threshold = threshold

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
        rest = f"\n... and {len(table) - 20:,} more in .centroids" * (len(table) > 20)
        return f"{heading}\n\nShrunken means, the most telling column first:\n{shown}{rest}"

    def check_state(self) -> None:
        n_classes, n_columns = self.outcome_.n_classes, len(self.columns_)
        require(self.centre_.shape == self.spread_.shape == (n_columns,), "the scaling")
        require(self.offsets_.shape == (n_classes, n_columns), "the centroids")
        require(self.counts_.shape == (n_classes,), "the class counts")


class Centroids:
    """The `scores` of each class and column: how many standard errors its mean lies from all."""

    def __init__(self, data: Dataset) -> None:
        members = 1.0 * (data.y == np.arange(data.outcome.n_classes)[:, None])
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
